"""One rank's Chakra nodes as a script."""

import heapq
import re
from collections import defaultdict
from typing import Any

from netsim.errors import InputError, located
from netsim.traces import chakra_wire as wire
from netsim.traces.chakra_wire import Node
from netsim.units import MAX_TIME, SIZE
from netsim.workload.program import NO_LANE, Script, ScriptBuilder

_WAITS_FOR_THE_GPU = re.compile(r"Synchronize|^(nccl|gloo):|^c10d::|record_param_comms")
_MOST_LANES = 2**15 - 1


def group_name(name: object) -> str:
    """Some writers turn "3" into "3.0"."""
    return str(name).removesuffix(".0")


def collectives_in(nodes: list[Node]) -> list[Node]:
    """A GPU's collective appears again as the CPU calls that launch it, which carry no size or come on top."""
    sized = [
        node for node in nodes if node.type == wire.COLLECTIVE and {"comm_type", "comm_size"} & set(node.attributes)
    ]
    return [node for node in sized if not node.attributes.get("is_cpu_op")] or sized


def _in_order(needs: dict[int, list[int]]) -> list[int]:
    """Every node after those it needs, and otherwise by id, which is the order of launch. Omits cycles."""
    unmet = {node: len(each) for node, each in needs.items()}
    dependents = defaultdict(list)
    for node, each in needs.items():
        for need in each:
            dependents[need].append(node)
    ready, order = sorted(node for node, count in unmet.items() if not count), []
    while ready:
        order.append(heapq.heappop(ready))
        for node in dependents[order[-1]]:
            unmet[node] -= 1
            if not unmet[node]:
                heapq.heappush(ready, node)
    return order


