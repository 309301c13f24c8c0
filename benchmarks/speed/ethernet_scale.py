"""Ultra Ethernet's speed beside htsim_uec, in turn on one core, and its memory on 16,384 endpoints.

The peer's time is its whole process's CPU time. netsim's includes building the network and its routes.
"""

import os
import re
from pathlib import Path
from statistics import mean, median

import numpy as np

from benchmarks.ethernet import read_flows, read_rows, run
from benchmarks.harness import command_line, record_of
from benchmarks.speed.peers import peer
from benchmarks.timing import peak_mib, timed


def peer_files(row, flows):
    hosts, link = int(row["leaves"] * row["hosts_per_leaf"]), f"Downlink_speed_Gbps {row['link_gbps']}"
    delays = f"Downlink_Latency_ns {row['link_latency_ns']}\nSwitch_Latency_ns {row['switch_latency_ns']}"
    down, up = int(row["hosts_per_leaf"]), int(row["uplinks_per_leaf"])
    network = (
        f"Nodes {hosts}\nTiers 2\nPodsize {hosts}\n\n"
        f"Tier 0\n{link}\nRadix_Down {down}\nRadix_Up {up}\nOversubscribed {down // up}\n{delays}\n\n"
        f"Tier 1\n{link}\nRadix_Down {int(row['leaves'])}\n{delays}\n"
    )
    lines = [f"{src}->{dst} id {n + 1} start {start} size {size}\n" for n, (src, dst, size, start) in enumerate(flows)]
    return {"network": network, "flows": f"Nodes {hosts}\nConnections {len(flows)}\n{''.join(lines)}"}


def run_peer(path, row, flows, seed=1):
    """Return the peer's CPU time, and what it printed."""
    command = [path, *row["peer_options"].split(), "-seed", str(seed), "-tm", "flows", "-topo", "network"]
    return peer(command, peer_files(row, flows))


def compare_speed(path, row, flows, repeats):
    run(row, flows[:1], 1)  # to load the compiled code
    turns = []
    for _ in range(repeats):
        peer_time, output = run_peer(path, row, flows)
        (times, _), own_time = timed(run, row, flows, 1)
        turns.append((peer_time, own_time))
    finishes = [float(each) for each in re.findall(r"finished at (\S+)", output)]
    assert len(finishes) == len(flows), "the peer did not finish every flow"
    ratios = [theirs / ours for theirs, ours in turns]
    theirs, ours = map(median, zip(*turns, strict=True))
    print(f"htsim_uec: {theirs:.2f} s, and flows finish after {mean(finishes):.1f} us on average")
    print(f"netsim:    {ours:.2f} s, and flows finish after {times.mean():.1f} us on average")
    print(f"ratio:     {median(ratios):.1f}, from {min(ratios):.1f} to {max(ratios):.1f}")


def measure_memory(endpoints=16_384):
    order = np.random.default_rng(1).permutation(endpoints).tolist()
    pairs = zip(order, order[1:] + order[:1], strict=True)
    experiment = {
        "topology": {"kind": "fat_tree", "radix": 64, "endpoints": endpoints, "latency": "1us"},
        "workload": {"kind": "messages", "messages": [{"src": src, "dst": dst, "size": "2MiB"} for src, dst in pairs]},
    }
    _, cpu = timed(record_of, experiment | {"technology": "ultra_ethernet", "engine": "packet"})
    print(f"A permutation of 2 MiB on {endpoints:,} endpoints: {cpu:.0f} s, {peak_mib():,.0f} MiB")


def main():
    parser = command_line(__doc__)
    parser.add_argument("table", metavar="TABLE", type=Path)
    parser.add_argument("--htsim", type=Path, help="the path of htsim_uec")
    parser.add_argument("--case", default="uet_speed")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    if arguments.htsim:
        row = read_rows(arguments.table, arguments.case)[0]
        flows = read_flows(arguments.table.parent / row["flows"])
        compare_speed(arguments.htsim.resolve(), row, flows, arguments.repeats)
    measure_memory()


if __name__ == "__main__":
    main()
