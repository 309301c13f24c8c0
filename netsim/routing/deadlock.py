"""Deadlock avoidance, by one rule for every routing.

Every link has a *stage*, a number that orders the links. A *descent* is a hop to a link whose stage is no higher than
the previous link's. A packet moves to the next virtual channel at each descent. So (channel, stage) rises along every
path, and no cyclic dependency can form.
"""

from netsim.routing.analysis import RouteAnalysis
from netsim.routing.hop import Hop
from netsim.routing.tables import LEG_SHIFT
from netsim.support.compiled import inlined

# Error codes that routing returns instead of a port.
BAD_PORT, OUT_OF_CHANNELS, TOO_MANY_HOPS = -1, -2, -3


@inlined
def change_channel(hop: Hop, port: int, in_stage: int) -> int:
    """Set the virtual channel that the packet needs on this port. Returns the port, or an error code."""
    if port < 0:
        return port
    packet, stage = hop.packet, hop.routes.tables.links[port].stage
    if packet.vc < 0:
        packet.vc = ~packet.vc  # chosen by a user's routing, which must avoid deadlock itself
    else:
        packet.vc = channel_after(hop.routes.tables.has_rings, packet.vc + 0, in_stage, stage)
    return port if packet.vc < hop.routes.virtual_channels else OUT_OF_CHANNELS


@inlined
def channel_after(has_rings: bool, vc: int, in_stage: int, stage: int) -> int:
    """Return the virtual channel on a link of this stage, for a packet that came in on channel `vc`."""
    if has_rings and stage >> LEG_SHIFT != in_stage >> LEG_SHIFT:
        # On a torus, the tuple that rises along a path is (channel pair, dimension, channel, position).
        return vc & ~1 if stage > in_stage else (vc | 1) + 1
    return vc + (stage <= in_stage)  # branchless, since the processor could not predict the branch


def channels_via_group(analysis: RouteAnalysis) -> int:
    """Return the virtual channels needed to detour through another group, and then take a shortest path."""
    links, nodes = analysis.tables.links, analysis.tables.nodes
    between_groups = nodes["zone"].repeat(nodes["ports"]) != nodes["zone"][links["neighbour"]]
    # If links between groups have the lowest stage, as on a dragonfly, the second leg starts as if from an endpoint.
    starts_afresh = (links["stage"][between_groups] <= 0).all()
    second_leg = analysis.descents_from_endpoint if starts_afresh else analysis.descents_from_switch
    return 1 + analysis.descents_from_endpoint + second_leg


def channels_needed(analysis: RouteAnalysis, *, keeps_dimension_order: bool, detours: bool, decides_again: bool) -> int:
    """Return the virtual channels that a routing needs: one, plus one for each descent on its worst route."""
    if dimensions := analysis.tables.coordinates.shape[1]:
        # A leg that starts in a later dimension wraps round to the first dimension, which is a descent.
        leg = 1 if keeps_dimension_order else min(dimensions, 2)
        channels = (2 * leg if detours else leg) + int(decides_again)
        return 2 * channels if analysis.tables.has_rings else channels
    if decides_again:
        # A first hop inside the zone, and then two whole legs.
        links, nodes = analysis.tables.links, analysis.tables.nodes
        zone_of_port = nodes["zone"].repeat(nodes["ports"])
        inner = (zone_of_port >= 0) & (zone_of_port == nodes["zone"][links["neighbour"]])
        return 1 + int((links["stage"][inner] <= 0).any()) + 2 * analysis.descents_from_switch
    if detours:
        return 1 + analysis.descents_from_endpoint + analysis.descents_from_switch
    return 1 + analysis.descents_from_endpoint
