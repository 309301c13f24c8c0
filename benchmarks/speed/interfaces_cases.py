"""The cases of `interfaces`. Each makes its input of some size in the current folder, and returns the call to time."""

import json
import random
import signal
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import simpy

import netsim
from netsim.cli import main
from netsim.topology.kinds import topology_spec


class Case(NamedTuple):
    size: int
    unit: str
    prepare: Callable[[int], Callable[[], object]]


def saved(content, name="input.yaml"):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


def command(*words):
    def call():
        sys.argv = ["netsim", *map(str, words)]
        try:
            main()
        except SystemExit as ending:
            if ending.code:
                raise RuntimeError(f"netsim {words[0]} exited with {ending.code}") from None
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # some commands catch it

    return call


# Experiments

SERVERS = {"kind": "fat_tree", "radix": 32, "endpoints": 128, "oversubscription": 3, "node": "dgx-h100"}
NETWORKS = {
    "fat-tree": {"kind": "fat_tree", "radix": 64, "levels": 3},
    "dragonfly": {"kind": "dragonfly"},
    "slim-fly": {"kind": "slim_fly"},
    "rail": {"kind": "rail", "radix": 128, "node": "dgx-h100"},
}


def uniform(microseconds, **more):
    workload = {"kind": "synthetic", "load": 0.4, "warmup": "10us", "duration": f"{microseconds}us"}
    return {"topology": {"kind": "dragonfly", "endpoints": 342}, "workload": workload, **more}


def messages(count, engine="packet"):
    draw = random.Random(count)
    pairs = (draw.sample(range(72), 2) for _ in range(count))
    listed = [{"src": src, "dst": dst, "size": "64kB", "start": f"{50 * n}ns"} for n, (src, dst) in enumerate(pairs)]
    return {"topology": "fat-tree-72", "workload": {"kind": "messages", "messages": listed}, "engine": engine}


def flows(microseconds):
    workload = {"kind": "flows", "sizes": "web_search", "load": 0.3, "duration": f"{microseconds}us"}
    return {"topology": "fat-tree-72", "workload": workload, "technology": "roce", "engine": "packet"}


def collective(megabytes, engine):
    workload = {"kind": "collective", "op": "all_to_all", "size": f"{megabytes}MB", "placement": "random"}
    return {"topology": SERVERS, "workload": workload, "engine": engine}


def step(layers=4, ranks=32, **more):
    workload = {
        "kind": "training",
        "model": {"kind": "transformer", "layers": layers, "hidden": 2048, "heads": 16, "sequence": 2048},
    }
    return workload | {"parallel": {"tensor": 2, "zero": 3}, "ranks": ranks, "global_batch": 2 * ranks, **more}


def training(**sizes):
    workload = step(**sizes)
    return {"topology": SERVERS | {"endpoints": workload["ranks"]}, "workload": workload, "engine": "flow"}


def experts(gpus, skew):
    workload = {"kind": "training", "model": "qwen3-235b-a22b", "parallel": {"expert": 32, "zero": 1}}
    workload |= {"global_batch": 2 * gpus, "expert_skew": skew}
    return {"topology": SERVERS | {"endpoints": gpus}, "workload": workload, "workload.model.layers": 24}


def serving(count):
    requests = {"count": count, "rate": 12, "input_tokens": [200, 2000], "output_tokens": [20, 200]}
    replicas = {"count": 4, "parallel": {"tensor": 4}}
    workload = {"kind": "serving", "model": "llama3-70b", "requests": requests, "replicas": replicas}
    return {"topology": SERVERS, "workload": workload}


def loading(gpus):
    topology = SERVERS | {"endpoints": 256, "storage": "lustre"}
    return {"topology": topology, "workload": "mlperf-cosmoflow", "workload.ranks": gpus, "engine": "flow"}


