"""The work that an engine is given: streams of messages between ports, held back by gates.

A gate counts down as streams are delivered. At zero it opens: it releases its streams, counts down the gate after it,
and may report to the caller. A schedule has a gate for each rank and phase.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from netsim.network.packets import RELAY_CHANNEL
from netsim.network.schedule import MAX_FOLLOWED, NO_STREAM, Schedule
from netsim.support.compiled import Record, Records, inlined, kernel, record_type, records
from netsim.topology.hardware.node import Servers
from netsim.topology.wiring import NOT_RELAYED, Wiring, endpoints_between, on_working_plane, relay_of, relayed_end

NO_GATE = NO_REPORT = -1
NO_BUNDLE = 0

STREAM = record_type(
    src="i4",
    dst="i4",
    channel="i4",
    lag="i2",  # this field, `parts`, `first_part`, `count` and `follows` are explained in schedule.py
    account="i2",
    bytes="i8",
    launch="i8",  # the same for all streams of a set
    total_bytes="i8",  # of all its messages
    parts="i4",
    first_part="i4",
    count="i4",
    sender_gate="i4",  # the two gates that its delivery counts down
    receiver_gate="i4",
    follows=("i4", MAX_FOLLOWED),
    leads=("i4", MAX_FOLLOWED),  # the streams that follow it
    bundle="i4",  # on `flow`, the bundle of all-to-all pairs that it stands for, or NO_BUNDLE
    # If `src` or `dst` is another GPU's NIC: the in-node endpoints of the true sender and the true receiver.
    relayed_from="i4",
    relayed_to="i4",
    uses_pxn="i4",  # as wide as this, since padding would differ between equal streams
    duration="f4",  # if not 0, the picoseconds over which its bytes are spread
)
GATE = record_type(pending="i4", first_stream="i4", streams="i4", next="i4", report="i8")


@dataclass(frozen=True, eq=False)
class StreamSet:
    """Streams and gates that are launched together."""

    streams: Records
    gates: Records
    starting_gates: int  # this many gates at the front are counted down once at the launch
    reports: int  # the number of gates that report
    are_messages: bool = False  # each stream is a message with a report of its own, and not part of a schedule
    delivered: np.ndarray | None = None  # if the set resumes an earlier launch, the streams that have ended

    def opening(self) -> np.ndarray:
        """Return the gates to count down at the launch."""
        if self.delivered is None:
            return np.arange(self.starting_gates)
        ended = self.streams[self.delivered]
        return np.concatenate([np.arange(self.starting_gates), ended["sender_gate"], ended["receiver_gate"]])

    def part_with_report(self, report: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the streams, gates and reports of the message, or the whole collective, that makes a report."""
        if not self.are_messages:
            return np.arange(len(self.streams)), np.arange(len(self.gates)), np.arange(self.reports)
        gates = np.flatnonzero(self.gates["report"] == report)
        return np.flatnonzero(self.streams["sender_gate"] == gates[0]), gates, np.array([report])

    def on_account(self, account: int) -> "StreamSet":
        """Return a copy whose traffic is on an account."""
        streams = self.streams.copy()
        streams["account"] = account
        return replace(self, streams=streams)

    def between(self, places: np.ndarray, servers: Servers, account: int) -> "StreamSet":
        """Return a copy on an account, with ranks turned into the endpoints of their `places`."""
        copy = self.on_account(account)
        streams = copy.streams
        src, dst = places[streams["src"]], places[streams["dst"]]
        ends = ends_between(servers.wiring, src, dst, streams["channel"], streams["uses_pxn"].any())
        streams["src"], streams["dst"], streams["relayed_from"], streams["relayed_to"] = ends
        return copy


@inlined
def ends_between(wiring: Wiring, src: Any, dst: Any, channel: Any, uses_pxn: bool) -> tuple[Any, Any, Any, Any]:
    """Return `src`, `dst`, `relayed_from` and `relayed_to` for streams between places."""
    out, into = endpoints_between(wiring, src, dst, channel, uses_pxn)
    return out, into, relayed_end(wiring, src, out), relayed_end(wiring, dst, into)


