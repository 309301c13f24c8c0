"""Serving: closed forms of a replica, its traffic, its traces and its errors."""

import json
import math

import numpy as np
import pytest
from helpers import cli, run, run_one, sample, switch, write_yaml

import netsim
from netsim import InputError, catalogue
from netsim.workload.serving.traces import read_trace

# Kernels that are limited only by a round memory bandwidth, or only by round arithmetic.
GPU = {"teraflops": 100, "memory": "80GB", "memory_bandwidth": "1TB/s", "matmul_efficiency": 1, "memory_efficiency": 1}
PLAIN = {"kernel_overhead": 0, "memory_share": 1}
SMALL = {"layers": 4, "hidden": 1024, "heads": 8, "kv_heads": 2, "vocabulary": 1000, "dropout": False}
TOKEN_BYTES = 4 * 2 * 2 * 128 * 2  # layers x (keys, values) x heads x head size x 16 bits
EXPERTS = SMALL | {"experts": 16, "experts_per_token": 2, "feed_forward": 512}
# Every iteration takes a millisecond, whatever it has to do.
CLOCKWORK = PLAIN | {"iteration_overhead": "1s", "scale": 0.001}
IDEAL_GPU = {"teraflops": 1e9, "memory": "80GB", "memory_bandwidth": "100TB/s"}


def machines(count, gpu=GPU, **node):
    return switch(count, node={"gpu": gpu, **node})


def serving(count=1, input_tokens=1000, output_tokens=100, load=None, **settings):
    requests = {
        "count": count,
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        **(load or {"clients": 1}),
    }
    return {"kind": "serving", "model": SMALL, "software": PLAIN, "requests": requests, **settings}


def served(topology, workload, **settings):
    results = run(topology, workload, **{"engine": "flow"} | settings)
    return results.records()[0], results.requests(0)


@pytest.mark.parametrize(("precision", "width"), [("bf16", 2), ("fp8", 1), ("fp4", 0.5625)])
def test_a_lone_request_reads_the_weights_and_its_cache_for_each_token(precision, width):
    record = run_one(machines(2), serving(model="llama3-8b", precision=precision, input_tokens=8000))
    head = 128_256 * 4096
    cache = (8000 + 50) * 32 * 2 * 8 * 128 * (2 if precision == "bf16" else 1)
    assert record["per_token_mean_s"] == pytest.approx(
        ((8.03e9 - 2 * head) * width + 2 * head + cache) / 1e12, rel=0.01
    )


def test_a_lone_prompt_takes_the_time_of_its_arithmetic():
    gpu = GPU | {"memory_bandwidth": "100TB/s", "attention_efficiency": 1}
    record = run_one(machines(2, gpu), serving(model="llama3-8b", input_tokens=20_000))  # in three chunks
    flops = 2 * (8.03e9 - 2 * 128_256 * 4096) * 20_000 + 32 * 4 * 4096 * 20_000**2 / 2
    assert record["first_token_mean_s"] == pytest.approx(flops / 100e12, rel=0.01)


def test_a_lone_token_reads_only_its_own_experts():
    few, many = (
        run_one(machines(2), serving(model=EXPERTS | {"experts": count}))["per_token_mean_s"] for count in (4, 64)
    )
    assert many == pytest.approx(few, rel=1e-6)


@pytest.mark.parametrize(
    ("model", "prefill", "decode", "size"),
    [
        (SMALL, {}, {}, 1000 * TOKEN_BYTES),
        (SMALL, {"tensor": 2}, {"pipeline": 2}, 1000 * TOKEN_BYTES),
        (SMALL, {"pipeline": 3}, {"tensor": 4}, 2 * 1000 * TOKEN_BYTES),  # four ranks hold two heads
        (SMALL | {"latent": {"kv_rank": 512, "rope_size": 64}}, {}, {}, 1000 * 4 * 576 * 2),
        (SMALL | {"blocks": [{"window": 100}, {}]}, {}, {}, (1000 + 100) * TOKEN_BYTES / 2),
    ],
)
def test_a_kv_cache_has_the_bytes_of_its_keys_and_values(model, prefill, decode, size):
    pools = {"prefill": {"parallel": prefill}, "decode": {"parallel": decode}, "traffic_class": {"kv_cache": "kv"}}
    record = run_one(machines(8), serving(model=model, **pools), classes={"default": {}, "kv": {}}, engine="flow")
    assert record["kv_class_bytes_delivered"] == pytest.approx(size, abs=12)


