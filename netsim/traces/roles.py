"""Fills a job from a few recorded ranks, each of which stands for all that have its role."""

from collections.abc import Sequence

import numpy as np

from netsim.program.program import COLLECTIVE, Program, Script, groups_by_slot, name_ranks
from netsim.support.errors import InputError
from netsim.traces.groups import Slots


def copies_filling(members: Sequence[int], ranks: np.ndarray) -> np.ndarray:
    """Return a row for each shifted copy of some ranks, such that the copies hold each of `ranks` once.

    The groups of a device mesh are such copies of each other. Raises InputError if there are none.
    """
    offsets, left, firsts = np.array(members) - min(members), set(ranks.tolist()), []
    for first in ranks.tolist():
        if first in left:
            if not left.issuperset(copy := (first + offsets).tolist()):
                raise InputError(f"copies of {name_ranks(list(members))} do not fill the job")
            left.difference_update(copy)
            firsts.append(first)
    return np.array(firsts)[:, None] + offsets


def role_of_each_rank(roles: Sequence[int], ranks: int) -> np.ndarray:
    """Return, for each rank, the place in `roles` of the rank that it acts like. Raises InputError if there is none."""
    role = np.zeros(ranks, int)
    role[copies_filling(roles, np.arange(ranks))] = np.arange(len(roles))
    return role


def assemble_roles(scripts: dict[int, Script], slots: Slots, notes: list[str], steps: int) -> Program:
    """Make a Program of all ranks from one rank of each role. Raises InputError if their groups do not fill the job."""
    roles = sorted(scripts)
    role = role_of_each_rank(roles, slots.world)
    used = [
        set(scripts[rank].operations["slot"][scripts[rank].operations["kind"] == COLLECTIVE].tolist()) for rank in roles
    ]
    partitions = []
    for (_, members), slot in slots.known.items():
        users = [place for place, own in enumerate(used) if slot in own]
        partitions.append(copies_filling(members, np.flatnonzero(np.isin(role, users))))
    return Program(
        [scripts[rank] for rank in roles], role, *groups_by_slot(slots.world, partitions), steps=steps, notes=notes
    )