class RankReader:
    def __init__(
        self, nodes: list[Node], rank: int, ranks: int, slots: dict[str, tuple[int, int]], notes: list[str]
    ) -> None:
        self.nodes = {node.id: node for node in nodes}
        if len(self.nodes) != len(nodes):
            raise InputError("has two nodes with one id; it is damaged, or several traces were joined")
        self.rank, self.ranks, self.slots, self.notes = rank, ranks, slots, notes
        self.collectives = {node.id for node in collectives_in(nodes)}
        self.builder = ScriptBuilder()
        self.lanes: dict[tuple[bool, Any], int] = {}
        self.last_on_stream: dict[Any, int] = {}
        self.last_kernel: list[int] = []

    def script(self) -> Script:
        needs, order = self._dependencies()
        index: dict[int, int] = {}
        for node in map(self.nodes.__getitem__, order):
            after = [index[need] for need in needs[node.id]]
            stream = self._stream(node)
            if stream is not None:
                after += self._implied_by_stream(node, stream)
            with located(f"node {node.id} ('{node.name:.40}')"):
                index[node.id] = self._add(node, after)
            if stream is not None:
                self.last_on_stream[stream] = index[node.id]
                self.last_kernel = [index[node.id]] if node.type == wire.COMPUTE else self.last_kernel
        host_lanes = [lane for (on_cpu, _), lane in self.lanes.items() if on_cpu]
        return self.builder.build(host_lanes if len(host_lanes) < len(self.lanes) else ())

    def _dependencies(self) -> tuple[dict[int, list[int]], list[int]]:
        data = {node.id: node.data_deps for node in self.nodes.values()}
        lost = next(((node, need) for node, each in data.items() for need in each if need not in data), None)
        if lost:
            raise InputError(
                f"node {lost[0]} needs node {lost[1]}, which is not there, so the file is probably truncated; "
                "copy or record it again"
            )
        both = {node.id: node.data_deps + node.ctrl_deps for node in self.nodes.values()}
        if len(order := _in_order(both)) == len(both):
            return both, order
        if len(order := _in_order(data)) < len(data):
            raise InputError(f"node {min(set(data) - set(order))} is in or behind a circle of dependencies; remove it")
        self.notes.append("control dependencies ignored: they form cycles or name missing nodes, as PyTorch's do")
        return data, order

    def _stream(self, node: Node) -> Any:
        """The CUDA stream of a kernel that a recorded CPU call launched, or None. Older traces call it `tid`."""
        attributes = node.attributes
        launchers = (self.nodes[need].attributes.get("is_cpu_op") for need in node.data_deps)
        return (
            None
            if attributes.get("is_cpu_op") or not any(launchers)
            else attributes.get("stream", attributes.get("tid"))
        )

    def _implied_by_stream(self, node: Node, stream: Any) -> list[int]:
        """PyTorch's traces link a kernel only to its launch, though the CPU runs far ahead of the GPU."""
        implied = [self.last_on_stream[stream]] if stream in self.last_on_stream else []
        if node.type == wire.COMPUTE:
            return implied
        self.notes.append("inferred that a stream keeps its order, and communication waits for the kernel before it")
        return implied + self.last_kernel

    def _add(self, node: Node, after: list[int]) -> int:
        attributes = node.attributes
        if node.id in self.collectives:
            op = wire.COMM_TYPES.get(_whole_number(node, "comm_type", 2**31))
            if op is None:
                raise InputError(f"comm_type {attributes['comm_type']} is not one of Chakra's collectives; correct it")
            slot, members = self.slots[group_name(attributes.get("pg_name", ""))]
            size = 0 if op == "barrier" else _whole_number(node, "comm_size", SIZE.largest // members)
            # comm_size counts the input, which for these two is one rank's part of the result.
            size *= members if "gather" in op else 1
            size = _whole_number(node, "netsim_size", SIZE.largest) if "netsim_size" in attributes else size
            root = _whole_number(node, "netsim_root", members - 1) if "netsim_root" in attributes else 0
            return self.builder.collective(node.name, after, op, size, root, slot=slot)
        if node.type in (wire.SEND, wire.RECEIVE) and ("comm_size" in attributes or not attributes.get("is_cpu_op")):
            add, key = (self.builder.send, "comm_dst") if node.type == wire.SEND else (self.builder.receive, "comm_src")
            distance = (_whole_number(node, key, self.ranks - 1) - self.rank) % self.ranks
            tag = _whole_number(node, "comm_tag", 2**62) if "comm_tag" in attributes else 0
            return add(node.name, after, distance, _whole_number(node, "comm_size", SIZE.largest), tag)
        if node.type == wire.COLLECTIVE and not attributes.get("is_cpu_op"):
            raise InputError("is a collective with no comm_type or comm_size; record the trace with a newer PyTorch")
        return self.builder.compute(node.name, after, *self._compute_time_and_lane(node))

    def _compute_time_and_lane(self, node: Node) -> tuple[int, int]:
        on_cpu = bool(node.attributes.get("is_cpu_op"))
        if "netsim_duration_ps" in node.attributes:
            key = node.attributes.get("netsim_lane")
            lane = (
                NO_LANE if key == NO_LANE else self.lanes.setdefault((on_cpu, key), min(len(self.lanes), _MOST_LANES))
            )
            return _whole_number(node, "netsim_duration_ps", MAX_TIME), lane
        # The recorded time of anything that communicates includes waiting, which the replay works out afresh.
        waits = node.type > wire.COMPUTE or (on_cpu and _WAITS_FOR_THE_GPU.search(node.name))
        if waits or node.type == wire.METADATA or not node.duration_micros:
            if node.attributes.get("num_ops") and not node.duration_micros:
                self.notes.append("compute nodes that give operation counts but no duration take no time")
            return 0, NO_LANE
        if node.duration_micros * 10**6 > MAX_TIME:
            raise InputError(f"lasts {node.duration_micros:,} us, which is past the limit of 50 days; correct it")
        key = node.attributes.get("tid") if on_cpu else node.attributes.get("stream", node.attributes.get("tid"))
        return node.duration_micros * 10**6, self.lanes.setdefault((on_cpu, key), min(len(self.lanes), _MOST_LANES))


def _whole_number(node: Node, name: str, largest: int) -> int:
    value = node.attributes.get(name)
    if value is None:
        raise InputError(f"has no {name}; record or write the trace with it")
    if isinstance(value, str) or not 0 <= value <= largest or value != int(value):
        raise InputError(
            f"{name} is {value!r:.40}, but must be from 0 to {largest:,}; correct it, or add missing ranks"
        )
    return int(value)
