"""The `technology` setting in experiments: its metrics, its prices, and settings that cannot work."""

import math
import os
import subprocess
import sys

import pytest
from helpers import BYTE_TIME, FAT_TREE_16, run, run_one, run_with_defaults, switch, warnings_of

import netsim

INCAST = {"kind": "messages", "messages": [{"src": src, "dst": 0, "size": "4MB"} for src in range(1, 16)]}
ONE_MESSAGE = {"kind": "messages", "messages": [{"src": 0, "dst": 1, "size": 1000 * 4096}]}
TECHNOLOGIES = ["infiniband", "roce", "ultra_ethernet"]


@pytest.mark.parametrize("gigabits", [25, 800])
@pytest.mark.parametrize("nanoseconds", [50, 2000])
def test_every_preset_fills_an_idle_link_at_any_rate_and_distance(gigabits, nanoseconds):
    topology = {**FAT_TREE_16, "bandwidth": f"{gigabits}Gb/s", "latency": f"{nanoseconds}ns"}
    message = {"kind": "messages", "messages": [{"src": 0, "dst": 15, "size": "200MB"}]}
    experiment = {"topology": topology, "workload": message, "engine": "packet"}
    table = netsim.run(experiment | {"sweep": {"technology": TECHNOLOGIES}}, jobs=1, quiet=True).table
    times = (table["completion_time_s"] * 1e9 - 6 * nanoseconds) / (8 * 200e6 / gigabits)  # six links
    assert times.tolist() == pytest.approx([1 + header / 4096 for header in (26, 82, 122)], rel=0.005)


def test_the_default_is_infiniband_and_loses_nothing_in_an_incast():
    default, named = (run_with_defaults(FAT_TREE_16, INCAST, **each) for each in ({}, {"technology": "InfiniBand"}))
    assert default["completion_time_s"] == named["completion_time_s"]
    assert (default["data_packets"], default["drops"]) == (15 * math.ceil(4e6 / 4096), 0)


def test_credits_without_acks_count_no_congestion():
    assert "drops" not in run_with_defaults(FAT_TREE_16, INCAST, transport={"reliability": "none"})


@pytest.mark.parametrize(
    ("settings", "count", "words"),
    [
        ({"technology": "roce", "transport": {"congestion_control": "none"}}, "paused_time_s", "PFC paused"),
        ({"technology": "roce"}, "marks", "ECN marked"),
        ({"technology": "ultra_ethernet"}, "trims", "were trimmed"),
        ({"technology": "ultra_ethernet", "topology.switch.flow_control": "drop"}, "drops", "were dropped"),
    ],
)
def test_what_decides_a_result_is_counted_by_link_and_over_time_and_named(settings, count, words):
    results = run(FAT_TREE_16, INCAST, engine="packet", sample_interval="50us", **settings)
    (record,) = results.records()
    assert record[count] > 0
    assert results.links(0)[count.replace("_time", "")].sum() == pytest.approx(record[count])
    assert results.series(0)[count].sum() == pytest.approx(record[count])
    assert words in record["congestion"]


def test_flows_that_hash_onto_one_link_are_named():
    ring = {"kind": "collective", "op": "all_reduce", "size": "4MB", "placement": "random"}
    assert "hashing put" in run_one(FAT_TREE_16, ring, technology="roce")["congestion"]


def test_timeouts_that_add_up_are_named():
    """NCCL sets InfiniBand's timeout to 4.096 us x 2^20."""
    assert f"a timeout is {4.096 * 2**20:,.0f} us" in run_one(switch(2), ONE_MESSAGE, link_loss="5%")["congestion"]


def test_default_thresholds_shrink_until_marks_come_before_pauses():
    two = {"kind": "messages", "messages": [{"src": src, "dst": 0, "size": "50MB"} for src in (1, 2)]}
    record = run_one(switch(3, switch={"pause_share": "1/100"}), two, technology="roce")
    assert record["marks"] > 0 and not record["warnings"]


def test_only_the_packets_of_nics_are_counted():
    messages = {"kind": "messages", "messages": [{"src": 0, "dst": dst, "size": 10 * 4096} for dst in (1, 8)]}
    record = run_one(switch(16, node="dgx-h100"), messages, technology="roce", transport={"queue_pairs": 1})
    assert record["data_packets"] == 10


def test_an_idle_ethernet_names_no_congestion():
    assert not run_one(switch(2), ONE_MESSAGE, technology="ultra_ethernet")["congestion"]


