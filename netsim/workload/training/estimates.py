"""Lists the parallel layouts that a training step could have, with a rough time for each.

The times only decide which layouts are worth simulating. They are in picoseconds, and take ranks to be packed.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from netsim.models.layers import Exchange, Layer, Overlap, Step
from netsim.models.transformer.shape import TransformerShape
from netsim.support.arithmetic import ceil_div
from netsim.support.errors import InputError
from netsim.support.units import PS_PER_S, TIME
from netsim.topology.spec import TopologySpec
from netsim.workload.training.groups import dimension_of
from netsim.workload.training.layout import divisors
from netsim.workload.training.script import chunk_edges
from netsim.workload.training.weights import OPTIMISER_STATE_BYTES

Spec = Any  # a TrainingSpec, whose module imports this one
IN_LAYERS = ("tensor", "context", "expert")
_MOST_TENSOR, _MOST_INTERLEAVE, _MOST_MICRO_BATCH = 16, 24, 64
_FEWEST_CONTEXT_TOKENS, _MOST_TOKENS, _MOST_PASSES = 2048, 2**16, 4096  # of a rank, in a micro-batch, and in a step
_RECOMPUTED = (0, 0.125, 0.25, 0.5, 0.75, 1)
_LATENCY, _LATENCY_OF_A_RANK = TIME.parse("15us"), TIME.parse("2.5us")  # the second only between nodes
# The columns of a layer's figures. The first four of each pass are its compute and its exposed time for IN_LAYERS.
_FORWARD, _BACKWARD, _STORED, _OUTPUT, _DENSE, _EXPERTS = slice(0, 4), slice(4, 8), 8, 9, 10, 11


@dataclass(frozen=True)
class Estimate:
    """A layout, and the parts of its step's time."""

    degrees: dict[str, Any]  # keys of `parallel`
    micro_batch: int | None
    recomputed: float  # the share of the layers
    compute: float  # with the pipeline's bubble
    exposed: Mapping[str, float]  # by dimension

    def kind_of(self, dimension: str) -> str:
        """Name a dimension's kind of traffic. Under ZeRO-3, that of data parallelism is of another kind."""
        return "weights" if dimension == "data" and self.degrees.get("zero") == 3 else dimension

    def time(self, factors: Mapping[str, float]) -> float:
        """Return the step's time, if the exposed time of each kind of traffic is so many times the estimate."""
        return self.compute + sum(time * factors.get(self.kind_of(name), 1) for name, time in self.exposed.items())

    @property
    def family(self) -> tuple:
        """What it has in common with the layouts whose traffic is nearly the same."""
        return tuple(value for key, value in self.degrees.items() if key != "interleave")

    def settings(self, spec: Spec) -> Iterator[dict[str, Any]]:
        """Yield the workload's changed keys, and then the same with the next larger share recomputed."""
        parallel = spec.parallel.model_copy(update=self.degrees | {"layout": None})
        settings = {"parallel": parallel, "micro_batch": self.micro_batch}
        if not spec.chooses_recompute or not isinstance(spec.model, TransformerShape):
            yield settings
            return
        for share in _RECOMPUTED[_RECOMPUTED.index(self.recomputed) :][:2]:
            yield settings | {"recompute": "none" if share == 0 else "full" if share == 1 else share}


def in_words(workload: Mapping[str, Any]) -> str:
    """Describe the layout of a training workload's settings, as in "tensor 8, data 4, ZeRO-1"."""
    parallel = workload.get("parallel") or {}
    keys = ("tensor", "context", "pipeline", "interleave", "data", "expert")
    words = [f"{key} {parallel[key]}" for key in keys if parallel.get(key, 1) > 1]
    if parallel.get("expert_tensor", tensor := parallel.get("tensor", 1)) != tensor:
        words.append(f"expert tensor {parallel['expert_tensor']}")
    if parallel.get("zero"):
        words.append(
            f"ZeRO-{parallel['zero']}" + (f" over {shards}" if (shards := parallel.get("shard_group")) else "")
        )
    if workload.get("micro_batch", 1) > 1:
        words.append(f"micro-batch {workload['micro_batch']}")
    if (share := workload.get("recompute", "none")) != "none":
        words.append(f"recompute {share:.0%}" if isinstance(share, float) else f"recompute {share}")
    return ", ".join(words) or "data parallel"


