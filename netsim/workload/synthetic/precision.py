"""How precisely a window of open-loop traffic was measured, by the method of batch means.

The batches are the window's four quarters. More batches would give narrower intervals, but near saturation a queue
remembers its past for longer than a short batch lasts, and those intervals would be too narrow.
"""

import math
from typing import NamedTuple

import numpy as np

from netsim.network.meter import QUARTERS
from netsim.support.compiled import Records
from netsim.support.metrics import INTERVAL

_STUDENTS_T = 3.182  # for 95% confidence, with the three degrees of freedom of four batches
_LEAST_GROWTH, _MOST_GROWTH = 2, 8  # of a window that was too short
_SPARE = 1.5  # since the variance of four batches is itself uncertain


class Errors(NamedTuple):
    """The half-widths of two 95% confidence intervals, each as a share of its mean. Infinite if unknown."""

    latency: float
    accepted_load: float
    latency_rise: float  # from the first quarter to the last as a share of the mean, if it rose through all four

    def intervals(self, latency_s: float | None, accepted_load: float) -> dict[str, float | None]:
        """Return the half-widths in the units of their metrics."""
        figures = {"latency_mean_s": (latency_s, self.latency), "accepted_load": (accepted_load, self.accepted_load)}
        return {
            name + INTERVAL: mean * error if mean is not None and error < math.inf else None
            for name, (mean, error) in figures.items()
        }

    def _judged(self, is_saturated: bool) -> float:
        """Return the error that a precision applies to.

        A saturated run has no latency, so its accepted load counts. A steady rise of latency counts as an error, since
        the queues may be far from their final length.
        """
        return self.accepted_load if is_saturated else max(self.latency, self.latency_rise)

    def growth_for(self, precision: float, is_saturated: bool) -> float:
        """Return the factor by which the window must grow to reach a precision, which is 1 if it has."""
        if (error := self._judged(is_saturated)) <= precision:
            return 1
        return min(max(_SPARE * (error / precision) ** 2, _LEAST_GROWTH), _MOST_GROWTH)

    def shortfall(self, precision: float, is_saturated: bool) -> str:
        """Word a warning that a precision was not reached."""
        figure, error = "accepted load" if is_saturated else "mean latency", self._judged(is_saturated)
        reached = f", but only to {100 * error:.3g}%" if error < 1 else ""
        return f"the {figure} is not known to the {100 * precision:g}% of `precision`{reached}"


def errors_of(trends: Records) -> Errors:
    """Return the errors of a window, given each destination's packets and latencies in each quarter."""
    accepted, counts, sums = (trends[name].sum(axis=0) for name in ("accepted", "measured", "latency_sum"))
    if not counts.all():
        return Errors(math.inf, _relative_error(accepted), 0)
    means = sums / counts
    rise = float((means[-1] - means[0]) / means.mean()) if np.all(np.diff(means) > 0) else 0
    return Errors(_relative_error(means), _relative_error(accepted), rise)


def _relative_error(batches: np.ndarray) -> float:
    if not batches.any():
        return math.inf
    return float(_STUDENTS_T * batches.std(ddof=1) / math.sqrt(QUARTERS) / batches.mean())
