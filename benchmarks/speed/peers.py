"""netsim beside its peers on the same work, in turn on one core; then its own scaling and start-up. Medians.

About a fifth of netsim's time in the BookSim cases is set-up. The permutation on `flow` is mostly building the network
and sending from Python.

The paths are those of BookSim 2, of htsim's htsim_roce, and of simgrid_case.cpp linked with SimGrid. A peer's time is
its whole process's CPU time. netsim's includes building the network and its routes; its start-up is shown apart.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.accuracy.booksim_cases import experiment
from benchmarks.harness import command_line
from benchmarks.timing import timed_command
from netsim.experiment.execution import simulate
from netsim.experiment.execution.plan import make_plan

CYCLES, LOAD = 1000, 0.5
BOOKSIM_CASES = {
    "dragonfly1056": (1056, "topology=dragonflynew; k=4; n=1; routing_function=min; num_vcs=2; vc_buf_size=256;"),
    "fattree512": (512, "topology=fattree; k=8; n=3; routing_function=nca; num_vcs=1; vc_buf_size=64;"),
}
BOOKSIM_COMMON = f"""
traffic=uniform; packet_size=1; injection_rate={LOAD}; injection_rate_uses_flits=1; seed=1;
routing_delay=0; vc_alloc_delay=1; sw_alloc_delay=1; st_final_delay=1; credit_delay=0; use_noc_latency=0;
speculative=1; vc_allocator=piggyback; sw_allocator=islip; alloc_iters=1; wait_for_tail_credit=0;
sim_type=throughput; warmup_periods=1; sample_period={CYCLES // 2}; max_samples=2;
stopping_thres=0.0; acc_stopping_thres=0.0; latency_thres=1000.0;
"""
HTSIM_OPTIONS = "-nodes 1024 -strat ecmp_host -mtu 4000 -end 3000 -paths 1 -queue_type lossless_input -q 1000"
PLATFORM = """<?xml version='1.0'?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1"><cluster id="tree" prefix="host" suffix="" radical="0-{last}" speed="1Gf" bw="100Gbps" lat="1us"
topology="FAT_TREE" topo_parameters="3;{side},{side},{pods};1,{side},{side};1,1,1" sharing_policy="SPLITDUPLEX"/>
</platform>
"""
PLAIN_MAX_MIN = ["--cfg=network/model:CM02", "--cfg=network/crosstraffic:0", "--cfg=network/TCP-gamma:0"]
LINKS = {"bandwidth": "100Gb/s", "latency": "1us", "switch": {"latency": 0}}
PAYLOAD_ONLY = {"header_size": 0, "transport": {"reliability": "none"}}


def peer(command, files):
    """Its CPU time and its output."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            (Path(folder) / name).write_text(text)
        return timed_command(command, cwd=folder, stderr=subprocess.DEVNULL)


def own(settings, clock=time.process_time):
    """The time and the metrics."""
    spec = make_plan(settings).runs[0].spec
    simulate._last_fabric.clear()
    before = clock()
    result = simulate.simulate(spec)
    assert not result.error, result.error
    return clock() - before, result.metrics


def for_each_hop(settings, clock=time.process_time):
    seconds, metrics = own(settings, clock)
    return seconds / metrics["packet_hops"]


def uniform(network, switch="oq", cycles=CYCLES):
    return experiment(network, switch, "uniform", LOAD, cycles // 2, cycles // 2)


def booksim(binary, network, switch):
    endpoints, settings = BOOKSIM_CASES[network]
    seconds, output = peer([binary, "case.cfg"], {"case.cfg": settings + BOOKSIM_COMMON})
    rate, hops = (
        float(re.findall(rf"{name} average = ([\d.]+)", output)[-1]) for name in ("Injected packet rate", "Hops")
    )
    return seconds / (endpoints * CYCLES * rate * hops), for_each_hop(uniform(network, switch))


def messages(pairs, size):
    return {"kind": "messages", "messages": [{"src": int(src), "dst": int(dst), "size": size} for src, dst in pairs]}


def htsim(binary):
    matrix = binary.parent / "connection_matrices" / "perm_1024n_1024c_0u_2000000b.cm"
    seconds, output = peer([binary, "-tm", matrix, *HTSIM_OPTIONS.split()], {})
    assert output.count("finished at") >= 1024, "htsim did not finish its flows"
    workload = messages(re.findall(r"(\d+)->(\d+)", matrix.read_text()), 2_000_000)
    settings = {"topology": {"kind": "fat_tree", "radix": 16, **LINKS}, "routing": "ecmp", "packet_size": 4000}
    return seconds, own(settings | PAYLOAD_ONLY | {"workload": workload, "engine": "packet"})[0]


def simgrid(binary, side, is_ring):
    ranks = 2 * side**3
    cycle = np.arange(ranks) if is_ring else np.random.default_rng(1).permutation(ranks)
    destination = np.roll(cycle, -1)[np.argsort(cycle)]
    rounds, size = (2 * (ranks - 1), 2**30 // ranks) if is_ring else (1, 2**26)
    files = {"p.xml": PLATFORM.format(last=ranks - 1, side=side, pods=2 * side), "to": " ".join(map(str, destination))}
    seconds, output = peer([binary, "p.xml", "to", str(rounds), str(size), *PLAIN_MAX_MIN], files)
    ring = {"kind": "collective", "op": "all_reduce", "size": 2**30, "algorithm": "ring"}
    workload = ring if is_ring else messages(enumerate(destination), size)
    ours, metrics = own(
        {
            "topology": {"kind": "fat_tree", "radix": 2 * side, "levels": 3, **LINKS},
            "routing": "minimal",
            **PAYLOAD_ONLY,
            "workload": workload,
            "engine": "flow",
        }
    )
    assert 0.75 < metrics["completion_time_s"] / float(output) < 1.33, "the two did not simulate the same thing"
    return seconds, ours


def threads():
    return [for_each_hop(uniform("dragonfly16512") | {"threads": n}, time.perf_counter) for n in (1, 2)]


def size():
    return for_each_hop(uniform("dragonfly16512", cycles=600)), for_each_hop(uniform("dragonfly1056"))


def idle(large, gap):
    """The same packets, back and forth, on a larger network or over a longer time. Set-up is left out."""

    def extra(network, microseconds):
        def sent(count):
            listed = [
                {"src": n % 2 * 71, "dst": 71 - n % 2 * 71, "size": "4MB", "start": f"{n * microseconds}us"}
                for n in range(count)
            ]
            return own(
                {
                    "topology": {"kind": "dragonfly", "endpoints": network},
                    "routing": "minimal",
                    **PAYLOAD_ONLY,
                    "workload": {"kind": "messages", "messages": listed},
                    "engine": "packet",
                }
            )

        (short, few), (long, many) = sent(1), sent(2000)
        return (long - short) / (many["packet_hops"] - few["packet_hops"])

    return extra(large, gap), extra(72, 100)


def command(*arguments, cold=False):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tiny.yaml").write_text("topology: fat-tree-72\nworkload: {kind: collective, op: barrier}")
        before, environment = time.perf_counter(), os.environ | ({"NETSIM_CACHE": folder} if cold else {})
        subprocess.run(
            [sys.executable, "-m", "netsim", *arguments], cwd=folder, env=environment, capture_output=True, check=True
        )
        return time.perf_counter() - before


def duration(seconds):
    return f"{seconds * 1e9:,.0f} ns" if seconds < 1e-4 else f"{seconds:.3g} s"


def table(headings, cases, repeats):
    print(f"\n| Case | {headings} | Ratio |\n|---|---|---|---|")
    for name, case in cases.items():
        pairs = [case() for _ in range(repeats)]
        first, second = (duration(statistics.median(each)) for each in zip(*pairs, strict=True))
        print(f"| {name} | {first} | {second} | {statistics.median(a / b for a, b in pairs):.1f} |", flush=True)


def main():
    parser = command_line(__doc__)
    for name in ("booksim", "htsim", "simgrid"):
        parser.add_argument(f"--{name}", metavar="PATH", type=lambda path: Path(path).resolve())
    parser.add_argument("--repeats", type=int, default=3)
    given, peers = parser.parse_args(), {}
    for engine in ("packet", "flow"):
        own({"topology": "fat-tree-72", "workload": {"kind": "collective", "op": "barrier"}, "engine": engine})
    for network in BOOKSIM_CASES if given.booksim else ():
        for switch, queueing in (("iq", "fifo"), ("oq", "voq")):
            peers[f"BookSim, {network}, `{queueing}`: a switch traversal"] = partial(
                booksim, given.booksim, network, switch
            )
    if given.htsim:
        peers["htsim: a permutation on 1,024 hosts"] = partial(htsim, given.htsim)
    if given.simgrid:
        peers["SimGrid: a ring all-reduce on 1,024"] = partial(simgrid, given.simgrid, 8, True)
        peers["SimGrid: a permutation on 8,192"] = partial(simgrid, given.simgrid, 16, False)
    table("Peer | netsim", peers, given.repeats)
    scaling = {
        "One thread, and two, at 16,512 endpoints": threads,
        "16,512 endpoints, and 1,056": size,
        "One busy pair among 16,512 endpoints, and among 72": partial(idle, 16_512, 100),
        "Pauses of 1 s, and of 100 us": partial(idle, 72, 10**6),
    }
    table("A traversal in the first | In the second", scaling, given.repeats)
    print("\n| Start-up | Wall time |\n|---|---|")
    for name, arguments in {"`netsim --help`": ["--help"], "A tiny run": ["run", "tiny.yaml"]}.items():
        print(f"| {name} | {statistics.median(command(*arguments) for _ in range(given.repeats)):.2f} s |")
    print(f"| The first run, which compiles | {command('run', 'tiny.yaml', cold=True):.0f} s |")


if __name__ == "__main__":
    main()
