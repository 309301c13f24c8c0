"""`load: saturation`: finds the highest load at which synthetic traffic does not saturate the network.

The load that an overloaded network accepts is only a first guess. Traffic that avoids the bottleneck raises it above
the saturation load, and congestion that spreads lowers it. So trials step away from the guess, in steps that double,
until one load is carried and another is not. Bisection then closes the gap between the two.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from netsim.experiment.execution.engines import Effort, effort_of
from netsim.experiment.execution.settling import with_defaults, with_value
from netsim.experiment.results.run import RunResult
from netsim.experiment.spec.run import RunSpec
from netsim.network.model import time_on_link
from netsim.support.errors import RunError
from netsim.support.kernel_cache import clock_without_compiling
from netsim.support.watch import peek
from netsim.workload.base import LONGER
from netsim.workload.synthetic.saturation import DURATION_PACKETS, SURE_FLIGHTS

Progress = Callable[[float], None]
# A queue wanders by the root of the time, so an overload of a share p stands out after about 1 / p^2 packet times.
_PACKET_TIMES = 2
_USUAL_TRIALS = 6  # for estimates of the time
_LOWEST_LOAD = 1e-6
_ROUNDING = 1.001  # loads are rounded to four digits


def effort_of_search(spec: RunSpec) -> Effort:
    """Estimate the effort of all a search's trials."""
    trial = _with_duration(spec, _trial_duration(spec))
    effort = effort_of(trial, trial.workload.prepare(trial.topology, trial.seed))
    return effort._replace(packets=_USUAL_TRIALS * effort.packets)


def _trial_duration(spec: RunSpec) -> int:
    packets = max(math.ceil(_PACKET_TIMES / peek(spec.workload, "precision") ** 2), DURATION_PACKETS)
    return packets * time_on_link(spec.wire_size, spec.topology.access_link()[0])


def _with_duration(spec: RunSpec, duration: int) -> RunSpec:
    return with_defaults(spec, {"duration": duration, "warmup": duration // 2})


def _without_latencies(result: RunResult, overloaded: RunResult) -> RunResult:
    """Blank what an overloaded run lacks. At the edge of saturation, latency depends on the length of the run."""
    metrics = {name: None if overloaded.metrics.get(name) is None else each for name, each in result.metrics.items()}
    return replace(
        result, metrics=metrics, tables=result.tables | {"latency_histogram": overloaded.tables["latency_histogram"]}
    )


@dataclass
class SaturationSearch:
    """A search for one run's saturation load. `flight` is the latency of a long route through the idle network."""

    spec: RunSpec
    flight: int
    simulate: Callable[[RunSpec, Progress], RunResult]
    on_progress: Progress
    trials_done: int = 0

    def run(self) -> RunResult:
        """Return the run at the highest load that was carried, with that load as `saturation_load`."""
        precision, started = peek(self.spec.workload, "precision"), clock_without_compiling()
        carried: dict[float, RunResult] = {}
        lowest_saturated, load, step = math.inf, 1.0, 1 + precision
        while True:
            result = self._trial(load, precision)
            if result.metrics["saturated"]:
                lowest_saturated, overloaded = load, result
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
        result = carried[highest] if highest == 1 else _without_latencies(carried[highest], overloaded)
        metrics = {"saturation_load": highest, **result.metrics, "wall_time_s": clock_without_compiling() - started}
        unused = {key: why for key, why in result.unused.items() if key != "workload.precision"}
        return replace(result, metrics=metrics, unused=unused)

    def _trial(self, load: float, precision: float) -> RunResult:
        """Run at one load. If nearly all is accepted, a queue may have grown by chance, and a longer run decides."""
        spec = with_value(self.spec, ["workload", "load"], load)
        duration = max(_trial_duration(spec), SURE_FLIGHTS * self.flight)
        for length in (duration, LONGER * duration):
            result = self.simulate(_with_duration(spec, length), self._note_progress)
            self.trials_done += 1
            if result.error:
                raise RunError(f"at a load of {load:.3g}: {result.error}")
            is_unsure = result.metrics["saturated"] and result.metrics["accepted_load"] > (1 - precision) * load
            if not is_unsure or load == 1 or peek(spec.workload, "duration"):
                break
        return result

    def _note_progress(self, share_of_trial: float) -> None:
        done = self.trials_done + share_of_trial
        self.on_progress(done / max(_USUAL_TRIALS, done + 1))
