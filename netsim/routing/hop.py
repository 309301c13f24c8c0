"""A packet at a switch, and the functions with which a routing policy inspects it."""

from typing import NamedTuple

import numpy as np

from netsim.routing.draws import INTERMEDIATE, PACKET_PATH, below, draw
from netsim.routing.tables import Tables
from netsim.support.compiled import Record, Records, inlined, inlined_view, record_type, span

NO_SWITCH = -1
DETOURS_COMPARED = 4

# A port's load, in picoseconds.
LOAD = record_type(
    busy_until="i8",  # when the last transmission ends, or when a packet came to the idle port
    queued_time="i8",  # the time needed to send the queued packets
)


class Routes(NamedTuple):
    """The route tables and settings of one routing on one fabric."""

    tables: Tables
    policy: int  # an index into `route.CHOICES`
    virtual_channels: int
    seed: int
    has_one_path: bool  # all packets of a flow take the same path
    prefers_fast_links: bool  # traffic spreads over paths in proportion to link rate
    always_detours: bool  # Valiant routing
    may_detour: bool  # UGAL: detour if the direct path is busy
    decides_again: bool  # progressive UGAL: reconsider a detour at the second switch
    threshold: int  # no detour up to this backlog, in picoseconds
    users_function: int  # the address of a user's compiled routing function


class Hop(NamedTuple):
    """A packet at a switch, waiting for an output port."""

    routes: Routes
    loads: Records  # a LOAD for each port
    switch: int
    packet: Record
    now: int


@inlined
def target_switch(hop: Hop) -> int:
    """Return the switch of the packet's destination."""
    return hop.routes.tables.nodes[hop.packet.dst].leaf


@inlined_view
def shortest_ports(hop: Hop, target: int) -> np.ndarray:
    """Return this switch's ports on the shortest routes to another switch that has endpoints."""
    tables = hop.routes.tables
    entry = tables.entries[hop.switch - tables.endpoints, column_of(hop, target)]
    return span(tables.port_lists, entry.first, entry.count)


@inlined
def column_of(hop: Hop, target: int) -> int:
    """Return the route table's column for a target switch: the target's own, its zone's, or its next coordinate's."""
    tables = hop.routes.tables
    there = tables.nodes[target]
    column = there.column if there.zone == tables.nodes[hop.switch].zone else there.zone
    dimensions = tables.coordinates.shape[1]
    for turn in range(dimensions):
        dimension = (hop.packet.first_dimension + turn) % dimensions
        column = tables.coordinates[target, dimension]
        if column != tables.coordinates[hop.switch, dimension]:
            break
    return column


@inlined
def backlog(hop: Hop, port: int) -> int:
    """Return the picoseconds that a port of this switch needs to send all that is waiting for it."""
    load = hop.loads[port]
    return load.queued_time + max(load.busy_until - hop.now, 0)


@inlined
def random_below(hop: Hop, bound: int) -> int:
    """Return a whole number below the bound, drawn for this packet and hop."""
    if bound == 1:
        return 0
    packet = hop.packet
    return below(draw(hop.routes.seed, PACKET_PATH, packet.src, packet.number, packet.hops), bound)


@inlined
def random_intermediate(hop: Hop, first: int, count: int, attempt: int) -> int:
    """Draw an intermediate switch for a detour, from the `count` entries of `tables.targets` from `first`."""
    packet = hop.packet
    bits = draw(hop.routes.seed, INTERMEDIATE, packet.src, packet.number, packet.hops * DETOURS_COMPARED + attempt)
    return hop.routes.tables.targets[first + bits % int(count)]


@inlined
def next_stop(hop: Hop) -> int:
    """Return the switch that the packet is heading for: its intermediate switch until reached, then its target."""
    packet = hop.packet
    if packet.via == hop.switch:
        packet.via = NO_SWITCH
    return target_switch(hop) if packet.via == NO_SWITCH else packet.via
