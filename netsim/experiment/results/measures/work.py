"""How much of its traffic `hybrid` simulated as packets."""

from typing import Any

from netsim.network import Network
from netsim.support.metrics import Metric, declare
from netsim.workload.base import Outcome

declare(
    Metric("as_packets_share", "", "share run as packets", in_summary=True),
    Metric("skipped_share", "", "share skipped"),
    Metric("looked_up_share", "", "share looked up"),
)


def measure(network: Network, _: Outcome) -> dict[str, Any]:
    """Return the shares of the payload, which add up to 1."""
    work = network.work()
    if work is None or not sum(work):
        return {}
    return {f"{name}_share": size / sum(work) for name, size in work._asdict().items()}
