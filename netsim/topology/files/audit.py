"""Finds cabling faults in a real fabric. The intended design is unknown, so the commonest pattern is taken as right."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import networkx as nx

from netsim.support.errors import InputError
from netsim.support.units import RATE
from netsim.topology.figures import tiers

KINDS = ("slow link", "missing link", "uneven uplinks", "missing adapter", "wrong rail")
_ON_RAILS = 0.75  # the fabric is cabled in rails if this share of host links is on its leaf's commonest rail


class Finding(NamedTuple):
    """One cabling fault."""

    kind: str  # one of KINDS
    where: list[str]  # hosts or switches
    detail: str


class Audit(NamedTuple):
    """An audit's findings, and notes on what could not be checked."""

    findings: list[Finding]
    notes: list[str]


def audit(graph: nx.MultiGraph) -> Audit:
    """Check a fabric as its file gives it. Raises InputError if the file gives no links or no hosts."""
    if not graph.graph["gives_links"]:
        raise InputError("gives no links, so there is nothing to audit; use the output of ibnetdiscover")
    hosts: dict[str, list[tuple[str, dict[str, Any]]]] = defaultdict(list)
    ends = [name for name, kind in graph.nodes(data="kind") if kind == "endpoint"]
    for name in ends:
        hosts[graph.nodes[name].get("host", name)] += [cable[1:] for cable in graph.edges(name, data=True)]
    if not any(hosts.values()):
        raise InputError("has no host that is joined to a switch; check that the file is whole")
    tier, notes = tiers(graph, ends), list(graph.graph.get("notes", []))
    findings = [*_slow_links(graph, tier), *_missing_links(graph, tier), *_uneven_uplinks(graph, tier)]
    findings += [*_missing_adapters(hosts), *_above_the_leaves(hosts, tier), *_wrong_rails(hosts, tier, notes)]
    if not any("bandwidth" in cable for *_, cable in graph.edges(data=True)):
        notes.append("the file gives no speeds, so slow links cannot be found")
    if any(tier.get(one) == tier.get(other) for one, other in graph.edges()):
        notes.append("some links join switches of one tier, and missing links of that sort cannot be found")
    return Audit(findings, notes)


def _usual(values: Iterable[Any]) -> Any:
    """Return the commonest value. Ties go to the largest, since faults only remove links or speed."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))


def _uplinks(graph: nx.MultiGraph, tier: dict[str, int]) -> Iterator[dict[str, Counter[str]]]:
    """Yield, for each tier below the top, the number of each switch's links to each switch above."""
    for height in range(1, max(tier.values())):
        lower = (name for name in graph if tier.get(name) == height)
        yield {name: Counter(to for _, to in graph.edges(name) if tier[to] > height) for name in lower}


def _slow_links(graph: nx.MultiGraph, tier: dict[str, int]) -> Iterator[Finding]:
    by_tiers: dict[object, list] = defaultdict(list)
    for one, other, bandwidth in graph.edges(data="bandwidth"):
        if bandwidth:
            ends = frozenset([tier.get(one), tier.get(other)])
            by_tiers["of hosts" if 0 in ends else ends].append((RATE.parse(bandwidth), one, other))
    for links in by_tiers.values():
        usual = _usual(rate for rate, *_ in links)
        for rate, *where in (link for link in links if link[0] < usual):
            yield Finding("slow link", where, f"runs at {rate / 1e9:g} Gb/s, and its like at {usual / 1e9:g}")


def _missing_links(graph: nx.MultiGraph, tier: dict[str, int]) -> Iterator[Finding]:
    for uplinks in _uplinks(graph, tier):
        patterns = Counter(frozenset(own.items()) for own in uplinks.values())
        commonest = [
            dict(each) for each in sorted(patterns, key=lambda its: (-patterns[its], -sum(dict(its).values())))
        ]
        usual_for = {parents: _first_alike(parents, commonest) for parents in set(map(frozenset, uplinks.values()))}
        for name, own in uplinks.items():
            for above, count in sorted(usual_for[frozenset(own)].items()):
                if own[above] < count:
                    detail = f"has {own[above]} of the usual {count} links" if count > 1 else "lacks the usual link"
                    yield Finding("missing link", [name, above], detail)


