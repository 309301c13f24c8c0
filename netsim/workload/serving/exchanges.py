"""The collectives of a replica's iterations.

There are hundreds for each token. Those within a node are timed once, as in training. Those that leave a node are sent
one by one on an engine with packets. On `flow` only a sample is sent and timed, and the others stand on the network as
a steady load, which other traffic meets.
"""

import math
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import simpy

from netsim.collectives.choice import choose_for
from netsim.collectives.nccl.machine import Machine
from netsim.collectives.operation import Collective, Unevenness
from netsim.models.layers import Exchange
from netsim.network import Network
from netsim.network.all_to_all import AllToAll
from netsim.network.schedule import Schedule, streams
from netsim.program.group import Call, Group, InNodeTimes
from netsim.support.units import PS_PER_S
from netsim.workload.serving.costs import Curve
from netsim.workload.training.groups import dimension_of

Waiting = Generator[simpy.Event, Any, float]  # part of a process; it returns the time that it waited for the network

_MOST_SAMPLED = 0.5  # the share of the collectives that are sent in a short run
_SAME_TIME, _LONGEST_STRETCH = 0.02, 4  # while samples agree this closely, their interval grows up to so many times
_LOAD_SHARE = 0.9  # of the interval, so that a load has ended when the next sample is due
_GRACE, _INTERVALS_KEPT = 2, 16  # a load is overdue after so many collectives' times; and the life of a sample
_EVEN = 0.9  # a sample is sent as an even all-to-all if its senders have this share of the most tokens on average


class ExchangeGroup(NamedTuple):
    """Collectives that start together, and how many times an iteration has them."""

    calls: list[tuple[Exchange, np.ndarray]]  # each with its size for one token, and the ranks of one group
    repeats: int
    is_in_node: bool


class _Caller:
    """One group of GPUs, and the collective that it calls in a step."""

    def __init__(
        self, network: Network, exchange: Exchange, ranks: np.ndarray, places: np.ndarray, batch_of: np.ndarray
    ) -> None:
        self.exchange, self._batches = exchange, batch_of[ranks].tolist()
        self.network, self._machine = (
            network.carrying(dimension_of(exchange.group)),
            Machine.of(network.fabric.hardware),
        )
        self._algorithm = {"all_to_all": "deepep", "broadcast": "direct"}.get(exchange.op, "auto")
        self.group = Group(self.network, ranks, places, self._algorithm, self._machine)
        # Engines keep what they have worked out for a schedule, so sizes that recur keep their schedules.
        self._even: dict[int, tuple[Schedule, int]] = {}
        self._loads: dict[int, Schedule] = {}

    def call(self, tokens: int) -> Call:
        """Return the call for so many tokens on every rank."""
        return Call(self.exchange.op, self.exchange.size * tokens, 0, None)

    def _schedule(self, tokens: int, uneven: Unevenness | None = None) -> tuple[Schedule, int]:
        collective = Collective(self.exchange.op, self.exchange.size * tokens, self.group.layout, 0, uneven)
        choice = choose_for(collective, self._algorithm, self._machine)
        return choice.schedule_on(self.network), choice.delay

    def send(self, tokens: list[int]) -> list[simpy.Event]:
        """Start the collective, given the tokens of each data-parallel rank."""
        own = [tokens[batch] for batch in self._batches]
        if not (most := max(own)):
            return []
        if self.exchange.op == "all_to_all" and min(own) < most:
            sizes = tuple(self.exchange.size * each for each in own)
            schedule, delay = self._schedule(most, Unevenness(sizes, None, self.exchange.is_return))
        else:
            schedule, delay = self._even[most] = self._even.get(most) or self._schedule(most)
        return self.network.exchange(schedule, self.group.places, delay)

    def spread(self, tokens: int, duration: int) -> list[simpy.Event]:
        """Send the bytes of so many tokens on every rank, as a steady load."""
        if tokens not in self._loads:
            schedule, _ = self._schedule(tokens)
            if not isinstance(schedule, AllToAll):
                own = schedule.streams
                at_once = streams(own["src"], own["dst"], schedule.stream_bytes, channel=own["channel"])
                at_once_schedule = Schedule.of(schedule.ranks, at_once)
                at_once_schedule.uses_pxn, schedule = schedule.uses_pxn, at_once_schedule
            self._loads[tokens] = schedule
        return self.network.spread(self._loads[tokens], self.group.places, duration)


@dataclass
class _PlacedGroup:
    """An ExchangeGroup on the GPUs of one replica."""

    callers: list[_Caller]
    repeats: int
    unsent: float = 0  # the tokens of a rank that have taken their time, and whose bytes have not been sent
    slowness: dict[tuple[int, bool], float] = field(default_factory=dict)  # by kind of batch, against a nominal time

    def send(self, env: simpy.Environment, tokens: list[int]) -> simpy.Event:
        return env.all_of([event for caller in self.callers for event in caller.send(tokens)])


def byte_time_of(network: Network) -> float:
    """Return the picoseconds in which a GPU's NIC sends a byte."""
    return 8 * PS_PER_S / int(network.fabric.bandwidth[0]) / network.servers.wiring.stripes


