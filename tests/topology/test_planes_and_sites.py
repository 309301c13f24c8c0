"""The hop between rails, networks of several planes, and sites."""

from pathlib import Path

import pytest
from helpers import DRAGONFLY_72, ROUTINGS, run, run_one, send_all, switch, warnings_of

import netsim
from netsim import InputError
from netsim.experiment.execution.plan import make_plan
from netsim.topology.figures import figures
from netsim.topology.kinds import topology_spec

ALL_ENGINES = ["simpy", "packet", "hybrid", "flow"]
NODE = {"gpus": 4, "scale_up": {"bandwidth": "400GB/s"}}
SLOW_NODE = {"gpus": 4, "scale_up": {"bandwidth": "10GB/s"}}


def collective(op, size, **settings):
    return {"kind": "collective", "op": op, "size": size, **settings}


def message(src, dst, size):
    return {"kind": "messages", "messages": [{"src": src, "dst": dst, "size": size}]}


def time_of(topology, workload, **settings):
    return run_one(topology, workload, **{"engine": "flow", "packet_size": "64KiB"} | settings)["completion_time_s"]


@pytest.mark.parametrize("technology", ["infiniband", "ultra_ethernet"])
@pytest.mark.parametrize("engine", ALL_ENGINES)
def test_a_message_to_another_rail_pays_for_its_hop_and_is_delivered_once(engine, technology):
    rails = {"kind": "rail", "endpoints": 8, "rail_only": True, "node": SLOW_NODE}
    settings = {"engine": engine, "technology": technology, "packet_size": "32KiB", "sample_interval": "100us"}
    results = run(rails, message(0, 5, "5MB"), **settings)
    (record,) = results.records()
    assert record["completion_time_s"] == pytest.approx(5e6 / 10e9, rel=0.02)
    assert record["bytes_delivered"] == results.series(0)["bytes_delivered"].sum() == 5_000_000
    assert time_of(rails, message(1, 5, "5MB"), engine=engine) == pytest.approx(5e6 / 50e9, rel=0.02)


@pytest.mark.parametrize(("op", "gpus"), [("scatter", 72), ("all_to_all", 72)])
def test_a_gpu_sends_no_more_than_its_nvlink_and_its_own_nic_carry(op, gpus):
    rails = {"kind": "rail", "endpoints": 2 * gpus, "node": SLOW_NODE | {"gpus": gpus}}
    over_nvlink = (2 * gpus - 2) / (2 * gpus) * 1e9  # all but its own part, and that for its own rail
    assert time_of(rails, collective(op, "1GB")) == pytest.approx(over_nvlink / 10e9, rel=0.01)


def test_without_pxn_traffic_changes_rail_at_the_spines():
    rails = {"kind": "rail", "endpoints": 32, "radix": 8, "node": SLOW_NODE, "pxn": False}
    assert time_of(rails, message(0, 5, "50MB")) == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize("planes", [1, 2, 3, 4])
def test_planes_keep_the_gpus_and_their_bandwidth(planes):
    """Two or four planes take whole NICs of the four, and three take a port of each."""
    topology = {"kind": "fat_tree", "endpoints": 32, "node": NODE, "planes": planes}
    found = figures(topology_spec(topology))
    assert (found["gpus"], found["bisection_bytes_per_s"]) == (32, pytest.approx(16 * 50e9))
    record = run_one(topology, collective("all_gather", "1GB"), engine="flow", routing="spray")
    assert record["bus_bandwidth_bytes_per_s"] == pytest.approx(200e9, rel=0.02)


@pytest.mark.parametrize("engine", ALL_ENGINES)
@pytest.mark.parametrize(
    ("workload", "passes"),
    [(message(0, 3, "4MB"), 1), (collective("all_to_all", "4MB"), 0.75), (collective("send_recv", "4MB"), 1)],
)
def test_a_nic_with_a_port_in_each_plane_uses_them_all(engine, workload, passes):
    assert time_of(switch(4, planes=2), workload, engine=engine) == pytest.approx(passes * 4e6 / 50e9, rel=0.04)


def test_both_players_stripe_a_pipelines_messages():
    model = {"layers": 2, "hidden": 1024, "heads": 2, "sequence": 2048, "vocabulary": 8}
    step = {"kind": "training", "model": model, "parallel": {"pipeline": 2}, "global_batch": 1, "compute_scale": 0}
    for engine in ("flow", "packet"):
        assert time_of(switch(2, planes=4), step, engine=engine) == pytest.approx(2 * 2**22 / 50e9, rel=0.01)


