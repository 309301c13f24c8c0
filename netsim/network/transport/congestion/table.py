"""The table of congestion controls."""

from collections.abc import Callable
from typing import Any, NamedTuple

from netsim.network.transport.congestion import dcqcn, dcqcn_nic, none, nscc
from netsim.network.transport.congestion.signal import Signal
from netsim.support.units import TIME


class Marking(NamedTuple):
    """Switches mark from one length of queue to another, each given as the time that the port needs to send it."""

    lowest: int
    highest: int
    probability: float  # at the higher


class Pacing(NamedTuple):
    """These are the defaults of DCQCN's settings, with its rates as shares of the line rate."""

    alpha_interval: int
    decrease_interval: int
    increase_interval: int
    additive_increase: float
    hyper_increase: float
    min_rate: float
    recovery_stages: int


class CongestionControl(NamedTuple):
    """A congestion control declares what it reads. Without a `marking`, switches mark by the network's round trip."""

    react: Callable[[Signal], Any]
    has_window: bool = True
    follows_delay: bool = False
    marking: Marking | None = None
    pacing: Pacing | None = None


_US = TIME.parse("1us")
NO_CONTROL = CongestionControl(none.react, has_window=False)
CONGESTION_CONTROLS = {
    "none": NO_CONTROL,
    # The paper's figures are for 40 Gb/s, and those of HPCC's simulator for 100 Gb/s.
    "dcqcn": CongestionControl(
        dcqcn.react,
        has_window=False,
        marking=Marking(_US, 40 * _US, 0.01),
        pacing=Pacing(55 * _US, 50 * _US, 55 * _US, 0.001, 0.005, 0.0025, 5),
    ),
    "dcqcn_nic": CongestionControl(
        dcqcn_nic.react,
        has_window=False,
        marking=Marking(32 * _US, 128 * _US, 0.2),
        pacing=Pacing(_US, 4 * _US, 300 * _US, 0.0002, 0.002, 0.01, 1),
    ),
    "nscc": CongestionControl(nscc.react, follows_delay=True),
}
