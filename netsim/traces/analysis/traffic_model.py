"""The traffic model that `netsim fit` writes, and its Program at any number of ranks and any batch size."""

import math
import re
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, PlainValidator

from netsim.collectives.operation import OPS
from netsim.program.breakdown import DIMENSIONS
from netsim.program.builder import Line, ScriptBuilder
from netsim.program.program import END_OF_STEP, OTHER, Program, Script, evenly_spaced_groups, groups_by_slot
from netsim.support.errors import InputError
from netsim.support.settings import Count, Index, Settings, one_of
from netsim.support.units import MAX_TIME, SIZE, TIME, Dimension

FORMAT = "netsim traffic model"
FORMAT_VERSION = 2
_MOST_STEPS = 100  # that are played, for the calls that come only every few
_ROUNDING = 0.005  # so that a third may be written 0.333
_FACTOR = re.compile(r"\s*([*/])\s*(ranks|batch)\b")


class Law(NamedTuple):
    """A Law is a coefficient times powers of the rank count and the batch size, as in `4KiB * batch / ranks`."""

    coefficient: float
    ranks: int = 0
    batch: int = 0

    def at(self, ranks: int, batch: int) -> float:
        """Return the law's value at this rank count and batch size."""
        return self.coefficient * float(ranks) ** self.ranks * float(batch) ** self.batch

    def text(self, coefficient: str) -> str:
        """Write the law as in a model's file, given its coefficient as text."""
        powers = sorted([(self.ranks, "ranks"), (self.batch, "batch")], reverse=True)
        return coefficient + "".join(f" {'*' if power > 0 else '/'} {name}" * abs(power) for power, name in powers)


def _law(dimension: Dimension | None) -> PlainValidator:
    """Return a validator for a law whose coefficient has this dimension, or is a plain number."""

    def validate(given: object) -> Law:
        factors, rest = _FACTOR.findall(str(given)), _FACTOR.sub("", str(given))
        if len(factors) > 6 or not (dimension or re.fullmatch(r"\s*-?\d{1,9}(\.\d+)?\s*", rest)):
            raise InputError(f"{given!r:.60} is not a law; write it like 0.5 * ranks")
        powers = (sum(1 if sign == "*" else -1 for sign, name in factors if name == key) for key in ("ranks", "batch"))
        return Law(dimension.parse(rest) if dimension else float(rest), *powers)

    return PlainValidator(validate)


class Phase(Settings):
    """A Phase is compute, and then a call or a wait for earlier calls, which are numbered from 0.

    Where work forks into streams, a phase is a compute or a call, and says how far back those are that it is `after`.
    """

    compute: Annotated[Law, _law(TIME)] = Law(0)
    op: Annotated[str, one_of([*OPS, "send", "recv"])] | None = None
    size: Annotated[Law, _law(SIZE)] = Law(0)
    group: Annotated[Law, _law(None)] = Law(1, ranks=1)
    stride: Annotated[Law, _law(None)] = Law(1)
    peer: Annotated[Law, _law(None)] = Law(0)  # its distance
    root: Index = 0
    tag: Index = 0
    wait: list[Index] = Field(default_factory=list)
    role: Annotated[str, one_of([*DIMENSIONS, OTHER])] = OTHER
    every: Count = 1  # steps
    after: list[Count] | None = None
    stream: Annotated[Index, Field(lt=2**15)] = 0


class TrafficModel(Settings):
    """A TrafficModel gives the phases of one step for each stage of a job, as laws of its size."""

    format: Annotated[str, one_of([FORMAT])]
    format_version: Annotated[int, Field(le=FORMAT_VERSION)]
    batch: Count = 1
    stage_stride: Count | None = None  # the ranks in a stage's block, if the stages come round again
    fitted_to: list[dict[str, float]] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    stages: Annotated[list[list[Phase]], Field(min_length=1)]  # equal blocks of consecutive ranks

    def program(self, ranks: int, batch: int) -> Program:
        """Return as many steps as it takes for the calls to repeat. Raises InputError if the ranks do not fit."""
        if ranks % (least := len(self.stages) * (self.stage_stride or 1)):
            raise InputError(f"ranks: the model's {len(self.stages)} stages need a multiple of {least}, not {ranks}")
        phases = [phase for stage in self.stages for phase in stage]
        period = math.lcm(*(phase.every for phase in phases))
        writer = _Writer(ranks, batch, min(period, _MOST_STEPS))
        scripts = [(writer.graph if own and own[0].after is not None else writer.line)(own) for own in self.stages]
        cut = [f"the model's calls repeat after {period:,} steps, of which {writer.steps} are played"]
        roles = tuple(role for *_, role in writer.slots)
        return Program(
            scripts,
            np.arange(ranks) // (self.stage_stride or ranks // len(scripts)) % len(scripts),
            *groups_by_slot(ranks, [evenly_spaced_groups(ranks, size, stride) for size, stride, _ in writer.slots]),
            steps=writer.steps,
            notes=self.warnings + cut * (period > writer.steps),
            slot_dimensions=roles if set(roles) - {OTHER} else (),
            message_dimension=next((phase.role for phase in phases if phase.op in ("send", "recv")), OTHER),
        )


