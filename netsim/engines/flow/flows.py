"""A flow's records: puts a drafted flow on its lanes, wakes it, counts its bytes, and takes it off again."""

import math

from netsim.engines.flow.blocks import free_block, take_block
from netsim.engines.flow.prefetching import load
from netsim.engines.flow.state import FLOWS, HOPS, JUNCTION, SENDERS, TURNS, State, new_stamp
from netsim.engines.pools import NONE, heap_drop_first, heap_push, push_event
from netsim.support.compiled import Record, Records, inlined, not_inlined

CHANNELS = 128  # a lane's key is queue x CHANNELS + virtual channel
ALL_BYTES, BYTES_SENT, BYTES_PASSED = range(
    3
)  # what `count_hop_bytes` counts: the last leaves out what is still queued
_CHANGE_ON_WAKING = 0.3  # what has changed for a flow is not known until it is swept


@inlined
def free_flow(state: State, index: int) -> None:
    """Give back the records of a flow that has left its lanes and is not awake."""
    flow = state.flows[index]
    free_block(state.blocks[SENDERS], state.senders, flow.first_sender + 0, flow.senders + 0)
    free_block(state.blocks[FLOWS], state.flows, index, 1)


@inlined
def _join_lane(lane: Record, pool: Records, index: int) -> None:
    pool[index].previous, pool[index].next = NONE, lane.first
    if lane.first != NONE:
        pool[lane.first].previous = index
    lane.first = index


@inlined
def _leave_lane(lane: Record, pool: Records, index: int) -> None:
    member = pool[index]
    if member.previous == NONE:
        lane.first = member.next
    else:
        pool[member.previous].next = member.next
    if member.next != NONE:
        pool[member.next].previous = member.previous


@inlined
def _lane_of(state: State, link: int, key: int) -> int:
    """Return a link's lane with this key. It is made if there is none, or takes the place of one that is empty."""
    index, empty = link, NONE
    while index != NONE:
        lane = state.lanes[index]
        if lane.first == NONE:
            empty = index if empty == NONE else empty
        elif lane.key == key:
            return index
        index = lane.sibling + 0
    if empty == NONE:
        empty = state.status[0].lanes
        state.status[0].lanes += 1
        state.lanes[empty] = state.lanes[link]
        lane, state.lanes[link].sibling = state.lanes[empty], empty
        lane.bytes = lane.queue_area = lane.stalled_time = lane.marks = lane.trims = lane.pauses = lane.pooled = 0
        lane.first, lane.is_vacated, lane.limit = NONE, False, math.inf
        _empty(lane)
    state.lanes[empty].key = key
    return empty


@inlined
def _empty(lane: Record) -> None:
    lane.arrivals = lane.rate = lane.queue = lane.next_queue = lane.held = lane.onward = lane.connections = 0
    lane.outflow = lane.wait = lane.announced_wait = lane.announced_rate = lane.backlog = lane.departed = 0
    lane.stall = lane.mark_chance = lane.trimming = lane.pausing = 0
    lane.is_congested = lane.is_moving = lane.has_sleepers = lane.has_resting = False


@inlined
def push_level(state: State, level: int) -> None:
    """Note a level that has work."""
    heap_push(state.levels, state.status[0].levels, level, 0)
    state.status[0].levels += 1


@inlined
def pop_level(state: State) -> int:
    """Return the lowest level that has work, and forget it."""
    level = state.levels[0].key
    state.status[0].levels -= 1
    heap_drop_first(state.levels, state.status[0].levels)
    return level


@inlined
def _sort_by_level(state: State, hops: Records, first: int) -> None:
    """Give each drafted hop its `place`, from `first` on. This is a counting sort."""
    for hop in hops:
        if state.at_level[hop.level] == NONE:
            push_level(state, hop.level + 0)
        state.at_level[hop.level] += 1
    while state.status[0].levels:
        level = pop_level(state)
        state.at_level[level], first = first, first + state.at_level[level] + 1
    for hop in hops:
        hop.place = state.at_level[hop.level]
        state.at_level[hop.level] += 1
    for hop in hops:
        state.at_level[hop.level] = NONE


