"""Makes PyTorch's distributed parts, its compiler and its checkpoints work with virtual ranks."""

import importlib.util
import io
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial, wraps
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint
import torch.distributed.fsdp
import torch.distributed.tensor
import torch.nn.attention.flex_attention
from torch.distributed import distributed_c10d
from torch.testing._internal.distributed.fake_pg import FakeStore

from netsim.support.errors import InputError
from netsim.topology.hardware.gpu import Gpu
from netsim.traces.capture.calls import OPERATORS, tensors_in
from netsim.traces.capture.virtual.assumptions import Assumptions
from netsim.traces.capture.virtual.costs import Traffic, bytes_of
from netsim.traces.capture.virtual.cuda import constant, outside_torch, with_cpu_for
from netsim.traces.capture.virtual.devices import CPU, attention
from netsim.traces.capture.virtual.timeline import Timeline


def _replace(original: Any, stand_in: Any) -> None:
    """Replace a function in every module of PyTorch that has imported it."""
    function, stand_in = original.__name__, wraps(original)(stand_in)
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "torch" and vars(module).get(function) is original:
            setattr(module, function, stand_in)


def install_groups(on_start: Callable[[], None]) -> None:
    """Give every process group PyTorch's fake backend, which needs no other rank."""
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    start, new_group = dist.init_process_group, distributed_c10d._new_group_with_tag

    def start_fake(
        backend: Any = None, init_method: Any = None, timeout: Any = None, world_size: int = -1, *_: Any, **__: Any
    ) -> None:
        if world_size not in (-1, None, ranks):
            raise InputError(f"the script asks for {world_size} ranks, and not {ranks}; give --ranks {world_size}")
        start("fake", store=FakeStore(), rank=rank, world_size=ranks)
        on_start()

    def new_fake_group(members: Any = None, timeout: Any = None, *_: Any, **more: Any) -> Any:
        kept = {key: more[key] for key in ("use_local_synchronization", "group_desc", "sort_ranks") if key in more}
        return new_group(members, **kept)

    def run_own_rank(fn: Callable[..., Any], args: tuple = (), nprocs: int = 1, *_: Any, **__: Any) -> None:
        fn(rank % nprocs, *args)

    _replace(start, start_fake)
    _replace(new_group, new_fake_group)
    _replace(torch.multiprocessing.start_processes, run_own_rank)
    _replace(dist.monitored_barrier, lambda group=None, *_, **__: dist.barrier(group))
    barrier = dist.barrier
    _replace(barrier, lambda group=None, async_op=False, *_, **__: barrier(group, async_op))
    outside_torch(dist, "is_nccl_available", True)
    outside_torch(dist, "get_backend", dist.Backend.NCCL)
    _install_parallelism()


def _install_parallelism() -> None:
    mesh, ddp = dist.device_mesh.DeviceMesh, torch.nn.parallel.DistributedDataParallel
    with_cpu_for(mesh, "__init__", 1, "device_type")
    wrap = ddp.__init__

    @wraps(wrap)
    def wrap_on_cpu(
        own: Any, module: Any, device_ids: Any = None, output_device: Any = None, *rest: Any, **more: Any
    ) -> None:
        wrap(own, module, None, None, *rest, **more)

    ddp.__init__ = wrap_on_cpu
    ddp._passing_sync_batchnorm_handle = ddp._check_comm_hook = constant(None)
    torch.nn.SyncBatchNorm.forward = _batch_norm_in_step
    # The first FSDP refuses a CPU unless it is asked for.
    handle = torch.distributed.fsdp._init_utils._init_device_handle
    _replace(handle, lambda state, module, ignored, _: handle(state, module, ignored, CPU))
    # DTensor gathers in place of an all-to-all on a CPU, except in this mode.
    torch.distributed.tensor._collective_utils.local_tensor_mode = constant(True)


def _batch_norm_in_step(own: Any, batch: torch.Tensor) -> torch.Tensor:
    """Stand in for SyncBatchNorm, whose kernels are for GPUs: ranks gather statistics, and sum their gradients."""
    result, group, width = (
        torch.nn.modules.batchnorm._BatchNorm.forward(own, batch),
        own.process_group,
        own.num_features,
    )
    if own.training and dist.is_initialized():
        statistics = torch.zeros(2 * width + 1)
        dist.all_gather([statistics] * dist.get_world_size(group), statistics, group)
        if result.requires_grad:
            result.register_hook(lambda _: dist.all_reduce(torch.zeros(2 * width), group=group))
    return result


