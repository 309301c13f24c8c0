"""`hybrid` against `packet` where congestion outlives a transfer: bursts beside repeated collectives.

Each seed draws one mix, and the seeds take the congestion controls in turn. A mix is within the bound if its completion
time and every job's slowdown are within 10% of `packet`'s, or else differ by no more than `packet`'s own runs do
over seeds.
"""

import random
import sys

import pandas as pd

from benchmarks.accuracy.hybrid_cases import completion_and_slowdowns
from benchmarks.harness import command_line, record_of

BOUND = 0.10
MORE_SEEDS = 8
CONTROLS = {
    "dcqcn": {"technology": "roce", "transport.congestion_control": "dcqcn"},
    "dcqcn_nic": {"technology": "roce", "transport": {"congestion_control": "dcqcn_nic"}},
    "nscc": {"technology": "ultra_ethernet"},
    "pfc alone": {"technology": "roce", "transport": {"congestion_control": "none"}},
    "credits": {"technology": "infiniband"},
}
TOPOLOGIES = [
    {"kind": "single_switch", "endpoints": 12},
    {"kind": "fat_tree", "radix": 8, "levels": 2, "endpoints": 16},
    {"kind": "fat_tree", "radix": 6, "levels": 2, "endpoints": 12, "oversubscription": 2},
    {"kind": "dragonfly", "endpoints_per_switch": 1, "switches_per_group": 3, "global_links_per_switch": 1},
]
ENDPOINTS = 12  # that every topology has


def draw_mix(seed):
    """Return the name of a congestion control, and an experiment in which bursts strike a repeated collective."""
    rng, control = random.Random(seed), list(CONTROLS)[seed % len(CONTROLS)]
    places, size = rng.sample(range(ENDPOINTS), rng.randint(2, 5)), rng.choice([2, 4, 8, 16])
    op, iterations = rng.choice(["all_reduce", "all_reduce", "all_gather", "all_to_all"]), rng.randint(100, 300) // size
    jobs = [{"kind": "collective", "op": op, "size": f"{size}MB", "iterations": iterations, "placement": places}]
    for _ in range(rng.choice([1, 1, 2])):
        root = rng.choice(places)
        others = rng.sample([each for each in range(ENDPOINTS) if each != root], rng.randint(2, 5))
        burst = {
            "kind": "collective",
            "op": rng.choice(["gather", "gather", "all_to_all"]),
            "placement": [root, *others],
        }
        jobs.append(burst | {"size": f"{rng.choice([10, 30, 100])}MB", "start": f"{rng.randrange(100, 2500)}us"})
    workload = {"kind": "jobs", "jobs": jobs}
    return control, {"topology": rng.choice(TOPOLOGIES), "workload": workload, "seed": seed, **CONTROLS[control]}


def figures(experiment, **overrides):
    """Return a run's completion time and each job's slowdown."""
    record = record_of(experiment | overrides)
    return pd.Series(completion_and_slowdowns(record)), record.get("as_packets_share")


def compare(seed):
    """Return the largest error of a mix, and whether every figure is within the bound or `packet`'s own spread."""
    control, experiment = draw_mix(seed)
    (packet, _), (hybrid, share) = (figures(experiment, engine=engine) for engine in ("packet", "hybrid"))
    errors = (hybrid / packet - 1).abs()
    is_within = is_in_range = errors <= BOUND
    if not is_within.all():
        others = [figures(experiment, engine="packet", seed=seed + 1000 * turn)[0] for turn in range(1, MORE_SEEDS + 1)]
        spread = pd.DataFrame([packet, *others])
        is_in_range = is_in_range | hybrid.between(spread.min(), spread.max())
        is_within = is_within | ((hybrid - packet).abs() <= spread.max() - spread.min())
    verdicts = {"is_in_range": is_in_range.all(), "is_within": is_within.all()}
    return {"seed": seed, "control": control, "error": errors.max(), **verdicts, "as_packets": share}


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("first", metavar="FIRST_SEED", nargs="?", type=int, default=1000, help="by default 1000")
    parser.add_argument("count", metavar="COUNT", nargs="?", type=int, default=200, help="by default 200")
    arguments = parser.parse_args()
    table = pd.DataFrame(map(compare, range(arguments.first, arguments.first + arguments.count)))
    print("| Control | Mixes | Median error | Worst | Over 10% | And outside `packet`'s range | And over its spread |")
    print("|---|---|---|---|---|---|---|")
    for control, rows in [*table.groupby("control"), ("all", table)]:
        errors = rows["error"]
        counts = [(errors > BOUND).sum(), (~rows["is_in_range"]).sum(), (~rows["is_within"]).sum()]
        print("", control, len(rows), f"{errors.median():.1%}", f"{errors.max():.1%}", *counts, "", sep=" | ")
    print(f"\n{table.nlargest(12, 'error').round(3).to_string(index=False)}")
    sys.exit(0 if table["is_within"].all() else 1)
