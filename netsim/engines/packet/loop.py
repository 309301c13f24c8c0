"""The packet engine's main loop. There is no global event queue for packets.

Time advances in windows no longer than the shortest link latency. Within a window no node can affect another, so each
node is simulated alone. Idle nodes and idle periods are skipped. All pending work is held in timers, so the loop can
stop anywhere for Python to enlarge a pool, and then carry on.

Until the first message is launched, the loop takes as many windows at a time as the links between switches allow. A
switch and its endpoints then stay in the cache. Messages rule this out, since an arrival can start others anywhere.
"""

import numpy as np

from netsim.engines.packet import transport_nic
from netsim.engines.packet.credits import queue_credit
from netsim.engines.packet.link import put_on_wire
from netsim.engines.packet.nic import prefetch_arrivals, run_nic
from netsim.engines.packet.prefetching import prefetch_block
from netsim.engines.packet.receiving import ARRIVAL, count_arrived
from netsim.engines.packet.state import BLOCK_BITS, State, wake
from netsim.engines.packet.streams import count_down, message_arrives, release
from netsim.engines.packet.switch import run_switch
from netsim.engines.packet.threads import ARRIVAL_MAIL, PACKET_MAIL, barrier
from netsim.engines.packet.timer_queue import earliest_of
from netsim.engines.pools import drop_first_event, push_event
from netsim.support.compiled import Record, inlined, kernel, span
from netsim.support.references import by_part, by_reference
from netsim.support.units import NEVER

NO_WINDOW = -1
_count_arrived = by_part(count_arrived, transport=transport_nic.count_arrived)


@kernel
def advance(given: State, opening: np.ndarray, now: int, limit: int) -> int:
    """Count down the `opening` gates, then simulate until `limit`, the first report, or `free_capacity` runs out.

    Every thread calls this, but only the leader's arguments are used. Returns the earliest time of a further report.
    """
    state = by_reference(given)
    status = state.status[0]
    for gate in opening:
        count_down(state, gate, now)
    if status.reports:
        limit = status.report_time
    leader, start, end = state.threads[0], NEVER, NO_WINDOW
    window = state.window if len(state.streams) else state.long_window
    if not state.thread:
        for member in state.threads:
            # A packet at an input waits for its input too, and a message's report could stop the kernel at any time.
            member.book_until = limit if not (state.queues_at_input or len(state.streams)) else 0
    while True:
        if not state.thread:
            start = _next_due(state)
            if _all_have_capacity(state) and start <= limit and end != limit:
                limit = _run_events(state, start + state.window, limit)
                # If capacity ran out, some of the window's events are left, and no thread may run past them.
                end = min(start + window, limit) if status.free_capacity > 0 else NO_WINDOW
            else:
                end = NO_WINDOW
            leader.window_end = end
        if not barrier(state) or leader.window_end == NO_WINDOW:
            break
        status.mail = 0
        _run_regions(state, leader.window_end)
        if len(state.threads) > 1 and barrier(state):
            _take_mail(state)
            barrier(state)
    status.done_until = min(start, limit)
    first_event = state.events[0].key if status.events else NEVER
    return NEVER if start == NEVER else min(start + state.window, first_event)


@inlined
def _all_have_capacity(state: State) -> bool:
    for member in state.threads:
        if member.free_capacity <= 0:
            state.status[0].free_capacity = 0
    return state.status[0].free_capacity > 0


@inlined
def _take_mail(state: State) -> None:
    for sender in range(len(state.threads)):
        for number in range(0 if sender == state.thread else state.threads[sender].mail):
            mail = state.mail[sender, number]
            if mail.thread != state.thread:
                continue
            if mail.kind == ARRIVAL_MAIL:
                push_event(state, mail.time, ARRIVAL, mail.port, mail.content)
            elif mail.kind == PACKET_MAIL:
                put_on_wire(state, mail.port, state.slot_of_port[mail.port], mail.content, mail.time)
            else:
                queue_credit(state, mail.port, state.slot_of_port[mail.port], mail.content, mail.time)


@inlined
def _next_due(state: State) -> int:
    earliest = state.events[0].key if state.status[0].events else NEVER
    for due in state.region_due:
        earliest = min(earliest, due)
    return earliest


@inlined
def _run_events(state: State, window_end: int, limit: int) -> int:
    """Handle a window's message arrivals and stream releases. Returns `limit`, lowered to the time of any report."""
    status = state.status[0]
    while status.events and status.free_capacity > 0:
        time, stream, is_arrival = state.events[0].key, state.events[0].stream, state.events[0].order == ARRIVAL
        if time >= window_end or time > limit or (time == limit and not is_arrival):
            break
        if is_arrival:
            created = state.events[0].created
            drop_first_event(state)
            message_arrives(state, stream, created, time)
            if status.reports:
                limit = time  # Python may answer the report by launching more
        else:
            run_nic(state, state.streams[stream].src, time)
            if status.free_capacity > 0:
                drop_first_event(state)
                release(state, stream, time)
    return limit


@inlined
def _run_regions(state: State, end: int) -> None:
    for region in range(state.status[0].first_region, state.status[0].last_region + 1):
        if state.region_due[region] < end:
            for block in range(region << BLOCK_BITS, region + 1 << BLOCK_BITS):
                if state.block_due[block] < end:
                    if len(state.due_ports):
                        prefetch_block(state, block, end)
                    _run_block(state, block, end)
            state.region_due[region] = _earliest(state.block_due, region)


@inlined
def _run_block(state: State, block: int, end: int) -> None:
    for slot in range(block << BLOCK_BITS, block + 1 << BLOCK_BITS):
        is_cached = False
        while state.slot_due[slot] < end and state.status[0].free_capacity > 0:
            start = state.slot_due[slot]
            state.slot_due[slot] = _run_slot(state, state.slots[slot], start, min(start + state.window, end), is_cached)
            is_cached = True
    state.block_due[block] = _earliest(state.slot_due, block)


@inlined
def _earliest(timers: np.ndarray, group: int) -> int:
    return earliest_of(span(timers, group << BLOCK_BITS, 1 << BLOCK_BITS))


@inlined
def _run_slot(state: State, slot: Record, start: int, end: int, is_cached: bool) -> int:
    """Simulate a switch and its NICs through one window, and return when they are next due."""
    first = state.routes.tables.nodes[slot.switch].first_port
    endpoints = span(state.neighbours, first, slot.endpoints)
    prefetch_arrivals(state, endpoints, end)
    for endpoint in endpoints:
        run_nic(state, endpoint, end)
    due = run_switch(state, slot.switch, start, end, is_cached)
    for endpoint in endpoints:
        due = min(due, state.send_at[endpoint])
    return due


@kernel
def count_all_arrived(given: State, now: int) -> None:
    """Add every packet that has arrived by `now` to its account."""
    state = by_reference(given)
    for endpoint in range(len(state.senders)):
        _count_arrived(state, endpoint, now)


def wake_sources(state: State) -> None:
    """Set each NIC's timer for its first open-loop packet."""
    first_times = state.traffic.sources["next_time"].reshape(-1, len(state.senders)).min(axis=0)
    for node, time in enumerate(first_times.tolist()):
        state.send_at[node] = min(state.send_at[node], time)
        wake(state, state.slot_of_port[node], time)
