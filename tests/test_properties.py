"""What must hold for every experiment, on seeded random ones. `benchmarks/stress/properties.py` tries many more."""

import copy
import random
import re

import numpy as np
import pytest
from helpers import quick_first
from random_experiments import draw_cut, draw_experiment, draw_for_hybrid, is_open_loop, jobs_of

import netsim
from benchmarks.accuracy import hybrid_bursts
from netsim.experiment.execution.plan import make_plan
from netsim.network.technologies import TECHNOLOGIES
from netsim.support.metrics import find

PARTS_OF_A_STEP = ("compute_s", "exposed_communication_s", "pipeline_bubble_s", "stall_s")
ANSWERS = ("completion_time_s", "step_time_s", "accepted_load", "latency_mean_s", "bytes_delivered")


def run(experiment):
    results = netsim.run(experiment, jobs=1, quiet=True)
    (record,) = results.records()
    return record, results


def leaves_traffic_under_way(experiment):
    jobs = jobs_of(experiment)
    steps_on = len(jobs) > 1 and any(job["kind"] == "training" for job in jobs)
    return steps_on or any(job["kind"] == "synthetic" or "data" in job for job in jobs)


def serves(experiment):
    """Serving's batches follow its times, so its bytes differ a little between engines."""
    return any(job["kind"] == "serving" for job in jobs_of(experiment))


def header_of(experiment):
    return experiment.get("header_size", TECHNOLOGIES[experiment.get("technology", "infiniband")].header_size)


def routing_of(experiment):
    return experiment.get(
        "routing", "adaptive" if experiment.get("technology", "infiniband") == "infiniband" else "ecmp"
    )


def may_relay(topology):
    has_pxn = topology["kind"] == "rail" or "nccl" in topology.get("node", {})
    return "planes" in topology or (has_pxn and topology.get("pxn", True))


