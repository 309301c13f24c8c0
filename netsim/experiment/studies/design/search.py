"""Runs whole workloads on the candidates that may still win, and hands the best on to `finalists.py`.

A small study runs every candidate. In a large one, each run also bounds the times of candidates that have not run
(`bounds.py`), and a run is stopped once it has fallen too far behind to win.
"""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from netsim.experiment.execution.engines import effort_on_flow
from netsim.experiment.studies.design.bounds import milestones_for, shared_loss
from netsim.experiment.studies.design.clusters import Cluster, clusters_of
from netsim.experiment.studies.design.finalists import Finals
from netsim.experiment.studies.design.options import (
    GAIN_OF_A_LAYOUT,
    RESOLUTION,
    Option,
    longest_times,
    objective,
    within_budget,
)
from netsim.experiment.studies.design.runs import NON_BLOCKING, RunRequest, Runs, time_of
from netsim.experiment.studies.design.study import Study, read_study
from netsim.experiment.studies.design.topologies import feasible_topologies, one_switch
from netsim.experiment.studies.design.verdict import verdict
from netsim.network.technologies import TECHNOLOGIES
from netsim.support.errors import RunError, located
from netsim.support.progress import task

_QUICK_S = 30  # of rough CPU time; a study that takes less runs every candidate
_RUNS_IN_A_ROUND = 4  # whatever the cores, so that the answer does not depend on them
# A stopped run is taken to be this much slower than its limit. Otherwise the candidate would run again whenever more
# seeds showed the best candidate to be a little slower.
_JUST_OVER = 1 + RESOLUTION / 2


class _Work(NamedTuple):
    """A scenario to run on an option. The run is stopped if a workload will take longer than its `longest_s`."""

    option: Option
    scenario: int
    longest_s: np.ndarray | None = None


@dataclass
class Search:
    """A validated study, with its clusters and candidates."""

    study: Study
    clusters: list[Cluster]
    options: list[Option]


def plan_search(source: str | Path, overrides: Mapping[str, Any]) -> Search:
    """Read a study and find its candidates. Raises InputError for bad settings, or if no network can be built."""
    study, hardware = read_study(source, overrides)
    with located(source):
        clusters, options = clusters_of(study, hardware), []
        for cluster in clusters:
            for name, (topology, costs) in feasible_topologies(study, cluster.endpoints, cluster.hardware).items():
                fatness = next(iter(costs.values()))["cost_usd"]
                for technology, figures in costs.items():
                    title = f"{name} on {TECHNOLOGIES[technology].title}" if len(costs) > 1 else name
                    figures |= cluster.costs(figures["cost_usd"], figures["power_w"])
                    settings = {"topology": topology} | study.network(technology)
                    options.append(
                        Option(
                            f"{cluster.name}, {title}" if cluster.name else title, cluster, settings, figures, fatness
                        )
                    )
        return Search(study, clusters, options)


def run_search(search: Search, output: Path | None, jobs: int | None, scheduler: str | None = None) -> dict[str, Any]:
    """Return a design (docs/choosing.md), and store it with its runs. Raises RunError if no candidate can be run."""
    with tempfile.TemporaryDirectory() as folder:
        runs = Runs(str(search.study.name), output or Path(folder) / "design.h5", jobs, scheduler)
        searcher = _Searcher(search, runs)
        with task("the whole search", runs.share_done):
            searcher.run_without_blocking()
            searcher.explore()
            searcher.finals.run()
            while searcher.reopen():
                searcher.finals.run()
        found = verdict(search.study, search.options, searcher.failures, runs)
        runs.store(found)
        return found


