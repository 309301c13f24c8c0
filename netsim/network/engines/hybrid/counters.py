"""Adds to the packets' counters what the skipped packets would have."""

from typing import Any

import numpy as np

from netsim.network.engines.base import Engine
from netsim.network.engines.hybrid.counts import COLUMNS, counts_of
from netsim.network.meter import queue_areas
from netsim.network.packets import RELAY_CHANNEL
from netsim.support.compiled import Records

_ALL = slice(None)


class _Skipped:
    """This holds what skipped packets add to some counters: as much as those that stood for them, for each."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.sums, self._at_change = np.zeros(shape), np.zeros(shape)

    def up_to(self, counts: np.ndarray, stretch: int, rows: Any = _ALL) -> np.ndarray:
        """Return what is to be added to some rows with these counts, if that stretch has held since the `change`."""
        return self.sums[rows] + (stretch - 1) * (counts - self._at_change[rows])

    def change(self, counts: np.ndarray, stretch: int) -> None:
        """Note the counts at the end of a stretch."""
        if stretch > 1:
            self._at_change -= counts  # in place, since this is done for all ports many times
            self._at_change *= 1 - stretch
            self.sums += self._at_change
        self._at_change = counts


class TrueCounters:
    """These are the counters of the ports and the payload of the accounts of an engine that stretches."""

    def __init__(self, packets: Engine, live_streams: np.ndarray) -> None:
        model = packets.model
        self._packets, self._live_streams = packets, live_streams
        self._at_ports, self._of_accounts = _Skipped((model.fabric.ports, COLUMNS)), _Skipped((model.accounts,))
        self._launched = np.zeros(model.accounts)

    def add_launch(self, streams: Records) -> None:
        """Note new streams. First the accounts that are known exactly are corrected, so that errors do not pile up."""
        if not len(self._launched):
            return
        if self._of_accounts.sums.any() and not self._live_streams.all():
            self._of_accounts.sums -= np.where(self._live_streams, 0, self._estimated_payload() - self._launched)
        np.add.at(self._launched, streams["account"], streams["total_bytes"] * (streams["channel"] != RELAY_CHANNEL))

    def end_stretch(self) -> None:
        """Add up what the present stretch has skipped, since another is about to begin."""
        self._at_ports.change(self._own_counts(_ALL), self._packets.stretch)
        self._of_accounts.change(self._own_payload(), self._packets.stretch)

    def skipped_at_ports(self) -> np.ndarray:
        """Return what the skipped packets add to each port's counters, up to now."""
        return self._at_ports.up_to(self._own_counts(_ALL), self._packets.stretch)

    def at_ports(self, ports: Any = _ALL) -> np.ndarray:
        """Return the counters of some ports up to now."""
        counts = self._own_counts(ports)
        return counts + self._at_ports.up_to(counts, self._packets.stretch, ports)

    def payload(self) -> np.ndarray:
        """Return the bytes that have arrived on each account. They are exact for one with nothing under way."""
        return np.where(self._live_streams, np.minimum(self._estimated_payload(), self._launched), self._launched)

    def _estimated_payload(self) -> np.ndarray:
        payload = self._own_payload()
        return payload + self._of_accounts.up_to(payload, self._packets.stretch)

    def _own_counts(self, ports: Any) -> np.ndarray:
        depths = self._packets.queue_depths()
        areas = None if depths is None else queue_areas(depths[ports], self._packets.now)
        return counts_of(self._packets.link_use()[ports], areas)

    def _own_payload(self) -> np.ndarray:
        return self._packets.accounts()[0]["bytes"].astype(float) if len(self._launched) else np.zeros(0)
