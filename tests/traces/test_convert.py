import json
from dataclasses import replace
from pathlib import Path

import chakra_files
import pytest
from google.protobuf import proto
from helpers import BYTE_TIME, LINK_LATENCY, cli, run_one, switch, write_yaml
from test_trace_formats import GOAL, KINETO, SIMAI, VEF, saved

from netsim import InputError
from netsim.collectives.operation import OPS
from netsim.experiment.studies.sources import program_of
from netsim.report.traffic import traffic_table
from netsim.traces import expand, files
from netsim.traces.analysis.comparison import compare
from netsim.traces.analysis.traffic import analyse
from netsim.traces.formats import native
from netsim.traces.formats.chakra import wire as chakra_wire
from netsim.traces.formats.table import FORMATS
from netsim.traces.formats.vef import writer as vef_writer
from netsim.traces.io import read_trace, write_trace

WRITERS = [name for name, each in FORMATS.items() if each.write]

MODEL = {"layers": 4, "hidden": 1024, "heads": 8, "sequence": 1024, "experts": 4}
STEP = {"kind": "training", "model": MODEL, "global_batch": 4, "ranks": 8, "expert_skew": 1}
WORKLOADS = {
    **{op: {"kind": "collective", "op": op, "size": 6_000_007, "ranks": 6, "root": 2} for op in OPS},
    "messages": {"kind": "messages", "messages": [{"src": 2, "dst": 0, "size": "1MB", "start": "3us"}]},
    "training": STEP | {"parallel": {"tensor": 2, "pipeline": 2, "expert": 2, "zero": 1}},
}


def source(name):
    if name in WORKLOADS:
        return program_of(str(write_yaml(Path("workload.yaml"), WORKLOADS[name])), None, None)
    return read_trace(
        saved({"goal": GOAL.replace("-1 tag -1", "0 tag 5"), "simai": SIMAI, "vef": VEF, "kineto": KINETO}[name])
    )


def replay(path, engine="flow"):
    return run_one(switch(8), {"kind": "trace", "path": path, "algorithm": "ring"}, engine=engine)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", [*WORKLOADS, "goal", "simai", "vef", "kineto"])
def test_written_and_read_back_the_bytes_are_exact_and_the_time_is_kept_or_the_loss_is_told(name, writer):
    program = source(name)
    write_trace(program, Path("original.h5"))
    losses = write_trace(program, Path("copy"), writer)
    # The step's messages contend, and there the errors of `flow` are larger than what a conversion may lose.
    engine = "packet" if name == "training" and losses else "flow"
    original, copy = replay("original.h5", engine), replay("copy", engine)
    assert copy["bytes_delivered"] == original["bytes_delivered"]
    if writer in ("goal", "chakra") and name in ("broadcast", "reduce"):
        # As messages, each of the chain's 96 chunks but the first waits out the latency of the one before.
        original["completion_time_s"] += 95 * 200e-9
    if name == "vef" and writer in ("goal", "chakra"):
        # Its ranks reach a collective apart, and as messages the earlier one does not wait.
        assert copy["completion_time_s"] < original["completion_time_s"]
        assert "does not wait for the whole group" in losses[0]
        return
    assert copy["completion_time_s"] == pytest.approx(original["completion_time_s"], rel=0.01 if losses else 1e-4)


@pytest.mark.parametrize("name", ["training", "kineto"])
def test_the_native_file_keeps_everything(name):
    write_trace(source(name), Path("copy.h5"))
    assert analyse(read_trace(Path("copy.h5").resolve())) == analyse(source(name))


def test_vef_is_written_field_for_field():
    write_trace(read_trace(saved(VEF)), Path("new.vef"))
    write_trace(read_trace(saved(VEF)), Path("old.vef"), "vef7")
    assert Path("new.vef").read_text().splitlines()[:4] == VEF.splitlines()[:4]
    assert Path("old.vef").read_text().splitlines()[:3] == ["VEF 2 2 1 1 2 0", "C0 0 1", "0 0 1 1000 0 2000 -1"]


def test_a_failed_conversion_leaves_nothing_and_an_existing_file_is_kept():
    program = read_trace(saved(GOAL))
    with pytest.raises(InputError, match="any rank"):
        write_trace(program, Path("folder"))
    with pytest.raises(InputError, match="exists already"):
        write_trace(program, Path("trace"))
    assert [path.name for path in Path().iterdir()] == ["trace"]


