"""Forwarding from any switch buffer, and the `voq` and `fifo` buffers with one queue and oldest-first arbitration."""

import numpy as np

from netsim.engines.packet import transport_link
from netsim.engines.packet.credits import has_credit, lane_of, next_credit_time, on_depart, upstream_has_ample_credit
from netsim.engines.packet.link import count_stall, occupy, send_to_switch
from netsim.engines.packet.receiving import receive
from netsim.engines.packet.state import State
from netsim.engines.pools import NONE, pop, push
from netsim.engines.processor import prefetch
from netsim.network.switching.arbiters import draw_tie_break
from netsim.support.compiled import Record, Records, inlined
from netsim.support.references import by_part
from netsim.support.units import NEVER


@inlined
def take_first(state: State, queue: Record) -> int:
    """Remove and return the first packet of a queue, and prefetch the next packet."""
    index = pop(queue, state.packets)
    prefetch(state.packets, queue.head)
    return index


def _forward(state: State, index: int, now: int) -> int:
    """Send a packet out of a switch, and return its credit upstream. Returns when its tail leaves."""
    packet = state.packets[index]
    out_port = packet.out_port
    on_depart(state, state.ports[packet.in_port], lane_of(state, packet, packet.in_vc), packet.bytes, now)
    count_stall(state, out_port, now)
    tail_leaves = _send(state, index, now)
    state.loads[out_port].queued_time -= tail_leaves - now
    return tail_leaves


@inlined
def _send(state: State, index: int, now: int) -> int:
    packet = state.packets[index]
    out_port = packet.out_port
    tail_leaves = occupy(state, out_port, packet.bytes, now)
    packet.hops += 1
    state.status[0].packet_hops += 1
    if state.ports[out_port].neighbour == packet.dst:
        receive(state, index, tail_leaves + state.ports[out_port].latency, now)
    else:
        send_to_switch(state, out_port, index, now)
    return tail_leaves


forward = by_part(_forward, transport=transport_link.forward)


# A `voq` switch: packets wait at their output.


def book_departure(state: State, index: int, now: int) -> bool:
    """Send a packet that has been routed, if the time of its departure is known already. Returns whether it is.

    No later arrival goes before a packet that has credit. So if no packet is queued, this one leaves as soon as the
    port has sent those that are booked, and needs no queue or timer. Queued credits must be in order of time, so a
    departure is booked only if its credit need not be queued.
    """
    packet = state.packets[index]
    port, load = state.ports[packet.in_port], state.loads[packet.out_port]
    departure = max(load.busy_until, now)
    if (
        load.queued_time == 0
        and departure < state.status[0].book_until
        and state.lanes[packet.out_port, packet.vc].credits >= packet.bytes
        and upstream_has_ample_credit(state, port, packet.in_vc, departure - now)
    ):
        state.lanes[port.peer, packet.in_vc].credits += packet.bytes
        _send(state, index, departure)
        return True
    return False


def queue_for_output(state: State, index: int, is_first_in_line: bool, now: int) -> int:
    """Queue a packet that has been routed. Returns when its output should next be served."""
    packet = state.packets[index]
    out_port, load = packet.out_port, state.loads[packet.out_port]
    # A shortcut for speed: no later arrival could go first, so there is no need to queue.
    if is_first_in_line and load.busy_until <= now and has_credit(state, out_port, packet.vc, packet.bytes, now):
        forward(state, index, now)
        return NEVER
    push(state.lanes[out_port, packet.vc].queue, state.packets, index)
    return max(load.busy_until, now)


