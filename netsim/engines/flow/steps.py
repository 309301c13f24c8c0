"""When sweeps are taken, and how long a time each stands for.

A step is a small share of the lives of the flows that are awake, and smaller still while their rates change. So the
number of steps does not grow with the bytes.
"""

import math

from netsim.engines.flow.state import BY_RATE, State
from netsim.support.compiled import Record, inlined, not_inlined
from netsim.support.units import MAX_TIME

# These are shares of a flow's life. They trade time for accuracy, and smaller ones change results by less than 1%.
_STEP_IN_UNREST = 0.003  # the step while its rates change by their whole size
_LONGEST_STEP = 0.04
_LONGEST_DELAY = 0.01  # of a sweep, after the flow has started or ended
_LONGEST_ROUGH_STEP = 0.25  # this bounds the three above, when they are multiplied by the flow's roughness
_LEEWAY_IN_TRUE_TIME = 4  # under DCQCN the queues keep true time, so a change of rates adds less error

_BUSY_SHARE, _ROUGHEST = (
    0.5,
    50,
)  # a program's flows are rougher if their NICs send for less than this share of the time
_CHEAP_SWEEP, _COSTLY_SWEEP = 64, 1000  # in hops: after the first no change waits, and after the second all do
# Outside programs, a sweep of fewer hops than this takes shorter steps while rates change, down to this share.
_LARGE_SWEEP, _FINEST = 10_000, 0.01
_SURPRISE = 8  # a step is cut short if it should have been this many times shorter
_CONTROL_STEPS_IN_A_LIFE = 4096  # an older flow takes longer steps than DCQCN allows
_ROUGHEST_CONTROL = 2  # DCQCN's longest step is multiplied by no more than this


@inlined
def roughness_at(state: State, link: int, account: int, life: float) -> float:
    """Return how many times the usual error a flow may have that leaves by a NIC's link and lasts so long.

    The less of its time a program spends on sending, the less an error in a transfer changes the program's time.
    """
    if not state.is_program[account]:
        return 1.0
    busy_share = (state.lanes[link].busy_time + life + 1) / (state.status[0].clock + life + 1)
    return min(max(_BUSY_SHARE / busy_share, 1), _ROUGHEST)


@inlined
def life_of(state: State, flow: Record) -> float:
    """Return how long a flow has lasted, or will at least."""
    return max(state.status[0].clock - flow.started, flow.ideal)


@inlined
def longest_delay(life: float, roughness: float) -> float:
    """Return how long a change of a flow may wait for a sweep."""
    return life * min(_LONGEST_DELAY * roughness, _LONGEST_ROUGH_STEP)


@inlined
def request_sweep(state: State, life: float, roughness: float) -> None:
    """Have a sweep soon, for a flow that lasts so long. It waits for other changes if the last sweep was costly."""
    status, settings = state.status[0], state.settings[0]
    wait = longest_delay(life, roughness) * min(roughness * max(status.work - _CHEAP_SWEEP, 0) / _COSTLY_SWEEP, 1)
    if status.was_congested:
        wait = max(wait, settings.shortest_step)
    status.next_sweep = min(status.next_sweep, max(status.clock, status.last_sweep + int(min(wait, MAX_TIME))))


@inlined
def _longest_step(state: State, flow: Record) -> float:
    return life_of(state, flow) * min(_LONGEST_STEP * flow.roughness, _LONGEST_ROUGH_STEP)


@inlined
def _leeway(state: State) -> int:
    return _LEEWAY_IN_TRUE_TIME if state.settings[0].control == BY_RATE else 1


@inlined
def _haste(state: State, flow: Record) -> float:
    """Return the steps in a picosecond that keep the error of a flow's changing rates small."""
    return min(flow.unrest, 1) / (_STEP_IN_UNREST * _leeway(state) * life_of(state, flow) * flow.roughness)


@inlined
def own_step(state: State, flow: Record) -> float:
    """Return the step that a flow would take if no other were awake."""
    return min(_longest_step(state, flow), 1 / max(_haste(state, flow), 1e-300))


@not_inlined
def _step_for_all(state: State) -> float:
    """Return the step that suits all flows that are awake."""
    status, settings = state.status[0], state.settings[0]
    longest, until_drained, delay, haste, hops, status.may_rest = math.inf, math.inf, math.inf, 1e-300, 0, True
    for index in state.awake[: status.awake]:
        flow = state.flows[index]
        longest, hops = min(longest, _longest_step(state, flow)), hops + flow.hops
        status.may_rest &= state.is_program[flow.account]
        if not flow.is_ending:
            haste, delay = haste + _haste(state, flow), min(delay, longest_delay(life_of(state, flow), flow.roughness))
            until_drained = min(until_drained, math.inf if flow.is_fresh else flow.drains_at - status.clock)
    # A step ends where a flow drains, unless that is very soon.
    fineness = 1.0 if status.may_rest else min(max(hops / _LARGE_SWEEP, _FINEST), 1)
    delay *= _leeway(state)
    step = min(status.awake / haste, max(until_drained, delay))
    finer = min(fineness * status.awake / haste, max(until_drained, fineness * delay))
    return max(min(max(finer, min(step, settings.true_step)), longest), settings.shortest_step)


@inlined
def choose_step(state: State) -> None:
    """Set the `step` of this sweep, and the part of it by which congestion control moves."""
    status, settings = state.status[0], state.settings[0]
    step, control_step = _step_for_all(state), settings.longest_control_step
    if settings.control == BY_RATE:
        youngest, roughness = math.inf, float(_ROUGHEST_CONTROL)
        for index in state.awake[: status.awake]:
            flow = state.flows[index]
            youngest, roughness = min(youngest, status.clock - flow.started), min(roughness, flow.roughness)
        control_step *= roughness
        step, status.may_rest = min(step, max(control_step, youngest / _CONTROL_STEPS_IN_A_LIFE)), False
    status.step = math.ceil(min(step, MAX_TIME))
    status.control_step = min(status.step, control_step)


@inlined
def schedule_next_sweep(state: State) -> None:
    """Have a sweep at the end of the step, or much sooner if this sweep has found far more change than was expected."""
    status, may_rest = state.status[0], state.status[0].may_rest
    step = _step_for_all(state)
    step, status.may_rest = step if _SURPRISE * step < status.step else status.step, may_rest and status.may_rest
    status.next_sweep = min(status.clock + math.ceil(step), MAX_TIME + 1)
