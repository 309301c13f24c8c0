"""Writes a GPU's sequence of steps as a script, with as few operations as possible.

Under `expert_skew` the ranks of an expert group take the same steps, with other times and sizes. Their script is
written once, from `merged` layers, and each rank gets a copy with its own numbers.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from netsim.models.layers import Exchange, Layer, Overlap, Step
from netsim.program.builder import ScriptBuilder
from netsim.program.program import Script


@dataclass(frozen=True)
class OperationOptions:
    """These are the same for all GPUs of a step."""

    group_sizes: dict[str, int]  # in slot order
    in_node_groups: frozenset[str]  # on one node's `scale_up`, so their collectives are timed once and not sent
    slowdown: float  # factor on all compute time
    # The shares of each uneven all-to-all, numbered from 1 as the scripts are written.
    splits: dict[tuple[float, ...], int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class _Times:
    """The picoseconds of one compute on each expert rank."""

    by_rank: np.ndarray


def _time_of(compute: float | _Times) -> Any:
    return compute.by_rank if isinstance(compute, _Times) else compute


@dataclass(frozen=True, eq=False)
class _Exchanges:
    """One collective, as each expert rank makes it."""

    group: str
    by_rank: tuple[Exchange, ...]


def merged(by_rank: list[list[Layer]]) -> list[Layer]:
    """Merge each expert rank's layers into one list. Its memory is that of the rank that needs the most."""

    @cache  # so that equal steps are one object, and their repeats can be counted
    def step(*own: Any) -> Any:
        if all(each == own[0] for each in own):
            return own[0]
        if isinstance(own[0], Exchange):
            return _Exchanges(own[0].group, own)
        if isinstance(own[0], Overlap):
            return Overlap(tuple(steps(each.exchanges for each in own)), step(*(each.compute for each in own)))
        return _Times(np.array(own))

    def steps(own: Iterable[Any]) -> list[Any]:
        return [step(*alike) for alike in zip(*own, strict=True)]

    def layer(own: tuple[Layer, ...]) -> Layer:
        return replace(
            own[0],
            forward=steps(each.forward for each in own),
            backward=steps(each.backward for each in own),
            weight_gradients=step(*(each.weight_gradients for each in own)),
            activation_bytes=max(each.activation_bytes for each in own),
        )

    distinct = {id(own[0]): own for own in zip(*by_rank, strict=True)}
    made = {key: layer(own) for key, own in distinct.items()}
    return [made[id(each)] for each in by_rank[0]]


class OperationWriter:
    """Writes operations. Between two waits it merges all compute, and the repeats of each in-node collective."""

    def __init__(self, options: OperationOptions) -> None:
        self.options, self.builder = options, ScriptBuilder()
        self.name = ""  # of the operations to come
        self._slots = {group: slot for slot, group in enumerate(options.group_sizes)}
        self._tail: list[int] = []
        self._compute, self._in_node = 0.0, Counter[Any]()
        self._overlaps = Counter[Overlap]()
        self._by_rank: dict[str, dict[int, Any]] = {"duration": {}, "bytes": {}, "tag": {}}  # by field and operation
        self._numbers_of = cache(self._sizes_and_splits)

    @property
    def tail(self) -> list[int]:
        """The operations that the GPU's next work waits for. Reading this writes out all pending work."""
        tail = self._in_turn(self._in_node, self._computing(self._compute, self._tail))
        for overlap, count in self._overlaps.items():
            exchanges = Counter(overlap.exchanges * count)
            tail = self._computing(_time_of(overlap.compute) * count, tail) + self._in_turn(exchanges, tail)
        self._tail, self._compute = tail, 0.0
        self._in_node.clear()
        self._overlaps.clear()
        return tail

    def continue_after(self, operations: list[int]) -> None:
        """Make the next work wait for these operations alone. Read `tail` first, so that no work is pending."""
        self._tail = operations

    def add(self, step: Step) -> None:
        """Add a step, which follows the one before."""
        if isinstance(step, Overlap):
            self._add_overlap(step)
        elif not isinstance(step, (Exchange, _Exchanges)):
            self._compute += _time_of(step)
        elif step.group in self.options.in_node_groups:
            self._in_node[step] += 1
        elif self.options.group_sizes[step.group] > 1:
            self.continue_after([self.collective(step, self.tail)])

    def _add_overlap(self, step: Overlap) -> None:
        exchanges = [each for each in step.exchanges if self.options.group_sizes[each.group] > 1]
        if not exchanges:
            self._compute += _time_of(step.compute)
        elif all(each.group in self.options.in_node_groups for each in exchanges):
            self._overlaps[Overlap(tuple(exchanges), step.compute)] += 1
        else:
            tail = self.tail
            self.continue_after(
                self._computing(_time_of(step.compute), tail) + [self.collective(each, tail) for each in exchanges]
            )

    def collective(self, step: Exchange | _Exchanges, after: list[int], repeats: int = 0) -> int:
        """Write a collective that waits for some operations, and return its index."""
        if isinstance(step, _Exchanges):
            index = self.collective(step.by_rank[0], after, repeats)
            self._by_rank["bytes"][index], self._by_rank["tag"][index] = self._numbers_of(step)
            return index
        name, slot = f"{step.op} x{repeats}" if repeats else step.op, self._slots[step.group]
        return self.builder.collective(
            name, after, step.op, step.size, slot=slot, tag=self._split(step), repeats=repeats
        )

    def _split(self, step: Exchange) -> int:
        splits = self.options.splits
        return splits.setdefault(step.shares, len(splits) + 1) * (-1 if step.is_return else 1) if step.shares else 0

    def _sizes_and_splits(self, step: _Exchanges) -> tuple[list[int], list[int]]:
        return [each.size for each in step.by_rank], list(map(self._split, step.by_rank))

    def _computing(self, duration: Any, after: list[int]) -> list[int]:
        if isinstance(duration, np.ndarray):
            self._by_rank["duration"][len(self.builder)] = np.minimum(np.rint(duration * self.options.slowdown), 2**62)
            return [self.builder.compute(self.name, after, 0)]
        if not duration:
            return after
        return [self.builder.compute(self.name, after, min(round(duration * self.options.slowdown), 2**62))]

    def scripts(self, expert_ranks: int) -> list[Script]:
        """Return what has been written, with the numbers of each expert rank."""
        script = self.builder.build()
        operations = np.tile(script.operations, (expert_ranks, 1))
        for name, numbers in self._by_rank.items():
            if numbers:
                operations[name][:, list(numbers)] = np.array(list(numbers.values())).T
        return [replace(script, operations=own) for own in operations]

    def _in_turn(self, in_node: Counter[Exchange], after: list[int]) -> list[int]:
        for step, repeats in in_node.items():
            after = [self.collective(step, after, repeats)]
        return after
