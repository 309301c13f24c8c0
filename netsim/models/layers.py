"""A model as a list of layers. A layer says what one GPU computes and exchanges for one micro-batch."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from pydantic import Field, model_validator

from netsim.program.parallel import Parallel
from netsim.support.errors import InputError
from netsim.support.settings import Count, Settings, Time, one_of, used_only
from netsim.topology.hardware.gpu import Gpu

Precision = Annotated[str, one_of(["bf16", "fp8"])]
Width = Annotated[Count, Field(le=8)]  # the bytes of a value
FP8_BYTES = 1 + 4 / 128  # of a value, with a 32-bit scale for each 128


class Dispatch(Settings):
    """The settings of the exchange of tokens with experts."""

    precision: Precision = "bf16"  # of tokens sent to the experts; results return as activations
    by_node: bool = False  # as in DeepEP, a token crosses the network once for each node, and goes on over NVLink
    max_nodes: Count | None = None  # the most nodes that a token's experts may lie on; implies `by_node`
    overlap: bool = False  # one micro-batch's forward pass runs beside another's backward pass

    @property
    def goes_by_node(self) -> bool:
        """Whether a token is sent once to each node and GPU, and not once to each expert."""
        return self.by_node or self.max_nodes is not None

    def require_enough_experts(self, experts: int, chosen: int, nodes: int) -> None:
        """Raise InputError if `max_nodes` of an expert group's nodes hold fewer experts than a token visits."""
        if experts * (self.max_nodes or nodes) < chosen * nodes:
            raise InputError(
                f"dispatch.max_nodes: that many nodes hold fewer than a token's {chosen} experts; raise it"
            )


class Copies(NamedTuple):
    """The mean numbers of nodes and GPUs that hold a token's experts, counting the token's own node and GPU."""

    nodes: float
    gpus: float


