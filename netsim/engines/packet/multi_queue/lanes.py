"""Each port's linked list of the lanes that hold packets. A port may have thousands of lanes, too many to scan."""

from typing import Any

from netsim.engines.pools import NONE, push, unlink
from netsim.engines.processor import prefetch
from netsim.support.compiled import inlined

State = Any  # a packet State whose `queues` is not None

# Failure codes for a user's queue mapping and arbiter. Routing's failure codes are other negative numbers.
BAD_QUEUE, BAD_RANK = -4, -5


@inlined
def join_lane(state: State, port: int, lane: int, index: int) -> None:
    """Put a packet at the end of a lane's queue."""
    queue, first_lane = state.lanes[port, lane].queue, state.queues.first_lane
    if queue.head == NONE:
        state.queues.next_lane[port, lane], first_lane[port] = first_lane[port], lane
    push(queue, state.packets, index)


@inlined
def leave_lane(state: State, port: int, lane: int, previous: int) -> int:
    """Remove and return the packet after `previous` in a lane's queue, or the first packet if `previous` is NONE."""
    queue, next_lane = state.lanes[port, lane].queue, state.queues.next_lane
    index = unlink(queue, state.packets, previous)
    prefetch(state.packets, queue.head)
    if queue.head == NONE:
        earlier = state.queues.first_lane[port]
        if earlier == lane:
            state.queues.first_lane[port] = next_lane[port, lane]
        else:
            while next_lane[port, earlier] != lane:
                earlier = next_lane[port, earlier]
            next_lane[port, earlier] = next_lane[port, lane]
    return index


@inlined
def fail(state: State, problem: int, node: int) -> None:
    """Record a failure code and stop the kernel, so that Python can raise the error."""
    status = state.status[0]
    status.failure, status.failed_switch, status.free_capacity = problem, node, 0
