"""The kind of parallelism that each group serves, as a trace says or else as its calls suggest."""

import itertools

import numpy as np

from netsim.collectives.operation import OPS
from netsim.program.program import COLLECTIVE, COMPUTE, NO_GROUP, OTHER, Program, Script

_MANY = 4  # calls in a step, or in a row


def role_of(program: Program, slot: int, rank: int) -> str:
    """Return the role of the group that a rank has in a slot."""
    role = _own_role(program, slot, rank)
    if role != "tensor" or (program.slot_dimensions and program.slot_dimensions[slot] == role):
        return role
    # A rank has one tensor group, whose members are the closest.
    closer = (
        other
        for other in np.flatnonzero(program.membership[:, rank] != NO_GROUP).tolist()
        if 0 < _gap(program, other, rank) < _gap(program, slot, rank)
    )
    return "data" if any(_own_role(program, other, rank) == "tensor" for other in closer) else role


def _gap(program: Program, slot: int, rank: int) -> float:
    members = program.groups[program.membership[slot, rank]]
    return np.ptp(members) / max(len(members) - 1, 1)


def _own_role(program: Program, slot: int, rank: int) -> str:
    if program.slot_dimensions and program.slot_dimensions[slot] != OTHER:
        return program.slot_dimensions[slot]
    script, steps = program.script(rank), program.steps or 1
    calls = script.calls(slot)
    counts = calls["repeats"].clip(1)
    sizes = calls["bytes"] * counts.astype(float)
    if 2 * sizes[calls["op"] == OPS.index("all_to_all")].sum() > sizes.sum():
        return "expert"
    # Logging and the like add calls of a few bytes to any group.
    matters = calls["bytes"] * 1000.0 >= calls["bytes"].max(initial=0)
    _, size_of_call = np.unique(calls["bytes"][matters], return_inverse=True)
    by_size = np.bincount(size_of_call, counts[matters], 1)
    is_whole_job = len(program.groups[program.membership[slot, rank]]) == program.ranks
    if is_whole_job or len(by_size) > 3 or by_size.max() < _MANY * steps:
        return "data"
    is_sharded = _gathers_weights([OPS[op] for op in calls["op"][matters]], steps)
    return "data" if is_sharded or _runs_beside_compute(script, slot) else "tensor"


def _gathers_weights(ops: list[str], steps: int) -> bool:
    """FSDP's forward pass gathers layer after layer. Sequence parallelism scatters between its gathers."""
    if "reduce_scatter" not in ops:
        return False
    longest = max((len(list(run)) for op, run in itertools.groupby(ops) if op == "all_gather"), default=0)
    return longest >= _MANY or longest > max(ops.count("all_gather") / steps / 3, 1)


def _runs_beside_compute(script: Script, slot: int) -> bool:
    """DDP's all-reduces are waited for only after the backward pass, and a tensor group's at once."""
    operations = script.operations
    is_own = (operations["kind"] == COLLECTIVE) & (operations["slot"] == slot)
    is_own &= operations["op"] == OPS.index("all_reduce")
    computes = np.cumsum((operations["kind"] == COMPUTE) & (operations["duration"] > 0) & script.hides_communication)
    beside = 0
    for index in np.flatnonzero(is_own).tolist():
        waiting = min((each for each in script.dependents[index] if not is_own[each]), default=len(script))
        beside += computes[waiting - 1] > computes[index] + 1
    return 2 * beside > max(is_own.sum(), 1)
