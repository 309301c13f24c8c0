"""Predicted against published figures of serving: fixed batches, servers under load, wide experts and KV transfers.

The sources are Splitwise (Mutinifni/splitwise-sim), the measured sample of ai-dynamo/aiconfigurator, the LMSYS blog of
2025-05-05, and kvcache-ai/Mooncake. Rows that differ only in their load form a series. Every second series is fitted
on (`fitting/serving_profiles.py`), and the others are held out.

The sample's runs are InferenceMAX's, whose scripts give what the table lacks: ten requests for each client, lengths
drawn from 0.8 to 1 times the stated ones, and on Hopper a 16-bit KV cache under vLLM and SGLang. Its figures are taken
to be means. A few of its rows give 64 GPUs with the very figures of another row on 8, and are run as they stand.

A row's `model` is a catalogue name, or a file beside the table.
"""

import json
import math
import re

import numpy as np

import netsim
from netsim import catalogue

if __package__:
    from benchmarks import harness, machines
else:  # run as a file
    import harness
    import machines

FIGURES = ("prefill_ms", "first_token_ms", "ms_per_token", "transfer_ms")
FIGURES += ("prefill_tokens_per_s_per_gpu", "decode_tokens_per_s_per_gpu")
NEAREST = {"trt": "trtllm", "tensorrt": "trtllm", "sglang": "sglang", "deepseek": "sglang"}
ROUNDS, ROUNDS_OF_MANY_CLIENTS, MANY_CLIENTS = 10, 4, 512
LOAD_COLUMNS = ("clients", "batch", "decode_batch", "repeats", "source_id", "id", "date", "notes", "kv_size")


def number(row, column, default=1):
    return int(float(row.get(column) or default))


def profile_of(row):
    if "engine" not in row:
        return "eager"  # Splitwise's runs of 2023, which launched every kernel by itself
    return next((name for part, name in NEAREST.items() if part in row["engine"].lower()), "vllm")


