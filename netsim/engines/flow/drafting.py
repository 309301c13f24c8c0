"""Routing on `flow`: drafts the graph of hops and turns that a stream's traffic takes."""

from netsim.engines.flow.state import (
    DETOURS_BY_A_GROUP,
    DETOURS_IF_BUSY,
    JUNCTION,
    NEVER_DETOURS,
    Draft,
    State,
    new_stamp,
)
from netsim.engines.flow.steps import error_allowance_at
from netsim.engines.pools import NONE
from netsim.network.model import packets_in, packets_in_stream
from netsim.network.switching.queueing import MAPPINGS, Pair
from netsim.network.transport.connection import pairs_for
from netsim.network.transport.paths import channel_with
from netsim.routing.deadlock import channel_after
from netsim.routing.draws import INTERMEDIATE, draw, fraction
from netsim.routing.hop import NO_SWITCH, Hop, shortest_ports
from netsim.routing.policies.oblivious import hashed_dimension
from netsim.routing.route import has_route, walk_route
from netsim.support.compiled import Record, inlined, not_inlined
from netsim.support.function_pointers import by_number
from netsim.topology.wiring import NOT_RELAYED, relay_of

LEVELS_APART = 4  # the lanes' levels are this far apart, which leaves levels for the junctions between them
_ENOUGH_INTERMEDIATES = 16  # for a stream among many
_FEWEST_FOR_UGAL = 3  # for a stream with a large error allowance
LEAST_BYTES = 1e-6  # of an empty message
_DIRECT, _TO_THE_VIA, _FROM_THE_VIA = range(3)  # the legs of a route

_mapped_queue = by_number(list(MAPPINGS.values()))


@inlined
def clear(state: State, draft: Draft) -> None:
    """Begin a new draft."""
    status = draft.status[0]
    status.hops = status.turns = status.queue = status.kind = status.tag = 0
    status.is_full, status.merges, status.stamp = False, True, new_stamp(state)


@inlined
def _find(draft: Draft, first: int, second: int, new: int) -> int:
    """Return the index that is stored under a key. If there is none, store `new`, and return it."""
    status, mask = draft.status[0], len(draft.slots) - 1
    if not status.merges or status.is_full:
        return new
    place = (first * 2654435761 + (second ^ second >> 23) % 1000000007 * 40503) >> 3 & mask
    while draft.slots[place].stamp == status.stamp:
        if draft.slots[place].first == first and draft.slots[place].second == second:
            return draft.slots[place].index
        place = place + 1 & mask
    slot = draft.slots[place]
    slot.first, slot.second, slot.stamp, slot.index = first, second, status.stamp, new
    return new


@not_inlined
def add_hop(draft: Draft, link: int, name: int, level: int, variant: int) -> int:
    """Return the hop on a link, or the junction with this `name`. It is new unless the draft has one to merge with."""
    status = draft.status[0]
    details = ((((status.tag << 12) + status.queue << 2) + status.kind << 14) + variant << 28) + level
    index = _find(draft, name if link == JUNCTION else ~link, details, status.hops)
    if index == status.hops:
        hop = draft.hops[index]
        hop.link, hop.level, hop.queue, hop.kind, hop.visit = link, level, status.queue, status.kind, NONE
        hop.weight = hop.detour_weight = hop.connections = hop.messages = hop.turns = hop.vc = hop.pair = 0
        hop.is_choice = False
        # A full draft is thrown away, so its last record may be written again and again.
        status.is_full |= index + 1 == len(draft.hops)
        status.hops = min(index + 1, len(draft.hops) - 1)
    return index


@not_inlined
def add_turn(draft: Draft, start: int, end: int, weight: float, is_detour: bool) -> int:
    """Send so many more bytes from one hop to another, and return the turn."""
    status, hop = draft.status[0], draft.hops[start]
    index = _find(draft, start, ~end, status.turns)
    turn = draft.turns[index]
    if index == status.turns:
        turn.start, turn.end, turn.weight, turn.is_detour = start, end, 0, is_detour
        hop.turns += 1
        status.is_full |= index + 1 == len(draft.turns)
        status.turns = min(index + 1, len(draft.turns) - 1)
    turn.weight += weight
    hop.weight += 0 if is_detour else weight
    hop.detour_weight += weight if is_detour else 0
    return index


