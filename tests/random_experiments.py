"""Draws whole experiments from all of netsim's features at once. A new feature gets a line here."""

import random

from helpers import ROUTINGS, SMALL_TOPOLOGIES

from netsim import catalogue
from netsim.collectives.algorithms.table import ALGORITHMS
from netsim.network.switching.arbiters import ARBITERS
from netsim.network.switching.queueing import MAPPINGS
from netsim.network.switching.state import FLOW_CONTROLS
from netsim.network.technologies import TECHNOLOGIES
from netsim.network.transport.congestion.table import CONGESTION_CONTROLS
from netsim.network.transport.paths import PATH_CHOICES
from netsim.topology.kinds import topology_spec

NODE = {"gpus": 2, "scale_up": {"bandwidth": "200GB/s"}, "pcie": {"bandwidth": "64GB/s"}, "launch_overhead": "1us"}
RAILS = {"kind": "rail", "endpoints": 20, "radix": 8}
OWN_SOFTWARE = {"prefetches_weights": True, "layer_launch": "100us", "overlaps_backward": True}
SERVING_SOFTWARE = ["vllm", "sglang", "trtllm", "eager"]
TRAINING_SOFTWARE = [name for name in catalogue.entries("workloads/software") if name not in SERVING_SOFTWARE]


def draw_experiment(seed):
    rng = random.Random(seed)
    engine = rng.choice(["packet", "packet", "flow", "flow", "flow", "simpy"])
    topology = draw_topology(rng, engine)
    places = topology_spec(topology).places
    experiment = {
        "topology": topology,
        "workload": draw_workload(rng, topology, places, engine),
        "engine": engine,
        "packet_size": 65536 if engine == "simpy" else rng.choice([1024, 4096, 9000]),
        "seed": rng.randrange(100),
        "faults": [draw_fault(rng) for _ in range(rng.choice([0, 0, 1, 2]))],
    }
    if rng.random() < 0.8:
        experiment["routing"] = rng.choice(ROUTINGS)
    if rng.random() < 0.7:
        experiment["header_size"] = rng.choice([0, 0, 64, 1024])
    if rng.random() < 0.25:
        experiment["faults"].append(draw_cut(rng, topology, rng.choice([1, 3, 40])))
    if experiment["workload"].get("load") == "saturation":  # which needs a network that does not change
        experiment["faults"] = [fault for fault in experiment["faults"] if "at" not in fault]
    if fails_midway(experiment) and rng.random() < 0.7:
        experiment["reroute_delay"] = rng.choice(["0us", "5us", "200us"])
    if rng.random() < 0.4:
        add_classes(rng, experiment)
    if rng.random() < 0.3:
        experiment["sample_interval"] = rng.choice(["7us", "100us"])
    if engine == "packet":
        experiment["threads"] = rng.choice([1, 1, 1, 2])
    if rng.random() < 0.35:
        add_transport(rng, experiment)
    if "sample_interval" in experiment or len(jobs_of(experiment)) > 1:
        shorten_timeout(experiment)
    return experiment


def draw_for_hybrid(seed):
    """Such an experiment with much more traffic, and a tolerance so coarse that most is skipped or looked up."""
    rng = random.Random(seed)
    kind = ["messages", "collective", "collective", "training", "flows", "jobs"][seed % 6]
    experiment = draw_experiment(rng.randrange(10**9))
    while (experiment["engine"], experiment["workload"]["kind"]) != ("packet", kind) or is_open_loop(experiment):
        experiment = draw_experiment(rng.randrange(10**9))
    for job in jobs_of(experiment):
        if job["kind"] == "messages":
            large = [each | {"size": rng.choice([200 * each["size"], 30_000_001])} for each in job["messages"][:4]]
            starts = [f"{10 * turn}ms" for turn in range(4)]
            job["messages"] = [each | {"start": start} for start in starts for each in large]
            job["messages"].append(large[0] | {"start": f"{30_000 + rng.randrange(400)}us"})
        elif job["kind"] == "collective":
            job |= {"size": 30_000_000 + job["size"], "iterations": rng.choice([1, 4])}
        elif job["kind"] == "flows":
            job |= {"sizes": "8MB", "duration": "30ms" if experiment["topology"]["bandwidth"] == "25Gb/s" else "2ms"}
        elif job["kind"] == "training":
            job["model"] |= {"hidden": 1024, "sequence": 2048}
        elif job["kind"] == "synthetic":
            job["message_size"] = "4MiB"
    if "sample_interval" in experiment:
        experiment["sample_interval"] = "300us"
    shorten_timeout(experiment)
    return experiment | {"engine": "hybrid", "tolerance": rng.choice([0.05, 0.2, 0.2]), "threads": 1 + (seed % 7 == 0)}


