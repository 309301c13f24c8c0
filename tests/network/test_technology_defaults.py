"""What each technology does by default: its latency, headers, routing, queue pairs and timeouts."""

import numpy as np
import pytest
import simpy
from helpers import BYTE_TIME, FAT_TREE_16, LINK_LATENCY, run_with_defaults, switch

import netsim

NS, US, MS = 10**3, 10**6, 10**9
NCCLS_TIMEOUT = 4_096_000 * 2**20
# The switch's latency, the header's bytes, and whether a switch stores a whole packet before it forwards it.
TECHNOLOGIES = {
    "infiniband": (130 * NS, 26, False),
    "roce": (700 * NS, 82, True),
    "ultra_ethernet": (700 * NS, 122, True),
}
ALL_ENGINES = ["simpy", "packet", "hybrid", "flow"]


def sent(topology, messages, **settings):
    """Send (src, dst, size) at once. Returns the network, with its clock at the last arrival."""
    env = simpy.Environment()
    network = netsim.Network(env, topology, **settings)
    env.run(env.all_of([network.send(*message) for message in messages]))
    return network


@pytest.mark.parametrize("engine", ALL_ENGINES)
@pytest.mark.parametrize("technology", TECHNOLOGIES)
@pytest.mark.parametrize(("dst", "switches"), [(1, 1), (15, 5)])
def test_a_small_message_pays_its_technologys_header_and_switch_latency(engine, technology, dst, switches):
    latency, header, stores = TECHNOLOGIES[technology]
    expected = (1 + stores * switches) * (64 + header) * BYTE_TIME + (switches + 1) * LINK_LATENCY + switches * latency
    assert sent(FAT_TREE_16, [(0, dst, 64)], technology=technology, engine=engine).now == expected


@pytest.mark.parametrize("engine", ["packet", "flow"])
@pytest.mark.parametrize("technology", TECHNOLOGIES)
def test_every_packet_of_a_long_message_pays_a_header(engine, technology):
    latency, header, stores = TECHNOLOGIES[technology]
    network = sent(switch(2), [(0, 1, 400 * 4096)], technology=technology, engine=engine)
    assert network.now == (400 + stores) * (4096 + header) * BYTE_TIME + 2 * LINK_LATENCY + latency


@pytest.mark.parametrize("technology", TECHNOLOGIES)
def test_a_given_switch_latency_replaces_the_technologys(technology):
    default, given = (
        sent(switch(2, switch=each), [(0, 1, 64)], technology=technology).now for each in ({}, {"latency": "130ns"})
    )
    assert default - given == TECHNOLOGIES[technology][0] - 130 * NS


@pytest.mark.parametrize("engine", ALL_ENGINES)
@pytest.mark.parametrize("technology", TECHNOLOGIES)
def test_within_a_node_the_technology_changes_nothing(engine, technology):
    node = {"gpus": 2, "scale_up": {"bandwidth": "200GB/s", "latency": "1us"}}
    assert sent(switch(4, node=node), [(0, 1, 10_000)], technology=technology, engine=engine).now == US + 10_000 * 5


def test_infiniband_acknowledges_a_message():
    use = sent(switch(2), [(0, 1, 4096)], transport={"completion": "acknowledged"}).link_use()
    assert sorted(use["bytes"]) == [30, 30, 4096 + 26, 4096 + 26]


@pytest.mark.parametrize(
    ("kind", "placement"),
    [({"kind": "dragonfly", "radix": 64}, {}), ({"kind": "fat_tree"}, {"placement": "random_nodes"})],
)
def test_infinibands_adaptive_routing_gives_a_large_all_reduce_the_rate_of_its_nics(kind, placement):
    """Static routes give 61 GB/s on this dragonfly, and 176 GB/s on this tree."""
    topology = kind | {"endpoints": 2048, "node": "dgx-b200"}
    workload = {"kind": "collective", "op": "all_reduce", "size": "4GiB", **placement}
    record = run_with_defaults(topology, workload, engine="flow")
    assert record["bus_bandwidth_bytes_per_s"] == pytest.approx(371e9 * 4096 / (4096 + 26), rel=0.025)


def test_dcqcn_factory_is_the_nics_dcqcn_with_the_figures_of_connectx_and_cumulus():
    def incast(transport, **marking):
        messages = [(src, 0, "20MB") for src in range(1, 5)]
        network = sent(switch(5, switch=marking), messages, technology="roce", transport=transport)
        return network.now, int(network.link_use()["marks"].sum())

    connectx = {"additive_increase": "5Mb/s", "hyper_increase": "50Mb/s", "min_rate": "1Mb/s", "gain": 5 / 1024}
    written_out = incast(connectx, ecn_min="150kB", ecn_max="1500kB", ecn_probability=1)
    assert incast({"congestion_control": "dcqcn_factory"}) == written_out != incast({})
    assert written_out[1] > 0


