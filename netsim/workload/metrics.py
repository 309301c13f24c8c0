"""The metrics of all workloads. They are declared here, so that results can be read without importing a workload."""

from dataclasses import replace

from netsim.program.timeline import DIMENSIONS
from netsim.support.metrics import Metric, declare, time_spent
from netsim.support.units import SIZE

# Every workload
_LATENCY = Metric("", "s", "", "lower", only_with="accepted_load", is_latency=True)
declare(
    Metric("completion_time_s", "s", "completion time", "lower", in_summary=True, plot="completion-time"),
    Metric("ranks", "", "ranks"),
    Metric("bytes_delivered", "B", "bytes delivered", in_summary=True, only_with="completion_time_s"),
    Metric("throughput_bytes_per_s", "B/s", "throughput", "higher"),
    replace(_LATENCY, name="latency_mean_s", title="mean latency", in_summary=True, plot="latency"),
    replace(_LATENCY, name="latency_p50_s", title="median latency"),
    replace(_LATENCY, name="latency_p99_s", title="p99 latency", in_summary=True),
)


def declare_account_metrics(start: str, title: str) -> None:
    """Declare the metrics of `account_metrics`, with the prefix `start` on their names and `title` on their titles."""
    declare(
        Metric(f"{start}_bytes_delivered", "B", f"{title} bytes delivered"),
        Metric(f"{start}_throughput_bytes_per_s", "B/s", f"{title} throughput", "higher", in_summary=True),
        Metric(f"{start}_latency_mean_s", "s", f"{title} mean latency", "lower", in_summary=True, is_latency=True),
        Metric(f"{start}_latency_p99_s", "s", f"{title} p99 latency", "lower"),
    )


# Traces and training steps
declare(
    Metric("step_time_s", "s", "step time", "lower", in_summary=True, plot="step-time", for_each_job=True),
    time_spent("compute_s", "compute"),
    time_spent("exposed_communication_s", "exposed communication", "exposed-communication", "ideal_network_time_s"),
    *(time_spent(f"exposed_{name}_s", f"exposed {name}") for name in DIMENSIONS),
    time_spent("pipeline_bubble_s", "bubble and imbalance"),
    time_spent("ideal_network_time_s", "ideal network time"),
    Metric("samples_per_s", "/s", "samples", "higher"),
    Metric("model_flops_utilisation", "", "MFU", "higher", in_summary=True),
    Metric("parameters", "", "parameters"),
    Metric("gpu_memory_bytes", "B", "GPU memory", "lower", in_summary=True, only_with="step_time_s"),
    Metric("layout", "", "layout", in_summary=True),
    Metric("fits_memory", "", "fits memory"),
)

# Serving
_OF_SERVING = Metric("", "s", "", "lower", in_summary=True, for_each_job=True)
_FIRST_TOKEN = replace(_OF_SERVING, is_latency=True)
declare(
    Metric("tokens_per_s", "/s", "tokens", "higher", in_summary=True, for_each_job=True),
    Metric("input_tokens_per_s", "/s", "input tokens", "higher", for_each_job=True),
    replace(_FIRST_TOKEN, name="first_token_mean_s", title="mean first token"),
    replace(
        _FIRST_TOKEN, name="first_token_p99_s", title="p99 first token", plot="first-token", in_summary_of_job=True
    ),
    replace(_OF_SERVING, name="per_token_mean_s", title="mean time per token"),
    replace(_OF_SERVING, name="per_token_p99_s", title="p99 time per token", plot="per-token", in_summary_of_job=True),
    replace(_FIRST_TOKEN, name="request_time_mean_s", title="mean request time", in_summary=False),
    Metric("within_targets_share", "", "within targets", "higher", True, "within-targets", for_each_job=True),
    Metric("requests_in_flight_mean", "", "mean requests in flight", for_each_job=True),
    Metric("prefix_hit_share", "", "prefix hit share", for_each_job=True),
    Metric("kv_cache_bytes", "B", "KV cache of a GPU"),
    time_spent("kv_transfer_mean_s", "mean KV transfer"),
    replace(time_spent("first_token_network_share", "network's share of first token"), unit=""),
    replace(time_spent("per_token_network_share", "network's share per token"), unit=""),
)

# Collectives
declare(
    Metric("iteration_time_s", "s", "iteration time", "lower", in_summary=True, for_each_job=True),
    Metric("algorithm", "", "algorithm"),
    Metric("protocol", "", "protocol"),
    Metric("channels", "", "channels"),
    Metric("algorithm_bandwidth_bytes_per_s", "B/s", "algorithm bandwidth", "higher", in_summary=True),
    Metric("bus_bandwidth_bytes_per_s", "B/s", "bus bandwidth", "higher", in_summary=True, plot="bus-bandwidth"),
)

