"""One step of a lane: how much it may send, how its queue moves, and what it marks and trims."""

import math

from netsim.engines.flow.flows import CHANNELS, count_up_to_now, onward_wait, wake_lane
from netsim.engines.flow.state import STILL, State
from netsim.engines.pools import NONE
from netsim.network.switching import pfc
from netsim.network.switching.output import mark_chance
from netsim.support.compiled import Record, inlined, not_inlined

ROUNDING = 1e-9
_LEAST_CAPACITY = 1e-7  # of the link's rate; a lane that is stopped still needs a wait that is a number
QUEUE_GAIN = 0.4  # the longest stable step of a queue, as a share of the time that it and a buffer take to empty
_WAIT_CHANGE = 0.02  # sleeping flows are woken when a lane's wait has changed by this share


@inlined
def window_rate(window: float, in_flight: float, delay: float, round_trip: float, step: float) -> float:
    """Return the rate for a step after which a window, or a buffer, is just full.

    Bytes stay in it for `delay` on average, and their space is free again `round_trip` later. After a long step the
    rate is window / (delay + round trip). One that is too full drains at half that rate, so that waits stay finite.
    """
    staying = delay / (delay + step)
    filling = (window - in_flight * staying) / max(staying * step + round_trip, 1e-300)
    return max(filling, window / 2 / max(delay + round_trip, 1e-300))


@inlined
def buffer_limit(state: State, lane: Record) -> float:
    """Return the most that the buffer at a lane's far end lets it send, by credits or by pauses."""
    buffer = lane.buffer
    if lane.pauses_upstream:
        pooled = int(lane.held / state.group_sizes[lane.far_switch])
        state.free_pool[lane.far_switch] -= pooled - lane.pooled
        lane.pooled, free = pooled, max(state.free_pool[lane.far_switch], 0)
        buffer = lane.width * (pfc.RESERVE + pfc.threshold(state.switch_ports[lane.port], free))
    limit = window_rate(buffer, lane.held, onward_wait(lane), lane.round_trip, state.status[0].step)
    return max(limit, _LEAST_CAPACITY * lane.link_rate)


@inlined
def link_load(state: State, link: int) -> float:
    """Return the rate that all lanes of a link send."""
    load = 0.0
    while link != NONE:
        load, link = load + state.lanes[link].rate, state.lanes[link].sibling + 0
    return load


@inlined
def link_share(state: State, lane: Record, carries_acks: bool) -> float:
    """Return the most of its link that a lane can have, beside the link's other lanes and any ACKs."""
    free = lane.link_rate
    if carries_acks and lane.reverse != NONE:
        free = max(free - state.settings[0].ack_share * link_load(state, lane.reverse + 0), free / 100)
    if state.lanes[lane.link].sibling != NONE:
        free = _share_beside_siblings(state, lane, free)
    return max(free, _LEAST_CAPACITY * lane.link_rate)


@inlined
def _class_of(state: State, lane: Record) -> int:
    return lane.key // CHANNELS // state.settings[0].queues


@inlined
def _offer(state: State, lane: Record) -> float:
    """Return the rate that would soon empty a lane. One that is not yet served in this sweep has its `next_queue`."""
    queue = lane.queue if lane.updated == state.status[0].clock else lane.next_queue
    return max(lane.arrivals, 0) + queue / stable_step(state, lane, 0.0)


@inlined
def _claim(state: State, lane: Record) -> float:
    """Return a lane's weight within its class. A NIC takes turns, and a switch sends the oldest packet first."""
    return max(lane.connections if lane.is_nic else _offer(state, lane), 1e-30)


@inlined
def _class_demand(state: State, link: int, traffic_class: int) -> float:
    demand = 0.0
    while link != NONE:
        lane = state.lanes[link]
        demand += min(_offer(state, lane), lane.limit) if _class_of(state, lane) == traffic_class else 0
        link = lane.sibling + 0
    return demand


