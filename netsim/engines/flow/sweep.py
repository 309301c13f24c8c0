"""A sweep: one step in time for all flows that are awake.

Rates go forward from the senders, level by level. Waits, marks and losses then come back. A flow whose rates and lanes
have settled goes to sleep, and costs nothing until it drains or one of its lanes changes.
"""

import math

from netsim.engines.flow.control import control_rates, end_control, is_controlling
from netsim.engines.flow.flows import catch_up, free_flow, leave_lanes, pop_level, push_level, wake_lane
from netsim.engines.flow.lanes import ROUNDING, disturb_neighbours, serve
from netsim.engines.flow.senders import share_nics
from netsim.engines.flow.splitting import adapt
from netsim.engines.flow.state import JUNCTION, STILL, State, new_stamp
from netsim.engines.flow.steps import choose_step, longest_delay, own_step, schedule_next_sweep
from netsim.engines.pools import NONE, push_event
from netsim.support.compiled import Record, inlined
from netsim.support.units import MAX_TIME, NEVER

ARRIVAL = -1  # the `order` of an arrival event; any other event has its flow's version there
_STEPS_IN_A_REST = 3  # the fewest


@inlined
def prepare_sweep(state: State) -> None:
    """Bring the flows that are awake up to now, drop those that have ended, and wake those that they held back."""
    status = state.status[0]
    elapsed = status.clock - status.last_sweep
    status.control_time += elapsed - int(min(elapsed, status.step) * (1 - status.control_step / status.step))
    awake, status.awake, status.last_sweep = state.awake[: status.awake], 0, status.clock
    for index in awake:
        flow = state.flows[index]
        if flow.is_on_lanes:
            catch_up(state, flow)
            if flow.is_ending and flow.passed <= status.clock:
                end_flow(state, index)
        flow.is_awake = flow.is_on_lanes
        if flow.is_awake:
            state.awake[status.awake] = index
            status.awake += 1
        elif flow.is_over:
            free_flow(state, index)
    for index in state.relieved[: status.relieved]:
        lane = state.lanes[index]
        lane.is_relieved = False
        if lane.is_nic or lane.is_congested:
            wake_lane(state, lane)
        disturb_neighbours(state, lane)
    status.relieved = 0


@inlined
def end_flow(state: State, index: int) -> None:
    """Take a flow that has sent everything off its lanes."""
    flow = state.flows[index]
    for sender in state.senders[flow.first_sender : flow.first_sender + flow.senders]:
        sender.left = 0
    if len(state.controls):
        end_control(state, flow)
    leave_lanes(state, index)


@inlined
def sweep(state: State) -> None:
    """Take a step. `prepare_sweep` must have been called at this instant."""
    status = state.status[0]
    status.next_sweep, status.work, status.was_congested = NEVER, 0, False
    if not status.awake:
        return
    choose_step(state)
    if len(state.controls):
        for index in state.awake[: status.awake]:
            control_rates(state, state.flows[index])
    share_nics(state)
    swept = status.awake  # flows that are woken from here on wait for the next sweep
    _send_forward(state, swept)
    kept = 0
    for place in range(status.awake):
        index = state.awake[place]
        if place >= swept or not _settle(state, index):
            state.awake[kept], kept = index, kept + 1
    status.awake = kept
    if kept:
        schedule_next_sweep(state)
    status.all_work += status.work
    status.free_capacity -= status.work


@inlined
def _send_forward(state: State, count: int) -> None:
    """Pass the rates of the first so many awake flows through their hops. A lane is served once all have reached it."""
    status, stamp = state.status[0], new_stamp(state)
    for index in state.awake[:count]:
        flow = state.flows[index]
        flow.cursor, flow.was_queued, flow.is_queued = flow.first_hop, flow.is_queued, False
        status.work += flow.hops
        _list_at_level(state, index, 0)
    while status.levels:
        level = pop_level(state)
        index, state.at_level[level] = state.at_level[level], NONE
        while index != NONE:
            flow = state.flows[index]
            following, cursor, end = flow.next + 0, flow.cursor + 0, flow.first_hop + flow.hops
            while cursor < end and state.hops[cursor].level == level:
                _pass_on(state, flow, state.hops[cursor], stamp)
                cursor += 1
            flow.cursor = cursor
            if cursor < end:
                _list_at_level(state, index, state.hops[cursor].level + 0)
            index = following


@inlined
def _list_at_level(state: State, index: int, level: int) -> None:
    if state.at_level[level] == NONE:
        push_level(state, level)
    state.flows[index].next, state.at_level[level] = state.at_level[level], index


