"""BookSim's networks as netsim settings. One cycle is a nanosecond, and a one-flit packet takes one."""

from pathlib import Path

import pandas as pd

CYCLE_S = 1e-9
FLIT_BYTES = 50  # at 400 Gb/s


def _dragonfly(half):
    links = {"local": {"latency": "10ns"}, "global": {"latency": "100ns"}}
    sizes = {"endpoints_per_switch": half, "switches_per_group": 2 * half, "global_links_per_switch": half}
    return {"kind": "dragonfly", **sizes, "links": links}, "minimal", 256


# Topology, routing, and buffer depth in flits.
NETWORKS = {
    "crossbar32": ({"kind": "single_switch", "endpoints": 32}, "minimal", 64),
    "fattree64": ({"kind": "xgft", "children": [4, 4, 4], "parents": [1, 4, 4]}, "spray", 64),
    "fattree512": ({"kind": "xgft", "children": [8, 8, 8], "parents": [1, 8, 8]}, "spray", 64),
    "torus8x8": ({"kind": "torus", "shape": [8, 8]}, "minimal", 64),
    "dragonfly72": _dragonfly(2),
    "dragonfly1056": _dragonfly(4),
    "dragonfly16512": _dragonfly(8),
}
SWITCHES = {"oq": {"queueing": "voq", "latency": "1ns"}, "iq": {"queueing": "fifo", "latency": "2ns"}}
# The threshold is the constant in BookSim's own rule, not a fit to its curves.
UGAL = {"kind": "adaptive", "progressive": False, "threshold": 30}
CURVE_KEYS = ["network", "routing", "pattern", "switch"]

# How far netsim's saturation load may be from BookSim's: the difference in docs/validation.md, and under a point more.
SATURATION_TOLERANCES = {
    ("crossbar32", "minimal", "uniform", "iq"): 0.01,
    ("crossbar32", "minimal", "uniform", "oq"): 0.02,
    ("dragonfly1056", "minimal", "uniform", "iq"): 0.06,
    ("dragonfly1056", "ugal", "uniform", "oq"): 0.02,
    ("dragonfly72", "minimal", "next_group", "iq"): 0.015,
    ("dragonfly72", "minimal", "next_group", "oq"): 0.01,
    ("dragonfly72", "minimal", "uniform", "iq"): 0.025,
    ("dragonfly72", "minimal", "uniform", "oq"): 0.01,
    ("dragonfly72", "ugal", "uniform", "iq"): 0.04,
    ("dragonfly72", "ugal", "uniform", "oq"): 0.01,
    ("fattree64", "spray", "uniform", "iq"): 0.01,
    ("fattree64", "spray", "uniform", "oq"): 0.03,
    ("torus8x8", "minimal", "uniform", "iq"): 0.085,
    ("torus8x8", "minimal", "uniform", "oq"): 0.05,  # it wanders this far from one window to the next
}


def experiment(network, switch, pattern, load, warmup, duration, routing=None):
    """Return the settings of one run, with the network's usual routing unless one is named. Times are in cycles."""
    shape, usual_routing, depth = NETWORKS[network]
    hardware = {"bandwidth": "400Gb/s", "latency": "1ns", "switch": {**SWITCHES[switch], "buffer": depth * FLIT_BYTES}}
    workload = {"kind": "synthetic", "pattern": pattern, "load": load, "include_self": True}
    return {
        "topology": shape | hardware,
        "routing": UGAL if routing == "ugal" else routing or usual_routing,
        "packet_size": FLIT_BYTES,
        "header_size": 0,
        "transport": {"reliability": "none"},
        "workload": workload | {"warmup": f"{warmup}ns", "duration": f"{duration}ns"},
        "engine": "packet",
    }


def reference():
    """Return BookSim's measurements, a row for each load of each curve."""
    return pd.read_csv(Path(__file__).with_name("booksim.csv"), comment="#")


def curves():
    """Return BookSim's measurements by network, routing, pattern and switch."""
    return dict(list(reference().groupby(CURVE_KEYS)))


def point_on_curve(key, load):
    """Return the settings that stand against one load of a curve, with as long a run as that curve needs."""
    network, routing, pattern, switch = key
    if network != "dragonfly1056":
        warmup, duration = 5000, 10_000
    elif routing != "ugal":
        warmup, duration = 3000, 3000  # the cycles of BookSim's run at a load of 1
    elif pattern == "uniform":
        warmup, duration = 1500, 1500  # likewise
    else:
        warmup, duration = 20_000, 10_000  # a slight overload takes this long to fill a group's buffers
    return experiment(network, switch, pattern, load, warmup, duration, routing)
