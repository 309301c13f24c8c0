"""Where a workload's ranks run."""

from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator

from netsim.support.arithmetic import ceil_div
from netsim.support.errors import InputError, NoRoom
from netsim.support.seeds import generator, shuffled
from netsim.support.settings import choose, is_index

PLACEMENTS = ("packed", "spread", "random", "random_nodes", "domains", "fragments")
_WHOLE_NODES, _FRAGMENTS = ("random_nodes", "fragments"), 4


def _checked(given: Any) -> str | list[int]:
    if not isinstance(given, list):
        return choose(given, PLACEMENTS)
    if not all(map(is_index, given)) or len(set(given)) != len(given):
        raise InputError("a list must hold a different endpoint number, from 0, for each rank")
    return list(map(int, given))


Placement = Annotated[Any, PlainValidator(_checked)]


def choose_places(placement: str, ranks: int, free: np.ndarray, per_node: int, together: int, seed: int) -> np.ndarray:
    """Return the place of each rank. `free` lists at least `ranks` free places, in order.

    `random_nodes`, `domains` and `fragments` keep every `together` consecutive ranks on one node, or raise InputError.
    """
    if placement == "packed":
        return free[:ranks]
    if placement == "spread":
        return free[np.arange(ranks) * len(free) // ranks]
    if placement == "random":
        return free[shuffled(len(free), seed, "placement")[:ranks]]
    nodes = np.split(free, np.flatnonzero(np.diff(free // per_node)) + 1)
    if placement in _WHOLE_NODES:
        nodes = [node for node in nodes if len(node) == per_node]
        needed = ceil_div(ranks, per_node // together * together)
        chosen = (
            shuffled(len(nodes), seed, "placement")
            if placement == "random_nodes"
            else _in_runs(needed, len(nodes), seed)
        )
        nodes = [nodes[index] for index in chosen]
    usable = np.concatenate([free[:0], *(node[: len(node) // together * together] for node in nodes)])
    if len(usable) < ranks:
        how = f"in groups of {together} that each lie on one node" if together > 1 else "on whole nodes"
        if placement in _WHOLE_NODES:
            raise NoRoom(
                f"placement: `{placement}` gives each job whole nodes, and the {len(nodes):,} that are free have room "
                f"for {len(usable):,} ranks, not {ranks:,}; use a larger topology, or `domains` or `packed`"
            )
        raise NoRoom(
            f"placement: there is room for {len(usable):,} ranks {how}, not {ranks:,}; "
            "lower `ranks`, use a larger topology, or use `packed`"
        )
    return usable[:ranks]


def _in_runs(needed: int, free: int, seed: int) -> np.ndarray:
    """Choose some of the free nodes, in a few unbroken runs of random lengths, as a scheduler finds them."""
    if (runs := min(_FRAGMENTS, needed, free - needed + 1)) < 1:
        return np.arange(free)
    rng = generator(seed, "placement")
    starts = np.sort(rng.choice(np.arange(1, needed), runs - 1, replace=False))
    skipped = np.sort(rng.choice(free - needed + 1, runs, replace=False))  # the nodes left out before each run
    return np.arange(needed) + skipped[np.searchsorted(starts, np.arange(needed), "right")]


def idle_gpu_notes(placements: list[Placement], places: np.ndarray, per_node: int) -> list[str]:
    """Return a note if a placement by node left GPUs idle in a node, and went on to another node."""
    by_node = [each for each in placements if each in ("domains", *_WHOLE_NODES)]
    nodes, used = np.unique(np.unique(places) // per_node, return_counts=True)
    if not by_node or not (used[nodes != places[-1] // per_node] < per_node).any():
        return []
    return [
        f"`placement: {by_node[0]}` leaves {per_node * len(used) - used.sum():,} of the {per_node * len(used):,} GPUs "
        "in the nodes that it takes idle"
    ]
