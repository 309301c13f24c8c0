"""A switch in a run with a transport: admission of arrivals, and the choice between control and data at an output."""

from netsim.engines.packet.credits import PAUSE, lane_of, send_frame
from netsim.engines.packet.link import time_for
from netsim.engines.packet.multi_queue import switch as multi_queue
from netsim.engines.packet.multi_queue.lanes import fail, leave_lane
from netsim.engines.packet.receiving import free_packet
from netsim.engines.packet.single_queue import forward, take_first
from netsim.engines.packet.transport_link import State, return_credit
from netsim.engines.pools import NONE, push
from netsim.engines.processor import prefetch
from netsim.network.meter import change_depth
from netsim.network.switching import pfc
from netsim.network.switching.output import (
    admit_control,
    change_backlog,
    control_goes_next,
    displaces_last,
    is_lossy,
    overflows,
    trim,
)
from netsim.network.switching.paths import is_stranded, route_by_queues
from netsim.network.switching.state import PFC
from netsim.network.transport.header import DATA, is_control
from netsim.network.transport.selective import place_of
from netsim.routing.deadlock import OUT_OF_CHANNELS
from netsim.routing.hop import Hop, target_switch
from netsim.routing.route import route
from netsim.support.compiled import Record, inlined
from netsim.support.units import NEVER

_NO_ROUTE = -9


def arrive(state: State, switch: int, in_port: int, now: int) -> tuple[int, int]:
    """Route the first packet on a wire, and queue it if it fits. Returns a send timer, and when it must fire."""
    port, switching = state.ports[in_port], state.transport.switching
    packet, own = state.packets[port.wire.head], switching.ports[in_port]
    if packet.out_port == NONE:
        packet.out_port = _route(state, Hop(state.routes, state.loads, switch, packet, now), port.in_stage)
        if packet.out_port >= 0 and not own.stores:
            lag = packet.duration - time_for(state, state.ports[packet.out_port], packet.bytes)
            if lag > 0:
                state.arrival_at[in_port] = now + lag
                return in_port, NEVER
        elif packet.out_port < 0 and packet.out_port != _NO_ROUTE:
            fail(state, packet.out_port, switch)
            return in_port, NEVER

    index = take_first(state, port.wire)
    state.arrival_at[in_port], packet.time = packet.time, now
    out_port = packet.out_port
    if out_port == _NO_ROUTE or (own.flow_control == PFC and not pfc.admit(switching, switch, packet)):
        return_credit(state, packet, now)
        own.input_drops += 1
        state.status[0].free_capacity -= 1
        free_packet(state, index)
        return in_port, NEVER
    if own.flow_control == PFC and pfc.should_pause(switching, switch, packet, now):
        send_frame(state, packet, PAUSE, now)

    busy_until, data, control = state.loads[out_port].busy_until, index, NONE
    if is_lossy(own):
        if is_control(packet):
            data, control = NONE, index
        elif overflows(switching, packet, busy_until > now):
            data, control = _choose_victim(state, index, now)
    if data != NONE:
        _begin_waiting(state, packet, now)
        change_backlog(switching, packet, 1)
        if state.ports[out_port].neighbour == packet.dst and packet.kind == DATA:
            connection = state.transport.connections[packet.stream]
            prefetch(state.transport.words, place_of(connection, packet.sequence) + connection.ring_size)
        if state.queues_at_input:
            return state.ports[out_port].send_timer, multi_queue.queue_at_input(state, index, now)
        multi_queue.queue_for_output(state, index, False, now)
    if control != NONE:
        _queue_control(state, control, now)
    return out_port, max(busy_until, now)


@inlined
def _route(state: State, hop: Hop, in_stage: int) -> int:
    """Choose a packet's output. A packet that was in flight when the routes changed may have no route."""
    switching = state.transport.switching
    if is_stranded(switching, hop):
        return _NO_ROUTE
    if switching.compares_queues and target_switch(hop) != hop.switch:
        port = route_by_queues(switching, hop, in_stage)
    else:
        port = route(hop, in_stage)
    return _NO_ROUTE if port == OUT_OF_CHANNELS and hop.packet.epoch != switching.epoch[0] else port


@inlined
def _begin_waiting(state: State, packet: Record, now: int) -> None:
    out, load = state.ports[packet.out_port], state.loads[packet.out_port]
    if load.queued_time == 0:
        out.waiting_since, load.busy_until = now, max(load.busy_until, now)
    packet.duration = time_for(state, out, packet.bytes)  # the link's rate may change meanwhile
    load.queued_time += packet.duration


@inlined
def _choose_victim(state: State, index: int, now: int) -> tuple[int, int]:
    """Choose between an arrival that overflows a queue and the queue's last packet. Returns (kept or NONE, evicted)."""
    packet = state.packets[index]
    lane = lane_of(state, packet, packet.vc)
    queue = state.lanes[packet.out_port, lane].queue
    if queue.head == NONE or not displaces_last(state.transport.switching, packet):
        return NONE, index
    previous, last = NONE, queue.head
    while last != queue.tail:
        previous, last = last, state.packets[last].next
    victim = state.packets[leave_lane(state, packet.out_port, lane, previous)]
    state.loads[packet.out_port].queued_time -= victim.duration
    change_backlog(state.transport.switching, victim, -1)
    change_depth(state.queues.depths[packet.out_port], -victim.bytes, now)
    return index, last


@inlined
def _queue_control(state: State, index: int, now: int) -> None:
    """Put a packet in the control queue, trimming it first if it has data. Drop it if either step is refused."""
    packet, switching = state.packets[index], state.transport.switching
    is_last_hop = state.ports[packet.out_port].neighbour == packet.dst
    if (is_control(packet) or trim(switching, packet, is_last_hop)) and admit_control(switching, packet):
        _begin_waiting(state, packet, now)
        change_depth(state.queues.depths[packet.out_port], packet.bytes, now)
        push(state.transport.control[packet.out_port], state.packets, index)
    else:
        switching.ports[packet.out_port].drops += 1
        free_packet(state, index)


def serve_output(state: State, node: Record, out_port: int, now: int) -> int:
    """Send from the control queue if it has the turn, or else send data. Returns when to try again."""
    load = state.loads[out_port]
    if load.busy_until > now or not control_goes_next(state.transport.switching, out_port):
        return multi_queue.serve_output(state, node, out_port, now)
    index = take_first(state, state.transport.control[out_port])
    change_depth(state.queues.depths[out_port], -state.packets[index].bytes, now)
    tail_leaves = forward(state, index, now)
    return tail_leaves if load.queued_time else NEVER
