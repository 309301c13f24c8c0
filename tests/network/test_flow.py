import random

import networkx as nx
import numpy as np
import pytest
import simpy
from helpers import (
    DRAGONFLY_72,
    FAT_TREE_16,
    ROUTINGS,
    SMALL_TOPOLOGIES,
    idle_time,
    run,
    run_fixture,
    run_one,
    send_all,
    switch,
    textbook_network,
)

import netsim
from netsim import InputError
from netsim.collectives.algorithms.table import schedule
from netsim.collectives.operation import Collective, Layout

GB = 10**9
GB_TIME = 20 * 10**9  # at 400 Gb/s


def arrival_times(topology, messages, engine="flow", **settings):
    """Of (src, dst, size, start)."""
    env = simpy.Environment()
    network = textbook_network(env, topology, engine=engine, **settings)

    def send(src, dst, size, start):
        yield env.timeout(start)
        yield network.send(src, dst, size)
        return env.now

    processes = [env.process(send(*message)) for message in messages]
    env.run(env.all_of(processes))
    return [process.value for process in processes]


@pytest.mark.parametrize("routing", ["minimal", "ecmp", "spray", "adaptive"])
@pytest.mark.parametrize("size", [1, 4097, 10**13])
def test_idle_path_takes_the_closed_form(routing, size):
    assert send_all(FAT_TREE_16, [(0, 15, size)], engine="flow", routing=routing).env.now == idle_time(size, 5)


