"""Open-loop traffic at a fixed load: warm up, measure, drain."""

from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import simpy
from pydantic import AfterValidator, Field, model_validator

from netsim.network import Network
from netsim.network.meter import LINK_USE
from netsim.network.sources import ARRIVALS, Traffic, created_before
from netsim.network.transport.rules import NO_RELIABILITY
from netsim.support.compiled import records
from netsim.support.errors import BadValue
from netsim.support.settings import KeyProblem, Settings, Share, Time, letters, one_of, parse_share, taking, used_only
from netsim.support.units import MAX_TIME, TIME, seconds
from netsim.support.watch import peek
from netsim.workload.base import Outcome, TooShort, Workload
from netsim.workload.delivery import delivery_metrics, latency_metrics
from netsim.workload.synthetic.saturation import (
    FIRST_DURATION,
    FIRST_WARMUP,
    Observed,
    Window,
    duration_for_some_packets,
    falls_short,
    judge,
    shortened,
)

DRAIN_CHECKS = 32
SATURATION = "saturation"  # as a load
_FINEST, _COARSEST = 0.002, 0.5  # precisions
_WHEN_MEASURED = "where all traffic is synthetic; beside other jobs it is background traffic, sent as messages"


def _load_or_saturation(given: Any) -> float | str:
    if isinstance(given, str) and letters(given) == SATURATION:
        return SATURATION
    with suppress(TypeError, ValueError):
        if 0 < (load := float(parse_share(given))) <= 1:
            return load
    remedy = "; to try several values, put the key under `sweep`" if isinstance(given, list) else ""
    raise BadValue(f"expected a number above 0 and at most 1, or `{SATURATION}`, not {given!r:.80}{remedy}")


def _within_reach(precision: float) -> float:
    if not _FINEST <= precision <= _COARSEST:
        raise BadValue(f"expected a share from {_FINEST:.1%} to {_COARSEST:.0%}, such as 2% or 0.02")
    return precision


class Timing(Settings):
    """These are the settings of a synthetic workload that decide when packets are created and measured."""

    load: Annotated[float | str, taking(_load_or_saturation, share_or=SATURATION)] = 0.5
    precision: Annotated[Share, AfterValidator(_within_reach)] = used_only(
        0.02, "by open-loop traffic that has no `duration`"
    )
    warmup: Time | None = used_only(None, _WHEN_MEASURED)
    duration: Annotated[Time, Field(gt=0)] | None = used_only(None, _WHEN_MEASURED)
    drain: Time | None = used_only(None, _WHEN_MEASURED)
    arrivals: Annotated[str, one_of(ARRIVALS)] = used_only("bernoulli", _WHEN_MEASURED)

    @model_validator(mode="after")
    def _ends_in_time(self) -> Self:
        if (self.warmup or 0) + 2 * (self.duration or 0) + (self.drain or 0) > MAX_TIME:
            raise KeyProblem("duration", f"the run must end within the limit of {TIME.format(MAX_TIME)}")
        return self

    @property
    def offered_load(self) -> float:
        """The load, or the first load of a search for saturation."""
        return 1.0 if isinstance(self.load, str) else self.load

    def precision_for(self, duration: int | None) -> float:
        """Return the precision, which has an effect only if no duration is given."""
        return peek(self, "precision") if duration else self.precision


