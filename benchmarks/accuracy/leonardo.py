"""Slowdowns beside a noisy neighbour, against those measured on Leonardo. Nothing is fitted to them.

The measurements are those of De Sensi et al. (SC24), from DanieleDeSensi/blink at 84316d998f69. A victim on 32 nodes
runs a collective, while an aggressor on 32 other nodes sends messages of 128 KiB without end: each rank to all others,
or all ranks to one. Leonardo is a dragonfly+ on InfiniBand HDR, with four A100s and four ports of 100 Gb/s in a node.

The source gives each node's group and leaf, but not the links between switches. A group is taken to have 18 spines,
each with a link of 200 Gb/s to each leaf and to each other group. The fabric goes to netsim as a file, and every
setting of the network is the default.

The large all-to-alls are divided by N, by default 8, since they would take `packet` most of an hour at full size.
"""

import csv
import itertools
import sys
import tempfile
from pathlib import Path

import netsim
from benchmarks.harness import print_json, read_rows, table_command_line
from benchmarks.machines import node_of
from netsim.support.units import SIZE

SPINES, GPUS, LARGE, BOUND = 18, 4, 2**20, 0.2
AGGRESSORS = {"all_to_all": {"pattern": "uniform"}, "incast": {"pattern": "hotspot", "hotspot_share": 1}}


def write_fabric(nodes, path):
    """Write the fabric as an edge list, with its hosts in the order of `nodes`."""
    leaves = {(each["group"], f"leaf{each['leaf']}"): None for each in nodes}
    groups = list(dict.fromkeys(group for group, _ in leaves))
    links = [(f"node{index:02}", f"leaf{each['leaf']}", "host", "100Gb/s") for index, each in enumerate(nodes)] * GPUS
    for spine in range(SPINES):
        links += [(leaf, f"spine{group}.{spine}", "switch", "200Gb/s") for group, leaf in leaves]
        for pair in itertools.combinations(groups, 2):
            links.append((*(f"spine{group}.{spine}" for group in pair), "switch", "200Gb/s"))
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("source", "target", "source_kind", "bandwidth"), *links])


def experiment_of(row, all_nodes, shrink, path):
    nodes = [each for each in all_nodes if each["placement"] == row["placement"]]
    nodes.sort(key=lambda each: (each["job"] != "victim", int(each["order"])))
    write_fabric(nodes, path)
    ranks, size = GPUS * sum(each["job"] == "victim" for each in nodes), SIZE.parse(row["size"])
    if row["victim"] == "all_to_all":
        size = ranks * (size // shrink if size >= LARGE else size)
    # The victim starts once the aggressor has filled the buffers.
    victim = {"name": "victim", "kind": "collective", "op": row["victim"], "size": size, "ranks": ranks, "start": "1ms"}
    aggressor = {"kind": "synthetic", "load": 1, "message_size": "128KiB", **AGGRESSORS[row["aggressor"]]}
    return {
        "topology": {"kind": "file", "path": str(path), "node": node_of("a100", GPUS, GPUS)},
        "workload": {"kind": "jobs", "jobs": [victim, aggressor]},
    }


def main():
    parser = table_command_line(__doc__, "SLOWDOWNS")
    parser.add_argument("nodes", metavar="NODES", type=Path)
    parser.add_argument("--shrink", metavar="N", type=int, default=8)
    parser.add_argument("--engine", default="auto")
    arguments = parser.parse_args()
    rows, nodes, records = read_rows(arguments.table), read_rows(arguments.nodes), []
    with tempfile.TemporaryDirectory() as folder:
        for index, row in enumerate(rows):
            experiment = experiment_of(row, nodes, arguments.shrink, Path(folder, f"fabric{index}.csv"))
            records += netsim.run(experiment | {"engine": arguments.engine}, quiet=True).records()
    if arguments.json:
        return print_json("slowdown", [record.get("victim_slowdown") for record in records])
    print("| Placement | Victim | Size | Aggressor | Engine | Measured | netsim | Error |\n" + "|---" * 8 + "|")
    misses = 0
    for row, record in zip(rows, records, strict=True):
        found, measured = record["victim_slowdown"], float(row["slowdown"])
        misses += SIZE.parse(row["size"]) >= LARGE and abs(found / measured - 1) > BOUND
        cells = [row[key] for key in ("placement", "victim", "size", "aggressor")] + [record["engine"]]
        print(f"| {' | '.join(cells)} | {measured:.2f} | {found:.2f} | {found / measured - 1:+.0%} |")
    return sys.exit(bool(misses))


if __name__ == "__main__":
    main()
