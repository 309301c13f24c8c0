"""Faults begin, end, and count wherever they strike."""

import pytest
from helpers import HEALS_AT_ONCE, PLAIN_DGX, run, run_fixture, run_one, run_with_defaults, switch, warnings_of

from netsim import InputError

TWO_SPINES = {"kind": "fat_tree", "radix": 4, "levels": 2, "endpoints": 8}
TWO_MESSAGES = {"kind": "messages", "messages": [{"src": n, "dst": n + 4, "size": "1GB"} for n in (0, 1)]}
UPLINK = {"links": [["leaf0", "spine1"]]}
STEP = {"kind": "training", "model": "bert-large", "global_batch": 4}
ENGINES = ["flow", "packet", "hybrid"]
NCCL_TIMEOUT = 4.096e-6 * 2**20


def message(dst, size):
    return {"kind": "messages", "messages": [{"src": 0, "dst": dst, "size": size}]}


# The messages take 20 ms. Sprayed evenly, they go at the slower uplink's pace, or at half speed over a single one.
@pytest.mark.parametrize(("speed", "lost_ms"), [(0.5, 0.5), (0.25, 0.75), (0, 0.5)])
@pytest.mark.parametrize("ends_by", ["until", "a later entry"])
def test_a_link_comes_back(speed, lost_ms, ends_by):
    fault = UPLINK | {"speed": speed, "at": "1ms"}
    faults = [fault | {"until": "2ms"}] if ends_by == "until" else [fault, UPLINK | {"speed": 1, "at": "2ms"}]
    record = run_one(TWO_SPINES, TWO_MESSAGES, routing="spray", faults=faults, engine="flow", **HEALS_AT_ONCE)
    assert record["completion_time_s"] == pytest.approx((20 + lost_ms) / 1e3, abs=2 * 2**17 / 50e9)  # two buffers


def test_a_fault_cannot_end_before_it_begins():
    with pytest.raises(InputError, match="until: must be later than `at`"):
        run_one(TWO_SPINES, TWO_MESSAGES, faults=UPLINK | {"at": "2ms", "until": "1ms"})


def test_a_fault_that_comes_after_the_run_is_named():
    record = run_one(TWO_SPINES, TWO_MESSAGES, faults=UPLINK | {"at": "1s"})
    assert "the run ended before" in warnings_of(record)


def test_slow_nvlink_counts_on_any_node_and_from_any_time():
    healthy, *slowed = [record["step_time_s"] for record in run_fixture("tensor-fault.yaml", **PLAIN_DGX)]
    assert slowed == pytest.approx([slowed[0]] * 3, rel=1e-3)
    assert (healthy, slowed[0]) == pytest.approx((2.33e-3, 26e-3), rel=0.03)


def test_a_gpu_that_straggles_for_a_while_loses_that_much():
    healthy = run_one(switch(1), STEP)["step_time_s"]
    slowed = run_one(switch(1), STEP, faults={"gpus": [0], "speed": 0.25, "at": "1ms", "until": "5ms"})["step_time_s"]
    assert slowed - healthy == pytest.approx(3e-3, rel=1e-6)


def test_a_lone_job_meets_the_same_faults_alone():
    assert run_fixture("lone-job.yaml")[0]["only_slowdown"] == 1


def test_the_ideal_network_is_not_slower_when_gpus_begin_to_straggle():
    (record,) = run_fixture("ideal-too-slow.yaml")
    assert record["ideal_network_time_s"] <= record["step_time_s"]


def test_the_parts_of_a_step_add_up_with_uneven_gpus():
    record = run_one(switch(4, bandwidth="25Gb/s"), STEP, faults={"gpus": [1, 2], "speed": 0.5}, engine="flow")
    parts = [record[name] for name in ("compute_s", "exposed_communication_s", "pipeline_bubble_s")]
    assert sum(parts) == pytest.approx(record["step_time_s"])


def test_slowing_every_link_does_not_mend_a_dead_one():
    faults = [UPLINK, {"links": "100%", "speed": 0.8, "at": "1ms"}]
    record = run_one(TWO_SPINES, TWO_MESSAGES, routing="spray", faults=faults, engine="flow")
    assert record["completion_time_s"] == pytest.approx((1 + 39 / 0.8) / 1e3, rel=1e-4)


@pytest.mark.parametrize("when", [{"at": "1s"}, {"until": "2s"}])
def test_a_stream_that_is_extrapolated_across_a_fault_says_so(when):
    stream = {"kind": "stream", "ranks": 1, "simulated_files": 200, "data": {"files": 3000, "sample_size": "2MB"}}
    fault = {"links": [["endpoint0", "switch"]], "speed": 0.001, **when}
    warnings = warnings_of(run_one(switch(4, storage="nfs"), stream, faults=fault))
    assert "raise `simulated_files` to 3,000" in warnings
    assert "the run ended before" not in warnings


def test_a_fault_that_ends_during_the_warm_up_is_named():
    loader = {"kind": "loader", "ranks": 1, "batch_time": "10ms", "data": {"files": 600, "sample_size": "200kB"}}
    record = run_one(switch(4, storage="nfs"), loader, faults={"gpus": [0], "speed": 0.5, "until": "30ms"})
    assert "ended before the measured steps" in warnings_of(record)


