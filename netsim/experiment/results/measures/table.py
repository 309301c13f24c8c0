"""The table of measures. Each takes the network and the workload's outcome, and returns metrics by name."""

from collections.abc import Callable
from typing import Any

from netsim.experiment.results.measures import classes, congestion, hardware, links, work
from netsim.network import Network
from netsim.workload.base import Outcome

MEASURES: list[Callable[[Network, Outcome], dict[str, Any]]] = [
    classes.measure,
    congestion.measure,
    hardware.measure,
    links.measure,
    work.measure,
]
