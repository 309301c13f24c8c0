"""A NIC with a transport. Replies go first. Within a class, connections go round robin, ahead of open-loop packets."""

import numpy as np

from netsim.engines.packet.credits import may_send, next_credit_time
from netsim.engines.packet.injection import new_packet
from netsim.engines.packet.link import time_for
from netsim.engines.packet.multi_queue.lanes import fail
from netsim.engines.packet.multi_queue.nic import (
    class_goes_first,
    lane_with_credit,
    queue_for,
    take_from_lane,
    take_from_sources,
)
from netsim.engines.packet.receiving import free_packet
from netsim.engines.packet.single_queue import take_first
from netsim.engines.packet.state import wake
from netsim.engines.packet.transport_link import State, send
from netsim.engines.pools import NONE, pop, push, remove, unlink
from netsim.engines.processor import prefetch
from netsim.network.meter import count_in_account
from netsim.network.packets import RELAY_CHANNEL
from netsim.network.switching.classes import charge, class_of
from netsim.network.transport import sender
from netsim.network.transport.header import DATAGRAM, SPENT
from netsim.network.transport.paths import make_datagram
from netsim.network.transport.selective import place_of
from netsim.support.compiled import CACHE_LINE, Record, inlined
from netsim.support.units import NEVER

GAVE_UP = -6  # the failure code of a sender that gives up; routing and users' functions have other codes
_WORDS_IN_A_LINE = CACHE_LINE // 8


def activate(state: State, stream: int, now: int) -> None:
    """Let a stream's connections send the allowed messages. The first message opens the connections."""
    transport, given, progress = state.transport, state.streams[stream], state.progress[stream]
    _take_arrivals(state, given.src, now)
    first, nic = stream * transport.rules.queue_pairs, state.senders[given.src]
    for index in range(first, first + transport.connections[first].pairs):
        connection = transport.connections[index]
        if progress.sent == 0:
            connection.queue, connection.has_turns = queue_for(state, given.src, given.dst, given.account), True
            push(
                state.queues.active[given.src, class_of(connection.queue, state.queues.each)],
                transport.connections,
                index,
            )
            sender.begin(transport.rules, connection, transport.memories[given.src], nic.connections + 0, now)
            nic.connections += 1
        sender.allow(transport.rules, connection, transport.words, progress.allowed + 0, now)
    progress.sent = progress.allowed  # the connections track the sending from here


def deactivate(state: State, stream: int, now: int) -> None:
    """Close a stream's connections, after handling the replies that have arrived by `now`."""
    _take_arrivals(state, state.streams[stream].src, now)
    first = stream * state.transport.rules.queue_pairs
    for index in range(first, first + state.transport.connections[first].pairs):
        sender.close(state.transport.connections[index])


@inlined
def move_connections(state: State, stream: int, now: int) -> None:
    """Hand a stream's connections to the NICs that the stream now has, which send again whatever was in flight."""
    transport, given, first = state.transport, state.streams[stream], stream * state.transport.rules.queue_pairs
    old, new = transport.connections[first].src, given.src + 0
    for node in (old, new):
        _take_arrivals(state, node, now)
        state.send_at[node] = min(state.send_at[node], now)
        wake(state, state.slot_of_port[node], now)
    for index in range(first, first + transport.connections[first].pairs):
        connection = transport.connections[index]
        connection.src, connection.dst = new, given.dst
        if connection.has_turns and not sender.is_finished(connection):
            traffic_class = class_of(connection.queue, state.queues.each)
            remove(state.queues.active[old, traffic_class], transport.connections, index)
            push(state.queues.active[new, traffic_class], transport.connections, index)
            sender.start_again(transport.rules, connection, transport.words, now)


@inlined
def _count(state: State, packet: Record) -> None:
    """Add an arrived packet to its account, and mark the packet so that it is not counted twice."""
    if packet.channel != RELAY_CHANNEL:
        state.meter.accounts[packet.account].bytes += packet.payload
    packet.payload = 0
    if packet.kind == DATAGRAM:
        count_in_account(state.meter, packet.account, packet.created, packet.time, 1)
        packet.kind = SPENT


def count_arrived(state: State, endpoint: int, now: int) -> None:
    """Add the packets that have reached an endpoint by `now` to their accounts, and leave them on the wire."""
    index = state.ports[endpoint].wire.head
    while index != NONE and state.packets[index].time <= now:
        _count(state, state.packets[index])
        index = state.packets[index].next


def prefetch_arrivals(state: State, endpoints: np.ndarray, end: int) -> None:
    """Prefetch the records that these NICs need for their arrivals, since cache misses cost less together."""
    transport = state.transport
    for endpoint in endpoints:
        if state.send_at[endpoint] < end:
            prefetch(state.packets, state.ports[endpoint].wire.head)
            prefetch(transport.connections, state.queues.active[endpoint, 0].head)
    for endpoint in endpoints:
        first, in_turn = state.ports[endpoint].wire.head, state.queues.active[endpoint, 0].head
        if state.send_at[endpoint] < end and first != NONE:
            prefetch(state.packets, state.packets[first].next)
            if in_turn != NONE:
                connection = transport.connections[in_turn]
                prefetch(transport.words, place_of(connection, connection.acked))
                prefetch(transport.words, place_of(connection, connection.acked + _WORDS_IN_A_LINE))


