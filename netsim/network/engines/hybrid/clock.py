"""Packets keep a time of their own, which passes more slowly than SimPy's while each of them stands for many."""

from typing import NamedTuple

from netsim.support.compiled import inlined


class Clock(NamedTuple):
    """Since `inner` for the packets, which was `outer` for SimPy, SimPy's time has run `stretch` times as fast."""

    inner: int
    outer: int
    stretch: int


@inlined
def outer_time(clock: Clock, inner: int) -> int:
    """Return SimPy's time at one of the packets'."""
    return clock.outer + (inner - clock.inner) * clock.stretch


def inner_time(clock: Clock, outer: int) -> int:
    """Return the packets' time at one of SimPy's, rounded down."""
    return clock.inner + (outer - clock.outer) // clock.stretch
