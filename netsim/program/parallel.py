"""How a job is split over its GPUs."""

import math
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from netsim.support.settings import Count, KeyProblem, Settings, one_of, used_only

AXES = ("tensor", "context", "data", "pipeline")
SCHEDULES = ("1f1b", "gpipe", "interleaved", "zero_bubble", "dualpipe")
Degree = Annotated[Count, Field(le=2**18)]


class Parallel(Settings):
    """The degree of each kind of parallelism, and the options that go with them."""

    layout: Annotated[str, one_of(["auto"])] | None = None  # netsim chooses the degrees that are not given
    tensor: Degree = 1
    context: Degree = 1
    data: Degree | None = None  # by default what fills `ranks`
    pipeline: Degree = 1
    expert: Degree = 1  # groups of consecutive context and data ranks
    expert_tensor: Degree | None = used_only(None, "by models with experts")  # by default `tensor`
    ring_attention: bool | None = used_only(None, "with `parallel.context`")  # by default the software's
    sequence: bool | None = used_only(None, "with `parallel.tensor`, whose group it splits the sequence over")
    zero: Annotated[int, Field(ge=0, le=3)] = used_only(0, "where several ranks hold the same weights")
    shard_group: Degree | None = used_only(None, "with `parallel.zero`")  # by default all that hold the same weights
    schedule: Annotated[str, one_of(SCHEDULES)] = "1f1b"
    interleave: Degree = 1  # chunks of layers on each pipeline stage
    order: list[Annotated[str, one_of(AXES)]] = used_only(list(AXES), "where the job is split in two ways or more")

    @model_validator(mode="before")
    @classmethod
    def _no_degree_is_auto(cls, given: Any) -> Any:
        for key, value in given.items() if isinstance(given, dict) else ():
            if key != "layout" and value == "auto":
                raise KeyProblem(key, "write `layout: auto` in its place, which chooses every degree that is not given")
        return given

    @model_serializer(mode="wrap")
    def _without_open_choices(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Under `auto` a value that is written is held, so a default must not be written out."""
        written = serialize(self)
        return {key: written[key] for key in written if key in self.model_fields_set or not written.get("layout")}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sorted(self.order) != sorted(AXES):
            raise KeyProblem("order", f"list each of {', '.join(AXES)} once")
        if self.schedule == "interleaved" and self.interleave == 1:
            raise KeyProblem("interleave", "an interleaved schedule needs 2 or more chunks a stage; set it")
        if self.interleave > 1 and (self.schedule not in ("1f1b", "interleaved") or self.pipeline == 1):
            raise KeyProblem("interleave", "needs a `pipeline`, and goes only with the 1f1b schedule; remove it")
        if self.schedule == "dualpipe" and self.pipeline % 2:
            raise KeyProblem("pipeline", "dualpipe is fed from both ends, and needs an even number of stages")
        if self.tensor % (self.expert_tensor or 1):
            raise KeyProblem("expert_tensor", f"must divide the tensor parallelism of {self.tensor}")
        return self

    def in_effect(self, splits_sequence: bool) -> "Parallel":
        """Return the layout with its options settled. `splits_sequence` is the default of `sequence`."""
        options = {
            "sequence": self.tensor > 1 and (splits_sequence if self.sequence is None else self.sequence),
            "zero": self.zero if self.weight_holders > 1 or self.groups()["replicas"].shape[1] > 1 else 0,
            "order": self.order if sum(self.degree(axis) > 1 for axis in AXES) > 1 else list(AXES),
        }
        return self.model_copy(update=options)

    def degree(self, axis: str) -> int:
        """Return the degree of parallelism along an axis, which is 1 if it is not set."""
        return getattr(self, axis) or 1

    @property
    def ranks(self) -> int:
        """The number of ranks that the layout takes."""
        return math.prod(map(self.degree, AXES))

    @property
    def weight_holders(self) -> int:
        """The number of ranks that hold the same weights, other than those of experts."""
        return self.degree("data") * self.context * self._mirrors

    @property
    def _mirrors(self) -> int:
        """The number of stages that hold the same layers: two under DualPipe, and otherwise one."""
        return 2 if self.schedule == "dualpipe" else 1

    def grid(self) -> np.ndarray:
        """Return the ranks in an array that is indexed by [tensor, context, data, pipeline]."""
        grid = np.arange(self.ranks).reshape([self.degree(axis) for axis in self.order], order="F")
        return grid.transpose([self.order.index(axis) for axis in AXES])

    def groups(self) -> dict[str, np.ndarray]:
        """Return, for each kind of group, an array with a row of ranks for each group."""
        half = self.pipeline // self._mirrors
        grid = np.stack([self.grid()[..., :half], self.grid()[..., ::-1][..., :half]][: self._mirrors], axis=-1)
        # Gradients are summed over all ranks that hold the same weights, which context ranks do too.
        groups = {"tensor": _along(grid, 0), "context": _along(grid, 1)}
        # As in Megatron-Core, a stage's ranks are regrouped for the experts: tensor ranks first, then context and data.
        experts = grid.reshape((self.expert_tensor or self.tensor, self.expert, -1, half, self._mirrors), order="F")
        groups |= {"expert": _along(experts, 1), "data": _along(grid, 1, 2, 4), "replicas": _along(experts, 2, 4)}
        return groups | ({"expert_tensor": _along(experts, 0)} if self.expert_tensor else {})


def _along(grid: np.ndarray, *axes: int) -> np.ndarray:
    """Return a row for each set of ranks that differ only along these axes."""
    size = math.prod(grid.shape[axis] for axis in axes)
    return np.sort(np.moveaxis(grid, axes, range(-len(axes), 0)).reshape(-1, size))
