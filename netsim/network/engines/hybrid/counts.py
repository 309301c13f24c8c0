"""The counters of ports, as one table that can be scaled, added and interpolated."""

import numpy as np

from netsim.network.meter import LINK_USE
from netsim.support.compiled import Records

_NAMES = LINK_USE.names or ()
COLUMNS = len(_NAMES) + 1  # the last is the area under the queue's depth


def counts_of(use: Records, queue_areas: np.ndarray | None) -> np.ndarray:
    """Return a row for each port."""
    counts = np.empty((len(use), COLUMNS))
    counts[:, :-1] = use.view(np.int64).reshape(len(use), -1)
    counts[:, -1] = 0 if queue_areas is None else queue_areas
    return counts


def column_of(counts: np.ndarray, name: str) -> np.ndarray:
    """Return one counter of such a table."""
    return counts[:, _NAMES.index(name)]


def with_counts(use: Records, counts: np.ndarray) -> Records:
    """Add such a table to some LINK_USE, and return that."""
    use.view(np.int64).reshape(len(use), -1)[:] += np.rint(counts[:, :-1]).astype(np.int64)
    return use
