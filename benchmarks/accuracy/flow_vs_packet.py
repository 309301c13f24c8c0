"""The errors of `flow` against `packet`, on contended cases that are drawn at random (flow_cases.py).

An error is the difference in completion time, or in a job's slowdown, as a share of `packet`'s. The engine's constants
were chosen on a draw that the default seed does not give. Exits with 1 if a bound is missed.
"""

import itertools
import sys

import numpy as np
import pandas as pd

import netsim
from benchmarks.accuracy.flow_cases import NETWORKS_IN_A_GROUP, draw_cases
from benchmarks.harness import command_line

# Of the errors in completion time: the median, the 95th percentile and the worst.
BOUNDS, BOUNDS_UNDER_DCQCN = (0.02, 0.08, 0.15), (0.04, 0.2, 0.2)
SLOWDOWN_BOUND, APART, RANKED_ALIKE = 0.15, 1.1, 0.99


def measure(cases, engine):
    """Return each case's completion time and slowdowns, as means over its seeds."""
    rows = []
    for case in cases:
        table = netsim.run(case.experiment | {"engine": engine}, jobs=1, quiet=True).table
        assert table["status"].eq("ok").all(), set(table["error"])
        rows.append(table.filter(regex=r"^completion_time_s$|_slowdown$").mean())
    return pd.DataFrame(rows)


def spread(errors):
    """Return the median, the 95th percentile and the largest of the errors' sizes."""
    return np.quantile(np.abs(errors), [0.5, 0.95, 1])


def show(name, errors):
    print(f"| {name} | {len(errors)} | {' | '.join(f'{each:.1%}' for each in spread(errors))} | {errors.mean():+.1%} |")


def rankings(packet, flow):
    """For each two networks that `packet` puts apart on one workload, yield whether `flow` agrees."""
    for first in range(0, len(packet), NETWORKS_IN_A_GROUP):
        for a, b in itertools.permutations(range(first, min(first + NETWORKS_IN_A_GROUP, len(packet))), 2):
            if packet[a] > APART * packet[b]:
                yield flow[a] > flow[b]


def report(cases, packet, flow):
    """Print the errors, and return whether all bounds hold."""
    errors = flow / packet - 1
    table = pd.DataFrame([case[:4] for case in cases], columns=["topology", "network", "routing", "workload"])
    table["error"], is_dcqcn = errors["completion_time_s"], table["network"] == "DCQCN"
    slowdowns = errors.filter(like="_slowdown").stack().dropna()
    print("| Cases | Count | Median | 95th percentile | Worst | Mean, with its sign |\n" + "|---" * 6 + "|")
    show("All but DCQCN", table["error"][~is_dcqcn])
    for column in ("network", "routing", "workload"):
        for name, own in table.groupby(column)["error"]:
            show(name, own)
    show("Jobs' slowdowns", slowdowns)
    alike = list(rankings(packet["completion_time_s"], flow["completion_time_s"]))
    within = (slowdowns.abs() <= SLOWDOWN_BOUND).sum()
    print(f"\n{within} of {len(slowdowns)} slowdowns are within {SLOWDOWN_BOUND:.0%}")
    print(f"{sum(alike)} of {len(alike)} pairs of networks are ranked alike\n")
    print(table.loc[table["error"].abs().nlargest(12).index].to_string(float_format="{:+.1%}".format))
    return (
        all(spread(table["error"][~is_dcqcn]) <= BOUNDS)
        and all(spread(table["error"][is_dcqcn]) <= BOUNDS_UNDER_DCQCN)
        and slowdowns.abs().max() <= SLOWDOWN_BOUND
        and np.mean(alike) >= RANKED_ALIKE
    )


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("seed", metavar="SEED", nargs="?", type=int, default=7, help="by default 7")
    parser.add_argument("count", metavar="COUNT", nargs="?", type=int, default=300, help="by default 300")
    arguments = parser.parse_args()
    drawn = draw_cases(arguments.seed, arguments.count)
    sys.exit(not report(drawn, measure(drawn, "packet"), measure(drawn, "flow")))