@inlined
def _pass_on(state: State, flow: Record, hop: Record, stamp: int) -> None:
    """Send a hop's share of what its lane sends on to the next hops."""
    rate = max(hop.arrivals, 0)
    is_unused = not (rate or hop.rate or hop.next_queue or hop.queue or hop.is_choice) and hop.level > 0
    if is_unused and (hop.lane == JUNCTION or not state.lanes[hop.lane].is_congested):
        hop.wait = hop.marks = hop.trims = hop.surplus = hop.loss = 0
        return
    hop.wait = hop.marks = hop.trims = hop.surplus = hop.loss = 0
    if hop.lane != JUNCTION:
        lane = state.lanes[hop.lane]
        if hop.level and lane.swept != stamp:
            lane.swept = stamp
            serve(state, lane)
        flow.is_queued |= lane.is_congested
        if hop.level and lane.is_congested:
            rate = _share_queue(state, hop, lane, rate)
            flow.unrest = max(flow.unrest, lane.imbalance)
        else:
            hop.queue = hop.next_queue = 0
        lane.outflow += rate - hop.rate
    elif hop.is_choice:
        adapt(state, flow, hop, hop.rate * (state.status[0].clock - flow.swept))
    hop.rate = rate
    for turn in state.turns[hop.first_turn : hop.first_turn + hop.turns]:
        change = rate * turn.share - turn.rate
        if change:
            following, turn.rate = state.hops[turn.next], rate * turn.share
            following.arrivals += change
            if following.lane != JUNCTION:
                state.lanes[following.lane].arrivals += change


@inlined
def _share_queue(state: State, hop: Record, lane: Record, arrivals: float) -> float:
    """Return a hop's rate on a congested lane, which treats all bytes alike."""
    step = state.status[0].step
    queue = hop.queue + (hop.next_queue - hop.queue) * lane.done
    backlog = queue + arrivals * step
    rate, kept, trims = backlog * lane.sent_share, backlog * lane.kept_share, backlog * lane.trimmed_share
    if hop.tail_position < math.inf:
        # The flow has ended here, and what it has left is ahead of all later arrivals.
        leaving = backlog * min(lane.rate * step / max(hop.tail_position - lane.departed, 1e-300), 1)
        rate, trims = max(rate, leaving / step), 0.0
        kept = max(backlog - rate * step, 0)
    hop.queue, hop.next_queue, hop.wait = queue, kept, lane.wait
    hop.marks, hop.trims, hop.surplus = rate * lane.mark_chance, trims, arrivals - rate
    hop.loss = arrivals - rate - (kept - queue) / step
    return rate


@inlined
def _feed_back(state: State, flow: Record) -> None:
    """Add to each hop what its traffic meets beyond it, and tell its lane of the waits at the next switch.

    A bundle's bytes are bound for their own branches, so it gets on only as far as on the worst. Under a window, its
    sender stands for connections to many places, and must suit the worst of them.
    """
    has_window, acks_queue = state.settings[0].has_window, state.settings[0].acks_queue
    for index in range(flow.first_hop + flow.hops - 1, flow.first_hop - 1, -1):
        hop = state.hops[index]
        wait = delay = reply_delay = marks = trims = surplus = loss = 0.0
        for turn in state.turns[hop.first_turn : hop.first_turn + hop.turns]:
            following = state.hops[turn.next]
            wait += turn.share * following.wait
            part = 1 / following.inputs
            if following.inputs > 1 and following.arrivals > 1e-12:
                part = min(turn.rate / following.arrivals, 1)
            trims, reply_delay = trims + part * following.trims, reply_delay + turn.share * following.reply_delay
            is_fork = flow.is_bundle and hop.turns > 1 and not hop.is_choice
            if is_fork and has_window:
                delay, marks = max(delay, following.delay), max(marks, part * following.marks / turn.share)
            else:
                delay, marks = delay + turn.share * following.delay, marks + part * following.marks
            if is_fork:
                loss = max(loss, part * following.loss / turn.share)
                surplus = max(surplus, part * following.surplus / turn.share)
            else:
                loss, surplus = loss + part * following.loss, surplus + part * following.surplus
        if acks_queue and hop.lane != JUNCTION and state.lanes[hop.lane].reverse != NONE:
            reply_delay += state.lanes[state.lanes[hop.lane].reverse].wait
        hop.delay, hop.reply_delay = hop.wait + delay, reply_delay
        hop.marks, hop.trims = hop.marks + marks, hop.trims + trims
        hop.surplus, hop.loss = hop.surplus + surplus, hop.loss + loss
        if hop.lane == JUNCTION:
            hop.wait = wait
        elif wait or hop.onward:
            before, hop.onward = hop.onward, hop.rate * wait
            state.lanes[hop.lane].onward += hop.onward - before


