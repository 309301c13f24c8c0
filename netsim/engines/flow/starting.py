"""The start of a flow: collect its streams, route them, and work out the time that latency adds."""

import math

from netsim.engines.flow.control import begin_control
from netsim.engines.flow.drafting import clear, draft_stream
from netsim.engines.flow.flows import ALL_BYTES, has_block, put_on_lanes, take_block, wake, weigh
from netsim.engines.flow.state import FLOWS, HOPS, JUNCTION, SENDERS, TURNS, State, new_stamp
from netsim.engines.flow.steps import request_sweep, roughness_at
from netsim.engines.pools import NONE
from netsim.network.schedule import MAX_FOLLOWED, NO_STREAM
from netsim.network.streams import NO_BUNDLE, gate_counter
from netsim.support.compiled import Record, inlined, not_inlined


@not_inlined
def open_stream(state: State, stream: int, now: int) -> None:
    """Open a stream. A flow starts when the last of its streams opens."""
    if not state.progress[stream].is_labelled:
        _gather_flow(state, stream)
    first = state.progress[stream].first + 0
    state.progress[first].unopened -= 1
    if not state.progress[first].unopened:
        state.progress[first].opened = now
        start_soon(state, first)


count_down = gate_counter(open_stream)


@inlined
def start_soon(state: State, first: int) -> None:
    """Have the next sweep route the flow of a first stream."""
    stream, status = state.streams[first], state.status[0]
    state.starting[status.starting] = first
    status.starting += 1
    size = stream.total_bytes + 0.0 if stream.bundle == NO_BUNDLE else state.bundles[stream.bundle].largest
    link = state.link_of_port[stream.src]
    life = size / state.lanes[link].link_rate
    request_sweep(state, life, roughness_at(state, link, stream.account + 0, life))


@inlined
def _gather_flow(state: State, first: int) -> None:
    """Link into one flow all streams that follow or lead this stream, directly or not."""
    head = state.progress[first]
    head.is_labelled, head.next = True, NONE
    index = last = first
    while index != NONE:
        stream, member = state.streams[index], state.progress[index]
        member.first = first
        head.unopened += 1
        for turn in range(2 * MAX_FOLLOWED):
            other = stream.follows[turn] if turn < MAX_FOLLOWED else stream.leads[turn - MAX_FOLLOWED]
            if other != NO_STREAM and not state.progress[other].is_labelled:
                state.progress[other].is_labelled, state.progress[other].next = True, NONE
                state.progress[last].next, last = other, other
        index = member.next


@inlined
def route_starting(state: State) -> bool:
    """Put the flows that start on their lanes. Returns False if a pool is too small, and resumes when called again."""
    status = state.status[0]
    while status.routed < status.starting:
        if not _route(state, state.starting[status.routed]):
            return False
        status.routed += 1
    return True


