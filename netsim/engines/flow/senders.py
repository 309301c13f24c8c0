"""The rates of the senders. A NIC shares its lane equally among its connections, and a ring or tree keeps one pace."""

from netsim.engines.flow.flows import count_up_to_now, wake
from netsim.engines.flow.lanes import ROUNDING, buffer_limit, disturb_neighbours, link_share, note_stall
from netsim.engines.flow.state import STILL, State, new_stamp
from netsim.engines.pools import NONE
from netsim.support.compiled import Record, inlined

_ROUNDS = 4  # in which NICs give what one paced flow leaves to the others
_PACE_AMONG_QUEUES = 0.05  # a flow that meets queues is swept again anyway, so a smaller change needs no further round


@inlined
def share_nics(state: State) -> None:
    """Set the `rate` of each sender that is awake. A flow that sleeps is woken if its rate should change."""
    status, first_stamp = state.status[0], state.status[0].stamp + 1
    for _ in range(_ROUNDS):
        for index in state.awake[: status.awake]:
            _set_wanted(state, state.flows[index])
        stamp, place, awake, has_rivals = new_stamp(state), 0, status.awake, False
        has_changed = False
        while place < status.awake:
            flow, place = state.flows[state.awake[place]], place + 1
            for sender in state.senders[flow.first_sender : flow.first_sender + flow.senders]:
                lane = state.lanes[sender.lane]
                if lane.stamp != stamp:
                    before, has_siblings = lane.rate, state.lanes[lane.link].sibling != NONE
                    _share_nic(state, lane, lane.stamp < first_stamp)
                    lane.stamp = stamp
                    has_rivals |= has_siblings or state.senders[lane.first].next != NONE
                    has_changed |= has_siblings and abs(lane.rate - before) > _PACE_AMONG_QUEUES * lane.rate
        has_changed |= status.awake > awake
        for index in state.awake[: status.awake]:
            flow = state.flows[index]
            if flow.is_paced:
                before, flow.pace = flow.pace, _pace(state, flow)
                has_changed |= (
                    abs(flow.pace - before) > (_PACE_AMONG_QUEUES if flow.is_queued else ROUNDING) * flow.pace
                )
        if not (has_changed and has_rivals):
            break
    for index in state.awake[: status.awake]:
        _set_rates(state, state.flows[index], has_changed and has_rivals)


@inlined
def _set_wanted(state: State, flow: Record) -> None:
    senders = state.senders[flow.first_sender : flow.first_sender + flow.senders]
    if flow.is_paced:
        share_left = 1e-30
        for sender in senders:
            share_left = max(share_left, sender.left / sender.bytes)
        for sender in senders:
            sender.quota = max(sender.left / share_left, 1e-30)
    for sender in senders:
        sender.wanted = min(sender.limit, flow.pace * sender.quota, sender.left / state.status[0].step)


@inlined
def _share_nic(state: State, lane: Record, is_first_round: bool) -> None:
    """Find what each sender of a NIC's lane can attain."""
    senders, step = state.senders, state.status[0].step
    wanted, connections, index = 0.0, 0.0, lane.first + 0
    while index != NONE:
        wanted += senders[index].wanted
        connections += senders[index].connections if senders[index].wanted > 0 else 0
        index = senders[index].next + 0
    if is_first_round:
        count_up_to_now(lane, state.status[0].clock)
        lane.is_moving = False
    limit, capacity_before = buffer_limit(state, lane), lane.capacity
    lane.arrivals, lane.limit, lane.queue_step = wanted, limit, step
    share = link_share(state, lane, True)
    lane.capacity = capacity = min(limit, share)
    lane.rate, equal_share = min(wanted, capacity), capacity / max(connections, 1)
    fair_share = _fair_share(state, lane, equal_share) if wanted > capacity else 0.0
    was_congested, lane.is_congested = lane.is_congested, limit < share and wanted > limit * (1 - STILL)
    note_stall(state, lane, lane.is_congested)
    tolerance = STILL if lane.is_congested or lane.reverse != NONE else ROUNDING
    if lane.is_congested or was_congested:
        lane.is_moving |= abs(capacity - capacity_before) > STILL * capacity
    index = lane.first + 0
    while index != NONE:
        sender, before = senders[index], senders[index].attainable
        attainable = fair_share * sender.connections if wanted > capacity else sender.wanted + capacity - wanted
        if sender.left <= min(attainable, sender.limit) * step:
            # It drains within the step, so it is given a mean rate. This is its rate while it lasts.
            attainable = min(sender.wanted, attainable) * capacity / max(lane.rate, 1e-300)
        attainable = min(max(attainable, equal_share * sender.connections), sender.limit)
        if not state.flows[sender.flow].is_awake and sender.left > 0:
            is_slowed = attainable < sender.rate * (1 - tolerance)
            if not (is_slowed or before <= sender.rate * (1 + tolerance) < attainable):
                index = sender.next + 0
                continue
            wake(state, sender.flow + 0)
        sender.attainable, index = attainable, sender.next + 0
    if abs(lane.rate - lane.announced_rate) > STILL * lane.rate:
        disturb_neighbours(state, lane)


@inlined
def _fair_share(state: State, lane: Record, level: float) -> float:
    """Return the rate of a connection that wants more than it gets. Others leave what they do not want."""
    while True:
        left, connections, index = lane.capacity, 0.0, lane.first + 0
        while index != NONE:
            sender = state.senders[index]
            is_content = sender.wanted <= level * sender.connections
            left -= sender.wanted if is_content else 0
            connections += 0 if is_content else sender.connections
            index = sender.next + 0
        if not connections or left <= level * connections * (1 + ROUNDING):
            return level
        level = left / connections


@inlined
def _pace(state: State, flow: Record) -> float:
    """Return the pace of a flow's slowest sender. In a ring, each step also waits for the step before."""
    slowest, sending, members = 0.0, 0.0, 0
    for sender in state.senders[flow.first_sender : flow.first_sender + flow.senders]:
        time = sender.quota / sender.attainable if sender.left > 0 else 0.0
        slowest = max(slowest, time)
        sending, members = sending + sender.messages * max(time, sender.sending), members + sender.messages
    if flow.is_ring:
        slowest = max(slowest, sending / members + (flow.steps - 1) * (flow.tail + flow.wait))
    return 1 / max(slowest, 1e-9)


@inlined
def _set_rates(state: State, flow: Record, is_unsettled: bool) -> None:
    """Set the rates that enter a flow's first hops. If the rounds did not settle, none rises above its last round's."""
    step, flow.rate_change = state.status[0].step, 1.0 if flow.is_fresh else 0.0
    flow.needs_sweep = is_unsettled and flow.is_paced
    for place in range(flow.senders):
        sender = state.senders[flow.first_sender + place]
        rate = min(sender.attainable, flow.pace * sender.quota, sender.left / step)
        rate = min(rate, sender.wanted) if is_unsettled else rate
        flow.rate_change = max(flow.rate_change, abs(rate - sender.rate) / max(rate, sender.rate, 1e-300))
        sender.rate = state.hops[flow.first_hop + place].arrivals = rate
        sender.wanted = min(sender.limit, flow.pace * sender.quota, sender.left / step)
