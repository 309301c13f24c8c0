"""Long sweeps stay linear, and neither a killed runner nor a killed worker loses a finished run. Linux only."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import netsim
from benchmarks.harness import add_names, command_line

SIZES = (1000, 10_000)
KILLS = 50
PATIENCE_S = 240
SLACK = 1.3  # for timing noise
TINY = {
    "topology": {"kind": "single_switch", "endpoints": 2},
    "workload": {"kind": "synthetic", "warmup": "1us", "duration": "1us"},
}
SHORT = {"topology": "dragonfly-72", "workload": {"kind": "synthetic", "warmup": "5us", "duration": "20us"}}


class Usage(NamedTuple):
    status: int
    seconds: float
    peak_mib: float


def start(experiment, *options, **popen_options):
    """`netsim run` on a file, with the results beside it."""
    command = [sys.executable, "-m", "netsim", "run", experiment, "-o", experiment.with_suffix(".h5"), "--no-plots"]
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([*command, *options], **silent | popen_options)


def measure(experiment, patience_s=PATIENCE_S, **popen_options):
    """Run in one process, which is killed if it takes too long."""
    started, runner = time.perf_counter(), start(experiment, "-j", "1", **popen_options)
    while not (ended := os.wait4(runner.pid, os.WNOHANG))[0]:
        if time.perf_counter() - started > patience_s:
            os.kill(runner.pid, signal.SIGKILL)
        time.sleep(0.01)
    runner.returncode = os.waitstatus_to_exitcode(ended[1])
    return Usage(runner.returncode, time.perf_counter() - started, ended[2].ru_maxrss / 1024)


def write_sweep(path, settings, runs):
    path.write_text(json.dumps(settings | {"engine": "packet", "sweep": {"seed": list(range(runs))}}))
    return path


def finished(experiment):
    """The records of the runs that a reader finds, by their ids."""
    from netsim.experiment.results.store import Store

    output = experiment.with_suffix(".h5")
    if not output.exists():
        return {}
    pairs = zip(Store(output).index().rows, netsim.load(output).records(), strict=True)
    return {row.id: record for row, record in pairs if record["status"] == "ok"}


def parts(experiment):
    return {part.stem for part in experiment.with_suffix(".h5.parts").glob("*.run")}


def timeless(records):
    return {run: record | {"wall_time_s": None} for run, record in records.items()}


def growth(folder):
    sweeps = [write_sweep(folder / f"tiny-{runs}.yaml", TINY, runs) for runs in SIZES]
    for stage in ("Running", "Resuming"):
        small, large = map(measure, sweeps)
        slower, larger = large.seconds / small.seconds, large.peak_mib / small.peak_mib
        found = f"{small.seconds:.1f} s, {small.peak_mib:.0f} MiB; {large.seconds:.1f} s, {large.peak_mib:.0f} MiB"
        found += f" (stopped with status {large.status})" if large.status else f" ({slower:.1f}x, {larger:.1f}x)"
        holds = small.status == large.status == 0 and max(slower, larger) <= SLACK * SIZES[1] / SIZES[0]
        yield f"{stage} {SIZES[0]:,} and {SIZES[1]:,} runs", found, holds
        if large.status:
            return


def kills(folder):
    reference = write_sweep(folder / "undisturbed.yaml", SHORT, 30)
    whole, idle = measure(reference).seconds, measure(reference).seconds
    expected, draws = timeless(finished(reference)), random.Random(1)
    killed = between_runs = lost = 0
    equal = []
    while killed < KILLS:
        sweep, before, status = write_sweep(folder / f"killed-{len(equal)}.yaml", SHORT, 30), {}, -signal.SIGKILL
        while status == -signal.SIGKILL and killed < KILLS:
            runner = start(sweep, "-j", "1")
            # Most of an idle run is imports, during which a kill proves nothing.
            time.sleep(draws.uniform(0.6 * idle, whole - (whole - idle) * len(before) / len(expected)))
            seen = parts(sweep)
            runner.kill()
            status, after = runner.wait(), finished(sweep)
            killed += status == -signal.SIGKILL
            between_runs += 0 < len(after) < len(expected)
            # A run that was lost and repeated shows in its wall time.
            lost += len(seen - set(after)) + sum(after.get(run) != record for run, record in before.items())
            before = after
            if len(after) == len(expected):
                break
        is_clean = status in (0, -signal.SIGKILL) and measure(sweep).status == 0 and not parts(sweep)
        equal.append(is_clean and len(expected) == 30 and timeless(finished(sweep)) == expected)
    yield f"{killed} kills of the runner", f"{lost} finished runs lost; {between_runs} left a partial sweep", not lost
    yield "Results after the kills", f"{sum(equal)} of {len(equal)} sweeps equal an undisturbed one", all(equal)


def worker(folder):
    runs = 200
    sweep = write_sweep(folder / "worker.yaml", SHORT, runs)
    runner, deadline = start(sweep, "-j", "2"), time.monotonic() + PATIENCE_S
    try:
        while len(parts(sweep)) < 10 and runner.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        children = subprocess.check_output(["pgrep", "-P", str(runner.pid), "-f", "netsim.experiment.execution.worker"])
        os.kill(int(children.split()[0]), signal.SIGKILL)
        status = runner.wait(PATIENCE_S)
    finally:
        runner.kill()
    errors = [each["error"] for each in netsim.load(sweep.with_suffix(".h5")).records() if each["status"] != "ok"]
    holds = status == 1 and len(errors) == 1 and "killed" in errors[0]
    yield "A killed worker", f"exit {status}; {len(errors)} of {runs} runs failed", holds
    before, status, after = finished(sweep), measure(sweep).status, finished(sweep)
    repeated = sum(before.get(run) != record for run, record in after.items())
    yield "Running again after it", f"exit {status}; {repeated} repeated", (status, repeated) == (0, 1)


def design(folder):
    exchange = {"kind": "collective", "op": "all_to_all", "size": "2MB"}
    study = {"gpus": 32, "radix": 8, "slowdown": 1.5, "families": ["fat_tree", "hyperx"], "workloads": [exchange]}
    (folder / "study.yaml").write_text(json.dumps(study))

    def search(name, patience_s=PATIENCE_S):
        command = [sys.executable, "-m", "netsim", "design", folder / "study.yaml", "-o", folder / name, "-j", "1"]
        with suppress(subprocess.TimeoutExpired):  # which kills it
            subprocess.run(command, capture_output=True, timeout=patience_s, check=True)
            return netsim.load(folder / name).design

    search("compiled.h5")
    started, expected = time.perf_counter(), search("undisturbed.h5")
    whole, killed = time.perf_counter() - started, 0
    while not (found := search("killed.h5", whole * (0.4 + 0.05 * killed))):
        killed += 1
    holds = killed > 0 and found == expected
    yield f"{killed} kills of a design", "the same design" if holds else "another design, or no kill", holds


def main():
    checks, all_hold = {check.__name__: check for check in (growth, kills, worker, design)}, True
    parser = command_line(__doc__)
    add_names(parser, "CHECK", checks)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(write_sweep(Path(folder, "compile.yaml"), TINY, 1))
        print("| Check | Found | Holds |\n|---|---|---|")
        for name in arguments.names:
            for check, found, holds in checks[name](Path(folder)):
                print(f"| {check} | {found} | {'yes' if holds else 'NO'} |", flush=True)
                all_hold &= holds
    return 0 if all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
