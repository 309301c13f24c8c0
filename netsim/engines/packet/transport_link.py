"""Sending on a link in a run with a transport, and running the receiver at the end of the last link.

A receiver depends only on its packets and their order, so it can run as soon as the last link starts sending. A
message's arrival is thus known a window ahead. The reply waits on the wire until the packet has really arrived.
"""

from typing import Any

from netsim.engines.packet.credits import RESUME, lane_of, on_depart, on_send, send_frame
from netsim.engines.packet.link import count_stall, occupy, propagate
from netsim.engines.packet.receiving import free_packet, log_delivery, schedule_arrival
from netsim.engines.packet.state import wake
from netsim.engines.pools import push
from netsim.network.meter import count_open_loop_packet
from netsim.network.switching import pfc
from netsim.network.switching.output import is_lost, on_leave
from netsim.network.switching.state import CREDITS, PFC
from netsim.network.transport import receiver
from netsim.network.transport.connection import complete
from netsim.network.transport.header import ACK, DATAGRAM, SPENT
from netsim.network.transport.rules import NO_RELIABILITY
from netsim.support.compiled import Record, inlined

State = Any  # a packet State whose `transport` is not None


@inlined
def return_credit(state: State, packet: Record, now: int) -> None:
    """Return the credit of a packet that leaves a switch, if its input link uses credits."""
    if state.transport.switching.ports[packet.in_port].flow_control == CREDITS:
        lane = lane_of(state, packet, packet.in_vc)
        on_depart(state, state.ports[packet.in_port], lane, packet.bytes, now)


def forward(state: State, index: int, now: int) -> int:
    """Send a packet out of a switch, and free its buffer space. Returns when its tail leaves."""
    packet, switching = state.packets[index], state.transport.switching
    flow_control = switching.ports[packet.out_port].flow_control  # all ports of a switch have the same
    if flow_control == CREDITS:
        return_credit(state, packet, now)
    elif flow_control == PFC and pfc.release(switching, state.transport.switch_of_port[packet.out_port], packet, now):
        send_frame(state, packet, RESUME, now)
    state.loads[packet.out_port].queued_time -= packet.duration
    on_leave(switching, packet)
    packet.hops += 1
    state.status[0].packet_hops += 1
    return send(state, packet.out_port, index, now)


@inlined
def send(state: State, out_port: int, index: int, now: int) -> int:
    """Put a packet on a link, which may lose it. Returns when its tail leaves."""
    packet, port, own = state.packets[index], state.ports[out_port], state.transport.switching.ports[out_port]
    count_stall(state, out_port, now)
    tail_leaves = occupy(state, out_port, packet.bytes, now)
    packet.duration = tail_leaves - now
    if is_lost(state.transport.switching, out_port, packet, now):
        free_packet(state, index)
    elif port.neighbour == packet.dst:
        _reach_nic(state, index, tail_leaves + port.latency)
    else:
        if own.flow_control == CREDITS:
            on_send(state, out_port, packet)
        propagate(state, out_port, index, tail_leaves if own.stores else now)
    return tail_leaves


@inlined
def _reach_nic(state: State, index: int, arrival: int) -> None:
    packet = state.packets[index]
    node = packet.dst
    if packet.kind == DATAGRAM:
        log_delivery(state, packet, packet.serial, arrival)
        count_open_loop_packet(state.meter, packet, state.packet_size, arrival)
    else:
        _run_receiver(state, packet, arrival)
    packet.time = arrival
    push(state.ports[node].wire, state.packets, index)
    # A NIC cannot act on an arrival until it has finished the packet that it is sending.
    due = max(arrival, state.loads[node].busy_until)
    if due < state.send_at[node]:
        state.send_at[node] = due
        wake(state, state.slot_of_port[node], due)


@inlined
def _run_receiver(state: State, packet: Record, arrival: int) -> None:
    """Run a data packet's receiver, and schedule the arrival of any messages that the packet or ACK completes."""
    transport, is_reply = state.transport, packet.kind >= ACK
    rules, connection = transport.rules, transport.connections[packet.stream]
    is_current = connection.identity == packet.identity
    if not is_reply:
        if not is_current or connection.expected == connection.total:
            receiver.receive_late(packet)
        elif receiver.receive(rules, connection, transport.words, packet, arrival):
            log_delivery(state, packet, packet.serial, arrival)
        if packet.kind != SPENT:
            receiver.turn_round(rules, packet)
    completes_on_ack = rules.completes_on_ack and connection.reliability != NO_RELIABILITY
    if is_current and is_reply == completes_on_ack:
        first = packet.stream - connection.pair
        messages = complete(transport.connections[first : first + connection.pairs], connection.pair, packet.cumulative)
        if messages:
            schedule_arrival(state, first // rules.queue_pairs, messages, arrival)
