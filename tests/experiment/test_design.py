import json
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, run_with_defaults, switch, write_yaml
from overlaps import clashes_in

import netsim
from netsim import InputError, catalogue
from netsim.experiment.studies.design import search
from netsim.experiment.studies.design.bounds import shared_loss
from netsim.experiment.studies.design.options import choice
from netsim.experiment.studies.design.search import plan_search, run_search
from netsim.report.page import figures_by_section, page
from netsim.report.style import styled

EXCHANGE = {"kind": "collective", "op": "all_to_all", "size": "4MB"}
STUDY = {"gpus": 64, "radix": 16, "workloads": [EXCHANGE], "families": ["fat_tree"], "technologies": ["infiniband"]}
QUICK = {"seeds": 1, "placements": []}
MODEL = {"layers": 2, "hidden": 1024, "heads": 4, "sequence": 2048, "vocabulary": 1000, "feed_forward": 1024}
EXPERTS = {"kind": "training", "model": MODEL | {"experts": 64, "experts_per_token": 2}, "global_batch": 256}
EXPERTS["parallel"] = {"expert": 64}


def design(**settings):
    return run_search(plan_search(write_yaml(Path("study.yaml"), STUDY | QUICK | settings), {}), Path("study.h5"), 1)


def by_name(found):
    return {each["name"]: each for each in found["candidates"]}


def test_slowdowns_are_those_of_the_leaves_uplinks_and_the_choice_follows_the_target_or_the_budget():
    """At r:1 with e endpoints on a leaf, 64 - e of each rank's 63 messages leave it at 1 / r of the rate."""
    found = design(slowdown=2.8)
    options, ideal = by_name(found), found["workloads"][0]["ideal_time_s"]
    for ratio, per_leaf in [(1, 8), (3, 12), (7, 14)]:
        expected = max(ratio * (64 - per_leaf) / 63, 1)
        assert options[f"fat tree {ratio}:1"]["times_s"][0] / ideal == pytest.approx(expected, rel=0.04)
    assert found["recommended"] == "fat tree 3:1"
    assert sum(item["cost_usd"] for item in found["bill_of_materials"]) == options["fat tree 3:1"]["cost_usd"]
    cost = options["fat tree 2:1"]["cost_usd"]
    assert design(budget=f"${cost:,.0f}")["recommended"] == "fat tree 2:1"
    for impossible, why in [
        ({"budget": "1k"}, "The cheapest is"),
        ({"budget": cost, "slowdown": 1.01}, "all_to_all 4MB takes"),
    ]:
        found = design(**impossible)
        assert found["recommended"] is None
        assert found["reason"].startswith("No network")
        assert why in found["reason"]


def test_without_an_aim_dear_gpus_get_a_fat_network_and_free_ones_a_thin_network():
    dear = design(workloads=[EXPERTS])
    for each in dear["candidates"]:
        energy = (64 * 1275 + each["power_w"]) / 1000 * 8766 * 4 * 0.12
        assert each["cluster_cost_usd"] == pytest.approx(64 * 34_000 + each["cost_usd"] + energy)
    assert (
        dear["recommended"]
        == min(dear["candidates"], key=lambda each: each["cluster_cost_usd"] * each["time_s"])["name"]
    )
    prices = catalogue.read("prices", "2025") | {"gpus": {"h100": {"usd": 0}}, "energy_usd_per_kwh": 0}
    free = design(workloads=[EXPERTS | {"compute_scale": 10}], prices=prices)
    assert by_name(free)[free["recommended"]]["cost_usd"] < by_name(dear)[dear["recommended"]]["cost_usd"]
    assert "These are estimates: GPUs and servers" in " ".join(dear["assumptions"])


@pytest.mark.parametrize("aim", [{}, {"slowdown": 1.5}, {"budget": "300k"}])
def test_a_large_study_skips_and_stops_runs_and_still_makes_the_same_choice(aim, monkeypatch):
    settings = {
        "workloads": [EXPERTS],
        "families": ["fat_tree", "hyperx"],
        "technologies": ["infiniband", "ultra_ethernet"],
    }
    whole = design(**settings, **aim)
    monkeypatch.setattr(search, "_QUICK_S", 0)
    bounded = design(**settings, **aim)
    assert bounded["recommended"] == whole["recommended"]
    assert not whole["dropped"]
    assert len(bounded["dropped"]) > len(bounded["candidates"]) / 2
    for name in bounded["dropped"]:
        assert by_name(bounded)[name]["time_s"] <= 1.02 * by_name(whole)[name]["time_s"]
    assert "at least" in page(netsim.load("study.h5"))


