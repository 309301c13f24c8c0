"""Adaptive routing: a switch moves traffic to the ports with less backlog, until all that it uses have the same.

UGAL counts a detour's backlog twice, and adds a threshold. The method is a scaled gradient projection, as in Bertsekas,
Gafni and Gallager (IEEE Transactions on Communications, 1984).
"""

from netsim.engines.flow.lanes import stable_step
from netsim.engines.flow.state import State
from netsim.routing.tables import NO_COLUMN
from netsim.support.compiled import Record, inlined, not_inlined

_GAIN = 0.35
_SEED = 0.1  # an unused port is treated as if it had this share of its traffic on idle links
_IDLE_SLOPE = 0.1  # of two detours without a queue, the one with more spare capacity is slightly preferred


@inlined
def _cost(state: State, turn: Record) -> float:
    hop, settings = state.hops[turn.next], state.settings[0]
    lane = state.lanes[hop.lane]
    backlog = min(lane.backlog, settings.deepest_backlog)
    if turn.is_detour:
        return state.routes.threshold + (2 * backlog if backlog > 0 else _IDLE_SLOPE * backlog)
    if lane.stall and state.routes.may_detour:
        # A spine does not detour while its port waits for credit, since the congestion then lies beyond.
        nodes = state.routes.tables.nodes
        if nodes[state.switch_of_port[lane.port]].column == NO_COLUMN:
            return min(backlog, 0.0)
    return backlog + (hop.delay - hop.wait if settings.sees_whole_path else 0)


@inlined
def _response(state: State, turn: Record) -> float:
    """Return about how much of a junction's traffic must move to change a port's backlog by a picosecond."""
    lane = state.lanes[state.hops[turn.next].lane]
    share = (turn.share + _SEED * turn.idle_share) / (max(lane.arrivals, lane.rate) / lane.link_rate + _SEED)
    return _GAIN * share / (stable_step(state, lane, lane.wait) * (2 if turn.is_detour else 1))


@not_inlined
def adapt(state: State, flow: Record, hop: Record, lately: float) -> None:
    """Take a step at a junction whose shares follow the queues. It has passed on `lately` bytes since its last."""
    turns, is_busy = state.turns[hop.first_turn : hop.first_turn + hop.turns], False
    for turn in turns:
        turn.carried += turn.share * turn.passing * lately
        if turn.share > 0:
            following = state.hops[turn.next]
            is_busy |= turn.is_detour or state.lanes[following.lane].is_congested
            is_busy |= state.settings[0].sees_whole_path and following.delay > 0
    if not is_busy:
        return
    level = weight = 0.0
    for turn in turns:
        if turn.share > 0:
            level, weight = level + _response(state, turn) * _cost(state, turn), weight + _response(state, turn)
    mean = level / weight
    for turn in turns:
        if turn.share == 0 and _cost(state, turn) < mean:
            level, weight = level + _response(state, turn) * _cost(state, turn), weight + _response(state, turn)
    mean, whole, moved = level / weight, 0.0, 0.0
    for turn in turns:
        share = turn.share + _response(state, turn) * (mean - _cost(state, turn))
        share = max(share, turn.share / 2 if turn.share > _SEED * _SEED * turn.idle_share else 0)
        turn.share, whole, moved = share, whole + share, moved + abs(share - turn.share)
    for turn in turns:
        turn.share /= whole
    flow.is_queued, flow.rate_change = True, max(flow.rate_change, moved / 2)
