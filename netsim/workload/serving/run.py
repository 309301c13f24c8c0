"""Runs a serving workload: sends the requests to the pools, and moves KV caches from one pool to the other."""

import math
from collections import defaultdict
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import simpy

from netsim.network import Network
from netsim.program.group import InNodeTimes
from netsim.support.compiled import records
from netsim.support.units import PS_PER_S, TIME, seconds
from netsim.workload.base import CallCounts, Outcome, Workload
from netsim.workload.delivery import delivery_metrics
from netsim.workload.serving import figures
from netsim.workload.serving.costs import ServingSoftware
from netsim.workload.serving.exchanges import InNodeExchanges, byte_time_of
from netsim.workload.serving.figures import Targets
from netsim.workload.serving.pool import PlacedPool, Pool
from netsim.workload.serving.requests import Request, RequestList
from netsim.workload.serving.scheduler import Handlers, Process, Scheduler

# A replica's exchanges are sampled at this interval, but at most so many times in a run.
_SAMPLING_INTERVAL, _MOST_SAMPLES = TIME.parse("200ms"), 1000
_FEWEST_SAMPLES, _FEWEST_OF_A_REPLICA = 150, 20  # in a short run; the first figure is for all replicas together
_OVERLOADED = "requests arrive faster than they are served, so latencies grow with the length of the run"
_PACKETS_OF_AN_EXCHANGE = 1000  # that take as long as Python takes to start one


@dataclass
class Serving(Workload):
    """Serves a list of requests, with one pool or with a pool for each phase."""

    places: np.ndarray
    requests: RequestList
    clients: int | None
    has_rate: bool
    pools: list[PlacedPool]
    software: ServingSoftware
    targets: Targets | None
    notes: list[str]

    def __post_init__(self) -> None:
        self._run: _Run | None = None
        self.rough_compute_time = max(
            float(self.requests.arrivals[-1]), self._rough_iterations(self.pools[-1]) * self._step_time
        )
        exchanges = sum(self._rough_iterations(pool) * self._calls_between_nodes(pool) for pool in self.pools)
        self.fewest_packets = round(exchanges * _PACKETS_OF_AN_EXCHANGE)

    @property
    def _step_time(self) -> float:
        times = self.pools[-1].rules.times
        return times.with_host(times.on_gpu(1, 1, 1, 0), 1, False)

    def _rough_iterations(self, pool: PlacedPool) -> float:
        """Estimate the iterations of one replica."""
        requests, replicas = self.requests, len(pool.places)
        if not pool.rules.decodes:
            return len(requests.arrivals) / replicas
        alone, longest = requests.output_tokens.sum() / replicas, requests.output_tokens.max()
        in_full_batches = requests.output_tokens.sum() / min(self.clients or math.inf, pool.rules.max_batch * replicas)
        return float(max(min(alone, requests.arrivals[-1] / self._step_time), in_full_batches, longest))

    @staticmethod
    def _calls_between_nodes(pool: PlacedPool) -> int:
        return sum(step.repeats * len(step.calls) for steps in pool.steps for step in steps if not step.is_in_node)

    @property
    def rough_bytes(self) -> float:
        inputs, outputs = float(self.requests.input_tokens.sum()), float(self.requests.output_tokens.sum())
        size = 0.0
        for pool in self.pools:
            steps = (step for steps in pool.steps for step in steps if not step.is_in_node)
            of_a_token = sum(
                step.repeats * exchange.size * len(ranks) for step in steps for exchange, ranks in step.calls
            )
            tokens = inputs * pool.rules.prefills + outputs * pool.rules.decodes
            size += of_a_token * tokens / len(pool.places) / pool.rules.ranks
        return size + (inputs * self._transfer_bytes if len(self.pools) > 1 else 0)

    @property
    def _transfer_bytes(self) -> float:
        """The bytes that a token of a prompt sends to the pool that decodes."""
        pool = self.pools[-1]
        return pool.rules.cache_bytes(1) * pool.parallel.tensor

    @property
    def call_counts(self) -> CallCounts:
        parallel = self.pools[-1].parallel
        transfers = (len(self.pools) - 1) * len(self.requests.arrivals) * parallel.tensor * parallel.pipeline
        samples = sum(
            min(_MOST_SAMPLES, self._rough_iterations(pool)) * pool.places.size * 10
            for pool in self.pools
            if self._calls_between_nodes(pool)
        )
        return CallCounts(
            samples + 10 * transfers + 5 * len(self.requests.arrivals), max(pool.parallel.expert for pool in self.pools)
        )

    def progress(self, network: Network) -> float:
        return self._run.ended / len(self.requests.arrivals) if self._run else 0

    def run(self, network: Network) -> Generator[simpy.Event, Any, Outcome]:
        self._run = run = _Run(self, network)
        yield run.all_ended
        duration = network.now - run.begin
        yield from run.finish()
        table, link_use = run.table(), network.port_use()
        unmetered = run.in_node_times.add_traffic(link_use)
        replicas = [replica for pool in run.pools for replica in pool.schedulers]
        busy, exposed = (np.mean([getattr(each, name) for each in replicas]) for name in ("busy_time", "exchange_time"))
        demand = max(np.mean([each.time_of_requests for each in pool.schedulers]) for pool in run.pools)
        is_overloaded = not self.clients and figures.is_overloaded(table, seconds(float(demand)))
        metrics = figures.of_requests(table, self.targets, is_overloaded and self.has_rate) | {
            "completion_time_s": seconds(duration),
            "ranks": len(self.places),
            "compute_s": seconds(busy - exposed),
            "exposed_communication_s": seconds(exposed),
            "gpu_memory_bytes": max(pool.weights_bytes for pool in self.pools),
            "kv_cache_bytes": self.pools[-1].rules.cache_capacity // self.pools[-1].parallel.pipeline,
            **delivery_metrics(network.meter, network.now - run.begin, unmetered),
        }
        return Outcome(
            metrics,
            link_use,
            network.now - run.begin,
            self.notes + [_OVERLOADED] * is_overloaded,
            {"requests": table, "decoded": run.decoded()},
            run.in_node_times.add_traffic,
            judged_by=round(np.mean(table["end_s"] - table["arrival_s"]) * PS_PER_S),
        )

    def describe_stall(self) -> str:
        return "the network stopped with a KV cache or an exchange of a replica undelivered"