@inlined
def _route(state: State, first: int) -> bool:
    progress, given, draft, blocks = state.progress[first], state.streams[first], state.draft, state.blocks
    if given.bundle == NO_BUNDLE:
        clear(state, draft)
        stream = first
        while stream != NONE:
            draft_stream(state, stream)
            stream = state.progress[stream].next + 0
        if draft.status[0].is_full:
            return False
        hops, turns = draft.hops[: draft.status[0].hops], draft.turns[: draft.status[0].turns]
    else:
        bundle = state.bundles[given.bundle]
        hops = state.bundle_hops[bundle.first_hop : bundle.first_hop + bundle.hops]
        turns = state.bundle_turns[bundle.first_turn : bundle.first_turn + bundle.turns]
    senders = 0
    for hop in hops:
        senders += hop.level == 0
    fits = has_block(blocks[HOPS], state.hops, len(hops)) & has_block(blocks[TURNS], state.turns, len(turns))
    fits &= has_block(blocks[SENDERS], state.senders, senders) & has_block(blocks[FLOWS], state.flows, 1)
    state.status[0].wanted_lanes = state.status[0].lanes + (len(hops) if state.settings[0].has_lanes else 0)
    if not fits or state.status[0].wanted_lanes > len(state.lanes):
        return False
    is_new = not progress.has_flow
    if is_new:
        progress.flow, progress.has_flow = take_block(blocks[FLOWS], state.flows, 1), True
        _begin_flow(state, progress.flow + 0, first)
    put_on_lanes(state, progress.flow + 0, hops, turns, senders, is_new)
    flow = state.flows[progress.flow]
    flow.is_fresh, flow.is_draining, flow.is_queued, flow.is_held, flow.pace = True, False, False, False, math.inf
    # A start may wait a little for a sweep, and its first rate then counts from the true start. Among queues the
    # shortest wait does not count, or short messages would pass them with a good part of their bytes unseen.
    status = state.status[0]
    uncounted = int(state.settings[0].shortest_step) if status.was_congested else 0
    flow.updated, flow.swept, flow.rests_until = min(progress.opened + uncounted, status.clock), status.clock, 0
    return True


@inlined
def _begin_flow(state: State, index: int, first: int) -> None:
    state.flows[index] = state.blank_flow[0]
    flow, given = state.flows[index], state.streams[first]
    flow.stream, flow.account, flow.started = first, given.account, state.progress[first].opened
    flow.is_bundle, flow.is_ring = given.bundle != NO_BUNDLE, given.lag > 0
    flow.is_paced = flow.is_ring or state.progress[first].next != NONE
    while first != NONE:
        flow.payload += state.streams[first].total_bytes
        first = state.progress[first].next + 0


@inlined
def time_starting(state: State) -> None:
    """Work out the latencies of the flows that have been routed, a launch at a time."""
    starting, first = state.starting[: state.status[0].starting], 0
    for end in range(1, len(starting) + 1):
        if end == len(starting) or state.streams[starting[end]].launch != state.streams[starting[first]].launch:
            # A collective's channels move in step, so each is timed with the others' load.
            stamp = new_stamp(state)
            for stream in starting[first:end]:
                _add_load(state, state.flows[state.progress[stream].flow], stamp)
            for stream in starting[first:end]:
                _time_flow(state, state.flows[state.progress[stream].flow])
            first = end


@inlined
def _add_load(state: State, flow: Record, stamp: int) -> None:
    if not flow.is_paced:
        return
    weigh(state, flow, 0.0, ALL_BYTES)
    flow.wait = size = 0.0
    for hop in state.hops[flow.first_hop : flow.first_hop + flow.hops]:
        if hop.lane != JUNCTION:
            lane = state.lanes[hop.lane]
            lane.load, lane.swept = hop.weight + (lane.load if lane.swept == stamp else 0), stamp
            flow.wait, size = flow.wait + hop.weight * lane.wait, size + (0 if hop.level else hop.weight)
    flow.wait /= size


