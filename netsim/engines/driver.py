"""Keeps a compiled engine's kernels in step with the SimPy clock.

Whenever SimPy has nothing more to do at an instant, the kernels run ahead to SimPy's next event or to the first report,
whichever is earlier. No process can send before then, so running ahead is safe. An alarm then wakes the engine.
"""

import time
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from netsim.engines.pools import Blocks, enlarged
from netsim.network.engine import Engine, Setup
from netsim.network.instant import REPORT, SEND, call_at
from netsim.network.schedule import MAX_FOLLOWED, NO_STREAM
from netsim.network.streams import NO_GATE, NO_REPORT, StreamSet
from netsim.support.compiled import Records, kernel
from netsim.support.errors import RunError
from netsim.support.units import MAX_TIME, NEVER, PAST_MAX_TIME

_PAUSE_INTERVAL_S = 0.2  # the kernels return to SimPy this often in wall time, for progress bars and Ctrl-C
NEVER_OPENS = 2**30  # a gate's `pending` count that never reaches zero
NO_GATES = np.zeros(0, np.int64)


@kernel
def copy_streams(
    given: Records, streams: Records, progress: Records, first: int, first_gate: int, order: int, ticket: int
) -> None:
    """Copy a set's streams into the pool. Their stream and gate indices, which count from 0, become pool indices."""
    for index in range(len(given)):
        streams[first + index], progress[first + index].order = given[index], order + index
        stream = streams[first + index]
        stream.launch = ticket
        stream.sender_gate += first_gate
        stream.receiver_gate += first_gate
        for place in range(MAX_FOLLOWED):
            if stream.follows[place] != NO_STREAM:
                stream.follows[place] += first
            if stream.leads[place] != NO_STREAM:
                stream.leads[place] += first


@kernel
def copy_gates(given: Records, gates: Records, first_stream: int, first: int, ticket: int) -> None:
    """Copy a set's gates into the pool, and offset their stream indices, gate indices and tickets."""
    for index in range(len(given)):
        gates[first + index] = given[index]
        gate = gates[first + index]
        gate.first_stream += first_stream
        if gate.next != NO_GATE:
            gate.next += first
        if gate.report != NO_REPORT:
            gate.report += ticket


class Fields:
    """The fields of a one-record array as attributes, ten times as fast to use as NumPy's own."""

    def __init__(self, array: Any) -> None:
        vars(self)["_columns"] = {name: memoryview(array[name]) for name in array.dtype.names}

    def __getattr__(self, name: str) -> Any:
        return self._columns[name][0]

    def __setattr__(self, name: str, value: Any) -> None:
        self._columns[name][0] = value


@dataclass
class Launched:
    """A launched set of streams, and where it is in the pools."""

    stream_set: StreamSet
    first_stream: int
    first_gate: int
    first_ticket: int
    unreported: int  # how many of the set's reports are still to come


class Steering:
    """Callbacks by which `hybrid` steers a packet engine. These defaults leave the engine on SimPy's own clock."""

    def engine_time(self, time: int) -> int:
        """Convert a SimPy time to the engine's time."""
        return time

    def horizon(self, next_event: int) -> int:
        """Return the engine's time up to which the kernels may run, given the time of SimPy's next event."""
        return next_event

    def alarm_time(self, wanted: int) -> int:
        """Return the SimPy time at which to wake an engine that must next run at its own time `wanted`."""
        return wanted

    def on_launch(self, launched: Launched) -> None:
        """Called when streams have been put into the pool, before any of them starts."""

    def after_kernel(self) -> None:
        """Called each time that the kernel returns."""

    def after_alarm(self, is_idle: bool) -> None:
        """Called when the engine has woken and made its reports."""


