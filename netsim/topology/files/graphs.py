"""Fabrics as plain graphs: GraphML, and a CSV list of cables."""

import io
import re
from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx

from netsim.csvfile import Columns, read_rows
from netsim.errors import InputError, located, require_at_most
from netsim.settings import choose
from netsim.topology.graph import MAX_CABLES, default_class
from netsim.topology.hardware import Hardware
from netsim.units import RATE, TIME

LINK_CLASSES = ("access", "fabric", "local", "global")
_KINDS = {"switch": "switch", "router": "switch"} | dict.fromkeys(
    ["endpoint", "host", "node", "server", "nic"], "endpoint"
)
_COLUMNS = Columns(
    ("source", "target"),
    ("bandwidth", "latency", "count", "link_class", "source_kind", "target_kind"),
    {"src": "source", "from": "source", "dst": "target", "to": "target", "destination": "target", "speed": "bandwidth"}
    | dict.fromkeys(["cables", "links"], "count"),
    may_have_others=True,
)


def _cable(given: dict[str, Any]) -> dict[str, Any]:
    cable: dict[str, Any] = {}
    for key, dimension in (("bandwidth", RATE), ("latency", TIME)):
        if given.get(key, "") != "":
            with located(key):
                cable[key] = dimension.format(dimension.parse(given[key]))
    if given.get("link_class"):
        with located("link_class"):
            cable["link_class"] = choose(given["link_class"], LINK_CLASSES)
    return cable | _whole_numbers(given, stage=0)


def _whole_numbers(given: dict[str, Any], **lowest: int) -> dict[str, int]:
    found = {key: str(given[key]).removesuffix(".0") for key in lowest if given.get(key, "") != ""}
    for key, text in found.items():
        if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < lowest[key]:
            raise InputError(f"{key}: {text!r:.40} is not a whole number from {lowest[key]}; correct it")
    return {key: int(text) for key, text in found.items()}


def _kind(given: object) -> dict[str, str]:
    with located("kind"):
        return {"kind": _KINDS[choose(given, _KINDS)]} if given else {}


def _node(given: dict[str, Any]) -> dict[str, Any]:
    host = {"host": str(given["host"])} if given.get("host") else {}
    return _kind(given.get("kind")) | _whole_numbers(given, zone=0, stride=1, address=0) | host


def with_checked_attributes(graph: nx.Graph) -> nx.Graph:
    """A user's graph, whose `kind` and hints for routing are read as a file's are."""
    graph = graph.copy()
    for name, own in graph.nodes(data=True):
        with located(f"node {name!r:.60}"):
            own |= _node(own)
    for first, second, own in graph.edges(data=True):
        with located(f"the edge from {first!r:.60} to {second!r:.60}"):
            own |= _whole_numbers(own, stage=0)
    return graph


def read_csv(path: Path) -> nx.MultiGraph:
    graph, total, ignored = nx.MultiDiGraph(), [0], set[str]()

    def add(row: dict[str, str]) -> None:
        if not (row.get("source") and row.get("target")):
            raise InputError("a cable needs both a source and a target; fill them in")
        count = _whole_numbers(row, count=0).get("count", 1)
        total[0] += count
        require_at_most(total[0], MAX_CABLES, "cables", "use a smaller network")
        for end in ("source", "target"):
            graph.add_node(row[end], **_kind(row.get(f"{end}_kind")))
        graph.add_edges_from([(row["source"], row["target"])] * count, **_cable(row))
        ignored.update(row.keys() - {"", "stage", *_COLUMNS.required, *_COLUMNS.optional})

    read_rows(path, _COLUMNS, add, MAX_CABLES, "cables")
    return _with_kinds(_undirected(graph, ignored))


def _undirected(given: nx.MultiGraph, ignored: set[str]) -> nx.MultiGraph:
    """Where every cable is listed from both ends, it counts once."""
    pairs = Counter(given.edges())
    is_doubled = given.is_directed() and all(pairs[second, first] == count for (first, second), count in pairs.items())
    notes = ["every cable is listed from both ends, and counts once"] * is_doubled
    graph = nx.MultiGraph(notes=notes + [f"ignored in the file: {', '.join(sorted(ignored)):.200}"] * bool(ignored))
    graph.add_nodes_from(given.nodes(data=True))
    graph.add_edges_from(edge for edge in given.edges(data=True) if not is_doubled or edge[0] < edge[1])
    return graph


