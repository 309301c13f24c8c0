"""The clusters that a design compares, one for each kind of node: their size, their price, and how they are used."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from netsim import catalogue
from netsim.experiment.execution.plan import Run
from netsim.experiment.studies.design.runs import plan_run
from netsim.experiment.studies.design.study import Study, newest_prices
from netsim.experiment.studies.design.topologies import one_switch
from netsim.network.features import OPEN_LOOP_NEEDS, Feature
from netsim.support.arithmetic import ceil_div
from netsim.support.errors import InputError, NoRoom, located
from netsim.support.settings import choose, parse
from netsim.topology.hardware.gpu import Gpu
from netsim.topology.hardware.node import Node
from netsim.topology.hardware.prices import Prices
from netsim.topology.hardware.spec import Hardware

_USUAL_PLACEMENT, _MOST_JOBS = "fragments", 16
_MOST_SPARE_NODES = 0.5  # as a share, where a workload's groups do not fill the nodes
_HOURS_IN_A_YEAR = 8766


class Scenario(NamedTuple):
    """What a cluster runs at one time: one of the study's workloads, or several as jobs."""

    name: str
    workload: dict[str, Any]
    prefixes: dict[int, list[str]]  # by the number of each of the study's workloads, the prefixes of its metrics
    gpus: int  # that it uses
    rough_seconds: float  # of a run

    @property
    def placement(self) -> str:
        """Its placements, in words."""
        given = (job.get("placement", "packed") for job in jobs_of(self.workload) if job["kind"] != "synthetic")
        return " and ".join(dict.fromkeys("as listed" if isinstance(each, list) else each for each in given))

    @property
    def chooses_layouts(self) -> bool:
        """Whether it has `parallel: auto`."""
        return any(job.get("parallel", {}).get("layout") for job in jobs_of(self.workload))


@dataclass(eq=False)
class Cluster:
    """Nodes of one kind, without a network."""

    name: str  # of its node, or empty if the study has only one kind
    hardware: dict[str, Any]
    node: Node
    nodes: int
    scenarios: list[Scenario]
    workloads: list[str]  # their names; each job of a `jobs` workload counts as one
    prices: Prices  # with all that a design needs
    priced_as: str  # the entry of the price list for its GPUs

    @property
    def gpus(self) -> int:
        """The number of GPUs that are bought."""
        return self.nodes * self.node.gpus

    @property
    def endpoints(self) -> int:
        """The number of NICs."""
        return self.nodes * self.node.nic_count

    @property
    def mean_copies(self) -> float:
        """The geometric mean of how many copies of each workload run at once."""
        return geometric_mean(len(own) for each in self.scenarios for own in each.prefixes.values())

    def costs(self, network_usd: float, network_w: float) -> dict[str, float]:
        """Return what the cluster costs with a network. It is taken to draw its full power all the time."""
        gpu = (self.prices.gpus or {})[self.priced_as]
        power = self.gpus * gpu.w + network_w
        energy = power / 1000 * _HOURS_IN_A_YEAR * (self.prices.years or 0) * (self.prices.energy_usd_per_kwh or 0)
        parts = {"nodes_cost_usd": self.gpus * gpu.usd, "energy_cost_usd": round(energy, 2)}
        return parts | {"cluster_cost_usd": network_usd + sum(parts.values()), "cluster_power_w": power}


def jobs_of(workload: dict[str, Any]) -> list[dict[str, Any]]:
    """List a workload's jobs, or else the workload itself."""
    return workload.get("jobs") or [workload]


def placed(workload: dict[str, Any], placement: str, overrules: bool = True) -> dict[str, Any]:
    """Return a workload, or each of its jobs, with a placement. A list of places is always kept."""
    if "jobs" in workload:
        return workload | {"jobs": [placed(job, placement, overrules) for job in workload["jobs"]]}
    is_kept = isinstance(workload.get("placement"), list) or ("placement" in workload and not overrules)
    # Background traffic takes whatever the other jobs leave.
    return workload if is_kept or workload["kind"] == "synthetic" else workload | {"placement": placement}


