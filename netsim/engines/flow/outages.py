"""Flows that meet a failed link. Such a flow loses packets, so it stops until its sender sends them again."""

from netsim.engines.flow.flows import ALL_BYTES, count_hop_bytes, leave_lanes
from netsim.engines.flow.state import JUNCTION, State, new_stamp
from netsim.engines.pools import push_event
from netsim.network.transport.rules import timeout_after
from netsim.support.compiled import Record, inlined, not_inlined
from netsim.support.units import MAX_TIME


@not_inlined
def crosses_failed_link(state: State, flow: Record) -> bool:
    """Tell whether a flow sends on a link that is down."""
    count_hop_bytes(state, flow, 0.0, ALL_BYTES)
    is_lost = False
    for hop in state.hops[flow.first_hop : flow.first_hop + flow.hops]:
        is_lost |= hop.lane != JUNCTION and hop.weight > 0 and state.lanes[hop.lane].is_down
    return is_lost


@inlined
def sending_time(state: State, flow: Record) -> float:
    """Return how long a flow goes on sending into a failed link, at its last rates or its shares of its NICs."""
    longest = 0.0
    for sender in state.senders[flow.first_sender : flow.first_sender + flow.senders]:
        lane, left = state.lanes[sender.lane], sender.left
        if flow.is_ring:  # which stops once the loss has gone all round it
            left = min(left, sender.bytes * state.streams[flow.stream].parts / state.streams[flow.stream].count)
        share = lane.link_rate * sender.connections / lane.connections
        longest = max(longest, left / (sender.rate if sender.rate > 0 else share))
    return longest


@not_inlined
def hold(state: State, index: int, sending: float) -> None:
    """Take a flow off its lanes, and make it wait until its sender learns of the loss.

    That takes a timeout, unless the sender is still `sending` when the path heals, so that a gap is seen.
    """
    flow, outage, now = state.flows[index], state.outage[0], state.status[0].clock
    leave_lanes(state, index)
    flow.is_held, flow.version = True, new_stamp(state)
    retry = min(now + timeout_after(flow.timeouts, outage.timeout, outage.longest_timeout), MAX_TIME + 1)
    if outage.gap_is_loss and outage.healed_at < min(now + sending, retry):
        retry = outage.healed_at
    else:
        flow.timeouts, outage.has_timed_out = flow.timeouts + 1, True
    if flow.timeouts > outage.retries:
        outage.gave_up, state.status[0].free_capacity = index, 0
    push_event(state, retry, flow.version, index, 0)


@inlined
def hold_lost_flows(state: State) -> None:
    """Hold the starting flows that cross a failed link."""
    starting = state.starting[: state.status[0].starting]
    for stream in starting:  # before any leaves its lanes, which would raise the others' shares
        flow = state.flows[state.progress[stream].flow]
        flow.drains_at = state.status[0].clock + sending_time(state, flow)
    for stream in starting:
        index = state.progress[stream].flow + 0
        if crosses_failed_link(state, state.flows[index]):
            hold(state, index, state.flows[index].drains_at - state.status[0].clock)
