"""The cost and times of each candidate, and the rule that chooses among the candidates."""

from dataclasses import dataclass, field
from itertools import compress
from statistics import geometric_mean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from netsim.experiment.studies.design.clusters import Cluster, Scenario
from netsim.experiment.studies.design.runs import RunRequest
from netsim.experiment.studies.design.study import Study
from netsim.experiment.studies.design.topologies import TREES

RESOLUTION = 0.01  # times, and costs of the work, that are closer than this are taken to be the same
GAIN_OF_A_LAYOUT = 1.03  # that a network's own layout is allowed to have over the non-blocking switch's
# Of the time that a network adds to a non-blocking switch's. It covers 95% of the errors in docs/validation.md.
_ERROR_OF_A_LOSS = 0.25
_THINNING = ("oversubscription", "global_links_per_switch", "parallel_links")


def on_pareto_front(losses: ArrayLike) -> np.ndarray:
    """Mark each loss that is lower than all before it. `losses` are in order of cost, cheapest first."""
    losses = np.asarray(losses, float)
    return losses < np.minimum.accumulate([np.inf, *losses[:-1]])


@dataclass(eq=False)
class Option:
    """A candidate: a cluster with a network. Each list of times has an entry for each workload."""

    name: str
    cluster: Cluster
    settings: dict[str, Any]  # of a run: its topology, technology, routing and any transport
    figures: dict[str, float]  # its costs and power
    fatness: float  # orders the networks of one shape, whatever their technology
    ideal_s: list[float] = field(default_factory=list)  # on a non-blocking switch
    first_s: list[float] = field(default_factory=list)  # on the first seed; or where that has not run, a lower bound
    runs: dict[int, RunRequest] = field(default_factory=dict)  # by scenario, the request that gave its first times
    seeds_s: list[list[float]] = field(default_factory=list)  # of a finalist, for each seed
    placements_s: dict[str, list[float]] = field(default_factory=dict)  # of a finalist, for each other placement
    error: str = ""  # why a run failed

    @property
    def shape(self) -> str:
        """What it has in common with the networks that are only thinner or fatter."""
        return repr({key: value for key, value in self.settings["topology"].items() if key not in _THINNING})

    @property
    def is_tree(self) -> bool:
        """Whether it is a fat tree, with or without rails."""
        return self.settings["topology"]["kind"] in TREES

    @property
    def cost_usd(self) -> float:
        """The cost of the network."""
        return self.figures["cost_usd"]

    @property
    def cluster_cost_usd(self) -> float:
        """The cost of the network, the nodes and their energy."""
        return self.figures["cluster_cost_usd"]

    @property
    def times_s(self) -> list[float]:
        """The best estimate of each workload's time."""
        return np.mean(self.seeds_s, axis=0).tolist() if self.seeds_s else self.first_s

    @property
    def has_run(self) -> bool:
        """Whether all workloads have run to their end, so that its times are not merely bounds."""
        return len(self.runs) == len(self.cluster.scenarios) and not self.error

    @property
    def is_finalist(self) -> bool:
        """Whether it has run on the other placements too."""
        return bool(self.seeds_s) and not self.error

    @property
    def time(self) -> float:
        """The geometric mean of the workloads' times, in seconds."""
        return geometric_mean(self.times_s)

    @property
    def cost_of_work(self) -> float:
        """A figure in proportion to what the cluster costs for the work that it does."""
        return self.cost_with(self.times_s)

    def cost_with(self, times: list[float]) -> float:
        """Return the `cost_of_work` if the workloads took these times."""
        return self.cluster_cost_usd * geometric_mean(times) / self.cluster.mean_copies

    @property
    def slowdown(self) -> float:
        """The largest ratio of a workload's time to its time on a non-blocking switch."""
        return self.slowdown_of(self.times_s)

    @property
    def margin(self) -> float:
        """The relative uncertainty of the times: half their range over the seeds, plus the engine's own error."""
        spread = np.ptp(self.seeds_s, axis=0) / 2 / self.times_s if self.seeds_s else 0
        return float(np.max(spread)) + RESOLUTION + _ERROR_OF_A_LOSS * max(1 - 1 / self.slowdown, 0)

    def note_run(self, scenario: int, request: RunRequest, times: dict[int, float]) -> None:
        """Keep a scenario's run on the first seed, with the time of each of its workloads."""
        self.runs[scenario] = request
        for workload, time in times.items():
            self.first_s[workload] = time

    def request(self, scenario: Scenario, workload: Any, seed: int, label: str = "", **more: Any) -> RunRequest:
        """Return a request to run a workload, which stands for a scenario, on this option's network."""
        settings = self.settings | {"workload": workload, "seed": seed} | more
        return RunRequest(self.name, f"{scenario.name}, {label}" if label else scenario.name, settings)

    def slowdown_of(self, times: list[float]) -> float:
        """Return the largest ratio of a workload's time in `times` to its time on a non-blocking switch."""
        return float(np.max(np.divide(times, self.ideal_s)))