@pytest.mark.parametrize("engine", ALL_ENGINES)
@pytest.mark.parametrize("node", [None, NODE])
def test_when_a_plane_fails_the_other_carries_everything(engine, node):
    topology, workload = switch(8, planes=2, node=node), collective("all_gather", "32MB", algorithm="ring")
    healthy = time_of(topology, workload, engine=engine)
    failed = time_of(topology, workload, engine=engine, faults={"switches": ["plane1.switch"]})
    assert failed / healthy == pytest.approx(2, rel=0.1)


def test_a_gpu_whose_nic_is_cut_off_receives_through_its_neighbour():
    topology, faults = switch(8, planes=2, node=SLOW_NODE), {"links": [["endpoint5", "plane1.switch"]]}
    network = send_all(topology, [(0, 5, 10**6)], faults=faults)
    assert netsim.seconds(network.env.now) == pytest.approx(1e-4, rel=0.02)
    used = {(str(each.source), str(each.target)) for each in network.link_use() if each.bytes}
    assert {("0", "plane0.switch"), ("plane0.switch", "4"), ("node1.scale_up", "gpu5.scale_up")} <= used


@pytest.mark.parametrize("engine", ALL_ENGINES)
@pytest.mark.parametrize("delay_us", [0, 50, 1000])
def test_a_transfer_changes_planes_midway_once_routes_react(engine, delay_us):
    """Each plane needs 200 us for its half. One fails halfway, and the other takes over its last 100 us."""
    settings = {"faults": {"switches": ["plane0.switch"], "at": "100us"}, "reroute_delay": f"{delay_us}us"}
    settings |= {"engine": engine, "packet_size": "16KiB", "transport.ack_every": "16KiB"}
    record = run_one(switch(2, planes=2), message(0, 1, "10MB"), **settings)
    assert record["completion_time_s"] == pytest.approx((max(200, 100 + delay_us) + 100) * 1e-6, rel=0.01)
    assert record["bytes_delivered"] == 10**7


def test_nodes_with_no_plane_in_common_are_refused():
    faults = {"links": [["endpoint0", "plane0.switch"], ["endpoint3", "plane1.switch"]]}
    with pytest.raises(InputError, match="no plane in common"):
        run(switch(4, planes=2), message(0, 1, 100), faults=faults)


def test_a_files_planes_are_found_in_whatever_order_it_lists_them():
    rows = [f"n{host},plane{(host + port) % 2},host,switch" for host in range(4) for port in range(2)]
    Path("planes.csv").write_text("\n".join(["source,target,source_kind,target_kind", *rows]))
    topology, workload = {"kind": "file", "path": "planes.csv"}, collective("all_reduce", "1GiB", algorithm="ring")
    assert time_of(topology | {"node": {"gpus": 1, "nics": 2}}, workload) == pytest.approx(
        1.5 * 2**30 / 100e9, rel=1e-3
    )
    with pytest.raises(InputError, match=r"has 2 planes.*nics: 2"):
        run(topology, workload)


@pytest.mark.parametrize("engine", ALL_ENGINES)
def test_sites_are_as_far_apart_as_light_takes_and_share_their_long_links(engine):
    topology = switch(8, sites={"count": 2, "distance_km": 2, "links": 2, "bandwidth": "100Gb/s"})
    assert time_of(topology, message(0, 4, 1), engine=engine) == pytest.approx(10e-6, rel=0.05)
    across = 4 * 4 * 1e6 / 25e9
    found = time_of(topology, collective("all_to_all", "8MB"), engine=engine, routing="adaptive")
    assert found == pytest.approx(across + 10e-6, rel=0.25)


@pytest.mark.parametrize("routing", ROUTINGS)
@pytest.mark.parametrize(
    "part",
    [{"kind": "fat_tree", "radix": 4, "levels": 3}, DRAGONFLY_72 | {"groups": 2}, {"kind": "torus", "shape": [4, 2]}],
    ids=lambda part: part["kind"],
)
def test_any_network_can_be_copied_into_planes_and_sites(part, routing):
    topology = part | {"planes": 2, "sites": {"count": 3, "distance_km": 0.1, "links": 3}}
    record = run_one(topology, collective("all_to_all", 480_000), routing=routing, engine="packet")
    assert record["bytes_delivered"] == (record["ranks"] - 1) * 480_000
    assert record["long_haul_utilisation_max"] > 0


@pytest.mark.parametrize(
    ("topology", "workload", "message"),
    [
        (switch(8, planes=2, node={"gpus": 4}), None, "give the node a `scale_up`"),
        (switch(12, node=NODE, sites={"count": 2, "distance_km": 1, "links": 1}), None, "a multiple of 8"),
        (switch(8, planes=2), {"kind": "synthetic"}, "cannot change planes"),
    ],
)
def test_what_cannot_be_is_refused(topology, workload, message):
    with pytest.raises(InputError, match=message):
        run(topology, workload or collective("barrier", 0))


