"""The metrics that every run has, whatever its workload: hardware, links, traffic classes and congestion."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netsim.network import Network
from netsim.support.compiled import Records
from netsim.support.metrics import Metric, declare
from netsim.support.units import PS_PER_S, seconds
from netsim.topology.cost import cost_and_power
from netsim.topology.fabric import Fabric
from netsim.workload.base import Outcome
from netsim.workload.delivery import account_metrics
from netsim.workload.metrics import declare_account_metrics

declare(
    Metric("packet_hops", "", "packet hops"),
    Metric("endpoints", "", "endpoints"),
    Metric("switches", "", "switches"),
    Metric("links", "", "links"),
    Metric("radix", "", "radix"),
    Metric("failed_links", "", "failed links"),
    Metric("network", "", "network"),
    Metric("virtual_channels", "", "virtual channels"),
    Metric("queues", "", "queues"),
    Metric("buffer_per_port_bytes", "B", "buffer per port"),
)


def measure_hardware(network: Network, _: Outcome) -> dict[str, Any]:
    """Return the network's counts, cost and buffers."""
    fabric, channels = network.fabric, network.model.routes.virtual_channels
    failed_ports = max(
        int((~state.is_up).sum()) for time, state in network.model.fabrics.items() if time <= network.now
    )
    return {
        "packet_hops": network.counters().packet_hops,
        "network": network.settings.describe(fabric.switch),
        **fabric.counts(),
        **cost_and_power(network.fault_timeline.healthy, network.settings.technology),
        "failed_links": failed_ports // 2,
        "virtual_channels": channels,
        **({"queues": queues} if (queues := network.model.queueing.all_queues) > 1 else {}),
        "buffer_per_port_bytes": min(
            network.model.buffers_per_port * int(network.model.buffer[fabric.in_network].max()), 2**62
        ),
    }


_BUSIEST_NAMED = 3
LINK_LATENCY = Metric("{}_link_latency_s", "s", "{} link latency")

declare(
    LINK_LATENCY,
    Metric("{}_utilisation_mean", "", "{} mean utilisation", plot="link-utilisation"),
    Metric("{}_utilisation_max", "", "{} highest utilisation", plot="busiest-links"),
    Metric("{}_stalled_mean", "", "{} mean share of time stalled"),
    Metric("busiest_links", "", "busiest links"),
    Metric("link_time_s", "s", "link time"),
)


def measure_links(network: Network, outcome: Outcome) -> dict[str, Any]:
    """Return the utilisation of each class of links, over the time for which the workload counted it."""
    fabric, elapsed = network.fabric, seconds(max(outcome.link_time, 1))
    busy, stalled = outcome.link_use["busy_time"] / PS_PER_S, outcome.link_use["stalled_time"] / PS_PER_S
    metrics: dict[str, Any] = {}
    for index, name in enumerate(fabric.link_classes):
        own = fabric.link_class == index
        metrics[f"{name}_link_latency_s"] = float(fabric.latency[own].max() / PS_PER_S)
        metrics[f"{name}_utilisation_mean"] = float(busy[own].mean()) / elapsed
        metrics[f"{name}_utilisation_max"] = float(busy[own].max()) / elapsed
        metrics[f"{name}_stalled_mean"] = float(stalled[own].mean()) / elapsed
    named: dict[str, float] = {}  # parallel cables share a name
    for port in np.argsort(-busy, kind="stable"):
        if not busy[port] or len(named) == _BUSIEST_NAMED:
            break
        named.setdefault(fabric.link_name(port), busy[port] / elapsed)
    metrics["busiest_links"] = ", ".join(f"{name} {share:.0%}" for name, share in named.items())
    metrics["link_time_s"] = seconds(outcome.link_time)
    return metrics


declare_account_metrics("{}_class", "{} class")


def measure_classes(network: Network, outcome: Outcome) -> dict[str, Any]:
    """Return the metrics of each class, over all jobs and the whole run."""
    if not network.settings.classes:
        return {}
    accounts, histograms = outcome.accounts or network.counters().by_account
    return {
        f"{name}_class_{key}": value
        for index, name in enumerate(network.settings.classes)
        for key, value in account_metrics(accounts[:, index], histograms[:, index], outcome.link_time).items()
    }


COUNTS = ("drops", "trims", "marks", "retransmissions", "pauses")
# From these shares on, each is named as a cause.
_RESENT, _MARKED, _PAUSED, _TIMED_OUT = 0.01, 0.002, 0.05, 0.1
_COLLIDED = 1.25

