"""The end of a sweep: each flow's progress, the way of its last byte through the queues, and whether it may sleep."""

import math

from netsim.engines.flow.control import is_controlling
from netsim.engines.flow.drafting import LEAST_BYTES
from netsim.engines.flow.lanes import ROUNDING
from netsim.engines.flow.state import JUNCTION, STILL, State, new_stamp
from netsim.engines.flow.steps import longest_delay, own_step
from netsim.engines.pools import push_event
from netsim.support.compiled import Record, inlined
from netsim.support.units import MAX_TIME

ARRIVAL = -1  # the `order` of an arrival event; any other event has its flow's version there
_NEGLIGIBLE = 0.002  # of a sender's bytes
_STEPS_IN_A_REST = 3  # the fewest


@inlined
def settle(state: State, index: int) -> bool:
    """Work out a swept flow's progress. Schedule its arrival if it ends, or else put it to sleep if it has settled."""
    flow, status = state.flows[index], state.status[0]
    _set_progress(state, flow)
    flow.is_fresh, flow.swept = False, status.clock
    if flow.is_ending:
        # Its senders keep their rates until it has passed, so far shorter flows need not sweep it meanwhile.
        rests = status.may_rest and flow.passed > status.clock + _STEPS_IN_A_REST * status.step
        if rests:
            flow.is_awake, flow.waking, flow.rests_until = False, round(flow.passed), round(flow.passed)
        return rests
    if flow.is_draining and _follow_tail(state, flow):
        schedule_arrival(state, index, flow.passed + (0 if flow.is_ring else (flow.steps - 1) * flow.wait))
        return False
    needs_sweep = flow.needs_sweep or (flow.is_queued and flow.rate_change > STILL) or is_controlling(state, flow)
    # Among a program's flows, one that could take far longer steps than the others rests for a step of its own.
    # A bundle under UGAL may not, since its rates swing, and it would keep those of a bad moment.
    may_rest = status.may_rest and flow.is_queued and not (flow.is_bundle and state.routes.may_detour)
    rest = own_step(state, flow) if may_rest else 0.0
    rest = rest if rest > _STEPS_IN_A_REST * status.step else 0.0
    return (rest > 0 or not needs_sweep) and _fall_asleep(state, index, needs_sweep, rest)


@inlined
def _negligible(state: State, sender: Record) -> float:
    """Return how many trimmed bytes a sender need not send again. A fluid would otherwise never end."""
    return max(min(state.settings[0].wire_size / 2 * sender.connections, _NEGLIGIBLE * sender.bytes), 1.0)


@inlined
def _set_progress(state: State, flow: Record) -> None:
    """Set each sender's `progress`: its rate, less what is trimmed or what a long step could not keep in queues."""
    status, senders = state.status[0], state.senders[flow.first_sender : flow.first_sender + flow.senders]
    wait = messages = 0.0
    for place in range(flow.senders):
        sender, hop = senders[place], state.hops[flow.first_hop + place]
        line_rate = state.lanes[sender.lane].link_rate
        # More may be trimmed than it now sends, if its bytes have waited in an earlier queue.
        sender.progress = min(max(sender.rate - hop.loss, -hop.trims if sender.left > 0 else 0), line_rate)
        sender.steady = min(max(sender.rate - hop.surplus, 0), line_rate)
        if sender.drained > status.clock and not flow.is_ending:
            sender.drained = math.inf  # the step in which it was to drain has been cut short
        wait, messages = wait + sender.messages * hop.delay, messages + sender.messages
        flow.rate_change = max(flow.rate_change, abs(hop.surplus) / max(sender.rate, sender.steady, 1e-12))
        if sender.left == 0 and not flow.is_ending:
            sender.lost += hop.trims * status.control_step
            if sender.lost > _negligible(state, sender):
                sender.left, sender.lost, sender.drained, sender.progress = sender.lost, 0, math.inf, 0
    flow.wait, flow.drains_at = wait / max(messages, 1), -math.inf
    for place in range(flow.senders):
        sender, trims = senders[place], state.hops[flow.first_hop + place].trims * status.control_step
        if sender.drained == math.inf:
            speed = min(sender.attainable, flow.pace * sender.quota) * sender.progress / max(sender.rate, 1e-300)
            speed = min(speed, state.lanes[sender.lane].link_rate)
            drained = flow.updated + (sender.left / max(speed, 1e-300) if sender.left else 0.0)
            flow.drains_at = max(flow.drains_at, drained)
            must_resend = sender.left > 0 and trims > _negligible(state, sender)
            if drained <= status.clock + status.step * (1 + ROUNDING) and not must_resend:
                sender.drained, flow.is_draining = drained, True


