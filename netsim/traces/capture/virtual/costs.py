"""The time that an operator takes on a GPU, from its shapes, in picoseconds."""

from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from netsim.topology.hardware.gpu import Gpu
from netsim.traces.capture.calls import tensors_in

# The rate of a product on 32-bit values, against 16-bit ones: with TF32, and without tensor cores.
_TF32_SPEED, _FP32_SPEED = 1 / 2, 1 / 16
_FIRST_FACTORS = {"mm": 0, "bmm": 0, "_scaled_mm": 0, "_grouped_mm": 0, "addmm": 1, "addmm_": 1, "baddbmm": 1}
_ATTENTION = {  # the place of the queries among the arguments, and the work in forward passes
    f"_scaled_dot_product_flash_attention{device}{direction}": figures
    for device in ("", "_for_cpu")
    for direction, figures in (("", (0, 1)), ("_backward", (1, 2.5)))
}
_RECURRENT = {"mkldnn_rnn_layer": 1, "mkldnn_rnn_layer_backward": 2}  # a whole layer of an LSTM, in forward passes
_LOOKUPS = ("embedding", "_embedding_bag", "index", "index_select", "gather", "nll_loss_forward")  # read what they give
_ONLY_WRITE = ("copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "_foreach_copy_", "_foreach_zero_")


def bytes_of(tensor: torch.Tensor) -> int:
    """Return the bytes that a kernel reads or writes for a tensor. One that is broadcast is read once."""
    if tensor.is_sparse:
        return tensor._values().nbytes
    return min(tensor.numel() * tensor.element_size(), tensor.untyped_storage().nbytes())


def arithmetic_time(gpu: Gpu, operator: Any, arguments: tuple, keywords: dict[str, Any], result: Any) -> float | None:
    """Return the time of a product, a convolution or attention, and None for an operator that only moves data."""
    name = operator._opname
    if not (
        name in _RECURRENT or name in _FIRST_FACTORS or name in _ATTENTION or operator.overloadpacket in flop_registry
    ):
        return None
    moved = sum(map(bytes_of, tensors_in([arguments, result])))
    if name in _FIRST_FACTORS:
        first, second = arguments[_FIRST_FACTORS[name] :][:2]
        # A grouped product of two matrices cuts their inner dimension into a piece for each result.
        inner = first.shape[-1] / (len(result) if result.dim() > max(first.dim(), second.dim()) else 1)
        return gpu.product_time(result.numel(), inner, moved, _speed(gpu, first.dtype, _allows_tf32()))
    if name in _ATTENTION:
        place, passes = _ATTENTION[name]
        query, key, value = arguments[place : place + 3]
        named = dict(zip((each.name for each in operator._schema.arguments), arguments, strict=False)) | keywords
        flops = 2 * query.shape[:-1].numel() * key.shape[-2] * (query.shape[-1] + value.shape[-1])
        flops *= passes / (2 if named.get("is_causal") else 1) / _speed(gpu, query.dtype, allows_tf32=True)
        return max(gpu.arithmetic_time(flops / gpu.attention_efficiency), gpu.memory_time(moved))
    if name in _RECURRENT:
        flops = 2 * _RECURRENT[name] * arguments[0].shape[:-1].numel() * (arguments[1].numel() + arguments[2].numel())
    else:
        flops = flop_registry[operator.overloadpacket](*arguments, **keywords, out_val=result)
    speed = _speed(gpu, arguments[0].dtype, torch.backends.cudnn.allow_tf32)
    return max(gpu.arithmetic_time(flops / speed), gpu.memory_time(moved))


def _allows_tf32() -> bool:
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


def _speed(gpu: Gpu, dtype: torch.dtype, allows_tf32: bool) -> float:
    if dtype.itemsize == 1:
        return (gpu.fp8_teraflops or gpu.teraflops) / gpu.teraflops
    return 1 if dtype.itemsize == 2 else _TF32_SPEED if allows_tf32 else _FP32_SPEED


class Traffic:
    """This times the operators that only move data. Once it `fuses`, a run of them is one kernel, as if compiled."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.fuses = gpu, False
        self._in_kernel: set[int] = set()  # the storages that the open kernel has read or written
        self._last_written = 0

    def end_kernel(self) -> None:
        """Note that what comes next cannot be fused with what came before."""
        self._in_kernel.clear()
        self._last_written = 0

    def time(self, name: str, read: list[torch.Tensor], written: list[torch.Tensor]) -> float:
        """Return the time that an operator adds. A fused kernel reads each input once, and writes its last result."""
        size = sum(map(bytes_of, written))
        if name in _LOOKUPS or name in _ONLY_WRITE:
            return self.gpu.memory_time(size + min(size, sum(map(bytes_of, read[name in _ONLY_WRITE :]))))
        if name.endswith("_like") or name.startswith("new_"):
            return self.gpu.memory_time(size)
        if not self.fuses or name.startswith(("_foreach", "_fused")):
            return self.gpu.memory_time(size + sum(map(bytes_of, read)))
        storages = {each.untyped_storage()._cdata: bytes_of(each) for each in read if not each.is_sparse}
        if self._in_kernel.isdisjoint(storages):
            self.end_kernel()
        added = (
            size - self._last_written + sum(own for storage, own in storages.items() if storage not in self._in_kernel)
        )
        kernels, self._last_written = int(not self._in_kernel), size
        self._in_kernel.update(storages, (each.untyped_storage()._cdata for each in written if not each.is_sparse))
        return self.gpu.memory_time(max(added, 0), kernels)
