"""A GPU, and the time of a kernel on it. Times are in picoseconds."""

from typing import Annotated

from pydantic import Field

from netsim.support.arithmetic import ceil_div
from netsim.support.settings import Count, Rate, Settings, Size, Time, used_only
from netsim.support.units import PS_PER_S, TIME
from netsim.topology.hardware.links import Efficiency

_TILE = 256 * 128  # the output elements of a matrix product that one multiprocessor computes at a time


class Gpu(Settings):
    """A GPU's peak rates and efficiencies, from which kernel times are estimated."""

    teraflops: Annotated[float, Field(gt=0)]  # dense, 16-bit
    fp8_teraflops: Annotated[float, Field(gt=0)] | None = used_only(None, "with `precision: fp8`")
    fp4_teraflops: Annotated[float, Field(gt=0)] | None = used_only(None, "by serving, with `precision: fp4`")
    memory: Size
    memory_bandwidth: Annotated[Rate, Field(gt=0)]
    multiprocessors: Count = used_only(1, "by the matrix products of a model")
    matmul_efficiency: Efficiency = 0.8
    attention_efficiency: Efficiency = used_only(0.75, "by models with `flash_attention`")  # relative to matmul
    memory_efficiency: Efficiency = 0.8
    kernel_overhead: Time = used_only(TIME.parse("5us"), "by the kernels of a model in training, or of a stream")

    def memory_time(self, moved_bytes: float, kernels: int = 1) -> float:
        """Return the time of kernels that only move data."""
        rate = self.memory_bandwidth / 8 * self.memory_efficiency
        return moved_bytes / rate * PS_PER_S + kernels * self.kernel_overhead

    def arithmetic_time(self, flops: float) -> float:
        """Return the time of one kernel that is limited by its 16-bit arithmetic."""
        return flops / (self.teraflops * self.matmul_efficiency) + self.kernel_overhead

    def product_time(self, results: float, inner: float, moved_bytes: float, speed: float = 1) -> float:
        """Return a matrix product's time: the longer of its arithmetic and its memory traffic.

        Arithmetic runs at `speed` times the 16-bit rate. A last, partial wave of tiles takes as long as a full wave.
        """
        tiles = max(results / _TILE, 1)
        slots = ceil_div(round(tiles), self.multiprocessors) * self.multiprocessors
        # Libraries turn to smaller tiles, or split the inner dimension, before much of the GPU stands idle.
        waste = min(slots / tiles, 1.5)
        return max(self.arithmetic_time(2 * results * inner * waste / speed), self.memory_time(moved_bytes))