class _Run:
    """The state of a Serving workload while it runs."""

    def __init__(self, serving: Serving, network: Network) -> None:
        self._serving, self._network, self._env, self.begin = serving, network, network.env, network.now
        listed, software = serving.requests, serving.software
        columns = (self.begin + listed.arrivals).tolist(), listed.input_tokens.tolist(), listed.output_tokens.tolist()
        self._requests = list(map(Request, range(len(listed.prefixes)), *columns, listed.prefixes))
        self._replicas = np.full((len(serving.pools), len(self._requests)), -1)  # of each request, in each pool
        self._sent, self.ended, self.all_ended = 0, 0, self._env.event()
        self._overhead = software.request_overhead
        self._sources: dict[Request, tuple[Scheduler, int]] = {}  # where the caches are that have yet to move
        self.in_node_times = InNodeTimes(network)
        in_node = partial(InNodeExchanges, times=self.in_node_times, latency_share=software.collective_latency)
        handlers = Handlers(self._start_transfer, self._prefilled, self._end)
        self.pools = [Pool(pool, network, handlers, in_node, self._sampling_interval) for pool in serving.pools]
        if len(self.pools) > 1:
            self._pairs = _transfer_pairs(*(pool.schedulers[0].places[:, 0].shape for pool in self.pools))
            self._transfer_overhead = software.transfer_overhead
            self._lost_per_byte = byte_time_of(network) * (1 / software.transfer_efficiency - 1)
        if serving.clients:
            for _ in range(serving.clients):
                self._send_next()
        else:
            self._env.process(self._arrive())
        self._counted_at = self.begin

    def _sampling_interval(self) -> float:
        """Return the time between two samples of a replica's exchanges, from an estimate of the run's length."""
        elapsed, clients = self._env.now - self.begin, self._serving.clients or math.inf
        length = max(
            self._serving.rough_compute_time, elapsed, elapsed * len(self._requests) / max(self.ended, clients)
        )
        fewest = max(_FEWEST_SAMPLES / len(self._serving.pools[-1].places), _FEWEST_OF_A_REPLICA)
        return min(max(_SAMPLING_INTERVAL, length / _MOST_SAMPLES), length / fewest)

    def _after(self, delay: int, action: Callable[..., None], *arguments: Any) -> None:
        self._env.timeout(delay).callbacks.append(lambda _: action(*arguments))

    def _arrive(self) -> Process:
        for request in self._requests:
            if (delay := request.arrival + self._overhead - self._env.now) > 0:
                yield self._env.timeout(delay)
            self._route(request, 0)

    def _send_next(self) -> None:
        """Have a client send the next request, if one is left."""
        if self._sent < len(self._requests):
            request, self._sent = self._requests[self._sent], self._sent + 1
            request.arrival = int(self._env.now)
            self._after(self._overhead, self._route, request, 0)

    def _route(self, request: Request, pool: int) -> None:
        self._replicas[pool, request.number] = self.pools[pool].route(request)

    def _prefilled(self, request: Request, replica: Scheduler, rank: int) -> None:
        request.first_token = int(self._env.now)
        if request.output_tokens == 1:
            replica.release(request, rank)
            self._end(request)
        elif replica.rules.decodes:
            replica.join(request, rank)
        else:
            self._sources[request] = replica, rank
            self._route(request, 1)

    def _start_transfer(self, request: Request, replica: Scheduler, rank: int) -> None:
        self._env.process(self._transfer(request, replica, rank))

    def _transfer(self, request: Request, target: Scheduler, rank: int) -> Process:
        """Move a request's KV cache. Its first token goes to the client only when the cache has arrived."""
        begin, (source, source_rank) = self._env.now, self._sources.pop(request)
        network, size = self._network.carrying("kv_cache"), target.rules.cache_bytes(request.input_tokens)
        senders, receivers = source.places[:, source_rank].ravel().tolist(), target.places[:, rank].ravel().tolist()
        lost = self._lost_per_byte * size * self._busiest_share(senders, receivers)
        yield self._env.timeout(round(self._transfer_overhead + lost))
        yield self._env.all_of(
            [network.send(senders[src], receivers[dst], math.ceil(size * share)) for src, dst, share in self._pairs]
        )
        request.first_token, request.transfer = int(self._env.now), int(self._env.now - begin)
        request.first_token_network += request.transfer
        source.release(request, source_rank)
        target.join(request, rank)

    def _busiest_share(self, senders: list[int], receivers: list[int]) -> float:
        """Return the most of a cache that any NIC sends or receives."""
        gpus, shares = self._network.servers.node.gpus, defaultdict[int, float](float)
        for src, dst, share in self._pairs:
            if senders[src] // gpus != receivers[dst] // gpus:
                shares[senders[src]] += share
                shares[receivers[dst]] += share
        return max(shares.values(), default=0)

    def _end(self, request: Request) -> None:
        request.end, self.ended = int(self._env.now), self.ended + 1
        if self._serving.clients:
            self._send_next()
        if self.ended == len(self._requests):
            self.all_ended.succeed()
        elif self._network.keeps_accounts and request.end > self._counted_at + self._sampling_interval():
            self._count_in_nodes()

    def _count_in_nodes(self) -> None:
        self._counted_at = self._network.now
        for pool in self.pools:
            for exchanges in pool.in_node:
                exchanges.count()

    def finish(self) -> Process:
        """Count and send the traffic that lags behind the last token."""
        self._count_in_nodes()
        yield self._env.all_of([self._env.process(each.finish()) for pool in self.pools for each in pool.between_nodes])

    def decoded(self) -> np.ndarray:
        """Return when the tokens after each request's first were given."""
        rows = [row for pool in self.pools for each in pool.schedulers for row in each.decoded]
        start, end, tokens = np.array(rows, float).reshape(-1, 3).T
        return records(len(rows), figures.DECODED, start_s=start / PS_PER_S, end_s=end / PS_PER_S, tokens=tokens)

    def table(self) -> np.ndarray:
        """Return a row for each request."""

        def column(name: str) -> np.ndarray:
            return np.array([getattr(request, name) for request in self._requests])

        listed, transfer = self._serving.requests, column("transfer")
        times = ("arrival", "first_token_network", "later_network")
        return records(
            len(self._requests),
            figures.REQUEST,
            input_tokens=listed.input_tokens,
            output_tokens=listed.output_tokens,
            cached_tokens=np.minimum(column("cached_tokens"), listed.input_tokens - 1),
            replica=self._replicas[0],
            decode_replica=self._replicas[-1],
            first_token_s=(column("first_token") - column("arrival")) / PS_PER_S,
            per_token_s=(column("end") - column("first_token"))
            / PS_PER_S
            / np.where(listed.output_tokens > 1, listed.output_tokens - 1, np.nan),
            end_s=column("end") / PS_PER_S,
            kv_transfer_s=np.where(transfer < 0, np.nan, transfer / PS_PER_S),
            **{f"{name}_s": column(name) / PS_PER_S for name in times},
        )


def _transfer_pairs(senders: tuple[int, ...], receivers: tuple[int, ...]) -> list[tuple[int, int, float]]:
    """Return the GPUs between which a cache moves, and the share of a tensor rank's cache that each pair carries.

    Both sides are given as (tensor ranks, stages). A receiver takes its heads and layers from those that have them.
    """

    def overlaps(sending: int, receiving: int) -> np.ndarray:
        src, dst = np.arange(sending)[:, None] * receiving, np.arange(receiving) * sending
        return np.maximum(np.minimum(src + receiving, dst + sending) - np.maximum(src, dst), 0) / sending

    shares = np.kron(*map(overlaps, senders, receivers)) / receivers[1]
    return [(int(src), int(dst), float(shares[src, dst])) for src, dst in np.argwhere(shares)]
