"""Compares netsim's Ethernet with the results of htsim and of HPCC's ns-3 simulator.

Each row of the table describes a network, a transport and a list of flows. Its settings are passed on as they stand,
and nothing is fitted. NDP is not modelled, so its rows are left empty.

The lists of flows lie beside the table. A row is one case, or one group of a case's flows. A flow's time runs until its
last ACK, and each figure is a mean over 1 to 10 seeds. NSCC runs with `backs_off: false`, since htsim does not back
off. HPCC has no retransmission timer, so its rows keep netsim's default timeout, which is longer than any run.
"""

import json
import math
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import simpy

import netsim
from netsim.support.units import SIZE, TIME

if __package__:
    from benchmarks import harness
else:  # run as a file
    import harness

FIGURES = ("max_us", "mean_us", "p99_us")
COUNTS = ("trims", "retransmissions", "pauses")
GROUPS = {
    "all": lambda sizes: np.ones(len(sizes), bool),
    "small": lambda sizes: sizes <= 64 * 1024,
    "large": lambda sizes: sizes >= 1_000_000,
    "victim": lambda sizes: np.arange(len(sizes)) == len(sizes) - 1,
}
TRANSPORTS = {
    # The peer never sends less than a packet in each round trip.
    "nscc": {"congestion_control": "nscc", "reliability": "selective", "backs_off": False},
    "fixed_window": {"congestion_control": "none", "reliability": "selective"},
    "dcqcn_nic": {"congestion_control": "dcqcn_nic", "reliability": "go_back_n"},
    "dcqcn_slow": {"congestion_control": "dcqcn_nic", "reliability": "go_back_n"}
    | {"alpha_interval": "50us", "decrease_interval": "50us", "increase_interval": "55us"},
    "pfc_only": {"congestion_control": "none", "reliability": "go_back_n"},
}
FLOW_CONTROLS = {"trim": "trim", "drop": "drop", "pause": "pfc"}
PATHS = {"ecmp": "hash", "oblivious": "oblivious", "reps": "reps", "adaptive": "hash"}
_NAMING = ("case", "group", "count", "peer", "data_packets", "drops", "paused_us")


def graph_of(row):
    graph, per_leaf = nx.Graph(), int(row["hosts_per_leaf"])
    for host in range(int(row["leaves"]) * per_leaf):
        graph.add_node(host, kind="endpoint")
    graph.add_edges_from((host, f"leaf{host // per_leaf}") for host in list(graph))
    for leaf in range(int(row["leaves"])):
        for spine in range(int(row["uplinks_per_leaf"])):
            slow = {"bandwidth": f"{row['link_gbps'] / 4}Gb/s"} if spine < row.get("slow_spines", 0) else {}
            graph.add_edge(f"leaf{leaf}", f"spine{spine}", **slow)
    return graph


def settings_of(row):
    def size(column):
        return int(row[column]) if column in row else None

    def time(column):
        return f"{row[column]}us" if column in row else None

    switch = {
        "latency": f"{row['switch_latency_ns']}ns",
        "flow_control": FLOW_CONTROLS[row["on_full"]],
        "store_and_forward": True,
        "queue_limit": size("queue_bytes"),
        "shared_buffer": size("shared_buffer_bytes"),
        "ecn_min": size("ecn_kmin_bytes"),
        "ecn_max": size("ecn_kmax_bytes"),
        "ecn_probability": row.get("ecn_pmax"),
    }
    if row["on_full"] == "pause":
        switch["headroom"] = round(3 * row["link_gbps"] * row["link_latency_ns"] / 8)  # the peer's own rule
    transport = TRANSPORTS[row["transport"]] | {
        "paths": PATHS[row["balancing"]],
        "queue_pairs": 1,
        "completion": "acknowledged",
        "ack_size": size("ack_bytes"),
        "ack_every": size("ack_every_bytes"),
        "window": size("initial_window_bytes"),
        "round_trip": time("base_rtt_us"),
        "target_delay": time("target_delay_us"),
        "timeout": time("timeout_us"),
    }
    return {
        "bandwidth": f"{row['link_gbps']}Gb/s",
        "latency": f"{row['link_latency_ns']}ns",
        "routing": "shortest_queue" if row["balancing"] == "adaptive" else "ecmp",
        "packet_size": size("payload_bytes"),
        "header_size": size("header_bytes"),
        "switch": switch,
        "transport": transport,
    }


