"""Predicted against published times of NCCL's collectives, from the catalogue's nodes and without calibration.

One table has 809 rows of nccl-tests, from ai-dynamo/aiconfigurator, Azure/AI-benchmarking-guide, stas00/ml-engineering,
aws-samples/awsome-distributed-training, coreweave/nccl-tests, boeschf/nccl-benchmark-on-alps-2025 and google/dranet.
NVLink's efficiency and latency and the launch overhead were read off these rows, for Hopper and for Blackwell. Its
worst rows are outliers: an all-to-all of 1 KiB took 2.5 times as long as the sizes next to it. On 5 to 8 H200s, NVLS
gains 1.14 to 1.29 times over a ring, and netsim's gains are 3 to 6% higher.

Another has 428 rows across nodes, from Leonardo, Alps, Azure, AWS, Google, Oracle, Together AI and one more cluster.
`nccl.pipeline_stall` and `nccl.time_per_peer` are fitted to these. So the table "held out" fits both again for each
cluster, on the other clusters alone. The form of the stall was chosen among about twenty, with all rows in view.

DeepEP's table (deepseek-ai/DeepEP) has 8 to 128 ranks. A dispatch and a combine are timed as a training step has them.
The number of multiprocessors that a kernel may use is not modelled.

TABLE is a CSV file of nccl-tests results, or of DeepEP's exchanges of tokens.
"""

import json
from collections import defaultdict
from functools import cache

import numpy as np
import simpy

import netsim
from netsim.collectives.nccl.machine import Machine
from netsim.models.layers import FP8_BYTES, Exchange, Overlap, copies_of_a_token
from netsim.models.transformer.model import from_experts, to_experts
from netsim.models.transformer.parts import Parts, compute_of
from netsim.program.group import Call, Group
from netsim.topology.kinds import topology_spec
from netsim.workload.training.groups import expert_groups_by_node
from netsim.workload.training.spec import TrainingSpec

if __package__:
    from benchmarks import harness, machines
else:  # run as a file
    import harness
    import machines

LARGE, SMALL = 2**29, 2**26 - 2**12  # some tests round 64 MiB down to a multiple of their ranks
RDMA = ("infiniband", "roce")
FORCED = {"NCCL_ALGO=NVLS": "nvls", "NCCL_ALGO=Ring": "ring", "NCCL_ALGO=Tree": "tree"}
DEEPEP_GPUS = {"h800": "h800", "hopper": "h100", "blackwell": "b200"}
DEEPEP_EXPERTS, DEEPEP_NODE = 256, 8


@cache
def network_of(topology):
    settings = json.loads(topology)
    technology = settings.pop("technology", "infiniband")
    return netsim.Network(simpy.Environment(), settings, engine="flow", technology=technology)


def microseconds(network, calls, algorithm="auto"):
    """Return the time of some calls that start together, each given with the places of its group."""
    begin, machine, everywhere = network.now, Machine.of(network.fabric.hardware), np.arange(network.places)
    events = [
        event
        for places, call in calls
        for event in Group(network, places, everywhere, algorithm, machine).exchange(call)
    ]
    network.env.run(network.env.all_of(events))
    return (network.now - begin) / 1e6


def case_of(row):
    """Return a row's network, group, call and algorithm."""
    topology, setting = machines.topology_of(row), row["setting"]
    nccl = topology["node"]["nccl"]
    nccl["nvls"] = nccl.get("nvls", False) and "NVLS_ENABLE=0" not in setting
    nccl["sharp"] = "COLLNET_ENABLE=1" in setting or row.get("sharp") == "1"
    if row.get("network") == "roce":
        topology["technology"] = "roce"
    algorithm = next((name for flag, name in FORCED.items() if flag.lower() in setting.lower()), "auto")
    call = Call(row["op"], int(row["bytes"]), 0, None)
    return network_of(json.dumps(topology)), np.arange(int(row["gpus"])), call, algorithm


def collective_time(row):
    network, places, call, algorithm = case_of(row)
    return microseconds(network, [(places, call)], algorithm)


