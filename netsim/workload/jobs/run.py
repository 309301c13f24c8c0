"""Runs jobs together and each alone, to see what they cost each other."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np
import simpy

from netsim.network import Network
from netsim.support.errors import RunError
from netsim.support.metrics import Metric, declare, describe
from netsim.support.units import NEVER, seconds
from netsim.workload.base import Breadth, Outcome, Workload, WorkloadSpec, play
from netsim.workload.deadlock import wind_down
from netsim.workload.delivery import declare_account_metrics, delivered_so_far, delivery_metrics
from netsim.workload.jobs.names import named_metrics
from netsim.workload.jobs.starvation import StarvationWatch
from netsim.workload.messages import joined_messages
from netsim.workload.synthetic.background import Background, BackgroundSpec
from netsim.workload.synthetic.open_loop import OpenLoop

declare(
    Metric("{}_time_s", "s", "{} time", "lower"),
    Metric("{}_alone_s", "s", "{} alone", "lower"),
    Metric("{}_slowdown", "", "{} slowdown", "lower", in_summary=True),
    Metric("slowdown_mean", "", "mean slowdown", "lower"),
    Metric("slowdown_max", "", "worst slowdown", "lower", plot="slowdown"),
)
declare_account_metrics("{}", "{}")


@dataclass(eq=False)
class PlacedJob:
    """A job that has its places is prepared twice: to run beside the others, and alone."""

    name: str
    start: int
    spec: WorkloadSpec
    shared: Workload
    alone: Workload

    @property
    def stop(self) -> int:
        """The time at which a synthetic job stops sending, or NEVER."""
        return self.spec.stop if isinstance(self.spec, BackgroundSpec) and self.spec.stop is not None else NEVER


@dataclass
class Jobs(Workload):
    """This workload runs until every job but the background traffic has ended."""

    places: np.ndarray
    jobs: list[PlacedJob]

    def __post_init__(self) -> None:
        self.uses_storage = any(job.shared.uses_storage for job in self.jobs)

    @property
    def _measured(self) -> list[PlacedJob]:
        return [job for job in self.jobs if not isinstance(job.spec, BackgroundSpec)]

    @property
    def rough_bytes(self) -> float:
        """A background rank is taken to send about as much as a measured one."""
        measured = self._measured
        ranks = sum(len(job.shared.places) for job in measured)
        return sum(job.shared.rough_bytes for job in measured) * (1 + len(self.places) / ranks)

    @property
    def breadth(self) -> Breadth:
        each = [job.shared.breadth for job in self.jobs]
        return Breadth(2 * sum(calls for calls, _ in each), max(widest for _, widest in each))  # each also runs alone

    def progress(self, network: Network) -> float:
        return min(network.now / self._expected_end, 0.99)

    def doubts(self, network: Network, outcome: Outcome, places: np.ndarray | None = None) -> list[str]:
        """Each job has been judged on its own, when it ended."""
        return []

    def run(self, network: Network) -> Generator[simpy.Event, Any, Outcome]:
        env, begin, measured = network.env, network.now, self._measured
        views = {job: network.for_job(index, job.spec.traffic_class) for index, job in enumerate(self.jobs)}
        # First, since a job that deadlocks would otherwise wait for ever beside background traffic.
        alone = {job: _run_alone(job, views[job]) for job in measured}
        self._expected_end = max(job.start + own.link_time for job, own in alone.items()) + 1
        background = {job: _background(job, views[job]) for job in self.jobs if job not in measured}
        watch = StarvationWatch(network, {self.jobs.index(job): job.name for job in measured}, [*background.values()])
        processes = {
            job: env.process(background[job].run(watch.look) if job in background else _start(job, views[job]))
            for job in self.jobs
        }
        yield env.all_of([processes[job] for job in measured]) | watch.starved
        if watch.starved.triggered:
            yield from wind_down(network)  # a deadlock looks the same until the background stops
            raise RunError(watch.starved.value)

        outcomes: dict[PlacedJob, Any] = {job: processes[job].value for job in measured}
        figures = {job.name: _figures(outcomes[job], alone[job]) for job in measured}
        metrics, prefixes, warnings = named_metrics(
            figures | {each.name: each.figures() for each in background.values()}
        )
        warnings += [f"{job.name}: {warning}" for job in measured for warning in outcomes[job].warnings]
        warnings += [f"{each.name}: {warning}" for each in background.values() for warning in each.warnings()]
        duration, link_use = network.now - begin, network.port_use()
        unmetered = sum(outcome.add_unmetered(link_use) for outcome in outcomes.values())
        slowdowns = [own["slowdown"] for own in figures.values()]
        metrics["completion_time_s"] = seconds(duration)
        metrics |= {"slowdown_mean": float(np.mean(slowdowns)), "slowdown_max": max(slowdowns)}
        for name in ("compute_s", "exposed_communication_s"):
            metrics[name] = float(np.mean([own[name] for own in figures.values()]))
        metrics |= delivery_metrics(network.meter, duration, unmetered)
        if any(job.spec.needs_accounts() for job in self.jobs):
            metrics |= delivered_so_far(network, duration)
        tables = joined_messages([outcomes[job].tables if job in outcomes else {} for job in self.jobs])
        first_start = min(job.start for job in self.jobs)
        return Outcome(metrics, link_use, duration, warnings, tables, measured_from=first_start, job_prefixes=prefixes)


def _figures(outcome: Outcome, alone: Outcome) -> dict[str, Any]:
    """Return a job's own metrics, under the names that follow the job's."""
    beside_others, by_itself = (each.judged_by or each.link_time for each in (outcome, alone))
    slowdown = beside_others / by_itself if by_itself else 1.0
    own = {name: value for name, value in outcome.metrics.items() if describe(name).for_each_job}
    return {"time_s": seconds(outcome.link_time), "alone_s": seconds(alone.link_time), "slowdown": slowdown, **own}


def _run_alone(job: PlacedJob, network: Network) -> Outcome:
    """Run a job on an idle copy of the network, from the same time, so that it meets the same faults."""
    twin = network.idle_twin()
    if job.start:
        twin.env.run(until=job.start)
    return play(job.alone, twin)


def _background(job: PlacedJob, network: Network) -> Background:
    assert isinstance(job.shared, OpenLoop)
    assert isinstance(job.spec, BackgroundSpec)
    return Background(job.name, network, job.shared.traffic, job.spec.message_size, job.start, job.stop)


def _start(job: PlacedJob, network: Network) -> Generator[simpy.Event, Any, Outcome]:
    yield network.env.timeout(job.start)
    outcome = yield from job.shared.run(network)
    outcome.warnings += job.shared.doubts(network, outcome, job.shared.places)
    return outcome
