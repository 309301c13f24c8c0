"""How much sooner `hybrid` ends than `packet`, in CPU time of one run, and how far its answer is off there.

`queues` has the cases in which `flow` is most wrong: a hot spot's victim, a short collective beside bulk traffic, and
adaptive routing round a slow link.
"""

import yaml

import netsim
from benchmarks.accuracy.hybrid_cases import STEPS, THIN_TREE
from benchmarks.harness import ROOT, add_names, command_line
from benchmarks.timing import timed

TECHNOLOGIES = ["infiniband", "roce", "ultra_ethernet"]
FIXTURES = ROOT / "tests" / "fixtures" / "experiments"


def records_of(experiment, engine):
    records = netsim.run(experiment | {"engine": engine}, jobs=1, quiet=True).records()
    assert all(record["status"] == "ok" for record in records), records[0]["error"]
    return records


def compare(label, experiment, metric="completion_time_s"):
    (hybrid, quick), (packet, slow) = timed(records_of, experiment, "hybrid"), timed(records_of, experiment, "packet")
    error = max((one[metric] / other[metric] - 1 for one, other in zip(hybrid, packet, strict=True)), key=abs)
    shares = " | ".join(f"{hybrid[-1][name]:.1%}" for name in ("as_packets_share", "looked_up_share"))
    print(f"| {label} | {slow:.1f} s | {quick:.1f} s | {slow / quick:.3g} | {error:+.1%} | {shares} |", flush=True)


def steps():
    """Contended training steps. Those that gain least run only on InfiniBand, since `packet` takes minutes for each."""
    for name, step in STEPS.items():
        for technology in TECHNOLOGIES[: 1 if "drift" in name else None]:
            compare(f"{name} | {technology}", step | {"routing": "ecmp", "technology": technology})


def sizes():
    """The time that `hybrid` takes as messages grow tenfold, and tenfold again."""
    for op in ("all_reduce", "all_to_all"):
        for technology in TECHNOLOGIES:
            workload = {"kind": "collective", "op": op, "ranks": 32, "placement": "random"}
            experiment = {"topology": THIN_TREE, "routing": "ecmp", "technology": technology, "workload": workload}
            times = [
                timed(records_of, experiment | {"workload.size": size}, "hybrid")[1]
                for size in ("1GB", "10GB", "100GB")
            ]
            print(f"| {op} | {technology} | {times[0]:.1f} s | {times[1] / times[0]:.2f} | {times[2] / times[1]:.2f} |")


def overhead():
    """Workloads with little or nothing to skip."""
    small = {"kind": "collective", "op": "all_reduce", "ranks": 4, "iterations": 5000}
    for name, workload in {
        "short flows": {"kind": "flows", "sizes": "10kB", "duration": "100us", "load": 0.2, "ranks": 64},
        "flows of 4 MB, seldom together": {"kind": "flows", "sizes": "4MB", "duration": "200ms", "load": 0.002},
        "small collectives": small | {"size": "4kB"},
        "a loader": {
            "kind": "loader",
            "ranks": 16,
            "batch_time": "1ms",
            "steps": 60,
            "data": {"files": 10**5, "sample_size": "100kB"},
        },
    }.items():
        storage = {"storage": "lustre"} if "data" in workload else {}
        compare(name, {"topology": THIN_TREE | storage, "workload": workload})


def queues():
    """The cases in which `flow` is most wrong, as they are and with messages 64 times as large."""
    for scale in (1, 64):
        victim, bulk, slow = (
            yaml.safe_load((FIXTURES / f"{name}.yaml").read_text()) | {"sweep": {}}
            for name in ("victim", "small-beside-bulk", "slow-link")
        )
        victim["workload"]["jobs"][0]["size"] = scale * 8 * 10**6
        victim["workload"]["jobs"][1]["message_size"] = scale * 4 * 2**20
        bulk["workload"]["jobs"][0]["size"] = scale * 7 * 2**20
        for message in bulk["workload"]["jobs"][1]["messages"]:
            message["size"] = scale * 10**8
        slow["workload"]["size"] = scale * 4 * 2**20
        compare(f"victim x {scale}", victim, "victim_slowdown")
        compare(f"small beside bulk x {scale}", bulk, "decode_slowdown")
        compare(f"slow link x {scale}", slow)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (steps, sizes, overhead, queues)}
    parser = command_line(__doc__)
    add_names(parser, "PART", parts)
    arguments = parser.parse_args()
    for technology in TECHNOLOGIES[:2]:
        for more in ({}, {"sample_interval": "1ms"}):
            tiny = {"kind": "collective", "op": "all_reduce", "size": "40MB", "ranks": 2, "iterations": 4}
            records_of({"topology": THIN_TREE, "workload": tiny, "technology": technology, **more}, "hybrid")
    for name in arguments.names:
        print(f"\n{parts[name].__doc__}\n", flush=True)
        parts[name]()