@inlined
def _take_arrivals(state: State, node: int, now: int) -> None:
    """Handle the packets due by `now`: queue the replies to data, and pass each reply to the connection it is for."""
    transport, wire = state.transport, state.ports[node].wire
    while wire.head != NONE and state.packets[wire.head].time <= now:
        index = take_first(state, wire)
        packet = state.packets[index]
        _count(state, packet)
        if packet.src == node:
            push(transport.replies[node, class_of(packet.queue, state.queues.each)], state.packets, index)
            continue
        if packet.kind != SPENT:
            connection = transport.connections[packet.stream]
            if connection.identity == packet.identity and sender.takes_reply(connection, packet):
                sender.on_reply(
                    transport.rules, connection, transport.words, transport.memories[node], packet, packet.time
                )
        free_packet(state, index)


def inject(state: State, node: int, now: int) -> int:
    """Send one packet if the link and flow control allow. Returns when to try again."""
    if state.loads[node].busy_until > now:
        return state.loads[node].busy_until
    _take_arrivals(state, node, now)
    wake_at = take_from_sources(state, node, now)
    if state.status[0].free_capacity <= 0:
        return now
    index = _next_reply(state, node, now)
    if index == NONE:
        index, turn = _next_data(state, node, now)
        wake_at = min(wake_at, turn)
    if index != NONE:
        state.packets[index].epoch = state.transport.switching.epoch[0]
        return send(state, node, index, now)
    wire = state.ports[node].wire
    if wire.head != NONE:
        wake_at = min(wake_at, state.packets[wire.head].time)
    if state.senders[node].is_held_back or state.queues.first_lane[node] != NONE:
        wake_at = min(wake_at, next_credit_time(state, state.ports[node]))
    return wake_at


@inlined
def _can_go(state: State, node: int, queue: int, size: int, now: int) -> bool:
    """Tell whether flow control lets a packet go. If not, mark the NIC as held back."""
    if may_send(state, node, queue * state.routes.virtual_channels, size, now):
        return True
    state.senders[node].is_held_back = True
    return False


@inlined
def _next_reply(state: State, node: int, now: int) -> int:
    state.senders[node].is_held_back = False
    for traffic_class in range(len(state.queues.classes)):
        replies = state.transport.replies[node, traffic_class]
        if replies.head != NONE:
            reply = state.packets[replies.head]
            if _can_go(state, node, reply.queue + 0, reply.bytes + 0, now):
                state.ports[node].waiting_since = reply.time
                return pop(replies, state.packets)
    return NONE


@inlined
def _next_data(state: State, node: int, now: int) -> tuple[int, int]:
    """Return the next packet of the first class that has data, or NONE, and when a waiting connection might send."""
    best, best_connection, best_previous, best_lane, wake_at = NONE, NONE, NONE, NONE, NEVER
    for each in range(len(state.queues.classes)):
        if best == NONE or class_goes_first(state, node, each, best):
            connection, previous, turn = _first_ready(state, node, each, now)
            lane, wake_at = lane_with_credit(state, node, each, now) if connection == NONE else NONE, min(wake_at, turn)
            if connection != NONE or lane != NONE:
                best, best_connection, best_previous, best_lane = each, connection, previous, lane
    if best == NONE:
        return NONE, wake_at
    sent = state.senders[node]
    if best_connection != NONE:
        index = _packet_of_connection(state, node, best, best_previous, now)
    else:
        index = take_from_lane(state, node, best, best_lane)
        make_datagram(state.transport.rules, state.packets[index], sent.packets_sent)
    state.packets[index].serial = sent.packets_sent
    sent.packets_sent += 1
    state.transport.switching.ports[node].data_packets += 1
    return index, wake_at


@inlined
def _first_ready(state: State, node: int, traffic_class: int, now: int) -> tuple[int, int, int]:
    """Return the first connection in the round robin that can send, its predecessor, and when a skipped one might."""
    transport, turns = state.transport, state.queues.active[node, traffic_class]
    index, previous, wake_at = turns.head + 0, NONE, NEVER
    while index != NONE:
        connection = transport.connections[index]
        if sender.is_finished(connection):
            unlink(turns, transport.connections, previous)
            index, connection.has_turns = connection.next, False
            continue
        turn = sender.next_turn(transport.rules, connection, transport.words, now)
        if turn <= now:
            if sender.has_given_up(transport.rules, connection):
                fail(state, GAVE_UP, node)
                return NONE, NONE, NEVER
            if _can_go(state, node, connection.queue, sender.next_size(transport.rules, connection), now):
                break
            turn = connection.deadline
        index, previous, wake_at = connection.next, index, min(wake_at, turn)
    return index, previous, wake_at


@inlined
def _packet_of_connection(state: State, node: int, traffic_class: int, previous: int, now: int) -> int:
    transport, turns = state.transport, state.queues.active[node, traffic_class]
    number, index = unlink(turns, transport.connections, previous), new_packet(state, node, 0)
    connection, packet, port = transport.connections[number], state.packets[index], state.ports[node]
    packet.stream = number
    if sender.fill(transport.rules, connection, transport.words, packet, now):
        transport.switching.ports[node].retransmissions += 1
    port.waiting_since = max(connection.ready_since, connection.paced_until)
    tail_leaves = now + time_for(state, port, packet.bytes)
    sender.on_send(transport.rules, connection, transport.words, transport.memories[node], packet, now, tail_leaves)
    push(turns, transport.connections, number)
    charge(state.queues.classes, state.queues.turns, node, traffic_class, packet.bytes)
    return index
