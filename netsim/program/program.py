"""A Program: for each rank, a dependency graph of compute, sends, receives and collectives.

Ranks that do the same thing share one Script. So a script names a peer by its distance from the rank, and a group by a
slot. A slot is a row of `membership`, which gives each rank's group.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from netsim.collectives.operation import OPS, Collective, Layout, Unevenness
from netsim.support.compiled import Record, Records, record_type
from netsim.support.errors import require_at_most
from netsim.support.units import MAX_TIME

COMPUTE, SEND, RECEIVE, COLLECTIVE = range(4)  # the kinds of operation, as trace files store them
NO_GROUP = NO_LANE = -1
OTHER = "other"
END_OF_STEP = "end of step"  # the name of the compute with which a capture marks the end of a training step
ANY = -(2**31)  # as the peer or tag of a receive
MAX_OPERATIONS = 50_000_000  # the most in all scripts together, and over all ranks in the Python player
MAX_PLAYED = 2_000_000_000  # the most operations over all ranks

# Trace files store these fields, and the codes of their kinds (docs/traces.md).
OPERATION = record_type(
    duration="i8",  # of compute, in picoseconds
    bytes="i8",  # of a message, or of a collective as nccl-tests defines it
    tag="i8",  # of a message; for an uneven all-to-all, 1 + its index in `splits`, negated if it runs in reverse
    peer="i4",  # (the other rank - this rank) mod ranks; for a collective, the root's position in the group
    slot="i4",  # of a collective, its row of `membership`
    name="i4",  # an index into the script's `names`
    repeats="i4",  # if not 0, this many collectives within one node, which take a precomputed time
    lane="i2",  # compute in one lane runs one operation at a time; a message in a lane waits for its turn there
    kind="i1",
    op="i1",  # a collective's index in OPS
)


@dataclass(frozen=True, eq=False)
class Script:
    """A Script lists a rank's operations and their dependencies.

    Operation i waits for `needs[first_need[i]:first_need[i + 1]]`. A group's collectives pair up in the order listed.
    """

    operations: Records
    first_need: np.ndarray
    needs: np.ndarray
    names: list[str]
    host_lanes: frozenset[int] = frozenset()  # the lanes of CPU work, which does not count as hiding communication

    def __len__(self) -> int:
        return len(self.operations)

    @cached_property
    def hides_communication(self) -> np.ndarray:
        """A mask of the operations that can hide communication: the computes outside the host's lanes."""
        return (self.operations["kind"] == COMPUTE) & ~np.isin(self.operations["lane"], list(self.host_lanes))

    def dependencies(self) -> Iterator[tuple[int, int]]:
        """Return pairs of an operation and one that needs it."""
        waiting = np.repeat(np.arange(len(self)), np.diff(self.first_need))
        return zip(self.needs.tolist(), waiting.tolist(), strict=True)

    @cached_property
    def dependents(self) -> list[list[int]]:
        """The operations that need each operation."""
        dependents: list[list[int]] = [[] for _ in range(len(self))]
        for need, index in self.dependencies():
            dependents[need].append(index)
        return dependents

    def calls(self, slot: int) -> Records:
        """Return the collectives of the group in a slot, in order."""
        return self.operations[(self.operations["kind"] == COLLECTIVE) & (self.operations["slot"] == slot)]


