"""What is known of each network that could be built, and the rule by which one is chosen."""

from dataclasses import dataclass, field
from itertools import compress
from statistics import geometric_mean
from typing import Any

import numpy as np

from netsim.experiment.studies.design.estimates import Candidate
from netsim.experiment.studies.design.study import Study
from netsim.experiment.studies.pareto import on_pareto_front

RESOLUTION = 0.01  # times that are closer than this are taken to be the same


@dataclass(eq=False)
class Option:
    """An Option is a network with its cost, and the time of each workload on it."""

    name: str
    settings: dict[str, Any]  # of a run: its topology, technology and routing
    figures: dict[str, float]  # its costs and power
    ideal_s: list[float]
    screened_s: list[float]
    correction: list[float]  # until it is confirmed: what that did to the times of the network most like it
    seeds_s: list[list[float]] = field(default_factory=list)  # as confirmed, for each seed
    placements_s: dict[str, list[float]] = field(default_factory=dict)  # and for each other placement
    doubt: float = 0  # the share by which an estimate from excerpts may be off
    error: str = ""  # of a run that was to confirm it

    @property
    def candidate(self) -> Candidate:
        """Its name and settings."""
        return Candidate(self.name, self.settings)

    @property
    def cost_usd(self) -> float:
        """The cost of the whole network."""
        return self.figures["cost_usd"]

    @property
    def times_s(self) -> list[float]:
        """The best estimate of each workload's time."""
        times = np.mean(self.seeds_s, axis=0) if self.seeds_s else np.multiply(self.screened_s, self.correction)
        return times.tolist()

    @property
    def is_confirmed(self) -> bool:
        """Whether it was a finalist, and its runs succeeded."""
        return bool(self.seeds_s) and not self.error

    @property
    def time(self) -> float:
        """The geometric mean of the workloads' times, in seconds."""
        return geometric_mean(self.times_s)

    @property
    def slowdown(self) -> float:
        """The worst of the workloads' times, against the ideal network."""
        return self.slowdown_of(self.times_s)

    @property
    def margin(self) -> float:
        """The share by which its times are uncertain: half their range over the seeds, and what the method leaves."""
        spread = np.ptp(self.seeds_s, axis=0) / 2 / self.times_s if self.seeds_s else 0
        return float(np.max(spread)) + self.doubt + RESOLUTION

    def slowdown_of(self, times: list[float]) -> float:
        """Return the worst of some times, against the ideal network."""
        return float(np.max(np.divide(times, self.ideal_s)))


def within_budget(options: list[Option], study: Study) -> list[Option]:
    """List the options that a study's budget buys, which are all if it has none."""
    return [each for each in options if each.cost_usd <= (study.budget or each.cost_usd)]


def first_of_each_family(options: list[Option]) -> list[Option]:
    """List, in their order, the options that are the first of their kind of topology."""
    first: dict[str, Option] = {}
    for option in options:
        first.setdefault(option.settings["topology"]["kind"], option)
    return list(first.values())


def meeting(options: list[Option], study: Study) -> list[Option]:
    """List, from the cheapest, the options that meet a study's aims."""
    affordable = [each for each in within_budget(options, study) if not each.error]
    affordable.sort(key=lambda each: (each.cost_usd, each.time))
    if study.target:
        return [each for each in affordable if each.slowdown <= study.target]
    fastest = min((each.time for each in affordable), default=0)
    return [each for each in affordable if each.time <= fastest * (1 + RESOLUTION)]


def choice(options: list[Option], study: Study) -> Option | None:
    """Return the cheapest option that meets a study's aims, if any does."""
    return next(iter(meeting(options, study)), None)


def nearest(options: list[Option], study: Study) -> Option:
    """Return the choice, or else the option that is the closest to being one."""
    affordable = within_budget(options, study)
    if not affordable:
        return min(options, key=lambda each: each.cost_usd)
    return choice(options, study) or min(affordable, key=lambda each: (bool(each.error), each.slowdown))


def front_of(options: list[Option]) -> list[Option]:
    """List, from the cheapest, the options that nothing cheaper matches."""
    options = sorted((each for each in options if not each.error), key=lambda each: (each.cost_usd, each.time))
    return list(compress(options, on_pareto_front([each.time for each in options])))
