"""A network's static properties: size, tiers, diameter, bisection bandwidth and least latencies."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from netsim.support.progress import tracked
from netsim.topology.cost import cost_and_power
from netsim.topology.fabric import Fabric, build_fabric
from netsim.topology.hardware.node import Node
from netsim.topology.spec import TopologySpec

_SHAPE_OF_A_NODE = ("gpus", "nics", "gpus_per_host", "per_rack")
_SEARCHES_AT_ONCE = 512


def figures(spec: TopologySpec) -> dict[str, Any]:
    """Return the size, diameter, bisection bandwidth and cost of the network outside the servers, at nominal rates."""
    graph, node = spec.whole_graph(), spec.node and Node(**{key: getattr(spec.node, key) for key in _SHAPE_OF_A_NODE})
    fabric = build_fabric(graph, spec.model_copy(update={"node": node, "storage": None}))
    servers = spec.servers(fabric.endpoints)
    cables = np.bincount(fabric.link_class) // 2
    return {
        "kind": spec.kind,
        **spec.whole_sizes(),
        **({"planes": spec.plane_count} if spec.plane_count > 1 else {}),
        **({"sites": spec.sites.count} if spec.sites else {}),
        **({"nodes": servers.count, "gpus": spec.places} if spec.node else {}),
        **graph.graph.get("about", {}),
        **fabric.counts(),
        "links_by_class": dict(zip(fabric.link_classes, cables.tolist(), strict=True)),
        "diameter": diameter(fabric),
        "bisection_bytes_per_s": bisection_bandwidth(fabric) / 8,
        **cost_and_power(fabric),
    }


def diameter(fabric: Fabric) -> int:
    """Return the most switch-to-switch links on a shortest path between two endpoints."""
    if fabric.lattice and fabric.neighbour[fabric.endpoints - 1] == fabric.nodes - 1:
        family, shape = fabric.lattice
        return sum({"torus": side // 2, "mesh": side - 1, "hyperx": int(side > 1)}[family] for side in shape)
    ends = fabric.node[fabric.is_up], fabric.neighbour[fabric.is_up]
    links = sparse.csr_array((np.ones(len(ends[0])), ends), (fabric.nodes,) * 2)[fabric.endpoints :, fabric.endpoints :]
    leaves = np.unique(fabric.neighbour[: fabric.endpoints]) - fabric.endpoints
    is_leaf = np.isin(np.arange(links.shape[0]), leaves)
    batches = np.array_split(leaves, len(leaves) // _SEARCHES_AT_ONCE + 1)
    return max(_farthest_leaf(links, batch, is_leaf) for batch in tracked(batches, "finding the diameter"))


def _farthest_leaf(links: sparse.csr_array, sources: np.ndarray, is_leaf: np.ndarray) -> int:
    """Return the most links from any of the sources to a leaf that it can reach.

    The breadth-first searches from all sources go together: a switch has a bit for each source that has reached it.
    """
    frontier, arrivals = sources, np.packbits(np.eye(len(sources), _SEARCHES_AT_ONCE, dtype=bool), 1).view(np.uint64)
    reached = np.zeros((len(is_leaf), arrivals.shape[1]), np.uint64)
    depth = farthest = 0
    while len(frontier):
        reached[frontier] |= arrivals
        farthest = depth if is_leaf[frontier].any() else farthest
        incoming = links[frontier].T.tocsr()
        switches = np.flatnonzero(np.diff(incoming.indptr))
        arrivals = np.bitwise_or.reduceat(arrivals[incoming.indices], incoming.indptr[switches]) & ~reached[switches]
        is_new = arrivals.any(axis=1)
        frontier, arrivals, depth = switches[is_new], arrivals[is_new], depth + 1
    return farthest


def bisection_bandwidth(fabric: Fabric) -> int:
    """Return the minimum cut between the lower and upper half of the endpoints, in bits per second one way.

    On a tree this is the bisection bandwidth. On other networks, another split may be a little narrower.
    """
    half = fabric.endpoints // 2
    if not half:
        return 0
    # SciPy's capacities are 32-bit.
    unit = max(int(np.gcd.reduce(fabric.bandwidth)), int(fabric.bandwidth.sum(dtype=float) / 2**30) + 1)
    merged = np.arange(fabric.nodes)
    merged[:half], merged[half : fabric.endpoints] = 0, half
    capacities = sparse.csr_array(
        (np.rint(fabric.bandwidth / unit).astype(np.int32), (merged[fabric.node], merged[fabric.neighbour]))
    )
    residual = capacities - csgraph.maximum_flow(capacities, 0, half).flow
    lower_side = np.zeros(fabric.nodes, bool)
    lower_side[csgraph.breadth_first_order(residual > 0, 0, return_predecessors=False)] = True
    return sum(fabric.bandwidth[lower_side[merged[fabric.node]] & ~lower_side[merged[fabric.neighbour]]].tolist())


def least_latencies(fabric: Fabric, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """Return the latency of the quickest path between each pair of endpoints, through links and switches."""
    # Of parallel cables, only the quickest counts.
    order = np.argsort(fabric.latency, kind="stable")
    ports = order[np.unique(fabric.node[order] * fabric.nodes + fabric.neighbour[order], return_index=True)[1]]
    ends = fabric.node[ports], fabric.neighbour[ports]
    hops = sparse.csr_array((fabric.latency[ports] + float(fabric.switch.latency), ends), (fabric.nodes,) * 2)
    leaves, leaf = np.unique(fabric.neighbour[src], return_inverse=True)
    latencies = np.zeros(len(src))
    for first in range(0, len(leaves), 256):
        own = (first <= leaf) & (leaf < first + 256)
        latencies[own] = csgraph.dijkstra(hops, indices=leaves[first : first + 256])[leaf[own] - first, dst[own]]
    return latencies + fabric.latency[src]


Name = TypeVar("Name", bound=Hashable)


def tiers(graph: nx.Graph, endpoints: Sequence[Name]) -> dict[Name, int]:
    """Return each node's tier, from 0 for the endpoints. Switches that no endpoint can reach are left out.

    A spine with a few hosts stays a spine, and a leaf with none stays a leaf.
    """
    hosts, switches = Counter(to for _, to in graph.edges(endpoints)), nx.Graph(graph.edges())
    switches.remove_nodes_from(endpoints)
    tier = dict.fromkeys(endpoints, 0)
    for names in nx.connected_components(switches):
        part, leaves = switches.subgraph(names).copy(), {name for name in names if hosts[name]}
        if leaves and nx.is_bipartite(part):
            (few, _), (many, side) = sorted(
                ((sum(hosts[name] for name in each), each) for each in nx.bipartite.sets(part)), key=lambda its: its[0]
            )
            if 2 * few < many:  # a torus may be bipartite too, but has as many hosts on each side
                neighbourhoods = {frozenset(part[name]) for name in leaves & side}
                leaves = {name for name in side if hosts[name] or frozenset(part[name]) in neighbourhoods}
        leaves_at_ends = Counter((one in leaves) + (other in leaves) for one, other in part.edges())
        if leaves_at_ends[2] > leaves_at_ends[1]:  # a direct network, in which some switches have no hosts
            leaves = names
        for height, layer in enumerate(nx.bfs_layers(part, list(leaves)) if leaves else (), start=1):
            tier |= dict.fromkeys(layer, height)
    return tier
