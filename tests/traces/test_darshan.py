import json
import random
from pathlib import Path

import pytest
from helpers import ROOT, cli, run_one, sample, switch

from netsim import InputError
from netsim.experiment.studies.sources import analysis_of
from netsim.traces.analysis.file_access import analyse_jobs
from netsim.traces.formats.darshan import logs
from netsim.traces.formats.darshan.accesses import accesses_of

pytest.importorskip("darshan", reason="Darshan logs need PyDarshan, which is an extra")

# Processes, bytes read and written, reads and writes, as published with the logs.
TOTALS = {
    "../dlio": (24, 129_953_991_223, 523_946_754, 35_762, 168),
    "nonmpi": (1, 119_840_385, 120_500_998, 7822, 9830),
    "treddy": (32, 2_147_483_648, 2_147_486_208, 128, 192),
    "runtime": (32, 0, 32, 0, 32),
    "e3sm": (512, 25_722_216, 304_663_273_048, 314_219, 306_777),
    "imbalanced": (496, 53_791_619_826, 52_938_480_076, 67_861, 50_832),
    "snyder": (16, 16_777_216, 16_777_216, 64, 64),
    "shane": (4, 4_202_504, 4_195_800, 36, 23),
    "mpi-io-test-x86_64-3.0": (4, 67_108_864, 67_108_864, 4, 4),
    "mpi-io-test-x86_64-3.5": (4, 67_108_864, 67_108_864, 4, 4),
    "empty": (4, 0, 0, 0, 0),
}


def log(name):
    return str(next(sample("darshan/classic").glob(f"{name}*")))


def replay(path, **storage):
    topology = switch(512, storage={"disk": "nvme", "placement": "separate", **storage})
    return run_one(topology, {"kind": "trace", "path": path}, engine="flow")


@pytest.mark.slow
@pytest.mark.parametrize("name", TOTALS)
def test_a_log_gives_its_published_totals_and_its_replay_moves_those_bytes(name):
    analysis = analysis_of(log(name), None, None)
    io, notes = analysis["io"], " ".join(analysis["notes"])
    assert (analysis["ranks"], io["bytes_read"], io["bytes_written"], io["reads"], io["writes"]) == TOTALS[name]
    assert (sum(io["read_bytes_over_time"]), sum(io["written_bytes_over_time"])) == TOTALS[name][1:3]
    assert sum(each["reads"] + each["writes"] for each in io["sizes"]) == sum(TOTALS[name][3:])
    assert ("partial" in notes, "empty" in notes) == (name == "imbalanced", name == "empty")
    if sum(TOTALS[name][1:3]) > 10**10:
        return  # benchmarks/stress/darshan_replay.py replays these too
    record = replay(log(name), servers=3, stripe_count=2)
    assert (record["storage_read_bytes"], record["storage_written_bytes"]) == TOTALS[name][1:3]
    assert record["bytes_delivered"] == sum(TOTALS[name][1:3])
    is_inferred = any("inferred" in warning for warning in record["warnings"])
    assert is_inferred == (name not in ("nonmpi", "treddy", "runtime", "empty"))


def test_a_folder_of_jobs_is_clustered_and_drawn():
    finished = cli("analyze", sample("darshan/classic"), log("snyder"), "--json", "-o", "figures")
    folder = json.loads(finished.stdout)["traces"][str(sample("darshan/classic"))]
    cluster_of = {job: each["behaviour"] for each in folder["clusters"] for job in each["jobs"]}
    # The same benchmark, nine years apart, is alike; a job that only writes, or does nothing, is not like it.
    assert cluster_of[2112] == cluster_of[3171794] != cluster_of[586491]
    assert (cluster_of[395998], len(cluster_of)) == ("moves no data", 10)
    assert len(list(Path("figures").glob("*.png"))) == 2
    with pytest.raises(InputError, match="10 jobs"):
        replay(str(sample("darshan/classic")))


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_log_gives_a_message_or_the_right_totals(seed):
    content, draws = bytearray(Path(log("snyder")).read_bytes()), random.Random(seed)
    at = draws.randrange(len(content) if seed % 2 else 200)
    Path("bad.darshan").write_bytes(content[:at] + (draws.randbytes(40) + content[at + 40 :]) * (seed > 1))
    try:
        assert analysis_of("bad.darshan", None, None)["io"]["bytes_read"] == 16_777_216
    except InputError as error:
        assert "bad.darshan: is damaged" in str(error)


def test_a_file_that_is_no_log_is_refused():
    Path("notes.darshan").write_text("not a log")
    finished = cli("analyze", "notes.darshan")
    assert (finished.returncode, "is no Darshan log" in finished.stderr) == (2, True)


def job_of(layers, processes=2, **more):
    job = {"nprocs": processes, "run_time": 10.0, "start_time_sec": 0, "start_time_nsec": 0}
    content = {"job": job, "modules": list(layers), "layers": layers, "partial": [], "segments": [], "heatmaps": []}
    return logs._merged(7, [content | more])


