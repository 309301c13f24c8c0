"""GOAL schedules, as LogGOPSim reads them: for each rank, labelled sends, receives and calcs, and their order."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from netsim.errors import InputError, located
from netsim.topology.graph import MAX_ENDPOINTS
from netsim.traces import files as trace_files
from netsim.traces.expand import expanded, host_losses
from netsim.traces.files import whole_number
from netsim.traces.groups import require_recorded_size
from netsim.units import MAX_TIME, SIZE
from netsim.workload.collectives.operation import OPS
from netsim.workload.program import ANY, COMPUTE, NO_LANE, SEND, Program, Script, ScriptBuilder, groups_by_slot

_COMMENT = re.compile(r"//.*|/\*.*?(\*/|$)")
_OPERATION = re.compile(
    r"(?:(\w+)\s*:\s*)?(?:calc\s+(\d+)|(send|recv)\s+(\d+)\s*b?\s+(?:to|from)\s+(-1|\d+))"
    r"(?:\s+tag\s+(-1|\d+)|\s+cpu\s+(\d+)|\s+nic\s+(\d+))*\s*;?"
)
_RANK = re.compile(r"rank\s*(\d+)\s*\{?\s*(.*)")
_UNSIGNED_MINUS_ONE = 2**32 - 1  # how LogGOPSim holds the tag -1, which it allows on a send too
_number = lru_cache(maxsize=4096)(whole_number)  # for speed: sizes, peers and CPUs repeat


def files(path: Path) -> list[Path]:
    return trace_files.matching(path, lambda head: re.search(r"^\s*num_ranks\s+\d", head, re.MULTILINE))


def read(path: Path, ranks: int | None) -> Program:
    path, reader = trace_files.only(files(path), path), _Reader()
    with located(path):
        trace_files.read_lines(path, reader.take)
        if reader.rank is not None or not reader.ranks:
            raise InputError("ends inside a rank's block, or has no num_ranks; it is truncated, or is not GOAL")
        require_recorded_size(ranks, reader.ranks)
    missing = reader.ranks - len(reader.scripts)
    notes = [f"{missing} of its ranks have no block, and do nothing"] * bool(missing)
    notes += ["`nic` numbers ignored: each rank sends through its place's NIC"] * reader.has_nics
    script_of_rank = np.full(reader.ranks, len(reader.scripts))
    script_of_rank[list(reader.scripts)] = np.arange(len(reader.scripts))
    scripts = [*reader.scripts.values(), *[ScriptBuilder().build()] * bool(missing)]
    return Program(scripts, script_of_rank, *groups_by_slot(reader.ranks, []), notes=notes)


class _Reader:
    def __init__(self) -> None:
        self.ranks, self.in_comment, self.has_nics = 0, False, False
        self.rank: int | None = None
        self.scripts: dict[int, Script] = {}

    def take(self, line: str) -> None:
        if self.in_comment or "/" in line:
            line = "/*" * self.in_comment + line
            self.in_comment = any(each[0].startswith("/*") and not each[1] for each in _COMMENT.finditer(line))
            line = _COMMENT.sub(" ", line).strip()
        if self.rank is None:
            line = self._take_between_blocks(line)
        if self.rank is None:
            return
        if "requires" in line and len(words := line.rstrip(";").split()) == 3 and words[1] in self.orders:
            self.orders[words[1]] += words[::2]
        elif operation := _OPERATION.fullmatch(line):
            self._add(self.rank, operation)
        elif line == "}":
            self._close(self.rank)
        elif line not in ("", "{"):
            raise _misplaced(line)

    def _take_between_blocks(self, line: str) -> str:
        """Returns what follows the opening of a block."""
        if self.ranks and (block := _RANK.fullmatch(line)):
            self._open(whole_number(block[1], "the rank", self.ranks - 1))
            return block[2]
        if not self.ranks and line.startswith("num_ranks"):
            self.ranks = whole_number(line.removeprefix("num_ranks").strip(), "num_ranks", MAX_ENDPOINTS)
        elif line:
            raise _misplaced(line)
        return ""

    def _open(self, rank: int) -> None:
        if rank in self.scripts:
            raise InputError(f"rank {rank} has a second block; join the two")
        self.rank, self.builder = rank, ScriptBuilder()
        self.labels: dict[str, int] = {}
        # Pairs of labels, end to end: a tuple for each would keep the garbage collector busy.
        self.orders: dict[str, list[str]] = {"requires": [], "irequires": []}

    def _add(self, rank: int, operation: re.Match[str]) -> None:
        label, calc, verb, size, peer, tag, cpu, nic = operation.groups()
        if nic and nic != "0":
            self.has_nics = True
        if calc:
            lane = _number(cpu, "cpu", 2**15 - 1) if cpu else 0
            index = self.builder.compute("calc", (), 1000 * whole_number(calc, "calc", MAX_TIME // 1000), lane)
        else:
            is_receive, distance = verb == "recv", ANY
            if peer != "-1" or not is_receive:
                distance = (_number(peer, "the peer", self.ranks - 1) - rank) % self.ranks
            if tag == "-1":
                number = ANY if is_receive else _UNSIGNED_MINUS_ONE
            else:
                number = whole_number(tag, "tag", 2**62) if tag else 0
            add = self.builder.receive if is_receive else self.builder.send
            index = add(verb, (), distance, _number(size, "the size", SIZE.largest), number)
        if label and self.labels.setdefault(label, index) != index:
            raise InputError(f"the label {label} is used twice in rank {self.rank}; rename one")

    def _close(self, rank: int) -> None:
        try:
            ends, starts = (
                np.fromiter(map(self.labels.__getitem__, each), int).reshape(-1, 2) for each in self.orders.values()
            )
        except KeyError as error:
            raise InputError(f"rank {rank} orders the label {error.args[0]}, but does not define it; add it") from None
        # An operation's start is a step of no time, which takes over all that the operation waits for.
        start_of, started = np.arange(len(self.builder)), np.unique(starts[:, 1])
        start_of[started] = [self.builder.compute("start", (), 0, NO_LANE) for _ in started]
        ends[:, 0] = start_of[ends[:, 0]]
        pairs: Any = np.concatenate([ends, start_of[starts], np.column_stack([started, start_of[started]])])
        self.scripts[rank], self.rank = self.builder.build(more_needs=pairs), None


def _misplaced(line: str) -> InputError:
    return InputError(f"{line!r:.60} is not a GOAL statement that can stand here; correct it")


def write(program: Program, path: Path) -> list[str]:
    program, losses = expanded(program, OPS)
    losses += host_losses(program)
    with path.open("w", encoding="utf-8") as file:
        file.write(f"num_ranks {program.ranks}\n")
        for rank in range(program.ranks):
            file.write(f"\nrank {rank} {{\n")
            file.writelines(_statements(program, rank))
            file.write("}\n")
    return losses + ["compute times are rounded to nanoseconds"] * any(
        (script.operations["duration"] % 1000).any() for script in program.scripts
    )


def _statements(program: Program, rank: int) -> Iterator[str]:
    script = program.script(rank)
    spare_cpu = int(script.operations["lane"].max(initial=0))
    columns = script.operations[["kind", "duration", "lane", "bytes", "peer", "tag"]].tolist()
    for label, (kind, duration, lane, size, distance, tag) in enumerate(columns, start=1):
        if kind == COMPUTE:
            # Compute that waits for no other gets a CPU of its own.
            spare_cpu = min(spare_cpu + (lane == NO_LANE and duration > 0), 2**15 - 1)
            cpu = lane if lane != NO_LANE else spare_cpu * (duration > 0)
            yield f"l{label}: calc {round(duration / 1000)}{f' cpu {cpu}' * bool(cpu)}\n"
        else:
            verb, peer = "send {}b to" if kind == SEND else "recv {}b from", (rank + distance) % program.ranks
            yield f"l{label}: {verb.format(size)} {-1 if distance == ANY else peer} tag {-1 if tag == ANY else tag}\n"
    for need, index in script.dependencies():
        yield f"l{index + 1} requires l{need + 1}\n"
