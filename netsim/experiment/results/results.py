"""An experiment's results, as tables."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from netsim.experiment.results import series  # noqa: F401  # which, with its imports, declares all metrics
from netsim.experiment.results.flat import flat_sweeps
from netsim.experiment.results.run import Index, RunResult
from netsim.experiment.results.summary import summarise
from netsim.experiment.spec.unused import unused_warnings
from netsim.support.errors import InputError
from netsim.support.metrics import describe

# pandas and h5py are imported where they are used, since they take longer to load than a small run to finish.
if TYPE_CHECKING:
    import pandas as pd

    from netsim.experiment.results.store import Store

_NOT_METRICS = ("run", "error", "warnings")
_NOT_RERUN = (
    "these figures are from an earlier run, whose netsim, settings or inputs differed; the rerun is not finished"
)
_RERUN_FAILED = "these figures are from an earlier run with the same settings, since running it again failed"


def load(path: str | Path) -> "Results":
    """Read a results file, also while it is being written.

    Args:
        path: A file that `netsim.run` or `netsim run` wrote.

    Raises:
        InputError: If it does not exist, is not a results file, or is of a later release.

    Example:
        >>> import netsim
        >>> _ = netsim.run({"topology": "fat-tree-72", "workload": "uniform"}, "uniform.h5", quiet=True)
        >>> netsim.load("uniform.h5")
        <Results of 'experiment': 1 runs; see .table>
    """
    from netsim.experiment.results.store import Store

    store = Store(Path(path))
    return stored_results(store, store.index())


def stored_results(store: "Store", index: Index) -> "Results":
    """Return the runs that an index lists. A row that awaits a rerun shows its earlier run, with a warning."""
    runs = store.read({run for row in index.rows for run in (row.id, row.rerun)})
    rows = []
    for row in index.rows:
        earlier, rerun = runs.get(row.id), runs.get(row.rerun)
        if rerun and rerun.error and earlier and earlier.was_given(rerun.settings):
            runs[row.rerun] = replace(rerun, metrics=earlier.metrics | rerun.metrics, warnings=[_RERUN_FAILED])
        if rerun:
            row = row._replace(id=row.rerun, rerun="")
        elif row.rerun:
            row = row._replace(warnings=[_NOT_RERUN], written={})
        rows.append(row)
    return Results(index._replace(rows=rows), runs, store)


def _frame(*content: Any, **options: Any) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(*content, **options)


def label(value: Any) -> str:
    """Return a setting in a few words."""
    if isinstance(value, Mapping):
        return " ".join(
            label(each) if key in ("kind", "model", "op") else f"{key}={label(each)}" for key, each in value.items()
        )
    if not isinstance(value, str):
        return json.dumps(value)
    # --set makes paths absolute.
    return value.removeprefix(f"{Path.cwd()}{os.sep}")


class Results:
    """Results hold the runs of one experiment. `table` has a row for each, and the methods take a row's number.

    Example:
        >>> import netsim
        >>> workload = {"kind": "messages", "messages": [{"src": 0, "dst": 1, "size": "1MB"}]}
        >>> experiment = {"topology": "fat-tree-72", "workload": workload, "sample_interval": "10us"}
        >>> results = netsim.run(experiment, quiet=True)
        >>> results.messages(0)["end_s"].tolist()
        [2.03574e-05]
        >>> int(results.series(0)["bytes_delivered"].sum())
        1000000
    """

    def __init__(self, index: Index, runs: dict[str, RunResult], store: "Store | None" = None) -> None:
        self.name, self.description = index.name, index.description
        self.design, self.plots = index.design, index.plots
        self.swept_keys = list(dict.fromkeys(key for row in index.rows for key in row.swept))
        self.index, self.runs, self.store = index, runs, store
        self.path = store.path if store else None
        self._rows = index.rows
        self._flat: list[tuple[int, str]] | None = None
        self._summaries: dict[tuple[str, ...], list[dict[str, Any]]] = {}

    def records(self) -> list[dict[str, Any]]:
        """Return one plain mapping a run, all with the same keys, and None where a run lacks a value."""
        records = []
        for row in self._rows:
            result = self.runs.get(row.id) or RunResult({}, {"status": "pending"})
            warnings = [*row.warnings, *unused_warnings(row.written, result.unused), *result.warnings]
            about = {"run": row.id, "error": result.error or None, "warnings": warnings}
            records.append({"case": row.case, **row.swept, **result.metrics, **about})
        if self._flat is None:
            self._flat = list(
                flat_sweeps(
                    self._rows, [self.runs[row.id].metrics if row.id in self.runs else {} for row in self._rows]
                )
            )
        for number, warning in self._flat:
            records[number]["warnings"].append(warning)
        metrics = [key for record in records for key in record if key not in _NOT_METRICS]
        blank = dict.fromkeys(["case", *self.swept_keys, *metrics, *_NOT_METRICS])
        return [blank | record for record in records]

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A pandas table with a row for each run: its case, its swept settings and its metrics."""
        table = _frame(self.records())
        unknown = [name for name in table if describe(name).unit and table[name].isna().all()]
        return table.astype(dict.fromkeys(unknown, float))

    def summary(self, also_by: str | tuple[str, ...] = ()) -> "pd.DataFrame":
        """Fold seeds into a mean, with the half-width of its 95% confidence interval in `METRIC_ci95`.

        There is a row for each case and value of the swept keys, and of the dotted keys in `also_by`.
        Settings come as text. A mean is missing if any seed that ran lacks the value, as a saturated one lacks latency.
        """
        return _frame(self.summary_records((also_by,) if isinstance(also_by, str) else tuple(also_by)))

    def summary_records(self, also_by: tuple[str, ...] = ()) -> list[dict[str, Any]]:
        """Return the rows of `summary` as plain mappings, which the caller must not change."""
        if also_by not in self._summaries:
            keys = list(dict.fromkeys([*(key for key in self.swept_keys if key != "seed"), *also_by]))
            unwanted = {*_NOT_METRICS, *self.swept_keys} - {"engine"}
            records = [
                {name: value for name, value in record.items() if name not in unwanted}
                | {key: self.setting_label(row, key) for key in keys}
                for row, record in enumerate(self.records())
            ]
            awaits_rerun = [bool(row.rerun) for row in self._rows]
            self._summaries[also_by] = summarise(records, list(dict.fromkeys(["case", *keys])), awaits_rerun)
        return self._summaries[also_by]

    def plot(
        self, y: str | None = None, x: str | None = None, by: str | None = None, *, ax: Any = None, **more: Any
    ) -> Any:
        """Draw a metric against a setting, and return Matplotlib's axes, or a list of them if `panels` gives several.

        Args:
            y: The metric. By default, that of the first standard plot.
            x: The setting. By default the load, or the swept number with the most values, or the case.
            by: The setting that gives the colours.
            ax: Axes to draw in. Without, they are those of a new figure of a column's width, which is `axes.figure`.
            **more: `panels`, `xscale`, `yscale`, `ylim`, `size` and `title`, as under `plots` in an experiment.

        Raises:
            InputError: If no run has finished, or the runs have no such metric or setting.

        Example:
            >>> import netsim
            >>> experiment = {"topology": "fat-tree-72", "workload": "uniform", "sweep": {"workload.load": [0.1, 0.2]}}
            >>> netsim.run(experiment, quiet=True).plot("accepted_load").get_xlabel()
            'Offered load'
        """
        from netsim.report.plots import plot  # here, since Matplotlib takes long to load

        return plot(self, ax, {"y": y, "x": x, "by": by} | more)

    def setting_label(self, row: int, key: str) -> str | None:
        """Return a run's setting as it was swept, or else as it was resolved."""
        if key in self._rows[row].swept:
            return label(self._rows[row].swept[key])
        value: Any = self.runs[self._rows[row].id].settings if self._rows[row].id in self.runs else None
        for part in key.split("."):
            value = value.get(part) if isinstance(value, Mapping) else None
        if isinstance(value, Mapping) or value is None:
            return value.get("kind") if value else None
        return f"{value:g}" if isinstance(value, float) else label(value)

    def settings(self, row: int) -> dict[str, Any]:
        """Return every setting of a run, defaults included, as `netsim.run` takes them.

        Args:
            row: The run's number in `table`.

        Raises:
            InputError: If there is no such run, or it has not been run.
        """
        return self._result(row).settings

    def links(self, row: int) -> "pd.DataFrame":
        """Return the figures and the traffic of each direction of each cable.

        Args:
            row: The run's number in `table`.

        Raises:
            InputError: If there is no such run, or it failed.
        """
        links, names = _frame(self._table(row, "links")), np.char.decode(self._table(row, "nodes"), "utf-8")
        return links.assign(
            source=names[links["source"]],
            target=names[links["target"]],
            link_class=[name.decode() for name in links["link_class"]],
        )

    def latency_histogram(self, row: int) -> "pd.DataFrame":
        """Return the `count` of the latencies from `from_s` to `to_s`, for each bin that has any.

        Args:
            row: The run's number in `table`.

        Raises:
            InputError: If there is no such run, or it failed.
        """
        return _frame(self._table(row, "latency_histogram"))

    def series(self, row: int) -> "pd.DataFrame":
        """Return a run's time series, with a row for each interval, which ends at its `time_s`.

        Args:
            row: The run's number in `table`.

        Raises:
            InputError: If there is no such run, or it had no `sample_interval`.
        """
        try:
            table, names = self._table(row, "series"), self._table(row, "series_names")
        except KeyError:
            raise InputError(f"run {row} has no time series; set `sample_interval`, and run it again") from None
        return _frame(table, columns=[name.decode() for name in names])

    def messages(self, row: int) -> "pd.DataFrame":
        """Return each message's `src`, `dst`, `bytes`, `start_s` and `end_s`, with any `job` and `slowdown`.

        Args:
            row: The run's number in `table`.

        Raises:
            InputError: If there is no such run, or it has no `messages` or `flows` workload.
        """
        try:
            table = _frame(self._table(row, "messages"))
        except KeyError:
            raise InputError(
                f"run {row} has no table of messages; `messages` and `flows` workloads have one, "
                "and traces and training steps have a `timeline`"
            ) from None
        return self._with_job_names(row, table.dropna(axis="columns", how="all"))

    def requests(self, row: int) -> "pd.DataFrame":
        """Return each request's tokens, replicas and times, such as `arrival_s`, `first_token_s` and `per_token_s`.

        Args:
            row: The run's number in `table`.

        Raises:
            InputError: If there is no such run, or it has no `serving` workload.
        """
        try:
            return self._with_job_names(row, _frame(self._table(row, "requests")))
        except KeyError:
            raise InputError(f"run {row} has no table of requests; only a `serving` workload has one") from None

    def layouts(self, row: int) -> "pd.DataFrame":
        """Return the layouts that `parallel: auto` tried, with their `step_time_s`. The first of a job is its choice.

        Args:
            row: The run's number in `table`.

        Raises:
            InputError: If there is no such run, or it has no `parallel: auto`.
        """
        try:
            table = _frame(self._table(row, "layouts"))
        except KeyError:
            raise InputError(f"run {row} has no table of layouts; only `parallel: auto` gives one") from None
        return self._with_job_names(row, table.assign(layout=table["layout"].str.decode("utf-8")))

    def _with_job_names(self, row: int, table: "pd.DataFrame") -> "pd.DataFrame":
        jobs = self.settings(row)["workload"].get("jobs")
        if not jobs:
            return table.drop(columns="job")
        names = np.array([job.get("name", f"job{index}") for index, job in enumerate(jobs)], object)
        return table.assign(job=names[table["job"]])

    def timeline(self, row: int) -> "pd.DataFrame":
        """Return when each operation of a trace or training step ran. A large run keeps only some ranks.

        Args:
            row: The run's number in `table`.

        Raises:
            InputError: If there is no such run, or it is of another workload.
        """
        try:
            table, names = self._table(row, "timeline"), self._table(row, "timeline_names")
        except KeyError:
            raise InputError(
                f"run {row} has no timeline; a trace or training step has one, when it runs outside `jobs`"
            ) from None
        names = np.array([name.decode() for name in names], object)
        return _frame(table).assign(name=names[table["name"]], track=names[table["track"]])

    def _result(self, row: int) -> RunResult:
        if not -len(self._rows) <= row < len(self._rows):
            raise InputError(f"there is no run {row}; choose from 0 to {len(self._rows) - 1}")
        if self._rows[row].id not in self.runs:
            raise InputError(f"run {row} has not been run yet")
        return self.runs[self._rows[row].id]

    def _table(self, row: int, name: str) -> np.ndarray:
        result = self._result(row)
        if result.error:
            raise InputError(f"run {row} failed: {result.error}")
        if self.store is None:
            return result.tables[name]
        with self.store.run_groups() as find:
            if (group := find(self._rows[row].id)) and name in set(group):
                return group[name][:]
        raise KeyError(name)

    def __repr__(self) -> str:
        return f"<Results of '{self.name}': {len(self._rows)} runs; see .table>"
