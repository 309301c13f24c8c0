"""CPU time and peak memory of the largest runs, beside those of another checkout. Linux only.

Llama has tensor 8 and pipeline 16, and the same work for each GPU at every size. On the dragonfly each flow has about
five times as many links as on the fat tree, and its split takes up to 24 rounds. The experts run on a rail network with
`adaptive` routing. The cost of a switch traversal is for uniform traffic on fat trees of three levels, and depends on
how much of the processor's cache other work leaves.

Each run has a process of its own on one core, and is timed after a small one has loaded the compiled code.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, add_names, command_line

TIMER = """
import json, resource, sys, time, netsim
small, experiment = json.load(sys.stdin)
netsim.run(small, quiet=True)
start = time.process_time()
(record,) = netsim.run(experiment, quiet=True).records()
assert record["status"] == "ok", record["error"]
print(json.dumps(record | {"cpu_s": time.process_time() - start, "mib": resource.getrusage(0).ru_maxrss >> 10}))
"""
FAT_TREE, DRAGONFLY = {"kind": "fat_tree", "radix": 128}, {"kind": "dragonfly"}
MANY_EXPERTS = {"layers": 61, "hidden": 7168, "heads": 128, "kv_heads": 128, "head_size": 128, "feed_forward": 2048}
MANY_EXPERTS |= {"sequence": 4096, "vocabulary": 129280, "experts": 256, "experts_per_token": 8}
MANY_EXPERTS |= {"gated": True, "dropout": False, "flash_attention": True, "tied_embeddings": False}


def measure(checkout, experiment):
    small = {"topology": "fat-tree-72", "workload": exchange(72)["workload"], "engine": experiment["engine"]}
    finished = subprocess.run(
        [sys.executable, "-P", "-c", TIMER],
        input=json.dumps([small, experiment]),
        env=os.environ | {"PYTHONPATH": str(checkout)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(finished.stdout)


def show(case, record, other=None, beside=""):
    comparison = f"{beside}: {other['cpu_s']:.1f} s | {record['cpu_s'] / other['cpu_s']:.3g}" if other else " | "
    simulated = f"{record['completion_time_s']:.5g} s" + (f" ({other['completion_time_s']:.5g} s)" if other else "")
    print(f"| {case} | {simulated} | {record['mib']:,} MiB | {record['cpu_s']:.1f} s | {comparison} |", flush=True)


def llama(shape, routing, gpus):
    parallel = {"tensor": 8, "pipeline": 16, "data": gpus // 128, "zero": 1}
    workload = {"kind": "training", "model": "llama3-405b", "parallel": parallel, "global_batch": gpus // 8}
    topology = shape | {"endpoints": gpus, "node": "dgx-h100"}
    return {"topology": topology, "workload": workload, "routing": routing, "engine": "flow"}


def exchange(ranks, **settings):
    workload = {"kind": "collective", "op": "all_to_all", "size": "1GiB", **settings}
    return {"topology": FAT_TREE | {"endpoints": ranks, "node": "dgx-h100"}, "workload": workload, "engine": "flow"}


def dense(other):
    for case, experiment in {
        "16,384 GPUs": llama(FAT_TREE | {"radix": 64}, "ecmp", 16_384),
        "131,072 GPUs, rings": llama(FAT_TREE, "ecmp", 131_072) | {"workload.algorithm": "ring"},
        "131,072 GPUs": llama(FAT_TREE, "ecmp", 131_072),
    }.items():
        show(f"Llama 3 405B, {case}", measure(ROOT, experiment), measure(other, experiment), "other")


def adaptive(_):
    tree, dragonfly = (measure(ROOT, llama(shape, "adaptive", 16_384)) for shape in (FAT_TREE, DRAGONFLY))
    show("Llama 3 405B, 16,384 GPUs, adaptive dragonfly", dragonfly, tree, "adaptive tree")


def experts(other):
    parallel = {"expert": 64, "pipeline": 16, "zero": 1}
    workload = {"kind": "training", "model": MANY_EXPERTS, "parallel": parallel, "global_batch": 15360}
    topology = {"kind": "rail", "endpoints": 4096, "radix": 64, "node": "dgx-h100"}
    experiment = {"topology": topology, "workload": workload, "routing": "adaptive", "engine": "flow"}
    show("256 experts, 4,096 GPUs", measure(ROOT, experiment), measure(other, experiment), "other")


def all_to_all(_):
    for routing, skew in (("adaptive", 0), ("adaptive", 0.5), ("ecmp", 0)):
        case = f"All-to-all on 32,768 ranks, {routing}, skew {skew}"
        show(case, measure(ROOT, exchange(32_768, skew=skew) | {"routing": routing}))


def messages(_):
    def random_messages(count, folder):
        rng, path = np.random.default_rng(1), Path(folder) / f"{count}.csv"
        src, sizes = rng.integers(72, size=count), rng.integers(10**5, 10**7, size=count)
        rows = np.column_stack([src, (src + rng.integers(1, 72, size=count)) % 72, sizes])
        np.savetxt(path, rows, "%d", ",", header="src,dst,size", comments="")
        return {"topology": "fat-tree-72", "workload": {"kind": "messages", "path": str(path)}, "engine": "flow"}

    with tempfile.TemporaryDirectory() as folder:
        few, many = (measure(ROOT, random_messages(count, folder)) for count in (10_000, 100_000))
    show("100,000 random messages", many, few, "10,000")


def simai(_):
    header = "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 8 ep: 1 pp: 12 all_gpus: 9216"
    row = "layer -1 500000 ALLGATHER 50331648 500000 REDUCESCATTER 50331648 500000 {} 100"
    rows = [row.format("NONE 0" if number % 15 else "REDUCESCATTER 200000000") for number in range(1500)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "workload.txt"
        path.write_text("\n".join([header, str(len(rows)), *rows, ""]))
        topology = FAT_TREE | {"endpoints": 9216, "node": "dgx-h100"}
        experiment = {"topology": topology, "workload": {"kind": "trace", "path": str(path)}, "engine": "flow"}
        show("SimAI, 1,500 rows, 9,216 GPUs", measure(ROOT, experiment))
        analysis = subprocess.Popen([sys.executable, "-m", "netsim", "analyze", path], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(analysis.pid, 0)
        assert status == 0
        print(f"| The same, analysed | | {usage.ru_maxrss >> 10:,} MiB | {usage.ru_utime + usage.ru_stime:.1f} s | | |")


def traversals(_):
    for load, duration in ((0.1, "100us"), (0.5, "30us")):
        workload = {"kind": "synthetic", "load": load, "warmup": "5us", "duration": duration}
        costs = []
        for endpoints, radix in ((1024, 16), (10_240, 36)):
            topology = {"kind": "fat_tree", "radix": radix, "levels": 3, "endpoints": endpoints}
            longer = workload | {"duration": f"{int(duration[:-2]) * 10_240 // endpoints}us"}
            record = measure(ROOT, {"topology": topology, "workload": longer, "engine": "packet"})
            costs.append(1e9 * record["cpu_s"] / record["packet_hops"])
        figures = f"{costs[1]:.0f} ns | 1,024 endpoints: {costs[0]:.0f} ns | {costs[1] / costs[0]:.2f}"
        print(f"| A `packet` traversal on 10,240 endpoints, load {load} | | | {figures} |", flush=True)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (dense, adaptive, experts, all_to_all, messages, simai, traversals)}
    parser = command_line(__doc__)
    parser.add_argument("other", metavar="OTHER_CHECKOUT", type=Path)
    add_names(parser, "CASE", cases)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print("| Case | Simulated (beside) | Peak memory | CPU time | Beside | Ratio |\n|---|---|---|---|---|---|")
    for name in arguments.names:
        cases[name](arguments.other.resolve())
