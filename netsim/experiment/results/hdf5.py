"""The layout of a results file (docs/results.md)."""

import json
import math
import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from netsim import __version__
from netsim.experiment.results.run import Index, Row, RunResult
from netsim.experiment.results.tables import COLUMN_UNITS
from netsim.support.errors import InputError
from netsim.support.metrics import describe

FORMAT = "netsim results"
FORMAT_VERSION = 1
DESIGN_VERSION = 2
_TEXT = h5py.string_dtype()


def stamp(file: h5py.File) -> None:
    """Mark a file as netsim results of the present version."""
    file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, netsim_version=__version__)
    file.require_group("runs")


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    """Open a results file for reading. Raises InputError if it is damaged, or not one that this release can read."""
    if not path.exists():
        raise InputError(f"{path} does not exist; `netsim run` writes results files")
    with ExitStack() as stack:
        try:
            # Through a Python file, HDF5 takes no lock. None is needed, since files are replaced and never changed;
            # many cluster file systems have none, and the user may have the file open in h5py with one.
            content = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise InputError(f"{path} cannot be read ({error.strerror}); name another file") from None
        try:
            file = stack.enter_context(h5py.File(content, "r"))
        except OSError:
            raise InputError(f"{path} is not a netsim results file, or is damaged; name another file") from None
        try:
            _require_whole_heaps(path, (status := path.stat()).st_size, status.st_mtime_ns)
            if str(file.attrs.get("format")) != FORMAT:
                raise InputError(f"{path} is an HDF5 file, but not of netsim results, or is damaged; name another file")
            if file.attrs["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by netsim {file.attrs['netsim_version']}; upgrade to read it")
            yield file
        except InputError:
            raise
        except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:  # as HDF5 happens to stumble
            raise InputError(f"{path} is damaged; restore it from a copy, or run into another file") from error


@lru_cache(maxsize=16)
def _require_whole_heaps(path: Path, *_stamp: int) -> None:
    """Raise ValueError if zeros have replaced part of a global heap, since HDF5 would read that heap for ever.

    By the HDF5 file format, a heap starts with its signature and size. Each object then has an index and a size, and
    the size of the free space, whose index is 0, includes that header.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for start in [found.start() for found in re.finditer(b"GCOL\x01\0\0\0", content)]:
            place, end = (
                start + 16,
                min(start + int.from_bytes(content[start + 8 : start + 16], "little"), len(content)),
            )
            while place + 16 <= end:
                index, size = struct.unpack_from("<H6xQ", content, place)
                if not (index or size):
                    raise ValueError("a heap has been wiped")
                place += 16 + -(-size // 8) * 8 if index else size


def write_index(file: h5py.File, index: Index) -> None:
    """Replace the list of the experiment's runs."""
    if "experiment" in file:
        del file["experiment"]
    group = file.create_group("experiment")
    group.attrs.update(name=_storable(index.name), description=_storable(index.description))
    group.create_dataset("run", data=[row.id for row in index.rows], dtype=_TEXT)
    group.create_dataset("case", data=[_storable(row.case) for row in index.rows], dtype=_TEXT)
    group.create_dataset("swept", data=[json.dumps(row.swept) for row in index.rows], dtype=_TEXT)
    group.create_dataset("written", data=[json.dumps([row.written, row.warnings]) for row in index.rows], dtype=_TEXT)
    if any(row.rerun for row in index.rows):
        group.create_dataset("rerun", data=[row.rerun for row in index.rows], dtype=_TEXT)
    for name in ("plots", "design"):
        if getattr(index, name):
            group[name] = json.dumps(getattr(index, name))


def read_index(file: h5py.File) -> Index:
    """Read the list of the experiment's runs."""
    group = file["experiment"]
    runs, cases, swept = (group[name].asstr()[:] for name in ("run", "case", "swept"))
    written = group["written"].asstr()[:] if "written" in group else ["[{}, []]"] * len(runs)
    reruns = group["rerun"].asstr()[:] if "rerun" in group else [""] * len(runs)
    if not all(runs):
        raise ValueError("an id has been wiped")
    columns = zip(runs, cases, map(json.loads, swept), map(json.loads, written), reruns, strict=True)
    rows = [Row(run, case, own, keys, warnings, rerun) for run, case, own, (keys, warnings), rerun in columns]
    plots, design = (json.loads(group[name][()]) if name in group else None for name in ("plots", "design"))
    if design and design["format_version"] > DESIGN_VERSION:
        raise InputError(f"this design was written by netsim {file.attrs['netsim_version']}; upgrade to read it")
    return Index(group.attrs["name"], group.attrs["description"], rows, plots, design)


def write_run(file: h5py.File, run_id: str, result: RunResult) -> None:
    """Add a run, with its metrics and tables."""
    group = file["runs"].create_group(run_id)
    group.attrs.update(
        netsim_version=result.version, error=_storable(result.error), warnings=json.dumps(result.warnings)
    )
    group["settings"] = json.dumps(result.settings)
    group.attrs["unused"] = json.dumps(result.unused)
    metrics = group.create_group("metrics", track_order=True)
    metrics.attrs.update({name: math.nan if value is None else value for name, value in result.metrics.items()})
    group.attrs["units"] = json.dumps({name: unit for name in result.metrics if (unit := describe(name).unit)})
    for name, table in result.tables.items():
        # Small tables are compressed too, since gzip's checksum then shows any damage.
        dataset = group.create_dataset(name, data=table, compression="gzip" if table.size else None)
        columns = table.dtype.names or ()
        dataset.attrs["units"] = json.dumps({name: COLUMN_UNITS[name] for name in columns if name in COLUMN_UNITS})


def read_run(group: h5py.Group) -> RunResult:
    """Read a run without its tables, which are large."""
    metrics = {name: _plain(value) for name, value in group["metrics"].attrs.items()}
    metrics = {name: None if value != value else value for name, value in metrics.items()}
    settings, about = json.loads(group["settings"][()]), group.attrs
    warnings, unused = json.loads(about["warnings"]), json.loads(about.get("unused", "{}"))
    return RunResult(settings, metrics, about["error"], warnings, {}, unused, about["netsim_version"])


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else str(value)


def _storable(text: str) -> str:
    """HDF5 strings hold neither NUL nor lone surrogates."""
    return text.replace("\0", "").encode(errors="replace").decode()
