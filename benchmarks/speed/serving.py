"""The speed of serving, and the error of sampling its exchanges.

`exchanges` runs DeepSeek-V3, cut to four layers with experts, on `flow`, which sends a sample of the exchanges, and on
`packet`, which sends each. `hour` serves an hour of requests on 1,024 GPUs; a trace that is given is stretched or
squeezed to the hour. `peer` times whole processes that serve 100,000 requests on one H200, beside AISimulate.
"""

import sys
import tempfile
from pathlib import Path

import yaml

import netsim
from benchmarks.harness import command_line
from benchmarks.timing import timed, timed_command
from netsim import catalogue
from netsim.workload.serving.traces import read_trace

NODE = {"endpoints": 64, "node": "dgx-h100"}
NETWORKS = {
    "Fat tree": {"topology": {"kind": "fat_tree", "radix": 16, **NODE}},
    "3:1 tree, ecmp": {"topology": {"kind": "fat_tree", "radix": 16, "oversubscription": 3, **NODE}, "routing": "ecmp"},
    "Dragonfly": {"topology": {"kind": "dragonfly", **NODE}},
    "Rails, RoCE": {"topology": {"kind": "rail", "radix": 16, **NODE}, "technology": "roce"},
    "3:1 tree, Ultra Ethernet": {
        "topology": {"kind": "fat_tree", "radix": 16, "oversubscription": 3, **NODE},
        "technology": "ultra_ethernet",
    },
}
DEEPSEEK = {"kind": "serving", "model": "deepseek-v3", "precision": "fp8", "software": "sglang"}
# With these, the four layers would take too small a part of an iteration for the network to show.
HOST_TIMES = ("request_overhead", "iteration_overhead", "token_overhead", "prefill_launches")
QWEN = {"layers": 64, "hidden": 5120, "heads": 64, "kv_heads": 8, "head_size": 128, "feed_forward": 25_600}
QWEN |= {"vocabulary": 151_936, "gated": True, "dropout": False, "tied_embeddings": False}


def results_of(experiment):
    results = netsim.run(experiment, jobs=1, quiet=True)
    results.requests(0)  # which raises the error of a run that failed
    return results


def exchanges():
    model = catalogue.read("model", "deepseek-v3") | {"layers": 4, "dense_layers": 0, "vocabulary": 8000}
    software = catalogue.read("software", "sglang") | dict.fromkeys(HOST_TIMES, 0)
    print("| Network | Batch of a GPU | Beside | Network's share | First token | Time per token |\n" + "|---" * 6 + "|")
    for name, network in NETWORKS.items():
        for batch, beside in ((4, None), (32, None), (32, "all_to_all"), (32, "all_reduce"), (32, "serving")):
            requests = {"count": 16 * batch, "clients": 16 * batch, "input_tokens": [2, 6], "output_tokens": [8, 12]}
            chat = DEEPSEEK | {"model": model, "software": software, "requests": requests, "name": "chat"}
            chat |= {"replicas": {"parallel": {"expert": 16}}, "placement": [*range(8), *range(32, 40)]}
            other = {"kind": "collective", "op": beside, "size": "32MB", "placement": [*range(8, 16), *range(40, 48)]}
            other["iterations"] = 100 if beside == "all_reduce" else 50
            other = chat | {"name": "other", "placement": other["placement"]} if beside == "serving" else other
            workload = {"kind": "jobs", "jobs": [chat, other] if beside else [chat]}
            (sent,), (sampled,) = (
                results_of(network | {"workload": workload, "engine": engine}).records()
                for engine in ("packet", "flow")
            )
            errors = [
                sampled[f"chat_{each}_mean_s"] / sent[f"chat_{each}_mean_s"] - 1
                for each in ("first_token", "per_token")
            ]
            cells = [name, batch, beside or "", f"{sent['chat_per_token_network_share']:.0%}"]
            print("|", " | ".join(map(str, [*cells, *(f"{each:+.1%}" for each in errors)])), "|", flush=True)


def hour(trace=None):
    requests = {"count": 72_000, "rate": 20, "input_tokens": [200, 8000], "output_tokens": [20, 600]}
    if trace:
        requests = {"path": trace, "rate": len(read_trace(Path(trace)).seconds) / 3600}
    dense = {"count": 64, "parallel": {"tensor": 8}}
    wide = {"prefill": {"count": 12, "parallel": {"expert": 32}, "dispatch": {"by_node": True}}}
    wide |= {"decode": {"count": 10, "parallel": {"expert": 64}}}
    for name, pools in (
        ("Llama 3 70B", {"model": "llama3-70b", "prefill": dense, "decode": dense}),
        ("DeepSeek-V3", wide),
    ):
        topology = {"kind": "fat_tree", "endpoints": 1024, "node": "dgx-h200"}
        results, cpu = timed(results_of, {"topology": topology, "workload": DEEPSEEK | pools | {"requests": requests}})
        simulated = results.table["completion_time_s"][0]
        print(f"{name}: {len(results.requests(0)):,} requests in {simulated:,.0f} s take {cpu:.0f} CPU-s", flush=True)


def cpu_time_of(*command):
    return timed_command(command, check=True)[0]


def peer(aisimulate):
    lengths = {"input_tokens": 1024, "output_tokens": 256}
    engine = {"mode": "aggregated", "model": "Qwen/Qwen3-32B-FP8", "hardware": "h200_sxm", "backend": "vllm"}
    for load, their_load in [
        ({"clients": 64}, {"type": "concurrency", "concurrency": 64}),
        ({"rate": 5}, {"type": "poisson", "requests_per_second": 5}),
    ]:
        workload = {
            "kind": "serving",
            "model": QWEN,
            "precision": "fp8",
            "requests": {"count": 100_000, **lengths, **load},
        }
        ours = {"topology": {"kind": "single_switch", "endpoints": 8, "node": "dgx-h200"}, "workload": workload}
        traffic = {"source": {"type": "synthetic", **lengths}, "load": their_load, "stop": {"requests": 100_000}}
        theirs = {"traffic": traffic, "engine": engine | {"workers": {"aggregated": {}}}}
        with tempfile.TemporaryDirectory() as folder:
            for name, content in (("ours", ours), ("theirs", theirs)):
                Path(folder, f"{name}.yaml").write_text(yaml.safe_dump(content))
            own = cpu_time_of(sys.executable, "-m", "netsim", "run", f"{folder}/ours.yaml", "-o", f"{folder}/ours.h5")
            other = cpu_time_of(aisimulate, "predict", "-c", f"{folder}/theirs.yaml", "--output-dir", f"{folder}/out")
        print(f"{load}: netsim {own:.1f} s, AISimulate {other:.1f} s, a ratio of {own / other:.2f}", flush=True)


if __name__ == "__main__":
    parser = command_line(__doc__)
    parts = parser.add_subparsers(
        metavar="exchanges | hour [TRACE] | peer PATH_OF_AISIMULATE", required=True, prog=parser.prog
    )
    for part in (exchanges, hour, peer):
        parts.add_parser(part.__name__).set_defaults(part=part)
    parts.choices["hour"].add_argument("trace", metavar="TRACE", nargs="?")
    parts.choices["peer"].add_argument("aisimulate", metavar="PATH_OF_AISIMULATE")
    arguments = vars(parser.parse_args())
    arguments.pop("part")(**arguments)
