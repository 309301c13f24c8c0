import numpy as np
import pytest
from helpers import (
    DRAGONFLY_72,
    FAT_TREE_16,
    HEALS_AT_ONCE,
    ROUTINGS,
    run,
    run_fixture,
    run_one,
    send_all,
    switch,
    warnings_of,
    write_yaml,
)
from test_routing import two_switches
from test_topology import figures_of

from netsim import InputError, catalogue

TREE = {"kind": "xgft", "children": [4, 2], "parents": [1, 4]}
ACROSS = [(src, src + 4, 10**7) for src in range(4)]
ALONE = 10**7 * 20  # picoseconds


@pytest.mark.parametrize("engine", ["packet", "flow"])
@pytest.mark.parametrize(
    ("fault", "routing", "slowdown"),
    [
        ({"links": [["level1.0.0", "level2.0.1"]]}, "spray", 4 / 3),
        ({"switches": ["level2.0.0", "level2.0.3"]}, "spray", 2),
        ({"switches": "50%"}, "adaptive", 2),
        ({"links": [["level1.0.0", "level2.0.1"]], "speed": 0.5}, "spray", 2),
        ({"links": [["level1.0.0", "level2.0.1"]], "speed": 0.5}, "adaptive", 4 / 3.5),
        ({"links": [[0, "level1.0.0"]], "speed": 0.25}, "minimal", 4),
    ],
)
def test_faults_take_away_exactly_their_bandwidth(fault, routing, slowdown, engine):
    network = send_all(TREE, ACROSS, faults=[fault], routing=routing, engine=engine)
    assert network.env.now == pytest.approx(ALONE * slowdown, rel=0.04)


@pytest.mark.parametrize("routing", ROUTINGS)
@pytest.mark.parametrize(
    "topology",
    [
        FAT_TREE_16,
        DRAGONFLY_72 | {"groups": 3},
        {"kind": "torus", "shape": [4, 4]},
        {"kind": "dragonfly_plus", "radix": 4},
    ],
)
@pytest.mark.filterwarnings("ignore:.*credit round trip")
def test_no_engine_uses_a_failed_link_or_deadlocks(topology, routing):
    messages, times = [(src, (src + 7) % 16, 5 * 4096) for src in range(16)], []
    for engine in ("simpy", "packet", "flow"):
        network = send_all(
            topology, messages, faults={"links": 0.1}, routing=routing, engine=engine, switch={"buffer": 4096}
        )
        down = ~network.model.fabric.is_up
        assert down.sum() == 2 * round(0.1 * network.model.fabric.between_switches.sum() / 2)
        assert not network.link_use()["bytes"][down].any()
        times.append(network.env.now)
    assert times[0] == times[1]


@pytest.mark.parametrize(("fault", "rest"), [({}, 2), ({"speed": 0.25}, 4)])
def test_a_fault_in_mid_run_slows_only_what_is_left(fault, rest):
    """Two flows fill two links, each for 800 us. After 200 us one link fails, or slows."""
    faults = [{"links": [["a", "b"]], "at": "200us", **fault}]
    settings = {"routing": "spray", "engine": "flow", "reroute_delay": "0ns", "transport": {"timeout": "1us"}}
    network = send_all(two_switches(2, 2), [(0, 2, 10**7), (1, 3, 10**7)], faults=faults, **settings)
    assert network.env.now == pytest.approx((200 + 600 * rest) * 10**6, rel=2e-3)
    carried = network.link_use()["bytes"][network.model.fabric.between_switches][:2]
    assert network.link_use()["busy_time"][network.model.fabric.between_switches].max() == pytest.approx(
        network.env.now, rel=2e-3
    )
    assert carried.tolist() == pytest.approx([10**7] * 2 if fault else [0.25e7, 1.75e7], rel=1e-5)