def test_each_rail_needs_a_long_link():
    rails = {"kind": "rail", "rail_only": True, "endpoints": 16, "node": NODE}
    sites = {"count": 2, "distance_km": 1}
    with pytest.raises(InputError, match="each of the 4 rails needs a link"):
        time_of(rails | {"sites": sites | {"links": 3}}, collective("all_to_all", "1MB"))
    slow = rails | {"sites": sites | {"links": 4}, "links": {"long_haul": {"bandwidth": "8Gb/s"}}}
    assert time_of(slow, message(0, 8, "100MB")) == pytest.approx(0.1, rel=0.01)


@pytest.mark.parametrize("links", [3, 4])
def test_flow_finds_long_links_that_are_dealt_unevenly_as_packets_do(links):
    tree = {"kind": "fat_tree", "radix": 4, "endpoints": 16, "sites": {"count": 2, "distance_km": 0.1, "links": links}}
    across = {"kind": "messages", "messages": [{"src": src, "dst": src + 8, "size": "8MB"} for src in range(8)]}
    flow, packet = (run_one(tree, across, engine=name, routing="adaptive") for name in ("flow", "packet"))
    assert flow["completion_time_s"] == pytest.approx(packet["completion_time_s"], rel=0.05)


@pytest.mark.parametrize("placement", ["last", "separate"])
def test_storage_gets_all_ports_of_a_split_nic(placement):
    storage = {"servers": 1, "placement": placement, "disk": {"bandwidth": "100GB/s"}}
    step = {"kind": "training", "model": "resnet50", "ranks": 4, "global_batch": 4}
    step["checkpoint"] = {"interval": 1, "sharded": False}
    one, four = (
        time_of({"kind": "fat_tree", "endpoints": 8, "bandwidth": "10Gb/s", "planes": planes, "storage": storage}, step)
        for planes in (1, 4)
    )
    assert four == pytest.approx(one, rel=0.015)


def test_a_users_algorithm_is_cut_over_the_planes(tmp_path):
    (tmp_path / "own.py").write_text(
        "from netsim.collectives import streams\n"
        "def star(collective):\n    return [streams(0, range(1, collective.ranks), collective.size)]\n"
    )
    own = collective("broadcast", "100MB", algorithm=f"{tmp_path}/own.py:star")
    assert time_of({"kind": "fat_tree", "endpoints": 8, "planes": 4}, own) == pytest.approx(7e8 / 50e9, rel=0.01)


def test_a_whole_plane_can_fail():
    tree, work = {"kind": "fat_tree", "radix": 8, "endpoints": 16, "planes": 2}, message(0, 9, "100MB")
    assert time_of(tree, work, faults={"switches": ["plane1"]}) == pytest.approx(2 * time_of(tree, work), rel=0.01)


def test_a_plane_in_pieces_is_warned_of():
    sites = {"count": 2, "distance_km": 1, "links": 1}
    tree = {"kind": "fat_tree", "radix": 8, "endpoints": 32, "planes": 2, "sites": sites}
    faults = {"links": [["plane1.site0.spine0", "plane1.site1.spine0"]]}
    assert "into pieces" in warnings_of(run_one(tree, message(0, 1, "1MB"), engine="flow", faults=faults))


def test_nvls_needs_a_switch_that_has_it():
    with pytest.raises(InputError, match="cannot do nvls"):
        time_of(switch(8, node="dgx-a100"), collective("all_reduce", "1MB", algorithm="nvls"))


def test_too_many_ports_in_all_planes_are_refused_before_a_run():
    topology = {"kind": "fat_tree", "endpoints": 131_072, "planes": 4}
    with pytest.raises(InputError, match=r"524,288 endpoints in all planes"):
        make_plan({"topology": topology, "workload": "all-reduce-64mib"})


@pytest.mark.parametrize("engine", ["packet", "flow"])
@pytest.mark.parametrize("ranks", [32, 33, 35, 41])
def test_an_all_to_all_loads_all_planes_alike_at_any_number_of_ranks(engine, ranks):
    workload = {"kind": "collective", "op": "all_to_all", "size": ranks * 10**6}
    record = run_one({"kind": "single_switch", "endpoints": ranks, "planes": 8}, workload, engine=engine)
    assert record["completion_time_s"] == pytest.approx((ranks - 1) * 1e6 / 50e9, rel=0.002)


def test_a_long_link_gets_no_larger_buffer_than_a_real_switch_has():
    topology = {"kind": "single_switch", "endpoints": 2, "latency": "2ms"}
    record = run_one(topology, {"kind": "messages", "messages": [{"src": 0, "dst": 1, "size": "1GB"}]})
    assert record["buffer_per_port_bytes"] == 2**25
    assert record["completion_time_s"] == pytest.approx(1e9 / 2**25 * 4e-3, rel=0.05)  # a buffer in each round trip
