import random
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import cli, run_one, run_with_defaults, sample, switch, write_yaml

from benchmarks.accuracy import nccl_holdout
from netsim import InputError
from netsim.traces.formats.nccl import benchmarks as nccl_tests
from netsim.traces.formats.nccl.benchmarks import Measurement

HEADER = "#   size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n"


def log(hosts, rows, name="all_reduce_perf"):
    text = f"# Collective test starting: {name}\n" * bool(name) + "# nThread 1 nGpus 1 minBytes 8\n"
    text += "".join(
        f"#  Rank {rank} Group 0 Pid 7 on host{host} device 0 [0x07] GPU\n" for rank, host in enumerate(hosts)
    )
    factor = 2 * (len(hosts) - 1) / len(hosts)
    for_both = [f"{us:.2f} {size / us / 1e3:.2f} {factor * size / us / 1e3:.2f} 0" for size, us in rows]
    lines = [
        f"  {size} {size // 4} float sum -1 {cells} {cells}\n" for (size, _), cells in zip(rows, for_both, strict=True)
    ]
    return text + HEADER + "".join(lines) + "# Avg bus bandwidth : 1\n"


CLEAN = log([3, 3, 1], [(1024, 25.0), (10**8, 2000.0)])
EXPECTED = [Measurement("all_reduce", 1024, (0, 0, 1), 25e-6), Measurement("all_reduce", 10**8, (0, 0, 1), 2e-3)]


def read(text, name="out.log"):
    Path(name).write_text(text, encoding="utf-8", newline="")
    return nccl_tests.read(Path(name))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff$ mpirun ./build/all_reduce_perf -b 8\n" + CLEAN.replace("\n", "\r\n\r\n"),
        "".join(f"[1,0]<stdout>:{line}" for line in CLEAN.splitlines(True)).replace("host1", "ho[1,0]<stdout>:st1"),
        "".join(f" 0: {line}" for line in CLEAN.splitlines(True)),
        CLEAN.replace("  1024 ", "host3:7:7 [0] NCCL INFO Launch mode Parallel\n  1024 "),
        CLEAN.split("\n", 1)[1]
        .replace("  root", "")
        .replace(" -1", "")
        .replace("#wrong", "error")
        .replace("Group 0 ", ""),
    ],
)
def test_logs_as_people_save_them(text):
    assert read(text) == EXPECTED


def test_the_logs_own_figures_beat_a_word_in_the_files_name():
    for name in ("reduced_clocks.log", "gather_run.log"):
        assert read(CLEAN.split("\n", 1)[1], name) == EXPECTED


def test_several_tests_in_one_file():
    found = read(CLEAN + log([0, 1], [(64, 9.0)], "alltoall_perf"))
    assert found == [*EXPECTED, Measurement("all_to_all", 64, (0, 1), 9e-6)]


def test_an_unnamed_collective_needs_the_files_name():
    text = log([0, 1, 2], [(10**8, 900.0)], name=None).replace(" sum ", " none ")
    assert read(text, "AllGather_3.txt")[0].op == "all_gather"
    with pytest.raises(InputError, match="does not say which collective"):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1 Group 0", "1 Group 1"), "split into groups"),
        ("hello\n", "no nccl-tests result rows"),
        (CLEAN[: CLEAN.index("2000.00") + 2], "line 8: this row is cut short"),
        (CLEAN.replace("Rank 1", "Rnak 1"), "list of ranks"),
    ],
)
def test_unusable_logs_are_refused(text, message):
    with pytest.raises(InputError, match=rf"out\.log: .*{message}"):
        read(text)


def test_a_log_cut_anywhere_gives_true_rows_or_a_message():
    for length in random.Random(1).sample(range(len(CLEAN)), 150):
        try:
            found = read(CLEAN[:length])
        except InputError:
            continue
        assert found == EXPECTED[: len(found)]


