"""The settings of the `serving` workload, and their checks."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from netsim.catalogue import named
from netsim.models.huggingface.translation import is_config
from netsim.models.layers import Dispatch
from netsim.models.transformer.shape import TransformerShape
from netsim.support.arithmetic import ceil_div
from netsim.support.errors import InputError, with_prefix
from netsim.support.settings import KeyProblem, one_of
from netsim.support.watch import use_all
from netsim.topology.hardware.node import Node
from netsim.topology.spec import TopologySpec
from netsim.workload.base import Workload, WorkloadSpec
from netsim.workload.serving.costs import WEIGHT_BYTES, ComputeTimes, ServingSoftware
from netsim.workload.serving.figures import Targets
from netsim.workload.serving.pool import PlacedPool, PoolDispatch, PoolSpec, groups_at, steps_at
from netsim.workload.serving.requests import RequestList, Requests
from netsim.workload.serving.run import Serving
from netsim.workload.serving.scheduler import Rules
from netsim.workload.training import groups as grouping
from netsim.workload.training.spec import AnyModel


def _with_any_sequence(given: Any) -> Any:
    """Let a model's shape leave out `sequence`, since the requests give the lengths."""
    is_shape = isinstance(given, Mapping) and "hidden" in given and not is_config(given)
    return {"sequence": 1, **given} if is_shape else given


