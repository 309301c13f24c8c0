"""Counters of the packets and messages that arrive. Their memory does not grow with the length of a run."""

from typing import NamedTuple

import numpy as np

from netsim.support.compiled import Record, Records, inlined, record_type, records
from netsim.support.units import NEVER

QUARTERS = 4  # the measurement window is cut into quarters, to show whether traffic has settled
_BINS_PER_OCTAVE_BITS = 7
_FRACTION_SHIFT = 52 - _BINS_PER_OCTAVE_BITS
_FIRST_BIN = 1023 << _BINS_PER_OCTAVE_BITS  # the leading bits of the float 1.0

# One tally per destination. Every engine has the same order of arrivals there, so sums of floats agree exactly.
TALLY = record_type(
    bytes="i8",
    accepted=("i8", QUARTERS),  # open-loop packets, by the quarter of the window in which they arrived
    accepted_hops="i8",  # the switches that those packets crossed
    last_arrival="i8",
    shortest="i8",  # latency, in picoseconds
    longest="i8",
    measured=("i8", QUARTERS),  # the latencies counted, by the quarter of the window in which the packet was created
    latency_sum=("f8", QUARTERS),
)
# The fields of a tally that show whether open-loop traffic has settled, for one job in its own measurement window.
TREND = record_type(accepted=("i8", QUARTERS), measured=("i8", QUARTERS), latency_sum=("f8", QUARTERS))
# Engines may count a packet before it arrives. So that they agree, no latency counts that ends after `drained`.
WINDOW = record_type(start="i8", end="i8", drained="i8")
# A sum of latencies is kept in two integers, so that it is exact in any order and cannot overflow.
_LOW_BITS = 24
LATENCIES = record_type(count="i8", high="i8", low="i8")
# An account counts the traffic of one job in one class.
ACCOUNT = record_type(
    bytes="i8",  # of payload, counted packet by packet
    arrived=LATENCIES,  # of all its messages and open-loop packets
    measured=LATENCIES,  # of those created within the account's measurement window
    sent="i8",  # open-loop packets that have left their NIC
    injected="i8",  # the sent packets that were created within the window
    accepted="i8",  # the packets and messages that arrived within the window
)
QUEUE_DEPTH = record_type(bytes="i8", since="i8", area="f8")  # the area is bytes x picoseconds, up to `since`
DELIVERY = record_type(src="i8", number="i8", dst="i8", time="i8")
# Counters that only a run with a transport has. A pause counts on the link that it stops.
CONGESTION = ("data_packets", "drops", "trims", "marks", "retransmissions", "pauses", "paused_time")
LINK_USE = record_type(bytes="i8", busy_time="i8", stalled_time="i8", **dict.fromkeys(CONGESTION, "i8"))


class Meter(NamedTuple):
    """The counters of all arrivals. The arrays for accounts are empty unless the model keeps accounts."""

    tallies: Records
    histogram: np.ndarray  # of latencies, in bins under 0.8% wide
    window: Records  # one record: when open-loop packets are measured
    accounts: Records
    account_histograms: np.ndarray
    account_windows: Records
    trends: Records  # [job, destination]


def new_meter(endpoints: int, accounts: int, jobs: int) -> Meter:
    """Return a meter that has counted nothing."""
    bins = 64 << _BINS_PER_OCTAVE_BITS
    return Meter(
        records(endpoints, TALLY, shortest=NEVER),
        np.zeros(bins, np.int64),
        records(1, WINDOW, drained=NEVER),
        records(accounts, ACCOUNT),
        np.zeros((accounts, bins), np.int64),
        records(accounts, WINDOW, end=NEVER, drained=NEVER),
        records((jobs if accounts else 0, endpoints), TREND),
    )


def total_latency(latencies: Records) -> np.ndarray:
    """Return the sums, in picoseconds, that some LATENCIES records hold."""
    return latencies["high"] * float(1 << _LOW_BITS) + latencies["low"]


def bin_edges(bins: np.ndarray) -> np.ndarray:
    """Return the lower edge of each bin, in picoseconds."""
    return ((bins.astype(np.int64) + _FIRST_BIN) << _FRACTION_SHIFT).view(np.float64)


@inlined
def _count_latency(meter: Meter, tally: Record, quarter: int, created: int, arrival: int, count: int) -> None:
    latency = arrival - created
    tally.measured[quarter] += count
    tally.latency_sum[quarter] += float(latency) * count
    tally.shortest, tally.longest = min(tally.shortest, latency), max(tally.longest, latency)
    tally.last_arrival = max(tally.last_arrival, arrival)
    meter.histogram[_bin_of(latency)] += count


@inlined
def _bin_of(latency: int) -> int:
    """Return a latency's logarithmic bin, which is its exponent and first few fraction bits as a float."""
    return int(np.float64(max(latency, 1)).view(np.int64) >> _FRACTION_SHIFT) - _FIRST_BIN


@inlined
def _add_latency(latencies: Record, latency: int, count: int) -> None:
    latencies.count += count
    latencies.high += (latency >> _LOW_BITS) * count
    latencies.low += (latency & (1 << _LOW_BITS) - 1) * count