def test_analysis_finds_roles_matrix_overlap_and_period():
    parallel = {"tensor": 2, "expert": 2}
    write_yaml(Path("step.yaml"), STEP | {"parallel": parallel, "expert_skew": 0})
    write_trace(program_of("step.yaml", None, None), Path("anonymous"))
    analysis = analyse(read_trace(Path("anonymous").resolve()))
    assert {(each["role"], each["size"]) for each in analysis["groups"]} == {
        ("tensor", 2),
        ("expert", 2),
        ("data", 2),
        ("data", 4),
    }
    assert sum(map(sum, analysis["matrix_bytes"])) == replay("anonymous")["bytes_delivered"]
    assert 0 < analysis["timing"]["overlap"] < 1

    sends = "".join(
        f"s{i}: send 50000b to 1\nc{i}: calc 9000\nc{i} requires s{i}\n" + f"s{i} requires c{i - 1}\n" * (i > 0)
        for i in range(5)
    )
    timing = analyse(read_trace(saved(f"num_ranks 2\nrank 0 {{\n{sends}}}\n")))["timing"]
    # InfiniBand sends 13 packets with 26 B of headers each, over two links and a switch of 130 ns.
    sending = ((50_000 + 13 * 26) * BYTE_TIME + 2 * LINK_LATENCY + 130_000) / 1e12
    assert (timing["steps"], timing["step_period_s"], timing["overlap"]) == (5, pytest.approx(9e-6 + sending), 0)
    assert timing["burstiness"] == pytest.approx((9e-6 + sending) / sending, rel=1e-3)


def test_analysis_finds_pipelines_but_does_not_take_a_ring_for_one():
    (pipelines,) = (each for each in analyse(source("training"))["groups"] if each["role"] == "pipeline")
    # Two micro-batches go each way in each of four chains, as one tensor rank's half of the activations.
    assert pipelines == {"role": "pipeline", "size": 2, "groups": 4, "bytes": 4 * 2 * 2 * 1024 * 1024}
    write_trace(source("all_reduce"), Path("ring.goal"))
    assert analyse(read_trace(Path("ring.goal").resolve()))["groups"] == []


def test_the_commands():
    assert cli("convert", "all-reduce-64mib", "out.goal", "--ranks", 4).stderr.startswith(
        "note: all_reduce is written as"
    )
    finished = cli("analyze", "out.goal", saved(SIMAI), "--json", "-o", "figures")
    assert json.loads(finished.stdout)["traces"]["out.goal"]["messages"] == {"count": 24, "bytes": 6 * 2**26}
    assert len(list(Path("figures").glob("*.png"))) == 3


@pytest.mark.parametrize("name", WORKLOADS)
def test_traffic_over_time_adds_up_to_the_matrix(name):
    found = analyse(source(name))
    assert sum(found["timing"]["bytes_over_time"]) == pytest.approx(sum(map(sum, found["matrix_bytes"])), 0.02, 200)


def test_a_lone_rank_is_not_converted_into_a_trace_without_traffic(tmp_path):
    chakra_files.write_trace(tmp_path / "lone", [[chakra_files.all_reduce(1, 4096)]])
    refused = cli("convert", tmp_path / "lone", tmp_path / "lone.goal")
    assert (refused.returncode, "--ranks" in refused.stderr) == (2, True)
    assert cli("convert", tmp_path / "lone", tmp_path / "lone.goal", "--ranks", 2).returncode == 0
    assert "send 2048b" in (tmp_path / "lone.goal").read_text()


def written_chakra(program):
    """Return every written node's attributes, each as its protobuf type and its value."""
    write_trace(program, Path("written"))
    classes, nodes = chakra_wire.message_classes(), []
    for path in Path("written").glob("*.et"):
        with path.open("rb") as file:
            proto.parse_length_prefixed(classes["GlobalMetadata"], file)
            while node := proto.parse_length_prefixed(classes["Node"], file):
                nodes.append({a.name: (a.WhichOneof("value"), getattr(a, a.WhichOneof("value"))) for a in node.attr})
    return nodes


