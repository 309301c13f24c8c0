"""Several synthetic jobs at once, as open-loop packets. Each is measured over a window of its own."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import simpy

from netsim.network import Network
from netsim.network.sources import ARRIVALS, Traffic, created_before
from netsim.support.errors import InputError
from netsim.support.units import MAX_TIME, NEVER, PAST_MAX_TIME, seconds
from netsim.workload.base import LONGER, Lengths, Outcome, TooShort, Workload
from netsim.workload.delivery import account_metrics
from netsim.workload.jobs.run import PlacedJob, named_metrics, of_job
from netsim.workload.synthetic.open_loop import DRAIN_CHECKS, OpenLoop, datagram_warnings
from netsim.workload.synthetic.saturation import (
    FIRST_DURATION,
    FIRST_WARMUP,
    Observed,
    Verdict,
    Window,
    duration_for_some_packets,
    judge,
)

_FEW_UNSENT = 0.001  # of the measured packets, which is too few to move the 99th percentile far


class SharedTiming(Protocol):
    """These settings of the list of jobs stand for those that a job does not give."""

    @property
    def warmup(self) -> int | None: ...

    @property
    def duration(self) -> int | None: ...


class TimedJob(NamedTuple):
    """A synthetic job is measured from `begin` to `end`."""

    placed: PlacedJob
    load: OpenLoop
    begin: int
    end: int


def timed(job: PlacedJob, shared: SharedTiming) -> TimedJob:
    """Give a job its window: from the end of its warm-up, for its `duration` or else until it stops."""
    assert isinstance(job.shared, OpenLoop)
    spec = job.shared.spec
    warmup = shared.warmup if spec.warmup is None else spec.warmup
    if warmup is None:
        warmup = min(FIRST_WARMUP, (job.stop - job.start) // 4)
    duration = spec.duration or shared.duration or (FIRST_DURATION if job.stop == NEVER else job.stop)
    begin = job.start + warmup
    end = min(begin + duration, job.stop)
    if end <= begin:
        raise InputError(f"jobs: '{job.name}' stops before its warm-up has ended; shorten `warmup`")
    if 2 * end > MAX_TIME:
        raise InputError(f"jobs: {PAST_MAX_TIME}")
    return TimedJob(job, job.shared, begin, end)


@dataclass
class OpenLoopJobs(Workload):
    """This workload lasts until every job has been measured and has stopped. If all stop, the network then empties."""

    places: np.ndarray
    jobs: list[TimedJob]
    shared: SharedTiming

    @property
    def _all_stop(self) -> bool:
        return all(job.placed.stop != NEVER for job in self.jobs)

    @property
    def _end_of_load(self) -> int:
        return max(job.end if job.placed.stop == NEVER else job.placed.stop for job in self.jobs)

    @property
    def window(self) -> tuple[int, int]:
        return 0, NEVER if self._all_stop else self._end_of_load

    @property
    def rough_bytes(self) -> float:
        total = 0.0
        for placed, load, _, _ in self.jobs:
            sending = seconds(max(min(placed.stop, self._end_of_load) - placed.start, 0))
            total += load.bytes_per_s * sending
        return total

    def progress(self, network: Network) -> float:
        return min(network.now / self._end_of_load, 1)

    def run(self, network: Network) -> Generator[simpy.Event, Any, Outcome]:
        end = self._end_of_load
        windows = self._windows(network)
        network.meter.account_windows["drained"] = end + max(window.drain for window in windows)
        traffic = network.offer(*(self._traffic(network, index) for index in range(len(self.jobs))))
        offered = [
            created_before(traffic, job.end, index) - created_before(traffic, job.begin, index)
            for index, job in enumerate(self.jobs)
        ]
        if not all(offered):
            job = self.jobs[index := offered.index(0)]
            enough = {"duration": duration_for_some_packets(_packet_times(network, job), job.load.spec.offered_load)}
            raise TooShort(
                f"job '{job.placed.name}' creates no packet while it is measured; raise its duration or load",
                self._keyed(index, enough),
            )
        sent = [network.env.process(_sent_within_window(network, job, index)) for index, job in enumerate(self.jobs)]
        # A picosecond early, as a time series is sampled, so that the two add up exactly.
        yield network.env.timeout(end - 1)
        delivered = network.counters().accounts["bytes"]
        yield network.env.timeout(1)
        link_use = network.port_use()
        drained = yield from self._drain(network, offered, [window.drain for window in windows])

        figures, notes, lengths, longer, imprecise = {}, [], Lengths(), list[Lengths](), {}
        if self._all_stop:
            end, delivered, link_use = network.now, network.counters().accounts["bytes"], network.port_use()
            if left := _in_network(network):
                notes.append(f"{left:,} packets were still in the network when the run ended; raise `drain`")
                longer += [of_job(index, {"drain": LONGER * window.drain}) for index, window in enumerate(windows)]
        for index, (job, window) in enumerate(zip(self.jobs, windows, strict=True)):
            injected = yield sent[index]
            own, verdict = self._judge(network, index, window, offered[index], injected, drained[index])
            figures[job.placed.name], lengths = own, lengths | self._keyed(index, window._asdict())
            notes += [f"{job.placed.name}: {note}" for note in job.load.notes + verdict.warnings]
            longer += [self._keyed(index, request) for request in verdict.longer]
            if verdict.imprecision and job.placed.stop == NEVER:
                (key,) = self._keyed(index, {"duration": window.duration})
                imprecise[key] = f"{job.placed.name}: {verdict.imprecision}"
        accounts, histograms = network.counters().by_account
        for own, size in zip(figures.values(), delivered.sum(axis=1).tolist(), strict=True):
            own["bytes_delivered"] = size
        metrics, prefixes, warnings = named_metrics(figures)
        warnings += notes + datagram_warnings(network)
        accounts["bytes"] = delivered
        for index, own in enumerate(figures.values()):
            if own["saturated"]:
                # The other jobs of its class would give a latency that leaves out the slowest packets.
                _, traffic_class = network.for_job(index, self.jobs[index].placed.spec.traffic_class).job_and_class
                accounts["measured"][:, traffic_class] = 0
        whole = account_metrics(accounts, histograms, end)
        metrics |= {name: whole[name] for name in ("bytes_delivered", "throughput_bytes_per_s")}
        outcome = Outcome(metrics, link_use, end, warnings, accounts=(accounts, histograms), job_prefixes=prefixes)
        return replace(outcome, lengths=lengths, longer=longer, imprecise=imprecise)

    def _keyed(self, index: int, lengths: Lengths) -> Lengths:
        """Return a job's lengths by their dotted keys. A length that was given for all jobs keeps its plain key."""
        keyed = zip(lengths, of_job(index, lengths).items(), strict=True)
        return {name if getattr(self.shared, name, None) is not None else key: each for name, (key, each) in keyed}

    def _windows(self, network: Network) -> list[Window]:
        default = max(*(job.end - job.begin for job in self.jobs), 10 * network.model.longest_flight)
        return [
            Window(begin - placed.start, end - begin, default if load.spec.drain is None else load.spec.drain)
            for placed, load, begin, end in self.jobs
        ]

    def _traffic(self, network: Network, index: int) -> Traffic:
        """Return a job's sources with their times, and open the window of its account."""
        placed, load, begin, end = self.jobs[index]
        offer, account = load.traffic.offers[0], network.for_job(index, placed.spec.traffic_class).account
        offer.arrivals, offer.account, offer.seed = ARRIVALS.index(load.spec.arrivals), account, offer.seed + index
        offer.start, offer.stop, offer.abandon = placed.start, placed.stop, placed.stop
        network.meter.account_windows[["start", "end"]][account] = begin, end
        return load.traffic

    def _drain(
        self, network: Network, offered: list[int], limits: list[int]
    ) -> Generator[simpy.Event, Any, list[bool]]:
        """Go on for a while, and tell for each job whether all its measured packets arrive within its limit."""
        step = max(limits) // DRAIN_CHECKS
        if self._all_stop:
            # This time counts as part of the run, so it must not go on long after the last packet.
            step = min(step, max(network.model.longest_flight, step // DRAIN_CHECKS))
        deadlines, has_drained = [network.now + limit for limit in limits], [False] * len(self.jobs)
        while True:
            accounts = network.counters().accounts
            injected, arrived = accounts["injected"].sum(axis=1), accounts["measured"]["count"].sum(axis=1)
            for index, job in enumerate(self.jobs):
                # What a job has not sent when it stops is never sent.
                expected = offered[index] if job.placed.stop == NEVER else injected[index]
                has_drained[index] |= bool(arrived[index] == expected) and network.now <= deadlines[index]
            ahead = [deadline for deadline in deadlines if deadline > network.now]
            if not ahead or (not _in_network(network) if self._all_stop else all(has_drained)):
                return has_drained
            yield network.env.timeout(min(max(step, 1), min(ahead) - network.now))

    def _judge(
        self, network: Network, index: int, window: Window, offered: int, injected: int, has_drained: bool
    ) -> tuple[dict[str, Any], Verdict]:
        """Return a job's metrics over its window, and the verdict. It has no latency if that depends on the window."""
        job, trends = self.jobs[index], network.meter.trends[index]
        accounts, histograms = (each[index] for each in network.counters().by_account)
        duration, accepted = window.duration, int(accounts["accepted"].sum())
        figures = account_metrics(accounts, histograms, duration)
        figures["throughput_bytes_per_s"] = accepted * network.settings.packet_size / seconds(duration)
        kept = 0 if network.port_use()["drops"].any() else injected  # what is dropped fills no buffer
        slots = _packet_times(network, job)
        spec, latency = job.load.spec, figures["latency_mean_s"]
        precision = spec.precision_for(spec.duration or self.shared.duration)
        expected = offered if job.placed.stop == NEVER else int(accounts["injected"].sum())
        missing = 0 if has_drained else max(expected - int(accounts["measured"]["count"].sum()), 1)
        seen = Observed(spec.offered_load, slots, trends, offered, kept, accepted, missing, latency, precision)
        times = [time for other in self.jobs for time in (other.placed.start, other.placed.stop)]
        changes = [time - job.placed.start for time in times + network.fault_timeline.times("links", "switches")]
        verdict = judge(network, window, seen, changes, "its `warmup`")
        if verdict.saturated:
            figures |= {"latency_mean_s": None, "latency_p99_s": None}
        else:
            verdict.warnings.extend(_unsent_warnings(job, offered, offered - int(accounts["injected"].sum())))
        accepted_load = accepted / float((duration / slots).sum())
        figures |= verdict.errors.intervals(figures["latency_mean_s"], accepted_load)
        return {"accepted_load": accepted_load, "saturated": verdict.saturated, **figures}, verdict


def _packet_times(network: Network, job: TimedJob) -> np.ndarray:
    """Return the time that each of a job's senders takes for a packet."""
    return network.model.packet_time[np.flatnonzero(job.load.traffic.sources["count"])]


def _in_network(network: Network) -> int:
    """Count the open-loop packets that have been sent, and have neither arrived nor been lost."""
    accounts = network.counters().accounts
    lost = int(network.port_use()["drops"].sum()) if network.counts_congestion else 0
    return max(int(accounts["sent"].sum() - accounts["arrived"]["count"].sum()) - lost, 0)


def _unsent_warnings(job: TimedJob, offered: int, unsent: int) -> list[str]:
    """Warn if a job's `stop` cut off more than the packet that each sender may have been about to send."""
    senders = int(np.count_nonzero(job.load.traffic.sources["count"]))
    if unsent <= max(senders, _FEW_UNSENT * offered):
        return []
    return [
        f"{unsent:,} of its {offered:,} measured packets were still unsent at its `stop`, and its latency leaves them "
        "out; give it a `duration` that ends earlier"
    ]


def _sent_within_window(network: Network, job: TimedJob, index: int) -> Generator[simpy.Event, Any, int]:
    """Count the packets of a job that enter the network while it is measured."""
    counts = []
    for time in (job.begin, job.end):
        yield network.env.timeout(time - network.now)
        counts.append(int(network.counters().accounts["sent"][index].sum()))
    return counts[1] - counts[0]
