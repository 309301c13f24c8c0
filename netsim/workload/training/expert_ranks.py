"""Merges the layers of an expert group's ranks, which under `expert_skew` differ only in their times and sizes.

Their script can then be written once, and each rank gets a copy with its own numbers. In a merged layer, a step that
differs between the ranks is a `TimesByRank` or an `ExchangesByRank`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from netsim.models.layers import Exchange, Layer, Overlap


@dataclass(frozen=True, eq=False)
class TimesByRank:
    """The picoseconds of one compute on each expert rank."""

    by_rank: np.ndarray


def time_of(compute: float | TimesByRank) -> Any:
    """Return a compute's picoseconds: one number, or one for each rank."""
    return compute.by_rank if isinstance(compute, TimesByRank) else compute


@dataclass(frozen=True, eq=False)
class ExchangesByRank:
    """One collective, as each expert rank makes it."""

    group: str
    by_rank: tuple[Exchange, ...]


def merge_expert_ranks(by_rank: list[list[Layer]]) -> list[Layer]:
    """Merge each expert rank's layers into one list. Its memory is that of the rank that needs the most."""

    @cache  # so that equal steps are one object, and their repeats can be counted
    def step(*own: Any) -> Any:
        if all(each == own[0] for each in own):
            return own[0]
        if isinstance(own[0], Exchange):
            return ExchangesByRank(own[0].group, own)
        if isinstance(own[0], Overlap):
            return Overlap(tuple(steps(each.exchanges for each in own)), step(*(each.compute for each in own)))
        return TimesByRank(np.array(own))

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
