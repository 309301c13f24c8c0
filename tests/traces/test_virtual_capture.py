"""Captures of scripts for GPUs, with no GPU and few of their ranks."""

from pathlib import Path

import pytest
from helpers import cli, run_one, switch

from benchmarks.accuracy import capture as benchmark
from netsim.support.settings import parse
from netsim.traces.analysis.fitting import Sample, fit
from netsim.traces.analysis.traffic import analyse
from netsim.traces.analysis.traffic_model import TrafficModel
from netsim.traces.io import read_trace

pytestmark = pytest.mark.slow

pytest.importorskip("torch", reason="capture needs PyTorch, which is an extra")

WIDTH, TOKENS, LAYERS = 16384, 8192, 4
START = f"""
import os, torch, torch.distributed as dist
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
with torch.device("cuda"):
    layers = [torch.nn.Linear({WIDTH}, {WIDTH}, bias=False, dtype=torch.bfloat16) for _ in range({LAYERS})]
    model, x = torch.nn.Sequential(*layers), torch.randn({TOKENS}, {WIDTH}, dtype=torch.bfloat16, requires_grad=True)
def train(step=lambda: model(x).sum().backward()):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    while True:
        step()
        optimiser.step()
        optimiser.zero_grad()
"""
WEIGHTS = LAYERS * WIDTH**2 * 2


def capture(body, ranks, *options):
    Path("script.py").write_text(START + body)
    return cli("capture", "--virtual", "--ranks", ranks, *options, "-o", "trace", "script.py")


def program_of(body, ranks, *options):
    finished = capture(body, ranks, *options)
    assert finished.returncode == 0, finished.stderr
    return read_trace(Path("trace").resolve())


def replay(ranks, **topology):
    return run_one(switch(ranks, **topology), {"kind": "trace", "path": "trace"}, engine="flow")


def groups(program):
    return {(each["role"], each["size"], each["groups"]) for each in analyse(program)["groups"]}


def test_ddp_computes_at_the_gpus_rate_and_its_logging_is_fitted_as_occasional():
    body = """
model, count = torch.nn.parallel.DistributedDataParallel(model, device_ids=[0]), iter(range(1, 99))
def step():
    loss = model(x).sum()
    loss.backward()
    if next(count) % 5 == 0:
        dist.all_reduce(loss.detach())
        print(loss.item())
train(step)
"""
    program = program_of(body, 64, "--gpu", "a100")
    assert "read as 1.0" in program.notes[-1]
    assert "print(loss.item())" in program.notes[-1]
    record = replay(64)
    assert 0.6 < 6 * TOKENS * LAYERS * WIDTH**2 / 312e12 / record["compute_s"] < 0.9
    # Only the last layer's gradients are summed with no compute left to hide them.
    assert record["exposed_data_s"] == pytest.approx(2 * 63 / 64 * WEIGHTS / LAYERS / 50e9, rel=0.3)
    model = parse(TrafficModel, fit([Sample("ddp", program, 1)])).program(512, 1)
    assert groups(model) == {("data", 512, 1)}
    assert analyse(model)["collectives"]["all_reduce"]["bytes"] == 5 * WEIGHTS + 2


def test_fsdp_with_tensor_parallelism_overlaps_its_gathers_and_is_fitted_with_its_streams():
    body = """
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
mesh = dist.device_mesh.init_device_mesh("cuda", (16, 4), mesh_dim_names=("a", "b"))
parallelize_module(model, mesh["b"], {str(i): [ColwiseParallel, RowwiseParallel][i % 2]() for i in range(4)})
for layer in [*model, model]:
    fully_shard(layer, mesh=mesh["a"])
model = torch.compile(model)
train()
"""
    program = program_of(body, 64, "--steps", 4)
    assert groups(program) == {("data", 16, 4), ("tensor", 4, 16)}
    analysis = analyse(program)
    assert analysis["collectives"]["reduce_scatter"]["bytes"] == 2 * WEIGHTS
    assert analysis["collectives"]["all_gather"]["bytes"] == 2 * 2 * WEIGHTS
    assert analysis["timing"]["overlap"] > 0.2
    content = fit([Sample("fsdp", program, 1)])
    assert abs(content["fitted_to"][0]["time_error"]) < 0.01
    assert groups(parse(TrafficModel, content).program(256, 1)) == {("data", 64, 4), ("tensor", 4, 64)}


def test_the_first_fsdp():
    program = program_of("model = dist.fsdp.FullyShardedDataParallel(model, device_id=0)\ntrain()", 16, "--steps", 4)
    assert analyse(program)["collectives"]["reduce_scatter"]["bytes"] == 2 * WEIGHTS


