"""A search of the networks that could be built for some workloads, which recommends one."""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from netsim import catalogue
from netsim.experiment.execution.compiling import compile_once
from netsim.experiment.execution.plan import Plan, make_plan
from netsim.experiment.execution.runner import execute
from netsim.experiment.results.results import Results
from netsim.experiment.results.store import Store
from netsim.experiment.spec.sweep import merged
from netsim.network.model import build_model
from netsim.network.spec import NetworkSpec
from netsim.support.errors import InputError, RunError, located, suggest
from netsim.support.progress import tracked
from netsim.support.settings import Count, Name, Settings, one_of, parse, require_known_keys
from netsim.support.yamlfile import read_mapping
from netsim.topology.cost import cost_and_power
from netsim.topology.fabric import build_fabric
from netsim.topology.families.candidates import FAMILIES
from netsim.topology.files.graphs import LINK_CLASSES
from netsim.topology.hardware.spec import Hardware
from netsim.topology.kinds import KINDS, topology_spec

_DEFAULT_SLOWDOWN = 1.05
_AS_GOOD = 1.01  # a difference that `flow` cannot resolve


def _dollars(given: Any) -> Any:
    """Turn text such as "4000000", "$4,000,000" or "4M" into a number of dollars."""
    if not isinstance(given, str):
        return given
    text = given.upper().replace("USD", "").strip(" $")
    match = re.fullmatch(r"(\d{1,3}(?:,\d{3})+|\d{1,15})(\.\d{1,6})?\s*([KM]?)", text)
    if not match:
        raise InputError(f"{given!r:.40} is not a sum of dollars; write it like 4000000 or 4.5M")
    return float(match[1].replace(",", "") + (match[2] or "")) * {"": 1, "K": 1e3, "M": 1e6}[match[3]]


class Study(Settings):
    """A Study holds the settings of a design: the GPUs, switches and workloads, and a budget or slowdown to meet."""

    name: Name | None = None
    gpus: Count
    radix: Annotated[Count, Field(ge=4, le=1024)]
    workloads: Annotated[list[Any], Field(min_length=1, max_length=20)]
    budget: Annotated[float, Field(gt=0), BeforeValidator(_dollars)] | None = None
    slowdown: Annotated[float, Field(ge=1)] | None = None
    families: Annotated[list[Annotated[str, one_of(FAMILIES)]], Field(min_length=1)] = Field(
        default_factory=lambda: list(FAMILIES)
    )
    routing: Any = "adaptive"
    seed: Any = None


@dataclass
class Option:
    """An Option is a network that could be built, with its cost and how fast it ran the workloads."""

    name: str
    topology: dict[str, Any]
    cost_usd: float
    power_w: float
    times_s: list[float]  # of each workload
    slowdown: float  # the worst of them, against a network that never blocks

    @property
    def time(self) -> float:
        """The geometric mean of the workloads' times, in seconds."""
        return geometric_mean(self.times_s)


@dataclass
class Design:
    """A Design is the outcome of a search: every option, and the one to buy, if any, with the reason."""

    options: list[Option]  # from the cheapest
    recommended: Option | None
    reason: str
    results: Results

    @property
    def front(self) -> list[Option]:
        """The options that nothing cheaper matches, from the cheapest."""
        front: list[Option] = []
        for option in self.options:
            if not front or option.time < front[-1].time:
                front.append(option)
        return front


@dataclass
class Search:
    """A Search holds a study's candidate topologies, the plan of their runs, and that of the runs on one switch."""

    study: Study
    topologies: dict[str, dict[str, Any]]
    plan: Plan
    ideal: Plan


def plan_search(source: str | Path, overrides: Mapping[str, Any]) -> Search:
    """Read a study and plan its runs. Raises InputError for bad settings, or if no network can be built."""
    path = catalogue.find("experiments/designs", source)
    layers = [catalogue.anchor_paths(read_mapping(path), path.parent), catalogue.anchor_paths(overrides, Path())]
    with located(path):
        given = merged(layers, catalogue.read)
        require_known_keys(given, [*Study.model_fields, *Hardware.model_fields])
        hardware = {key: given.pop(key) for key in list(given) if key in Hardware.model_fields}
        if "storage" in hardware:
            raise InputError("storage: a design compares compute fabrics; remove it, and `run` the best with storage")
        study = parse(Study, given)
        workloads = [catalogue.anchor_paths(each, path.parent, key="workload") for each in study.workloads]
        common = {"routing": study.routing, "seed": study.seed, "engine": "flow", "sweep": {"workload": workloads}}
        endpoints = _endpoints(study.gpus, hardware)
        one_switch = {"kind": "single_switch", "endpoints": endpoints, **_own_classes(hardware, "single_switch")}
        ideal = make_plan(common | {"topology": one_switch})
        topologies = _feasible(study, endpoints, hardware)
        cases = {name: {"topology": topology} for name, topology in topologies.items()}
        return Search(study, topologies, make_plan(common | {"name": study.name or path.stem, "cases": cases}), ideal)


def _endpoints(gpus: int, hardware: dict[str, Any]) -> int:
    node = parse(Hardware, hardware).servers(0).node
    if gpus % node.gpus:
        raise InputError(f"gpus: {gpus:,} are not a whole number of nodes with {node.gpus}; use a multiple")
    return gpus // node.gpus * node.nic_count


