"""Runs jobs together and each job alone, to measure how much they slow each other.

A job that left after one step would miss the traffic of slower jobs, and they would miss its traffic. So a training
job is measured over every step that it begins before all jobs have run once. It keeps stepping until every job's
measured steps have ended.
"""

import gc
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import simpy

from netsim.network import Network
from netsim.support.errors import RunError
from netsim.support.metrics import describe, is_declared
from netsim.support.units import NEVER, PS_PER_S, seconds
from netsim.workload.base import CallCounts, Lengths, Outcome, Workload, WorkloadSpec, play, wind_down
from netsim.workload.delivery import delivered_so_far, delivery_metrics
from netsim.workload.jobs.starvation import StarvationWatch
from netsim.workload.synthetic.background import Background, BackgroundSpec
from netsim.workload.synthetic.open_loop import OpenLoop


class Named(NamedTuple):
    """The metrics of all jobs, each prefixed with its job's name."""

    metrics: dict[str, Any]
    prefixes: dict[str, str]
    warnings: list[str]  # for each job whose prefix is not its name


def named_metrics(figures: dict[str, dict[str, Any]]) -> Named:
    """Prefix each job's metrics with the job's name, adding `_job` where names would clash."""
    prefixes: dict[str, str] = {}
    taken: set[str] = set()
    # Shorter names first, so that `gpt` keeps `gpt_step_time_s` and `gpt_step` gives way.
    for job in sorted(figures, key=len):
        prefix = job
        while any(f"{prefix}_{key}" in taken or is_declared(f"{prefix}_{key}") for key in figures[job]):
            prefix += "_job"
        prefixes[job] = prefix
        taken |= {f"{prefix}_{key}" for key in figures[job]}
    metrics = {f"{prefixes[job]}_{key}": value for job, own in figures.items() for key, value in own.items()}
    warnings = [
        f"the figures of job '{job}' start with {prefix}_, to tell them from others"
        for job, prefix in prefixes.items()
        if prefix != job
    ]
    return Named(metrics, prefixes, warnings)


MAX_STEPS = 1000  # of one job
_JUST_BEGUN = 0.1  # of a step; without this margin, jobs that end nearly together would each be measured twice


class Measurement:
    """Runs the measured jobs and keeps their outcomes by job number. `done` fires when all measured runs have ended."""

    def __init__(self, env: simpy.Environment, jobs: dict[int, Workload]) -> None:
        self.done = env.event()
        self.runs: dict[int, list[Outcome]] = {job: [] for job in jobs}
        self.all_ran_at = 0  # when the last job ended its first run
        self._jobs = jobs
        self._counted = dict.fromkeys(jobs, 1)  # how many of each job's runs are measured
        self._began: dict[int, int] = {}  # the start time of each job's current run

    def run(self, job: int, network: Network, start: int) -> Generator[simpy.Event, Any, None]:
        """Run a job from its start, as a SimPy process."""
        workload, runs = self._jobs[job], self.runs[job]
        yield network.env.timeout(start)
        while not self.done.triggered and len(runs) < (MAX_STEPS if workload.keeps_stepping else 1):
            self._began[job] = network.now
            outcome = yield from (workload.step_again(network) if runs else workload.run(network))
            del self._began[job]
            # The counters of all links would take much memory, and are read once for all jobs.
            runs.append(replace(outcome, link_use=None, tables={} if workload.keeps_stepping else outcome.tables))
            if len(runs) == 1 and all(self.runs.values()):
                self.all_ran_at = network.now
                self._count_steps_begun(network.now)
            if not self.done.triggered and all(len(self.runs[each]) >= self._counted[each] for each in self.runs):
                self.done.succeed()

    def _count_steps_begun(self, now: int) -> None:
        for job, runs in self.runs.items():
            if not self._jobs[job].uses_storage:  # the first run of a job with storage already holds many steps
                is_well_begun = now - self._began.get(job, now) > _JUST_BEGUN * runs[-1].link_time
                self._counted[job] = len(runs) + is_well_begun

    @property
    def has_steps_under_way(self) -> bool:
        """Whether some job is in the middle of a step."""
        return bool(self._began)

    def counted_runs(self, job: int) -> list[Outcome]:
        """Return the runs of a job that are measured."""
        return self.runs[job][: self._counted[job]]

    def warnings(self, job: int) -> list[str]:
        """Return a job's warnings."""
        limit = f"it left after {MAX_STEPS:,} steps, which is the limit, so the other jobs ran partly without it"
        return self.runs[job][0].warnings + [limit] * (len(self.runs[job]) == MAX_STEPS)


