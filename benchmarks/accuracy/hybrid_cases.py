"""The cases on which `hybrid` is compared with `packet`: workloads drawn from a seed, and some training steps."""

import numpy as np

RANKS = 32
NETWORKS_FOR_EACH = 8
_NODE = {"gpus": 4, "scale_up": {"bandwidth": "300GB/s", "latency": "1us"}, "nic": {"latency": "1us"}}
_GROUPS = {"switches_per_group": 4, "global_links_per_switch": 2}
TOPOLOGIES = {
    "fat tree": {"kind": "fat_tree", "radix": 8, "levels": 2, "endpoints": RANKS},
    "fat tree 2:1": {"kind": "fat_tree", "radix": 12, "endpoints": RANKS, "oversubscription": 2, "latency": "500ns"},
    "three levels": {"kind": "xgft", "children": [4, 2, 4], "parents": [1, 3, 2], "latency": "200ns"},
    "dragonfly": {"kind": "dragonfly", "endpoints_per_switch": 2, "groups": 4, **_GROUPS},
    "rails": {"kind": "rail", "radix": 8, "endpoints": RANKS, "node": _NODE},
    "HyperX": {"kind": "hyperx", "shape": [4, 2], "endpoints_per_switch": 4},
    "torus": {"kind": "torus", "shape": [4, 4, 2]},
}
TECHNOLOGIES = {
    "InfiniBand, minimal": {"routing": "minimal"},
    "InfiniBand, ecmp": {"routing": "ecmp"},
    "InfiniBand, spray": {"routing": "spray"},
    "InfiniBand, adaptive": {"routing": "adaptive"},
    "RoCE": {"technology": "roce", "transport": {"queue_pairs": 1}},
    "RoCE, 4 queue pairs": {"technology": "roce", "transport": {"queue_pairs": 4}},
    "RoCE, the paper's DCQCN": {"technology": "roce", "transport": {"congestion_control": "dcqcn"}},
    "PFC alone": {"technology": "roce", "transport": {"congestion_control": "none"}},
    "Ultra Ethernet": {"technology": "ultra_ethernet"},
    "Ultra Ethernet, one path": {"technology": "ultra_ethernet", "transport": {"paths": "hash"}},
}


def completion_and_slowdowns(record):
    """Return a run's completion time and each job's slowdown, by their names in its record."""
    names = [name for name in record if name.startswith("job") and name.endswith("_slowdown")]
    return {name: record.get(name) for name in ("completion_time_s", *names)}


def _megabytes(rng, about):
    return f"{round(about * 2 ** rng.uniform(-1, 0.5))}MB"


def _collective(op, size, algorithm="auto", placement="random", **more):
    return {"kind": "collective", "op": op, "size": size, "algorithm": algorithm, "placement": placement, **more}


def _messages(pairs, size, start=lambda: 0):
    listed = [{"src": int(a), "dst": int(b), "size": size(), "start": f"{start()}us"} for a, b in pairs if a != b]
    return {"kind": "messages", "messages": listed}


def _training(parallel, placement, **model):
    model = {"layers": 4, "hidden": 2048, "heads": 16, "sequence": 2048, "vocabulary": 8192, **model}
    return {"kind": "training", "model": model, "parallel": parallel, "placement": placement, "global_batch": RANKS}


def contended(rng):
    """Workloads whose streams share links on most networks. Each is a workload, or a whole experiment with one."""
    size, ranks = _megabytes(rng, 250), rng.permutation(RANKS).tolist()
    scattered = [{"placement": ranks[:16]}, {"placement": ranks[16:]}]
    return {
        "permutation": _messages(enumerate(rng.permutation(RANKS)), lambda: size),
        "mixed sizes": _messages(
            rng.integers(RANKS, size=(2 * RANKS, 2)), lambda: f"{rng.integers(10, 200)}MB", lambda: rng.integers(3000)
        ),
        "incast": _messages([(src, ranks[0]) for src in ranks[1:9]], lambda: size),
        "scattered ring": _collective("all_reduce", _megabytes(rng, 160), "ring"),
        "ring of large messages": _collective("all_gather", _megabytes(rng, 1000), "ring", ranks=12),
        "all-to-all": _collective("all_to_all", _megabytes(rng, 300)),
        "skewed all-to-all, repeated": _collective("all_to_all", _megabytes(rng, 12), skew=0.5, iterations=24),
        "pairwise all-to-all": _collective("all_to_all", _megabytes(rng, 600), "pairwise", ranks=12),
        "halving-doubling": _collective("all_reduce", _megabytes(rng, 140), "halving_doubling"),
        "scattered tree": _collective("all_reduce", _megabytes(rng, 120), "tree"),
        "two jobs": {
            "kind": "jobs",
            "jobs": [
                _collective("all_reduce", _megabytes(rng, 120), "ring") | scattered[0],
                _collective("all_to_all", _megabytes(rng, 30), iterations=6) | scattered[1],
            ],
        },
        "beside a hot spot": {
            "kind": "jobs",
            "jobs": [
                _collective("all_to_all", _megabytes(rng, 120), ranks=24),
                {"kind": "synthetic", "pattern": "hotspot", "hotspot_share": 1, "load": 1, "ranks": 8},
            ],
        },
        "classes": {
            "classes": {"bulk": {"weight": 1}, "favoured": {"weight": 3}},
            "workload": {
                "kind": "jobs",
                "jobs": [
                    _collective("all_to_all", _megabytes(rng, 200), traffic_class="bulk") | scattered[0],
                    _collective("all_gather", _megabytes(rng, 100), traffic_class="favoured") | scattered[1],
                ],
            },
        },
        "links slow down": {
            "faults": {"links": 0.15, "speed": 0.3, "at": "1ms", "until": "6ms"},
            "workload": _collective("all_to_all", _megabytes(rng, 250)),
        },
        "random flows": {"kind": "flows", "sizes": _megabytes(rng, 30), "load": 0.4, "duration": "10ms"},
        "data parallel": _training({"zero": 1}, "random", layers=2),
        "sharded": _training({"zero": 3}, "random", layers=8, hidden=1024),
        "tensor and pipeline": _training({"tensor": 4, "pipeline": 2}, "random", layers=2) | {"global_batch": 8},
        "experts": _training({"expert": 8}, "random", hidden=1024, experts=8, experts_per_token=2, feed_forward=1024),
        "checkpoint": {
            "topology": {"storage": {"servers": 4, "disk": {"bandwidth": "100GB/s"}, "stripe_size": "16MiB"}},
            "workload": _training({"zero": 1}, "packed", layers=2, hidden=1024)
            | {"ranks": 16}
            | {"checkpoint": {"size": _megabytes(rng, 3000), "interval": 1}},
        },
    }


