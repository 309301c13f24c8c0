"""Loads records into the processor's cache before they are needed, so that their cache misses overlap.

The lanes of a large network are far larger than the cache. Prefetching changes no result.
"""

from netsim.engines.flow.state import JUNCTION, State
from netsim.engines.processor import prefetch
from netsim.support.compiled import Records, compiled_as, inlined

_MOST_LANES_IN_CACHE = 4096


@compiled_as(lambda pool, index: prefetch(pool, index))
def load(pool: Records, index: int) -> None:
    """Start loading a record. Plain Python does nothing."""


@inlined
def load_awake_flows(state: State) -> None:
    """Start loading the flows that are awake, and then the lanes that they cross."""
    if state.status[0].lanes <= _MOST_LANES_IN_CACHE:
        return
    for index in state.awake[: state.status[0].awake]:
        flow = state.flows[index]
        for hop in range(flow.first_hop, flow.first_hop + flow.hops * flow.has_slept):
            load(state.hops, hop)
        for turn in range(flow.first_turn, flow.first_turn + flow.turns * flow.has_slept, 2):
            load(state.turns, turn)
    for index in state.awake[: state.status[0].awake]:
        flow = state.flows[index]
        for hop in state.hops[flow.first_hop : flow.first_hop + flow.hops * flow.has_slept]:
            if hop.lane != JUNCTION:
                load(state.lanes, hop.lane)
        flow.has_slept = False


@inlined
def load_next_events(state: State) -> None:
    """Start loading the flows of the events that may come next."""
    for event in state.events[: min(state.status[0].events, 3)]:
        load(state.flows, event.stream)
