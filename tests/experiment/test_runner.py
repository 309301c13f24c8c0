import errno
import gc
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from chakra_files import RECEIVE, node, write_trace
from helpers import DRAGONFLY_72, NETSIM, cli, switch, synthetic, write_yaml
from scipy import stats

import netsim
from netsim import InputError
from netsim.experiment.execution import pool
from netsim.experiment.execution.plan import make_plan
from netsim.experiment.execution.runner import execute
from netsim.experiment.execution.simulate import simulate
from netsim.experiment.results import store
from netsim.support.errors import RunError
from netsim.support.processes import collector_paused

SMALL = {"topology": DRAGONFLY_72, "routing": "adaptive", "workload": synthetic("uniform", 0.5, duration="10us")}
SLOW = SMALL | {"workload": synthetic("uniform", 0.5, duration="300us"), "sweep": {"seed": list(range(12))}}


def timeless(results):
    return [record | {"wall_time_s": 0} for record in results.records()]


@pytest.fixture
def simulated(monkeypatch):
    """The seeds of the runs that were really simulated."""
    seeds = []
    monkeypatch.setattr(pool, "simulate", lambda spec, report: seeds.append(spec.seed) or simulate(spec, report))
    return seeds


def run_seeds(seeds, experiment=SMALL, **settings):
    return netsim.run(experiment | settings | {"sweep": {"seed": seeds}}, "out.h5", jobs=1, quiet=True)


def test_running_again_does_only_what_is_missing(simulated):
    run_seeds([1, 2])
    assert run_seeds([2, 3]).table["seed"].tolist() == [2, 3]
    assert run_seeds([1, 3]).table["status"].tolist() == ["ok", "ok"]
    assert simulated == [1, 2, 3]


def test_engine_input_content_and_model_source_are_part_of_a_runs_identity(simulated, monkeypatch):
    def with_file(name, size, **settings):
        Path(name).write_text(f"src,dst,size\n0,1,{size}\n")
        results = run_seeds([1], workload={"kind": "messages", "path": name}, **settings)
        return results.table["bytes_delivered"][0], len(simulated)

    Path("moved").mkdir()
    assert with_file("a.csv", 10) == with_file("moved/a.csv", 10) == (10, 1)
    assert with_file("a.csv", 20) == (20, 2)
    assert with_file("a.csv", 20, engine="simpy") == (20, 3)
    monkeypatch.setattr("netsim.experiment.spec.run.model_fingerprint", lambda: "edited")
    assert with_file("a.csv", 20) == (20, 4)


def test_editing_a_users_function_runs_it_again():
    for offset, hops in [(1, 1.0), (2, 2.0)]:
        Path("mine.py").write_text(f"def pattern(rank, ranks):\n    return rank ^ {offset}\n")
        assert run_seeds([1], workload=synthetic("mine.py:pattern", 0.1)).table["hops_mean"][0] == hops


def test_results_do_not_depend_on_workers_or_hash_seed():
    path = write_yaml(Path("study.yaml"), SMALL | {"sweep": {"seed": [1, 2, 3], "routing": ["ecmp", "adaptive"]}})
    assert cli("run", path, "-j", 3, "--no-plots", env=os.environ | {"PYTHONHASHSEED": "77"}).returncode == 0
    assert timeless(netsim.load("study.h5")) == timeless(netsim.run(path, jobs=1, quiet=True))


def test_seeds_fold_into_a_mean_and_a_t_interval():
    results = run_seeds([1, 2, 3, 4])
    values, (row,) = results.table["latency_mean_s"], results.summary().to_dict("records")
    low, high = stats.t.interval(0.95, 3, values.mean(), stats.sem(values))
    assert values.nunique() == row["seeds"] == 4
    assert (row["latency_mean_s"], row["latency_mean_s_ci95"]) == pytest.approx((values.mean(), (high - low) / 2))


def test_plain_h5py_reads_everything():
    (record,) = run_seeds([1]).records()
    with h5py.File("out.h5") as file:
        assert (file.attrs["format_version"], file.attrs["netsim_version"]) == (1, netsim.__version__)
        run = file["runs"][file["experiment/run"].asstr()[0]]
        assert json.loads(run["settings"][()])["topology"]["switch"] == {
            "latency": "130ns",
            "queueing": "voq",
            "queues": 1,
            "queue_mapping": "destination",
            "arbiter": "oldest_first",
        }
        assert run["metrics"].attrs["latency_mean_s"] == record["latency_mean_s"]
        assert json.loads(run.attrs["units"])["throughput_bytes_per_s"] == "B/s"
        links, histogram = run["links"][:], run["latency_histogram"][:]
    assert len(links) == 2 * record["links"]
    assert links["busy_s"] == pytest.approx(links["bytes"] / 50e9, abs=4096 / 50e9)
    assert set(links["buffer_bytes"]) == {128 * 1024}
    mean = np.average((histogram["from_s"] + histogram["to_s"]) / 2, weights=histogram["count"])
    assert mean == pytest.approx(record["latency_mean_s"], rel=0.004)


def test_one_failed_run_does_not_stop_the_sweep(tmp_path):
    stuck = write_trace(tmp_path / "trace", [[node(1, RECEIVE, comm_size=8, comm_src=1 - rank)] for rank in range(2)])
    path = write_yaml(Path("study.yaml"), SMALL | {"cases": {"stuck": {"workload": stuck}, "fine": {}}})
    finished = cli("run", path, "--no-plots")
    assert finished.returncode == 1
    assert "rank 0 waits in" in finished.stderr
    assert netsim.load("study.h5").table["status"].tolist() == ["failed", "ok"]


