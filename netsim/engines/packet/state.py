"""The packet engine's state: the record types and arrays that the kernels work on."""

from typing import NamedTuple

import numpy as np

from netsim.engines.packet.timer_queue import new_timer_queue
from netsim.engines.pools import EVENT, NONE, QUEUE
from netsim.engines.users_code import compiled_arbiter, compiled_control, compiled_mapping
from netsim.network.meter import DELIVERY, QUEUE_DEPTH, Meter
from netsim.network.model import Model
from netsim.network.packets import PACKET
from netsim.network.sources import Traffic, silence
from netsim.network.spec import buffer_of
from netsim.network.streams import GATE, STREAM
from netsim.network.switching.arbiters import ARBITERS
from netsim.network.switching.classes import TURN
from netsim.network.switching.queueing import MAPPINGS
from netsim.network.switching.state import CREDITS, PFC, Switching
from netsim.network.transport.congestion.table import CONGESTION_CONTROLS
from netsim.network.transport.connection import CONNECTION
from netsim.network.transport.header import TRANSPORT_PACKET
from netsim.network.transport.memory import MEMORY
from netsim.network.transport.rules import Rules
from netsim.routing.hop import LOAD, Routes
from netsim.routing.policies.oblivious import OBLIVIOUS
from netsim.routing.route import CHOICES
from netsim.support.compiled import Records, aligned, inlined, on_cache_lines, record_type, records
from netsim.support.units import NEVER, PS_PER_S
from netsim.topology.fabric import Fabric

BLOCK_BITS = 5  # the timers form a tree: 32 slots make a block, and 32 blocks make a region
SAME_THREAD = -1
CACHED_PORTS = 12_000  # about how many ports' records fit in a processor's second-level cache
_LONGEST_WINDOW = 2**40  # picoseconds; an entry of a switch's timer queue holds no longer time
BARRIER_SPACING = 16  # between the threads' counters, so that they share no cache line

# Times are in picoseconds. A port is two cache lines, and an arrival or the neighbour uses only the first.
PORT = record_type(
    wire=QUEUE,  # packets on their way in
    returning=QUEUE,  # pages of credits that are on their way back, or not yet counted
    latency="i8",
    byte_time="i8",  # to send a byte, or 0 if that is not a whole number
    input_busy_until="i8",  # in a `fifo` switch, where an input sends one packet at a time
    peer="i4",  # the port at the far end
    neighbour="i4",  # the node at the far end
    send_timer="i4",  # the port's index in `send_at`; a `fifo` switch has one timer for all its ports
    in_stage="i4",  # the routing stage of the incoming link
    neighbours_slot="i4",
    neighbours_thread="i1",  # or SAME_THREAD
    credits_read="i1",  # entries read from the first page of `returning`
    credits_written="i1",  # entries written to the last page
    starved="?",  # the port waits for a credit that has not been sent yet
    bandwidth="i8",
    waiting_since="i8",  # when packets began to wait for this port
    bytes="i8",
    busy_time="i8",
    stalled_time="i8",  # idle while a packet waited
    hop_latency="i8",  # of the link and of the switch at its far end
    packet_time="i8",  # to send a full packet
    ample_credit="f8",  # bytes with which the port at the far end cannot run short before a new credit would reach it
)
MAIL = record_type(time="i8", content="i8", port="i4", thread="i2", kind="i2")  # see `threads.post_mail`
LANE = record_type(credits="i8", queue=QUEUE)  # packets queue by output in `voq`, by input in `fifo`
CREDITS_IN_A_PAGE = 5  # which fill a cache line
CREDIT_PAGE = record_type(time=("i8", CREDITS_IN_A_PAGE), bytes=("u4", CREDITS_IN_A_PAGE), next="i4")
WIDE_CREDIT_PAGE = record_type(time=("i8", CREDITS_IN_A_PAGE), bytes=("i8", CREDITS_IN_A_PAGE), next="i4")
DUE_PORT = record_type(port="i4", switch="i4", packet="i4", upstream="i4", is_arrival="?")  # for prefetching
SLOT = record_type(switch="i4", endpoints="i4")  # the number of endpoints, which are on the switch's first ports
SENDER = record_type(
    active=QUEUE,  # the round robin of streams that have a message to send
    packets_sent="i4",
    connections="i4",  # opened so far
    streams="i4",  # the number of active streams, over all classes
    is_held_back="?",  # with a transport: flow control blocked a packet at the last attempt
)
PROGRESS = record_type(
    order="i8",  # the stream's number in order of launch, which orders simultaneous releases
    created="i8",  # when the message being sent was created
    bytes_to_send="i8",  # left in the message being sent
    packets_to_receive="i8",  # left in the message being received
    last_packets="i8",  # the packets in the last message if `hybrid` has shortened it, or else 0
    allowed="i4",  # messages released for sending
    sent="i4",  # messages sent in full
    received="i4",  # messages whose arrival time is known, which it is once the last link starts sending
    delivered="i4",  # messages that have arrived
    next="i4",  # in the NIC's round robin
    queue="i2",
    is_open="?",  # the stream's gate has opened
    release_is_due="?",  # a release is in the event queue
)
MESSAGE_ARRIVAL = record_type(stream="i8", created="i8", time="i8")
HEAD = record_type(rank="i8", tie_break="i4", packet="i4", in_port="i4", out_port="i4")  # of an input queue
# With several queues, arbitration compares these fields in order, up to `lane`. The lowest wins.
CANDIDATE = record_type(
    **dict.fromkeys(["urgency", "lead", "rank", "time"], "i8"),
    **dict.fromkeys(["tie_break", "in_port", "lane", "packet", "previous", "out_port"], "i4"),
)
# One for each thread. Thread 0 is the leader: it alone has events and reports, and it sets the windows.
STATUS = record_type(
    done_until="i8",  # all that happens before this time has been simulated
    packet_hops="i8",
    free_capacity="i8",  # how many more packets can be sent before Python must check the pools
    free_packet="i4",  # the head of the free list of packets
    free_credit="i4",  # the head of the free list of credit pages
    free_packets="i8",  # the length of the packets' list
    free_credits="i8",  # the length of the pages' list
    events="i8",  # entries in use in `State.events`
    reports="i8",  # in `State.reports`
    report_time="i8",
    logged="i8",  # entries in use in `State.log`
    arrivals="i8",  # in `State.arrivals`
    mail="i8",  # in this thread's row of `State.mail`
    window_end="i8",
    book_until="i8",  # nothing reads or changes the network before this time, so earlier departures may be booked
    first_region="i4",  # the range of regions that this thread owns
    last_region="i4",
    failure="i4",  # a negative failure code, or 0
    failed_switch="i4",
    padding=("i8", 8),
)


class Queues(NamedTuple):
    """The state that exists only with several queues, a non-default arbiter, or accounts."""

    classes: Records
    each: int  # queues for each class
    nics: int  # in each server
    mapping: int  # an index into MAPPINGS
    users_mapping: int  # the address of a user's function that replaces `mapping`, or 0
    arbiter: int  # an index into ARBITERS
    users_arbiter: int  # the address of a user's function that replaces `arbiter`, or 0
    sees_every_input: bool  # the arbiter compares the first packet from each input, not only each lane's head
    turns: Records  # [port, class]
    depths: Records  # by port
    first_lane: np.ndarray  # by port, the head of the linked list of lanes that hold packets
    next_lane: np.ndarray  # [port, lane]
    active: Records  # [endpoint, class], the streams that have a message to send


class Transport(NamedTuple):
    """The state that exists only in a run with a transport. Such a run also has `Queues`."""

    rules: Rules
    switching: Switching
    endpoints: Records
    switch_of_port: np.ndarray
    control: Records  # by port, the queue of headers and replies where data may be dropped or trimmed
    replies: Records  # [endpoint, class]
    memories: Records  # by endpoint, the congestion state and paths remembered from earlier connections
    # Pools, which Python enlarges.
    connections: Records  # by stream, and then by queue pair
    words: np.ndarray  # the connections' data of variable length