def test_a_ring_under_way_is_routed_round_a_fault():
    workload = {"kind": "collective", "op": "all_reduce", "size": "1GB", "algorithm": "ring", "placement": "random"}
    healthy, early, late = (
        run_one(TREE, workload, routing="spray", faults=faults, engine="flow", **HEALS_AT_ONCE)
        for faults in ([], {"switches": 0.75}, {"switches": 0.75, "at": "10ms"})
    )
    done_before = 0.01 / healthy["completion_time_s"]
    assert late["completion_time_s"] == pytest.approx(0.01 + (1 - done_before) * early["completion_time_s"], rel=1e-3)
    assert (late["bytes_delivered"], late["failed_links"]) == (14 * 10**9, 6)


def test_a_partition_names_what_was_cut_off():
    barrier = {"kind": "collective", "op": "barrier"}
    with pytest.raises(InputError, match=r"at 1ms .* cut off 2 endpoints \(endpoint2, endpoint3\) at leaf1"):
        run(FAT_TREE_16, barrier, faults={"switches": ["leaf1"], "at": "1ms"})
    statuses = run(FAT_TREE_16, barrier, faults={"links": 0}, sweep={"faults.links": [0, 0.9]}).table
    assert statuses["status"].tolist() == ["ok", "failed"] and "partition" in statuses["error"][1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"faults": {"switches": ["laef1"]}}, "did you mean 'leaf1'"),
        ({"faults": {"links": [["leaf0", "leaf1"]]}}, "no working cable"),
        ({"faults": {"links": 5}}, "share from 0 to 1"),
        ({"faults": {"gpus": 1, "speed": 0.5}}, "could mean all"),
        ({"faults": {"gpus": [16], "speed": 0.5}}, "0 to 15"),
        ({"faults": {"gpus": [1]}}, "can only straggle"),
        ({"faults": {"links": 0.1, "at": "1us"}, "transport.reliability": "none"}, "nothing would send again"),
    ],
)
def test_impossible_faults_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        run(FAT_TREE_16, {"kind": "collective", "op": "barrier"}, **settings)


@pytest.mark.parametrize("engine", ["packet", "flow"])
def test_one_straggler_holds_up_the_whole_step(engine):
    step = {"kind": "training", "model": {"layers": 1, "hidden": 256, "heads": 4, "sequence": 512, "vocabulary": 64}}
    step["global_batch"] = 4
    healthy, slow = (run_one(switch(4), step, faults=each, engine=engine) for each in ([], {"gpus": [2], "speed": 0.5}))
    assert slow["ideal_network_time_s"] == pytest.approx(2 * healthy["ideal_network_time_s"])
    assert slow["compute_s"] == pytest.approx(1.25 * healthy["compute_s"])


def test_cost_and_power_add_up_from_the_parts():
    """Nine racks stand three by three. A leaf is with its endpoints, and the spines have the rack in the middle."""
    found = figures_of(kind="xgft", children=[32, 8], parents=[1, 2])
    apart = np.array([2, 1, 2, 1, 1, 2, 1, 2])
    ports = 8 * 36 + 2 * 8  # a leaf uses 34 ports of a switch with 36
    optical, copper = 2 * np.count_nonzero(apart > 1), 256 + 2 * np.count_nonzero(apart <= 1)
    cables = optical * 2 * 659 + 2 * 2 * (2 + apart[apart > 1]).sum() + copper * 200
    assert (found["optical_cables"], found["cost_usd"]) == (optical, 256 * 1499 + ports * 1090 + cables)
    assert found["power_w"] == 256 * 25 + ports * 12 + optical * 2 * 9


def priced(**topology):
    return run_one(topology, {"kind": "messages", "messages": [{"src": 0, "dst": 1, "size": 1}]}, engine="flow")


@pytest.mark.parametrize("node", ["gb200-nvl72", "dgx-b200"])
def test_a_network_costs_the_same_whether_it_is_described_or_run(node):
    described, simulated = (each(kind="rail", endpoints=288, node=node) for each in (figures_of, priced))
    assert described["cost_usd"] == simulated["cost_usd"]