@inlined
def _follow_tail(state: State, flow: Record) -> bool:
    """Move the last bytes of the senders that have drained through the queues. Returns whether all have passed."""
    status, hops = state.status[0], state.hops[flow.first_hop : flow.first_hop + flow.hops]
    for place in range(flow.hops):
        hops[place].tail = state.senders[flow.first_sender + place].drained if place < flow.senders else -math.inf
    # The last byte is not in a queue that holds less than half a packet of the flow, or little of a very short one.
    flow.passed, least = 0, min(state.settings[0].wire_size / 2, max(flow.payload, LEAST_BYTES) / flow.senders / 100)
    for hop in hops:
        time = hop.tail
        if time == math.inf:
            hop.tail_position = math.inf
        elif hop.level and hop.lane != JUNCTION:
            time = _time_to_leave(status, hop, state.lanes[hop.lane], max(hop.queue, hop.next_queue) >= least)
        flow.passed = max(flow.passed, time)
        for turn in state.turns[hop.first_turn : hop.first_turn + hop.turns]:
            state.hops[turn.next].tail = max(state.hops[turn.next].tail, time)
    return flow.passed < math.inf


@inlined
def _time_to_leave(status: Record, hop: Record, lane: Record, is_in_queue: bool) -> float:
    """Return when a flow's last byte leaves a lane that it has reached, or infinity if that is after this step."""
    time, lane.has_tails = hop.tail, True
    if hop.tail_position == math.inf:
        ahead = max(lane.queue, lane.next_queue) if lane.is_congested and is_in_queue else 0.0
        hop.tail_position = lane.departed + ahead + lane.capacity * (time - status.clock) if ahead else -math.inf
    elif not lane.is_congested:
        hop.tail_position = -math.inf
    if hop.tail_position > -math.inf:
        time = max(time, status.clock + (hop.tail_position - lane.departed) / lane.capacity)
        if time > status.clock + status.step:
            return math.inf
        hop.tail_position = -math.inf
    return time


@inlined
def schedule_arrival(state: State, index: int, passed: float) -> None:
    """Schedule the arrival of a flow whose last byte has left all queues at this time."""
    flow = state.flows[index]
    time = max(round(min(max(passed, flow.earliest), MAX_TIME + 1.0)), flow.started + 1) + round(flow.tail)
    flow.is_ending, flow.version = True, 0
    push_event(state, max(time, state.status[0].clock), ARRIVAL, index, 0)


@inlined
def _fall_asleep(state: State, index: int, needs_sweep: bool, rest: float) -> bool:
    """Put a flow to sleep, unless a lane of it is moving or a sender will soon drain. Returns whether it sleeps."""
    flow, status = state.flows[index], state.status[0]
    senders = state.senders[flow.first_sender : flow.first_sender + flow.senders]
    first, last = math.inf, 0.0
    for sender in senders:
        if sender.left > 0:
            drained = flow.updated + min(sender.left / max(sender.steady, 1e-300), MAX_TIME + 1.0)
            first, last = min(first, drained), max(last, drained)
    flow.is_plain = not flow.is_queued and last - first <= 1 + ROUNDING * (last - flow.started)
    # A flow that is not plain needs a sweep as it drains. It wakes early, so that a sweep for others will do.
    waking = last if flow.is_plain else first - longest_delay(first - flow.started, flow.error_allowance)
    if rest and not flow.is_plain and waking <= status.clock + _STEPS_IN_A_REST * status.step:
        waking = first - status.step  # sweeps for others come often enough
    if first == math.inf or min(first, waking) <= status.clock + status.step * (1 + ROUNDING):
        return False
    hops = state.hops[flow.first_hop : flow.first_hop + flow.hops]
    for hop in hops:
        needs_sweep |= hop.lane != JUNCTION and state.lanes[hop.lane].is_moving
    if needs_sweep and not rest:
        return False
    flow.rests_until = round(min(status.clock + rest, waking))
    flow.waking, flow.is_plain = flow.rests_until if needs_sweep else round(waking), flow.is_plain and not needs_sweep
    for hop in hops:
        hop.queue = hop.next_queue
        if hop.lane != JUNCTION:
            state.lanes[hop.lane].has_sleepers |= not needs_sweep
            state.lanes[hop.lane].has_resting |= needs_sweep
    for sender in senders:
        sender.progress = sender.steady
        sender.wanted = min(sender.limit, flow.pace * sender.quota, state.lanes[sender.lane].link_rate * 2)
        sender.wanted = sender.wanted if sender.left > 0 else 0.0
    flow.is_awake, flow.version, flow.first_drain, flow.drains_at = False, new_stamp(state), first, last
    push_event(state, flow.waking, flow.version, index, 0)
    return True
