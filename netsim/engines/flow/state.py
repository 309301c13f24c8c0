"""The state of the flow engine's kernels.

A *flow* is one stream, or all streams that follow each other, such as a whole ring. Its traffic is a fluid that starts
at *senders*, one for each connection or set of like connections at a NIC. The fluid runs through a graph of *hops*,
which are joined by *turns*. A hop is the flow's traffic on one *lane*: a link's virtual channel, in one class and
queue. A *junction* is a hop without a lane, where a switch divides the traffic among several ports.

Times are in picoseconds, and rates in bytes per picosecond.
"""

from typing import NamedTuple

import numpy as np

from netsim.network.meter import Meter
from netsim.network.transport.congestion.signal import FLOW as CONGESTION_STATE
from netsim.network.transport.congestion.signal import Tuning
from netsim.network.transport.paths import PATHS
from netsim.routing.hop import Routes
from netsim.support.compiled import Records, inlined, record_type
from netsim.topology.wiring import Wiring

JUNCTION = -1  # in place of a lane or a link
STILL = 0.003  # a rate is steady if it changes by less than this share

# Lane i, for each link i, is the link's first lane. Further lanes are added when traffic first needs them.
# A link may stand for several that are loaded alike (grouping.py). Its rate, buffer and queue are then their sums.
LANE = record_type(
    arrivals="f8",  # the rate that reaches it; at a NIC, the rate that its senders want
    rate="f8",  # that it sends
    queue="f8",  # the bytes that wait, at the time `updated`
    next_queue="f8",  # the bytes that will wait after this step
    capacity="f8",  # the most that it may send now
    link_rate="f8",
    stamp="i8",  # of the last pass that visited it
    updated="i8",
    first="i4",  # the first of its hops or, at a NIC, of its senders
    link="i4",
    sibling="i4",  # the link's next lane
    key="i4",  # its queue, numbered through all classes, and its virtual channel
    is_nic="?",
    is_down="?",
    is_congested="?",  # it has a queue or, at a NIC, the buffer beyond holds it back
    is_moving="?",  # it has not settled
    is_vacated="?",  # it is in `State.vacated`
    has_sleepers="?",  # flows that have not heard of its last change
    has_resting="?",  # flows that will wake by themselves
    has_tails="?",  # the last byte of some flow may be in its queue
    pauses_upstream="?",  # PFC stands in for credits
    reverse="i4",  # the link that runs the other way, if it sends ACKs over this one
    far_switch="i4",
    buffer="f8",  # at the link's far end, or infinity if nothing there holds the lane back
    round_trip="f8",  # of a credit
    held="f8",  # the bytes in that buffer
    outflow="f8",  # the sum of its hops' rates, which differs from `rate` while some of them sleep
    onward="f8",  # the sum over its hops of rate x wait at the next switch
    connections="f8",  # at a NIC, those of all its senders
    # Of the present step.
    wait="f8",
    done="f8",  # the share of the step before that was completed
    queue_step="f8",  # the time by which its queue moves
    imbalance="f8",  # how fast its queue changes, as a share of its traffic
    sent_share="f8",  # of a hop's backlog, what is sent in a picosecond
    kept_share="f8",  # of a hop's backlog, what is still queued after the step
    tails_share="f8",  # of what the flows that have ended are due to send, what the lane can carry
    trimmed_share="f8",  # of what arrives
    mark_chance="f8",
    limit="f8",  # the most that the buffer at its far end lets it send
    backlog="f8",  # of its link, as adaptive routing expects it shortly
    announced_wait="f8",  # when its sleeping flows were last woken
    announced_rate="f8",  # when the flows on its link's other lanes were last woken
    announced_load="f8",  # of its link, when the flows that share a link with its ACKs were last woken
    busy_time="i8",  # of the first lane at a NIC: the time for which the NIC had flows that have now left
    busy_until="i8",
    booked_until="f8",  # when it will have sent the messages that are shorter than the shortest step
    # Fixed.
    latency="f8",  # of the link, and of any switch at its far end
    storing="f8",  # the time per byte for which that switch stores a packet before it forwards the packet
    buffer_time="f8",  # how long the link takes to fill a buffer
    queue_limit="f8",
    width="f8",  # how many links it stands for
    port="i8",  # one of them
    pooled="i8",  # what `held` takes from the shared buffer of the far switch
    # Counters.
    bytes="f8",  # carried for the flows that have left it
    departed="f8",  # the integral of `rate`
    queue_area="f8",
    stall="f8",  # the share of the time for which it is now stalled
    stalled_time="f8",
    marks="f8",  # in bytes
    trimming="f8",  # the rate that it now trims
    trims="f8",  # in bytes
    pausing="f8",  # the pauses in a picosecond
    pauses="f8",
    load="f8",  # scratch
)
# A flow's hops are in the order of their levels, which rise along every path. Its senders' hops come first.
HOP = record_type(
    arrivals="f8",
    rate="f8",
    weight="f8",  # scratch: the bytes that cross it
    tail="f8",  # scratch: when the flow's last byte reaches it, or infinity if that is not yet known
    tail_position="f8",  # the lane's `departed` at which that byte leaves, or infinity
    onward="f8",  # its part of the lane's `onward`
    queue="f4",
    next_queue="f4",
    wait="f4",
    # These six hold what happens here and beyond.
    delay="f4",
    reply_delay="f4",  # the waits of the ACKs that come back
    marks="f4",  # the rate that is marked
    trims="f4",  # the rate that is trimmed
    surplus="f4",  # the rate that arrives but is not delivered
    loss="f4",  # the part of the surplus that no queue keeps
    lane="i4",
    level="i4",
    first_turn="i4",
    turns="i4",
    flow="i4",
    next="i4",  # on its lane
    previous="i4",
    inputs="i2",  # the turns that lead to it
    is_choice="?",  # a junction whose shares follow the queues
)
TURN = record_type(
    share="f8",
    rate="f8",
    carried="f4",  # at a choice, the bytes that it has taken so far
    passing="f4",  # at a choice, the share of its rate that gets through the queues beyond
    idle_share="f4",  # its share of the direct routes, or of the detours, on idle links
    next="i4",  # the hop that it leads to
    is_detour="?",
    lead="f8",  # where a bundle forks, the bytes by which this branch is ahead of the one that is furthest behind
)
SENDER = record_type(
    bytes="f8",  # on the wire
    left="f8",  # at the flow's time `updated`
    sent_before_reroute="f8",  # the bytes that were sent by routes which a fault has since changed
    quota="f8",  # of a paced flow: the bytes that it would have, if all had the same share left
    connections="f8",
    limit="f8",  # the most that congestion control allows
    wanted="f8",
    attainable="f8",  # what it could have, if it wanted more
    rate="f8",
    progress="f8",  # the rate at which `left` falls
    steady="f8",  # what `progress` would be if no queue changed any more
    drained="f8",  # when it sends its last byte, or infinity if that is not yet known
    sending="f8",  # the time that its stream takes on its slowest link
    latency="f4",
    lost="f4",  # bytes that were trimmed after it had drained
    messages="i4",  # that count as deliveries, in a bundle; elsewhere 1, or 0 for a relay's hop
    stream="i4",
    lane="i4",
    flow="i4",
    next="i4",  # on its lane
    previous="i4",
)
MARK_BATCH, MARK_BATCHES = record_type(marks="f8", start="i8", end="i8"), 6
# A sender's congestion control. The first six fields are those that a NIC remembers (network/transport/memory.py).
CONTROL = record_type(
    **dict.fromkeys(["dst", "channel", "account", "pair"], "i8"),
    flow=CONGESTION_STATE,
    paths=PATHS,
    src="i8",
    round_trip="f8",  # on idle links
    in_flight="f8",
    first_reply="f8",  # when the reply to its first packet comes
    acked="f8",  # this field and the next two count packets that are not yet signalled
    marked="f8",
    trimmed="f8",
    # Marks whose ACKs are on their way, in a ring of batches. Each batch arrives evenly between two times.
    batches=(MARK_BATCH, MARK_BATCHES),
    first_batch="i4",
    batch_count="i4",
    is_filling="?",  # its window will hold it back, but does not yet
    is_active="?",
)
FLOW = record_type(
    first_hop="i4",
    hops="i4",
    first_turn="i4",
    turns="i4",
    first_sender="i4",
    senders="i4",
    cursor="i4",  # in a sweep, its next hop
    next="i4",  # in a sweep, the next flow at that hop's level
    stream="i4",  # its first
    steps="i4",  # the messages that follow each other: a ring's, or the depth of a tree
    is_ring="?",
    is_paced="?",  # its senders keep in step
    is_bundle="?",
    is_awake="?",
    has_slept="?",  # since its last sweep, so its records may have left the processor's cache
    is_fresh="?",  # it has no rate yet
    is_queued="?",  # it met a congested lane in its last sweep
    was_queued="?",  # in the sweep before
    needs_sweep="?",  # it must be swept again
    is_on_lanes="?",
    is_held="?",  # it has lost packets on a failed link, and waits for a timeout (outages.py)
    is_draining="?",  # some sender has drained
    is_ending="?",  # its arrival is scheduled
    is_over="?",
    is_plain="?",  # it sleeps, meets no queue, and its senders drain together
    version="i8",  # identifies its present event, and makes older ones void
    started="i8",
    updated="i8",
    swept="i8",  # the time of its last sweep
    control_time="i8",
    timeouts="i8",  # in a row
    pace="f8",  # of a paced flow: the share of its bytes that it sends in a picosecond
    wait="f8",  # the mean over its senders of the waits on their paths
    tail="f8",  # the time from when its last byte leaves until that byte arrives, without waits
    ideal="f8",  # about how long it would take without queues
    error_allowance="f8",  # how many times the usual error it may have (steps.py)
    waking="i8",  # the time of its present event
    rests_until="i8",  # it rests until then: it sleeps, and a change of its lanes does not wake it
    rate_change="f8",  # the largest relative change of its last sweep
    first_drain="f8",  # while it sleeps: when its first sender drains
    drains_at="f8",  # when its last sender would drain at its present speed
    passed="f8",  # when its last byte has left every queue
    earliest="f8",  # of a message that is shorter than the shortest step: when it has had its turn on every link
    payload="f8",
    account="i8",
)
PROGRESS = record_type(
    order="i8",  # a number that rises with each stream launched
    opened="i8",
    latency="f8",
    sending="f8",  # the time of one of its messages on its slowest link
    reached="f8",  # when its first message arrives, if none waits
    first="i4",  # the first stream of its flow
    next="i4",  # the flow's next stream
    flow="i4",  # of a first stream, if it `has_flow`
    unopened="i4",  # of a first stream: the flow's streams that still wait at a gate
    unmet="i4",  # the streams that it follows and that are not yet timed
    depth="i4",  # the streams in the longest chain that it ends
    is_labelled="?",  # it has its `first` stream
    has_flow="?",
    has_arrived="?",
)
# The hops and turns of a flow that is being routed, or of a bundle, in the order in which they were found.
DRAFT_HOP = record_type(
    weight="f8",  # the bytes of its direct turns, or at an end those of its connections
    detour_weight="f8",
    connections="f4",  # this field and the next five are a sender's
    messages="i4",
    stream="i4",
    dst="i4",
    channel="i4",
    pair="i4",
    link="i4",
    level="i4",
    stage="i4",
    switch="i4",  # that it leads to
    turns="i4",
    visit="i4",  # its latest place in `Draft.visits`
    place="i4",  # scratch: its index among the flow's hops
    queue="i2",
    vc="i1",
    kind="i1",  # of a bundle
    is_choice="?",
)
DRAFT_TURN = record_type(weight="f8", start="i4", end="i4", is_detour="?")
VISIT = record_type(weight="f8", hop="i4", via="i4", leg="i2", dimension="i2", depth="i2")
SLOT = record_type(first="i8", second="i8", stamp="i8", index="i8")  # of a hash table
DRAFT_STATUS = record_type(
    hops="i8",
    turns="i8",
    visits="i8",
    visited="i8",
    stamp="i8",  # of the slots in use
    merges="?",  # paths that meet share their hops
    counts_hops="?",  # they do so only after equally many hops, so that merging makes no path longer
    is_full="?",
    queue="i8",  # this field and the next two are given to each new hop
    kind="i8",
    tag="i8",  # hops with different tags never merge
)


