"""The speed of `flow` on training steps whose groups share links, beside `packet`, and on steps too large for packets.

Each shared step has 128 GPUs on scattered nodes of a 3:1 fat tree, and is about 10^8 packets. Times are CPU seconds on
one core, after a first run has loaded the compiled code. `packet` takes about two minutes for each of the six steps.
"""

from benchmarks.harness import add_names, command_line, record_of
from benchmarks.timing import peak_mib, timed

TECHNOLOGIES = ("infiniband", "roce", "ultra_ethernet")
THIN_TREE = {"kind": "fat_tree", "radix": 16, "endpoints": 128, "oversubscription": 3, "node": "dgx-h100"}
SHARED = {
    "Dense": {"model": "llama3-70b", "global_batch": 64, "parallel": {"tensor": 2, "pipeline": 2, "zero": 1}},
    "Experts": {
        "model": "mixtral-8x7b",
        "global_batch": 256,
        "parallel": {"expert": 8, "tensor": 2, "pipeline": 2, "zero": 1},
    },
}
RAILS = {"kind": "rail", "endpoints": 2048, "node": "dgx-b200"}
LLAMA = {"model": "llama3-70b", "parallel": {"tensor": 4, "pipeline": 4, "zero": 1}, "global_batch": 2048}
DEEPSEEK = {"model": "deepseek-v3", "global_batch": 4096, "software": "megatron", "precision": "fp8"}
DEEPSEEK |= {"dispatch": {"precision": "fp8", "max_nodes": 4, "overlap": True}}
DEEPSEEK |= {"parallel": {"pipeline": 8, "expert": 32, "zero": 1}}
SMALL_EXPERTS = {"layers": 16, "hidden": 4096, "heads": 32, "sequence": 4096, "feed_forward": 1536}
SMALL_EXPERTS |= {"experts": 128, "experts_per_token": 8}


def timed_step(topology, workload, engine="flow", **settings):
    """Return a step's simulated time and its CPU time."""
    experiment = {"topology": topology, "workload": {"kind": "training", **workload}, "engine": engine, **settings}
    record, cpu = timed(record_of, experiment)
    return record["completion_time_s"], cpu


def load(engine, technology):
    step = {"model": "mixtral-8x7b", "global_batch": 8, "ranks": 16, "parallel": {"expert": 8, "pipeline": 2}}
    timed_step(THIN_TREE, step, engine, technology=technology, packet_size="256KiB", **{"workload.model.layers": 2})


def shared():
    print("| Step | Technology | `packet` | `flow` | Ratio | Error in the step's time |\n" + "|---" * 6 + "|")
    for name, step in SHARED.items():
        for technology in TECHNOLOGIES:
            settings = {"technology": technology, "routing": "ecmp", "workload.model.layers": 4}
            runs = []
            for engine in ("packet", "flow"):
                load(engine, technology)
                runs.append(timed_step(THIN_TREE, step | {"placement": "random_nodes"}, engine, **settings))
            (right, slow), (found, quick) = runs
            figures = f"{slow:.0f} s | {quick:.2f} s | {slow / quick:.0f} | {found / right - 1:+.1%}"
            print(f"| {name} | {technology} | {figures} |", flush=True)


def large():
    load("flow", "roce")
    print("| Step on 2,048 GPUs | Simulated | CPU time | Peak memory so far |\n" + "|---" * 4 + "|")
    thin, by_nscc = RAILS | {"oversubscription": 3}, {"technology": "ultra_ethernet"}
    for name, topology, step, settings in [
        ("Llama 3 70B on RoCE, 16 queue pairs", RAILS, LLAMA, {"technology": "roce", "transport": {"queue_pairs": 16}}),
        ("DeepSeek-V3 on 3:1 Ultra Ethernet, packed", thin, DEEPSEEK, by_nscc),
        ("The same on scattered nodes", thin, DEEPSEEK | {"placement": "random_nodes"}, by_nscc),
    ]:
        simulated, cpu = timed_step(topology, step, **settings)
        print(f"| {name} | {simulated:.4g} s | {cpu:.0f} s | {peak_mib():,.0f} MiB |", flush=True)


def groups():
    load("flow", "infiniband")
    for size in (16, 32, 64):
        step = {"model": SMALL_EXPERTS, "parallel": {"expert": size, "pipeline": 4, "zero": 1}, "global_batch": 2048}
        _, cpu = timed_step({"kind": "rail", "endpoints": 512, "node": "dgx-h100"}, step)
        print(f"512 GPUs with experts in groups of {size}: {cpu:.2f} s", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (shared, large, groups)}
    parser = command_line(__doc__)
    add_names(parser, "PART", parts)
    for name in parser.parse_args().names:
        parts[name]()
