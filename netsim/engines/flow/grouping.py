"""Groups of links that are simulated as one link, so that a flow that spreads over thousands has only a few hops."""

from functools import lru_cache

import numpy as np

from netsim.topology.fabric import Fabric


@lru_cache(maxsize=2)
def alike(fabric: Fabric) -> tuple[np.ndarray, np.ndarray]:
    """Group the switches and the links that sprayed traffic loads equally, such as all the spines of a pod.

    Returns each node's representative and each port's group. The grouping loses no accuracy. It is found by colour
    refinement, in which each switch with endpoints starts with a colour of its own.
    """
    is_unique = np.arange(fabric.nodes) < fabric.endpoints
    is_unique[fabric.neighbour[: fabric.endpoints]] = True
    is_unique |= fabric.lattice is not None  # a lattice's routes depend on coordinates, not only on the links
    colour = _numbered(np.where(is_unique, np.arange(fabric.nodes), -1), fabric.zone)
    figures = _numbered(fabric.bandwidth * fabric.is_up, fabric.latency)
    weights = np.random.default_rng(0).integers(2**40, size=fabric.ports)
    while True:
        kind = _numbered(colour[fabric.neighbour], figures)
        surroundings = np.zeros(fabric.nodes, np.int64)
        np.add.at(surroundings, fabric.node, weights[kind])
        refined = _numbered(colour, surroundings)
        if refined.max() == colour.max():
            return np.unique(colour, return_index=True)[1][colour], _numbered(colour[fabric.node], kind)
        colour = refined


def _numbered(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the different pairs in two columns from 0, in their sorted order."""
    # `np.unique` takes many times as long to sort rows.
    order = np.lexsort((second, first))
    differs = (np.diff(first[order]) != 0) | (np.diff(second[order]) != 0)
    numbers = np.zeros(len(order), np.int64)
    numbers[order[1:]] = np.cumsum(differs)
    return numbers
