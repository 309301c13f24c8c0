"""Checks a whole experiment before any of it runs, and lists its runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from netsim import catalogue
from netsim.experiment.execution.engines import Effort, check_engine, choose_engine, effort_of, rough_seconds
from netsim.experiment.execution.saturation_search import effort_of_search
from netsim.experiment.execution.simulate import check_network
from netsim.experiment.spec.plots import plots_in
from netsim.experiment.spec.run import RunSpec
from netsim.experiment.spec.sweep import DEFAULT_CASE, Experiment, Point
from netsim.experiment.spec.unused import Written, written_settings
from netsim.routing.analysis import MAX_TABLE_ENTRIES
from netsim.routing.policies.table import Paths
from netsim.support import fingerprint
from netsim.support.errors import BadValue, InputError, NoRoom, located, with_prefix
from netsim.support.live_functions import with_functions_saved
from netsim.support.progress import tracked
from netsim.support.settings import parse
from netsim.support.usercode import CodeNotRun, function_in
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
    rough_seconds: float  # on one core


class Impossible(NamedTuple):
    """A row of an experiment whose settings are each valid, but cannot run together."""

    case: str
    swept: dict[str, Any]
    reason: str
    is_for_room: bool = False  # whether more nodes might hold its workload


_SIZES = ("shared_buffer", "headroom", "queue_limit", "ecn_min", "ecn_max")  # that may not fit the network


@dataclass
class Plan:
    """A plan lists all rows of an experiment, in the order of its cases and sweeps."""

    name: str
    description: str
    rows: list[Run | Impossible]
    engine_note: str | None  # what `auto` chose, and why
    plots: list[dict[str, Any]] | None = None

    @property
    def runs(self) -> list[Run]:
        """The rows that can run."""
        return [row for row in self.rows if isinstance(row, Run)]

    @property
    def impossible(self) -> list[Impossible]:
        """The rows that cannot."""
        return [row for row in self.rows if isinstance(row, Impossible)]


def make_plan(source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Plan:
    """Read an experiment and check every run of it. Raises InputError for a bad value, or if no run is possible."""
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
        rows, engine_note = _rows_of(list(experiment.points()), experiment.folder)
    about = {**content, **overrides}
    name = about.get("name") or (path.stem if path else "experiment")
    return Plan(as_typed(name), as_typed(about.get("description") or ""), rows, engine_note, plots or None)


def _rows_of(points: list[Point], folder: Path) -> tuple[list[Run | Impossible], str | None]:
    """Check each point, and choose the engine. Returns a row for each point, and the reason for that engine."""
    rows: dict[int, Run | Impossible] = {}

    @contextmanager
    def checking(index: int) -> Iterator[None]:
        point = points[index]
        try:
            yield
        except BadValue as error:
            raise InputError(_with_place(str(error), point)) from None
        except InputError as error:
            rows[index] = Impossible(point.case, point.swept, str(error), isinstance(error, NoRoom))

    checked: dict[int, tuple[RunSpec, Effort]] = {}
    efforts: dict[str, Effort] = {}  # of each different workload
    # Each swept value is tried once before any is repeated, so that a bad one is found at once.
    for index in tracked(_new_values_first(points), "checking"):
        with checking(index):
            checked[index] = _check(points[index], folder, efforts)
    specs, engine_note = choose_engine([spec for spec, _ in checked.values()], [each for _, each in checked.values()])
    hash_of_file = cache(fingerprint.of_file)
    for (index, (_, effort)), spec in zip(checked.items(), specs, strict=True):
        with checking(index):
            check_engine(spec, effort)
            point, hashes = points[index], {file: hash_of_file(file) for file in spec.input_files()}
            identity, written = spec.identity(hashes.__getitem__), written_settings(spec, point.written)
            time = rough_seconds(spec, effort)
            rows[index] = Run(identity, point.case, point.swept, spec, hashes, written, point.warnings, time)
    if isinstance(first := rows[0], Impossible) and not any(isinstance(row, Run) for row in rows.values()):
        raise (NoRoom if first.is_for_room else InputError)(_with_place(first.reason, points[0]))
    return [rows[index] for index in range(len(points))], engine_note


def _read(name: str | Path) -> tuple[Path, Mapping[str, Any]]:
    """Read an experiment's file. A design study's name is found too, so that it can be told what it is."""
    is_design = str(name) in catalogue.entries("experiments/designs")
    path = catalogue.find("experiments/designs" if is_design else "experiments", name)
    return path, read_mapping(path)


def _with_place(message: str, point: Point) -> str:
    where = [] if point.case == DEFAULT_CASE else [f"case '{point.case}'"]
    where += [f"{key} = {value!s:.60}" for key, value in point.swept.items()]
    return f"{message} [in the run with {', '.join(where)}]" if where else message


def _new_values_first(points: list[Point]) -> list[int]:
    first: dict[tuple[str, str, str], int] = {}
    for index, point in enumerate(points):
        for key, value in [("", ""), *point.swept.items()]:
            first.setdefault((point.case, key, repr(value)), index)
    return list(dict.fromkeys([*first.values(), *range(len(points))]))


def _check(point: Point, folder: Path, efforts: dict[str, Effort]) -> tuple[RunSpec, Effort]:
    """Return a run's settings, and its effort. Each different workload is read once."""
    spec = parse(RunSpec, point.settings, folder)
    key = spec.model_dump_json(exclude={"seed", "engine", "threads", "tolerance", "sample_interval"})
    if key not in efforts:
        effort = Effort(0, 0, 0)  # in a dry run, of a workload that only the user's code can give
        with suppress(CodeNotRun):
            effort = _check_workload(spec)
        with suppress(CodeNotRun):
            _check_switches_and_routes(spec)
        efforts[key] = effort
    return spec, efforts[key]


def _check_workload(spec: RunSpec) -> Effort:
    try:
        if spec.seeks_saturation:
            return effort_of_search(spec)
        return effort_of(spec, spec.workload.prepare(spec.topology, spec.seed))
    except InputError as error:
        raise with_prefix("workload.", error) from None


def _check_switches_and_routes(spec: RunSpec) -> None:
    """Build the network only if some setting could make that fail, since a large network takes long to build."""
    with located("routing"):
        spec.routing.users_function()
    with located("transport.congestion_control"):
        function_in(spec.transport.congestion_control)
    switch, endpoints = spec.topology.switch, spec.topology.whole_sizes()["endpoints"]
    spec.queueing(switch, endpoints)
    # Faults that are drawn at random fail only the runs whose network they cut.
    is_drawn = any(fault.is_drawn for fault in spec.faults)
    may_be_too_large = not spec.topology.has_small_tables and endpoints**2 > MAX_TABLE_ENTRIES
    needs_groups = spec.routing.policy.paths is Paths.BY_A_GROUP
    may_fail = switch.virtual_channels or switch.queues > 1 or spec.faults or may_be_too_large or needs_groups
    has_own_sizes = any(getattr(switch, name) is not None for name in _SIZES) or spec.transport.timeout
    if (may_fail or has_own_sizes or spec.topology.sites) and not is_drawn:
        check_network(spec)
