"""The main loop: flows start, sweeps set their rates, flows drain, and their last bytes arrive."""

import numpy as np

from netsim.engines.flow.control import end_control
from netsim.engines.flow.flows import BYTES_PASSED, catch_up, count_hop_bytes, free_flow, leave_lanes, wake
from netsim.engines.flow.latencies import time_starting
from netsim.engines.flow.outages import crosses_failed_link, hold, hold_lost_flows, sending_time
from netsim.engines.flow.prefetching import load_next_events
from netsim.engines.flow.settling import ARRIVAL, schedule_arrival
from netsim.engines.flow.starting import count_down, route_starting, start_soon, wake_starting
from netsim.engines.flow.state import JUNCTION, State
from netsim.engines.flow.steps import life_of, request_sweep
from netsim.engines.flow.sweep import end_flow, prepare_sweep, sweep
from netsim.engines.pools import NONE, drop_first_event
from netsim.network.meter import count_in_account, count_message
from netsim.support.compiled import Record, inlined, kernel, not_inlined
from netsim.support.references import by_reference
from netsim.support.units import NEVER

EVENTS_OF_A_FLOW = 3  # the most that it adds from one sweep to the next: to wake, to end its rest, and to arrive
STEPPED, AT_LIMIT, PLAYERS_TURN = range(3)  # what `step` returns


@kernel
def advance(given: State, opening: np.ndarray, now: int, limit: int) -> int:
    """The compiled form of `run_until`."""
    return run_until(by_reference(given), opening, now, limit)


@inlined
def run_until(state: State, opening: np.ndarray, now: int, limit: int) -> int:
    """Count down the `opening` gates, and simulate until the limit, the first report, or the end of `free_capacity`.

    Returns the time of the next event.
    """
    open_gates(state, opening, now)
    while state.status[0].free_capacity > 0 and step(state, limit, NEVER) == STEPPED:
        pass
    return finish(state, NEVER)


@inlined
def open_gates(state: State, opening: np.ndarray, now: int) -> None:
    """Move the clock to now, and count down some gates."""
    state.status[0].clock = max(state.status[0].clock, now)
    for gate in opening:
        count_down(state, gate, now)


@inlined
def step(state: State, limit: int, turn: int) -> int:
    """Take a sweep or run one event, unless `limit` or the player's `turn` is earlier. Returns what happened."""
    status, event = state.status[0], _next_event(state)
    if status.reports:
        limit = status.report_time
    # A sweep is at the end of an instant, when all flows that start in it are known.
    if _next_sweep(status) < min(limit, event, turn):
        status.clock = _next_sweep(status)
        _start_and_sweep(state)
    elif min(event, turn) > limit:
        return AT_LIMIT
    elif event <= turn:
        status.clock = event
        _run_event(state)
    else:
        status.clock = turn
        return PLAYERS_TURN
    return STEPPED


@inlined
def finish(state: State, turn: int) -> int:
    """Record the time that the kernel has reached, and return the time of the next event."""
    status = state.status[0]
    status.done_until = status.clock
    return min(_next_sweep(status), _next_event(state), turn)


@inlined
def _next_sweep(status: Record) -> int:
    return max(status.next_sweep, status.clock)


@inlined
def _next_event(state: State) -> int:
    """Drop void events from the top of the heap, and return the time of the next valid event."""
    while state.status[0].events:
        event = state.events[0]
        if event.order == ARRIVAL or event.order == state.flows[event.stream].version:
            return event.key
        drop_first_event(state)
    return NEVER


@not_inlined
def _start_and_sweep(state: State) -> None:
    status = state.status[0]
    prepare_sweep(state)
    if not route_starting(state) or status.events + EVENTS_OF_A_FLOW * len(state.flows) > len(state.events):
        status.free_capacity = 0
        return
    time_starting(state)
    if state.outage[0].down_link != NONE:
        hold_lost_flows(state)
    wake_starting(state)
    sweep(state)


@not_inlined
def _run_event(state: State) -> None:
    status, index, is_arrival = state.status[0], state.events[0].stream, state.events[0].order == ARRIVAL
    flow = state.flows[index]
    drop_first_event(state)
    load_next_events(state)
    if flow.is_held:
        _start_again(state, flow)
    elif not (is_arrival or flow.is_plain):
        if flow.waking == flow.rests_until:
            request_sweep(state, life_of(state, flow), flow.error_allowance)
        wake(state, index)
        status.next_sweep = min(status.next_sweep, max(int(flow.first_drain), status.clock))
    else:
        if not is_arrival:
            for sender in state.senders[flow.first_sender : flow.first_sender + flow.senders]:
                sender.drained = min(sender.drained, status.clock)
            schedule_arrival(state, index, float(status.clock))
        if flow.is_on_lanes:
            end_flow(state, index)
            request_sweep(state, life_of(state, flow), flow.error_allowance)
        if is_arrival:
            _arrive(state, index)


@inlined
def _start_again(state: State, flow: Record) -> None:
    flow.version, flow.is_held, state.progress[flow.stream].opened = 0, False, state.status[0].clock
    start_soon(state, flow.stream + 0)


