"""What the network is made of, which a fair comparison must show."""

from typing import Any

from netsim.network import Network
from netsim.support.metrics import Metric, declare
from netsim.topology.cost import cost_and_power
from netsim.workload.base import Outcome

declare(
    Metric("packet_hops", "", "packet hops"),
    Metric("endpoints", "", "endpoints"),
    Metric("switches", "", "switches"),
    Metric("links", "", "links"),
    Metric("radix", "", "radix"),
    Metric("failed_links", "", "failed links"),
    Metric("virtual_channels", "", "virtual channels"),
    Metric("queues", "", "queues"),
    Metric("buffer_per_port_bytes", "B", "buffer per port"),
)


def measure(network: Network, _: Outcome) -> dict[str, Any]:
    """Return the network's counts, cost and buffers."""
    fabric, channels = network.fabric, network.virtual_channels
    failed_ports = max(int((~state.is_up).sum()) for time, state in network.fabrics.items() if time <= network.now)
    return {
        "packet_hops": network.packet_hops(),
        **fabric.counts(),
        **cost_and_power(network.damage.healthy, network.settings.technology),
        "failed_links": failed_ports // 2,
        "virtual_channels": channels,
        **({"queues": network.queues} if network.queues > 1 else {}),
        "buffer_per_port_bytes": min(
            network.model.buffers_per_port * int(network.buffer[fabric.in_network].max()), 2**62
        ),
    }
