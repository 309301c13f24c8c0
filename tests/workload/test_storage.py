"""Each stage is made the bottleneck in turn, and its closed form checked."""

import math

import pytest
from helpers import ENGINES, FAT_TREE_16, own_warnings, run, run_one, switch, warnings_of

from netsim import InputError
from netsim.workload.storage import client

FAST = {"bandwidth": "100TB/s"}
HDD = {"bandwidth": "200MB/s", "seek_time": "10ms"}
PCIE = {"pcie": {"bandwidth": "10GB/s"}}


def machine(endpoints=2, bandwidth="100Tb/s", node=None, **storage):
    return switch(
        endpoints, bandwidth=bandwidth, node=node, storage={"disk": FAST, "metadata": {"rate": 1e9}, **storage}
    )


def stream(size, workers=16, data=(), **settings):
    files = {"files": 50_000_000, "sample_size": size, "workers": workers, **dict(data)}
    return {"kind": "stream", "data": files, "simulated_files": 600, **settings}


def loader(size, batch=4, batch_time="1ms", data=(), **settings):
    files = {"files": 50_000_000, "sample_size": size, **dict(data)}
    return {"kind": "loader", "batch": batch, "batch_time": batch_time, "data": files, "steps": 40, **settings}


CPU = {"teraflops": 2, "memory_bandwidth": "100GB/s"}
IN_ORDER = {"shuffle": False}
H100_MEMORY, H100_FLOPS = 3350e9 * 0.8, 989e12 * 0.7
STREAMS = {
    "one disk": ("disk seeks", machine(disk=HDD), stream(100_000), 1e5 / (0.01 + 1e5 / 200e6)),
    "independent disks": (
        "disk seeks",
        machine(disk={"bandwidth": "200MB/s", "latency": "10ms"}, disks=5, array="independent"),
        stream(100_000, data=IN_ORDER),
        5e5 / (0.01 + 1e5 / 200e6),
    ),
    "files in the order stored": ("disk bandwidth", machine(disk=HDD), stream(100_000, data=IN_ORDER), 200e6),
    "files in order on independent disks": (
        "disk bandwidth",
        machine(disk=HDD, disks=5, array="independent"),
        stream(100_000, data=IN_ORDER),
        1e9,
    ),
    "uneven files in order on an array": (
        "disk bandwidth",
        machine(disk=HDD, disks=5),
        stream(110_000, 64, IN_ORDER | {"sample_deviation": 60_000}, simulated_files=2000),
        1e9,
    ),
    "files in order, each over two of three servers": (
        "disk bandwidth",
        machine(4, disk=HDD, servers=3, stripe_count=2, stripe_size=2**16),
        stream(100_000, data=IN_ORDER),
        6e8,
    ),
    "every file on all disks": (
        "disk seeks",
        machine(disk=HDD, disks=4, chunk_size=25_000),
        stream(100_000),
        1e5 / (0.01 + 25_000 / 200e6),
    ),
    "queue depth": (
        "disk seeks",
        machine(disk=FAST | {"latency": "100us", "queue_depth": 8}),
        stream(4096, 64),
        8 * 4096 / 100e-6,
    ),
    "samples in random order": (
        "disk seeks",
        machine(disk=HDD),
        stream(100_000, data={"samples_per_file": 100, "shuffle": "samples"}, simulated_files=200),
        1e5 / (0.01 + 1e5 / 200e6),
    ),
    "one reader of a large file": (
        "disk bandwidth",
        machine(disk=HDD),
        stream(10**9, 1, simulated_files=12),
        1e9 / (0.01 + 5),
    ),
    "an array": (
        "disk bandwidth",
        machine(disk={"bandwidth": "1GB/s"}, disks=3),
        stream(30_000_000, simulated_files=200),
        3e9,
    ),
    "a file over four servers": (
        "disk bandwidth",
        machine(5, disk={"bandwidth": "1GB/s"}, servers=4, stripe_count=4),
        stream(2**26, 1, simulated_files=30),
        4e9,
    ),
    "writes": (
        "disk bandwidth",
        machine(disk={"bandwidth": "2GB/s", "write_bandwidth": "1GB/s"}),
        stream(10**6, output_share=0.5),
        1e9,
    ),
    "samples in a file over four servers": (
        "disk bandwidth",
        machine(5, disk={"bandwidth": "1GB/s"}, servers=4, stripe_count=4, stripe_size=2**16),
        stream(2**16, 128, {"samples_per_file": 16, "shuffle": "samples"}),
        4e9,
    ),
    "very uneven sizes": (
        "disk bandwidth",
        machine(disk={"bandwidth": "1GB/s"}),
        stream(5 * 10**6, data={"sample_deviation": 10**7}, simulated_files=400),
        1e9,
    ),
    "arrivals": ("arrivals", machine(1, placement="local"), stream(1000, arrival_rate=10, simulated_files=20_000), 1e4),
    "metadata": ("metadata", machine(metadata={"rate": 5000, "threads": 4}), stream(1000), 5e6),
    "request latency": ("request latency", machine(latency="100ms"), stream(10**6), 16e7),
    "network": ("network", machine(bandwidth="10Gb/s"), stream(10**6, data={"sample_deviation": 10**6}), 1.25e9),
    "a separate network": (
        "network",
        switch(1, storage={"disk": FAST, "placement": "separate", "bandwidth": "1Gb/s"}),
        stream(10**6),
        1.25e8,
    ),
    "decode": ("decode", machine(), stream(10**6, data={"decode_time": "4ms"}), 16e6 / 4e-3),
    "PCIe": ("PCIe", machine(node=PCIE, placement="local"), stream(10**7, kernel={}, ranks=1), 1e10),
    "arithmetic": (
        "GPU",
        machine(),
        stream(10**7, kernel={"flops_per_byte": 1e5}),
        1e7 / (1e12 / H100_FLOPS + 5e-6),
    ),
    "host memory without storage": (
        "PCIe",
        switch(1, node=PCIE),
        stream(10**7, kernel={}, source="host"),
        1e10,
    ),
    "a CPU that four ranks share, and no PCIe": (
        "CPU memory",
        switch(4, node=PCIE | {"gpus": 4}),
        stream(10**7, 4, kernel={"cpu": CPU}, source="host"),
        100e9 / 2,
    ),
    "arithmetic on two nodes' CPUs": (
        "CPU",
        machine(3),
        stream(10**7, kernel={"cpu": CPU, "flops_per_byte": 1e3}),
        4e9,
    ),
    "GPU memory": (
        "GPU memory",
        machine(),
        stream(10**8, data={"files": 100}, kernel={}, source="gpu", passes=10**5),
        1e8 / (2e8 / H100_MEMORY + 5e-6),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_goes_at_the_rate_of_its_bottleneck_and_names_it(name):
    stage, topology, workload, rate = STREAMS[name]
    record = run_one(topology, workload, engine="flow")
    assert (record["limiting_stage"], record["processed_bytes_per_s"]) == (stage, pytest.approx(rate, rel=0.02))
    assert record["simulated_share"] < 1e-3 and "extrapolated" in record["warnings"][-1]


LOADERS = {
    "disk seeks": (machine(disk=HDD), loader(100_000, 64), 64 * (0.01 + 1e5 / 200e6)),
    "disk bandwidth": (machine(disk={"bandwidth": "1GB/s"}), loader(10**5, 400, data={"samples_per_file": 1251}), 0.04),
    "metadata": (machine(metadata={"rate": 1000}), loader(1000, 100), 0.1),
    "network": (machine(bandwidth="1Gb/s"), loader(10**6, 1), 0.008),
    "decode": (machine(), loader(1000, 32, data={"decode_time": "1ms"}), 0.008),
    "PCIe": (machine(node=PCIE, placement="local"), loader(1000, data={"decoded_size": "10MB"}), 0.004),
    "GPU": (machine(), loader(1000), 0.001),
}


@pytest.mark.slow
@pytest.mark.parametrize("stage", LOADERS)
def test_a_loader_goes_at_the_rate_of_its_bottleneck_and_names_it(stage):
    topology, workload, step = LOADERS[stage]
    record = run_one(topology, workload, engine="flow")
    assert (record["limiting_stage"], record["step_time_s"]) == (stage, pytest.approx(step, rel=0.02))
    assert record["gpu_utilisation"] == pytest.approx(0.001 / step, rel=0.02)
    stalls = {key: value for key, value in record.items() if key.startswith("stall_") and key != "stall_s"}
    assert sum(stalls.values()) == pytest.approx(record["step_time_s"] - 0.001, abs=1e-9)
    assert stage == "GPU" or max(stalls, key=stalls.get) == f"stall_{stage.lower().replace(' ', '_')}_s"


def test_without_prefetch_loading_and_compute_take_turns():
    record = run_one(machine(), loader(1000, data={"decode_time": "1ms", "prefetch": 0}), engine="flow")
    assert record["step_time_s"] == pytest.approx(0.002, rel=1e-3)


def test_uneven_small_files_average_out_within_a_batch():
    workload = loader(110_000, 256, "25ms", {"workers": 2, "sample_deviation": 110_000})
    assert run_one(machine(bandwidth="10Gb/s"), workload, engine="flow")["gpu_utilisation"] > 0.99


def test_a_loader_reads_a_data_set_that_fits_its_cache_only_once():
    record = run_one(machine(disk=HDD, client_cache="200MB"), loader(100_000, 64, data={"files": 200}))
    assert (record["cache_hit_share"], record["limiting_stage"]) == (1, "GPU")


@pytest.mark.parametrize(
    "topology", [machine(disk=HDD, disks=4), machine(bandwidth="8Gb/s", disk={"bandwidth": "3GB/s"})]
)
def test_sending_several_requests_in_one_message_hardly_changes_the_rate(topology, monkeypatch):
    workload = stream(2**26, 2, simulated_files=24)
    fine = run_one(topology, workload, engine="flow")
    monkeypatch.setattr(client, "MESSAGES_IN_A_RUN", 1)
    assert run_one(topology, workload, engine="flow")["completion_time_s"] == pytest.approx(
        fine["completion_time_s"], rel=0.02
    )


def erlang_wait(servers, load):
    """In service times, for M/M/c."""
    offered = servers * load
    queued = offered**servers / math.factorial(servers) / (1 - load)
    return queued / (queued + sum(offered**k / math.factorial(k) for k in range(servers))) / (servers - offered)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("service", "threads", "wait"),
    [("fixed", 1, 0.6 / (2 * 0.4)), ("exponential", 1, 0.6 / 0.4), ("exponential", 3, 3 * erlang_wait(3, 0.6))],
)
def test_the_metadata_queue_agrees_with_queueing_theory(service, threads, wait):
    topology = machine(1, placement="local", metadata={"rate": 1000, "threads": threads, "service": service})
    record = run_one(topology, stream(1, 200, arrival_rate=600, simulated_files=50_000), engine="flow")
    assert record["metadata_utilisation"] == pytest.approx(0.6, rel=0.02)
    assert record["metadata_wait_mean_s"] == pytest.approx(wait / 1000, rel=0.07)


@pytest.mark.slow
def test_extrapolation_agrees_with_simulating_every_file():
    topology, data = machine(disk=HDD, disks=3, array="independent"), {"files": 12_000, "sample_deviation": 10**6}
    whole, part = (
        run_one(topology, stream(10**6, 32, data, simulated_files=files), engine="flow") for files in (12_000, 3000)
    )
    assert (whole["storage_read_bytes"], own_warnings(whole)) == (12 * 10**9, [])
    assert part["completion_time_s"] == pytest.approx(whole["completion_time_s"], rel=0.02)


def test_every_engine_moves_the_same_bytes_in_about_the_same_time():
    topology = FAT_TREE_16 | {
        "storage": {"disk": "nvme", "disks": 8, "servers": 2, "stripe_count": 2, "stripe_size": 4096}
    }
    workload = stream(50_001, 2, {"files": 40}, output_share=1, ranks=5)
    simpy, packet, flow = (run_one(topology, workload, engine=engine) for engine in [*ENGINES, "flow"])
    assert (
        simpy["completion_time_s"] == packet["completion_time_s"] == pytest.approx(flow["completion_time_s"], rel=0.05)
    )
    assert {each["bytes_delivered"] for each in (simpy, packet, flow)} == {2 * 40 * 50_001}


@pytest.mark.parametrize(("cache", "passes_from_disk"), [("100MB", 1), ("99MB", 3)])
def test_a_cache_helps_an_ordered_scan_only_if_everything_fits(cache, passes_from_disk):
    workload = stream(10**6, 1, IN_ORDER | {"files": 100}, passes=3)
    assert run_one(machine(client_cache=cache), workload)["storage_read_bytes"] == passes_from_disk * 10**8


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_warm_cache_holds_its_share_of_the_data(shuffle):
    workload = stream(1000, data={"files": 100_000, "warm_cache": True, "shuffle": shuffle}, simulated_files=4000)
    record = run_one(machine(1, placement="local", client_cache="25MB"), workload)
    assert record["cache_hit_share"] == pytest.approx(0.25, abs=0.025)


def checkpointed(**checkpoint):
    workload = {"kind": "loader", "batch_time": "1s", "checkpoint": {"size": "40GB", "interval": 10, **checkpoint}}
    node, disk = {"pcie": {"bandwidth": "20GB/s"}}, {"bandwidth": "8GB/s"}
    return run_one(machine(5, "80Gb/s", node, disk=disk, request_size="8MiB"), workload, engine="flow")


@pytest.mark.parametrize(
    ("checkpoint", "lasts", "costs"),
    [
        ({}, 0.5 + 5, 0.5 + 5),
        ({"sharded": False}, 2 + 5, 2 + 5),
        ({"asynchronous": True}, 0.5 + 5, 0.5),
        ({"asynchronous": True, "interval": "2s"}, 0.5 + 5, 0.5 + 5 - 2),
    ],
)
def test_a_checkpoint_costs_its_copy_and_whatever_of_its_write_is_not_hidden(checkpoint, lasts, costs):
    record = checkpointed(**checkpoint)
    assert (record["checkpoint_time_s"], record["checkpoint_cost_s"]) == pytest.approx((lasts, costs), rel=0.02)
    assert record["step_time_s"] == pytest.approx(1 + costs / (2 if "interval" in checkpoint else 10), rel=0.02)
    assert (record["limiting_stage"], record["storage_written_bytes"]) == ("disk bandwidth", 40 * 10**9)


def test_a_long_checkpoint_is_not_simulated_step_by_step():
    workload = {
        "kind": "loader",
        "batch_time": "1us",
        "checkpoint": {"size": "1GB", "interval": "1h", "asynchronous": True},
    }
    record = run_one(machine(disk=HDD), workload, engine="flow")
    assert (record["checkpoint_time_s"], record["checkpoint_cost_s"]) == pytest.approx((5.01, 0), abs=0.01)
    assert "extrapolated: 50 steps" in warnings_of(record)


STEP = {"kind": "training", "model": "bert-large", "global_batch": 8, "parallel": {"tensor": 2, "data": 2}}


@pytest.mark.slow
def test_a_training_step_reads_its_global_batch_once_and_saves_its_optimiser_state():
    data = {"files": 1000, "sample_size": "100MB", "workers": 2}
    plain = run_one(machine(5), STEP)
    fed = run_one(machine(5, disk={"bandwidth": "1GB/s"}), STEP | {"data": data}, engine="flow")
    assert (fed["step_time_s"], fed["samples_per_s"]) == pytest.approx((0.8, 10), rel=0.02)
    assert fed["compute_s"] == pytest.approx(plain["compute_s"])
    saved = run_one(machine(5), STEP | {"checkpoint": {"interval": 1}}, engine="flow")
    assert saved["storage_written_bytes"] == 14 * plain["parameters"]


def test_storage_traffic_slows_collectives_only_on_a_shared_fabric():
    def slowdown(placement):
        reader = stream(10**7, data={"files": 400}, placement=[0], simulated_files=400)
        jobs = [{"kind": "collective", "op": "broadcast", "size": "1GB", "root": 1, "placement": [0, 1]}, reader]
        topology = machine(3, "100Gb/s", placement=placement)
        return run_one(topology, {"kind": "jobs", "jobs": jobs}, engine="flow")["job0_slowdown"]

    assert slowdown("separate") == pytest.approx(1)
    # The broadcast and the reads each get half of the reader's link.
    assert slowdown("last") == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize(("placement", "servers"), [("last", "14 15"), ("spread", "7 15"), ([3, 0], "0 3")])
def test_servers_are_where_they_were_placed_and_ranks_are_not(placement, servers):
    topology = FAT_TREE_16 | {"storage": {"disk": "nvme", "servers": 2, "placement": placement}}
    results = run(topology, stream(10**5, 1, {"files": 28}))
    links = results.links(0).query("link_class == 'access' and bytes > 0")
    senders, receivers = (set(links[end].str.extract(r"endpoint(\d+)")[0].dropna()) for end in ("source", "target"))
    assert (senders, receivers) == (set(servers.split()), set(map(str, range(16))) - senders)


@pytest.mark.parametrize(
    ("topology", "workload", "message"),
    [
        (switch(2), loader(1000), "the topology has no storage"),
        (machine(2, servers=2), loader(1000), "none of the topology's 2 nodes"),
        (machine(servers=2, stripe_count=3), loader(1000), "stripe_count: must be at most"),
        (machine(), loader(1000, ranks=2), "2 ranks do not fit"),
        (machine(), loader(1000, data={"total_size": "1TB"}), "either `files` or `total_size`"),
        (machine(), loader(1000, checkpoint={"interval": 5}), "checkpoint.size"),
        (machine(), loader(1000, 4096, data={"workers": 4096}, steps=10**6), "past the limit"),
        (machine(), stream(10**9, kernel={}, source="gpu"), "do not fit"),
        (
            switch(1, node=PCIE),
            stream(1000, kernel={}, source="host", output_share=1),
            "output_share: the topology has no",
        ),
        (machine(), stream(1000, kernel={"cpu": CPU}, source="gpu"), "a kernel on the `cpu`"),
    ],
)
def test_impossible_settings_are_refused(topology, workload, message):
    with pytest.raises(InputError, match=message):
        run(topology, workload)
