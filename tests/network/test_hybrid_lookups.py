"""`hybrid` replays what it has seen before, for as long as nothing else comes near."""

import pytest
import simpy
from helpers import BYTE_TIME, FAT_TREE_16, idle_time, run, run_one, switch, textbook_network

import netsim
from netsim.network.streams import GATE, STREAM

# Fine enough that nothing here is stretched, so that only what is looked up can differ from `packet`.
UNSTRETCHED = {"engine": "hybrid", "tolerance": 1e-6}
EXCHANGE = {"kind": "collective", "op": "all_to_all", "size": "4MB", "iterations": 12}
SIZE = 50_000_000
ALONE = idle_time(SIZE, 1)


def test_a_repeated_collective_is_simulated_once_and_counted_every_time():
    settings = {"routing": "ecmp", "sample_interval": "1ms"}
    packet, hybrid = (run(FAT_TREE_16, EXCHANGE, **settings, **more) for more in ({"engine": "packet"}, UNSTRETCHED))
    (exact,), (record,) = packet.records(), hybrid.records()
    assert record["looked_up_share"] == pytest.approx(11 / 12)
    for name in ("completion_time_s", "bytes_delivered", "latency_mean_s", "latency_p99_s"):
        assert record[name] == pytest.approx(exact[name], rel=1e-9)
    assert hybrid.links(0)["bytes"].equals(packet.links(0)["bytes"])
    for column in ("bytes_delivered", "fabric_queue_mean_bytes"):
        assert hybrid.series(0)[column].tolist() == pytest.approx(packet.series(0)[column].tolist(), rel=0.03)


@pytest.mark.parametrize("record", [STREAM, GATE], ids=["stream", "gate"])
def test_equal_sets_have_equal_bytes(record):
    """Sets are recognised by a hash of their bytes, and a copy leaves the padding between fields uninitialised."""
    assert record.itemsize == sum(record[name].itemsize for name in record.names)


def test_with_chance_in_the_routing_a_cached_run_is_used_only_once_two_runs_agree():
    shares = [
        run_one(FAT_TREE_16, EXCHANGE, routing="spray", engine="hybrid", tolerance=tolerance)["looked_up_share"]
        for tolerance in (0.05, 1e-6)
    ]
    assert shares == pytest.approx([10 / 12, 0])


def after_a_first_run(*later, **settings):
    """Send a message, and then each (delay, src, dst, size) from 10 ms on. Returns the network, and those ends."""
    env, start, ends = simpy.Environment(), netsim.picoseconds("10ms"), {}
    network = textbook_network(env, switch(4), **UNSTRETCHED, **settings)

    def send(number, delay, *message):
        yield env.timeout(start + delay)
        yield network.send(*message)
        ends[number] = env.now - start

    network.send(0, 1, SIZE)
    env.run(env.all_of([env.process(send(number, *each)) for number, each in enumerate(later)]))
    return network, [ends[number] for number in range(len(later))]