@inlined
def put_on_lanes(state: State, index: int, hops: Records, turns: Records, senders: int, is_new: bool) -> None:
    """Make a flow's hops and turns from a draft. A flow that is routed again keeps what its senders have left."""
    flow, old_first, old_count = state.flows[index], state.flows[index].first_sender + 0, state.flows[index].senders + 0
    keeps_senders = not is_new and senders == old_count
    share_left = 1.0 if is_new else 1 - share_sent(state, flow, 0.0, False)
    if not keeps_senders:
        flow.first_sender, flow.senders = take_block(state.blocks[SENDERS], state.senders, senders), senders
        if not is_new:
            free_block(state.blocks[SENDERS], state.senders, old_first, old_count)
    flow.first_hop, flow.hops = take_block(state.blocks[HOPS], state.hops, len(hops)), len(hops)
    flow.first_turn, flow.turns = take_block(state.blocks[TURNS], state.turns, len(turns)), len(turns)
    state.status[0].hops += len(hops)
    for given in hops:
        load(state.lanes, given.link)
    _sort_by_level(state, hops, flow.first_hop + 0)
    first_turn, first_queue = flow.first_turn + 0, flow.account % len(state.classes) * state.settings[0].queues
    for given in hops:
        hop = state.hops[given.place]
        hop.arrivals = hop.rate = hop.queue = hop.next_queue = hop.wait = hop.onward = hop.turns = hop.inputs = 0
        hop.delay = hop.reply_delay = hop.marks = hop.trims = hop.surplus = hop.loss = 0
        hop.tail_position, hop.lane, hop.flow, hop.first_turn = math.inf, JUNCTION, index, first_turn
        hop.level, hop.is_choice = given.level, given.is_choice
        first_turn += given.turns
        if given.link != JUNCTION:
            hop.lane = _lane_of(state, given.link + 0, (first_queue + given.queue) * CHANNELS + given.vc)
            if given.level:
                _join_lane(state.lanes[hop.lane], state.hops, given.place + 0)
            else:
                place = flow.first_sender + given.place - flow.first_hop
                sender = state.senders[place]
                left = sender.left / sender.bytes if keeps_senders else share_left
                _begin_sender(state, place, given, hop, left)
    for given in turns:
        start, end = hops[given.start], hops[given.end].place
        hop = state.hops[start.place]
        turn = state.turns[hop.first_turn + hop.turns]
        hop.turns += 1
        state.hops[end].inputs = min(state.hops[end].inputs + 1, 2**15 - 1)
        turn.next, turn.is_detour, turn.rate, turn.carried, turn.lead = end, given.is_detour, 0, 0, 0
        turn.passing = 1
        turn.idle_share = given.weight / (start.detour_weight if given.is_detour else start.weight)
        turn.share = 0.0 if given.is_detour else given.weight / start.weight
    flow.is_on_lanes = True


@inlined
def _begin_sender(state: State, index: int, given: Record, hop: Record, share_left: float) -> None:
    sender, lane = state.senders[index], state.lanes[hop.lane]
    sender.bytes, sender.left, sender.connections = given.weight, given.weight * share_left, given.connections
    sender.sent_before_reroute, sender.messages, sender.stream = (
        sender.bytes - sender.left,
        given.messages,
        given.stream,
    )
    sender.quota = sender.bytes
    sender.rate = sender.progress = sender.wanted = sender.lost = 0
    sender.limit, sender.drained, sender.lane, sender.flow = math.inf, math.inf, hop.lane, hop.flow
    lane.connections += sender.connections
    _join_lane(lane, state.senders, index)
    if len(state.controls):
        control = state.controls[index]
        control.src, control.dst, control.channel, control.pair = lane.port, given.dst, given.channel, given.pair


@inlined
def share_sent(state: State, flow: Record, elapsed: float, since_routed: bool) -> float:
    """Return the share of its bytes that a flow has sent by `elapsed` after its last update."""
    sent = size = 0.0
    for sender in state.senders[flow.first_sender : flow.first_sender + flow.senders]:
        sent += _bytes_sent(sender, elapsed) - (sender.sent_before_reroute if since_routed else 0)
        size += sender.bytes
    return sent / size


@inlined
def _bytes_sent(sender: Record, elapsed: float) -> float:
    return sender.bytes - max(sender.left - sender.progress * elapsed, 0)


@not_inlined
def count_hop_bytes(state: State, flow: Record, elapsed: float, which: int) -> None:
    """Set each hop's `weight` to the bytes of some kind that cross it, at `elapsed` after the flow's last update."""
    hops = state.hops[flow.first_hop : flow.first_hop + flow.hops]
    for hop in hops:
        hop.weight = 0
    for place in range(flow.senders):
        sender = state.senders[flow.first_sender + place]
        hops[place].weight = (
            sender.bytes if which == ALL_BYTES else max(_bytes_sent(sender, elapsed) - sender.sent_before_reroute, 0)
        )
    for hop in hops:
        if which == BYTES_PASSED and (hop.queue or hop.next_queue):
            done = min((flow.updated + elapsed - flow.swept) / state.lanes[hop.lane].queue_step, 1)
            hop.weight = max(hop.weight - hop.queue - (hop.next_queue - hop.queue) * done, 0)
        turns, carried = state.turns[hop.first_turn : hop.first_turn + hop.turns], 0.0
        lately = hop.arrivals * (state.status[0].clock - flow.swept)
        if hop.is_choice:
            for turn in turns:
                carried += turn.carried + turn.share * turn.passing * lately
        for turn in turns:
            share = (turn.carried + turn.share * turn.passing * lately) / carried if carried > 0 else turn.share
            state.hops[turn.next].weight += hop.weight * share