class _Searcher:
    """The state of a search."""

    def __init__(self, search: Search, runs: Runs) -> None:
        self.study, self.clusters, self.options, self.runs = search.study, search.clusters, search.options, runs
        self.failures: dict[str, str] = {}
        self._is_quick = sum(each.rough_seconds for one in self.options for each in one.cluster.scenarios) < _QUICK_S
        self._ideal: dict[tuple[Cluster, int], RunRequest] = {}  # by scenario
        self._stopped: set[Option] = set()
        self.finals = Finals(self.study, self.options, runs, self.failures, self._is_quick)
        runs.to_come = self.finals.usual_runs + len(self.options if self._is_quick else self._shapes(self.options))

    def run_without_blocking(self) -> None:
        """Run each cluster's workloads on one switch, which gives every candidate its first bounds."""
        for cluster in self.clusters:
            for number, scenario in enumerate(cluster.scenarios):
                settings = {"topology": one_switch(cluster.endpoints, cluster.hardware), "workload": scenario.workload}
                name = f"{cluster.name}, {NON_BLOCKING}" if cluster.name else NON_BLOCKING
                self._ideal[cluster, number] = RunRequest(
                    name, scenario.name, settings | {"seed": self.study.seed, "milestones": []}
                )
        self.runs.do(list(self._ideal.values()))
        for cluster in self.clusters:
            times: dict[int, float] = {}
            for number, scenario in enumerate(cluster.scenarios):
                record = self.runs.record(self._ideal[cluster, number])
                if record["error"]:
                    raise RunError(f"a workload fails even on one switch: {record['error']}")
                if not all(time_of(record, each) for own in scenario.prefixes.values() for each in own):
                    raise RunError("a workload takes no time, so no network can be better than another; remove it")
                times |= self.runs.times(self._ideal[cluster, number], scenario.prefixes)
            for option in self.options:
                if option.cluster is cluster:
                    option.ideal_s = [times[number] for number in sorted(times)]
                    option.first_s = option.ideal_s.copy()
        too_small = {
            cluster for (cluster, _), each in self._ideal.items() if self.runs.record(each).get("fits_memory") is False
        }
        if len(too_small) < len(self.clusters):
            self.failures |= {
                each.name: "a workload does not fit its GPUs' memory" for each in self.clusters if each in too_small
            }
            self.options[:] = [each for each in self.options if each.cluster not in too_small]

    def _laid_out(self, cluster: Cluster, number: int) -> dict[str, Any]:
        """Return a scenario's workload. In a large study, it has the layouts that are best on a non-blocking switch."""
        scenario = cluster.scenarios[number]
        is_chosen_once = scenario.chooses_layouts and not self._is_quick
        return self.runs.workload(self._ideal[cluster, number]) if is_chosen_once else scenario.workload

    def explore(self) -> None:
        """Run candidates until no other may win."""
        if self._is_quick:
            self.runs.to_come = self.finals.usual_runs
            self._run([_Work(each, number) for each in self.options for number in range(len(each.cluster.scenarios))])
        else:
            self.reopen()
        if not self._done():
            raise RunError(f"every candidate failed; the first: {next(iter(self.failures.values()))}")

    def reopen(self) -> bool:
        """In a large study, run the candidates that may win by the times so far. Returns whether there were any."""
        has_run = False
        while not self._is_quick and (work := self._next_round() if self._done() else self._first_round()):
            self._run(work)
            has_run = True
        return has_run

    def _done(self) -> list[Option]:
        return [each for each in self.options if each.has_run]

    @staticmethod
    def _shapes(options: list[Option]) -> list[list[Option]]:
        """Group options by their shape, each group from the thinnest."""
        shapes: dict[str, list[Option]] = {}
        for option in sorted(options, key=lambda each: each.fatness):
            shapes.setdefault(option.shape, []).append(option)
        return list(shapes.values())

    def _first_round(self) -> list[_Work]:
        """Choose the fattest of the likeliest shapes on each cluster, to have a good purchase for others to beat."""
        work = []
        for cluster in self.clusters:
            own = [each for each in self.options if each.cluster is cluster and not each.error]
            affordable = within_budget(own, self.study) or sorted(own, key=lambda each: each.cost_usd)[:1]
            fattest = [
                each for shape in self._shapes(affordable) for each in shape if each.fatness == shape[-1].fatness
            ]
            fattest.sort(key=lambda each: (_order_of_trial(each), _effort(each), each.cost_usd))
            work += [_Work(each, number) for each in fattest[:1] for number in range(len(cluster.scenarios))]
        return work

    def _next_round(self) -> list[_Work]:
        """Choose the next runs. Each is of the middle one of the networks of a shape that may still win."""
        done = self._done()
        limits = {each: self._limits(each, done) for each in self.options if not (each.has_run or each.error)}
        contenders = {each: own for each, own in limits.items() if own is not None}
        shapes = self._shapes(list(contenders))
        shapes.sort(key=lambda shape: (_order_of_trial(shape[0]), min(objective(each, self.study) for each in shape)))
        work = []
        # Other shapes seldom beat the trees or each other, so once the trees are done they all go together.
        for shape in shapes[: None if shapes and not shapes[0][0].is_tree else _RUNS_IN_A_ROUND]:
            option = self._next_of(shape)
            # This run also bounds thinner networks, which cost less and so may be slower and still win. It must go
            # on for long enough that a stop rules them out too.
            ideal, shares = np.array(option.ideal_s), {each: shared_loss(option, each, self.study) for each in shape}
            longest = np.max([ideal + (contenders[each] - ideal) / shares[each] for each in shape if shares[each]], 0)
            waiting = [number for number in self._by_traffic(option.cluster) if number not in option.runs]
            count = len(waiting) if len(shapes) == 1 else 1
            work += [_Work(option, number, longest) for number in waiting[:count]]
        self.runs.to_come = self.finals.usual_runs + max(2 * len(shapes) - len(work), 0)
        return work

    def _next_of(self, contenders: list[Option]) -> Option:
        """Return the option to run next among the contenders of one shape.

        It may be no contender itself, but the same network on a technology that is quicker to simulate.
        """
        levels, begun = sorted({each.fatness for each in contenders}), [each for each in contenders if each.runs]
        fatness = begun[0].fatness if begun else levels[len(levels) // 2]
        alike = [each for each in contenders if each.fatness == fatness]
        others = [
            each
            for each in self.options
            if each.fatness == fatness
            and not (each.has_run or each.error or each in self._stopped)
            and any(shared_loss(each, contender, self.study) for contender in alike)
        ]
        return min([*alike, *others], key=_effort)

    def _limits(self, option: Option, done: list[Option]) -> np.ndarray | None:
        limits = longest_times(option, done, self.study)
        chooses_layouts = any(each.chooses_layouts for each in option.cluster.scenarios)
        return limits * GAIN_OF_A_LAYOUT if limits is not None and chooses_layouts else limits

    def _by_traffic(self, cluster: Cluster) -> list[int]:
        """List a cluster's scenarios, from the one that waits most for the network, and so tells networks apart."""

        def waiting(number: int) -> float:
            record = self.runs.record(self._ideal[cluster, number])
            return ((record.get("exposed_communication_s") or 0) - (record.get("exposed_tensor_s") or 0)) / record[
                "completion_time_s"
            ]

        return sorted(range(len(cluster.scenarios)), key=waiting, reverse=True)

    def _run(self, work: list[_Work]) -> None:
        """Do some runs, and raise the bounds that follow from them."""
        requests = []
        for option, number, longest in work:
            scenario, more = option.cluster.scenarios[number], self._milestones(option, number, longest)
            requests.append(option.request(scenario, self._laid_out(option.cluster, number), self.study.seed, **more))
        self.runs.do(requests)
        for (option, number, longest), request in zip(work, requests, strict=True):
            record, scenario = self.runs.record(request), option.cluster.scenarios[number]
            if record["error"]:
                self.failures[option.name] = option.error = record["error"]
            elif record["status"] == "stopped":
                assert longest is not None
                self._stopped.add(option)
                self._bound(option, {each: longest[each] * _JUST_OVER for each in scenario.prefixes}, number)
            else:
                self._bound(option, times := self.runs.times(request, scenario.prefixes), number)
                option.note_run(number, request, times)

    def _milestones(self, option: Option, number: int, longest: np.ndarray | None) -> dict[str, Any]:
        """Return the setting that stops a run when it lags too far behind the non-blocking switch."""
        first = min(option.cluster.scenarios[number].prefixes)
        if longest is None or not np.isfinite(longest[first]):
            return {}
        ideal = self._ideal[option.cluster, number]
        progress, loss = self.runs.progress_of(ideal), longest[first] / option.ideal_s[first] - 1
        return {"milestones": milestones_for(option, progress, self.runs.total_time(ideal), loss)} if progress else {}

    def _bound(self, option: Option, times: dict[int, float], scenario: int) -> None:
        """Raise the bounds of an option, and of the options that it is at least as fast as."""
        for other in self.options:
            if scenario not in other.runs and (share := shared_loss(option, other, self.study)):
                for number, time in times.items():
                    ideal = other.ideal_s[number]
                    other.first_s[number] = max(other.first_s[number], ideal + share * (time - ideal))


def _effort(option: Option) -> int:
    return effort_on_flow(TECHNOLOGIES[option.settings["technology"]].congestion_control)


def _order_of_trial(option: Option) -> tuple[bool, bool]:
    """Trees come first. They are quick to simulate and often win, and a good purchase lets other runs stop sooner."""
    topology = option.settings["topology"]
    return not option.is_tree, topology["kind"] != "rail" or topology["rail_only"]
