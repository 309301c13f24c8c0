"""The result of one run, and the index that lists an experiment's runs."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from netsim import __version__
from netsim.experiment.spec.unused import Unused, Written
from netsim.support.metrics import Metric, declare

Record = dict[str, Any]  # a run's swept settings and metrics, by name
declare(Metric("status", "", "status"), Metric("engine", "", "engine"), Metric("wall_time_s", "s", "wall time"))


class Row(NamedTuple):
    """A row of an experiment names its run, and holds what depends on how it was written."""

    id: str
    case: str
    swept: dict[str, Any]
    written: Written
    warnings: list[str]
    rerun: str = ""  # the id of the run that is to take the place of this row's stored run


DROPPED = "dropped"  # as the `rerun` of a row that is no longer in the experiment


class Index(NamedTuple):
    """The index lists the runs of the experiment as it was last run. A file may hold others too."""

    name: str
    description: str
    rows: list[Row]
    plots: Any = None  # as the experiment gives them
    design: dict[str, Any] | None = None  # what `netsim design` found


@dataclass
class RunResult:
    """A result holds all that is stored of a run, whether it finished or failed."""

    settings: dict[str, Any]
    metrics: dict[str, Any]
    error: str = ""
    warnings: list[str] = field(default_factory=list)
    tables: dict[str, np.ndarray] = field(default_factory=dict)
    unused: Unused = field(default_factory=dict)
    version: str = __version__

    def was_given(self, settings: dict[str, Any]) -> bool:
        """Tell whether the run had these settings. It may have more, such as the lengths that netsim chose."""
        return bool(settings) and _is_within(settings, self.settings)


def _is_within(part: Any, whole: Any) -> bool:
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and _is_within(value, whole[key]) for key, value in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return len(part) == len(whole) and all(map(_is_within, part, whole))
    return bool(part == whole)