def serve_output(state: State, _node: Record, out_port: int, now: int) -> int:
    """Send the oldest of the packets that flow control lets go. Returns when to try again."""
    load = state.loads[out_port]
    if load.queued_time == 0:
        return NEVER
    if load.busy_until > now:
        return load.busy_until
    best, best_time, best_port = NONE, NEVER, 0
    for vc in range(state.lanes.shape[1]):
        head = state.lanes[out_port, vc].queue.head
        if head != NONE:
            packet = state.packets[head]
            goes_first = packet.time < best_time or (packet.time == best_time and packet.in_port < best_port)
            if goes_first and has_credit(state, out_port, vc, packet.bytes, now):
                best, best_time, best_port = vc, packet.time, packet.in_port
    if best == NONE:
        return next_credit_time(state, state.ports[out_port])
    tail_leaves = forward(state, take_first(state, state.lanes[out_port, best].queue), now)
    return tail_leaves if load.queued_time else NEVER


# A `fifo` switch: packets wait at their input.


def queue_at_input(state: State, index: int, now: int) -> int:
    """Queue a packet that has been routed. Returns when the switch should next be served."""
    packet = state.packets[index]
    draw_tie_break(state.routes.seed, packet)
    push(state.lanes[packet.in_port, packet.in_vc].queue, state.packets, index)
    return now


def serve_inputs(state: State, node: Record, now: int) -> int:
    """Match the head packets of the input VCs to outputs, oldest first, and send them. Returns when to try again.

    Matching goes in rounds, to avoid a sort. A round sends each head that is the oldest at both its input and output.
    """
    heads, first, due = state.heads, node.first_port, NEVER
    count, nobody = _list_heads(state, node), len(heads) - 1
    while count:
        state.first_at_input[: node.ports] = nobody
        state.first_at_output[: node.ports] = nobody
        competing = 0
        for head in heads[:count]:
            ready = _ready_time(state, head, now)
            if ready > now:
                due = min(due, ready)
            else:
                heads[competing] = head
                _compete(heads, state.first_at_input, head.in_port - first, competing)
                _compete(heads, state.first_at_output, head.out_port - first, competing)
                competing += 1
        count = 0
        for index, head in enumerate(heads[:competing]):
            if state.first_at_input[head.in_port - first] == state.first_at_output[head.out_port - first] == index:
                due = min(due, _send_head(state, head, now))
            else:
                heads[count] = head
                count += 1
    return due


@inlined
def _list_heads(state: State, node: Record) -> int:
    """List the first packet of every input queue, and return how many. Branchless, to avoid mispredictions."""
    count = 0
    for port in range(node.first_port, node.first_port + node.ports):
        for vc in range(state.lanes.shape[1]):
            index = state.lanes[port, vc].queue.head
            state.heads[count].packet, state.heads[count].in_port = index, port
            count += index != NONE
    for head in state.heads[:count]:
        packet = state.packets[head.packet]
        head.rank, head.tie_break, head.out_port = packet.time, packet.tie_break, packet.out_port
    return count


@inlined
def _ready_time(state: State, head: Record, now: int) -> int:
    """Return the earliest time at which a head's input, its output and flow control might all let it go."""
    ready = max(state.ports[head.in_port].input_busy_until, state.loads[head.out_port].busy_until)
    packet = state.packets[head.packet]
    if ready > now or has_credit(state, head.out_port, packet.vc, packet.bytes, now):
        return ready
    return next_credit_time(state, state.ports[head.out_port])


@inlined
def _compete(heads: Records, firsts: np.ndarray, local: int, index: int) -> None:
    """Make a head the winner at an input or output if it is older than the winner so far. Branchless too."""
    rival = firsts[local]
    goes_first = heads[index].rank < heads[rival].rank + (heads[index].tie_break < heads[rival].tie_break)
    firsts[local] = rival + (index - rival) * goes_first


@inlined
def _send_head(state: State, head: Record, now: int) -> int:
    """Send a head, and return when the packet behind it can go."""
    port, queue = state.ports[head.in_port], state.lanes[head.in_port, state.packets[head.packet].in_vc].queue
    port.input_busy_until = forward(state, take_first(state, queue), now)
    if queue.head == NONE:
        return NEVER
    # A packet's age counts from when it reaches the head, so that inputs share an output equally.
    state.packets[queue.head].time = port.input_busy_until
    return port.input_busy_until
