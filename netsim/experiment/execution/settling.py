"""Lengthens a run whose figures have not settled, as far as the user left its lengths to netsim."""

from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from netsim.experiment.execution.engines import effort_of, packets_to_simulate
from netsim.experiment.spec.run import RunSpec
from netsim.network.engine import ENGINES
from netsim.support.errors import InputError
from netsim.support.settings import parse
from netsim.workload.base import Lengths

MAX_LENGTHENINGS = 4
MAX_PACKETS, MAX_PACKETS_IN_PYTHON = 50_000_000, 500_000  # in a lengthened run: about a minute's work


def at_the_cap(lengths: Lengths) -> str:
    """Word the warning for a run that needs longer lengths than netsim gives it."""
    return (
        f"netsim lengthens a run by itself at most {MAX_LENGTHENINGS} times, and to at most {MAX_PACKETS:,} packets "
        f"({MAX_PACKETS_IN_PYTHON:,} on `simpy`), which was not enough; give a longer "
        f"`{next(iter(lengths)).rpartition('.')[2]}`"
    )


def is_left_to_netsim(given: RunSpec, key: str) -> bool:
    """Tell whether the user did not give one of a workload's lengths."""
    return _value_at(given.workload, key) is None


def left_to_netsim(given: RunSpec, requests: list[Lengths]) -> Lengths:
    """Return the requested lengths that the user did not give. A request is void if the user gave its main length."""
    lengths: Lengths = {}
    for request in requests:
        free = [key for key in request if is_left_to_netsim(given, key)]
        if next(iter(request)) in free:
            lengths |= {key: max(request[key], lengths.get(key, 0)) for key in free}
    return lengths


def lengthened(given: RunSpec, spec: RunSpec, requests: list[Lengths]) -> RunSpec | None:
    """Return `spec` with all the requested lengths, or else with one request's. Returns None if none fits the cap."""
    # A large network starts with less than its default lengths, and may always have those.
    most = max(MAX_PACKETS if ENGINES[given.engine].is_compiled else MAX_PACKETS_IN_PYTHON, _packets(given))
    for granted in (requests, *([each] for each in reversed(requests))):
        if lengths := left_to_netsim(given, granted):
            with suppress(InputError):  # the run is past one of netsim's limits
                parse(RunSpec, (longer := with_lengths(spec, lengths)).resolved())
                if _packets(longer) <= most:
                    return longer
    return None


def _packets(spec: RunSpec) -> float:
    return packets_to_simulate(spec, effort_of(spec, spec.workload.prepare(spec.topology, spec.seed)))


def with_defaults(spec: RunSpec, lengths: Lengths) -> RunSpec:
    """Return a run in which these lengths stand wherever it has none."""
    return with_lengths(spec, left_to_netsim(spec, [{key: length} for key, length in lengths.items()]))


def with_lengths(spec: RunSpec, lengths: Lengths) -> RunSpec:
    """Return a copy of a run with other lengths in its workload."""
    for key, length in lengths.items():
        spec = with_value(spec, ["workload", *key.split(".")], length)
    return spec


def _value_at(section: Any, dotted_key: str) -> Any:
    for key in dotted_key.split("."):
        section = section[int(key)] if isinstance(section, list) else getattr(section, key)
    return section


def with_value(section: BaseModel | list, keys: list[str], value: Any) -> Any:
    """Return a copy of some settings, with another value at a path of keys."""
    if not keys:
        return value
    changed = with_value(_value_at(section, keys[0]), keys[1:], value)
    if isinstance(section, list):
        return [changed if index == int(keys[0]) else each for index, each in enumerate(section)]
    return section.model_copy(update={keys[0]: changed})
