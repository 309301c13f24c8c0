"""Collective operations, and the algorithms that turn one into a Schedule. A user's own algorithm needs these names."""

from netsim.collectives.operation import part
from netsim.network.schedule import streams

__all__ = ["part", "streams"]
