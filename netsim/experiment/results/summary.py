"""Folds the seeds of an experiment into means and confidence intervals.

This uses no pandas, which takes longer to import than a small run takes to finish.
"""

import math
from collections import defaultdict
from functools import cache
from typing import Any

from netsim.experiment.results.run import Record
from netsim.support.metrics import INTERVAL, describe


def is_missing(value: Any) -> bool:
    """Tell whether a run lacks a value."""
    return value is None or value != value


def summarise(records: list[Record], keys: list[str], awaits_rerun: list[bool]) -> list[Record]:
    """Return a record for each value of the `keys`, with the means over the runs that have that value.

    An interval is that over the seeds. With one seed, it is the run's own, if the run measured one.
    """
    others = [name for name in records[0] if name not in (*keys, "status") and not name.endswith(INTERVAL)]
    numbers = [name for name in others if _is_numeric(name, records)]
    texts = [name for name in others if name not in numbers]
    points: dict[tuple, list[tuple[Record, bool]]] = defaultdict(list)
    for record, is_old in zip(records, awaits_rerun, strict=True):
        points[tuple(record[key] for key in keys)].append((record, is_old))

    summary = []
    for values, runs in points.items():
        # A run that awaits its rerun is not averaged with runs that have had theirs.
        has_new = any(record["status"] == "ok" and not is_old for record, is_old in runs)
        seeds = [record | {"status": "pending"} if is_old and has_new else record for record, is_old in runs]
        finished = [seed for seed in seeds if seed["status"] == "ok"]
        status = next((seed["status"] for seed in seeds if seed["status"] != "ok"), "ok")
        point = dict(zip(keys, values, strict=True)) | {"status": status, "seeds": len(finished)}
        for name in texts:
            known = [seed[name] for seed in seeds if not is_missing(seed[name])]
            point[name] = None if not known else any(known) if name == "saturated" else known[0]
        figures = {name: _mean_and_interval(name, finished) for name in numbers}
        point |= {name: mean for name, (mean, _) in figures.items()}
        summary.append(point | {name + INTERVAL: interval for name, (_, interval) in figures.items()})
    return summary


def _is_numeric(name: str, records: list[Record]) -> bool:
    types = {type(record[name]) for record in records} - {type(None)}
    return not types & {bool, str, list, dict} if types else bool(describe(name).unit)


def _mean_and_interval(name: str, seeds: list[Record]) -> tuple[float, float]:
    """Return a metric's mean and the half-width of its 95% confidence interval. Both are NaN if a seed lacks it."""
    values, count = [seed[name] for seed in seeds], len(seeds)
    if not count or any(map(is_missing, values)):
        return math.nan, math.nan
    mean = math.fsum(values) / count
    if count == 1:
        own = seeds[0].get(name + INTERVAL)
        return mean, math.nan if own is None else own
    deviation = math.dist(values, [mean] * count) / math.sqrt(count - 1) if min(values) < max(values) else 0.0
    return mean, _students_t(count - 1) * deviation / math.sqrt(count)


@cache
def _students_t(degrees_of_freedom: int) -> float:
    from scipy import special

    return float(special.stdtrit(degrees_of_freedom, 0.975))
