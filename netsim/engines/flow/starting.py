"""The start of a flow: collect its streams, route them, and hand the flow to the sweep."""

import math

from netsim.engines.flow.blocks import has_block, take_block
from netsim.engines.flow.control import begin_control
from netsim.engines.flow.drafting import clear, draft_stream
from netsim.engines.flow.flows import put_on_lanes, wake
from netsim.engines.flow.state import FLOWS, HOPS, SENDERS, TURNS, State
from netsim.engines.flow.steps import error_allowance_at, request_sweep
from netsim.engines.pools import NONE
from netsim.network.schedule import MAX_FOLLOWED, NO_STREAM
from netsim.network.streams import NO_BUNDLE, gate_counter
from netsim.support.compiled import inlined, not_inlined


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
    life = max(size / state.lanes[link].link_rate, stream.duration)
    request_sweep(state, life, error_allowance_at(state, link, stream.account + 0, life))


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
    state.status[0].wanted_lanes = state.status[0].lanes + (len(hops) if state.settings[0].has_several_lanes else 0)
    if not fits or state.status[0].wanted_lanes > len(state.lanes):
        return False
    is_new = not progress.has_flow
    if is_new:
        progress.flow, progress.has_flow = take_block(blocks[FLOWS], state.flows, 1), True
        _begin_flow(state, progress.flow + 0, first)
    put_on_lanes(state, progress.flow + 0, hops, turns, senders, is_new)
    flow = state.flows[progress.flow]
    flow.is_fresh, flow.is_draining, flow.is_queued, flow.is_held = True, False, False, False
    flow.pace = 1 / given.duration if given.duration else math.inf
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
def wake_starting(state: State) -> None:
    """Hand the flows that have been routed and timed to the sweep."""
    status = state.status[0]
    for stream in state.starting[: status.starting]:
        index = state.progress[stream].flow + 0
        if state.flows[index].is_on_lanes:
            if len(state.controls):
                begin_control(state, state.flows[index])
            wake(state, index)
            state.flows[index].rate_change, state.flows[index].timeouts = 1, 0
    status.starting = status.routed = 0
