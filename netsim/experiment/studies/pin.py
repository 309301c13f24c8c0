"""Scales compute so that a training step, or a token in serving, takes as long as was measured."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netsim.experiment.execution.plan import make_plan
from netsim.experiment.execution.simulate import simulate
from netsim.experiment.spec.run import RunSpec
from netsim.support.errors import InputError, RunError, located
from netsim.support.progress import task
from netsim.support.units import TIME, seconds
from netsim.workload.serving.spec import ServingSpec
from netsim.workload.training.spec import TrainingSpec

_CLOSE_ENOUGH, _MOST_TRIALS = 5e-4, 12
_LEAST_SCALE, _MOST_SCALE = 0.1, 10


def pinned_software(experiment: Mapping[str, Any] | str | Path, step_time: str) -> dict[str, Any]:
    """Return the `software` with which an experiment's one training step, or its mean token, takes `step_time`.

    Raises InputError if the experiment is something else, or if no plausible compute gives that time.
    """
    with located("step time"):
        wanted = seconds(TIME.parse(step_time))
    plan = make_plan(experiment)
    runs = plan.runs
    if len(plan.rows) != 1 or not isinstance(runs[0].spec.workload, TrainingSpec | ServingSpec):
        raise InputError(
            "the experiment must be the one run that was measured: a `training` or `serving` workload, with no sweep"
        )
    spec, software = runs[0].spec, runs[0].spec.workload.software
    what = "a token" if isinstance(spec.workload, ServingSpec) else "the step"
    scale, last = software.scale, None
    with task("pinning the step"):
        for _ in range(_MOST_TRIALS):
            found, ideal = _times(spec, scale)
            if abs(found - wanted) <= _CLOSE_ENOUGH * wanted:
                return software.model_dump(mode="json", exclude_defaults=True) | {"scale": round(scale, 5)}
            # Until two trials give a slope, assume that the step grows as it does on an ideal network.
            slope = (found - last[1]) / (scale - last[0]) if last and found != last[1] else ideal / scale
            last, scale = (
                (scale, found),
                min(max(scale + (wanted - found) / max(slope, 1e-12), _LEAST_SCALE), _MOST_SCALE),
            )
            if scale == last[0]:
                raise InputError(
                    f"{what} takes {found:.4g} s even with its compute scaled by {scale:g}, and not {wanted:.4g} s; "
                    "check that the experiment describes the run that was measured"
                )
    raise RunError(f"the time of {what} did not settle on {wanted:.4g} s in {_MOST_TRIALS} trials; try `engine: flow`")


def _times(spec: RunSpec, scale: float) -> tuple[float, float]:
    """Return the time with compute scaled by `scale`, and about what it would be on an ideal network."""
    assert isinstance(spec.workload, TrainingSpec | ServingSpec)
    software = spec.workload.software.model_copy(update={"scale": scale})
    result = simulate(spec.model_copy(update={"workload": spec.workload.model_copy(update={"software": software})}))
    if result.error:
        raise RunError(result.error)
    if isinstance(spec.workload, TrainingSpec):
        return result.metrics["step_time_s"], result.metrics["ideal_network_time_s"]
    if (per_token := result.metrics["per_token_mean_s"]) is None:
        raise InputError("workload.requests: each has one output token, so there is no time between tokens to pin")
    return per_token, per_token * (1 - result.metrics["per_token_network_share"])
