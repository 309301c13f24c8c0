"""`parallel: auto`, and the placement `fragments`."""

import itertools
from contextlib import suppress

import numpy as np
import pytest
from helpers import cli, run, run_one, switch, write_yaml

from netsim import InputError
from netsim.workload.placement import choose_places

MODEL = {"layers": 4, "hidden": 2048, "heads": 4, "sequence": 2048, "vocabulary": 1000, "flash_attention": True}
STEP = {"kind": "training", "model": MODEL, "global_batch": 16, "micro_batch": 1}


def machine(bandwidth="400Gb/s", memory="80GB"):
    gpu = {"teraflops": 300, "memory": memory, "memory_bandwidth": "2TB/s"}
    return switch(8, bandwidth=bandwidth, node={"gpus": 2, "gpu": gpu, "scale_up": {"bandwidth": "300GB/s"}})


@pytest.mark.parametrize("topology", [machine(), machine(bandwidth="10Gb/s"), machine(memory="1GB")])
def test_auto_is_as_fast_as_any_layout_that_fits(topology):
    times = []
    for tensor, pipeline, zero in itertools.product([1, 2, 4], [1, 2, 4], [1, 3]):
        with suppress(InputError):
            parallel = {"tensor": tensor, "pipeline": pipeline, "zero": zero}
            record = run_one(topology, STEP | {"parallel": parallel}, engine="flow")
            times += [record["step_time_s"]] * (record["fits_memory"] and (zero == 1 or pipeline == 1))
    results = run(topology, STEP | {"parallel": "auto"}, engine="flow")
    (record,), tried = results.records(), results.layouts(0)
    assert record["fits_memory"]
    assert record["step_time_s"] <= min(times)
    assert (tried["layout"][0], tried["step_time_s"][0]) == (record["layout"], record["step_time_s"])
    assert len(tried) >= 3
    assert tried["step_time_s"].is_monotonic_increasing
    assert run_one(topology, results.settings(0)["workload"], engine="flow")["step_time_s"] == record["step_time_s"]


def test_auto_keeps_the_degrees_that_are_given_and_serves_any_engine_and_job():
    job = STEP | {"parallel": {"layout": "auto", "pipeline": 2}, "ranks": 4, "name": "small", "global_batch": 2}
    results = run(machine(), {"kind": "jobs", "jobs": [job]}, engine="packet", packet_size="64KiB")
    assert results.layouts(0)["layout"].str.contains("pipeline 2").all()
    assert results.table["small_layout"][0] == results.layouts(0)["layout"][0]


def test_auto_holds_a_given_value_that_equals_its_default():
    held = {"workload.parallel.zero": 0, "workload.parallel.pipeline": 1}
    cases = {"free": {}, "held": held, "plain": {"workload.recompute": "none"}}
    results = run(machine(memory="1GB"), STEP | {"parallel": "auto"}, engine="flow", cases=cases)
    free, held, plain = (" ".join(results.layouts(row)["layout"]) for row in range(3))
    assert all(word in free for word in ("ZeRO", "pipeline", "recompute"))
    assert not any(word in held for word in ("ZeRO", "pipeline"))
    assert "recompute" not in plain


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"model": "llama3-405b"}, "no layout of 8 GPUs .*fits their memory: the smallest needs about"),
        ({"parallel": {"layout": "auto", "data": 3}}, "`data: 3`.* divides the model and the batch"),
        ({"micro_batch": 3}, "`micro_batch: 3` divides"),
        ({"parallel": {"tensor": "auto"}}, "write `layout: auto`"),
    ],
)
def test_auto_says_why_it_has_no_layout(changed, cause):
    with pytest.raises(InputError, match=cause):
        run(machine(), STEP | {"parallel": "auto"} | changed)


def test_the_table_of_training_has_tokens_and_memory_and_says_once_what_all_rows_share(tmp_path):
    experiment = {"topology": machine(), "workload": STEP, "engine": "flow"}
    experiment["cases"] = {"plain": {}, "slow": {"topology.bandwidth": "10Gb/s"}}
    printed = cli("run", write_yaml(tmp_path / "a.yaml", experiment), "-j", 1, "--no-plots").stdout
    assert "tokens" in printed.splitlines()[0]
    assert "GPU memory" in printed.partition("In every row:")[2]
    assert printed.count("GPU memory") == 1
    chosen = cli("run", tmp_path / "a.yaml", "-j", 1, "--no-plots", "--set", "workload.parallel=auto").stdout
    assert "layouts tried" in chosen


@pytest.mark.parametrize("seed", range(20))
def test_fragments_are_whole_nodes_in_a_few_runs(seed):
    places = choose_places("fragments", 20 * 8, np.arange(64 * 8), 8, 8, seed).reshape(20, 8)
    assert (places == places[:, :1] + np.arange(8)).all()
    assert not (places[:, 0] % 8).any()
    assert (np.diff(places[:, 0]) >= 8).all()
    assert np.count_nonzero(np.diff(places[:, 0]) > 8) == 3
    assert choose_places("fragments", 64, np.arange(64), 8, 8, seed).tolist() == list(range(64))
