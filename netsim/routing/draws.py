"""Random numbers computed as hashes, so that no result depends on the order of the draws."""

import numpy as np

from netsim.support.compiled import inlined, kernel

# What a draw is for. Different purposes give independent draws.
FLOW_PATH, PACKET_PATH, INTERMEDIATE, DESTINATION, HOTSPOT, ARRIVAL, TIE, DIMENSION = range(8)
ENTROPY, NUMBER, LOSS, MARK, VICTIM, FLOWLET, BACKOFF = range(8, 15)


@inlined
def _mix(value: np.uint64) -> np.uint64:
    """Apply the finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def key_of(seed: int, purpose: int, source: int, hop: int) -> int:
    """Return the key of a series of draws. These functions are always compiled, since Python's integers do not wrap."""
    state = _mix(np.uint64(seed) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(purpose + 1))
    return np.int64(_mix(state + (np.uint64(source) << np.uint64(32)) + np.uint64(hop)))  # type: ignore[return-value]


@kernel
def draw_with(key: int, number: int) -> int:
    """Return the 63 random bits that have this number in the series of a key."""
    return np.int64(_mix(np.uint64(key) + np.uint64(number)) >> np.uint64(1))  # type: ignore[return-value]


@kernel
def draw(seed: int, purpose: int, source: int, number: int, hop: int) -> int:
    """Return 63 random bits."""
    return draw_with(key_of(seed, purpose, source, hop), number)


@inlined
def below(bits: int, bound: int) -> int:
    """Return a draw as a whole number below a bound. Most bounds are powers of two, which need no slow division."""
    return bits % int(bound) if bound & bound - 1 else bits & int(bound) - 1


@inlined
def fraction(bits: int) -> float:
    """Return a draw as a number strictly between 0 and 1."""
    return ((bits >> 11) + 0.5) * 2.0**-52
