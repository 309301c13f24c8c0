"""Link-level flow control: credits, and the pause frames of PFC.

A returning credit is not an event. It waits in a queue of pages at the sending port, and is added to the port's count
only when the port runs short of credit or needs a new page. PFC frames travel in the same queue. Under PFC each
priority has one credit, which a pause takes away and a resume gives back.

Most credits skip that queue. If a port holds so much credit that it cannot run short before a new credit would reach
it, the credit's delay changes nothing, and it is added at once.
"""

from typing import Any

from netsim.engines.packet.state import CREDITS_IN_A_PAGE, SAME_THREAD, State, wake
from netsim.engines.packet.threads import CREDIT_MAIL, post_mail
from netsim.engines.pools import NONE, pop, push
from netsim.engines.processor import prefetch
from netsim.network.model import time_on_link
from netsim.network.switching.pfc import FRAME_SIZE, priority_of
from netsim.network.switching.state import CREDITS, PFC
from netsim.support.compiled import Record, inlined
from netsim.support.references import by_part
from netsim.support.units import NEVER, PS_PER_S

PAUSE, RESUME = -1, 1  # the change that a PFC frame makes to a priority's credit


def _only_lane(_state: State, _packet: Record, vc: int) -> int:
    return vc


def _lane_of_queue(state: State, packet: Record, vc: int) -> int:
    return packet.queue * state.routes.virtual_channels + vc


lane_of = by_part(_only_lane, queues=_lane_of_queue)


@inlined
def has_credit(state: State, port: int, lane: int, size: int, now: int) -> bool:
    """Tell whether the input buffer at the far end has space for a whole packet."""
    if state.lanes[port, lane].credits < size:
        count_credits(state, port, now)
    return state.lanes[port, lane].credits >= size


@inlined
def count_credits(state: State, out_port: int, until: int) -> None:
    """Add the credits that have reached a port by `until` to its lanes, and free the pages that have been read."""
    port, status = state.ports[out_port], state.status[0]
    while port.returning.head != NONE:
        index = port.returning.head
        page = state.credits[index]
        written = port.credits_written if index == port.returning.tail else CREDITS_IN_A_PAGE
        for entry in range(port.credits_read, written):
            if page.time[entry] > until:
                port.credits_read = entry
                return
            content = int(page.bytes[entry])
            state.lanes[out_port, content & (1 << state.lane_bits) - 1].credits += content >> state.lane_bits
        pop(port.returning, state.credits)
        page.next, status.free_credit, port.credits_read = status.free_credit, index, 0
        status.free_credits += 1


@inlined
def next_credit_time(state: State, port: Record) -> int:
    """Return when the next credit arrives. If none is on its way, return NEVER: sending a credit will wake the port."""
    if port.returning.head != NONE:
        return state.credits[port.returning.head].time[port.credits_read]
    port.starved = True
    return NEVER


@inlined
def on_send(state: State, port: int, packet: Record) -> None:
    """Spend the credit for a packet that starts on a link."""
    state.lanes[port, lane_of(state, packet, packet.vc)].credits -= packet.bytes


@inlined
def upstream_has_ample_credit(state: State, in_port: Record, lane: int, wait: int) -> bool:
    """Tell whether the port upstream can send at full rate until a credit arrives that is sent back after `wait`."""
    sent_meanwhile = wait * (in_port.bandwidth * (1 / 8 / PS_PER_S))
    return state.lanes[in_port.peer, lane].credits >= in_port.ample_credit + sent_meanwhile


@inlined
def on_depart(state: State, in_port: Record, lane: int, size: int, now: int) -> None:
    """Send back the credit for a packet that leaves an input buffer."""
    if upstream_has_ample_credit(state, in_port, lane, 0):
        state.lanes[in_port.peer, lane].credits += size
    else:
        send_back(state, in_port, size << state.lane_bits | lane, now + in_port.latency)


@inlined
def send_back(state: State, in_port: Record, content: int, time: int) -> None:
    """Send a change of credit from an input to the upstream port, where it arrives at `time`."""
    if in_port.neighbours_thread == SAME_THREAD:
        queue_credit(state, in_port.peer, in_port.neighbours_slot, content, time)
    else:
        post_mail(state, in_port.neighbours_thread, CREDIT_MAIL, in_port.peer, content, time)


@inlined
def _count_old_credits(state: State, port: int, time: int) -> None:
    """Count credits a round trip older than `time`. The port has had those, even if it is a whole window behind."""
    count_credits(state, port, time - 2 * state.ports[port].latency)


def _count_old_unless_paused(state: Any, port: int, time: int) -> None:
    """Count old credits only on a link that uses credits.

    A PFC frame may wait to be sent, so its time says nothing of the port's. A PFC port counts frames at every packet.
    """
    if state.transport.switching.ports[port].flow_control == CREDITS:
        _count_old_credits(state, port, time)


_count_old = by_part(_count_old_credits, transport=_count_old_unless_paused)


@inlined
def queue_credit(state: State, port: int, slot: int, content: int, time: int) -> None:
    """Append a credit that arrives at `time` to a port's queue, and wake the port if it is waiting for credit."""
    upstream, status = state.ports[port], state.status[0]
    if upstream.returning.head == NONE or upstream.credits_written == CREDITS_IN_A_PAGE:
        _count_old(state, port, time)
        index = status.free_credit
        status.free_credit, upstream.credits_written = state.credits[index].next, 0
        status.free_credits -= 1
        push(upstream.returning, state.credits, index)
    page = state.credits[upstream.returning.tail]
    page.time[upstream.credits_written], page.bytes[upstream.credits_written] = time, content
    upstream.credits_written += 1
    # The first page is already cached. On a long link the second page was written long ago, so prefetch it.
    prefetch(state.credits, state.credits[upstream.returning.head].next)
    if upstream.starved:
        upstream.starved = False
        state.send_at[upstream.send_timer] = min(state.send_at[upstream.send_timer], time)
        wake(state, slot, time)


def _may_send_with_transport(state: Any, port: int, lane: int, size: int, now: int) -> bool:
    if state.transport.switching.ports[port].flow_control != PFC:
        return has_credit(state, port, lane, size, now)
    count_credits(state, port, now)
    return state.lanes[port, state.transport.switching.priority_of_lane[lane]].credits > 0


may_send = by_part(has_credit, transport=_may_send_with_transport)


@inlined
def send_frame(state: Any, packet: Record, change: int, now: int) -> None:
    """Send a PFC pause or resume upstream from a packet's input. The frame waits only for the packet being sent."""
    back = state.ports[packet.in_port]
    arrival = max(now, state.loads[packet.in_port].busy_until) + time_on_link(FRAME_SIZE, back.bandwidth) + back.latency
    priority = priority_of(state.transport.switching, packet.queue, packet.in_vc)
    send_back(state, back, change << state.lane_bits | priority, arrival)
    state.status[0].free_capacity -= 1
