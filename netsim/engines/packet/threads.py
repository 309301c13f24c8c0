"""The barrier and the mail between the threads of one run. Each thread owns some switches and their endpoints.

A packet or credit for another thread's node is posted as mail. Mail is delivered between windows, before it can matter.
"""

from netsim.engines.packet.state import BARRIER_SPACING, State
from netsim.engines.processor import observe, publish, yield_core
from netsim.support.compiled import inlined

PACKET_MAIL, CREDIT_MAIL, ARRIVAL_MAIL = range(3)
ABANDONED = 1  # the index in `barriers` of a flag that is set when a thread will never reach the barrier
_SPINS = 2000  # before a waiting thread yields its core, in case the awaited thread has no core


@inlined
def barrier(state: State) -> bool:
    """Wait until every thread has come this far. Returns False if the run has been abandoned."""
    if len(state.threads) > 1:
        count = state.barriers[state.thread * BARRIER_SPACING] + 1
        publish(state.barriers, state.thread * BARRIER_SPACING, count)
        for other in range(len(state.threads)):
            spins = 0
            while observe(state.barriers, other * BARRIER_SPACING) < count:
                spins += 1
                if spins > _SPINS:
                    if observe(state.barriers, ABANDONED):
                        return False
                    yield_core()
    return True


@inlined
def post_mail(state: State, thread: int, kind: int, port: int, content: int, time: int) -> None:
    """Post mail for another thread, which reads it after this window."""
    status = state.status[0]
    mail = state.mail[state.thread, status.mail]
    mail.thread, mail.kind, mail.port, mail.content, mail.time = thread, kind, port, content, time
    status.mail += 1
