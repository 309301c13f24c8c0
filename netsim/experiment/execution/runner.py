"""Runs what is missing from an experiment."""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from netsim.experiment.execution.plan import Impossible, Plan, Run, make_plan
from netsim.experiment.execution.pool import run_all
from netsim.experiment.execution.progress import SweepProgress, progress_shown
from netsim.experiment.execution.simulate import failure
from netsim.experiment.results.results import Results, stored_results
from netsim.experiment.results.run import Index, Row, RunResult
from netsim.support import fingerprint
from netsim.support.errors import InputError
from netsim.support.progress import say, task


def run(
    experiment: str | Path | Mapping[str, Any],
    output: str | Path | None = None,
    *,
    jobs: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
    scheduler: str | None = None,
) -> Results:
    """Run an experiment, and return its results.

    A run that fails, or is impossible, has the status "failed" there.

    Args:
        experiment: A YAML file, a catalogue name, or a mapping like the file's content. In a mapping, a routing,
            pattern, queue mapping or arbiter may be a Python function.
        output: An HDF5 file in which to store the results. Runs that it already holds are not repeated.
        jobs: How many runs go at once. By default, one for each core.
        overrides: Settings that apply to every run, as `--set` gives them.
        quiet: Whether to keep progress off standard error.
        scheduler: The address of a Dask cluster on which to run.

    Raises:
        InputError: If a key or value is wrong, or no run of the experiment is possible. Nothing has then been run.
        RunError: If the results cannot be stored, or the cluster fails.

    Example:
        >>> import netsim
        >>> workload = {"kind": "collective", "op": "all_reduce", "size": "1MB"}
        >>> results = netsim.run({"topology": "fat-tree-72", "workload": workload}, quiet=True)
        >>> results.table["status"].tolist()
        ['ok']
    """
    with progress_shown(quiet):
        return execute(make_plan(experiment, overrides), Path(output) if output else None, jobs, quiet, scheduler)


def execute(
    plan: Plan,
    output: Path | None,
    jobs: int | None,
    quiet: bool,
    scheduler: str | None = None,
    given_up: Collection[str] = (),
    is_whole: bool = True,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Results:
    """Do the runs of a plan that the output file does not hold yet, or holds as failed, unless those are `given_up`.

    A plan that `is_whole` takes the place of the file's earlier experiment. One round of a design does not.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs: must be at least 1, not {jobs}")
    index = index_of(plan)
    store = None
    if output:
        from netsim.experiment.results.store import Store  # here, so that a run without a file does not load h5py

        store = Store(output)
    in_memory: dict[str, RunResult] = {}
    with ExitStack() as stack:
        if store:
            stack.enter_context(store.writing(index, is_whole))
        keep = store.add if store else in_memory.__setitem__
        distinct = {run.id: run for run in plan.runs}
        stored = store.finished(list(distinct)) if store else set()
        missing = [run for run in distinct.values() if run.id not in stored and run.id not in given_up]
        stack.enter_context(progress_shown(quiet))
        note = (lambda _: None) if quiet else say
        note(f"{plan.name}: {len(missing)} to run, {len(stored)} already stored")
        if plan.impossible:
            note(f"{len(plan.impossible)} impossible, and left out; the first: {plan.impossible[0].reason!r}")
        for each in plan.impossible:
            keep(_row_of(each).id, RunResult({}, {"status": "failed"}, f"impossible: {each.reason}"))
        if missing and plan.engine_note:
            note(plan.engine_note)
        progress = SweepProgress(stack.enter_context(task("runs")), len(missing), on_progress)
        if scheduler and missing:
            from netsim.experiment.execution.cluster import run_on_cluster

            finishing = run_on_cluster(missing, scheduler, note)
        else:
            jobs = 1 if len(distinct) == 1 else jobs
            finishing = run_all(missing, jobs, lambda run, share: progress.advance(run.id, share))
        for finished, result in stack.enter_context(closing(finishing)):  # type: ignore[type-var]
            if any(fingerprint.of_file(path) != planned for path, planned in finished.hashes.items()):
                result = failure(finished.spec, "an input file changed while the experiment ran; run it again")
            keep(finished.id, result)
            progress.finish(finished.id)
    if store is None:
        return Results(index, in_memory)
    return stored_results(store, store.index() if is_whole else index)


def index_of(plan: Plan) -> Index:
    """Return the list of a plan's rows, as a results file holds it."""
    return Index(plan.name, plan.description, list(map(_row_of, plan.rows)), plan.plots)


def _row_of(run: Run | Impossible) -> Row:
    swept = json.loads(json.dumps(run.swept, default=_plain))
    if isinstance(run, Impossible):
        return Row(hashlib.sha256(ascii(run.reason).encode()).hexdigest()[:20], run.case, swept, {}, [])
    return Row(run.id, run.case, swept, run.written, run.warnings)


def _plain(value: Any) -> Any:
    """Settings given from Python may hold NumPy numbers and paths."""
    return value.item() if hasattr(value, "item") else str(value)
