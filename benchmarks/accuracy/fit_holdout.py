"""Fits each application's shipped traces, and predicts a new capture at a third rank count. Needs PyTorch."""

import tempfile
from pathlib import Path

from benchmarks.harness import ROOT, command_line
from netsim.support.settings import parse
from netsim.traces.analysis.fitting import Sample, errors, fit
from netsim.traces.analysis.traffic import analyse
from netsim.traces.analysis.traffic_model import TrafficModel
from netsim.traces.capture.launcher import capture
from netsim.traces.io import read_trace

WORKLOADS = ROOT / "workloads"
UNSEEN = {"resnet50_ddp": 3, "bert_fsdp": 3, "gpt_tensor_pipeline": 8, "moe": 3, "dlrm": 3}


def calls_in_a_step(program):
    analysis = analyse(program)
    return {
        op: each["count"] / program.steps for op, each in (analysis["collectives"] | {"": analysis["messages"]}).items()
    }


if __name__ == "__main__":
    command_line(__doc__).parse_args()
    print("| Application | Ranks | Same operations | Bytes | Step time |\n|---|---|---|---|---|")
    for name, ranks in UNSEEN.items():
        paths = sorted((WORKLOADS / "traces").glob(f"{name}-*.h5"))
        model = parse(
            TrafficModel, fit([Sample(p.name, read_trace(p), int(p.stem.rpartition("batch")[2])) for p in paths])
        )
        with tempfile.TemporaryDirectory() as folder:
            capture(WORKLOADS / "apps" / f"{name}.py", ["2"], Path(folder), ranks)
            real = read_trace(Path(folder))
        same, missed = (
            calls_in_a_step(model.program(ranks, 2)) == calls_in_a_step(real),
            errors(model, Sample("", real, 2)),
        )
        print(
            f"| {name} | {ranks} | {'yes' if same else 'no'} | "
            f"{missed['bytes_error']:+.2%} | {missed['time_error']:+.0%} |",
            flush=True,
        )