def overhead(row, **figures):
    """Return the microseconds that NCCL's software adds to a row, with other values of the fitted figures."""
    network, places, call, algorithm = case_of(row)
    machine = Machine.of(network.fabric.hardware)._replace(**figures)
    return Group(network, places, places, algorithm, machine).choice(call).delay / 1e6


def cluster_of(row):
    return row["source"].partition("-")[0]


def held_out(rows, times):
    """Return each row's time with figures that were fitted without its cluster, and those figures by cluster."""
    on_links = [time - overhead(row) for row, time in zip(rows, times, strict=True)]
    is_exchange, clusters = np.array([row["op"] == "all_to_all" for row in rows]), np.array(list(map(cluster_of, rows)))
    # A peer costs the same on any network, but other networks' software has latencies that netsim does not know.
    judges = {"time_per_peer": is_exchange, "pipeline_stall": ~is_exchange & [row["network"] in RDMA for row in rows]}
    found, fitted, measured = np.array(times), defaultdict(dict), np.array([float(row["time_us"]) for row in rows])
    for name, is_judge in judges.items():
        values = np.arange(0, 4, 0.05)
        trials = np.full((len(values), len(rows)), np.nan)
        for index in np.flatnonzero(is_judge):
            trials[:, index] = [on_links[index] + overhead(rows[index], **{name: value}) for value in values]
        losses = np.abs(np.log(trials / measured))
        for cluster in [None, *dict.fromkeys(clusters[is_judge].tolist())]:
            best, own = (
                losses[:, is_judge & (clusters != cluster)].sum(axis=1).argmin(),
                is_judge & (clusters == cluster),
            )
            found[own], fitted[cluster or "none"][name] = trials[best, own], round(float(values[best]), 2)
    return found.tolist(), fitted


def print_across_nodes(title, rows, times):
    sets = defaultdict(list)
    for row, time in zip(rows, times, strict=True):
        if row["network"] in RDMA:
            kind = (
                "All-to-all"
                if row["op"] == "all_to_all"
                else "From 64 MiB"
                if int(row["bytes"]) >= SMALL
                else "Below 64 MiB"
            )
            for name in (kind, f"{kind}: {cluster_of(row)}"):
                sets[name].append((time / float(row["time_us"]) - 1, row))
    print_sets(f"InfiniBand and RoCE, {title}", sets)


