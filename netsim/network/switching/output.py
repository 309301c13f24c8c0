"""A switch's output queues on Ethernet: their backlog, ECN marks, drops and trims, and loss on their links.

A port that drops or trims also has a *control queue* for trimmed headers and replies, which is served first.
"""

from netsim.network.switching.classes import class_of
from netsim.network.switching.state import DROP, TRIM, Switching
from netsim.network.transport.header import DATA, TRIMMED, is_control
from netsim.routing.draws import LOSS, MARK, VICTIM, draw, fraction
from netsim.support.compiled import Record, inlined

_CONTROL_TO_DATA = 10  # a ratio of bytes; it keeps headers from starving the data that they ask for


@inlined
def is_lossy(port: Record) -> bool:
    """Tell whether a port drops or trims packets when its queue is full."""
    return port.flow_control >= DROP


@inlined
def overflows(switching: Switching, packet: Record, is_sending: bool) -> bool:
    """Tell whether a data packet does not fit its output's queue. A packet that is being sent still takes space."""
    port = switching.ports[packet.out_port]
    waiting = switching.backlogs[packet.out_port, class_of(packet.queue, switching.queues)]
    return waiting + (port.sending_bytes if is_sending else 0) + packet.bytes > port.backlog_limit


@inlined
def displaces_last(switching: Switching, packet: Record) -> bool:
    """Toss a coin: does an arrival that overflows replace the queue's last packet? This avoids phase effects."""
    return draw(switching.seed, VICTIM, packet.src, packet.number, packet.hops) & 1 == 1


@inlined
def trim(switching: Switching, packet: Record, is_last_hop: bool) -> bool:
    """Trim a data packet to its header if its port trims and it has a connection. Returns whether it was trimmed."""
    port = switching.ports[packet.out_port]
    if port.flow_control != TRIM or packet.kind != DATA:
        return False
    packet.kind, packet.payload, packet.trimmed_at_last_hop = TRIMMED, 0, is_last_hop
    packet.bytes = switching.trimmed_size
    port.trims += 1
    return True


@inlined
def admit_control(switching: Switching, packet: Record) -> bool:
    """Count a header or a reply into the control queue. Returns False if the queue is full."""
    port = switching.ports[packet.out_port]
    if port.control_bytes + packet.bytes > 2 * port.backlog_limit:
        return False
    port.control_bytes += packet.bytes
    return True


@inlined
def control_goes_next(switching: Switching, port: int) -> bool:
    """Tell whether a port's next packet is a header or a reply."""
    own = switching.ports[port]
    if own.control_bytes == 0:
        return False
    return own.control_run < _CONTROL_TO_DATA * switching.wire_size or switching.backlogs[port].sum() == 0


@inlined
def change_backlog(switching: Switching, packet: Record, sign: int) -> None:
    """Count a packet into its output's backlog, or with a sign of -1 out of it."""
    switching.backlogs[packet.out_port, class_of(packet.queue, switching.queues)] += sign * packet.bytes


@inlined
def mark_chance(port: Record, probability: float, behind: float) -> float:
    """Return the chance that ECN marks a packet with so many bytes behind it. `probability` is that at `ecn_max`."""
    if behind <= port.mark_from:
        return 0.0
    if behind > port.mark_all_from:
        return 1.0
    return probability * (behind - port.mark_from) / (port.mark_all_from - port.mark_from)


@inlined
def on_leave(switching: Switching, packet: Record) -> None:
    """Note that a packet starts to leave, and apply ECN according to the backlog behind it."""
    port = switching.ports[packet.out_port]
    if is_lossy(port) and is_control(packet):
        port.control_bytes -= packet.bytes
        port.control_run, port.sending_bytes = port.control_run + packet.bytes, 0
        return
    change_backlog(switching, packet, -1)
    port.control_run, port.sending_bytes = 0, packet.bytes
    behind = switching.backlogs[packet.out_port, class_of(packet.queue, switching.queues)]
    if behind <= port.mark_from or packet.kind != DATA or packet.is_marked:
        return
    chance = mark_chance(port, switching.mark_probability, behind)
    if chance < 1 and fraction(draw(switching.seed, MARK, packet.src, packet.number, packet.hops)) >= chance:
        return
    packet.is_marked = True
    port.marks += 1


@inlined
def is_lost(switching: Switching, port: int, packet: Record, now: int) -> bool:
    """Draw whether a link loses the packet that starts on it now, and count it if so.

    A failed link loses all. So are the packets lost that a connection left behind when it moved to another plane.
    """
    own, is_cut_off = switching.ports[port], switching.is_cut_off
    is_left_behind = len(is_cut_off) > 0 and (is_cut_off[packet.src] or is_cut_off[packet.dst])
    if not is_left_behind and (own.loss == 0 or fraction(draw(switching.seed, LOSS, port, now, 0)) >= own.loss):
        return False
    own.drops += 1
    return True