@inlined
def _arrive(state: State, index: int) -> None:
    """Count a flow's messages, and count down the gates that wait for its streams."""
    flow, now = state.flows[index], state.status[0].clock
    first = flow.stream + 0
    if flow.is_bundle:
        _count_bundle(state, flow)
    while first != NONE:
        stream, progress = state.streams[first], state.progress[first]
        if not flow.is_bundle:
            _count(state, stream, stream.total_bytes, (now - flow.started) // stream.count, stream.count + 0)
        progress.has_arrived, progress.has_flow, first = True, False, progress.next + 0
        for gate in (stream.sender_gate, stream.receiver_gate):
            count_down(state, gate, now)
    flow.is_over = True
    if not flow.is_awake:
        free_flow(state, index)


@inlined
def _count_bundle(state: State, flow: Record) -> None:
    """Count each sender's messages, which are as much earlier than the last as the sender drained earlier."""
    senders, stream = state.senders[flow.first_sender : flow.first_sender + flow.senders], state.streams[flow.stream]
    last, elapsed = 0.0, state.status[0].clock - flow.started
    for sender in senders:
        last = max(last, sender.drained)
    state.meter.tallies[stream.dst].bytes += stream.total_bytes
    for sender in senders:
        if sender.messages:
            _count(state, stream, 0, elapsed - round(last - sender.drained), sender.messages + 0)


@inlined
def _count(state: State, stream: Record, size: int, latency: int, messages: int) -> None:
    now = state.status[0].clock
    count_message(state.meter, stream.dst, size, now - latency, now, messages)
    if len(state.meter.accounts):
        count_in_account(state.meter, stream.account, now - latency, now, messages)


@kernel
def restart_flows(given: State, now: int) -> None:
    """Take every flow off its lanes, so that its remaining bytes are routed again. One that loses packets waits."""
    state = by_reference(given)
    state.status[0].clock = now
    for lane in state.lanes:
        lane.booked_until = 0  # the rates may have changed, and flows book again as they restart
    for index in range(len(state.flows)):
        flow = state.flows[index]
        if flow.is_on_lanes and flow.is_ending:
            end_flow(state, index)
        if not flow.is_on_lanes or flow.is_fresh:  # a fresh flow is among those that start
            continue
        catch_up(state, flow)
        _take_back_queued(state, flow)
        if len(state.controls):
            end_control(state, flow)
        if crosses_failed_link(state, flow):
            hold(state, index, sending_time(state, flow))
        else:
            leave_lanes(state, index)
            _start_again(state, flow)
    state.status[0].next_sweep = now


@inlined
def _take_back_queued(state: State, flow: Record) -> None:
    """Give the bytes that a flow has in queues back to its senders, by what each has sent."""
    senders, queued, sent = state.senders[flow.first_sender : flow.first_sender + flow.senders], 0.0, 1e-300
    for hop in state.hops[flow.first_hop : flow.first_hop + flow.hops]:
        queued += hop.next_queue
    for sender in senders:
        sent += sender.bytes - sender.sent_before_reroute - sender.left
    for sender in senders:
        sender.left += min(queued / sent, 1) * (sender.bytes - sender.sent_before_reroute - sender.left)


@kernel
def resume_flows(given: State, streams: np.ndarray) -> None:
    """Start the flows of some first streams again, if they wait for a timeout."""
    state = by_reference(given)
    for stream in streams:
        if state.progress[stream].has_flow and state.flows[state.progress[stream].flow].is_held:
            _start_again(state, state.flows[state.progress[stream].flow])


@kernel
def stop_flows(given: State, streams: np.ndarray, now: int) -> None:
    """Take the flows of some streams off their lanes for good."""
    state = by_reference(given)
    state.status[0].clock = state.status[0].next_sweep = now
    for stream in streams:
        if not state.progress[stream].has_flow:
            continue
        index = state.progress[stream].flow + 0
        flow = state.flows[index]
        if flow.is_ending:
            continue
        if flow.is_on_lanes:
            catch_up(state, flow)
            leave_lanes(state, index)
        flow.version, flow.is_held, flow.is_over, state.progress[stream].has_flow = 0, False, True, False
        if not flow.is_awake:
            free_flow(state, index)


@kernel
def add_bytes_under_way(given: State, now: int, carried: np.ndarray, payload: np.ndarray) -> None:
    """Add what the flows on lanes have sent to `carried`, by lane, and have delivered to `payload`, by account."""
    state = by_reference(given)
    for flow in state.flows:
        if flow.is_on_lanes:
            count_hop_bytes(state, flow, float(now - flow.updated), BYTES_PASSED)
            size = delivered = 0.0
            for sender in state.senders[flow.first_sender : flow.first_sender + flow.senders]:
                size += sender.bytes
            for hop in state.hops[flow.first_hop : flow.first_hop + flow.hops]:
                delivered += 0 if hop.turns else hop.weight
                if hop.lane != JUNCTION:
                    carried[hop.lane] += hop.weight
            payload[flow.account] += flow.payload * delivered / size
