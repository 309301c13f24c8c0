"""Recognises a set of streams that has been launched before."""

import hashlib
from dataclasses import dataclass

import numpy as np

from netsim.network.engines.hybrid.enrolment import History
from netsim.network.engines.hybrid.footprints import Footprints
from netsim.network.model import Model
from netsim.network.streams import StreamSet
from netsim.support.units import NEVER

_MOST_KNOWN = 2**15


@dataclass(eq=False, slots=True)
class KnownSet:
    """Sets with this key have the same streams and gates, between the same endpoints."""

    key: bytes
    ports: np.ndarray  # that their data can cross
    last_run: History | None = None
    last_end: int = 0


class KnownSets:
    """This remembers the sets that have been launched of late."""

    def __init__(self, model: Model) -> None:
        self.footprints = Footprints(model)
        self._memory = model.transport.rules.memory_lasts if model.transport else NEVER
        self._known: dict[bytes, KnownSet] = {}

    def recognise(self, stream_set: StreamSet) -> KnownSet:
        """Return what is known of a set."""
        digest = hashlib.sha1(stream_set.streams.data, usedforsecurity=False)
        digest.update(stream_set.gates.data)
        if (key := digest.digest()) not in self._known:
            if len(self._known) >= _MOST_KNOWN:
                self._known.clear()
            self._known[key] = KnownSet(key, self.footprints.of(stream_set.streams))
        return self._known[key]

    def history_of(self, known: KnownSet, now: int) -> History:
        """Return a set's history. It repeats its last run if the gap is short, and congestion control remembers."""
        if known.last_run is None:
            return History(now, 0)
        is_repeat = now - known.last_end <= min(known.last_run.duration, self._memory)
        return known.last_run if is_repeat else History(now, known.last_run.duration)
