"""The `traffic_class` setting of a workload or a job."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer

from netsim.support.settings import Name, Settings, used_only


def _for(what: str) -> Any:
    return used_only(None, f"where {what} crosses the network")


class ClassChoice(Settings):
    """The traffic class for each kind of a workload's traffic. A kind that has none takes the `default`."""

    default: Name | None = used_only(None, "by traffic that has no class of its own")
    tensor: Name | None = _for("tensor-parallel traffic")
    context: Name | None = _for("context-parallel traffic")
    expert: Name | None = _for("the experts' traffic")
    data: Name | None = _for("data-parallel traffic")
    pipeline: Name | None = _for("traffic between pipeline stages")
    kv_cache: Name | None = _for("a KV cache")
    storage: Name | None = _for("traffic to or from storage")
    checkpoint: Name | None = _for("a checkpoint")

    def class_for(self, kinds: tuple[str, ...]) -> str | None:
        """Return the class of the first of these kinds of traffic that has one, or else the default."""
        names = (getattr(self, kind, None) for kind in (*kinds, "default"))
        return next(filter(None, names), None)


def _as_mapping(given: Any) -> Any:
    return given if isinstance(given, Mapping | ClassChoice) else {"default": given}


def _as_written(choice: ClassChoice) -> Any:
    given = {kind: name for kind, name in vars(choice).items() if name}
    return given["default"] if list(given) == ["default"] else given


AnyClassChoice = Annotated[ClassChoice, BeforeValidator(_as_mapping), PlainSerializer(_as_written)]
