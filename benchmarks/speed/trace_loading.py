"""Time and peak memory to read a GOAL trace, at two sizes. Linux only."""

import tempfile
import time
from pathlib import Path

from benchmarks.harness import command_line
from benchmarks.timing import in_new_process, peak_mib
from netsim.traces.io import read_trace

RANKS = 100


def write_ring(path, operations):
    with path.open("w") as file:
        file.write(f"num_ranks {RANKS}\n")
        for rank in range(RANKS):
            verbs = [f"send 4096b to {(rank + 1) % RANKS}", f"recv 4096b from {(rank - 1) % RANKS}", "calc 1000"]
            file.write(f"rank {rank} {{\n")
            for label in range(operations // RANKS):
                file.write(f"l{label}: {verbs[label % 3]}\n" + f"l{label} requires l{label - 1}\n" * (label > 0))
            file.write("}\n")


def measure(path):
    started = time.perf_counter()
    operations = read_trace(path).operations
    return f"| {operations:,} | {time.perf_counter() - started:.1f} s | {peak_mib():.0f} MiB |"


if __name__ == "__main__":
    command_line(__doc__).parse_args()
    print("| Operations | Time | Peak memory |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for count in (500_000, 5_000_000):
            write_ring(Path(folder) / "ring.goal", count)
            print(in_new_process(measure, Path(folder) / "ring.goal"), flush=True)
