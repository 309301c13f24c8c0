"""How many packets one may stand for.

A stretch also stretches all that takes a fixed time: a message's latency, the filling of queues, and congestion
control's search for a rate. So each transfer must be simulated for many times as long as any of those takes.
"""

import math
from typing import NamedTuple

from netsim.network.engines.hybrid.ledger import Ledger
from netsim.network.model import Model
from netsim.network.sizing.scale import longest_round_trip
from netsim.network.transport.congestion.timescales import response_time
from netsim.support.compiled import Record, inlined, kernel

# In a program, a transfer after a long idle time is a small part of the whole. It may be so many times rougher.
MOST_SLACK = 16


class Limits(NamedTuple):
    """These are the least that is simulated of each phase of a transfer."""

    time: float
    packets: float  # of each connection
    flights: float  # times the packets that it has had in flight at once
    messages: float  # of a stream that has more than that
    ticks: float
    controlled_time: float  # with the repeats just before it, if congestion control has a say
    may_time_out: bool  # then that time holds for all transfers
    round_trip: int
    response_time: int  # in which senders answer a change


class Allowance(NamedTuple):
    """Some transfers allow this stretch. The rest are the shortest phase, least slack and slowest response of any."""

    stretch: float
    phase: float
    slack: float
    response_time: int


def limits_for(model: Model) -> Limits:
    """Return the limits for a network.

    A stretched latency or packet is lost time, so each may be only the `tolerance` of a phase. Queues and congestion
    control shift rates by a fraction while they settle, and so may take more of it.
    """
    fabric, transport, tolerance = model.fabric, model.transport, max(model.spec.tolerance, 1e-100)
    stores = bool(transport and transport.switching.ports["stores"].any())
    latency = max(longest_round_trip(fabric, model.spec.wire_size, stores) // 2, int(fabric.latency.max()))
    response, may_time_out = 2 * latency, bool(transport and transport.may_time_out)
    if transport:
        response = max(response, response_time(transport.rules.tuning), transport.rules.timeout * may_time_out)
    # Nothing is known of how slowly a user's own congestion control settles.
    is_known = not (transport and transport.rules.users_control)
    return Limits(
        time=latency / tolerance,
        packets=1 / tolerance,
        flights=0.1 / tolerance,
        messages=0.06 / tolerance,
        ticks=0.4 / tolerance,
        controlled_time=0.3 / tolerance * response if is_known else math.inf,
        may_time_out=may_time_out,
        round_trip=2 * latency,
        response_time=response,
    )


@kernel
def judge_transfers(ledger: Ledger, limits: Limits, first: int, last: int, now: int) -> Allowance:
    """Return what the transfers of some streams allow, and bring their own limits up to now."""
    stretch = phase = least_slack = math.inf
    judged, response = -1, limits.round_trip
    wait = _longest_wait(ledger, first, last, now)
    for track in ledger.tracks[first:last]:
        if track.is_live and track.transfer != judged:
            judged = track.transfer
            transfer = ledger.transfers[judged]
            life = _life(transfer, now)
            slack = min(1 + transfer.idle_before / life, MOST_SLACK)
            stretch = min(
                stretch,
                slack * _most_stretch(transfer, limits, life, wait),
                _most_under_control(transfer, limits, life),
            )
            if transfer.is_filling:
                transfer.fill_time, stretch = now - transfer.born, 1
            phase, least_slack = min(phase, life / transfer.phases), min(least_slack, slack)
            # In a long run of repeats, congestion control has nothing more to find out.
            if transfer.born - transfer.repeated_since < limits.controlled_time:
                response = limits.response_time
    return Allowance(stretch, phase, least_slack, response)


@inlined
def _longest_wait(ledger: Ledger, first: int, last: int, now: int) -> float:
    """Return the longest time for which any transfer's packets are in flight. A newcomer waits behind them too."""
    wait = 1.0
    for track in ledger.tracks[first:last]:
        if track.is_live:
            transfer = ledger.transfers[track.transfer]
            transfer.peak_in_flight = max(transfer.peak_in_flight, transfer.in_flight)
            wait = max(wait, _life(transfer, now) * transfer.peak_in_flight / transfer.packets)
    return wait


@inlined
def _life(transfer: Record, now: int) -> float:
    """Estimate how long a transfer takes in all, from its pace so far or from the last time."""
    age, done = now - transfer.born, 1 - (transfer.left - transfer.in_flight) / transfer.packets
    whole = max(transfer.last_time, age / done if done > 0 else 0)
    return max(age + (1 - done) * whole, transfer.least_time, 1)


@inlined
def _most_stretch(transfer: Record, limits: Limits, life: float, wait: float) -> float:
    """Return the stretch that a transfer's latency, queues and packets allow. This also sets its `shrink`."""
    by_queues = life / transfer.phases / wait / limits.flights
    by_latency = life / transfer.phases / limits.time
    by_pipeline = 2 * life / max(transfer.fill_time, 1) / limits.flights
    most = min(by_queues, by_latency, by_pipeline, transfer.packets / transfer.connections / limits.packets)
    if transfer.messages == 1:
        return most
    # Shorter messages keep a ring's steps, but stretch the latency of each. Beyond that, steps are left out.
    room = min(2 * by_queues, by_latency)
    if transfer.is_controlled:  # a sender's rate must follow each step's pauses as it would
        room = min(room, life / transfer.phases / limits.controlled_time * limits.messages)
    transfer.shrink = max(room / transfer.messages, 1)
    return min(most, transfer.shrink * max(transfer.messages / limits.messages, 1))


@inlined
def _most_under_control(transfer: Record, limits: Limits, life: float) -> float:
    phase, repeats = life / transfer.phases, transfer.born - transfer.repeated_since
    if limits.may_time_out:
        return phase / limits.controlled_time  # each repeat may have a timeout of its own
    if not transfer.is_controlled:
        return math.inf
    return (phase + repeats + transfer.idle_before / transfer.phases) / limits.controlled_time
