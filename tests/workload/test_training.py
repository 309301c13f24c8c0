import json
from pathlib import Path

import pytest
from helpers import own_warnings, run, run_one, switch, warnings_of

import netsim
from benchmarks.accuracy import step_times
from netsim import InputError
from netsim.experiment.execution.plan import make_plan
from netsim.models.layers import Context
from netsim.program.parallel import Parallel
from netsim.report.timeline import trace_events
from netsim.topology.hardware.node import Node

LAYERS, HIDDEN, SEQUENCE, VOCABULARY = 8, 512, 256, 1024
MODEL = {"layers": LAYERS, "hidden": HIDDEN, "heads": 8, "sequence": SEQUENCE, "vocabulary": VOCABULARY}
ACTIVATION = 2 * SEQUENCE * HIDDEN
WEIGHTS = 2 * (LAYERS * (12 * HIDDEN**2 + 2 * HIDDEN) + VOCABULARY * HIDDEN + HIDDEN)
NODE = {"gpus": 4, "scale_up": {"bandwidth": "300GB/s"}}
INSTANT = {"bandwidth": "10000Tb/s", "latency": "1ns", "switch": {"latency": "0ns"}}


def training(global_batch, model=MODEL, settings=(), **parallel):
    return {"kind": "training", "model": model, "parallel": parallel, "global_batch": global_batch, **dict(settings)}


def step(gpus, workload, engine="flow", **topology):
    return run_one(switch(gpus, **topology), workload, engine=engine)


def layers_of(model):
    spec = make_plan({"topology": switch(1), "workload": training(1, model)}).runs[0].spec.workload.model
    return spec.build(Context(Node().gpu, Parallel(), 1, "none", 2))


@pytest.mark.parametrize(
    ("model", "published"),
    [
        ("resnet50", 25_557_032),
        ("bert-large", 335e6),
        ("gpt3", 174.6e9),
        ("llama3-8b", 8.03e9),
        ("llama3-70b", 70.6e9),
        ("llama3-405b", 405.9e9),
        ("mixtral-8x7b", 46.7e9),
        ("dlrm", 24.07e9),
    ],
)
def test_catalogue_models_have_their_published_sizes(model, published):
    count = sum(each.parameters + each.expert_parameters + each.unshared_parameters for each in layers_of(model))
    assert count == pytest.approx(published, rel=0.01)  # biases and position embeddings are left out


def test_forward_flops_follow_the_published_formulas():
    expected = 24 * SEQUENCE * LAYERS * HIDDEN**2 * (1 + SEQUENCE / (6 * HIDDEN)) + 2 * SEQUENCE * HIDDEN * VOCABULARY
    assert sum(each.flops for each in layers_of(MODEL)) == pytest.approx(expected)
    assert sum(each.flops for each in layers_of("resnet50")) == pytest.approx(2 * 4.09e9, rel=0.01)


@pytest.mark.parametrize(("zero", "passes"), [(0, 2), (1, 2), (2, 3 + 1), (3, 3 * 3)])
def test_data_parallel_bytes_for_three_micro_batches(zero, passes):
    assert step(4, training(12, zero=zero))["bytes_delivered"] == passes * 3 * WEIGHTS


@pytest.mark.parametrize("node", [None, NODE])
@pytest.mark.parametrize(
    ("sequence", "recompute", "passes"), [(False, "none", 8), (True, "none", 10), (False, "full", 12)]
)
def test_tensor_parallel_bytes_whether_priced_or_simulated(node, sequence, recompute, passes):
    record = step(4, training(1, settings={"recompute": recompute}, tensor=4, sequence=sequence), node=node)
    assert record["bytes_delivered"] == (LAYERS * passes + 4 + sequence) * 3 * ACTIVATION
    assert record["exposed_tensor_s"] == pytest.approx(record["step_time_s"] - record["compute_s"])


def test_pricing_once_gives_the_time_that_simulating_every_collective_does():
    priced = step(4, training(2, tensor=4), node=NODE)
    simulated = step(4, training(2, tensor=4), node={"gpus": 4, "pcie": NODE["scale_up"]})
    assert priced["step_time_s"] == pytest.approx(simulated["step_time_s"], rel=1e-6)
    assert priced["scale_up_utilisation_mean"] == pytest.approx(simulated["pcie_utilisation_max"], rel=1e-3)


@pytest.mark.parametrize(
    ("schedule", "interleave"), [("gpipe", 1), ("1f1b", 1), ("interleaved", 2), ("interleaved", 4)]
)
@pytest.mark.parametrize("micro_batches", [4, 12])
def test_the_pipeline_bubble_is_stages_less_one_over_micro_batches(schedule, interleave, micro_batches):
    model = MODEL | {"layers": 320, "vocabulary": 8, "sequence": 4096}
    record = step(4, training(micro_batches, model, pipeline=4, schedule=schedule, interleave=interleave), **INSTANT)
    assert record["pipeline_bubble_s"] / record["compute_s"] == pytest.approx(3 / micro_batches / interleave, rel=0.03)
    assert record["bytes_delivered"] == 2 * micro_batches * (4 * interleave - 1) * 2 * 4096 * HIDDEN