def test_calibration_recovers_the_machine_that_made_the_logs():
    scale_up = {"bandwidth": "200GB/s", "efficiency": 0.6, "latency": "3us"}
    truth = {"gpus": 4, "scale_up": scale_up, "nic": {"efficiency": 0.5, "latency": "5us"}, "launch_overhead": "12us"}
    machine = {"kind": "single_switch", "endpoints": 16, "node": truth}

    def microseconds(topology, ranks, size):
        workload = {"kind": "collective", "op": "all_reduce", "size": size, "ranks": ranks}
        return run_with_defaults(topology, workload, engine="flow")["completion_time_s"] * 1e6

    for ranks in (2, 4, 8):
        rows = [(size, microseconds(machine, ranks, size)) for size in (2**10, 2**16, 2**22, 2**30)]
        Path(f"{ranks}.log").write_text(log([rank // 4 for rank in range(ranks)], rows))
    write_yaml(Path("machine.yaml"), machine | {"node": {"gpus": 4, "scale_up": {"bandwidth": "200GB/s"}}})
    finished = cli("calibrate", "machine.yaml", "2.log", "4.log", "8.log", "-o", "fitted.yaml")
    assert finished.returncode == 0, finished.stderr
    assert yaml.safe_load(Path("fitted.yaml").read_text())["node"]["nic"]["efficiency"] == pytest.approx(0.5, rel=0.02)
    for size in (2**12, 2**28):
        assert microseconds("fitted.yaml", 16, size) == pytest.approx(microseconds(machine, 16, size), rel=0.02)


def ring_microseconds(ranks, size):
    """A ring all-reduce after a start of 25 us, through two NICs a node at 80% of 25 GB/s."""
    return 25 + 2 * (ranks - 1) / ranks * size / (2 * 0.8 * 25e3)


def test_a_rings_log_on_two_nodes_is_taken_for_a_ring_and_predicts_eight_nodes():
    """A tree on NICs at 46% explains the same log, and would take 75% longer on eight nodes."""
    rows = [(2**power, ring_microseconds(8, 2**power)) for power in range(10, 31, 4)]
    Path("two.log").write_text(log([0] * 4 + [1] * 4, rows))
    node = {"gpus": 4, "nics": 2, "gpu": "a100", "scale_up": {"bandwidth": "300GB/s"}}
    write_yaml(Path("machine.yaml"), switch(32, bandwidth="200Gb/s", node=node))
    finished = cli("calibrate", "machine.yaml", "two.log", "-o", "fitted.yaml")
    assert (finished.returncode, "to have run as a ring" in finished.stderr) == (0, True), finished.stderr
    assert yaml.safe_load(Path("fitted.yaml").read_text())["node"]["nic"]["efficiency"] == pytest.approx(0.8, rel=0.05)
    workload = {"kind": "collective", "op": "all_reduce", "size": 2**30}
    record = run_with_defaults("fitted.yaml", workload, engine="flow")
    assert record["completion_time_s"] * 1e6 == pytest.approx(ring_microseconds(32, 2**30), rel=0.05)


@pytest.mark.parametrize(
    ("name", "op", "ranks", "hosts", "microseconds"),
    [
        ("azure-ndv4-a100/nccl_2.log", "all_reduce", 2, 1, 5203.1),
        ("azure-ndv4-a100/nccl_128.log", "all_reduce", 128, 16, 16586),
        ("h100-10node/nccl_N10_G8.log", "all_gather", 80, 10, 4001.42),
        ("h100-10node/nccl_N1_G4_cnode3-002.log", "all_to_all", 4, 1, 2386.68),
    ],
)
def test_published_logs(name, op, ranks, hosts, microseconds):
    found = nccl_tests.read(sample(f"nccl-tests/{name}"))
    (row,) = [each for each in found if each.op == op and abs(each.size - 2**30) < 10**4]
    assert (len(row.hosts), len(set(row.hosts)), row.seconds) == (ranks, hosts, pytest.approx(microseconds / 1e6))


@pytest.mark.slow
def test_two_a100_nodes_predict_sixteen():
    large, _, every = nccl_holdout.held_out_errors("A100", sample("nccl-tests/azure-ndv4-a100"))[1]["collectives"]
    assert large.mean() < 0.1
    assert np.median(every) < 0.25


def test_a_calibrated_topology_can_be_named_as_a_node():
    write_yaml(Path("fitted.yaml"), switch(8, node={"gpus": 2, "nic": {"efficiency": 0.5}}))
    messages = {"kind": "messages", "messages": [{"src": 0, "dst": 2, "size": "50MB"}]}
    record = run_one({"kind": "fat_tree", "endpoints": 32, "node": "fitted.yaml"}, messages, engine="flow")
    assert record["completion_time_s"] == pytest.approx(2e-3, rel=1e-3)