declare(
    Metric("data_packets", "", "data packets"),
    *(Metric(name, "", name, "lower") for name in COUNTS),
    Metric("paused_time_s", "s", "paused time", "lower"),
    Metric("congestion", "", "congestion"),
)


def totals(use: Records) -> dict[str, Any]:
    """Return the counts and the paused time of all links together."""
    counts = {name: int(use[name].sum()) for name in COUNTS}
    return counts | {"paused_time_s": float((use["paused_time"] / PS_PER_S).sum())}


def measure_congestion(network: Network, outcome: Outcome) -> dict[str, Any]:
    """Return the totals, and in words those of them that were large enough to decide the result."""
    if not network.counts_congestion:
        return {}
    metrics = {"data_packets": int(outcome.link_use["data_packets"].sum()), **totals(outcome.link_use)}
    return metrics | {"congestion": "; ".join(_causes(network, outcome, metrics))}


def _causes(network: Network, outcome: Outcome, metrics: dict[str, Any]) -> list[str]:
    assert network.model.transport
    use, packets, elapsed = outcome.link_use, max(metrics["data_packets"], 1), max(outcome.link_time, 1)
    timeout, causes = network.model.transport.rules.timeout, []

    def worst(name: str) -> str:
        return network.fabric.link_name(int(np.argmax(use[name])))

    if (paused := use["paused_time"].max() / elapsed) >= _PAUSED:
        causes.append(f"PFC paused {worst('paused_time')} for {min(paused, 1):.0%} of the time")
    if metrics["marks"] >= _MARKED * packets:
        causes.append(f"ECN marked {metrics['marks'] / packets:.1%} of packets, most at {worst('marks')}")
    if metrics["trims"] >= _RESENT * packets:
        causes.append(f"{metrics['trims'] / packets:.1%} of packets were trimmed, most at {worst('trims')}")
    # One loss is enough if it has to be waited out.
    may_time_out = timeout <= elapsed <= timeout * metrics["drops"] / _TIMED_OUT and metrics["retransmissions"]
    if metrics["drops"] >= _RESENT * packets or (metrics["drops"] and may_time_out):
        waits = f", and a timeout is {seconds(timeout) * 1e6:,.0f} us" if may_time_out else ""
        causes.append(f"{metrics['drops']:,} packets were dropped, most at {worst('drops')}{waits}")
    if metrics["retransmissions"] >= _RESENT * packets + 1.1 * metrics["trims"]:
        causes.append(f"{metrics['retransmissions'] / packets:.1%} of packets were retransmissions")
    if port := _collision(network, use):
        share = use["bytes"][port] / use["bytes"][_beside(network.fabric, port)].mean()
        causes.append(f"hashing put {share:.1f} times its share of the traffic on {network.fabric.link_name(port)}")
    return causes


def _beside(fabric: Fabric, port: int) -> np.ndarray:
    """Mark the links between switches that are like this one: of the same class, and as far from the endpoints."""
    has_endpoints = np.isin(np.arange(fabric.nodes), fabric.neighbour[: fabric.endpoints])
    ends = has_endpoints[fabric.node] + 2 * has_endpoints[fabric.neighbour]
    return fabric.between_switches & (fabric.link_class == fabric.link_class[port]) & (ends == ends[port])


def _collision(network: Network, use: Records) -> int | None:
    """Return the link that flows with one hashed path each have made much busier than any NIC, if there is one."""
    fabric, busy = network.fabric, use["busy_time"]
    port, is_hashed = int(busy.argmax()), network.settings.routing.policy.hashes_entropy
    if not (is_hashed and network.model.routes.has_one_path and fabric.between_switches[port]):
        return None
    usual = max(busy[~fabric.between_switches].max(), busy[_beside(fabric, port)].mean())
    return port if busy[port] > _COLLIDED * usual else None


declare(
    Metric("as_packets_share", "", "share run as packets", in_summary=True),
    Metric("skipped_share", "", "share skipped"),
    Metric("looked_up_share", "", "share looked up"),
)


def measure_work(network: Network, _: Outcome) -> dict[str, Any]:
    """Return the shares of the payload, which add up to 1."""
    work = network.work()
    if work is None or not sum(work):
        return {}
    return {f"{name}_share": size / sum(work) for name, size in work._asdict().items()}


# The table of measures. Each takes the network and the workload's outcome, and returns metrics by name.
MEASURES: list[Callable[[Network, Outcome], dict[str, Any]]] = [
    measure_classes,
    measure_congestion,
    measure_hardware,
    measure_links,
    measure_work,
]