def fail_over(wiring: Wiring, streams: Records, under_way: np.ndarray) -> np.ndarray:
    """Move those streams `under_way` that have a cut-off NIC to a plane that works, and return their indices."""
    if not len(wiring.is_cut_off):
        return under_way[:0]
    between_nics = under_way[streams["src"][under_way] < wiring.all_nics]
    old = [streams[end][between_nics].astype(np.int64) for end in ("src", "dst")]
    new = on_working_plane(wiring, *old)
    moves = new[0] != old[0]
    moved = between_nics[moves]
    for end, relayed, before, after in zip(("src", "dst"), ("relayed_from", "relayed_to"), old, new, strict=True):
        gpu = np.where(streams[relayed][moved], streams[relayed][moved], relay_of(wiring, before[moves]))
        streams[end][moved] = after[moves]
        streams[relayed][moved] = relayed_end(wiring, gpu - wiring.all_nics, after[moves])
    return moved


class Message(NamedTuple):
    """A message between two endpoints, or one stripe of such a message."""

    size: int
    channel: int
    account: int
    src: int
    dst: int
    relayed_from: int = NOT_RELAYED
    relayed_to: int = NOT_RELAYED


def streams_of_messages(messages: list[Message], reports: list[int]) -> StreamSet:
    """Return the set for messages that start together. `reports` numbers them, and stripes share their number."""
    streams, gates = np.zeros(len(messages), STREAM), np.zeros(reports[-1] + 2, GATE)
    _fill_messages(np.array(messages, np.int64), np.array(reports, np.int64), streams, gates)
    return StreamSet(streams, gates, starting_gates=1, reports=reports[-1] + 1, are_messages=True)


@kernel
def _fill_messages(messages: np.ndarray, reports: np.ndarray, streams: Records, gates: Records) -> None:
    """Fill in the streams and gates. This is compiled because most calls have one message, where NumPy is slow."""
    for index in range(len(gates)):
        gate = gates[index]
        gate.pending, gate.streams = (0, 0) if index else (1, len(messages))
        gate.first_stream, gate.next, gate.report = 0, NO_GATE, index - 1
    for index in range(len(messages)):
        row, stream = messages[index], streams[index]
        fill_message(stream, row[0], row[1], row[2], reports[index] + 1)
        stream.src, stream.dst, stream.relayed_from, stream.relayed_to = row[3], row[4], row[5], row[6]
        gates[reports[index] + 1].pending += 2


@inlined
def fill_message(stream: Record, size: int, channel: int, account: int, gate: int) -> None:
    """Make a stream one message, whose delivery counts a gate down twice. Its ends are left to the caller."""
    stream.channel, stream.account = channel, account
    stream.bytes = stream.total_bytes = size
    stream.lag, stream.parts, stream.first_part, stream.count, stream.bundle = 0, 1, 0, 1, NO_BUNDLE
    stream.sender_gate = stream.receiver_gate = gate
    stream.uses_pxn = False
    for place in range(MAX_FOLLOWED):
        stream.follows[place] = stream.leads[place] = NO_STREAM


