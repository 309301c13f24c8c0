"""Divides all-to-alls into bundles, and caches the bundles for when the same ranks repeat the call."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from netsim.engines.flow.building import new_draft
from netsim.engines.flow.bundles.pairs import KINDS, Sums, add_pairs, new_sums
from netsim.engines.flow.drafting import clear
from netsim.engines.flow.state import BUNDLE, State
from netsim.engines.pools import Blocks, enlarged
from netsim.network.all_to_all import AllToAll
from netsim.network.schedule import NO_STREAM
from netsim.network.streams import GATE, NO_BUNDLE, NO_GATE, NO_REPORT, STREAM, StreamSet
from netsim.support.compiled import Records, records
from netsim.support.progress import task
from netsim.topology.hardware.node import Servers

_SIZE_CLASSES = 8  # the most, on each side of an all-to-all
_FINEST_RATIO, _WIDEST_RANGE = 1.05, 1000  # the least ratio that a size class spans, and the most that all span


class Division(NamedTuple):
    """An all-to-all's ranks, divided into blocks. All pairs from one block to another move together."""

    senders: list[np.ndarray]  # the ranks of each block
    receivers: list[np.ndarray]
    ending: np.ndarray  # by rank, the number of the set of ranks with which it ends


def divide(schedule: AllToAll, leaves: np.ndarray) -> Division:
    """Divide the ranks into blocks by message size, since short messages finish early. Each is sorted by leaf."""
    sent, received = _size_classes(schedule.sent), _size_classes(schedule.received)
    # If one side is even, every rank sends or receives a largest message. Otherwise some ranks do not, and end early.
    ending = np.zeros(schedule.ranks, np.int64)
    if sent.any() and received.any():
        received = ending = np.unique(sent * schedule.ranks + received, return_inverse=True)[1]
    return Division(_split(ending, leaves), _split(received, leaves), ending)