def mean_of(runs: list[Outcome]) -> Outcome:
    """Return the first of a job's runs, with the mean times of all of them."""
    if len(runs) == 1:
        return runs[0]
    times = {name: fmean(run.metrics[name] for run in runs) for name in runs[0].metrics if describe(name).for_each_job}
    return replace(runs[0], metrics=runs[0].metrics | times, link_time=round(fmean(run.link_time for run in runs)))


@dataclass(eq=False)
class PlacedJob:
    """A job that has been placed on the network."""

    name: str
    start: int
    spec: WorkloadSpec
    shared: Workload  # runs beside the other jobs
    prepare: Callable[[], Workload]  # makes a copy to run alone

    @property
    def stop(self) -> int:
        """The time at which a synthetic job stops sending, or NEVER."""
        return self.spec.stop if isinstance(self.spec, BackgroundSpec) and self.spec.stop is not None else NEVER


@dataclass
class Jobs(Workload):
    """Runs several jobs until all but the background traffic have ended."""

    places: np.ndarray
    jobs: list[PlacedJob]
    bandwidth: int  # of a NIC

    def __post_init__(self) -> None:
        self.uses_storage = any(job.shared.uses_storage for job in self.jobs)
        self._expected_end = NEVER  # until the jobs have run alone

    @property
    def _measured(self) -> list[PlacedJob]:
        return [job for job in self.jobs if not isinstance(job.spec, BackgroundSpec)]

    @property
    def rough_bytes(self) -> float:
        """An estimate for all jobs together, and for the measured jobs alone."""
        measured = sum(job.shared.rough_bytes * (1 + self._rough_runs(job)) for job in self._measured)
        return measured + sum(size for size, _ in self._rough_background())

    def _rough_duration(self, workload: Workload) -> float:
        sending = workload.rough_bytes / len(workload.places) * 8 * PS_PER_S / self.bandwidth
        return max(workload.rough_compute_time, sending, 1)

    @property
    def _rough_end(self) -> float:
        return max(job.start + self._rough_duration(job.shared) for job in self._measured)

    def _rough_runs(self, job: PlacedJob) -> float:
        """Estimate how many times a job repeats before the last measured job ends."""
        if not job.shared.keeps_stepping:
            return 1
        return min((self._rough_end - job.start) / self._rough_duration(job.shared), MAX_STEPS)

    def _rough_background(self) -> Iterator[tuple[float, float]]:
        """Yield the bytes and the messages that each background job sends until the measured jobs end."""
        for job in self.jobs:
            if isinstance(job.spec, BackgroundSpec):
                sending = seconds(max(min(job.stop, self._rough_end) - job.start, 0))
                size = len(job.shared.places) * job.spec.offered_load * self.bandwidth / 8 * sending
                yield size, size / job.spec.message_size

    @property
    def call_counts(self) -> CallCounts:
        # Each measured job also runs alone.
        calls = sum(job.shared.call_counts.calls * (1 + self._rough_runs(job)) for job in self._measured)
        background = sum(messages for _, messages in self._rough_background())
        messages = background + 2 * sum(job.shared.call_counts.messages for job in self._measured)
        return CallCounts(calls + background, max(job.shared.call_counts.widest for job in self.jobs), messages)

    def progress(self, network: Network) -> float:
        return min(network.now / self._expected_end, 0.99)

    def run(self, network: Network) -> Generator[simpy.Event, Any, Outcome]:
        env, begin, measured = network.env, network.now, self._measured
        views = {job: network.for_job(index, job.spec.traffic_class) for index, job in enumerate(self.jobs)}
        # Run each job alone first: beside background traffic, a job that deadlocks would wait for ever.
        alone = {job: _run_alone(job, views[job], steps=1) for job in measured}
        self._expected_end = max(job.start + own.link_time for job, own in alone.items()) + 1
        background = {job: _background(job, views[job]) for job in self.jobs if job not in measured}
        watch = StarvationWatch(network, {self.jobs.index(job): job.name for job in measured}, [*background.values()])
        numbers = {job: self.jobs.index(job) for job in measured}
        measurement = Measurement(env, {numbers[job]: job.shared for job in measured})
        for job in self.jobs:
            network.hints.job_starts.append(job.start)
            if job in background:
                env.process(background[job].run(watch.look))
            else:
                env.process(measurement.run(numbers[job], views[job], job.start))
        yield measurement.done | watch.starved
        if watch.starved.triggered:
            yield from wind_down(network)  # a deadlock looks the same until the background stops
            raise RunError(watch.starved.value)

        runs = {job: measurement.counted_runs(numbers[job]) for job in measured}
        if len(network.fault_timeline.times()) > 1:  # later steps meet other faults, so run as many steps alone
            alone |= {job: _run_alone(job, views[job], len(own)) for job, own in runs.items() if len(own) > 1}
        outcomes = {job: mean_of(own) for job, own in runs.items()}
        figures = {job.name: _figures(outcomes[job], alone[job]) for job in measured}
        metrics, prefixes, warnings = named_metrics(
            figures | {each.name: each.figures() for each in background.values()}
        )
        warnings += [f"{job.name}: {warning}" for job in measured for warning in measurement.warnings(numbers[job])]
        warnings += [f"{each.name}: {warning}" for each in background.values() for warning in each.warnings()]
        duration, link_use = network.now - begin, network.port_use()
        unmetered = sum(outcome.add_unmetered(link_use) for own in measurement.runs.values() for outcome in own)
        slowdowns = [own["slowdown"] for own in figures.values()]
        metrics["completion_time_s"] = seconds(measurement.all_ran_at - begin)
        metrics |= {"slowdown_mean": float(np.mean(slowdowns)), "slowdown_max": max(slowdowns)}
        for name in ("compute_s", "exposed_communication_s"):
            metrics[name] = float(np.mean([own[name] for own in figures.values()]))
        metrics |= delivery_metrics(network.meter, duration, unmetered)
        is_unfinished = measurement.has_steps_under_way or any(job.spec.needs_accounts() for job in self.jobs)
        if is_unfinished and network.keeps_accounts:
            metrics |= delivered_so_far(network, duration)
        if fit := [each.metrics["fits_memory"] for each in outcomes.values() if "fits_memory" in each.metrics]:
            metrics["fits_memory"] = all(fit)
        tables = _joined_tables([outcomes[job].tables if job in outcomes else {} for job in self.jobs])
        first_start = min(job.start for job in self.jobs)
        whole = Outcome(metrics, link_use, duration, warnings, tables, measured_from=first_start, job_prefixes=prefixes)
        for job, own in outcomes.items():
            whole.lengths |= of_job(numbers[job], own.lengths)
            whole.longer += [of_job(numbers[job], request) for request in own.longer]
        return whole