def test_a_killed_worker_fails_only_its_own_run():
    source = "import os\ndef route(hop):\n    os.kill(os.getpid(), 9)\n"
    Path("mine.py").write_text(source)
    cases = {"killed": {"routing": "mine.py:route", "engine": "simpy"}, "others": {"sweep": {"seed": [1, 2, 3]}}}
    table = netsim.run(SMALL | {"cases": cases}, "out.h5", jobs=2, quiet=True).table
    assert table["status"].tolist() == ["failed", "ok", "ok", "ok"]
    assert "killed" in table["error"][0]
    # Tried again, it is the only run left, and must still not take the runner with it.
    assert "killed" in netsim.run(SMALL | {"cases": cases}, "out.h5", jobs=2, quiet=True).table["error"][0]


def test_an_input_that_changes_during_the_experiment_is_not_stored_as_the_old_one():
    Path("m.csv").write_text("src,dst,size\n0,1,10\n")
    plan = make_plan(SMALL | {"workload": {"kind": "messages", "path": "m.csv"}})
    Path("m.csv").write_text("src,dst,size\n0,1,999\n")
    assert "changed" in execute(plan, None, jobs=1, quiet=True).table["error"][0]


def start_and_wait_for_a_result(path):
    runner = subprocess.Popen([*NETSIM, "run", path, "-j", "2", "--no-plots"], stderr=subprocess.PIPE, text=True)
    while not list(Path().glob("study.h5.parts/*.run")):
        assert runner.poll() is None
        time.sleep(0.01)
    return runner


@pytest.mark.slow
@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sweep_keeps_its_finished_runs_and_resumes(interruption, simulated):
    path = write_yaml(Path("study.yaml"), SLOW)
    runner = start_and_wait_for_a_result(path)
    runner.send_signal(signal.SIGSTOP)  # or it might finish meanwhile
    try:
        with pytest.raises(InputError, match="in use by another"):
            netsim.run(path, "study.h5", quiet=True)
    finally:
        runner.send_signal(interruption)
        runner.send_signal(signal.SIGCONT)
    # Workers hold the same pipe, so this also waits for all of them to end.
    assert "Traceback" not in runner.communicate(timeout=60)[1]
    statuses = netsim.load("study.h5").table["status"]
    assert set(statuses) == {"ok", "pending"}
    assert netsim.run(path, "study.h5", jobs=1, quiet=True).table["status"].eq("ok").all()
    assert len(simulated) == statuses.eq("pending").sum()
    assert not Path("study.h5.parts").exists()


INTERRUPTED_IN_A_FINALISER = """
import signal, time, netsim.cli

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored

class Interrupted:
    def __del__(self):
        raise KeyboardInterrupt

def command(**_):
    try:
        Interrupted()
        time.sleep(20)
    except KeyboardInterrupt:
        print("stopped")

netsim.cli.app = command
netsim.cli.main()
"""


def test_ctrl_c_that_arrives_in_a_finaliser_still_stops_the_command():
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED_IN_A_FINALISER], capture_output=True, text=True, check=True
    )
    assert (done.stdout, done.stderr) == ("stopped\n", "")


@pytest.mark.parametrize("writes_that_fit", range(1, 4))
def test_a_full_disk_loses_no_finished_run(monkeypatch, writes_that_fit):
    run_seeds([1])
    room = iter(range(writes_that_fit))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(store.os, "fsync", fsync)
    with pytest.raises(RunError, match="No space left"):
        run_seeds([1, 2, 3])
    assert netsim.load("out.h5").table["status"].eq("ok").sum() == writes_that_fit


@pytest.mark.parametrize("content", ["text", "hdf5", "folder"])
def test_an_output_path_that_holds_something_else_is_refused_and_untouched(content):
    path = Path("out.h5")
    {"text": lambda: path.write_text("my thesis"), "hdf5": lambda: h5py.File(path, "w").close(), "folder": path.mkdir}[
        content
    ]()
    before = path.stat().st_mtime_ns
    with pytest.raises(InputError, match="name another file"):
        run_seeds([1])
    assert (path.stat().st_mtime_ns, list(Path().iterdir())) == (before, [path])


def test_a_newer_format_is_refused():
    run_seeds([1])
    with h5py.File("out.h5", "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(InputError, match="upgrade"):
        netsim.load("out.h5")


def test_progress_moves_inside_a_run(monkeypatch):
    monkeypatch.setattr("netsim.support.processes._PROGRESS_INTERVAL_S", 0)
    monkeypatch.setattr("netsim.engines.driver._PAUSE_INTERVAL_S", 0)
    workload = {"kind": "messages", "messages": [{"src": 0, "dst": 1, "size": "1GB"}]}
    shares = []
    simulate(make_plan({"topology": switch(2), "workload": workload}).runs[0].spec, shares.append)
    assert shares == sorted(shares)
    assert len({share for share in shares if 0 < share < 1}) >= 3


@pytest.mark.parametrize("engine", ["packet", "flow"])
def test_a_finished_run_leaves_no_network_in_memory(engine):
    def networks():
        return sum(type(each) is netsim.Network for each in gc.get_objects())

    experiment = {"topology": "fat-tree-72", "workload": {"kind": "collective", "op": "barrier"}, "engine": engine}
    gc.collect()
    before = networks()
    with collector_paused():
        netsim.run(experiment | {"sweep": {"seed": [1, 2, 3]}}, jobs=1, quiet=True)
        assert networks() == before
