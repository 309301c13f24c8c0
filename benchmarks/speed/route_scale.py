"""Time and peak memory until the routes of about 100,000 endpoints are ready, graph included. Linux only."""

import time

from benchmarks.harness import command_line
from benchmarks.timing import in_new_process, peak_mib
from netsim.network.model import build_model
from netsim.network.spec import NetworkSpec
from netsim.support.settings import parse
from netsim.topology.fabric import build_fabric
from netsim.topology.kinds import topology_spec

SIZE = {"endpoints": 100_000}
TOPOLOGIES = {
    "fat tree": ({"kind": "fat_tree", **SIZE}, []),
    "fat tree, 1% of links failed": ({"kind": "fat_tree", **SIZE}, {"links": 0.01}),
    "dragonfly": ({"kind": "dragonfly", **SIZE}, []),
    "dragonfly+": ({"kind": "dragonfly_plus", **SIZE}, []),
    "HyperX": ({"kind": "hyperx", "shape": [19, 19, 19], "endpoints_per_switch": 15, **SIZE}, []),
    "Slim Fly": ({"kind": "slim_fly", **SIZE}, []),
    "torus": ({"kind": "torus", "shape": [50, 50, 40]}, []),
}


def measure(topology, faults):
    started, spec = time.perf_counter(), topology_spec(topology)
    model = build_model(
        build_fabric(spec.whole_graph(), spec), parse(NetworkSpec, {"routing": "adaptive", "faults": faults})
    )
    return f"{model.fabric.counts()['switches']:,} | {time.perf_counter() - started:.0f} s | {peak_mib():,.0f} MiB"


if __name__ == "__main__":
    command_line(__doc__).parse_args()
    for small in ({"kind": "torus", "shape": [4]}, {"kind": "fat_tree", "radix": 4}):
        in_new_process(measure, small, [])  # compiles, if need be
    print("| Network | Switches | Time | Peak memory |\n|---|---|---|---|")
    for name, case in TOPOLOGIES.items():
        print(f"| {name} | {in_new_process(measure, *case)} |", flush=True)