def test_a_purchase_that_fits_one_switch_buys_one_switch_under_that_name_and_show_repeats_the_design():
    study = write_yaml(Path("few.yaml"), STUDY | QUICK | {"gpus": 16, "families": ["fat_tree", "dragonfly"]})
    printed = cli("design", study, "-j", 1).stdout
    assert printed.startswith("Build one switch.")
    assert cli("show", "few.h5").stdout == printed


def planned(**settings):
    found = plan_search(write_yaml(Path("study.yaml"), STUDY | settings), {})
    return found.study, found.options


@pytest.mark.parametrize(("family", "from_infiniband"), [("fat_tree", 1), ("dragonfly", 0)])
def test_infiniband_bounds_ethernet_only_on_trees_and_roce_bounds_no_other(family, from_infiniband):
    study, options = planned(families=[family], technologies=["infiniband", "roce", "ultra_ethernet"])
    alike = [each for each in options if each.settings["topology"] == options[0].settings["topology"]]
    infiniband, roce, ultra = sorted(alike, key=lambda each: each.settings["technology"])
    assert [shared_loss(infiniband, other, study) for other in (roce, ultra)] == [from_infiniband] * 2
    assert [shared_loss(roce, other, study) for other in (infiniband, ultra)] == [0, 0]
    assert shared_loss(ultra, roce, study) == 0.5


def test_no_other_technology_bounds_one_that_has_the_users_own_routing():
    study, options = planned(technologies={"infiniband": {}, "ultra_ethernet": {"routing": "spray"}})
    infiniband, ultra = (each for each in options if each.settings["topology"] == options[0].settings["topology"])
    assert shared_loss(infiniband, ultra, study) == shared_loss(ultra, infiniband, study) == 0


@pytest.mark.parametrize(("dearer_by", "is_chosen"), [(0.005, True), (0.02, False)])
def test_of_two_networks_that_meet_a_slowdown_at_nearly_one_cost_the_safer_wins(dearer_by, is_chosen):
    study, (risky, safe, *_) = planned(slowdown=1.1, planes=[1])
    for option, cost, scattered in ((risky, 1e6, 2.0), (safe, 1e6 * (1 + dearer_by), 1.2)):
        option.figures = {"cost_usd": cost, "cluster_cost_usd": 9e6 + cost}
        option.ideal_s, option.seeds_s, option.placements_s = [1.0], [[1.05]], {"random_nodes": [scattered]}
    assert (choice([risky, safe], study) is safe) == is_chosen


def test_a_run_that_misses_a_milestone_is_stopped():
    experiment = {"topology": switch(64), "workload": EXPERTS, "engine": "flow"}
    sweep = {"milestones": [[["1us", 0.5]], [["1us", 0]]]}
    assert netsim.run(experiment | {"sweep": sweep}, jobs=1, quiet=True).table["status"].tolist() == ["stopped", "ok"]


def test_the_command_tries_every_family_within_the_radix_and_stores_its_verdict():
    ring = {"kind": "collective", "op": "all_reduce", "size": "4MB"}
    study = {"gpus": 128, "radix": 16, "node": "dgx-a100", "workloads": [ring], "technologies": ["infiniband"]}
    write_yaml(Path("study.yaml"), study | QUICK)
    found = json.loads(cli("design", "study.yaml", "--json", "-j", 1).stdout)
    candidates, results = found["candidates"], netsim.load("study.h5")
    assert len({each["topology"]["kind"] for each in candidates}) == 7
    assert results.table["radix"][results.table["case"] != "non-blocking switch"].max() == 16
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
    assert results.summary().groupby("engine")["seeds"].max().to_dict() == {"flow": 2}
    text = page(results)
    order = [
        found["recommended"],
        "for the network",
        "Main risk",
        "<img",
        "<h2>The finalists",
        "Bill of materials",
        "Assumptions",
    ]
    assert sorted(order, key=text.index) == order
    with styled():
        assert [
            fault for own in figures_by_section(results).values() for each, _ in own for fault in clashes_in(each)
        ] == []
    capsys.readouterr()
    assert design(**settings, placements=["random"]) == found
    assert {line.split()[1] for line in capsys.readouterr().err.splitlines() if " to run" in line} == {"0"}


