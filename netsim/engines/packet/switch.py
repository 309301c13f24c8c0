"""Simulates one switch through one window of time.

Each port has two timers: its next arrival, and its next attempt to send. The timers that fire within the window go
into a short sorted queue. At any one instant, arrivals come before sends, and lower ports before higher ports.
"""

from netsim.engines.packet import single_queue, transport_switch
from netsim.engines.packet.link import time_for
from netsim.engines.packet.multi_queue import switch as multi_queue
from netsim.engines.packet.prefetching import prefetch_switch
from netsim.engines.packet.single_queue import take_first
from netsim.engines.packet.state import State
from netsim.engines.packet.timer_queue import (
    IS_SEND,
    TIME_SHIFT,
    earliest_of,
    insert,
    insert_from_back,
    list_due,
    remove,
)
from netsim.engines.pools import NONE
from netsim.engines.processor import prefetch
from netsim.routing.hop import Hop
from netsim.routing.route import route
from netsim.support.compiled import Record, inlined, span
from netsim.support.references import by_part
from netsim.support.units import NEVER

_BUSY = 4  # a switch is busy if it has more than one timer due for this many ports


def _cannot_book(_state: State, _index: int, _now: int) -> bool:
    return False


# The buffer that fits the run is chosen when the kernels are compiled.
book_departure = by_part(single_queue.book_departure, queues=_cannot_book)
queue_at_input = by_part(single_queue.queue_at_input, queues=multi_queue.queue_at_input)
serve_inputs = by_part(single_queue.serve_inputs, queues=multi_queue.serve_inputs)
queue_for_output = by_part(single_queue.queue_for_output, queues=multi_queue.queue_for_output)
serve_output = by_part(
    single_queue.serve_output, queues=multi_queue.serve_output, transport=transport_switch.serve_output
)


@inlined
def run_switch(state: State, switch: int, start: int, end: int, is_cached: bool) -> int:
    """Handle a switch's arrivals and sends that are due before `end`. Returns when the switch is next due."""
    node, ring, status = state.routes.tables.nodes[switch], state.timer_queue, state.status[0]
    ports = node.first_port
    arrival_at, send_at = span(state.arrival_at, ports, node.ports), span(state.send_at, ports, node.ports)
    first, arrivals = 0, list_due(ring, arrival_at, 0, start, end, 0)
    last = list_due(ring, send_at, IS_SEND, start, end, arrivals) if earliest_of(send_at) < end else arrivals
    for entry in span(ring, 0, arrivals):
        prefetch(state.packets, state.ports[ports + (entry & IS_SEND - 1)].wire.head)
    if not (is_cached or len(state.due_ports)) and last * _BUSY > node.ports:
        prefetch_switch(state, node, last > arrivals)
    if state.routes_ahead and not is_cached:
        for entry in span(ring, 0, arrivals):
            route_ahead(state, switch, state.ports[ports + (entry & IS_SEND - 1)])
    for unsorted in range(1, last):
        insert_from_back(ring, 0, unsorted, ring[unsorted])

    while first < last and status.free_capacity > 0:
        entry = ring[first & len(ring) - 1]
        first += 1
        now, local = start + (entry >> TIME_SHIFT), entry & IS_SEND - 1
        if entry & IS_SEND:
            send_at[local] = NEVER
            if state.queues_at_input:
                timer, due = local, serve_inputs(state, node, now)
            else:
                timer, due = local, serve_output(state, node, ports + local, now)
        else:
            timer, due = _arrive(state, switch, ports + local, now)
            timer -= ports
            if arrival_at[local] < end:
                first, last = insert(ring, first, last, arrival_at[local] - start << TIME_SHIFT | local)
        if due < send_at[timer]:
            if send_at[timer] < end:
                last = remove(ring, first, last, send_at[timer] - start << TIME_SHIFT | IS_SEND | timer)
            if due < end:
                first, last = insert(ring, first, last, due - start << TIME_SHIFT | IS_SEND | timer)
            send_at[timer] = due

    return min(earliest_of(arrival_at), earliest_of(send_at))


def _route_ahead(state: State, switch: int, port: Record) -> None:
    """Route the first packet on a wire before its turn, so that the cache misses of a window's packets overlap."""
    packet = state.packets[port.wire.head]
    if packet.out_port == NONE:
        packet.out_port = max(route(Hop(state.routes, state.loads, switch, packet, 0), port.in_stage), NONE)


def _wait_for_turn(_state: State, _switch: int, _port: Record) -> None:
    """Do nothing, since routing ahead gains the larger forms of a switch nothing."""


route_ahead = by_part(_route_ahead, queues=_wait_for_turn)


def _arrive_on_credits(state: State, switch: int, in_port: int, now: int) -> tuple[int, int]:
    """Route and queue the first packet on a wire. Returns a send timer, and the time by which it must fire."""
    port = state.ports[in_port]
    packet = state.packets[port.wire.head]
    if packet.out_port == NONE:
        packet.out_port = route(Hop(state.routes, state.loads, switch, packet, now), port.in_stage)
        if packet.out_port < 0:
            status = state.status[0]
            status.failure, status.failed_switch, status.free_capacity = packet.out_port, switch, 0
            return in_port, NEVER
        # Cut-through to a faster link must wait, or the packet's tail would leave before it has arrived.
        out = state.ports[packet.out_port]
        if out.bandwidth > port.bandwidth:
            lag = time_for(state, port, packet.bytes) - time_for(state, out, packet.bytes)
            if lag > 0:
                state.arrival_at[in_port] = now + lag
                return in_port, NEVER

    index = take_first(state, port.wire)
    state.arrival_at[in_port], packet.time = packet.time, now
    if book_departure(state, index, now):
        return in_port, NEVER
    out_port = packet.out_port
    out, load = state.ports[out_port], state.loads[out_port]
    is_first_in_line = load.queued_time == 0
    if is_first_in_line:
        out.waiting_since, load.busy_until = now, max(load.busy_until, now)
    load.queued_time += time_for(state, out, packet.bytes)
    if state.queues_at_input:
        return out.send_timer, queue_at_input(state, index, now)
    return out_port, queue_for_output(state, index, is_first_in_line, now)


_arrive = by_part(_arrive_on_credits, transport=transport_switch.arrive)
