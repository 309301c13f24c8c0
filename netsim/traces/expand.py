"""Rewrites a Program's collectives as simple collectives or as messages, for formats that need it."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from netsim.collectives.algorithms.ring import RING_OPS
from netsim.collectives.algorithms.table import schedule
from netsim.collectives.operation import OPS, Collective, Layout
from netsim.network.schedule import NO_STREAM, message_size
from netsim.program.builder import ScriptBuilder
from netsim.program.program import COLLECTIVE, MAX_OPERATIONS, NO_LANE, Program, Script
from netsim.support.errors import require_at_most
from netsim.support.progress import tracked
from netsim.traces.files import TOO_LARGE_TO_WRITE


def plain_algorithm(op: str) -> str:
    """Return the algorithm for a collective that does not depend on the network."""
    return "ring" if op in RING_OPS else "direct"


def expanded(program: Program, into_messages: Collection[str]) -> tuple[Program, list[str]]:
    """Unroll a program's repeats. Turn uneven collectives, and the operations in `into_messages`, into messages.

    Return the new program and what the change loses. Raises InputError if it would have too many operations.
    """

    def needs_work(script: Script) -> bool:
        calls = script.operations[script.operations["kind"] == COLLECTIVE]
        return bool(
            calls["repeats"].any() or calls["tag"].any() or {OPS[op] for op in calls["op"]} & set(into_messages)
        )

    # These formats store a script for every rank, so the limit applies to all ranks together.
    _require_within_limit(program.operations)
    if not any(map(needs_work, program.scripts)):
        return program, []
    unrolled: set[str] = set()
    scripts, first_tag = [], max(int(each.operations["tag"].max(initial=0)) for each in program.scripts) + 1
    operations = 0
    for rank in tracked(range(program.ranks), "expanding the collectives"):
        scripts.append(_rewritten(program, rank, into_messages, unrolled, first_tag))
        operations += len(scripts[-1])
        _require_within_limit(max(operations, len(scripts[0]) * program.ranks))  # the estimate refuses early
    losses = [
        f"{op} is written as the messages of its {plain_algorithm(op)} algorithm, "
        "so each waits for the one before, and a rank does not wait for the whole group"
        for op in sorted(unrolled)
    ]
    return replace(program, scripts=scripts, script_of_rank=np.arange(program.ranks)), losses


def _require_within_limit(operations: int) -> None:
    require_at_most(operations, MAX_OPERATIONS, "operations when written out", TOO_LARGE_TO_WRITE)


def _rewritten(
    program: Program, rank: int, into_messages: Collection[str], unrolled: set[str], first_tag: int
) -> Script:
    """Return one rank's expanded script, and add the operations that became messages to `unrolled`."""
    script, builder = program.script(rank), ScriptBuilder()
    entries, exits, calls = [], [], defaultdict[int, int](int)
    for row in script.operations:
        name = script.names[row.name]
        if row.kind != COLLECTIVE:
            entries.append(builder.copy(name, row))
            exits.append(entries[-1])
            continue
        members, op = program.groups[program.membership[row.slot, rank]], OPS[row.op]
        entries.append(len(builder))
        tail: list[int] = []
        for _ in range(max(row.repeats, 1)):
            if op in into_messages or row.tag:
                unrolled.add(op)
                collective = program.collective_at(rank, row, calls[row.slot], Layout.flat(len(members)))
                tag = first_tag + int(row.slot) + len(program.membership) * calls[row.slot]
                start = builder.compute(name, tail, 0, NO_LANE)
                tail = [_add_messages(builder, name, start, collective, members - rank, program.ranks, tag)]
            else:
                tail = [builder.collective(name, tail, op, row.bytes, row.peer, slot=row.slot)]
        calls[row.slot] += 1
        exits.append(tail[0])
    return builder.build(script.host_lanes, [(entries[index], exits[need]) for need, index in script.dependencies()])


@lru_cache(maxsize=8)
def _streams_by_rank(collective: Collective) -> list[list[tuple[int, Any]]]:
    """List the streams of a collective that each rank sends or receives, with their indices."""
    streams = schedule(collective, plain_algorithm(collective.op)).streams
    by_rank: list[list[tuple[int, Any]]] = [[] for _ in range(collective.ranks)]
    for index, fields in enumerate(streams.tolist()):
        # Plain numbers, since each rank reads them for every message of every call.
        stream = SimpleNamespace(**dict(zip(streams.dtype.names, fields, strict=True)))
        stream.follows = [each for each in stream.follows.tolist() if each != NO_STREAM]
        by_rank[stream.src].append((index, stream))
        by_rank[stream.dst].append((index, stream))
    return by_rank


def _add_messages(
    builder: ScriptBuilder, name: str, start: int, collective: Collective, distances: np.ndarray, ranks: int, tag: int
) -> int:
    """Add the messages of the rank at distance 0 in a collective, and return the operation that ends them."""
    position = distances.tolist().index(0)
    own, ends = _streams_by_rank(collective)[position], [start]
    received: dict[int, list[int]] = defaultdict(list)
    for index, stream in own:
        for message in range(stream.count if stream.dst == position else 0):
            distance, size = int(distances[stream.src]) % ranks, message_size(stream, message)
            received[index].append(builder.receive(name, received[index][-1:] or [start], distance, size, tag))
        ends += received[index][-1:]
    for _, stream in own:
        previous = start
        for message in range(stream.count if stream.src == position else 0):
            awaited = [received[each][message - stream.lag] for each in stream.follows if message >= stream.lag]
            previous = builder.send(
                name, [previous, *awaited], int(distances[stream.dst]) % ranks, message_size(stream, message), tag
            )
        ends.append(previous)
    return builder.compute(name, ends, 0, NO_LANE)
