"""The price and power of a network: NICs, switches, their ports in use, and cables."""

import math
from functools import lru_cache

import numpy as np

from netsim.support.metrics import Metric, declare
from netsim.support.settings import letters
from netsim.support.units import TIME
from netsim.topology.fabric import Fabric
from netsim.topology.graph import FIBRE_TIME_PER_M
from netsim.topology.hardware.prices import PriceFactors, Prices

_LONGEST_IN_ELECTRONICS = TIME.parse("2us")


declare(
    Metric("cost_usd", "USD", "cost", "lower", is_price=True),
    Metric("nics_cost_usd", "USD", "NICs cost"),
    Metric("switches_cost_usd", "USD", "switches cost"),
    Metric("cables_cost_usd", "USD", "cables cost"),
    Metric("power_w", "W", "power", "lower", is_price=True),
    Metric("copper_cables", "", "copper cables"),
    Metric("optical_cables", "", "optical cables"),
)


def _factors_of(fabric: Fabric, technology: str) -> PriceFactors | None:
    listed = fabric.hardware.prices.technologies
    return next((factors for name, factors in listed.items() if letters(name) == letters(technology)), None)


def cost_of_technology(fabric: Fabric, technology: str) -> dict[str, float]:
    """Return `cost_and_power` with the factors that the price list has for a technology."""
    figures = dict(cost_and_power(fabric))
    if factors := _factors_of(fabric, technology):
        for part, factor in (("nics_cost_usd", factors.nic), ("switches_cost_usd", factors.switch)):
            figures["cost_usd"] = round(figures["cost_usd"] + figures[part] * (factor - 1), 2)
            figures[part] = round(figures[part] * factor, 2)
    return figures


@lru_cache(maxsize=2)
def cost_and_power(fabric: Fabric) -> dict[str, float]:
    """Return the cost and power of the topology's own network, and its numbers of copper and optical cables.

    What is inside nodes, or belongs to a separate storage network, is left out.
    """
    prices, racks, ports = fabric.hardware.prices, fabric.hardware.racks, np.flatnonzero(fabric.in_network)
    here, there = fabric.node[ports], fabric.neighbour[ports]
    rack = _racks(fabric, racks.endpoints)
    # Racks stand in a square, and cables run along its rows and columns.
    side = math.ceil(math.sqrt(rack.max() + 1))
    apart = np.abs(rack[here] // side - rack[there] // side) + np.abs(rack[here] % side - rack[there] % side)
    length = np.maximum(racks.cable_within_m + apart * racks.spacing_m, _distance_m(fabric)[ports])
    speeds, speed = np.unique(fabric.rated_bandwidth[ports], return_inverse=True)

    def by_port(name: str) -> np.ndarray:
        return _at_speeds(prices, name, speeds)[speed]

    is_nic, is_copper = here < fabric.endpoints, length <= by_port("copper_reach_m")
    switches = fabric.counts()["switches"]
    # A cable has two ports, and each bears half of it.
    optical = by_port("transceiver_usd") + length * prices.fibre_usd_per_m / 2
    parts = {
        "nics_cost_usd": by_port("nic_usd")[is_nic].sum(),
        "switches_cost_usd": by_port("switch_port_usd")[~is_nic].sum() + switches * prices.switch_usd,
        "cables_cost_usd": np.where(is_copper, by_port("copper_cable_usd") / 2, optical).sum(),
    }
    power = np.where(is_nic, by_port("nic_w"), by_port("switch_port_w")) + by_port("transceiver_w") * ~is_copper
    return {
        **{name: round(float(amount), 2) for name, amount in {"cost_usd": sum(parts.values()), **parts}.items()},
        "power_w": round(float(power.sum() + switches * prices.switch_w), 2),
        "copper_cables": int(is_copper.sum()) // 2,
        "optical_cables": int((~is_copper).sum()) // 2,
    }


def _distance_m(fabric: Fabric) -> np.ndarray:
    """Return, by port, the length of fibre that accounts for a latency too long to be put down to electronics."""
    in_nic = np.where(fabric.between_switches, 0, fabric.servers.node.nic.latency)
    return (fabric.latency - in_nic - _LONGEST_IN_ELECTRONICS) / FIBRE_TIME_PER_M


def _at_speeds(prices: Prices, name: str, speeds: np.ndarray) -> np.ndarray:
    """Return one figure of the price list at each speed, on straight lines between the listed speeds.

    Beyond those it is in proportion to the speed, except for a reach, which stays the same.
    """
    listed, values = np.array(sorted((float(each.bandwidth), getattr(each, name)) for each in prices.speeds)).T
    beyond = 1 if name == "copper_reach_m" else speeds / speeds.clip(listed[0], listed[-1])
    return np.interp(speeds, listed, values) * beyond


def _racks(fabric: Fabric, per_rack: int) -> np.ndarray:
    """Return each node's rack. Endpoints fill racks in order, and a switch stands amid those nearest below it."""
    rack = np.full(fabric.nodes, -1)
    rack[: fabric.servers.nics] = fabric.position // per_rack
    here, there = fabric.node[fabric.in_network], fabric.neighbour[fabric.in_network]
    while (next_up := (rack[here] < 0) & (rack[there] >= 0)).any():
        order = np.lexsort((rack[there[next_up]], here[next_up]))
        switches, first, count = np.unique(here[next_up][order], return_index=True, return_counts=True)
        rack[switches] = rack[there[next_up]][order][first + (count - 1) // 2]
    return rack.clip(0)