@inlined
def choose_queue(state: State, draft: Draft, src: int, dst: int) -> None:
    """Give the next hops the queue of a pair of endpoints."""
    settings = state.settings[0]
    if settings.queues > 1:
        pair = Pair(src + 0, dst + 0, settings.queues, state.wiring.all_nics)
        draft.status[0].queue = _mapped_queue(settings.mapping, pair)


@inlined
def add_sender(state: State, draft: Draft, src: int, dst: int, channel: int) -> int:
    """Return the hop on the link out of an endpoint."""
    index, tables = add_hop(draft, state.link_of_port[src], 0, 0, 0), state.routes.tables
    hop = draft.hops[index]
    hop.switch, hop.stage, hop.dst, hop.channel = tables.nodes[src].leaf, tables.links[src].stage, dst, channel
    return index


@inlined
def add_exit(state: State, draft: Draft, dst: int) -> int:
    """Return the hop on the link into an endpoint."""
    link = state.link_of_port[state.routes.tables.nodes[dst].leaf_port]
    return add_hop(draft, link, 0, state.settings[0].exit_level, 0)


@inlined
def _counted(draft: Draft, depth: int) -> int:
    """Return the part of a hop's `variant` that keeps apart paths which reach it after different numbers of hops."""
    return min(depth, 63) << 8 if draft.status[0].counts_hops else 0


@inlined
def _hop_after(state: State, draft: Draft, before: Record, link: int, variant: int) -> int:
    """Return the hop on a link between switches, in the virtual channel that the rule against deadlock gives it."""
    tables, port = state.routes.tables, state.lanes[link].port
    stage = tables.links[port].stage + 0
    vc = channel_after(tables.has_rings, before.vc + 0, before.stage + 0, stage)
    level = (vc >> 1) * state.settings[0].levels_of_two_channels + state.levels_of_port[port, vc & 1]
    index = add_hop(draft, link, 0, level, variant)
    hop = draft.hops[index]
    hop.vc, hop.stage, hop.switch = vc, stage, state.stand_in[tables.links[port].neighbour]
    return index


@inlined
def draft_stream(state: State, index: int) -> None:
    """Add a stream to the engine's draft: a sender for each queue pair, and for each hop of a relay."""
    stream, draft, settings = state.streams[index], state.draft, state.settings[0]
    src, dst, status = stream.src + 0, stream.dst + 0, draft.status[0]
    longest = (stream.bytes + stream.parts - 1) // stream.parts
    pairs = pairs_for(settings.queue_pairs, longest, settings.packet_size) if state.has_transport[src] else 1
    for part in range(pairs + 2):
        first, last, share = src, dst, 1 / pairs
        if part == pairs:
            first, last, share = stream.relayed_from + 0, relay_of(state.wiring, src), 1.0
        elif part > pairs:
            first, last, share = relay_of(state.wiring, dst), stream.relayed_to + 0, 1.0
        if part >= pairs and (first if part == pairs else last) == NOT_RELAYED:
            continue
        packets = packets_in_stream(stream, stream.total_bytes, settings.packet_size)
        size = max((stream.total_bytes + float(state.headers[first]) * packets) * share, LEAST_BYTES)
        status.merges = False
        choose_queue(state, draft, first, last)
        start, end = add_sender(state, draft, first, last, stream.channel + 0), add_exit(state, draft, last)
        sender = draft.hops[start]
        sender.connections, sender.messages, sender.stream, sender.pair = 1, part < pairs, index, part
        if not state.routes.has_one_path:
            status.merges, status.stamp = True, new_stamp(state)
        vias = min(_intermediates_for(state, stream, first, size), packets_in(longest, settings.packet_size))
        route(state, draft, start, end, first, last, channel_with(stream.channel + 0, part), size, vias)


