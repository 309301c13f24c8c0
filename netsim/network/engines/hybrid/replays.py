"""Plays episodes back, and counts what they would have put on the links and the accounts."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import simpy

from netsim.network.engines.hybrid.arrivals import count_again
from netsim.network.engines.hybrid.counts import COLUMNS
from netsim.network.engines.hybrid.episodes import Episode, unfinished_sets
from netsim.network.engines.hybrid.parts import Part
from netsim.network.engines.hybrid.stretching import StretchingEngine
from netsim.network.engines.instant import REPORT, call_at
from netsim.network.streams import StreamSet
from netsim.support.compiled import Records


@dataclass(eq=False)
class Replay:
    """An episode stands for a part. So many of its messages are on the meter."""

    part: Part
    episode: Episode
    counted: int = 0


class Replays:
    """Each replay calls `report` as the packets did, and `on_end` just before its last reports."""

    def __init__(
        self,
        env: simpy.Environment,
        packets: StretchingEngine,
        report: Callable[[int], None],
        on_end: Callable[[Part], None],
    ) -> None:
        self._env, self._packets, self._report, self._on_end = env, packets, report, on_end
        self._running: dict[Part, Replay] = {}
        self._ended: Counter[Episode] = Counter()  # and not yet in the sums
        self._counts, self._payload = (
            np.zeros((packets.model.fabric.ports, COLUMNS)),
            np.zeros(len(packets.ledger.live_streams)),
        )
        self.ended_bytes = 0

    def start(self, part: Part, episode: Episode) -> None:
        """Let an episode stand for a part from now."""
        self._running[part] = replay = Replay(part, episode)
        last_active = self._packets.ledger.last_active
        last_active[episode.nodes] = np.maximum(last_active[episode.nodes], part.start + episode.duration)
        self._await_reports(replay, 0)

    def any(self) -> bool:
        """Tell whether any part is being replayed."""
        return bool(self._running)

    def has(self, part: Part | None) -> bool:
        """Tell whether a part is being replayed."""
        return part in self._running

    def _await_reports(self, replay: Replay, turn: int) -> None:
        call_at(
            self._env, replay.part.start + replay.episode.reports[turn][0], REPORT, self._make_reports, replay, turn
        )

    def _make_reports(self, replay: Replay, turn: int) -> None:
        if replay.part not in self._running:
            return
        if turn + 1 < len(replay.episode.reports):
            self._await_reports(replay, turn + 1)
        else:
            self._count_messages(self._running.pop(replay.part))
            self._ended[replay.episode] += 1
            self.ended_bytes += replay.part.bytes
            self._on_end(replay.part)
        for ticket in sorted(replay.part.tickets[number] for number in replay.episode.reports[turn][1]):
            self._report(ticket)

    def interrupt(self, part: Part) -> list[tuple[StreamSet, Records]]:
        """Stop a replay. Returns what each of its sets has left to do, and what its streams owe the meter."""
        replay, age = self._running.pop(part), int(self._env.now) - part.start
        episode = replay.episode
        self._count_messages(replay)
        rest = unfinished_sets(episode, [each.stream_set for each in part.members], age, part.start)
        done = episode.sizes - np.concatenate([stream_set.streams["total_bytes"] for stream_set, _ in rest])
        self._counts[episode.ports] += episode.at(age).counts
        np.add.at(self._payload, episode.accounts, done * episode.delivers)
        self.ended_bytes += int(done.sum())
        return rest

    def _count_messages(self, replay: Replay) -> None:
        arrived = replay.episode.arrived_by(int(self._env.now) - replay.part.start)
        count_again(self._packets.true_meter, arrived[replay.counted :], replay.part.start)
        replay.counted = len(arrived)

    def catch_up(self) -> None:
        """Bring the meter up to now."""
        for replay in self._running.values():
            self._count_messages(replay)

    def counts(self) -> np.ndarray:
        """Return the counts of each port up to now."""
        self._add_ended()
        counts = self._counts.copy()
        for part, replay in self._running.items():
            counts[part.ports] += replay.episode.at(int(self._env.now) - part.start).counts
        return counts

    def payload(self) -> np.ndarray:
        """Return the payload of each account up to now."""
        self._add_ended()
        payload = self._payload.copy()
        for part, replay in self._running.items():
            episode = replay.episode
            done = (1 - episode.at(int(self._env.now) - part.start).left) * episode.sizes
            np.add.at(payload, episode.accounts, done * episode.delivers)
        return payload

    def _add_ended(self) -> None:
        for episode, times in self._ended.items():
            self._counts[episode.ports] += times * episode.snapshots[-1].counts
            np.add.at(self._payload, episode.accounts, times * episode.sizes * episode.delivers)
        self._ended.clear()