class Draft(NamedTuple):
    """The arrays in which a flow's graph is put together."""

    status: Records
    hops: Records
    turns: Records
    visits: Records  # the hops from which sprayed traffic has yet to be routed
    slots: Records  # finds a hop or a turn by its key


# A bundle is many messages of an all-to-all that move as one flow. Its graph is drafted once, and kept.
BUNDLE = record_type(first_hop="i8", hops="i8", first_turn="i8", turns="i8", largest="f8")
LEVEL = record_type(key="i8", order="i8")  # in a heap
# Hands out blocks of a pool. Free blocks are listed by their size class (blocks.py).
BLOCKS = record_type(end="i8", wanted="i8", free=("i4", 160))
HOPS, TURNS, SENDERS, FLOWS = range(4)
STATUS = record_type(
    done_until="i8",
    clock="i8",
    free_capacity="i8",  # the work that the kernel may still do before it returns to Python
    events="i8",
    reports="i8",
    report_time="i8",
    starting="i8",  # the flows in `State.starting`
    routed="i8",  # how many of those flows have been routed
    awake="i8",  # the flows in `State.awake`
    vacated="i8",  # the lanes in `State.vacated`
    lanes="i8",  # in use
    wanted_lanes="i8",
    hops="i8",  # in use
    levels="i8",
    stamp="i8",  # the last number given out by `new_stamp`
    last_sweep="i8",
    next_sweep="i8",
    work="i8",  # the hops of the last sweep
    all_work="i8",  # of all sweeps
    may_rest="?",  # the flows of the last sweep were all programs'
    was_congested="?",  # the last sweep met a queue
    step="f8",  # the time that the last sweep stands for
    control_step="f8",  # the part of the step by which congestion control and its queues move
    control_time="i8",  # the clock of congestion control
)
OUTAGE = record_type(
    down_link="i8",  # any link that is down, or NONE
    healed_at="i8",  # the soonest that lost traffic could get through again: now, or at the next change
    timeout="i8",
    longest_timeout="i8",
    retries="i8",
    gap_is_loss="?",  # a receiver asks again at once for packets that are missing from the sequence
    has_timed_out="?",
    gave_up="i8",  # a flow that has used up its retries, or NONE
)
NEVER_DETOURS, DETOURS_IF_BUSY, DETOURS_BY_A_SWITCH, DETOURS_BY_A_GROUP = range(4)
UNCONTROLLED, FIXED_WINDOW, BY_RATE, BY_DELAY = range(4)
SETTINGS = record_type(
    packet_size="i8",
    wire_size="i8",
    shortest_step="f8",
    # Routing.
    detours="i8",
    intermediates="i8",  # the most over which one stream's detours are spread
    adapts="?",  # the shares of a switch's ports follow the queues
    hashes_dimension="?",  # in a lattice, a flow keeps to one first dimension
    sees_whole_path="?",  # they follow the queues beyond the switch too
    deepest_backlog="f8",  # that the routing can tell from deeper ones
    levels_of_two_channels="i8",
    exit_level="i8",
    has_several_lanes="?",  # a link may have several
    queues="i8",  # of each class
    mapping="i8",  # an index into MAPPINGS
    # The transport.
    queue_pairs="i8",
    control="i8",
    rule="i8",  # an index into `control.RULES`
    counts_bytes="?",  # the rule raises a rate by the bytes that are acknowledged
    has_window="?",
    longest_control_step="f8",
    true_step="f8",  # up to this step, queues and congestion control keep true time
    memory_lasts="i8",
    acks_queue="?",  # ACKs wait in the same queues as data
    ack_share="f8",  # the bytes of ACKs for a byte of data
    completes_on_ack="?",
    mark_probability="f8",
)


