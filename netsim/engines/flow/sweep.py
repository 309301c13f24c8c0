"""A sweep: one step in time for all flows that are awake.

Rates go forward from the senders, level by level. Waits, marks and losses then come back. A flow whose rates and lanes
have settled goes to sleep, and costs nothing until it drains or one of its lanes changes.
"""

import math

from netsim.engines.flow.control import control_rates, end_control
from netsim.engines.flow.flows import catch_up, free_flow, leave_lanes, pop_level, push_level, wake_lane
from netsim.engines.flow.lanes import backlog_of, disturb_neighbours, serve, share_due, wait_of_acks
from netsim.engines.flow.prefetching import load_awake_flows
from netsim.engines.flow.senders import share_nics
from netsim.engines.flow.settling import settle
from netsim.engines.flow.splitting import adapt
from netsim.engines.flow.state import BY_RATE, JUNCTION, State, new_stamp
from netsim.engines.flow.steps import choose_step, schedule_next_sweep
from netsim.engines.pools import NONE
from netsim.support.compiled import Record, inlined
from netsim.support.units import NEVER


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
    for index in state.vacated[: status.vacated]:
        lane = state.lanes[index]
        lane.is_vacated = False
        if lane.is_nic or lane.is_congested:
            wake_lane(state, lane)
        disturb_neighbours(state, lane)
    status.vacated = 0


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
    load_awake_flows(state)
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
        if place < swept and (state.flows[index].is_queued or state.flows[index].was_queued):
            _feed_back(state, state.flows[index])
        if place >= swept or not settle(state, index):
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
    hop.wait = hop.marks = hop.trims = hop.surplus = hop.loss = 0
    is_unused = not (rate or hop.rate or hop.next_queue or hop.queue or hop.is_choice) and hop.level > 0
    if is_unused and (
        hop.lane == JUNCTION or not (state.lanes[hop.lane].is_congested or state.lanes[hop.lane].is_moving)
    ):
        return
    if hop.lane != JUNCTION:
        lane = state.lanes[hop.lane]
        if hop.level and lane.stamp != stamp:
            lane.stamp = stamp
            serve(state, lane)
        flow.is_queued |= lane.is_congested
        if hop.level and lane.is_congested:
            rate = _share_queue(state, hop, lane, rate)
            if flow.is_fresh and state.settings[0].control >= BY_RATE:
                hop.wait = lane.queue / lane.capacity  # its first packet waits only for the queue that it finds
            flow.rate_change = max(flow.rate_change, lane.imbalance)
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
    trims = arrivals * lane.trimmed_share
    backlog = backlog_of(hop, lane, step)
    rate, kept = backlog * lane.sent_share, backlog * lane.kept_share
    if hop.tail_position < math.inf:
        sent = backlog * share_due(hop, lane, step) * lane.tails_share
        rate, kept = sent / step, backlog - sent
    hop.queue, hop.next_queue, hop.wait = queue, kept, lane.wait
    hop.marks, hop.trims, hop.surplus = rate * lane.mark_chance, trims, arrivals - rate
    hop.loss = arrivals - rate - (kept - queue) / step
    return rate


@inlined
def _feed_back(state: State, flow: Record) -> None:
    """Add to each hop what its traffic meets beyond it, and tell its lane of the waits at the next switch.

    A bundle's bytes are bound for their own branches, so it gets on only as far as on the branch that is furthest
    behind. The worst branch of each single step would add up every swing of the queues. Under a window, a bundle's
    sender stands for connections to many places, and must suit the worst of them.
    """
    step = state.status[0].step
    has_window, acks_queue = state.settings[0].has_window, state.settings[0].acks_queue
    for index in range(flow.first_hop + flow.hops - 1, flow.first_hop - 1, -1):
        hop = state.hops[index]
        wait = delay = reply_delay = marks = trims = surplus = 0.0
        is_fork = flow.is_bundle and hop.turns > 1 and not hop.is_choice
        turns, loss = state.turns[hop.first_turn : hop.first_turn + hop.turns], -math.inf if is_fork else 0.0
        for turn in turns:
            following = state.hops[turn.next]
            wait += turn.share * following.wait
            part = 1 / following.inputs
            if following.inputs > 1 and following.arrivals > 1e-12:
                part = min(turn.rate / following.arrivals, 1)
            trims, reply_delay = trims + part * following.trims, reply_delay + turn.share * following.reply_delay
            if is_fork and has_window:
                delay, marks = max(delay, following.delay), max(marks, part * following.marks / turn.share)
            else:
                delay, marks = delay + turn.share * following.delay, marks + part * following.marks
            if is_fork:
                turn.lead -= step * part * following.loss / turn.share
                loss = max(loss, -turn.lead / step)
                surplus = max(surplus, part * following.surplus / turn.share)
            else:
                # A queue beyond may drain while the turn's own rate is nearly zero, so the share needs both bounds.
                turn.passing = min(max(1 - part * following.loss / turn.rate, 0), 1) if turn.rate > 0 else 1
                loss, surplus = loss + part * following.loss, surplus + part * following.surplus
        if is_fork:
            for turn in turns:
                turn.lead += step * loss
        if acks_queue and hop.lane != JUNCTION:
            reply_delay += wait_of_acks(state, state.lanes[hop.lane])
        hop.delay, hop.reply_delay = hop.wait + delay, reply_delay
        hop.marks, hop.trims = hop.marks + marks, hop.trims + trims
        hop.surplus, hop.loss = hop.surplus + surplus, hop.loss + loss
        if hop.lane == JUNCTION:
            hop.wait = wait
        elif wait or hop.onward:
            before, hop.onward = hop.onward, hop.rate * wait
            state.lanes[hop.lane].onward += hop.onward - before