def joined(compute: float, exchanges: float, overlaps: bool) -> float:
    """Return the time of an iteration's compute and collectives together."""
    return max(compute, exchanges) if overlaps else compute + exchanges


def callers_of(
    steps: list[ExchangeGroup], network: Network, places: np.ndarray, batch_of: np.ndarray
) -> list[_PlacedGroup]:
    """Return the steps of the replica at some places. `batch_of` has the data-parallel rank of each of its GPUs."""
    return [
        _PlacedGroup([_Caller(network, *call, places, batch_of) for call in step.calls], step.repeats) for step in steps
    ]


class InNodeExchanges:
    """A replica's collectives that stay within a node, where they meet no other traffic."""

    def __init__(self, steps: list[_PlacedGroup], times: InNodeTimes, latency_share: float) -> None:
        self._steps, self._times, self._latency_share = steps, times, latency_share
        self._counted_at = times.network.now
        self.tokens = 0.0  # of a rank, in the iterations whose traffic has not been counted

    def times_now(self) -> Curve:
        """Return the time of an iteration's collectives by its tokens, on the links as they are now."""
        network = self._times.network
        state = sum(time <= network.now for time in network.model.fabrics) - 1

        def as_nccl(tokens: int) -> float:
            return sum(
                step.repeats * max(self._times.of(each.group, each.call(tokens))[state] for each in step.callers)
                for step in self._steps
            )

        return Curve(lambda tokens: max(as_nccl(tokens) - (1 - self._latency_share) * as_nccl(1), 0), 1)

    def count(self) -> None:
        """Count the traffic since the last call on the links and the accounts."""
        network, tokens = self._times.network, math.ceil(self.tokens)
        since = max(time for time in network.model.fabrics if time <= self._counted_at)
        for step in self._steps if tokens > 0 else ():
            for each in step.callers:
                self._times.count(each.group, each.call(1), since, tokens * step.repeats)
                if network.keeps_accounts:
                    self._times.put_on_account(
                        each.group, each.call(1), tokens * step.repeats, self._counted_at, network.now
                    )
        self.tokens, self._counted_at = self.tokens - tokens, network.now


class SentExchanges:
    """A replica's collectives that leave a node, sent one by one."""

    def __init__(self, steps: list[_PlacedGroup], network: Network, overlaps: bool) -> None:
        self._steps, self._network, self._env, self._overlaps = steps, network, network.env, overlaps
        self._count = sum(step.repeats for step in steps)

    def time_of(self, tokens: list[int]) -> tuple[float, int]:
        """Return the time of an iteration's collectives, and until when that holds without sending any.

        Here that is never, so every iteration goes through `iterate`.
        """
        return 0, 0

    def add(self, tokens: list[int], iterations: float) -> None:
        """Note iterations that have taken the time that `time_of` gave."""

    def iterate(self, compute: float, tokens: list[int]) -> Waiting:
        """Run an iteration, with its compute in equal pieces between its collectives."""
        env, begin, piece = self._env, self._env.now, round(compute / self._count)
        left = Counter({index: step.repeats for index, step in enumerate(self._steps)})
        while left:
            for index in left:
                computed = env.timeout(piece)
                if not self._overlaps:
                    yield computed
                yield self._steps[index].send(env, tokens) & computed
            left -= Counter(left.keys())
        return env.now - begin - piece * self._count

    def finish(self) -> Generator[simpy.Event, Any, None]:
        """Send what is still to be sent."""
        yield from ()


