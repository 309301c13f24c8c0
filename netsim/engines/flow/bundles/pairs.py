"""Drafts the graphs of an all-to-all's bundles, pair by pair.

Traffic that takes the same turn at a switch is merged, so a graph grows with the links and not with the pairs. Pairs
within a node, within a leaf switch and between leaves cross different links, so they form three separate bundles.
"""

from typing import NamedTuple

import numpy as np

from netsim.engines.flow.drafting import (
    LEAST_BYTES,
    add_exit,
    add_hop,
    add_sender,
    add_turn,
    choose_queue,
    route,
)
from netsim.engines.flow.state import JUNCTION, Draft, State
from netsim.network.all_to_all import Portions, stripe_between
from netsim.network.model import packets_in
from netsim.network.streams import ends_between
from netsim.network.transport.connection import pairs_for
from netsim.network.transport.paths import channel_with
from netsim.support.compiled import Record, Records, inlined, kernel, record_type, records
from netsim.support.references import by_reference
from netsim.topology.wiring import NOT_RELAYED, relay_of

KINDS = 3
IN_A_NODE, IN_A_LEAF, BETWEEN_LEAVES = range(KINDS)
SENDING, RECEIVING = range(2)

# A run is consecutive pairs from one leaf that take the same routes. Its bytes are not yet routed.
_RUN = record_type(bytes="f8", start="i4", end="i4", src="i4", dst="i4", channel="i4", queue="i4")
# An endpoint's own hop, the junction at its switch, and the turn between the two.
_END = record_type(stamp="i8", hop="i4", junction="i4", turn="i4", queue="i4")
_LARGEST = record_type(
    bytes="f8", payload="i8", all_payload="i8", sender="i4", receiver="i4", src="i4", dst="i4", channel="i4"
)


class Sums(NamedTuple):
    """The running totals for one set of pairs."""

    draft: Draft
    ends: Records  # [sending or receiving, kind, endpoint]
    runs: Records  # by leaf
    largest: Records  # each bundle's largest message, and its total payload
    tag_of_leaf: np.ndarray  # traffic for leaves with different tags is kept apart
    intermediates: int  # for each run
    follows_pairs: bool  # each pair's own path is drafted from its sender to its receiver


def new_sums(state: State, draft: Draft) -> Sums:
    """Return sums that are all zero."""
    nodes, endpoints = len(state.stand_in), len(state.headers)
    ends, tags = records((2, KINDS, endpoints), _END), np.zeros(nodes, np.int64)
    return Sums(draft, ends, records(nodes, _RUN), records(KINDS, _LARGEST), tags, 0, False)


@kernel
def add_pairs(
    given: State, given_sums: Sums, portions: Portions, places: np.ndarray, senders: np.ndarray, receivers: np.ndarray
) -> None:
    """Add the message from each sender to each receiver. Receivers should be sorted by leaf, which makes runs long."""
    state, sums = by_reference(given), by_reference(given_sums)
    for stripe in range(portions.stripes):
        for receiver in receivers:
            for sender in senders:
                if sender != receiver and not sums.draft.status[0].is_full:
                    _, payload, channel = stripe_between(portions, sender, receiver, stripe)
                    _add_message(state, sums, places, sender, receiver, payload, channel, portions.uses_pxn)
    for run in sums.runs:
        if run.bytes:
            _close_run(state, sums, run)


@inlined
def _add_message(
    state: State, sums: Sums, places: np.ndarray, sender: int, receiver: int, payload: int, channel: int, uses_pxn: bool
) -> None:
    nodes = state.routes.tables.nodes
    src, dst, origin, target = ends_between(state.wiring, places[sender], places[receiver], channel, uses_pxn)
    for part in range(3):
        first, last = src, dst
        if part == 1:
            first, last = origin, relay_of(state.wiring, src)
        elif part == 2:
            first, last = relay_of(state.wiring, dst), target
        if part and (origin if part == 1 else target) == NOT_RELAYED:
            continue
        kind = IN_A_LEAF if first < state.wiring.all_nics else IN_A_NODE
        kind = kind if nodes[first].leaf == nodes[last].leaf else BETWEEN_LEAVES
        size = max(
            payload + float(state.headers[first]) * packets_in(payload, state.settings[0].packet_size), LEAST_BYTES
        )
        _add_connection(state, sums, kind, first, last, channel, payload, size, part == 0)
        largest = sums.largest[kind]
        largest.all_payload += 0 if part else payload
        if size > largest.bytes:
            largest.bytes, largest.payload, largest.sender, largest.receiver = size, payload, sender, receiver
            largest.src, largest.dst, largest.channel = first, last, channel


