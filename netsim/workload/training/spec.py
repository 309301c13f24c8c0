"""The settings of the `training` workload, and their checks."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    SerializeAsAny,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    model_serializer,
)

from netsim.catalogue import named
from netsim.collectives.operation import zipf_shares
from netsim.models.dlrm import Dlrm
from netsim.models.huggingface.translation import from_config, is_config
from netsim.models.layers import Context, Dispatch, ModelSpec, Precision, Software, Width
from netsim.models.resnet import ResNet
from netsim.models.transformer.model import Transformer
from netsim.program.parallel import Parallel
from netsim.support.errors import InputError, located, require_at_most
from netsim.support.settings import Count, Share, Size, by_kind, choose, taking, used_only
from netsim.support.units import SIZE
from netsim.support.watch import overrule, peek
from netsim.topology.hardware.node import Node
from netsim.topology.spec import TopologySpec
from netsim.workload.base import Workload
from netsim.workload.played import PlayedSpec
from netsim.workload.training import groups as grouping
from netsim.workload.training import layout
from netsim.workload.training.estimates import Estimate, estimates_of
from netsim.workload.training.operations import OperationOptions
from netsim.workload.training.script import MAX_OPERATIONS_A_RANK, StepOptions
from netsim.workload.training.step import Totals, TrainingStep, program_of_step
from netsim.workload.training.weights import OPTIMISER_STATE_BYTES, WeightOptions

MODELS: dict[str, type[ModelSpec]] = {"transformer": Transformer, "resnet": ResNet, "dlrm": Dlrm}
_WITH_SPREAD_EXPERTS = "where `parallel.expert` spreads experts over GPUs"
_MOST_LAYOUTS_CHECKED = 30
_RECOMPUTED_SHARES = {"none": 0.0, "selective": 0.0, "full": 1.0}


def _transformer_by_default(given: Any) -> Any:
    if not isinstance(given, Mapping):
        return given
    return from_config(given) if is_config(given) else {"kind": "transformer", **given}


def _recompute(given: Any) -> str | float:
    if isinstance(given, bool) or not str(given)[:1].isdigit():
        return choose(given, _RECOMPUTED_SHARES)
    if not 0 <= (share := TypeAdapter(Share).validate_python(given)) <= 1:
        raise InputError(f"a share of the layers is from 0 to 1, or 100%, not {given}")
    return share


def _layout_by_name(given: Any) -> Any:
    return {"layout": given} if isinstance(given, str) else given


# Pydantic applies these from right to left.
AnyModel = Annotated[
    SerializeAsAny[ModelSpec], by_kind(MODELS), BeforeValidator(_transformer_by_default), named("model")
]


class TrainingSpec(PlayedSpec):
    """The settings of the `training` workload: a model, its parallel layout and its batch."""

    model: AnyModel
    parallel: Annotated[Parallel, taking(_layout_by_name, short_for="layout")] = Field(default_factory=Parallel)
    global_batch: Count
    micro_batch: Count | None = None
    software: Annotated[Software, named("software")] = Field(default_factory=Software)
    precision: Precision = "bf16"
    recompute: Annotated[Any, PlainValidator(_recompute)] = "none"
    value_bytes: Width = used_only(2, "for those of weights, gradients and activations that have no width of their own")
    weight_bytes: Width | None = None
    gradient_bytes: Width | None = None
    activation_bytes: Width | None = None
    bucket_size: Size = used_only(SIZE.parse("25MiB"), "where ranks exchange gradients, below ZeRO-3")
    overlap: bool = used_only(True, "where ranks exchange gradients")
    overlap_tensor: bool = used_only(False, "with `parallel.tensor`")
    dispatch: Dispatch = Field(default_factory=Dispatch, description=_WITH_SPREAD_EXPERTS)
    expert_skew: Annotated[float, Field(ge=0, le=10)] = used_only(0.0, _WITH_SPREAD_EXPERTS)

    @property
    def chooses_recompute(self) -> bool:
        """Whether `parallel: auto` decides how much is recomputed."""
        return bool(peek(self.parallel, "layout")) and "recompute" not in self.model_fields_set

    @model_serializer(mode="wrap")
    def _without_open_choices(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {
            key: value for key, value in serialize(self).items() if key != "recompute" or not self.chooses_recompute
        }

    def prepare(self, topology: TopologySpec, seed: int) -> Workload:
        if self.parallel.layout:  # a run settles the layout first, so this one serves only to judge the run's size
            return self.likely_fastest(topology, seed).prepare(topology, seed)
        step, parallel = self.step(topology, seed), self.layout(topology)
        # As in Megatron-LM, one rank of each model replica reads.
        readers = step.places[parallel.grid()[0, 0, :, 0]]
        state = round(step.totals.parameters * (OPTIMISER_STATE_BYTES + (self.weight_bytes or self.value_bytes)))
        return self.with_storage(step, topology, readers, self.global_batch // len(readers), state)

    def estimates(self, topology: TopologySpec) -> list[Estimate]:
        """Return an estimate for each layout that `parallel: auto` may choose."""
        with located("parallel"):
            return estimates_of(self, topology)

    def with_layout(self, estimate: Estimate, topology: TopologySpec, seed: int) -> "TrainingSpec | None":
        """Return these settings with a layout, recomputing more if it must, or None if the layout cannot run."""
        for settings in estimate.settings(self):
            try:
                spec = self.model_copy(update=settings)
                if spec.step(topology, seed).totals.memory <= topology.servers(0).node.gpu.memory:
                    return spec
            except InputError:
                return None
        return None

    def likely_fastest(self, topology: TopologySpec, seed: int) -> "TrainingSpec":
        """Return these settings with the layout that is estimated to be the fastest. Raises InputError if none fits."""
        estimates = sorted(self.estimates(topology), key=lambda each: each.time({}))
        for estimate in estimates[:_MOST_LAYOUTS_CHECKED]:
            if spec := self.with_layout(estimate, topology, seed):
                return spec
        # If it fails for another cause than memory, this says which.
        self.model_copy(update=next(estimates[0].settings(self))).step(topology, seed)
        raise InputError(
            f"parallel: no layout of {self.ranks_or_all(topology):,} GPUs fits their memory; use more GPUs"
        )

    def step(self, topology: TopologySpec, seed: int) -> TrainingStep:
        """Return the step, without any storage."""
        parallel, node = self.layout(topology), topology.servers(0).node
        places, groups = self.place(parallel.ranks, topology, seed), grouping.groups_of(parallel)
        node_of_rank = places // node.gpus
        notes = grouping.straddling_notes(groups, node_of_rank, node.gpus) if node.scale_up else []
        if parallel.expert > 1 and self.dispatch.goes_by_node:
            groups |= grouping.expert_groups_by_node(groups, node_of_rank)
        sizes = {name: rows.shape[1] for name, rows in groups.items()}
        in_node = frozenset(
            name
            for name in {"tensor", "expert_tensor"} & set(groups)
            if node.scale_up and sizes[name] > 1 and grouping.stays_on_nodes(groups[name], node_of_rank).all()
        )
        context = self.context(topology, parallel, "tensor" in in_node, sizes.get("expert_across_nodes", 1))
        shares, micro_batches = (
            self._expert_shares(parallel),
            layout.micro_batches(parallel, self.global_batch, context.micro_batch),
        )
        operations = OperationOptions(sizes, in_node, self.software.slowdown(parallel.ranks))
        options = StepOptions(
            micro_batches,
            self._runs_in_pairs(parallel, micro_batches),
            operations,
            self._weight_options(parallel, sizes),
        )
        with located("global_batch"):
            passes = micro_batches * parallel.interleave
            require_at_most(passes, MAX_OPERATIONS_A_RANK // 8, "forward passes a step", "raise `micro_batch`")
            program, memory = program_of_step(self.model, options, context, groups, shares)
        program.notes.extend([*(self.model.notes or ()), *notes])
        flops = 3 * micro_batches * sum(layer.flops for layer in self.model.build(context)) / parallel.pipeline
        at_peak, peak = flops / (node.gpu.teraflops * 1e12), context.is_fp8 and node.gpu.fp8_teraflops
        most_utilisation = peak / node.gpu.teraflops if peak else 1
        tokens = self.global_batch * self.model.sequence if isinstance(self.model, Transformer) else None
        totals = Totals(self.global_batch, tokens, self.parameter_count(), memory, at_peak, most_utilisation)
        usual = "deepep" if "expert_across_nodes" in groups else "auto"
        return TrainingStep(self.player(program, places, topology, usual), totals)

    def layout(self, topology: TopologySpec) -> Parallel:
        """Return the parallel layout with its defaults filled in. Raises InputError if it does not divide."""
        ranks = self.ranks or (len(self.placement) if isinstance(self.placement, list) else None)
        parallel = self.parallel
        if self.model.constraints()["expert"][0] == 1 or parallel.expert_tensor == parallel.tensor:
            parallel = parallel.model_copy(update={"expert_tensor": None})
        parallel = layout.complete(parallel, self.model, ranks, topology.places)
        needs_sequence = parallel.tensor > 1 and (self.overlap_tensor or parallel.expert_tensor is not None)
        parallel = parallel.in_effect(splits_sequence=needs_sequence or self.recompute not in ("full", 1))
        if needs_sequence and not parallel.sequence:
            raise InputError("parallel.sequence: `overlap_tensor` and `expert_tensor` both need it; remove `false`")
        return parallel

    def ranks_together(self, ranks: int, topology: TopologySpec) -> int:
        if ranks <= (gpus := self.places_in_a_node(topology)):
            return ranks
        if self.parallel.layout:
            return math.gcd(ranks, gpus)
        groups = (parallel := self.layout(topology)).groups()
        return grouping.ranks_together(groups, gpus, by_node=parallel.expert > 1 and self.dispatch.goes_by_node)

    def context(self, topology: TopologySpec, parallel: Parallel, tensor_on_node: bool, expert_nodes: int) -> Context:
        """Return all that the cost of a layer depends on. Raises InputError for a setting that the model lacks."""
        node, is_transformer = topology.servers(0).node, isinstance(self.model, Transformer)
        for key, default in (("recompute", "none"), ("precision", "bf16")):
            if getattr(self, key) != default and not is_transformer:
                raise InputError(f"{key}: only a transformer takes it; remove it")
        if self.precision == "fp8" and not node.gpu.fp8_teraflops:
            raise InputError("precision: this GPU has no 8-bit arithmetic; choose another, or give its `fp8_teraflops`")
        if self.recompute == "selective" and getattr(self.model, "flash_attention", False):
            overrule(self, "recompute", "has no effect on this run: flash attention already keeps no scores")
        whole_batch = (
            self.global_batch // parallel.ranks if not is_transformer and self.global_batch % parallel.ranks == 0 else 1
        )
        context = Context(
            node.gpu,
            parallel,
            self.micro_batch or whole_batch,
            str(self.recompute),
            self.activation_bytes or self.value_bytes,
            self.software,
            is_fp8=self.precision == "fp8",
            recomputed_share=_RECOMPUTED_SHARES.get(self.recompute, self.recompute),
            expert_nodes=expert_nodes,
        )
        if parallel.tensor > 1:
            by_nic = topology.access_link()[0] * topology.servers(0).wiring.stripes
            rate = node.scale_up.usable if node.scale_up and tensor_on_node else by_nic
            context.overlaps_tensor, context.tensor_rate = self.overlap_tensor, rate / 8
        if parallel.expert > 1:
            experts, chosen = self.model.constraints()["expert"][0], getattr(self.model, "experts_per_token", 1)
            self.dispatch.require_enough_experts(experts, chosen, expert_nodes)
            context.dispatch = self.dispatch
        return context

    def _runs_in_pairs(self, parallel: Parallel, micro_batches: int) -> bool:
        if parallel.expert == 1 or not self.dispatch.overlap:
            return False
        if parallel.schedule in ("gpipe", "zero_bubble"):
            raise InputError(f"dispatch.overlap: {parallel.schedule} has no pairs of passes; use 1f1b or dualpipe")
        if micro_batches == 1:
            overrule(self.dispatch, "overlap", "has no effect on this run: it takes two micro-batches or more")
        return True

    def _expert_shares(self, parallel: Parallel) -> np.ndarray:
        """Return the share of the tokens for each rank of an expert group, or a single 1 if they are even."""
        if parallel.expert == 1 or not self.expert_skew:
            return np.ones(1)
        # Experts are dealt out in turn, so that the popular ones do not all share a GPU.
        shares = zipf_shares(self.model.constraints()["expert"][0], self.expert_skew)
        # A token visits an expert at most once, so what is too much for an expert goes to the less popular.
        most = 1 / getattr(self.model, "experts_per_token", 1)
        for index in range(len(shares) - 1):
            if shares[index] <= most:
                break
            shares[index] = most
            shares[index + 1 :] *= (1 - (index + 1) * most) / shares[index + 1 :].sum()
        return shares.reshape(-1, parallel.expert).sum(axis=0)

    def _weight_options(self, parallel: Parallel, sizes: dict[str, int]) -> WeightOptions:
        is_shared = max(sizes["data"], sizes["replicas"]) > 1
        # In a pipeline, FSDP keeps a stage's weights and gradients whole from its first micro-batch to its last.
        stays_whole = parallel.zero == 3 and parallel.pipeline > 1
        return WeightOptions(
            1 if stays_whole else parallel.zero,
            self.weight_bytes or self.value_bytes,
            self.gradient_bytes or self.software.gradient_bytes or self.value_bytes,
            self.bucket_size if is_shared and parallel.zero < 3 else 0,
            is_shared and self.overlap,
            stays_whole or (parallel.zero in (1, 2) and self.software.prefetches_weights),
        )

    def parameter_count(self) -> float:
        """Return the number of parameters in the whole model."""
        layers = self.model.build(Context(Node().gpu, Parallel(), 1, "none", 2))
        return float(sum(each.parameters + each.expert_parameters + each.unshared_parameters for each in layers))
