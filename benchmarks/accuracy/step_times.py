"""Predicted against published training step times, all from the catalogue's one A100 and DGX A100.

The runs are from Korthikanti et al., "Reducing Activation Recomputation in Large Transformer Models", and Table 2 of
Narayanan et al., "Efficient Large-Scale Language Model Training on GPU Clusters Using Megatron-LM".

The ZeRO-3 runs are not reproduced. netsim gathers a whole layer at a time, over all eight NICs and beside compute, so
the network is almost hidden. The measured steps stop shrinking at about 67 s and 180 s, as if weights moved at 16 GB/s.
"""

import numpy as np

import netsim
from benchmarks.harness import command_line

SEQUENCE, VOCABULARY = 2048, 51_200
MODELS = {  # layers, hidden, heads
    "22B": (48, 6144, 64),
    "175B": (96, 12288, 96),
    "530B": (105, 20480, 128),
    "1T": (128, 25600, 160),
}
# Korthikanti et al., "Reducing Activation Recomputation in Large Transformer Models", Table 5, as calculon-ai/calculon
# transcribes it: pipeline, interleave, global batch, micro-batch, seconds with full and selective recomputation.
KORTHIKANTI = {
    "22B": (1, 1, 4, 4, 1.42, 1.10),
    "175B": (8, 3, 64, 1, 18.13, 13.75),
    "530B": (35, 3, 280, 1, 49.05, 37.83),
    "1T": (64, 1, 512, 1, 94.42, 71.49),
}
# Narayanan et al., "Efficient Large-Scale Language Model Training on GPU Clusters Using Megatron-LM", Table 2: model,
# pipeline (0 for ZeRO-3 alone), GPUs, global batch, micro-batch, teraflops a GPU. It does not give the interleaving.
NARAYANAN = [
    ("175B", 12, 384, 1536, 1, 153),
    ("175B", 12, 768, 1536, 1, 149),
    ("175B", 12, 1536, 1536, 1, 141),
    ("530B", 35, 560, 2240, 1, 171),
    ("530B", 35, 1120, 2240, 1, 167),
    ("530B", 35, 2240, 2240, 1, 159),
    ("175B", 0, 384, 1536, 4, 144),
    ("175B", 0, 768, 1536, 2, 88),
    ("175B", 0, 1536, 1536, 1, 44),
    ("530B", 0, 640, 2560, 4, 138),
    ("530B", 0, 1120, 2240, 2, 98),
    ("530B", 0, 2240, 2240, 1, 48),
]


def predicted(name, gpus, **workload):
    model = dict(
        zip(("layers", "hidden", "heads"), MODELS[name], strict=True), sequence=SEQUENCE, vocabulary=VOCABULARY
    )
    topology = {"kind": "fat_tree", "radix": 40, "endpoints": gpus, "bandwidth": "200Gb/s", "node": "dgx-a100"}
    experiment = {"topology": topology, "workload": {"kind": "training", "model": model, **workload}, "engine": "flow"}
    return netsim.run(experiment | {"routing": "adaptive"}, quiet=True).table["step_time_s"][0]


def korthikanti(names=KORTHIKANTI):
    for name in names:
        pipeline, interleave, batch, micro_batch, *times = KORTHIKANTI[name]
        for recompute, measured in zip(("full", "selective"), times, strict=True):
            parallel = {"tensor": 8, "pipeline": pipeline, "interleave": interleave}
            settings = {"parallel": parallel, "global_batch": batch, "micro_batch": micro_batch, "recompute": recompute}
            yield f"{name}, {recompute}", measured, predicted(name, 8 * pipeline, **settings)


def narayanan(zero):
    for name, pipeline, gpus, batch, micro_batch, teraflops in NARAYANAN:
        if zero == (not pipeline):
            layers, hidden, _ = MODELS[name]
            # The paper's equation 3, from which it works out its teraflops.
            flops = 96 * batch * SEQUENCE * layers * hidden**2
            flops *= 1 + SEQUENCE / (6 * hidden) + VOCABULARY / (16 * layers * hidden)
            parallel = {"zero": 3} if zero else {"tensor": 8, "pipeline": pipeline}
            settings = {"parallel": parallel, "global_batch": batch, "micro_batch": micro_batch, "recompute": "full"}
            yield f"{name}, {gpus:,} GPUs", flops / (teraflops * 1e12 * gpus), predicted(name, gpus, **settings)


if __name__ == "__main__":
    command_line(__doc__).parse_args()
    for title, rows in [
        ("Korthikanti", korthikanti()),
        ("Data parallel", narayanan(False)),
        ("ZeRO-3", narayanan(True)),
    ]:
        print(f"\n| {title} | Measured (s) | netsim (s) | Error |\n|---|---|---|---|")
        errors = []
        for label, measured, found in rows:
            errors.append(abs(found / measured - 1))
            print(f"| {label} | {measured:.2f} | {found:.2f} | {found / measured - 1:+.1%} |", flush=True)
        print(f"| Mean; worst | | | {np.mean(errors):.1%}; {max(errors):.1%} |")
