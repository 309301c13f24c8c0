"""Prefetches the records that switches are about to need. That changes no result.

Handling a packet follows a chain of records: its input port, the packet, its destination, its route, its output port
and the port at the far end. Each is a cache miss that must wait for the previous miss. In a network that is too large
for the processor's cache, all packets of a block of switches take each step together, so their misses overlap. In a
smaller network it is enough to load all the ports of a busy switch.
"""

from typing import Any

from netsim.engines.packet.state import BLOCK_BITS, State
from netsim.engines.pools import NONE
from netsim.engines.processor import prefetch, prefetch_first_line
from netsim.routing.hop import Hop, column_of, shortest_ports, target_switch
from netsim.routing.policies.oblivious import ecmp, minimal, spray
from netsim.routing.route import CHOICES
from netsim.support.compiled import CACHE_LINE, Record, inlined
from netsim.support.references import by_part

# These routings give the same port whenever they are asked. For any other, guess the first shortest-path port.
_MINIMAL, _ECMP, _SPRAY = map(CHOICES.index, (minimal, ecmp, spray))
_TIMERS_IN_A_LINE = CACHE_LINE // 8


def _prefetch_every_head(state: State, port: int) -> None:
    for lane in range(state.lanes.shape[1]):
        prefetch(state.packets, state.lanes[port, lane].queue.head)


def _prefetch_first_head(state: Any, port: int) -> None:
    """Prefetch the head of one lane that holds packets, since most of a port's many lanes are empty."""
    if state.queues.first_lane[port] != NONE:
        prefetch(state.packets, state.lanes[port, state.queues.first_lane[port]].queue.head)


def _prefetch_data_and_header(state: Any, port: int) -> None:
    prefetch(state.packets, state.lanes[port, max(state.queues.first_lane[port], 0)].queue.head)
    prefetch(state.packets, state.transport.control[port].head)


_prefetch_heads = by_part(_prefetch_every_head, queues=_prefetch_first_head, transport=_prefetch_data_and_header)


@inlined
def prefetch_switch(state: State, node: Record, has_queues: bool) -> None:
    """Prefetch a switch's ports and those at their far ends, and the first packets of its queues if it has any."""
    for port in range(node.first_port, node.first_port + node.ports):
        prefetch(state.ports, port)
    for port in range(node.first_port, node.first_port + node.ports):
        peer = state.ports[port].peer
        prefetch_first_line(state.ports, peer)
        prefetch(state.arrival_at, peer)
        prefetch(state.lanes[peer], 0)
        if has_queues:
            _prefetch_heads(state, port)


@inlined
def prefetch_block(state: State, block: int, end: int) -> None:
    """Prefetch the records of the packets that a block's switches receive or send before `end`."""
    due_ports, tables = state.due_ports[: _list_due(state, block, end)], state.routes.tables
    for each in due_ports:
        waiting = state.ports[each.port].wire if each.is_arrival else state.lanes[each.port, 0].queue
        each.packet = max(waiting.head, 0)
        prefetch(state.packets, each.packet)
    for each in due_ports:
        prefetch(tables.nodes, state.packets[each.packet].dst)
        prefetch_first_line(state.ports, state.packets[each.packet].in_port)
    for each in due_ports:
        hop = Hop(state.routes, state.loads, each.switch + 0, state.packets[each.packet], end)
        each.upstream = state.ports[hop.packet.in_port].peer
        prefetch_first_line(state.ports, each.upstream)
        if each.is_arrival and target_switch(hop) != hop.switch:
            prefetch(tables.entries[hop.switch - tables.endpoints], column_of(hop, target_switch(hop)))
        elif target_switch(hop) == hop.switch:
            prefetch(state.meter.tallies, hop.packet.dst)
    for each in due_ports:
        prefetch(state.credits, state.ports[each.upstream].returning.head)
        prefetch(state.credits, state.ports[each.upstream].returning.tail)
        if each.is_arrival:
            each.port = _likely_port(Hop(state.routes, state.loads, each.switch + 0, state.packets[each.packet], end))
            _prefetch_output(state, each.port)
    for each in due_ports:
        peer = state.ports[each.port].peer
        prefetch_first_line(state.ports, peer)
        prefetch(state.arrival_at, peer)
        prefetch(state.credits, state.credits[max(state.ports[each.upstream].returning.head, 0)].next)


@inlined
def _list_due(state: State, block: int, end: int) -> int:
    """Fill `due_ports` with the ports due before `end`, and return how many. Prefetches them and the due NICs."""
    count, nodes = 0, state.routes.tables.nodes
    for number in range(block << BLOCK_BITS, block + 1 << BLOCK_BITS):
        if state.slot_due[number] < end:
            node = nodes[state.slots[number].switch]
            for port in range(node.first_port, node.first_port + node.ports, _TIMERS_IN_A_LINE):
                prefetch(state.arrival_at, port)
                prefetch(state.send_at, port)
    for number in range(block << BLOCK_BITS, block + 1 << BLOCK_BITS):
        if state.slot_due[number] >= end:
            continue
        slot = state.slots[number]
        node, first = nodes[slot.switch], count
        # These two loops are branchless, to avoid mispredictions.
        for port in range(node.first_port, node.first_port + node.ports):
            state.due_ports[count].port = port
            count += state.arrival_at[port] < end
        arrivals = count
        for port in range(node.first_port, node.first_port + node.ports):
            state.due_ports[count].port = port
            count += state.send_at[port] < end
        for index in range(first, count):
            each = state.due_ports[index]
            each.switch, each.is_arrival = slot.switch, index < arrivals
            if each.is_arrival:
                prefetch_first_line(state.ports, each.port)
            else:
                _prefetch_output(state, each.port)
        for port in range(node.first_port, node.first_port + slot.endpoints):
            endpoint = state.neighbours[port]
            if state.send_at[endpoint] < end:
                prefetch_first_line(state.ports, port)
                _prefetch_output(state, endpoint)
                prefetch(state.traffic.sources, endpoint)
                prefetch(state.senders, endpoint)
    return count


@inlined
def _likely_port(hop: Hop) -> int:
    if hop.packet.out_port != NONE:
        return max(hop.packet.out_port + 0, 0)
    if target_switch(hop) == hop.switch:
        return hop.routes.tables.nodes[hop.packet.dst].leaf_port + 0
    ports = shortest_ports(hop, target_switch(hop))
    if len(ports) < 2:
        return ports[0] + 0 if len(ports) else 0
    if hop.routes.policy == _MINIMAL:
        return minimal(hop) + 0
    if hop.routes.policy == _ECMP:
        return ecmp(hop) + 0
    return spray(hop) + 0 if hop.routes.policy == _SPRAY else ports[0] + 0


@inlined
def _prefetch_output(state: State, port: int) -> None:
    prefetch(state.ports, port)
    prefetch(state.loads, port)
    prefetch(state.lanes[port], 0)
    prefetch(state.routes.tables.links, port)
