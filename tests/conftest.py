import gc
import os

import pytest
from filelock import FileLock

from netsim.experiment.execution.compiling import compile_once


@pytest.fixture(scope="session", autouse=True)
def compiled_once(tmp_path_factory):
    """Parallel test processes share the compiling, from opposite ends of the list, and load the rest from the cache."""
    parts = [("flow", ""), ("packet", ""), ("packet", "queues"), ("packet", "transport")]
    if os.environ.get("PYTEST_XDIST_WORKER", "gw0")[-1] in "13579":
        parts.reverse()
    for engine, part in [*parts, ("hybrid", ""), ("hybrid", "queues"), ("hybrid", "transport")]:
        with FileLock(tmp_path_factory.getbasetemp().parent / f"{engine}-{part}.lock"):
            compile_once(engine, lambda _: None, part)
    # The collector would otherwise go through Numba's and the tests' lasting objects again and again.
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 20)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
