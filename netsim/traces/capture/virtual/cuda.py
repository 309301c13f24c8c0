"""Stands in for `torch.cuda`. A script and its libraries are told of GPUs, and PyTorch itself is not."""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from types import SimpleNamespace
from typing import Any

import torch
import torch.cuda.nccl
import torch.utils._device

from netsim.topology.hardware.gpu import Gpu
from netsim.traces.capture.virtual.devices import on_cpu
from netsim.traces.capture.virtual.timeline import Event, Stream, Timeline

_DO_NOTHING = (
    "init",
    "empty_cache",
    "manual_seed",
    "manual_seed_all",
    "set_rng_state",
    "set_rng_state_all",
    "reset_peak_memory_stats",
    "reset_max_memory_allocated",
    "reset_accumulated_memory_stats",
    "set_per_process_memory_fraction",
    "ipc_collect",
    "set_device",
)
_NO_MEMORY = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved", "utilization")


def constant(value: Any) -> Callable[..., Any]:
    """Return a function that gives this value, whatever its arguments."""
    return lambda *_, **__: value


def outside_torch(owner: Any, name: str, answer: Any) -> None:
    """Make a function give this answer to every caller but PyTorch's own code."""
    original = getattr(owner, name)

    @wraps(original)
    def stand_in(*arguments: Any, **keywords: Any) -> Any:
        is_inside = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] == "torch"
        return original(*arguments, **keywords) if is_inside else answer

    setattr(owner, name, stand_in)


def with_cpu_for(owner: Any, name: str, place: int, keyword: str) -> None:
    """Make a function take "cpu" for a GPU, in the argument at this place or of this name."""
    original = getattr(owner, name)

    def mapped(device: Any) -> Any:
        return device if on_cpu(device) is device else "cpu"

    @wraps(original)
    def stand_in(*arguments: Any, **keywords: Any) -> Any:
        given = [mapped(each) if index == place else each for index, each in enumerate(arguments)]
        return original(*given, **{key: mapped(each) if key == keyword else each for key, each in keywords.items()})

    setattr(owner, name, stand_in)


class _Zeros(dict):
    def __missing__(self, _: str) -> int:
        return 0


def install(gpu: Gpu, name: str, timeline: Timeline) -> None:
    """Replace what needs a GPU, for the rest of the process."""
    _install_streams(timeline)
    _install_description(gpu, name)
    for function in _DO_NOTHING:
        setattr(torch.cuda, function, constant(None))
    for function in _NO_MEMORY:
        setattr(torch.cuda, function, constant(0))
    torch.cuda.memory_stats, torch.cuda.memory_summary = constant(_Zeros()), constant("")
    torch.cuda.get_rng_state = lambda *_, **__: torch.get_rng_state()
    torch.cuda.get_rng_state_all = lambda: [torch.get_rng_state()]
    torch.cuda.device = constant(nullcontext())
    torch.cuda.nvtx.range_push = torch.cuda.nvtx.range_pop = torch.cuda.nvtx.mark = constant(0)
    for name in ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Byte", "Bool"):
        setattr(torch.cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor"))
    with_cpu_for(torch.utils._device.DeviceContext, "__init__", 1, "device")
    _install_precisions()


def _install_streams(timeline: Timeline) -> None:
    """FSDP takes its streams from the module of its device's type, which is now `torch.cpu`."""

    def synchronize(*_: Any, **__: Any) -> None:
        for stream in timeline.streams:
            stream.synchronize()

    for module in (torch.cuda, torch.cpu, torch.accelerator):
        module.Stream, module.Event, module.synchronize = Stream, Event, synchronize
        module.current_stream, module.default_stream = lambda *_, **__: timeline.current, constant(timeline.default)
        module.stream = module.StreamContext = lambda stream: stream or nullcontext()
        module.set_stream = lambda stream: setattr(timeline, "current", stream)


def _install_description(gpu: Gpu, name: str) -> None:
    count, index = int(os.environ["LOCAL_WORLD_SIZE"]), int(os.environ["LOCAL_RANK"])
    capability = (9, 0) if gpu.fp8_teraflops else (8, 0)
    properties = SimpleNamespace(
        name=f"NVIDIA {name.upper()}",
        total_memory=gpu.memory,
        major=capability[0],
        minor=0,
        multi_processor_count=gpu.multiprocessors,
    )
    for module in (torch.cuda, torch.accelerator):
        outside_torch(module, "is_available", True)
        outside_torch(module, "device_count", count)
    outside_torch(torch.accelerator, "current_accelerator", torch.device("cuda"))
    outside_torch(torch.accelerator, "current_device_index", index)
    torch.accelerator.set_device_index = torch.accelerator.set_device_idx = constant(None)
    torch.cuda.current_device, torch.cuda.mem_get_info = constant(index), constant((gpu.memory, gpu.memory))
    torch.cuda.get_device_properties, torch.cuda.get_device_name = constant(properties), constant(properties.name)
    torch.cuda.get_device_capability = constant(capability)
    torch.version.cuda, torch.cuda.nccl.version = "12.8", constant((2, 27, 0))
    torch.cuda.is_bf16_supported = torch.cuda.is_tf32_supported = constant(True)


def _install_precisions() -> None:
    torch.set_autocast_dtype("cpu", torch.float16)  # the default on a GPU
    with_cpu_for(torch.amp.autocast, "__init__", 1, "device_type")
    for function in ("is_autocast_enabled", "get_autocast_dtype"):
        with_cpu_for(torch, function, 0, "device_type")
    with_cpu_for(torch, "load", 1, "map_location")
    scaler, generator = torch.amp.GradScaler.__init__, torch.Generator
    torch.amp.GradScaler.__init__ = lambda own, device="cuda", *rest, **more: scaler(own, "cpu", *rest, **more)

    class AnyGenerator(type):
        def __call__(cls, *_: Any, **__: Any) -> Any:
            return generator()

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, generator)

    torch.Generator = AnyGenerator("Generator", (), {})