class ServingSpec(WorkloadSpec):
    """The settings of the `serving` workload: a model, its requests, and the replicas that answer them."""

    model: Annotated[AnyModel, BeforeValidator(_with_any_sequence), named("model")]
    precision: Annotated[str, one_of(WEIGHT_BYTES)] = "bf16"
    cache_precision: Annotated[str, one_of(["bf16", "fp8"])] | None = None  # by default fp8, unless `precision` is bf16
    software: Annotated[ServingSoftware, named("software"), Field(validate_default=True)] = "vllm"  # type: ignore[assignment]
    requests: Requests
    replicas: PoolSpec | None = None
    prefill: PoolSpec | None = None
    decode: PoolSpec | None = None
    targets: Targets | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not isinstance(self.model, TransformerShape):
            raise KeyProblem("model", f"only a transformer can be served, not a {self.model.kind}")
        if self.replicas and (self.prefill or self.decode):
            raise KeyProblem("replicas", "give either these, which do both phases, or the pools `prefill` and `decode`")
        if bool(self.prefill) != bool(self.decode):
            raise KeyProblem(
                "decode" if self.prefill else "prefill", "the other pool needs this one; add it, or use `replicas`"
            )
        return self

    @property
    def pools(self) -> dict[str, PoolSpec]:
        """The pools by their keys, in the order in which they take GPUs."""
        if self.prefill and self.decode:
            return {"prefill": self.prefill, "decode": self.decode}
        return {"replicas": self.replicas or PoolSpec()}

    def input_files(self) -> list[Path]:
        return [self.requests.path] if self.requests.path else []

    def ranks_together(self, ranks: int, topology: TopologySpec) -> int:
        gpus, spans = self.places_in_a_node(topology), []
        for pool in self.pools.values():
            parallel = pool.parallel.as_in_training()
            by_node = parallel.expert > 1 and bool(pool.dispatch and pool.dispatch.goes_by_node)
            spans.append(grouping.ranks_together(parallel.groups(), gpus, by_node))
        return ranks if ranks <= gpus else math.gcd(*spans)

    def prepare(self, topology: TopologySpec, seed: int) -> Workload:
        gpus, node = sum(pool.gpus for pool in self.pools.values()), topology.servers(0).node
        if self.ranks not in (None, gpus):
            raise InputError(f"ranks: the replicas have {gpus:,} GPUs in all; remove it, and set their `count`")
        if gpus > topology.places:
            raise InputError(
                f"{next(reversed(self.pools))}: the replicas need {gpus:,} GPUs in all, and the topology has "
                f"{topology.places:,}; lower `count` or `parallel`, or use a larger topology"
            )
        for section in (self.model, self.requests, self.software):
            use_all(section)
        try:
            requests = self.requests.listed(seed)
        except InputError as error:
            raise with_prefix("requests.", error) from None
        places, pools, notes = self.place(gpus, topology, seed), list[PlacedPool](), list(self.model.notes or ())
        for key, pool in self.pools.items():
            first = sum(each.places.size for each in pools)
            own = places[first : first + pool.gpus].reshape(pool.count, -1)
            try:
                pools.append(self._placed(key, pool, own, node, requests))
            except InputError as error:
                raise with_prefix(f"{key}.", error) from None
            ranks = np.arange(own.size).reshape(own.shape)
            groups = {
                name: ranks[:, rows].reshape(-1, rows.shape[1]) for name, rows in pools[-1].parallel.groups().items()
            }
            notes += grouping.straddling_notes(groups, own.ravel() // node.gpus, node.gpus) if node.scale_up else []
        return Serving(
            places, requests, self.requests.clients, bool(self.requests.rate), pools, self.software, self.targets, notes
        )

    def _placed(self, key: str, pool: PoolSpec, places: np.ndarray, node: Node, requests: RequestList) -> PlacedPool:
        """Return a pool at its places. Raises InputError if the model does not split so, or does not fit."""
        model, software, parallel = self.model, self.software, pool.parallel.as_in_training()
        assert isinstance(model, TransformerShape)
        if model.heads % parallel.tensor:
            raise InputError(f"parallel.tensor: must divide the {model.heads} heads")
        if pool.parallel.expert > model.experts:
            raise InputError(f"parallel.expert: must be at most {model.constraints()['expert'][1]}")
        # Engines fill up the GPUs with copies of popular experts.
        model = model.model_copy(update={"experts": ceil_div(model.experts, parallel.expert) * parallel.expert})
        if parallel.pipeline > model.layers:
            raise InputError(f"parallel.pipeline: must be at most the {model.layers} layers")
        dispatch = self._dispatch(pool) if parallel.expert > 1 else Dispatch()
        spans = (
            {len(groups_at(own, parallel, node, True)["expert_across_nodes"][0]) for own in places}
            if dispatch.goes_by_node
            else {1}
        )
        if len(spans) > 1:
            raise InputError("dispatch: to go by node, all replicas must span as many nodes; use `placement: domains`")
        dispatch.require_enough_experts(model.experts, model.experts_per_token, nodes := spans.pop())
        cache_precision = self.cache_precision or ("bf16" if self.precision == "bf16" else "fp8")
        inference = software.inference(
            model, node.gpu, parallel, self.precision, cache_precision, dispatch=dispatch, expert_nodes=nodes
        )
        max_tokens, usable = pool.max_tokens or software.max_tokens, node.gpu.memory * software.memory_share
        max_batch = pool.max_batch or software.max_batch
        batches = min(parallel.pipeline, max_batch)  # a pipeline has one on each stage
        max_batch = max_batch // batches if key == "prefill" else min(max_batch // batches, max_tokens)
        weights = inference.memory_bytes(max_batch if key == "decode" else max_tokens) / parallel.pipeline
        if weights >= usable:
            raise InputError(
                f"parallel: the model does not fit: each GPU needs {weights / 2**30:,.1f} GiB before any KV cache, "
                f"and has {usable / 2**30:,.1f} GiB to use; "
                "split it over more GPUs, or lower `precision` or `max_tokens`"
            )
        rules = Rules(
            prefills=key != "decode",
            decodes=key != "prefill",
            ranks=parallel.degree("data"),
            max_batch=max_batch,
            max_tokens=max_tokens,
            mixes_phases=software.mixes_phases,
            cache_capacity=int(usable - weights) * parallel.pipeline,
            batches=batches,
            block_tokens=requests.block_tokens,
            cache_bytes=inference.cache_bytes,
            times=ComputeTimes(inference, software, node.launch_overhead if software.waits_for_host else 0),
        )
        _require_requests_fit(requests, rules, parallel.pipeline)
        return PlacedPool(rules, parallel, places, [steps_at(own, inference, node) for own in places], weights)

    def _dispatch(self, pool: PoolSpec) -> Dispatch:
        """Return a pool's `dispatch`, with its precision."""
        dispatch = pool.dispatch or PoolDispatch()
        return (
            dispatch
            if dispatch.precision
            else dispatch.model_copy(update={"precision": "bf16" if self.precision == "bf16" else "fp8"})
        )


def _require_requests_fit(requests: RequestList, rules: Rules, stages: int) -> None:
    def in_gib(size: int) -> str:
        return f"{size / stages / 2**30:,.2f} GiB"

    inputs, outputs = requests.input_tokens, requests.output_tokens
    blocks = np.array(list(map(len, requests.prefixes)))
    for index in {(inputs + outputs * rules.decodes).argmax(), blocks.argmax()}:
        size = rules.bytes_reserved(int(inputs[index]), int(outputs[index]), int(blocks[index]))
        if size > rules.cache_capacity:
            raise InputError(
                f"parallel: a request of {inputs[index]:,} + {outputs[index]:,} tokens needs {in_gib(size)} "
                f"of KV cache on a GPU, which has {in_gib(rules.cache_capacity)} beside the model; "
                "split the model over more GPUs, lower `precision` or `cache_precision`, or use shorter requests"
            )
