"""The metrics and the time series of serving."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from netsim.support.compiled import record_type
from netsim.support.settings import Settings, Time
from netsim.support.units import seconds

REQUEST = record_type(
    job="i4",
    replica="i4",
    decode_replica="i4",
    input_tokens="i4",
    cached_tokens="i4",  # of the input, those that were found in the cache
    output_tokens="i4",
    arrival_s="f8",
    first_token_s="f8",  # from its arrival
    per_token_s="f8",  # the mean time between its tokens
    end_s="f8",
    kv_transfer_s="f8",
    first_token_network_s="f8",  # the part of `first_token_s` for which it waited for the network
    later_network_s="f8",  # and of the time after it
)
DECODED = record_type(job="i4", start_s="f8", end_s="f8", tokens="f8")  # which came evenly over that time
_FEWEST_TO_JUDGE = 20  # requests
_GROWTH, _RATIO = 0.03, 1.5  # the least growth of a queue's wait in an overload: a second, and since its second fifth


class Targets(Settings):
    """The latencies that a request should keep to."""

    first_token: Annotated[Time, Field(gt=0)] | None = None
    per_token: Annotated[Time, Field(gt=0)] | None = None


def is_overloaded(table: np.ndarray, demand: float) -> bool:
    """Tell whether requests came faster than they could be served.

    Either the seconds that they added to a replica's iterations, their `demand`, are more than the time over which they
    came. Or the wait for the first token grew with the run, and never fell back.
    """
    if len(table) < _FEWEST_TO_JUDGE:
        return False
    if demand > (1 + _GROWTH) * np.ptp(table["arrival_s"]):
        return True
    _, early, _, later, last = np.array_split(table, 5)
    before, after = early["first_token_s"].mean(), last["first_token_s"].mean()
    elapsed = last["arrival_s"].mean() - early["arrival_s"].mean()
    never_fell = np.quantile(np.append(later["first_token_s"], last["first_token_s"]), 0.05) > before
    return bool(after > _RATIO * before and after - before > _GROWTH * elapsed and never_fell)


def _mean_and_p99(name: str, times: np.ndarray) -> dict[str, float | None]:
    times = times[~np.isnan(times)]
    mean, p99 = (float(times.mean()), float(np.quantile(times, 0.99))) if len(times) else (None, None)
    return {f"{name}_mean_s": mean, f"{name}_p99_s": p99}


def of_requests(table: np.ndarray, targets: Targets | None, is_saturated: bool) -> dict[str, Any]:
    """Return the metrics of some requests. In a saturated run, the latencies that include queueing have no value."""
    duration, whole = table["end_s"].max() - table["arrival_s"].min(), table["end_s"] - table["arrival_s"]
    first, inputs = table["first_token_s"], table["input_tokens"].sum(dtype=float)
    queued = _mean_and_p99("first_token", first) | {"request_time_mean_s": float(whole.mean())}
    decoding = (whole - first)[table["output_tokens"] > 1].sum()
    metrics = {
        "tokens_per_s": table["output_tokens"].sum(dtype=float) / duration,
        "input_tokens_per_s": inputs / duration,
        "requests_per_s": len(table) / duration,
        **(dict.fromkeys(queued) if is_saturated else queued),
        **_mean_and_p99("per_token", table["per_token_s"]),
        "saturated": is_saturated,
        "requests_in_flight_mean": whole.sum() / duration,
        "prefix_hit_share": table["cached_tokens"].sum(dtype=float) / inputs,
        "kv_transfer_mean_s": _mean_and_p99("kv", table["kv_transfer_s"])["kv_mean_s"],
        "first_token_network_share": table["first_token_network_s"].sum() / first.sum(),
        "per_token_network_share": table["later_network_s"].sum() / decoding if decoding else None,
    }
    if targets and (targets.first_token or targets.per_token):
        limits = {"first_token_s": targets.first_token, "per_token_s": targets.per_token}
        misses = [table[name] > seconds(limit) for name, limit in limits.items() if limit]
        metrics["within_targets_share"] = 1 - np.any(misses, axis=0).mean()
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in metrics.items()}


def series_of(table: np.ndarray, decoded: np.ndarray, edges: np.ndarray) -> dict[str, np.ndarray]:
    """Return the figures of each interval between some times, in seconds."""
    first, end, widths = table["arrival_s"] + table["first_token_s"], table["end_s"], np.maximum(np.diff(edges), 1e-12)

    def interval_of(times: np.ndarray) -> np.ndarray:
        return np.clip(np.searchsorted(edges, times, "right") - 1, 0, len(widths) - 1)

    def total(times: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(interval_of(times), weights, len(widths))

    def mean(times: np.ndarray, values: np.ndarray) -> np.ndarray:
        times, values = times[~np.isnan(values)], values[~np.isnan(values)]
        return total(times, values) / np.where(total(times), total(times), np.nan)

    def area(starts: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """Return each interval's integral of steps of some heights, which each last from its start on."""
        before = np.cumsum(total(starts, heights)) - total(starts, heights)
        return before * widths + total(starts, heights * (edges[interval_of(starts) + 1] - starts))

    lasted, ones = decoded["end_s"] - decoded["start_s"], np.ones(len(table))
    rates = decoded["tokens"] / np.where(lasted > 0, lasted, np.inf)
    later = (
        area(decoded["start_s"], rates)
        - area(decoded["end_s"], rates)
        + total(decoded["end_s"], decoded["tokens"] * (lasted == 0))
    )
    return {
        "tokens_per_s": np.maximum(total(first) + later, 0) / widths,
        "requests_in_flight_mean": np.maximum(area(table["arrival_s"], ones) - area(end, ones), 0) / widths,
        "first_token_mean_s": mean(first, table["first_token_s"]),
        "per_token_mean_s": mean(end, table["per_token_s"]),
    }
