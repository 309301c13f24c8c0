"""One run of every catalogue study at two sizes, ten times apart: time and memory keep within the work. Linux only.

Time is the run's own, without start-up. The job grows as the metric named under Work, and at least tenfold.
"""

import multiprocessing
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import netsim
from benchmarks.harness import add_names, command_line, record_of
from benchmarks.timing import in_new_process, peak_mib
from netsim import catalogue
from netsim.support.errors import InputError
from netsim.support.yamlfile import read_mapping

PATIENCE_S = 300  # only against a hang: what is judged is the growth
SLACK = 1.5  # for timing noise, and for caches


class Study(NamedTuple):
    case: str
    unit: str
    size: int
    settings: Callable[[int], dict]  # at a size, with a value for each swept key whose default will not do
    work: str = "bytes_delivered"


def dragonfly(endpoints):
    return {"topology": {"kind": "dragonfly", "endpoints": endpoints}}


def fat_tree(endpoints, radix, **more):
    return {"topology": {"kind": "fat_tree", "radix": radix, "levels": 3, "endpoints": endpoints, **more}}


STUDIES = {
    "checkpoint-interference": Study(
        "fat tree",
        "GPUs",
        32,
        lambda n: {
            "topology.endpoints": n + n // 4,
            "topology.storage.servers": n // 4,
            "workload.parallel.data": n,
            "workload.global_batch": n,
            "workload.checkpoint.size": n * 500 * 10**9 // 128,
        },
    ),
    "collective-sizes": Study(
        "dragonfly",
        "ranks",
        64,
        lambda n: dragonfly(n) | {"workload.ranks": n, "workload.algorithm": "ring", "workload.size": "1MiB"},
        "packet_hops",
    ),
    # The ranks of a whole trace are fixed, so only the network grows.
    "ddp-replay": Study("dragonfly", "endpoints", 72, dragonfly),
    "dragonfly-routing": Study(
        "progressive UGAL", "endpoints", 342, lambda n: dragonfly(n) | {"workload.load": 0.3}, "packet_hops"
    ),
    "equal-cost": Study(
        "dragonfly",
        "endpoints",
        256,
        lambda n: (
            dragonfly(n)
            | {"topology.endpoints": n}
            | {"workload": {"kind": "collective", "op": "all_reduce", "size": "1GiB", "placement": "random"}}
        ),
    ),
    "failed-links": Study(
        "dragonfly",
        "endpoints",
        256,
        lambda n: dragonfly(n) | {"topology.endpoints": n, "faults.links": 0.05},
        "packet_hops",
    ),
    "fat-tree-vs-dragonfly": Study(
        "fat tree",
        "endpoints",
        1024,
        lambda n: fat_tree(n, 16 if n <= 1024 else 36) | {"workload.load": 0.1},
        "packet_hops",
    ),
    "feed-the-gpus": Study(
        "CosmoFlow, Lustre",
        "GPUs",
        72,
        lambda n: {"workload.ranks": n, "topology.storage.servers": n // 36, "topology.endpoints": 1024},
    ),
    "gpu-streaming": Study(
        "H100s, Lustre",
        "GPUs",
        1,
        lambda n: {
            "workload.ranks": n,
            "topology.endpoints": 24,
            "workload.kernel": {},
            "workload.passes": n * 625,
            "workload.simulated_files": 96 * n,
        },
    ),
    "hot-spot": Study(
        "DBBM, 4 queues",
        "endpoints",
        64,
        lambda n: {
            "topology.children": [4, 4, 4] if n == 64 else [8, 8, 10],
            "topology.parents": [1, 4, 4] if n == 64 else [1, 8, 8],
        },
        "packet_hops",
    ),
    "infiniband-vs-ethernet": Study(
        "Ultra Ethernet",
        "endpoints",
        64,
        lambda n: {
            "topology.endpoints": n,
            "topology.radix": 16 if n == 64 else 40,
            "workload": {"kind": "collective", "op": "all_reduce", "size": "8MiB", "placement": "random"},
            "workload.algorithm": "ring",
        },
        "packet_hops",
    ),
    "job-interference": Study(
        "fat tree",
        "GPUs",
        128,
        lambda n: {
            "topology.endpoints": n,
            "routing": "ecmp",
            "workload.jobs.0.parallel.data": n // 4,
            "workload.jobs.0.global_batch": n // 4,
            "workload.jobs.1.parallel.data": n // 4,
            "workload.jobs.1.global_batch": n // 2,
        },
    ),
    "llama-on-ethernet": Study(
        "default",
        "GPUs",
        64,
        lambda n: {"topology.endpoints": n, "workload.global_batch": n // 8, "technology": "ultra_ethernet"},
    ),
    "llm-fat-tree-vs-dragonfly": Study(
        "fat tree",
        "GPUs",
        1024,
        lambda n: {"topology.endpoints": n, "workload.global_batch": n // 4, "routing": "ecmp"},
    ),
    "pfc-storm": Study("DCQCN", "MB", 260, lambda n: {"workload.jobs.0.size": f"{n}MB"}, "packet_hops"),
    "serving-beside-training": Study(
        "beside training", "requests", 30, lambda n: {"workload.jobs.0.requests.count": n}, "completion_time_s"
    ),
    "wide-expert-decoding": Study(
        "fat tree 3:1", "tokens a request", 30, lambda n: {"workload.requests.output_tokens": n}
    ),
    "short-beside-bulk": Study("a class each", "MiB", 16, lambda n: {"workload.jobs.1.size": f"{n}MiB"}, "packet_hops"),
    "small-files": Study(
        "independent",
        "files simulated",
        5000,
        lambda n: {
            "workload.simulated_files": n,
            "workload.data.total_size": n * 18 * 10**8,
            "workload.data.workers": 32,
        },
        "storage_read_bytes",
    ),
    "traffic-study": Study(
        "fat tree 3:1",
        "ranks",
        16,
        lambda n: {
            "topology.endpoints": n,
            "topology.radix": 32,
            "workload.path": str(catalogue.ROOT / "workloads/fitted/llama_fsdp.yaml"),
        },
    ),
    "experts-on-a-dragonfly": Study("dragonfly", "layers", 1, lambda n: {"workload.model.layers": n}),
}


def single_run(name, size):
    path, study = catalogue.find("experiments", name), STUDIES[name]
    content = catalogue.anchor_paths(read_mapping(path), path.parent)
    cases = content.get("cases", {"default": {}})
    case = {key: value for key, value in cases[study.case].items() if key != "sweep"}
    return content | {"cases": {study.case: case | study.settings(size)}, "sweep": {}}


def measure(name, size):
    # Loading the compiled engines takes the same time at any size.
    barrier = {"topology": "fat-tree-72", "workload": {"kind": "collective", "op": "barrier"}}
    netsim.run(barrier | {"sweep": {"engine": ["packet", "flow"]}}, jobs=1, quiet=True)
    started = time.perf_counter()
    record = record_of(single_run(name, size))
    return record[STUDIES[name].work], time.perf_counter() - started, peak_mib()


def check(name):
    study = STUDIES[name]
    sizes = f"{study.size:,} to {10 * study.size:,} {study.unit}"
    try:
        small, large = (
            in_new_process(measure, name, size, patience_s=PATIENCE_S) for size in (study.size, 10 * study.size)
        )
    except (multiprocessing.TimeoutError, InputError, RuntimeError) as error:
        print(f"| {name} | {sizes} | | | | NO: {str(error) or f'over {PATIENCE_S} s'} |", flush=True)
        return False
    work, slower, larger = (after / before for before, after in zip(small, large, strict=True))
    holds = max(slower, larger) <= SLACK * max(work, 10)
    times = f"{small[1]:.2f} to {large[1]:.2f} s ({slower:.1f}x)"
    memory = f"{small[2]:.0f} to {large[2]:.0f} MiB ({larger:.1f}x)"
    print(
        f"| {name} | {sizes} | {work:.1f}x `{study.work}` | {times} | {memory} | {'yes' if holds else 'NO'} |",
        flush=True,
    )
    return holds


def main():
    parser = command_line(__doc__)
    add_names(parser, "STUDY", catalogue.entries("experiments"))
    arguments = parser.parse_args()
    in_new_process(measure, "ddp-replay", 72)  # compiles, if need be
    print("| Study | Size | Work | Time | Peak memory | Holds |\n|---|---|---|---|---|---|")
    holds = [check(name) for name in arguments.names]
    return 0 if all(holds) else 1


if __name__ == "__main__":
    sys.exit(main())
