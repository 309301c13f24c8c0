import itertools
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import ROOT, cli, run_one, switch, write_yaml

from netsim import InputError
from netsim.experiment.studies.sources import program_of
from netsim.program.builder import Line, ScriptBuilder
from netsim.program.program import Program, groups_by_slot
from netsim.support.settings import parse
from netsim.support.yamlfile import parse_yaml
from netsim.traces.analysis import fitting
from netsim.traces.analysis.fitting import Sample, fit, with_repeats
from netsim.traces.analysis.traffic import analyse
from netsim.traces.analysis.traffic_model import FORMAT, TrafficModel, model_text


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
    with pytest.raises(InputError, match="with 7, a group or a peer"):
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


def training_step(micro_batches, **parallel):
    model = {"layers": 8, "hidden": 1024, "heads": 8, "sequence": 1024}
    step = {"kind": "training", "model": model, "parallel": {"tensor": 2} | parallel, "global_batch": micro_batches}
    return str(write_yaml(Path("step.yaml"), step))


@pytest.mark.slow
@pytest.mark.parametrize(
    "parallel", [{"pipeline": 4}, {"pipeline": 2, "zero": 1}, {"zero": 3}, {"pipeline": 4, "schedule": "dualpipe"}]
)
def test_a_model_does_not_grow_with_the_micro_batches(parallel):
    lines = []
    for count in (32, 96):
        content = fit([Sample("", program_of(training_step(count, **parallel), 8, None), 1)])
        # The times come from `flow`, whose time steps need not fall alike in two equivalent programs.
        no_errors = {"bytes_error": 0, "calls_error": 0, "time_error": pytest.approx(0, abs=5e-4)}
        assert content["fitted_to"] == [{"ranks": 8, "batch": 1} | no_errors]
        assert parse_yaml(model_text(content)) == content
        lines.append(model_text(content).count("\n"))
    assert lines[0] == lines[1]


def test_streams_that_list_all_earlier_work_still_repeat():
    def two_streams(count):
        script = ScriptBuilder()
        for _ in range(count):
            copy = script.compute("copy", range(len(script)), 10**6, lane=1)
            script.collective("gather", range(len(script)), "all_gather", 10**6)
            script.compute("layer", [copy], 10**7)
        return Sample("", Program([script.build()], np.zeros(2, int), *groups_by_slot(2, [[[0, 1]]]), 1), 1)

    few, many = fit([two_streams(10)]), fit([two_streams(100)])
    assert model_text(few).count("\n") == model_text(many).count("\n")
    assert many["fitted_to"][0]["time_error"] == 0


def test_what_fit_writes_with_repeats_replays_as_its_trace_does():
    assert cli("convert", training_step(16, pipeline=4), "step.h5", "--ranks", 8).returncode == 0
    assert cli("fit", "step.h5", "-o", "model.yaml").returncode == 0
    assert "repeat" in Path("model.yaml").read_text()
    trace, model = (
        run_one(switch(8), {"kind": kind, "path": path}, engine="flow")
        for kind, path in [("trace", "step.h5"), ("fitted", "model.yaml")]
    )
    assert model["bytes_delivered"] == trace["bytes_delivered"]
    assert model["completion_time_s"] == pytest.approx(trace["completion_time_s"], rel=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_repeats_write_out_to_the_same_phases(seed):
    random = np.random.default_rng(seed)

    def drawn(depth):
        if not depth:
            return [{"size": int(random.integers(3))}]
        return [each for _ in range(3) for each in drawn(depth - 1) * int(random.integers(1, 5))]

    def written_out(phases):
        parts = (written_out(each["phases"]) * each["repeat"] if "repeat" in each else [each] for each in phases)
        return list(itertools.chain.from_iterable(parts))

    phases = drawn(3)
    assert written_out(with_repeats(phases)) == phases
    assert len(with_repeats(phases)) < len(phases)


def all_reduces(times, sizes):
    line = Line()
    for time, size in zip(times, sizes, strict=True):
        line.compute(int(time))
        line.wait_for([line.collective("all_reduce", int(size), 0, 0)])
    line.compute(0)
    return Sample("", Program([line.builder.build()], np.zeros(2, int), *groups_by_slot(2, [[[0, 1]]]), 1), 1)


def test_a_model_is_never_larger_than_netsim_reads(monkeypatch):
    monkeypatch.setattr(fitting, "MAX_BYTES", 20_000)
    measured = np.tile([10**8, 10**9], 200) * np.random.default_rng(1).uniform(0.9, 1.1, 400)
    content = fit([all_reduces(measured, [10**6] * 400)])
    first, _, second, _ = (phase.compute.coefficient for phase in parse(TrafficModel, content).stages[0][0].phases)
    assert (first, second) == pytest.approx((measured[::2].mean(), measured[1::2].mean()), rel=1e-4)
    with pytest.raises(InputError, match="past the limit of 20,000"):
        fit([all_reduces(measured, range(1000, 1400))])


@pytest.mark.parametrize(
    ("phase", "message"),
    [
        ({"repeat": 2, "compute": "1us"}, "goes with a list of `phases`"),
        ({"repeat": 10**6, "phases": [{"repeat": 10**6, "phases": [{"compute": "1us"}]}]}, "past the limit"),
        ({"op": "barrier", "wait": [-2]}, "2 back, and there is none"),
        ({"op": "barrier", "group": [2, 2], "stride": 1}, "an entry for each mesh dimension"),
        ({"op": "barrier", "group": [2, 2], "stride": [1, 1]}, "do not fill 4"),
        ({"op": "send", "peer": 1, "tag_step": -1}, "tag comes to -1"),
    ],
)
def test_a_phase_that_cannot_be_played_is_refused(phase, message):
    with pytest.raises(InputError, match=message):
        parse(TrafficModel, {"format": FORMAT, "format_version": 3, "stages": [[phase]]}).program(4, 1)