@pytest.mark.parametrize(("technology", "header"), [("roce", 82), ("ultra_ethernet", 122)])
def test_flow_takes_the_headers_and_sees_no_congestion_on_an_idle_path(technology, header):
    record = run_one(switch(2), ONE_MESSAGE, technology=technology, engine="flow")
    assert record["completion_time_s"] == pytest.approx(1000 * (4096 + header) * BYTE_TIME * 1e-12, rel=0.005)
    assert [record[name] for name in ("data_packets", "marks", "trims", "pauses", "congestion")] == [1000, 0, 0, 0, ""]


def test_a_technology_has_its_own_prices():
    prices = {"topology.prices": "2025", "topology.prices.technologies": {"RoCE": {"switch": 0.1}}}
    plain, cheap = (run_one(switch(2), ONE_MESSAGE, technology=each, **prices) for each in TECHNOLOGIES[:2])
    assert cheap["switches_cost_usd"] == pytest.approx(0.1 * plain["switches_cost_usd"])
    assert not cheap["warnings"]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"technology": "ethernet"}, "technology: .*ultra_ethernet"),
        ({"topology.switch.flow_control": "drop", "transport.reliability": "none"}, "nothing would send again"),
        ({"link_loss": 0.01, "transport.reliability": "none"}, "nothing would send again"),
        ({"transport": {"congestion_control": "nscc", "reliability": "none"}}, "needs ACKs"),
        ({"technology": "roce", "topology.switch.shared_buffer": "20kB"}, "shared_buffer: .* leaves nothing to share"),
        ({"technology": "ultra_ethernet", "topology.switch.queue_limit": "1kB"}, "cannot hold one packet"),
        ({"technology": "ultra_ethernet", "transport.timeout": "100ns"}, "is over before an ACK can come"),
        ({"technology": "roce", "topology.switch": {"ecn_min": "2MB", "ecn_max": "1MB"}}, "is above ecn_max"),
        ({"technology": "roce", "transport.ack_size": "60kB"}, "ack_size: must be at most"),
        ({"technology": "roce", "transport.min_rate": "1Tb/s"}, "min_rate: must be below"),
        ({"topology.prices": "2025", "topology.prices.technologies.rocee.nic": 1}, "did you mean 'roce'"),
        ({"technology": "roce", "topology.switch.queueing": "fifo"}, "work only on credits"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, problem):
    with pytest.raises(netsim.InputError, match=problem):
        (record,) = run(switch(2), ONE_MESSAGE, **settings).records()
        raise netsim.InputError(record["error"] or "it ran")


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"technology": "roce", "topology.switch.headroom": "1kB"}, "so PFC may drop packets"),
        ({"technology": "ultra_ethernet", "topology.switch.ecn_min": "1GB"}, "no packet is ever marked"),
        ({"technology": "ultra_ethernet", "topology.switch.ecn_max": "1GB"}, "fills before all packets are marked"),
        ({"technology": "ultra_ethernet", "transport.reliability": "go_back_n"}, "discards every packet"),
        ({"technology": "ultra_ethernet", "topology.switch.headroom": "1MB"}, "headroom has no effect"),
        ({"technology": "roce", "topology.switch": {"ecn_min": "40MB", "ecn_max": "50MB"}}, "no packet is ever marked"),
        ({"technology": "roce", "topology.switch": {"ecn_min": 150, "ecn_max": 1500}}, "less than one packet"),
        ({"technology": "roce", "transport.window": 64}, "less than one packet"),
        ({"technology": "ultra_ethernet", "transport.gain": 0.5}, "gain has no effect"),
    ],
)
def test_doubtful_settings_are_warned_of(settings, warning):
    assert warning in warnings_of(run_one(switch(2), ONE_MESSAGE, **settings))


@pytest.mark.slow
def test_a_run_on_credits_without_acks_compiles_nothing_of_ethernet(tmp_path):
    script = """
import netsim, simpy
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    env = simpy.Environment()
    env.run(netsim.Network(env, "fat-tree-72", transport={"reliability": "none"}).send(0, 71, "1MB"))
print(*{each.data["dispatcher"].py_func.__module__ for _, each in recorder.buffer})
"""
    environment = os.environ | {"NETSIM_CACHE": str(tmp_path), "NUMBA_OPT": "0"}  # which compiles sooner
    modules = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True).stdout
    assert "netsim.engines.packet.loop" in modules
    assert not [
        each for each in modules.split() if any(part in each for part in ("transport", "pfc", "lossy", "pause"))
    ]
