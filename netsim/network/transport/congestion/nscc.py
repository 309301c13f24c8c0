"""NSCC, Ultra Ethernet's window-based congestion control, which reacts to both ECN marks and delay.

The rules and constants are those of uet-htsim, which never sends less than one packet per round trip. Backing off below
that rate is netsim's own addition.
"""

from netsim.network.transport.congestion.signal import ACK, NACK, START, TIMEOUT, Signal
from netsim.routing.draws import BACKOFF, draw, fraction
from netsim.support.compiled import inlined
from netsim.support.units import PS_PER_S, TIME

# The gains were chosen for 100 Gb/s and this round trip, and scale from there.
_REFERENCE_ROUND_TRIP = TIME.parse("12us")
_REFERENCE_BYTES = 150_000
_CALM = TIME.parse("1us")
_DELAY_GAIN = 0.0125
_FREE_LOSSES, _MOST_LOSSES, _LOSSES_KEPT = 2, 256, 0.75
_SLOWEST = 1000.0  # bits per second


@inlined
def react(signal: Signal) -> int:
    """Adjust the window to an ACK, a trimmed packet or a timeout."""
    flow, own, tuning = signal.flow, signal.flow.nscc, signal.tuning
    if signal.kind == START:
        own.base_round_trip = tuning.round_trip
        flow.window = tuning.window if tuning.window else _ceiling(signal)
        return 0
    if tuning.backs_off:
        _back_off(signal)
    if signal.kind == ACK:
        _on_ack(signal)
    elif signal.kind == NACK:
        own.bytes_to_ignore -= signal.bytes
        own.mean_delay += _DELAY_GAIN * (tuning.round_trip - own.mean_delay)
        own.saw_trim = True
        if not _quick_adapt(signal, True, 0):
            flow.window -= signal.bytes
    elif signal.kind == TIMEOUT:
        flow.window -= signal.bytes
    _keep_in_bounds(signal)
    return 0


@inlined
def _back_off(signal: Signal) -> None:
    """Pace a connection that loses packets even with a window of one. Otherwise a large incast never calms down."""
    flow, own, tuning = signal.flow, signal.flow.nscc, signal.tuning
    if signal.kind == ACK:
        own.losses = _LOSSES_KEPT * own.losses if signal.is_marked else 0.0
    elif flow.window < 2 * tuning.wire_size:
        own.losses = min(own.losses + 1, _MOST_LOSSES)
    flow.rate = flow.line_rate
    if own.losses > _FREE_LOSSES:
        # Each loss adds a round trip to the gap: doubling would leave a few senders idle long after the rest are done.
        # The gaps are random, or senders that began together would stay together.
        round_trips = (own.losses - _FREE_LOSSES) * (0.5 + fraction(draw(0, BACKOFF, 0, signal.now, 0)))
        paced = tuning.wire_size * 8 * PS_PER_S / (round_trips * own.base_round_trip)
        flow.rate = min(max(paced, _SLOWEST), flow.line_rate)


@inlined
def _ceiling(signal: Signal) -> float:
    return 1.5 * signal.flow.line_rate / 8 * signal.flow.nscc.base_round_trip / PS_PER_S


@inlined
def _keep_in_bounds(signal: Signal) -> None:
    signal.flow.window = max(min(signal.flow.window, _ceiling(signal)), float(signal.tuning.wire_size))


@inlined
def average_delay(signal: Signal, acks: int) -> None:
    """Move the mean delay by so many ACKs like this one."""
    own = signal.flow.nscc
    delay = max(signal.round_trip - own.base_round_trip, 0)
    # A long delay with no mark belongs to one path, and says little about the other paths.
    sample = own.base_round_trip / 4 if delay > signal.tuning.target_delay and not signal.is_marked else float(delay)
    own.mean_delay += (_DELAY_GAIN if acks == 1 else 1 - (1 - _DELAY_GAIN) ** acks) * (sample - own.mean_delay)


@inlined
def _on_ack(signal: Signal) -> None:
    flow, own, tuning = signal.flow, signal.flow.nscc, signal.tuning
    if signal.is_full:
        own.base_round_trip = min(own.base_round_trip, signal.round_trip)
    delay, scale = max(signal.round_trip - own.base_round_trip, 0), tuning.bandwidth_delay / _REFERENCE_BYTES
    average_delay(signal, 1)
    own.period_bytes += signal.bytes
    own.credited_bytes += signal.bytes
    own.bytes_to_ignore -= signal.bytes
    if _quick_adapt(signal, signal.is_marked, delay):
        return
    if signal.is_marked:
        if delay >= tuning.target_delay:
            _decrease(signal)
    elif delay >= tuning.target_delay:
        own.credit += 5 * tuning.packet_size * scale * signal.bytes
    elif _rises_fast(signal, delay):
        flow.window += 0.25 * scale * signal.bytes
    else:
        own.credit += (
            4 * tuning.packet_size * scale * signal.bytes * (tuning.target_delay - delay) / _REFERENCE_ROUND_TRIP
        )
    _keep_in_bounds(signal)
    if own.credited_bytes > 8 * tuning.wire_size or signal.now - own.adjusted_at > tuning.round_trip:
        flow.window += own.credit / flow.window
        own.credit, own.credited_bytes = 0.0, 0
        if signal.now - own.adjusted_at >= tuning.round_trip:
            flow.window += 0.15 * tuning.packet_size * scale
            own.adjusted_at = signal.now


@inlined
def _rises_fast(signal: Signal, delay: int) -> bool:
    """Tell whether more than a window has been acknowledged with hardly any delay."""
    own = signal.flow.nscc
    own.calm_bytes = own.calm_bytes + signal.bytes if delay < _CALM else 0
    own.is_rising_fast = delay < _CALM and (own.is_rising_fast or own.calm_bytes > signal.flow.window)
    return own.is_rising_fast


@inlined
def _decrease(signal: Signal) -> None:
    own, target = signal.flow.nscc, signal.tuning.target_delay
    own.is_rising_fast, own.calm_bytes = False, 0
    if own.mean_delay > target and signal.now - own.decreased_at > own.base_round_trip:
        signal.flow.window *= max(1 - 0.8 * (own.mean_delay - target) / own.mean_delay, 0.5)
        own.decreased_at = signal.now


@inlined
def _quick_adapt(signal: Signal, is_congested: bool, delay: int) -> bool:
    """After a period that delivered very little, set the window to what it delivered.

    Returns True if the signal needs no further handling.
    """
    flow, own, tuning = signal.flow, signal.flow.nscc, signal.tuning
    is_dealt_with = is_congested and own.bytes_to_ignore > 0
    if not is_dealt_with and signal.now > own.period_end:
        is_severe = own.saw_trim or delay > 4 * tuning.target_delay
        if own.period_end and is_severe and own.period_bytes < _ceiling(signal) / 8:
            flow.window, own.bytes_to_ignore, own.saw_trim = float(own.period_bytes), flow.in_flight, False
            is_dealt_with = True
        own.period_bytes, own.period_end = 0, signal.now + own.base_round_trip + tuning.target_delay
    if is_dealt_with:
        own.credit, own.credited_bytes = 0.0, 0
    return is_dealt_with
