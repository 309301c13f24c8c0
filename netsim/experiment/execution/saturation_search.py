"""`load: saturation`: finds the highest load at which synthetic traffic does not saturate the network.

The load that an overloaded network accepts is only a first guess. Traffic that avoids the bottleneck raises it above
the saturation load, and congestion that spreads lowers it. So trials step away from the guess, in steps that double,
until one load is carried and another is not. Bisection then closes the gap between the two.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from netsim.experiment.execution.settling import with_defaults, with_value
from netsim.experiment.results.run import RunResult
from netsim.experiment.spec.run import RunSpec
from netsim.network.model import time_on_link
from netsim.support.errors import RunError
from netsim.support.kernel_cache import clock_without_compiling
from netsim.support.watch import peek
from netsim.workload.base import LONGER

Simulate = Callable[[RunSpec], RunResult]
# A queue wanders by the root of the time, so an overload of a share p stands out after about 1 / p^2 packet times.
_PACKET_TIMES = 2
_LOWEST_LOAD = 1e-6
_ROUNDING = 1.001  # loads are rounded to four digits


def seeks_saturation(spec: RunSpec) -> bool:
    """Tell whether a run leaves its load for netsim to find."""
    return spec.workload.kind == "synthetic" and isinstance(peek(spec.workload, "load"), str)


def at_saturation(spec: RunSpec, simulate: Simulate) -> RunResult:
    """Return the run at the highest load that was carried, with that load as `saturation_load`."""
    workload: Any = spec.workload
    precision, started = workload.precision, clock_without_compiling()
    carried: dict[float, RunResult] = {}
    lowest_saturated, load, step = math.inf, 1.0, 1 + precision
    while True:
        result = _trial(spec, load, precision, simulate)
        if result.metrics["saturated"]:
            lowest_saturated = load
        else:
            carried[load] = result
        highest = max(carried, default=0)
        if highest == 1 or lowest_saturated <= highest * (1 + precision) * _ROUNDING:
            break
        if load == 1:
            load = result.metrics["accepted_load"] / math.sqrt(step)
        elif highest:
            load, step = min(highest * step, math.sqrt(highest * lowest_saturated)), step**2
        else:
            load, step = load / step, step**2
        if (load := float(f"{load:.4g}")) < _LOWEST_LOAD:
            raise RunError("the network is saturated at every load that was tried, so it has no saturation load")
    result = carried[highest]
    metrics = {"saturation_load": highest, **result.metrics, "wall_time_s": clock_without_compiling() - started}
    unused = {key: why for key, why in result.unused.items() if key != "workload.precision"}
    return replace(result, metrics=metrics, unused=unused)


def _trial(spec: RunSpec, load: float, precision: float, simulate: Simulate) -> RunResult:
    """Run at one load. If nearly all of it is accepted, a queue may have grown by chance, and a longer run decides."""
    spec = with_value(spec, ["workload", "load"], load)
    packet_time = time_on_link(spec.wire_size, spec.topology.access_link()[0])
    duration = math.ceil(_PACKET_TIMES / precision**2) * packet_time
    for length in (duration, LONGER * duration):
        result = simulate(with_defaults(spec, {"duration": length, "warmup": length // 2}))
        if result.error:
            raise RunError(f"at a load of {load:.3g}: {result.error}")
        is_unsure = result.metrics["saturated"] and result.metrics["accepted_load"] > (1 - precision) * load
        if not is_unsure or load == 1 or peek(spec.workload, "duration"):
            break
    return result
