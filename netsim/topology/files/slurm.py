"""Slurm's `topology.conf`, for the tree and block plugins. It gives neither the number of links nor their speed."""

import graphlib
import itertools
import math
import re

import networkx as nx

from netsim.errors import InputError, located, require_at_most
from netsim.topology.graph import MAX_CABLES, MAX_ENDPOINTS

STATEMENT = re.compile(r"\s*(SwitchName|BlockName|RingName)\s*=", re.IGNORECASE)
_KEYS = {"switchname", "switches", "nodes", "linkspeed", "blockname", "blocksizes", "blocklevels"}
_TOP = "(between blocks)"


def read(text: str, nics: int, oversubscription: float) -> nx.MultiGraph:
    """Each node gets `nics` links, and each switch as many up as come to it from below, over `oversubscription`."""
    hosts, children, blocks = _statements(text)
    graph = nx.MultiGraph(about={"blocks": len(blocks)} if blocks else {})
    if len(blocks) > 1:
        children[_TOP], hosts[_TOP] = blocks, []
    graph.add_nodes_from((name for name in children if children[name] or hosts[name]), kind="switch")
    parents = nx.DiGraph((child, switch) for switch, below in children.items() for child in below)
    for name in parents:
        if name not in children:
            raise InputError(f"the switch '{name:.60}' is named but has no line, so this is a fragment; add the rest")
    leaves = nx.DiGraph((host, switch) for switch, own in hosts.items() for host in own)
    try:
        order = list(graphlib.TopologicalSorter(children).static_order())
    except graphlib.CycleError as cycle:
        raise InputError(f"the switch '{cycle.args[1][0]:.60}' is below itself; correct its Switches") from None
    below, cables = dict.fromkeys(children, 0.0), 0
    for switch, own in hosts.items():
        for host in own:
            count = max(nics // len(leaves[host]), 1)
            graph.add_node(("host", host), kind="endpoint")
            graph.add_edges_from([(("host", host), switch)] * count)
            below[switch] += count / oversubscription
    for switch in filter(parents.has_node, order):
        for parent in parents[switch]:
            count = max(math.ceil(below[switch] / len(parents[switch]) - 1e-9), 1)
            below[parent], cables = below[parent] + count, cables + count
            require_at_most(cables, MAX_CABLES, "cables", "use a smaller network")
            graph.add_edges_from([(switch, parent)] * count)
    graph.graph["notes"] = [
        f"topology.conf gives no links; taken to be {oversubscription:g}:1 at the leaves, rounded up to whole links"
    ]
    named = {node: f"{node[1]} (host)" if node[1] in children else node[1] for node in graph if isinstance(node, tuple)}
    return nx.relabel_nodes(graph, named)


def _statements(text: str) -> tuple[dict[str, list[str]], dict[str, list[str]], list[str]]:
    """Each switch's nodes, each one's switches, and which of them are blocks."""
    hosts: dict[str, list[str]] = {}
    children: dict[str, list[str]] = {}
    blocks, carried, named = [], "", 0
    for number, line in enumerate([*text.splitlines(), ""], start=1):
        line, carried = carried + line.partition("#")[0].rstrip(), ""
        if line.endswith("\\"):
            carried = line[:-1]
            continue
        with located(f"line {number}"):
            words = [word.partition("=") for word in re.sub(r"\s*([=,])\s*", r"\1", line).split()]
            fields = {key.lower(): value.strip("\"'") for key, _, value in words}
            if unknown := fields.keys() - _KEYS:
                raise InputError(f"'{min(unknown):.60}' is no key of a tree or block topology; correct it")
            if (name := fields.get("switchname", fields.get("blockname"))) is None:
                if fields.keys() & {"nodes", "switches"}:
                    raise InputError("has no SwitchName or BlockName; add it, or end the line before with a backslash")
                continue
            if name in children:
                raise InputError(f"'{name:.60}' is defined twice; keep one")
            hosts[name], children[name] = (expand_hostlist(fields.get(key, "")) for key in ("nodes", "switches"))
            named += len(hosts[name]) + len(children[name])
            require_at_most(named, MAX_CABLES, "names", "use a smaller network")
            blocks += [name] * ("blockname" in fields and bool(hosts[name]))
    return hosts, children, blocks


def expand_hostlist(text: str) -> list[str]:
    """As in `rack[1-2]n[01-03,07],login`. Ranges keep their zero padding."""
    names: list[str] = []
    for item in re.findall(r"(?:[^,\[]|\[[^\]]*\]?)+", text):
        parts = re.split(r"\[([^\[\]]*)\]", item)
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        if set("[]") & set("".join(parts)):
            raise InputError(f"'{item:.60}' has a bracket too many or too few; correct it")
        require_at_most(len(names) + math.prod(map(len, choices)), MAX_ENDPOINTS, "names", "use a smaller network")
        names += map("".join, itertools.product(*choices))
    return list(dict.fromkeys(names))


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for each in ranges.split(","):
        match = re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", each, re.ASCII)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise InputError(f"'[{ranges:.60}]' is not a list of rising ranges; write it like [01-08,11]")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        require_at_most(len(numbers) + len(span), MAX_ENDPOINTS, "names", "use a smaller network")
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers
