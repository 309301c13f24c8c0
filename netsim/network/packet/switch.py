"""One switch through one window of time.

Each port has two timers: its next arrival, and when it next tries to send. Those that fall within the window go on a
short sorted agenda. At one instant arrivals come first, and lower ports before higher ones.
"""

import numpy as np

from netsim.compiled import Record, Records, inlined
from netsim.network.packet.endpoint import receive
from netsim.network.packet.link import has_credit, occupy, return_credit, send_to_switch, time_for, wait_for_credit
from netsim.network.packet.processor import prefetch
from netsim.network.packet.state import State
from netsim.network.queues import NONE, pop, push
from netsim.routing.policies import Hop, draw_lot, route
from netsim.units import NEVER

# An agenda entry is one integer: time since the window's start, whether it is a send, and the port within the switch.
_TIME_SHIFT = 21
_IS_SEND = 1 << 20
_BUSY = 4  # a switch with something due on one port in so many


@inlined
def run_switch(state: State, switch: int, start: int, end: int, is_cached: bool) -> int:
    """Do all that is due before `end`. Returns when the switch is next due."""
    node, agenda, status = state.routes.tables.nodes[switch], state.agenda, state.status[0]
    first = node.first_port
    arrival_at, send_at = state.arrival_at[first : first + node.ports], state.send_at[first : first + node.ports]
    entries = _list_due(state, send_at, _IS_SEND, start, end, 0)
    sends, entries = entries, _list_due(state, arrival_at, 0, start, end, entries)
    for entry in agenda[sends:entries]:
        prefetch(state.packets, state.ports[first + (entry & _IS_SEND - 1)].wire.head)
    if not is_cached and entries * _BUSY > node.ports:
        _prefetch_ports(state, node)
    for unsorted in range(1, entries):
        _add(state, unsorted, agenda[unsorted])

    while entries and status.room > 0:
        entries -= 1
        entry = agenda[entries]
        now, local = start + (entry >> _TIME_SHIFT), entry & _IS_SEND - 1
        if entry & _IS_SEND:
            send_at[local] = NEVER
            timer, due = local, _serve_inputs(state, node, now) if state.is_fifo else _serve(state, first + local, now)
        else:
            timer, due = _arrive(state, switch, first + local, now)
            timer -= first
            if arrival_at[local] < end:
                entries = _add(state, entries, arrival_at[local] - start << _TIME_SHIFT | local)
        if due < send_at[timer]:
            if send_at[timer] < end:
                entries = _remove(state, entries, send_at[timer] - start << _TIME_SHIFT | _IS_SEND | timer)
            if due < end:
                entries = _add(state, entries, due - start << _TIME_SHIFT | _IS_SEND | timer)
            send_at[timer] = due

    earliest = NEVER
    for local in range(node.ports):
        earliest = min(earliest, arrival_at[local], send_at[local])
    return earliest


@inlined
def _prefetch_ports(state: State, node: Record) -> None:
    """A large network does not fit the cache, and misses cost far less together than one after another."""
    for port in range(node.first_port, node.first_port + node.ports):
        prefetch(state.ports, state.ports[port].peer)
        for vc in range(state.lanes.shape[1]):
            prefetch(state.packets, state.lanes[port, vc].queue.head)


@inlined
def _take_first(state: State, queue: Record) -> int:
    index = pop(queue, state.packets)
    prefetch(state.packets, queue.head)
    return index


@inlined
def _list_due(state: State, timers: np.ndarray, kind: int, start: int, end: int, entries: int) -> int:
    """Written without a branch, which the processor could not predict."""
    for local in range(len(timers) - 1, -1, -1):
        state.agenda[entries] = timers[local] - start << _TIME_SHIFT | kind | local
        entries += timers[local] < end
    return entries


@inlined
def _add(state: State, entries: int, entry: int) -> int:
    """The agenda is kept latest first."""
    agenda, position = state.agenda, entries
    while position and agenda[position - 1] < entry:
        agenda[position] = agenda[position - 1]
        position -= 1
    agenda[position] = entry
    return entries + 1


@inlined
def _remove(state: State, entries: int, entry: int) -> int:
    for position in range(entries - 1):
        if state.agenda[position] <= entry:
            state.agenda[position] = state.agenda[position + 1]
    return entries - 1


@inlined
def _arrive(state: State, switch: int, in_port: int, now: int) -> tuple[int, int]:
    """Route and queue the first packet on a wire. Returns a send timer, and the time by which it must fire."""
    port = state.ports[in_port]
    packet = state.packets[port.wire.head]
    if packet.out_port == NONE:
        packet.out_port = route(Hop(state.routes, state.loads, switch, packet, now), port.in_stage)
        if packet.out_port < 0:
            status = state.status[0]
            status.failure, status.failed_switch, status.room = packet.out_port, switch, 0
            return in_port, NEVER
        # Onto a faster link it must wait, or its tail would leave before it has arrived.
        lag = time_for(state, port, packet.bytes) - time_for(state, state.ports[packet.out_port], packet.bytes)
        if lag > 0:
            state.arrival_at[in_port] = now + lag
            return in_port, NEVER

    index = _take_first(state, port.wire)
    state.arrival_at[in_port], packet.time = packet.time, now
    out_port = packet.out_port
    out, load = state.ports[out_port], state.loads[out_port]
    is_first_in_line = load.queued_time == 0
    if is_first_in_line:
        out.waiting_since = now
    load.queued_time += time_for(state, out, packet.bytes)
    if state.is_fifo:
        draw_lot(state.routes, packet)
        push(state.lanes[in_port, packet.in_vc].queue, state.packets, index)
        return out.send_timer, now
    # A shortcut for speed: no later arrival could go first, so there is no need to queue.
    if is_first_in_line and load.busy_until <= now and has_credit(state, out_port, packet.vc, packet.bytes, now):
        _forward(state, index, now)
        return out_port, NEVER
    push(state.lanes[out_port, packet.vc].queue, state.packets, index)
    return out_port, max(load.busy_until, now)


@inlined
def _forward(state: State, index: int, now: int) -> int:
    """Start a packet on its way out, freeing its room in the input's buffer. Returns when its tail leaves."""
    packet = state.packets[index]
    out_port = packet.out_port
    return_credit(state, state.ports[packet.in_port], packet.in_vc, packet.bytes, now)
    tail_leaves = occupy(state, out_port, packet.bytes, now)
    state.loads[out_port].queued_time -= tail_leaves - now
    packet.hops += 1
    state.status[0].packet_hops += 1
    if state.ports[out_port].neighbour == packet.dst:
        receive(state, index, tail_leaves + state.ports[out_port].latency)
    else:
        send_to_switch(state, out_port, index, now)
    return tail_leaves


@inlined
def _serve(state: State, out_port: int, now: int) -> int:
    """`voq`: send the oldest packet that has credit. Returns when to look again."""
    load = state.loads[out_port]
    if load.queued_time == 0:
        return NEVER
    if load.busy_until > now:
        return load.busy_until
    best, best_time, best_port = NONE, NEVER, 0
    for vc in range(state.lanes.shape[1]):
        head = state.lanes[out_port, vc].queue.head
        if head != NONE:
            packet = state.packets[head]
            is_older = packet.time < best_time or (packet.time == best_time and packet.in_port < best_port)
            if is_older and has_credit(state, out_port, vc, packet.bytes, now):
                best, best_time, best_port = vc, packet.time, packet.in_port
    if best == NONE:
        return wait_for_credit(state, state.ports[out_port])
    tail_leaves = _forward(state, _take_first(state, state.lanes[out_port, best].queue), now)
    return tail_leaves if load.queued_time else NEVER


@inlined
def _serve_inputs(state: State, node: Record, now: int) -> int:
    """`fifo`: give the head of each input VC its turn, oldest first. Returns when to look again.

    Sorting is avoided by rounds, in each of which every head goes that is the oldest at both its input and its output.
    """
    heads, first, due = state.heads, node.first_port, NEVER
    count, nobody = _list_heads(state, node), len(heads) - 1
    while count:
        state.oldest_at_input[: node.ports] = nobody
        state.oldest_at_output[: node.ports] = nobody
        competing = 0
        for head in heads[:count]:
            ready = _ready_time(state, head, now)
            if ready > now:
                due = min(due, ready)
            else:
                heads[competing] = head
                _compete(heads, state.oldest_at_input, head.in_port - first, competing)
                _compete(heads, state.oldest_at_output, head.out_port - first, competing)
                competing += 1
        count = 0
        for index, head in enumerate(heads[:competing]):
            if state.oldest_at_input[head.in_port - first] == state.oldest_at_output[head.out_port - first] == index:
                due = min(due, _send_head(state, head, now))
            else:
                heads[count] = head
                count += 1
    return due


@inlined
def _list_heads(state: State, node: Record) -> int:
    """This too avoids branches, as does `_compete`."""
    count = 0
    for port in range(node.first_port, node.first_port + node.ports):
        for vc in range(state.lanes.shape[1]):
            index = state.lanes[port, vc].queue.head
            state.heads[count].packet, state.heads[count].in_port = index, port
            count += index != NONE
    for head in state.heads[:count]:
        packet = state.packets[head.packet]
        head.time, head.lot, head.out_port = packet.time, packet.lot, packet.out_port
    return count


@inlined
def _ready_time(state: State, head: Record, now: int) -> int:
    ready = max(state.ports[head.in_port].input_busy_until, state.loads[head.out_port].busy_until)
    packet = state.packets[head.packet]
    if ready > now or has_credit(state, head.out_port, packet.vc, packet.bytes, now):
        return ready
    return wait_for_credit(state, state.ports[head.out_port])


@inlined
def _compete(heads: Records, oldest: np.ndarray, local: int, index: int) -> None:
    rival = oldest[local]
    is_older = heads[index].time < heads[rival].time + (heads[index].lot < heads[rival].lot)
    oldest[local] = rival + (index - rival) * is_older


@inlined
def _send_head(state: State, head: Record, now: int) -> int:
    """Returns when the packet behind it can go."""
    port, queue = state.ports[head.in_port], state.lanes[head.in_port, state.packets[head.packet].in_vc].queue
    port.input_busy_until = _forward(state, _take_first(state, queue), now)
    if queue.head == NONE:
        return NEVER
    # Age counts from reaching the head, so that inputs share an output equally.
    state.packets[queue.head].time = port.input_busy_until
    return port.input_busy_until