def test_1f1b_holds_fewer_activations_than_gpipe():
    gpipe, one_by_one = (step(3, training(24, pipeline=3, schedule=name)) for name in ("gpipe", "1f1b"))
    assert one_by_one["gpu_memory_bytes"] < gpipe["gpu_memory_bytes"] / 2


def test_context_parallel_gathers_keys_and_values():
    keys_and_values = 2 * ACTIVATION
    assert step(4, training(1, context=4))["bytes_delivered"] == 3 * (3 * LAYERS * keys_and_values + 2 * WEIGHTS)


def test_skewed_experts_move_the_same_bytes_more_slowly():
    model = MODEL | {"experts": 8, "experts_per_token": 2, "sequence": 4096}
    even, skewed = (step(4, training(4, model, {"expert_skew": skew}, expert=4)) for skew in (0, 1.5))
    dense_weights = WEIGHTS + 2 * LAYERS * HIDDEN * (8 - 8 * HIDDEN)
    assert even["bytes_delivered"] == 4 * LAYERS * 3 * (2 * 2 * 4096 * HIDDEN) + 6 * dense_weights
    assert skewed["bytes_delivered"] == pytest.approx(even["bytes_delivered"], rel=1e-6)
    assert skewed["exposed_expert_s"] > 1.5 * even["exposed_expert_s"]


def test_dlrm_exchanges_pooled_embeddings_both_ways():
    dense = 2 * sum(each.parameters for each in layers_of("dlrm"))
    assert step(8, training(8 * 1024, "dlrm"))["bytes_delivered"] == 2 * 7 * 1024 * 26 * 128 * 2 + 14 * dense


def test_buckets_hide_the_gradient_exchange_behind_the_backward_pass():
    def exposed(**settings):
        return step(8, training(8 * 128, "resnet50", settings), bandwidth="100Gb/s")["exposed_data_s"]

    assert exposed(overlap=False) == pytest.approx(2 * 7 / 8 * 2 * 25_557_032 / 12.5e9, rel=0.01)
    assert exposed(bucket_size="1GB") == pytest.approx(exposed(overlap=False), rel=0.01)
    assert exposed(bucket_size="2MiB") < exposed(overlap=False) / 10


@pytest.mark.parametrize(
    "order", [["tensor", "context", "data", "pipeline"], ["pipeline", "data", "context", "tensor"]]
)
def test_all_dimensions_at_once_add_up_and_the_engines_agree(order):
    layout = {"tensor": 2, "context": 2, "pipeline": 2, "interleave": 2, "expert": 2, "zero": 1, "order": order}
    workload = training(8, MODEL | {"experts": 4, "sequence": 2048}, {"expert_skew": 1}, **layout)
    flow, packet = (step(32, workload, engine, node=NODE) for engine in ("flow", "packet"))
    assert flow["bytes_delivered"] == packet["bytes_delivered"]
    assert flow["step_time_s"] == pytest.approx(packet["step_time_s"], rel=0.03)
    parts = [flow[f"exposed_{name}_s"] for name in ("tensor", "context", "expert", "data", "pipeline")]
    assert min(parts) > 0
    assert flow["compute_s"] + flow["pipeline_bubble_s"] + sum(parts) == pytest.approx(flow["step_time_s"])
    assert flow["ideal_network_time_s"] == pytest.approx(step(32, workload, **INSTANT)["step_time_s"], rel=1e-3)


def test_published_step_times_of_the_two_smaller_models():
    errors = [found / measured - 1 for _, measured, found in step_times.korthikanti(["22B", "175B"])]
    assert max(map(abs, errors)) < 0.1
    assert sum(map(abs, errors)) / 4 < 0.05


def test_a_layout_that_does_not_fit_memory_warns():
    too_big, sharded = (step(8, training(8, "llama3-8b", zero=zero)) for zero in (0, 3))
    assert too_big["gpu_memory_bytes"] > 16 * 8.03e9
    assert "does not fit GPU memory" in warnings_of(too_big)
    assert not own_warnings(sharded)


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        (training(24, tensor=3), "parallel.tensor: 3 does not divide the 8 heads; the nearest that does is 2 or 4"),
        (training(30, data=12), "global_batch: 30 is not a multiple of data 12.*24 or 36"),
        (training(24, tensor=2, pipeline=5), "is 20 GPUs, not 24; use tensor 2, pipeline 6, data 2; or"),
        (training(24, settings={"ranks": 16}, data=3), "is 3 GPUs, not 16"),
        (training(24, data=48), "is 48 GPUs, not 24; use tensor 1, pipeline 1, data 24"),
        (training(24, pipeline=12), "at most the 8 layers"),
        (training(18, pipeline=4, interleave=2), "x pipeline 4; the nearest that is: 24"),
        (training(24, expert=2), "does not divide the model's 1 expert"),
        (training(24, "resnet50", tensor=2), "only splits by data"),
        (training(24, "llama3-7b"), "did you mean 'llama3-70b'"),
        (training(24 * 10**9), "past the limit"),
    ],
)
def test_a_layout_that_does_not_divide_is_refused_with_the_nearest(workload, message):
    with pytest.raises(InputError, match=message):
        run(switch(24), workload)


