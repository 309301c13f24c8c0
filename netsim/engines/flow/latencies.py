"""The time that latency adds to a flow that starts: to a message, to each step of a ring, or to fill a pipeline."""

import math

from netsim.engines.flow.flows import ALL_BYTES, count_hop_bytes
from netsim.engines.flow.state import JUNCTION, STILL, State, new_stamp
from netsim.engines.flow.steps import error_allowance_at
from netsim.engines.pools import NONE
from netsim.network.schedule import NO_STREAM
from netsim.support.compiled import Record, inlined

_ALLOWANCE_OF_A_LOAD = 50  # a steady load is there for other traffic to meet, and nothing waits for its end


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
                _book_turns(state, state.flows[state.progress[stream].flow])
            for stream in starting[first:end]:
                _time_flow(state, state.flows[state.progress[stream].flow])
            first = end


@inlined
def _add_load(state: State, flow: Record, stamp: int) -> None:
    if not flow.is_paced:
        return
    count_hop_bytes(state, flow, 0.0, ALL_BYTES)
    flow.wait = size = 0.0
    for hop in state.hops[flow.first_hop : flow.first_hop + flow.hops]:
        if hop.lane != JUNCTION:
            lane = state.lanes[hop.lane]
            lane.load, lane.stamp = hop.weight + (lane.load if lane.stamp == stamp else 0), stamp
            flow.wait, size = flow.wait + hop.weight * lane.wait, size + (0 if hop.level else hop.weight)
    flow.wait /= size


@inlined
def _book_turns(state: State, flow: Record) -> None:
    """Give a message that is shorter than any step a turn on each link, after the others that are so short.

    Its rate is a mean over a step, which may fit a link that the message does not. Its end is also fixed a step ahead,
    so a later flow cannot slow it. Without turns, such messages would exceed a link's rate.
    """
    sender, flow.earliest = state.senders[flow.first_sender], 0.0
    nic_rate = state.lanes[sender.lane].link_rate
    if flow.is_paced or flow.is_bundle or sender.left >= nic_rate * state.settings[0].shortest_step:
        return
    count_hop_bytes(state, flow, 0.0, ALL_BYTES)
    for hop in state.hops[flow.first_hop : flow.first_hop + flow.hops]:
        # Where the path splits, routing may yet avoid a link.
        if hop.lane != JUNCTION and hop.weight >= sender.bytes * (1 - STILL) and state.lanes[hop.lane].link_rate > 0:
            lane, size = state.lanes[hop.lane], hop.weight * sender.left / sender.bytes
            lane.booked_until = max(lane.booked_until, flow.updated) + size / lane.link_rate
            # If a switch stores the packet from a slower link, that time is in the flow's `tail` already.
            stored = min(size, state.settings[0].wire_size) * max(lane.storing - 1 / nic_rate, 0)
            flow.earliest = max(flow.earliest, lane.booked_until - stored)


@inlined
def _time_paths(state: State, flow: Record) -> None:
    """Work out the latency from each hop on, and the time on its slowest link, in its scratch `tail` and `weight`."""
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
    flow.ideal = state.streams[flow.stream].duration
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
    flow.ideal, flow.error_allowance = flow.ideal + flow.tail, math.inf
    for sender in state.senders[flow.first_sender : flow.first_sender + flow.senders]:
        link = state.lanes[sender.lane].link + 0
        flow.error_allowance = min(flow.error_allowance, error_allowance_at(state, link, flow.account, flow.ideal))
    if state.streams[flow.stream].duration:
        flow.error_allowance = max(flow.error_allowance, _ALLOWANCE_OF_A_LOAD)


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
