"""Progress on standard error: bars on a terminal, an occasional line in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any

from netsim.support.progress import Task, announced_to, listed_in, say

_SHOWN_AFTER_S = 1
_LOG_INTERVAL_S = 5
_BAR_WIDTH = 20
_is_shown = ContextVar("is_shown", default=False)


@contextmanager
def progress_shown(quiet: bool = False) -> Iterator[None]:
    """Show the tasks that last within a block, unless it is `quiet`. Within another such block, that one shows them."""
    if quiet or _is_shown.get():
        with announced_to(lambda _: None) if quiet else nullcontext():
            yield
        return
    from rich.console import Console

    tasks: list[Task] = []
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    token = _is_shown.set(True)
    try:
        with listed_in(tasks), _bars(tasks, console) if console.is_interactive or console.is_jupyter else _log(tasks):
            yield
    finally:
        _is_shown.reset(token)


def _lasting(tasks: list[Task]) -> list[tuple[str, float, str]]:
    """Return the label, the share done and the standing of each task that is old enough to show.

    Only the outermost task that knows its share says how much time is left.
    """
    now, lines, has_time_left = time.monotonic(), [], False
    for each in tasks.copy():
        if (elapsed := now - each.started) >= _SHOWN_AFTER_S:
            share = each.share()
            words = f"{int(share * 100)}%" if has_time_left and share else standing(share, elapsed)
            lines.append((each.label, share, words))
            has_time_left |= 0 < share < 1
    return lines


def _bars(tasks: list[Task], console: Any) -> Any:
    """Return a display with a bar for each task. Without a share, a bar only pulses."""
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def table() -> Table:
        rows = Table.grid(padding=(0, 1))
        for label, share, words in _lasting(tasks):
            bar = ProgressBar(1, share, _BAR_WIDTH, pulse=not share)
            rows.add_row(Text(label, no_wrap=True, overflow="ellipsis"), bar, words)
        return rows

    # Rich would bring standard output to this console too, even from a pipe.
    return Live(console=console, get_renderable=table, transient=True, redirect_stdout=sys.stdout.isatty())


@contextmanager
def _log(tasks: list[Task]) -> Iterator[None]:
    """Print one line for all tasks, from time to time."""
    is_over = threading.Event()

    def write() -> None:
        with suppress(OSError):  # a log that cannot be written is no reason to stop the work
            while not is_over.wait(_LOG_INTERVAL_S):
                if parts := [f"{label}, {words}" for label, _, words in _lasting(tasks)]:
                    say("; ".join(parts))

    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    try:
        yield
    finally:
        is_over.set()
        writer.join()


def standing(share: float, elapsed: float) -> str:
    """Say how far a task has come, and how long the rest takes at the same pace.

    >>> standing(0.25, 30), standing(0, 30)
    ('25%, about 1 min 30 s left', '30 s so far')
    """
    if not 0 < share < 1:
        return f"{duration(elapsed)} so far"
    return f"{int(share * 100)}%, about {duration(elapsed * (1 - share) / share)} left"


def duration(seconds: float) -> str:
    """Return a running time in words, as in "2 min 5 s"."""
    minutes, seconds = divmod(max(round(seconds), 1), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours:,} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


class SweepProgress:
    """A SweepProgress keeps a task up to date with how far an experiment's runs have come."""

    def __init__(self, task: Task, runs: int, on_progress: Callable[[float], None] = lambda _: None) -> None:
        self._task, self._runs, self._finished, self._on_progress = task, runs, 0, on_progress
        self._under_way: dict[str, float] = {}
        self._update()

    def advance(self, run_id: str, share: float) -> None:
        """Note what share of a run is done."""
        if not (self._under_way or self._finished):
            self._task.started = time.monotonic()  # building the first network and compiling would distort the pace
        self._under_way[run_id] = share
        self._update()

    def finish(self, run_id: str) -> None:
        """Count a run as finished."""
        self._under_way.pop(run_id, None)
        self._finished += 1
        self._update()

    def _update(self) -> None:
        self._task.label = f"{self._finished}/{self._runs} runs"
        self._task.advance((self._finished + sum(self._under_way.values())) / max(self._runs, 1))
        self._on_progress(self._task.share())