class SampledExchanges(SentExchanges):
    """A replica's collectives that leave a node, of which one of each kind is sent and timed at intervals.

    The bytes of the others follow as a steady load during the next interval.
    """

    def __init__(
        self, steps: list[_PlacedGroup], network: Network, overlaps: bool, interval: Callable[[], float]
    ) -> None:
        super().__init__(steps, network, overlaps)
        self._interval, self._stretch, self._due = interval, 1, 0
        self._load, self._load_due = self._env.event().succeed(), 0  # and when it should have ended
        # Thousands of collectives add up to a token's time, as they do to a program's, so none need be exact.
        network.hints.is_program[[caller.network.account for step in steps for caller in step.callers]] = True
        # A nominal time only scales a sample to other sizes, so it can be rough.
        self._byte_time = byte_time_of(network)
        self._latency = network.model.launch_overhead(2) + 2 * network.model.longest_flight
        self._sampled_at: dict[tuple[int, bool], int] = {}
        self._changes = [time for time in network.model.changes if time > network.now]

    def _nominal(self, step: _PlacedGroup, tokens: int) -> float:
        return self._latency + step.callers[0].exchange.size * tokens * self._byte_time

    @staticmethod
    def _kind(tokens: list[int]) -> tuple[int, bool]:
        """Return the kind of a batch: its size within a factor of four, and whether its ranks are about even."""
        most = max(tokens)
        return most.bit_length() // 2, 2 * sum(tokens) > most * len(tokens)

    def time_of(self, tokens: list[int]) -> tuple[float, int]:
        kind, most, time, due = self._kind(tokens), max(tokens), 0.0, self._due
        for step in self._steps:
            if not step.slowness:
                return 0, 0
            if (slowness := step.slowness.get(kind)) is None:
                # The nearest kind stands in, but only until a sample can be sent.
                slowness = step.slowness[min(step.slowness, key=lambda other: abs(other[0] - kind[0]))]
                due = min(due, self._load_due)
            time += step.repeats * slowness * self._nominal(step, most)
        return time, due

    def add(self, tokens: list[int], iterations: float) -> None:
        mean = iterations * sum(tokens) / len(tokens)
        for step in self._steps:
            step.unsent += step.repeats * mean

    def iterate(self, compute: float, tokens: list[int]) -> Waiting:
        env, begin, left = self._env, self._env.now, 1.0
        while left > 0:
            start, (time, due) = env.now, self.time_of(tokens)
            is_nearly_over = left * self._count < len(self._steps)  # so that a sample would outlast the iteration
            if not time or (due <= start and not is_nearly_over):
                start += yield from self._wait_for_a_late_load()
                yield from self._sample(compute, tokens)
                time, due = self.time_of(tokens)
            duration = joined(compute, time, self._overlaps)
            end = start + round(left * duration)
            if end <= due or is_nearly_over:
                yield env.timeout(max(end - env.now, 0))
                break
            yield env.timeout(max(min(due, end) - env.now, 0))
            done = min((env.now - start) / duration, left)
            self.add(tokens, done)
            left -= done
        self.add(tokens, left)
        return max(env.now - begin - compute, 0)

    def _wait_for_a_late_load(self) -> Waiting:
        """Stand still until an overdue load has ended. The collectives that it stands for would have been as late."""
        begin = self._env.now
        if begin >= self._load_due and not self._load.triggered:
            yield self._load
        return self._env.now - begin

    def _sample(self, compute: float, tokens: list[int]) -> Generator[simpy.Event, Any, None]:
        """Time one collective of each step, and then start the load of those that were not sent."""
        env, (expected, _), kind = self._env, self.time_of(tokens), self._kind(tokens)
        shortest = joined(compute, expected, self._overlaps) * len(self._steps) / self._count / _MOST_SAMPLED
        if expected and not self._load.triggered:  # the sample would meet the load that stands for it
            self._due = max(self._due, self._load_due)
            return
        # The interval follows from earlier samples alone. Otherwise a rare slow sample would count for too little.
        interval = round(max(self._interval() * self._stretch, shortest)) + 1
        self._due = min([round(env.now) + interval, *(time for time in self._changes if time > env.now)])
        self._forget_old_samples(kind, interval)
        is_even = sum(tokens) >= _EVEN * max(tokens) * len(tokens)
        sent = [_rounded(max(tokens))] * len(tokens) if is_even else tokens
        for step in self._steps:
            begin = env.now
            yield step.send(env, sent)
            step.slowness[kind] = (env.now - begin) / self._nominal(step, max(sent))
            step.unsent -= sum(sent) / len(sent)
        is_steady = abs(self.time_of(tokens)[0] - expected) <= _SAME_TIME * expected
        self._stretch = min(2 * self._stretch, _LONGEST_STRETCH) if is_steady else 1
        if self._load.triggered:
            # The load is overdue when it has had its interval, and also the time that its collectives would take.
            samples = [step.slowness[kind] * self._nominal(step, max(sent)) for step in self._steps]
            needed = sum(
                time * max(step.unsent, 0) / np.mean(sent) for time, step in zip(samples, self._steps, strict=True)
            )
            duration = round(_LOAD_SHARE * max(self._due - env.now, 0))
            self._load_due = round(env.now + max(duration, needed) + _GRACE * max(samples)) + 1
            self._start_load(duration, _rounded)

    def _forget_old_samples(self, kind: tuple[int, bool], interval: int) -> None:
        """Drop the samples of other kinds of batch that are old, or from before a change of the links."""
        now = round(self._env.now)
        since = max([now - _INTERVALS_KEPT * interval, *(time for time in self._changes if time <= now)])
        self._sampled_at[kind] = now
        for other in [other for other, time in self._sampled_at.items() if time < since]:
            del self._sampled_at[other]
            for step in self._steps:
                if len(step.slowness) > 1:
                    step.slowness.pop(other, None)

    def _start_load(self, duration: int, whole: Callable[[Any], int]) -> None:
        events = []
        for step in self._steps:
            if (tokens := whole(max(round(step.unsent), 0))) > 0:
                step.unsent -= tokens
                events += [event for caller in step.callers for event in caller.spread(tokens, duration)]
        self._load = self._env.all_of(events)

    def finish(self) -> Generator[simpy.Event, Any, None]:
        yield self._load
        self._start_load(0, int)
        yield self._load


def _rounded(tokens: int) -> int:
    """Round down to four significant bits, so that sizes recur."""
    return tokens - tokens % (1 << max(tokens.bit_length() - 4, 0))
