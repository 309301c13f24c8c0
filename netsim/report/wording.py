"""Names and numbers as a reader wants them."""

import math

from netsim.errors import located
from netsim.experiment.hdf5 import unit_of
from netsim.settings import choose

PLOT_FORMATS = ("png", "svg", "pdf")
_PREFIXES: dict[str, list[tuple[float, str]]] = {
    "s": [(1e-9, "ns"), (1e-6, "µs"), (1e-3, "ms"), (1, "s"), (3600, "h")],
    "B": [(1, "B"), (1e3, "kB"), (1e6, "MB"), (1e9, "GB"), (1e12, "TB"), (1e15, "PB")],
    "B/s": [(1, "B/s"), (1e3, "kB/s"), (1e6, "MB/s"), (1e9, "GB/s"), (1e12, "TB/s")],
    "/s": [(1, "/s")],
    "USD": [(1, "USD"), (1e3, "k USD"), (1e6, "M USD"), (1e9, "bn USD")],
    "W": [(1, "W"), (1e3, "kW"), (1e6, "MW")],
    "": [(1, "")],
}
_TITLES = {
    "workload.load": "offered load",
    "latency_mean_s": "mean latency",
    "latency_p50_s": "median latency",
    "latency_p99_s": "p99 latency",
    "gpu_utilisation": "GPU utilisation",
    "read_bytes_per_s": "read rate",
    "write_bytes_per_s": "write rate",
    "faults.links": "share of links at fault",
    "hops_mean": "mean hops",
    "model_flops_utilisation": "MFU",
    "slowdown_max": "worst slowdown",
    "pipeline_bubble_s": "bubble and imbalance",
}


def plot_format(name: str) -> str:
    with located("--format"):
        return choose(name, PLOT_FORMATS)


def title(name: str) -> str:
    """Of a metric or a dotted key."""
    if name in _TITLES:
        return _TITLES[name]
    for prefix in ("topology.", "workload."):
        name = name.removeprefix(prefix)
    name = name.removesuffix("_usd").removesuffix("_w")
    return name.removesuffix("_per_s").removesuffix("_bytes").removesuffix("_s").replace("_", " ").replace(".", " ")


def best_unit(metric: str, typical: float) -> tuple[float, str]:
    """The scale and name of the unit in which a value of this size reads well."""
    prefixes = _PREFIXES[unit_of(metric)]
    return next((each for each in reversed(prefixes) if each[0] <= abs(typical)), prefixes[0])


def quantity(metric: str, value: float, interval: float = math.nan) -> str:
    if not value:
        return "0"
    scale, unit = best_unit(metric, value)
    number = f"{value / scale:,.0f}" if abs(value / scale) >= 1000 else f"{value / scale:.4g}"
    spread = f" ±{interval / scale:.2g}" if interval > 0 else ""
    return f"{number}{spread} {unit}".strip()


def printable(text: object) -> str:
    """Users' text with nothing in it that a terminal would act on."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text))
