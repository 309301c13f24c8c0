"""`flow` sees what queues do: victims, waits behind bulk, pauses, marks and trims. The reference is `packet`."""

import numpy as np
import pytest
import simpy
from helpers import DRAGONFLY_72, FAT_TREE_16, run_fixture, switch

import netsim

THIN = {"kind": "xgft", "children": [8, 4], "parents": [1, 2]}
INCAST = {"kind": "messages", "messages": [{"src": src, "dst": 0, "size": "16MB"} for src in range(1, 9)]}


def on_both(topology, workload, **settings):
    """Return the results of `flow` and of `packet`, with the default network."""
    experiment = {"topology": topology, "workload": workload, **settings}
    return [netsim.run(experiment | {"engine": name}, jobs=1, quiet=True) for name in ("flow", "packet")]


def metric_on_both(name, topology, workload, **settings):
    return [np.mean([record[name] for record in each.records()]) for each in on_both(topology, workload, **settings)]


def jobs(**named):
    return {"kind": "jobs", "jobs": [job | {"name": name} for name, job in named.items()]}


def messages(places, size, start="0us"):
    """Return a job in which each place at an even index sends to the next."""
    listed = [{"src": index, "dst": index + 1, "size": size} for index in range(0, len(places), 2)]
    return {"kind": "messages", "placement": places, "messages": listed, "start": start}


def collective(op, size, ranks, **more):
    return {"kind": "collective", "op": op, "size": size, "ranks": ranks, **more}


VICTIM = jobs(hot=collective("gather", "200MB", 17, placement="random"), victim=collective("all_to_all", "4MB", 15))


@pytest.mark.parametrize("routing", ["minimal", "ecmp", "spray", "adaptive"])
def test_an_incast_slows_a_job_that_only_shares_its_links(routing):
    flow, packet = metric_on_both("victim_slowdown", THIN, VICTIM, routing=routing)
    assert packet > 3
    assert flow == pytest.approx(packet, rel=0.15)


def test_a_port_serves_its_inputs_and_not_their_flows():
    # The link into 0 has two inputs: its neighbour's, and the one downlink that three far senders share.
    listed = [{"src": src, "dst": 0, "size": "30MB"} for src in (1, 8, 9, 10)]
    tree = {"kind": "xgft", "children": [8, 2], "parents": [1, 1]}
    flow, _ = on_both(tree, {"kind": "messages", "messages": listed}, header_size=0)
    ends = flow.messages(0).sort_values("src")["end_s"].to_numpy()
    assert ends == pytest.approx(np.array([2, 4, 4, 4]) * 30e6 / 50e9, rel=0.01)


def test_a_short_message_waits_behind_bulk_unless_it_has_a_class_of_its_own():
    bulk, short = messages([1, 9, 2, 10, 3, 11], "20MB"), messages([0, 8], "4kB", "200us")
    tree = {"kind": "xgft", "children": [8, 2], "parents": [1, 1]}
    flow, packet = metric_on_both("short_slowdown", tree, jobs(bulk=bulk, short=short))
    assert packet > 5
    assert flow == pytest.approx(packet, rel=0.1)
    apart = jobs(bulk=bulk, short=short | {"traffic_class": "urgent"})
    flow, _ = metric_on_both("short_slowdown", tree, apart, classes={"default": {}, "urgent": {"priority": 1}})
    assert flow == pytest.approx(1, abs=0.01)


def test_a_queue_for_each_destination_frees_the_victim():
    flow, packet = metric_on_both("victim_slowdown", THIN | {"switch": {"queues": 32}}, VICTIM, routing="ecmp")
    assert packet < 2
    assert flow == pytest.approx(packet, rel=0.15)


def test_an_all_to_all_takes_its_turns_at_a_nic_by_its_pairs():
    everyone = collective("all_to_all", "4.8MB", 48, placement=list(range(48)))
    tree = {"kind": "fat_tree", "radix": 12, "endpoints": 48, "oversubscription": 2}
    flow, packet = metric_on_both("b_slowdown", tree, jobs(a=everyone, b=messages([0, 20], "100kB")), routing="ecmp")
    assert flow == pytest.approx(packet, rel=0.05)


@pytest.mark.parametrize("pairs", [1, 16])
def test_queue_pairs_spread_a_ring_over_their_own_paths(pairs):
    ring = collective("all_gather", "64MiB", 32, algorithm="ring", placement="random")
    transport = {"congestion_control": "none", "queue_pairs": pairs}
    flow, packet = metric_on_both("completion_time_s", THIN, ring, technology="roce", transport=transport)
    assert flow == pytest.approx(packet, rel=0.08)


@pytest.mark.parametrize("routing", ["valiant", "valiant_groups", "adaptive", "shortest_queue", "up_down"])
def test_traffic_for_the_next_group_takes_as_long_as_its_packets(routing):
    listed = [{"src": src, "dst": (src + 8) % 72, "size": "8MB"} for src in range(72)]
    flow, packet = metric_on_both(
        "completion_time_s", DRAGONFLY_72, {"kind": "messages", "messages": listed}, routing=routing
    )
    assert flow == pytest.approx(packet, rel=0.1)


