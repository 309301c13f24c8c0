"""Finds the ports that a set's packets can cross. Sets with no port in common cannot contend."""

from typing import NamedTuple

import numpy as np

from netsim.network.model import Model
from netsim.network.packets import PACKET
from netsim.routing.hop import LOAD, NO_SWITCH, Hop, Routes, shortest_ports
from netsim.routing.policies.table import Paths
from netsim.routing.route import has_route, walk_route
from netsim.support.compiled import Records, inlined, kernel, records

_DETOURS = (Paths.BY_AN_INTERMEDIATE, Paths.BY_A_GROUP, Paths.ANY)


class _Scratch(NamedTuple):
    is_found: np.ndarray  # by port
    found: np.ndarray
    is_reached: np.ndarray  # by node
    reached: np.ndarray
    probe: Records
    idle_loads: Records


def _acks_wait_behind_data(model: Model) -> bool:
    """Tell whether senders wait for ACKs that share their queues with data."""
    if not model.transport:
        return False
    rules, is_lossy = model.transport.rules, model.spec.choices(model.fabric.switch).flow_control.is_lossy
    return not is_lossy and bool(rules.tuning.window or rules.tuning.target_delay or rules.users_control)


class PortFinder:
    """Finds the ports that streams can cross, under the routes of every state that faults give the network."""

    def __init__(self, model: Model) -> None:
        fabric, policy = model.fabric, model.spec.routing.policy
        self._routes = [model.routes, *(routes for _, routes in model.changes.values())]
        pairs = model.transport.rules.queue_pairs if model.transport else 1
        self.has_one_path = model.routes.has_one_path and pairs == 1 and not policy.compares_queues
        self._needs_way_back = _acks_wait_behind_data(model)
        self._goes_anywhere = policy.paths in _DETOURS or model.routes.may_detour
        self._between_switches, self._leaf = np.flatnonzero(fabric.between_switches), fabric.neighbour.astype(np.int64)
        self._peer, self._nodes = fabric.peer, fabric.nodes
        self._scratch = _Scratch(
            np.zeros(fabric.ports, bool),
            np.zeros(fabric.ports, np.int64),
            np.zeros(fabric.nodes, bool),
            np.zeros(fabric.nodes, np.int64),
            records(1, PACKET),
            records(fabric.ports, LOAD),
        )

    def ports_of(self, streams: Records) -> np.ndarray:
        """Return the ports that the streams can cross, without duplicates."""
        if self._needs_way_back:
            back = streams.copy()
            back["src"], back["dst"] = streams["dst"], streams["src"]
            streams = np.concatenate([streams, back], dtype=streams.dtype)
        if self.has_one_path and len(self._routes) == 1:
            return self._search(self._routes[0], streams)
        src, dst = streams["src"], streams["dst"]
        leaves = self._leaf[src] * self._nodes + self._leaf[dst]
        ports = [src, self._peer[dst]]
        if not self._goes_anywhere:
            # If streams spread over all shortest paths, streams between the same two switches use the same ports.
            distinct = streams if self.has_one_path else streams[np.unique(leaves, return_index=True)[1]]
            ports += [self._search(routes, distinct) for routes in self._routes]
        elif (self._leaf[src] != self._leaf[dst]).any():
            ports.append(self._between_switches)
        return np.unique(np.concatenate(ports))

    def _search(self, routes: Routes, streams: Records) -> np.ndarray:
        return self._scratch.found[: _find_ports(routes, streams, self.has_one_path, self._scratch)].copy()


@kernel
def _find_ports(routes: Routes, streams: Records, has_one_path: bool, scratch: _Scratch) -> int:
    """Write the ports on the streams' paths to `scratch.found`, and return their number."""
    count, packet, nodes = 0, scratch.probe[0], routes.tables.nodes
    for stream in streams:
        count = _add(scratch, nodes[stream.dst].leaf_port + 0, _add(scratch, stream.src + 0, count))
        packet.src, packet.dst, packet.channel, packet.via = stream.src, stream.dst, stream.channel, NO_SWITCH
        first, last = nodes[stream.src].leaf + 0, nodes[stream.dst].leaf + 0
        if first != last and not has_route(routes, scratch.idle_loads, packet, first, last):
            continue  # in one state of the faults, such as while a whole plane is down
        if has_one_path:
            for port in scratch.reached[: walk_route(routes, scratch.idle_loads, packet, scratch.reached)]:
                count = _add(scratch, port, count)
            continue
        for dimension in range(max(routes.tables.coordinates.shape[1], 1)):
            packet.first_dimension = dimension
            count = _add_shortest_paths(routes, scratch, count)
    for port in scratch.found[:count]:
        scratch.is_found[port] = False
    return count


@inlined
def _add_shortest_paths(routes: Routes, scratch: _Scratch, count: int) -> int:
    """Add the ports from the probe's first switch to its last, breadth first."""
    packet, tables = scratch.probe[0], routes.tables
    scratch.reached[0], last, position, reached = tables.nodes[packet.src].leaf, tables.nodes[packet.dst].leaf, 0, 1
    while position < reached:
        hop = Hop(routes, scratch.idle_loads, scratch.reached[position], packet, 0)
        position += 1
        if hop.switch == last:
            continue
        for port in shortest_ports(hop, last + 0):
            count, onwards = _add(scratch, port + 0, count), tables.links[port].neighbour
            if not scratch.is_reached[onwards]:
                scratch.is_reached[onwards], scratch.reached[reached] = True, onwards
                reached += 1
    for switch in scratch.reached[:reached]:
        scratch.is_reached[switch] = False
    return count


@inlined
def _add(scratch: _Scratch, port: int, count: int) -> int:
    if scratch.is_found[port]:
        return count
    scratch.is_found[port], scratch.found[count] = True, port
    return count + 1
