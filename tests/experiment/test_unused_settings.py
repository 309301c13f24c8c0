"""A setting with no effect gets a warning that names it, and a setting with an effect gets none."""

from pathlib import Path

import pytest
from helpers import (
    DRAGONFLY_72,
    FAT_TREE_16,
    ROOT,
    run_fixture,
    run_with_defaults,
    switch,
    synthetic,
    warnings_of,
    write_yaml,
)

import netsim

REDUCE = {"kind": "collective", "op": "all_reduce", "size": "64kB"}
UNIFORM = synthetic("uniform", 0.2, duration="20us")
MODEL = {"layers": 1, "hidden": 64, "heads": 2, "sequence": 32, "vocabulary": 64}
STEP = {"kind": "training", "model": MODEL, "global_batch": 4}
BESIDE_BACKGROUND = {"kind": "jobs", "jobs": [REDUCE | {"ranks": 2}, {"kind": "synthetic", "message_size": "4kB"}]}
LOADER = {"kind": "loader", "batch_time": "1ms", "steps": 2, "data": {"files": 100, "sample_size": "10kB"}}
MESSAGE_TRACE = {"kind": "trace", "path": str(ROOT / "tests/stored/trace-1.h5")}
WITH_STORAGE = switch(4, storage={"disk": "nvme"})

# The topology, the workload, and then the settings that are added to them. The last of those has no effect.
WITHOUT_EFFECT = [
    (switch(4, node={"pcie": {"bandwidth": "8GB/s"}}), REDUCE, {"topology.bandwidth": "800Gb/s"}),
    (switch(4, links={"access": {"bandwidth": "1Gb/s"}}), REDUCE, {"topology.bandwidth": "800Gb/s"}),
    (switch(4), REDUCE, {"faults.speed": 0.5, "faults.gpus": [1]}),
    (switch(4), REDUCE, {"faults.links": 0.5}),
    (switch(4), STEP, {"workload.expert_skew": 1}),
    (FAT_TREE_16, REDUCE, {"routing": "adaptive", "routing.threshold": 3}),
    (switch(4), REDUCE, {"routing.kind": "minimal"}),
    (FAT_TREE_16, REDUCE, {"reroute_delay": "1ms"}),
    (switch(4), REDUCE, {"workload.root": 1}),
    (switch(4), REDUCE, {"workload.op": "barrier", "workload.size": "1MB"}),
    (switch(4), UNIFORM, {"workload.offset": 2}),
    (switch(4), UNIFORM, {"workload.hotspot_share": 0.5}),
    (switch(4), UNIFORM, {"workload.group_size": 2}),
    (switch(4), BESIDE_BACKGROUND, {"workload.jobs.1.arrivals": "poisson"}),
    (switch(4), BESIDE_BACKGROUND, {"workload.jobs.1.warmup": "1us"}),
    (switch(4), BESIDE_BACKGROUND, {"workload.jobs.1.duration": "1us"}),
    (WITH_STORAGE, LOADER, {"workload.data.decoded_size": "1MB"}),
    (WITH_STORAGE, LOADER, {"topology.storage.chunk_size": "4KiB"}),
    (WITH_STORAGE, REDUCE, {"topology.storage.request_size": "4KiB"}),
    (FAT_TREE_16, REDUCE, {"topology.switch.virtual_channels": 4}),
    (switch(2), MESSAGE_TRACE, {"workload.algorithm": "tree"}),
    (switch(4), STEP, {"workload.model.flash_attention": True, "workload.recompute": "selective"}),
    (switch(4), REDUCE, {"engine": "flow", "threads": 2}),
    (switch(4), STEP, {"workload.algorithm": "pairwise"}),
    (switch(4), STEP, {"topology.storage.disk": "nvme", "workload.ranks": 2, "topology.storage.servers": 2}),
    (switch(8, node="dgx-h100"), UNIFORM, {"topology.node.scale_up.bandwidth": "1GB/s"}),
    (switch(8, node="dgx-h100"), REDUCE, {"topology.node.pcie.latency": "9us"}),
]
WITH_EFFECT = [
    (switch(4), REDUCE, {"engine": "flow", "packet_size": 100}),  # it sets the share that headers take
    (switch(4), REDUCE | {"op": "reduce"}, {"workload.root": 1}),
    (DRAGONFLY_72, UNIFORM, {"routing": "adaptive", "routing.threshold": 3}),
    (switch(4), synthetic("hotspot", 0.2), {"workload.hotspot_share": 0.5}),
    (switch(4), STEP, {"workload.model.experts": 4, "workload.parallel.expert": 2, "workload.expert_skew": 1}),
    (switch(4), STEP, {"workload.algorithm": "tree", "workload.compute_scale": 2}),
    (WITH_STORAGE, LOADER, {"topology.node.pcie.bandwidth": "64GB/s", "workload.data.decoded_size": "1MB"}),
]