def uncontended(rng):
    """Workloads whose streams seldom share a link. There are two draws of each, so that the halves are equal."""
    workloads = {}
    for draw in (1, 2):
        size, ranks = _megabytes(rng, 250), rng.permutation(RANKS).tolist()
        workloads |= {
            f"{name} {draw}": workload
            for name, workload in {
                "one message": _messages([ranks[:2]], lambda: _megabytes(rng, 2000)),
                "neighbours": _messages([(src, src ^ 1) for src in range(RANKS)], lambda size=size: size),
                "in turn": _messages(
                    [ranks[:2], ranks[2:4]] * 20, lambda: "40MB", iter(range(0, 10**6, 1000)).__next__
                ),
                "ring": _collective("all_reduce", _megabytes(rng, 120), "ring", "packed"),
                "small ring, repeated": _collective("all_gather", _megabytes(rng, 4), "ring", "packed", iterations=30),
                "ring of four": _collective("reduce_scatter", _megabytes(rng, 1500), "ring", "packed", ranks=4),
                "broadcast": _collective("broadcast", _megabytes(rng, 200), "ring", "packed"),
                "exchange of two": _collective("all_reduce", _megabytes(rng, 200), ranks=2, iterations=10),
                "pipeline": _training({"pipeline": 4}, "packed", hidden=4096) | {"ranks": 4, "global_batch": 48},
                "data parallel, packed": _training({}, "packed", layers=int(rng.integers(4, 9)), hidden=1024),
            }.items()
        }
    return workloads


def cases(seed):
    """Each case by (half, workload, topology, technology)."""
    rng, found = np.random.default_rng(seed), {}
    networks = [(topology, technology) for topology in TOPOLOGIES for technology in TECHNOLOGIES]
    for half, workloads in (("contended", contended(rng)), ("uncontended", uncontended(rng))):
        for name, given in workloads.items():
            experiment = given if "workload" in given else {"workload": given}
            for index in rng.choice(len(networks), NETWORKS_FOR_EACH, replace=False):
                topology, technology = networks[index]
                whole = TECHNOLOGIES[technology] | experiment | {"seed": seed}
                whole["topology"] = TOPOLOGIES[topology] | experiment.get("topology", {})
                found[half, name, topology, technology] = whole
    return found


THIN_TREE = {"kind": "fat_tree", "radix": 24, "endpoints": 128, "oversubscription": 2}
_MIXTRAL = {"kind": "training", "model": "mixtral-8x7b", "placement": "random"}
_EXPERTS = {"layers": 8, "hidden": 4096, "heads": 32, "feed_forward": 1024, "sequence": 4096, "vocabulary": 32000}
# Contended training steps of at least 10^8 packets, by what their collectives do to each other.
STEPS = {
    "dense, one group": {
        "topology": THIN_TREE,
        "workload": {"kind": "training", "model": "llama3-8b", "ranks": 16, "global_batch": 16, "placement": "random"},
    },
    "experts, one group": {
        "topology": THIN_TREE,
        "workload": {
            "kind": "training",
            "model": _EXPERTS | {"experts": 16, "experts_per_token": 2},
            "parallel": {"expert": 16},
            "ranks": 16,
            "global_batch": 256,
            "placement": "random",
        },
    },
    "dense, 8 groups that drift apart": {
        "topology": THIN_TREE | {"node": "dgx-h100"},
        "workload": {"kind": "training", "model": "llama3-8b", "parallel": {"tensor": 8}, "global_batch": 64},
    },
    "experts, 4 groups that drift apart": {
        "topology": THIN_TREE,
        "workload": _MIXTRAL | {"parallel": {"expert": 8, "pipeline": 2, "zero": 1}, "ranks": 32, "global_batch": 32},
    },
}