LLAMA_CONFIG = {
    "model_type": "llama",
    "hidden_act": "silu",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "max_position_embeddings": 8192,
    "num_attention_heads": 32,
    "num_hidden_layers": 32,
    "num_key_value_heads": 8,
    "rope_scaling": None,
    "tie_word_embeddings": False,
    "vocab_size": 128256,
}


def test_a_hugging_face_config_is_the_same_model_and_takes_dotted_keys():
    Path("config.json").write_text("\ufeff" + json.dumps(LLAMA_CONFIG, indent="\t"), encoding="utf-8")
    assert layers_of("config.json") == layers_of("llama3-8b")
    plan = make_plan({"topology": switch(1), "workload": training(1, "config.json"), "workload.model.sequence": 128})
    assert plan.runs[0].spec.workload.model.sequence == 128
    with pytest.raises(InputError, match="did you mean 'sequence'"):
        make_plan({"topology": switch(1), "workload": training(1, "config.json"), "workload.model.sequnce": 128})


def test_layers_that_do_not_divide_all_run_and_go_to_the_middle_stages():
    timeline = run(switch(3), training(1, MODEL | {"vocabulary": 8}, pipeline=3), engine="flow").timeline(0)
    forward = timeline[(timeline["name"] == "forward 0") & (timeline["track"] == "compute 0")]
    times = (forward["end_s"] - forward["start_s"]).to_numpy()
    assert (3 * times / times[1]).round().tolist() == [3, 3, 2]


def test_zero_3_hides_its_gathers_until_the_network_is_the_limit():
    fast, slow = (step(4, training(4, "llama3-8b", zero=3), bandwidth=rate) for rate in ("3200Gb/s", "10Gb/s"))
    three_passes = 3 * 3 / 4 * 2 * 8.03e9
    assert fast["exposed_data_s"] < three_passes / 400e9 / 4
    assert slow["step_time_s"] == pytest.approx(three_passes / 1.25e9, rel=0.01)


def test_tensor_parallelism_runs_with_a_routing_of_ones_own():
    Path("mine.py").write_text("from netsim.routing import *\ndef route(hop):\n    return switch_ports(hop)[0]\n")
    record = run_one(switch(4, node=NODE), training(1, tensor=4), routing="mine.py:route", engine="simpy")
    assert record["exposed_tensor_s"] > 0


def test_gpt2s_own_key_names():
    config = {
        "model_type": "gpt2",
        "n_embd": 768,
        "n_head": 12,
        "n_layer": 12,
        "n_positions": 1024,
        "vocab_size": 50257,
    }
    assert sum(each.parameters for each in layers_of(config)) == pytest.approx(124e6, rel=0.01)


def test_the_timeline_has_each_ranks_work_in_slices_that_never_overlap():
    results = run(switch(4), training(8, pipeline=2), engine="flow")
    timeline, (record,) = results.timeline(0), results.records()
    computing = timeline[timeline["track"] == "compute 0"]
    assert (computing["end_s"] - computing["start_s"]).sum() / 4 == pytest.approx(record["compute_s"])
    assert computing[computing["rank"] == 3]["name"].tolist()[:3] == ["forward 0", "backward 0", "forward 1"]
    ends = {}
    for event in (each for each in trace_events(timeline)["traceEvents"] if each["ph"] == "X"):
        assert event["ts"] >= ends.get((event["pid"], event["tid"]), 0) - 1e-6
        ends[event["pid"], event["tid"]] = event["ts"] + event["dur"]
    assert max(ends.values()) == pytest.approx(record["step_time_s"] * 1e6, abs=1e-3)


def test_a_large_timeline_keeps_the_rank_whose_gpu_straggles():
    step = {"kind": "training", "model": "llama3-8b", "parallel": {"zero": 3}, "global_batch": 2048}
    topology, faults = {"kind": "single_switch", "endpoints": 1024}, {"gpus": [777], "speed": 0.5}
    results = netsim.run({"topology": topology, "workload": step, "engine": "flow", "faults": faults}, quiet=True)
    ranks = set(results.timeline(0)["rank"])
    assert 777 in ranks and not {776, 778} <= ranks