def test_without_posix_records_the_lowest_layer_stands_for_them_and_layers_are_not_added():
    shared = {"id": 1, "rank": -1, "BYTES_WRITTEN": 1001, "COLL_WRITES": 3, "F_WRITE_END_TIMESTAMP": 2.0}
    analysis = analyse_jobs([job_of({"MPI-IO": [shared], "H5D": [shared], "STDIO": [shared]})])
    assert (analysis["io"]["bytes_written"], analysis["io"]["writes"], analysis["io"]["shared_files"]) == (1001, 3, 1)
    assert "no POSIX records, so its MPI-IO" in analysis["notes"][0]


def test_a_heatmap_says_which_rank_wrote_a_shared_file_and_when():
    shared = {"id": 1, "rank": -1, "BYTES_WRITTEN": 4000, "WRITES": 40, "F_WRITE_END_TIMESTAMP": 3.5}
    bins = [[0, 0, 0, 0], [1000, 0, 0, 3000]]
    heatmaps = [{"layer": "POSIX", "rank": rank, "width": 1.0, "read": [], "write": bins[rank]} for rank in range(2)]
    accesses, _ = accesses_of(job_of({"POSIX": [shared]}, heatmaps=heatmaps))
    assert accesses[["process", "bytes", "calls", "start"]].tolist() == [(1, 1000, 10, 0.0), (1, 3000, 30, 3.0)]


def test_a_replay_that_hardly_waits_for_storage_blames_no_stage():
    path = log("treddy")
    recorded = replay(path)
    assert (recorded["stall_s"] < 0.02 * recorded["completion_time_s"], recorded["limiting_stage"]) == (True, "none")


def test_a_job_whose_posix_layer_is_idle_is_counted_and_replayed_by_its_dfs_records():
    path = str(ROOT / "tests/fixtures/dfs-only.darshan")
    io = analysis_of(path, None, None)["io"]
    assert (io["layer"], io["bytes_written"], io["writes"]) == ("DFS", 4 * 2**20, 4)
    assert replay(path)["storage_written_bytes"] == 4 * 2**20


def io_of(**counters_by_layer):
    layers = {
        layer.replace("MPIIO", "MPI-IO"): [{"id": number, "rank": 0, **record}]
        for number, (layer, record) in enumerate(counters_by_layer.items())
    }
    analysis = analyse_jobs([job_of(layers)])
    return analysis["io"] | {"notes": " ".join(analysis["notes"])}


def test_posix_and_dfs_see_different_bytes_which_are_added():
    written = {"BYTES_WRITTEN": 5000, "WRITES": 2}
    io = io_of(POSIX={"BYTES_WRITTEN": 70, "WRITES": 1}, DFS=written, H5D=written)
    assert (io["bytes_written"], io["writes"], sum(io["written_bytes_over_time"])) == (5070, 3, 5070)


def test_an_idle_posix_layer_keeps_its_metadata_calls_beside_the_bytes_of_stdio():
    io = io_of(POSIX={"OPENS": 900}, STDIO={"OPENS": 1, "BYTES_WRITTEN": 70, "WRITES": 1})
    assert (io["bytes_written"], io["metadata_operations"]) == (70, 901)


def test_bytes_that_the_totals_leave_out_are_named():
    io = io_of(POSIX={"BYTES_READ": 70, "READS": 1}, MPIIO={"BYTES_READ": 5000, "COLL_READS": 1})
    assert "MPI-IO records hold 5,000 B, but only the 70 B" in io["notes"]
    assert "DAOS records are not read" in job_of({}, modules=["DAOS"]).notes[0]


def test_non_blocking_reads_are_counted_once():
    assert io_of(DFS={"BYTES_READ": 70, "READS": 4, "READXS": 3, "NB_READS": 5})["reads"] == 7
    assert io_of(MPIIO={"BYTES_READ": 70, "INDEP_READS": 4, "NB_READS": 5})["reads"] == 9


@pytest.mark.parametrize(
    ("layer", "record", "operations"),
    [
        ("POSIX", {"OPENS": 10, "FILENOS": 3, "DUPS": 2, "STATS": 1}, 6),
        ("POSIX", {"OPENS": 10, "FILENOS": -1, "DUPS": -1}, 10),
        ("STDIO", {"OPENS": 10, "FDOPENS": 3}, 7),
        ("DFS", {"OPENS": 10, "DUPS": 2, "GLOBAL_OPENS": 5, "LOOKUPS": 3, "REMOVES": 1}, 14),
    ],
)
def test_a_new_handle_to_an_open_file_is_no_metadata_operation(layer, record, operations):
    assert io_of(**{layer: record})["metadata_operations"] == operations


def test_a_published_logs_filenos_are_no_metadata_operations():
    assert analysis_of(log("imbalanced"), None, None)["io"]["metadata_operations"] == 3019
