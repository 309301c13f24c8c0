import pytest
from filelock import FileLock
from helpers import run_one, switch, synthetic

from netsim.experiment.execution.compiling import compile_once


@pytest.fixture(scope="session", autouse=True)
def compiled_once(tmp_path_factory):
    """Parallel test processes take turns, so that one compiles and the others load from the cache."""
    with FileLock(tmp_path_factory.getbasetemp().parent / "compile.lock"):
        run_one(switch(2), synthetic("uniform", 0.5, warmup="1us", duration="1us"))
        run_one(switch(2), synthetic("uniform", 0.5, warmup="1us", duration="1us"), sample_interval="1us")
        run_one(switch(2), {"kind": "collective", "op": "barrier"}, engine="flow")
        run_one(switch(2), {"kind": "collective", "op": "barrier"}, technology="roce")
        for part in ("", "queues", "transport"):
            compile_once("hybrid", lambda _: None, part)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