def read_flows(path):
    flows = pd.read_csv(path, dtype=str)
    sizes, starts = flows["size"].map(SIZE.parse), flows["start"].map(TIME.parse)
    return np.column_stack([flows["src"].astype(int), flows["dst"].astype(int), sizes, starts])


def run(row, flows, seed, engine="packet"):
    """Return each flow's completion time in microseconds, and the use of the links."""
    env, times = simpy.Environment(), np.zeros(len(flows))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*headroom")  # the peer's is a little below what is certain to be enough
        warnings.filterwarnings("ignore", ".*ecn_m")  # with its small buffers, PFC comes before all packets are marked
        network = netsim.Network(env, graph_of(row), engine=engine, seed=seed, **settings_of(row))

    def flow(index, src, dst, size, start):
        yield env.timeout(start)
        yield network.send(src, dst, size, channel=index % 2**15)  # each is a connection with a hash of its own
        times[index] = (env.now - start) / 1e6

    env.run(env.all_of([env.process(flow(index, *each)) for index, each in enumerate(flows.tolist())]))
    return times, network.link_use()


def figures(row, folder, engine, runs):
    if row["transport"] not in TRANSPORTS:
        return dict.fromkeys(FIGURES + COUNTS)
    # Rows that differ only in their group, and in what the peer measured, share their runs.
    key = tuple(item for item in row.items() if not item[0].startswith(_NAMING + FIGURES + COUNTS))
    flows = read_flows(folder / row["flows"])
    if key not in runs:
        runs[key] = [run(row, flows, seed + 1, engine) for seed in range(int(row.get("seeds", 3)))]
    by_seed = []
    for times, use in runs[key]:
        own = np.sort(times[GROUPS[row.get("group", "all")](flows[:, 2])])
        by_seed.append(
            [own[-1], own.mean(), own[math.ceil(0.99 * len(own)) - 1], *(use[name].sum() for name in COUNTS)]
        )
    return dict(zip(FIGURES + COUNTS, np.mean(by_seed, axis=0).tolist(), strict=True))


def report(rows, results):
    print("| Case | Mean, us | Peer | Error | Max error | Trims | Peer | Pauses | Peer |\n" + "|---" * 9 + "|")
    errors = {}
    for row, own in zip(rows, results, strict=True):
        if own["mean_us"] is None or "mean_us" not in row:
            continue
        name = row["case"] + ("" if row["group"] == "all" else f", {row['group']}")
        errors[name] = own["mean_us"] / row["mean_us"] - 1
        within = " (within its seeds)" if row["mean_us_lo"] <= own["mean_us"] <= row["mean_us_hi"] else ""
        counts = [f"{own[key]:,.0f} | {row[key]:,.0f}" if key in row else " | " for key in ("trims", "pauses")]
        print(
            f"| {name} | {own['mean_us']:,.2f} | {row['mean_us']:,.2f} | {errors[name]:+.1%}{within} "
            f"| {own['max_us'] / row['max_us'] - 1:+.1%} | {' | '.join(counts)} |"
        )
    if errors:
        worst = max(errors, key=lambda name: abs(errors[name]))
        median = np.median(np.abs(list(errors.values())))
        print(
            f"\nOver {len(errors)} rows the median error is {median:.1%}, and the worst {errors[worst]:+.1%} ({worst})."
        )


def read_rows(table, only=""):
    rows = [row.dropna().to_dict() for _, row in pd.read_csv(table).iterrows()]
    return [row for row in rows if only in row["case"]]


def main():
    parser = harness.table_command_line(__doc__)
    parser.add_argument("--only", default="", help="run only the cases whose names contain this")
    parser.add_argument("--engine", default="packet")
    arguments = parser.parse_args()
    rows, runs = read_rows(arguments.table, arguments.only), {}
    results = [figures(row, arguments.table.parent, arguments.engine, runs) for row in rows]
    if arguments.json:
        print(
            json.dumps(
                [{"case": row["case"], "group": row.get("group")} | own for row, own in zip(rows, results, strict=True)]
            )
        )
    else:
        report(rows, results)


if __name__ == "__main__":
    main()