def _first_alike(parents: frozenset[str], patterns: list[dict[str, int]]) -> dict[str, int]:
    """Return the first pattern of uplinks that has most of a switch's parents, as those of its pod do."""
    return next((each for each in patterns if 2 * len(parents.intersection(each)) > len(parents)), {})


def _uneven_uplinks(graph: nx.MultiGraph, tier: dict[str, int]) -> Iterator[Finding]:
    for uplinks in _uplinks(graph, tier):
        usual = _usual(own.total() for own in uplinks.values())
        for name, own in uplinks.items():
            if own.total() != usual:
                yield Finding("uneven uplinks", [name], f"its uplinks are {own.total()}, and the usual are {usual}")
            elif own and (fewest := min(own.values())) + 1 < max(own.values()):
                detail = f"has from {fewest} to {max(own.values())} links to each switch above"
                yield Finding("uneven uplinks", [name], detail)


def _named(hosts: dict[str, list]) -> dict[str, list]:
    """Return the hosts that have named adapters, or all hosts if no adapter is named."""
    named = {host: ports for host, ports in hosts.items() if any("adapter" in cable for _, cable in ports)}
    return named or hosts


def _missing_adapters(hosts: dict[str, list]) -> Iterator[Finding]:
    usual = _usual(map(len, _named(hosts).values()))
    for host, ports in _named(hosts).items():
        if len(ports) < usual:
            yield Finding("missing adapter", [host], f"has {len(ports)} of the usual {usual} links")


def _above_the_leaves(hosts: dict[str, list], tier: dict[str, int]) -> Iterator[Finding]:
    """Find hosts on both a leaf and a higher switch. A host only on spines, such as a subnet manager, is fine."""
    for host, ports in hosts.items():
        if any(tier[switch] == 1 for switch, _ in ports):
            for switch in (switch for switch, _ in ports if tier[switch] > 1):
                yield Finding("wrong rail", [host, switch], "this is no leaf, though the host's other links reach one")


def _wrong_rails(hosts: dict[str, list], tier: dict[str, int], notes: list[str]) -> Iterator[Finding]:
    """Find adapters on another rail's leaf.

    An adapter's rail is its position in its host. If a host has an unusual number of adapters, an adapter's rail is the
    position that its name has on other hosts.
    """
    usual, orders = _usual(map(len, _named(hosts).values())), defaultdict(list)
    whole = (ports for ports in hosts.values() if len(ports) == usual)
    for order, (_, cable) in itertools.chain.from_iterable(map(enumerate, whole)):
        orders[cable.get("adapter")].append(order)
    on_leaf = defaultdict(list)
    for host, ports in hosts.items():
        for order, (leaf, cable) in enumerate(ports):
            is_known = len(ports) == usual or cable.get("adapter", "") in orders
            if is_known and tier[leaf] == 1 and 2 * len(ports) > usual:  # a host with few adapters does another job
                rail = order if len(ports) == usual else _usual(orders[cable["adapter"]])
                on_leaf[leaf].append((rail, host, cable.get("adapter", f"link {order}")))
    rail_of = {leaf: _usual(rail for rail, *_ in ports) for leaf, ports in on_leaf.items()}
    astray = [(leaf, *port) for leaf, ports in on_leaf.items() for port in ports if port[0] != rail_of[leaf]]
    if usual < 2:
        notes.append("most hosts have one link, so rails are not checked; give a host's links one name for it")
        return
    if len(astray) > (1 - _ON_RAILS) * sum(map(len, on_leaf.values())):
        notes.append("the fabric is not cabled in rails, so no host can be on the wrong one")
        return
    for leaf, rail, host, adapter in astray:
        yield Finding("wrong rail", [host, leaf], f"{adapter} belongs on rail {rail}, and this is rail {rail_of[leaf]}")
