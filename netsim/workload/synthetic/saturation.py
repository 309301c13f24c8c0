"""Judges whether open-loop traffic is saturated, or has not settled, be it a whole workload or one job."""

import math
from typing import NamedTuple

import numpy as np

from netsim.network import Network
from netsim.support.compiled import Records
from netsim.support.units import TIME, picoseconds, seconds
from netsim.workload.base import LONGER, Lengths
from netsim.workload.synthetic.precision import Errors, errors_of

FIRST_WARMUP, FIRST_DURATION = TIME.parse("20us"), TIME.parse("100us")  # unless the user gives others
_SHORTFALL = 0.02  # of the offered packets, beyond chance
_LATENCY_GROWTH = 1.25  # from the window's first quarter to its last
_FEWEST_PACKETS = 50  # in a quarter, for its mean latency to count
_UNSETTLED = 0.03  # a change of throughput within the window, beyond chance
SURE_FLIGHTS = 50  # through the network, in a window that has surely seen its links fill
_FEWEST_MEASURED, _PLENTY_MEASURED = 100, 100_000  # packets
# The first warm-up and duration are about so many packet times at 400 Gb/s. Slower links get as many.
_WARMUP_PACKETS, DURATION_PACKETS = 250, 1250
_NEARLY = 0.8  # of such a length, which is enough
_UNSURE = "saturated, though most of the load was accepted: {} shows whether that lasts"


class Window(NamedTuple):
    """How long open-loop traffic warms up, is measured, and may then take to arrive."""

    warmup: int
    duration: int
    drain: int


class Observed(NamedTuple):
    """What was seen of some open-loop traffic within its window."""

    load: float
    packet_times: np.ndarray  # of each sender
    trends: Records  # by destination, its packets and latencies in each quarter
    offered: int  # packets
    injected: int  # packets that entered the network and were not dropped
    accepted: int
    missing: int  # measured packets that had not arrived after the drain
    latency_s: float | None
    precision: float  # that was asked for


class Verdict(NamedTuple):
    """Whether traffic is saturated, and what to make of any sign that it has not settled."""

    saturated: bool
    warnings: list[str]
    longer: list[Lengths]
    errors: Errors
    imprecision: str = ""  # a warning, for a `duration` that was left to netsim


