"""A run imports and compiles only what it uses, and says when it compiles."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import netsim
from netsim.support import fingerprint
from netsim.support.progress import announce, announced_to

PACKAGE = Path(netsim.__file__).parent
KERNELS = {
    "packet": "engines/packet/loop.py",
    "flow": "engines/flow/loop.py",
    "player": "engines/flow/playing.py",
    "hybrid": "engines/hybrid/progress.py",
    "routes": "routing/search.py",
}
SMALL_KERNEL = "from netsim.routing.draws import draw; print(draw(1, 2, 3, 4, 5) > 0)"


def python(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)


@pytest.mark.parametrize(
    ("edited", "recompiled"),
    [
        ("engines/flow/lanes.py", {"flow", "player"}),
        ("engines/player/steps.py", {"player"}),
        ("engines/packet/nic.py", {"packet", "hybrid"}),
        ("engines/hybrid/progress.py", {"hybrid"}),
        ("engines/simpy/nic.py", set()),
        ("workload/collective.py", set()),
        ("support/compiled.py", set(KERNELS)),
    ],
)
def test_an_edit_changes_the_key_of_just_the_kernels_that_import_it(edited, recompiled, monkeypatch, tmp_path):
    before = {name: fingerprint.of_module(PACKAGE / path) for name, path in KERNELS.items()}
    copy = shutil.copytree(PACKAGE, tmp_path / "netsim", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / edited).write_text((copy / edited).read_text() + "EDITED = True\n")
    monkeypatch.setattr(fingerprint, "_PACKAGE", copy)
    assert {name for name, path in KERNELS.items() if fingerprint.of_module(copy / path) != before[name]} == recompiled


def test_the_package_imports_itself_only_in_the_form_that_the_key_follows():
    lines = [line for path in PACKAGE.rglob("*.py") for line in path.read_text().splitlines()]
    assert not [line for line in lines if line.startswith(("from .", "import netsim."))]


def test_compiling_is_announced_and_loading_is_not(tmp_path):
    first, second = (python(SMALL_KERNEL, NETSIM_CACHE=str(tmp_path)) for _ in range(2))
    assert (first.stdout, second.stdout) == ("True\n", "True\n")
    assert first.stderr.count("compiling") == 1
    assert not second.stderr


def test_a_kernel_runs_without_a_cache_folder(tmp_path):
    (tmp_path / "file").touch()
    done = python(SMALL_KERNEL, NETSIM_CACHE=str(tmp_path / "file"))
    assert done.stdout == "True\n"
    assert "no writable cache folder" in done.stderr


def test_each_listener_hears_an_announcement_once():
    heard = []
    for _ in range(2):
        with announced_to(heard.append):
            announce("long")
            announce("long")
    assert heard == ["long", "long"]


def test_a_small_run_imports_no_large_library_and_no_other_workload():
    script = """
import sys, netsim
netsim.run({"topology": "fat-tree-72", "workload": "uniform"}, quiet=True).records()
print(*sys.modules)
"""
    python(script)  # which compiles, if need be
    unwanted = (
        "pandas",
        "matplotlib",
        "h5py",
        "scipy.sparse",
        "netsim.traces",
        "netsim.workload.training",
        "netsim.engines.flow",
    )
    assert not set(python(script).stdout.split()).intersection(unwanted)


@pytest.mark.slow
@pytest.mark.parametrize(
    "workload",
    [
        {"kind": "synthetic"},
        {"kind": "flows", "sizes": "10kB"},
        {"kind": "messages", "messages": [{"src": 0, "dst": 1, "size": 1}]},
        {"kind": "collective", "op": "all_reduce", "size": "1MB"},
        {"kind": "training", "model": "resnet50", "global_batch": 8},
        {"kind": "trace", "path": str(PACKAGE.parent / "tests/stored/trace-1.h5")},
        {"kind": "jobs", "jobs": [{"kind": "collective", "op": "barrier", "ranks": 4}] * 2},
    ],
    ids=lambda workload: workload["kind"],
)
def test_stored_metrics_are_declared_in_a_process_that_only_reads_them(workload):
    results = netsim.run({"topology": {"kind": "fat_tree", "endpoints": 8}, "workload": workload}, "r.h5", quiet=True)
    assert results.records()[0]["status"] == "ok"
    script = """
import netsim
from netsim.support.metrics import find
print(*(name for name in netsim.load("r.h5").records()[0] if not find(name)))
"""
    assert python(script).stdout.split() == ["case", "run", "error", "warnings"]


def test_importing_every_workload_declares_no_further_metric():
    """Otherwise a metric's unit, and its place in a summary, would depend on what else had been run."""
    script = """
import netsim.experiment.execution.simulate
from netsim.support import metrics
from netsim.workload.kinds import WORKLOADS
before = len(metrics._METRICS), len(metrics._FAMILIES)
list(WORKLOADS.values())
print(before == (len(metrics._METRICS), len(metrics._FAMILIES)))
"""
    assert python(script).stdout == "True\n"
