"""The settings of the `synthetic` workload, and the traffic sources built from them."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, ValidationInfo

from netsim.network.features import OPEN_LOOP_NEEDS, Needs
from netsim.network.sources import NO_SKIP, SOURCE, Traffic, traffic_of_one_job
from netsim.support import usercode
from netsim.support.compiled import Records, records
from netsim.support.errors import InputError, located, require_at_most
from netsim.support.settings import Count, Index, choose, taking, used_only
from netsim.support.watch import peek
from netsim.topology.spec import TopologySpec
from netsim.workload.base import Workload, WorkloadSpec
from netsim.workload.synthetic.open_loop import (
    OpenLoop,
    Timing,
)
from netsim.workload.synthetic.patterns import PATTERNS, Ranks

MAX_LISTED_DESTINATIONS = 20_000_000


def _known_pattern(pattern: Any, info: ValidationInfo) -> str:
    return usercode.resolve(str(pattern), info) if usercode.names_function(pattern) else choose(pattern, PATTERNS)


class PatternSpec(WorkloadSpec):
    """The settings of a workload in which a pattern decides each rank's destinations."""

    pattern: Annotated[str, taking(_known_pattern, names=PATTERNS, or_a_function=True)] = "uniform"
    include_self: bool = used_only(False, "by patterns under which a rank can be its own destination")
    offset: Annotated[int, Field(ge=-(2**40), le=2**40)] = used_only(1, "by the `shift` and `next_group` patterns")
    group_size: Count | None = used_only(None, "by the `next_group` pattern")
    hotspot: Index = used_only(0, "by the `hotspot` pattern")
    hotspot_share: Annotated[float, Field(ge=0, le=1)] = used_only(0.1, "by the `hotspot` pattern")

    def input_files(self) -> list[Path]:
        return [] if self.pattern in PATTERNS else usercode.files_of(self.pattern)

    def traffic(self, topology: TopologySpec, seed: int, load: float) -> tuple[np.ndarray, Traffic]:
        """Return where the ranks are, and their sources."""
        ranks = Ranks(self.ranks_or_all(topology), self, topology, seed)
        places = self.place(ranks.count, topology, seed)
        if peek(self, "hotspot") >= ranks.count:
            raise InputError(f"hotspot: there is no rank {self.hotspot}; choose from 0 to {ranks.count - 1}")
        with located("pattern"):
            by_rank, listed = self._built_in(ranks) if self.pattern in PATTERNS else self._users_own(ranks.count)
            if not by_rank["count"].any():
                more = "more ranks" if ranks.count < self.capacity(topology) else "a larger topology"
                raise InputError(
                    f"under {self.pattern} no rank of {ranks.count} has another to send to; "
                    f"use {more}, a smaller `group_size` or another `offset`, or set `include_self`"
                )
        sources = records(self.capacity(topology), SOURCE)
        sources[places] = by_rank
        hot = {}
        if self.pattern == "hotspot":
            hot = {"hotspot": places[self.hotspot], "hotspot_share": self.hotspot_share}
        return places, traffic_of_one_job(sources, places[listed], load=load, seed=seed, **hot)

    def notes(self, topology: TopologySpec) -> list[str]:
        """Warn if the pattern may not be the one that was meant."""
        if self.pattern == "tornado" and len(topology.part().lattice_sides()) > 2:
            return ["`tornado` shifts a rank's number; BookSim's and the textbooks' is `coordinate_tornado`"]
        return []

    def _built_in(self, ranks: Ranks) -> tuple[Records, np.ndarray]:
        first, count = PATTERNS[self.pattern](ranks)
        skips_self = (first <= ranks.all) & (ranks.all < first + count)
        if skips_self.any() and self.include_self:
            skips_self[:] = False
        skip = np.where(skips_self, ranks.all, NO_SKIP)
        return records(ranks.count, SOURCE, first=first, count=count - skips_self, skip=skip), ranks.all

    def _users_own(self, ranks: int) -> tuple[Records, np.ndarray]:
        function = usercode.load_function(self.pattern)
        lists, total = [], 0
        with usercode.importing_beside(self.pattern):
            for rank in range(ranks):
                lists.append([dst for dst in _ask_pattern(function, rank, ranks) if dst != rank or self.include_self])
                total += len(lists[-1])
                require_at_most(total, MAX_LISTED_DESTINATIONS, "destinations", "list fewer for each rank")
        counts = np.array([len(listed) for listed in lists])
        sources = records(ranks, SOURCE, first=np.cumsum(counts) - counts, count=counts, skip=NO_SKIP)
        return sources, np.fromiter(itertools.chain(*lists), np.int64)


class SyntheticSpec(Timing, PatternSpec):
    """The settings of the `synthetic` workload, in which each rank sends packets by a pattern at a fixed load."""

    def needs(self) -> Needs:
        return OPEN_LOOP_NEEDS

    def capacity(self, topology: TopologySpec) -> int:
        """Return the number of endpoints, since synthetic ranks are NICs and not GPUs."""
        return topology.whole_sizes()["endpoints"]

    def places_in_a_node(self, topology: TopologySpec) -> int:
        return topology.servers(0).node.nic_count

    def prepare(self, topology: TopologySpec, seed: int) -> Workload:
        if type(self) is SyntheticSpec:
            require_joined_rails(topology)
        places, traffic = self.traffic(topology, seed, self.offered_load)
        group_size = peek(self, "group_size") or topology.part().group_size()
        return OpenLoop(places, self, traffic, group_size, topology.access_link()[0], self.notes(topology))


def require_joined_rails(topology: TopologySpec) -> None:
    """Raise InputError for a network in which packets cannot go from any NIC to any other."""
    if getattr(topology, "rail_only", False):
        raise InputError("kind: synthetic packets cannot change rails; use a `collective` on a rail-only network")
    if topology.plane_count > 1:
        raise InputError("kind: synthetic packets cannot change planes; use `flows` or a `collective`, or one plane")


def _ask_pattern(function: Callable[[int, int], Any], rank: int, ranks: int) -> list[int]:
    try:
        answer = function(rank, ranks)
    except Exception as error:
        raise InputError(
            f"{usercode.name_of(function)}({rank}, {ranks}) raised {type(error).__name__}: {error}"
        ) from None
    listed = np.ravel([] if answer is None else answer)
    if len(listed) and (listed.dtype.kind not in "iu" or listed.min() < 0 or listed.max() >= ranks):
        raise InputError(
            f"{usercode.name_of(function)}({rank}, {ranks}) returned {answer!r:.60}; "
            f"return a rank from 0 to {ranks - 1}, a list of them, or None"
        )
    return listed.tolist()