def test_adaptive_routing_steers_round_a_slow_link_as_for_packets():
    flow, packet = (
        {each["case"]: each["completion_time_s"] for each in run_fixture("slow-link.yaml", engine=name)}
        for name in ("flow", "packet")
    )
    # At a tenth of the speed, the time is that of the few packets which are caught in the slow link's queue.
    assert flow.pop("tenth") == pytest.approx(packet.pop("tenth"), rel=0.5)
    assert flow == pytest.approx(packet, rel=0.2)


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        ({"technology": "roce", "transport": {"congestion_control": "none"}}, {"paused_time_s": 0.1, "pauses": 0.6}),
        ({"technology": "roce"}, {"marks": 0.3}),
        ({"technology": "roce", "transport": {"congestion_control": "dcqcn"}}, {"marks": 0.3}),
        ({"technology": "ultra_ethernet"}, {"marks": 0.3, "trims": 1}),
        ({"transport": {"window": "32kB"}}, {}),
    ],
)
def test_an_incast_ends_and_is_counted_as_on_packets(settings, counts):
    flow, packet = (each.table for each in on_both(switch(9), INCAST, **settings, sweep={"seed": [1, 2, 3]}))
    for name, error in {"completion_time_s": 0.1, **counts}.items():
        assert flow[name].mean() == pytest.approx(packet[name].mean(), rel=error), name


@pytest.mark.parametrize(("senders", "size"), [(64, 16_000), (256, 64_000), (1023, 4000)])
def test_an_incast_of_short_messages_resends_what_is_trimmed(senders, size):
    listed = [{"src": src, "dst": 0, "size": size} for src in range(1, senders + 1)]
    tree, workload = {"kind": "fat_tree", "endpoints": senders + 1}, {"kind": "messages", "messages": listed}
    flow, packet = metric_on_both("completion_time_s", tree, workload, technology="ultra_ethernet")
    assert senders * size / 50e9 < flow < 1.3 * packet


@pytest.mark.parametrize("technology", ["infiniband", "roce"])
@pytest.mark.parametrize("transport", [{"window": "8KiB"}, {"window": "20kB"}, {"completion": "acknowledged"}])
def test_a_sender_waits_for_its_acks(technology, transport):
    message = {"kind": "messages", "messages": [{"src": 0, "dst": 1, "size": "4MB" if "window" in transport else 64}]}
    flow, packet = metric_on_both("completion_time_s", switch(2), message, technology=technology, transport=transport)
    assert flow == pytest.approx(packet, rel=0.05)


def test_timeouts_that_progress_lies_between_do_not_add_up():
    flaps = [{"links": [["endpoint0", "switch"]], "at": f"{ms}ms", "until": f"{ms}.1ms"} for ms in range(1, 12)]
    message = {"kind": "messages", "messages": [{"src": 0, "dst": 1, "size": "1GB"}]}
    experiment = {"topology": switch(2), "workload": message, "faults": flaps, "engine": "flow"}
    (record,) = netsim.run(experiment | {"transport": {"timeout": "200us", "retries": 3}}, quiet=True).records()
    assert record["completion_time_s"] == pytest.approx(20.13e-3 + 11 * 200e-6, rel=0.01)


def test_a_network_that_has_come_to_rest_takes_more_messages():
    network = netsim.Network(simpy.Environment(), THIN, engine="flow", routing="ecmp")
    for _ in range(3):
        for src in range(1, 32):
            network.send(src, 0, 4000 + src)
            network.env.run(until=network.now + 1)
        network.env.run()
    assert network.meter.tallies["measured"].sum() == 3 * 31


def test_a_sender_that_dcqcn_has_slowed_is_still_slow_in_its_next_message():
    after = [{"src": 1, "dst": 0, "size": "4MB", "start": "4ms"}]
    workload = {"kind": "messages", "messages": INCAST["messages"] + after}
    results = on_both(
        switch(9), workload, technology="roce", transport={"queue_pairs": 1}, sweep={"seed": list(range(8))}
    )
    flow, packet = (np.mean([each.messages(row)["end_s"].iloc[-1] - 4e-3 for row in range(8)]) for each in results)
    assert packet > 2 * 4e6 / 50e9
    assert flow == pytest.approx(packet, rel=0.3)


def test_queues_and_stalls_show_in_totals_and_in_time():
    flow, packet = on_both(FAT_TREE_16, INCAST, routing="ecmp", sample_interval="200us")
    stalled, queues = (
        [name for name in table if name.endswith(end)]
        for table, end in (
            (flow.table, "_stalled_mean"),
            (flow.series(0), "_queue_max_bytes"),
        )
    )
    assert flow.table[stalled].to_numpy() == pytest.approx(packet.table[stalled].to_numpy(), rel=0.05)
    assert flow.series(0)[queues][1:3].to_numpy() == pytest.approx(packet.series(0)[queues][1:3].to_numpy(), rel=0.1)


def test_the_steps_do_not_grow_with_the_bytes():
    def work(size):
        network = netsim.Network(simpy.Environment(), THIN, engine="flow", routing="ecmp")
        network.env.run(network.env.all_of([network.send(src, (5 * src + 9) % 32, size) for src in range(32)]))
        return network._engine.state.status[0].all_work

    assert work("100GB") < 2 * work("100MB")
