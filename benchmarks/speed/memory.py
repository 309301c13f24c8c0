"""Peak memory of whole runs: on a large network, and against simulated time. Linux only."""

from benchmarks.accuracy.booksim_cases import experiment
from benchmarks.harness import command_line, record_of
from benchmarks.timing import in_new_process, peak_mib

CASES = [("dragonfly1056", 2000), ("dragonfly1056", 20_000), ("dragonfly16512", 1000)]


def measure(network, cycles):
    record = record_of(experiment(network, "oq", "uniform", 0.5, 500, cycles))
    return f"| {record['endpoints']:,} | {cycles:,} | {record['packet_hops']:,} | {peak_mib():.0f} MiB |"


if __name__ == "__main__":
    command_line(__doc__).parse_args()
    in_new_process(measure, CASES[0][0], 10)  # compiling takes memory of its own
    print("| Endpoints | Cycles | Switch traversals | Peak memory |\n|---|---|---|---|")
    for case in CASES:
        print(in_new_process(measure, *case))