def parallel_of(row, prefix=""):
    tensor, expert = number(row, f"{prefix}tp"), number(row, f"{prefix}ep")
    data = number(row, f"{prefix}attention_dp", max(expert // tensor, 1))
    return {"tensor": tensor, "data": data, "expert": math.lcm(expert, data), "pipeline": number(row, f"{prefix}pp")}


def serve(row, software, requests, **pools):
    """Run a row's model on a network that does not block, and return the table of its requests."""
    gpus = sum(
        pool.get("count", 1) * math.prod(pool["parallel"].get(axis, 1) for axis in ("tensor", "data", "pipeline"))
        for pool in pools.values()
    )
    per_node = 72 if row["gpu"].startswith("gb") else 8
    node, rate = machines.node_of(row["gpu"], per_node, per_node), number(row, "node_gbps", 400 * per_node) // per_node
    topology = {"kind": "single_switch", "endpoints": -(-gpus // per_node) * per_node, "node": node}
    precision = row.get("precision") or ("fp8" if "precision" in row else "bf16")
    workload = {"kind": "serving", "model": row["model"], "precision": precision, "requests": requests, **pools}
    workload["software"] = catalogue.read("software", profile_of(row)) | software
    if node["nccl"]["generation"] != "blackwell" and profile_of(row) != "trtllm":
        workload["cache_precision"] = "bf16"
    technology = "roce" if "node_gbps" in row or row.get("fabric") == "roce" else "infiniband"
    experiment = {"topology": topology | {"bandwidth": f"{rate}Gb/s"}, "workload": workload, "technology": technology}
    return netsim.run(experiment | {"engine": "flow"}, jobs=1, quiet=True).requests(0)


def at_once(row, count, output_tokens):
    return {
        "count": count,
        "clients": count,
        "input_tokens": number(row, "input_tokens"),
        "output_tokens": output_tokens,
    }


def fixed_batch(row, software):
    batch, pool = number(row, "batch"), {"parallel": parallel_of(row)}
    pool["max_tokens"] = batch * number(row, "input_tokens")
    requests = at_once(row, batch, number(row, "output_tokens"))
    table = serve(row, software | {"memory_share": 1}, requests, replicas=pool)
    return {"prefill_ms": 1e3 * table["first_token_s"].median(), "ms_per_token": 1e3 * table["per_token_s"].median()}


def under_load(row, software, **pools):
    clients = number(row, "clients")
    rounds = ROUNDS if clients < MANY_CLIENTS else ROUNDS_OF_MANY_CLIENTS
    lengths = {key: [math.ceil(0.8 * number(row, key)), number(row, key)] for key in ("input_tokens", "output_tokens")}
    table = serve(row, software, {"count": rounds * clients, "clients": clients, **lengths}, **pools)
    # The first round meets a burst, and the last an emptying server. The rounds between stand for eight.
    weights = np.repeat([1, *[(ROUNDS - 2) / (rounds - 2)] * (rounds - 2), 1], clients)
    first, later = (1e3 * np.average(table[name], weights=weights) for name in ("first_token_s", "per_token_s"))
    return {"first_token_ms": first, "ms_per_token": later}


def pool_of(row, phase):
    parallel, notes = parallel_of(row, f"{phase}_"), row.get("notes", "")
    pool = {"count": number(row, f"{phase}_workers"), "parallel": parallel}
    # DeepEP's kernels for prefill go by node, and those for decoding do not.
    overlaps = "overlap" in notes or row["engine"] == "deepseek"
    pool["dispatch"] = {"by_node": phase == "prefill" and not row["gpu"].startswith("gb"), "overlap": overlaps}
    if phase == "decode" and row.get("decode_batch"):
        pool["max_batch"] = number(row, "decode_batch")
    if stated := re.search(r"([\d,]+) tokens a GPU", notes):
        pool["max_tokens"] = int(stated[1].replace(",", ""))
    return pool


def wide(row, software):
    phases = [phase for phase in ("prefill", "decode") if row.get(f"{phase}_workers")]
    if len(phases) == 2:
        return under_load(row, software, **{phase: pool_of(row, phase) for phase in phases})
    pool = pool_of(row, *phases) | {"count": 1}
    tensor, data = pool["parallel"]["tensor"], pool["parallel"]["data"]
    if phases == ["prefill"]:
        requests = at_once(row, data * math.ceil(2**16 / number(row, "input_tokens")), 1)
        table = serve(row, software, requests, replicas=pool)
        return {"prefill_tokens_per_s_per_gpu": table["input_tokens"].sum() / table["end_s"].max() / (tensor * data)}
    # The request that is prefilled last decodes beside a full batch, and never waits for another prefill.
    table = serve(row, software | {"mixes_phases": False}, at_once(row, data * pool["max_batch"], 9), replicas=pool)
    return {"decode_tokens_per_s_per_gpu": pool["max_batch"] / table["per_token_s"].min() / tensor}


def transfer(row, software):
    pool = {"parallel": parallel_of(row)}
    (request,) = serve(row, software, at_once(row, 1, 2), prefill=pool, decode=pool).itertuples()
    return {"transfer_ms": 1e3 * request.kv_transfer_s, "first_token_ms": 1e3 * request.first_token_s}


def predict(row, **software):
    """Return netsim's figures for a row, with any changes to its profile."""
    if "transfer_ms" in row:
        return transfer(row, software)
    if "prefill_ms" in row:
        return fixed_batch(row, software)
    if "decode_workers" in row:
        return wide(row, software)
    return under_load(row, software, replicas={"parallel": parallel_of(row), "max_batch": number(row, "batch", 1024)})


def rows_of(path):
    """Return a table's rows, each with whether it `is_fitted`."""
    rows, series = harness.read_rows(path), {}
    for row in rows:
        if (path.parent / row["model"]).is_file():
            row["model"] = str((path.parent / row["model"]).resolve())
        # Where a table has a few machines only, each row is a series.
        varying = (*FIGURES, *LOAD_COLUMNS) if "clients" in row else FIGURES
        key = tuple(value for column, value in row.items() if column not in varying)
        row["is_fitted"] = series.setdefault(key, len(series)) % 2 == 0
        # These take too long to run hundreds of times.
        if number(row, "clients") > 1024 or max(number(row, each) for each in ("tp", "decode_tp", "attention_dp")) > 8:
            row["is_fitted"] = False
    return rows


def errors_of(row, figures):
    return {name: value / float(row[name]) - 1 for name, value in (figures or {}).items() if row.get(name)}


def print_errors(rows, found):
    errors = [errors_of(row, figures) for row, figures in zip(rows, found, strict=True)]
    print(f"{sum(map(bool, found))} of {len(rows)} rows ran\n")
    print("| Figure | Rows | Count | Median error | Worst rows (their lines in the table) |\n" + "|---" * 5 + "|")
    for name in (*FIGURES, "all"):
        for title, is_fitted in (("held out", False), ("fitted", True)):
            own = [
                (error, line)
                for line, (row, each) in enumerate(zip(rows, errors, strict=True), start=2)
                for figure, error in each.items()
                if name in (figure, "all") and row["is_fitted"] == is_fitted
            ]
            if own:
                own.sort(key=lambda each: -abs(each[0]))
                worst = ", ".join(f"{error:+.0%} ({line})" for error, line in own[:3])
                print(
                    f"| {name} | {title} | {len(own)} | {np.median([abs(error) for error, _ in own]):.1%} | {worst} |"
                )


def main():
    arguments = harness.table_command_line(__doc__).parse_args()
    rows = rows_of(arguments.table)
    found = [harness.or_none(predict, row) for row in rows]
    if not arguments.json:
        return print_errors(rows, found)
    columns = [name for name in FIGURES if rows and name in rows[0]]
    print(json.dumps([{name: (figures or {}).get(name) for name in columns} for figures in found]))


if __name__ == "__main__":
    main()