@not_inlined
def _share_beside_siblings(state: State, lane: Record, free: float) -> float:
    """Share a link between classes by priority and weight, and then within the lane's class by the lanes' claims.

    `level` is the rate per unit of weight. It rises with each rival that is found to want less than its share.
    """
    classes, own = state.classes, _class_of(state, lane)
    for other in range(len(classes)):
        if classes[other].priority > classes[own].priority:
            free -= _class_demand(state, lane.link + 0, other)
    level = 0.0
    for _ in range(len(classes)):
        left, weight = free, classes[own].weight
        for other in range(len(classes)):
            if other != own and classes[other].priority == classes[own].priority:
                demand = _class_demand(state, lane.link + 0, other)
                left -= demand if demand <= level * classes[other].weight else 0
                weight += 0 if demand <= level * classes[other].weight else classes[other].weight
        level = max(left / weight, 0)
    free, claim, level, before = level * classes[own].weight, _claim(state, lane), 0.0, -1.0
    while level > before:
        left, weight, index = free, claim, lane.link + 0
        while index != NONE:
            rival = state.lanes[index]
            if rival.first != NONE and rival.key != lane.key and _class_of(state, rival) == own:
                demand, rivals_claim = min(_offer(state, rival), rival.limit), _claim(state, rival)
                left -= demand if demand <= level * rivals_claim else 0
                weight += 0 if demand <= level * rivals_claim else rivals_claim
            index = rival.sibling + 0
        before, level = level, max(left / weight, 0)
    return before * claim


@inlined
def stable_step(state: State, lane: Record, emptying: float) -> float:
    """Return the time by which a lane's queue moves in this step, if the queue takes so long to empty."""
    return min(state.status[0].control_step, QUEUE_GAIN * (lane.buffer_time + emptying))


@inlined
def serve(state: State, lane: Record) -> None:
    """Take a step at a switch's lane, whose arrivals are known.

    A step may be far longer than a buffer takes to fill. The queue then moves only by a time that keeps it stable,
    so that a few steps find the state in which it settles.
    """
    status = state.status[0]
    count_up_to_now(lane, status.clock)
    arrivals, queue, limit = max(lane.arrivals, 0), lane.queue, buffer_limit(state, lane)
    lane.limit = limit
    share = link_share(state, lane, queue > 0 or arrivals > lane.link_rate * (1 + ROUNDING))
    was_congested, rate_before, lane.capacity = lane.is_congested, lane.rate, min(limit, share)
    lane.queue_step = step = stable_step(state, lane, queue / max(arrivals, lane.capacity))
    lane.is_congested = queue > 0 or arrivals > lane.capacity * (1 + ROUNDING)
    if lane.is_congested:
        _move_queue(state, lane, arrivals, step)
        note_stall(state, lane, limit < min(share, arrivals + queue / step))
        lane.is_moving = lane.imbalance > STILL
        lane.is_moving |= abs(lane.wait - lane.announced_wait) > _WAIT_CHANGE * lane.wait + STILL * step
        lane.is_moving |= abs(lane.rate - rate_before) > STILL * lane.rate
        status.was_congested = True
    else:
        lane.rate, lane.is_moving = arrivals, was_congested
        lane.next_queue = lane.wait = lane.stall = lane.mark_chance = lane.trimming = lane.pausing = 0
    if lane.is_moving:
        lane.announced_wait = lane.wait
        wake_lane(state, lane)
    if state.settings[0].adapts:
        lane.backlog = (_link_queue(state, lane, False) + step * (arrivals - lane.capacity)) / lane.link_rate
    if abs(lane.rate - lane.announced_rate) > STILL * lane.rate:
        disturb_neighbours(state, lane)


@inlined
def _move_queue(state: State, lane: Record, arrivals: float, step: float) -> None:
    settings = state.settings[0]
    sendable = arrivals + lane.queue / step
    lane.rate = min(lane.capacity, sendable)
    queue = lane.queue + (arrivals - lane.rate) * step
    lane.next_queue = queue = queue if sendable > lane.capacity else 0.0
    if lane.queue_limit < math.inf and queue:  # the virtual channels of a class share the limit
        fitting = queue * min(lane.queue_limit / _link_queue(state, lane, True), 1)
        lane.next_queue = max(fitting, queue - arrivals * step)  # only arrivals are trimmed
    lane.wait, lane.trimming = lane.next_queue / lane.capacity, (queue - lane.next_queue) / step
    growth = lane.next_queue - lane.queue
    lane.imbalance = abs(growth) / (step * max(arrivals, lane.rate))
    backlog = max(lane.queue + (arrivals - lane.trimming) * state.status[0].step, 1e-300)
    lane.sent_share, lane.kept_share = lane.rate / backlog, lane.next_queue / backlog
    lane.trimmed_share = lane.trimming / max(arrivals, 1e-300)
    if lane.has_tails:
        _send_tails_first(state, lane, backlog)
    if settings.mark_probability:
        behind = (_link_queue(state, lane, True) - growth / 2) / lane.width
        lane.mark_chance = mark_chance(state.switch_ports[lane.port], settings.mark_probability, behind)


