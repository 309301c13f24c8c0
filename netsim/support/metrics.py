"""Each metric is declared once, with its unit and title. Tables, plots and the results file look it up here."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

Better = Literal["lower", "higher"]
Unit = Literal["", "s", "B", "B/s", "/s", "USD", "W"]
_SUBJECT = "{}"
INTERVAL = "_ci95"  # after a metric's name: the half-width of its 95% confidence interval


@dataclass(frozen=True)
class Metric:
    """A metric whose name starts with `{}` is a family, with a member for each job or class of links."""

    name: str
    unit: Unit
    title: str
    better: Better | None = None  # None for a figure that describes a run and does not judge it
    in_summary: bool = False
    plot: str | None = None  # the name of its standard plot
    only_with: str | None = None  # it is in the summary and plotted only where the runs have this metric too
    explains_time: bool = False  # it is in the table of where the time went
    for_each_job: bool = False
    in_summary_of_job: bool = False
    is_price: bool = False
    is_latency: bool = False  # it has no value in a saturated run
    subject: str = ""  # in a member of a family, the job or class that it is of
    family: str = ""  # and the family's name


_METRICS: dict[str, Metric] = {}
_FAMILIES: dict[str, Metric] = {}  # by what follows the subject in a member's name


def declare(*metrics: Metric) -> None:
    """Make metrics known. One that is `for_each_job` also becomes a family."""
    find.cache_clear()
    for metric in metrics:
        is_family = metric.name.startswith(_SUBJECT)
        known, key = (_FAMILIES if is_family else _METRICS), metric.name.removeprefix(_SUBJECT)
        if known.setdefault(key, metric) != metric:
            raise ValueError(f"the metric {metric.name} is declared twice")
        if metric.for_each_job:
            name, title = f"{_SUBJECT}_{metric.name}", f"{_SUBJECT} {metric.title}"
            declare(Metric(name, metric.unit, title, metric.better, metric.in_summary_of_job))


def time_spent(name: str, title: str, plot: str | None = None, only_with: str | None = None) -> Metric:
    """Return a metric that is part of the explanation of where a run's or a job's time went."""
    return Metric(name, "s", title, "lower", plot=plot, only_with=only_with, explains_time=True, for_each_job=True)


def is_declared(name: str) -> bool:
    """Tell whether this is the very name of a metric, and not merely that of a member of a family."""
    return name in _METRICS


@lru_cache(maxsize=4096)
def find(name: str) -> Metric | None:
    """Return the declaration of a metric, or that of its family with the subject filled in."""
    if name in _METRICS:
        return _METRICS[name]
    if name.endswith(INTERVAL) and (measured := find(name.removesuffix(INTERVAL))):
        return Metric(name, measured.unit, f"{measured.title}, 95% interval")
    ending = max((ending for ending in _FAMILIES if name[1:].endswith(ending)), key=len, default=None)
    if ending is None:
        return None
    family, subject = _FAMILIES[ending], name.removesuffix(ending)
    return replace(family, name=name, title=family.title.format(subject), subject=subject, family=family.name)


def describe(name: str) -> Metric:
    """Return a metric's declaration. Any other name gets a plain one, with no unit."""
    return find(name) or Metric(name, "", name.replace("_", " "))


def standard_plots() -> list[str]:
    """List the names of all standard plots, with those of single metrics first."""
    return [metric.plot for known in (_METRICS, _FAMILIES) for metric in known.values() if metric.plot]