def exchange_figures(row):
    """Return the times of a dispatch and a combine as a training step has them, and the rates as DeepEP counts them."""
    gpus, tokens, hidden, chosen = (int(row[key]) for key in ("ep", "tokens_per_rank", "hidden", "experts_per_token"))
    nodes, by_node = -(-gpus // DEEPEP_NODE), "low-latency" not in row["kernel"]
    max_nodes = 4 if row["kernel"] == "v1-normal" else None
    node = machines.node_of(DEEPEP_GPUS.get(row["gpu"], row["gpu"]), DEEPEP_NODE, DEEPEP_NODE)
    topology = {"kind": "single_switch", "endpoints": nodes * DEEPEP_NODE, "node": node}
    model = {"layers": 1, "hidden": hidden, "heads": 1, "sequence": tokens}
    spec = TrainingSpec(
        kind="training",
        model=model | {"experts": DEEPEP_EXPERTS, "experts_per_token": chosen},
        parallel={"expert": gpus, "data": gpus},
        global_batch=gpus,
        dispatch={"precision": "fp8", "by_node": by_node, "max_nodes": max_nodes},
    )
    parallel = spec.layout(topology_spec(topology))
    parts = Parts(spec.model, spec.context(topology_spec(topology), parallel, False, nodes))
    groups = parallel.groups() | expert_groups_by_node(parallel.groups(), np.arange(gpus) // DEEPEP_NODE)
    copies = copies_of_a_token(DEEPEP_EXPERTS, chosen, nodes, gpus, max_nodes)
    counted = chosen if not by_node else copies.gpus if row["link"] == "nvlink" else copies.nodes
    figures = {}
    for name, part, width in (("dispatch", to_experts(parts), FP8_BYTES), ("combine", from_experts(parts), 2)):
        (step,) = [step for step in part.forward if isinstance(step, Exchange | Overlap)]
        exchanges = step.exchanges if isinstance(step, Overlap) else [step]
        calls = [(ranks, Call(each.op, each.size, 0, None)) for each in exchanges for ranks in groups[each.group]]
        time = compute_of(part.forward) / 1e6 + microseconds(network_of(json.dumps(topology)), calls, "deepep")
        figures |= {f"{name}_us": time, f"{name}_gb_s": tokens * counted * hidden * width / time / 1e3}
    return figures


def print_exchanges(rows, found):
    print(
        "| Kernel | GPU | Ranks | Dispatch (GB/s) | netsim | Combine (GB/s) | netsim |\n|---|---|---|---|---|---|---|"
    )
    for row, figures in zip(rows, found, strict=True):
        cells = [row["kernel"] + (f", {row['sms']} SMs" if row["sms"] else ""), row["gpu"], row["ep"]]
        for column in ("dispatch_gb_s", "combine_gb_s"):
            cells += [
                row[column],
                f"{figures[column] / float(row[column]) - 1:+.0%}" if figures and row[column] else "",
            ]
        print(f"| {' | '.join(cells)} |")


def print_errors(rows, times):
    sets = defaultdict(list)
    for row, time in zip(rows, times, strict=True):
        if time and row["time_us"]:
            where = "Within a node" if row["gpus"] == row["gpus_per_domain"] else "Across nodes"
            large = ["From 512 MiB"] if int(row["bytes"]) >= LARGE else []
            for name in (where, *large, f"{where}: {row['source']}, {row['gpu']}"):
                sets[name].append((time / float(row["time_us"]) - 1, row))
    print_sets("Rows", sets)


def print_sets(title, sets):
    print(f"\n| {title} | Count | Median error | Worst |\n|---|---|---|---|")
    for name, found in sorted(sets.items()):
        worst, row = max(found, key=lambda each: abs(each[0]))
        case = f"{row['op']} of {int(row['bytes']):,} B on {row['gpus']} {row['gpu']}"
        print(
            f"| {name} | {len(found)} | {np.median([abs(error) for error, _ in found]):.1%} | {worst:+.0%} ({case}) |"
        )


def nvls_gains(rows, times):
    """Yield each test that was run with and without NVLS, its measured gain, and netsim's."""
    tests = defaultdict(dict)
    for row, time in zip(rows, times, strict=True):
        if time and row["time_us"]:
            key = row["source"], row["gpu"], row["gpus"], row["op"], row["bytes"]
            tests[key]["NVLS_ENABLE=0" in row["setting"]] = float(row["time_us"]), time
    for key, pair in tests.items():
        if len(pair) == 2:
            yield key, *np.divide(pair[True], pair[False])


def main():
    arguments = harness.table_command_line(__doc__).parse_args()
    rows = harness.read_rows(arguments.table)
    if rows and "kernel" in rows[0]:
        found = [harness.or_none(exchange_figures, row) for row in rows]
        return print(json.dumps(found)) if arguments.json else print_exchanges(rows, found)
    times = [harness.or_none(collective_time, row) for row in rows]
    if arguments.json:
        return harness.print_json("time_us", times)
    print_errors(rows, times)
    pairs = zip(rows, times, strict=True)
    across = [(row, time) for row, time in pairs if time and row["time_us"] and row["gpus"] != row["gpus_per_domain"]]
    if len({cluster_of(row) for row, _ in across if row["network"] in RDMA}) > 1:
        own_rows, own_times = zip(*across, strict=True)
        print_across_nodes("as shipped", own_rows, own_times)
        found, fitted = held_out(own_rows, own_times)
        print_across_nodes("held out", own_rows, found)
        print(*(f"\nFitted without {cluster}: {figures}" for cluster, figures in fitted.items()))
    for (_, gpu, gpus, *_), measured, found in nvls_gains(rows, times):
        print(f"NVLS on {gpus} {gpu}: a gain of {measured:.3f} measured, and of {found:.3f} in netsim")


if __name__ == "__main__":
    main()