def test_traffic_on_other_links_leaves_a_replay_alone():
    network, ends = after_a_first_run((0, 0, 1, SIZE), (ALONE // 2, 2, 3, 1000))
    assert ends == [ALONE, ALONE // 2 + idle_time(1000, 1)]
    assert network.work().looked_up == SIZE


def test_a_replay_that_is_joined_midway_goes_on_as_packets_from_where_it_was():
    network, ends = after_a_first_run((0, 0, 1, SIZE), (ALONE // 2, 2, 1, SIZE))
    assert ends == pytest.approx([1.5 * SIZE * BYTE_TIME, 2 * SIZE * BYTE_TIME], rel=0.002)
    assert network.work().looked_up == pytest.approx(SIZE / 2, rel=0.01)
    assert network.meter.tallies["bytes"].sum() == 3 * SIZE
    assert network.meter.tallies["longest"].max() == pytest.approx(1.5 * SIZE * BYTE_TIME, rel=0.002)


def test_a_message_that_starts_beside_another_is_not_taken_for_the_lone_one():
    _, ends = after_a_first_run((0, 2, 1, SIZE), (1, 0, 1, SIZE))
    assert ends == pytest.approx([2 * SIZE * BYTE_TIME] * 2, rel=0.002)


def test_nothing_is_looked_up_across_a_fault_or_from_before_it():
    faults = {"switches": ["switch"], "speed": 0.5, "at": "10.5ms"}
    env = simpy.Environment()
    network = textbook_network(env, switch(2), engine="hybrid", faults=faults)
    times = []
    for start in ("0ms", "2ms", "4ms", "10ms", "20ms"):
        env.run(env.timeout(netsim.picoseconds(start) - env.now))
        env.run(network.send(0, 1, SIZE))
        times.append(env.now - netsim.picoseconds(start))
    assert times == pytest.approx([ALONE, ALONE, ALONE, 1.5 * ALONE, 2 * ALONE], rel=0.01)
    assert network.work().looked_up == 2 * SIZE  # the second message and the third


@pytest.mark.parametrize("algorithm", ["ring", "tree", "halving_doubling", "hierarchical"])
@pytest.mark.parametrize("start", ["2.2ms", "2.45ms"])
def test_a_collective_that_another_job_interrupts_ends_as_on_packets(algorithm, start):
    repeated = {"kind": "collective", "op": "all_reduce", "algorithm": algorithm, "size": "8MB", "iterations": 10}
    intruder = {"kind": "messages", "messages": [{"src": 0, "dst": 1, "size": "4MB", "start": start}]}
    jobs = {"kind": "jobs", "jobs": [repeated | {"placement": list(range(0, 16, 2))}, intruder | {"placement": [0, 2]}]}
    packet, hybrid = (run_one(switch(16), jobs, **more) for more in ({"engine": "packet"}, UNSTRETCHED))
    assert hybrid["completion_time_s"] == pytest.approx(packet["completion_time_s"], rel=0.01)
    assert hybrid["bytes_delivered"] == packet["bytes_delivered"]
    assert hybrid["looked_up_share"] > 0.6


def test_phases_that_an_interrupted_replay_had_not_begun_are_still_to_do():
    repeated = {"kind": "collective", "op": "all_to_all", "algorithm": "pairwise", "size": "1MB", "iterations": 6}
    intruder = {"kind": "messages", "messages": [{"src": 0, "dst": 1, "size": 1, "start": "75us"}]}
    jobs = {"kind": "jobs", "jobs": [repeated | {"placement": list(range(8))}, intruder | {"placement": [0, 2]}]}
    packet, hybrid = (run_one(switch(8), jobs, **more) for more in ({"engine": "packet"}, UNSTRETCHED))
    assert hybrid["completion_time_s"] == pytest.approx(packet["completion_time_s"], rel=0.01)
    assert hybrid["looked_up_share"] > 0.5


def test_nothing_is_looked_up_where_a_loss_can_cost_a_timeout():
    repeated = {"kind": "collective", "op": "send_recv", "size": "2MB", "iterations": 100}
    packet, hybrid = (run_one(switch(4), repeated, link_loss=0.0003, engine=each) for each in ("packet", "hybrid"))
    assert (hybrid["completion_time_s"], hybrid["drops"]) == (packet["completion_time_s"], packet["drops"])
    assert hybrid["drops"] > 50


def test_a_recording_is_not_replayed_while_dcqcn_still_slows_its_senders():
    repeated = {"kind": "collective", "op": "all_reduce", "size": "4MB", "iterations": 60, "placement": [0, 1, 2]}
    burst = {"kind": "collective", "op": "gather", "size": "100MB", "start": "1ms", "placement": [1, 3, 4, 5, 6]}
    jobs = {"kind": "jobs", "jobs": [repeated, burst]}
    roce = {"technology": "roce", "transport": {"queue_pairs": 1}}
    packet, hybrid = (run_one(switch(8), jobs, **roce, engine=each) for each in ("packet", "hybrid"))
    assert packet["job0_slowdown"] > 3
    assert hybrid["job0_slowdown"] == pytest.approx(packet["job0_slowdown"], rel=0.1)
    assert hybrid["looked_up_share"] > 0


def test_a_fixed_route_is_not_followed_while_its_plane_is_down():
    topology = {"kind": "fat_tree", "radix": 8, "levels": 2, "endpoints": 11, "planes": 2}
    messages = [{"src": 0, "dst": 7, "size": SIZE, "start": f"{start}ms"} for start in (0, 10, 20)]
    faults = {"switches": ["plane1"], "at": "5ms", "until": "6ms"}
    settings = {
        "faults": faults,
        "routing": "up_down",
        "reroute_delay": "5us",
        "sweep": {"engine": ["packet", "hybrid"]},
    }
    exact, hybrid = run(topology, {"kind": "messages", "messages": messages}, **settings).table["completion_time_s"]
    assert hybrid == pytest.approx(exact, rel=0.001)
