"""The requests that a served model gets: drawn at random, or read from a trace."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, PlainValidator, TypeAdapter, model_validator

from netsim.support.errors import InputError, located
from netsim.support.seeds import generator
from netsim.support.settings import Count, Index, InputPath, KeyProblem, Settings
from netsim.support.units import MAX_TIME, PS_PER_S
from netsim.workload.serving.traces import BLOCK_TOKENS, MAX_REQUESTS, MAX_TOKENS, read_trace

_TOKENS: TypeAdapter[int] = TypeAdapter(Annotated[Count, Field(le=MAX_TOKENS)])


def _length(given: Any) -> int | list[int]:
    if not isinstance(given, list):
        return _TOKENS.validate_python(given)
    ends = list(map(_TOKENS.validate_python, given))
    if len(ends) != 2 or ends[0] > ends[1]:
        raise InputError("give a number, or [fewest, most] to draw from; to try several values, use `sweep`")
    return ends


Length = Annotated[Any, PlainValidator(_length)]


class RequestList(NamedTuple):
    """All requests of a run, in the order in which they are sent."""

    arrivals: np.ndarray  # in picoseconds; all 0 if `clients` send them
    input_tokens: np.ndarray
    output_tokens: np.ndarray
    prefixes: list[tuple[int, ...]]  # of each request, the ids of the whole blocks of its input that others may share
    block_tokens: int


class Requests(Settings):
    """Where the requests come from, and how long they are."""

    count: Annotated[Count, Field(le=MAX_REQUESTS)] | None = None  # of a trace, by default all
    rate: Annotated[float, Field(gt=0)] | None = None  # a second
    clients: Annotated[Count, Field(le=MAX_REQUESTS)] | None = None  # each sends again when its answer is complete
    path: InputPath | None = None
    input_tokens: Length = None
    output_tokens: Length = None
    shared_tokens: Index = 0  # at the start of every input, as a system prompt is

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.rate and self.clients:
            raise KeyProblem("clients", "give either a `rate` or `clients`, not both")
        if self.path:
            for key in ("input_tokens", "output_tokens", "shared_tokens"):
                if getattr(self, key):
                    raise KeyProblem(key, "the trace at `path` gives the lengths; remove one of the two")
            return self
        if not (self.rate or self.clients):
            raise InputError("give a `rate` a second, a number of `clients`, or the `path` of a trace")
        for key in ("count", "input_tokens", "output_tokens"):
            if not getattr(self, key):
                raise KeyProblem(key, "this key is required without a `path`; add it")
        if self.shared_tokens > (fewest := np.min(self.input_tokens)):
            raise KeyProblem("shared_tokens", f"is part of every input, and so at most {fewest:,}")
        return self

    def listed(self, seed: int) -> RequestList:
        """Return the requests. Raises InputError if the trace is malformed, or if they span too long a time."""
        seconds, inputs, outputs, prefixes = self._read(self.path) if self.path else self._drawn(seed)
        if seconds[-1] * PS_PER_S > MAX_TIME / 2:
            raise InputError(
                f"{'rate' if self.rate else 'path'}: the requests would span {seconds[-1] / 86_400:,.0f} days, "
                f"and the limit is {MAX_TIME / 2 / PS_PER_S / 86_400:.0f}; raise `rate`, or lower `count`"
            )
        arrivals = np.rint(seconds * PS_PER_S * (not self.clients)).astype(np.int64)
        return RequestList(arrivals, inputs, outputs, prefixes, self.shared_tokens or BLOCK_TOKENS)

    def _drawn(self, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[tuple[int, ...]]]:
        count = self.count or 0
        # Every rate gets the same draws, so the points of a sweep differ by their load alone.
        gaps = generator(seed, "arrivals").exponential(size=count) / (self.rate or np.inf)
        inputs, outputs = (
            generator(seed, key).integers(np.min(ends), np.max(ends), count, endpoint=True)
            for key, ends in (("inputs", self.input_tokens), ("outputs", self.output_tokens))
        )
        return np.cumsum(gaps) - gaps[0], inputs, outputs, [(0,) if self.shared_tokens else ()] * count

    def _read(self, path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[tuple[int, ...]]]:
        with located(f"path: {path}"):
            trace = read_trace(path)
        if (self.count or 0) > len(trace.seconds):
            raise InputError(f"count: the trace has only {len(trace.seconds):,} requests; lower it, or remove it")
        seconds, inputs, outputs = (column[: self.count] for column in trace[:3])
        if self.rate and len(seconds) > 1:
            if not seconds[-1]:
                raise InputError(
                    "rate: the trace's requests all arrive at once, so it has no rate to change; remove it"
                )
            seconds = seconds / seconds[-1] * (len(seconds) - 1) / self.rate
        return seconds, inputs, outputs, trace.prefixes[: self.count]


class Request:
    """A request on its way through the replicas. Times are in picoseconds."""

    __slots__ = (
        "arrival",
        "cached_tokens",
        "end",
        "first_token",
        "first_token_network",
        "input_tokens",
        "later_network",
        "number",
        "output_tokens",
        "prefilled",
        "prefix",
        "transfer",
    )

    def __init__(
        self, number: int, arrival: int, input_tokens: int, output_tokens: int, prefix: tuple[int, ...]
    ) -> None:
        self.number, self.arrival, self.prefix = number, arrival, prefix
        self.input_tokens, self.output_tokens = input_tokens, output_tokens
        self.cached_tokens = self.prefilled = 0  # of its input: those found in the cache, and all that are there so far
        self.first_token = self.end = 0
        self.transfer = -1  # how long its KV cache took to move, if it did
        # The time that it waited for the network, up to its first token and after it.
        self.first_token_network = self.later_network = 0.0