def test_a_message_that_shares_its_nic_with_an_incast_is_held_back_with_it():
    # Three share the link into 0, and the NIC of 1 takes turns between its two messages, so 4 waits too.
    messages = [(src, dst, GB // 10, 0) for src, dst in [(1, 0), (2, 0), (3, 0), (1, 4)]]
    flow, packet = (arrival_times(switch(5), messages, engine=name) for name in ("flow", "packet"))
    assert flow[3] == pytest.approx(3 * GB_TIME / 10, rel=0.01)
    assert flow == pytest.approx(packet, rel=0.005)


@pytest.mark.parametrize("seed", range(10))
def test_staggered_messages_on_uneven_links_end_as_their_packets_do(seed):
    rng = random.Random(seed)
    graph = nx.random_labeled_tree(8, seed=seed)
    for a, b in graph.edges:
        graph.edges[a, b]["bandwidth"] = f"{rng.choice([100, 250, 400])}Gb/s"
    messages = [(*rng.sample(range(8), 2), rng.randint(2, 20) * 10**6, rng.randrange(9) * 10**8) for _ in range(25)]
    flow, packet = (np.array(arrival_times(graph, messages, engine=name)) for name in ("flow", "packet"))
    assert np.median(np.abs(flow / packet - 1)) < 0.02
    assert flow.max() == pytest.approx(packet.max(), rel=0.02)


@pytest.mark.parametrize("routing", ["minimal", "ecmp"])
@pytest.mark.parametrize("topology", SMALL_TOPOLOGIES)
def test_fixed_routes_are_the_packet_engines(topology, routing):
    count = send_all(topology, []).endpoints
    messages = [(src, (3 * src + 1) % count, 10_000 + src, src % 2) for src in range(count)]
    flow, packet = (send_all(topology, messages, routing=routing, engine=name) for name in ("flow", "packet"))
    assert flow.link_use()["bytes"].tolist() == packet.link_use()["bytes"].tolist()


@pytest.mark.parametrize("routing", ["spray", "valiant"])
@pytest.mark.parametrize("topology", SMALL_TOPOLOGIES[1:7])
def test_random_routes_load_links_as_packets_do_on_average(topology, routing):
    messages = [(0, send_all(topology, []).endpoints - 1, 40 * 10**6)]
    flow, packet = (
        send_all(topology, messages, routing=routing, engine=name).link_use() for name in ("flow", "packet")
    )
    assert flow["bytes"] == pytest.approx(packet["bytes"], abs=10**6)


@pytest.mark.parametrize("topology", ["dragonfly-72", pytest.param("dragonfly-1056", marks=pytest.mark.slow)])
def test_next_group_traffic_is_capped_by_minimal_routing_and_freed_by_detours(topology):
    count = send_all(topology, []).endpoints
    group = {72: 8, 1056: 32}[count]
    messages = [
        (src, (src // group * group + group + dst + src % (group // 8)) % count, GB // 8)
        for src in range(count)
        for dst in range(0, group, group // 8)
    ]
    load = {name: GB_TIME / send_all(topology, messages, routing=name, engine="flow").env.now for name in ROUTINGS}
    assert load["minimal"] == load["spray"] == pytest.approx(1 / group, rel=1e-3)
    # Two global links for each packet, except on the detours that go by the source's or the destination's group.
    ceiling = 1 / (2 - 2 * group / count)
    assert 0.4 < load["valiant"] <= ceiling
    assert 0.4 < load["adaptive"] <= ceiling


@pytest.mark.slow
@pytest.mark.parametrize("routing", ROUTINGS)
@pytest.mark.parametrize("topology", [FAT_TREE_16 | {"radix": 8, "endpoints": 64}, DRAGONFLY_72])
def test_flow_is_close_to_packet_on_contended_work(topology, routing):
    pairs = enumerate(np.random.default_rng(5).permutation(64).tolist())
    ring = {"kind": "collective", "op": "all_reduce", "size": "32MiB", "algorithm": "ring", "ranks": 16}
    workloads = [
        {"kind": "messages", "messages": [{"src": src, "dst": dst, "size": "4MiB"} for src, dst in pairs]},
        ring | {"placement": "random"},
        ring | {"op": "broadcast", "placement": "spread"},
    ]
    table = run(topology, {}, routing=routing, sweep={"engine": ["flow", "packet"], "workload": workloads}).table
    flow, packet = table["completion_time_s"].to_numpy().reshape(2, -1)
    assert np.median(np.abs(flow / packet - 1)) < 0.1
    assert flow == pytest.approx(packet, rel=0.25)
    assert table["bytes_delivered"][:3].tolist() == table["bytes_delivered"][3:].tolist()


@pytest.mark.parametrize("ranks", [2, 7, 4096])
def test_a_ring_takes_its_closed_form(ranks):
    workload = {"kind": "collective", "op": "all_reduce", "size": ranks * 10**5, "algorithm": "ring"}
    record = run_one(switch(ranks), workload, engine="flow")
    assert record["completion_time_s"] == pytest.approx(netsim.seconds(2 * (ranks - 1) * idle_time(10**5, 1)), rel=1e-9)


def test_small_buffers_and_headers_slow_flows_as_they_do_packets():
    topology = switch(2, latency="1us", switch={"buffer": "20KiB"})
    with pytest.warns(UserWarning, match="round trip"):
        flow, packet = (send_all(topology, [(0, 1, 10**8)], header_size=100, engine=e) for e in ("flow", "packet"))
    assert flow.env.now == pytest.approx(packet.env.now, rel=1e-3)


def test_synthetic_traffic_is_refused():
    with pytest.raises(InputError, match="cannot simulate synthetic traffic"):
        run(switch(4), "uniform", engine="flow")


def test_adaptive_routing_detours_round_one_full_local_link():
    topology = {"kind": "dragonfly", "endpoints_per_switch": 4, "switches_per_group": 8, "global_links_per_switch": 1}
    messages = [(src, src + 4, 10**8) for src in range(4)]
    for engine in ("flow", "packet"):
        assert send_all(topology, messages, routing="adaptive", engine=engine).env.now == pytest.approx(
            GB_TIME / 10, rel=0.01
        )


def test_changes_of_rate_leave_no_growing_trail():
    env = simpy.Environment()
    network = textbook_network(env, switch(102), engine="flow")
    for src in range(2, 102):
        network.send(src, 0, 100 * GB)
    for _ in range(1500):
        env.run(network.send(1, 0, 1000))
    assert len(network._engine.state.events) < 2 * 1500 * 100 / 4


def test_adaptive_rings_leave_overloaded_links_even_where_their_detours_cross_each_others():
    """Eight rings share each link of one path through two groups, so minimal routes would take eight times as long."""
    topology = {"kind": "dragonfly", "endpoints_per_switch": 8, "switches_per_group": 16, "global_links_per_switch": 8}
    rings = [list(range(first + rail, first + 256, 8)) for first in range(0, 1024, 256) for rail in range(8)]
    network = send_all(topology | {"groups": 8}, [], engine="flow", routing="adaptive")
    plan = schedule(Collective("all_gather", 32 * 10**6, Layout.flat(32)), "ring")
    network.env.run(network.env.all_of([event for ring in rings for event in network.exchange(plan, ring)]))
    assert 1 <= network.env.now / (31 * 10**6 * 20) < 2


def test_adaptive_flows_stay_minimal_where_every_detour_is_as_overloaded():
    """The global links of this dragonfly+ are 14% over their capacity, and a detour would take two."""
    topology = {"kind": "dragonfly_plus", "radix": 16, "leaves_per_group": 2, "groups": 7}
    workload = {"kind": "collective", "op": "all_to_all", "size": "16MiB"}
    adaptive, spray = (run_one(topology, workload, engine="flow", routing=name) for name in ("adaptive", "spray"))
    assert adaptive["completion_time_s"] == pytest.approx(spray["completion_time_s"], rel=0.05)


def test_flows_that_end_close_together_do_not_each_have_the_rates_shared_again():
    """Their ends are further apart than a latency, and within a tiny share of their lives."""

    def rates_set(step):
        messages = [(src, 0, GB + src * step) for src in range(1, 2001)]
        return send_all(switch(2001), messages, engine="flow")._engine.state.status[0].stamp

    assert rates_set(10) == rates_set(0)


def test_adaptive_all_to_all_on_a_tapered_dragonfly_plus_takes_as_long_as_with_packets():
    topology = {"kind": "dragonfly_plus", "radix": 16, "oversubscription": 2, "endpoints": 256}
    workload = {"kind": "collective", "op": "all_to_all", "size": "16MiB"}
    flow, packet = (run_one(topology, workload, engine=name, routing="adaptive") for name in ("flow", "packet"))
    assert flow["completion_time_s"] == pytest.approx(packet["completion_time_s"], rel=0.15)


def test_a_flow_elsewhere_that_ends_a_little_sooner_changes_nothing():
    sharing = [(2, 3, 10 * GB + 9 * 10**6, 0), (4, 3, 4 * 10**6, 10 * GB_TIME + 10**6)]
    alone = arrival_times(switch(5), sharing)
    assert alone[1] - sharing[1][3] == pytest.approx(2 * 4 * 10**6 * 20, rel=0.01)
    assert arrival_times(switch(5), [*sharing, (0, 1, 10 * GB, 0)])[:2] == alone


@pytest.mark.parametrize(("size", "load"), [(1000, 2), (4096, 1.1), (4096, 2), (6000, 1.25)])
def test_a_train_of_the_shortest_messages_leaves_no_faster_than_the_link(size, load):
    time_ns = size * 8 / 400
    train = [{"src": 0, "dst": 1 + n % 4, "size": size, "start": f"{n * time_ns / load:.3f}ns"} for n in range(300)]
    record = run_one(switch(5), {"kind": "messages", "messages": train}, engine="flow")
    assert 1 <= record["completion_time_s"] / (300e-9 * time_ns) < 1.05


def test_a_message_of_one_short_packet_takes_the_time_of_its_slowest_link():
    topology = FAT_TREE_16 | {"links": {"fabric": {"bandwidth": "40Gb/s"}}}
    workload = {"kind": "messages", "messages": [{"src": 0, "dst": 15, "size": 800}]}
    fluid, exact = (run_one(topology, workload, engine=each)["completion_time_s"] for each in ("flow", "packet"))
    assert fluid == pytest.approx(exact, rel=0.01)


def test_a_link_counts_only_the_detoured_bytes_that_got_through_it():
    ring = {"kind": "collective", "op": "all_reduce", "size": "256MiB", "placement": "random", "algorithm": "ring"}
    experiment = {"topology": {"kind": "dragonfly", "endpoints": 128}, "workload": ring, "engine": "flow", "seed": 3}
    (record,) = netsim.run(experiment, quiet=True).records()
    assert 0.95 < record["local_utilisation_max"] < 1.02


def test_links_count_every_byte_when_a_detour_falls_idle_before_its_queue_drains():
    gather = {"kind": "collective", "op": "gather", "size": 261069952, "ranks": 12, "placement": "random"}
    exchange = {"kind": "collective", "op": "all_to_all", "size": 5933408, "ranks": 24, "placement": "random"}
    experiment = {"topology": {"kind": "torus", "shape": [4, 4, 4]}, "engine": "flow", "seed": 696572}
    results = netsim.run(experiment | {"workload": {"kind": "jobs", "jobs": [gather, exchange]}}, quiet=True)
    links = results.links(0)
    assert links["bytes"].min() >= 0
    is_sent, is_received = (links[end].str.startswith("endpoint") for end in ("source", "target"))
    assert links["bytes"][is_received].sum() == pytest.approx(links["bytes"][is_sent].sum(), rel=1e-3)


def test_each_packet_pays_a_whole_header():
    # The root sends four packets of 1,025 B at 10 Gb/s, and the last then crosses two links and a switch.
    records = run_fixture("tiny-with-headers.yaml", **{"topology.switch.latency": "100ns"})
    times = [record["completion_time_s"] for record in records]
    assert times == pytest.approx([4 * 1025 * 0.8e-9 + 200e-9] * 2)


@pytest.mark.parametrize("engine", ["packet", "flow"])
def test_link_use_counts_a_message_that_is_under_way(engine):
    env = simpy.Environment()
    network = textbook_network(env, switch(2), engine=engine)
    network.send(0, 1, "100MB")
    env.run(until=netsim.picoseconds("1ms"))
    assert network.link_use()["bytes"].max() == pytest.approx(50e6, rel=1e-3)


def test_a_crowd_of_flows_that_drain_in_batches_keeps_to_the_times_of_fair_sharing():
    # On one link, the k-th smallest of n flows ends when all have sent as much as it, or all that they had.
    sizes = np.sort(np.random.default_rng(1).integers(100_000, 10_000_000, 20_000))
    env, ends = simpy.Environment(), []
    network = textbook_network(env, switch(2), engine="flow")
    for size in sizes.tolist():
        network.send(0, 1, size).callbacks.append(lambda _: ends.append(env.now))
    env.run()
    exact = idle_time(np.cumsum(sizes) + sizes * np.arange(len(sizes))[::-1], 1)
    assert np.abs(np.array(ends) / exact - 1).max() < 0.002
