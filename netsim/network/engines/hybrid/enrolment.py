"""Enters new streams in the ledger. This is done at every launch, so it is given only the arrays that it needs."""

from typing import NamedTuple

from netsim.network.engines.hybrid.connections import stride_of
from netsim.network.engines.hybrid.ledger import NOT_BEGUN, Ledger
from netsim.network.schedule import NO_STREAM
from netsim.support.compiled import Record, Records, inlined, kernel
from netsim.support.units import NEVER


class History(NamedTuple):
    """The same set has been repeated back to back since a time, and its last run took so long."""

    since: int
    duration: int


class Enrolment(NamedTuple):
    """These streams have just been put into the pool."""

    first: int
    streams: int
    are_messages: bool
    phases: int
    time: int
    is_recorded: bool
    history: History


@kernel
def enrol(streams: Records, connections: Records, ledger: Ledger, launch: Enrolment, debts: Records) -> None:
    """Begin to follow a launch's streams. They owe what they hold, unless there are `debts`."""
    for index in range(launch.first, launch.first + launch.streams):
        stream, track = streams[index], ledger.tracks[index]
        track.transfer = index if launch.are_messages else launch.first
        if track.transfer == index:
            _begin_transfer(ledger.transfers[index], launch)
        track.owed.messages, track.owed.bytes, track.owed.began = stream.count, stream.total_bytes, NOT_BEGUN
        if len(debts):
            track.owed = debts[index - launch.first]
        track.counted = track.added_lag = track.latency_sum = track.share_taken = 0
        track.is_live, track.is_recorded, track.is_shortened = stream.count > 0, launch.is_recorded, False
        if track.is_live:
            ledger.live_streams[stream.account] += 1
            _join_transfer(stream, connections, ledger, index, launch)
    for index in range(launch.first, launch.first + launch.streams):
        ledger.nic_bytes[streams[index].src] = 0


@inlined
def _begin_transfer(transfer: Record, launch: Enrolment) -> None:
    is_whole_set = launch.streams == 1 or not launch.are_messages
    transfer.born, transfer.idle_before, transfer.phases = launch.time, NEVER, launch.phases
    transfer.repeated_since, transfer.last_time = launch.history.since, launch.history.duration if is_whole_set else 0
    transfer.least_time = transfer.packets = transfer.connections = transfer.messages = 0
    transfer.peak_in_flight = transfer.fill_time = transfer.left = transfer.in_flight = 0
    transfer.shrink, transfer.is_controlled, transfer.is_filling = 1, False, False


@inlined
def _join_transfer(stream: Record, connections: Records, ledger: Ledger, index: int, launch: Enrolment) -> None:
    transfer = ledger.transfers[ledger.tracks[index].transfer]
    for pair in range(ledger.pairs):
        remainder = ledger.remainders[index * ledger.pairs + pair]
        if len(connections):
            remainder.whole = connections[index * ledger.pairs + pair].total
        else:
            remainder.whole = stream.count * stride_of(stream, ledger.packet_size)
        remainder.left = remainder.unsent = remainder.unarrived = remainder.whole
        remainder.peak_rate = remainder.window = remainder.sent_lately = 0
        transfer.packets = transfer.left = transfer.packets + remainder.whole
        transfer.connections += remainder.whole > 0
    transfer.messages = max(transfer.messages, stream.count)
    transfer.is_filling |= is_downstream(stream)
    last_active = ledger.last_active[ledger.node_of[stream.src]]
    has_slack = ledger.has_slack[stream.account] and last_active != NOT_BEGUN
    transfer.idle_before = min(transfer.idle_before, max(launch.time - last_active, 0) if has_slack else 0)
    ledger.nic_bytes[stream.src] += stream.total_bytes
    sending = stream.total_bytes if launch.are_messages else ledger.nic_bytes[stream.src]
    transfer.least_time = max(transfer.least_time, sending * ledger.byte_time[stream.src])


@inlined
def is_downstream(stream: Record) -> bool:
    """Tell whether a stream passes on each of several messages when it has got that very one, as in a tree."""
    return stream.lag == 0 and stream.follows[0] != NO_STREAM and stream.count > 1
