"""Priority flow control over a shared buffer with dynamic thresholds.

Until a packet starts to leave, it is charged to the input and priority by which it came. It fills a small reserve
first, then the switch's shared pool, and then the headroom. An input may hold a share of the pool's free space.
"""

from netsim.network.switching.state import Switching
from netsim.support.compiled import Record, inlined

RESERVE = 4096  # bytes, for each priority of each input
RESUME_BELOW = 3072  # bytes under the threshold
FRAME_SIZE = 64  # bytes of a pause frame


@inlined
def priority_of(switching: Switching, queue: int, vc: int) -> int:
    """Return the priority that is paused for packets of a queue and a virtual channel."""
    return switching.priority_of_lane[int(queue) * switching.virtual_channels + int(vc)]


@inlined
def threshold(port: Record, free: int) -> float:
    """Return the bytes of the shared pool at which an input is paused, while so many are `free`."""
    return port.pause_share * free


@inlined
def _threshold(switching: Switching, switch: int, port: int) -> float:
    return threshold(switching.ports[port], switching.free[switch])


@inlined
def admit(switching: Switching, switch: int, packet: Record) -> bool:
    """Charge an arriving packet to its input. Returns False if even the headroom is full."""
    held = switching.ingress[packet.in_port, priority_of(switching, packet.queue, packet.in_vc)]
    size = int(packet.bytes)
    shared = held.bytes + size - RESERVE
    if (
        shared <= max(_threshold(switching, switch, packet.in_port), 0.0)
        and min(size, shared) <= switching.free[switch]
    ):
        held.bytes += size
        switching.free[switch] -= max(min(size, shared), 0)
        return True
    if held.headroom_bytes + size > switching.ports[packet.in_port].headroom:
        return False
    held.headroom_bytes += size
    return True


@inlined
def should_pause(switching: Switching, switch: int, packet: Record, now: int) -> bool:
    """Tell whether admitting a packet makes its input send a pause. If so, record the pause."""
    held = switching.ingress[packet.in_port, priority_of(switching, packet.queue, packet.in_vc)]
    is_over = held.bytes > RESERVE and held.bytes - RESERVE >= _threshold(switching, switch, packet.in_port)
    if held.is_paused or not (is_over or held.headroom_bytes):
        return False
    held.is_paused, held.paused_at, held.pauses = True, now, held.pauses + 1
    return True


@inlined
def release(switching: Switching, switch: int, packet: Record, now: int) -> bool:
    """Free the buffer space of a packet that leaves, headroom first. Returns whether its input sends a resume."""
    held = switching.ingress[packet.in_port, priority_of(switching, packet.queue, packet.in_vc)]
    from_headroom = min(held.headroom_bytes, int(packet.bytes))
    rest = int(packet.bytes) - from_headroom
    switching.free[switch] += max(min(rest, held.bytes - RESERVE), 0)
    held.headroom_bytes -= from_headroom
    held.bytes -= rest
    if not held.is_paused or held.headroom_bytes:
        return False
    if held.bytes > RESERVE and held.bytes - RESERVE + RESUME_BELOW > _threshold(switching, switch, packet.in_port):
        return False
    held.is_paused = False
    held.paused_time += now - held.paused_at
    return True
