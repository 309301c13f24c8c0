"""Traffic classes, queueing schemes and arbiters, against closed forms."""

from pathlib import Path

import pytest
import simpy
from helpers import (
    DRAGONFLY_72,
    SMALL_TOPOLOGIES,
    run,
    run_fixture,
    run_one,
    send_all,
    switch,
    synthetic,
    textbook_network,
)

import netsim
from netsim import InputError

RATE = 50e9
THIN = {"kind": "xgft", "children": [8, 2], "parents": [1, 1]}  # two leaves of eight, with one uplink each
ENGINES = ["packet", "flow"]


def rates(topology, messages, time="200us", **settings):
    """Return each class's share of a link's rate, while (src, dst, class) all keep sending."""
    network = textbook_network(simpy.Environment(), topology, **settings)
    for src, dst, name in messages:
        network.send(src, dst, "1GB", traffic_class=name)
    network.env.run(until=netsim.picoseconds("50us"))
    before = network.counters().accounts["bytes"][0]
    network.env.run(until=network.env.now + netsim.picoseconds(time))
    return (
        (network.counters().accounts["bytes"][0] - before) / netsim.seconds(netsim.picoseconds(time)) / RATE
    ).tolist()


@pytest.mark.parametrize("engine", [*ENGINES, "fifo"])
@pytest.mark.parametrize("where", ["at the NIC", "at an uplink", "at the receiver"])
@pytest.mark.parametrize(
    ("classes", "shares"),
    [
        ([{"weight": 1}, {"weight": 3}], [0.25, 0.75]),
        ([{"weight": 1}, {"weight": 2}, {"weight": 5}], [0.125, 0.25, 0.625]),
        ([{"weight": 9}, {"priority": 1}], [0, 1]),
        ([{"priority": 1}, {"priority": 1, "weight": 0.25}, {"weight": 100}], [0.8, 0.2, 0]),
    ],
)
def test_a_link_is_shared_by_priority_and_weight_however_many_flows_each_class_has(classes, shares, where, engine):
    names = "abc"[: len(classes)]
    flows = [*names, "a", "a"]
    pairs = {
        "at the NIC": lambda n: (0, n + 1),
        "at an uplink": lambda n: (n, n + 8),
        "at the receiver": lambda n: (n, 7),
    }
    messages = [(*pairs[where](number), name) for number, name in enumerate(flows)]
    settings = {"switch": {"queueing": "fifo"}} if engine == "fifo" else {"engine": engine}
    found = rates(THIN, messages, classes=dict(zip(names, classes, strict=True)), **settings)
    assert found == pytest.approx(shares, abs=0.002)


@pytest.mark.parametrize("engine", ENGINES)
def test_what_a_class_cannot_use_goes_to_the_others(engine):
    # `b` has a quarter of its NIC, beside `c`. So of the uplink `a` gets the rest, though its weight is the least.
    classes = {"a": {"weight": 0.1}, "b": {}, "c": {"weight": 3}}
    found = rates(THIN, [(0, 8, "a"), (1, 9, "b"), (1, 2, "c")], classes=classes, engine=engine)
    assert found == pytest.approx([0.75, 0.25, 0.75], abs=0.002)


@pytest.mark.parametrize("engine", ENGINES)
def test_jobs_finish_as_their_weights_say(engine):
    def job(name, src):
        message = {"src": 0, "dst": 1, "size": "10MB"}
        return {
            "name": name,
            "kind": "messages",
            "placement": [src, src + 8],
            "messages": [message],
            "traffic_class": name,
        }

    workload = {"kind": "jobs", "jobs": [job("light", 0), job("heavy", 1)]}
    record = run_one(THIN, workload, engine=engine, classes={"light": None, "heavy": {"weight": 4}})
    assert (record["heavy_slowdown"], record["light_slowdown"]) == pytest.approx((1.25, 2), rel=0.01)
    assert record["heavy_class_bytes_delivered"] == 10**7


@pytest.mark.parametrize("engine", ENGINES)
def test_each_kind_of_a_steps_traffic_can_have_its_own_class(engine):
    model = {"layers": 2, "hidden": 64, "heads": 2, "sequence": 32, "vocabulary": 64}
    step = {"kind": "training", "model": model, "global_batch": 4, "parallel": {"tensor": 2, "pipeline": 2, "data": 2}}
    step |= {"steps": 1, "checkpoint": {"interval": 1, "size": "1MB"}}
    classes = dict.fromkeys(["rest", "tensor", "pipeline", "storage"])
    topology = switch(10, storage={"disk": "nvme"}, node={"gpus": 2, "scale_up": {"bandwidth": "100GB/s"}})
    choice = {name: name for name in classes if name != "rest"}
    record = run_one(topology, step | {"traffic_class": choice}, classes=classes, engine=engine)
    sizes = {name: record[f"{name}_class_bytes_delivered"] for name in classes}
    # Four ranks send half of an activation each way, for each of two micro-batches.
    assert (sizes["storage"], sizes["pipeline"]) == (10**6, 4 * 2 * 2 * 32 * 64)
    assert min(sizes.values()) > 0
    assert sum(sizes.values()) == record["bytes_delivered"]


def test_a_queue_for_each_destination_frees_the_victim_of_a_hot_spot():
    sweep = {"engine": "packet", "sweep.topology.switch.queues": [1, 64]}
    blocked, free = (record["victim_slowdown"] for record in run_fixture("victim.yaml", **sweep))
    assert blocked == pytest.approx(8.9, abs=0.1)
    assert free < 1.4


