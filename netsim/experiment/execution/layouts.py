"""`parallel: auto`: simulates the layouts that are estimated to be the fastest, and keeps the fastest of those.

Each simulation shows how far the estimates are off on this network, for each kind of traffic. That corrects the
estimates of the layouts that are still to be tried.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from netsim.experiment.execution.engines import effort_of, rough_seconds
from netsim.experiment.execution.settling import with_value
from netsim.experiment.results.run import RunResult
from netsim.experiment.spec.run import RunSpec
from netsim.network.engine import engines_for
from netsim.support.errors import RunError
from netsim.support.units import PS_PER_S
from netsim.support.watch import peek

Simulate = Callable[[RunSpec], RunResult]
_FEWEST_TRIED, _MOST_TRIED, _MOST_SKIPPED = 3, 16, 60
_BUDGET_S = 60  # of rough CPU time, after which no more than the fewest are tried
# A layout is tried if this share of its estimate is below the best time so far: at first, and with the budget spent.
_FIRST_HOPE, _LAST_HOPE = 0.6, 1.0
_OF_A_FAMILY = 2  # the most that are tried of layouts that differ only in micro-batch, chunks and recomputation
_MOST_FACTOR = 30
_NOTABLE = 0.02  # of a step; an exposed time below this share says nothing about the network


class _Trial(NamedTuple):
    workload: Any
    result: RunResult

    @property
    def time(self) -> float:
        return self.result.metrics["step_time_s"]


def with_fastest_layouts(spec: RunSpec, simulate: Simulate) -> RunResult:
    """Simulate a run, after choosing each layout that it leaves to netsim. A job's is chosen as if it ran alone."""
    jobs = vars(spec.workload).get("jobs")
    workloads = [job.workload for job in jobs] if jobs else [spec.workload]
    found, searched = dict[int, list[_Trial]](), dict[str, list[_Trial]]()
    for number, workload in enumerate(workloads):
        if _is_auto(workload):
            if (key := workload.model_dump_json()) not in searched:
                searched[key] = _search(spec, workload, simulate)
            found[number] = searched[key]
    if not found:
        return simulate(spec)
    from netsim.workload.training.estimates import in_words

    for number, trials in found.items():
        spec = with_value(spec, ["workload", *(["jobs", str(number), "workload"] if jobs else [])], trials[0].workload)
    is_done = not jobs and spec == _trial_spec(spec, spec.workload)
    result = found[0][0].result if is_done else simulate(spec)
    rows = [
        (
            number,
            in_words(each.result.settings["workload"]).encode(),
            each.time,
            each.result.metrics["gpu_memory_bytes"],
        )
        for number, trials in found.items()
        for each in trials
    ]
    names = [f"{name}_layout" for name in spec.workload.job_names()] or ["layout"]
    chosen = {names[number]: in_words(trials[0].result.settings["workload"]) for number, trials in found.items()}
    table = np.rec.fromrecords(rows, names="job,layout,step_time_s,gpu_memory_bytes")  # type: ignore[call-overload]
    return replace(result, metrics=result.metrics | chosen, tables=result.tables | {"layouts": table})


def _is_auto(workload: Any) -> bool:
    return workload.kind == "training" and bool(peek(workload.parallel, "layout"))


def _trial_spec(spec: RunSpec, workload: Any) -> RunSpec:
    alone = spec.model_copy(
        update={
            "workload": workload,
            "sample_interval": None,
            "milestones": None if spec.milestones else spec.milestones,
        }
    )
    return alone.model_copy(update={"engine": "flow"}) if "flow" in engines_for(alone.needs_of_engine()) else alone


def _search(spec: RunSpec, workload: Any, simulate: Simulate) -> list[_Trial]:
    """Return the layouts that were simulated, from the fastest."""
    waiting, trials, families = workload.estimates(spec.topology), list[_Trial](), list[tuple]()
    factors: dict[str, float] = {}
    cost, skipped = 0.0, 0
    while waiting and len(trials) < _MOST_TRIED and skipped < _MOST_SKIPPED:
        estimate = waiting.pop(min(range(len(waiting)), key=lambda index: waiting[index].time(factors)))
        hope = np.interp(cost, [0, _BUDGET_S], [_FIRST_HOPE, _LAST_HOPE])
        is_hopeless = trials and hope * estimate.time(factors) / PS_PER_S > trials[0].time
        if len(trials) >= _FEWEST_TRIED and (cost > _BUDGET_S or is_hopeless):
            break
        if not (own := workload.with_layout(estimate, spec.topology, spec.seed)):
            skipped += 1
            continue
        trial = _trial_spec(spec, own)
        try:
            result = simulate(trial)
        except RunError as error:
            result = RunResult({}, {}, str(error))
        if result.error:
            skipped += _MOST_SKIPPED // _FEWEST_TRIED
            continue
        trials = sorted([*trials, _Trial(own, result)], key=lambda each: each.time)
        cost += rough_seconds(trial, effort_of(trial, own.prepare(spec.topology, spec.seed)))
        families.append(estimate.family)
        if families.count(estimate.family) >= _OF_A_FAMILY:
            waiting = [each for each in waiting if each.family != estimate.family]
        for name, time in estimate.exposed.items():
            found, expected = result.metrics.get(f"exposed_{name}_s") or 0, time / PS_PER_S
            if expected and max(found, expected) > _NOTABLE * result.metrics["step_time_s"]:
                factor = float(np.clip(found / expected, 1 / _MOST_FACTOR, _MOST_FACTOR))
                kind = estimate.kind_of(name)
                factors[kind] = (factors.get(kind, factor) * factor) ** 0.5
    if not trials:  # these raise the errors that say why
        own = workload.likely_fastest(spec.topology, spec.seed)
        if (result := simulate(_trial_spec(spec, own))).error:
            raise RunError(result.error)
        trials.append(_Trial(own, result))
    return trials
