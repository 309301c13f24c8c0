"""NCCL's choices and costs, and reduction in switches."""

import pytest
from helpers import run, run_one, switch

from benchmarks import collective_times
from netsim import InputError

ALL_ENGINES = ["simpy", "packet", "hybrid", "flow"]
BARE = {"gpus": 4, "scale_up": {"bandwidth": "400GB/s", "latency": "200ns"}}


def all_reduce(size, **settings):
    return {"kind": "collective", "op": "all_reduce", "size": size, **settings}


def on_dgx(gpus, workload, **settings):
    return run_one(switch(max(gpus, 8), node="dgx-h100"), workload | {"ranks": gpus}, engine="flow", **settings)


@pytest.mark.parametrize(
    ("gpus", "size", "algorithm", "protocol"),
    [
        (8, "4KiB", "ring", "ll"),
        (4, "4MiB", "ring", "ll128"),
        (4, "8GiB", "ring", "simple"),  # NCCL's log on H200s shows this choice and the next
        (5, "8GiB", "nvls", "simple"),
        (256, "4KiB", "tree", "ll"),
        (16, "8GiB", "nvls", "simple"),
    ],
)
def test_auto_chooses_by_size_and_ranks(gpus, size, algorithm, protocol):
    record = on_dgx(gpus, all_reduce(size))
    assert (record["algorithm"], record["protocol"]) == (algorithm, protocol)


def test_small_messages_drop_channels():
    # LL takes a channel for each 4 KiB. At most there are two channels on each of the 8 NICs.
    assert [on_dgx(32, all_reduce(size))["channels"] for size in ("1KiB", "16KiB", "1GiB")] == [1, 4, 2 * 8]


def test_ll_spends_half_of_its_bytes_on_flags_and_has_a_cap():
    def bus_bandwidth(rate):
        node = {"gpus": 4, "scale_up": {"bandwidth": rate}, "nccl": {"protocols": "LL"}}
        record = run_one(switch(4, node=node), all_reduce("8GiB"), engine="flow")
        return record["bus_bandwidth_bytes_per_s"]

    assert [bus_bandwidth("100GB/s"), bus_bandwidth("400GB/s")] == pytest.approx([50e9, 141e9], rel=0.04)


def test_two_nodes_take_the_tree_which_sends_the_buffer_across_only_once():
    topology = switch(8, bandwidth="200Gb/s", node={"gpus": 4, "scale_up": {"bandwidth": "450GB/s"}})
    record = run_one(topology, all_reduce("1GiB"), engine="flow")
    assert (record["algorithm"], record["completion_time_s"]) == ("tree", pytest.approx(2**30 / 100e9, rel=0.01))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ALL_ENGINES)
@pytest.mark.parametrize(
    ("algorithm", "nodes", "seconds_a_byte"),
    [("nvls", 1, 1.25 / 400e9), ("nvls", 2, 1 / 200e9), ("sharp", 4, 1 / 200e9), ("nvls_sharp", 4, 1 / 200e9)],
)
def test_a_reduction_in_switches_loads_each_link_once(engine, algorithm, nodes, seconds_a_byte):
    workload = all_reduce("64MB", algorithm=algorithm)
    record = run_one(switch(4 * nodes, node=BARE), workload, engine=engine, packet_size="64KiB")
    assert record["completion_time_s"] == pytest.approx(64e6 * seconds_a_byte, rel=0.04)


@pytest.mark.parametrize("engine", ["packet", "flow"])
@pytest.mark.parametrize("op", ["all_gather", "reduce_scatter"])
@pytest.mark.parametrize(
    ("algorithm", "nodes", "rate"), [("nvls", 1, 400e9), ("sharp", 4, 4 * 50e9), ("nvls_sharp", 4, 4 * 50e9)]
)
def test_in_switches_an_all_gather_or_a_reduce_scatter_carries_the_buffer_once(engine, op, algorithm, nodes, rate):
    workload = {"kind": "collective", "op": op, "size": "64MB", "algorithm": algorithm}
    record = run_one(switch(4 * nodes, node=BARE), workload, engine=engine, packet_size="64KiB")
    assert (record["algorithm"], record["completion_time_s"]) == (algorithm, pytest.approx(64e6 / rate, rel=0.04))


@pytest.mark.parametrize("op", ["all_gather", "reduce_scatter"])
def test_the_trees_that_join_nvls_nodes_can_only_all_reduce(op):
    workload = {"kind": "collective", "op": op, "size": "1GiB"}
    assert on_dgx(16, workload)["algorithm"] == "ring"
    with pytest.raises(InputError, match=f"no nvls {op} across nodes"):
        on_dgx(16, workload | {"algorithm": "nvls"})


@pytest.mark.parametrize(("gpus", "measured"), [(2, 5.2e-3), (4, 4.3e-3), (6, 4.2e-3)])
def test_nvls_on_few_gpus_takes_as_long_as_measured(gpus, measured):
    """Measured on H100s with NCCL 2.29 and NCCL_ALGO=NVLS."""
    assert on_dgx(gpus, all_reduce("1GiB", algorithm="nvls"))["completion_time_s"] == pytest.approx(measured, rel=0.04)


@pytest.mark.slow
def test_sharp_needs_only_one_uplink_of_a_leaf_and_waits_for_its_slowest_member():
    thin = {"kind": "fat_tree", "radix": 8, "levels": 2, "oversubscription": 7, "endpoints": 28}
    workload = all_reduce("100MB", algorithm="sharp")
    assert run_one(thin, workload, engine="flow")["completion_time_s"] == pytest.approx(2e-3, rel=0.01)
    step = {"kind": "training", "model": "resnet50", "global_batch": 28, "algorithm": "sharp", "bucket_size": "1GB"}
    faults = {"links": [["endpoint9", "leaf1"]], "speed": 0.5}
    timeline = run(thin, step, engine="flow", faults=faults).timeline(0)
    reducing = timeline[timeline["name"] == "all_reduce"]
    assert (reducing["end_s"] - reducing["start_s"]).min() == pytest.approx(2 * 25_557_032 / 25e9, rel=0.01)


def test_auto_takes_sharp_only_where_the_network_has_it():
    without, with_it = (on_dgx(64, all_reduce("4GiB"), **{"topology.node.nccl.sharp": flag}) for flag in (False, True))
    assert (without["algorithm"], with_it["algorithm"]) == ("ring", "nvls_sharp")
    assert with_it["completion_time_s"] < 0.75 * without["completion_time_s"]


def test_nvls_is_refused_without_a_switch_in_the_node():
    with pytest.raises(InputError, match="give the node a `scale_up`"):
        run(switch(4), all_reduce(100, algorithm="nvls"))


@pytest.mark.parametrize(
    ("gpu", "gpus", "op", "size", "measured_us"),
    [
        # From nccl-tests, as ai-dynamo/aiconfigurator gives them for NCCL 2.29.
        ("h100", 8, "all_reduce", 4096, 16.02),
        ("h100", 8, "all_gather", 2**26, 208.14),
        ("h100", 4, "all_to_all", 2**29, 1397.0),
        ("h100", 8, "all_reduce", 2**29, 2111.1),
        ("b200", 4, "reduce_scatter", 2**28, 380.53),
    ],
)
def test_measured_times_within_a_node(gpu, gpus, op, size, measured_us):
    row = {"gpu": gpu, "gpus": gpus, "gpus_per_domain": gpus, "op": op, "bytes": size, "setting": "default"}
    found = collective_times.collective_time(row | {"nics_per_domain": "", "nic_gbps": ""})
    assert found == pytest.approx(measured_us, rel=0.12)
