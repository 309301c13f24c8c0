"""`engine: auto` takes `packet` where that is quick, and otherwise an engine that sees all of the run."""

import re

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
        (["1MiB", "64GiB"], {}, "flow"),
        (["10TB"], {"technology": "roce"}, "flow"),
        (["64GiB"], {"link_loss": 0.001}, "hybrid"),
        (["64GiB"], {"technology": "roce", "topology.switch.flow_control": "drop"}, "hybrid"),
        (["64GiB"], {"technology": "roce", "topology.switch.headroom": "10kB"}, "hybrid"),
        (["64GiB"], {"technology": "ultra_ethernet", "transport.reliability": "go_back_n"}, "hybrid"),
        (["64GiB"], {"technology": "roce", "topology.switch.pause_each_channel": False}, "hybrid"),
        (["64GiB"], {"topology.switch.arbiter": "round_robin"}, "hybrid"),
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


def test_a_training_step_goes_to_flow():
    assert make_plan(LLAMA | {"topology.endpoints": 1024}).runs[0].spec.engine == "flow"


@pytest.mark.parametrize(("start", "engine"), [(0.01, "packet"), (1, "flow")])
def test_background_traffic_counts_for_as_long_as_the_run_lasts(start, engine):
    jobs = [ALL_REDUCE | {"size": "1MB", "ranks": 8, "start": f"{start}s"}, {"kind": "synthetic", "load": 0.5}]
    plan = make_plan({"topology": switch(64), "workload": {"kind": "jobs", "jobs": jobs}})
    packets = float(re.search(r"about ([\d,]+) packets", plan.engine_note)[1].replace(",", ""))
    assert packets == pytest.approx(56 * 0.5 * 50e9 * start / 4096, rel=0.01)
    assert plan.runs[0].spec.engine == engine


def test_a_long_run_of_short_messages_stays_on_packet():
    background = {"kind": "synthetic", "load": 0.5, "message_size": "128KiB"}
    jobs = [ALL_REDUCE | {"size": "1MB", "ranks": 8, "start": "100ms"}, background]
    assert (
        make_plan({"topology": switch(64), "workload": {"kind": "jobs", "jobs": jobs}}).runs[0].spec.engine == "packet"
    )


def test_the_rough_time_grows_with_the_bytes_on_packet_but_not_on_flow():
    packet, flow = (
        [each.rough_seconds for each in plan_for(["1GB", "10GB"], engine=name).runs] for name in ("packet", "flow")
    )
    assert packet[1] == pytest.approx(10 * packet[0])
    assert 0 < flow[1] == flow[0] < packet[0] / 100


def test_the_answer_does_not_jump_where_packet_gives_way():
    """A ring's time is in proportion to its size, but for a latency that is small here."""
    below, above = (
        run_one(switch(4), ALL_REDUCE | {"size": size}, engine="auto", packet_size=2048) for size in (12e8, 2e9)
    )
    assert (below["engine"], above["engine"]) == ("packet", "flow")
    assert above["completion_time_s"] / 2e9 == pytest.approx(below["completion_time_s"] / 12e8, rel=0.001)