@inlined
def _intermediates_for(state: State, stream: Record, src: int, size: float) -> int:
    """Return over how many detours to spread a stream. Fewer will do if many streams start, or it may be rough."""
    settings, link = state.settings[0], state.link_of_port[src]
    if settings.detours == NEVER_DETOURS:
        return 0
    error_allowance = error_allowance_at(state, link, stream.account + 0, size / state.lanes[link].link_rate)
    streams_of_a_nic = max(state.status[0].starting / state.wiring.all_nics, 1)
    wanted = max(settings.intermediates / streams_of_a_nic, min(settings.intermediates, _ENOUGH_INTERMEDIATES))
    return max(int(wanted / error_allowance), _FEWEST_FOR_UGAL) if settings.detours == DETOURS_IF_BUSY else int(wanted)


@not_inlined
def route(
    state: State, draft: Draft, start: int, end: int, src: int, dst: int, channel: int, size: float, vias: int
) -> None:
    """Route bytes from a hop at the switch of `src` to a hop at the switch of `dst`, with up to so many detours."""
    nodes, probe = state.routes.tables.nodes, state.probe[0]
    first, last, down_link = nodes[src].leaf + 0, nodes[dst].leaf + 0, state.outage[0].down_link
    probe.src, probe.dst, probe.channel = src, dst, channel
    if first == last:
        add_turn(draft, start, end, size, False)
    elif down_link != NONE and not has_route(state.routes, state.idle_loads, probe, first, last):
        lost = add_hop(draft, down_link, 0, LEVELS_APART, 0)  # so that its traffic is lost
        add_turn(draft, start, lost, size, False)
        add_turn(draft, lost, end, size, False)
    elif state.routes.has_one_path:
        for depth in range(walk_route(state.routes, state.idle_loads, probe, state.path)):
            following = _hop_after(state, draft, draft.hops[start], state.path[depth], _counted(draft, depth))
            add_turn(draft, start, following, size, False)
            start = following
        add_turn(draft, start, end, size, False)
    else:
        _spray(state, draft, start, end, first, last, size, _draw_intermediates(state, first, last, vias))


@inlined
def _draw_intermediates(state: State, first: int, last: int, most: int) -> int:
    """Put intermediate switches into `vias`, evenly spaced from a random start so that they load links evenly."""
    tables, probe, detours = state.routes.tables, state.probe[0], state.settings[0].detours
    zone, last_zone = tables.nodes[first].zone, tables.nodes[last].zone
    begin, targets = tables.nodes[first].first_target, tables.nodes[first].targets
    if detours == NEVER_DETOURS or (detours == DETOURS_BY_A_GROUP and zone == last_zone):
        return 0
    if detours == DETOURS_BY_A_GROUP:
        targets = len(tables.zone_targets) - 2
    elif zone == last_zone and detours == DETOURS_IF_BUSY:
        begin, targets = tables.zone_targets[zone].first, tables.zone_targets[zone].count
    start = fraction(draw(state.routes.seed, INTERMEDIATE, probe.src + 0, probe.dst + 0, probe.channel + 0))
    samples, count = min(targets, most), 0
    for sample in range(samples):
        drawn = int((sample + start) * targets / samples)
        if detours == DETOURS_BY_A_GROUP:
            drawn += drawn >= min(zone, last_zone)
            drawn = tables.zone_targets[drawn + (drawn >= max(zone, last_zone))].first - begin
        via = tables.targets[begin + drawn]
        via_zone = tables.nodes[via].zone
        # UGAL gains nothing from a detour that takes the direct route's own links.
        shares_a_zone = via_zone == zone or (via_zone == last_zone and len(tables.zone_targets) > 2)
        if detours != DETOURS_IF_BUSY or not (via in (first, last) or (zone != last_zone and shares_a_zone)):
            state.vias[count] = via
            count += 1
    return count


