"""A pool of equal replicas: its settings, its layout on GPUs, and the router in front of it."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from netsim.models.layers import Dispatch, Exchange, Precision
from netsim.models.transformer.inference import Inference
from netsim.network import Network
from netsim.network.features import Feature
from netsim.program.parallel import Degree, Parallel
from netsim.support.settings import Count, KeyProblem, Settings, used_only
from netsim.topology.hardware.node import Node
from netsim.workload.serving.exchanges import (
    ExchangeGroup,
    InNodeExchanges,
    SampledExchanges,
    SentExchanges,
    callers_of,
)
from netsim.workload.serving.requests import Request
from netsim.workload.serving.scheduler import Handlers, Rules, Scheduler
from netsim.workload.training import groups as grouping


class ReplicaParallel(Settings):
    """How one replica is split over its GPUs, which are tensor x data x pipeline."""

    tensor: Degree = 1
    data: Degree | None = None  # ranks with their own attention and batch; by default those that `expert` needs
    pipeline: Degree = 1
    expert: Degree = 1

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.expert % (data := self._data):
            raise KeyProblem(
                "data", "its ranks share the experts, so it must divide `expert`; for more replicas raise `count`"
            )
        if self.tensor * data % self.expert:
            raise KeyProblem("expert", f"must divide the {self.tensor * data} GPUs of a stage, which are tensor x data")
        return self

    @property
    def _data(self) -> int:
        return self.data or max(self.expert // self.tensor, 1)

    def as_in_training(self) -> Parallel:
        """Return the layout in which training would have the same layers on each GPU."""
        if (
            data := self._data
        ) == 1:  # every GPU then has every token, so none is dispatched, however the experts are split
            return Parallel(tensor=self.tensor, data=1, pipeline=self.pipeline, sequence=False)
        split = self.tensor * data // self.expert
        degrees = {"tensor": self.tensor, "data": data, "pipeline": self.pipeline, "expert": self.expert}
        return Parallel(**degrees, expert_tensor=split if split < self.tensor else None, sequence=self.tensor > 1)


class PoolDispatch(Dispatch):
    """The exchange of tokens with experts. By default, tokens go to quantised experts in 8 bits."""

    precision: Precision | None = None  # type: ignore[assignment]


class PoolSpec(Settings):
    """The settings of some equal replicas."""

    count: Annotated[Count, Field(le=2**16)] = 1
    parallel: ReplicaParallel = Field(default_factory=ReplicaParallel)
    dispatch: PoolDispatch | None = used_only(None, "where `parallel.expert` is wider than `parallel.tensor`")
    max_batch: Count | None = None  # this and the next are by default the software's
    max_tokens: Count | None = None

    @property
    def gpus(self) -> int:
        """The number of GPUs of all replicas."""
        return self.count * self.parallel.as_in_training().ranks


def groups_at(places: np.ndarray, parallel: Parallel, node: Node, by_node: bool) -> grouping.Groups:
    """Return the groups of the replica at some places."""
    groups = parallel.groups()
    return groups | (grouping.expert_groups_by_node(groups, places // node.gpus) if by_node else {})


def steps_at(places: np.ndarray, inference: Inference, node: Node) -> list[ExchangeGroup]:
    """Return the collectives of an iteration of the replica at some places."""
    parallel, steps = inference.context.parallel, []
    groups, grid = groups_at(places, parallel, node, inference.context.dispatch.goes_by_node), parallel.grid()[:, 0]

    def add(calls: list[tuple[Exchange, np.ndarray]], repeats: int) -> None:
        if calls := [(exchange, ranks) for exchange, ranks in calls if len(ranks) > 1]:
            is_in_node = bool(node.scale_up) and not any(np.ptp(places[ranks] // node.gpus) for _, ranks in calls)
            steps.append(ExchangeGroup(calls, repeats, is_in_node))

    for stage in range(parallel.pipeline):
        for exchanges, repeats in inference.exchanges(stage).items():
            own = {name: rows[np.isin(rows[:, 0], grid[..., stage])] for name, rows in groups.items()}
            add([(exchange, ranks) for exchange in exchanges for ranks in own[exchange.group]], repeats)
        if stage:  # each tensor rank passes on its part of the activations
            passed = Exchange(
                "pipeline", "broadcast", -(-inference.model.hidden * inference.context.value_bytes // parallel.tensor)
            )
            add([(passed, pair) for pair in grid[..., stage - 1 : stage + 1].reshape(-1, 2)], 1)
    return steps


@dataclass
class PlacedPool:
    """A pool that has its GPUs, and is ready to run."""

    rules: Rules
    parallel: Parallel
    places: np.ndarray  # a row for each replica
    steps: list[list[ExchangeGroup]]  # of each replica
    weights_bytes: float  # on a GPU, with the activations of an iteration


class Pool:
    """A Pool runs replicas, and sends each request to the rank at which it adds the least to the load."""

    def __init__(
        self,
        placed: PlacedPool,
        network: Network,
        handlers: Handlers,
        in_node: Callable[[list], InNodeExchanges],
        interval: Callable[[], float],
    ) -> None:
        self.rules, self.schedulers = placed.rules, list[Scheduler]()
        self.in_node: list[InNodeExchanges] = []
        self.between_nodes: list[SentExchanges] = []
        self._holders: dict[int, tuple[Scheduler, int]] = {}  # by block, the rank that last got it
        grid = placed.parallel.grid()[:, 0]
        batch_of = np.zeros(grid.size, int)
        batch_of[grid] = np.arange(grid.shape[1])[:, None]
        for number, (places, steps) in enumerate(zip(placed.places, placed.steps, strict=True)):
            inner, outer = (
                callers_of([step for step in steps if step.is_in_node == wanted], network, places, batch_of)
                for wanted in (True, False)
            )
            self.in_node.append(in_node(inner))
            if outer and Feature.PACING in network.supports:
                self.between_nodes.append(SampledExchanges(outer, network, self.rules.times.overlaps, interval))
            elif outer:
                self.between_nodes.append(SentExchanges(outer, network, self.rules.times.overlaps))
            exchanges = self.in_node[-1], self.between_nodes[-1] if outer else None
            siblings: list[Scheduler] = []
            for _ in range(self.rules.batches):
                self.schedulers.append(
                    Scheduler(number, self.rules, network, places[grid], exchanges, handlers, siblings)
                )
        # Idle schedulers take turns, and all replicas should get a batch before any gets a second.
        self.schedulers = [
            each for turn in range(self.rules.batches) for each in self.schedulers[turn :: self.rules.batches]
        ]

    def route(self, request: Request) -> int:
        """Queue a request, and return the number of its replica. Tokens that a rank has cached do not count as load."""
        replica = min(self.schedulers, key=_LEAST_LOADED) if len(self.schedulers) > 1 else self.schedulers[0]
        rank = replica.tokens_by_rank.index(min(replica.tokens_by_rank))
        if self.rules.prefills and request.prefix:
            holders = (self._holders[block] for block in reversed(request.prefix) if block in self._holders)

            def cost(choice: tuple[Scheduler, int]) -> int:
                own, rank = choice
                return (
                    own.tokens_by_rank[rank] - own.caches[rank].blocks_found(request.prefix) * self.rules.block_tokens
                )

            replica, rank = min((replica, rank), next(holders, (replica, rank)), key=cost)
            self._holders.update(dict.fromkeys(request.prefix, (replica, rank)))
        replica.submit(request, rank)
        return replica.number


_LEAST_LOADED = attrgetter("tokens_held", "last_request")  # idle replicas take turns
