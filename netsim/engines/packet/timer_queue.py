"""A switch's timer queue: a sorted ring of the timers that fire within the current window.

An entry packs three fields into one integer: the time since the window's start, whether the timer is a send, and the
port within the switch. The queue is the ring's entries from `first` up to `last`. Most new entries are due either at
once or one packet time later, so an entry is inserted from whichever end is nearer.
"""

import numpy as np

from netsim.support.compiled import inlined
from netsim.support.units import NEVER

TIME_SHIFT = 21
IS_SEND = 1 << 20


def new_timer_queue(radix: int) -> np.ndarray:
    """Return an empty ring, large enough for both timers of every port."""
    return np.zeros(1 << (2 * radix + 1).bit_length(), np.int64)


@inlined
def earliest_of(timers: np.ndarray) -> int:
    """Return the earliest of some timers."""
    earliest = NEVER
    for index in range(len(timers)):
        earliest = min(earliest, timers[index])
    return earliest


@inlined
def list_due(ring: np.ndarray, timers: np.ndarray, kind: int, start: int, end: int, last: int) -> int:
    """Append the timers due before `end`, unsorted, and return the new `last`. Branchless, to avoid mispredictions."""
    for local in range(len(timers)):
        ring[last] = timers[local] - start << TIME_SHIFT | kind | local
        last += timers[local] < end
    return last


@inlined
def insert_from_back(ring: np.ndarray, first: int, last: int, entry: int) -> None:
    """Insert an entry by moving the later entries up one position."""
    mask, position = len(ring) - 1, last
    while position > first and ring[position - 1 & mask] > entry:
        ring[position & mask] = ring[position - 1 & mask]
        position -= 1
    ring[position & mask] = entry


@inlined
def insert(ring: np.ndarray, first: int, last: int, entry: int) -> tuple[int, int]:
    """Insert an entry from the nearer end, and return the new `first` and `last`."""
    mask = len(ring) - 1
    if first == last or entry > ring[first + last >> 1 & mask]:
        insert_from_back(ring, first, last, entry)
        return first, last + 1
    position = first
    while ring[position & mask] < entry:
        ring[position - 1 & mask] = ring[position & mask]
        position += 1
    ring[position - 1 & mask] = entry
    return first - 1, last


@inlined
def remove(ring: np.ndarray, first: int, last: int, entry: int) -> int:
    """Take an entry out, and return the new `last`."""
    mask = len(ring) - 1
    for position in range(first, last - 1):
        if ring[position & mask] >= entry:
            ring[position & mask] = ring[position + 1 & mask]
    return last - 1
