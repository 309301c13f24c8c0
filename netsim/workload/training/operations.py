"""Writes a GPU's sequence of steps as a script, with as few operations as possible."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from netsim.models.layers import Exchange, Overlap, Step
from netsim.program.builder import ScriptBuilder
from netsim.program.program import Script
from netsim.workload.training.expert_ranks import ExchangesByRank, time_of


@dataclass(frozen=True)
class OperationOptions:
    """These are the same for all GPUs of a step."""

    group_sizes: dict[str, int]  # in slot order
    in_node_groups: frozenset[str]  # on one node's `scale_up`, so their collectives are timed once and not sent
    slowdown: float  # factor on all compute time
    # The shares of each uneven all-to-all, numbered from 1 as the scripts are written.
    splits: dict[tuple[float, ...], int] = field(default_factory=dict)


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
            tail = self._computing(time_of(overlap.compute) * count, tail) + self._in_turn(exchanges, tail)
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
        elif not isinstance(step, (Exchange, ExchangesByRank)):
            self._compute += time_of(step)
        elif step.group in self.options.in_node_groups:
            self._in_node[step] += 1
        elif self.options.group_sizes[step.group] > 1:
            self.continue_after([self.collective(step, self.tail)])

    def _add_overlap(self, step: Overlap) -> None:
        exchanges = [each for each in step.exchanges if self.options.group_sizes[each.group] > 1]
        if not exchanges:
            self._compute += time_of(step.compute)
        elif all(each.group in self.options.in_node_groups for each in exchanges):
            self._overlaps[Overlap(tuple(exchanges), step.compute)] += 1
        else:
            tail = self.tail
            self.continue_after(
                self._computing(time_of(step.compute), tail) + [self.collective(each, tail) for each in exchanges]
            )

    def collective(self, step: Exchange | ExchangesByRank, after: list[int], repeats: int = 0) -> int:
        """Write a collective that waits for some operations, and return its index."""
        if isinstance(step, ExchangesByRank):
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

    def _sizes_and_splits(self, step: ExchangesByRank) -> tuple[list[int], list[int]]:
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
