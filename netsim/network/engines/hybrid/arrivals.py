"""Counts the messages that arrive as they truly are: whole, all of them, and on SimPy's clock."""

from netsim.network.engines.hybrid.clock import Clock, outer_time
from netsim.network.engines.hybrid.ledger import NOT_BEGUN, Ledger
from netsim.network.meter import Meter, count_in_account, count_message
from netsim.network.packets import RELAY_CHANNEL
from netsim.network.schedule import message_size
from netsim.support.compiled import Record, Records, inlined, kernel


@kernel
def count_arrivals(arrivals: Records, streams: Records, ledger: Ledger, meter: Meter, clock: Clock) -> None:
    """Put the packet engine's arrivals on the meter, and those that are being recorded on the tape too."""
    for arrival in arrivals:
        stream, track = streams[arrival.stream], ledger.tracks[arrival.stream]
        now, is_last = outer_time(clock, arrival.time), track.counted + 1 == stream.count
        if track.counted == 0 and track.owed.messages == 1:
            latency = now - (outer_time(clock, arrival.created) if track.owed.began == NOT_BEGUN else track.owed.began)
        elif is_last and track.is_shortened and track.counted:
            latency = int(track.latency_sum / track.counted)
        else:
            # What was taken may include some of the next message, if the sender had begun that by then.
            share_sent = max(1 - track.share_taken, 1 / ledger.transfers[track.transfer].shrink)
            latency = int((arrival.time - arrival.created) / share_sent)
        # The last message brings with it all that were cut off.
        messages = ledger.tape[ledger.totals[0].taped]
        messages.launch, messages.stream = stream.launch, arrival.stream
        messages.dst, messages.account, messages.created, messages.time = stream.dst, stream.account, now - latency, now
        messages.is_relay_hop = stream.channel == RELAY_CHANNEL
        messages.count = track.owed.messages if is_last else 1
        messages.bytes = track.owed.bytes if is_last else message_size(stream, track.counted)
        _count(meter, messages, 0)
        ledger.totals[0].taped += track.is_recorded
        track.owed.messages -= messages.count
        track.owed.bytes -= messages.bytes
        track.counted, track.share_taken = track.counted + 1, 0
        track.latency_sum += latency
        for endpoint in (stream.src, stream.dst):
            node = ledger.node_of[endpoint]
            ledger.last_active[node] = max(ledger.last_active[node], now)
        if is_last:
            track.is_live = False
            ledger.live_streams[stream.account] -= 1


@kernel
def count_again(meter: Meter, tape: Records, start: int) -> None:
    """Count recorded messages, whose times are from the start of their episode."""
    for messages in tape:
        _count(meter, messages, start)


@inlined
def _count(meter: Meter, messages: Record, start: int) -> None:
    if messages.is_relay_hop:
        return
    created, time = start + messages.created, start + messages.time
    count_message(meter, messages.dst, messages.bytes, created, time, messages.count)
    if len(meter.accounts):
        count_in_account(meter, messages.account, created, time, messages.count)
