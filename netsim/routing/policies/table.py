"""The table of routing policies, including the policy that calls a user's function."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from netsim.routing.deadlock import BAD_PORT, TOO_MANY_HOPS
from netsim.routing.hop import Hop
from netsim.routing.policies import adaptive
from netsim.routing.policies.oblivious import ecmp, minimal, spray, valiant, valiant_groups
from netsim.support.compiled import inlined
from netsim.support.function_pointers import call_by_address

_MOST_VISITS = 100  # by one packet to each switch, on average
_MOST_HOPS = 30_000  # must fit a packet's hop counter


@inlined
def call_users_routing(hop: Hop) -> int:
    """Call the user's compiled function by its address, so that the engine need not be recompiled for it."""
    return checked_port(hop, call_by_address(hop.routes.users_function, hop))


@inlined
def checked_port(hop: Hop, port: int) -> int:
    """Return the port that a user's function chose, or BAD_PORT if it does not lead from here to a switch."""
    tables, here = hop.routes.tables, hop.routes.tables.nodes[hop.switch]
    # Loops need a hop limit: a routing that chooses its own virtual channels never runs out of them.
    if hop.packet.hops > min(_MOST_VISITS * (len(tables.nodes) - tables.endpoints), _MOST_HOPS):
        return TOO_MANY_HOPS
    if hop.packet.vc >= 0:  # not set by `use_virtual_channel`
        hop.packet.vc = hop.packet.in_vc
    if here.first_port <= port < here.first_port + here.ports and tables.links[port].neighbour >= tables.endpoints:
        return port
    return BAD_PORT


class Paths(Enum):
    """The paths that a routing can take, which decide how many virtual channels it needs."""

    DIMENSION_ORDER = auto()  # shortest paths; in a lattice, through the dimensions in fixed order
    SHORTEST = auto()
    UP_THEN_DOWN = auto()  # the shortest paths that never go up after going down
    BY_AN_INTERMEDIATE = auto()  # two legs, each in dimension order
    BY_A_GROUP = auto()  # two legs; the first ends on entering a third group
    SHORTEST_OR_DETOUR = auto()
    ANY = auto()


class Spread(Enum):
    """How a routing spreads a flow's packets over its paths. The `flow` engine uses this to model the routing."""

    ONE_PATH = auto()
    EVENLY = auto()
    BY_LINK_RATE = auto()


class Policy(NamedTuple):
    """A routing policy: its port-choosing function and its properties."""

    choose_port: Callable[[Hop], int]
    paths: Paths = Paths.ANY
    spread: Spread | None = None  # None if the policy needs a packet engine
    hashes_entropy: bool = False  # the hash includes the packet's entropy, so a sender can choose among paths
    # With either flag, network/switching/paths.py overrides the chosen port, since it can see the switch's queues.
    compares_queues: bool = False
    keeps_flowlets: bool = False


POLICIES = {
    "minimal": Policy(minimal, Paths.DIMENSION_ORDER, Spread.ONE_PATH),
    "ecmp": Policy(ecmp, Paths.SHORTEST, Spread.ONE_PATH, hashes_entropy=True),
    "flowlet": Policy(
        ecmp,
        Paths.SHORTEST,
        Spread.ONE_PATH,
        hashes_entropy=True,
        compares_queues=True,
        keeps_flowlets=True,
    ),
    "shortest_queue": Policy(ecmp, Paths.SHORTEST, Spread.BY_LINK_RATE, compares_queues=True),
    "spray": Policy(spray, Paths.SHORTEST, Spread.EVENLY),
    "valiant": Policy(valiant, Paths.BY_AN_INTERMEDIATE, Spread.EVENLY),
    "valiant_groups": Policy(valiant_groups, Paths.BY_A_GROUP, Spread.EVENLY),
    "adaptive": Policy(adaptive.choose_port, Paths.SHORTEST_OR_DETOUR, Spread.BY_LINK_RATE),
    "up_down": Policy(minimal, Paths.UP_THEN_DOWN, Spread.ONE_PATH),
}
USERS_OWN = Policy(call_users_routing)
