"""The public surface is what docs/compatibility.md lists, and stored files of every version still open."""

import importlib
import json
import re
import shutil
from pathlib import Path

import h5py
import pytest
import typer.main
from helpers import ROOT, cli, idle_time, run_one, send_all, switch

import netsim
from netsim.cli import app
from netsim.experiment.results.hdf5 import DESIGN_VERSION
from netsim.report.page import page

STORED = ROOT / "tests" / "stored"
ROWS = {
    first.split()[0]: re.findall(r"`([^`]+)`", rest)
    for first, rest in re.findall(
        r"^\| `([^`]+)` \|(.*)\|$", (ROOT / "docs/compatibility.md").read_text(), re.MULTILINE
    )[1:]
}


def test_every_command_and_option_is_listed():
    for name, command in typer.main.get_command(app).commands.items():
        options = [flag for each in command.params for flag in each.opts + each.secondary_opts if flag[0] == "-"]
        assert sorted(options) == sorted(ROWS[name]), name


@pytest.mark.parametrize("module", ["netsim", "netsim.routing"])
def test_every_exported_name_is_listed(module):
    assert sorted(importlib.import_module(module).__all__) == sorted(ROWS[module])


def test_the_listed_members_exist():
    for name, instance in [("Results", netsim.load(STORED / "results-1.h5")), ("Network", send_all(switch(2), []))]:
        assert [member for member in ROWS[f"netsim.{name}"] if not hasattr(instance, member)] == []


# The trace, the capture and the model are all this: 1 ms of compute, and then 1 MB from rank 0 to rank 1.
EXPECTED_S = 1e-3 + idle_time(10**6, 1) / 1e12


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("trace", "trace-1.h5"),
        ("trace", "capture-1"),
        ("fitted", "model-1.yaml"),
        ("trace", "capture-2"),
        ("trace", "capture-3"),
        ("trace", "capture-3-virtual"),
        ("fitted", "model-2.yaml"),
        ("fitted", "model-3.yaml"),
    ],
)
def test_stored_traffic_replays(kind, name):
    assert run_one(switch(2), {"kind": kind, "path": str(STORED / name)})["completion_time_s"] == pytest.approx(
        EXPECTED_S
    )


@pytest.mark.parametrize("name", ["design-1.h5", "design-2.h5"])
def test_a_stored_design_opens_whole_and_a_newer_one_is_refused(name):
    results = netsim.load(STORED / name)
    best = next(each for each in results.design["candidates"] if each["name"] == results.design["recommended"])
    assert sum(item["cost_usd"] for item in results.design["bill_of_materials"]) == best["cost_usd"]
    assert len(best["times_by_seed_s"]) == 2
    assert "Bill of materials" in page(results)
    with h5py.File(shutil.copy(STORED / name, "newer.h5"), "r+") as file:
        file["experiment/design"][()] = json.dumps(results.design | {"format_version": DESIGN_VERSION + 1})
    with pytest.raises(netsim.InputError, match="upgrade"):
        netsim.load("newer.h5")


def test_stored_series_and_plots_open():
    results = netsim.load(STORED / "results-1-series.h5")
    series = results.series(0)
    assert (series["throughput_bytes_per_s"] * series["interval_s"]).sum() == pytest.approx(10**6)
    cli("plot", STORED / "results-1-series.h5", "-o", "figures")
    assert Path("figures/time.svg").exists()


def test_stored_results_open_whole_and_their_settings_still_run():
    results = netsim.load(STORED / "results-1.h5")
    assert results.table["case"].tolist() == ["trace", "synthetic"]
    assert results.table["completion_time_s"][0] == pytest.approx(EXPECTED_S)
    assert (results.links(0)["bytes"].sum(), results.latency_histogram(0)["count"].sum()) == (2 * 10**6, 1)
    assert results.timeline(0)["end_s"].max() == pytest.approx(EXPECTED_S)
    again = netsim.run(results.settings(1), quiet=True).table
    assert again["accepted_load"][0] == pytest.approx(results.table["accepted_load"][1], abs=0.05)
