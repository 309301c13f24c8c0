"""The whole traffic study: capture, patterns, fitted models, VEF, and the networks. Needs PyTorch and transformers.

Usage: python workloads/apps/large/study.py FOLDER
"""

import shutil
import subprocess
import sys
from pathlib import Path

from netsim import catalogue

HERE = Path(__file__).parent
# Each application's ranks, and its two batch sizes, of which the study uses the first.
APPLICATIONS = {
    "vit_ddp": (1024, [32, 64]),
    "llama_fsdp": (256, [1, 2]),
    "gpt_pipeline": (256, [2, 4]),
    "mixture": (256, [2, 1]),
    "recommender": (256, [2048, 1024]),
}


def netsim(*arguments):
    subprocess.run([sys.executable, "-m", "netsim", *map(str, arguments)], cwd=folder, check=True)


folder = Path(sys.argv[1])
(folder / "experiments").mkdir(parents=True)
for name, (ranks, batches) in APPLICATIONS.items():
    traces, model = [f"traces/{name}", f"traces/{name}-other-batch"], f"workloads/fitted/{name}.yaml"
    for trace, batch in zip(traces, batches, strict=True):
        netsim("capture", "--virtual", "--ranks", ranks, "-o", trace, (HERE / f"{name}.py").resolve(), batch)
    netsim("fit", *traces, "--batch", batches[0], "--batch", batches[1], "-o", model)
    netsim("convert", model, f"vef/{name}.vef", "--ranks", ranks)
netsim("analyze", *(f"traces/{name}" for name in APPLICATIONS), "-o", "figures")
# The study names its models by a relative path, so its copy finds the new ones.
shutil.copy(catalogue.ROOT / "experiments/traffic-study.yaml", folder / "experiments")
netsim("run", "experiments/traffic-study.yaml", "-o", "traffic-study.h5")
netsim("plot", "traffic-study.h5", "-o", "figures")