@inlined
def _settle(state: State, index: int) -> bool:
    """Work out a swept flow's progress. Schedule its arrival if it ends, or else put it to sleep if it has settled."""
    flow, status = state.flows[index], state.status[0]
    if flow.is_queued or flow.was_queued:
        _feed_back(state, flow)
    _set_progress(state, flow)
    flow.is_fresh, flow.swept = False, status.clock
    if flow.is_ending:
        return False
    if flow.is_draining and _follow_tail(state, flow):
        schedule_arrival(state, index, flow.passed + (0 if flow.is_ring else (flow.steps - 1) * flow.wait))
        return False
    is_restless = flow.is_restless or (flow.is_queued and flow.unrest > STILL) or is_controlling(state, flow)
    # Among a program's flows, one that could take far longer steps than the others rests for a step of its own.
    rest = own_step(state, flow) if status.may_rest and flow.is_queued else 0.0
    rest = rest if rest > _STEPS_IN_A_REST * status.step else 0.0
    return (rest > 0 or not is_restless) and _fall_asleep(state, index, is_restless, rest)


@inlined
def _set_progress(state: State, flow: Record) -> None:
    """Set each sender's `progress`: its rate, less what is trimmed or what a long step could not keep in queues."""
    status, senders = state.status[0], state.senders[flow.first_sender : flow.first_sender + flow.senders]
    wait = messages = 0.0
    for place in range(flow.senders):
        sender, hop = senders[place], state.hops[flow.first_hop + place]
        line_rate = state.lanes[sender.lane].link_rate
        sender.progress = min(max(sender.rate - hop.loss, 0), line_rate)
        sender.steady = min(max(sender.rate - hop.surplus, 0), line_rate)
        if sender.drained > status.clock and not flow.is_ending:
            sender.drained = math.inf  # the step in which it was to drain has been cut short
        wait, messages = wait + sender.messages * hop.delay, messages + sender.messages
        flow.unrest = max(flow.unrest, abs(hop.surplus) / max(sender.rate, sender.steady, 1e-12))
        if sender.left == 0 and not flow.is_ending:
            sender.lost += hop.trims * status.control_step
            if sender.lost > state.settings[0].wire_size:
                sender.left, sender.lost, sender.drained, sender.progress = sender.lost, 0, math.inf, 0
    flow.wait, flow.drains_at = wait / max(messages, 1), -math.inf
    for sender in senders:
        if sender.drained == math.inf:
            speed = min(sender.attainable, flow.pace * sender.quota) * sender.progress / max(sender.rate, 1e-300)
            speed = min(speed, state.lanes[sender.lane].link_rate)
            drained = flow.updated + (sender.left / max(speed, 1e-300) if sender.left else 0.0)
            flow.drains_at = max(flow.drains_at, drained)
            if drained <= status.clock + status.step * (1 + ROUNDING):
                sender.drained, flow.is_draining = drained, True


@inlined
def _follow_tail(state: State, flow: Record) -> bool:
    """Move the last bytes of the senders that have drained through the queues. Returns whether all have passed."""
    status, hops = state.status[0], state.hops[flow.first_hop : flow.first_hop + flow.hops]
    for place in range(flow.hops):
        hops[place].tail = state.senders[flow.first_sender + place].drained if place < flow.senders else -math.inf
    # The last byte is not in a queue that holds less than half a packet of the flow, or little of a very short one.
    flow.passed, least = 0, min(state.settings[0].wire_size / 2, flow.payload / flow.senders / 100)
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
    time = hop.tail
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
    time = max(round(min(passed, MAX_TIME + 1.0)), flow.started + 1) + round(flow.tail)
    flow.is_ending, flow.version = True, 0
    push_event(state, max(time, state.status[0].clock), ARRIVAL, index, flow.stream + 0)


@inlined
def _fall_asleep(state: State, index: int, is_restless: bool, rest: float) -> bool:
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
    waking = last if flow.is_plain else first - longest_delay(first - flow.started, flow.roughness)
    if first == math.inf or min(first, waking) <= status.clock + status.step * (1 + ROUNDING):
        return False
    hops = state.hops[flow.first_hop : flow.first_hop + flow.hops]
    for hop in hops:
        is_restless |= hop.lane != JUNCTION and state.lanes[hop.lane].is_moving
    if is_restless and not rest:
        return False
    flow.rests_until = round(min(status.clock + rest, waking))
    flow.waking, flow.is_plain = flow.rests_until if is_restless else round(waking), flow.is_plain and not is_restless
    for hop in hops:
        hop.queue = hop.next_queue
        if hop.lane != JUNCTION:
            state.lanes[hop.lane].has_sleepers = True
    for sender in senders:
        sender.progress = sender.steady
        sender.wanted = min(sender.limit, flow.pace * sender.quota, state.lanes[sender.lane].link_rate * 2)
        sender.wanted = sender.wanted if sender.left > 0 else 0.0
    flow.is_awake, flow.version, flow.passed, flow.drains_at = False, new_stamp(state), first, last
    push_event(state, flow.waking, flow.version, index, 0)
    return True