def read_graphml(content: bytes) -> nx.MultiGraph:
    try:
        given = nx.read_graphml(io.BytesIO(content.lstrip()), force_multigraph=True)
    except (ParseError, nx.NetworkXError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"is not valid GraphML ({error!s:.120}); export it again") from None
    graph, ignored = type(given)(), set[str]()
    for name, own in given.nodes(data=True):
        own = _with_lower_case_keys(given.graph.get("node_default", {}) | own)
        with located(f"node '{name:.60}'"):
            graph.add_node(name, **_node(own))
    for first, second, own in given.edges(data=True):
        own = _with_lower_case_keys(given.graph.get("edge_default", {}) | own)
        ignored |= own.keys() - {"id", "bandwidth", "latency", "link_class", "stage"}
        with located(f"the edge from '{first:.60}' to '{second:.60}'"):
            graph.add_edge(first, second, **_cable(own))
    return _with_kinds(_undirected(graph, ignored))


def _with_lower_case_keys(attributes: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(_COLUMNS.named(list(map(str, attributes))), attributes.values(), strict=True))


def _with_kinds(graph: nx.MultiGraph) -> nx.MultiGraph:
    """Unless some are marked, the endpoints are the nodes with one neighbour; or else each switch has one."""
    notes = graph.graph["notes"]
    ends = [name for name in graph if len(graph[name]) == 1 and "kind" not in graph.nodes[name]]
    if any(kind == "endpoint" for _, kind in graph.nodes(data="kind")):
        if lone := [name for name in ends if graph.nodes[next(iter(graph[name]))].get("kind") != "endpoint"]:
            notes.append(f"'{lone[0]:.60}' has one neighbour, but no kind; it and any like it are taken to be switches")
    else:
        ends = [name for name in ends if len(graph[next(iter(graph[name]))]) > 1]
        guess = "they are the nodes with one neighbour" if ends else "each switch gets one"
        notes.append(f"no endpoints are marked, so {guess}")
        if not ends:
            ends = [f"{name} (host)" for name in graph]
            graph.add_edges_from(list(zip(ends, graph, strict=True)))
        graph.add_nodes_from(ends, kind="endpoint")
    return graph


def as_graphml(graph: nx.Graph) -> str:
    """With only the attributes that netsim reads. A graph that marks no endpoints is one of switches."""
    plain, kept = (
        nx.MultiGraph(),
        ("kind", "host", "zone", "stride", "address", "bandwidth", "latency", "link_class", "stage"),
    )
    if graph.is_directed():
        raise InputError("cables carry traffic both ways; pass graph.to_undirected()")
    for name, own in graph.nodes(data=True):
        plain.add_node(str(name), **{"kind": "switch"} | {key: str(own[key]) for key in kept if key in own})
    for first, second, own in graph.edges(data=True):
        plain.add_edge(str(first), str(second), **{key: str(own[key]) for key in kept if key in own})
    for index, (*_, own) in enumerate(plain.edges(data=True)):
        own["id"] = f"cable{index}"
    return "\n".join(nx.generate_graphml(plain, named_key_ids=True, edge_id_from_attribute="id")) + "\n"


def with_every_figure(graph: nx.MultiGraph, hardware: Hardware) -> nx.MultiGraph:
    """Each cable with its own bandwidth and latency, so that a file needs no settings beside it."""
    graph = graph.copy()
    for first, second, own in graph.edges(data=True):
        is_access = "endpoint" in (graph.nodes[first].get("kind"), graph.nodes[second].get("kind"))
        bandwidth, latency = hardware.link(own.get("link_class", default_class(is_access)))
        own |= {"bandwidth": RATE.format(bandwidth), "latency": TIME.format(latency)} | own
    return graph
