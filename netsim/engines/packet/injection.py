"""The steps that every kind of NIC shares: making a packet, sending it, and advancing through a stream's messages."""

from netsim.engines.packet.link import count_stall, occupy, send_to_switch
from netsim.engines.packet.state import State
from netsim.network.schedule import message_size
from netsim.routing.hop import NO_SWITCH
from netsim.support.compiled import inlined


@inlined
def new_packet(state: State, node: int, payload: int) -> int:
    """Take a record from the packet pool, set it up for a packet from endpoint `node`, and return its index."""
    status = state.status[0]
    index = status.free_packet
    packet = state.packets[index]
    status.free_packet = packet.next
    status.free_packets -= 1
    packet.src, packet.bytes, packet.queue, packet.account = node, payload + state.header_size, 0, 0
    packet.via, packet.hops, packet.vc, packet.first_dimension = NO_SWITCH, 0, 0, 0
    return index


@inlined
def transmit(state: State, node: int, index: int, now: int) -> int:
    """Number a packet and put it on the endpoint's link. Returns when its tail leaves."""
    packet, sender = state.packets[index], state.senders[node]
    packet.number = sender.packets_sent
    sender.packets_sent += 1
    count_stall(state, node, now)
    tail_leaves = occupy(state, node, packet.bytes, now)
    send_to_switch(state, node, index, now)
    return tail_leaves


@inlined
def size_to_send(state: State, stream: int, message: int) -> int:
    """Return how many bytes of a message are sent as packets: all, unless `hybrid` has shortened the last message."""
    given, progress = state.streams[stream], state.progress[stream]
    if progress.last_packets and message == given.count - 1:
        return min(message_size(given, message), progress.last_packets * state.packet_size)
    return message_size(given, message)


@inlined
def begin_message(state: State, stream: int, time: int) -> None:
    """Start a stream's next message, which counts as created at `time`."""
    progress = state.progress[stream]
    progress.created, progress.bytes_to_send = time, size_to_send(state, stream, progress.sent)


@inlined
def has_more_after(state: State, stream: int, payload: int, tail_leaves: int) -> bool:
    """Subtract a packet's payload from the current message, and tell whether the stream has more that it may send."""
    progress = state.progress[stream]
    progress.bytes_to_send -= payload
    if progress.bytes_to_send == 0:
        progress.sent += 1
        begin_message(state, stream, tail_leaves)
    return progress.sent < progress.allowed
