"""The tables that are stored with every run, beside its metrics."""

import numpy as np

from netsim.experiment.results.measures import COUNTS
from netsim.network import Network
from netsim.network.meter import Meter, bin_edges
from netsim.support.units import PS_PER_S
from netsim.workload.base import Outcome
from netsim.workload.serving.figures import REQUEST

# The units of the columns of all stored tables. The other columns are counts, shares and names.
COLUMN_UNITS = {
    "bandwidth_bytes_per_s": "B/s",
    "buffer_bytes": "B",
    "bytes": "B",
    **dict.fromkeys(["latency_s", "busy_s", "stalled_s", "paused_s", "from_s", "to_s", "start_s", "end_s"], "s"),
    **{name: "s" for name in REQUEST.names or () if name.endswith("_s")},
}


def tables_of(network: Network, outcome: Outcome) -> dict[str, np.ndarray]:
    """Return the tables of a finished run, by their names in the results file."""
    fabric = network.fabric
    return {
        "links": _links(network, outcome),
        "nodes": np.array([fabric.name_of(node).encode() for node in range(fabric.nodes)]),
        "latency_histogram": _histogram(network.meter),
        **outcome.tables,
    }


def _table(**columns: np.ndarray) -> np.ndarray:
    return np.rec.fromarrays(list(columns.values()), names=list(columns))  # type: ignore[call-overload]


def _links(network: Network, outcome: Outcome) -> np.ndarray:
    fabric, use = network.fabric, outcome.link_use
    congestion = {name: use[name] for name in COUNTS} | {"paused_s": use["paused_time"] / PS_PER_S}
    # A link's rate is the highest that it had, so a fault shows only if it lasted for the whole run.
    rates = [state.bandwidth for time, state in network.model.fabrics.items() if time < max(network.now, 1)]
    return _table(
        source=fabric.node.astype(np.int32),
        target=fabric.neighbour.astype(np.int32),
        link_class=np.array([str(name).encode() for name in fabric.link_classes])[fabric.link_class],
        bandwidth_bytes_per_s=np.max(rates, axis=0) / 8,
        latency_s=fabric.latency / PS_PER_S,
        buffer_bytes=network.model.buffer,
        bytes=use["bytes"],
        busy_s=use["busy_time"] / PS_PER_S,
        stalled_s=use["stalled_time"] / PS_PER_S,
        **(congestion if network.counts_congestion else {}),
    )


def _histogram(meter: Meter) -> np.ndarray:
    bins = np.flatnonzero(meter.histogram)
    return _table(from_s=bin_edges(bins) / PS_PER_S, to_s=bin_edges(bins + 1) / PS_PER_S, count=meter.histogram[bins])
