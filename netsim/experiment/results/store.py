"""The safe keeping of results. HDF5 has no journal, so no file is ever changed in place.

Each finished run is written to its own file in a folder beside the results. At the end those are merged into a copy of
the results file, which then replaces it. Readers look in both, so a run counts from the moment its own file appears.

While an experiment is run again, each row keeps its stored run until the run that replaces it has succeeded.
"""

import io
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import h5py

from netsim.experiment.results import hdf5
from netsim.experiment.results.run import DROPPED, Index, Row, RunResult
from netsim.support.errors import InputError, RunError


def _label_of(row: Row) -> str:
    return json.dumps([row.case, row.swept], sort_keys=True)


class Store:
    """A Store is a results file together with the finished runs that are not yet merged into it."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._parts = self.path.with_name(self.path.name + ".parts")

    def _part_files(self) -> list[Path]:
        return sorted(self._parts.glob("*.run"))

    @contextmanager
    def run_groups(self) -> Iterator[Callable[[str], h5py.Group | None]]:
        """Open the store, and give a function that returns a run's HDF5 group by its id, or None."""
        # Read before the main file is opened: a merge in between then moves runs into view, not out of it.
        parts = {}
        for part in self._part_files():
            with suppress(FileNotFoundError):
                parts[part.stem] = part.read_bytes()
        with hdf5.opened(self.path) as file:
            runs = file["runs"]
            stored = set(runs)  # `runs.get` would take a damaged run for a missing one

            def find(run: str) -> h5py.Group | None:
                if run in parts:
                    return h5py.File(io.BytesIO(parts[run]))["runs"][run]
                return runs[run] if run in stored else None

            yield find

    def index(self) -> Index:
        """Read the experiment's name, description and list of runs."""
        with hdf5.opened(self.path) as file:
            return hdf5.read_index(file)

    def read(self, runs: set[str]) -> dict[str, RunResult]:
        """Return those of some runs that are stored, without their tables."""
        with self.run_groups() as find:
            return {run: hdf5.read_run(group) for run in runs if (group := find(run))}

    def finished(self, run_ids: list[str]) -> set[str]:
        """Return those of the ids whose runs are stored and did not fail."""
        if not self.path.exists():
            return set()
        with self.run_groups() as find:
            return {run for run in run_ids if (group := find(run)) and group["metrics"].attrs["status"] != "failed"}

    @contextmanager
    def writing(self, index: Index, is_whole: bool = True) -> Iterator[None]:
        """Lock the file for one runner, and merge what it adds however it ends.

        The stored rows give way to the `index` only when the block ends without an error, and only if the index
        `is_whole`, which a design's is not until its last round.

        Raises InputError if the path is unfit for results, cannot be written, or is in use.
        """
        if self.path.suffix.lower() in (".csv", ".json", ".yaml", ".png", ".pdf"):
            raise InputError(
                f"{self.path}: results are HDF5; name another file, and export with `netsim show` or `plot`"
            )
        if self.path.is_dir() or not self.path.suffix:
            raise InputError(f"{self.path}: results are one file, not a folder; name another file, such as results.h5")
        if self.path.exists() and self.index().design and is_whole and not index.design:
            raise InputError(f"{self.path} holds a design, which these runs would erase; name another file")
        lock = filelock.FileLock(self.path.with_name(f".{self.path.name}.lock"), blocking=False)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"{self.path} is in use by another netsim run; wait for it, or name another file"
            ) from None
        except OSError as error:
            raise InputError(f"{self.path} cannot be written ({error.strerror}); name another file") from None
        try:
            ending = self._beside_stored_rows(index)
            self._merge(ending)
            try:
                yield
                if is_whole:
                    ending = index._replace(rows=self._final_rows(ending.rows, index.rows))
            finally:
                self._merge(ending)
        finally:
            lock.release()

    def _beside_stored_rows(self, index: Index) -> Index:
        """Return the index to store while its runs are under way, which also keeps every stored result in view."""
        if not self.path.exists():
            return index
        stored = self.index()
        if stored.design:  # its verdict names its own runs
            return stored
        finished = self.finished([run for row in stored.rows + index.rows for run in (row.id, row.rerun)])
        earlier = defaultdict(list)
        for row in stored.rows:
            if (run := row.rerun if row.rerun in finished else row.id) in finished:
                earlier[_label_of(row)].append(row._replace(id=run, rerun=DROPPED))
        rows = []
        for row in index.rows:
            old = earlier[_label_of(row)].pop(0) if earlier[_label_of(row)] else None
            rows.append(row._replace(id=old.id, rerun=row.id) if old and row.id not in finished else row)
        return index._replace(rows=rows + [row for left in earlier.values() for row in left])

    def _final_rows(self, during: list[Row], planned: list[Row]) -> list[Row]:
        """Return the planned rows, of which those whose rerun failed still name their earlier run."""
        finished = self.finished([row.id for row in planned])
        return [
            old if old.rerun == new.id and new.id not in finished else new
            for old, new in zip(during + planned[len(during) :], planned, strict=False)
        ]

    def add(self, run_id: str, result: RunResult) -> None:
        """Store a finished run, inside `writing`. Raises RunError if it cannot be written."""
        image = io.BytesIO()
        with h5py.File(image, "w") as file:
            hdf5.stamp(file)
            hdf5.write_run(file, run_id, result)
        self._replace(self._parts / f"{run_id}.run", image)

    def _merge(self, index: Index) -> None:
        """Move the finished runs and this index into the results file."""
        parts, exists = self._part_files(), self.path.exists()
        if parts or not exists or self.index() != index:
            # Built in memory, because HDF5 itself does not survive a full disk.
            image = io.BytesIO(self.path.read_bytes() if exists else b"")
            with h5py.File(image, "r+" if exists else "w") as file:
                hdf5.stamp(file)
                hdf5.write_index(file, index)
                for part in parts:
                    if part.stem in file["runs"]:
                        del file["runs"][part.stem]
                    with hdf5.opened(part) as source:
                        source.copy(f"runs/{part.stem}", file["runs"])
            self._replace(self.path, image)
        for part in parts:
            part.unlink()
        with suppress(OSError):
            (self._parts / "unfinished").unlink(missing_ok=True)
            self._parts.rmdir()

    def _replace(self, path: Path, image: io.BytesIO) -> None:
        """Put an image in place of a file in one step, so that no reader sees a part of it."""
        unfinished = self._parts / "unfinished"
        try:
            self._parts.mkdir(exist_ok=True)
            with unfinished.open("wb") as file:
                if self.path.exists():
                    shutil.copymode(self.path, unfinished)
                file.write(image.getbuffer())
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(path)
        except OSError as error:
            with suppress(OSError):
                unfinished.unlink()
            raise RunError(
                f"{self.path} cannot be written ({error.strerror}); the runs stored so far are safe, "
                "so make room and run again"
            ) from None