def check_bytes_are_conserved(experiment, record, links):
    sent, received = (links.groupby(end)["bytes"].sum() for end in ("source", "target"))
    is_endpoint = sent.index.str.match(r"endpoint|gpu|host|server")
    if leaves_traffic_under_way(experiment):
        return
    if record.get("data_packets") and experiment["engine"] != "flow":
        # ACKs may still be under way, and what is lost is sent again, so only the payload is known exactly.
        if experiment["workload"]["kind"] == "messages":
            assert record["bytes_delivered"] == sum(each["size"] for each in experiment["workload"]["messages"])
        assert (sent - received)[~is_endpoint].max() <= 0
        assert sent[is_endpoint].sum() >= received[is_endpoint].sum()
        return
    # On `flow`, each link's share of a stream is rounded to a byte.
    slack = len(links) if experiment["engine"] == "flow" else 0
    assert np.abs(sent - received)[~is_endpoint].max() <= slack
    assert sent[is_endpoint].sum() == pytest.approx(received[is_endpoint].sum(), abs=slack)
    if may_relay(experiment["topology"]):
        # Relayed bytes cross more links, and each stripe has headers of its own.
        if experiment["workload"]["kind"] == "messages":
            assert record["bytes_delivered"] == sum(each["size"] for each in experiment["workload"]["messages"])
    elif experiment["workload"]["kind"] == "messages":
        messages = experiment["workload"]["messages"]
        sizes = np.array([each["size"] for each in messages if each["src"] != each["dst"]], int)
        packets = np.maximum(-(-sizes // experiment["packet_size"]), 1)
        assert record["bytes_delivered"] == sum(each["size"] for each in messages)
        # A technology's own headers stay outside the nodes, so only what leaves a NIC has them.
        if "header_size" not in experiment and "node" in experiment["topology"]:
            headers = sent[is_endpoint].sum() - sizes.sum()
            assert -slack <= headers <= packets.sum() * header_of(experiment) + slack
        else:
            assert sent[is_endpoint].sum() == pytest.approx((sizes + packets * header_of(experiment)).sum(), abs=slack)
    elif not header_of(experiment) and "storage" not in experiment["topology"]:
        messages = [each for job in jobs_of(experiment) for each in job.get("messages", [])]
        to_itself = sum(each["size"] for each in messages if each["src"] == each["dst"])
        assert record["bytes_delivered"] - to_itself == pytest.approx(received[is_endpoint].sum(), abs=slack)


def check_nothing_beats_its_physical_bound(experiment, record, links):
    time = record["link_time_s"]
    assert (links["busy_s"] <= time * (1 + 1e-6) + 1e-11).all()
    under_way = experiment["packet_size"] + header_of(experiment)
    assert (links["bytes"] <= links["bandwidth_bytes_per_s"] * time * (1 + 1e-6) + under_way).all()
    if links["bytes"].any() and record.get("completion_time_s") is not None:
        assert record["completion_time_s"] >= 2 * links["latency_s"].min()


def check_a_step_adds_up(experiment, record):
    is_jobs = experiment["workload"]["kind"] == "jobs"
    for prefix in [f"job{number}_" for number in range(len(jobs_of(experiment)))] if is_jobs else [""]:
        if step := record.get(f"{prefix}step_time_s"):
            assert sum(record.get(prefix + part) or 0 for part in PARTS_OF_A_STEP) == pytest.approx(step, rel=1e-6)
            assert min(record.get(prefix + part) or 0 for part in PARTS_OF_A_STEP) >= 0
            assert record.get(f"{prefix}ideal_network_time_s", 0) <= step * (1 + 1e-9)


def check_parts_add_up_to_totals(experiment, record, results):
    sizes = [record[f"{name}_class_bytes_delivered"] for name in experiment.get("classes", ())]
    totals = [sum(sizes)] if sizes else []
    if "sample_interval" in experiment:
        series = results.series(0)
        totals.append(series["bytes_delivered"].sum())
        assert (series.fillna(0) >= -1e-6).all(axis=None)
    assert totals == pytest.approx([record["bytes_delivered"]] * len(totals), abs=4)


def check_every_request_is_answered(experiment, results):
    if serves(experiment):
        table = results.requests(0)
        assert len(table) == sum(job["requests"]["count"] for job in jobs_of(experiment) if "requests" in job)
        later = (table["per_token_s"] * (table["output_tokens"] - 1)).fillna(0)
        assert np.allclose(table["arrival_s"] + table["first_token_s"] + later, table["end_s"], rtol=1e-9, atol=0)
        assert table["first_token_network_s"].between(0, table["first_token_s"] + 1e-11).all()
        assert table["later_network_s"].between(0, later + 1e-11).all()


def check_every_metric_is_declared(record):
    assert [name for name in record if not find(name)] == ["case", "run", "error", "warnings"]


def check_settings_without_effect_can_go(experiment, record):
    without = copy.deepcopy(experiment)
    draws_by_number = routing_of(experiment) in ("ecmp", "flowlet") or experiment.get("link_loss")
    for warning in record["warnings"]:
        if "nvls" in str(experiment["workload"]) and warning.startswith("topology.node.scale_up"):
            continue  # that algorithm is refused without it
        if draws_by_number and warning.startswith("topology.node.scale_up"):
            continue  # without it switches and ports have other numbers, and so other random draws
        if named := re.match(r"(?!faults|routing)([\w., ]+) ha(s|ve) no effect on this run", warning):
            for key in named[1].split(", "):
                *outer, last = key.split(".")
                section = without
                for name in outer:
                    section = section[int(name) if name.isdecimal() else name]
                del section[last]
    if without != experiment:
        again, _ = run(without)
        assert [again.get(name) for name in ANSWERS] == [record.get(name) for name in ANSWERS]


def rewritten(experiment, rng):
    """The same experiment, with some settings as dotted keys, some of those swept, and all in another order."""
    settings = copy.deepcopy(experiment)
    for _ in range(8):
        outer = rng.choice([key for key, value in settings.items() if isinstance(value, dict)])
        if inner := [key for key in settings[outer] if key != "kind"]:
            key = rng.choice(inner)
            settings[f"{outer}.{key}"] = settings[outer].pop(key)
    keys = rng.sample(list(settings), len(settings))
    swept = {key: [settings[key]] for key in keys if rng.random() < 0.5}
    return {key: settings[key] for key in keys if key not in swept} | {"sweep": swept}


def check(seed):
    """Returns whether the experiment ran, which it does unless its faults cut the network."""
    experiment = draw_experiment(seed)
    record, results = run(experiment)
    if record["status"] != "ok":
        assert "partition the network" in record["error"]
        return False
    links = results.links(0)
    check_bytes_are_conserved(experiment, record, links)
    check_nothing_beats_its_physical_bound(experiment, record, links)
    check_a_step_adds_up(experiment, record)
    check_parts_add_up_to_totals(experiment, record, results)
    check_every_metric_is_declared(record)
    check_settings_without_effect_can_go(experiment, record)
    if len(experiment["workload"].get("jobs", [])) == 1:
        assert record["slowdown_max"] == 1
    if experiment["engine"] == "simpy":
        compiled, also = run(experiment | {"engine": "packet"})
        assert {name for name in record if record[name] != compiled[name]} == {"engine", "wall_time_s", "run"}
        assert "sample_interval" not in experiment or also.series(0).equals(results.series(0))
    check_every_request_is_answered(experiment, results)
    if experiment["engine"] == "packet" and not leaves_traffic_under_way(experiment) and not serves(experiment):
        assert record["bytes_delivered"] == run(without_packets(experiment))[0]["bytes_delivered"]
    if experiment["engine"] == "packet" and not is_open_loop(experiment):
        unskipped, _ = run(experiment | {"engine": "hybrid", "tolerance": 0})
        assert {name for name in record if record[name] != unskipped[name]} <= {
            "engine",
            "wall_time_s",
            "run",
            "warnings",
        }
    assert make_plan(rewritten(experiment, random.Random(seed))).runs[0].id == record["run"]
    return True


@pytest.mark.parametrize("first", quick_first(range(0, 120, 10), 1))
def test_random_experiments_keep_to_what_must_hold(first):
    assert sum(map(check, range(first, first + 10))) >= 8


@pytest.mark.slow
@pytest.mark.parametrize("seed", [431, 743, 839, 847, 893, 1016, 1048])
def test_random_experiments_that_once_found_a_fault(seed):
    assert check(seed)


def answers(record):
    return {name: value for name, value in record.items() if name.endswith(ANSWERS)}


def runs_of(seeds):
    """Yield each experiment that its faults do not cut apart, with its seed, its record and its results."""
    for seed in seeds:
        experiment = draw_experiment(seed)
        record, results = run(experiment)
        if record["status"] == "ok":
            yield seed, experiment, record, results
        else:
            assert "partition the network" in record["error"]


@pytest.mark.parametrize("first", quick_first(range(200, 260, 6), 1))
def test_a_fault_after_the_end_of_a_run_changes_no_time(first):
    for seed, experiment, record, _ in runs_of(range(first, first + 6)):
        if "saturation_load" in record:  # which is refused with faults in time
            continue
        rng, when = random.Random(seed), {"at": "1000s", "until": "1001s"}
        slowed = {rng.choice(["links", "gpus"]): 0.3, "speed": 0.1}
        late = rng.choice([draw_cut(rng, experiment["topology"], 0), {"links": 0.1}, slowed]) | when
        again, _ = run(experiment | {"faults": [*experiment["faults"], late]})
        assert answers(again) == answers(record), seed


# For each technology: a switch's latency, the delay of routes, and the queue pairs on hashed paths.
DERIVED = {"infiniband": ("130ns", "1ms", 1), "roce": ("700ns", "10ms", 4), "ultra_ethernet": ("700ns", "10ms", 1)}


def with_derived_defaults(experiment):
    """The same experiment, with the defaults that depend on other settings written out."""
    written = copy.deepcopy(experiment)
    latency, reroute_delay, queue_pairs = DERIVED[written.setdefault("technology", "infiniband")]
    written["routing"] = routing_of(experiment)
    written["topology"].setdefault("switch", {})["latency"] = latency
    written.setdefault("reroute_delay", reroute_delay)
    transport = written.setdefault("transport", {})
    if not transport.get("queue_pairs"):
        is_hashed = written["routing"] in ("ecmp", "flowlet") and transport.get("paths") in (None, "hash")
        transport["queue_pairs"] = queue_pairs if is_hashed else 1
    for job in jobs_of(written):
        if job["kind"] == "training":
            parallel = job["parallel"]
            job["gradient_bytes"] = job["gradient_bytes"] or (4 if job["software"] in ("torchtitan", "nanotron") else 2)
            parallel["expert_tensor"] = parallel["expert_tensor"] or parallel["tensor"]
            if parallel["ring_attention"] is None:
                parallel["ring_attention"] = job["software"] in ("megatron", "nanotron")
    return written


@pytest.mark.parametrize("first", quick_first(range(300, 360, 6), 1))
def test_writing_out_any_default_changes_nothing(first):
    for seed, experiment, record, results in runs_of(range(first, first + 6)):
        for written in (results.settings(0), with_derived_defaults(experiment)):
            assert answers(run(written)[0]) == answers(record), seed


def check_hybrid(seed):
    """Returns the share that did not go as packets. However rough the times are, all that is counted must add up."""
    experiment = draw_for_hybrid(seed)
    record, results = run(experiment)
    if record["status"] != "ok":
        assert "partition the network" in record["error"]
        return 0
    check_a_step_adds_up(experiment, record)
    check_parts_add_up_to_totals(experiment, record, results)
    check_every_metric_is_declared(record)
    assert (results.links(0)["busy_s"] <= 1.02 * record["link_time_s"]).all()
    if not leaves_traffic_under_way(experiment) and not serves(experiment):
        exact, _ = run(without_packets(experiment))
        assert record["bytes_delivered"] == exact["bytes_delivered"]
    watched, _ = run(experiment | {"sample_interval": "170us"})
    assert [watched.get(name) for name in ANSWERS[:2]] == [record.get(name) for name in ANSWERS[:2]]
    return 1 - (record.get("as_packets_share") or 1)


def without_packets(experiment):
    transport = {"timeout": experiment.get("transport", {}).get("timeout")}
    topology = experiment["topology"] | {"switch": {}}
    return experiment | {"engine": "flow", "topology": topology, "transport": transport, "link_loss": None}


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 24, 6))
def test_random_experiments_add_up_when_packets_are_skipped(first):
    assert max(map(check_hybrid, range(first, first + 6))) > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("seed", [32, 42, 47, 63, *range(500, 510)])
def test_hybrid_takes_as_long_as_packet_where_a_burst_strikes_a_repeated_collective(seed):
    assert hybrid_bursts.compare(seed)["is_within"]
