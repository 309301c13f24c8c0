import networkx as nx
import pytest
import simpy
from helpers import ENGINES, ROUTINGS, idle_time, run, run_one, run_with_defaults, send_all, switch, textbook_network

import netsim
from netsim import InputError, catalogue
from netsim.topology.fabric import build_fabric
from netsim.topology.figures import figures
from netsim.topology.kinds import topology_spec

NODE = {"gpus": 4, "scale_up": {"bandwidth": "400GB/s", "latency": "1us"}}
RAILS = {"kind": "rail", "endpoints": 48, "radix": 8, "node": NODE}
ALL_ENGINES = [*ENGINES, "flow"]


def collective(op, size, **settings):
    return {"kind": "collective", "op": op, "size": size, **settings}


@pytest.mark.parametrize("engine", ALL_ENGINES)
def test_gpus_of_one_node_use_its_own_fabric_and_others_their_nics(engine):
    assert send_all(switch(8, node=NODE), [(4, 7, 400_000)], engine=engine).env.now == 2_000_000
    assert send_all(switch(8, node=NODE), [(3, 4, 400_000)], engine=engine).env.now == idle_time(400_000, 1)


@pytest.mark.parametrize("engine", ALL_ENGINES)
def test_gpus_that_share_a_nic_share_its_rate(engine):
    topology = switch(4, node=NODE | {"nics": 2})
    shared, apart = ([(0, 4, 10**5), (second, 6, 10**5)] for second in (1, 2))
    assert send_all(topology, shared, engine=engine).env.now == idle_time(2 * 10**5, 1)
    assert send_all(topology, apart, engine=engine).env.now == idle_time(10**5, 1)


@pytest.mark.parametrize("engine", ["packet", "flow"])
def test_pcie_carries_host_copies_and_caps_a_nic(engine):
    env = simpy.Environment()
    network = textbook_network(env, switch(8, node=NODE | {"pcie": {"bandwidth": "25GB/s"}}), engine=engine)
    env.run(env.all_of([network.copy(place, "100MB") for place in range(8)] + [network.copy(0, "100MB", to_host=True)]))
    assert netsim.seconds(env.now) == pytest.approx(4e-3, rel=1e-3)
    env.run(network.send(0, 4, "100MB"))
    assert netsim.seconds(env.now) == pytest.approx(8e-3, rel=1e-3)


@pytest.mark.parametrize("engine", ["packet", "flow"])
@pytest.mark.parametrize(("gpus", "nics"), [(4, 4), (4, 2), (4, 1), (2, 4)])
def test_a_ring_across_nodes_uses_every_nic(engine, gpus, nics):
    topology = switch(3 * nics, node=NODE | {"gpus": gpus, "nics": nics})
    record = run_one(topology, collective("all_reduce", "512MiB", algorithm="ring"), engine=engine, packet_size="32KiB")
    assert record["bus_bandwidth_bytes_per_s"] == pytest.approx(nics * 50e9, rel=0.04)


def test_a_ring_regroups_scattered_ranks_by_node():
    workload = collective("all_gather", "1GiB", placement="random")
    record = run_one(switch(16, node=NODE), workload, engine="flow")
    assert record["bus_bandwidth_bytes_per_s"] == pytest.approx(200e9, rel=0.01)


def test_launch_overhead_efficiency_and_nic_latency_add_up():
    node = {"launch_overhead": "7us", "nic": {"efficiency": 0.5, "latency": "3us"}}
    record = run_one(switch(2, node=node), collective("broadcast", 1000))
    assert netsim.picoseconds(record["completion_time_s"]) == idle_time(2000, 1) + 13_000_000


def test_rail_counts():
    optimised, only = (figures(topology_spec(RAILS | {"endpoints": 32, "rail_only": flag})) for flag in (False, True))
    assert (optimised["nodes"], optimised["gpus"], optimised["switches"], optimised["links"]) == (8, 32, 8 + 4, 64)
    assert (only["switches"], only["links"], only["diameter"]) == (4, 32, 0)


@pytest.mark.parametrize("algorithm", ["ring", "tree", "hierarchical", "direct"])
def test_neighbouring_nodes_on_rails_never_need_a_spine(algorithm):
    record = run_one(RAILS, collective("all_reduce", "1MiB", ranks=16, algorithm=algorithm))
    assert record["access_utilisation_max"] > record["fabric_utilisation_max"] == 0


@pytest.mark.parametrize("engine", ["packet", "flow"])
@pytest.mark.parametrize("routing", ROUTINGS)
@pytest.mark.parametrize("rail_only", [False, True])
def test_rails_join_every_pair_of_gpus(engine, routing, rail_only):
    record = run_one(
        RAILS | {"rail_only": rail_only}, collective("all_to_all", 480_000), routing=routing, engine=engine
    )
    assert (record["bytes_delivered"], record["endpoints"], record["radix"]) == (47 * 480_000, 48, 8)


def test_minimal_routing_spreads_one_rail_over_all_uplinks():
    messages = [(4 * node, 4 * (node + 4), 10**6) for node in range(4)]
    assert send_all(RAILS | {"endpoints": 32}, messages, engine="flow").env.now == idle_time(10**6, 3)


