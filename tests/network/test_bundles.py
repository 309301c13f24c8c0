"""All-to-alls on `flow`, whose pairs move in bundles."""

import numpy as np
import pytest
import simpy
from helpers import (
    BYTE_TIME,
    DRAGONFLY_72,
    ROUTINGS,
    idle_time,
    run,
    run_one,
    run_with_defaults,
    switch,
    textbook_network,
)

import netsim
from netsim import InputError
from netsim.collectives.operation import zipf_shares
from netsim.engines.flow.bundles import store
from netsim.engines.flow.engine import FlowEngine
from netsim.experiment.execution.plan import make_plan
from netsim.program.builder import ScriptBuilder
from netsim.program.player import Player
from netsim.program.program import Program, groups_by_slot
from netsim.traces.analysis.traffic import analyse

TREE = {"kind": "fat_tree", "radix": 8, "endpoints": 48, "oversubscription": 3}
RAILS = {"kind": "rail", "radix": 8, "endpoints": 64, "node": "dgx-h100"}


def exchange(size, **settings):
    return {"kind": "collective", "op": "all_to_all", "size": size, **settings}


def in_pairs_from_now_on(monkeypatch):
    monkeypatch.setattr(FlowEngine, "_needs_pairs", lambda *_: True)


def picoseconds(record):
    return netsim.picoseconds(record["completion_time_s"])


@pytest.mark.parametrize(("ranks", "engine_name"), [(40, "flow"), (3000, "auto")])
def test_an_even_exchange_takes_the_time_of_what_one_rank_sends(ranks, engine_name):
    record = run_one(switch(ranks), exchange(1000 * ranks), engine=engine_name)
    assert picoseconds(record) == pytest.approx(idle_time(1000 * (ranks - 1), 1), abs=2)
    assert record["bytes_delivered"] == 1000 * ranks * (ranks - 1)


def test_a_skewed_exchange_takes_the_time_of_what_the_busiest_rank_gets():
    record = run_one(switch(40), exchange("10MB", skew=1), engine="flow")
    assert picoseconds(record) == pytest.approx(idle_time(39 * 1e7 * zipf_shares(40, 1)[0], 1), rel=3e-3)


@pytest.mark.parametrize("routing", ROUTINGS)
@pytest.mark.parametrize("topology", [TREE, RAILS, DRAGONFLY_72], ids=lambda topology: topology["kind"])
def test_bundles_load_the_links_as_their_pairs_would(topology, routing, monkeypatch):
    def observe():
        results = run(topology, exchange(4_000_003), engine="flow", routing=routing, header_size=40)
        return results.records()[0], results.links(0)["bytes"].to_numpy()

    bundled, bundled_bytes = observe()
    in_pairs_from_now_on(monkeypatch)
    in_pairs, pairs_bytes = observe()
    assert bundled["bytes_delivered"] == in_pairs["bytes_delivered"]
    # Detours are drawn, and a bundle draws once for all pairs between two leaves.
    is_drawn = routing == "valiant" or (routing == "adaptive" and topology is DRAGONFLY_72)
    assert bundled_bytes.sum() == pytest.approx(pairs_bytes.sum(), rel=0.02 if is_drawn else 1e-6)
    assert is_drawn or np.abs(bundled_bytes - pairs_bytes).max() <= 1
    assert picoseconds(bundled) == pytest.approx(picoseconds(in_pairs), rel=0.1 if is_drawn else 0.05)


def test_one_slow_link_shows_for_as_long_as_it_is_slow():
    def time(**when):
        faults = {"links": [["endpoint17", "switch"]], "speed": 0.5, **when}
        return picoseconds(run_one(switch(40), exchange("40MB"), engine="flow", faults=faults))

    alone = 39e6 * BYTE_TIME
    assert time() == pytest.approx(2 * alone, rel=1e-3)
    assert time(at="100us", until="300us") == pytest.approx(alone + 100e6, rel=3e-3)