@dataclass(frozen=True, eq=False)
class Program:
    """A Program gives each rank a Script, and says which groups the rank belongs to."""

    scripts: list[Script]
    script_of_rank: np.ndarray
    groups: list[np.ndarray]  # each group's ranks, in the group's order
    membership: np.ndarray  # [slot, rank]: an index into `groups`, or NO_GROUP
    steps: int = 0  # how many training steps it spans, if that is known
    notes: list[str] = field(default_factory=list)  # what its reader skipped or inferred
    splits: list[tuple[float, ...]] = field(default_factory=list)  # each destination's share of an all-to-all
    # The parallel dimension of each slot's collectives, and of all messages, if known.
    slot_dimensions: tuple[str, ...] = ()
    message_dimension: str = OTHER

    def __post_init__(self) -> None:
        require_at_most(sum(map(len, self.scripts)), MAX_OPERATIONS, "different operations", "use fewer ranks or steps")
        require_at_most(self.operations, MAX_PLAYED, "operations over all ranks", "use fewer ranks or steps")

    @property
    def ranks(self) -> int:
        """The number of ranks."""
        return len(self.script_of_rank)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The number of each rank's operations."""
        return np.array([len(script) for script in self.scripts], np.int64)[self.script_of_rank]

    @property
    def operations(self) -> int:
        """The number of operations over all ranks."""
        return int(self.lengths.sum())

    @property
    def is_lone_rank(self) -> bool:
        """Whether the program is a single rank with collectives, which then have nobody to talk to."""
        return self.ranks == 1 and COLLECTIVE in self.script(0).operations["kind"]

    @cached_property
    def rough_bytes(self) -> float:
        """An estimate of the bytes that all ranks send, without the in-node collectives that have `repeats`."""

        def sent(script: Script) -> float:
            kind, op, size, repeats = (script.operations[name] for name in ("kind", "op", "bytes", "repeats"))
            passes = 1.0 + ((kind == COLLECTIVE) & (op == OPS.index("all_reduce")))
            return float((size * (kind != RECEIVE) * (repeats == 0)) @ passes)

        return float(np.array([sent(script) for script in self.scripts])[self.script_of_rank].sum())

    @property
    def calls(self) -> int:
        """The number of sends and collectives of all ranks, without the in-node collectives that have `repeats`."""
        rows = [script.operations for script in self.scripts]
        counts = [np.count_nonzero(np.isin(each["kind"], [SEND, COLLECTIVE]) & (each["repeats"] == 0)) for each in rows]
        return int(np.array(counts)[self.script_of_rank].sum())

    def script(self, rank: int) -> Script:
        """Return the script that a rank runs."""
        return self.scripts[self.script_of_rank[rank]]

    @cached_property
    def has_wildcards(self) -> bool:
        """Whether any receive takes any sender or any tag."""
        return any(ANY in script.operations[column] for script in self.scripts for column in ("peer", "tag"))

    def with_compute_scaled(self, scale: float) -> "Program":
        """Return a copy in which every compute takes `scale` times as long."""
        scripts = [replace(script, operations=script.operations.copy()) for script in self.scripts]
        for script in scripts:
            script.operations["duration"] = np.rint(script.operations["duration"] * scale).clip(max=MAX_TIME)
        return replace(self, scripts=scripts)

    def unevenness(self, sizes: tuple[int, ...], split: int) -> Unevenness | None:
        """Return the unevenness of an all-to-all with these sizes by rank and tag `split`, or None if it is even."""
        if split:
            return Unevenness(sizes, self.splits[abs(split) - 1], reverse=split < 0)
        return Unevenness(sizes) if len(set(sizes)) > 1 else None

    def collective_at(self, rank: int, operation: Record, number: int, layout: Layout) -> Collective:
        """Return the Collective of a rank's operation, which is call `number` of its group."""
        uneven = None
        if OPS[operation.op] == "all_to_all":
            members = self.groups[self.membership[operation.slot, rank]]
            sizes = tuple(int(self.script(member).calls(operation.slot)["bytes"][number]) for member in members)
            uneven = self.unevenness(sizes, int(operation.tag))
        return Collective(OPS[operation.op], int(operation.bytes), layout, int(operation.peer), uneven)

    def group_dimensions(self) -> list[str]:
        """List the parallel dimension that each group serves."""
        dimensions = [OTHER] * len(self.groups)
        for name, groups in zip(self.slot_dimensions, self.membership, strict=False):
            for group in np.unique(groups[groups != NO_GROUP]).tolist():
                dimensions[group] = name
        return dimensions

    def dimension(self, operation: Record) -> str:
        """Return the parallel dimension that a message or collective serves, or OTHER if that is not known."""
        if operation.kind != COLLECTIVE:
            return self.message_dimension
        return self.slot_dimensions[operation.slot] if self.slot_dimensions else OTHER

    def describe(self, rank: int, index: int) -> str:
        """Return the name of a rank's operation and what it does, for an error message."""
        script = self.script(rank)
        operation = script.operations[index]
        peer = (rank + int(operation.peer)) % self.ranks
        if operation.kind == COLLECTIVE:
            members = name_ranks(self.groups[self.membership[operation.slot, rank]].tolist())
            what = f"{OPS[operation.op]} of {operation.bytes:,} B among {members}"
        elif operation.kind == COMPUTE:
            what = "compute"
        else:
            whom = "any rank" if operation.peer == ANY else f"rank {peer}"
            tag = "any" if operation.tag == ANY else operation.tag
            what = f"{'send to' if operation.kind == SEND else 'receive from'} {whom}, tag {tag}"
        return f"'{script.names[operation.name]:.60}' ({what})"


def name_ranks(ranks: Sequence[int]) -> str:
    """Return a phrase such as "ranks 0, 1, 2", which names at most six and counts the rest."""
    shown = ", ".join(map(str, ranks[:6])) + (f" and {len(ranks) - 6:,} more" if len(ranks) > 6 else "")
    return f"ranks {shown}" if len(ranks) > 1 else f"rank {shown}"


def groups_by_slot(
    ranks: int, slots: Iterable[Iterable[Sequence[int] | np.ndarray]]
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return a Program's `groups` and `membership`, given each slot's list of groups."""
    groups: list[np.ndarray] = []
    rows = []
    for partition in slots:
        rows.append(np.full(ranks, NO_GROUP, np.int32))
        for members in partition:
            rows[-1][np.asarray(members)] = len(groups)
            groups.append(np.asarray(members))
    return groups, np.array(rows, np.int32).reshape(len(rows), ranks)


def evenly_spaced_groups(ranks: int, size: int, stride: int) -> np.ndarray:
    """Return a row for each group of `size` ranks that lie `stride` apart. Together the groups fill the job."""
    return np.arange(ranks).reshape(-1, size, stride).swapaxes(1, 2).reshape(-1, size)