def jobs_of(experiment):
    return experiment["workload"].get("jobs") or [experiment["workload"]]


def is_open_loop(experiment):
    return all(job["kind"] == "synthetic" for job in jobs_of(experiment))


def fails_midway(experiment):
    return any("speed" not in fault and "at" in fault for fault in experiment["faults"])


def shorten_timeout(experiment):
    """Samples and the other jobs' traffic would go on through all 4.3 s for which a sender waits after a loss."""
    if fails_midway(experiment) or experiment.get("link_loss"):
        experiment.setdefault("transport", {})["timeout"] = "2ms"


def add_transport(rng, experiment):
    experiment["technology"] = rng.choice(list(TECHNOLOGIES))
    switch = experiment["topology"].setdefault("switch", {})
    switch["flow_control"] = "credits" if switch.get("queueing") == "fifo" else rng.choice([None, *FLOW_CONTROLS])
    experiment["transport"] = {
        "congestion_control": rng.choice([None, None, *CONGESTION_CONTROLS]),
        "paths": rng.choice([None, None, *PATH_CHOICES]),
        "queue_pairs": rng.choice([None, None, 2]),
    }
    experiment["link_loss"] = rng.choice([None, None, 0.001])
    if experiment["engine"] == "flow":  # which refuses silent losses
        experiment["link_loss"] = None
        switch["flow_control"] = "trim" if switch["flow_control"] == "drop" else switch["flow_control"]
    if rng.random() < 0.6:
        experiment["routing"] = rng.choice(["ecmp", "ecmp", "flowlet", "shortest_queue"])


def add_classes(rng, experiment):
    experiment["classes"] = {name: {"priority": rng.choice([0, 0, 1]), "weight": rng.choice([1, 3])} for name in "ab"}
    for job in experiment["workload"].get("jobs") or [experiment["workload"]]:
        kinds = ("default", "tensor", "data", "storage", "kv_cache")
        job["traffic_class"] = rng.choice(["a", "b", {kind: rng.choice("ab") for kind in kinds}])


def draw_topology(rng, engine):
    topology = dict(rng.choice([*SMALL_TOPOLOGIES, RAILS]))
    topology |= {"bandwidth": rng.choice(["25Gb/s", "400Gb/s"]), "latency": rng.choice(["5ns", "50ns", "1us"])}
    if topology["kind"] == "rail" or (rng.random() < 0.5 and topology_spec(topology).places % 2 == 0):
        topology["node"] = NODE | rng.choice([{}, {"nccl": {"nvls": True, "sharp": rng.random() < 0.5}}])
        topology["node"] |= rng.choice([{}, {}, {"gpus_per_host": 1}])
        if topology_spec(topology).places % 4 == 0 and rng.random() < 0.3:
            topology["node"] |= {"gpus": 4, "gpus_per_host": 2}
        if rng.random() < 0.25:
            topology["pxn"] = False
    if rng.random() < 0.25 and topology["kind"] != "rail":
        topology["planes"] = rng.choice([2, 3])
    if rng.random() < 0.1 and "endpoints" not in topology and "planes" not in topology:
        topology["sites"] = {"count": 2, "distance_km": 0.3, "links": rng.choice([1, 3])}
    topology["switch"] = {} if engine == "flow" else {"queueing": rng.choice(["voq", "fifo"])}
    if rng.random() < 0.4:
        topology["switch"] |= {"queues": rng.choice([1, 2, 5])}
        topology["switch"] |= {} if engine == "flow" else {"arbiter": rng.choice(list(ARBITERS))}
        topology["switch"]["queue_mapping"] = rng.choice(list(MAPPINGS))
    if rng.random() < 0.35:
        placement = rng.choice(["last", "spread", "separate", "local"])
        topology["storage"] = {"disk": rng.choice(["nvme", "sata-ssd"]), "placement": placement, "disks": 2}
    return topology


def draw_fault(rng):
    part = rng.choice(["links", "switches", "gpus"])
    fault = {part: rng.choice([0.05, 0.3]), "speed": rng.choice([0.1, 0.5])}
    if part == "links" and rng.random() < 0.3:
        fault = {"links": 0.03}
    if rng.random() < 0.6:
        start = rng.choice([0, 3, 40, 300])
        fault |= {"at": f"{start}us", "until": rng.choice([None, f"{2 * start + 20}us"])}
    return fault


