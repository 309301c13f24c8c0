"""A list of messages, each with its start time."""

import re
from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import simpy
from pydantic import model_validator

from netsim.network import Network
from netsim.program.builder import ScriptBuilder
from netsim.program.program import NO_LANE, Program, groups_by_slot
from netsim.support.compiled import Records, record_type, records
from netsim.support.csvfile import Columns, read_rows
from netsim.support.errors import InputError, located
from netsim.support.settings import Index, InputPath, Settings, Size, Time
from netsim.support.units import PS_PER_S, SIZE, TIME
from netsim.topology.spec import TopologySpec
from netsim.workload.base import CallCounts, Outcome, Workload, WorkloadSpec
from netsim.workload.delivery import communication_only

MAX_MESSAGES = 5_000_000
MESSAGE_LOG = record_type(job="i4", src="i4", dst="i4", bytes="i8", start_s="f8", end_s="f8", slowdown="f8")
_COLUMNS = Columns(("src", "dst", "size"), ("start",))


class Message(Settings):
    """A message of `size` bytes, which rank `src` sends to rank `dst` at the time `start`."""

    src: Index
    dst: Index
    size: Size
    start: Time = 0


class MessagesSpec(WorkloadSpec):
    """The settings of the `messages` workload: a list of messages, or a CSV file of them."""

    messages: list[Message] | None = None
    path: InputPath | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.messages) == bool(self.path):
            raise InputError("give either `messages`, a list of {src, dst, size, start}, or the `path` of a CSV file")
        return self

    def input_files(self) -> list[Path]:
        return [self.path] if self.path else []

    def prepare(self, topology: TopologySpec, seed: int) -> Workload:
        if self.path:
            with located(f"path: {self.path}"):
                table = read_messages(self.path)
        else:
            table = np.array([(each.src, each.dst, each.size, each.start) for each in self.messages or []])
        highest, ranks = int(table[:, :2].max()), self.ranks_or_all(topology)
        if highest >= ranks:
            raise InputError(
                f"{'path' if self.path else 'messages'}: a message names rank {highest}, but there are only "
                f"{ranks} (0 to {ranks - 1}); renumber them, or use a larger topology or `ranks`"
            )
        ranks = highest + 1 if self.ranks is None and self.placement == "spread" else ranks
        places = self.place(ranks, topology, seed)
        table[:, :2] = places[table[:, :2]]
        return Messages(places if self.ranks else places[: highest + 1], table[np.argsort(table[:, 3], kind="stable")])


def read_messages(path: Path) -> np.ndarray:
    """Read a CSV file into rows of (src, dst, size, start). Raise InputError if it is malformed."""
    return np.array(read_rows(path, _COLUMNS, _message, MAX_MESSAGES, "messages"), np.int64)


def _message(row: dict[str, str]) -> tuple[int, int, int, int]:
    src, dst = _rank(row, "src"), _rank(row, "dst")
    with located("size"):
        size = SIZE.parse(row.get("size", ""))
    with located("start"):
        return src, dst, size, TIME.parse(row.get("start") or 0)


def _rank(row: dict[str, str], column: str) -> int:
    match = re.fullmatch(r"\+?([0-9]{1,9})(\.0+)?", row.get(column, ""))
    if not match:
        raise InputError(f"{column}: {row.get(column, '')!r:.40} is not a rank; write a whole number from 0")
    return int(match[1])


@dataclass
class Messages(Workload):
    """Sends each message at its start time, without waiting for any other message."""

    places: np.ndarray
    table: np.ndarray  # rows of (src, dst, size, start), by start
    channels: np.ndarray | int = 0

    @property
    def rough_bytes(self) -> float:
        return float(self.table[:, 2].sum(dtype=float))

    @property
    def call_counts(self) -> CallCounts:
        return CallCounts(len(self.table), messages=len(self.table))

    def as_program(self) -> Program:
        ranks, rank_of = len(self.places), {place: rank for rank, place in enumerate(self.places.tolist())}
        builders = [ScriptBuilder() for _ in range(ranks)]
        for tag, (src, dst, size, start) in enumerate(self.table.tolist()):
            sender, distance = builders[rank_of[src]], rank_of[dst] - rank_of[src]
            sender.send(
                "send", [sender.compute("wait", (), start, NO_LANE)] if start else (), distance % ranks, size, tag
            )
            builders[rank_of[dst]].receive("receive", (), -distance % ranks, size, tag)
        return Program([builder.build() for builder in builders], np.arange(ranks), *groups_by_slot(ranks, []))

    def run(self, network: Network) -> Generator[simpy.Event, Any, Outcome]:
        env, begin = network.env, int(network.env.now)
        finished, in_flight, busy_time = env.event(), 0, 0
        left, ends = len(self.table), np.zeros(len(self.table), np.int64)

        def arrived(index: int, _: simpy.Event) -> None:
            nonlocal left, in_flight, busy_time
            left, in_flight, ends[index] = left - 1, in_flight - 1, env.now
            if not in_flight:
                busy_time += int(env.now)
            if not left:
                finished.succeed()

        table = np.column_stack([self.table, np.broadcast_to(self.channels, len(self.table))])
        for index, (src, dst, size, start, channel) in enumerate(map(np.ndarray.tolist, table)):
            if begin + start > env.now:
                yield env.timeout(begin + start - env.now)
            if not in_flight:
                busy_time -= int(env.now)  # the end of this busy spell is added on arrival
            in_flight += 1
            network.send(src, dst, size, channel).callbacks.append(partial(arrived, index))
        yield finished
        duration = int(env.now) - begin
        metrics, tables = communication_only(network, duration, busy_time), {"messages": self._log(begin, ends)}
        return Outcome(metrics, network.port_use(), duration, tables=tables)

    def _log(self, begin: int, ends: np.ndarray) -> Records:
        """Return the table of all messages, between ranks."""
        rank_of = np.zeros(self.places.max() + 1, int)
        rank_of[self.places] = np.arange(len(self.places))
        src, dst, size, start = self.table.T
        times = {"start_s": (begin + start) / PS_PER_S, "end_s": ends / PS_PER_S, "slowdown": np.nan}
        return records(len(ends), MESSAGE_LOG, src=rank_of[src], dst=rank_of[dst], bytes=size, **times)
