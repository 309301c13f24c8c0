"""Hands streams and faults to an engine, and fires the SimPy events that wait for the streams."""

from typing import Any

import numpy as np
import simpy

from netsim.network.engine import EngineKind, Hints, Setup
from netsim.network.features import Feature
from netsim.network.instant import CANCEL, LAUNCH, RELEASE, call_at
from netsim.network.meter import new_meter
from netsim.network.model import Model
from netsim.network.schedule import Schedule
from netsim.network.sources import Traffic, fall_silent
from netsim.network.streams import Message, StreamSet, streams_of_messages, with_relay_hops


class Outbox:
    """The owner of a network's engine. Messages that are sent at one instant go to the engine as one set."""

    def __init__(self, env: simpy.Environment, model: Model, kind: EngineKind, logs_packets: bool = False) -> None:
        self.env = env
        meter = new_meter(model.fabric.endpoints, model.accounts, model.jobs)
        hints = Hints([], np.zeros(model.jobs * len(model.queueing.classes), bool))
        self.engine = kind.make(Setup(env, model, meter, self._report, hints, logs_packets))
        for time, change in model.changes.items():
            call_at(env, max(time, self.engine.now), RELEASE, self.engine.apply, *change)
        self._waiting: dict[int, tuple[simpy.Event, int | None]] = {}  # by ticket, each with its account
        self._delayed: set[simpy.Event] = set()  # the events of the schedules that are still to be launched
        self._tickets = 0
        self._messages: list[Message] = []
        self._reports: list[int] = []  # for each of `_messages`, its index in `_events` and `_accounts`
        self._events: list[simpy.Event] = []
        self._accounts: list[int] = []
        self._servers = model.fabric.servers
        self._relays_by_streams = Feature.PACKETS in kind.supports and self._servers.may_relay
        self._traffic: Traffic | None = None
        self._is_closed = False

    def send(self, *stripes: Message) -> simpy.Event:
        """Return an event that fires when all stripes of a message have arrived."""
        if not self._messages:
            call_at(self.env, self.engine.now, LAUNCH, self._launch_messages)
        self._messages += stripes
        self._reports += [len(self._events)] * len(stripes)
        self._events.append(self.env.event())
        self._accounts.append(stripes[0].account)
        return self._events[-1]

    def exchange(
        self, schedule: Schedule, places: np.ndarray, delay: int, account: int, duration: int = 0
    ) -> list[simpy.Event]:
        """Start a schedule after a delay, spread over any `duration`, and return an event for each of its ranks."""
        events = [self.env.event() for _ in range(schedule.ranks)]
        self._delayed.update(events)
        call_at(
            self.env,
            self.engine.now + delay,
            LAUNCH,
            self._launch_schedule,
            schedule,
            places,
            events,
            account,
            duration,
        )
        return events

    def play(self, program: Any) -> tuple[simpy.Event, simpy.Event]:
        """Start a CompiledProgram, and return the events of its start and its end."""
        begun, ended = self.env.event(), self.env.event()
        call_at(self.env, self.engine.now, LAUNCH, self._begin, program, begun, ended)
        return begun, ended

    def cancel(self, event: simpy.Event) -> None:
        """Stop the message or the collective that an event waits for, later in this instant."""
        call_at(self.env, self.engine.now, CANCEL, self._cancel, event)

    def offer(self, traffic: Traffic) -> None:
        """Start open-loop sources."""
        self._traffic = traffic
        self.engine.offer(traffic)

    def waiting_accounts(self) -> set[int]:
        """Return the accounts that have messages under way."""
        accounts = {account for _, account in self._waiting.values() if account is not None}
        return accounts | self.engine.accounts_in_use()

    def close(self) -> None:
        """Start nothing more. The messages that are under way go on."""
        self._is_closed = True
        if self._traffic:
            self.engine.counters()  # this runs the sources up to now
            fall_silent(self._traffic, self.engine.now)

    def _launch_messages(self) -> None:
        stream_set, events, accounts = streams_of_messages(self._messages, self._reports), self._events, self._accounts
        self._messages, self._reports, self._events, self._accounts = [], [], [], []
        self._launch(stream_set, events, accounts)

    def _launch_schedule(
        self, schedule: Schedule, places: np.ndarray, events: list[simpy.Event], account: int, duration: int
    ) -> None:
        is_cancelled = not self._delayed.issuperset(events)
        self._delayed.difference_update(events)
        if not is_cancelled:
            stream_set = self.engine.streams_for(schedule, places, account)
            stream_set.streams["duration"] = duration
            self._launch(stream_set, events, [account] * len(events))

    def _begin(self, program: Any, begun: simpy.Event, ended: simpy.Event) -> None:
        self._waiting[self._tickets] = ended, None
        self._tickets += 1
        begun.succeed(self.engine.play(program, self._tickets - 1))

    def _launch(self, stream_set: StreamSet, events: list[simpy.Event], accounts: list[int]) -> None:
        if self._is_closed:
            return
        if self._relays_by_streams:
            stream_set = with_relay_hops(stream_set, self._servers.wiring)
        first_ticket = self._tickets
        self._tickets += len(events)
        self._waiting.update(enumerate(zip(events, accounts, strict=True), first_ticket))
        self.engine.launch(stream_set, first_ticket)

    def _cancel(self, event: simpy.Event) -> None:
        self._delayed.discard(event)
        ticket = next((ticket for ticket, (own, _) in self._waiting.items() if own is event), None)
        if ticket is not None:  # None if it has ended, or has not been launched
            assert self._waiting[ticket][1] is not None, "a compiled program cannot be cancelled"
            for each in self.engine.cancel(ticket):
                del self._waiting[each]

    def _report(self, ticket: int) -> None:
        event, _ = self._waiting.pop(ticket)
        event.succeed()
