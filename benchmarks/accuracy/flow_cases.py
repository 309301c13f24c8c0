"""Draws contended experiments over topologies, technologies, routings and workloads, for `flow_vs_packet.py`."""

from typing import NamedTuple

import numpy as np

MIB = 2**20
ENDPOINTS = 64  # that a workload uses
NODE = {"gpus": 4, "scale_up": {"bandwidth": "300GB/s"}}
TOPOLOGIES = {
    "fat tree": {"kind": "fat_tree", "radix": 8, "levels": 3, "endpoints": 64},
    "fat tree 3:1": {"kind": "fat_tree", "radix": 16, "levels": 2, "endpoints": 64, "oversubscription": 3},
    "xgft 2:1": {"kind": "xgft", "children": [4, 4, 4], "parents": [1, 4, 2]},
    "rails": {"kind": "rail", "radix": 8, "endpoints": 64, "node": NODE},
    "dragonfly": {"kind": "dragonfly", "endpoints": 72},
    "dragonfly+": {"kind": "dragonfly_plus", "radix": 8, "endpoints": 64},
    "HyperX": {"kind": "hyperx", "shape": [4, 4], "endpoints_per_switch": 4},
    "Slim Fly": {"kind": "slim_fly", "order": 4, "endpoints_per_switch": 2},
    "torus": {"kind": "torus", "shape": [4, 4, 4]},
}
# Each kind of network has its settings, its routings, and its share of the cases.
NETWORKS = {
    "credits": ({"technology": "infiniband"}, ["adaptive", "adaptive", "minimal", "ecmp", "spray", "valiant"], 0.5),
    "PFC": ({"technology": "roce", "transport": {"congestion_control": "none"}}, ["ecmp", "shortest_queue"], 0.1),
    "DCQCN": ({"technology": "roce"}, ["ecmp"], 0.2),
    "NSCC": ({"technology": "ultra_ethernet"}, ["ecmp"], 0.2),
}
NETWORKS_IN_A_GROUP = 6
SEEDS = {"DCQCN": 5, "NSCC": 3}  # marks are drawn, so these networks are compared by their means over seeds


class Case(NamedTuple):
    topology: str
    network: str
    routing: str
    workload: str
    experiment: dict


def workloads(rng):
    """Return a workload of each kind. A rank sends from about 2 to 30 MiB."""
    size, order = int(MIB * 2 ** rng.uniform(1, 5)), rng.permutation(ENDPOINTS).tolist()
    senders = int(rng.integers(4, 17))

    def messages(pairs, size=lambda: size, start=lambda: 0):
        listed = [{"src": int(a), "dst": int(b), "size": size(), "start": f"{start()}ns"} for a, b in pairs if a != b]
        return {"kind": "messages", "messages": listed}

    def collective(op, size, ranks, algorithm="auto", **more):
        given = {"op": op, "size": size, "ranks": ranks, "algorithm": algorithm, "placement": "random"}
        return {"kind": "collective", **given, **more}

    def jobs(*each):
        return {"kind": "jobs", "jobs": [job | {"name": f"job{index}"} for index, job in enumerate(each)]}

    random_pairs = rng.integers(ENDPOINTS, size=(2 * ENDPOINTS, 2))
    return {
        "permutation": messages(enumerate(order)),
        "shift": messages((src, (src + senders) % ENDPOINTS) for src in range(ENDPOINTS)),
        "incast": messages((src, order[0]) for src in order[1 : senders + 1]),
        "mixed": messages(random_pairs, lambda: int(size * rng.uniform(0.1, 1)), lambda: rng.integers(size // 50)),
        "ring": collective("all_gather", 2 * size, ENDPOINTS, "ring"),
        "tree": collective("all_reduce", size, 32, "tree"),
        "halving-doubling": collective("all_reduce", size, 32, "halving_doubling"),
        "all-to-all": collective("all_to_all", size, int(rng.integers(16, 65))),
        "skewed all-to-all": collective("all_to_all", size, int(rng.integers(16, 49)), skew=0.5),
        "groups": jobs(*(collective("all_to_all", size // 2, 8, iterations=2) for _ in range(6))),
        "rings": jobs(*(collective("all_reduce", size // 2, 16, "ring") for _ in range(4))),
        "victim": jobs(collective("gather", senders * size, senders + 1), collective("all_to_all", size // 4, 24)),
        "short beside bulk": jobs(
            collective("all_to_all", size, 40), collective("all_reduce", 65536, 16, start=f"{size // 400}ns")
        ),
    }


def draw_cases(seed, count):
    """Return so many cases, in groups that run one workload on different networks. A seed always gives the same."""
    rng, cases = np.random.default_rng(seed), []
    for index in range(count):
        if index % NETWORKS_IN_A_GROUP == 0:
            each = workloads(rng)
            workload = list(each)[index // NETWORKS_IN_A_GROUP % len(each)]
        topology = str(rng.choice(list(TOPOLOGIES)))
        network = str(rng.choice(list(NETWORKS), p=[share for *_, share in NETWORKS.values()]))
        settings, routings, _ = NETWORKS[network]
        routing, seeds = str(rng.choice(routings)), rng.integers(10**6, size=SEEDS.get(network, 1)).tolist()
        given = {"topology": TOPOLOGIES[topology], "routing": routing, "workload": each[workload]}
        cases.append(Case(topology, network, routing, workload, {**settings, **given, "sweep": {"seed": seeds}}))
    return cases
