"""The state of the switches in a run with a transport, shared by both packet-level engines, and the flow controls."""

from typing import NamedTuple

import numpy as np

from netsim.support.compiled import Records, record_type

SWITCH_PORT = record_type(
    backlog_limit="i8",  # bytes per class at which it drops or trims; on a lossless port, only a scale for routing
    mark_from="i8",  # the backlog in bytes above which ECN marks some packets
    mark_all_from="i8",  # the backlog above which it marks all
    sending_bytes="i8",  # of the data packet that it started last
    control_bytes="i8",  # in its queue of headers and replies
    control_run="i8",  # bytes of headers and replies sent since its last data packet
    loss="f8",  # the chance that its link loses a packet
    flow_control="i1",  # of its cable
    stores="?",  # store and forward: the far end waits for the whole packet
    fullness="i1",  # the level of its queue, as routing last read it
    fullness_until="i8",  # when that reading expires
    headroom="i8",  # bytes, for packets that come in by this port
    pause_share="f8",  # the share of the free pool at which this port, as an input, pauses
    **dict.fromkeys(["drops", "trims", "marks", "retransmissions", "input_drops", "data_packets"], "i8"),
)
# What one priority of an input holds of the shared buffer.
INGRESS = record_type(bytes="i8", headroom_bytes="i8", paused_at="i8", pauses="i8", paused_time="i8", is_paused="?")
FLOWLET = record_type(seen_at="i8", choice="i8")


class Switching(NamedTuple):
    """The state of all switches. A *priority* is what PFC pauses: a class, or one virtual channel of a class."""

    ports: Records
    backlogs: np.ndarray  # [port, class], the bytes of data that wait
    ingress: Records  # [port, priority]
    free: np.ndarray  # by node, the bytes left in the shared pool
    flowlets: Records  # [switch - endpoints, hash]
    priority_of_lane: np.ndarray
    virtual_channels: int
    queues: int  # of each class
    mark_probability: float
    wire_size: int
    trimmed_size: int
    compares_queues: bool
    flowlet_gap: int  # picoseconds, or 0 without flowlets
    is_cut_off: np.ndarray  # by endpoint, whether its traffic has failed over; empty without planes
    epoch: np.ndarray  # one number: how often the routes have changed
    seed: int

    def fresh(self) -> "Switching":
        """Return a copy for an engine to work on."""
        arrays = {name: each.copy() for name, each in self._asdict().items() if isinstance(each, np.ndarray)}
        return self._replace(**arrays)  # type: ignore[arg-type]


CREDITS, PFC, DROP, TRIM = range(4)


class FlowControl(NamedTuple):
    """An entry in the table that `switch.flow_control` names. Links inside nodes always use credits."""

    number: int
    is_lossy: bool  # a full buffer loses packets; otherwise it holds up the link before it


FLOW_CONTROLS = {
    "credits": FlowControl(CREDITS, is_lossy=False),
    "pfc": FlowControl(PFC, is_lossy=False),
    "drop": FlowControl(DROP, is_lossy=True),
    "trim": FlowControl(TRIM, is_lossy=True),
}