@inlined
def _time_paths(state: State, flow: Record) -> None:
    """Set each hop's `tail` to the latency from there on, and its `weight` to the time on its slowest link."""
    stream, settings = state.streams[flow.stream], state.settings[0]
    packet = min(stream.bytes // stream.parts + state.headers[stream.src], settings.wire_size)
    for index in range(flow.first_hop + flow.hops - 1, flow.first_hop - 1, -1):
        hop, latency, slowest = state.hops[index], 0.0, 0.0
        for turn in state.turns[hop.first_turn : hop.first_turn + hop.turns]:
            if turn.share > 0:
                latency, slowest = max(latency, state.hops[turn.next].tail), max(slowest, state.hops[turn.next].weight)
        if hop.lane != JUNCTION:
            lane = state.lanes[hop.lane]
            latency += lane.latency + packet * lane.storing
            # Detours relieve the links between switches.
            if flow.is_paced and not (state.routes.may_detour and hop.level and hop.turns):
                rate = min(lane.link_rate, lane.buffer / max(lane.round_trip, 1e-300))
                slowest = max(slowest, (lane.load if flow.is_ring else hop.weight) / rate)
        hop.tail, hop.weight = latency, slowest


@inlined
def _time_flow(state: State, flow: Record) -> None:
    """Set a flow's `tail`, `steps` and `ideal`."""
    _time_paths(state, flow)
    stream = flow.stream + 0
    while stream != NONE:
        state.progress[stream].latency = state.progress[stream].sending = 0
        stream = state.progress[stream].next + 0
    flow.ideal = 0
    for place in range(flow.senders):
        sender, hop = state.senders[flow.first_sender + place], state.hops[flow.first_hop + place]
        lane, sender.latency, sender.sending = state.lanes[sender.lane], hop.tail, hop.weight
        flow.ideal = max(flow.ideal, sender.left * lane.connections / sender.connections / lane.link_rate)
        if sender.messages or flow.is_bundle:
            progress = state.progress[flow.stream if flow.is_bundle else sender.stream]
            is_acknowledged = state.settings[0].completes_on_ack and state.has_transport[lane.port]
            progress.latency = max(progress.latency, hop.tail * (2 if is_acknowledged else 1))
            progress.sending += hop.weight
    if flow.is_ring:
        _time_ring(state, flow)
    else:
        _time_pipeline(state, flow)
    flow.ideal, flow.roughness = flow.ideal + flow.tail, math.inf
    for sender in state.senders[flow.first_sender : flow.first_sender + flow.senders]:
        link = state.lanes[sender.lane].link + 0
        flow.roughness = min(flow.roughness, roughness_at(state, link, flow.account, flow.ideal))


@inlined
def _time_ring(state: State, flow: Record) -> None:
    members, latency, stream = 0, 0.0, flow.stream + 0
    while stream != NONE:
        members, latency = members + 1, latency + state.progress[stream].latency
        stream = state.progress[stream].next + 0
    flow.tail, flow.steps = latency / members, state.streams[flow.stream].count
    flow.ideal += (flow.steps - 1) * (flow.tail + flow.wait)


@inlined
def _time_pipeline(state: State, flow: Record) -> None:
    """Time a pipeline, whose last chunk must pass along the longest chain of streams. A message is a chain of one."""
    queue, queued, stream = state.chain, 0, flow.stream + 0
    while stream != NONE:
        progress = state.progress[stream]
        progress.unmet, progress.reached, progress.depth = 0, 0, 1
        for leader in state.streams[stream].follows:
            progress.unmet += leader != NO_STREAM
        if not progress.unmet:
            queue[queued] = stream
            queued += 1
        stream = progress.next + 0
    longest, slowest, position, flow.steps = 0.0, 0.0, 0, 1
    while position < queued:
        stream = queue[position]
        own, position = state.progress[stream], position + 1
        sending = own.sending / state.streams[stream].count
        arrival = own.reached + sending + own.latency
        longest, slowest, flow.steps = max(longest, arrival), max(slowest, sending), max(flow.steps, own.depth)
        for follower in state.streams[stream].leads:
            if follower != NO_STREAM:
                progress = state.progress[follower]
                progress.reached, progress.unmet = max(progress.reached, arrival), progress.unmet - 1
                progress.depth = max(progress.depth, own.depth + 1)
                if not progress.unmet:
                    queue[queued] = follower
                    queued += 1
    flow.tail = longest - slowest


@inlined
def wake_starting(state: State) -> None:
    """Hand the flows that have been routed and timed to the sweep."""
    status = state.status[0]
    for stream in state.starting[: status.starting]:
        index = state.progress[stream].flow + 0
        if state.flows[index].is_on_lanes:
            if len(state.controls):
                begin_control(state, state.flows[index])
            wake(state, index)
            state.flows[index].unrest = 1
    status.starting = status.routed = 0