@inlined
def backlog_of(hop: Record, lane: Record, step: float) -> float:
    """Return the bytes of a hop that its lane could send in a step: those that wait, and those that arrive."""
    queue = hop.queue + (hop.next_queue - hop.queue) * lane.done
    return queue + max(hop.arrivals, 0) * (1 - lane.trimmed_share) * step


@inlined
def share_due(hop: Record, lane: Record, step: float) -> float:
    """Return the share of its backlog that a flow which has ended is due to send. It is ahead of later arrivals."""
    return min(lane.rate * step / max(hop.tail_position - lane.departed, 1e-300), 1)


@not_inlined
def _send_tails_first(state: State, lane: Record, backlog: float) -> None:
    """Serve the flows that have ended on a lane, and leave the rest of its rate and its queue to the others."""
    step, index, ended, due = state.status[0].step, lane.first + 0, 0.0, 0.0
    lane.has_tails = False
    while index != NONE:
        hop = state.hops[index]
        if hop.tail_position < math.inf:
            ended += backlog_of(hop, lane, step)
            due += backlog_of(hop, lane, step) * share_due(hop, lane, step)
            lane.has_tails = True
        index = hop.next + 0
    sent, others = min(due, lane.rate * step), max(backlog - ended, 1e-300)
    lane.tails_share = sent / max(due, 1e-300)
    lane.sent_share = min(max(lane.rate - sent / step, 0) / others, lane.sent_share)
    lane.kept_share = min(max(lane.next_queue - (ended - sent), 0) / others, 1)


@inlined
def _link_queue(state: State, lane: Record, of_its_class: bool) -> float:
    queue, index = 0.0, lane.link + 0
    while index != NONE:
        other = state.lanes[index]
        if not of_its_class or other.key == lane.key or _class_of(state, other) == _class_of(state, lane):
            queue += other.next_queue
        index = other.sibling + 0
    return queue


@inlined
def wait_of_acks(state: State, lane: Record) -> float:
    """Return how long the ACKs of a lane's traffic wait on the link that runs the other way."""
    wait, index = 0.0, lane.reverse + 0
    while index != NONE:
        other = state.lanes[index]
        wait, index = (
            max(wait, other.wait if _class_of(state, other) == _class_of(state, lane) else 0),
            other.sibling + 0,
        )
    return wait


@inlined
def note_stall(state: State, lane: Record, is_held_back: bool) -> None:
    """Set the share of the time for which a lane waits for the buffer beyond, and how often PFC pauses it."""
    lane.stall = max(1 - link_load(state, lane.link + 0) / lane.link_rate, 0) if is_held_back else 0.0
    lane.pausing = 0
    if lane.pauses_upstream and lane.stall:
        # A pause lasts until the buffer has lost what came in after the pause was sent, and a little more.
        under_way, draining = (lane.link_rate - lane.rate) * 2 * lane.latency, max(lane.rate, 1e-300)
        pause = (under_way + lane.width * (pfc.RESUME_BELOW + state.settings[0].wire_size)) / draining
        lane.pausing = lane.stall / (pause + 2 * lane.latency)


@inlined
def disturb_neighbours(state: State, lane: Record) -> None:
    """Wake the flows that a change of a lane's rate may affect: those on its link, and those beside its ACKs."""
    link, lane.announced_rate = state.lanes[lane.link], lane.rate
    if link.sibling == NONE and lane.reverse == NONE:
        return
    load = link_load(state, lane.link + 0)
    if link.sibling != NONE:
        _disturb(state, lane.link + 0, lane.key + 0, load > lane.link_rate * (1 + ROUNDING))
    if lane.reverse != NONE and state.settings[0].ack_share * abs(load - link.announced_load) > STILL * lane.link_rate:
        link.announced_load = load
        _disturb(state, lane.reverse + 0, NONE, False)


@not_inlined
def _disturb(state: State, index: int, except_key: int, is_overloaded: bool) -> None:
    while index != NONE:
        lane = state.lanes[index]
        if lane.key != except_key and lane.first != NONE and (is_overloaded or lane.is_congested or lane.is_nic):
            lane.is_moving = True
            wake_lane(state, lane)
        index = lane.sibling + 0
