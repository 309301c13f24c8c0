"""The topologies that a design tries."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from netsim.experiment.studies.design.study import Study
from netsim.network.model import build_model
from netsim.network.spec import NetworkSpec
from netsim.support.errors import InputError, located, suggest
from netsim.support.progress import tracked
from netsim.support.settings import parse
from netsim.topology.cost import cost_and_power
from netsim.topology.fabric import build_fabric
from netsim.topology.families.candidates import FAMILIES, Proposal
from netsim.topology.files.graphs import LINK_CLASSES
from netsim.topology.hardware.spec import Hardware
from netsim.topology.kinds import KINDS, topology_spec

TREES = ("fat_tree", "rail")


_FIGURES = ("cost_usd", "nics_cost_usd", "switches_cost_usd", "cables_cost_usd", "power_w")

Priced = tuple[dict[str, Any], dict[str, dict[str, float]]]  # a topology, and its costs and power on each technology


def one_switch(endpoints: int, hardware: dict[str, Any]) -> dict[str, Any]:
    """Return the topology that the candidates are compared with: one switch that never blocks."""
    return {"kind": "single_switch", "endpoints": endpoints, **_own_classes(hardware, "single_switch")}


def feasible_topologies(study: Study, endpoints: int, hardware: dict[str, Any]) -> dict[str, Priced]:
    """Return each distinct topology that can be built within the study's radix, by name."""
    for technology in study.technologies:
        with located(f"technologies.{technology}"):
            parse(NetworkSpec, study.network(technology))
    found, seen, refusal = dict[str, Priced](), set(), None
    for name, topology in tracked(list(_proposed(study, endpoints, hardware)), "building the candidates"):
        with suppress(InputError):
            spec = topology_spec(topology)
            fabric = build_fabric(spec.whole_graph(), spec)
            if spec.switch.virtual_channels:
                try:
                    build_model(fabric, parse(NetworkSpec, study.network(next(iter(study.technologies)))))
                except InputError as too_few:
                    refusal = too_few
                    continue
            # A family's smallest network may be one switch under another name.
            kind = "single_switch" if not fabric.between_switches.any() and spec.kind != "rail" else spec.kind
            traits = (kind, *fabric.counts().values(), cost_and_power(fabric)["cost_usd"])
            if fabric.counts()["radix"] <= study.radix * spec.ports_per_nic and traits not in seen:
                found[name if name not in found else f"{name} ({len(found)})"] = (
                    topology,
                    {
                        each: {key: value for key, value in cost_and_power(fabric, each).items() if key in _FIGURES}
                        for each in study.technologies
                    },
                )
                seen.add(traits)
    if not found:
        raise refusal or InputError(
            f"radix: no network of these families holds {endpoints:,} endpoints; raise it, "
            "or add families (rails need a node with `scale_up`)"
        )
    return found


def _proposed(study: Study, endpoints: int, hardware: dict[str, Any]) -> Iterator[Proposal]:
    node = parse(Hardware, hardware).servers(0).node

    def part(planes: int) -> tuple[int, int]:
        """Return one plane's endpoints and radix. Ports are split if a node's NICs do not divide among the planes."""
        return (endpoints, study.radix * planes) if node.nic_count % planes else (endpoints // planes, study.radix)

    if endpoints <= study.radix and 1 in (study.planes or [1]):
        yield "one switch", one_switch(endpoints, hardware)
    # Planes are worth it when they save a tier. By default, try the fewest planes that do, and only for trees.
    enough = next((each for each in (1, 2, 4, 8) if part(each)[0] <= part(each)[1] ** 2 // 2), 1)
    for kind in study.families:
        # Rails pay only where traffic can change rail quickly inside a node.
        if kind == "rail" and not node.scale_up:
            continue
        for planes in dict.fromkeys(study.planes or [1, enough if kind in TREES else 1]):
            for name, keys in FAMILIES[kind](*part(planes)):
                topology = {"kind": kind, **keys, "endpoints": endpoints, **_own_classes(hardware, kind)}
                yield (f"{planes}-plane {name}", topology | {"planes": planes}) if planes > 1 else (name, topology)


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
