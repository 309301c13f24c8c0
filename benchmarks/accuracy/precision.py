"""Checks the two things that netsim decides for a synthetic run: when it is precise enough, and where it saturates.

`points` runs points of latency curves with no `duration`, on several seeds. The truth is one run, on another seed,
of four times the longest duration that any seed chose, after a warm-up of a quarter of that.
`saturation` compares `load: saturation` with bounds that follow from counting links, and with the throughput of a
`fifo` switch of 8 ports (Karol, Hluchyj and Morgan, IEEE Transactions on Communications 35(12), 1987, table I).
"""

import numpy as np

import netsim
from benchmarks.harness import add_names, command_line, record_of
from benchmarks.timing import timed

SEEDS = range(1, 9)
TREE = {"kind": "fat_tree", "radix": 16, "levels": 3, "endpoints": 512}
DRAGONFLY = {"kind": "dragonfly", "endpoints": 342}
SWITCH = {"kind": "single_switch", "endpoints": 8}
CURVES = {
    "fat tree, uniform": (TREE, "adaptive", {}, [0.1, 0.6, 0.9]),
    "dragonfly, uniform": (DRAGONFLY, "minimal", {}, [0.3, 0.85]),
    "dragonfly, next_group": (DRAGONFLY, "adaptive", {"pattern": "next_group"}, [0.1, 0.3]),
    "torus, tornado": ({"kind": "torus", "shape": [8, 8]}, "minimal", {"pattern": "coordinate_tornado"}, [0.1, 0.3]),
    "one switch": (SWITCH, "minimal", {}, [0.05, 0.7, 0.95]),
}
# Each has a network, its routing, its traffic, and the load that fills its busiest link.
BOTTLENECKS = {
    "dragonfly-72, next_group": ("dragonfly-72", "minimal", {"pattern": "next_group"}, 1 / 8),
    "dragonfly-1056, next_group": ("dragonfly-1056", "minimal", {"pattern": "next_group"}, 1 / 32),
    "ring of 8, tornado": ({"kind": "torus", "shape": [8]}, "minimal", {"pattern": "tornado"}, 1 / 3),
    "mesh of 8 x 8, uniform": ({"kind": "mesh", "shape": [8, 8]}, "minimal", {"include_self": True}, 1 / 2),
    "fat tree 3:1, uniform": (
        {"kind": "fat_tree", "radix": 32, "levels": 2, "endpoints": 384, "oversubscription": 3},
        "spray",
        {},
        383 / 360 / 3,
    ),
    "a hot spot among 64": (SWITCH | {"endpoints": 64}, "minimal", {"pattern": "hotspot"}, 1 / (63 * 0.1 + 0.9)),
    "one switch, shift": (SWITCH, "minimal", {"pattern": "shift"}, 1),
    "a fifo switch": (SWITCH | {"switch": {"queueing": "fifo"}}, "minimal", {"include_self": True}, 0.6184),
}


def experiment(topology, routing, workload, **more):
    return {"topology": topology, "routing": routing, "workload": {"kind": "synthetic", **workload}, **more}


def points():
    print("| Curve | Load | Durations | Worst error | Within their interval |\n" + "|---" * 5 + "|")
    errors, covered = [], []
    for name, (topology, routing, workload, loads) in CURVES.items():
        for load in loads:
            point = experiment(topology, routing, workload | {"load": load})
            results = netsim.run(point | {"sweep": {"seed": list(SEEDS)}}, quiet=True)
            durations = [netsim.picoseconds(results.settings(row)["workload"]["duration"]) for row in range(len(SEEDS))]
            lengths = {"workload.warmup": f"{max(durations)}ps", "workload.duration": f"{4 * max(durations)}ps"}
            truth = record_of(point | lengths | {"seed": 0})["latency_mean_s"]
            misses = (results.table["latency_mean_s"] - truth).abs()
            own = misses <= results.table["latency_mean_s_ci95"]
            errors, covered = [*errors, *misses / truth], [*covered, *own]
            span = f"{min(durations) / 1e6:,.0f} to {max(durations) / 1e6:,.0f} µs"
            print(f"| {name} | {load} | {span} | {misses.max() / truth:.2%} | {own.sum()} of {len(own)} |", flush=True)
    within = np.mean(np.array(errors) <= 0.02)
    print(f"\nmedian error {np.median(errors):.2%}, worst {np.max(errors):.1%}, {within:.0%} within 2%")
    print(f"{np.mean(covered):.0%} of {len(covered)} intervals hold the truth\n")


def saturation():
    print("| Case | Bound | Errors over the seeds | CPU time of a search |\n" + "|---" * 4 + "|")
    for name, (topology, routing, workload, bound) in BOTTLENECKS.items():
        search = experiment(topology, routing, workload | {"load": "saturation"}, sweep={"seed": list(SEEDS)})
        table, seconds = timed(lambda search=search: netsim.run(search, jobs=1, quiet=True).table)
        errors = table["saturation_load"] / bound - 1
        span = f"{errors.min():+.1%} to {errors.max():+.1%}"
        print(f"| {name} | {bound:.4g} | {span} | {seconds / len(SEEDS):.1f} s |", flush=True)


if __name__ == "__main__":
    checks = {"points": points, "saturation": saturation}
    parser = command_line(__doc__)
    add_names(parser, "CHECK", checks)
    for each in parser.parse_args().names:
        checks[each]()