def test_a_pipeline_runs_one_rank_of_each_stage():
    body = """
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
line = dist.device_mesh.init_device_mesh("cuda", (2, 8), mesh_dim_names=("pp", "dp"))["pp"]
stage = line.get_local_rank()
own = PipelineStage(model, stage, 2, torch.device("cuda"), group=line.get_group())
schedule = ScheduleGPipe(own, 2, loss_fn=lambda output, _: output.sum())
train(lambda: schedule.step(target=x) if stage else schedule.step(x.detach()))
"""
    program = program_of(body, 16, "--steps", 4)
    assert program.script_of_rank.tolist() == [0] * 8 + [1] * 8
    assert analyse(program)["messages"]["bytes"] == 2 * 8 * 2 * TOKENS * WIDTH * 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("model(x)[model(x) > 0]", "script.py, line 14 (`model(x)[model(x) > 0]`): the shape of the result"),
        ("dist.barrier()\nimport time; time.sleep(600)", "rank 0 is at script.py, line 15"),
        ("model(x)", "never communicated"),
    ],
    ids=["needs values", "hangs", "is silent"],
)
def test_a_script_that_cannot_be_captured_is_told_its_line(body, message):
    finished = capture(body, 1, "--timeout", 3 if "sleep" in body else 60)
    assert (finished.returncode, message in finished.stderr) == (1, True), finished.stderr
    assert not Path("trace").exists()


@pytest.mark.parametrize("name", ["moe", "dlrm"])
def test_virtual_and_real_capture_give_the_same_calls(name):
    assert benchmark.differing_ranks(name) == []


def test_a_script_sees_its_gpu_and_is_told_what_was_assumed():
    body = """
import pickle, threading
assert torch.device("cuda").type == x.device.type == "cuda" and x.type(torch.cuda.FloatTensor).is_cuda
assert pickle.loads(pickle.dumps(torch.ones(2))).sum() == 2
with torch.autocast(x.device.type, torch.bfloat16):
    assert model(x).softmax(-1).dtype == torch.float32
torch.nn.SyncBatchNorm(8)(torch.ones(4, 8, device=x.device)).sum().backward()
counts = [torch.tensor(0) for _ in range(128)]
dist.all_gather(counts, torch.tensor(dist.get_rank()))
sum(counts).item()
(other := threading.Thread(target=dist.barrier)).start(), other.join()
dist.all_reduce(torch.ones(10 + 1000 * dist.get_rank()))
"""
    program = program_of(body, 128)
    assert program.script(0).calls(0)["bytes"].tolist() == [128 * 17 * 4, 16 * 4, 128 * 8, 40]
    for note in ("other threads", "`sum(counts).item()`", "stands for rank 127"):
        assert note in " ".join(program.notes)


def test_ranks_that_are_stopped_at_different_steps_are_one_role():
    body = """
from netsim.traces.capture.virtual.process import _ENOUGH_OPERATORS
model = torch.nn.parallel.DistributedDataParallel(model)
if dist.get_rank() == 0:  # evaluates first, for so long that it is stopped after the fewest steps
    model.module(x)
    for _ in range(_ENOUGH_OPERATORS):
        x.detach()
train()
"""
    program = program_of(body, 16)
    assert (len(program.scripts), program.steps, "differ" in " ".join(program.notes)) == (1, 2, False)
    assert analyse(program)["collectives"]["all_reduce"]["bytes"] == 2 * WEIGHTS


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("assert dist.get_rank() < 0", "(`assert dist.get_rank() < 0`)"),
        ("os.kill(os.getpid(), 9)", "killed by SIGKILL"),
        ("import time; time.sleep(600)", "got no further"),
    ],
    ids=["fails", "is killed", "hangs"],
)
def test_finished_steps_are_kept_and_a_later_failure_is_told(ending, message):
    body = """
optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(5):
    dist.all_reduce(x.detach())
    x.sum().item()
    optimiser.step()
dist.barrier()
"""
    finished = capture(body + ending, 4, "--timeout", 5 if "sleep" in ending else 60)
    assert (finished.returncode, message in finished.stderr) == (0, True), finished.stderr
    program = read_trace(Path("trace").resolve())
    assert program.script(0).calls(0)["bytes"].tolist() == [TOKENS * WIDTH * 2] * 3
    for note in ("failed after step 5", "read as 1.0"):
        assert note in " ".join(program.notes)


def test_ranks_that_would_wait_for_each_other_leave_nothing():
    finished = capture("dist.recv(x, 1 - dist.get_rank())\ndist.send(x, 1 - dist.get_rank())", 2)
    assert (finished.returncode, "would hang" in finished.stderr, Path("trace").exists()) == (1, True, False)
