"""`engine: auto` takes the most detailed engine that is quick enough."""

import pytest
from helpers import run_one, switch

from netsim.experiment.execution.plan import make_plan

ALL_REDUCE = {"kind": "collective", "op": "all_reduce"}
LLAMA = {"topology": {"kind": "fat_tree", "radix": 64, "node": "dgx-h100"}, "workload": "llama3-70b-step"}


def plan_for(sizes, ranks=4, **settings):
    return make_plan({"topology": switch(ranks), "workload": ALL_REDUCE, "sweep": {"workload.size": sizes}, **settings})


@pytest.mark.parametrize(
    ("sizes", "settings", "engine"),
    [
        (["1MiB"], {}, "packet"),
        (["1MiB"], {"faults": {"switches": ["switch"], "speed": 0.5, "at": "1us"}}, "packet"),
        (["1MiB", "64GiB"], {}, "hybrid"),
        (["10TB"], {"technology": "roce"}, "hybrid"),
        (["1MiB", "1GiB"], {"ranks": 4096}, "flow"),
        (["1GiB"], {"ranks": 4096, "topology.switch.queueing": "fifo"}, "hybrid"),
    ],
)
def test_one_engine_runs_the_whole_experiment(sizes, settings, engine):
    plan = plan_for(sizes, **settings)
    assert {each.spec.engine for each in plan.runs} == {engine}
    assert plan.engine_note.startswith(f"engine: {engine}, since")


def test_only_packet_has_synthetic_traffic():
    plan = make_plan({"topology": switch(64), "workload": {"kind": "synthetic", "duration": "1s"}})
    assert plan.engine_note == "engine: packet, since only it can simulate synthetic traffic"


@pytest.mark.parametrize(("gpus", "engine"), [(1024, "hybrid"), (8192, "flow")])
def test_a_training_step_goes_to_flow_only_when_it_is_very_large(gpus, engine):
    assert make_plan(LLAMA | {"topology.endpoints": gpus}).runs[0].spec.engine == engine


def test_the_tolerance_comes_in_gradually_unless_one_is_given():
    sizes = ["1MiB", "4GB", "64GiB"]
    tolerances = [each.spec.tolerance for each in plan_for(sizes).runs]
    assert tolerances[0] == 0 < tolerances[1] < 0.002 < tolerances[2] == 0.01
    assert {each.spec.tolerance for each in plan_for(sizes, tolerance=0.05).runs} == {0.05}


def test_the_answer_does_not_jump_where_packet_gives_way():
    """A ring's time is in proportion to its size, but for a latency that is small here."""
    below, above = (
        run_one(switch(4), ALL_REDUCE | {"size": size}, engine="auto", packet_size=2048) for size in (12e8, 2e9)
    )
    assert (below["engine"], above["engine"]) == ("packet", "hybrid")
    assert above["completion_time_s"] / 2e9 == pytest.approx(below["completion_time_s"] / 12e8, rel=0.001)