class _Links(NamedTuple):
    """A GPU's links, in bytes a picosecond."""

    gpus: int  # that share a node's own links
    inner: float
    nic: float

    def time(self, op: str, size: float, ranks: int, stride: int) -> float:
        """Return the time of a collective among ranks that are `stride` apart."""
        if ranks == 1:
            return 0
        local = min(max(self.gpus // stride, 1), ranks)
        latency = _LATENCY + (_LATENCY_OF_A_RANK * ranks if local < ranks else 0)
        if op == "all_to_all":
            return latency + size / ranks * max((ranks - local) / self.nic, (local - 1) / self.inner)
        rate = self.inner if local == ranks else min(self.nic * (1 if op == "send_recv" else local), self.inner)
        passes = 1 if op == "send_recv" else (2 if op == "all_reduce" else 1) * (ranks - 1) / ranks
        return latency + size * passes / rate


def estimates_of(spec: Spec, topology: TopologySpec) -> list[Estimate]:
    """Return an estimate for each layout that divides the model and the batch, and may fit in memory.

    Raises InputError if there is none.
    """
    if not isinstance(spec.model, TransformerShape):
        return [Estimate({}, spec.micro_batch, 0, 1, {})]
    if spec.parallel.schedule not in ("1f1b", "interleaved"):
        raise InputError("`auto` chooses among 1f1b schedules only; remove `schedule`")
    if estimates := list((estimator := _Estimator(spec, topology)).all()):
        return estimates
    raise InputError(estimator.why_none())


class _Estimator:
    def __init__(self, spec: Spec, topology: TopologySpec) -> None:
        self.spec, self.topology, self.model, self.node = spec, topology, spec.model, topology.servers(0).node
        self.ranks, self.given = spec.ranks_or_all(topology), spec.parallel.model_dump(exclude_none=True)
        nic = topology.access_link()[0] * min(self.node.nic_count / self.node.gpus, topology.servers(0).wiring.stripes)
        inner = self.node.scale_up.usable if self.node.scale_up else nic
        self.links = _Links(self.node.gpus if self.node.scale_up else 1, inner / 8 / PS_PER_S, nic / 8 / PS_PER_S)
        self.weight_bytes = spec.weight_bytes or spec.value_bytes
        self.gradient_bytes = spec.gradient_bytes or spec.software.gradient_bytes or spec.value_bytes
        self.prefetches, self.slowdown = (
            spec.software.prefetches_weights,
            spec.software.slowdown(self.ranks) * spec.compute_scale,
        )
        self.overlaps_data, self.pairs, self.memory = spec.overlap, spec.dispatch.overlap, self.node.gpu.memory
        self.byte_time = self.node.gpu.memory_time(spec.software.memory_passes, 0)
        self.shares = _RECOMPUTED if spec.chooses_recompute else (0,)
        self.least_memory = math.inf  # of the layouts that divide the model and the batch

    def why_none(self) -> str:
        """Say why no layout was found."""
        held = self.given | self.spec.model_dump(include={"micro_batch", "recompute"}, exclude_none=True)
        listed = ", ".join(f"`{key}: {value}`" for key, value in held.items() if key != "layout")
        start = f"no layout of {self.ranks:,} GPUs{f' with {listed}' if listed else ''}"
        other = ", or leave more to `auto`" if listed else ""
        if self.least_memory == math.inf:
            return f"{start} divides the model and the batch; use a `global_batch` with more divisors{other}"
        needed = f"the smallest needs about {self.least_memory / 2**30:,.0f} GiB of {self.memory / 2**30:,.0f}"
        return f"{start} fits their memory: {needed}; use more GPUs{other}"

    def _choices(self, key: str, possible: list[Any]) -> list[Any]:
        return [self.given[key]] if key in self.given else possible

    def all(self) -> Iterator[Estimate]:
        model, spec = self.model, self.spec
        tensors = [each for each in divisors(math.gcd(self.ranks, model.heads)) if each <= _MOST_TENSOR]
        kv_heads = model.kv_heads or 1
        for tensor in self._choices("tensor", [each for each in tensors if not (kv_heads % each and each % kv_heads)]):
            contexts = divisors(math.gcd(self.ranks // tensor, model.sequence))
            for context in self._choices(
                "context", [1, *(each for each in contexts[1:] if model.sequence >= each * _FEWEST_CONTEXT_TOKENS)]
            ):
                sizes = range(1, min(max(_MOST_TOKENS * context // model.sequence, 1), _MOST_MICRO_BATCH) + 1)
                batches = (
                    [spec.micro_batch] if spec.micro_batch else [each for each in sizes if not spec.global_batch % each]
                )
                experts = self._choices("expert", divisors(math.gcd(model.experts, self.ranks)))
                splits = self._choices("expert_tensor", [None, 1] if model.experts > 1 and tensor > 1 else [None])
                for expert, split, micro_batch in itertools.product(experts, splits, batches):
                    degrees = {"tensor": tensor, "context": context, "expert": expert, "expert_tensor": split}
                    yield from self._with_pipelines(
                        degrees | {"sequence": self.given.get("sequence", tensor > 1 or None)}, micro_batch
                    )

    def _with_pipelines(self, degrees: dict[str, Any], micro_batch: int) -> Iterator[Estimate]:
        inner, layers = degrees["tensor"] * degrees["context"], None
        of_experts = degrees["expert"] * (degrees["expert_tensor"] or degrees["tensor"])
        for pipeline in self._choices("pipeline", divisors(max(self.ranks // inner, 1))):
            data = self.ranks // inner // pipeline
            if (
                inner * pipeline * data != self.ranks
                or self.given.get("data", data) != data
                or pipeline > self.model.layers
            ):
                continue
            passes, is_uneven = divmod(self.spec.global_batch, data * micro_batch)
            if is_uneven or inner * data % of_experts:
                continue
            layers = self._layers(degrees, micro_batch) if layers is None else layers
            most = min((self.model.layers + 2) // pipeline, _MOST_INTERLEAVE, max(_MOST_PASSES // passes, 1))
            # Only chunks that leave few layers over are worth trying.
            even = [each for each in range(2, most + 1) if -self.model.layers % (pipeline * each) < pipeline]
            for interleave in self._choices(
                "interleave", [1, *(even if pipeline > 1 and not passes % pipeline else [])]
            ):
                if pipeline * interleave > self.model.layers + 2 or (interleave > 1 and pipeline == 1):
                    continue
                edges = chunk_edges(len(layers) - 1, pipeline * interleave)
                stages = np.diff(layers[edges], axis=0).reshape(interleave, pipeline, -1).sum(axis=0)
                own = degrees | {"pipeline": pipeline, "interleave": interleave, "data": data}
                for zero in self._choices("zero", [1, 3] if pipeline == 1 and data * degrees["context"] > 1 else [1]):
                    holders = data * degrees["context"]
                    hybrid = [each for each in (self.links.gpus, 64, 512) if 1 < each < holders and not holders % each]
                    for shards in self._choices("shard_group", [None, *(hybrid if zero == 3 else [])]):
                        if estimate := self._estimate(
                            own | {"zero": zero, "shard_group": shards}, micro_batch, passes, stages
                        ):
                            yield estimate

    def _layers(self, degrees: dict[str, Any], micro_batch: int) -> np.ndarray:
        """Return the running totals of the layers' figures, from a first row of zeros."""
        tensor, expert, split = degrees["tensor"], degrees["expert"], degrees["expert_tensor"] or degrees["tensor"]
        parallel = self.spec.parallel.model_copy(update=degrees | {"data": 1, "sequence": bool(degrees["sequence"])})
        nodes = ceil_div(expert * split, self.node.gpus) if expert > 1 else 1
        nodes = next(each for each in divisors(expert) if each >= min(nodes, expert))
        try:
            context = self.spec.model_copy(update={"micro_batch": micro_batch}).context(
                self.topology, parallel, tensor <= self.links.gpus, nodes
            )
        except InputError:
            if expert == 1:
                raise
            return np.full((self.model.layers + 3, _EXPERTS + 1), np.nan)  # `max_nodes` hold too few experts
        groups = {
            "tensor": (tensor, 1),
            "expert_tensor": (split, 1),
            "context": (degrees["context"], tensor),
            "expert": (expert, split),
            "expert_within_node": (expert // nodes, 1),
            "expert_across_nodes": (nodes, self.node.gpus),
        }

        def times(steps: list[Step]) -> list[float]:
            found = Counter[str]()
            for step in steps:
                exchanges = (
                    step.exchanges if isinstance(step, Overlap) else (step,) if isinstance(step, Exchange) else ()
                )
                compute = self.slowdown * (step.compute if isinstance(step, Overlap) else 0 if exchanges else step)
                found["compute"] += compute
                if exchanges:
                    each = [self.links.time(one.op, one.size, *groups[one.group]) for one in exchanges]
                    is_one_group = len({one.group for one in exchanges}) == 1
                    found[dimension_of(exchanges[0].group)] += max((sum if is_one_group else max)(each) - compute, 0)
            return [found[name] for name in ("compute", *IN_LAYERS)]

        def figures(layer: Layer) -> list[float]:
            passes = [*times(layer.forward), *times([*layer.backward, layer.weight_gradients])]
            return [*passes, layer.activation_bytes, layer.output_bytes, layer.parameters, layer.expert_parameters]

        built = self.model.build(context)
        by_layer = {key: figures(layer) for key, layer in {id(each): each for each in built}.items()}
        return np.cumsum([np.zeros(_EXPERTS + 1), *(by_layer[id(each)] for each in built)], axis=0)

    def _estimate(self, degrees: dict[str, Any], micro_batch: int, passes: int, stages: np.ndarray) -> Estimate | None:
        """Return a layout's estimate with the least recomputation that fits, from the figures of each stage."""
        pipeline, interleave, zero = degrees["pipeline"], degrees["interleave"], degrees["zero"]
        holders, split = degrees["data"] * degrees["context"], degrees["expert_tensor"] or degrees["tensor"]
        replicas = holders * degrees["tensor"] // split // degrees["expert"]
        shards = degrees["shard_group"] or holders
        expert_shards = replicas // math.gcd(holders // shards, replicas)
        whole = stages[:, _DENSE] + stages[:, _EXPERTS]
        sharded = stages[:, _DENSE] / shards + stages[:, _EXPERTS] / expert_shards
        widths = ((1, OPTIMISER_STATE_BYTES), (2, self.gradient_bytes), (3, self.weight_bytes))
        state = sum(width * (sharded if zero >= level else whole) for level, width in widths)
        later = np.arange(pipeline)[::-1]
        held = np.minimum(
            later + 1 if interleave == 1 else (2 * later + 1) / interleave + pipeline * (1 - 1 / interleave), passes
        )
        for share in self.shares:
            needed = (state + held * ((1 - share) * stages[:, _STORED] + share * stages[:, _OUTPUT])).max()
            self.least_memory = min(self.least_memory, needed)
            if needed <= self.memory:
                break
        else:
            return None
        forward = stages[:, _FORWARD]
        parts = forward * (1 + share) + stages[:, _BACKWARD]
        if self.pairs and passes > 1:  # the experts' exchanges hide behind another micro-batch's compute
            hidden = np.minimum(parts[:, 3], parts[:, 0]) * (1 - min(pipeline / interleave, passes) / passes) / 2
            parts[:, 3] -= hidden
        slowest = int(parts.sum(axis=1).argmax())
        compute, *in_layers = (passes * parts[slowest] + (parts.sum(axis=0) - parts[slowest]) / interleave).tolist()
        exposed = dict(zip(IN_LAYERS, in_layers, strict=True))
        dense, experts = stages[:, _DENSE].max(), stages[:, _EXPERTS].max()

        def exchange(op: str, width: int, dense_ranks: int, expert_ranks: int, spread: int = 1) -> float:
            time = self.links.time(op, dense * width / spread, dense_ranks, degrees["tensor"] * spread)
            stride = split * degrees["expert"] * spread
            return time + (self.links.time(op, experts * width / spread, expert_ranks, stride) if experts else 0)

        layers = ceil_div(self.model.layers, pipeline)
        each_layer = (layers - 1) * self.links.time("all_gather", 0, shards, degrees["tensor"])
        gather = exchange("all_gather", self.weight_bytes, shards, expert_shards) + each_layer
        reduce = exchange("reduce_scatter", self.gradient_bytes, shards, expert_shards) + each_layer
        across = exchange("all_reduce", self.gradient_bytes, holders // shards, replicas // expert_shards, shards)
        # With several chunks on a stage, a chunk's exchange has the passes of the other chunks to hide behind.
        cover = self.overlaps_data * (1 if interleave == 1 else min(pipeline, passes) * (1 - 1 / interleave))
        ahead = cover * forward[slowest].sum()
        behind = cover * parts[slowest].sum() - ahead

        def beyond(time: float, hiding: float) -> float:
            return max(time - hiding, time / layers)

        if zero == 3:
            each_pass = beyond(gather, ahead) + beyond(gather + reduce, behind)
            exposed["data"] = passes * each_pass + beyond(across, max(behind - gather - reduce, 0))
        else:
            exposed["data"] = beyond(reduce + across, behind) + (beyond(gather, ahead) if self.prefetches else gather)
        if pipeline > 1:
            size = stages[:, _OUTPUT].sum() / (self.model.layers + 2)
            send = self.links.time("send_recv", size, 2, degrees["tensor"] * holders)
            # A stage sends forward and backward by one NIC, except at the ends. Interleaving hides more of that.
            sending = send * passes * interleave * (2 if pipeline * interleave > 2 else 1)
            unhidden = sending * (pipeline - 1) / pipeline / interleave**2
            exposed["pipeline"] = 2 * send * (pipeline - 1) + max(sending - compute, unhidden)
        updated = (sharded if zero else whole).max() * (
            2 * OPTIMISER_STATE_BYTES + self.weight_bytes + self.gradient_bytes
        )
        return Estimate(degrees, micro_batch, share, compute + updated * self.byte_time * self.slowdown, exposed)