class State(NamedTuple):
    """All arrays that the kernels use, since a kernel cannot allocate."""

    routes: Routes
    wiring: Wiring
    meter: Meter
    tuning: Tuning
    settings: Records
    classes: Records
    payload_sent: np.ndarray  # by account, of the flows that have left their lanes
    job_starts: np.ndarray
    is_program: np.ndarray  # by account
    status: Records
    outage: Records
    # By endpoint.
    headers: np.ndarray  # the bytes that it adds to a packet
    has_transport: np.ndarray
    memories: Records
    # By port.
    link_of_port: np.ndarray
    switch_of_port: np.ndarray
    port_weights: np.ndarray
    levels_of_port: np.ndarray  # [port, virtual channel 0 or 1]
    switch_ports: Records  # empty without a transport
    # By node.
    stand_in: np.ndarray  # the switch that represents its group (grouping.py)
    group_sizes: np.ndarray
    free_pool: np.ndarray  # the bytes left in its shared buffer
    # Pools, which Python enlarges.
    streams: Records
    progress: Records
    gates: Records
    reports: np.ndarray
    events: Records
    lanes: Records
    blocks: Records
    flows: Records
    hops: Records
    turns: Records
    senders: Records
    controls: Records  # by sender; empty without congestion control
    bundles: Records
    bundle_hops: Records
    bundle_turns: Records
    starting: np.ndarray  # the first streams of the flows that are not yet on their lanes
    awake: np.ndarray  # the flows that sweeps visit
    vacated: np.ndarray  # the lanes that a flow has left since the last sweep
    # Scratch.
    draft: Draft
    chain: np.ndarray  # as long as `streams`
    at_level: np.ndarray
    levels: Records
    path: np.ndarray  # the ports of a path
    vias: np.ndarray  # the intermediate switches of a stream's detours
    probe: Records  # a dummy packet, with which the routing is asked for a route
    idle_loads: Records
    blank: Records  # the progress record of a new stream
    blank_flow: Records
    blank_control: Records


@inlined
def new_stamp(state: State) -> int:
    """Return a new number with which to mark records as seen, so that no marks need clearing."""
    state.status[0].stamp += 1
    return state.status[0].stamp
