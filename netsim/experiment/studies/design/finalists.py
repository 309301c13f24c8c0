"""Runs a design's best candidates again: in their own layouts, on other placements and on more seeds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netsim.experiment.studies.design.clusters import placed
from netsim.experiment.studies.design.options import (
    GAIN_OF_A_LAYOUT,
    RESOLUTION,
    Option,
    nearest,
    objective,
    within_budget,
)
from netsim.experiment.studies.design.runs import RunRequest, Runs
from netsim.experiment.studies.design.study import Study
from netsim.support.errors import RunError
from netsim.support.progress import say

_FINALISTS = 3


class _Trial(NamedTuple):
    """All of a finalist's scenarios, on another seed or on another placement."""

    option: Option
    seed: int
    placement: str = ""


@dataclass
class Finals:
    """The last rounds of a search. In a quick study, every finalist gets every seed."""

    study: Study
    options: list[Option]
    runs: Runs
    failures: dict[str, str]  # by the name of what failed
    is_quick: bool

    @property
    def usual_runs(self) -> int:
        """The number of runs that the finalists are likely to need."""
        trials = self.study.seeds - 1 + _FINALISTS * len(self.study.placements)
        return trials * len(self.options[0].cluster.scenarios)

    def run(self) -> None:
        """Run the finalists on all placements, and then the best on all seeds, until the best stays the best."""
        if not any(each.is_finalist for each in self._done()):
            self._run(self._finalists())
        while done := self._done():
            if len((best := nearest(done, self.study)).seeds_s) == self.study.seeds:
                return
            self._run([best])
        raise RunError(f"no finalist could be run on all seeds: {next(reversed(self.failures.values()))}")

    def _done(self) -> list[Option]:
        return [each for each in self.options if each.has_run]

    def _finalists(self) -> list[Option]:
        """List the best option, its closest rival, and the fastest, which is likeliest to bear a bad placement."""
        best = nearest(done := self._done(), self.study)
        aim = objective(best, self.study)
        rivals = sorted(done, key=lambda each: (each is not best, abs(np.log(objective(each, self.study) / aim))))
        affordable = within_budget(done, self.study) or [best]
        least = min(each.time for each in affordable) * (1 + RESOLUTION)
        safest = max((each for each in affordable if each.time <= least), key=lambda each: each.cost_usd)
        return list(dict.fromkeys([*rivals[: _FINALISTS - 1], safest, *rivals]))[:_FINALISTS]

    def _run(self, finalists: list[Option]) -> None:
        """Run some finalists, of which the first is the best."""
        say(f"finalists: {'; '.join(each.name for each in finalists)}")
        if not self.is_quick:  # or else every candidate has chosen its own layouts already
            self._try_own_layouts(finalists)
        seed, on_all_seeds = self.study.seed, finalists if self.is_quick else finalists[:1]
        trials = [_Trial(each, seed, placement) for placement in self.study.placements for each in finalists]
        trials += [_Trial(each, seed + step) for step in range(1, self.study.seeds) for each in on_all_seeds]
        requests = {trial: own for trial in trials if (own := self._requests(trial))}
        self.runs.to_come = 0
        self.runs.do([request for own in requests.values() for request in own])
        for option in finalists:
            option.seeds_s = [option.first_s]
        for trial, own in requests.items():
            self._note(trial, own)

    def _try_own_layouts(self, finalists: list[Option]) -> None:
        runs = self.runs
        requests = {
            (option, number): option.request(scenario, scenario.workload, self.study.seed)
            for option in finalists
            for number, scenario in enumerate(option.cluster.scenarios)
            if scenario.chooses_layouts
            # No layout can gain more than the network loses.
            if any(option.first_s[each] > GAIN_OF_A_LAYOUT * option.ideal_s[each] for each in scenario.prefixes)
        }
        runs.do(list(requests.values()))
        for (option, number), request in requests.items():
            if not runs.record(request)["error"] and runs.total_time(request) <= runs.total_time(option.runs[number]):
                option.note_run(number, request, runs.times(request, option.cluster.scenarios[number].prefixes))

    def _requests(self, trial: _Trial) -> list[RunRequest]:
        """Return a trial's run of each scenario. A placement has none if it moves no job, or if the jobs do not fit."""
        option, seed, placement = trial
        requests, scenarios = [], option.cluster.scenarios
        for number, scenario in enumerate(scenarios):
            workload = self.runs.workload(option.runs[number]) if scenario.chooses_layouts else scenario.workload
            workload = placed(workload, placement) if placement else workload
            requests.append(option.request(scenario, workload, seed, placement))
        if not placement:
            return requests
        moves = any(placed(each.workload, placement) != each.workload for each in scenarios)
        return requests if moves and all(map(self.runs.is_possible, requests)) else []

    def _note(self, trial: _Trial, requests: list[RunRequest]) -> None:
        """Keep a trial's times with its option. A failure on another seed rules the option out."""
        option, seed, placement = trial
        if error := next(filter(None, (self.runs.record(each)["error"] for each in requests)), ""):
            self.failures[f"{option.name}, {placement or f'seed {seed}'}"] = error
            option.error = option.error if placement else error
            return
        found: dict[int, float] = {}
        for scenario, request in zip(option.cluster.scenarios, requests, strict=True):
            found |= self.runs.times(request, scenario.prefixes)
        times = [found[number] for number in sorted(found)]
        if placement:
            option.placements_s[placement] = times
        else:
            option.seeds_s.append(times)
