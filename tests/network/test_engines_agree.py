"""The `packet` engine against the `simpy` engine, packet by packet, on seeded random cases."""

import random

import numpy as np
import pytest
import simpy
from helpers import ENGINES, ROUTINGS, SMALL_TOPOLOGIES, quick_first, textbook_network

import netsim
from netsim.collectives.algorithms.table import ALGORITHMS, schedule
from netsim.collectives.operation import Collective, Layout
from netsim.engines.packet import engine, loop, state
from netsim.engines.packet import engine as packet_engine
from netsim.network.class_choice import ClassChoice
from netsim.network.transport.congestion import ACK, START, TIMER
from netsim.support.settings import parse
from netsim.topology.kinds import topology_spec
from netsim.workload.synthetic.spec import SyntheticSpec

pytestmark = pytest.mark.filterwarnings("ignore:.*(credit round trip|headroom|ecn_m|go_back_n)")


def by_source_and_destination(pair):
    return (pair.src + 2 * pair.dst) % pair.queues


def smallest_then_furthest(contender):
    return contender.packet.bytes * 100 - contender.packet.hops


def with_random_queues(rng, topology, settings):
    topology["switch"] |= {
        "queues": rng.choice([1, 2, 3, 24]),
        "queue_mapping": rng.choice(["destination", "flow2sl", by_source_and_destination]),
        "arbiter": rng.choice(["oldest_first", "round_robin", smallest_then_furthest]),
    }
    classes = [{"priority": rng.choice([0, 0, 1]), "weight": rng.choice([1, 1, 2.5])} for _ in range(rng.randint(1, 3))]
    settings["classes"] = dict(zip("abc", classes, strict=False))
    if topology["kind"] == "dragonfly" and topology.get("groups", 4) > 2 and rng.random() < 0.5:
        settings["routing"] = "valiant_groups"


def halve_on_marks(signal):
    flow = signal.flow
    if signal.kind == START:
        flow.window = 6.0 * signal.tuning.wire_size
    elif signal.kind == TIMER:
        flow.rate = flow.line_rate
    elif signal.is_marked or signal.kind != ACK:
        flow.window, flow.rate, flow.timer = flow.window / 2, flow.line_rate / 3, signal.now + 700_000
    else:
        flow.window += signal.bytes


def with_random_transport(rng, topology, settings):
    wire_size, switch = settings["packet_size"] + settings["header_size"], topology["switch"]
    flow_control = rng.choice(["credits", "pfc", "pfc", "drop", "trim", "trim"])
    switch |= {"flow_control": flow_control, "store_and_forward": rng.random() < 0.6}
    switch |= {"ecn_min": rng.choice([0, wire_size]), "ecn_max": 2 * wire_size, "ecn_probability": rng.choice([0.3, 1])}
    switch |= {
        "queue_limit": rng.choice([None, wire_size, 3 * wire_size]),
        "pause_share": rng.choice([None, 1e-4, 2e-3]),
    }
    if flow_control != "credits":
        switch["queueing"] = "voq"
    if rng.random() < 0.15:
        switch["headroom"] = wire_size
    transport = {
        "reliability": rng.choice([None, "go_back_n", "selective"]),
        "congestion_control": rng.choice(["none", "none", "dcqcn", "dcqcn_nic", "nscc", halve_on_marks]),
        "paths": rng.choice(["hash", "oblivious", "reps"]),
        "queue_pairs": rng.choice([1, 1, 3]),
        "completion": rng.choice([None, None, "acknowledged"]),
        "ack_size": min(rng.choice([8, 64]), wire_size),
        "ack_every": rng.choice([None, 1, 3 * wire_size]),
        "window": rng.choice([None, None, 4 * wire_size]),
        "timeout": rng.choice([None, "30us"]),
        **{f"{name}_interval": rng.choice([None, "300ns"]) for name in ("alpha", "decrease", "increase")},
    }
    if "headroom" in switch:
        transport["reliability"] = transport["reliability"] or "selective"
    settings |= {"transport": transport, "link_loss": rng.choice([None, None, 0.02])}
    if rng.random() < 0.7:
        settings["routing"] = rng.choice(["ecmp", "ecmp", "shortest_queue", {"kind": "flowlet", "gap": "100ns"}])
    if rng.random() < 0.4:
        start = rng.randrange(1, 1500)
        fault = {"links": rng.choice([0.01, 0.1]), "speed": rng.choice([0, 0, 0.3]), "at": f"{start}ns"}
        settings["faults"] = fault | {"until": rng.choice([None, f"{start + rng.randrange(1, 3000)}ns"])}


