"""The settings of a design."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from netsim import catalogue
from netsim.experiment.spec.sweep import merged
from netsim.network.technologies import TECHNOLOGIES
from netsim.support.errors import InputError, located
from netsim.support.settings import Count, Index, Name, Settings, choose, one_of, parse, require_known_keys, taking
from netsim.support.yamlfile import read_mapping
from netsim.topology.families.candidates import FAMILIES
from netsim.topology.hardware.spec import Hardware
from netsim.workload.placement import PLACEMENTS


def _dollars(given: Any) -> Any:
    """Turn text such as "4000000", "$4,000,000" or "4M" into a number of dollars."""
    if not isinstance(given, str):
        return given
    text = given.upper().replace("USD", "").strip(" $")
    match = re.fullmatch(r"(\d{1,3}(?:,\d{3})+|\d{1,15})(\.\d{1,6})?\s*([KM]?)", text)
    if not match:
        raise InputError(f"{given!r:.40} is not a sum of dollars; write it like 4000000 or 4.5M")
    return float(match[1].replace(",", "") + (match[2] or "")) * {"": 1, "K": 1e3, "M": 1e6}[match[3]]


def _not_a_share(given: Any) -> Any:
    if isinstance(given, str) and "%" in given:
        raise InputError("this is a factor, not a share; write 1.05 for a workload that takes 5% longer")
    return given


class OwnSettings(Settings):
    """The routing and the transport that a design gives one technology, as an experiment would."""

    routing: Any = None
    transport: dict[str, Any] | None = None


def _by_technology(given: Any) -> Any:
    """Take a list of technologies, or of mappings from one to its settings, for one mapping."""
    if isinstance(given, list):
        if not given:
            raise InputError("the list is empty; add an entry")
        given = {
            name: own
            for each in given
            for name, own in (each.items() if isinstance(each, Mapping) else [(str(each), None)])
        }
    return (
        {choose(name, TECHNOLOGIES): own or {} for name, own in given.items()} if isinstance(given, Mapping) else given
    )


class Study(Settings):
    """The settings of a design: the GPUs, switches and workloads, and any budget or slowdown to meet."""

    name: Name | None = None
    gpus: Count
    radix: Annotated[Count, Field(ge=4, le=1024)]
    workloads: Annotated[list[Any], Field(min_length=1, max_length=20)]
    budget: Annotated[float, Field(gt=0), BeforeValidator(_dollars)] | None = None
    slowdown: Annotated[float, Field(ge=1), BeforeValidator(_not_a_share)] | None = None
    families: Annotated[list[Annotated[str, one_of(FAMILIES)]], Field(min_length=1)] = Field(list(FAMILIES))
    technologies: Annotated[
        dict[str, OwnSettings], Field(min_length=1), taking(_by_technology, or_a_list=TECHNOLOGIES)
    ] = Field(default_factory=lambda: dict.fromkeys(TECHNOLOGIES, OwnSettings()))
    planes: Annotated[list[Annotated[Count, Field(le=64)]], Field(min_length=1, max_length=8)] | None = None
    routing: Any = None
    seed: Index = 1
    seeds: Annotated[Count, Field(le=100)] = 3
    placements: Annotated[list[Annotated[str, one_of(PLACEMENTS)]], Field(max_length=5)] = Field(["random_nodes"])

    @property
    def aims_at_least_cost(self) -> bool:
        """Whether it seeks the least cost for the work done, as it does without a `slowdown` or a `budget`."""
        return not (self.slowdown or self.budget)

    def has_defaults(self, technology: str) -> bool:
        """Tell whether a technology keeps its default routing and transport."""
        return not (self.routing or any(self.technologies[technology].model_dump().values()))

    def network(self, technology: str) -> dict[str, Any]:
        """Return a run's settings for a technology. It keeps its own routing, unless the study gives one."""
        own = self.technologies[technology]
        routing = own.routing or self.routing or TECHNOLOGIES[technology].routing
        return {"technology": technology, "routing": routing} | ({"transport": own.transport} if own.transport else {})


def newest_prices() -> str:
    """Return the name of the catalogue's newest price list."""
    return max(catalogue.entries("topologies/prices"))


def read_study(source: str | Path, overrides: Mapping[str, Any]) -> tuple[Study, dict[str, Any]]:
    """Return a study, and the settings of its hardware. Raises InputError for a bad one."""
    path = catalogue.find("experiments/designs", source)
    layers = [catalogue.anchor_paths(read_mapping(path), path.parent), catalogue.anchor_paths(overrides, Path())]
    if any(str(key).startswith("prices.") for layer in layers for key in layer):
        layers.insert(0, {"prices": newest_prices()})
    with located(path):
        given = merged(layers, catalogue.read)
        if "topology" in given and "gpus" not in given:
            raise InputError("this is an experiment, and not a design study; run it with `netsim run`")
        require_known_keys(given, [*Study.model_fields, *Hardware.model_fields])
        hardware = {key: given.pop(key) for key in list(given) if key in Hardware.model_fields}
        if "storage" in hardware:
            raise InputError("storage: a design compares compute fabrics; remove it, and `run` the best with storage")
        study = parse(Study, given)
    workloads = [catalogue.anchor_paths(each, path.parent, key="workload") for each in study.workloads]
    return study.model_copy(update={"name": study.name or path.stem, "workloads": workloads}), hardware
