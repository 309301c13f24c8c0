"""Oblivious routing policies, whose choice of port does not depend on any queue."""

from netsim.routing.draws import DIMENSION, FLOW_PATH, INTERMEDIATE, below, draw
from netsim.routing.hop import (
    NO_SWITCH,
    Hop,
    next_stop,
    random_below,
    random_intermediate,
    shortest_ports,
    target_switch,
)
from netsim.support.compiled import Record, inlined


@inlined
def minimal(hop: Hop) -> int:
    """Choose a shortest path by the destination's address alone. On a tree this is d-mod-k."""
    ports, nodes = shortest_ports(hop, target_switch(hop)), hop.routes.tables.nodes
    if len(ports) == 1:
        return ports[0]
    return ports[nodes[hop.packet.dst].address // nodes[hop.switch].stride % len(ports)]


@inlined
def _flow_of(packet: Record) -> int:
    return (int(packet.dst) << 16) + int(packet.channel)


@inlined
def hashed_dimension(seed: int, packet: Record, dimensions: int) -> int:
    """Return the dimension of a lattice that `ecmp` routes first."""
    return draw(seed, DIMENSION, packet.src, _flow_of(packet), 0) % dimensions


@inlined
def ecmp(hop: Hop) -> int:
    """Keep each flow on one shortest path, by a hash of its source, destination and channel, and of this switch."""
    packet, seed, dimensions = hop.packet, hop.routes.seed, hop.routes.tables.coordinates.shape[1]
    if dimensions and packet.hops == 0:
        packet.first_dimension = hashed_dimension(seed, packet, dimensions)
    ports = shortest_ports(hop, target_switch(hop))
    if len(ports) == 1:
        return ports[0]
    return ports[below(draw(seed, FLOW_PATH, packet.src, _flow_of(packet), hop.switch), len(ports))]


@inlined
def spray(hop: Hop) -> int:
    """Choose a random shortest path for each packet. In a lattice, the first dimension is random too."""
    packet, dimensions = hop.packet, hop.routes.tables.coordinates.shape[1]
    if dimensions and packet.hops == 0:
        packet.first_dimension = draw(hop.routes.seed, DIMENSION, packet.src, packet.number, 1) % dimensions
    ports = shortest_ports(hop, target_switch(hop))
    return ports[random_below(hop, len(ports))]


@inlined
def valiant(hop: Hop) -> int:
    """Route through a random switch that has endpoints, spraying over the shortest paths of both legs."""
    if hop.packet.hops == 0:
        here = hop.routes.tables.nodes[hop.switch]
        hop.packet.via = random_intermediate(hop, here.first_target, here.targets, 0)
    ports = shortest_ports(hop, next_stop(hop))
    return ports[random_below(hop, len(ports))]


@inlined
def valiant_groups(hop: Hop) -> int:
    """Route between groups through a random third group (Kim, Dally, Scott and Abts, ISCA 2008).

    The first leg ends wherever the packet enters the third group.
    """
    packet, tables = hop.packet, hop.routes.tables
    here, there = tables.nodes[hop.switch].zone, tables.nodes[target_switch(hop)].zone
    if packet.hops == 0 and here != there:
        group = draw(hop.routes.seed, INTERMEDIATE, packet.src, packet.number, 0) % (len(tables.zone_targets) - 2)
        if group >= min(here, there):
            group += 1
        if group >= max(here, there):
            group += 1
        packet.via = tables.targets[tables.zone_targets[group].first]
    if packet.via != NO_SWITCH and tables.nodes[packet.via].zone == here:
        packet.via = NO_SWITCH
    ports = shortest_ports(hop, next_stop(hop))
    return ports[random_below(hop, len(ports))]


OBLIVIOUS = (minimal, ecmp, spray, valiant, valiant_groups)
