"""Compares the speed of `packet` and `flow`, start-up and first compilation with those of another checkout.

The two take turns. A time is the median of several CPU times, and a speed-up is the median of the turns' ratios. Where
both simulate packets, the times are for each switch traversal. The first four cases are BookSim's networks.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.accuracy.booksim_cases import experiment as booksim_case
from benchmarks.harness import ROOT, command_line
from benchmarks.timing import children_time, timed_command

UNIFORM = {"kind": "synthetic", "load": 0.5, "warmup": "20us", "duration": "100us"}
RING = {"kind": "collective", "op": "all_reduce", "size": "4MiB", "placement": "random", "algorithm": "ring"}
FIFO_TREE = {"kind": "fat_tree", "radix": 16, "endpoints": 512, "switch": {"queueing": "fifo"}}
TRAINING = {"kind": "training", "model": "llama3-70b", "parallel": {"tensor": 8, "pipeline": 4}, "global_batch": 2048}
SERVERS = {"kind": "fat_tree", "radix": 64, "endpoints": 4096, "node": "dgx-h100"}
WITHOUT_NCCL = {"topology.node.nccl": None}  # whose channels are more connections in some checkouts than in others
EXCHANGE = {"kind": "collective", "op": "all_to_all", "size": "64MB", "placement": "random"}
ULTRA_ETHERNET = {
    "topology": {"kind": "fat_tree", "radix": 64, "endpoints": 1024, "latency": "1us"},
    "technology": "ultra_ethernet",
    "routing": "ecmp",
    "header_size": 64,
    "transport.reliability": "selective",
}
PERMUTATION = [{"src": src, "dst": (389 * src + 517) % 1024, "size": "2MiB"} for src in range(1024)]
CASES = {
    **{
        f"{network}, voq, load {load}": booksim_case(network, "oq", "uniform", load, 1000, 1000)
        for network in ("dragonfly1056", "fattree512")
        for load in (0.5, 0.9)
    },
    "Ultra Ethernet, permutation": ULTRA_ETHERNET | {"workload": {"kind": "messages", "messages": PERMUTATION}},
    "dragonfly, adaptive": {"topology": "dragonfly-1056", "routing": "adaptive", "workload": UNIFORM},
    "fat tree, minimal": {"topology": "fat-tree-1024", "workload": UNIFORM},
    "fat tree, fifo, spray": {"topology": FIFO_TREE, "routing": "spray", "workload": UNIFORM},
    "ring all-reduce, ecmp": {"topology": "fat-tree-1024", "routing": "ecmp", "workload": RING | {"ranks": 256}},
    "flow, training step": {"topology": SERVERS, "routing": "ecmp", "workload": TRAINING, "engine": "flow"}
    | WITHOUT_NCCL,
    "flow, adaptive step": {"topology": SERVERS, "routing": "adaptive", "workload": TRAINING, "engine": "flow"},
    "flow, all-to-all": {"topology": "fat-tree-1024", "routing": "ecmp", "workload": EXCHANGE, "engine": "flow"},
}
TINY = {"topology": "fat-tree-72", "workload": UNIFORM | {"warmup": "1us", "duration": "1us"}}
FIRST_STEP = {
    "topology": {"kind": "fat_tree", "endpoints": 16, "node": "dgx-h100"},
    "workload": {"kind": "training", "model": "bert-large", "parallel": {"tensor": 2}, "global_batch": 8},
}
# Written out, so that checkouts with other defaults simulate the same network.
SAME_NETWORK = {"engine": "packet", "routing": "minimal", "header_size": 0, "transport.reliability": "none"}
SAME_LATENCY = {"topology.switch.latency": "100ns"}
TIMER = """
import json, sys, time, netsim
for line in sys.stdin:
    start = time.process_time()
    (record,) = netsim.run(json.loads(line), quiet=True).records()
    assert record["status"] == "ok", record["error"]
    print(time.process_time() - start, record["packet_hops"] or 0, flush=True)
"""


def timer(checkout, **environment):
    environment = os.environ | {"PYTHONPATH": str(checkout), **environment}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-P", "-c", TIMER], env=environment, **pipes)


def run_time(process, experiment):
    """Return a run's CPU time, for each switch traversal if it has any."""
    has_own = isinstance(experiment["topology"], dict) and "latency" in experiment["topology"].get("switch", {})
    latency = {} if has_own else SAME_LATENCY
    print(json.dumps(SAME_NETWORK | latency | experiment), file=process.stdin, flush=True)
    seconds, traversals = map(float, process.stdout.readline().split())
    return seconds / (traversals or 1)


def script_time(checkout, experiment=TINY, **environment):
    before = children_time()
    with timer(checkout, **environment) as process:
        run_time(process, experiment)
    return children_time() - before


def command_time(checkout):
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tiny.yaml").write_text(json.dumps(TINY))
        command = [sys.executable, "-m", "netsim", "run", "tiny.yaml"]
        return timed_command(command, cwd=folder, env=environment, check=True, stderr=subprocess.DEVNULL)[0]


def first_step_time(checkout):
    with tempfile.TemporaryDirectory() as cache:
        return script_time(checkout, FIRST_STEP, NETSIM_CACHE=cache)


def compare(name, measure, pair, repeats):
    turns = [[measure(each) for each in pair] for _ in range(repeats)]
    other, own = map(median, zip(*turns, strict=True))
    times = " | ".join(f"{each:.3f} s" if each > 1e-4 else f"{each * 1e9:.0f} ns" for each in (other, own))
    print(f"| {name} | {times} | {median(a / b for a, b in turns):.2f} |", flush=True)


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("other", metavar="OTHER_CHECKOUT", type=Path)
    parser.add_argument("--speed-only", action="store_true", help="leave out start-up and compilation")
    arguments = parser.parse_args()
    checkouts = (arguments.other.resolve(), ROOT)
    print("| Case | Other | This | Speed-up |\n|---|---|---|---|")
    with timer(checkouts[0]) as other, timer(checkouts[1]) as own:
        for name, case in CASES.items():
            compare(name, lambda process, case=case: run_time(process, case), (other, own), 9)
    if not arguments.speed_only:
        compare("a tiny run from Python", script_time, checkouts, 9)
        compare("a tiny `netsim run`", command_time, checkouts, 9)
        compare("a first training step on `packet`, with an empty cache", first_step_time, checkouts, 1)
