"""Predicted against published training step times, from the catalogue's machines and software profiles.

The 61 runs, on A100, H100, B200 and GB200 GPUs, come from NVIDIA/dgxc-benchmarking, NVIDIA-NeMo/Megatron-Bridge,
mosaicml/llm-foundry, pytorch/torchtitan, Hugging Face's Ultra-Scale Playbook and the Llama 3 paper.
`fitting/training_profiles.py` fits 15 figures of the four profiles, and Blackwell's `matmul_efficiency`, on every other
run of each framework. Which figures a profile has was decided with all runs in view.

The worst runs:
- DeepSeek-V3 with NeMo, on 256 GB200s (-66%) and on 1,024 H100s (-26%). The cause is software.
- Qwen3-30B-A3B on 16 H100s (-44%) and on 8 GB200s (+16%). The cause is probably the CPU's time to launch many small
  experts, for which all machines share one figure.
- A 3.6B Llama with Nanotron on 256 H100s (-16%). The cause is not known. The CPU sets the pace of its micro-batches.
- MPT-1B at a sequence of 32,768 (-16%). Its old attention kernel is given one speed at all lengths.

TABLE is a CSV file with a row for each run: its model, machine, layout and measured step.
"""

import itertools
from collections import defaultdict

import numpy as np

from netsim import catalogue
from netsim.experiment.studies.pin import pinned_software

if __package__:
    from benchmarks import harness, machines
else:  # run as a file
    import harness
    import machines

PROFILES = {
    "nemo": "megatron",
    "megatron-bridge": "megatron",
    "meta": "megatron",
    "pytorch-fsdp1": "fsdp",
    "pytorch-fsdp2": "torchtitan",
    "nanotron": "nanotron",
}
# Meta's own framework differs from the nearest profile: it sums gradients in 32 bits, and gathers keys and values.
OWN_DEFAULTS = {"meta": {"gradient_bytes": 4, "ring_attention": False}}
ZERO = {"none": 0, "optimizer": 1, "gradients": 2, "full": 3}
PRECISIONS = {"bf16": "bf16", "fp16": "bf16", "fp8": "fp8", "mxfp8": "fp8"}
MODEL_COLUMNS = ("layers", "hidden", "heads", "kv_heads", "head_size", "vocabulary", "sequence", "experts")
# Two runs are of one recipe if they agree in these, and in the batch of each data-parallel rank.
RECIPE = ("framework", "model", "sequence", "gpu", "tp", "pp", "virtual_stages", "cp", "ep", "expert_tp", "sharding")
RECIPE += ("micro_batch", "precision", "recompute", "tp_overlap", "notes")


def model_of(row):
    model = {key: int(row[key]) for key in (*MODEL_COLUMNS, "experts_per_token", "shared_experts", "dense_layers")}
    model |= {key: row[key] == "1" for key in ("gated", "tied_embeddings")}
    if row["attention"] == "mla":  # the table has no columns for its sizes
        model["latent"] = catalogue.read("model", "deepseek-v3")["latent"]
    return model | {"feed_forward": int(row["ffn"]), "flash_attention": True, "dropout": False}


def software_of(row, profiles):
    software = profiles(PROFILES.get(row["framework"], "megatron")) | OWN_DEFAULTS.get(row["framework"], {})
    if "not compiled" in row["notes"]:  # so its kernels are not fused, like those of plain FSDP
        return software | {"memory_passes": profiles("fsdp")["memory_passes"]}
    return software


def experiment_of(row, profiles=lambda name: catalogue.read("software", name)):
    degrees = {"tensor": "tp", "pipeline": "pp", "context": "cp", "data": "dp", "expert": "ep"}
    parallel = {key: int(row[column]) for key, column in degrees.items()} | {
        "interleave": int(row["virtual_stages"]) if row["pp"] != "1" else 1,
        "expert_tensor": int(row["expert_tp"]),
        "zero": ZERO[row["sharding"]],
        "shard_group": int(row["shard_group"]),
        "sequence": True,
    }
    workload = {
        "kind": "training",
        "model": model_of(row),
        "parallel": parallel,
        **{key: int(row[key]) for key in ("global_batch", "micro_batch")},
        "software": software_of(row, profiles),
        "precision": PRECISIONS[row["precision"]],
        "recompute": float(row["recompute_fraction"] or 0) or "none",
        "overlap_tensor": row["tp_overlap"] == "1",
    }
    return {"topology": machines.topology_of(row), "workload": workload, "engine": "flow"}


def step_time(row):
    return harness.record_of(experiment_of(row))["step_time_s"]


def is_fitted(rows):
    """Tell for each row whether the profiles were fitted on it: every other run of each framework, from the first."""
    counters = defaultdict(itertools.count)
    return [next(counters[row["framework"]]) % 2 == 0 for row in rows]


def pinned_errors(rows):
    """Pin each recipe to its smallest run, and yield each of its other runs with the error."""
    recipes = defaultdict(list)
    for row in rows:
        recipes[*(row[key] for key in RECIPE), int(row["global_batch"]) // int(row["dp"])].append(row)
    for first, *others in (sorted(runs, key=lambda row: int(row["gpus"])) for runs in recipes.values()):
        if others:
            software = pinned_software(experiment_of(first), f"{first['step_time_s']}s")
            for row in others:
                found = harness.record_of(experiment_of(row) | {"workload.software": software})["step_time_s"]
                yield row, found / float(row["step_time_s"]) - 1


def print_summary(name, found):
    if found:
        row, worst = max(found, key=lambda each: abs(each[1]))
        mean = np.mean([abs(error) for _, error in found])
        print(f"| {name} | {len(found)} | {mean:.1%} | {worst:+.1%} ({row['id']}) |")


def main():
    arguments = harness.table_command_line(__doc__).parse_args()
    rows = harness.read_rows(arguments.table)
    times = [harness.or_none(step_time, row) for row in rows]
    if arguments.json:
        return harness.print_json("step_time_s", times)
    sets = defaultdict(list)
    print("| Run | Measured (s) | netsim (s) | Error |\n|---|---|---|---|")
    for row, time, fitted in zip(rows, times, is_fitted(rows), strict=True):
        if time and row["step_time_s"]:
            error = time / float(row["step_time_s"]) - 1
            print(f"| {row['id']} | {float(row['step_time_s']):.3g} | {time:.3g} | {error:+.1%} |")
            is_nvidias, has_experts = row["source"] in ("dgxc", "bridge"), row["experts"] != "1"
            kind = "With experts" if has_experts else "NVIDIA's dense recipes" if is_nvidias else "Other dense runs"
            for name in ("All", kind):
                sets[name].append((row, error))
                sets[f"{name}, not fitted"] += [] if fitted else [(row, error)]
    print("\n| Runs | Count | Mean error | Worst |\n|---|---|---|---|")
    for name, found in sorted(sets.items()):
        print_summary(name, found)
    print_summary("Pinned to the recipe's smallest run", list(pinned_errors([row for row, _ in sets["All"]])))


if __name__ == "__main__":
    main()