@pytest.mark.parametrize("name", WORKLOADS)
def test_written_chakra_has_the_types_that_its_feeder_reads_and_only_what_astra_sim_simulates(name):
    # From et_feeder_node.cpp of mlcommons/chakra, and Workload.cc of astra-sim.
    types = dict.fromkeys(("comm_src", "comm_dst", "comm_tag"), "int32_val")
    types |= {"comm_type": "int64_val", "comm_size": "int64_val", "pg_name": "string_val", "is_cpu_op": "bool_val"}
    nodes = [node for node in written_chakra(source(name)) if "comm_size" in node]
    assert nodes
    for node in nodes:
        assert all(node[key][0] == types[key] for key in types if key in node)
        assert node["comm_size"][1] > 0
        assert "comm_type" not in node or node["comm_type"][1] in (0, 2, 6, 7)


def test_tags_too_large_for_chakra_stay_apart():
    sends = "".join(f"send 8b to 1 tag {tag}\n" for tag in (7, 500_000_007, 2**32 - 2))
    nodes = written_chakra(read_trace(saved(f"num_ranks 2\nrank 0 {{\n{sends}}}\n")))
    assert [node["comm_tag"][1] for node in nodes if node] == [0, 1, 2]


ZERO_3 = {"kind": "training", "model": MODEL | {"experts": None}, "parallel": {"zero": 3}, "global_batch": 16}


@pytest.mark.parametrize("bandwidth", ["25Gb/s", "400Gb/s", "100Tb/s"])
def test_vef_keeps_overlap_at_any_bandwidth(bandwidth):
    write_trace(program_of(str(write_yaml(Path("step.yaml"), ZERO_3)), 8, None), Path("step.vef"))
    original, copy = (
        run_one(switch(8, bandwidth=bandwidth), work, engine="flow")["completion_time_s"]
        for work in (ZERO_3, {"kind": "trace", "path": "step.vef"})
    )
    assert copy == pytest.approx(original, rel=1e-4)


def test_vef_records_grow_with_the_ranks_and_not_with_their_square():
    for ranks in (8, 32):
        step = write_yaml(Path("step.yaml"), ZERO_3 | {"global_batch": ranks})
        write_trace(program_of(str(step), ranks, None), Path(f"{ranks}.vef"))
    few, many = (len(Path(f"{ranks}.vef").read_text().splitlines()) - 2 for ranks in (8, 32))
    assert many == 4 * few


@pytest.mark.parametrize("layout", [{"zero": 3}, {"zero": 3, "sequence": False}, {"zero": 0}, {"zero": 1}])
def test_data_and_tensor_groups_are_told_apart_without_their_names(layout):
    step = ZERO_3 | {"parallel": layout | {"tensor": 2}, "bucket_size": "1MiB", "global_batch": 4}
    write_trace(program_of(str(write_yaml(Path("step.yaml"), step)), 8, None), Path("anonymous"))
    found = analyse(read_trace(Path("anonymous").resolve()))["groups"]
    assert {(each["role"], each["size"]) for each in found} == {("tensor", 2), ("data", 4)}


def test_a_comparison_says_where_patterns_are_alike():
    found = compare({name: analyse(source(name)) for name in ("all_gather", "all_reduce")})
    assert found["patterns"]["all_reduce"]["sent_bytes"] == pytest.approx(2 * 5 / 6 * 6_000_007)
    assert found["patterns"]["all_gather"]["operation_share.all_gather"] == 1
    assert {"typical_bytes", "role_share.data"} <= set(found["alike"])
    assert "operation_share.all_gather" not in found["alike"]


def traffic_model(phases, ranks=4):
    content = {"format": "netsim traffic model", "format_version": 3, "stages": [phases]}
    return program_of(str(write_yaml(Path("model.yaml"), content)), ranks, None)


def buckets(first_ms):
    """Compute, then four buckets beside 1 ms each, and 1 ms more."""
    bucket = {"compute": "1ms", "size": "16MiB", "op": "all_reduce"}
    last = [{"compute": "1ms", "wait": [0, 1, 2, 3]}, {"compute": "1ms"}]
    return [bucket | {"compute": f"{first_ms}ms"}, *(dict(bucket) for _ in range(3)), *last]