def blocked_share(**switch_settings):
    """Return the rate of 0 to 9, which shares an uplink with traffic for a hot spot that takes a quarter of it."""
    network = textbook_network(simpy.Environment(), THIN, switch=switch_settings)
    for src, dst in [(0, 9), (1, 8), (10, 8), (11, 8), (12, 8)]:
        network.send(src, dst, "1GB")
    network.env.run(until=netsim.picoseconds("1ms"))
    use = network.link_use()
    return use["bytes"][use["target"] == 9][0] / 1e-3 / RATE


@pytest.mark.parametrize(
    ("settings", "share"),
    [
        ({}, 0.25),
        ({"queues": 2}, 0.75),
        ({"queues": 2, "queue_mapping": "flow2sl"}, 0.25),  # 8 and 9 are in one group of two
        ({"queues": 2, "queue_mapping": lambda pair: pair.src % 2}, 0.75),
    ],
)
def test_only_traffic_in_the_hot_spots_queue_is_held_up(settings, share):
    assert blocked_share(**settings) == pytest.approx(share, abs=0.015)


def highest_input_first(contender):
    return -contender.input


@pytest.mark.parametrize(("arbiter", "shares"), [("round_robin", [0.2, 0.8]), (highest_input_first, [0, 1])])
def test_an_arbiter_decides_between_inputs(arbiter, shares):
    network = textbook_network(simpy.Environment(), switch(3), switch={"arbiter": arbiter})
    # Round robin goes by packets, and these are of 1 kB and 4 kB.
    for _ in range(5000):
        network.send(0, 2, 1000)
        network.send(1, 2, 4000)
    network.env.run(until=netsim.picoseconds("100us"))
    sent = network.link_use()["bytes"][:2] - network.model.buffer[:2]
    assert (sent / sent.sum()).tolist() == pytest.approx(shares, abs=0.005)


def oldest_message_first(contender):
    return contender.packet.created


@pytest.mark.parametrize("engine", ["simpy", "packet"])
@pytest.mark.parametrize("reliability", ["none", "selective", "go_back_n"])
def test_an_arbiter_sees_when_a_packets_message_was_created(engine, reliability):
    settings = {"switch": {"arbiter": oldest_message_first}, "transport": {"reliability": reliability}}
    network = textbook_network(simpy.Environment(), switch(3), engine=engine, **settings)
    first = network.send(0, 2, "1MB")
    network.env.run(until=netsim.picoseconds("1us"))
    network.send(1, 2, "1MB")
    network.env.run(first)
    assert netsim.seconds(network.env.now) == pytest.approx(1e6 / 50e9, rel=0.02)


@pytest.mark.filterwarnings("ignore:.*credit round trip")
@pytest.mark.parametrize("queueing", ["voq", "fifo"])
@pytest.mark.parametrize("routing", ["minimal", "valiant", "adaptive"])
@pytest.mark.parametrize("topology", [*SMALL_TOPOLOGIES[1::2], DRAGONFLY_72])
def test_classes_and_queues_drain_with_one_packet_buffers(topology, routing, queueing):
    hardware = {"buffer": "4KiB", "queueing": queueing, "queues": 3, "arbiter": "round_robin"}
    count = send_all(topology, []).endpoints
    messages = [
        (src, (src + shift) % count, 40_000, 0, name) for src in range(count) for shift, name in enumerate("aba", 1)
    ]
    network = send_all(topology, messages, routing=routing, switch=hardware, classes={"a": {}, "b": {"priority": 1}})
    assert network.counters().accounts["bytes"].sum() == len(messages) * 40_000


REDUCE = {"kind": "collective", "op": "all_reduce", "size": "1MB"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workload.traffic_class": "urgent"}, "there is no class 'urgent'; list it under `classes`"),
        ({"workload.traffic_class": {"data": "urgnt"}, "classes": {"urgent": {}}}, "did you mean 'urgent'"),
        ({"workload.traffic_class": {"tensr": "a"}, "classes": {"a": {}}}, "did you mean 'tensor'"),
        ({"classes": {"a": {"weight": 0}}}, "classes.a.weight: must be from 0.001"),
        ({"topology.switch": {"queues": 2, "queue_mapping": "mine.py:outside"}}, "gave 2, which is out of range"),
        ({"topology.switch": {"queues": 2, "queue_mapping": "flow2SL2"}}, "did you mean 'flow2sl'"),
        ({"topology.switch": {"arbiter": "random"}}, "topology.switch.arbiter: 'random' is not known"),
        ({"topology.switch": {"queues": 0}}, "topology.switch.queues"),
    ],
)
def test_impossible_classes_and_queues_are_refused(settings, message):
    Path("mine.py").write_text("def outside(pair):\n    return pair.queues\n")
    with pytest.raises(InputError, match=message):
        run(switch(4), REDUCE, **settings)


@pytest.mark.parametrize("engine", ["packet", "simpy"])
def test_a_mapping_that_is_out_of_range_for_one_pair_fails_the_run(engine):
    topology = switch(100, switch={"queues": 2, "queue_mapping": lambda pair: 5 if pair.dst == 1 else 0})
    (record,) = run(topology, synthetic("shift", 0.1, duration="2us"), engine=engine).records()
    assert record["status"] == "failed"
    assert "out of range" in record["error"]


def test_flow_refuses_an_arbiter_that_it_cannot_simulate():
    with pytest.raises(InputError, match="an arbiter other than `oldest_first`; use `packet`"):
        run_one(switch(4, switch={"arbiter": "round_robin"}), REDUCE, engine="flow")