@lru_cache(maxsize=32)
def streams_of_schedule(schedule: Schedule) -> StreamSet:
    """Return the set for a schedule. Each rank has a gate into each phase, and one after the last, which reports."""
    ranks, given = schedule.ranks, schedule.streams
    order = np.argsort(given["phase"].astype(np.int64) * ranks + given["src"], kind="stable")
    given = given[order]
    copied = ("src", "dst", "channel", "lag", "bytes", "parts", "first_part", "count")
    streams = records(len(given), STREAM, uses_pxn=schedule.uses_pxn, **{name: given[name] for name in copied})
    streams["follows"] = np.append(np.argsort(order), NO_STREAM)[given["follows"]]
    streams["total_bytes"] = schedule.stream_bytes[order]
    streams["leads"] = _followers(streams["follows"])
    streams["sender_gate"] = (given["phase"] + 1) * ranks + given["src"]
    streams["receiver_gate"] = (given["phase"] + 1) * ranks + given["dst"]

    index = np.arange((given["phase"].max(initial=-1) + 2) * ranks)
    finals = len(index) - ranks
    released = np.bincount(streams["sender_gate"] - ranks, minlength=len(index))
    gates = records(
        len(index),
        GATE,
        pending=1 + np.bincount(np.append(streams["sender_gate"], streams["receiver_gate"]), minlength=len(index)),
        first_stream=np.cumsum(released) - released,
        streams=released,
        next=np.where(index < finals, index + ranks, NO_GATE),
        report=np.where(index < finals, NO_REPORT, index - finals),
    )
    return StreamSet(streams, gates, starting_gates=ranks, reports=ranks)


def _followers(follows: np.ndarray) -> np.ndarray:
    follower, column = np.nonzero(follows != NO_STREAM)
    leader = follows[follower, column]
    order = np.argsort(leader, kind="stable")
    follower, leader = follower[order], leader[order]
    leads = np.full_like(follows, NO_STREAM)
    leads[leader, np.arange(len(leader)) - np.searchsorted(leader, leader)] = follower
    return leads


def gate_counter(open_stream: Callable[[Any, int, int], None]) -> Callable[[Any, int, int], None]:
    """Return the function by which a compiled engine counts a gate down, given how it opens a stream."""

    @inlined
    def count_down(state: Any, index: int, now: int) -> None:
        status = state.status[0]
        while index != NO_GATE:
            gate = state.gates[index]
            gate.pending -= 1
            if gate.pending:
                return
            for stream in range(gate.first_stream, gate.first_stream + gate.streams):
                open_stream(state, stream, now)
            if gate.report != NO_REPORT:
                state.reports[status.reports] = gate.report
                status.reports += 1
                status.report_time = now
            index = gate.next

    return count_down


def with_relay_hops(stream_set: StreamSet, wiring: Wiring) -> StreamSet:
    """Return a set in which each relayed stream is followed by its hops across a node, for engines with packets.

    A relay passes data on as it comes, so a hop runs beside its stream, and the stream's gates wait for both.
    """
    given = stream_set.streams
    hops_first, hops_last = given["relayed_from"] != NOT_RELAYED, given["relayed_to"] != NOT_RELAYED
    copies = 1 + hops_first.astype(np.int64) + hops_last
    if not (copies > 1).any():
        return stream_set
    place = np.append(0, np.cumsum(copies))
    streams, gates = np.repeat(given, copies), stream_set.gates.copy()
    for name in ("follows", "leads"):
        streams[name] = np.append(place[:-1], NO_STREAM)[streams[name]]
    first, last = place[:-1][hops_first] + 1, place[1:][hops_last] - 1
    streams["src"][first], streams["dst"][first] = (
        streams["relayed_from"][first],
        relay_of(wiring, streams["src"][first].astype(np.int64)),
    )
    streams["src"][last], streams["dst"][last] = (
        relay_of(wiring, streams["dst"][last].astype(np.int64)),
        streams["relayed_to"][last],
    )

    hops = np.append(first, last)
    one_message = {"parts": 1, "count": 1, "first_part": 0, "lag": 0, "follows": NO_STREAM, "leads": NO_STREAM}
    for name, value in {**one_message, "channel": RELAY_CHANNEL, "bytes": streams["total_bytes"][hops]}.items():
        streams[name][hops] = value
    np.add.at(gates["pending"], np.append(streams["sender_gate"][hops], streams["receiver_gate"][hops]), 1)
    gates["streams"] = place[gates["first_stream"] + gates["streams"]] - place[gates["first_stream"]]
    gates["first_stream"] = place[gates["first_stream"]]
    return replace(stream_set, streams=streams, gates=gates)