def _name_of(workload: Any) -> str:
    if not isinstance(workload, dict):
        return Path(str(workload)).stem
    kind = str(workload.get("kind"))
    subject = next(
        (Path(workload[key]).name for key in ("model", "op", "path") if isinstance(workload.get(key), str)), ""
    )
    ending = kind if kind == "serving" or not subject else ""
    return str(workload.get("name") or " ".join(str(each) for each in (subject, ending, workload.get("size")) if each))


def clusters_of(study: Study, hardware: dict[str, Any]) -> list[Cluster]:
    """Return a cluster for each of the study's nodes. Raises InputError if a workload cannot run on one."""
    given = hardware.get("node")
    if not isinstance(given, list):
        if study.gpus % (gpus := parse(Hardware, hardware).servers(0).node.gpus):
            raise InputError(f"gpus: {study.gpus:,} are not a whole number of nodes with {gpus}; use a multiple")
        return [_cluster(study, "", hardware, may_grow=False)]
    if not 0 < len(given) <= 8:
        raise InputError("node: list from 1 to 8 nodes")
    names = [Path(each).stem if isinstance(each, str) else f"node {index + 1}" for index, each in enumerate(given)]
    if len(set(names)) < len(names):
        raise InputError("node: two have the same name; list each once")
    return [
        _cluster(study, name, hardware | {"node": each}, may_grow=True) for name, each in zip(names, given, strict=True)
    ]


def _cluster(study: Study, name: str, hardware: dict[str, Any], may_grow: bool) -> Cluster:
    """Return the cluster with the fewest nodes that hold the study's GPUs, and on which its workloads can be placed."""
    parsed = parse(Hardware, hardware)
    node, newest = parsed.servers(0).node, catalogue.read("prices", newest_prices())
    own = parsed.prices.model_dump(mode="json", exclude_none=True)
    with located("prices.gpus"):
        gpus = {choose(name, newest["gpus"]): price for name, price in own.get("gpus", {}).items()}
    prices = parse(Prices, newest | own | {"gpus": newest["gpus"] | gpus})
    nodes = fewest = ceil_div(study.gpus, node.gpus)
    while True:
        try:
            planner = _Planner(study, one_switch(nodes * node.nic_count, hardware), node, may_grow)
            return Cluster(
                name, hardware, node, nodes, planner.scenarios(), planner.names, prices, _entry_for(node.gpu, prices)
            )
        except InputError as error:
            nodes += 1
            if not (may_grow and isinstance(error, NoRoom) and nodes <= fewest * (1 + _MOST_SPARE_NODES) + 1):
                raise InputError(f"on {name}: {error}" if name else str(error)) from None


def _entry_for(gpu: Gpu, prices: Prices) -> str:
    for name in sorted((prices.gpus or {}).keys() & catalogue.entries("topologies/gpus")):
        listed = parse(Gpu, catalogue.read("gpu", name))
        if (listed.teraflops, listed.memory) == (gpu.teraflops, gpu.memory):
            return name
    return "other"