@inlined
def count_in_account(meter: Meter, number: int, created: int, arrival: int, count: int) -> None:
    """Count the latency of messages or open-loop packets towards an account."""
    account, window = meter.accounts[number], meter.account_windows[number]
    _add_latency(account.arrived, arrival - created, count)
    if window.start <= created < window.end:
        _add_latency(account.measured, arrival - created, count)
        meter.account_histograms[number, _bin_of(arrival - created)] += count
    if window.start <= arrival < window.end:
        account.accepted += count


@inlined
def count_injection(meter: Meter, packet: Record) -> None:
    """Count an open-loop packet that leaves its NIC towards its account."""
    window = meter.account_windows[packet.account]
    meter.accounts[packet.account].sent += 1
    if window.start <= packet.created < window.end:
        meter.accounts[packet.account].injected += 1


@inlined
def count_message(meter: Meter, dst: int, size: int, created: int, arrival: int, count: int) -> None:
    """Count `count` messages that have the same latency, and `size` bytes in all."""
    meter.tallies[dst].bytes += size
    _count_latency(meter, meter.tallies[dst], 0, created, arrival, count)


@inlined
def count_message_to_self(meter: Meter, account: int, size: int, now: int) -> None:
    """Count a message that takes no time."""
    count_message(meter, 0, size, now, now, 1)
    if len(meter.accounts):
        meter.accounts[account].bytes += size
        count_in_account(meter, account, now, now, 1)


@inlined
def change_depth(depth: Record, change: int, now: int) -> None:
    """Add to, or take from, the bytes that wait for a port."""
    depth.area += float(depth.bytes) * (now - depth.since)
    depth.bytes, depth.since = depth.bytes + change, now


def queue_areas(depths: Records, now: int) -> np.ndarray:
    """Return the bytes x picoseconds that have waited for some ports up to now."""
    return depths["area"] + depths["bytes"] * (now - depths["since"]).astype(float)


@inlined
def _quarter(window: Record, time: int) -> int:
    return min(int(QUARTERS * ((time - window.start) / (window.end - window.start))), QUARTERS - 1)


@inlined
def count_open_loop_packet(meter: Meter, packet: Record, payload: int, arrival: int) -> None:
    """Count a packet's bytes if it arrives within the window, and its latency if it was created within the window."""
    tally, window = meter.tallies[packet.dst], meter.window[0]
    if window.start <= arrival < window.end:
        tally.bytes += payload
        tally.accepted[_quarter(window, arrival)] += 1
        tally.accepted_hops += packet.hops
    if window.start <= packet.created < window.end and arrival < window.drained:
        _count_latency(meter, tally, _quarter(window, packet.created), packet.created, arrival, 1)
    if len(meter.trends):
        _count_trend(meter, packet, arrival)


@inlined
def _count_trend(meter: Meter, packet: Record, arrival: int) -> None:
    job = packet.account // (len(meter.accounts) // len(meter.trends))
    trend, window = meter.trends[job, packet.dst], meter.account_windows[packet.account]
    if window.start <= arrival < window.end:
        trend.accepted[_quarter(window, arrival)] += 1
    if window.start <= packet.created < window.end and arrival < window.drained:
        quarter = _quarter(window, packet.created)
        trend.measured[quarter] += 1
        trend.latency_sum[quarter] += float(arrival - packet.created)


def histogram_percentile(histogram: np.ndarray, share: float) -> float:
    """Return the latency in picoseconds that this share of a histogram does not exceed, to within half a bin."""
    cumulative = np.cumsum(histogram)
    index = np.searchsorted(cumulative, share * cumulative[-1])
    return float(bin_edges(np.array([index, index + 1])).mean())


def latency_percentile(meter: Meter, share: float) -> float:
    """Return a percentile of all latencies, in picoseconds. It is exact if all latencies are the same."""
    middle = histogram_percentile(meter.histogram, share)
    return float(np.clip(middle, meter.tallies["shortest"].min(), meter.tallies["longest"].max()))


class InNodeRun(NamedTuple):
    """The traffic of in-node collectives that take a precomputed time, and so never reach the engine."""

    start: int
    end: int
    account: int
    payload: int  # bytes
    ports: np.ndarray
    busy_time: np.ndarray  # of each of the `ports`, in picoseconds


class InNodeTraffic:
    """The totals of in-node runs, for accounts and time series. Each run is spread evenly over its time."""

    def __init__(self, accounts: int, ports: int) -> None:
        self._payload, self._busy_time = np.zeros(accounts), np.zeros(ports)
        self._under_way: list[InNodeRun] = []

    def add(self, run: InNodeRun) -> None:
        """Add a run that starts now."""
        self._under_way.append(run)
        if len(self._under_way) > 2 * len(self._busy_time):
            self._fold(run.start)

    def so_far(self, now: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the payload of each account, and the busy time of each port."""
        self._fold(now)
        payload, busy_time = self._payload.copy(), self._busy_time.copy()
        for run in self._under_way:
            _book(run, (now - run.start) / (run.end - run.start), payload, busy_time)
        return np.rint(payload).astype(np.int64), busy_time

    def _fold(self, now: int) -> None:
        for run in self._under_way:
            if run.end <= now:
                _book(run, 1, self._payload, self._busy_time)
        self._under_way = [run for run in self._under_way if run.end > now]


def _book(run: InNodeRun, share: float, payload: np.ndarray, busy_time: np.ndarray) -> None:
    payload[run.account] += share * run.payload
    np.add.at(busy_time, run.ports, share * run.busy_time)
