"""The Python side of the packet engine with a transport: it sets up connections, applies faults and finds deadlock."""

import time
from collections import deque
from typing import Any

import numpy as np

from netsim.engines.driver import Launched, Steering
from netsim.engines.packet.engine import PacketEngine
from netsim.engines.packet.state import byte_times
from netsim.engines.packet.transport_nic import GAVE_UP, move_connections
from netsim.engines.pools import NONE, Blocks, enlarged
from netsim.network.engine import Setup
from netsim.network.model import packet_times
from netsim.network.streams import fail_over
from netsim.network.switching.report import add_counts, require_no_deadlock, require_none_stuck
from netsim.network.transport.connection import set_up, words_for
from netsim.network.transport.rules import Rules
from netsim.network.transport.signalling import TOO_LONG, given_up
from netsim.routing.hop import Routes
from netsim.support.compiled import Records, kernel
from netsim.support.errors import RunError
from netsim.support.references import by_reference
from netsim.support.units import NEVER
from netsim.topology.fabric import Fabric

MAX_BYTES = 16 * 2**30  # the most memory that connections may take
_CHECK_INTERVAL_S = 2


@kernel
def _count_words(rules: Rules, endpoints: Records, streams: Records) -> int:
    total = 0
    for stream in streams:
        words = words_for(rules, endpoints[stream.src], stream)
        if words < 0:
            return words
        total += words
    return total


@kernel
def _set_up_all(
    rules: Rules, endpoints: Records, streams: Records, connections: Records, first: int, word: int
) -> None:
    for index in range(len(streams)):
        stream, endpoint = streams[index], endpoints[streams[index].src]
        set_up(rules, endpoint, stream, connections[index * rules.queue_pairs :], first + index, word)
        word += words_for(rules, endpoint, stream)


@kernel
def _move_all(given: Any, streams: np.ndarray, now: int) -> None:
    state = by_reference(given)
    for stream in streams:
        move_connections(state, stream, now)


class TransportEngine(PacketEngine):
    """The packet engine with a transport. A stream stays in the pools after its report, until its last ACK arrives."""

    def __init__(self, setup: Setup, steering: Steering | None = None) -> None:
        super().__init__(setup, steering)
        self._word_blocks = Blocks()
        self._words: dict[int, tuple[int, int]] = {}  # a set's first stream -> (first word, number of words)
        self._reported: deque[Launched] = deque()
        self._routes, self._next_check = self.model.routes, 0.0

    @property
    def _transport(self) -> Any:
        return self.state.transport

    def _connections_of(self, launched: Launched) -> Records:
        pairs, first = self._transport.rules.queue_pairs, launched.first_stream
        return self._transport.connections[first * pairs : (first + len(launched.stream_set.streams)) * pairs]

    def _prepare(self, launched: Launched) -> None:
        transport, streams = self._transport, launched.stream_set.streams
        if (length := _count_words(transport.rules, transport.endpoints, streams)) < 0:
            raise RunError(TOO_LONG)
        word, connections = self._word_blocks.take(length), self._stream_blocks.end * transport.rules.queue_pairs
        self._words[launched.first_stream] = word, length
        if connections > len(transport.connections) or self._word_blocks.end > len(transport.words):
            if connections * transport.connections.itemsize + 8 * self._word_blocks.end > MAX_BYTES:
                raise RunError(
                    f"the open connections would take over {MAX_BYTES >> 30} GiB, which is the limit; "
                    "use fewer ranks or queue pairs, or `flow`"
                )
            transport = transport._replace(
                connections=enlarged(transport.connections, connections),
                words=enlarged(transport.words, self._word_blocks.end),
            )
            self.state = self.state._replace(transport=transport)
        own = self._connections_of(launched)
        own.view(np.uint8).fill(0)
        transport.words[word : word + length] = 0
        _set_up_all(transport.rules, transport.endpoints, streams, own, self._streams_launched - len(streams), word)

    def _retire(self, launched: Launched) -> None:
        self._reported.append(launched)
        while self._reported and not self._connections_of(self._reported[0])["has_turns"].any():
            oldest = self._reported.popleft()
            self._word_blocks.give_back(*self._words.pop(oldest.first_stream))
            super()._retire(oldest)

    def _error_for(self, failure: int, node: int) -> RunError:
        if failure == GAVE_UP:
            return given_up(self.model.fabric, self._transport.connections)
        return super()._error_for(failure, node)

    def apply(self, fabric: Fabric, routes: Routes) -> None:
        assert self.model.transport
        self._advance(self.now)
        super().apply(fabric, routes)
        self.model.transport.update(self._transport.switching, fabric, routes is not self._routes)
        state, self._routes = self.state, routes
        state.ports["bandwidth"], state.ports["byte_time"] = fabric.bandwidth, byte_times(fabric)
        state.ports["packet_time"] = packet_times(self.model.spec.wire_size, fabric)
        state.ports["in_stage"] = routes.tables.links["stage"][fabric.peer]
        self.state = state._replace(routes=routes._replace(users_function=state.routes.users_function))
        if fabric.servers.cut_off:
            _move_all(self.state, fail_over(fabric.servers.wiring, state.streams, self._under_way()), self.now)
        self._run_ahead_soon()

    def _under_way(self) -> np.ndarray:
        """Return the streams that may still send, in the order of their launch."""
        sets = {each.first_ticket: each for each in (*self._launched.values(), *self._reported)}
        ranges = [each.first_stream + np.arange(len(each.stream_set.streams)) for _, each in sorted(sets.items())]
        streams = np.concatenate([np.zeros(0, np.int64), *ranges])
        return streams[np.argsort(self.state.progress["order"][streams])]

    def _after_running_ahead(self, is_idle: bool) -> None:
        if is_idle and self._launched and not self._status.reports:
            require_no_deadlock(self.model.fabric, self._transport.switching, self._queued, NEVER)
            require_none_stuck(self.model.fabric, self._queued())
        elif time.monotonic() > self._next_check:
            # Check a busy network too: other traffic may keep it busy for ever while part of it is deadlocked.
            self.require_no_deadlock()
            self._next_check = time.monotonic() + _CHECK_INTERVAL_S

    def _last_activity(self) -> int:
        return int(self.state.loads["busy_until"].max()) + self.model.settling_time

    def require_no_deadlock(self) -> None:
        settled_by = self._status.done_until - self.model.settling_time
        require_no_deadlock(self.model.fabric, self._transport.switching, self._queued, settled_by)

    def _queued(self) -> Records:
        """Return the packets that wait in switches."""
        packets, found = self.state.packets, []
        indices = self.state.lanes["queue"]["head"][self.model.fabric.endpoints :].ravel()
        while len(indices := indices[indices != NONE]):
            found.append(indices)
            indices = packets["next"][indices]
        return packets[np.concatenate(found)] if found else packets[:0]

    def link_use(self) -> Records:
        return add_counts(super().link_use(), self.model.fabric, self._transport.switching, self.now)