@pytest.mark.parametrize("name", catalogue.entries("topologies/nodes"))
def test_catalogue_nodes_run_and_take_dotted_keys(name):
    topology = switch(144, node=name)
    sweep = {"topology.node.scale_up.efficiency": [0.5, 1]}
    slow, fast = run(topology, collective("all_gather", "8GiB", ranks=8), sweep=sweep, engine="flow").records()
    assert slow["completion_time_s"] / fast["completion_time_s"] == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize(
    ("topology", "message"),
    [
        (switch(10, node=NODE), "not a whole number of nodes.*such as 8"),
        (switch(8, node="dgx-h10"), "did you mean 'dgx-h100'"),
        ({"kind": "rail", "endpoints": 8}, "add `node`"),
        (RAILS | {"node": {"gpus": 4}, "rail_only": True}, "scale_up"),
    ],
)
def test_impossible_nodes_are_refused(topology, message):
    with pytest.raises(InputError, match=message):
        topology_spec(topology)


def test_the_inside_of_nodes_follows_the_network_and_leaves_its_graph_alone():
    spec = topology_spec(switch(2, node=NODE | {"gpus": 2, "nics": 1, "pcie": {"bandwidth": "10GB/s"}}))
    graph = spec.graph()
    fabric = build_fabric(graph, spec)
    assert [fabric.link_name(port) for port in range(fabric.endpoints)] == [
        *(f"endpoint{nic} > switch" for nic in range(2)),
        *(f"gpu{gpu}.{name} > node{gpu // 2}.{name}" for name in ("scale_up", "pcie") for gpu in range(4)),
        *(f"host{node} > node{node}.pcie" for node in range(2)),
    ]
    assert (fabric.bandwidth[2 : fabric.endpoints] / 8e9).tolist() == [400] * 4 + [10] * 4 + [20] * 2
    assert len(graph) == 3


def test_a_graph_may_not_take_the_name_of_a_part_of_a_node():
    spec = topology_spec(switch(4, node=NODE))
    with pytest.raises(InputError, match=r"'node0\.scale_up' is netsim's name"):
        build_fabric(nx.relabel_nodes(spec.graph(), {"switch": "node0.scale_up"}), spec)


def test_an_nvl72_is_18_hosts_on_4_rails():
    graph = topology_spec({"kind": "rail", "endpoints": 144, "node": "gb200-nvl72", "rail_only": True}).graph()
    rails = sorted(sorted(part & set(range(144))) for part in nx.connected_components(graph))
    assert rails == [list(range(rail, 144, 4)) for rail in range(4)]


@pytest.mark.parametrize("engine", ["packet", "flow"])
@pytest.mark.parametrize(("pxn", "nic"), [(True, 9), (False, 8)])
def test_pxn_stays_within_a_host(engine, pxn, nic):
    """GPU 8 is in the third host, whose NICs are 8 to 11. GPU 77 is on rail 1."""
    topology = {"kind": "rail", "endpoints": 144, "node": "gb200-nvl72", "pxn": pxn}
    use = send_all(topology, [(8, 77, 10**6)], engine=engine).link_use()
    assert {str(each.source) for each in use if each.bytes} & set(map(str, range(144))) == {str(nic)}


@pytest.mark.parametrize(("radix", "ratio"), [(24, 3), (21, 6)])
def test_traffic_between_nvl72_racks_pays_for_thin_uplinks(radix, ratio):
    """A leaf serves one rail of one rack, so half of what each GPU sends goes through a spine."""
    topology = {"kind": "rail", "endpoints": 144, "node": "gb200-nvl72", "radix": radix, "oversubscription": ratio}
    record = run_with_defaults(topology, collective("all_to_all", "8GB"), engine="flow")
    assert record["completion_time_s"] == pytest.approx(ratio * 4e9 / 50e9 * (4096 + 26) / 4096, rel=0.02)


@pytest.mark.parametrize("engine", ["packet", "flow"])
def test_infiniband_is_adaptive_by_default(engine):
    """Static routes put all four messages on one uplink, since their destinations are the same port of four leaves."""
    tree = {"kind": "xgft", "children": [4, 5], "parents": [1, 4]}
    workload = {"kind": "messages", "messages": [{"src": n, "dst": 4 * n + 4, "size": "10MB"} for n in range(4)]}
    default, static = (run_with_defaults(tree, workload, engine=engine, **own) for own in ({}, {"routing": "minimal"}))
    alone = 10e6 / 50e9 * (4096 + 26) / 4096
    assert default["network"] == "InfiniBand, adaptive"
    assert (default["completion_time_s"], static["completion_time_s"]) == pytest.approx((alone, 4 * alone), rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("topology", "placement"), [({"kind": "dragonfly", "radix": 64}, "packed"), ({"kind": "fat_tree"}, "random_nodes")]
)
def test_a_large_all_reduce_runs_near_the_rate_of_its_nics_by_default(topology, placement):
    workload = collective("all_reduce", "4GiB", placement=placement)
    record = run_with_defaults(topology | {"endpoints": 2048, "node": "dgx-b200"}, workload, engine="flow")
    assert record["bus_bandwidth_bytes_per_s"] == pytest.approx(371e9, rel=0.03)
