"""Hashes of content, so that nothing stale is taken from a cache or a results file."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent


def of_files(files: Iterable[Path], root: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(files):
        with path.open("rb") as file:
            digest.update(path.relative_to(root).as_posix().encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:20]


def stamps(files: Iterable[Path]) -> tuple:
    """Changes when a file does, and is quicker than a hash."""
    return tuple((path, path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else path for path in files)


@cache
def of_source(*patterns: str) -> str:
    return of_files({path for pattern in patterns for path in _PACKAGE.glob(pattern)}, _PACKAGE)


def of_kernels() -> str:
    """The files that hold compiled code, or constants that it uses."""
    return of_source("compiled.py", "lowering.py", "units.py", "topology/fabric.py", "routing/*.py", "network/**/*.py")


def of_model() -> str:
    """Everything that can change a result."""
    layers = ("topology", "routing", "network", "workload", "traces")
    return of_source("*.py", "experiment/simulate.py", "experiment/jobs.py", *(f"{layer}/**/*.py" for layer in layers))