class State(NamedTuple):
    """Everything that the kernels use, since kernels cannot allocate."""

    queues: Queues | None
    transport: Transport | None
    routes: Routes
    traffic: Traffic
    meter: Meter
    queues_at_input: bool
    routes_ahead: bool  # a packet may be routed before it arrives
    window: int  # the shortest link latency: no node can affect another sooner
    long_window: int  # the shortest latency between two switches
    packet_size: int
    header_size: int
    thread: int
    status: Records  # this thread's STATUS, as an array of one
    threads: Records  # every thread's STATUS
    barriers: np.ndarray
    # By port.
    ports: Records
    loads: Records
    lanes: Records  # [port, queue x virtual channels + virtual channel]
    lane_bits: int  # a returning credit is packed as `bytes << lane_bits | lane`
    neighbours: np.ndarray
    arrival_at: np.ndarray  # the timer of the port's next arrival
    send_at: np.ndarray  # the timer of the port's next attempt to send
    # A slot is a switch with its endpoints. Each `_due` array has the earliest timer of a slot, block or region.
    slot_of_port: np.ndarray
    slots: Records
    slot_due: np.ndarray
    block_due: np.ndarray
    region_due: np.ndarray
    senders: Records  # by endpoint
    # Pools, which Python enlarges.
    packets: Records
    credits: Records
    streams: Records
    progress: Records
    gates: Records
    events: Records  # the event queue: a heap of message arrivals and stream releases
    reports: np.ndarray
    log: Records
    arrivals: Records  # of messages, for `hybrid` to count on its own clock; otherwise empty
    mail: Records  # [sender, number]
    # Scratch space for one switch.
    timer_queue: np.ndarray
    due_ports: Records  # of a block of switches, for prefetching; empty unless the network is large
    heads: Records  # the packets in arbitration; the last record is a sentinel that loses to any packet
    first_at_input: np.ndarray  # the index in `heads` of each input's winner so far
    first_at_output: np.ndarray  # the same for each output


def _assign_threads(fabric: Fabric, threads: int) -> np.ndarray:
    """Return each node's thread. Each thread gets an equal share of every kind of switch, in whole zones if it can."""
    switches = np.arange(fabric.endpoints, fabric.nodes)
    traits = (
        np.isin(switches, each) for each in (fabric.neighbour[: fabric.endpoints], fabric.node[fabric.between_switches])
    )
    sort, owner = np.column_stack([*traits, fabric.zone[switches] >= 0]) @ [1, 2, 4], np.zeros(fabric.nodes, int)
    for each in np.unique(sort):
        alike = switches[sort == each]
        owner[alike[np.argsort(fabric.zone[alike], kind="stable")]] = np.arange(len(alike)) * threads // len(alike)
    owner[: fabric.endpoints] = owner[fabric.neighbour[: fabric.endpoints]]
    return owner


