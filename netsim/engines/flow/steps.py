"""When sweeps are taken, and how long a time each stands for.

A step is a small share of the lives of the flows that are awake, and smaller still while their rates change. So the
number of steps does not grow with the bytes.
"""

import math

from netsim.engines.flow.state import BY_RATE, State
from netsim.support.compiled import Record, inlined, not_inlined
from netsim.support.units import MAX_TIME

# These are shares of a flow's life. They trade time for accuracy, and smaller ones change results by less than 1%.
_STEP_WHILE_CHANGING = 0.003  # the step while its rates change by their whole size
_LONGEST_STEP = 0.04
_LONGEST_DELAY = 0.01  # of a sweep, after the flow has started or ended
_LONGEST_ALLOWED_STEP = 0.25  # this bounds the three above, when they are multiplied by the flow's error allowance
_LONGER_UNDER_DCQCN = 4  # under DCQCN the queues keep true time, so a change of rates adds less error

# A program's flow may have more error than others: this much more for each second in which its NIC is idle, for
# each second in which the NIC sends.
_IDLE_ALLOWANCE, _LARGEST_ALLOWANCE = 2, 200
_CHEAP_SWEEP, _COSTLY_SWEEP = 64, 1000  # in hops: after the first no change waits, and after the second all do
# Where steps cost little they are shorter while rates change, down to this share. That is outside programs, in sweeps
# of fewer hops than this, and until all sweeps together have had so many.
_FINEST, _LARGE_SWEEP, _LONG_RUN = 0.01, 10_000, 30_000_000
_FAR_SHORTER = 8  # a step is cut short if it should have been this many times shorter
_CONTROL_STEPS_IN_A_LIFE = 4096  # an older flow takes longer steps than DCQCN allows
_LARGEST_ALLOWANCE_UNDER_DCQCN = 2  # DCQCN's longest step is multiplied by no more than this


@inlined
def error_allowance_at(state: State, link: int, account: int, life: float) -> float:
    """Return how many times the usual error a flow may have that leaves by a NIC's link and lasts so long.

    The less of its time a program spends on sending, the less an error in a transfer changes the program's time.
    """
    if not state.is_program[account]:
        return 1.0
    elapsed = max(state.status[0].clock - state.job_starts[account // len(state.classes)], 0)
    busy_share = (state.lanes[link].busy_time + life + 1) / (elapsed + life + 1)
    return min(1 + _IDLE_ALLOWANCE * max(1 / busy_share - 1, 0), _LARGEST_ALLOWANCE)


@inlined
def life_of(state: State, flow: Record) -> float:
    """Return how long a flow has lasted, or will at least."""
    return max(state.status[0].clock - flow.started, flow.ideal)


@inlined
def longest_delay(life: float, error_allowance: float) -> float:
    """Return how long a change of a flow may wait for a sweep."""
    return life * min(_LONGEST_DELAY * error_allowance, _LONGEST_ALLOWED_STEP)


@inlined
def request_sweep(state: State, life: float, error_allowance: float) -> None:
    """Have a sweep soon, for a flow that lasts so long. It waits for other changes if the last sweep was costly."""
    status, settings = state.status[0], state.settings[0]
    wait = longest_delay(life, error_allowance) * min(
        error_allowance * max(status.work - _CHEAP_SWEEP, 0) / _COSTLY_SWEEP, 1
    )
    if status.was_congested:
        wait = max(wait, settings.shortest_step)
    status.next_sweep = min(status.next_sweep, max(status.clock, status.last_sweep + int(min(wait, MAX_TIME))))


@inlined
def _longest_step(state: State, flow: Record) -> float:
    return life_of(state, flow) * min(_LONGEST_STEP * flow.error_allowance, _LONGEST_ALLOWED_STEP)


@inlined
def _dcqcn_factor(state: State) -> int:
    return _LONGER_UNDER_DCQCN if state.settings[0].control == BY_RATE else 1


@inlined
def _steps_per_ps(state: State, flow: Record) -> float:
    """Return the steps in a picosecond that keep the error of a flow's changing rates small."""
    return min(flow.rate_change, 1) / (
        _STEP_WHILE_CHANGING * _dcqcn_factor(state) * life_of(state, flow) * flow.error_allowance
    )


@inlined
def own_step(state: State, flow: Record) -> float:
    """Return the step that a flow would take if no other were awake."""
    return min(_longest_step(state, flow), 1 / max(_steps_per_ps(state, flow), 1e-300))


@not_inlined
def _step_for_all(state: State) -> float:
    """Return the step that suits all flows that are awake."""
    status, settings = state.status[0], state.settings[0]
    longest, until_drained, delay, steps_per_ps, hops, status.may_rest = math.inf, math.inf, math.inf, 1e-300, 0, True
    for index in state.awake[: status.awake]:
        flow = state.flows[index]
        longest, hops = min(longest, _longest_step(state, flow)), hops + flow.hops
        # A steady load that rested would keep its rates, and starve the short flows that are there to measure it.
        status.may_rest &= state.is_program[flow.account] and not state.streams[flow.stream].duration
        hops += _LARGE_SWEEP * state.is_program[flow.account]
        if not flow.is_ending:
            steps_per_ps, delay = (
                steps_per_ps + _steps_per_ps(state, flow),
                min(delay, longest_delay(life_of(state, flow), flow.error_allowance)),
            )
            until_drained = min(until_drained, math.inf if flow.is_fresh else flow.drains_at - status.clock)
    # A step ends where a flow drains, unless that is very soon.
    fineness = min(max(hops / _LARGE_SWEEP, status.all_work / _LONG_RUN, _FINEST), 1)
    delay *= _dcqcn_factor(state)
    step = min(status.awake / steps_per_ps, max(until_drained, delay))
    finer = min(fineness * status.awake / steps_per_ps, max(until_drained, fineness * delay))
    return max(min(max(finer, min(step, settings.true_step)), longest), settings.shortest_step)


@inlined
def choose_step(state: State) -> None:
    """Set the `step` of this sweep, and the part of it by which congestion control moves."""
    status, settings = state.status[0], state.settings[0]
    step, control_step = _step_for_all(state), settings.longest_control_step
    if settings.control == BY_RATE:
        youngest, error_allowance = math.inf, float(_LARGEST_ALLOWANCE_UNDER_DCQCN)
        for index in state.awake[: status.awake]:
            flow = state.flows[index]
            youngest, error_allowance = (
                min(youngest, status.clock - flow.started),
                min(error_allowance, flow.error_allowance),
            )
        control_step *= error_allowance
        step, status.may_rest = min(step, max(control_step, youngest / _CONTROL_STEPS_IN_A_LIFE)), False
    status.step = math.ceil(min(step, MAX_TIME))
    status.control_step = min(status.step, control_step)


@inlined
def schedule_next_sweep(state: State) -> None:
    """Have a sweep at the end of the step, or much sooner if this sweep has found far more change than was expected."""
    status, may_rest = state.status[0], state.status[0].may_rest
    step = _step_for_all(state)
    step, status.may_rest = step if _FAR_SHORTER * step < status.step else status.step, may_rest and status.may_rest
    status.next_sweep = min(status.clock + math.ceil(step), MAX_TIME + 1)
