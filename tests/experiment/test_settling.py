"""Where the user gave no length, a run goes on until its figures have settled."""

import pytest
from helpers import idle_time, run, run_one, run_with_defaults, switch, synthetic, to_the_first, warnings_of

import netsim
from netsim.experiment.execution import settling

DEEP = switch(3, switch={"buffer": "16MiB"})


def as_a_job(workload):
    return {"kind": "jobs", "jobs": [workload]}


@pytest.mark.parametrize("wrap", [lambda workload: workload, as_a_job])
@pytest.mark.parametrize(
    ("topology", "workload", "saturated"),
    [
        (switch(4, latency="30us"), synthetic("uniform", 0.1), False),  # a packet takes longer than the warm-up
        (DEEP, synthetic(to_the_first, 1), True),  # the buffers take 700 us to fill
        (switch(64), synthetic("uniform", 0.97, warmup="5us"), False),  # the queues are slow to level off
        (switch(3), synthetic(to_the_first, 0.508, arrivals="periodic"), True),  # and these never do
        (switch(2), synthetic("uniform", 1e-6), False),  # no packet comes within 100 us
    ],
)
def test_a_synthetic_run_settles_and_its_stored_settings_repeat_it(topology, workload, saturated, wrap):
    results = run(topology, wrap(workload), technology="infiniband", header_size=0)
    (record,), (again,) = results.records(), netsim.run(results.settings(0), quiet=True).records()
    assert (record["status"], record["warnings"]) == ("ok", [])
    assert record.get("saturated", record.get("job0_saturated")) == saturated
    assert {name for name in record if record[name] != again[name]} <= {"run", "wall_time_s", "warnings"}


def test_a_long_link_is_measured_once_it_is_full():
    record = run_one(switch(2, latency="100us"), synthetic("uniform", 0.3, arrivals="periodic"))
    assert record["accepted_load"] == pytest.approx(0.3, rel=0.01)
    assert record["latency_mean_s"] == pytest.approx(idle_time(4096, 1) / 1e12 + 2 * (100e-6 - 50e-9))


def test_a_given_length_is_kept_and_is_another_run():
    cases = {"own": {"workload.warmup": "20us"}, "free": {}}
    results = run(DEEP, synthetic(to_the_first, 1), cases=cases)
    assert [results.settings(row)["workload"]["warmup"] == "20us" for row in (0, 1)] == [True, False]
    assert "raise workload.warmup" in warnings_of(results.records()[0])


def test_the_cap_is_told(monkeypatch):
    monkeypatch.setattr(settling, "MAX_PACKETS", 5000)
    assert "at most 5,000 packets" in warnings_of(run_one(DEEP, synthetic(to_the_first, 1)))


def test_a_run_is_not_lengthened_past_a_passing_fault():
    faults = {"switches": ["switch"], "speed": 0.5, "at": "70us", "until": "200us"}
    record = run_one(switch(4), synthetic("uniform", 0.8), faults=faults)
    assert record["accepted_load"] == pytest.approx((0.8 + 0.5) / 2, rel=0.1)


@pytest.mark.parametrize("faults", [[], {"switches": ["switch"], "speed": 0.9, "at": "1s"}])
def test_a_fault_after_the_end_does_not_keep_a_run_from_settling(faults):
    record = run_one(switch(4, latency="100us"), synthetic("uniform", 0.5), faults=faults)
    assert record["accepted_load"] == pytest.approx(0.5, rel=0.05)


def test_a_job_waits_for_a_long_link_to_fill_though_another_starts_meanwhile():
    both = [synthetic("uniform", 0.3, ranks=2), synthetic("uniform", 0.3, start="30us")]
    record = run_one(switch(4, latency="100us"), {"kind": "jobs", "jobs": both})
    assert [record["job0_accepted_load"], record["job1_accepted_load"]] == pytest.approx([0.3, 0.3], rel=0.1)


@pytest.mark.parametrize("slower", [{"topology.bandwidth": "10Gb/s"}, {"packet_size": 40 * 4096}])
def test_a_slow_link_is_measured_for_as_many_packets_as_a_fast_one(slower):
    fast, slow = (run_one(switch(16), synthetic("uniform", 0.9), **each)["latency_mean_s"] for each in ({}, slower))
    assert slow - 200e-9 == pytest.approx(40 * (fast - 200e-9), rel=0.15)


@pytest.mark.slow
def test_flows_last_until_their_slowdown_has_settled():
    flows = {"kind": "flows", "sizes": "web_search", "load": 0.7}
    cases = {"default": {}, "long": {"workload.duration": "60ms"}}
    table = run(switch(8), flows, engine="flow", cases=cases, sweep={"seed": [1, 2, 3]}).summary()
    assert table["flow_slowdown_mean"][0] == pytest.approx(table["flow_slowdown_mean"][1], rel=0.2)


def test_flows_last_until_enough_have_arrived():
    record = run_with_defaults(switch(2), {"kind": "flows", "sizes": "100MB", "load": 0.1}, engine="flow")
    assert (record["flows"] > 100, record["warnings"]) == (True, [])


STREAM = {"kind": "stream", "ranks": 2, "data": {"files": 2400, "sample_size": "10kB", "workers": 2}}
STORAGE = switch(3, storage={"disk": "nvme"})


@pytest.fixture
def few_files_by_default(monkeypatch):
    monkeypatch.setattr("netsim.workload.storage.stream.MESSAGES_IN_A_RUN", 500)


def test_a_stream_that_meets_a_fault_is_simulated_whole(few_files_by_default):
    healthy = run_one(STORAGE, STREAM, engine="flow")
    faults = {"switches": ["switch"], "speed": 0.001, "at": f"{0.9 * healthy['completion_time_s']:.6f}s"}
    record = run_one(STORAGE, STREAM, engine="flow", faults=faults)
    assert healthy["simulated_share"] < 0.9
    assert (record["simulated_share"], record["completion_time_s"] > healthy["completion_time_s"]) == (1, True)


def test_a_stream_beside_other_jobs_is_simulated_whole(few_files_by_default):
    assert run_one(STORAGE, as_a_job(STREAM), engine="flow")["bytes_delivered"] >= 2400 * 10_000
