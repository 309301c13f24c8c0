"""The compiled player against the readable one, operation by operation, on seeded random programs."""

import random

import numpy as np
import pytest
import simpy
from helpers import ROUTINGS, SMALL_TOPOLOGIES, switch, textbook_network
from random_experiments import NODE, draw_experiment

import netsim
from netsim.collectives.operation import OPS, ROOTED
from netsim.engines.player import host
from netsim.network.engine import ENGINES, Feature
from netsim.program.builder import ScriptBuilder
from netsim.program.player import CompiledPlay, Player
from netsim.program.program import NO_LANE, Program, groups_by_slot
from netsim.support.processes import run_to_end
from netsim.topology.kinds import topology_spec


def random_program(rng, ranks):
    """Each operation needs only earlier ones. A few programs deadlock, when messages with one tag change places."""
    builders, slots = [ScriptBuilder() for _ in range(ranks)], []
    for _ in range(2):
        order, cut = rng.sample(range(ranks), ranks), rng.randint(1, ranks)
        slots.append([part for part in (order[:cut], order[cut:]) if part])
    in_one_node = [list(range(first, min(first + 2, ranks))) for first in range(0, ranks, 2)]

    def after(rank):
        recent = range(max(len(builders[rank]) - 4, 0), len(builders[rank]))
        return rng.sample(recent, min(rng.choice([0, 1, 1, 1, 2, 3]), len(recent)))

    def lane():
        return rng.choice([NO_LANE, 0, 0, 3])

    for tag in range(rng.randint(1, 25 * ranks)):
        rank, size, kind = rng.randrange(ranks), rng.choice([0, 50_000, 50_000, rng.randrange(400_000)]), rng.random()
        if kind < 0.5:
            builders[rank].compute("work", after(rank), rng.choice([0, 10**6, 10**6, rng.randrange(10**7)]), lane())
        elif kind < 0.9:
            peer, tag = rng.randrange(ranks), rng.choice([0, tag])
            builders[rank].send("send", after(rank), (peer - rank) % ranks, size, tag, lane())
            if rng.random() < 0.98:
                builders[peer].receive("receive", after(peer), (rank - peer) % ranks, size, tag, lane())
        else:
            slot, op = rng.randrange(3), rng.choice(OPS)
            members, repeats = rng.choice([*slots, in_one_node][slot]), 3 * (slot == 2)
            root = rng.randrange(len(members)) if op in ROOTED else 0
            for member in members:
                own = rng.choice([size, 70_000]) if op == "all_to_all" else size
                builders[member].collective(op, after(member), op, own, root, slot=slot, repeats=repeats)
    scripts = [builder.build(host_lanes=[3]) for builder in builders]
    groups = groups_by_slot(ranks, [*slots, in_one_node])
    return Program(scripts, np.arange(ranks), *groups, slot_dimensions=("data", "expert", "tensor"))


def observe(seed, may_compile):
    rng, env = random.Random(seed), simpy.Environment()
    topology = rng.choice([each for each in SMALL_TOPOLOGIES if topology_spec(each).places % 2 == 0] + [switch(40)])
    faults = [{part: 0.4, "speed": 0.5, "at": "3us", "until": "20us"} for part in ("gpus", "links")]
    settings = {"routing": rng.choice(ROUTINGS), "faults": faults[: rng.randrange(3)], "seed": seed}
    network = textbook_network(env, {**topology, "node": NODE}, engine="flow", **settings)
    ranks = rng.randint(1, network.places)
    player = Player(random_program(rng, ranks), np.arange(ranks), "auto", rng.choice([1, 0.3]), may_compile=may_compile)
    seen = []
    for _ in range(2):
        try:
            duration = run_to_end(env, player.play(network), player.describe_stall)
        except netsim.RunError as error:
            assert "deadlock" in str(error)
            return [*seen, str(error)]
        assert isinstance(player.run, CompiledPlay) == (may_compile and player.program.operations > 0)
        use = network.port_use()
        seen += [
            duration,
            player.in_node_times.add_traffic(use),
            use.tolist(),
            player.breakdown(duration),
            player.warnings(),
        ]
        seen += [[times.tolist() for times in player.summary.times.of(rank)] for rank in range(ranks)]
    return [*seen, network.meter.tallies.tobytes(), network.computing_places]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_every_operation_runs_at_the_same_time_in_both_players(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(host, "_TEMPLATE_STREAMS", 0)
    assert observe(seed, may_compile=True) == observe(seed, may_compile=False)


@pytest.mark.slow
def test_whole_experiments_give_the_same_results_with_both_players(monkeypatch):
    experiments = [each for each in map(draw_experiment, range(150)) if "training" in str(each["workload"])]
    experiments = [each for each in experiments if each["engine"] == "flow"]
    assert len(experiments) > 15

    def records():
        found = [netsim.run(each, jobs=1, quiet=True).records()[0] for each in experiments]
        return [record | {"wall_time_s": 0} for record in found]

    compiled = records()
    supports = ENGINES["flow"].supports - {Feature.COMPILED_PROGRAMS}
    monkeypatch.setitem(ENGINES, "flow", ENGINES["flow"]._replace(supports=supports))
    for found, expected in zip(compiled, records(), strict=True):
        assert found == expected


@pytest.mark.parametrize("may_compile", [True, False])
def test_both_players_name_the_ranks_in_a_deadlock(may_compile):
    builder = ScriptBuilder()
    builder.send("reply", [builder.receive("ask", [builder.compute("work", [], 5)], 1, 8)], 1, 8)
    program = Program([builder.build()], np.zeros(2, int), *groups_by_slot(2, []))
    player = Player(program, np.arange(2), may_compile=may_compile)
    network = textbook_network(simpy.Environment(), switch(2), engine="flow")
    with pytest.raises(netsim.RunError, match=r"4 operations left: rank 0 waits in 'ask' .*; rank 1 waits in 'ask'"):
        run_to_end(network.env, player.play(network), player.describe_stall)


@pytest.mark.parametrize("damage", ["kind", "slot", "membership", "two slots", "repeats"])
def test_a_damaged_program_reaches_neither_player(damage):
    builders = [ScriptBuilder(), ScriptBuilder()]
    for builder in builders:
        builder.collective("sum", [], "all_reduce", 1000)
    program = Program([each.build() for each in builders], np.array([0, 1, 1]), *groups_by_slot(3, [[range(3)], []]))
    if damage in ("kind", "slot", "repeats"):
        program.scripts[1].operations[damage] = 7
    elif damage == "membership":
        program.groups[0] = np.arange(2)
    else:
        program.membership[1] = 0
    network = textbook_network(simpy.Environment(), switch(3), engine="flow")
    with pytest.raises(netsim.RunError, match=r"damaged|disagree"):
        run_to_end(network.env, Player(program, np.arange(3)).play(network), str)
