"""What a researcher's own routing can do, and functions that are passed from Python."""

import pytest
from helpers import DRAGONFLY_72, ENGINES, run, run_one, switch, synthetic, to_the_first

import netsim
from netsim.routing import (
    coordinate,
    group_count,
    group_of,
    group_switches,
    neighbour,
    shortest_ports,
    switch_ports,
    target_switch,
    use_virtual_channel,
)

RING = {"kind": "torus", "shape": [8], "switch": {"virtual_channels": 2, "buffer": "16KiB"}}


def round_the_ring(has_dateline):
    def route(hop):
        here = coordinate(hop, hop.switch, 0)
        use_virtual_channel(hop, 1 if has_dateline and here < coordinate(hop, hop.packet.src, 0) else 0)
        for port in switch_ports(hop):
            if coordinate(hop, neighbour(hop, port), 0) == (here + 1) % 8:
                return port
        return -1

    return route


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "workload",
    [synthetic("shift", 1, offset=4, duration="60us"), {"kind": "collective", "op": "all_to_all", "size": "1MB"}],
    ids=["open loop", "collective"],
)
def test_a_routing_that_chooses_virtual_channels_works_with_a_dateline_and_is_told_of_deadlock_without(
    workload, engine
):
    sweep = {"routing": [round_the_ring(True), round_the_ring(False)]}
    safe, unsafe = run(RING, workload, engine=engine, sweep=sweep).records()
    assert safe["status"] == "ok", safe["error"]
    assert "deadlock" in unsafe["error"]
    assert safe["routing"] == "route" != unsafe["routing"]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("as_job", [False, True])
def test_a_deadlock_is_found_however_short_the_run(as_job, engine):
    load = synthetic("tornado", 1, warmup="5us", duration="10us")
    workload = {"kind": "jobs", "jobs": [load]} if as_job else load
    (record,) = run(RING, workload, routing=round_the_ring(False), engine=engine).records()
    assert "deadlock: packets wait for 8 links" in record["error"]


def test_a_deadlock_that_forms_late_is_found():
    (record,) = run(
        {"kind": "torus", "shape": [8]}, synthetic("tornado", 0.36), routing=round_the_ring(False)
    ).records()
    assert "deadlock" in record["error"]


def test_a_deadlock_of_background_traffic_alone_is_found():
    to_itself = {"kind": "messages", "placement": [0], "messages": [{"src": 0, "dst": 0, "size": 1, "start": "50us"}]}
    background = synthetic("tornado", 1, placement=list(range(8)), message_size="100kB")
    (record,) = run(RING, {"kind": "jobs", "jobs": [to_itself, background]}, routing=round_the_ring(False)).records()
    assert "deadlock" in record["error"]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_class_that_priority_starves_is_not_taken_for_deadlocked(engine):
    # The low job fills the link from 0 to 1, and then never gets the next, which the high job keeps busy.
    high = synthetic(to_the_first, 1, name="high", placement=[2, 1], traffic_class="high")
    low = synthetic(to_the_first, 1, name="low", placement=[3, 0], traffic_class="low")
    workload = {"kind": "jobs", "jobs": [high, low], "duration": "60us"}
    classes = {"low": {}, "high": {"priority": 1}}
    record = run_one(RING, workload, routing=round_the_ring(True), classes=classes, engine=engine)
    assert (record["high_accepted_load"], record["low_accepted_load"]) == pytest.approx((1, 0), abs=0.01)


def never_arriving(hop):
    use_virtual_channel(hop, 0)
    for port in switch_ports(hop):
        if coordinate(hop, neighbour(hop, port), 0) == 1 - coordinate(hop, hop.switch, 0):
            return port
    return -1


@pytest.mark.parametrize("engine", ENGINES)
def test_a_routing_that_loops_on_one_virtual_channel_is_told_so(engine):
    message = {"kind": "messages", "messages": [{"src": 0, "dst": 4, "size": 100}]}
    (record,) = run(RING, message, routing=never_arriving, engine=engine).records()
    assert "the routing function goes round in circles: a packet has come to switch" in record["error"]


def by_the_next_group(hop):
    packet = hop.packet
    if packet.hops == 0:
        packet.via = group_switches(hop, (group_of(hop, packet.dst) + 1) % group_count(hop))[0]
    if packet.via >= 0 and group_of(hop, packet.via) == group_of(hop, hop.switch):
        packet.via = -1
    return shortest_ports(hop, target_switch(hop) if packet.via < 0 else packet.via)[0]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_routing_reads_groups(engine):
    message = {"kind": "messages", "messages": [{"src": 0, "dst": 24, "size": 100}]}
    links = run(DRAGONFLY_72, message, routing=by_the_next_group, engine=engine).links(0)
    crossed = links[(links["bytes"] > 0) & (links["link_class"] == "global")]
    assert [(a[6], b[6]) for a, b in zip(crossed["source"], crossed["target"], strict=True)] == [("0", "4"), ("4", "3")]


def test_valiant_by_groups_takes_two_global_links_and_three_virtual_channels():
    record = run_one(DRAGONFLY_72, synthetic("next_group", 0.2), routing="valiant_groups")
    # A group has as many global links as endpoints.
    assert record["global_utilisation_mean"] == pytest.approx(2 * record["accepted_load"], rel=0.01)
    assert (record["virtual_channels"], record["saturated"]) == (3, False)


def test_valiant_by_groups_is_refused_without_groups():
    with pytest.raises(netsim.InputError, match="valiant_groups"):
        run(switch(4), {"kind": "collective", "op": "barrier"}, routing="valiant_groups")


def test_functions_reach_workers_and_are_run_again_only_when_they_change(capsys):
    def experiment(step):
        workload = synthetic(lambda rank, ranks: (rank + step) % ranks, 0.1, duration="20us")
        return {"topology": {"kind": "torus", "shape": [8]}, "workload": workload, "sweep": {"seed": [1, 2]}}

    hops = [netsim.run(experiment(step), "r.h5", jobs=2).table["hops_mean"].tolist() for step in (1, 3, 3)]
    assert hops == [[2, 2], [4, 4], [4, 4]]
    assert capsys.readouterr().err.count("0 to run, 2 already stored") == 1