class CompiledEngine(Engine):
    """The base of the engines that run kernels. `state` has `streams`, `progress`, `gates`, `reports` and `status`."""

    def __init__(self, setup: Setup, steering: Steering | None = None) -> None:
        super().__init__(setup)
        self._steering = steering or Steering()
        self.state = self._new_state()
        self._status = Fields(self.state.status)
        self._stream_blocks, self._gate_blocks = Blocks(), Blocks()
        self._launched: dict[int, Launched] = {}  # by ticket
        self._streams_launched = 0
        self._alarms: set[int] = set()
        self._will_run_ahead = self._has_begun = False

    @property
    def now(self) -> int:
        return self._steering.engine_time(int(self.env.now))

    @abstractmethod
    def _new_state(self) -> Any: ...

    @abstractmethod
    def _with_larger_pools(self) -> Any:
        """Return the state with larger pools, and `status.free_capacity` above zero."""

    @abstractmethod
    def _run_kernel(self, opening: np.ndarray, limit: int) -> int:
        """Count down the `opening` gates, then simulate until `limit`, the first report, or `free_capacity` runs out.

        Returns the earliest time at which a further report can come.
        """

    @abstractmethod
    def _stop_streams(self, streams: np.ndarray) -> None:
        """Stop the streams at these pool indices from sending any more."""

    def launch(self, stream_set: StreamSet, first_ticket: int) -> None:
        self._require_not_ahead()
        stream, gate = self.reserve_streams(len(stream_set.streams)), self.reserve_gates(len(stream_set.gates))
        state = self.state
        state.progress[stream : stream + len(stream_set.streams)].view(np.uint8).fill(0)
        copy_streams(
            stream_set.streams, state.streams, state.progress, stream, gate, self._streams_launched, first_ticket
        )
        copy_gates(stream_set.gates, state.gates, stream, gate, first_ticket)
        self._streams_launched += len(stream_set.streams)
        launched = Launched(stream_set, stream, gate, first_ticket, stream_set.reports)
        self._launched.update(dict.fromkeys(range(first_ticket, first_ticket + stream_set.reports), launched))
        self._prepare(launched)
        self._steering.on_launch(launched)

        self._advance(self.now, gate + stream_set.opening())
        if self._status.reports:
            self._set_alarm(self.now)
        self._run_ahead_soon()

    def cancel(self, ticket: int) -> list[int]:
        """Cancel the streams behind a ticket. Their set stays in the pools, as packets in flight still refer to it."""
        self._require_not_ahead()
        self._advance(self.now)
        launched = self._launched[ticket]
        streams, gates, reports = launched.stream_set.part_with_report(ticket - launched.first_ticket)
        self.state.gates["pending"][launched.first_gate + gates] = NEVER_OPENS
        self._stop_streams(launched.first_stream + streams)
        self._run_ahead_soon()
        return [each for each in (launched.first_ticket + reports).tolist() if self._launched.pop(each, None)]

    def _prepare(self, launched: Launched) -> None:
        """Set up anything more that streams need, once they are in the pool."""

    def _retire(self, launched: Launched) -> None:
        """Free the pool entries of a set that has made all its reports."""
        self._stream_blocks.give_back(launched.first_stream, len(launched.stream_set.streams))
        self._gate_blocks.give_back(launched.first_gate, len(launched.stream_set.gates))

    def _after_running_ahead(self, is_idle: bool) -> None:
        """Raise RunError if the network is stuck."""

    def _last_activity(self) -> int:
        """Return the time by which an idle network had come to rest."""
        return self.now

    def reserve_streams(self, count: int) -> int:
        """Reserve `count` consecutive entries in the pool of streams, and return the first index."""
        first = self._stream_blocks.take(count)
        self._grow_stream_pools()
        return first

    def reserve_gates(self, count: int) -> int:
        """Reserve `count` consecutive entries in the pool of gates, and return the first index."""
        first = self._gate_blocks.take(count)
        self._grow_stream_pools()
        return first

    def _grow_stream_pools(self) -> None:
        state, streams, gates = self.state, self._stream_blocks.end, self._gate_blocks.end
        if streams > len(state.streams) or gates > len(state.gates):
            self.state = state._replace(
                streams=enlarged(state.streams, streams),
                progress=enlarged(state.progress, streams),
                gates=enlarged(state.gates, gates),
                reports=enlarged(state.reports, gates),
            )
            self._status.free_capacity = 0

    def _require_not_ahead(self) -> None:
        if self._status.done_until > self.now:
            raise RunError("the network has run ahead of the clock; send from a process, not between env.step() calls")

    def _advance(self, limit: int, opening: np.ndarray = NO_GATES) -> int:
        """Run the kernels up to `limit`, enlarging the pools as needed. Returns when the engine must next run."""
        status, self._has_begun = self._status, True
        pause = time.monotonic() + _PAUSE_INTERVAL_S
        while True:
            if status.free_capacity <= 0:
                self.state = self._with_larger_pools()
            next_report = self._run_kernel(opening, limit)
            self._steering.after_kernel()
            opening = NO_GATES
            if status.free_capacity > 0:
                return int(status.report_time) if status.reports else next_report
            if not status.reports and status.done_until > self.now and time.monotonic() > pause:
                return int(status.done_until)

    def _run_ahead_soon(self) -> None:
        if not self._will_run_ahead:
            self._will_run_ahead = True
            call_at(self.env, int(self.env.now), SEND, self._run_ahead)

    def _run_ahead(self) -> None:
        self._will_run_ahead = False
        next_turn = self._advance(self._steering.horizon(int(min(self.env.peek(), MAX_TIME))))
        if MAX_TIME < next_turn < NEVER:
            raise RunError(PAST_MAX_TIME)
        self._after_running_ahead(next_turn == NEVER)
        if next_turn == NEVER:
            # The network is idle, so a send at any time from now is safe. But if SimPy has no more events, its clock
            # must first pass the packets that outlived the last report, such as ACKs.
            self._status.done_until = max(self.now, self._last_activity() if self.env.peek() > MAX_TIME else 0)
            if self._status.done_until > self.now:
                self._set_alarm(self._status.done_until)
        else:
            # With no report left, another alarm at this instant would starve any other network on the same clock.
            self._set_alarm(max(next_turn, self.now if self._status.reports else self.now + 1))

    def _set_alarm(self, when: int) -> None:
        when = self._steering.alarm_time(when)
        # An earlier alarm sets the next itself. Two alternating alarms would limit the kernels to a window at a time.
        if all(when < alarm for alarm in self._alarms):
            self._alarms.add(when)
            call_at(self.env, when, REPORT, self._alarm)

    def _alarm(self) -> None:
        self._alarms.remove(int(self.env.now))
        if not self._status.reports:
            self._advance(self.now)
        for ticket in sorted(self.state.reports[: self._status.reports].tolist()):
            launched = self._launched.pop(ticket)
            launched.unreported -= 1
            if not launched.unreported:
                self._retire(launched)
            self.report(ticket)
        self._status.reports = 0
        self._run_ahead_soon()
        self._steering.after_alarm(is_idle=not self._launched)

    def catch_up(self) -> None:
        """Simulate up to now, if the kernels are not there yet."""
        # A run that sends nothing need not compile them.
        if self._has_begun and self._status.done_until < self.now:
            self._advance(self.now)
