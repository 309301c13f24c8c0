"""Formats names, numbers and units for people to read."""

import math

from netsim.experiment.spec.plots import PLOT_FORMATS
from netsim.support.errors import located
from netsim.support.metrics import describe, find
from netsim.support.settings import choose
from netsim.support.units import magnitude

DOES_NOT_FIT = "does not fit"
_PREFIXES: dict[str, list[tuple[float, str]]] = {
    "s": [(1e-9, "ns"), (1e-6, "µs"), (1e-3, "ms"), (1, "s"), (3600, "h")],
    "B": [(1, "B"), (1e3, "kB"), (1e6, "MB"), (1e9, "GB"), (1e12, "TB"), (1e15, "PB")],
    "B/s": [(1, "B/s"), (1e3, "kB/s"), (1e6, "MB/s"), (1e9, "GB/s"), (1e12, "TB/s")],
    "/s": [(1, "/s")],
    "USD": [(1, "USD"), (1e3, "k USD"), (1e6, "M USD"), (1e9, "bn USD")],
    "W": [(1, "W"), (1e3, "kW"), (1e6, "MW")],
    "": [(1, "")],
}
_TITLES_OF_KEYS = {
    "workload.load": "offered load",
    "workload.requests.rate": "requests a second",
    "workload.requests.clients": "clients",
    "faults.links": "share of links at fault",
}


def plot_format(name: str) -> str:
    """Return the value of `--format`, or raise InputError if plots cannot be saved in it."""
    with located("--format"):
        return choose(name, PLOT_FORMATS)


def title(name: str) -> str:
    """Return the words for a metric or a dotted key."""
    if name in _TITLES_OF_KEYS:
        return _TITLES_OF_KEYS[name]
    if not name.startswith(("topology.", "workload.")) and (metric := find(name)):
        return metric.title
    return name.removeprefix("topology.").removeprefix("workload.").replace("_", " ").replace(".", " ")


def best_unit(unit: str, typical: float) -> tuple[float, str]:
    """Return the scale and the name of the multiple of a unit in which a value of this size reads well."""
    prefixes = _PREFIXES[unit]
    return next((each for each in reversed(prefixes) if each[0] <= abs(typical)), prefixes[0])


def in_units(unit: str, value: float, interval: float = math.nan) -> str:
    """Write a value, with any confidence interval, in the best multiple of its unit."""
    if not value:
        return "0"
    scale, name = best_unit(unit, value)
    number = f"{value / scale:,.0f}" if abs(value / scale) >= 1000 else f"{value / scale:.4g}"
    if not interval > 0:
        return f"{number} {name}".strip()
    # An interval has at most two digits, and none beyond the value's last.
    places = min(1 - math.floor(math.log10(interval / scale)), max(3 - math.floor(math.log10(abs(value / scale))), 0))
    spread = f" ±{max(round(interval / scale, places), 10**-places):,.{max(places, 0)}f}"
    return f"{number}{spread} {name}".strip()


def quantity(metric: str, value: float, interval: float = math.nan) -> str:
    """Write the value of a metric with its unit."""
    return in_units(describe(metric).unit, value, interval)


def printable(text: object) -> str:
    """Return a user's text with a space in place of anything that a terminal would act on."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text))


def shortened(text: str, length: int) -> str:
    """Cut a text to about `length` characters. The middle goes, since names differ at their ends."""
    return text if len(text) <= length else f"{text[: length // 2]}…{text[length // 2 - length :]}"


def capitalised(text: str) -> str:
    """Return a text with a capital first letter, and the rest as it is."""
    return text[:1].upper() + text[1:]


def axis_title(words: str, unit: str) -> str:
    """Return the title of an axis, with its unit if it has one."""
    return printable(capitalised(words)) + (f" ({unit})" if unit else "")


def setting_in_words(key: str, value: str) -> str:
    """Return a setting's value as a legend shows it. A number or a yes means nothing without its key."""
    if key != "case" and value in ("true", "false", "null"):
        return {"true": title(key).split()[-1], "false": f"not {title(key).split()[-1]}", "null": ""}[value]
    return f"{title(key)} {value}" if magnitude(value) and key != "case" else value