def _joined_tables(tables: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Join the jobs' tables of each kind, with each row's job number."""
    joined = {}
    for name in ("messages", "requests", "decoded"):
        logs = {job: own[name] for job, own in enumerate(tables) if name in own}
        for job, log in logs.items():
            log["job"] = job
        if logs:
            joined[name] = np.concatenate(list(logs.values()), dtype=log.dtype)
    return joined


def of_job(number: int, lengths: Lengths) -> Lengths:
    """Return a job's lengths by their keys in the list of jobs."""
    return {f"jobs.{number}.workload.{key}": length for key, length in lengths.items()}


def _figures(outcome: Outcome, alone: Outcome) -> dict[str, Any]:
    """Return a job's own metrics, without the job's prefix."""
    beside_others, by_itself = (each.judged_by or each.link_time for each in (outcome, alone))
    slowdown = beside_others / by_itself if by_itself else 1.0
    own = {name: value for name, value in outcome.metrics.items() if describe(name).for_each_job or name == "saturated"}
    return {"time_s": seconds(outcome.link_time), "alone_s": seconds(alone.link_time), "slowdown": slowdown, **own}


def _run_alone(job: PlacedJob, network: Network, steps: int) -> Outcome:
    """Run a job on an idle copy of the network, from the same time, so that it meets the same faults."""
    twin, workload = network.idle_twin(), job.prepare()
    twin.hints.job_starts.extend([job.start] * twin.model.jobs)
    if job.start:
        twin.env.run(until=job.start)
    mean = mean_of([play(workload, twin) for _ in range(steps)])
    times = Outcome({}, None, mean.link_time, judged_by=mean.judged_by)
    # Free the copy now: it has large arrays in reference cycles, and the collector is paused during a run.
    del twin, workload, mean
    gc.collect(0)
    return times


def _background(job: PlacedJob, network: Network) -> Background:
    assert isinstance(job.shared, OpenLoop)
    assert isinstance(job.spec, BackgroundSpec)
    return Background(job.name, network, job.shared.traffic, job.spec.message_size, job.start, job.stop)
