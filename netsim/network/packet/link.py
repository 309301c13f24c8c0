"""Links and their credit-based flow control.

Credits are not events. They wait in a queue on their link, and are counted only when the port runs short, or to
make room.
"""

from netsim.compiled import Record, inlined
from netsim.network.model import time_on_link
from netsim.network.packet.processor import prefetch
from netsim.network.packet.state import BLOCK_BITS, CREDITS_IN_A_PAGE, SAME_THREAD, State
from netsim.network.packet.team import CREDIT_MAIL, PACKET_MAIL, post
from netsim.network.queues import NONE, pop, push
from netsim.units import NEVER

_VC_BITS = 8  # a credit's VC rides in the low bits of its bytes


@inlined
def wake(state: State, slot: int, time: int) -> None:
    """Make sure that this slot is visited by then."""
    block, region = slot >> BLOCK_BITS, slot >> 2 * BLOCK_BITS
    state.slot_due[slot] = min(state.slot_due[slot], time)
    if time < state.block_due[block]:
        state.block_due[block] = time
        if time < state.region_due[region]:
            state.region_due[region] = time


@inlined
def time_for(state: State, port: Record, size: int) -> int:
    return port.packet_time if size == state.packet_size + state.header_size else time_on_link(size, port.bandwidth)


@inlined
def has_credit(state: State, port: int, vc: int, size: int, now: int) -> bool:
    if state.lanes[port, vc].credits < size:
        _count_credits(state, port, now)
    return state.lanes[port, vc].credits >= size


@inlined
def _count_credits(state: State, out_port: int, until: int) -> None:
    port, status = state.ports[out_port], state.status[0]
    while port.returning.head != NONE:
        index = port.returning.head
        page = state.credits[index]
        written = port.credits_written if index == port.returning.tail else CREDITS_IN_A_PAGE
        for entry in range(port.credits_read, written):
            if page.time[entry] > until:
                port.credits_read = entry
                return
            state.lanes[out_port, page.bytes[entry] & (1 << _VC_BITS) - 1].credits += page.bytes[entry] >> _VC_BITS
        pop(port.returning, state.credits)
        page.next, status.free_credit, port.credits_read = status.free_credit, index, 0
        status.free_credits += 1


@inlined
def wait_for_credit(state: State, port: Record) -> int:
    """When the next credit arrives. If none is on its way, the port is woken when one is sent."""
    if port.returning.head != NONE:
        return state.credits[port.returning.head].time[port.credits_read]
    port.starved = True
    return NEVER


@inlined
def return_credit(state: State, in_port: Record, vc: int, size: int, now: int) -> None:
    content, time = size << _VC_BITS | vc, now + in_port.latency
    if in_port.neighbours_thread == SAME_THREAD:
        queue_credit(state, in_port.peer, in_port.neighbours_slot, content, time)
    else:
        post(state, in_port.neighbours_thread, CREDIT_MAIL, in_port.peer, content, time)


@inlined
def queue_credit(state: State, port: int, slot: int, content: int, time: int) -> None:
    upstream, status = state.ports[port], state.status[0]
    if upstream.returning.head == NONE or upstream.credits_written == CREDITS_IN_A_PAGE:
        # The port may be up to a window behind, but it has had those of a round trip ago.
        _count_credits(state, port, time - 2 * upstream.latency)
        index = status.free_credit
        status.free_credit, upstream.credits_written = state.credits[index].next, 0
        status.free_credits -= 1
        push(upstream.returning, state.credits, index)
    page = state.credits[upstream.returning.tail]
    page.time[upstream.credits_written], page.bytes[upstream.credits_written] = time, content
    upstream.credits_written += 1
    # The first page has just been read or prefetched; on a long link, the next was written long ago.
    prefetch(state.credits, state.credits[upstream.returning.head].next)
    if upstream.starved:
        upstream.starved = False
        state.send_at[upstream.send_timer] = min(state.send_at[upstream.send_timer], time)
        wake(state, slot, time)


@inlined
def occupy(state: State, out_port: int, size: int, now: int) -> int:
    """Keep a link busy with a packet. Returns the time at which its tail leaves."""
    port, load = state.ports[out_port], state.loads[out_port]
    duration = time_for(state, port, size)
    port.stalled_time += now - max(load.busy_until, port.waiting_since)
    port.bytes += size
    port.busy_time += duration
    load.busy_until = now + duration
    state.status[0].room -= 1
    return load.busy_until


@inlined
def send_to_switch(state: State, out_port: int, index: int, now: int) -> None:
    port, packet = state.ports[out_port], state.packets[index]
    state.lanes[out_port, packet.vc].credits -= packet.bytes
    packet.in_port, packet.in_vc, packet.out_port = port.peer, packet.vc, NONE
    time = now + port.latency + state.switch_latency
    if port.neighbours_thread == SAME_THREAD:
        put_on_wire(state, port.peer, port.neighbours_slot, index, time)
    else:
        post(state, port.neighbours_thread, PACKET_MAIL, port.peer, index, time)


@inlined
def put_on_wire(state: State, in_port: int, slot: int, index: int, time: int) -> None:
    """On a wire, a packet's `time` is that of the one behind it, which then need not be fetched before it arrives."""
    wire = state.ports[in_port].wire
    if wire.head == NONE:
        state.arrival_at[in_port] = time
        wake(state, slot, time)
    else:
        state.packets[wire.tail].time = time
    state.packets[index].time = NEVER
    push(wire, state.packets, index)
