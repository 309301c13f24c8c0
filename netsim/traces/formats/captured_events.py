"""Turns the events of a capture's ranks into scripts."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from netsim.collectives.operation import OPS
from netsim.program.breakdown import DIMENSIONS
from netsim.program.builder import Line, ScriptBuilder
from netsim.program.program import ANY, END_OF_STEP, OTHER, Program, Script
from netsim.support.units import MAX_TIME, SIZE
from netsim.traces.files import whole_number
from netsim.traces.groups import Slots

_MESSAGES = -1  # in place of a slot


class ScriptReader:
    """A reader turns the kept events of each rank into its script, and notes the groups that they use."""

    def __init__(self, world: int) -> None:
        self.slots = Slots(world)
        self._bytes: dict[int, Counter[str]] = defaultdict(Counter)  # by slot, or _MESSAGES, and then by role
        self._groups: dict[int, tuple[int, ...]] = {}  # by the identity of the list that holds them

    def line(self, events: list[dict[str, Any]], kept: range, rank: int) -> Script:
        """Return the script of a real rank, whose events follow each other."""
        line, number = Line(), sum("op" in event for event in events[: kept.start])
        operation_of: dict[int, int] = {}
        for event in events[kept.start : kept.stop]:
            line.compute(_duration(event), END_OF_STEP if "step" in event else "compute")
            awaited = [whole_number(str(each), "a call's number", len(events)) for each in event.get("wait", [])]
            line.wait_for(operation_of[each] for each in awaited if each in operation_of)
            if "op" in event:
                op, size, peer, tag, slot = self._call(event, rank)
                is_message = op in ("send", "recv")
                operation_of[number] = (
                    line.message(op, peer, size, tag) if is_message else line.collective(op, size, peer, slot)
                )
                number += 1
        return line.builder.build()

    def graph(self, events: list[dict[str, Any]], kept: range, rank: int) -> Script:
        """Return the script of a virtual rank, each of whose events says which it comes after."""
        builder, operation_of = ScriptBuilder(), dict[int, int]()
        for number in kept:
            event = events[number]
            after = [operation_of[each] for each in event.get("after", []) if each in operation_of]
            if "compute_ns" in event:
                lane = whole_number(str(event["stream"]), "a stream", 2**31) % 2**15
                operation_of[number] = builder.compute("compute", after, _duration(event), lane)
            elif "op" in event:
                op, size, peer, tag, slot = self._call(event, rank)
                if op in ("send", "recv"):
                    operation_of[number] = (builder.send if op == "send" else builder.receive)(
                        op, after, peer, size, tag
                    )
                else:
                    operation_of[number] = builder.collective(op, after, op, size, peer, slot=slot)
            elif "step" in event:
                builder.compute(END_OF_STEP, (), 0)
            elif "end" not in event:
                raise ValueError(f"the keys {', '.join(event):.40} are not known")
        return builder.build()

    def _call(self, event: dict[str, Any], rank: int) -> tuple[str, int, int, int, int]:
        """Return a call's operation and size, its peer's distance or its root, its tag and its slot."""
        op, size = str(event["op"]).strip(), whole_number(str(event["bytes"]), "a size", SIZE.largest)
        if op not in (*OPS, "send", "recv"):
            raise ValueError(f"{op!r:.20} is no operation")
        if id(event["group"]) not in self._groups:
            self._groups[id(event["group"])] = tuple(
                whole_number(str(each), "a rank", self.slots.world - 1) for each in event["group"]
            )
        members = self._groups[id(event["group"])]
        if rank not in members:
            raise ValueError(f"rank {rank} is not in its own group")
        slot = _MESSAGES if op in ("send", "recv") else self.slots.of(str(event["name"]).strip(), members)
        self._bytes[slot][event["role"] if event.get("role") in DIMENSIONS else OTHER] += size + 1
        if slot != _MESSAGES:
            return op, size, whole_number(str(event.get("root_rank", 0)), "a root", len(members) - 1), 0, slot
        peer, distance = event.get("dst", event.get("src")), ANY
        if peer is not None or op == "send":
            distance = (members[whole_number(str(peer), "a peer", len(members) - 1)] - rank) % self.slots.world
        return op, size, distance, whole_number(str(event["tag"]), "a tag", 2**62), slot

    def with_dimensions(self, program: Program) -> Program:
        """Return a program whose groups and messages have the role that most of their bytes were recorded with."""
        roles = {slot: sizes.most_common(1)[0][0] for slot, sizes in self._bytes.items()}
        dimensions = tuple(roles[slot] for slot in range(len(self.slots.known)))
        known = dimensions if set(dimensions) - {OTHER} else ()
        return replace(program, slot_dimensions=known, message_dimension=roles.get(_MESSAGES, OTHER))


def _duration(event: dict[str, Any]) -> int:
    return 1000 * whole_number(str(event["compute_ns"]), "a time", MAX_TIME // 1000)