def within_budget(options: list[Option], study: Study) -> list[Option]:
    """List the options whose networks are within a study's budget, or all options if there is no budget."""
    return [each for each in options if each.cost_usd <= (study.budget or each.cost_usd)]


def objective(option: Option, study: Study) -> float:
    """Return the figure that a study's aim would have least."""
    if study.aims_at_least_cost:
        return option.cost_of_work
    return option.cluster_cost_usd if study.slowdown else option.time / option.cluster.mean_copies


def meeting(options: list[Option], study: Study) -> list[Option]:
    """List the options that meet a study's aims, with the choice first."""
    affordable = [each for each in within_budget(options, study) if not each.error]
    affordable.sort(key=lambda each: (each.cluster_cost_usd, each.time))
    if study.slowdown:
        passing = [each for each in affordable if each.slowdown <= study.slowdown]
        dearest = min((each.cluster_cost_usd + RESOLUTION * each.cost_usd for each in passing), default=0)
        as_cheap = [each for each in passing if each.cluster_cost_usd <= dearest]
        return _safest_first(as_cheap) + passing[len(as_cheap) :]
    least = min((objective(each, study) for each in affordable), default=0)
    as_good = [each for each in affordable if objective(each, study) <= least * (1 + RESOLUTION)]
    return as_good if study.budget else _safest_first(sorted(as_good, key=lambda each: each.cost_of_work))


def _safest_first(options: list[Option]) -> list[Option]:
    """Reorder options that meet the aims equally well, so that those which a bad placement costs more come last."""

    def at_worst(option: Option) -> float:
        return max(map(option.cost_with, [option.times_s, *option.placements_s.values()]))

    safest = min(map(at_worst, [each for each in options if each.placements_s] or options), default=0)
    return sorted(options, key=lambda each: at_worst(each) > safest * (1 + RESOLUTION))


def choice(options: list[Option], study: Study) -> Option | None:
    """Return the option that best meets a study's aims, if any does."""
    return next(iter(meeting(options, study)), None)


def nearest(options: list[Option], study: Study) -> Option:
    """Return the chosen option, or else the option that comes closest to the study's aims."""
    affordable = within_budget(options, study)
    if not affordable:
        return min(options, key=lambda each: each.cost_usd)
    return choice(options, study) or min(affordable, key=lambda each: (bool(each.error), each.slowdown))


def longest_times(option: Option, done: list[Option], study: Study) -> np.ndarray | None:
    """Return the time beyond which each workload would keep an option from beating those that are `done`.

    Returns None if the option's bounds already keep it from that.
    """
    times, best = np.array(option.first_s), nearest(done, study)
    if not within_budget([option], study):
        return times * np.inf if option.cost_usd < best.cost_usd and not within_budget(done, study) else None
    if not within_budget(done, study):
        return times * np.inf
    if study.slowdown:
        # At nearly the same cost, a tree is likely to be safer under a bad placement than another shape.
        tie = RESOLUTION * best.cost_usd if option.is_tree and not best.is_tree else 0
        if best.slowdown <= study.slowdown and option.cluster_cost_usd >= best.cluster_cost_usd + tie:
            return None
        limits = np.multiply(option.ideal_s, max(study.slowdown, best.slowdown / (1 + RESOLUTION)))
    else:
        least = min(objective(each, study) for each in within_budget(done, study))
        wins_a_tie = study.budget and option.cluster_cost_usd < best.cluster_cost_usd
        allowed = least * (1 + RESOLUTION if wins_a_tie else 1 - RESOLUTION / 2)
        limits = times * (allowed / objective(option, study)) ** len(times)
    return limits if (limits > times).all() else None


def front_of(options: list[Option]) -> list[Option]:
    """List the Pareto front, cheapest first: the options that are faster than every cheaper option."""
    options = sorted((each for each in options if each.has_run), key=lambda each: (each.cluster_cost_usd, each.time))
    return list(compress(options, on_pareto_front([each.time for each in options])))
