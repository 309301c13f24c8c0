"""Time and peak memory to simulate a step and a checkpoint of Llama 3 70B on 4,096 GPUs. Linux only."""

import netsim
from benchmarks.harness import command_line
from benchmarks.timing import peak_mib

EXPERIMENT = {
    "topology": {"kind": "fat_tree", "radix": 64, "endpoints": 4160, "node": "dgx-h100", "storage": "lustre"},
    "topology.storage.servers": 64,
    "topology.storage.placement": "spread",
    "workload": "llama3-70b-step",
    "workload.checkpoint": {"interval": 100},
    "routing": "ecmp",
    "engine": "flow",
}

if __name__ == "__main__":
    command_line(__doc__).parse_args()
    print("| Checkpoint | Lasts | Costs | Wall time | Peak memory |\n|---|---|---|---|---|")
    for name in ("blocking", "asynchronous"):
        overrides = {"workload.checkpoint.asynchronous": name != "blocking"}
        (run,) = netsim.run(EXPERIMENT, jobs=1, overrides=overrides, quiet=True).records()
        times = f"{run['checkpoint_time_s']:.2f} s | {run['checkpoint_cost_s']:.2f} s | {run['wall_time_s']:.0f} s"
        print(f"| {name} | {times} | {peak_mib():.0f} MiB |", flush=True)
