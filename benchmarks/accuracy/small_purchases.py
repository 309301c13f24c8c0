"""The choices of `netsim design` on small purchases, against running every candidate and layout on packets.

A purchase with `parallel: auto` has each network try every layout that `auto` could choose.
Exits with 1 if the work costs over 2% more on a choice than on the true best.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.harness import command_line
from netsim.experiment.execution.plan import make_plan
from netsim.experiment.execution.simulate import simulate
from netsim.experiment.studies.design.runs import time_of
from netsim.experiment.studies.design.search import plan_search, run_search
from netsim.workload.training.estimates import in_words

BOUND = 0.02
DENSE = {"layers": 2, "hidden": 1024, "heads": 2, "sequence": 2048, "vocabulary": 2000, "flash_attention": True}
EXPERTS = DENSE | {"feed_forward": 512, "experts": 16, "experts_per_token": 2}
TRAINING = {"kind": "training", "micro_batch": 1}
PURCHASES = {
    "Experts on 32 H100s": {
        "gpus": 32,
        "radix": 8,
        "node": "dgx-h100",
        "families": ["fat_tree", "rail", "dragonfly"],
        "workloads": [TRAINING | {"model": EXPERTS, "global_batch": 32, "parallel": {"expert": 16, "zero": 1}}],
    },
    "Two kinds of job that share 32 GPUs": {
        "gpus": 32,
        "radix": 8,
        "families": ["fat_tree", "hyperx"],
        "technologies": ["infiniband", "ultra_ethernet"],
        "workloads": [
            TRAINING | {"model": DENSE, "global_batch": 32, "ranks": 8, "parallel": {"zero": 1}},
            TRAINING | {"model": EXPERTS, "global_batch": 16, "ranks": 8, "parallel": {"expert": 8}},
        ],
    },
    "A free layout on 16 GPUs": {
        "gpus": 16,
        "radix": 8,
        "families": ["fat_tree"],
        "technologies": ["infiniband", "roce"],
        "workloads": [TRAINING | {"model": DENSE, "global_batch": 32, "parallel": "auto"}],
    },
}


def on_packets(option, scenario):
    """Return the times of a scenario's workloads on a candidate, by the words for each layout that it can have."""
    spec = make_plan(option.settings | {"workload": scenario.workload, "engine": "packet", "seed": 1}).runs[0].spec
    workloads = {"": spec.workload}
    if scenario.chooses_layouts:
        possible = (
            spec.workload.with_layout(each, spec.topology, 1) for each in spec.workload.estimates(spec.topology)
        )
        workloads = {in_words(each.model_dump(exclude_none=True)): each for each in possible if each}
    records = {name: simulate(spec.model_copy(update={"workload": each})).metrics for name, each in workloads.items()}
    return {
        name: statistics.geometric_mean(
            statistics.geometric_mean(time_of(record, each) for each in own) for own in scenario.prefixes.values()
        )
        for name, record in records.items()
    }


def excess(name, study, folder):
    path = Path(folder, "study.yaml")
    path.write_text(yaml.safe_dump(study))
    found = run_search(search := plan_search(path, {}), None, 1)
    costs = {
        (option.name, layout): option.cluster_cost_usd * time
        for option in search.options
        for layout, time in on_packets(option, *option.cluster.scenarios).items()
    }
    (chosen,) = (each for each in found["candidates"] if each["name"] == found["recommended"])
    choice = chosen["name"], chosen["layouts"][0] if search.clusters[0].scenarios[0].chooses_layouts else ""
    best = min(costs, key=costs.get)
    print(
        f"| {name} | {len(costs)} | {' '.join(choice)} | {' '.join(best)} | {costs[choice] / costs[best] - 1:.1%} |",
        flush=True,
    )
    return costs[choice] / costs[best] - 1


if __name__ == "__main__":
    command_line(__doc__).parse_args()
    print("| Purchase | Runs on packets | Choice | True best | Excess cost |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(max(excess(*each, scratch) for each in PURCHASES.items()) > BOUND)