@dataclass
class OpenLoop(Workload):
    """This workload offers packets at a fixed load, whether or not the network can carry them."""

    places: np.ndarray
    spec: Timing
    traffic: Traffic
    group_size: int
    bandwidth: int
    notes: list[str]
    first_duration: int = FIRST_DURATION

    @property
    def bytes_per_s(self) -> float:
        """The rate that all senders offer together."""
        return int(np.count_nonzero(self.traffic.sources["count"])) * self.spec.offered_load * self.bandwidth / 8

    @property
    def rough_bytes(self) -> float:
        return self.bytes_per_s * seconds(self.window[1])

    @property
    def window(self) -> tuple[int, int]:
        warmup = FIRST_WARMUP if self.spec.warmup is None else self.spec.warmup
        return warmup, warmup + (self.spec.duration or self.first_duration)

    def progress(self, network: Network) -> float:
        return min(network.env.now / self.window[1], 1)

    def run(self, network: Network) -> Generator[simpy.Event, Any, Outcome]:
        spec, env, meter, load = self.spec, network.env, network.meter, self.spec.offered_load
        slots = network.model.packet_time[np.flatnonzero(self.traffic.sources["count"])]
        faults = network.fault_timeline.times("links", "switches")
        if not (any(faults) or network.keeps_accounts):  # a fault or a time series is planned for the usual window
            self.first_duration = shortened(FIRST_DURATION, slots, load)
        warmup, duration, flight = self.window[0], self.window[1] - self.window[0], network.model.longest_flight
        window = Window(warmup, duration, max(duration, 10 * flight) if spec.drain is None else spec.drain)
        start, end = network.now + warmup, network.now + warmup + duration
        meter.window[0] = meter.account_windows[:] = (start, end, end + window.drain // DRAIN_CHECKS * DRAIN_CHECKS)
        self.traffic.offers[["arrivals", "account"]] = ARRIVALS.index(spec.arrivals), network.account
        self.traffic = network.offer(self.traffic)

        yield env.timeout(warmup)
        use_before, created_in_warmup = network.port_use(), created_before(self.traffic, start)
        yield env.timeout(duration)
        use_after, offered = network.port_use(), created_before(self.traffic, end) - created_in_warmup
        accepted = int(meter.tallies["accepted"].sum())
        if not offered:
            raise TooShort(
                f"no packet was created within {TIME.format(duration)}; raise workload.duration or load",
                {"duration": duration_for_some_packets(slots, load)},
            )

        has_drained = False
        if not falls_short(offered, accepted, flight, warmup, duration):
            has_drained = yield from self._drain(network, offered, window.drain)
        use = records(
            len(use_after), LINK_USE, **{name: use_after[name] - use_before[name] for name in use_after.dtype.names}
        )
        injected = int(use["bytes"][: network.endpoints].sum()) // network.settings.wire_size - int(use["drops"].sum())
        latency = latency_metrics(meter)["latency_mean_s"]
        precision = spec.precision_for(spec.duration)
        missing = 0 if has_drained else max(offered - int(meter.tallies["measured"].sum()), 1)
        seen = Observed(load, slots, meter.tallies, offered, injected, accepted, missing, latency, precision)
        saturated, warnings, longer, errors, imprecision = judge(network, window, seen, faults, "workload.warmup")
        if saturated:
            meter.histogram[:] = 0

        accepted_load = accepted / float((duration / slots).sum())
        metrics = {
            "offered_load": load,
            "accepted_load": accepted_load,
            "saturated": saturated,
            "hops_mean": int(meter.tallies["accepted_hops"].sum()) / accepted if accepted else None,
            "group_size": self.group_size,
            **delivery_metrics(meter, duration),
            **errors.intervals(None if saturated else latency, accepted_load),
        }
        warnings = self.notes + warnings + datagram_warnings(network)
        outcome = Outcome(metrics, use, duration, warnings, lengths=window._asdict(), longer=longer)
        outcome.imprecise = {"duration": imprecision} if imprecision else {}
        if network.keeps_accounts:
            accounts, _ = outcome.accounts = network.counters().by_account
            accounts["bytes"] = accounts["accepted"] * network.settings.packet_size
            if saturated:
                accounts["measured"] = 0
        return outcome

    def _drain(self, network: Network, offered: int, limit: int) -> Generator[simpy.Event, Any, bool]:
        """Keep the load on until every measured packet has arrived, if that happens in time."""
        env, tallies = network.env, network.meter.tallies
        for _ in range(DRAIN_CHECKS):
            yield env.timeout(limit // DRAIN_CHECKS)
            network.counters()  # which brings the meter up to now
            if tallies["measured"].sum() == offered and tallies["last_arrival"].max() <= env.now:
                return True
        return False


def datagram_warnings(network: Network) -> list[str]:
    """Warn that open-loop packets go round a transport, if the network has one."""
    transport = network.model.transport
    if not transport or transport.rules.reliability == NO_RELIABILITY:
        return []
    return [
        "synthetic packets have no connection, so no congestion control slows them and none that is lost is sent "
        "again; this measures the switches alone. For open-loop traffic over the transport, use `kind: flows`"
    ]
