"""Reads the flow engine's lanes as the counters of each port."""

import numpy as np

from netsim.engines.flow.loop import add_bytes_under_way
from netsim.engines.flow.state import State
from netsim.network.meter import LINK_USE
from netsim.support.compiled import Records, records


def bytes_sent(state: State, now: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes that each port has sent up to now, with their headers, and the payload of each account."""
    carried, payload = state.lanes["bytes"][: state.status[0].lanes].copy(), state.payload_sent.copy()
    if state.status[0].hops:
        add_bytes_under_way(state, now, carried, payload)
    return _by_port(state, carried), payload


def link_use(state: State, now: int, carried: np.ndarray, busy_time: np.ndarray) -> tuple[Records, np.ndarray]:
    """Return each port's LINK_USE, and the bytes x picoseconds that have waited for it."""
    lanes, wire_size = state.lanes[: state.status[0].lanes], state.settings[0].wire_size
    elapsed = (now - lanes["updated"]) * lanes["is_congested"]
    stalled = (lanes["stalled_time"] + lanes["stall"] * elapsed) * lanes["width"]
    marks = _by_port(state, lanes["marks"] + lanes["mark_chance"] * lanes["rate"] * elapsed) / wire_size
    trims = _by_port(state, lanes["trims"] + lanes["trimming"] * elapsed) / wire_size
    counts = {
        "bytes": carried,
        "busy_time": busy_time,
        "stalled_time": np.minimum(_by_port(state, stalled), np.maximum(now - busy_time, 0)),
        "paused_time": _by_port(state, stalled * lanes["pauses_upstream"]),
        "pauses": _by_port(state, (lanes["pauses"] + lanes["pausing"] * elapsed) * lanes["width"]),
        "marks": marks,
        "trims": trims,
    }
    use = records(len(carried), LINK_USE, **{name: np.rint(each) for name, each in counts.items()})
    sent = carried[: len(state.has_transport)] * state.has_transport
    # The lanes do not know whose packets they trimmed, so the NICs share the resent ones by what they have sent.
    resent = np.diff(np.rint(np.cumsum(sent) / max(sent.sum(), 1) * use["trims"].sum()), prepend=0)
    use["retransmissions"][: len(sent)], use["data_packets"][: len(sent)] = resent, np.ceil(sent / wire_size) + resent
    return use, _by_port(state, lanes["queue_area"] + lanes["next_queue"] * elapsed)


def _by_port(state: State, by_lane: np.ndarray) -> np.ndarray:
    """Add up each link's lanes, and divide the sum among the ports that the link stands for."""
    by_link = np.bincount(state.lanes["link"][: len(by_lane)], by_lane)
    return (by_link / state.lanes["width"][: len(by_link)])[state.link_of_port]