def _slots(fabric: Fabric, owner: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's slot, and where each thread's regions begin."""
    owner = owner[fabric.endpoints :]
    counts = np.bincount(owner, minlength=threads)
    first_region = np.append(0, np.cumsum((counts >> 2 * BLOCK_BITS) + 1))
    shift = (first_region[:-1] << 2 * BLOCK_BITS) - (np.cumsum(counts) - counts)
    slot = np.argsort(np.argsort(owner, kind="stable")) + shift[owner]
    return np.append(slot[fabric.neighbour[: fabric.endpoints] - fabric.endpoints], slot), first_region


def for_thread(leader: State, thread: int, own: State | None = None) -> State:
    """Return a thread's view of the leader's state. Its scratch space and counters come from `own`, or are new."""
    private = {
        name: getattr(own, name) if own else getattr(leader, name).copy()
        for name in ("timer_queue", "due_ports", "heads", "first_at_input", "first_at_output")
    }
    counts = ("histogram", "accounts", "account_histograms")
    meter = own.meter if own else leader.meter._replace(**{name: getattr(leader.meter, name).copy() for name in counts})
    return leader._replace(thread=thread, status=leader.threads[thread : thread + 1], meter=meter, **private)


def _queues(model: Model) -> Queues:
    fabric, queueing = model.fabric, model.queueing
    mappings, ranks = list(MAPPINGS.values()), [arbiter.rank for arbiter in ARBITERS.values()]
    has_own_mapping = queueing.queues > 1 and queueing.mapping not in mappings
    return Queues(
        classes=queueing.classes,
        each=queueing.queues,
        nics=fabric.servers.nics,
        mapping=mappings.index(queueing.mapping) if queueing.mapping in mappings else 0,
        users_mapping=compiled_mapping(queueing.mapping).address if has_own_mapping else 0,
        arbiter=ranks.index(queueing.arbiter.rank) if queueing.arbiter.rank in ranks else 0,
        users_arbiter=0 if queueing.arbiter.rank in ranks else compiled_arbiter(queueing.arbiter.rank).address,
        sees_every_input=queueing.arbiter.sees_every_input,
        turns=records((fabric.ports, len(queueing.classes)), TURN),
        depths=records(fabric.ports, QUEUE_DEPTH),
        first_lane=np.full(fabric.ports, NONE, np.int32),
        next_lane=np.zeros((fabric.ports, model.lanes), np.int32),
        active=records((fabric.endpoints, len(queueing.classes)), QUEUE, head=NONE),
    )


def _transport(model: Model) -> Transport | None:
    if model.transport is None:
        return None
    rules, built_in = model.transport.rules, [control.react for control in CONGESTION_CONTROLS.values()]
    if rules.users_control:
        rules = rules._replace(congestion_control=0, users_control=compiled_control(rules.congestion_control).address)
    else:
        rules = rules._replace(congestion_control=built_in.index(rules.congestion_control))
    return Transport(
        rules,
        model.transport.switching.fresh(),
        model.transport.endpoints,
        switch_of_port=model.fabric.node.astype(np.int32),
        control=records(model.fabric.ports, QUEUE, head=NONE),
        replies=records((model.fabric.endpoints, len(model.queueing.classes)), QUEUE, head=NONE),
        memories=records((model.fabric.endpoints, model.transport.remembered), MEMORY),
        connections=records(0, CONNECTION),
        words=np.zeros(0, np.int64),
    )


def byte_times(fabric: Fabric) -> np.ndarray:
    """Return each port's `byte_time`."""
    time, remainder = np.divmod(8 * PS_PER_S, fabric.bandwidth)
    return np.where(remainder, 0, time)


def _ample_credit(model: Model, long_window: int, is_local: np.ndarray) -> np.ndarray:
    """Return each port's `ample_credit`. It is infinite if the far end has another thread, or if rates may change."""
    fabric = model.fabric
    largest = max(model.spec.wire_size, model.transport.rules.ack_size if model.transport else 0)
    # The far end may have been simulated only up to a window ago.
    time = fabric.latency + np.minimum(fabric.latency, long_window)
    return np.where(is_local & (not model.changes), largest + 1 + time * (fabric.bandwidth / 8 / PS_PER_S), np.inf)


def _may_route_ahead(model: Model) -> bool:
    """Tell whether a packet's output and its time at a switch are the same whenever it is routed."""
    fabric = model.fabric
    has_one_rate = (fabric.bandwidth == fabric.bandwidth[fabric.first_port[fabric.node]]).all()
    return bool(has_one_rate) and CHOICES[model.routes.policy] in OBLIVIOUS


def new_state(model: Model, meter: Meter, log: bool) -> State:
    """Return the state of an idle network. Its pools are empty, until `with_larger_pools` fills them."""
    fabric, lanes, is_plain = model.fabric, model.lanes, not model.keeps_accounts
    queues_at_input = buffer_of(fabric.switch).queues_at_input
    threads = 1 if log else model.spec.threads
    owner = _assign_threads(fabric, threads)
    slot, first_region = _slots(fabric, owner, threads)
    statuses = records(threads, STATUS, free_packet=NONE, free_credit=NONE, first_region=first_region[:-1])
    statuses["last_region"], regions = first_region[1:] - 1, first_region[-1]
    slots = records(regions << 2 * BLOCK_BITS, SLOT)
    slots["switch"][slot[fabric.endpoints :]] = np.arange(fabric.endpoints, fabric.nodes)
    slots["endpoints"] = np.bincount(slot[: fabric.endpoints], minlength=len(slots))
    is_local = owner[fabric.node] == owner[fabric.neighbour]
    long_window = int(fabric.latency[fabric.between_switches].min(initial=_LONGEST_WINDOW))
    ports = records(
        fabric.ports,
        PORT,
        neighbours_slot=slot[fabric.neighbour],
        neighbours_thread=np.where(is_local, SAME_THREAD, owner[fabric.neighbour]),
        byte_time=byte_times(fabric),
        ample_credit=_ample_credit(model, long_window, is_local),
        bandwidth=fabric.bandwidth,
        packet_time=model.packet_time,
        latency=fabric.latency,
        hop_latency=fabric.hop_latency,
        peer=fabric.peer,
        neighbour=fabric.neighbour,
        wire=NONE,
        returning=NONE,
        send_timer=fabric.first_port[fabric.node] if queues_at_input else np.arange(fabric.ports),
        in_stage=model.routes.tables.links["stage"][fabric.peer],
    )
    # An endpoint takes whatever arrives, so links to one never run out of credits.
    credits = np.where(fabric.neighbour < fabric.endpoints, NEVER, model.buffer)
    if model.transport:
        # Under PFC, a priority's lane has one credit, which a pause takes and a resume gives back.
        flow_control = model.transport.switching.ports["flow_control"]
        credits = np.select([flow_control == CREDITS, flow_control == PFC], [credits, 1], NEVER)
    return State(
        queues=None if is_plain else _queues(model),
        transport=_transport(model),
        routes=model.routes,
        traffic=silence(fabric.endpoints),
        meter=meter,
        queues_at_input=queues_at_input,
        routes_ahead=_may_route_ahead(model),
        window=int(fabric.latency.min(initial=_LONGEST_WINDOW)),
        long_window=long_window,
        packet_size=model.spec.packet_size,
        header_size=model.spec.network_header,
        thread=0,
        status=statuses[:1],
        threads=statuses,
        barriers=np.zeros(threads * BARRIER_SPACING, np.int64),
        ports=aligned(ports),
        loads=on_cache_lines(fabric.ports, LOAD),
        lanes=aligned(records((fabric.ports, lanes), LANE, credits=credits[:, None], queue=NONE)),
        lane_bits=lanes.bit_length(),
        neighbours=fabric.neighbour.astype(np.int32),
        arrival_at=aligned(np.full(fabric.ports, NEVER)),
        send_at=aligned(np.full(fabric.ports, NEVER)),
        slot_of_port=slot[fabric.node].astype(np.int32),
        slots=slots,
        slot_due=np.full(regions << 2 * BLOCK_BITS, NEVER),
        block_due=np.full(regions << BLOCK_BITS, NEVER),
        region_due=np.full(regions, NEVER),
        senders=records(fabric.endpoints, SENDER, active=NONE),
        packets=records(0, TRANSPORT_PACKET if model.transport else PACKET),
        credits=records(0, CREDIT_PAGE if is_plain else WIDE_CREDIT_PAGE),
        streams=records(0, STREAM),
        progress=records(0, PROGRESS),
        gates=records(0, GATE),
        events=records(0, EVENT),
        reports=np.zeros(0, np.int64),
        log=records(int(log), DELIVERY),
        arrivals=records(0, MESSAGE_ARRIVAL),
        mail=records((threads, 0), MAIL),
        timer_queue=new_timer_queue(fabric.radix),
        due_ports=records(
            2 * min(fabric.radix << BLOCK_BITS, fabric.ports) + 1 if fabric.ports > CACHED_PORTS else 0, DUE_PORT
        ),
        heads=records(fabric.radix * lanes + 2, HEAD if is_plain else CANDIDATE, rank=NEVER),
        first_at_input=np.zeros(fabric.radix, np.int64),
        first_at_output=np.zeros(fabric.radix, np.int64),
    )


@inlined
def wake(state: State, slot: int, time: int) -> None:
    """Set a slot's timer, and those of its block and region, to no later than `time`."""
    block, region = slot >> BLOCK_BITS, slot >> 2 * BLOCK_BITS
    state.slot_due[slot] = min(state.slot_due[slot], time)
    if time < state.block_due[block]:
        state.block_due[block] = time
        if time < state.region_due[region]:
            state.region_due[region] = time
