"""Holds a program to `milestones`, and records its progress, from which a design sets the milestones of other runs."""

from collections.abc import Generator
from typing import Any

import numpy as np
import simpy

from netsim.support.units import PS_PER_S, TIME
from netsim.workload.base import Workload

_MARKS = 100  # in the time for which a program computes


class FellBehind(Exception):
    """Raised when a run has missed one of its milestones."""


class Pace:
    """A SimPy process that looks at a program's progress. With an empty list of milestones, it records that."""

    def __init__(self, env: simpy.Environment, workload: Workload, milestones: list[tuple[int, float]] | None) -> None:
        self._env, self._workload, self._marks = env, workload, list[tuple[float, float]]()
        if milestones is not None and workload.share_of_operations is not None:
            env.process(self._hold(sorted(milestones)) if milestones else self._record())

    def _hold(self, milestones: list[tuple[int, float]]) -> Generator[simpy.Event, Any, None]:
        for time, share in milestones:
            yield self._env.timeout(time - self._env.now)
            if (done := self._workload.share_of_operations or 0) < share:
                raise FellBehind(f"it was stopped at {TIME.format(time)}, with {done:.0%} done in place of {share:.0%}")

    def _record(self) -> Generator[simpy.Event, Any, None]:
        step = round(self._workload.rough_compute_time / _MARKS)
        # With nothing else left to happen the run is deadlocked, and more marks would hide that.
        while step and (not self._marks or self._env.peek() < simpy.core.Infinity):
            yield self._env.timeout(max(step, int(self._env.now) // _MARKS))
            self._marks.append((self._env.now / PS_PER_S, self._workload.share_of_operations or 0))

    def table(self) -> dict[str, np.ndarray]:
        """Return the recorded times in seconds, each with the share that was done, if there are any."""
        return {"progress": np.array(self._marks)} if self._marks else {}
