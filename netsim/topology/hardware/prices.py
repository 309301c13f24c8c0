"""The price and power of a network's parts, and the layout of its racks."""

from typing import Annotated

from pydantic import Field

from netsim.support.settings import Count, Name, Settings
from netsim.topology.hardware.links import Bandwidth

Amount = Annotated[float, Field(ge=0, le=1e12)]


class LinkPrices(Settings):
    """The price and power of the parts for one link speed. An optical cable is two transceivers plus fibre."""

    bandwidth: Bandwidth
    nic_usd: Amount
    switch_port_usd: Amount
    transceiver_usd: Amount
    copper_cable_usd: Amount
    copper_reach_m: Amount
    nic_w: Amount = 0
    switch_port_w: Amount = 0
    transceiver_w: Amount = 0


class PriceFactors(Settings):
    """A technology's prices, as multiples of the listed prices."""

    nic: Amount = 1
    switch: Amount = 1


class GpuPrice(Settings):
    """The price and power of one GPU, with its share of a server without NICs."""

    usd: Amount
    w: Amount = 0


class Prices(Settings):
    """A dated list of the price and power of network parts, for one or more link speeds."""

    date: Name
    switch_usd: Amount = 0  # besides its ports
    switch_w: Amount = 0
    fibre_usd_per_m: Amount = 0
    switch_sizes: list[Count] = Field(default_factory=list)  # the numbers of ports with which switches are sold
    speeds: Annotated[list[LinkPrices], Field(min_length=1, max_length=100)]
    technologies: dict[str, PriceFactors] = Field(default_factory=dict)
    # Only a design reads these. Those that a list lacks come from the catalogue's newest list.
    gpus: dict[str, GpuPrice] | None = None  # by a name in the catalogue, or `other`
    energy_usd_per_kwh: Amount | None = None
    years: Annotated[float, Field(gt=0, le=100)] | None = None  # for which the cluster's energy is paid
    estimates: list[Name] | None = None  # in words, the prices that have no source


class Racks(Settings):
    """The layout of racks on the floor, which gives the length of each cable."""

    endpoints: Count | None = None  # in a rack; by default those of the node's `per_rack`, or else 32
    switches: Count = 16  # in a rack of switches
    spacing_m: Amount = 1.0
    cable_within_m: Amount = 2.0  # also added to a cable between racks
