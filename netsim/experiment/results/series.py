"""Turns a run's samples into its time series, with a named column for each."""

import numpy as np

from netsim.experiment.results.measures import COUNTS
from netsim.network import Network
from netsim.network.meter import total_latency
from netsim.network.sampler import Sample
from netsim.support.compiled import Records
from netsim.support.metrics import Metric, declare
from netsim.support.units import PS_PER_S
from netsim.workload.serving.figures import series_of

_BUSIEST_LINKS = 5

declare(
    Metric("time_s", "s", "time"),
    Metric("interval_s", "s", "interval"),
    Metric("arrivals", "", "arrivals"),
    Metric("{}_arrivals", "", "{} arrivals"),
    Metric("{}_class_arrivals", "", "{} class arrivals"),
    Metric("{}_queue_mean_bytes", "B", "{} mean queue"),
    Metric("{}_queue_max_bytes", "B", "{} longest queue"),
    Metric("{}_link_utilisation", "", "{} utilisation"),
    Metric("{}_link_queue_bytes", "B", "{} queue"),
)


def series_tables(
    network: Network, samples: list[Sample], job_prefixes: list[str], tables: dict[str, Records]
) -> dict[str, np.ndarray]:
    """Return the `series` of a run, with a row for each interval, and the `series_names` of its columns."""
    times = np.array([sample.time for sample in samples])
    intervals = np.maximum(np.diff(times), 1)
    columns = {"time_s": times[1:] / PS_PER_S, "interval_s": np.diff(times) / PS_PER_S}
    accounts = np.stack([sample.accounts for sample in samples])
    columns |= _deliveries("", accounts, intervals)
    for index, name in enumerate(job_prefixes):
        columns |= _deliveries(f"{name}_", accounts[:, index], intervals)
    for index, name in enumerate(network.settings.classes or ()):
        columns |= _deliveries(f"{name}_class_", accounts[:, :, index], intervals)
    for job, prefix in enumerate([f"{name}_" for name in job_prefixes] or [""]):
        if "requests" in tables and job in tables["requests"]["job"]:
            own = (tables[name][tables[name]["job"] == job] for name in ("requests", "decoded"))
            columns |= {
                prefix + name: column for name, column in series_of(next(own), next(own), times / PS_PER_S).items()
            }
    columns |= _links(network, samples, intervals)
    if network.counts_congestion:
        columns |= {name: np.diff([sample.congestion[name] for sample in samples]) for name in COUNTS}
        columns["paused_time_s"] = np.diff([sample.congestion["paused_time"] for sample in samples]) / PS_PER_S
    return {
        "series": np.column_stack(list(columns.values())),
        "series_names": np.array([name.encode() for name in columns]),
    }


def _deliveries(prefix: str, accounts: Records, intervals: np.ndarray) -> dict[str, np.ndarray]:
    """Return what arrived in each interval on some accounts, which have a row for each sample."""

    def gained(totals: np.ndarray) -> np.ndarray:
        return np.diff(totals.reshape(len(totals), -1).sum(axis=1))

    size, count = gained(accounts["bytes"]), gained(accounts["arrived"]["count"])
    latency = gained(total_latency(accounts["arrived"])) / np.where(count > 0, count, np.nan)
    return {
        f"{prefix}bytes_delivered": size,
        f"{prefix}throughput_bytes_per_s": size * (PS_PER_S / intervals),
        f"{prefix}arrivals": count,
        f"{prefix}latency_mean_s": latency / PS_PER_S,
    }


def _links(network: Network, samples: list[Sample], intervals: np.ndarray) -> dict[str, np.ndarray]:
    """Return the use and the queues of each class of links, and of the busiest links."""
    fabric, has_queues = network.fabric, samples[0].queue_area is not None
    of_class = [np.flatnonzero(fabric.link_class == index) for index in range(len(fabric.link_classes))]
    busy = samples[-1].busy_time - samples[0].busy_time
    busiest = [port for port in np.argsort(-busy, kind="stable")[:_BUSIEST_LINKS] if busy[port]]
    rows = []
    for before, after, interval in zip(samples[:-1], samples[1:], intervals.tolist(), strict=True):
        use = (after.busy_time - before.busy_time) / interval
        depth = (after.queue_area - before.queue_area) / interval if has_queues else use  # type: ignore[operator]
        row: dict[str, float] = {}
        for name, ports in zip(fabric.link_classes, of_class, strict=True):
            row |= {f"{name}_utilisation_mean": use[ports].mean(), f"{name}_utilisation_max": use[ports].max()}
            if has_queues:
                row |= {f"{name}_queue_mean_bytes": depth[ports].mean(), f"{name}_queue_max_bytes": depth[ports].max()}
        # Of parallel cables, which have one name, the busier is shown.
        for port in reversed(busiest):
            row[f"{fabric.link_name(port)}_link_utilisation"] = use[port]
            if has_queues:
                row[f"{fabric.link_name(port)}_link_queue_bytes"] = depth[port]
        rows.append(row)
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