@inlined
def _add_connection(
    state: State, sums: Sums, kind: int, src: int, dst: int, channel: int, payload: int, size: float, counts: bool
) -> None:
    """Add a message, or a relay's hop, between two endpoints."""
    draft, settings, nodes = sums.draft, state.settings[0], state.routes.tables.nodes
    draft.status[0].kind, draft.status[0].tag = kind, 0
    choose_queue(state, draft, src, dst)
    is_direct = sums.follows_pairs and kind == BETWEEN_LEAVES
    start, end = sums.ends[SENDING, kind, src], sums.ends[RECEIVING, kind, dst]
    if _is_new(draft, start):
        start.hop = start.junction = add_sender(state, draft, src, dst, channel)
        if not is_direct:
            start.junction = _junction_at(state, draft, src, kind == BETWEEN_LEAVES)
            start.turn = add_turn(draft, start.hop + 0, start.junction + 0, 0.0, False)
    if _is_new(draft, end):
        end.hop = end.junction = add_exit(state, draft, dst)
        if not is_direct:
            end.junction = _junction_at(state, draft, dst, False)
            end.turn = add_turn(draft, end.junction + 0, end.hop + 0, 0.0, False)
    pairs = pairs_for(settings.queue_pairs, payload, settings.packet_size) if state.has_transport[src] else 1
    draft.hops[start.hop].connections += pairs
    draft.hops[start.hop].messages += counts
    if not is_direct:
        draft.turns[start.turn].weight += size
        draft.hops[start.hop].weight += size
        draft.turns[end.turn].weight += size
        draft.hops[end.junction].weight += size
    if kind != BETWEEN_LEAVES:
        return
    run = sums.runs[nodes[src].leaf]
    for pair in range(pairs if state.routes.has_one_path else 1):
        if run.bytes and (state.routes.has_one_path or run.end != end.junction or run.start != start.junction):
            _close_run(state, sums, run)
        run.start, run.end, run.src, run.dst, run.queue = start.junction, end.junction, src, dst, start.queue
        run.channel = channel_with(channel, pair)
        run.bytes += size / pairs if state.routes.has_one_path else size


@inlined
def _is_new(draft: Draft, end: Record) -> bool:
    """Tell whether an endpoint's hop in the present queue must be looked up."""
    status = draft.status[0]
    is_new = end.stamp != status.stamp or end.queue != status.queue
    end.stamp, end.queue = status.stamp, status.queue
    return is_new


@inlined
def _junction_at(state: State, draft: Draft, endpoint: int, is_entry: bool) -> int:
    """Return the junction that gathers what enters the network at an endpoint's switch, or what leaves it there."""
    tables = state.routes.tables
    leaf = tables.nodes[endpoint].leaf + 0
    index = add_hop(draft, JUNCTION, leaf, 1 if is_entry else state.settings[0].exit_level - 1, 255)
    draft.hops[index].switch, draft.hops[index].stage = leaf, tables.links[endpoint].stage
    return index


@inlined
def _close_run(state: State, sums: Sums, run: Record) -> None:
    """Route the bytes of a run between its two leaves."""
    status = sums.draft.status[0]
    status.kind, status.queue = BETWEEN_LEAVES, run.queue
    status.tag = sums.tag_of_leaf[state.routes.tables.nodes[run.dst].leaf]
    src, dst, channel = run.src + 0, run.dst + 0, run.channel + 0
    route(state, sums.draft, run.start + 0, run.end + 0, src, dst, channel, run.bytes, sums.intermediates)
    run.bytes = 0
