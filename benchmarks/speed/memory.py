"""Peak memory of whole runs: on a large network, and against simulated time. Linux only.

Usage: python -m benchmarks.speed.memory
"""

import multiprocessing
import resource

import netsim
from benchmarks.accuracy.booksim_cases import experiment

CASES = [("dragonfly1056", 2000), ("dragonfly1056", 20_000), ("dragonfly16512", 1000)]


def measure(network, cycles):
    (record,) = netsim.run(experiment(network, "oq", "uniform", 0.5, 500, cycles), quiet=True).records()
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"| {record['endpoints']:,} | {cycles:,} | {record['packet_hops']:,} | {peak_mib:.0f} MiB |"


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.apply(measure, (CASES[0][0], 10))  # compiling takes memory of its own
        print("| Endpoints | Cycles | Switch traversals | Peak memory |\n|---|---|---|---|")
        for case in CASES:
            print(pool.apply(measure, case))
