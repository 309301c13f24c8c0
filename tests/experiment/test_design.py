import json
import re
import statistics
from pathlib import Path

import pytest
from helpers import cli, run_one, run_with_defaults, switch, write_yaml
from overlaps import clashes_in

import netsim
from netsim import InputError
from netsim.experiment.studies.design import estimates
from netsim.experiment.studies.design.search import plan_search, run_search
from netsim.report.page import figures_by_section, page
from netsim.report.style import styled

EXCHANGE = {"kind": "collective", "op": "all_to_all", "size": "4MB"}
STUDY = {"gpus": 64, "radix": 16, "workloads": [EXCHANGE], "families": ["fat_tree"], "technologies": ["infiniband"]}
QUICK = {"seeds": 1, "placements": []}


def design(**settings):
    return run_search(plan_search(write_yaml(Path("study.yaml"), STUDY | QUICK | settings), {}), Path("study.h5"), 1)


def by_name(found):
    return {each["name"]: each for each in found["candidates"]}


@pytest.mark.slow
def test_slowdowns_are_those_of_the_leaves_uplinks_and_the_choice_follows_the_target_or_the_budget():
    """At r:1 with e endpoints on a leaf, 64 - e of each rank's 63 messages leave it at 1 / r of the rate."""
    found = design(slowdown=2.8)
    options, ideal = by_name(found), found["workloads"][0]["ideal_time_s"]
    for ratio, per_leaf in [(1, 8), (3, 12), (7, 14)]:
        expected = max(ratio * (64 - per_leaf) / 63, 1)
        assert options[f"fat tree {ratio}:1"]["screened_times_s"][0] / ideal == pytest.approx(expected, rel=0.04)
    assert found["recommended"] == "fat tree 3:1"
    assert sum(item["cost_usd"] for item in found["bill_of_materials"]) == options["fat tree 3:1"]["cost_usd"]
    cost = options["fat tree 2:1"]["cost_usd"]
    assert design(budget=f"${cost:,.0f}")["recommended"] == "fat tree 2:1"
    for impossible in ({"budget": "1k"}, {"budget": cost, "slowdown": 1.01}):
        found = design(**impossible)
        assert found["recommended"] is None
        assert found["reason"].startswith("No network")


def test_the_command_tries_every_family_within_the_radix_and_stores_its_verdict():
    ring = {"kind": "collective", "op": "all_reduce", "size": "4MB"}
    study = {"gpus": 128, "radix": 16, "node": "dgx-a100", "workloads": [ring], "technologies": ["infiniband"]}
    write_yaml(Path("study.yaml"), study | QUICK)
    found = json.loads(cli("design", "study.yaml", "--json", "-j", 1).stdout)
    candidates, results = found["candidates"], netsim.load("study.h5")
    assert len({each["topology"]["kind"] for each in candidates}) == 7
    assert results.table["radix"][results.table["case"] != "ideal network"].max() == 16
    assert (set(results.table["ranks"]), results.description, results.design) == ({128}, found["reason"], found)
    for each in candidates:
        beaten = any(o["cost_usd"] < each["cost_usd"] and o["time_s"] <= each["time_s"] for o in candidates)
        assert not (each["on_front"] and beaten)
    assert min(each["time_s"] for each in candidates if each["on_front"]) == min(each["time_s"] for each in candidates)


def test_technologies_and_planes_are_searched_and_the_price_that_changes_the_choice_is_named(capsys):
    settings = {"technologies": ["infiniband", "ultra_ethernet"], "gpus": 16, "radix": 4, "slowdown": 3, "seeds": 2}
    found = design(**settings, placements=["random"])
    best = by_name(found)[found["recommended"]]
    assert (best["technology"], best["topology"]["planes"], len(best["times_by_seed_s"])) == ("ultra_ethernet", 2, 2)
    assert list(best["times_by_placement_s"]) == ["random"]
    # The same tree is the cheapest within the aim on either technology.
    # The list has Ethernet's switches at three quarters of the price.
    assert "If InfiniBand switches cost 25% less" in " ".join(found["price_changes"])
    results = netsim.load("study.h5")
    assert results.summary().groupby("engine")["seeds"].max().to_dict() == {"flow": 1, "hybrid": 2}
    text = page(results)
    assert text.index(found["recommended"]) < text.index("Bill of materials") < text.index("Assumptions")
    with styled():
        assert [
            fault for own in figures_by_section(results).values() for each, _ in own for fault in clashes_in(each)
        ] == []
    capsys.readouterr()
    assert design(**settings, placements=["random"]) == found
    assert {line.split()[1] for line in capsys.readouterr().err.splitlines() if " to run" in line} == {"0"}