def _own_classes(hardware: dict[str, Any], kind: str) -> dict[str, Any]:
    """Return the hardware's settings with `links` reduced to the classes that one kind of topology has.

    `fabric` stands for all links between switches.
    """
    given = hardware.get("links") or {}
    for name in given:
        if name not in LINK_CLASSES:
            raise InputError(f"links.{name}: there is no such class; {suggest(name, LINK_CLASSES)}")
    if not given:
        return hardware
    links = {}
    for name in KINDS[kind].link_classes:
        if given.get(name):
            links[name] = given[name]
        elif name != "access" and given.get("fabric"):
            links[name] = given["fabric"]
    return hardware | {"links": links}


def _feasible(study: Study, endpoints: int, hardware: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return, by name, the settings of each different candidate that can be built within the study's radix."""
    found, seen, refusal = {}, set(), None
    for kind in study.families:
        # Rails pay only where traffic can change rail quickly inside a node.
        if kind == "rail" and not parse(Hardware, hardware).servers(0).node.scale_up:
            continue
        for name, keys in tracked(list(FAMILIES[kind](endpoints, study.radix)), f"building each {kind}"):
            with suppress(InputError):
                topology = {"kind": kind, **keys, "endpoints": endpoints, **_own_classes(hardware, kind)}
                spec = topology_spec(topology)
                fabric = build_fabric(spec.whole_graph(), spec)
                if spec.switch.virtual_channels:
                    try:
                        build_model(fabric, parse(NetworkSpec, {"routing": study.routing}))
                    except InputError as too_few:
                        refusal = too_few
                        continue
                traits = (kind, *fabric.counts().values(), cost_and_power(fabric)["cost_usd"])
                if fabric.counts()["radix"] <= study.radix and traits not in seen:
                    found[name] = topology
                    seen.add(traits)
    if not found:
        raise refusal or InputError(
            f"radix: no network of these families holds {endpoints:,} endpoints; raise it, or add families"
            " (rails need a node with `scale_up`)"
        )
    return found


def run_search(search: Search, output: Path | None, jobs: int | None, scheduler: str | None = None) -> Design:
    """Run every candidate and recommend one. Raises RunError if all fail, or if a workload fails on one switch."""
    compile_once("flow", lambda text: print(text, file=sys.stderr))
    ideal = execute(search.ideal, None, jobs, quiet=True).records()
    for record in ideal:
        if record["status"] != "ok" or not _time(record):
            raise RunError(f"a workload takes no time, or fails even on one switch: {record['error']}")
    results = execute(search.plan, output, jobs, quiet=False, scheduler=scheduler)
    records = results.records()
    options = []
    for name, topology in search.topologies.items():
        own = [record for record in records if record["case"] == name]
        if all(record["status"] == "ok" for record in own):
            times = list(map(_time, own))
            slowdown = max(time / _time(best) for time, best in zip(times, ideal, strict=True))
            options.append(Option(name, topology, own[0]["cost_usd"], own[0]["power_w"], times, slowdown))
    if not options:
        raise RunError(f"every candidate failed; the first: {next(filter(None, (each['error'] for each in records)))}")
    options.sort(key=lambda option: (option.cost_usd, option.time))
    recommended, reason = _recommend(options, search.study)
    if recommended and recommended.topology["kind"] == "rail":
        reason += " The hop between rails, inside a node, is taken to be free."
    if output:
        # A report of these results then begins with it.
        store = Store(output)
        with store.writing(store.index()._replace(description=reason)):
            pass
    return Design(options, recommended, reason, results)


def _time(record: dict[str, Any]) -> float:
    return record.get("step_time_s") or record["completion_time_s"]


def _recommend(options: list[Option], study: Study) -> tuple[Option | None, str]:
    """Return the option to buy, or None if none meets the study's aims, and the reason in words."""

    def about(option: Option) -> str:
        return f"{option.name} (${option.cost_usd:,.0f}, worst slowdown {option.slowdown:.3f})"

    affordable = [option for option in options if option.cost_usd <= (study.budget or option.cost_usd)]
    within = f" within ${study.budget:,.0f}" if study.budget else ""
    if not affordable:
        return None, f"No network is{within}. The cheapest is {about(options[0])}."
    fastest = min(affordable, key=lambda option: option.time)
    if study.budget and not study.slowdown:
        chosen = next(option for option in affordable if option.time <= fastest.time * _AS_GOOD)
        why = f"no network{within} is over {_AS_GOOD - 1:.0%} faster, and none as fast is cheaper"
    else:
        target = study.slowdown or _DEFAULT_SLOWDOWN
        meeting = [option for option in affordable if option.slowdown <= target]
        if not meeting:
            nearest = min(affordable, key=lambda option: option.slowdown)
            missed = f"No network{within} keeps every workload within a slowdown of {target:g}."
            return None, f"{missed} The nearest is {about(nearest)}."
        chosen = meeting[0]
        why = f"it is the cheapest{within} that keeps every workload within a slowdown of {target:g}"
    best = min(options, key=lambda option: option.time)
    if not best.cost_usd > chosen.cost_usd > 0:
        return chosen, f"Buy {about(chosen)}: {why}."
    dearer, saving = best.cost_usd / chosen.cost_usd - 1, 1 - best.time / chosen.time
    trade = f"The fastest of all, {best.name}, costs {dearer:.0%} more and saves {saving:.1%} of the time."
    return chosen, f"Buy {about(chosen)}: {why}. {trade}"