def judge(network: Network, window: Window, seen: Observed, changes: list[int], warmup_key: str) -> Verdict:
    """Judge open-loop traffic. `changes` has the times, counted from its start, at which a job or a fault acts."""

    def changes_before_end(lengths: Lengths) -> bool:
        longer = window._replace(**lengths)
        return any(window.warmup <= time < longer.warmup + longer.duration for time in changes if time > 0)

    saturated, warning, longer = _saturation(network, window, seen)
    errors = errors_of(seen.trends)
    if not saturated and (seen.latency_s or 0) > seconds(window.warmup):
        # Nothing else can be told from a network that was still filling, so this holds whatever changes later.
        warning = f"{warmup_key} is shorter than the mean latency, so the network was still filling; raise it"
        return Verdict(False, [warning], [{"warmup": LONGER * picoseconds(seen.latency_s or 0)}], errors)
    if not warning and not changes_before_end({}) and (sign := _sign_of_unsettled(seen)):
        warning = f"throughput had not settled: {sign}; raise {warmup_key}"
        longer = {"warmup": max(LONGER * window.warmup, window.warmup + window.duration)}
    precise, imprecision = Lengths(), ""
    if (growth := errors.growth_for(seen.precision, saturated)) > 1 and seen.accepted:
        duration = round(growth * window.duration)
        # The longer warm-up keeps the bias from the empty start below the smaller error.
        precise = {"duration": duration, "warmup": max(window.warmup, duration // 5)}
        # Across a change there is no steady state to be precise about.
        imprecision = "" if changes_before_end({}) else errors.shortfall(seen.precision, saturated)
    # A window that grew past a change would measure another state of the network.
    requests = [each for each in (longer, precise, *_for_enough_packets(window, seen, saturated)) if each]
    requests = [each for each in requests if "drain" in each or not changes_before_end(each)]
    return Verdict(saturated, [warning] if warning else [], requests, errors, imprecision)


def _saturation(network: Network, window: Window, seen: Observed) -> tuple[bool, str, Lengths]:
    """Tell whether traffic is saturated. If that is unsure, also give a warning, and the lengths that would decide."""
    if falls_short(seen.offered, seen.accepted, network.model.longest_flight, window.warmup, window.duration):
        return True, "", {}
    drops = int(network.port_use()["drops"].sum())
    faults = network.settings.faults
    has_failed = any(fault.speed == 0 and 0 < fault.at <= network.env.now for fault in faults)
    if seen.missing and drops and not (has_failed or network.settings.link_loss):
        return True, _UNSURE.format("some packets were dropped; a lossless `flow_control`"), {}
    is_rising, is_sure = _latency_trend(seen.trends, seen.load, window.duration, network)
    if is_rising and is_sure and window.duration >= SURE_FLIGHTS * network.model.longest_flight:
        return True, "", {}
    if is_rising:
        # A longer warm-up alone would hide a slow rise, so `duration` comes first.
        longer = {"duration": LONGER * window.duration, "warmup": LONGER * window.warmup}
        return True, _UNSURE.format("latency was still rising; a longer `duration`"), longer
    if 0 < seen.missing <= drops:
        cause = "a failure" if has_failed else "`link_loss`"
        return False, f"{cause} lost some packets, so the latencies are those of the packets that arrived", {}
    if seen.missing:
        warning = _UNSURE.format("some packets had not arrived after the drain; a longer `drain`")
        return True, warning, {"drain": LONGER * window.drain}
    return False, "", {}


def _sign_of_unsettled(seen: Observed) -> str:
    """Say what shows that throughput was still changing, if anything does."""
    first, second = seen.trends["accepted"][:, :2].sum(), seen.trends["accepted"][:, 2:].sum()
    total = first + second
    chance = 4 * math.sqrt(total) + 4
    if abs(second - first) > _UNSETTLED * total / 2 + chance:
        return f"it {'rose' if second > first else 'fell'} from the first half of `duration` to the second"
    return "the network's buffers were still filling" if seen.injected - total > _UNSETTLED * total + chance else ""


def _for_enough_packets(window: Window, seen: Observed, is_saturated: bool) -> list[Lengths]:
    """Return the lengths that slow links or a light load need, since queues settle in packets and not in seconds."""
    packet_time = int(seen.packet_times.max())
    duration = DURATION_PACKETS * packet_time
    if not is_saturated:
        duration = shortened(duration, seen.packet_times, seen.load)
    elif _NEARLY * duration <= FIRST_DURATION:
        # Congestion takes time to spread, so a short window may overstate what an overloaded network accepts.
        duration = FIRST_DURATION
    duration = max(duration, duration_for_some_packets(seen.packet_times, seen.load))
    wanted = {"warmup": _WARMUP_PACKETS * packet_time, "duration": duration}
    return [{key: length} for key, length in wanted.items() if getattr(window, key) < _NEARLY * length]


def duration_for_some_packets(slots: np.ndarray, load: float, packets: int = _FEWEST_MEASURED) -> int:
    """Return a time in which sources create enough packets to measure, given each source's time for one packet."""
    return math.ceil(packets / (load * float((1 / slots).sum())))


def shortened(duration: int, slots: np.ndarray, load: float) -> int:
    """Return a duration, or as little as a quarter of it if that has plenty of packets, as a large network's does."""
    return min(max(duration_for_some_packets(slots, load, _PLENTY_MEASURED), duration // 4), duration)


def falls_short(offered: int, accepted: int, flight: int, warmup: int, duration: int) -> bool:
    """Tell whether fewer packets were accepted than chance, and a network that was still filling, can explain."""
    still_filling = offered * min(max(flight - warmup, 0) / duration, 1)
    chance = 3 * math.sqrt(2 * offered * min(flight / duration, 1)) + 3
    return offered - accepted > _SHORTFALL * offered + chance + still_filling


def _latency_trend(tallies: Records, load: float, duration: int, network: Network) -> tuple[bool, bool]:
    """Tell whether latency rises through all four quarters of the window, and whether only an overload can do that.

    A stable queue also grows at first. But over n packet times, it grows by about the root of n at most.
    """
    counts, sums = tallies["measured"], tallies["latency_sum"]
    if counts.sum(axis=0).min() < _FEWEST_PACKETS:
        return False, False
    wander = math.sqrt(duration * float(network.model.packet_time.max()))
    # A few overloaded links hardly move the mean, so look at each destination first.
    enough = counts.min(axis=1) >= _FEWEST_PACKETS
    means = sums[enough] / counts[enough]
    if np.any(np.all(np.diff(means) > 0, axis=1) & (means[:, -1] - means[:, 0] > 5 * wander)):
        return True, True
    overall = sums.sum(axis=0) / counts.sum(axis=0)
    # At full load there is no slack to work a queue off, so it grows for ever, though only as the root of time.
    is_rising = np.all(np.diff(overall) > 0) and (load == 1 or overall[-1] > _LATENCY_GROWTH * overall[0])
    return bool(is_rising), bool(load == 1 or overall[-1] - overall[0] > 2 * wander)