def run(topology, workload, **settings):
    return netsim.run({"topology": topology, "workload": workload, **settings}, jobs=1, quiet=True)


@pytest.mark.parametrize(("topology", "workload", "settings"), WITHOUT_EFFECT, ids=lambda each: list(each)[-1])
def test_a_setting_without_effect_is_named(topology, workload, settings):
    key = list(settings)[-1].replace("faults.", "faults.0.")
    warnings = [each for each in run_with_defaults(topology, workload, **settings)["warnings"] if "no effect" in each]
    assert any(key in warning or key.rpartition(".")[0] + " has" in warning for warning in warnings), warnings


@pytest.mark.parametrize(("topology", "workload", "settings"), WITH_EFFECT, ids=lambda each: list(each)[-1])
def test_a_setting_with_an_effect_is_not(topology, workload, settings):
    assert "no effect" not in warnings_of(run_with_defaults(topology, workload, **settings))


def test_a_routing_that_writes_the_virtual_channel_is_told_that_it_cannot():
    Path("mine.py").write_text(
        "from netsim.routing import shortest_ports, target_switch\n"
        "def route(hop):\n    hop.packet.vc = 1\n    return shortest_ports(hop, target_switch(hop))[0]\n"
    )
    assert "`packet.vc`" in warnings_of(run_with_defaults(FAT_TREE_16, REDUCE, routing="mine.py:route", engine="simpy"))


def test_a_sweep_with_equal_rows_names_its_key_and_the_reason():
    for record in run_fixture("flat-sweep.yaml"):
        assert "the sweep of topology.bandwidth has no effect" in warnings_of(record)
        assert "topology.bandwidth has no effect on this run" in warnings_of(record)


def test_only_the_flat_axis_of_a_sweep_is_named():
    sweep = {"seed": [1, 2], "workload.size": ["1kB", "2kB"]}
    (warning,) = {each for record in run(switch(4), REDUCE, sweep=sweep).records() for each in record["warnings"]}
    assert "the sweep of seed" in warning


def test_a_sweep_that_moves_only_one_jobs_time_is_not_flat():
    message = {"kind": "messages", "ranks": 2, "messages": [{"src": 0, "dst": 1, "size": "1MB"}]}
    jobs = {"kind": "jobs", "jobs": [message | {"start": "1ms"}, message]}
    results = run(switch(4), jobs, sweep={"workload.jobs.1.messages.0.start": ["0us", "500us"]})
    assert not any(results.table["warnings"])


def test_each_row_is_warned_of_what_was_written_for_it_though_they_share_a_run():
    experiment = {"topology": switch(4), "workload": REDUCE}
    for cases in ({"root": {"workload.root": 0}, "plain": {}}, {"plain": {}, "root": {"workload.root": 0}}):
        records = netsim.run(experiment | {"cases": cases}, "r.h5", quiet=True).records()
        assert {each["case"] for each in records if "workload.root" in warnings_of(each)} == {"root"}


def test_settings_in_the_users_own_files_are_named_wherever_those_are_used():
    write_yaml(Path("w.yaml"), REDUCE | {"root": 1})
    write_yaml(Path("n.yaml"), {"gpu": "a100"})
    warnings = warnings_of(
        run_with_defaults(switch(4, node="n.yaml"), {"kind": "jobs", "jobs": [{"workload": "w.yaml"}]})
    )
    assert "topology.node.gpu has no effect" in warnings
    assert "workload.jobs.0.workload.root has no effect" in warnings


def test_a_cases_key_that_a_sweep_overrides_is_named():
    sweep = {"topology": [switch(4, bandwidth="800Gb/s")]}
    (record,) = run(switch(4), REDUCE, cases={"slow": {"topology.bandwidth": "1Gb/s"}}, sweep=sweep).records()
    assert "topology.bandwidth of this case has no effect" in warnings_of(record)


def test_a_runs_stored_settings_run_again_without_warnings():
    workload = {"kind": "collective", "op": "all_to_all", "size": "1MB"}
    settings = netsim.run({"topology": FAT_TREE_16, "workload": workload}, quiet=True).settings(0)
    assert netsim.run(settings, quiet=True).records()[0]["warnings"] == []