@inlined
def _spray(state: State, draft: Draft, start: int, end: int, first: int, last: int, size: float, vias: int) -> None:
    """Divide bytes over all shortest paths, and over the detours by the first so many `vias`."""
    status, nodes, detours = draft.status[0], state.routes.tables.nodes, state.settings[0].detours
    dimensions = max(state.routes.tables.coordinates.shape[1], 1)
    status.visits = status.visited = 0
    dimension = 0
    if state.settings[0].hashes_dimension:
        dimension, dimensions = hashed_dimension(state.routes.seed, state.probe[0], dimensions), 1
    _visit(draft, start, size, NO_SWITCH, _DIRECT, dimension, 0)
    while status.visited < status.visits and not status.is_full:
        visit = draft.visits[status.visited]
        status.visited += 1
        index, via, leg = visit.hop + 0, visit.via + 0, visit.leg + 0
        switch = draft.hops[index].switch + 0
        if switch == last:
            add_turn(draft, index, end, visit.weight, False)
            continue
        decides = vias > 0 and visit.depth == 0
        if vias and leg == _DIRECT and visit.depth == 1 and state.routes.decides_again:
            decides = nodes[switch].zone == nodes[first].zone
        # In a lattice, each dimension is routed first for an equal share.
        direct = dimensions if visit.depth == 0 else 1
        if decides and detours != DETOURS_IF_BUSY:
            direct = 0
        junction, counted = NONE, _counted(draft, visit.depth + 0) if visit.leg == _DIRECT else 0
        for option in range(direct + (vias if decides else 0)):
            dimension, weight = option if direct > 1 else visit.dimension + 0, visit.weight / max(direct, 1)
            if option >= direct:
                via, leg, weight = state.vias[option - direct], _TO_THE_VIA, visit.weight / vias
                dimension = (option % dimensions if visit.depth == 0 else dimension) if direct else 0
            is_by_group = via != NO_SWITCH and detours == DETOURS_BY_A_GROUP
            if via == switch or (is_by_group and nodes[via].zone == nodes[switch].zone):
                if option >= direct > 0:
                    continue
                via, leg = NO_SWITCH, _FROM_THE_VIA
            state.probe[0].first_dimension = dimension
            target = last if via == NO_SWITCH else via
            ports = shortest_ports(Hop(state.routes, state.idle_loads, switch, state.probe[0], 0), target)
            if not len(ports):
                continue
            whole, has_choice = 0.0, decides or direct > 1
            for port in ports:
                whole += state.port_weights[port]
                has_choice |= state.link_of_port[port] != state.link_of_port[ports[0]]
            if junction == NONE:
                junction = index
                if has_choice:
                    name, variant = (
                        ports[0] * 4096 + len(ports),
                        128 * decides + 4 * visit.dimension + visit.leg + counted,
                    )
                    junction = add_hop(draft, JUNCTION, name, draft.hops[index].level + 1, variant)
                    draft.hops[junction].is_choice = state.settings[0].adapts
                    add_turn(draft, index, junction, visit.weight, False)
            part = 0.0
            for place in range(len(ports)):
                link = state.link_of_port[ports[place]]
                part += weight * state.port_weights[ports[place]] / whole
                if place + 1 == len(ports) or state.link_of_port[ports[place + 1]] != link:
                    following = _hop_after(state, draft, draft.hops[index], link, 4 * dimension + leg + counted)
                    add_turn(draft, junction, following, part, option >= direct > 0)
                    _visit(draft, following, part, via, leg, dimension, visit.depth + 1 if leg == _DIRECT else 2)
                    part = 0.0


@inlined
def _visit(draft: Draft, index: int, weight: float, via: int, leg: int, dimension: int, depth: int) -> None:
    """Note that bytes must be routed on from a hop. They join any that wait there for the same intermediate."""
    status, hop = draft.status[0], draft.hops[index]
    if status.visited <= hop.visit < status.visits:
        visit = draft.visits[hop.visit]
        if visit.hop == index and visit.via == via and visit.depth == depth:
            visit.weight += weight
            return
    visit, hop.visit = draft.visits[status.visits], status.visits
    visit.hop, visit.weight, visit.via, visit.leg, visit.dimension, visit.depth = (
        index,
        weight,
        via,
        leg,
        dimension,
        depth,
    )
    status.is_full |= status.visits + 1 == len(draft.visits)
    status.visits = min(status.visits + 1, len(draft.visits) - 1)