class _Writer:
    """This writes the stages' scripts, and gives each new kind of group (its size, stride and role) a slot."""

    def __init__(self, ranks: int, batch: int, steps: int) -> None:
        self.ranks, self.batch, self.steps = ranks, batch, steps
        self.slots: dict[tuple[int, int, str], int] = {}

    def line(self, phases: list[Phase]) -> Script:
        """Return the script of phases that follow each other."""
        line = Line()
        for step in range(1, self.steps + 1):
            calls: list[int | None] = []
            for phase in phases:
                if phase.after is not None:
                    raise InputError("path: give `after` for all phases of a stage, or for none")
                line.compute(self._duration(phase))
                if phase.op and step % phase.every:
                    calls.append(None)
                elif phase.op in ("send", "recv"):
                    calls.append(line.message(phase.op, self._peer(phase), self._size(phase), phase.tag))
                elif phase.op:
                    calls.append(line.collective(phase.op, self._size(phase), *self._root_and_slot(phase)))
                if max(phase.wait, default=-1) >= len(calls):
                    raise InputError(f"path: a phase waits for call {max(phase.wait)}, which comes later; correct it")
                line.wait_for(call for number in phase.wait if (call := calls[number]) is not None)
            if self.steps > 1:
                line.compute(0, END_OF_STEP)
        return line.builder.build()

    def graph(self, phases: list[Phase]) -> Script:
        """Return the script of phases that say what they come after. A step begins when the last has ended."""
        builder, start = ScriptBuilder(), list[int]()
        for step in range(1, self.steps + 1):
            first = len(builder)
            for phase in phases:
                if phase.after is None or phase.wait or (phase.op and phase.compute.coefficient):
                    raise InputError("path: in a stage that uses `after`, each phase has it, with `compute` or `op`")
                if max(phase.after, default=0) > len(builder) - first:
                    raise InputError(f"path: a phase comes after one {max(phase.after)} back, and there is none")
                after = [len(builder) - back for back in phase.after] or start
                if not phase.op or step % phase.every:
                    builder.compute("compute", after, self._duration(phase), phase.stream)
                elif phase.op in ("send", "recv"):
                    add = builder.send if phase.op == "send" else builder.receive
                    add(phase.op, after, self._peer(phase), self._size(phase), phase.tag)
                else:
                    root, slot = self._root_and_slot(phase)
                    builder.collective(phase.op, after, phase.op, self._size(phase), root, slot=slot)
            if self.steps > 1:
                start = [builder.compute(END_OF_STEP, range(first, len(builder)), 0)]
        return builder.build()

    def _duration(self, phase: Phase) -> int:
        return min(round(phase.compute.at(self.ranks, self.batch)), MAX_TIME)

    def _size(self, phase: Phase) -> int:
        return min(round(phase.size.at(self.ranks, self.batch)), SIZE.largest)

    def _peer(self, phase: Phase) -> int:
        return self._whole(phase.peer) % self.ranks

    def _root_and_slot(self, phase: Phase) -> tuple[int, int]:
        members, stride = self._whole(phase.group), self._whole(phase.stride)
        if min(members, stride) < 1 or self.ranks % (members * stride):
            raise InputError(f"ranks: groups of {members}, {stride} apart, do not fill {self.ranks}; use a multiple")
        return phase.root % members, self.slots.setdefault((members, stride, phase.role), len(self.slots))

    def _whole(self, law: Law) -> int:
        value = law.at(self.ranks, self.batch)
        if abs(value - round(value)) > _ROUNDING * abs(value):
            raise InputError(
                f"ranks: with {self.ranks}, a group or a peer of the model is not a whole number; use a multiple"
            )
        return round(value)
