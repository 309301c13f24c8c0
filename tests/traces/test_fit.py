from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import ROOT, cli, run_one, switch

from netsim import InputError
from netsim.program.builder import ScriptBuilder
from netsim.program.program import Program, groups_by_slot
from netsim.support.settings import parse
from netsim.traces.analysis.fitting import Sample, fit
from netsim.traces.analysis.traffic import analyse
from netsim.traces.analysis.traffic_model import TrafficModel


def application(ranks, batch, gradients=lambda ranks: 10**6):
    """Tensor groups of two, data groups across them, and a neighbour exchange, for three steps."""
    script, tail = ScriptBuilder(), []
    for _ in range(3):
        tail = [script.compute("forward", tail, 48 * 10**6 * batch // ranks)]
        tail = [script.collective("tensor", tail, "all_gather", 4096 * batch, slot=0)]
        tail = [script.compute("backward", tail, 10**6)]
        under_way = [
            script.collective("data", tail, "all_reduce", gradients(ranks), slot=1),
            script.send("on", tail, 1, 48_000 // ranks),
            script.receive("on", tail, -1, 48_000 // ranks),
        ]
        tail = [script.compute("update", [script.compute("beside", tail, 2 * 10**6), *under_way], 0)]
    grid = np.arange(ranks).reshape(-1, 2)
    return Sample(
        f"{ranks}", Program([script.build()], np.zeros(ranks, int), *groups_by_slot(ranks, [grid, grid.T]), 3), batch
    )


def test_three_small_runs_predict_a_larger_one_exactly():
    content = fit([application(4, 1), application(8, 1), application(4, 2)])
    assert (content["warnings"], content["stages"][0][0]["size"]) == ([], "4KiB * batch")
    found = analyse(parse(TrafficModel, content).program(48, 16))
    real = analyse(application(48, 16).program)
    assert np.array_equal(3 * np.array(found["matrix_bytes"]), real["matrix_bytes"])
    assert found["timing"]["step_period_s"] == pytest.approx(real["timing"]["step_period_s"], rel=1e-3)


@pytest.mark.parametrize(
    ("samples", "warning"),
    [
        ([(4, 1), (8, 1)], "one batch size"),
        ([(4, 1), (4, 2)], "one rank count"),
        ([(4, 1), (8, 2)], "changed together"),
        ([(4, 1), (8, 1, lambda _: 1_400_000), (4, 2)], "no simple law fits the size of some all_reduce"),
    ],
)
def test_it_warns_where_the_traces_cannot_settle_a_law(samples, warning):
    assert warning in " ".join(fit([application(*each) for each in samples])["warnings"])


def test_ranks_that_its_groups_do_not_fill_are_refused():
    with pytest.raises(InputError, match="do not fill 7"):
        parse(TrafficModel, fit([application(4, 1), application(8, 1)])).program(7, 1)


@pytest.mark.parametrize("name", ["resnet50_ddp", "bert_fsdp", "gpt_tensor_pipeline", "moe", "dlrm"])
def test_the_shipped_traces_fit_and_replay_at_scale(name):
    traces = sorted((ROOT / "workloads" / "traces").glob(f"{name}-*.h5"))
    batches = [word for path in traces for word in ("--batch", path.stem.rpartition("batch")[2])]
    finished = cli("fit", *traces, *batches, "-o", "model.yaml")
    assert finished.returncode == 0, finished.stderr
    assert max(abs(each["bytes_error"]) for each in yaml.safe_load(Path("model.yaml").read_text())["fitted_to"]) < 0.01
    assert run_one(switch(24), {"kind": "fitted", "path": "model.yaml"}, engine="flow")["step_time_s"] > 0
    assert cli("convert", "model.yaml", "model.vef", "--ranks", 12).returncode == 0


def pipeline(ranks, stage_of_rank, distance):
    """Four stages, of which the middle two act alike."""
    scripts = []
    for stage in range(4):
        script = ScriptBuilder()
        tail = [script.receive("in", [], -distance, 1000)] if stage else []
        tail = [script.compute("forward", tail, 10**6 * (1 + stage))]
        if stage < 3:
            script.send("out", tail, distance, 1000)
        scripts.append(script.build())
    return Program(scripts, stage_of_rank(np.arange(ranks)), *groups_by_slot(ranks, []), 1)


@pytest.mark.parametrize(
    "made",
    [
        lambda ranks: pipeline(ranks, lambda rank: rank * 4 // ranks, ranks // 4),
        lambda ranks: pipeline(ranks, lambda rank: rank // 2 % 4, 2),
    ],
    ids=["stages outermost", "replicas outermost"],
)
def test_one_trace_of_a_pipeline_predicts_a_wider_one(made):
    found = analyse(parse(TrafficModel, fit([Sample("", made(16), 1)])).program(64, 1))
    real = analyse(made(64))
    assert found["matrix_bytes"] == real["matrix_bytes"]
    assert found["timing"]["step_period_s"] == pytest.approx(real["timing"]["step_period_s"])


def test_a_model_that_misses_its_trace_says_so():
    script, tail = ScriptBuilder(), []
    for size in (10**6, 10**8):
        tail = [script.collective("", [script.compute("", tail, 1000)], "all_reduce", size)]
    program = Program([script.build()], np.zeros(2, int), *groups_by_slot(2, [[[0, 1]]]), 2)
    assert "misses the bytes of one of its own traces by 98%" in " ".join(fit([Sample("", program, 1)])["warnings"])