def _size_classes(sizes: np.ndarray) -> np.ndarray:
    """Number each size's class. The classes are equally wide on a logarithmic scale."""
    shortfall = -np.log(np.maximum(sizes / max(sizes.max(), 1e-300), 1 / _WIDEST_RANGE))
    width = max(shortfall.max() / _SIZE_CLASSES, np.log(_FINEST_RATIO))
    return np.unique(np.minimum(shortfall // width, _SIZE_CLASSES - 1), return_inverse=True)[1]


def _split(block: np.ndarray, leaves: np.ndarray) -> list[np.ndarray]:
    order = np.lexsort((leaves, block))
    return np.split(order, np.flatnonzero(np.diff(block[order])) + 1)


_HOPS_KEPT = 2**23  # with more hops than this, the bundles that are not in use are dropped
_PAIRS_AT_ONCE = 2**22  # per kernel call, so that Python can show progress and see Ctrl-C
# Traffic that adaptive routing moves must keep its destinations, so the traffic for (this many / the leaves) sets of
# leaves is kept apart.
_TAGS_BY_LEAVES, _FEWEST_TAGS = 4096, 16


class _Graphs(NamedTuple):
    """Some bundles, with the largest pair of each, and their hops and turns one bundle after another."""

    bundles: Records
    largest: Records
    hops: Records
    turns: Records


@dataclass
class _Stored:
    """A cached all-to-all, and where its bundles, hops and turns are in the state's pools."""

    schedule: AllToAll
    places: np.ndarray
    division: Division
    stream_set: StreamSet
    first_bundle: int
    hops: slice = field(init=False)
    turns: slice = field(init=False)


class BundleStore:
    """The cache of bundles. Its methods take the engine's state, and return it with larger pools if needed."""

    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._stored: dict[tuple[AllToAll, bytes], _Stored] = {}
        self._bundle_blocks, self._hop_blocks, self._turn_blocks, self._hops = Blocks(), Blocks(), Blocks(), 0
        self._bundle_blocks.take(NO_BUNDLE + 1)
        self._sums: Sums | None = None

    @property
    def is_full(self) -> bool:
        """Whether it is time to `forget_idle`."""
        return self._hops > _HOPS_KEPT

    def streams_for(self, state: State, schedule: AllToAll, places: np.ndarray) -> tuple[State, StreamSet]:
        """Return a set with a stream for each bundle."""
        key = schedule, places.tobytes()
        if key not in self._stored:
            division = divide(schedule, self._leaves(state, schedule, places))
            graphs = self._draft(state, schedule, places, division)
            first = self._bundle_blocks.take(len(graphs.bundles))
            stream_set = _stream_set(graphs.largest, first, division.ending)
            self._stored[key] = _Stored(schedule, places.copy(), division, stream_set, first)
            state = self._put(state, self._stored[key], graphs)
        return state, self._stored[key].stream_set

    def forget_idle(self, state: State) -> None:
        """Drop the all-to-alls that are not under way."""
        in_use = set(state.streams["bundle"][~state.progress["has_arrived"]].tolist())
        for key, stored in list(self._stored.items()):
            bundles = len(stored.stream_set.streams)
            if in_use.isdisjoint(range(stored.first_bundle, stored.first_bundle + bundles)):
                self._bundle_blocks.give_back(stored.first_bundle, bundles)
                self._drop_graphs(stored)
                del self._stored[key]

    def reroute(self, state: State) -> State:
        """Draft the graphs again, for routes or rates that have changed."""
        self.forget_idle(state)
        for stored in self._stored.values():
            self._drop_graphs(stored)
            state = self._put(state, stored, self._draft(state, stored.schedule, stored.places, stored.division))
        return state

    def _drop_graphs(self, stored: _Stored) -> None:
        self._hop_blocks.give_back(stored.hops.start, stored.hops.stop - stored.hops.start)
        self._turn_blocks.give_back(stored.turns.start, stored.turns.stop - stored.turns.start)
        self._hops -= stored.hops.stop - stored.hops.start

    def _put(self, state: State, stored: _Stored, graphs: _Graphs) -> State:
        bundles, _, hops, turns = graphs
        first_hop, first_turn = self._hop_blocks.take(len(hops)), self._turn_blocks.take(len(turns))
        stored.hops, stored.turns = slice(first_hop, first_hop + len(hops)), slice(first_turn, first_turn + len(turns))
        self._hops += len(hops)
        bundles["first_hop"] = first_hop + np.cumsum(bundles["hops"]) - bundles["hops"]
        bundles["first_turn"] = first_turn + np.cumsum(bundles["turns"]) - bundles["turns"]
        state = state._replace(
            bundles=enlarged(state.bundles, self._bundle_blocks.end),
            bundle_hops=enlarged(state.bundle_hops, self._hop_blocks.end),
            bundle_turns=enlarged(state.bundle_turns, self._turn_blocks.end),
        )
        state.bundles[stored.first_bundle : stored.first_bundle + len(bundles)] = bundles
        state.bundle_hops[stored.hops], state.bundle_turns[stored.turns] = hops, turns
        return state

    def _leaves(self, state: State, schedule: AllToAll, places: np.ndarray) -> np.ndarray:
        """Return each rank's leaf switch. On rails or planes, where a GPU sends through several, it is the first."""
        servers = self._servers
        rails = servers.wiring.pxn_rails if schedule.uses_pxn else servers.wiring.rails
        nics = servers.nic_of(places - places % (servers.node.gpus // servers.node.hosts) if rails > 1 else places)
        return state.routes.tables.nodes["leaf"][nics]

    def _draft(self, state: State, schedule: AllToAll, places: np.ndarray, division: Division) -> _Graphs:
        sums = self._sums or new_sums(state, new_draft(1024))
        leaves = np.unique(state.routes.tables.nodes["leaf"][self._servers.nic_of(places)])
        if state.settings[0].adapts and state.routes.virtual_channels > 1:  # in a tree, all choices lead to all leaves
            tags = min(max(_TAGS_BY_LEAVES // len(leaves), _FEWEST_TAGS), len(leaves))
            sums.tag_of_leaf[leaves] = np.arange(len(leaves)) * tags // len(leaves)
        most = int(state.settings[0].intermediates)
        intermediates = min(max(most * 8 // len(leaves), 2), most)
        self._sums = sums._replace(intermediates=intermediates, follows_pairs=state.routes.has_one_path)
        parts: list[_Graphs] = []
        with task("routing an all-to-all, which the first time is also compiled") as routing:
            done = 0
            for senders, receivers in itertools.product(division.senders, division.receivers):
                for pairs in self._add_block(state, schedule, places, senders, receivers):
                    routing.advance((done + pairs) / schedule.ranks**2)
                done += len(senders) * len(receivers)
                parts += _graphs_by_kind(self._sums)
        return _Graphs(*(np.concatenate(each, dtype=each[0].dtype) for each in zip(*parts, strict=True)))

    def _add_block(
        self, state: State, schedule: AllToAll, places: np.ndarray, senders: np.ndarray, receivers: np.ndarray
    ) -> Iterator[int]:
        """Draft the pairs of two blocks, in a larger draft if need be. Yields how many are done."""
        while sums := self._sums:
            clear(state, sums.draft)
            sums.draft.status[0].counts_hops = state.routes.virtual_channels > 1
            sums.largest[:], done = 0, 0
            for some in np.array_split(receivers, len(senders) * len(receivers) // _PAIRS_AT_ONCE + 1):
                add_pairs(state, sums, schedule.portions, places, senders, some)
                if sums.draft.status[0].is_full:
                    break
                yield (done := done + len(senders) * len(some))
            else:
                return
            self._sums = sums._replace(draft=new_draft(4 * len(sums.draft.hops)))


def _graphs_by_kind(sums: Sums) -> Iterator[_Graphs]:
    """Yield a bundle for each kind of pair in the draft."""
    status = sums.draft.status[0]
    hops, turns = sums.draft.hops[: status.hops], sums.draft.turns[: status.turns]
    for kind in range(KINDS):
        is_own = hops["kind"] == kind
        if is_own.any():
            number, own_turns, own_hops = np.cumsum(is_own) - 1, turns[is_own[turns["start"]]], hops[is_own]
            own_turns["start"], own_turns["end"] = number[own_turns["start"]], number[own_turns["end"]]
            largest = own_hops["weight"][own_hops["level"] == 0].max()
            bundle = records(1, BUNDLE, hops=len(own_hops), turns=len(own_turns), largest=largest)
            yield _Graphs(bundle, sums.largest[kind : kind + 1].copy(), own_hops, own_turns)


def _stream_set(largest: Records, first_bundle: int, ending: np.ndarray) -> StreamSet:
    """Return a stream for each bundle, between the endpoints of the bundle's largest pair.

    The first gate starts all streams. Each set of ranks that end together has a gate for what it sends and a gate for
    what it receives. These two lead to a reporting gate for each rank of the set.
    """
    ranks, sets = len(ending), int(ending.max()) + 1
    streams = records(
        len(largest),
        STREAM,
        **{name: largest[name] for name in ("src", "dst", "channel")},
        bytes=largest["payload"],
        total_bytes=largest["all_payload"],
        bundle=first_bundle + np.arange(len(largest)),
        parts=1,
        count=1,
        sender_gate=1 + ending[largest["sender"]],
        receiver_gate=1 + sets + ending[largest["receiver"]],
        follows=NO_STREAM,
        leads=NO_STREAM,
    )
    first_rank = 1 + 2 * sets
    gates = records(first_rank + ranks, GATE, pending=1, next=NO_GATE, report=NO_REPORT)
    gates["streams"][0], gates["report"][first_rank:] = len(streams), np.arange(ranks)
    gates["pending"][1 : 1 + sets] = 0
    np.add.at(gates["pending"], np.append(streams["sender_gate"], streams["receiver_gate"]), 1)
    for each in range(sets):
        chain = np.array([1 + each, 1 + sets + each, *(first_rank + np.flatnonzero(ending == each))])
        gates["next"][chain[:-1]] = chain[1:]
    return StreamSet(streams, gates, starting_gates=1, reports=ranks)
