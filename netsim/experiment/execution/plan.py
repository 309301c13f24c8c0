"""Checks a whole experiment before any of it runs, and lists its runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from netsim import catalogue
from netsim.experiment.execution.engines import Effort, check_engine, choose_engine, effort_of
from netsim.experiment.execution.simulate import check_network
from netsim.experiment.spec.plots import plots_in
from netsim.experiment.spec.run import RunSpec
from netsim.experiment.spec.sweep import DEFAULT_CASE, Experiment, Point
from netsim.experiment.spec.unused import Written, written_settings
from netsim.routing.policies.table import Paths
from netsim.routing.survey import MAX_WAYS
from netsim.support import fingerprint
from netsim.support.errors import InputError, located
from netsim.support.live_functions import with_functions_saved
from netsim.support.progress import tracked
from netsim.support.settings import parse
from netsim.support.usercode import function_in
from netsim.support.yamlfile import as_typed, read_mapping


class Run(NamedTuple):
    """A run is one row of an experiment, checked and ready."""

    id: str
    case: str
    swept: dict[str, Any]
    spec: RunSpec
    hashes: dict[Path, str]  # of its input files, when its id was worked out
    written: Written
    warnings: list[str]


_SIZES = ("shared_buffer", "headroom", "queue_limit", "ecn_min", "ecn_max")  # that may not fit the network


@dataclass
class Plan:
    """A plan lists all runs of an experiment."""

    name: str
    description: str
    runs: list[Run]
    engine_note: str | None  # what `auto` chose, and why
    plots: list[dict[str, Any]] | None = None


def make_plan(source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Plan:
    """Read an experiment and check every run of it. Raises InputError for the first that is impossible."""
    path, content = (None, source) if isinstance(source, Mapping) else _read(source)
    if "workloads" in content and "gpus" in content:
        raise InputError(f"{path or 'this'} is a design study; run it with `netsim design`")
    folder = path.parent if path else Path()
    content, overrides = with_functions_saved([content, overrides], {})
    overrides = catalogue.anchor_paths(overrides or {}, Path(), folder)
    experiment = Experiment(content, folder, overrides)
    with located(path or "experiment"):
        given_plots = {**content, **overrides}.get("plots")
        plots = given_plots and [each.model_dump(mode="json", exclude_none=True) for each in plots_in(given_plots)]
        points = list(experiment.points())
        checked: dict[str, Effort] = {}  # of each different workload
        # Each swept value is tried once before any is repeated, so that a bad one is found at once.
        order = _new_values_first(points)
        found = {index: _check(points[index], experiment.folder, checked) for index in tracked(order, "checking")}
        specs, efforts = map(list, zip(*(found[index] for index in range(len(points))), strict=True))
        specs, engine_note = choose_engine(specs, efforts)
        hash_of_file = cache(fingerprint.of_file)
        runs = []
        for point, spec, effort in zip(points, specs, efforts, strict=True):
            with _located_in(point):
                check_engine(spec, effort)
            hashes = {file: hash_of_file(file) for file in spec.input_files()}
            identity, written = spec.identity(hashes.__getitem__), written_settings(spec, point.written)
            runs.append(Run(identity, point.case, point.swept, spec, hashes, written, point.warnings))
    about = {**content, **overrides}
    name = about.get("name") or (path.stem if path else "experiment")
    return Plan(as_typed(name), as_typed(about.get("description") or ""), runs, engine_note, plots or None)


def _read(name: str | Path) -> tuple[Path, Mapping[str, Any]]:
    """Read an experiment's file. A design study's name is found too, so that it can be told what it is."""
    is_design = str(name) in catalogue.entries("experiments/designs")
    path = catalogue.find("experiments/designs" if is_design else "experiments", name)
    return path, read_mapping(path)


@contextmanager
def _located_in(point: Point) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        where = [] if point.case == DEFAULT_CASE else [f"case '{point.case}'"]
        where += [f"{key} = {value!s:.60}" for key, value in point.swept.items()]
        raise InputError(f"{error} [in the run with {', '.join(where)}]" if where else str(error)) from None


def _new_values_first(points: list[Point]) -> list[int]:
    first: dict[tuple[str, str, str], int] = {}
    for index, point in enumerate(points):
        for key, value in [("", ""), *point.swept.items()]:
            first.setdefault((point.case, key, repr(value)), index)
    return list(dict.fromkeys([*first.values(), *range(len(points))]))


def _check(point: Point, folder: Path, efforts: dict[str, Effort]) -> tuple[RunSpec, Effort]:
    """Return a run's settings, and its effort. Each different workload is read once."""
    with _located_in(point):
        spec = parse(RunSpec, point.settings, folder)
        key = spec.model_dump_json(exclude={"seed", "engine", "threads", "tolerance", "sample_interval"})
        if key not in efforts:
            try:
                workload = spec.workload.prepare(spec.topology, spec.seed)
                efforts[key] = effort_of(spec, workload)
            except InputError as error:
                raise InputError(f"workload.{error}") from None
            with located("routing"):
                spec.routing.users_function()
            with located("transport.congestion_control"):
                function_in(spec.transport.congestion_control)
            spec.queueing(spec.topology.switch, spec.topology.whole_sizes()["endpoints"])
            # Faults that are drawn at random fail only the runs whose network they cut.
            is_drawn = any(fault.is_drawn for fault in spec.faults)
            may_be_too_large = (
                not spec.topology.has_small_tables and spec.topology.whole_sizes()["endpoints"] ** 2 > MAX_WAYS
            )
            switch, needs_groups = spec.topology.switch, spec.routing.policy.paths is Paths.BY_A_GROUP
            may_fail = switch.virtual_channels or switch.queues > 1 or spec.faults or may_be_too_large or needs_groups
            has_own_sizes = any(getattr(switch, name) is not None for name in _SIZES) or spec.transport.timeout
            if (may_fail or has_own_sizes or spec.topology.sites) and not is_drawn:
                check_network(spec)
    return spec, efforts[key]
