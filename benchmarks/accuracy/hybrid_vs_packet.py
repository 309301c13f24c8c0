"""Completion times and slowdowns on `hybrid`, against whole runs on `packet`.

The 70 networks are seven topologies with ten pairings of technology and routing. The workloads are messages,
collectives, several jobs, classes, faults, training steps and checkpoints, of about 2 million packets each. Each seed
draws other sizes, placements and networks. Where `packet` varies more over seeds than the engines differ, the means of
five seeds are compared.

`hybrid` stretches packets, and does not measure the rates of flows in short runs of packets. Such a run starts from
empty queues and fresh senders, so it measures only how congestion control begins. Nor does `hybrid` wait for steady
rates, because in a training step some message ends every few microseconds.

The runs on `packet` take about 20 minutes of one core. They are kept in the file RESULTS, if one is named, and taken
from there the next time.
"""

import itertools
import json
from pathlib import Path

import pandas as pd

from benchmarks.accuracy.hybrid_cases import cases, completion_and_slowdowns
from benchmarks.harness import command_line, record_of

FAR_OFF = 0.05
MORE_SEEDS = 4


def figures(experiment, engine):
    """A run's completion time, the slowdown of each job, and what it cost."""
    record = record_of(experiment | {"engine": engine})
    return completion_and_slowdowns(record) | {
        name: record.get(name) for name in ("latency_mean_s", "as_packets_share")
    }


class Kept:
    """The runs on `packet`, by their settings."""

    def __init__(self, path):
        self.path = path
        self.runs = dict(map(json.loads, path.read_text().splitlines())) if path and path.exists() else {}

    def figures(self, experiment):
        key = json.dumps(experiment, sort_keys=True)
        if key not in self.runs:
            self.runs[key] = figures(experiment, "packet")
            if self.path:
                with self.path.open("a") as file:
                    print(json.dumps([key, self.runs[key]]), file=file)
        return self.runs[key]


def compare(experiment, kept):
    """The errors of one case. If it is far off but `packet` varies more than that over seeds, those of the means."""
    packet, hybrid = pd.DataFrame([kept.figures(experiment)]), pd.DataFrame([figures(experiment, "hybrid")])
    one_seed = errors(packet, hybrid)
    gap = max(abs(one_seed["error"]), one_seed["slowdown_error"] / 2)
    if gap > FAR_OFF:
        others = [experiment | {"seed": experiment["seed"] + 100 * turn} for turn in range(1, MORE_SEEDS + 1)]
        packet = pd.concat([packet, pd.DataFrame(map(kept.figures, others))])
        times = packet["completion_time_s"]
        if times.std() / times.mean() > gap:
            hybrid = pd.concat([hybrid, pd.DataFrame([figures(each, "hybrid") for each in others])])
            return errors(packet, hybrid) | {"one_seed": one_seed["error"], "is_mean": True}
    return one_seed | {"one_seed": one_seed["error"], "is_mean": False}


def errors(packet, hybrid):
    ratios = hybrid.astype(float).mean() / packet.astype(float).mean() - 1
    return {
        "packet": packet["completion_time_s"].iloc[0],
        "hybrid": hybrid["completion_time_s"].iloc[0],
        "error": ratios["completion_time_s"],
        "latency_error": ratios["latency_mean_s"],
        "slowdown_error": max(ratios.filter(like="slowdown").abs(), default=0),
        "as_packets": hybrid["as_packets_share"].mean(),
    }


def rankings(table):
    """For each pair of networks that `packet` puts over 10% apart on a workload, whether `hybrid` agrees."""
    for _, rows in table.groupby("workload"):
        for one, other in itertools.permutations(rows.itertuples(), 2):
            if one.packet > 1.1 * other.packet:
                yield one.hybrid > other.hybrid


def report(table):
    print("| Cases | | Median | 95th percentile | Worst | Worst with one seed | Median share run as packets |")
    print("|---|---|---|---|---|---|---|")
    for half, rows in table.groupby("half"):
        gaps = rows["error"].abs()
        cells = [gaps.median(), gaps.quantile(0.95), gaps.max()]
        cells += [rows["one_seed"].abs().max(), rows["as_packets"].median()]
        print(f"| {half} | {len(rows)} | {' | '.join(f'{cell:.1%}' for cell in cells)} |")
    agreed, latencies = list(rankings(table)), table["latency_error"].abs()
    print(f"\n{table['is_mean'].sum()} cases are compared as means over {MORE_SEEDS + 1} seeds.")
    print(f"Jobs' slowdowns are off by at most {table['slowdown_error'].max():.1%}.")
    print(f"{sum(agreed)} of {len(agreed)} pairs of networks are ranked alike.")
    print(f"Mean latency: median {latencies.median():.1%}, 95th percentile {latencies.quantile(0.95):.1%}, ", end="")
    print(f"worst {latencies.max():.1%}.\n")
    for column in ("error", "slowdown_error", "latency_error"):
        print(table.loc[table[column].abs().nlargest(6).index].round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("seed", metavar="SEED", nargs="?", type=int, default=2, help="by default 2")
    parser.add_argument("results", metavar="RESULTS", nargs="?", type=Path)
    arguments = parser.parse_args()
    kept = Kept(arguments.results)
    found = {key: compare(each, kept) for key, each in cases(arguments.seed).items()}
    report(
        pd.DataFrame(
            found.values(), pd.MultiIndex.from_tuples(found, names=["half", "workload", "topology", "technology"])
        )
    )