@pytest.mark.parametrize(("when", "rate"), [({"until": "1us"}, 5e10), ({}, 5e9), ({"until": "1h"}, 5e9)])
def test_the_table_of_links_has_the_highest_rate_of_the_run(when, rate):
    workload = {"kind": "messages", "messages": [{"src": 0, "dst": 1, "size": "50MB"}]}
    faults = {"links": [["switch0", "switch1"]], "speed": 0.1, **when}
    links = run({"kind": "mesh", "shape": [2]}, workload, engine="flow", faults=faults).links(0)
    assert links[links["link_class"] == "fabric"]["bandwidth_bytes_per_s"].tolist() == [rate, rate]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("technology", ["infiniband", "roce", "ultra_ethernet"])
@pytest.mark.parametrize(("planes", "name"), [(1, "spine0"), (2, "plane1.leaf0")])
def test_a_fault_after_the_end_changes_nothing(planes, name, technology, engine):
    topology = {"kind": "fat_tree", "radix": 8, "endpoints": 32, "node": "dgx-h100", "planes": planes}
    workload = {"kind": "collective", "op": "all_gather", "size": "8MiB"}
    healthy, late = (
        run_with_defaults(topology, workload, engine=engine, technology=technology, faults=faults)
        for faults in ([], {"switches": [name], "at": "10s"})
    )
    assert late["completion_time_s"] == healthy["completion_time_s"]


def time_with_a_failed_uplink(size, **settings):
    """Return the time of a message whose one path fails after 100 us. Each packet is acknowledged."""
    settings = {"routing": "minimal", "transport.ack_every": 4096, "faults": UPLINK | {"at": "100us"}} | settings
    return run_one(TWO_SPINES, message(5, size), **settings)["completion_time_s"]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("delay", "lost"), [("0us", 0), ("300us", 300e-6), (None, 1e-3)])
def test_a_sender_that_is_still_sending_loses_the_time_until_routes_change(engine, delay, lost):
    found = time_with_a_failed_uplink("100MB", engine=engine, reroute_delay=delay)
    assert found == pytest.approx(100e6 / 50e9 + lost, rel=0.01)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("delay", "timeout", "lost"), [("1ms", None, NCCL_TIMEOUT), ("1ms", "5ms", 5e-3), ("12ms", "5ms", 15e-3)]
)
def test_a_sender_whose_last_packets_are_lost_waits_for_a_timeout_after_routes_change(engine, delay, timeout, lost):
    found = time_with_a_failed_uplink("10MB", engine=engine, reroute_delay=delay, **{"transport.timeout": timeout})
    assert found == pytest.approx(10e6 / 50e9 + lost, abs=10e-6)


def flap(until):
    return {"links": [["endpoint0", "switch"]], "at": "20us", "until": until}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("technology", ["infiniband", "roce"])
@pytest.mark.parametrize(("until", "timeouts"), [("1s", 1), ("5s", 2), ("30s", 7)])
def test_a_job_waits_out_a_flap_of_a_nics_own_link(engine, technology, until, timeouts):
    record = run_with_defaults(switch(2), message(1, "5MB"), engine=engine, technology=technology, faults=flap(until))
    assert record["completion_time_s"] == pytest.approx(timeouts * NCCL_TIMEOUT + 5e6 / 50e9, abs=100e-6)
    assert record["bytes_delivered"] == 5_000_000


@pytest.mark.parametrize("engine", ENGINES)
def test_ultra_ethernet_is_back_within_100_ms_of_a_flaps_end(engine):
    settings = {"engine": engine, "technology": "ultra_ethernet", "faults": flap("5s")}
    assert 5 < run_with_defaults(switch(2), message(1, "5MB"), **settings)["completion_time_s"] < 5.101


@pytest.mark.parametrize("engine", ENGINES)
def test_a_flap_that_outlasts_seven_retries_fails_the_job(engine):
    (record,) = run(switch(2), message(1, "5MB"), engine=engine, faults=flap("31s")).records()
    assert record["status"] == "failed"
    assert all(words in record["error"] for words in ("8 timeouts", "endpoint0 to endpoint1", "transport.retries"))


def test_a_link_inside_a_node_can_slow_but_not_fail():
    topology, faults = switch(8, node="dgx-h100"), {"links": [["gpu0.scale_up", "node0.scale_up"]], "until": "1ms"}
    with pytest.raises(InputError, match="outside the main network"):
        run(topology, message(1, "1MB"), faults=faults)


# A sender learns of a loss from a NAK, once a later packet arrives. Only the last of these has no later packet.
@pytest.mark.parametrize(
    ("op", "size", "reroute_delay"),
    [("all_to_all", "80MB", "300us"), ("all_reduce", "200MB", "100us"), ("all_reduce", "8MB", "1ms")],
)
def test_flow_waits_for_a_timeout_only_where_packets_do(op, size, reroute_delay):
    settings = {"technology": "roce", "faults": UPLINK | {"at": "50us"}, "reroute_delay": reroute_delay}
    flow, packet = (
        run_with_defaults(TWO_SPINES, {"kind": "collective", "op": op, "size": size}, engine=engine, **settings)
        for engine in ("flow", "packet")
    )
    assert (packet["completion_time_s"] > NCCL_TIMEOUT) == (size == "8MB")
    assert flow["completion_time_s"] == pytest.approx(packet["completion_time_s"], rel=0.15)


def test_synthetic_packets_that_a_failure_loses_are_not_taken_for_saturation():
    settings = {"faults": {"switches": ["spine1"], "at": "40us"}, "reroute_delay": 0}
    record = run_with_defaults(TWO_SPINES, {"kind": "synthetic", "load": 0.3}, **settings)
    assert not record["saturated"]
    assert "a failure lost some packets" in warnings_of(record)
