"""Quantities as users write them, and as the model holds them: whole picoseconds, bytes and bits per second."""

import re
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache

from netsim.support.errors import InputError

PS_PER_S = 10**12
NEVER = 2**63 - 1
MAX_TIME = 50 * 86_400 * PS_PER_S  # under half of NEVER, so that the sum of two times still fits 64 bits

_QUANTITY = re.compile(r"\s*([-+]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,2})?)\s*([^\d.,]*?)\s*")
_DECIMAL = {prefix: 1000**power for power, prefix in enumerate(["", "k", "M", "G", "T", "P"])}
_BINARY = {prefix: 1024**power for power, prefix in enumerate(["Ki", "Mi", "Gi", "Ti", "Pi"], start=1)}
_BYTES = {f"{prefix}B": scale for prefix, scale in (_DECIMAL | _BINARY).items()}
_BIT_RATES = {f"{prefix}b/s": scale for prefix, scale in _DECIMAL.items()}
_BYTE_RATES = {f"{unit}/s": 8 * scale for unit, scale in _BYTES.items()}
_TIMES = {
    "ps": 1,
    "ns": 10**3,
    "us": 10**6,
    "ms": 10**9,
    "s": PS_PER_S,
    "min": 60 * PS_PER_S,
    "h": 3600 * PS_PER_S,
    "days": 86_400 * PS_PER_S,
}
_SPELLINGS = [
    (r"\s+", ""),
    (r"(?i)bytes?", "B"),
    (r"(?i)bits?", "b"),
    (r"(?i)sec(ond)?s?$", "s"),
    (r"(?i)(?<=b)ps$", "/s"),
    ("[\u00b5\u03bc]", "u"),
]


@lru_cache(maxsize=256)
def _canonical(unit: str) -> str:
    """Reduce a unit to one spelling. Letter case carries meaning only in b (bits) against B (bytes)."""
    for pattern, replacement in _SPELLINGS:
        unit = re.sub(pattern, replacement, unit)
    return "".join(letter if letter == "B" else letter.lower() for letter in unit)


@dataclass(frozen=True, eq=False)
class Dimension:
    """A Dimension is a kind of quantity, such as time, with the units in which it may be written."""

    name: str
    units: dict[str, int]
    examples: str
    largest: int
    per_si_unit: int
    bare_unit: str | None = None

    @cached_property
    def _scales(self) -> dict[str, int]:
        return {_canonical(name): scale for name, scale in reversed(self.units.items())}

    def parse(self, value: object) -> int:
        """Return a written quantity as a whole number of the smallest unit. Raises InputError if it is unusable."""
        match = _QUANTITY.fullmatch(str(value)[:200])
        if not match:
            raise InputError(f"{value!r} is not a {self.name}; write it like {self.examples}")
        number = int(match[1]) if match[1].isdecimal() else Fraction(match[1])  # a Fraction is ten times as slow
        if not match[2] and not number:
            return 0  # in any unit
        unit = match[2] or self.bare_unit
        if unit is None:
            raise InputError(f"{value!r} has no unit; write a {self.name} like {self.examples}")
        scale = self._scales.get(_canonical(unit))
        if scale is None:
            raise InputError(f"'{unit}' is not a unit of {self.name}; write it like {self.examples}")
        amount = number * scale
        if amount < 0:
            raise InputError(f"{value!r} is negative; a {self.name} is zero or more")
        if amount > self.largest:
            raise InputError(f"{value!r} is past the limit of {self.format(self.largest)}; use less")
        if scale == 1 and amount.denominator != 1:
            raise InputError(f"{value!r} is not a whole number of {unit}; round it, or add the unit you meant")
        return round(amount)

    @lru_cache(maxsize=1024)  # noqa: B019 (the three dimensions live for ever anyway)
    def format(self, amount: int) -> str:
        """Return a short text that parses back to exactly this amount."""
        if not amount:
            return "0"
        exact = [f"{amount // scale}{unit}" for unit, scale in self.units.items() if amount % scale == 0]
        return exact[-1] if exact[-1].endswith("days") else min(exact, key=len)


TIME = Dimension("time", _TIMES, "50ns, 20us or 1.5ms", MAX_TIME, PS_PER_S)
SIZE = Dimension("size", _BYTES, "4096, 4KiB or 1.5GB (capital B, for bytes)", 2**60, 1, bare_unit="B")
RATE = Dimension("rate", _BIT_RATES | _BYTE_RATES, "400Gb/s (bits) or 50GB/s (bytes)", 10**17, 8)

PAST_MAX_TIME = f"the simulated time is past the limit of {TIME.format(MAX_TIME)}"


def picoseconds(time: str | float) -> int:
    """Return a time in the whole picoseconds that the SimPy clock counts.

    Args:
        time: Text with a unit, such as "20us", or a number of seconds.

    Raises:
        InputError: If the text is no time with a unit, is negative, or is past the limit of 50 days.
            A number is only rounded, and is not checked.

    Example:
        >>> import netsim
        >>> netsim.picoseconds("20us")
        20000000
        >>> netsim.picoseconds(1.5e-9)
        1500
    """
    return TIME.parse(time) if isinstance(time, str) else round(time * PS_PER_S)


def seconds(time: float) -> float:
    """Return a reading of the SimPy clock in seconds.

    Args:
        time: A time in picoseconds, such as `env.now`.

    Raises:
        TypeError: If the time is not a number. Text such as "20us" goes through `picoseconds` first.

    Example:
        >>> import netsim
        >>> netsim.seconds(netsim.picoseconds("250ms"))
        0.25
    """
    return time / PS_PER_S


def parse_ratio(value: object) -> float:
    """Return the value of a ratio written like 2, 1.5 or "3:2". Raises InputError for anything else."""
    try:
        numerator, colon, denominator = str(value).partition(":")
        return float(numerator) / (float(denominator) if colon else 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"{value!r} is not a ratio; write it like 2 or 3:2") from None


def magnitude(value: object) -> tuple[float, Dimension | None] | None:
    """Return a setting as a number in SI units (seconds, bytes, bytes per second) with its dimension.

    A plain number has no dimension. Anything that is not a number or a quantity gives None.
    """
    with suppress(InputError):
        return parse_ratio(value), None
    for dimension in (SIZE, TIME, RATE):
        with suppress(InputError):
            return dimension.parse(value) / dimension.per_si_unit, dimension
    return None
