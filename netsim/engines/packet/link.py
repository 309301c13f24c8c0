"""One direction of a cable: how long a packet keeps it busy, and the packets on its wire."""

from netsim.engines.packet.credits import on_send
from netsim.engines.packet.state import SAME_THREAD, State, wake
from netsim.engines.packet.threads import PACKET_MAIL, post_mail
from netsim.engines.pools import NONE
from netsim.engines.processor import select
from netsim.network.model import time_on_link
from netsim.support.compiled import Record, inlined
from netsim.support.units import NEVER


@inlined
def time_for(state: State, port: Record, size: int) -> int:
    """Return how long a port takes to send `size` bytes. The usual rates and sizes need no slow division."""
    if port.byte_time:
        return max(size * port.byte_time, 1)
    return port.packet_time if size == state.packet_size + state.header_size else time_on_link(size, port.bandwidth)


@inlined
def count_stall(state: State, out_port: int, now: int) -> None:
    """Count the time for which a port that is about to send has been idle, though a packet waited."""
    port = state.ports[out_port]
    port.stalled_time += now - max(state.loads[out_port].busy_until, port.waiting_since)


@inlined
def occupy(state: State, out_port: int, size: int, now: int) -> int:
    """Mark a link busy with a packet, and update the link's counters. Returns when the packet's tail leaves."""
    port, load = state.ports[out_port], state.loads[out_port]
    duration = time_for(state, port, size)
    port.bytes += size
    port.busy_time += duration
    load.busy_until = now + duration
    state.status[0].free_capacity -= 1
    return load.busy_until


@inlined
def put_on_wire(state: State, in_port: int, slot: int, index: int, time: int) -> None:
    """Append a packet that arrives at `time` to an input's wire.

    On a wire, a packet's `time` field holds the arrival of the packet behind it, so that packet is not loaded early.
    """
    wire, packets = state.ports[in_port].wire, state.packets
    is_empty = wire.head == NONE
    # This is `push` without a branch, since the processor cannot predict whether a wire is empty.
    ahead = packets[select(is_empty, index, wire.tail)]
    ahead.time, ahead.next = time, index
    packets[index].time, packets[index].next = NEVER, NONE
    wire.head, wire.tail = select(is_empty, index, wire.head), index
    state.arrival_at[in_port] = select(is_empty, time, state.arrival_at[in_port])
    wake(state, slot, time)


@inlined
def send_to_switch(state: State, out_port: int, index: int, now: int) -> None:
    """Spend a packet's credit, and send it to the switch at the far end. The switch cuts through."""
    on_send(state, out_port, state.packets[index])
    propagate(state, out_port, index, now)


@inlined
def propagate(state: State, out_port: int, index: int, left: int) -> None:
    """Put a packet on the wire to a switch. `left` is when its head left, or its tail for store-and-forward."""
    port, packet = state.ports[out_port], state.packets[index]
    packet.in_port, packet.in_vc, packet.out_port = port.peer, packet.vc, NONE
    time = left + port.hop_latency
    if port.neighbours_thread == SAME_THREAD:
        put_on_wire(state, port.peer, port.neighbours_slot, index, time)
    else:
        post_mail(state, port.neighbours_thread, PACKET_MAIL, port.peer, index, time)
