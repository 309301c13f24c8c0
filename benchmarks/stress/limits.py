"""Input past each limit in docs/experiments.md is refused quickly and cleanly, in 4 GiB of address space.

Linux only.
"""

import gzip
import json
import re
import resource
import sys
import tempfile
from pathlib import Path

import h5py

from benchmarks.harness import command_line
from benchmarks.stress.sweep import TINY, measure, write_sweep
from netsim.program.program import OPERATION

ADDRESS_SPACE = 4 * 2**30
QUICK_S = 15  # telling that a file is too large can take decompressing 2 GiB
PATIENCE_S = 40
MESSAGE = {"src": 0, "dst": 1, "size": "1KiB"}
BASE = {"topology": "fat-tree-72", "workload": {"kind": "messages", "messages": [MESSAGE]}, "engine": "packet"}
SERVERS = {"kind": "single_switch", "endpoints": 16, "node": "dgx-h100", "storage": "lustre"}
GOAL = "num_ranks 2\n"


def text(path, content):
    path.write_text(content)
    return path.name


def sparse(path, beginning, size):
    with path.open("wb") as file:
        file.write(beginning.encode())
        file.truncate(size)
    return path.name


def compressed(path, beginning, mebibytes):
    path.write_bytes(gzip.compress(beginning.encode()) + gzip.compress(b" " * 2**20) * mebibytes)
    return path.name


def native_trace(path, operations):
    """Only the start of a trace. Its chunks are never written, so the file is small."""
    with h5py.File(path, "w") as file:
        file.attrs.update(format="netsim trace", format_version=1)
        for name, dtype in {"operations": OPERATION, "need_counts": "i4"}.items():
            file.create_dataset(name, (operations,), dtype, compression="gzip")
        file.update(needs=[0], membership=[[0]], script_of_rank=[0], about=json.dumps({"scripts": []}))
    return path.name


def ring(switches):
    cables = (f"s{n},s{(n + 1) % switches},switch,switch\nh{n},s{n},endpoint,switch\n" for n in range(switches))
    return "source,target,source_kind,target_kind\n" + "".join(cables)


def aliases(levels):
    return "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(levels))


def topology(kind, **settings):
    return {"topology": {"kind": kind, **settings}}


def workload(kind, **settings):
    return {"workload": {"kind": kind, **settings}}


def refused(folder):
    """A name, a pattern for the message, and the changes to BASE or the whole text of the experiment."""
    yield "Endpoints", "262,144", topology("fat_tree", endpoints=262_145)
    yield "Endpoints, 10^12", "262,144", topology("dragonfly", endpoints=10**12)
    yield "Endpoints, by shape", "262,144", topology("torus", shape=[1000] * 3)
    yield "Cables", "2,000,000", topology("hyperx", shape=[200, 200])
    cables = text(folder / "cables.csv", "source,target,count\na,b,2000001\n")
    yield "Cables, in a file", "2,000,000", topology("file", path=cables)
    yield "Route tables", "250,000,000", topology("file", path=text(folder / "ring.csv", ring(16_000)))
    yield "Runs", "100,000", {"sweep": {"seed": list(range(1000)), "header_size": list(range(101))}}
    yield "Runs, in one list", "100,000", {"sweep": {"seed": list(range(100_001))}}

    yield "YAML size", "2,097,152", "#" * (2 * 2**20 + 1)
    yield "YAML nesting", "40", "a: " + "[" * 100_000 + "]" * 100_000
    yield "YAML aliases", "1,000,000", aliases(12)
    large = sparse(folder / "large.csv", "src,dst,size\n", 2**28 + 1)
    yield "CSV size", "268,435,456", workload("messages", path=large)
    many = text(folder / "many.csv", "src,dst,size\n" + "0,1,1\n" * 5_000_001)
    yield "CSV messages", "5,000,000", workload("messages", path=many)
    fabric = sparse(folder / "fabric.csv", "source,target\n", 2**28 + 1)
    yield "Fabric file size", "268,435,456", topology("file", path=fabric)

    yield "Trace size", "2,147,483,648", workload("trace", path=sparse(folder / "large.goal", GOAL, 2**31 + 1))
    yield "Decompressed size", "2,147,483,648", workload("trace", path=compressed(folder / "a.goal.gz", GOAL, 20_000))
    yield (
        "Darshan log size",
        "268,435,456",
        ({"topology": SERVERS} | workload("trace", path=sparse(folder / "large.darshan", "3.41", 2**28 + 1))),
    )
    layers = text(folder / "layers.txt", "MICRO\n10000\n" + "layer -1 1 ALLREDUCE 8 1 NONE 0 1 NONE 0 1\n" * 10_000)
    wide = topology("fat_tree", endpoints=65_536)
    yield "Operations, mirrored", "2,000,000,000", wide | workload("trace", path=layers, ranks=65_536)
    long = native_trace(folder / "long.h5", 200_000_000)
    yield "Operations, in a trace file", "50,000,000", workload("trace", path=long)
    step = workload("training", model="llama3-8b", parallel={"zero": 3}, global_batch=1000 * 65_536)
    yield "Operations, in training", "operations", wide | step | {"topology.node": "dgx-h100"}
    yield (
        "Pairs of ranks",
        "pairs",
        wide | workload("collective", op="all_to_all", size="1MiB", ranks=4097, algorithm="pairwise"),
    )

    stream = workload("stream", data={"files": 10**8, "sample_size": "1MB"}, simulated_files=21_000_000)
    yield "Storage requests, stream", "20,000,000", {"topology": SERVERS} | stream
    loader = workload("loader", batch=10**6, batch_time="1s", data={"files": 10**9, "sample_size": "1MB"})
    yield "Storage requests, loader", "20,000,000", {"topology": SERVERS} | loader
    yield "Packets", "100,000,000,000", workload("messages", messages=[MESSAGE | {"size": "500TB"}])
    yield "Endpoints, over planes", "262,144", topology("fat_tree", endpoints=131_072, planes=4)
    sites = {"count": 64, "distance_km": 1, "links": 10**6}
    yield (
        "Long links",
        "2,000,000",
        topology("fat_tree", endpoints=1024, sites=sites, radix=8) | {"faults": {"links": [["a", "b"]]}},
    )
    exchange = {"kind": "collective", "op": "all_to_all", "size": "1MiB", "ranks": 8192}
    yield (
        "Pairs of ranks, on hybrid",
        "pairs|packets",
        wide | {"workload": exchange, "engine": "hybrid", "technology": "roce"},
    )
    yield "Traffic classes", "16", {"classes": {f"class{number}": {} for number in range(17)}}
    yield "Size of a plot", "40", {"plots": {"size": [1000, 1000]}}
    yield "Packet size", "packet_size", {"packet_size": 2**20 + 1}
    yield "Link latency", "latency", {"topology.latency": "2s"}
    yield "Simulated time, stated", "limit", workload("synthetic", duration="1201h")


