"""Holds virtual capture to real capture, and to the generator of training steps. Needs PyTorch and transformers.

Llama 3 70B is Hugging Face's, and runs as two ranks of 0.6 GiB each. Nothing is fitted. Its step agrees with the
generator's better than its compute does, because both steps wait for the gathers.

This script does not repeat the three public examples of docs/validation.md, which were captured on PyTorch 2.13. Their
bytes are one rank's in a step, and P is the number of parameters.
- DeepSpeed: `training/bf16_master_weight/train.py` of DeepSpeedExamples on 128 ranks, with `--hidden_dim 4096
  --num_layers 32 --num_heads 32` (P = 6.86 B). ZeRO 2 all-reduces and gathers 2P each, and ZeRO 3 scatters 2P and
  gathers 4P, all within 0.001%. `stage3_max_reuse_distance` and `stage3_prefetch_bucket_size` were 0. With its default
  prefetching, DeepSpeed gathers 6.9% less.
- Megatron-Core: `examples/run_simple_mcore_train_loop.py`, with tensor 2 by data 4. The tensor all-reduces are exactly
  10 activations and 3 values a token (251,904 B), and the data all-reduces 4 B a parameter (15,792 B). Its final
  checkpoint fails, since it checks the other ranks' shards, and its five steps are kept.
- Transformers: `run_clm.py` of release 4.57.5, with Qwen3-30B-A3B on 128 ranks and `--bf16 --fsdp "full_shard
  auto_wrap"`. It scatters exactly 2P, and gathers 0.5% less than 4P, because FSDP keeps the output layer for the
  backward pass.
"""

import resource
import tempfile
import time
from pathlib import Path

import netsim
from benchmarks.harness import ROOT, command_line
from netsim.collectives.operation import OPS
from netsim.program.program import COLLECTIVE, COMPUTE
from netsim.traces.capture.launcher import capture
from netsim.traces.io import read_trace

WORKLOADS = ROOT / "workloads"
APPLICATIONS = ("resnet50_ddp", "bert_fsdp", "gpt_tensor_pipeline", "moe", "dlrm")
LLAMA_70B = 70_553_706_496  # parameters
RANKS, TENSOR = 1024, 8


def calls(program, rank):
    """List a rank's calls in order, each with its bytes, and its peer or its group."""
    return [
        (row.kind, row.op, row.bytes, row.peer, row.kind == COLLECTIVE and members(program, row, rank))
        for row in program.script(rank).operations
        if row.kind != COMPUTE
    ]


def members(program, row, rank):
    return program.groups[program.membership[row.slot, rank]].tolist()


def differing_ranks(name):
    """List the ranks on which a virtual capture differs from the real one that is shipped."""
    real = read_trace(WORKLOADS / "traces" / f"{name}-ranks4-batch2.h5")
    with tempfile.TemporaryDirectory() as folder:
        capture(WORKLOADS / "apps" / f"{name}.py", ["2"], Path(folder), 4, gpu="h100")
        virtual = read_trace(Path(folder))
    return [rank for rank in range(4) if calls(virtual, rank) != calls(real, rank)]


def large_llama(folder):
    began = time.monotonic()
    capture(WORKLOADS / "apps/large/llama_fsdp.py", ["1", "70b"], folder, RANKS, gpu="h100")
    memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"Llama 70B on {RANKS} ranks: {time.monotonic() - began:.0f} s, and {memory:.1f} GiB for each of two ranks")
    program = read_trace(folder)
    operations, shard = program.script(0).operations, 2 * LLAMA_70B / TENSOR
    is_data = [row.kind == COLLECTIVE and program.dimension(row) == "data" for row in operations]
    ends = 2 * 2 * 128_256 * 8192 / TENSOR  # FSDP2 keeps the embedding and the head for the backward pass
    for op, formula in (("all_gather", 2 * shard - ends), ("reduce_scatter", shard)):
        found = operations["bytes"][is_data & (operations["op"] == OPS.index(op))].sum() / program.steps
        print(f"  {op}: {found / formula - 1:+.2%} from the formula")
    layout = {"tensor": TENSOR, "zero": 3, "sequence": False}
    generated = {"kind": "training", "model": "llama3-70b", "parallel": layout, "global_batch": RANKS // TENSOR}
    sweep = {"workload": [{"kind": "trace", "path": str(folder)}, generated]}
    topology = {"kind": "rail", "endpoints": RANKS, "node": "dgx-h100"}
    captured, expected = netsim.run({"topology": topology, "engine": "flow", "sweep": sweep}, quiet=True).records()
    for key in ("step_time_s", "compute_s"):
        print(f"  {key}: {captured[key]:.3f}, {captured[key] / expected[key] - 1:+.1%} from the generator's")


if __name__ == "__main__":
    command_line(__doc__).parse_args()
    for application in APPLICATIONS:
        print(f"{application}: differs on ranks {differing_ranks(application) or 'none'}", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        large_llama(Path(temporary))
