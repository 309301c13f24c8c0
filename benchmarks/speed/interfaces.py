"""Times every command and every public Python call, on an input and on one ten times as large. Linux only.

Each case has a process of its own, and is first called on a still smaller input. So the times leave out start-up and
the loading of kernels, which would hide how the work grows. A time is CPU time, and the least of up to three tries on
fresh inputs. A case holds if its time grows at most 12-fold, or at most 1.2 times as fast as its output. The script
exits with 1 if any case does not.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import add_names, command_line
from benchmarks.speed.interfaces_cases import CASES
from benchmarks.timing import children_time, in_new_process, timed

GROWTH, SLACK = 10, 1.2
TRIES, ENOUGH_S = 3, 3
TOO_QUICK_S = 0.02  # for the ratio of two times to mean anything


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def measure_once(case, size):
    """Return the CPU time of a case, and the size of its output: the bytes that it writes, or the rows it returns."""
    printed = io.StringIO()
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name), contextlib.redirect_stderr(io.StringIO()):
        with contextlib.redirect_stdout(io.StringIO()):
            call = case.prepare(size)
        before, others = bytes_in(Path()), children_time()
        with contextlib.redirect_stdout(printed):
            result, seconds = timed(call)
        written = bytes_in(Path()) - before + len(printed.getvalue())
    return seconds + children_time() - others, written or (len(result) if hasattr(result, "__len__") else 0)


def measure(name):
    case = CASES[name]
    measure_once(case, max(case.size // 2, 1))
    tries = {case.size: [], GROWTH * case.size: []}
    while len(tries[case.size]) < TRIES and sum(seconds for each in tries.values() for seconds, _ in each) < ENOUGH_S:
        for size, each in tries.items():  # in turns, so that no try finds the network of the last one
            each.append(measure_once(case, size))
    return [min(each) for each in tries.values()]


def check(name):
    (small_s, small_output), (large_s, large_output) = in_new_process(measure, name)
    growth, output_growth = large_s / small_s, large_output / small_output if small_output else 1
    holds = growth <= SLACK * max(GROWTH, output_growth) or large_s < TOO_QUICK_S
    sizes = f"{CASES[name].size:,} {CASES[name].unit}"
    figures = f"{small_s:.3f} s | {large_s:.3f} s | {growth:.1f} | {output_growth:.1f}"
    verdict = "too quick to tell" if large_s < TOO_QUICK_S else "yes" if holds else "NO"
    print(f"| {name} | {sizes} | {figures} | {verdict} |", flush=True)
    return holds


if __name__ == "__main__":
    parser = command_line(__doc__)
    add_names(parser, "CASE", CASES)
    names = parser.parse_args().names
    print("| Case | Small input | Its time | Ten times the input | Ratio | The output's | Holds |\n" + "|---" * 7 + "|")
    sys.exit(0 if all([check(name) for name in names]) else 1)  # noqa: C419 - every case is run