def random_network(rng):
    topology = dict(rng.choice(SMALL_TOPOLOGIES))
    packet_size, header_size = rng.choice([50, 1000, 4096]), rng.choice([0, 0, 14])

    def link():
        return {"bandwidth": rng.choice(["400Gb/s", "400Gb/s", "70Gb/s"]), "latency": f"{rng.choice([1, 20, 333])}ns"}

    topology["links"] = {name: link() for name in topology_spec(topology).link_classes if rng.random() < 0.5}
    topology["latency"] = rng.choice(["1ns", "20ns", "50ns"])
    topology["switch"] = {
        "queueing": rng.choice(["voq", "fifo"]),
        "latency": rng.choice(["0ns", "1ns", "100ns"]),
        "buffer": rng.choice([None, *(packets * (packet_size + header_size) for packets in (1, 2, 5))]),
    }
    routing = rng.choice([*ROUTINGS, *({"kind": "adaptive", "threshold": 0, "progressive": p} for p in (True, False))])
    return topology, {
        "routing": routing,
        "packet_size": packet_size,
        "header_size": header_size,
        "seed": rng.randrange(99),
    }


def chatter(network, rng, packet_size, log):
    """A user's process, whose next step depends on when and in which order things arrive."""
    for _ in range(8):
        src, dst = rng.randrange(network.endpoints), rng.randrange(min(network.endpoints, rng.choice([2, 99])))
        size = rng.choice([0, 1, packet_size, rng.randrange(12 * packet_size)])
        sent = network.send(src, dst, size, channel=rng.randrange(2))
        yield sent if rng.random() < 0.6 else network.env.timeout(rng.choice([0, 1000, 77_777]))
        log.append((network.env.now, src, dst))
    yield sent


def collectives(network, rng, packet_size, log):
    for _ in range(2):
        name = rng.choice(list(ALGORITHMS))
        places = rng.sample(range(network.endpoints), rng.randint(1, min(network.endpoints, 7)))
        collective = Collective(
            rng.choice(ALGORITHMS[name].ops), rng.randrange(20 * packet_size), Layout.flat(len(places))
        )
        events = network.exchange(schedule(collective, name), places)
        for rank, event in enumerate(events):
            event.callbacks.append(lambda _, rank=rank: log.append((network.env.now, rank)))
        yield network.env.all_of(events)


def after(env, delay, process):
    yield env.timeout(delay)
    yield from process


