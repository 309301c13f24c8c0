"""A replica's scheduler: continuous batching, with prompts in chunks and a KV cache of limited size."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import simpy

from netsim.network import Network
from netsim.support.errors import RunError
from netsim.support.units import MAX_TIME, NEVER, PAST_MAX_TIME
from netsim.workload.serving.cache import KvCache
from netsim.workload.serving.costs import ComputeTimes
from netsim.workload.serving.exchanges import InNodeExchanges, SentExchanges, joined
from netsim.workload.serving.requests import Request

Process = Generator[simpy.Event, Any, None]
_A_MICROSECOND, _ROUNDING, _MOST_BEND = 10**6, 1e-9, 0.002


@dataclass
class Rules:
    """What all replicas of a pool have in common."""

    prefills: bool
    decodes: bool
    ranks: int  # data-parallel ranks, each with its own batch and cache
    max_batch: int
    max_tokens: int
    mixes_phases: bool
    cache_capacity: int  # this and `cache_bytes` are added up over the stages of a pipeline
    batches: int  # that a replica has at once, each with a scheduler
    block_tokens: int
    cache_bytes: Callable[[int], int]  # of so many tokens, on one tensor rank
    times: ComputeTimes

    def bytes_reserved(self, input_tokens: int, output_tokens: int, blocks: int) -> int:
        """Return the memory that a request takes. Its whole answer is reserved at once, so none is ever evicted."""
        size = self.cache_bytes(input_tokens + output_tokens * self.decodes)
        # A shared block has all layers, even those that attend only to a window.
        return max(size, blocks * self.cache_bytes(self.block_tokens)) if blocks and self.prefills else size


class Handlers(NamedTuple):
    """What a replica calls as a request moves on. Each gets the request, the replica and the data-parallel rank."""

    admitted: Callable[[Request, "Scheduler", int], None]  # a replica that only decodes has reserved its memory
    prefilled: Callable[[Request, "Scheduler", int], None]
    ended: Callable[[Request], None]


class _Chunks(NamedTuple):
    """The prompts' share of an iteration."""

    tokens: dict[int, int]  # by rank
    attention: dict[int, float]
    completed: list[tuple[Request, int]]  # each with its rank


def _time_of(steps: int, first: float, growth: float) -> float:
    """Return the time of some steps, each of which takes `growth` longer than the one before."""
    return steps * (first + (steps - 1) * growth / 2)


def _steps_in(time: float, first: float, growth: float) -> float:
    """Return the inverse of `_time_of`."""
    linear = first - growth / 2
    return 2 * time / (linear + math.sqrt(max(linear**2 + 2 * growth * time, 0)))