def draw_cut(rng, topology, start_us):
    """Cut NICs off: one NIC's link flaps, or a whole plane fails."""
    when = {"at": f"{start_us}us", "until": f"{start_us + rng.choice([2, 30, 400])}us"}
    if "planes" in topology and rng.random() < 0.6:
        is_for_good = "storage" not in topology and rng.random() < 0.5
        return {"switches": [f"plane{rng.randrange(2)}"]} | when | ({"until": None} if is_for_good else {})
    graph = topology_spec(topology).whole_graph()
    nic = rng.choice([name for name, kind in graph.nodes(data="kind") if kind == "endpoint"][:4])
    return {"links": [[str(nic), str(next(iter(graph[nic])))]]} | when


def draw_workload(rng, topology, places, engine):
    if engine != "flow" and "planes" not in topology and rng.random() < 0.15:
        pattern = rng.choice(["uniform", "shift", "hotspot", "permutation"])
        window = "300us" if engine == "simpy" and topology["bandwidth"] == "25Gb/s" else "30us"
        load = {"kind": "synthetic", "pattern": pattern, "load": rng.choice([0.3, 0.9]), "duration": window}
        if places < 6 or rng.random() < 0.6:
            unless_timed = {"kind": "synthetic", "pattern": pattern, "precision": 0.1}
            others = [unless_timed | {"load": each} for each in (load["load"], "saturation")]
            return load if engine == "simpy" else rng.choice([load, *others])
        burst = {"kind": "synthetic", "load": 1, "start": "1us", "stop": window, "ranks": 3}
        return {"kind": "jobs", "jobs": [burst, load]}
    if rng.random() < 0.6:
        return draw_job(rng, topology, places)
    count = rng.choice([1, 1, 2]) if places >= 6 else 1
    jobs = [draw_job(rng, topology, places // 3 if places >= 6 else places) for _ in range(count)]
    jobs = [job | {"start": rng.choice(["0us", "7us", "100us"])} for job in jobs]
    if places >= 6 and rng.random() < 0.3:
        jobs.append({"kind": "synthetic", "load": 0.05, "message_size": "128KiB", "ranks": 2})
    return {"kind": "jobs", "jobs": jobs}


def draw_job(rng, topology, places):
    draw = rng.choice([draw_messages, draw_flows, draw_collective, draw_training, draw_training])
    if "storage" in topology and rng.random() < 0.3:
        draw = draw_loader
    elif draw is draw_training and rng.random() < 0.4:
        draw = draw_serving
    job = draw(rng, min(places, 8)) | {"placement": rng.choice(["packed", "spread", "random", "domains"])}
    if "node" not in topology and rng.random() < 0.2:
        job["placement"] = "fragments"
    if job["kind"] == "collective" and ALGORITHMS[job["algorithm"]].needs_scale_up and "node" not in topology:
        job["algorithm"] = "auto"
    if job["kind"] == "flows" and topology["bandwidth"] == "25Gb/s":
        job["duration"] = "2ms"  # or else no flow may arrive
    if job.get("algorithm") == "nvls" and job["op"] != "all_reduce":
        job |= {"ranks": 2, "root": 1, "placement": "domains"}  # across nodes it can only all-reduce
    if job["kind"] == "training" and job["placement"] == "domains":
        job["dispatch"]["by_node"] = rng.random() < 0.7
    if "storage" in topology and job["kind"] == "training":
        job |= rng.choice([{"data": draw_data(rng)}, {"checkpoint": {"interval": 5, "size": "300kB"}}]) | {"steps": 2}
    return job


def draw_messages(rng, most):
    def message():
        size = rng.choice([0, 1, 4097, rng.randrange(300_000)])
        return {"src": rng.randrange(most), "dst": rng.randrange(most), "size": size, "start": f"{rng.randrange(3)}us"}

    return {"kind": "messages", "ranks": most, "messages": [message() for _ in range(rng.randint(1, 12))]}


def draw_flows(rng, most):
    return {"kind": "flows", "ranks": most, "sizes": rng.choice(["40kB", "90kB"]), "load": 0.1, "duration": "200us"}


def draw_collective(rng, most):
    algorithm, ranks = rng.choice(list(ALGORITHMS)), rng.randint(2, most)
    op, size = rng.choice(ALGORITHMS[algorithm].ops), rng.choice([1, 5000, rng.randrange(400_000)])
    collective = {"kind": "collective", "op": op, "algorithm": algorithm, "size": size, "ranks": ranks}
    return collective | {"root": ranks - 1, "iterations": rng.choice([1, 1, 2])}


def draw_training(rng, most):
    parallel, ranks = {"zero": rng.randrange(4)}, 1
    for axis in rng.sample(["tensor", "pipeline", "data", "context"], 4):
        parallel[axis] = rng.choice([1, 2, 2]) if 2 * ranks <= most else 1
        ranks *= parallel[axis]
    model = {"layers": 2, "hidden": 32, "heads": 2, "sequence": 32, "vocabulary": 64, "experts": rng.choice([1, 4])}
    parallel["expert"] = parallel["data"] if model["experts"] > 1 else 1
    parallel |= {
        "ring_attention": rng.choice([None, False, True]),
        "shard_group": rng.choice([None, 1, parallel["data"]]),
    }
    parallel["schedule"] = (
        rng.choice(["1f1b", "1f1b", "zero_bubble", "dualpipe"]) if parallel["pipeline"] > 1 else "1f1b"
    )
    parallel["expert_tensor"] = rng.choice([None, 1])
    model |= rng.choice([{}, {"latent": {"kv_rank": 8, "rope_size": 4}, "shared_experts": 1, "dense_layers": 1}])
    return {
        "kind": "training",
        "software": rng.choice([None, None, None, OWN_SOFTWARE, *TRAINING_SOFTWARE]),
        "precision": rng.choice(["bf16", "fp8"]),
        "recompute": rng.choice(["none", 0.5]),
        "gradient_bytes": rng.choice([None, 4]),
        "overlap_tensor": rng.random() < 0.3,
        "dispatch": {"precision": "fp8", "overlap": parallel["schedule"] != "zero_bubble" and rng.random() < 0.5},
        "model": model,
        "parallel": parallel,
        "ranks": ranks,
        "global_batch": (4 if parallel["schedule"] == "dualpipe" else 2) * parallel["data"],
        "overlap": rng.random() < 0.7,
        "bucket_size": rng.choice(["1kB", "1MB"]),
        "expert_skew": rng.choice([0, 1]),
        "compute_scale": rng.choice([0.01, 1]),
    }


def draw_serving(rng, most):
    model = {"layers": 2, "hidden": 32, "heads": 2, "vocabulary": 64, "experts": rng.choice([1, 4])}
    model |= rng.choice([{}, {"latent": {"kv_rank": 8, "rope_size": 4}, "shared_experts": 1, "dense_layers": 1}])

    def pool(gpus):
        parallel = {}
        for axis in rng.sample(["tensor", "pipeline", *["data"] * (model["experts"] > 1)], 2):
            parallel[axis] = rng.choice([1, 2, 2]) if gpus > 1 else 1
            gpus //= parallel[axis]
        if parallel.get("data", 1) > 1:
            parallel["expert"] = rng.choice([2, 2 * parallel.get("tensor", 1)])
        limits = {"max_batch": rng.choice([None, 2]), "max_tokens": rng.choice([None, 64])}
        return {
            "count": rng.randint(1, gpus),
            "parallel": parallel,
            "dispatch": {"overlap": rng.random() < 0.3},
            **limits,
        }

    pools = {"prefill": pool(most // 2), "decode": pool(most // 2)} if most > 1 and rng.random() < 0.5 else {}
    requests = {"count": rng.randint(1, 6), "input_tokens": [40, 200], "output_tokens": [1, 5]}
    requests |= rng.choice([{"rate": 20_000}, {"clients": 3}]) | {"shared_tokens": rng.choice([0, 32])}
    # Real engines would keep a model this small waiting for milliseconds, beside other jobs' traffic.
    software = catalogue.read("software", rng.choice(SERVING_SOFTWARE)) | {"request_overhead": "3us"}
    software |= {"iteration_overhead": "1us", "transfer_overhead": "2us", "scale": 0.05}
    return {
        "kind": "serving",
        "model": model,
        "precision": rng.choice(["bf16", "fp8", "fp4"]),
        "software": software,
        "requests": requests,
        "targets": {"first_token": "1ms"},
        **(pools or {"replicas": pool(most)}),
    }


def draw_loader(rng, most):
    return {"kind": "loader", "ranks": rng.randint(1, most), "batch_time": "50us", "steps": 3, "data": draw_data(rng)}


def draw_data(rng):
    return {"files": 500, "sample_size": rng.choice([700, 20_000]), "workers": rng.choice([1, 2]), "prefetch": 1}
