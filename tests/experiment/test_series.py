"""Time series add up to a run's totals, obey Little's law, and change nothing."""

from pathlib import Path

import numpy as np
import pytest
from helpers import DRAGONFLY_72, ROOT, cli, idle_time, run, switch, synthetic, warnings_of, write_yaml

import netsim
from netsim.network import sampler

MODEL = {"layers": 2, "hidden": 256, "heads": 2, "sequence": 128, "vocabulary": 64}
STEP = {"kind": "training", "model": MODEL, "global_batch": 4, "parallel": {"tensor": 2}}
NODES = switch(4, node={"gpus": 2, "scale_up": {"bandwidth": "100GB/s"}})
EXCHANGE = {"kind": "collective", "op": "all_to_all", "size": "1MB", "ranks": 16, "placement": "random"}
BESIDE_BACKGROUND = {"kind": "jobs", "jobs": [EXCHANGE, {"kind": "synthetic", "load": 0.9}]}
IN_CLASSES = {"kind": "jobs", "jobs": [EXCHANGE, synthetic("uniform", 0.9, traffic_class="heavy", message_size="64kB")]}
DATA = {"files": 500, "sample_size": "700kB", "workers": 2}
LOADER = {"kind": "loader", "ranks": 2, "batch_time": "50us", "steps": 3, "data": DATA}
STORED = switch(4, bandwidth="25Gb/s", storage={"disk": "nvme"})
TWO_LOADS = {"kind": "jobs", "jobs": [synthetic("uniform", 0.3, ranks=30), synthetic("hotspot", 1, stop="47us")]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("topology", "workload", "engine"),
    [
        *((DRAGONFLY_72, each, engine) for each in (EXCHANGE, BESIDE_BACKGROUND) for engine in ("packet", "flow")),
        *((NODES, STEP, engine) for engine in ("packet", "flow", "simpy")),
        (DRAGONFLY_72, synthetic("uniform", 0.6), "packet"),
        (DRAGONFLY_72, TWO_LOADS, "packet"),
        *((DRAGONFLY_72, IN_CLASSES, engine) for engine in ("packet", "flow")),
        *(
            (STORED, each, engine)
            for each in (LOADER, {"kind": "jobs", "jobs": [LOADER]})
            for engine in ("packet", "flow")
        ),
    ],
)
def test_series_add_up_to_the_totals_and_change_no_result(topology, workload, engine):
    classes = {"classes": {"default": {}, "heavy": {"weight": 3}}} if workload is IN_CLASSES else {}
    results = run(topology, workload, engine=engine, sweep={"sample_interval": ["3us", None]}, **classes)
    (sampled, plain), series = results.records(), results.series(0)
    assert sampled["status"] == plain["status"] == "ok"
    figures = [name for name, value in plain.items() if isinstance(value, int | float) and name != "wall_time_s"]
    assert {name: sampled[name] for name in figures} == pytest.approx({name: plain[name] for name in figures}, rel=1e-9)
    assert series["interval_s"].sum() == pytest.approx(sampled["link_time_s"])
    for name in (name for name in sampled if name.endswith("bytes_delivered")):
        assert series[name].sum() == pytest.approx(sampled[name], abs=1)
    assert series["throughput_bytes_per_s"] @ series["interval_s"] == pytest.approx(sampled["bytes_delivered"])
    for name in (name for name in sampled if name.endswith("_utilisation_mean")):
        assert np.average(series[name], weights=series["interval_s"]) == pytest.approx(sampled[name], rel=1e-5)
        # On `flow`, a message that ends takes its last bytes out of a queue a little ahead of their turn.
        assert series[name.replace("mean", "max")].max() <= 1 + (0.07 if engine == "flow" else 1e-5)


@pytest.mark.parametrize("engine", ["packet", "flow"])
def test_a_long_message_shows_as_a_steady_rate(engine):
    message = {"kind": "messages", "messages": [{"src": 0, "dst": 1, "size": "50MB", "start": "1ms"}]}
    series = run(switch(2), message, engine=engine, sample_interval="250us").series(0)
    assert series["throughput_bytes_per_s"][:8].tolist() == pytest.approx([0] * 4 + [50e9] * 4, rel=2e-3)
    assert series["endpoint0 > switch_link_utilisation"][:8].tolist() == pytest.approx([0] * 4 + [1] * 4)


@pytest.mark.parametrize("queueing", ["voq", "fifo"])
@pytest.mark.parametrize("load", [0.3, 0.55])
def test_the_queues_hold_the_throughput_times_the_wait(load, queueing):
    topology = switch(16, switch={"queueing": queueing, "buffer": "4MiB"})
    series = run(topology, synthetic("uniform", load, duration="400us"), sample_interval="10us").series(0)
    wait = np.average(series["latency_mean_s"], weights=series["arrivals"]) - idle_time(4096, 1) / 1e12
    waiting = 32 * series["access_queue_mean_bytes"].mean()
    assert waiting == pytest.approx(series["throughput_bytes_per_s"].mean() * wait, rel=0.02)


def test_too_many_samples_lengthen_the_interval_and_say_so(monkeypatch):
    monkeypatch.setattr(sampler, "MAX_SAMPLES", 20)
    results = run(DRAGONFLY_72, EXCHANGE, sample_interval="100ns")
    series = results.series(0)
    assert 10 <= len(series) <= 21
    assert series["interval_s"][:-1].round(12).nunique() == 1
    assert series["bytes_delivered"].sum() == results.table["bytes_delivered"][0]
    assert "the series have an interval of" in warnings_of(results.records()[0])


def test_sampling_does_not_hide_a_deadlock():
    Path("stuck.goal").write_text(
        "num_ranks 2\n"
        + "".join(f"rank {n} {{\na: recv 8b from {1 - n}\nb: send 8b to {1 - n}\nb requires a\n}}\n" for n in (0, 1))
    )
    (record,) = run(switch(2), {"kind": "trace", "path": "stuck.goal"}, sample_interval="1us").records()
    assert "deadlock" in record["error"]


def test_series_and_messages_are_stored_and_plotted():
    jobs = [{"name": "a", "kind": "flows", "sizes": "20kB", "ranks": 4, "duration": "50us"}, EXCHANGE]
    experiment = {"topology": DRAGONFLY_72, "workload": {"kind": "jobs", "jobs": jobs}, "sample_interval": "5us"}
    assert cli("run", write_yaml(Path("e.yaml"), experiment)).returncode == 0
    stored, fresh = netsim.load("e.h5"), netsim.run(experiment, quiet=True)
    assert stored.series(0).equals(fresh.series(0))
    assert stored.messages(0).equals(fresh.messages(0))
    assert set(stored.messages(0)["job"]) == {"a"}
    assert {"throughput-over-time.png", "queues-over-time.png"} <= {path.name for path in Path("e-plots").iterdir()}


def test_a_run_without_series_says_how_to_get_them():
    with pytest.raises(netsim.InputError, match="set `sample_interval`"):
        netsim.load(ROOT / "tests/stored/results-1.h5").series(0)


def test_a_job_has_one_prefix_in_its_metrics_and_its_series():
    flows = {"kind": "flows", "sizes": "20kB", "ranks": 2, "duration": "50us"}
    workload = {"kind": "jobs", "jobs": [flows | {"name": name} for name in ("small", "large", "plain")]}
    results = run(switch(6), workload, engine="flow", sample_interval="10us")
    (record,), series = results.records(), results.series(0)
    for prefix in ("small_job", "large_job", "plain"):
        assert series[f"{prefix}_arrivals"].sum() == record[f"{prefix}_flows"]
