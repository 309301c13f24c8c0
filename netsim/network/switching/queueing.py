"""The queue mappings, and a network's choice of classes, queues and arbiter."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from netsim.network.switching.arbiters import ARBITERS, OLDEST_FIRST, Arbiter
from netsim.network.switching.classes import TrafficClass, class_table
from netsim.support.compiled import Records, inlined
from netsim.support.errors import InputError, located, require_at_most
from netsim.support.settings import choose
from netsim.support.usercode import function_in
from netsim.support.watch import overrule
from netsim.topology.hardware.spec import MAX_QUEUES, SwitchSpec

# Queue mappings, which give a packet its queue at the source. The packet keeps that queue all the way.


class Pair(NamedTuple):
    """A source and a destination whose traffic needs a queue. A queue mapping is given this."""

    src: int
    dst: int
    queues: int  # how many there are to choose from
    endpoints: int  # the NICs of the network; the ends of links inside nodes are numbered after them


@inlined
def by_destination(pair: Pair) -> int:
    """Assign destinations to queues in turn: destination-based buffer management (DBBM).

    With a queue for each endpoint, this is VOQnet.
    """
    return pair.dst % pair.queues


@inlined
def flow2sl(pair: Pair) -> int:
    """Choose the queue by the distance from the source's group to the destination's: Flow2SL.

    The endpoints are divided into as many groups of neighbours as there are queues.
    """
    source_group, destination_group = pair.src * pair.queues // pair.endpoints, pair.dst * pair.queues // pair.endpoints
    return (destination_group - source_group) % pair.queues


MAPPINGS = {
    "destination": by_destination,
    "flow2sl": flow2sl,
}


_ENDPOINTS_TRIED = 24


class Queueing(NamedTuple):
    """A network's classes, queues and arbiter.

    A link has one *lane* for each class, queue and virtual channel. Each lane has its own buffer and credits.
    """

    classes: Records
    queues: int  # of each class
    mapping: Callable[[Pair], int]
    arbiter: Arbiter

    @property
    def all_queues(self) -> int:
        """The number of queues over all classes. A packet's `queue` numbers them class by class."""
        return len(self.classes) * self.queues

    @property
    def is_plain(self) -> bool:
        """Whether there is one queue, served oldest first."""
        return self.all_queues == 1 and self.arbiter is OLDEST_FIRST

    def queue_of(self, src: int, dst: int, endpoints: int) -> int:
        """Call the mapping in plain Python. Raises InputError if it fails, or returns no valid queue."""
        asked = f"the queue mapping, from endpoint {src} to {dst},"
        try:
            queue = self.mapping(Pair(src, dst, self.queues, endpoints))
        except Exception as error:
            raise InputError(f"{asked} raised {type(error).__name__}: {error}") from None
        if not (isinstance(queue, int | np.integer) and 0 <= queue < self.queues):
            raise InputError(f"{asked} gave {queue!r:.40}, which is out of range; return 0 to {self.queues - 1}")
        return int(queue)


def queueing_of(switch: SwitchSpec, classes: list[TrafficClass], endpoints: int) -> Queueing:
    """Look up what a switch's settings name, and try the mapping on some pairs. Raises InputError if either fails."""
    with located("topology.switch.arbiter"):
        own = function_in(switch.arbiter)
        arbiter = Arbiter(own) if own else ARBITERS[choose(switch.arbiter, ARBITERS)]
    with located("topology.switch.queues"):
        require_at_most(len(classes) * switch.queues, MAX_QUEUES, "queues over all classes", "use fewer")
    with located("topology.switch.queue_mapping"):
        mapping = function_in(switch.queue_mapping) or MAPPINGS[choose(switch.queue_mapping, MAPPINGS)]
        queueing = Queueing(class_table(classes), switch.queues, mapping, arbiter)
        if switch.queues == 1:
            overrule(switch, "queue_mapping", "has no effect on this run: there is one queue; set `switch.queues`")
        elif mapping not in MAPPINGS.values():
            tried = np.unique(np.linspace(0, endpoints - 1, _ENDPOINTS_TRIED).astype(int)).tolist()
            for src, dst in itertools.permutations(tried, 2):
                queueing.queue_of(src, dst, endpoints)
    return queueing


class Buffer(NamedTuple):
    """A way to organise a switch's buffers, named by `switch.queueing`. Both packet-level engines implement each."""

    queues_at_input: bool
    needs_packets: bool  # it blocks in ways that a fluid cannot show


BUFFERS = {
    "voq": Buffer(queues_at_input=False, needs_packets=False),
    "fifo": Buffer(queues_at_input=True, needs_packets=True),
}