@pytest.mark.parametrize(
    ("settings", "routing", "network"),
    [
        ({"technology": "infiniband"}, "adaptive", "InfiniBand, adaptive"),
        ({"technology": "roce"}, "ecmp", "RoCE, ecmp with 4 queue pairs"),
        ({"technology": "ultra_ethernet"}, "ecmp", "Ultra Ethernet, ecmp with reps"),
        ({"technology": "infiniband", "routing": "spray"}, "spray", "InfiniBand, spray"),
    ],
)
def test_run_and_design_give_a_technology_the_same_routing_and_name_it(settings, routing, network):
    small = EXCHANGE | {"size": "100kB"}
    study = {"gpus": 8, "radix": 4, "planes": [1], "workloads": [small], "slowdown": 20}
    study |= {"technologies": [settings["technology"]], "routing": settings.get("routing")}
    printed = cli("design", write_yaml(Path("study.yaml"), STUDY | QUICK | study), "-j", 1).stdout
    results = netsim.load("study.h5")
    best = by_name(results.design)[results.design["recommended"]]
    (alone,) = netsim.run({"topology": best["topology"], "workload": small, "engine": "hybrid"} | settings).records()
    assert {alone["network"], *results.table["network"][results.table["case"] != "ideal network"]} == {network}
    assert best["times_s"] == [pytest.approx(alone["completion_time_s"])]
    assert re.search(rf"^network +routing .*^{best['name']} +{routing} ", printed, re.DOTALL | re.MULTILINE)
    assert f">{routing}</td>" in page(results)


def test_jobs_are_each_placed_anew_and_an_aim_is_not_rounded():
    jobs = {"kind": "jobs", "jobs": [EXCHANGE | {"ranks": 4}, EXCHANGE | {"placement": [6, 7]}]}
    found = design(workloads=[jobs], gpus=8, radix=4, slowdown=1.125, placements=["random"])
    assert not found["failures"]
    assert "within 12.5%" in found["reason"]


def test_the_ideal_is_timed_as_the_finalists_are():
    small = EXCHANGE | {"op": "all_reduce", "size": "100kB"}
    ideal = design(workloads=[small], gpus=8, radix=4, slowdown=20)["workloads"][0]["ideal_time_s"]
    on = {each: run_with_defaults(switch(8), small, engine=each)["completion_time_s"] for each in ("flow", "hybrid")}
    assert ideal == on["hybrid"] != on["flow"]


def test_of_two_networks_at_one_price_any_change_decides():
    found = design(technologies=["roce", "ultra_ethernet"], gpus=8, radix=4, slowdown=20)
    assert "switches cost even slightly more" in found["price_changes"][0] + found["price_changes"][1]


STEP = {"kind": "training", "model": "bert-large", "parallel": {"zero": 3}, "global_batch": 32, "placement": "random"}


@pytest.mark.parametrize("step", [STEP, STEP | {"traffic_scale": {"data": 4}}], ids=["plain", "scaled"])
def test_excerpts_give_nearly_the_time_of_the_whole(step, monkeypatch):
    monkeypatch.setattr(estimates, "_MOST_PACKETS_CONFIRMED", 0)
    monkeypatch.setattr(estimates, "_MOST_CALLS_SCREENED", 0)
    monkeypatch.setattr(estimates, "_EXCERPT_BYTES", 2**27)
    found = design(workloads=[step], gpus=32, radix=16, slowdown=3)
    assert "excerpts of its data traffic" in " ".join(found["assumptions"])
    errors = []
    for each in found["candidates"]:
        whole = run_one(each["topology"], step, engine="flow", routing="adaptive")["step_time_s"]
        errors.append(abs(each["screened_times_s"][0] / whole - 1))
    # An excerpt sends all its traffic at once, so it meets other queues than the step does.
    assert statistics.median(errors) < 0.07
    assert max(errors) < 0.2


def test_an_excerpt_sends_its_size_from_each_rank_and_a_scale_multiplies_the_bytes():
    excerpt = {"kind": "excerpt", "workload": STEP, "dimension": "data", "size": "1MB"}
    for engine in ("flow", "packet"):
        assert run_one(switch(32), excerpt, engine=engine)["completion_time_s"] == pytest.approx(20e-6, rel=0.02)
    plain, scaled = (run_one(switch(32), STEP | more, engine="flow") for more in ({}, {"traffic_scale": {"data": 2}}))
    assert scaled["bytes_delivered"] == 2 * plain["bytes_delivered"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"radix": 4, "gpus": 500, "planes": [1]}, "no network of these families"),
        ({"node": "dgx-h100", "gpus": 12}, "whole number of nodes"),
        ({"slowdown": "5%"}, "write 1.05"),
        ({"families": []}, "list is empty"),
        ({"budget": "lots"}, "not a sum of dollars"),
        ({"workloads": ["uniform"]}, "synthetic"),
    ],
)
def test_impossible_studies_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        design(**settings)
