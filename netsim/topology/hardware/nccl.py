"""What NCCL can use on a node. `collectives/nccl/` has what follows from it."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from netsim.support.settings import Settings, one_of

GENERATIONS = ("ampere", "hopper", "blackwell")
PROTOCOLS = ("ll", "ll128", "simple")


def _as_list(given: Any) -> Any:
    return given.split(",") if isinstance(given, str) else given


Protocols = Annotated[list[Annotated[str, one_of(PROTOCOLS)]], Field(min_length=1), BeforeValidator(_as_list)]


class Nccl(Settings):
    """An Nccl makes a node's collectives pay for NCCL's protocols, and says what `algorithm: auto` may choose."""

    generation: Annotated[str, one_of(GENERATIONS)] = "hopper"
    protocols: Protocols = Field(default=list(PROTOCOLS))
    nvls: bool = False  # the node's `scale_up` switch can reduce
    sharp: bool = False  # so can the network's switches