@pytest.mark.parametrize("settings", [{"kind": "rail"}, {"kind": "fat_tree", "radix": 64}, {"kind": "fat_tree"}])
def test_32_racks_of_72_gpus_need_three_cables_a_gpu_and_whole_switches_of_64_ports(settings):
    found = priced(endpoints=2304, node="gb200-nvl72", **settings)
    assert found["copper_cables"] + found["optical_cables"] == 3 * 2304
    assert found["switches_cost_usd"] == found["switches"] * 64 * 1090
    assert found["optical_cables"] > found["copper_cables"]


def test_switches_take_room_so_that_fewer_in_a_rack_need_more_fibre():
    crowded, roomy = (
        priced(kind="fat_tree", endpoints=2304, node="gb200-nvl72", racks={"switches": count}) for count in (999, 4)
    )
    assert crowded["copper_cables"] >= 2304  # the cables between the two top levels stay in one rack
    assert roomy["optical_cables"] > crowded["optical_cables"]


@pytest.mark.parametrize(("endpoints", "sizes", "ports"), [(22, None, 24), (65, None, 128), (22, [], 22), (9, [8], 9)])
def test_a_switch_is_bought_in_the_next_size_that_is_sold(endpoints, sizes, ports):
    prices = catalogue.read("prices", "2025") | ({} if sizes is None else {"switch_sizes": sizes})
    assert figures_of(**switch(endpoints, prices=prices))["switches_cost_usd"] == ports * 1090


@pytest.mark.parametrize(("per_rack", "racks"), [(4, 2), (2, 4), (1, 8)])
def test_nodes_fill_racks_by_their_own_size(per_rack, racks):
    """The switch has a rack of its own after the middle one, and the racks stand in a square, 10 m apart."""
    found = priced(**switch(64, node={"gpus": 8, "per_rack": per_rack}, racks={"spacing_m": 10}))
    rows, columns = np.divmod(np.arange(racks + 1), int(np.ceil(np.sqrt(racks + 1))))
    apart = np.abs(rows - rows[racks // 2]) + np.abs(columns - columns[racks // 2])
    assert found["cables_cost_usd"] == 64 * 2 * 659 + 2 * (64 * 2 + 64 // racks * 10 * apart.sum())


def test_prices_can_be_replaced_and_follow_a_links_rated_speed(tmp_path):
    def speed(rate, nic):
        return {
            "bandwidth": rate,
            "nic_usd": nic,
            "switch_port_usd": 0,
            "transceiver_usd": 0,
            "copper_cable_usd": 0,
            "copper_reach_m": 5,
        }

    write_yaml(
        tmp_path / "mine.yaml",
        {"date": "2030-01", "switch_usd": 7, "speeds": [speed("100Gb/s", 10), speed("300Gb/s", 20)]},
    )
    sweep = {"topology.bandwidth": ["50Gb/s", "200Gb/s", "600Gb/s"]}
    table = run(
        switch(8, prices="mine.yaml", node="dgx-h100"), {"kind": "collective", "op": "barrier"}, sweep=sweep
    ).table
    assert table["cost_usd"].tolist() == [7 + 8 * nic for nic in (5, 15, 40)]


def test_rails_get_uplinks_for_the_endpoints_that_there_are():
    topology = {"kind": "rail", "node": "gb200-nvl72", "endpoints": 144}
    record = run_one(topology, {"kind": "collective", "op": "barrier"}, engine="flow")
    # An access link for each endpoint, and at most one more in each of the two tiers above.
    assert record["links"] <= 3 * 144


def test_a_long_link_is_fibre_and_its_buffer_is_warned_of():
    by_default, with_small_buffer = run_fixture("long-haul.yaml")
    assert by_default["optical_cables"] > 0
    assert "the largest buffer of a real switch" in warnings_of(by_default)
    assert "cannot run at full rate" in warnings_of(with_small_buffer)