def test_bundles_that_are_forgotten_are_made_again(monkeypatch):
    jobs = [exchange("1MB", ranks=36, iterations=3, placement="spread"), exchange("3MB", ranks=36, iterations=2)]
    kept = run_one(DRAGONFLY_72, {"kind": "jobs", "jobs": jobs}, engine="flow")
    monkeypatch.setattr(store, "_HOPS_KEPT", 0)
    assert run_one(DRAGONFLY_72, {"kind": "jobs", "jobs": jobs}, engine="flow") | {"wall_time_s": 0} == kept | {
        "wall_time_s": 0
    }


def test_an_engine_without_bundles_refuses_too_many_pairs_that_only_a_run_finds():
    (record,) = run(switch(6000), {"kind": "jobs", "jobs": [exchange("1MB")]}, engine="packet").records()
    assert "pairs of ranks in one collective" in record["error"] and "`flow`" in record["error"]


def exchange_of(sizes, shares, tag):
    """Return a program of one all-to-all, in which the ranks have these sizes and shares."""
    builders = [ScriptBuilder() for _ in sizes]
    for builder, size in zip(builders, sizes, strict=True):
        builder.collective("again", [builder.collective("swap", [], "all_to_all", size, tag=tag)], "all_to_all", size)
    groups = groups_by_slot(len(sizes), [[range(len(sizes))]])
    splits = [tuple(np.array(shares) / sum(shares))]
    return Program([builder.build() for builder in builders], np.arange(len(sizes)), *groups, splits=splits)


@pytest.mark.parametrize("tag", [1, -1])
def test_ranks_that_send_and_get_little_end_early(tag, monkeypatch):
    def ends():
        network = textbook_network(simpy.Environment(), switch(40), engine="flow")
        player = Player(exchange_of([40_000_000, 40_000] * 20, [1, 0.001] * 20, tag), np.arange(40))
        network.env.run(network.env.process(player.play(network)))
        return np.array([player.summary.times.of(rank)[1] for rank in range(40)])

    bundled = ends()
    in_pairs_from_now_on(monkeypatch)
    assert bundled == pytest.approx(ends(), rel=0.01)
    assert bundled[1, 0] < bundled[0, 0] / 100


def test_a_compiled_play_routes_its_bundles_again_after_a_fault(monkeypatch):
    monkeypatch.setattr(store, "_HOPS_KEPT", 0)
    faults = {"links": [["endpoint17", "switch"]], "speed": 0.5, "at": "700us", "until": "900us"}
    network = textbook_network(simpy.Environment(), switch(40), engine="flow", faults=faults)
    player = Player(exchange_of([40_000_000] * 40, [1] * 40, 0), np.arange(40))
    duration = network.env.run(network.env.process(player.play(network)))
    assert duration == pytest.approx(2 * 39e6 * BYTE_TIME + 100e6, rel=0.01)


def test_an_exchange_of_many_ranks_is_analysed_without_its_pairs():
    matrix = np.array(analyse(exchange_of([5120_000] * 512, [1] * 512, 0))["matrix_bytes"])
    assert np.array_equal(matrix, 2 * 10_000 * (4 - 2 * np.eye(256)))


def test_more_pairs_than_packets_can_have_are_refused_before_a_run():
    exchange = {"kind": "collective", "op": "all_to_all", "size": "1MiB", "algorithm": "direct"}
    experiment = {"topology": {"kind": "fat_tree", "endpoints": 8192}, "workload": exchange}
    assert make_plan(experiment).runs[0].spec.engine == "flow"
    with pytest.raises(InputError, match="pairs of ranks"):
        make_plan(experiment | {"engine": "hybrid"})


@pytest.mark.slow
def test_swinging_detours_do_not_add_up_to_a_slow_all_to_all():
    """On this partly filled dragonfly, UGAL's split never settles."""
    topology = {"kind": "dragonfly", "endpoints": 128}
    small, large = (run_with_defaults(topology, exchange(size), engine="flow") for size in ("16MB", "128MB"))
    packets = run_with_defaults(topology, exchange("16MB"), engine="packet")
    assert picoseconds(small) == pytest.approx(picoseconds(packets), rel=0.2)
    assert picoseconds(large) == pytest.approx(8 * picoseconds(packets), rel=0.2)
