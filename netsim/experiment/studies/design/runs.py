"""Runs a design's simulations in batches, and keeps them all in one results file."""

from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from netsim.experiment.execution.plan import Plan, Run, make_plan
from netsim.experiment.execution.runner import execute, index_of
from netsim.experiment.results.results import Results
from netsim.experiment.results.run import Record
from netsim.experiment.results.store import Store
from netsim.support.errors import InputError

NON_BLOCKING = "non-blocking switch"


class RunRequest(NamedTuple):
    """A requested run: its settings, and the network and workload names that label it in the results."""

    network: str
    workload: str
    settings: dict[str, Any]


class Runs:
    """The runs of a design. A search is deterministic, so after a kill it finds its earlier runs stored."""

    def __init__(self, name: str, output: Path, jobs: int | None, scheduler: str | None) -> None:
        self._plan, self._output, self._jobs, self._scheduler = Plan(name, "", [], None), output, jobs, scheduler
        self._rows: dict[str, int] = {}
        self._planned: dict[str, Run | str] = {}  # a run, or why it was refused
        self._records: list[Record] = []
        self._results: Results | None = None
        self._share_of_round = 0.0
        self._stored_before: set[str] = set()  # the runs of an interrupted search, which take no time now
        self.to_come = 0  # the runs that are likely to follow those that were asked for

    def do(self, wanted: list[RunRequest]) -> None:
        """Do the requested runs that have not been done yet."""
        for each in wanted:
            if (key := repr(each.settings)) not in self._rows and isinstance(run := self._run_for(each), Run):
                self._rows[key] = len(self._plan.rows)
                swept = {"workload": each.workload, "engine": run.spec.engine, "seed": run.spec.seed}
                # The user did not write these settings, so they get no warning for being unused.
                self._plan.rows.append(run._replace(case=each.network, swept=swept, written={}))
        if len(self._plan.rows) > len(self._records):
            self._stored_before |= Store(self._output).finished(
                [run.id for run in self._plan.runs[len(self._records) :]]
            )
            failed = {record["run"] for record in self._records if record["error"]}
            self._results = execute(
                self._plan, self._output, self._jobs, False, self._scheduler, failed, False, self._note_progress
            )
            self._records, self._share_of_round = self._results.records(), 0.0

    def is_possible(self, wanted: RunRequest) -> bool:
        """Tell whether a run would be accepted."""
        return isinstance(self._run_for(wanted), Run)

    def _run_for(self, wanted: RunRequest) -> Run | str:
        if (key := repr(wanted.settings)) not in self._planned:
            try:
                self._planned[key] = plan_run(wanted.settings)
            except InputError as error:
                self._planned[key] = str(error).removeprefix("experiment: ")
        return self._planned[key]

    def _note_progress(self, share: float) -> None:
        self._share_of_round = share

    def share_done(self) -> float:
        """Estimate the share of the work that is done, if the runs to come are like those so far."""
        runs = self._plan.runs
        seconds = [run.rough_seconds * (run.id not in self._stored_before) for run in runs]
        done, asked = sum(seconds[: len(self._records)]), sum(seconds)
        to_come = self.to_come * sum(run.rough_seconds for run in runs) / max(len(runs), 1)
        return (done + (asked - done) * self._share_of_round) / (asked + to_come) if asked else 0

    def store(self, design: dict[str, Any]) -> None:
        """Store a finished design and its runs, replacing the results file's index."""
        index = index_of(self._plan)._replace(description=design["reason"], design=design)
        with Store(self._output).writing(index):
            pass

    def record(self, wanted: RunRequest) -> Record:
        """Return the figures of a run that was asked for, with its `error` if it failed or was refused."""
        key = repr(wanted.settings)
        return self._records[self._rows[key]] if key in self._rows else {"error": self._planned[key]}

    def times(self, wanted: RunRequest, prefixes: dict[int, list[str]]) -> dict[int, float]:
        """Return each workload's time in a run, over all its copies, given the prefixes of the copies' metrics."""
        record = self.record(wanted)
        return {number: geometric_mean(time_of(record, each) for each in own) for number, own in prefixes.items()}

    def total_time(self, wanted: RunRequest) -> float:
        """Return the simulated time of a run that succeeded."""
        return self.record(wanted)["completion_time_s"]

    def workload(self, wanted: RunRequest) -> dict[str, Any]:
        """Return the settings of a run's workload, with the layouts that it chose."""
        assert self._results
        return self._results.settings(self._rows[repr(wanted.settings)])["workload"]

    def progress_of(self, wanted: RunRequest) -> list[list[float]]:
        """Return times, each with the share of a run that was done by then, if the run recorded them."""
        assert self._results and self._results.store
        with self._results.store.run_groups() as find:
            group = find(self.record(wanted)["run"])
            return group["progress"][:].tolist() if group and "progress" in group else []


def plan_run(settings: dict[str, Any]) -> Run:
    """Return a run on `flow`, or on `hybrid` if it has a setting that `flow` refuses."""
    with suppress(InputError):
        return make_plan(settings | {"engine": "flow"}).runs[0]
    return make_plan(settings | {"engine": "hybrid"}).runs[0]


def time_of(record: Record, prefix: str = "") -> float:
    """Return the time that a run or one of its jobs is judged by: of a step, of a mean request, or else of it all."""
    if in_flight := record.get(f"{prefix}requests_in_flight_mean"):
        return in_flight / record[f"{prefix}requests_per_s"]  # by Little's law, which holds in an overload too
    return duration_of(record, prefix)


def duration_of(record: Record, prefix: str) -> float:
    """Return the time of a run's or a job's step, or of it all if it has no steps."""
    return record.get(f"{prefix}step_time_s") or record[f"{prefix}time_s" if prefix else "completion_time_s"]
