"""A serving engine's profile, and the time that an iteration computes for under it."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import Field, model_validator

from netsim.models.layers import Context, Dispatch, Factor, Quantised, Software
from netsim.models.transformer.inference import Inference
from netsim.models.transformer.shape import TransformerShape
from netsim.program.parallel import Parallel
from netsim.support.errors import InputError
from netsim.support.settings import Count, Settings, Share, Time, used_only
from netsim.support.units import TIME
from netsim.topology.hardware.gpu import Gpu

WEIGHT_BYTES = {"bf16": 2.0, "fp8": 1.0, "fp4": 0.5 + 1 / 16}  # NVFP4 has an 8-bit scale for each 16 values
Overhead = Annotated[Time, Field(le=TIME.parse("100s"))]
_BETWEEN_POOLS = "with `prefill` and `decode` pools"


class ServingSoftware(Settings):
    """The profile of a serving engine: how it batches, and speeds that multiply the GPU's efficiencies."""

    max_batch: Count = 1024  # requests at once on a data-parallel rank
    max_tokens: Count = 8192  # in an iteration of a data-parallel rank; a longer prompt is cut into chunks
    mixes_phases: bool = True  # if not, decoding pauses while any prompt is prefilled
    memory_share: Annotated[Share, Field(gt=0, le=1)] = 0.9  # of a GPU's memory, which the engine may use
    matmul_speed: Factor = 1.0
    quantised_speed: Factor = used_only(0.8, "with 8-bit or 4-bit arithmetic")  # of such a product, against its peak
    attention_speed: Factor = 1.0
    memory_speed: Factor = 1.0
    cache_speed: Factor = 1.0  # of reading the KV cache, against other reads
    expert_speed: Factor = 1.0  # of the routed experts, which also stands for their uneven loads
    kernel_overhead: Overhead = TIME.parse("2us")  # in place of the GPU's, since kernels are fused and replayed
    collective_latency: Annotated[float, Field(ge=0, le=100)] = 1.0  # within a node, against NCCL's
    # An iteration lasts at least as long as this many of the node's `launch_overhead` for each layer.
    prefill_launches: Annotated[float, Field(ge=0, le=1e6)] = 0
    decode_launches: Annotated[float, Field(ge=0, le=1e6)] = 0
    iteration_overhead: Overhead = 0
    token_overhead: Overhead = 0  # added to an iteration for each token that it emits on a data-parallel rank
    request_overhead: Overhead = 0  # from a request's arrival until it is queued
    transfer_overhead: Overhead = used_only(0, _BETWEEN_POOLS)  # before a KV cache is sent
    transfer_efficiency: Annotated[Share, Field(gt=0.001, le=1)] = used_only(1.0, _BETWEEN_POOLS)  # of a NIC's rate
    scale: Annotated[float, Field(ge=1e-3, le=1e3)] = 1.0  # of all compute, which `netsim pin` sets

    @model_validator(mode="before")
    @classmethod
    def _of_serving(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and any(
            key in Software.model_fields and key not in cls.model_fields for key in given
        ):
            raise InputError("this is a profile of training; use `vllm`, `sglang` or `trtllm`, or their keys")
        return given

    @property
    def waits_for_host(self) -> bool:
        """Whether some iterations launch their kernels one by one."""
        return bool(self.prefill_launches or self.decode_launches)

    def inference(
        self,
        model: TransformerShape,
        gpu: Gpu,
        parallel: Parallel,
        precision: str,
        cache_precision: str,
        **exchange: Any,
    ) -> Inference:
        """Return a model's costs under this engine. `exchange` has the Context's `dispatch` and `expert_nodes`."""
        own = {"kernel_overhead": self.kernel_overhead, "memory_efficiency": gpu.memory_efficiency * self.memory_speed}
        speeds = Software(matmul_speed=self.matmul_speed, attention_speed=self.attention_speed)
        context = Context(gpu.model_copy(update=own), parallel, 1, "none", 2, speeds, is_inference=True, **exchange)
        if precision != "bf16":
            # A GPU without such arithmetic widens the weights to 16 bits as it reads them.
            peak = gpu.fp8_teraflops if precision == "fp8" else gpu.fp4_teraflops
            speed = self.quantised_speed * peak / gpu.teraflops if peak else 1
            context.quantised = Quantised(WEIGHT_BYTES[precision], speed)
        return Inference(model, context, round(WEIGHT_BYTES[cache_precision]), self.cache_speed)


class Curve(dict[int, float]):
    """A costly function of a number of tokens, which is interpolated between numbers of few significant bits."""

    def __init__(self, function: Callable[[int], float], bits: int) -> None:
        super().__init__({0: 0.0})
        self._function, self._bits = function, bits

    def __missing__(self, tokens: int) -> float:
        gap = 1 << max(tokens.bit_length() - self._bits, 0)
        below, beyond = tokens - tokens % gap, tokens % gap / gap
        self[tokens] = (1 - beyond) * self[below] + beyond * self[below + gap] if beyond else self._function(tokens)
        return self[tokens]


class ComputeTimes:
    """The time that an iteration of a replica computes for, in picoseconds."""

    def __init__(self, inference: Inference, software: ServingSoftware, launch_overhead: int) -> None:
        self.prefill_attention, self.decode_attention = (
            inference.prefill_attention_time,
            inference.decode_attention_time,
        )
        dispatch: Dispatch = inference.context.dispatch
        self.overlaps, self._scale = dispatch.overlap, software.scale
        self._layers, self._experts = Curve(inference.layers_time, 3), Curve(inference.experts_time, 3)
        self._logits, self._expert_speed = Curve(inference.logits_time, 2), software.expert_speed
        launching = inference.model.layers * launch_overhead
        self._launch_times = software.decode_launches * launching, software.prefill_launches * launching
        # Whether a decoding step's time is linear in the tokens that are cached.
        self.grows_evenly = not (inference.has_windows or self.overlaps or software.decode_launches)
        self._overhead, self._token_overhead = software.iteration_overhead, software.token_overhead

    def on_gpu(self, most: int, mean: int, emitted: int, attention: float) -> float:
        """Return the time of the kernels.

        The data-parallel ranks keep in step, so the rank with the `most` tokens sets the time of the layers, and the
        longest `attention` counts. All ranks share the experts, whose time follows the `mean` number of tokens.
        """
        if self.overlaps and most > 1:  # each half of the batch reads the weights again
            layers = 2 * (self._layers[(most + 1) // 2] + self._experts[(mean + 1) // 2] / self._expert_speed)
        else:
            layers = self._layers[most] + self._experts[mean] / self._expert_speed
        return self._scale * (layers + self._logits[emitted] + attention)

    def with_host(self, on_gpu: float, emitted: int, has_prefill: bool) -> float:
        """Return an iteration's time with the host's part. A GPU cannot run kernels faster than they are launched."""
        launching = self._scale * self._launch_times[has_prefill]
        return (on_gpu if on_gpu > launching else launching) + self._scale * (
            self._overhead + emitted * self._token_overhead
        )