def failed(folder):
    """The same, for limits that only a run can reach. The last two need about all the address space there is."""
    slow = workload("messages", messages=[MESSAGE | {"size": "1TB"}]) | {"topology.bandwidth": "1Mb/s"}
    yield "Simulated time, reached on flow", "limit of 50days", slow | {"engine": "flow"}
    late = workload("messages", messages=[MESSAGE | {"start": "1200h"}])
    yield "Simulated time, reached on packet", "limit of 50days", late
    pauses = "".join(f"l{n}: calc {30 * 86_400 * 10**9}\n" for n in range(2)) + "l1 requires l0\n"
    path = text(folder / "slow.goal", f"{GOAL}rank 0 {{\n{pauses}}}\n")
    yield "Simulated time, reached in a trace", "limit of 50days", workload("trace", path=path)
    far = topology("single_switch", endpoints=64, latency="1s", switch={"buffer": "1GB"}) | {"packet_size": 64}
    yield (
        "Packets at once",
        "50,000,000|out of memory",
        far | workload("synthetic", load=1, warmup="0us", duration="2ms"),
    )
    spread = topology("fat_tree", radix=32, levels=3, endpoints=2048) | {"routing": "spray", "engine": "flow"}
    everyone = workload("collective", op="all_gather", size="1GiB", algorithm="direct")
    yield "Uses of links", "100,000,000|out of memory", spread | everyone


def limit_memory():
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))


def check(folder, name, wanted_status, phrase, settings):
    experiment, log = folder / f"{name}.yaml", folder / "output.txt"
    experiment.write_text(settings if isinstance(settings, str) else json.dumps(BASE | settings))
    with log.open("w") as output:
        usage = measure(experiment, PATIENCE_S, stdout=output, stderr=output, preexec_fn=limit_memory)
    said = log.read_text().replace(str(experiment), "")
    faults = {
        f"expected exit {wanted_status}": usage.status != wanted_status,
        "slow": usage.seconds > (QUICK_S if wanted_status == 2 else PATIENCE_S),
        "traceback": "Traceback" in said,
        "limit not named": not re.search(phrase, said),
    }
    verdict = ", ".join(fault for fault, is_found in faults.items() if is_found)
    figures = f"{usage.status} | {usage.seconds:.1f} s | {usage.peak_mib:.0f} MiB"
    print(f"| {name} | {figures} | {f'NO: {verdict}' if verdict else 'yes'} |", flush=True)
    if verdict:
        print(f"{name}: {said[-600:]}", file=sys.stderr)
    return not verdict


def main():
    parser = command_line(__doc__)
    parser.add_argument(
        "parts", metavar="TEXT", nargs="*", default=[""], help="run only the cases whose names contain one of these"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure(write_sweep(folder / "compile.yaml", TINY, 1))
        measure(folder / text(folder / "compile-flow.yaml", json.dumps(BASE | {"engine": "flow"})))
        print("| Past the limit of | Exit | Time | Peak memory | Holds |\n|---|---|---|---|---|")
        holds = [
            check(folder, case, status, phrase, settings)
            for status, cases in ((2, refused), (1, failed))
            for case, phrase, settings in cases(folder)
            if any(part in case for part in arguments.parts)
        ]
    return 0 if all(holds) else 1


if __name__ == "__main__":
    sys.exit(main())