def notice_other_threads(assumptions: Assumptions) -> torch.library.Library:
    """Note the calls that reach a backend, which only those of other threads do, while the result is kept."""

    def pass_on(name: str, keys: Any, *arguments: Any, **keywords: Any) -> Any:
        assumptions.note("calls that other threads make are left out")
        operator = getattr(torch.ops.c10d, name).default
        return operator.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), *arguments, **keywords)

    library = torch.library.Library("c10d", "IMPL")
    for name in OPERATORS:
        library.impl(name, partial(pass_on, name), "BackendSelect", with_keyset=True)
    return library


def install_optimisers() -> None:
    """Update all weights with a few kernels, as on a GPU, unless DTensors and plain tensors are mixed."""

    def as_on_a_gpu(parameters: list[torch.Tensor], differentiable: bool, use_fused: bool = False) -> tuple[bool, bool]:
        return False, not differentiable and len(set(map(type, parameters))) == 1

    _replace(sys.modules["torch.optim.optimizer"]._default_to_fused_or_foreach, as_on_a_gpu)


def install_compiler(traffic: Traffic, assumptions: Assumptions) -> None:
    """Run compiled code as it is written, and time it as if its small operators were fused."""

    def compile_nothing(model: Any = None, **options: Any) -> Any:
        if model is None:
            return lambda later: compile_nothing(later, **options)
        is_model = isinstance(model, torch.nn.Module) or isinstance(getattr(model, "__self__", None), torch.nn.Module)
        if is_model and not options.get("disable"):
            traffic.fuses = True
            assumptions.note("`torch.compile` is taken to fuse each run of small operators, and to move no collective")
        return (
            torch._dynamo.OptimizedModule(model, torch._dynamo.disable())
            if isinstance(model, torch.nn.Module)
            else model
        )

    def flex_attention(query: Any, key: Any, value: Any, *_: Any, enable_gqa: bool = False, **more: Any) -> Any:
        assumptions.note("`flex_attention` is timed as causal attention, whatever its mask")
        result = attention(query, key, value, is_causal=True, enable_gqa=enable_gqa)
        return (result, result[..., 0].float()) if more.get("return_lse") else result

    torch.compiler.set_stance("force_eager")
    _replace(torch.compile, compile_nothing)
    _replace(torch.nn.attention.flex_attention.flex_attention, flex_attention)


def install_triton(gpu: Gpu, timeline: Timeline, assumptions: Assumptions) -> None:
    """Skip the kernels that a script writes in Triton, of which nothing is known but their arguments."""

    def launch(*arguments: Any, **keywords: Any) -> None:
        assumptions.note("Triton kernels are not run, and take the time of reading their arguments once")
        timeline.compute(gpu.memory_time(sum(map(bytes_of, tensors_in([arguments, list(keywords.values())])))))

    if importlib.util.find_spec("triton"):
        importlib.import_module("triton.runtime.jit").KernelInterface.__getitem__ = constant(launch)


def install_checkpoints(assumptions: Assumptions) -> None:
    """Save nothing, or weights without values would fill the disk, and could overwrite real ones."""

    def save_nothing(*_: Any, **__: Any) -> None:
        assumptions.note("checkpoints are not written, and their traffic is left out")

    def save_nothing_later(*_: Any, **__: Any) -> Future:
        done: Future = Future()
        save_nothing()
        done.set_result(None)
        return done

    def save_in_memory(obj: Any, f: Any, *rest: Any, **more: Any) -> None:
        (save if isinstance(f, io.BytesIO) else save_nothing)(obj, f, *rest, **more)  # as pickle does

    save = torch.save
    _replace(save, save_in_memory)
    _replace(torch.distributed.checkpoint.save, lambda *_, **__: save_nothing())
    _replace(torch.distributed.checkpoint.async_save, save_nothing_later)
    if importlib.util.find_spec("safetensors"):
        importlib.import_module("safetensors.torch").save_file = save_nothing  # type: ignore[attr-defined]
