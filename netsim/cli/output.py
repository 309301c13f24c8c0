"""Printing and file writing, shared by the commands."""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from netsim.support.errors import InputError
from netsim.support.progress import task

YAML_SUFFIXES = (".yaml", ".yml")
_PIPE_WIDTH = 240
PlotFormat = Annotated[str, typer.Option("--format", help="Of the plots: png, svg or pdf.")]


def print_table(table: Any) -> None:
    """Print a Rich table, at the terminal's width or, into a pipe, at a generous one."""
    from rich.console import Console

    Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH).print(table)


def print_json(value: Any) -> None:
    """Print a value as strict JSON."""
    print(json.dumps(value, indent=2, allow_nan=False))


def remark(text: str) -> None:
    """Print a line to standard error, so that it stays out of piped results."""
    print(text, file=sys.stderr)


@contextmanager
def working(label: str | None = None) -> Iterator[None]:
    """Show the progress of whatever lasts within a block. A `label` covers the parts that do not report any."""
    from netsim.experiment.execution.progress import progress_shown

    with progress_shown(), task(label) if label else nullcontext():
        yield


def prepare_replays() -> None:
    """Compile the `flow` engine if need be, and say so, so that a command's first replay is not a silent wait."""
    from netsim.experiment.execution.compiling import compile_once

    compile_once("flow", remark)


def require_replaceable(path: Path, mark: str) -> None:
    """Raise InputError unless a YAML file is new, or holds the mark of this command's own earlier output."""
    require_suffix(path, YAML_SUFFIXES)
    if path.is_file() and mark.encode() not in path.read_bytes():
        raise InputError(f"{path} exists already, and this command did not write it; remove it, or name another")


def require_suffix(path: Path, suffixes: tuple[str, ...]) -> None:
    """Raise InputError unless a path has one of these suffixes, so that a slip does not overwrite an input."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the output's name must end in {suffixes[0]}; name another file")


def write_file(path: Path, text: str, suffixes: tuple[str, ...]) -> None:
    """Write a text file whole or not at all. Raises InputError if its suffix is wrong or it cannot be written."""
    require_suffix(path, suffixes)
    unfinished = path.with_name(f".{path.name}.unfinished")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished.write_text(text, encoding="utf-8")
        if path.exists():
            shutil.copymode(path, unfinished)
        unfinished.replace(path)
    except OSError as error:
        with suppress(OSError):
            unfinished.unlink()
        raise InputError(f"{path} cannot be written ({error.strerror}); name another file") from None
