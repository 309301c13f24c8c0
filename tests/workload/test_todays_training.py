"""Precisions, sharding, overlap, schedules, experts, placement and software in a training step."""

import itertools
import math
from pathlib import Path

import pytest
from helpers import run, run_one, run_with_defaults, switch, warnings_of, write_yaml
from typer.testing import CliRunner

from benchmarks.harness import record_of
from netsim import InputError
from netsim.cli import app
from netsim.experiment.execution.plan import make_plan
from netsim.models.layers import copies_of_a_token
from netsim.program.parallel import Parallel
from netsim.workload.training.pipeline import Pass, turns

LAYERS, HIDDEN, SEQUENCE = 8, 2048, 4096
MODEL = {"layers": LAYERS, "hidden": HIDDEN, "heads": 8, "sequence": SEQUENCE, "vocabulary": 8, "flash_attention": True}
EXPERTS = MODEL | {"experts": 16, "experts_per_token": 4, "feed_forward": 1024}
PARAMETERS = LAYERS * (12 * HIDDEN**2 + 2 * HIDDEN) + 9 * HIDDEN
ACTIVATION = 2 * SEQUENCE * HIDDEN
NODE = {"gpus": 4, "scale_up": {"bandwidth": "300GB/s"}}
INSTANT = {"bandwidth": "10000Tb/s", "latency": "1ns", "switch": {"latency": "0ns"}}


def training(global_batch, parallel, model=MODEL, **settings):
    return {"kind": "training", "model": model, "parallel": parallel, "global_batch": global_batch, **settings}


def step(gpus, workload, **topology):
    return run_one(switch(gpus, **topology), workload, engine="flow")


def bytes_by_class(topology, workload):
    return run(topology, workload, engine="flow").links(0).groupby("link_class")["bytes"].sum() / 2


def test_weights_and_gradients_have_widths_of_their_own():
    spec = make_plan({"topology": switch(4), "workload": training(4, {"zero": 1}, gradient_bytes=4)}).runs[0].spec
    calls = spec.workload.prepare(spec.topology, 1).as_program().script(0).calls(3)
    reduced, gathered = (calls["bytes"][calls["op"] == op].sum() for op in (2, 1))
    assert (reduced, gathered) == (4 * PARAMETERS, 2 * PARAMETERS)
    narrow = step(2, training(1, {"pipeline": 2}, activation_bytes=1))
    assert narrow["bytes_delivered"] == ACTIVATION