class Scheduler:
    """A Scheduler runs iterations. Each gives a token to every request that is decoding, and prefills some prompts.

    Between two changes of its batch, decoding steps differ only by the growth of the caches, so they pass in one jump.
    """

    def __init__(
        self,
        number: int,
        rules: Rules,
        network: Network,
        places: np.ndarray,
        exchanges: tuple[InNodeExchanges, SentExchanges | None],
        handlers: Handlers,
        siblings: list["Scheduler"],
    ) -> None:
        """`places` has its GPUs by [tensor rank, data-parallel rank, pipeline stage].

        It adds itself to `siblings`: the schedulers of its replica's batches, which share their caches.
        """
        self.number, self.rules, self.places, self._handlers = number, rules, places, handlers
        self._network, self._env, (self._in_node, self._between_nodes) = network, network.env, exchanges
        ranks = range(rules.ranks)
        block_bytes, self._siblings = rules.cache_bytes(rules.block_tokens), siblings
        self.caches: list[KvCache] = (
            siblings[0].caches if siblings else [KvCache(rules.cache_capacity, block_bytes) for _ in ranks]
        )
        siblings.append(self)
        self.tokens_by_rank = [0] * rules.ranks  # the tokens of the requests that each rank has
        self.tokens_held, self.last_request = 0, -1
        self.busy_time = self.exchange_time = self.network_time = 0.0  # each is a part of the one before
        self._waiting: list[deque[Request]] = [deque() for _ in ranks]
        self._half_done: list[Request | None] = [None] * rules.ranks  # a prompt that awaits its next chunk
        self._with_prompts: dict[int, None] = {}  # the ranks that have either, in a fixed order
        self._admitted = [0] * rules.ranks
        self._joining: list[tuple[Request, int]] = []
        self._decoding = [0] * rules.ranks
        self._context = [0] * rules.ranks  # the tokens that those have cached, less `_step` for each
        self._endings: list[tuple[int, int, Request, int]] = []  # a heap by the step at which each ends
        self._step, self._next_fault = 0, 0
        self.decoded: list[tuple[float, float, int]] = []  # for time series: from when to when, and how many tokens
        self._iterations, self._shortest = 0, math.inf
        self._is_interruptible = False
        self._process = self._env.process(self._run())

    @property
    def time_of_requests(self) -> float:
        """Its busy time beyond that of the shortest iteration: the part that larger batches would not save."""
        return self.busy_time - self._iterations * self._shortest if self._iterations else 0

    def submit(self, request: Request, rank: int) -> None:
        """Queue a request at a rank."""
        self._add_tokens(request, rank, 1)
        self.last_request = request.number
        self._waiting[rank].append(request)
        if not self.rules.prefills:
            self._admit_for_decoding(rank)
        elif rank not in self._with_prompts:
            self._with_prompts[rank] = None
            self._wake()

    def join(self, request: Request, rank: int) -> None:
        """Have a request, whose KV cache has arrived, decode from the next iteration on."""
        self._joining.append((request, rank))
        self._wake()

    def release(self, request: Request, rank: int) -> None:
        """Free a request's memory and its place in the batch."""
        self.caches[rank].release(request, request.prefix if self.rules.prefills else ())
        self._admitted[rank] -= 1
        self._add_tokens(request, rank, -1)
        for each in self._siblings:
            if not self.rules.prefills:
                each._admit_for_decoding(rank)
            elif each._waiting[rank]:
                each._wake()

    def _add_tokens(self, request: Request, rank: int, sign: int) -> None:
        tokens = sign * (request.input_tokens + request.output_tokens * self.rules.decodes)
        self.tokens_by_rank[rank] += tokens
        self.tokens_held += tokens

    def _wake(self) -> None:
        if self._is_interruptible:
            self._is_interruptible = False
            self._process.interrupt()

    def _admit(self, rank: int) -> Request | None:
        """Take the first request that waits at a rank, if the batch and the cache have room."""
        waiting, rules = self._waiting[rank], self.rules
        if not waiting or self._admitted[rank] >= rules.max_batch:
            return None
        request, cache = waiting[0], self.caches[rank]
        prefix = request.prefix if rules.prefills else ()
        found = prefix and prefix[: cache.blocks_found(prefix)]
        size = rules.bytes_reserved(request.input_tokens, request.output_tokens, len(prefix))
        if not cache.reserve(request, size, found):
            return None
        self._admitted[rank] += 1
        if rules.prefills:
            request.cached_tokens = len(found) * rules.block_tokens
            # The last token is always computed, since it gives the first token of the answer.
            request.prefilled = min(request.cached_tokens, request.input_tokens - 1)
            request.first_token_network = -self.network_time
        return waiting.popleft()

    def _admit_for_decoding(self, rank: int) -> None:
        while request := self._admit(rank):
            self._handlers.admitted(request, self, rank)

    def _run(self) -> Process:
        env = self._env
        while True:
            if env.now >= self._next_fault:
                self._note_faults()
            if self._joining:
                for request, rank in self._joining:
                    self._start_decoding(request, rank)
                self._joining.clear()
            if self._with_prompts and (chunks := self._next_chunks()).tokens:
                yield from self._prefill(chunks)
            elif self._endings:
                yield from self._decode()
            else:
                yield from self._sleep(env.event())
                yield env.timeout(0)  # for the other requests of this instant

    def _sleep(self, event: simpy.Event) -> Generator[simpy.Event, Any, bool]:
        """Wait for an event. Returns whether new work came first."""
        self._is_interruptible = True
        try:
            yield event
        except simpy.Interrupt:
            return True
        self._is_interruptible = False
        return False

    def _note_faults(self) -> None:
        """Take the speeds of the GPUs and of the links within nodes, which hold until the next fault."""
        network = self._network
        self._next_fault = next((time for time in network.fault_timeline.times() if time > network.now), NEVER)
        slowest = max(network.compute_time(place, _A_MICROSECOND) for place in self.places.ravel().tolist())
        self._gpu_slowdown, self._in_node_times = slowest / _A_MICROSECOND, self._in_node.times_now()

    def _next_chunks(self) -> _Chunks:
        """Fill each rank's budget of tokens with prompts, in the order of their arrival."""
        rules, chunks = self.rules, _Chunks({}, {}, [])
        for rank in list(self._with_prompts):
            budget = left = rules.max_tokens - self._decoding[rank] * rules.mixes_phases
            attention = 0.0
            while left > 0 and (request := self._half_done[rank] or self._admit(rank)):
                start = request.prefilled
                request.prefilled = end = min(request.input_tokens, start + left)
                left, attention = left - (end - start), attention + rules.times.prefill_attention(start, end)
                self._half_done[rank] = request if end < request.input_tokens else None
                if end == request.input_tokens:
                    chunks.completed.append((request, rank))
            if left < budget:
                chunks.tokens[rank], chunks.attention[rank] = budget - left, attention
            if not (self._half_done[rank] or self._waiting[rank]):
                del self._with_prompts[rank]
        return chunks

    def _longest_attention(self, steps_ahead: int) -> float:
        """Return the time for attention in a decoding step on the rank that has cached the most."""
        step, decoding = self._step + steps_ahead, self._decoding
        if len(decoding) == 1:
            return self.rules.times.decode_attention(decoding[0], self._context[0] + decoding[0] * step)
        cached = [context + count * step for count, context in zip(decoding, self._context, strict=False)]
        most = max(cached)
        return self.rules.times.decode_attention(decoding[cached.index(most)], most)

    def _local_time(self, tokens: list[int], emitted: int, attention: float, has_prefill: bool) -> tuple[float, float]:
        """Return an iteration's time without what leaves a node, and the part of it that collectives take."""
        times, most = self.rules.times, max(tokens)
        compute = self._gpu_slowdown * times.on_gpu(most, -(-sum(tokens) // len(tokens)), emitted, attention)
        exposed = max(self._in_node_times[most] - compute, 0) if times.overlaps else self._in_node_times[most]
        return times.with_host(compute + exposed, emitted, has_prefill), exposed

    def _prefill(self, chunks: _Chunks) -> Process:
        """Run one iteration that has prompts."""
        decodes = self.rules.mixes_phases and bool(self._endings)
        tokens = self._decoding.copy() if decodes else [0] * self.rules.ranks
        emitted = max(tokens) + -(-len(chunks.completed) // len(chunks.tokens))
        attention = self._longest_attention(0) if decodes else 0.0
        for rank, count in chunks.tokens.items():
            own = self.rules.times.decode_attention(tokens[rank], self._context[rank] + tokens[rank] * self._step)
            attention = max(attention, chunks.attention[rank] + own * decodes)
            tokens[rank] += count
        yield from self._iterate(tokens, *self._local_time(tokens, emitted, attention, True))
        if decodes:
            self._advance(1)
        for request, rank in chunks.completed:
            request.first_token_network += self.network_time
            if request.prefix:
                self.caches[rank].share(request, request.prefix[request.cached_tokens // self.rules.block_tokens :])
            self._handlers.prefilled(request, self, rank)

    def _iterate(self, tokens: list[int], local: float, exposed: float) -> Process:
        if self._between_nodes:
            waited = yield from self._between_nodes.iterate(local, tokens)
        else:
            waited = 0
            yield self._timeout(local)
        self._count(tokens, 1, local + waited, exposed + waited, waited)

    def _timeout(self, duration: float) -> simpy.Event:
        if self._env.now + duration > MAX_TIME:
            raise RunError(PAST_MAX_TIME)
        return self._env.timeout(round(duration))

    def _count(self, tokens: list[int], iterations: int, busy: float, exposed: float, waited: float) -> None:
        self._in_node.tokens += iterations * sum(tokens) / len(tokens)
        self.busy_time += busy
        self._iterations += iterations
        if iterations and busy < self._shortest * iterations:
            self._shortest = busy / iterations
        self.exchange_time += exposed
        self.network_time += waited

    def _decode(self) -> Process:
        """Run decoding steps until a request ends, new work comes, or the times may have changed."""
        begin, tokens, emitted = self._env.now, self._decoding, max(self._decoding)
        steps, until, sending = self._endings[0][0] - self._step, self._next_fault, 0.0
        local, exposed = self._local_time(tokens, emitted, self._longest_attention(0), False)
        if self._between_nodes:
            sending, holds_until = self._between_nodes.time_of(tokens)
            until = min(until, holds_until)
        first, growth = joined(local, sending, self.rules.times.overlaps), 0.0
        if steps > 1 and begin + first <= until:
            steps, growth = self._linear_stretch(steps, first, sending)
        if until < NEVER and (steps := min(steps, int(_steps_in(max(until - begin, 0), first, growth)))) < 1:
            yield from self._iterate(tokens, local, exposed)
            self._advance(1)
            return
        if (yield from self._sleep(self._timeout(_time_of(steps, first, growth)))):
            elapsed = self._env.now - begin
            steps = min(math.ceil(_steps_in(elapsed, first, growth) - _ROUNDING), steps)
            yield self._timeout(max(_time_of(steps, first, growth) - elapsed, 0))
        waited = steps * (first - local)
        self._count(tokens, steps, self._env.now - begin, steps * exposed + waited, waited)
        if self._between_nodes:
            self._between_nodes.add(tokens, steps)
        self._advance(steps, begin)

    def _linear_stretch(self, steps: int, first: float, sending: float) -> tuple[int, float]:
        """Return how many of the next steps grow evenly, and by how much. A window or a floor bends the line."""
        tokens, times = self._decoding, self.rules.times

        def time_of_step(ahead: int) -> float:
            local, _ = self._local_time(tokens, max(tokens), self._longest_attention(ahead), False)
            return joined(local, sending, times.overlaps)

        last = time_of_step(steps - 1)
        while not times.grows_evenly and steps > 2:
            middle = time_of_step(half := (steps - 1) // 2)
            if abs(first + (last - first) * half / (steps - 1) - middle) <= _MOST_BEND * middle:
                break
            steps, last = half + 1, middle
        return steps, (last - first) / (steps - 1)

    def _start_decoding(self, request: Request, rank: int) -> None:
        """Put a request that has its first token into the batch."""
        request.later_network = -self.network_time
        self._decoding[rank] += 1
        self._context[rank] += request.input_tokens + 1 - self._step
        heapq.heappush(self._endings, (self._step + request.output_tokens - 1, request.number, request, rank))

    def _advance(self, steps: int, begin: float = 0) -> None:
        """Count decoding steps that began at `begin`, and end the requests that they complete."""
        if self._network.keeps_accounts and steps:
            self.decoded.append((begin if steps > 1 else self._env.now, self._env.now, steps * len(self._endings)))
        self._step = step = self._step + steps
        while self._endings and self._endings[0][0] <= step:
            _, _, request, rank = heapq.heappop(self._endings)
            self._decoding[rank] -= 1
            self._context[rank] -= request.input_tokens + request.output_tokens - step
            request.later_network += self.network_time
            self.release(request, rank)
            self._handlers.ended(request)