@pytest.mark.parametrize(
    ("technology", "own", "network"),
    [
        ("infiniband", {}, "InfiniBand, adaptive"),
        ("roce", {}, "RoCE, ecmp with 4 queue pairs"),
        ("roce", {"transport": {"queue_pairs": 16}}, "RoCE, ecmp with 16 queue pairs"),
        ("ultra_ethernet", {}, "Ultra Ethernet, ecmp with reps"),
        ("infiniband", {"routing": "spray"}, "InfiniBand, spray"),
    ],
)
def test_run_and_design_give_a_technology_the_same_routing_and_transport_and_name_them(technology, own, network):
    small = EXCHANGE | {"size": "100kB"}
    study = {
        "gpus": 8,
        "radix": 4,
        "planes": [1],
        "workloads": [small],
        "slowdown": 20,
        "technologies": {technology: own},
    }
    printed = cli("design", write_yaml(Path("study.yaml"), STUDY | QUICK | study), "-j", 1).stdout
    results = netsim.load("study.h5")
    best = by_name(results.design)[results.design["recommended"]]
    alone = run_with_defaults(best["topology"], small, engine="flow", technology=technology, **own)
    assert {alone["network"], *results.table["network"][results.table["case"] != "non-blocking switch"]} == {network}
    assert best["times_s"] == [pytest.approx(alone["completion_time_s"])]
    routing = network.partition(", ")[2]
    assert re.search(rf"^routing +{routing}", printed, re.MULTILINE)
    assert f">{routing}</td>" in page(results)


def test_jobs_are_each_placed_anew_and_an_aim_is_not_rounded():
    jobs = {"kind": "jobs", "jobs": [EXCHANGE | {"ranks": 4}, EXCHANGE | {"placement": [6, 7]}]}
    found = design(workloads=[jobs], gpus=8, radix=4, slowdown=1.125, placements=["random"])
    assert not found["failures"]
    assert "within 12.5%" in found["reason"]


def test_workloads_that_do_not_fill_the_cluster_share_it_in_fragments():
    requests = {"count": 20, "clients": 10, "input_tokens": 100, "output_tokens": 3}
    chat = {"kind": "serving", "model": MODEL, "requests": requests, "prefill": {"count": 4}, "decode": {"count": 4}}
    chat |= {"software": {}, "targets": {"per_token": "1s"}}
    found = design(workloads=[EXCHANGE | {"ranks": 16}, chat], gpus=48, placements=["random"])
    results = netsim.load("study.h5")
    jobs = results.settings(0)["workload"]["jobs"]
    assert [(job["kind"], job["placement"]) for job in jobs] == [
        ("collective", "fragments"),
        ("serving", "fragments"),
    ] * 2
    assert (found["placement"], found["workloads"][1]["within_targets_share"]) == ("fragments", 1)
    assert found["risk"].startswith("The answer takes jobs to be on a few runs of neighbouring servers (`fragments`).")
    assert "(`random`)" in found["risk"]
    best, record = by_name(found)[found["best"]], results.table.set_index("run").loc[found["workloads"][1]["run"]]
    assert best["times_s"][1] == pytest.approx(
        np.sqrt(record["job1_request_time_mean_s"] * record["job3_request_time_mean_s"])
    )
    assert "tokens/s" in page(results)


def test_racks_that_a_layout_cannot_fill_are_bought_whole():
    step = {"kind": "training", "model": MODEL | {"heads": 16}, "global_batch": 18, "parallel": {"tensor": 16}}
    found = design(workloads=[step], gpus=144, radix=64, node=["dgx-b200", "gb200-nvl72"])
    # A rack holds four tensor groups, so nine groups need three racks.
    assert {(each["node"], each["gpus"]) for each in found["candidates"]} == {("dgx-b200", 144), ("gb200-nvl72", 216)}
    assert {each["nodes_cost_usd"] for each in found["candidates"]} == {144 * 52_000, 216 * 45_000}