# Storage
STAGES = {
    "disk_seeks": "disk seeks",
    "disk_bandwidth": "disk bandwidth",
    "metadata": "metadata",
    "request_latency": "request latency",
    "network": "network",
    "decode": "decode",
    "pcie": "PCIe",
    "arrivals": "arrivals",
    "gpu": "GPU",
    "gpu_memory": "GPU memory",
    "cpu": "CPU",
    "cpu_memory": "CPU memory",
}
declare(
    Metric("limiting_stage", "", "limiting stage", in_summary=True, for_each_job=True),
    Metric("gpu_utilisation", "", "GPU utilisation", "higher", True, "gpu-utilisation", for_each_job=True),
    *(
        Metric(f"{stage}_utilisation", "", f"{STAGES.get(stage, stage)} utilisation")
        for stage in ("disk", "metadata", "network", "decode", "pcie", "cpu")
    ),
    Metric("stall_s", "s", "stall", "lower", for_each_job=True),
    *(time_spent(f"stall_{stage}_s", f"stall {title}") for stage, title in STAGES.items()),
    Metric("read_bytes_per_s", "B/s", "read rate", "higher", in_summary=True, plot="read-rate"),
    Metric("write_bytes_per_s", "B/s", "write rate", "higher", in_summary=True),
    *(Metric(f"{stage}_bytes_per_s", "B/s", f"{STAGES[stage]} rate") for stage in ("network", "decode", "pcie")),
    Metric("requests_per_s", "/s", "requests", for_each_job=True),
    Metric("disk_operations_per_s", "/s", "disk operations"),
    Metric("metadata_operations_per_s", "/s", "metadata operations"),
    Metric("metadata_wait_mean_s", "s", "mean wait for metadata"),
    Metric("cache_hit_share", "", "cache hit share"),
    Metric("storage_read_bytes", "B", "read from storage"),
    Metric("storage_written_bytes", "B", "written to storage"),
    Metric("files_per_s", "/s", "files", "higher"),
    Metric("processed_bytes_per_s", "B/s", "processing rate", "higher"),
    Metric("simulated_share", "", "simulated share"),
    Metric("checkpoint_time_s", "s", "checkpoint time", "lower", in_summary=True),
    Metric("checkpoint_cost_s", "s", "checkpoint cost", "lower", plot="checkpoint-cost"),
    Metric("checkpoint_limiting_stage", "", "checkpoint's limiting stage"),
    time_spent("stall_checkpoint_s", "stall checkpoint"),
)

# Synthetic traffic and flows
declare(
    Metric("saturation_load", "", "saturation load", "higher", in_summary=True, plot="saturation-load"),
    Metric("offered_load", "", "offered load"),
    Metric("accepted_load", "", "accepted load", "higher", in_summary=True, plot="throughput"),
    Metric("saturated", "", "saturated"),
    Metric("hops_mean", "", "mean hops", in_summary=True),
    Metric("group_size", "", "group size"),
)
# The largest flow of each size range. A range begins above the previous range.
SIZE_RANGES = {"small": 100_000, "medium": 1_000_000, "large": SIZE.largest}
declare(Metric("flows", "", "flows", for_each_job=True))
for _size in ("", *SIZE_RANGES):
    _name, _title = f"{_size}_flow".lstrip("_"), f"{_size} flow".lstrip()
    declare(
        Metric(f"{_name}_time_mean_s", "s", f"mean {_title} time", "lower", for_each_job=True),
        Metric(f"{_name}_time_p99_s", "s", f"p99 {_title} time", "lower", for_each_job=True),
        Metric(f"{_name}_slowdown_mean", "", f"mean {_title} slowdown", "lower", in_summary=True, for_each_job=True),
        Metric(
            f"{_name}_slowdown_p99",
            "",
            f"p99 {_title} slowdown",
            "lower",
            not _size,
            for_each_job=True,
            in_summary_of_job=not _size,
        ),
    )

# Jobs
declare(
    Metric("{}_accepted_load", "", "{} accepted load", "higher", in_summary=True),
    Metric("{}_saturated", "", "{} saturated"),
    Metric("{}_layout", "", "{} layout"),
    Metric("{}_time_s", "s", "{} time", "lower"),
    Metric("{}_alone_s", "s", "{} alone", "lower"),
    Metric("{}_slowdown", "", "{} slowdown", "lower", in_summary=True),
    Metric("slowdown_mean", "", "mean slowdown", "lower"),
    Metric("slowdown_max", "", "worst slowdown", "lower", plot="slowdown"),
)
declare_account_metrics("{}", "{}")