@pytest.mark.parametrize("engine", ["flow", "packet"])
def test_a_kv_transfer_takes_the_time_of_its_bytes_and_delays_the_first_token(engine):
    together, apart = (
        run_one(machines(2), serving(**pools), engine=engine) for pools in ({}, {"prefill": {}, "decode": {}})
    )
    assert apart["kv_transfer_mean_s"] == pytest.approx(1000 * TOKEN_BYTES / 50e9, rel=0.01)
    assert apart["first_token_mean_s"] == pytest.approx(together["first_token_mean_s"] + apart["kv_transfer_mean_s"])
    assert apart["first_token_network_share"] == pytest.approx(
        apart["kv_transfer_mean_s"] / apart["first_token_mean_s"]
    )
    assert apart["per_token_mean_s"] == pytest.approx(together["per_token_mean_s"])


def test_a_kv_transfer_meets_another_job_unless_its_class_has_priority():
    def transfer_time(priority):
        job = serving(prefill={}, decode={}, placement=[0, 1], name="chat", traffic_class={"kv_cache": "kv"})
        bulk = {"kind": "messages", "messages": [{"src": 0, "dst": 1, "size": "2GB"}], "placement": [0, 2]}
        classes = {"default": {}, "kv": {"priority": priority}}
        record, table = served(machines(3), {"kind": "jobs", "jobs": [job, bulk]}, classes=classes)
        assert table["job"].tolist() == ["chat"]
        return record["chat_kv_transfer_mean_s"] / (1000 * TOKEN_BYTES / 50e9)

    assert [transfer_time(0), transfer_time(1)] == pytest.approx([2, 1], rel=0.02)


def test_clients_keep_to_littles_law():
    record, table = served(machines(2), serving(3000, [10, 2000], [1, 60], {"clients": 8}))
    assert record["requests_per_s"] * record["request_time_mean_s"] == pytest.approx(8, rel=0.01)
    assert record["tokens_per_s"] == pytest.approx(table["output_tokens"].sum() / record["completion_time_s"])


@pytest.mark.parametrize("load", [0.3, 0.7])
def test_a_batch_of_one_waits_as_in_an_m_d_1_queue(load):
    workload = serving(30_000, 10, 5, {"rate": load / 0.005}, software=CLOCKWORK, replicas={"max_batch": 1})
    record = run_one(machines(2, IDEAL_GPU), workload)
    assert record["first_token_mean_s"] - 0.001 == pytest.approx(0.005 * load / 2 / (1 - load), rel=0.06)
    assert not record["saturated"]


def test_a_request_joins_the_batch_at_the_end_of_the_step_under_way(tmp_path):
    (path := tmp_path / "two.csv").write_text("timestamp,input_tokens,output_tokens\n0,10,100\n0.0105,250,3\n")
    workload = serving(software=CLOCKWORK, replicas={"max_tokens": 101}) | {"requests": {"path": str(path)}}
    _, table = served(machines(2, IDEAL_GPU), workload)
    # The second prompt needs three chunks, beside the first request's token.
    assert table["first_token_s"].tolist() == pytest.approx([0.001, 0.0035], rel=1e-3)
    assert table["end_s"].tolist() == pytest.approx([0.1, 0.016], rel=1e-3)
    _, table = served(machines(2, IDEAL_GPU), workload | {"software": CLOCKWORK | {"mixes_phases": False}})
    assert table["end_s"].tolist() == pytest.approx([0.103, 0.016], rel=1e-3)