def sweep(runs):
    ring = {"kind": "collective", "op": "all_reduce", "ranks": 8, "algorithm": "ring"}
    sizes = [f"{64 + each}kB" for each in range(runs // 2)]
    swept = {"routing": ["ecmp", "adaptive"], "workload.size": sizes}
    return {"topology": "fat-tree-72", "workload": ring, "engine": "packet", "sweep": swept}


def run(experiment):
    return lambda size: command("run", saved(experiment(size)), "-o", "out.h5", "-j", 1, "--no-plots")


def stored(experiment):
    netsim.run(experiment, "stored.h5", jobs=1, quiet=True)
    return "stored.h5"


def resumed(runs):
    return command("run", saved(sweep(runs)), "-o", stored(sweep(runs)), "-j", 1, "--no-plots")


def design(gpus):
    study = {"gpus": gpus, "radix": 64, "node": "dgx-h100", "families": ["fat_tree"], "technologies": ["infiniband"]}
    return command("design", saved(study | {"workloads": [step(ranks=gpus)]}), "-o", "out.h5", "-j", 1)


def pin(gpus):
    step_time = netsim.run(training(ranks=gpus), quiet=True).records()[0]["step_time_s"]
    return command("pin", saved(training(ranks=gpus)), f"{1.1 * step_time:.6f}s", "-o", "out.yaml")


# Fabrics and traces


def cables(endpoints):
    """Write a fat tree's cables, with one in a hundred between switches missing."""
    graph, draw = (
        topology_spec(NETWORKS["fat-tree"] | {"radix": 32, "endpoints": endpoints}).whole_graph(),
        random.Random(1),
    )
    kinds = dict(graph.nodes(data="kind"))
    rows = [
        f"{one},{other},{kinds[one] or 'switch'},{kinds[other] or 'switch'},400Gb/s"
        for one, other in graph.edges()
        if "endpoint" in (kinds[one], kinds[other]) or draw.random() > 0.01
    ]
    return saved("\n".join(["source,target,source_kind,target_kind,bandwidth", *rows]), "cables.csv")


def calibrate(sizes):
    ranks = [f"#  Rank {rank} Group 0 Pid 1 on n{rank // 8} device {rank % 8} [0x07] GPU" for rank in range(16)]
    heading = "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong"
    rows = []
    for size in (4 * round(2 ** (8 + 20 * each / sizes)) for each in range(sizes)):
        time = 30 + size / 2e5  # in microseconds
        figures = f"{time:.2f} {size / time / 1e3:.2f} {size / time / 1e3 * 30 / 16:.2f} 0"
        rows.append(f"{size} {size // 4} float sum -1 {figures} {figures}")
    log = saved("\n".join([*ranks, heading, *rows, "# Out of bounds values : 0 OK\n"]), "all_reduce.log")
    return command("calibrate", saved(SERVERS), log, "-o", "out.yaml")


def trace(name, **sizes):
    command("convert", saved(step(**sizes)), name)()
    return name


def converted(name, ending):
    return {
        f"convert-to-{name}": Case(
            8, "layers", lambda n: command("convert", trace("in.h5", layers=n), f"out.{ending}")
        ),
        f"convert-ranks-to-{name}": Case(
            16, "ranks", lambda n: command("convert", trace("in.h5", ranks=n), f"out.{ending}")
        ),
        f"convert-from-{name}": Case(
            4, "layers", lambda n: command("convert", trace(f"in.{ending}", layers=n), "out.h5")
        ),
    }


SCRIPT = """
import sys, torch, torch.distributed as dist
dist.init_process_group("nccl")
layers = [torch.nn.Linear(512, 512) for _ in range(int(sys.argv[1]))]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).cuda())
optimiser = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(6):
    model(torch.randn(64, 512, device="cuda")).sum().backward()
    optimiser.step()
"""


def capture(layers):
    return command("capture", "--virtual", "--ranks", 8, "-o", "out", saved(SCRIPT, "train.py"), layers)


# Python


def of_results(experiment, call):
    return lambda size: partial(call, netsim.load(stored(experiment(size))))


def network(endpoints, **settings):
    topology = {"kind": "fat_tree", "radix": 32, "levels": 3, "endpoints": endpoints}
    return netsim.Network(simpy.Environment(), topology, **settings)


def send(count, own):
    draw = random.Random(count)

    def sender(src):
        for _ in range(count // 8):
            yield own.send(src, draw.randrange(8, own.places), "100kB")

    own.env.run(own.env.all_of([own.env.process(sender(src)) for src in range(8)]))
    return own


def sends(engine):
    return lambda count: partial(send, count, network(128, engine=engine))


def copies(count):
    own = network(128, node="dgx-h100")
    return lambda: [own.env.run(own.copy(each % 128, "100kB")) for each in range(count)]


def times(count):
    return lambda: [netsim.seconds(netsim.picoseconds(f"{each}us")) for each in range(count)]


CASES = {
    "run-synthetic": Case(100, "µs", run(uniform)),
    "run-series": Case(100, "µs", run(partial(uniform, sample_interval="1us"))),
    "run-messages": Case(1000, "messages", run(messages)),
    "run-messages-simpy": Case(50, "messages", run(partial(messages, engine="simpy"))),
    "run-flows": Case(300, "µs", run(flows)),
    "run-collective": Case(4, "MB", run(partial(collective, engine="packet"))),
    "run-collective-hybrid": Case(20, "MB", run(partial(collective, engine="hybrid"))),
    "run-training-layers": Case(20, "layers", run(lambda n: training(layers=n))),
    "run-training-gpus": Case(256, "GPUs", run(lambda n: training(ranks=n))),
    "run-experts": Case(128, "GPUs", run(partial(experts, skew=0))),
    "run-skewed-experts": Case(128, "GPUs", run(partial(experts, skew=0.8))),
    "run-serving": Case(2000, "requests", run(serving)),
    "run-storage": Case(16, "GPUs", run(loading)),
    "run-sweep": Case(30, "runs", run(sweep)),
    "run-resume": Case(30, "runs", resumed),
    "run-dry": Case(100, "runs", lambda n: command("run", saved(sweep(n)), "--dry-run")),
    "show": Case(30, "runs", lambda n: command("show", stored(sweep(n)))),
    "show-json": Case(30, "runs", lambda n: command("show", stored(sweep(n)), "--json")),
    "plot": Case(30, "runs", lambda n: command("plot", stored(sweep(n)))),
    "report": Case(30, "runs", lambda n: command("report", stored(sweep(n)))),
    "timeline": Case(10, "layers", lambda n: command("timeline", stored(training(layers=n)))),
    "schema": Case(1, "(no input)", lambda _: command("schema")),
    "list": Case(1, "(no input)", lambda _: command("list")),
    "design": Case(128, "GPUs", design),
    "pin": Case(64, "GPUs", pin),
    "calibrate": Case(10, "sizes", calibrate),
    **{
        f"topology-{name}": Case(
            6000, "endpoints", lambda n, its=its: command("topology", saved(its | {"endpoints": n}))
        )
        for name, its in NETWORKS.items()
    },
    "topology-graphml": Case(800, "endpoints", lambda n: command("topology", cables(n), "-o", "out.graphml")),
    "audit": Case(800, "endpoints", lambda n: command("audit", cables(n))),
    "analyze": Case(10, "layers", lambda n: command("analyze", trace("in.h5", layers=n))),
    "analyze-ranks": Case(32, "ranks", lambda n: command("analyze", trace("in.h5", ranks=n))),
    "fit": Case(10, "layers", lambda n: command("fit", trace("in.h5", layers=n), "-o", "out.yaml")),
    **converted("goal", "goal"),
    **converted("vef", "vef"),
    **converted("chakra", "et"),
    **({"capture": Case(10, "layers", capture)} if find_spec("torch") else {}),
    "netsim.run": Case(30, "runs", lambda n: partial(netsim.run, sweep(n), jobs=1, quiet=True)),
    "netsim.load": Case(30, "runs", lambda n: partial(netsim.load, stored(sweep(n)))),
    "netsim.picoseconds": Case(10_000, "times", times),
    "Results.table": Case(30, "runs", of_results(sweep, lambda results: results.table)),
    "Results.summary": Case(30, "runs", of_results(sweep, lambda results: results.summary())),
    "Results.plot": Case(30, "runs", of_results(sweep, lambda results: results.plot())),
    "Results.settings": Case(1000, "messages", of_results(messages, lambda results: results.settings(0))),
    "Results.messages": Case(1000, "messages", of_results(messages, lambda results: results.messages(0))),
    "Results.latency_histogram": Case(100, "µs", of_results(uniform, lambda results: results.latency_histogram(0))),
    "Results.series": Case(
        100, "µs", of_results(partial(uniform, sample_interval="1us"), lambda results: results.series(0))
    ),
    "Results.links": Case(256, "GPUs", of_results(lambda n: training(ranks=n), lambda results: results.links(0))),
    "Results.timeline": Case(
        10, "layers", of_results(lambda n: training(layers=n), lambda results: results.timeline(0))
    ),
    "Results.layouts": Case(
        16, "GPUs", of_results(lambda n: training(ranks=n, parallel="auto"), lambda results: results.layouts(0))
    ),
    "Results.requests": Case(2000, "requests", of_results(serving, lambda results: results.requests(0))),
    "Network": Case(800, "endpoints", lambda n: partial(network, n)),
    **{f"Network.send-{engine}": Case(400, "messages", sends(engine)) for engine in ("packet", "hybrid", "flow")},
    "Network.send-simpy": Case(40, "messages", sends("simpy")),
    "Network.copy": Case(400, "copies", copies),
    "Network.link_use": Case(800, "endpoints", lambda n: send(8, network(n)).link_use),
    "Network.work": Case(400, "messages", lambda n: send(n, network(128, engine="hybrid")).work),
    "Network.deliveries": Case(400, "messages", lambda n: send(n, network(128, log_packets=True)).deliveries),
}
