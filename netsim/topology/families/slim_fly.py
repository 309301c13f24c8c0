"""Slim Fly (Besta and Hoefler, SC 2014): the graphs of McKay, Miller and Siran, with 2q^2 switches and diameter 2."""

import itertools

import networkx as nx

from netsim.support.arithmetic import ceil_div
from netsim.support.errors import InputError
from netsim.support.settings import Count
from netsim.topology.graph import attach_endpoints, endpoints_within, require_buildable
from netsim.topology.spec import TopologySpec

_LARGEST_ORDER = 128
# The prime powers from 3 up, each as (prime, exponent).
ORDERS = {
    prime**exponent: (prime, exponent)
    for prime in range(2, _LARGEST_ORDER)
    if all(prime % factor for factor in range(2, prime))
    for exponent in range(1, 8)
    if 2 < prime**exponent <= _LARGEST_ORDER
}
Element = tuple[int, ...]  # an element of a finite field, as a polynomial's coefficients


def network_ports(order: int) -> int:
    """Return how many cables join each switch to other switches, in a slim fly of this order."""
    return (3 * order - {0: 0, 1: 1, 3: -1}[order % 4]) // 2


def _powers(prime: int, exponent: int) -> list[Element]:
    """Return the finite field's nonzero elements as 1, x, x^2, ..., modulo the first primitive polynomial."""
    for reduction in itertools.product(range(prime), repeat=exponent):
        powers = [(1,) + (0,) * (exponent - 1)]
        for _ in range(prime**exponent - 2):
            *lower, top = powers[-1]
            powers.append(tuple((each + top * part) % prime for each, part in zip([0, *lower], reduction, strict=True)))
        if reduction[0] and len(set(powers)) == len(powers):
            return powers
    raise AssertionError("every finite field has a primitive element")


def slim_fly(
    order: int | None = None, endpoints_per_switch: int | None = None, endpoints: int | None = None
) -> nx.MultiGraph:
    """Build the slim fly of `order` q, a prime power, or else the smallest that holds the `endpoints`."""
    order, per_switch, endpoints = _sizes(order, endpoints_per_switch, endpoints)
    prime, exponent = ORDERS[order]
    powers = _powers(prime, exponent)
    elements = [*powers, (0,) * exponent]  # an element's number is its logarithm, and zero's is the last
    number, zero = {element: index for index, element in enumerate(elements)}, order - 1
    add = [[number[tuple((a + b) % prime for a, b in zip(x, y, strict=True))] for y in elements] for x in elements]
    half = (order + 1) // 2
    steps = [*range(0, half - 1, 2), *range(half - 1, order - 1, 2)] if order % 4 == 3 else range(0, order - 1, 2)

    def name(side: int, row: int, column: int) -> str:
        return f"switch{side}.{row}.{column}"

    graph = nx.MultiGraph()
    cells = list(itertools.product(range(2), range(order), range(order)))
    graph.add_nodes_from((name(*cell) for cell in cells), kind="switch")
    for side, row, column in cells:
        others = [name(side, row, add[column][(step + side) % zero]) for step in steps]
        if side:
            # The line y = row * x + column.
            products = (zero if zero in (row, x) else (row + x) % zero for x in range(order))
            others += [name(0, x, add[product][column]) for x, product in enumerate(products)]
        own = name(side, row, column)
        for other in others:
            graph.add_edge(own, other, key=0, link_class="fabric")  # a cable within a row is listed at both its ends
    attach_endpoints(graph, list(graph), per_switch, endpoints)
    return graph


def _sizes(order: int | None, per_switch: int | None, endpoints: int | None) -> tuple[int, int, int]:
    """Return the order, the endpoints of a switch and the endpoints in all, working out those not given."""

    def balanced(order: int) -> int:
        return per_switch or ceil_div(network_ports(order), 2)

    if order is None and endpoints is None:
        raise InputError("a slim fly needs `order` or `endpoints`; give either or both")
    require_buildable(endpoints or 0, 0)
    order = order or next((q for q in sorted(ORDERS) if 2 * q * q * balanced(q) >= (endpoints or 0)), _LARGEST_ORDER)
    if order not in ORDERS:
        nearest = min(ORDERS, key=lambda each: abs(each - (order or 0)))
        raise InputError(f"a slim fly's `order` is a power of a prime, from 3 to {_LARGEST_ORDER}; use {nearest}")
    switches = 2 * order * order
    per_switch = per_switch or (ceil_div(endpoints, switches) if endpoints else balanced(order))
    endpoints = endpoints_within(switches * per_switch, endpoints, "slim fly", "`order` or `endpoints_per_switch`")
    require_buildable(endpoints, endpoints + switches * network_ports(order) // 2)
    return order, per_switch, endpoints


class SlimFlySpec(TopologySpec):
    """The settings of the kind `slim_fly`."""

    order: Count | None = None
    endpoints_per_switch: Count | None = None
    endpoints: Count | None = None

    def graph(self) -> nx.MultiGraph:
        return slim_fly(self.order, self.endpoints_per_switch, self.endpoints)

    def sizes(self) -> dict[str, int]:
        found = _sizes(self.order, self.endpoints_per_switch, self.endpoints)
        return dict(zip(("order", "endpoints_per_switch", "endpoints"), found, strict=True))

    def group_size(self) -> int:
        sizes = self.sizes()
        return sizes["order"] * sizes["endpoints_per_switch"]