@pytest.mark.parametrize("bandwidth", ["100Gb/s", "400Gb/s"])
@pytest.mark.parametrize(("queued", "is_marked"), [(140_000, False), (400_000, True)])
def test_cumulus_begins_to_mark_at_150_kb_whatever_the_links_rate(bandwidth, queued, is_marked):
    # Two senders share a link, so the queue grows to one message.
    messages, transport = [(1, 0, queued), (2, 0, queued)], {"congestion_control": "dcqcn_factory"}
    network = sent(switch(3, bandwidth=bandwidth), messages, technology="roce", transport=transport)
    assert network.link_use()["marks"].any() == is_marked


def data_bytes(topology, messages, engine, queue_pairs=None, seed=1):
    """Return each link's bytes of full packets on RoCE. `flow` sends no ACKs, so they are made tiny and left out."""
    transport = {"queue_pairs": queue_pairs, "ack_size": 1}
    carried = sent(topology, messages, technology="roce", transport=transport, engine=engine, seed=seed).link_use()[
        "bytes"
    ]
    return carried if engine == "flow" else carried - carried % (4096 + 82)


@pytest.mark.parametrize("queue_pairs", [None, 1, 3, 16])
@pytest.mark.parametrize("packets", [1, 48])
@pytest.mark.parametrize("seed", [1, 2])
def test_flow_takes_each_queue_pair_along_the_path_of_its_packets(queue_pairs, packets, seed):
    messages = [(src, (src + 5) % 16, packets * 4096) for src in range(16)]
    flow, packet = (data_bytes(FAT_TREE_16, messages, each, queue_pairs, seed) for each in ("flow", "packet"))
    assert flow.tolist() == pytest.approx(packet.tolist(), abs=1)


@pytest.mark.parametrize("engine", ["packet", "flow"])
@pytest.mark.parametrize(("packets", "paths"), [(1, 1), (2, 2), (4, 4), (40, 4)])
def test_roce_uses_four_queue_pairs_but_no_more_than_a_message_has_packets(engine, packets, paths):
    wide = {"kind": "xgft", "children": [1, 2], "parents": [1, 256]}
    carried = data_bytes(wide, [(0, 1, packets * 4096)], engine=engine)
    assert np.count_nonzero(carried) == 2 + 2 * paths


def time_through_a_flap(until, engine, **settings):
    """Return when a packet arrives whose NIC's link fails before the packet has left, and comes back at `until`."""
    env = simpy.Environment()
    faults = {"links": [["endpoint0", "switch"]], "at": "1ns", "until": f"{until}ps"}
    network = netsim.Network(env, switch(2), faults=faults, engine=engine, **settings)
    env.run(until=2 * NS)
    env.run(network.send(0, 1, 64))
    return env.now


@pytest.mark.parametrize("engine", ALL_ENGINES)
@pytest.mark.parametrize("technology", ["infiniband", "roce"])
@pytest.mark.parametrize(("until", "timeouts"), [(US, 1), (5000 * MS, 2), (28_000 * MS, 7)])
def test_a_lossless_network_retries_after_each_of_nccls_timeouts(engine, technology, until, timeouts):
    found = time_through_a_flap(until, engine, technology=technology)
    assert found == pytest.approx(timeouts * NCCLS_TIMEOUT, abs=2 * US)


@pytest.mark.parametrize("engine", ALL_ENGINES)
@pytest.mark.parametrize("technology", ["infiniband", "roce"])
def test_a_flap_that_outlasts_nccls_seven_retries_ends_the_run(engine, technology):
    with pytest.raises(netsim.RunError, match="stopped making progress"):
        time_through_a_flap(7 * NCCLS_TIMEOUT + MS, engine, technology=technology)


@pytest.mark.parametrize("engine", ALL_ENGINES)
@pytest.mark.parametrize("timeouts", [2, 5, 6, 8, 16, 20])
def test_a_scaled_timeout_doubles_after_four_in_a_row_up_to_100_ms(engine, timeouts):
    def arrival(until):
        return time_through_a_flap(until, engine, technology="ultra_ethernet")

    idle = 2 * NS + sent(switch(2), [(0, 1, 64)], technology="ultra_ethernet", engine=engine).now
    first = arrival(US) - idle
    waits = [min(first * 2 ** max(earlier - 4, 0), 100 * MS) for earlier in range(timeouts)]
    assert 15 * US < first < 100 * US
    assert arrival(sum(waits[:-1]) + 5 * US) == pytest.approx(sum(waits) + idle, abs=US)


@pytest.mark.parametrize("engine", ALL_ENGINES)
@pytest.mark.parametrize("technology", TECHNOLOGIES)
def test_a_given_timeout_never_doubles(engine, technology):
    found = time_through_a_flap(1010 * US, engine, technology=technology, transport={"timeout": "50us"})
    assert found == pytest.approx(21 * 50 * US, abs=2 * US)
