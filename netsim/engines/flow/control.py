"""Congestion control on `flow`. It calls the packet engines' own rules, with the marks and ACKs of a whole step.

The rules run on a clock of their own, which falls behind while steps are too long for them.
"""

import math

from netsim.engines.flow.lanes import window_rate
from netsim.engines.flow.state import BY_DELAY, BY_RATE, MARK_BATCHES, STILL, State, new_stamp
from netsim.network.transport.congestion import dcqcn, dcqcn_nic, nscc
from netsim.network.transport.congestion.signal import ACK, NACK, START, TIMER, Signal
from netsim.network.transport.memory import recall, remember
from netsim.routing.draws import MARK, draw, fraction
from netsim.support.compiled import Record, inlined, not_inlined
from netsim.support.function_pointers import by_number
from netsim.support.units import NEVER, PS_PER_S

RULES = [dcqcn.react, dcqcn_nic.react, nscc.react]
_react = by_number(RULES)
_BITS_A_SECOND = 8.0 * PS_PER_S  # in a byte per picosecond
_MOST_TRIMS_SIGNALLED = 4  # one by one in a step; any more go with the last


@not_inlined
def _signal(state: State, control: Record, kind: int, now: int, size: int, delay: float, is_marked: bool) -> None:
    """Tell a connection's congestion control of an event. An ACK stands for all packets in its `size`."""
    round_trip = int(control.round_trip + delay)
    signal = Signal(kind + 0, now + 0, control.flow, state.tuning, size + 0, round_trip, is_marked, True)
    if kind == ACK and state.settings[0].control == BY_DELAY:
        nscc.average_delay(signal, size // state.tuning.wire_size - 1)
    _react(state.settings[0].rule, signal)


@inlined
def _draw(state: State, control: Record) -> float:
    return fraction(draw(state.routes.seed, MARK, control.src, new_stamp(state), 0))


@inlined
def begin_control(state: State, flow: Record) -> None:
    """Open a flow's connections, with what their NICs remember of the last ones."""
    now, settings, flow.control_time = state.status[0].control_time, state.settings[0], state.status[0].control_time
    for index in range(flow.first_sender, flow.first_sender + flow.senders):
        control, sender = state.controls[index], state.senders[index]
        src, dst, channel, pair = control.src, control.dst, control.channel, control.pair
        state.controls[index] = state.blank_control[0]
        if not state.has_transport[src]:
            continue
        control.src, control.dst, control.channel, control.pair, control.account = src, dst, channel, pair, flow.account
        line_rate, own = state.lanes[sender.lane].link_rate, control.flow
        control.is_active, control.round_trip = True, 2 * sender.latency + settings.wire_size / line_rate
        own.window, own.timer = state.tuning.window if state.tuning.window else math.inf, NEVER
        own.rate = own.line_rate = line_rate * _BITS_A_SECOND
        control.marked, control.trimmed = _draw(state, control), _draw(state, control)
        if settings.control >= BY_RATE and not recall(state.memories[src], control, now - settings.memory_lasts):
            _signal(state, control, START, now, 0, 0.0, False)


@inlined
def end_control(state: State, flow: Record) -> None:
    """Leave the state of a flow's connections for the next ones, unless congestion has never changed it."""
    for control in state.controls[flow.first_sender : flow.first_sender + flow.senders]:
        if control.is_active and (control.flow.dcqcn.notified_at or control.flow.nscc.mean_delay):
            remember(state.memories[control.src], control, state.status[0].control_time)


@inlined
def control_rates(state: State, flow: Record) -> None:
    """Signal what has happened to a flow's connections since its last sweep, and set the `limit` of each sender."""
    status, settings = state.status[0], state.settings[0]
    since, flow.control_time = flow.control_time, status.control_time
    elapsed = float(status.control_time - since)
    if flow.is_queued and settings.control == BY_DELAY:  # it may have rested, while its queues stood still
        elapsed = min(elapsed, settings.longest_control_step)
    for place in range(flow.senders):
        control, hop = state.controls[flow.first_sender + place], state.hops[flow.first_hop + place]
        sender, own = state.senders[flow.first_sender + place], control.flow
        if not control.is_active:
            continue
        packets = elapsed / sender.connections / settings.wire_size  # that a connection has for a unit of rate
        if elapsed and not control.first_reply:
            # A queue that stood before the connection opened must first be passed, though the fluid mixes at once.
            control.first_reply = since + control.round_trip / 2 + hop.delay
        packets *= min(max((status.control_time - control.first_reply) / max(elapsed, 1), 0), 1)
        is_due = hop.marks > 0 or control.batch_count > 0 or own.timer <= status.control_time
        if settings.control == BY_RATE and (is_due or settings.counts_bytes):
            marks = _marks_that_return(control, since, status.control_time, hop.marks * packets, hop.reply_delay)
            _run_dcqcn(state, control, since, marks, sender.rate * packets)
        elif settings.control == BY_DELAY:
            _run_nscc(state, control, hop, max(sender.rate - hop.surplus, 0) * packets, packets)
        limit = own.rate / _BITS_A_SECOND if own.rate < own.line_rate else math.inf
        if settings.has_window:
            delay = control.round_trip + hop.delay + hop.reply_delay
            sent = sender.rate * elapsed / sender.connections
            control.in_flight = (control.in_flight + sent) * delay / (delay + elapsed)
            own.in_flight, window = (
                int(control.in_flight),
                max(own.window // settings.wire_size, 1) * settings.wire_size,
            )
            limit = min(limit, max(window_rate(window, control.in_flight, delay, 0.0, status.control_step), 1e-12))
            control.is_filling = window / delay < min(limit, own.line_rate / _BITS_A_SECOND) * (1 - STILL)
        sender.limit = limit * sender.connections


@inlined
def _marks_that_return(control: Record, since: int, now: int, marks: float, queued: float) -> float:
    """Send the marks of a step on their way back, where ACKs wait for `queued`. Returns the marks that have arrived."""
    batches, delay = control.batches, int(control.round_trip / 2 + queued)
    if marks > 0:
        last = batches[(control.first_batch + control.batch_count + MARK_BATCHES - 1) % MARK_BATCHES]
        is_short = control.batch_count > 0 and last.end - last.start < delay // (MARK_BATCHES - 2)
        if is_short or control.batch_count == MARK_BATCHES:
            last.marks, last.end = last.marks + marks, max(last.end, now + delay)
        else:
            new = batches[(control.first_batch + control.batch_count) % MARK_BATCHES]
            new.marks, new.start, new.end = marks, since + delay, now + delay
            control.batch_count += 1
    arrived = 0.0
    while control.batch_count and batches[control.first_batch].start < now:
        first = batches[control.first_batch]
        part = first.marks * min((now - first.start) / max(first.end - first.start, 1), 1)
        arrived, first.marks, first.start = arrived + part, first.marks - part, now
        if first.end <= now:
            control.first_batch, control.batch_count = (control.first_batch + 1) % MARK_BATCHES, control.batch_count - 1
    return arrived


@inlined
def _run_dcqcn(state: State, control: Record, since: int, marks: float, packets: float) -> None:
    """Signal so many marks on average, at random times, and run the timers between them."""
    now, own, tuning = state.status[0].control_time, control.flow, state.tuning
    time, earliest = float(since), control.first_reply
    while True:
        time = max(time - math.log(_draw(state, control)) * (now - since) / marks, earliest) if marks > 0 else math.inf
        while own.timer <= min(time, now):
            due, own.timer = own.timer, NEVER
            _signal(state, control, TIMER, due, 0, 0.0, False)
        if time >= now:
            break
        _signal(state, control, ACK, int(time), 0, 0.0, True)
        earliest = time + min(tuning.alpha_interval, tuning.decrease_interval)  # any sooner would change nothing
    if own.dcqcn.notified_at and state.settings[0].counts_bytes:
        _signal(state, control, ACK, now, int(packets * tuning.wire_size), 0.0, False)


@inlined
def _run_nscc(state: State, control: Record, hop: Record, delivered: float, packets: float) -> None:
    """Signal the whole packets that were delivered, marked and trimmed. Parts of packets wait for the next step."""
    now, size = state.status[0].control_time, state.tuning.wire_size
    control.acked += delivered
    control.marked += min(hop.marks * packets, delivered)
    control.trimmed += hop.trims * packets
    acked, trimmed = int(control.acked), int(control.trimmed)
    marked = min(int(control.marked), acked)
    control.acked, control.marked, control.trimmed = (
        control.acked - acked,
        control.marked - marked,
        control.trimmed - trimmed,
    )
    signalled = min(trimmed, _MOST_TRIMS_SIGNALLED)
    for number in range(signalled):
        _signal(state, control, NACK, now, size * ((trimmed + number) // signalled), hop.delay + 0.0, False)
    if acked > marked:
        _signal(state, control, ACK, now, size * (acked - marked), hop.delay + 0.0, False)
    if marked:
        _signal(state, control, ACK, now, size * marked, hop.delay + 0.0, True)


@inlined
def is_controlling(state: State, flow: Record) -> bool:
    """Tell whether congestion control may change a flow's rates, so that the flow must stay awake."""
    if not len(state.controls):
        return False
    for place in range(flow.senders):
        sender = state.senders[flow.first_sender + place]
        control, is_queued = state.controls[flow.first_sender + place], state.hops[flow.first_hop + place].delay > 0
        is_limited = sender.limit <= sender.rate * (1 + STILL)
        may_react = state.settings[0].control >= BY_RATE and (is_queued or is_limited or control.batch_count > 0)
        if control.is_active and sender.left > 0 and (may_react or control.is_filling):
            return True
    return False