def copies_of_a_token(experts: int, chosen: int, nodes: int, gpus: int, max_nodes: int | None) -> Copies:
    """Return the copies of a token that picks `chosen` experts uniformly from at most `max_nodes` nodes.

    `experts`, `nodes` and `gpus` are totals for the expert group.
    """
    open_nodes = min(max_nodes or nodes, nodes)
    open_experts = experts * open_nodes // nodes

    def holders_hit(holders: int) -> float:
        passed_over = math.comb(open_experts - open_experts // holders, chosen) / math.comb(open_experts, chosen)
        return holders * (1 - passed_over)

    return Copies(holders_hit(open_nodes), holders_hit(gpus * open_nodes // nodes))


def chances_of_a_copy(copies: float, loads: Sequence[float]) -> list[float]:
    """Return the chance that a token goes to each node or GPU, given their `loads` relative to an even share.

    Under even loads a token has `copies` copies. So many independent draws are taken as would give that number.
    """
    count = len(loads)
    if copies > count * (1 - 1e-12):
        return [1.0] * count
    draws = math.log1p(-copies / count) / math.log1p(-1 / count)
    return [1 - max(1 - load / count, 0) ** draws for load in loads]


Factor = Annotated[float, Field(ge=0.01, le=100)]
_BY_FLASH_ATTENTION = "by models with `flash_attention`"


class Software(Settings):
    """The profile of a training framework: its own defaults, and speeds that multiply the GPU's efficiencies."""

    matmul_speed: Factor = 1.0
    attention_speed: Factor = used_only(1.0, _BY_FLASH_ATTENTION)
    # A cap on attention's rate on any GPU, for kernels that were written for an older GPU.
    attention_teraflops: Annotated[float, Field(gt=0)] | None = used_only(None, _BY_FLASH_ATTENTION)
    fp8_speed: Factor = used_only(0.8, "with `precision: fp8`")  # of an 8-bit product, against its peak
    memory_passes: Factor = 1.0  # multiplies the traffic of norms, activations and casts
    layer_launch: Time = used_only(0, "by transformers")  # the CPU's time for a layer, forward and backward
    expert_launch: Time = used_only(0, "by models with experts")  # added CPU time for each local expert
    step_overhead: Time = 0
    # The share of an overlapped tensor collective's time that is added to the concurrent matrix product.
    overlap_cost: Annotated[float, Field(ge=0, le=2)] = used_only(0.3, "with `overlap_tensor`")
    straggling: Annotated[float, Field(ge=0, le=1)] = 0.0  # slows compute by this share x the square root of the ranks
    prefetches_weights: bool = used_only(False, "under ZeRO-1 and ZeRO-2")  # beside the next step's forward pass
    # The backward collectives at a block's input run beside its first product.
    overlaps_backward: bool = used_only(False, "with `parallel.tensor`")
    # The framework's defaults for the workload's keys of these names.
    gradient_bytes: Width | None = None
    ring_attention: bool = used_only(False, "with `parallel.context`")
    scale: Annotated[float, Field(ge=1e-3, le=1e3)] = 1.0  # of all compute, which `netsim pin` sets

    @model_validator(mode="before")
    @classmethod
    def _of_training(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and "kernel_overhead" in given:
            raise InputError("this is a profile of serving, by its `kernel_overhead`; use one such as `megatron`")
        return given

    def slowdown(self, ranks: int) -> float:
        """Return the factor on all compute time in a job of `ranks` ranks."""
        return self.scale * (1 + self.straggling * math.sqrt(ranks))


class Exchange(NamedTuple):
    """A collective that a layer makes within one kind of group."""

    group: str  # a key of `groups_of`
    op: str
    size: int
    shares: tuple[float, ...] = ()  # what each rank receives of an uneven all-to-all
    is_return: bool = False  # the tokens come back from the experts, so each rank sends its share


class Overlap(NamedTuple):
    """Collectives that run concurrently with each other and with `compute` picoseconds of compute."""

    exchanges: tuple[Exchange, ...]
    compute: float = 0


Step = float | Exchange | Overlap  # a number is picoseconds of compute


@dataclass
class Layer:
    """One GPU's forward and backward steps for a micro-batch, and the memory that the layer needs."""

    forward: list[Step]
    backward: list[Step]
    # On one GPU:
    parameters: float = 0
    expert_parameters: float = 0
    unshared_parameters: float = 0  # no other rank has them, so they need no gradient exchange
    activation_bytes: float = 0  # kept for the backward pass
    output_bytes: int = 0  # sent on, if a pipeline stage ends here
    flops: float = 0  # of the forward pass
    weight_gradients: float = 0  # compute time left out of `backward`, since a schedule may defer it


class Quantised(NamedTuple):
    """Weights that are stored in fewer than 16 bits, for inference."""

    weight_bytes: float
    speed: float  # of their products, against 16-bit ones


@dataclass
class Context:
    """Everything besides the model that a layer's cost depends on. Times are in picoseconds."""

    gpu: Gpu
    parallel: Parallel
    micro_batch: int
    recompute: str
    value_bytes: int  # of an activation
    software: Software = field(default_factory=Software)
    is_fp8: bool = False
    recomputed_share: float = 0  # share of the layers whose whole forward pass is recomputed
    overlaps_tensor: bool = False
    tensor_rate: float = math.inf  # of a tensor rank's link, in bytes a second
    dispatch: Dispatch = field(default_factory=Dispatch)
    expert_nodes: int = 1  # nodes that an expert group spans
    # Each expert rank's tokens relative to an even share, or nothing if they are even; and which rank this GPU is.
    expert_loads: tuple[float, ...] = ()
    expert_rank: int = 0
    is_inference: bool = False  # attention reads a KV cache, and an expert that gets no token is not read
    quantised: Quantised | None = None
    flops: float = field(default=0, init=False)  # counted by `matmul`

    def memory(self, moved_bytes: float, kernels: int = 1) -> float:
        """Return the time of kernels that only move data."""
        return self.gpu.memory_time(moved_bytes * self.software.memory_passes, kernels)

    def matmul(self, rows: float, inner: float, columns: float, batch: float = 1) -> tuple[float, float]:
        """Count a 16-bit product's flops, and return its forward and backward times."""
        forward, *backward = self.linear(rows, inner, columns, batch, may_be_fp8=False)
        return forward, sum(backward)

    def linear(
        self, rows: float, inner: float, columns: float, batch: float = 1, may_be_fp8: bool = True
    ) -> tuple[float, float, float]:
        """Count a matrix product's flops. Return its forward, input-gradient and weight-gradient times."""
        self.flops += 2 * rows * inner * columns * batch
        shapes = (rows, inner, columns), (rows, columns, inner), (inner, rows, columns)
        forward, inputs, weights = (self._product(*shape, batch, may_be_fp8) for shape in shapes)
        return forward, inputs, weights

    def attention(self, flops: float) -> float:
        """Return the time of a flash attention kernel."""
        gpu, software = self.gpu, self.software
        speed = gpu.attention_efficiency * software.attention_speed  # against a matrix product
        fastest = (software.attention_teraflops or math.inf) / (gpu.teraflops * gpu.matmul_efficiency)
        return gpu.arithmetic_time(flops / min(speed, fastest))

    def _product(self, rows: float, inner: float, columns: float, batch: float, may_be_narrow: bool) -> float:
        speed, is_fp8 = self.software.matmul_speed, self.is_fp8 and may_be_narrow
        if is_fp8:
            speed *= self.software.fp8_speed * (self.gpu.fp8_teraflops or 0) / self.gpu.teraflops
        factors = (rows * inner + inner * columns) * (1 if is_fp8 else self.value_bytes)
        if self.quantised and may_be_narrow:
            speed *= self.quantised.speed
            factors = rows * inner * self.value_bytes + inner * columns * self.quantised.weight_bytes
        moved = batch * (factors + rows * columns * self.value_bytes)
        return self.gpu.product_time(batch * rows * columns, inner, moved, speed)

    def take_flops(self) -> float:
        """Return the flops counted since the last call, and reset the count."""
        flops, self.flops = self.flops, 0
        return flops


class ModelSpec(Settings):
    """The settings of one kind of model, and the builder of its layers."""

    kind: str
    notes: list[str] | None = None  # which every run repeats as warnings

    @abstractmethod
    def build(self, context: Context) -> list[Layer]:
        """Return the model's layers. The first and the last do not count when layers are dealt to pipeline stages."""

    def constraints(self) -> dict[str, tuple[int, str]]:
        """Return, by kind of parallelism, the number that its degree must divide and a phrase for that number.

        By default a model splits only by data.
        """
        return dict.fromkeys(
            ["tensor", "context", "expert", "pipeline"], (1, f"1, as a {self.kind} only splits by data")
        )