def read_back(program, writer):
    write_trace(program, Path("copy"), writer)
    return read_trace(Path("copy").resolve())


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(("first_ms", "steps"), [(100, 1), (0, 1), (100, 3)])
def test_overlapped_buckets_keep_their_compute_and_their_steps(writer, first_ms, steps):
    step = [each | {"wait": [-4, -3, -2, -1]} if "wait" in each else each for each in buckets(first_ms)]
    program = replace(traffic_model([{"repeat": steps, "phases": step}]), steps=0)
    found = analyse(read_back(program, writer))
    assert found["compute"]["time_s"] == pytest.approx(4 * steps * (first_ms + 5) * 1e-3)
    assert found["timing"]["steps"] == steps


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("step", [WORKLOADS["training"], ZERO_3], ids=["pipeline", "two micro-batches"])
def test_a_training_step_keeps_its_compute_and_is_one_step(writer, step):
    program = program_of(str(write_yaml(Path("step.yaml"), step)), 8, None)
    found = analyse(read_back(program, writer))
    assert found["compute"]["time_s"] == pytest.approx(analyse(program)["compute"]["time_s"], rel=1e-4)
    assert found["timing"]["steps"] == 1


@pytest.mark.parametrize("writer", ["goal", "chakra"])
def test_steps_and_the_hosts_work_are_kept_where_a_format_has_room_for_them(writer):
    program = replace(source("kineto"), steps=3)
    copy = read_back(program, writer)
    assert (copy.steps, analyse(copy)["compute"]) == (3, analyse(program)["compute"])


def test_the_rounds_of_one_collective_are_no_steps():
    program = replace(traffic_model([{"op": "all_reduce", "size": "4MB"}]), steps=0)
    assert analyse(read_back(program, "goal"))["timing"]["steps"] == 1


def test_vef_keeps_a_wait_for_a_send_on_any_network():
    program = read_trace(saved("num_ranks 2\nrank 0 {\ns: send 1000000b to 1\nc: calc 5000\nc requires s\n}\n"))
    assert analyse(read_back(program, "vef"))["compute"]["time_s"] == pytest.approx(5e-6)
    record = run_one(switch(2, bandwidth="8Gb/s"), {"kind": "trace", "path": "copy"}, engine="flow")
    assert record["completion_time_s"] == pytest.approx(1e-3 + 5e-6, rel=1e-3)


@pytest.mark.parametrize(
    ("module", "limit", "writers"),
    [
        (files, "MAX_FILE_BYTES", ["goal", "vef", "chakra"]),
        (expand, "MAX_OPERATIONS", ["goal", "vef", "chakra"]),
        (vef_writer, "MAX_OPERATIONS", ["vef"]),
        (vef_writer, "MAX_COLLECTIVE_BYTES", ["vef"]),
        (native, "MAX_OPERATIONS", ["netsim"]),
    ],
)
def test_a_trace_that_netsim_could_not_read_is_not_written(monkeypatch, module, limit, writers):
    program = traffic_model(buckets(1))
    monkeypatch.setattr(module, limit, 9)
    for writer in writers:
        with pytest.raises(InputError, match="past the limit of 9;"):
            write_trace(program, Path("copy"), writer)
        assert not Path("copy").exists()


def test_vef_counts_no_fewer_operations_than_its_reader_makes(monkeypatch):
    monkeypatch.setattr(vef_writer, "MAX_OPERATIONS", read_back(source("training"), "vef").operations - 1)
    with pytest.raises(InputError, match="when read back"):
        write_trace(source("training"), Path("again.vef"))


def test_the_size_that_carries_most_is_that_of_a_call():
    phases = [{"op": "all_reduce", "size": size} for size in (3_000_000, 3_000_000, 5_000_000)]
    assert compare({"": analyse(traffic_model(phases))})["patterns"][""]["typical_bytes"] == 3_000_000


def test_the_table_gives_every_amount_for_one_step():
    step = [{"compute": "2ms", "op": "all_reduce", "size": "1MB", "wait": [-1]}]
    runs = {f"{n}": analyse(replace(traffic_model([{"repeat": n, "phases": step}]), steps=n)) for n in (1, 5)}
    labels, one, five = (list(column.cells) for column in traffic_table(runs).columns)
    for label, expected in [("all_reduce", "1 (1 MB) a step"), ("compute for each rank", "2 ms a step")]:
        row = list(map(str, labels)).index(label)
        assert str(one[row]) == str(five[row]) == expected


def test_streams_that_compute_side_by_side_count_once_in_a_step():
    found = analyse(traffic_model([{"compute": "3ms", "after": []}, {"compute": "2ms", "after": [], "stream": 1}]))
    assert (found["compute"]["time_s"], found["timing"]["step_compute_s"]) == pytest.approx((4 * 5e-3, 3e-3))
