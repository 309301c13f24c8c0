"""Several threads on one run. Each owns some switches and their endpoints, and takes those through every window.

What crosses to another thread's node goes as mail, which is delivered between windows. It cannot matter sooner.
"""

from netsim.compiled import inlined
from netsim.network.packet.processor import observe, publish, yield_core
from netsim.network.packet.state import MEETING_SPACING, State

PACKET_MAIL, CREDIT_MAIL, ARRIVAL_MAIL = range(3)
ABANDONED = 1  # the place in `meetings` of a flag, set when a thread will never come
_SPINS = 2000  # before the core is offered to others, in case the awaited thread has none


@inlined
def meet(state: State) -> bool:
    """Wait until every thread has come this far. False if the run has been abandoned."""
    if len(state.team) > 1:
        count = state.meetings[state.thread * MEETING_SPACING] + 1
        publish(state.meetings, state.thread * MEETING_SPACING, count)
        for other in range(len(state.team)):
            spins = 0
            while observe(state.meetings, other * MEETING_SPACING) < count:
                spins += 1
                if spins > _SPINS:
                    if observe(state.meetings, ABANDONED):
                        return False
                    yield_core()
    return True


@inlined
def post(state: State, thread: int, kind: int, port: int, content: int, time: int) -> None:
    status = state.status[0]
    mail = state.mail[state.thread, status.mail]
    mail.thread, mail.kind, mail.port, mail.content, mail.time = thread, kind, port, content, time
    status.mail += 1