def observe(seed, engine_name, threads=1, has_queues=False, has_transport=False):
    rng = random.Random(seed)
    topology, settings = random_network(rng)
    if has_queues:
        with_random_queues(rng, topology, settings)
    if has_transport:
        with_random_transport(rng, topology, settings)
    env, log, size = simpy.Environment(), [], settings["packet_size"]
    settings |= {"engine": engine_name, "log_packets": threads == 1, "threads": threads}
    try:
        network = textbook_network(env, topology, **settings)
    except netsim.InputError as error:
        assert "partition" in str(error)
        network = textbook_network(env, topology, **settings | {"faults": []})

    def in_some_class():
        return network.for_job(0, ClassChoice(default=rng.choice(list(settings["classes"])))) if has_queues else network

    processes = []
    if seed % 3:
        processes += [rng.choice([chatter, chatter, collectives])(in_some_class(), rng, size, log) for _ in range(8)]
    if seed % 3 != 1:
        jobs, window = [], 40 * int(network.model.packet_time[0])
        for job in range(rng.randint(1, 3) if network.keeps_accounts else 1):
            traffic = {"kind": "synthetic", "pattern": rng.choice(["uniform", "hotspot", "permutation", "shift"])}
            traffic |= {"load": rng.choice([0.2, 0.7, 1])}
            jobs.append(parse(SyntheticSpec, traffic).prepare(topology_spec(topology), seed + job).traffic)
            offer = jobs[-1].offers[0]
            offer.arrivals, offer.stop, offer.account = rng.randrange(3), window, in_some_class().account
            if job:
                offer.start, offer.abandon = rng.randrange(window // 2), window
        network.offer(*jobs)
    # Open-loop traffic has longer windows until the first message.
    delay = 20 * int(network.model.packet_time[0])
    started = [env.process(after(env, delay, process) if seed % 12 in (5, 8) else process) for process in processes]

    def counters():
        return [
            network.link_use(),
            *([*network.counters().by_account, network.counters().queue_areas] if network.keeps_accounts else []),
        ]

    env.run(until=500_000)
    halfway = [each.copy() for each in counters()]
    env.run()
    env.run(until=env.now + 10**9)
    assert all(process.processed for process in started)
    meter, deliveries = network.meter, network.deliveries() if threads == 1 else None
    assert not network.counters().last_sends.min() < env.now, "some packets are stuck"
    return log, deliveries, *halfway, *counters(), meter.tallies, meter.histogram, network.counters().packet_hops


def stop_and_resume_often(monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(packet_engine, "_capacity", lambda *_: rng.choice([1, 3, 6, 64]))
    monkeypatch.setattr(state, "CACHED_PORTS", 0)  # and prefetch, as in a large network


def assert_engines_agree(seed, **parts):
    readable, compiled = (observe(seed, name, **parts) for name in ENGINES)
    assert len(readable[1]) > 0
    assert readable[0] == compiled[0]
    for expected, found in zip(readable[1:], compiled[1:], strict=True):
        assert np.array_equal(expected, found)


@pytest.mark.parametrize(
    ("parts", "seed"),
    [
        pytest.param(parts, seed, marks=[pytest.mark.slow] * (seed >= 8))
        for parts, count in (("plain", 100), ("queues", 60), ("transport", 40))
        for seed in range(count)
    ],
)
def test_every_packet_arrives_at_the_same_time_in_both_engines(seed, parts, monkeypatch):
    if seed % 2:
        stop_and_resume_often(monkeypatch, seed)
    has_queues = parts == "queues" or (parts == "transport" and seed % 5 < 2)
    assert_engines_agree(seed, has_queues=has_queues, has_transport=parts == "transport")


@pytest.mark.parametrize("seed", quick_first(range(56), 4))
def test_threads_change_nothing(seed, monkeypatch):
    parts = {"has_queues": 16 <= seed < 40, "has_transport": seed >= 32}
    alone = observe(seed, "packet", **parts)
    if seed % 4:
        stop_and_resume_often(monkeypatch, seed)
    together = observe(seed, "packet", threads=2 + seed % 8 // 7, **parts)
    assert alone[0] == together[0]
    for expected, found in zip(alone[2:], together[2:], strict=True):
        assert np.array_equal(expected, found)


def outcome(topology, traffic, seed, engine_name, threads=1, **settings):
    """Run random traffic with a technology's own defaults. Returns when things arrived, and what the links counted."""
    env, log, rng = simpy.Environment(), [], random.Random(seed)
    settings |= {"engine": engine_name, "threads": threads, "log_packets": threads == 1, "seed": seed}
    network = netsim.Network(env, topology, **settings)
    env.run(env.all_of([env.process(each(network, rng, 4096, log)) for each in traffic]))
    env.run()
    return log, network.link_use(), network.deliveries() if threads == 1 else None


def agreed_link_use(*case, **settings):
    """Require the same outcome of `simpy`, `packet` and `packet` with threads."""
    log, use, deliveries = outcome(*case, "simpy", **settings)
    for threads in (1, 2):
        found_log, found_use, found_deliveries = outcome(*case, "packet", threads, **settings)
        assert found_log == log
        assert np.array_equal(found_use, use)
        assert threads > 1 or np.array_equal(found_deliveries, deliveries)
    return use


@pytest.mark.parametrize("seed", quick_first(range(2 * len(SMALL_TOPOLOGIES)), 4))
def test_the_engines_agree_on_the_default_infiniband(seed):
    topology = SMALL_TOPOLOGIES[(7 * seed + 1) % len(SMALL_TOPOLOGIES)]
    transport = {"completion": "acknowledged"} if seed % 2 else {}
    use = agreed_link_use(topology, [chatter] * 6 + [collectives] * 2, seed, transport=transport)
    assert use["data_packets"].sum() > 0 == use["drops"].sum()


def crossing(network, rng, packet_size, log):
    """Messages between the first two places and the last four, before, during and after a flap."""
    for _ in range(6):
        src, dst = rng.sample([rng.randrange(2), network.places - 1 - rng.randrange(4)], 2)
        sent = network.send(src, dst, rng.randrange(4 * packet_size, 16 * packet_size), channel=rng.randrange(2))
        sent.callbacks.append(lambda _, ends=(src, dst): log.append((network.env.now, *ends)))
        yield network.env.timeout(rng.randrange(5_000_000))
    yield sent


TREE = {"kind": "fat_tree", "radix": 4, "levels": 2, "endpoints": 8}
PLANES = TREE | {"endpoints": 16, "planes": 2, "node": {"gpus": 2, "scale_up": {"bandwidth": "200GB/s"}}}
FLAP = {"at": "3us", "until": "12us"}
FAILURES = {
    "a NIC's link": (TREE, FLAP | {"links": [["endpoint0", "leaf0"]]}),
    "an uplink": (TREE, FLAP | {"links": [["leaf0", "spine0"]]}),
    "a leaf": (TREE, FLAP | {"switches": ["leaf0"]}),
    "a plane's leaf": (PLANES, FLAP | {"switches": ["plane1.leaf0"]}),
    "a plane's leaf for good": (PLANES, {"switches": ["plane1.leaf0"], "at": "3us"}),
}


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("reroute_delay", ["0us", "2us", "30us"])  # the last outlasts the flap
@pytest.mark.parametrize("completion", ["delivered", "acknowledged"])
@pytest.mark.parametrize("technology", quick_first(["infiniband", "roce", "ultra_ethernet"], 1))
def test_the_engines_agree_while_links_fail_and_come_back(failure, reroute_delay, completion, technology):
    (topology, faults), transport = FAILURES[failure], {"completion": completion, "timeout": "20us"}
    settings = {"technology": technology, "faults": faults, "reroute_delay": reroute_delay, "transport": transport}
    assert agreed_link_use(topology, [crossing] * 6, 1, **settings)["drops"].sum() > 0


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("technology", quick_first(["infiniband", "ultra_ethernet", "roce"], 1))
def test_the_engines_agree_on_a_failure_with_the_default_delay_and_timeout(failure, technology):
    topology, faults = FAILURES[failure]
    assert agreed_link_use(topology, [crossing] * 6, 2, technology=technology, faults=faults)["drops"].sum() > 0


def test_an_interrupted_run_leaves_no_thread_waiting_and_gives_no_result(monkeypatch):
    def advance_unless_leading(own, *arguments):
        if not own.thread:
            raise KeyboardInterrupt
        return loop.advance(own, *arguments)

    env = simpy.Environment()
    network = textbook_network(env, "fat-tree-72", threads=2)
    monkeypatch.setattr(engine, "advance", advance_unless_leading)
    network.send(0, 71, "1MB")
    with pytest.raises(KeyboardInterrupt):
        env.run()
    network._engine._threads.shutdown()  # returns once the other thread has left its kernel
    monkeypatch.undo()
    with pytest.raises(netsim.RunError, match="interrupted"):
        env.run(network.send(0, 71, "1MB"))


def test_both_engines_report_the_same_metrics():
    workloads = [
        {"kind": "synthetic", "load": 0.4, "warmup": "2us", "duration": "4us"},
        {"kind": "synthetic", "pattern": "hotspot", "hotspot_share": 0.9, "warmup": "2us", "duration": "4us"},
        {"kind": "collective", "op": "all_to_all", "size": "100kB"},
    ]
    experiment = {"topology": SMALL_TOPOLOGIES[6], "routing": "adaptive", "sweep": {"workload": workloads}}
    readable, compiled = (netsim.run(experiment | {"engine": name}, jobs=1, quiet=True).table for name in ENGINES)
    assert readable["saturated"].tolist()[:2] == [False, True]
    differing = ["engine", "wall_time_s", "run"]
    assert readable.drop(columns=differing).equals(compiled.drop(columns=differing))


@pytest.mark.parametrize("threshold", [0, 0.5])
@pytest.mark.parametrize("technology", quick_first(["infiniband", "roce"], 1))
def test_both_engines_see_the_same_stalls_when_packets_reach_an_idle_spine_at_once(threshold, technology):
    experiment = {
        "topology": {"kind": "dragonfly_plus", "radix": 4},
        "technology": technology,
        "routing": {"kind": "adaptive", "threshold": threshold},
        "workload": {"kind": "synthetic", "load": 0.6, "warmup": "2us", "duration": "6us"},
        "sweep": {"engine": list(ENGINES)},
    }
    readable, compiled = netsim.run(experiment, jobs=1, quiet=True).records()
    assert (readable["hops_mean"], readable["latency_mean_s"]) == (compiled["hops_mean"], compiled["latency_mean_s"])