@pytest.mark.parametrize("quick_s", [30, 0])
def test_each_finalist_has_the_layout_that_run_would_choose_for_it(quick_s, monkeypatch):
    monkeypatch.setattr(search, "_QUICK_S", quick_s)
    step = {"kind": "training", "model": MODEL, "global_batch": 8, "parallel": "auto"}
    found = design(workloads=[step], gpus=8, radix=4, planes=[1])
    best = by_name(found)[found["recommended"]]
    alone = run_with_defaults(best["topology"], step, engine="flow")
    assert (best["layouts"], best["times_s"]) == ([alone["layout"]], [pytest.approx(alone["step_time_s"])])


def test_each_job_must_meet_the_slowdown():
    quiet = {"kind": "training", "model": MODEL, "global_batch": 64, "ranks": 2, "name": "quiet"}
    found = design(workloads=[{"kind": "jobs", "jobs": [EXCHANGE | {"ranks": 62}, quiet]}], slowdown=1.6)
    best, (loud, _) = by_name(found)[found["recommended"]], found["workloads"]
    assert [each["name"] for each in found["workloads"]] == ["all_to_all 4MB", "quiet"]
    assert best["times_s"][0] <= 1.6 * loud["ideal_time_s"]


def test_a_node_that_holds_fewer_copies_does_less_work():
    nodes = [{"gpus": gpus, "scale_up": {"bandwidth": "400GB/s"}} for gpus in (2, 4)]
    step = {"kind": "training", "model": MODEL, "global_batch": 64, "ranks": 2}
    found = design(workloads=[step], gpus=8, radix=8, node=nodes)
    dearer = min(each["cost_of_work"] for each in found["candidates"] if each["node"] == "node 2")
    assert dearer == pytest.approx(2, rel=0.02)
    assert "4 of those are paid for and idle" in " ".join(found["assumptions"])


@pytest.mark.parametrize(
    ("workload", "risk"),
    [
        (EXCHANGE | {"placement": [0, 9]}, "No worse placement was tried"),
        ({"kind": "jobs", "jobs": [EXCHANGE | {"ranks": 4}] * 4}, "No worse placement was tried"),
        ({"kind": "training", "model": "llama3-70b", "global_batch": 16}, "does not fit the GPUs' memory"),
    ],
)
def test_the_risk_does_not_reassure_without_cause(workload, risk):
    found = design(workloads=[workload], gpus=16, node="dgx-h100", placements=["random_nodes"])
    assert risk in found["risk"]
    assert not found["failures"]


def test_one_price_can_be_replaced_alone():
    found = design(gpus=8, radix=4, **{"prices.gpus.h100.usd": 100})
    assert {each["nodes_cost_usd"] for each in found["candidates"]} == {800}


def test_of_two_networks_at_one_price_any_change_decides():
    found = design(technologies=["roce", "ultra_ethernet"], gpus=8, radix=4, slowdown=20)
    assert "switches cost even slightly more" in found["price_changes"][0] + found["price_changes"][1]


def test_a_users_text_stays_text_on_the_page():
    write_yaml(Path("<b>x.yaml"), EXCHANGE)
    design(name="<script>alert(1)</script>", workloads=["<b>x.yaml"], gpus=8, radix=4)
    text = page(netsim.load("study.h5"))
    assert "&lt;b&gt;x" in text
    assert "<script>alert" not in text
    assert "<b>x" not in text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"radix": 4, "gpus": 500, "planes": [1]}, "no network of these families"),
        ({"node": "dgx-h100", "gpus": 12}, "whole number of nodes"),
        ({"node": []}, "list from 1 to 8"),
        ({"slowdown": "5%"}, "write 1.05"),
        ({"families": []}, "list is empty"),
        ({"technologies": {"roce": {"transport": {"queue_pears": 2}}}}, "technologies.roce: transport.queue_pears"),
        ({"budget": "lots"}, "not a sum of dollars"),
        ({"workloads": ["uniform"]}, "synthetic"),
    ],
)
def test_impossible_studies_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        design(**settings)