def test_the_cache_limits_the_batch():
    record, table = served(machines(2, GPU | {"memory": "2GB"}), serving(50, 30_000, 200, {"clients": 50}))
    decoding = (table["arrival_s"] + table["first_token_s"] < table["end_s"].min()).sum()
    assert decoding == record["kv_cache_bytes"] // (30_200 * TOKEN_BYTES) < 50


def test_a_shared_prefix_is_computed_and_held_once():
    workload = serving(20, 30_000, 200, {"clients": 20, "shared_tokens": 29_000})
    record, table = served(machines(2, GPU | {"memory": "2GB"}), workload)
    assert table["cached_tokens"][2:].eq(29_000).all()
    assert (table["arrival_s"] + table["first_token_s"] < table["end_s"].min()).all()
    assert record["prefix_hit_share"] == pytest.approx(table["cached_tokens"].sum() / 600_000)


def conversations(path, *hash_ids):
    rows = [
        {"timestamp": 60_000 * turn, "input_length": 512 * len(ids) + 1, "output_length": 2, "hash_ids": ids}
        for turn, ids in enumerate(hash_ids)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return serving() | {"requests": {"path": str(path)}}


def test_a_request_goes_to_the_replica_that_has_its_prefix(tmp_path):
    workload = conversations(tmp_path / "a.jsonl", [1, 2], [3], [4], [1, 2, 5], [3, 6]) | {"replicas": {"count": 4}}
    _, table = served(machines(4), workload)
    assert table["replica"].tolist() == [0, 1, 2, 0, 1]
    assert table["cached_tokens"].tolist() == [0, 0, 0, 1024, 512]


def test_the_ends_of_the_oldest_prefixes_are_evicted_first(tmp_path):
    first, other = list(range(600)), list(range(1000, 1600))
    record, table = served(
        machines(2, GPU | {"memory": "2.5GB"}), conversations(tmp_path / "a.jsonl", first, other, first)
    )
    room = (record["kv_cache_bytes"] - (600 * 512 + 3) * TOKEN_BYTES) // (512 * TOKEN_BYTES)
    assert 0 < room < 600
    assert table["cached_tokens"].tolist() == [0, 0, 512 * room]


def test_a_pipeline_gives_a_token_no_sooner_but_serves_a_batch_on_each_stage():
    def per_token(stages, clients):
        workload = serving(
            clients, load={"clients": clients}, replicas={"parallel": {"pipeline": stages}, "max_batch": stages}
        )
        return run_one(machines(4), workload | {"model": "llama3-8b"}, engine="flow")["per_token_mean_s"]

    assert per_token(4, 4) == pytest.approx(per_token(1, 1), rel=0.01)


WIDE = serving(64, 50, 20, {"clients": 64}, model=EXPERTS, replicas={"parallel": {"expert": 8}})


@pytest.mark.parametrize("engine", ["flow", "packet"])
def test_each_token_goes_to_its_experts_and_back_in_every_layer(engine):
    record = run_one(machines(8), WIDE, engine=engine)
    assert record["bytes_delivered"] == pytest.approx(64 * (50 + 19) * 4 * 2 * 2 * 1024 * 2 * 7 / 8, rel=1e-3)


@pytest.mark.parametrize("changes", [{}, {"replicas": {"parallel": {"tensor": 4}}}, {"dispatch": {"overlap": True}}])
def test_sampled_exchanges_take_as_long_as_those_that_are_sent(changes):
    replicas = changes.get("replicas") or WIDE["replicas"] | changes
    tree = {"kind": "fat_tree", "radix": 4, "endpoints": 8, "bandwidth": "25Gb/s", "node": {"gpu": GPU}}
    workload = serving(512, 2, 30, {"clients": 512}, model=EXPERTS, replicas=replicas)
    sampled, sent = (run_one(tree, workload, engine=name) for name in ("flow", "packet"))
    assert sent["per_token_network_share"] > 0.3
    for name in ("first_token_mean_s", "per_token_mean_s"):
        assert sampled[name] == pytest.approx(sent[name], rel=0.05)


def test_no_tokens_come_while_a_failed_link_stalls_the_experts():
    fault = {"links": [["endpoint0", "switch"]], "at": "3ms", "until": "20ms"}
    workload = WIDE | {"requests": WIDE["requests"] | {"output_tokens": 200}}
    settings = {"faults": [fault], "transport.timeout": "8ms", "sample_interval": "2ms", "engine": "flow"}
    tokens = run(machines(8), workload, **settings).series(0)["tokens_per_s"]
    assert tokens[3:10].eq(0).all()
    assert tokens[:2].gt(0).all()


@pytest.mark.parametrize("start_us", range(5000, 6000, 200))
def test_sampled_exchanges_wait_while_a_higher_priority_holds_their_link(start_us):
    chat = serving(2, 10, 300, {"clients": 2}, model=EXPERTS, replicas={"parallel": {"expert": 2}}, placement=[0, 1])
    bulk = {"kind": "messages", "messages": [{"src": 0, "dst": 1, "size": "2GB"}], "placement": [0, 2]}
    jobs = {"kind": "jobs", "jobs": [chat, bulk | {"start": f"{start_us}us", "traffic_class": "urgent"}]}
    record = run_one(machines(3), jobs, classes={"default": {}, "urgent": {"priority": 1}}, engine="flow")
    assert record["job0_time_s"] - record["job0_alone_s"] == pytest.approx(2e9 / 50e9, rel=0.05)


def test_stored_settings_give_the_same_run():
    workload = WIDE | {"precision": "fp8", "replicas": WIDE["replicas"] | {"dispatch": {"overlap": True}}}
    results = run(machines(8), workload, engine="flow")
    again = netsim.run(results.settings(0), quiet=True)
    assert again.table["bytes_delivered"][0] == results.table["bytes_delivered"][0]


def test_a_token_reads_no_more_of_the_cache_than_its_window():
    def per_token(output_tokens, **blocks):
        workload = serving(50, 10, output_tokens, {"clients": 50}, model=SMALL | blocks)
        return run_one(machines(2), workload)["per_token_mean_s"]

    # The mean token has (1000 x 505 + 19,000 x 1000) / 20,000 tokens in its window.
    assert per_token(20_000, blocks=[{"window": 1000}]) == pytest.approx(per_token(2 * (975 - 10)), rel=0.005)


def test_requests_of_one_instant_share_an_iteration():
    _, table = served(machines(2, IDEAL_GPU), serving(4, load={"clients": 4}, software=CLOCKWORK))
    assert table["first_token_s"].tolist() == pytest.approx([0.001] * 4, rel=1e-3)


def test_a_transfers_efficiency_holds_for_the_busiest_nic_and_not_within_a_node():
    def ratio(topology):
        pools = {"prefill": {}, "decode": {"parallel": {"tensor": 2}}}
        full, half = (
            run_one(topology, serving(software=PLAIN | {"transfer_efficiency": each}, **pools), engine="flow")
            for each in (1, 0.5)
        )
        return half["kv_transfer_mean_s"] / full["kv_transfer_mean_s"]

    assert ratio(machines(4)) == pytest.approx(2, rel=0.01)
    assert ratio(machines(4, gpus=4, scale_up={"bandwidth": "400GB/s"})) == 1


def test_a_pipeline_holds_a_cache_as_long_as_all_its_gpus_do():
    workload = serving(2, 900_000, 2, {"clients": 2}, replicas={"parallel": {"pipeline": 4}})
    record, table = served(machines(4, GPU | {"memory": "2GB"}), workload)
    assert 900_000 * TOKEN_BYTES / 4 < record["kv_cache_bytes"] < 2 * 900_000 * TOKEN_BYTES / 4
    assert table["first_token_s"][1] == pytest.approx(2 * table["first_token_s"][0], rel=0.01)


@pytest.mark.parametrize(("load", "is_saturated"), [(0.7, False), (2, True)])
def test_an_overload_of_decoding_is_marked_before_the_batch_is_full(load, is_saturated):
    """A request adds a millisecond to each of 50 iterations."""
    workload = serving(400, 10, 50, {"rate": load / 0.05}, software=CLOCKWORK | {"token_overhead": "1s"})
    assert run_one(machines(2, IDEAL_GPU), workload)["saturated"] == is_saturated


def test_a_slow_gpu_slows_its_replica_for_as_long_as_it_is_slow():
    fault = {"gpus": [0], "speed": 0.5, "at": "100ms", "until": "300ms"}
    workload = serving(output_tokens=10_000)
    healthy, slowed = (run_one(machines(2), workload, faults=each)["completion_time_s"] for each in ([], [fault]))
    assert slowed == pytest.approx(healthy + 0.1, abs=3e-4)


def test_an_overload_is_marked_and_gives_the_capacity():
    workload = serving(2000, 10, 5, {"rate": 1}, software=CLOCKWORK, replicas={"max_batch": 1})
    workload["targets"] = {"first_token": "20ms", "per_token": "2ms"}
    results = run(machines(2, IDEAL_GPU), workload, sweep={"workload.requests.rate": [20, 170, 240, 1e6]})
    table = results.table
    assert table["saturated"].tolist() == table["first_token_p99_s"].isna().tolist() == [False, False, True, True]
    assert table["tokens_per_s"][2:].tolist() == pytest.approx([1000, 1000], rel=0.01)
    assert table["within_targets_share"][0] == 1 > table["within_targets_share"][1] > table["within_targets_share"][2]


def test_a_sweep_over_the_rate_plots_latency_against_throughput(tmp_path):
    experiment = {"topology": machines(2), "workload": serving(200, load={"rate": 1}), "sample_interval": "10s"}
    path = write_yaml(tmp_path / "chat.yaml", experiment | {"sweep": {"workload.requests.rate": [5, 50, 5000]}})
    finished = cli("run", path, "-j", 1, "-o", tmp_path / "chat.h5")
    assert "saturated" in finished.stdout
    names = {each.stem for each in (tmp_path / "chat-plots").iterdir()}
    assert {"first-token-against-throughput", "per-token-against-throughput", "tokens-over-time"} <= names
    results = netsim.load(tmp_path / "chat.h5")
    series = results.series(0)
    assert (series["tokens_per_s"] * series["interval_s"]).sum() == pytest.approx(200 * 100)
    in_flight = np.average(series["requests_in_flight_mean"], weights=series["interval_s"])
    assert in_flight == pytest.approx(results.table["requests_in_flight_mean"][0])


def test_pin_gives_a_measured_time_per_token(tmp_path):
    workload = serving(40, load={"clients": 4}, model="llama3-8b", software="sglang")
    path = write_yaml(tmp_path / "chat.yaml", {"topology": machines(2), "workload": workload})
    assert cli("pin", path, "25ms", "-o", tmp_path / "mine.yaml").returncode == 0
    record = run_one(machines(2), workload | {"software": str(tmp_path / "mine.yaml")})
    assert record["per_token_mean_s"] == pytest.approx(0.025, rel=1e-3)


def test_training_gives_its_tokens_a_second():
    record = run_one(
        switch(2), {"kind": "training", "model": SMALL | {"sequence": 64}, "global_batch": 4}, engine="flow"
    )
    assert record["tokens_per_s"] == pytest.approx(4 * 64 / record["step_time_s"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "llama3-70b"}, "replicas.parallel: the model does not fit"),
        ({"requests.input_tokens": 30_000_000}, "a request of 30,000,000 . 100 tokens needs"),
        ({"model": "resnet50"}, "only a transformer"),
        ({"replicas": {"count": 3}}, "need 3 GPUs"),
        ({"replicas": {"parallel": {"expert": 2}}}, "at most the model's 1 expert"),
        ({"replicas": {"parallel": {"data": 2}}}, "raise `count`"),
        ({"prefill": {}}, "decode: the other pool needs"),
        ({"requests.rate": 5}, "either a `rate` or `clients`"),
        ({"requests.count": 10**9}, "requests.count"),
        ({"requests": {"count": 9, "rate": 1e-9, "input_tokens": 1, "output_tokens": 1}}, "would span"),
        ({"software": "megatron"}, "is a profile of training"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        run(machines(2), serving(), **{f"workload.{key}": value for key, value in changes.items()})


@pytest.mark.parametrize("name", ["vllm", "sglang", "trtllm", "eager"])
def test_training_refuses_a_profile_of_serving(name):
    assert catalogue.read("software", name)
    with pytest.raises(InputError, match="is a profile of serving"):
        run(switch(2), {"kind": "training", "model": "llama3-8b", "global_batch": 2, "software": name})


@pytest.mark.parametrize(
    ("name", "totals"),
    [
        ("azure-2023-conversation.csv", (13211, 2217.513, 16066464, 2647041)),
        ("mooncake-conversation.jsonl", (1887, 639.0, 26232968, 663322)),
    ],
)
def test_published_traces_have_their_published_totals(name, totals):
    trace = read_trace(sample(f"requests/{name}"))
    found = len(trace.seconds), trace.seconds[-1], trace.input_tokens.sum(), trace.output_tokens.sum()
    assert found == pytest.approx(totals, abs=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        "TIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 23:59:59.5000000,7,2\r\n2023-11-17 00:00:01.0,9,3\r\n",
        "\ufeffOur trace\n\ntimestamp;contexttokens;generatedtokens\n"
        "17.11.2023 00:00:01;9;3\n16.11.2023 23:59:59.5;7;2\n",
        "Time\tInput tokens\tOutput tokens\n11/16/2023 11:59:59.5 PM\t7\t2\n\n11/17/2023 12:00:01 AM\t9.0\t3\n",
        "timestamp (ms),input_length,output_length,user\n500,7,2,a\n2000,9,3,b\n",
        '{"timestamp": 0, "input_length": 7, "output_length": 2}\n\n'
        '{"Timestamp": 1500, "input_length": 9, "output_length": 3}',
    ],
)
def test_a_trace_reads_alike_however_it_was_saved(text, tmp_path):
    (path := tmp_path / "trace").write_bytes(text.encode())
    assert [column.tolist() for column in read_trace(path)[:3]] == [[0, 1.5], [7, 9], [2, 3]]


HEADER = "TIMESTAMP,ContextTokens,GeneratedTokens\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        (HEADER, "no requests"),
        (HEADER + "0,-5,2\n", "line 2: input_tokens: '-5' is not"),
        (HEADER + "15:46.7,5,2\n", "neither seconds nor a date"),
        (HEADER + "2023-13-45 10:00:00,5,2\n", "is not a date"),
        (HEADER + "01/02/2023 10:00:00,5,2\n02/02/2023 10:00:00,5,2\n", "the day or the month"),
        ('{"timestamp": 0, "input_length": 7}', "line 1: has no `output_length`"),
        ('{"timestamp": 0, "input_length": 7, "output_length": 2}\n{"timestamp": 1', "line 2: is not one JSON object"),
        (f'{{"timestamp": {math.nan}, "input_length": 7, "output_length": 2}}', "line 1"),
        ('{"timestamp": 0, "input_length": 7, "output_length": 2, "hash_ids": [1, 2]}', "too many"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(text, message, tmp_path):
    (path := tmp_path / "trace").write_text(text)
    with pytest.raises(InputError, match=message):
        read_trace(path)