def test_hybrid_sharding_gathers_within_a_node_and_sums_only_shards_across():
    found = bytes_by_class(switch(8, node=NODE), training(16, {"zero": 3, "shard_group": 4}))
    assert found["scale_up"] == 2 * (2 * 3) * 3 * 2 * PARAMETERS  # nodes x passes x (ranks - 1) x bytes
    assert found["access"] == 4 * 2 * (2 * PARAMETERS // 4)


def test_a_share_of_the_layers_can_be_recomputed():
    none, half, full = (step(1, training(1, {}, recompute=share)) for share in ("none", "50%", "full"))
    for figure in ("compute_s", "gpu_memory_bytes"):
        assert half[figure] == pytest.approx((none[figure] + full[figure]) / 2)
    assert full["compute_s"] > 1.2 * none["compute_s"]


def test_fp8_halves_the_time_of_large_products_and_needs_a_gpu_that_has_it():
    wide = MODEL | {"hidden": 65536, "layers": 1}
    software = {"fp8_speed": 1, "memory_passes": 0.01}
    bf16, fp8 = (step(1, training(1, {}, wide, precision=each, software=software)) for each in ("bf16", "fp8"))
    assert bf16["compute_s"] / fp8["compute_s"] == pytest.approx(2, rel=0.03)
    with pytest.raises(InputError, match="no 8-bit arithmetic"):
        step(1, training(1, {}, precision="fp8"), node={"gpu": "a100"})


@pytest.mark.parametrize("node", [NODE, {"gpus": 4, "pcie": NODE["scale_up"]}])
def test_overlapped_tensor_collectives_move_the_same_bytes_behind_the_products(node):
    model, software = MODEL | {"hidden": 16384, "vocabulary": 65536}, {"overlap_cost": 0}
    plain, overlapped = (
        step(4, training(1, {"tensor": 4}, model, overlap_tensor=flag, software=software), node=node)
        for flag in (False, True)
    )
    assert overlapped["bytes_delivered"] == plain["bytes_delivered"]
    assert overlapped["compute_s"] == pytest.approx(plain["compute_s"])
    assert overlapped["exposed_tensor_s"] < 0.05 * plain["exposed_tensor_s"]


def test_ring_attention_passes_each_block_round_behind_the_attention():
    model = MODEL | {"sequence": 16 * SEQUENCE}
    gathered, ring = (step(4, training(1, {"context": 4, "ring_attention": flag}, model)) for flag in (False, True))
    assert ring["bytes_delivered"] == gathered["bytes_delivered"]
    assert ring["exposed_context_s"] < 0.5 * gathered["exposed_context_s"]


@pytest.mark.parametrize(("schedule", "stages"), list(itertools.product(["zero_bubble", "dualpipe"], [2, 4, 8])))
def test_each_micro_batch_gets_each_pass_once_and_in_order(schedule, stages):
    for stage in range(stages):
        order = turns(Parallel(pipeline=stages, schedule=schedule), stage, 20)
        for micro_batch in range(20):
            kinds = [turn.kind for turn in order if turn.micro_batch == micro_batch]
            assert kinds in ([Pass.FORWARD, Pass.BACKWARD], [Pass.FORWARD, Pass.INPUTS, Pass.WEIGHTS])


@pytest.mark.parametrize(("schedule", "bubble"), [("1f1b", 7 * 3), ("zero_bubble", 7 * 1), ("dualpipe", 3 * 1)])
def test_bubbles_are_those_of_the_papers(schedule, bubble):
    """In passes of equal length, with B = 2W: (p - 1)(F + B) and (p - 1)(F + B - 2W).

    Under DualPipe only the wait for the first pass is left, (p / 2 - 1)F. Its report's (p / 2 - 1)(F&B + B - 3W) is
    twice that, since there a pair's results leave together, and here each leaves when it is ready.
    """
    model = MODEL | {"layers": 64, "hidden": 16384, "sequence": 1024}
    workload = training(
        32, {"pipeline": 8, "schedule": schedule}, model, micro_batch=1, software={"memory_passes": 0.01}
    )
    record = step(8, workload, **INSTANT)
    assert record["pipeline_bubble_s"] / record["compute_s"] == pytest.approx(bubble / (32 * 3), rel=0.1)


def test_dualpipe_holds_the_weights_twice_and_sums_both_copies_gradients():
    record = step(2, training(4, {"pipeline": 2, "schedule": "dualpipe"}))
    assert record["bytes_delivered"] == 4 * 2 * ACTIVATION + 2 * 2 * (PARAMETERS + 8 * HIDDEN)


def test_copies_of_a_token_are_the_mean_over_all_choices():
    choices = list(itertools.combinations(range(8), 3))  # on two of four nodes, with two GPUs each
    nodes, gpus = (
        sum(len({expert // each for expert in chosen}) for chosen in choices) / len(choices) for each in (4, 2)
    )
    assert copies_of_a_token(16, 3, nodes=4, gpus=8, max_nodes=2) == pytest.approx((nodes, gpus))


def test_a_dispatch_in_fp8_to_a_few_nodes_crosses_the_network_less():
    def across(**dispatch):
        workload = training(16, {"expert": 16}, EXPERTS, dispatch=dispatch, traffic_class={"expert": "experts"})
        workload["algorithm"] = "direct"
        with_experts = run(switch(16, node=NODE), workload, engine="flow", classes={"default": {}, "experts": {}})
        return with_experts.records()[0]["experts_class_bytes_delivered"]

    once = 4 * LAYERS * 16 * ACTIVATION  # each token of each rank, in each exchange
    assert across() == once * 4 * 15 / 16
    assert across(precision="fp8") == pytest.approx(across() * (1 + (1 + 4 / 128) / 2) / 2)
    nodes = 2 * (1 - 1 / math.comb(8, 4))
    assert across(max_nodes=2) == pytest.approx(once * (nodes + 4) * 3 / 4)


def test_an_overlapped_dispatch_hides_behind_another_micro_batch():
    plain, paired = (
        step(4, training(64, {"expert": 4}, EXPERTS, dispatch={"overlap": flag}), bandwidth="3200Gb/s")
        for flag in (False, True)
    )
    assert paired["compute_s"] == pytest.approx(plain["compute_s"])
    assert paired["exposed_expert_s"] < 0.3 * plain["exposed_expert_s"]


def test_experts_that_are_not_split_take_in_the_tensor_ranks():
    groups = Parallel(tensor=2, data=4, expert=4, expert_tensor=1).groups()
    assert groups["expert"].tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert groups["replicas"].tolist() == [[0, 4], [1, 5], [2, 6], [3, 7]]


def test_groups_that_straddle_domains_draw_a_warning_and_a_placement_keeps_them_whole():
    topology, workload = {"node": NODE | {"gpus": 6}}, training(8, {"expert": 4}, EXPERTS, ranks=8)
    packed, domains = (step(12, workload | {"placement": name}, **topology) for name in ("packed", "domains"))
    assert "1 of 2 expert groups of 4 straddle NVLink domains of 6" in warnings_of(packed)
    assert "straddle" not in warnings_of(domains)
    assert domains["exposed_expert_s"] < packed["exposed_expert_s"] / 3


def test_random_nodes_are_whole_also_for_jobs():
    job = training(2, {"tensor": 4}, ranks=8, placement="random_nodes")
    spec = make_plan({"topology": switch(32, node=NODE), "workload": {"kind": "jobs", "jobs": [job] * 3}}).runs[0].spec
    places = spec.workload.prepare(spec.topology, 1).places.reshape(6, 4)
    assert (places == places[:, :1] // 4 * 4 + range(4)).all()
    assert len(set(places[:, 0])) == 6 and sorted(places[:, 0]) != list(places[:, 0])
    assert "tensor groups of 4 straddle" in warnings_of(step(32, job | {"placement": "random"}, node=NODE))


@pytest.mark.parametrize("engine", ["simpy", "packet", "hybrid"])
def test_deepseeks_recipe_gives_the_same_on_every_engine(engine):
    latent = {"query_rank": 64, "kv_rank": 32, "rope_size": 16}
    model = EXPERTS | {
        "layers": 2,
        "hidden": 256,
        "feed_forward": 64,
        "latent": latent,
        "shared_experts": 1,
        "dense_layers": 1,
    }
    parallel, dispatch = (
        {"pipeline": 2, "expert": 8, "zero": 1, "schedule": "dualpipe"},
        {"precision": "fp8", "by_node": True},
    )
    workload = training(
        32, parallel, model | {"sequence": 512}, precision="fp8", dispatch=dispatch, software="megatron"
    )
    topology = {"kind": "rail", "endpoints": 16, "planes": 2, "node": NODE | {"nccl": {"nvls": True}}}
    flow, found = (run_one(topology, workload, engine=each, packet_size="64KiB") for each in ("flow", engine))
    assert found["bytes_delivered"] == flow["bytes_delivered"]
    assert found["step_time_s"] == pytest.approx(flow["step_time_s"], rel=0.02)


def test_a_pinned_step_takes_the_measured_time_and_its_software_serves_other_sizes():
    write_yaml(Path("run.yaml"), {"topology": switch(4), "workload": training(4, {}), "engine": "flow"})
    assert CliRunner().invoke(app, ["pin", "run.yaml", "40ms", "-o", "mine.yaml"]).exit_code == 0
    pinned, larger = (
        run_with_defaults(switch(gpus), training(gpus, {}, software="mine.yaml"), engine="flow") for gpus in (4, 16)
    )
    assert pinned["step_time_s"] == pytest.approx(0.04, rel=1e-3)
    assert larger["compute_s"] == pytest.approx(pinned["compute_s"])
    refused = CliRunner().invoke(app, ["pin", "run.yaml", "1ms", "-o", "other.yaml"])
    assert "check that the experiment describes the run" in str(refused.exception)


def test_a_published_run_that_no_profile_was_fitted_on():
    """This is Llama 3 70B in 8 bits on 64 GB200s, from NVIDIA's Megatron-Bridge, at 4,312 tokens a second a GPU."""
    topology = {"kind": "single_switch", "endpoints": 72, "node": "gb200-nvl72"}
    workload = training(256, {"zero": 3}, "llama3-70b", ranks=64, micro_batch=2, precision="fp8", software="megatron")
    record = record_of({"topology": topology, "workload": workload, "engine": "flow"})
    assert 256 * 8192 / 64 / record["step_time_s"] == pytest.approx(4312, rel=0.06)


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        (training(8, {"pipeline": 4, "schedule": "dualpipe"}), "raise it to 16"),
        (training(8, {"pipeline": 1, "schedule": "dualpipe"}), "even number of stages"),
        (training(8, {"zero": 3, "shard_group": 3}), "must divide the 8 ranks"),
        (training(8, {"tensor": 2, "sequence": False}, overlap_tensor=True), "both need it"),
        (training(8, {"expert": 8}, EXPERTS, dispatch={"max_nodes": 1}), "fewer than a token's 4 experts"),
        (training(8, {}, recompute=1.5), "from 0 to 1"),
    ],
)
def test_what_does_not_go_together_is_refused(workload, message):
    with pytest.raises(InputError, match=message):
        step(8, workload)


def test_tensor_overlap_is_the_same_over_split_ports():
    work = training(2, {"tensor": 8}, overlap_tensor=True)
    one, four = (step(8, work, planes=planes)["step_time_s"] for planes in (1, 4))
    assert four == pytest.approx(one, rel=0.02)


def test_only_its_own_product_hides_a_tensor_collective():
    """A feed-forward block with time to spare hides nothing of attention's collectives."""
    node = {"gpus": 4, "scale_up": {"bandwidth": "50GB/s"}}
    wide, wider = (
        step(4, training(1, {"tensor": 4}, MODEL | {"feed_forward": width}, overlap_tensor=True), node=node)
        for width in (2**17, 2**18)
    )
    assert wider["exposed_tensor_s"] == pytest.approx(wide["exposed_tensor_s"], rel=0.01)
    assert wide["exposed_tensor_s"] > LAYERS * 0.75 * ACTIVATION / 50e9


def test_zero_shards_the_state_of_experts_that_alone_have_replicas():
    layout = {"tensor": 8, "expert_tensor": 1, "expert": 2}
    plain, sharded = (step(8, training(1, layout | {"zero": zero}, EXPERTS))["gpu_memory_bytes"] for zero in (0, 1))
    assert sharded < 0.7 * plain


def test_domains_hold_equal_parts_of_an_expert_group_that_goes_by_node():
    work = training(8, {"expert": 8}, EXPERTS, dispatch={"by_node": True}, placement="domains", ranks=8)
    assert step(12, work, node=NODE | {"gpus": 6})["step_time_s"] > 0


def test_a_profile_beyond_the_peak_is_warned_of():
    fast = {"matmul_speed": 20, "attention_speed": 20, "memory_passes": 0.01}
    assert "beyond the GPU's peak" in warnings_of(step(2, training(2, {}, software=fast), **INSTANT))