@inlined
def catch_up(state: State, flow: Record) -> None:
    """Bring what a flow's senders have left up to now."""
    now = state.status[0].clock
    if flow.is_fresh or flow.updated == now:
        return
    for sender in state.senders[flow.first_sender : flow.first_sender + flow.senders]:
        sent = sender.progress * (now - flow.updated)
        if sender.drained == math.inf and sent >= sender.left:
            sender.drained, flow.is_draining = flow.updated + sender.left / max(sender.progress, 1e-300), True
        sender.left = 0.0 if sender.drained <= now else max(sender.left - sent, 0)
    flow.updated = now


@not_inlined
def wake(state: State, index: int) -> None:
    """Make sweeps visit a flow."""
    flow, status = state.flows[index], state.status[0]
    flow.needs_sweep = True
    if status.clock < flow.rests_until and status.may_rest:
        if flow.waking > flow.rests_until:
            flow.is_plain, flow.waking, flow.version = False, flow.rests_until, new_stamp(state)
            push_event(state, flow.waking, flow.version, index, 0)
    elif not flow.is_awake:
        flow.rests_until, flow.has_slept = 0, True
        catch_up(state, flow)
        flow.is_awake, flow.version, state.awake[status.awake] = True, 0, index
        flow.rate_change = max(flow.rate_change, _CHANGE_ON_WAKING)
        status.awake += 1


@not_inlined
def wake_lane(state: State, lane: Record) -> None:
    """Wake the flows that sleep on a lane."""
    if not (lane.has_sleepers or (lane.has_resting and not state.status[0].may_rest)):
        return
    index, lane.has_sleepers, lane.has_resting = lane.first + 0, False, False
    while index != NONE:
        flow = state.senders[index].flow + 0 if lane.is_nic else state.hops[index].flow + 0
        if not state.flows[flow].is_awake:
            wake(state, flow)
            lane.has_resting |= not state.flows[flow].is_awake
        index = state.senders[index].next + 0 if lane.is_nic else state.hops[index].next + 0


@inlined
def count_up_to_now(lane: Record, now: int) -> None:
    """Bring a lane's queue, buffer and counters up to now."""
    elapsed, lane.updated = float(now - lane.updated), now
    lane.departed += lane.rate * elapsed
    lane.done = 1.0
    if lane.is_congested:
        lane.done = min(elapsed / lane.queue_step, 1)
        lane.queue += (lane.next_queue - lane.queue) * lane.done
        lane.queue_area += lane.next_queue * elapsed
        lane.stalled_time += lane.stall * elapsed
        lane.marks += lane.mark_chance * lane.rate * elapsed
        lane.trims += lane.trimming * elapsed
        lane.pauses += lane.pausing * elapsed
    if lane.onward > 0 or lane.held > 0:
        wait = onward_wait(lane)
        lane.held = (lane.held + lane.rate * elapsed) * wait / max(wait + elapsed, 1e-300)


@inlined
def onward_wait(lane: Record) -> float:
    """Return the mean time for which a lane's traffic waits in the next switch."""
    return max(lane.onward, 0) / lane.outflow if lane.outflow > 1e-9 * lane.link_rate else 0.0


@not_inlined
def leave_lanes(state: State, index: int) -> None:
    """Take a flow off its lanes, and count the bytes that it has sent. Its senders must be up to date."""
    flow, status = state.flows[index], state.status[0]
    for hop in state.hops[flow.first_hop : flow.first_hop + flow.hops * (not flow.is_awake)]:
        load(state.lanes, hop.lane)
    count_hop_bytes(state, flow, 0.0, BYTES_SENT)
    state.payload_sent[flow.account] += flow.payload * share_sent(state, flow, 0.0, True)
    for place in range(flow.hops):
        hop = state.hops[flow.first_hop + place]
        if hop.lane == JUNCTION:
            continue
        lane = state.lanes[hop.lane]
        lane.bytes += hop.weight
        matters = lane.is_nic or lane.is_congested or lane.reverse != NONE or state.lanes[lane.link].sibling != NONE
        if place < flow.senders:
            _leave_lane(lane, state.senders, flow.first_sender + place)
            lane.connections -= state.senders[flow.first_sender + place].connections
            nic = state.lanes[lane.link]
            nic.busy_time, nic.busy_until = (
                nic.busy_time + status.clock - max(nic.busy_until, flow.started),
                status.clock,
            )
        else:
            _leave_lane(lane, state.hops, flow.first_hop + place)
            lane.arrivals -= hop.arrivals
        lane.onward, lane.outflow = lane.onward - hop.onward, lane.outflow - hop.rate
        if not lane.is_congested:
            lane.rate -= hop.rate
        if lane.first == NONE:
            count_up_to_now(lane, status.clock)
            state.free_pool[lane.far_switch] += lane.pooled
            lane.pooled = 0
            _empty(lane)
        if matters and not lane.is_vacated:
            lane.is_vacated, state.vacated[status.vacated] = True, hop.lane
            status.vacated += 1
    free_block(state.blocks[HOPS], state.hops, flow.first_hop + 0, flow.hops + 0)
    free_block(state.blocks[TURNS], state.turns, flow.first_turn + 0, flow.turns + 0)
    status.hops -= flow.hops
    flow.is_on_lanes = False
