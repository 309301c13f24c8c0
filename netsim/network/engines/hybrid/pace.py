"""Chooses the stretch, and how soon to look at the streams again."""

from typing import NamedTuple

from netsim.network.engines.hybrid.limits import Allowance, Limits

_FEWEST_TICKS = 6  # in a phase
# A tick costs as much as a few hundred packets. So many go between two, where a stretch pays for that and elsewhere.
_FEWEST_PACKETS, _PACKETS_UNSTRETCHED = 400, 4000
_RESPONSES_TO_GROW = 2  # by a factor of e
_RISE = 0.1  # by which the packets in flight must grow to show that queues are still filling
_CALM = 0.25  # the share of the time so far for which they must not have
_STEP = 1.15  # the stretch rises by no less, since each change reads all counters


class Survey(NamedTuple):
    """So many packets have arrived in an interval. At its end so many were in flight, of so many streams."""

    interval: int
    arrived: int
    in_flight: int
    streams: int


class Pace:
    """The stretch falls at once to what transfers allow. It rises only as the network responds, and has settled."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._hold = limits, 0
        self.restart()

    def restart(self, hold: int = 0) -> None:
        """Go back to one packet for one, for at least some time."""
        self.stretch, self._earned, self._hold = 1, 1.0, max(hold, self._hold)
        self._age = self._calm = self._level = 0

    def lower(self, most: float) -> None:
        """Keep the stretch within a limit."""
        self._earned = max(min(self._earned, most), 1)
        if self.stretch > self._earned:
            self.stretch = max(int(self._earned / _STEP**0.5), 1)

    def next_interval(self, survey: Survey, allowed: Allowance) -> int:
        """Set the stretch at a tick, and return the time until the next."""
        self._hold -= survey.interval
        if survey.arrived <= 0:
            self.restart()
            return 2 * survey.interval
        gap = survey.interval / survey.arrived
        response = max(allowed.response_time, survey.in_flight * gap) / allowed.slack  # by Little's law
        ticks = max(self._limits.ticks / allowed.slack, _FEWEST_TICKS)
        shortest = max(_FEWEST_PACKETS, survey.streams) * gap
        most = 1 if self._hold > 0 else min(allowed.stretch, allowed.phase / (ticks * shortest))

        if self._has_settled(survey, allowed):
            self._earned *= 1 + survey.interval / (_RESPONSES_TO_GROW * response)
        self.lower(most)
        if self._earned >= _STEP * self.stretch:
            self.stretch = int(self._earned)

        if most < 2:
            wanted = _PACKETS_UNSTRETCHED * gap
        elif self.stretch * _STEP**2 < most:
            wanted = min(allowed.phase / (ticks * self.stretch), response)
        else:
            wanted = allowed.phase / (ticks * self.stretch)
        return int(max(min(max(wanted, shortest), 4 * survey.interval), 1))

    def _has_settled(self, survey: Survey, allowed: Allowance) -> bool:
        """Tell whether queues have stopped filling. Each time that they are seen to, half of the stretch is lost."""
        self._age, self._calm = self._age + survey.interval, self._calm + survey.interval
        if survey.in_flight > (1 + _RISE * allowed.slack) * self._level + survey.streams**0.5:
            self._level, self._calm, self._earned = survey.in_flight, 0, self._earned / 2
        return self._calm > _CALM * min(self._age, allowed.phase / max(allowed.stretch, 1)) / allowed.slack