class _Planner:
    """Works out what runs together on a cluster."""

    def __init__(self, study: Study, topology: dict[str, Any], node: Node, may_grow: bool) -> None:
        self._may_grow = may_grow
        self._study, self._topology, self.names = study, topology, list[str]()
        self._places = topology["endpoints"] // node.nic_count * node.gpus

    def _run(self, workload: Any) -> Run:
        try:
            return plan_run({"topology": self._topology, "workload": workload, "seed": self._study.seed})
        except InputError as error:
            if OPEN_LOOP_NEEDS[Feature.OPEN_LOOP] in str(error):
                raise InputError("workloads: a design takes synthetic traffic only as a job beside others") from None
            message = re.sub(r"^experiment: workload\b", "workloads", str(error)).removeprefix("experiment: ")
            raise (NoRoom if isinstance(error, NoRoom) else InputError)(message) from None

    def _number_for(self, given: Any) -> int:
        """Name a workload, and return its number."""
        name = _name_of(given)
        self.names.append(f"{name} ({len(self.names) + 1})" if name in self.names else name)
        return len(self.names) - 1

    def _written(self, given: Any) -> tuple[dict[str, Any], int]:
        """Return a workload's settings, and the GPUs that it takes."""
        given = given if isinstance(given, dict) else catalogue.read("workload", str(given))
        given = {key: value for key, value in given.items() if key != "name"}
        has_spares = self._places > self._study.gpus and not isinstance(given.get("placement"), list)
        if has_spares and given.get("kind") in ("training", "collective") and not given.get("ranks"):
            data = given["parallel"] if isinstance(given.get("parallel"), dict) else {}
            given = given if data.get("data") else given | {"ranks": self._study.gpus}
        spec = self._run(given).spec
        settings = spec.workload.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        return settings, len(spec.workload.prepare(spec.topology, spec.seed).places)

    def scenarios(self) -> list[Scenario]:
        """A workload that fills the cluster runs alone. The others share it, in as many copies as fit."""
        found, sharing = [], dict[int, tuple[dict[str, Any], int]]()
        for given in self._study.workloads:
            workload, gpus = self._written(given)
            if "jobs" in workload:
                found.append(self._of_jobs(workload, given["jobs"] if isinstance(given, dict) else workload["jobs"]))
                continue
            number = self._number_for(given)
            if gpus >= self._study.gpus or isinstance(workload.get("placement"), list):
                found.append(self._alone(number, workload, gpus))
            else:
                sharing[number] = placed(workload, _USUAL_PLACEMENT, overrules=False), gpus
        while sharing:
            found.append(scenario := self._shared(sharing))
            sharing = {number: each for number, each in sharing.items() if number not in scenario.prefixes}
        return found

    def _of_jobs(self, workload: dict[str, Any], as_written: list[Any]) -> Scenario:
        with suppress(InputError):  # jobs that are smaller than a node may have to share nodes
            self._run(in_fragments := placed(workload, _USUAL_PLACEMENT, overrules=False))
            workload = in_fragments
        run = self._run(workload)
        jobs = zip(run.spec.workload.job_names(), workload["jobs"], as_written, strict=True)
        prefixes = {self._number_for(given): [f"{name}_"] for name, job, given in jobs if job["kind"] != "synthetic"}
        gpus = len(set(run.spec.workload.prepare(run.spec.topology, run.spec.seed).places.tolist()))
        return Scenario(" + ".join(self.names[each] for each in prefixes), workload, prefixes, gpus, run.rough_seconds)

    def _alone(self, number: int, workload: dict[str, Any], gpus: int) -> Scenario:
        in_fragments = placed(workload, _USUAL_PLACEMENT, overrules=False)
        if self._may_grow:  # this asks for more nodes if groups would straddle them
            self._run(in_fragments)
        workload = in_fragments if gpus < self._places else workload
        return Scenario(self.names[number], workload, {number: [""]}, gpus, self._run(workload).rough_seconds)

    def _shared(self, sharing: dict[int, tuple[dict[str, Any], int]]) -> Scenario:
        """Deal the workloads in turn, until no further copy fits."""
        numbers: list[int] = []
        free = self._study.gpus
        for number in list(sharing) * _MOST_JOBS:
            if sharing[number][1] <= free and (len(numbers) < _MOST_JOBS or number not in numbers):
                numbers, free = [*numbers, number], free - sharing[number][1]
        while len(numbers) > 1:
            workload = {"kind": "jobs", "jobs": [sharing[number][0] for number in numbers]}
            with suppress(InputError):  # whole nodes may hold fewer
                time = self._run(workload).rough_seconds
                prefixes = {own: [f"job{job}_" for job, each in enumerate(numbers) if each == own] for own in numbers}
                name = " + ".join(f"{len(own)} x {self.names[number]}" for number, own in prefixes.items())
                return Scenario(name, workload, prefixes, sum(sharing[number][1] for number in numbers), time)
            numbers.pop()
        return self._alone(numbers[0], *sharing[numbers[0]])
