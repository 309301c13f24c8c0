"""The base classes of workloads and their settings, and the function that runs a workload."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import simpy

from netsim.network import Network
from netsim.network.class_choice import AnyClassChoice, ClassChoice
from netsim.network.features import Needs
from netsim.program.program import Program
from netsim.support.compiled import Records
from netsim.support.errors import InputError, RunError
from netsim.support.processes import run_to_end
from netsim.support.settings import Count, Settings
from netsim.support.units import NEVER
from netsim.topology.spec import TopologySpec
from netsim.workload.placement import Placement, choose_places, idle_gpu_notes

# Settings that say how long a workload is simulated, such as `warmup`, by their dotted keys within the workload.
Lengths = dict[str, int]
NO_TRACE = "only traces, training steps, collectives and messages have a trace; name one of those"
LONGER = 4  # the factor by which a length that was too short grows


class TooShort(RunError):
    """Raised when a run was too short to measure anything. `longer` has lengths that would be enough."""

    def __init__(self, message: str, longer: Lengths) -> None:
        super().__init__(message, longer)  # SimPy copies an error from its arguments
        self.longer = longer

    def __str__(self) -> str:
        return self.args[0]


@dataclass
class Outcome:
    """What a workload reports when it has run."""

    metrics: dict[str, Any]
    link_use: Records
    link_time: int  # the picoseconds over which `link_use` was counted
    warnings: list[str] = field(default_factory=list)
    tables: dict[str, np.ndarray] = field(default_factory=dict)
    # Adds the traffic of in-node collectives, which are timed and not sent, to a link use. Returns their bytes.
    add_unmetered: Callable[[Records], int] = lambda _: 0
    measured_from: int = 0  # the end of the warm-up
    stands_for: int = 0  # if the run is extrapolated, the time that the whole workload would take
    judged_by: int | None = None  # the time that slowdowns compare, if not `link_time`
    accounts: tuple[Records, np.ndarray] | None = None  # if they differ from the network's accounts at the end
    job_prefixes: dict[str, str] = field(default_factory=dict)  # the prefix of each job's metrics, by job name
    lengths: Lengths = field(default_factory=dict)  # the lengths that the run had, defaults included
    # Requests for a longer run. In each request the first length was too short, and the others only support it.
    longer: list[Lengths] = field(default_factory=list)
    imprecise: dict[str, str] = field(default_factory=dict)  # by a length, a warning for the user who did not give it


class CallCounts(NamedTuple):
    """How many calls a workload makes, and how wide they are."""

    calls: float = math.inf  # sends and collectives, over all ranks; infinite if unknown
    widest: int = 0  # ranks in the largest collective
    messages: float = 0  # the sends among the calls that are not part of a program


class Workload(ABC):
    """A workload that is placed and ready to run once, on one network."""

    places: np.ndarray  # of its ranks
    is_extrapolated = False
    uses_storage = False
    fewest_packets = 0  # a lower bound on its packets, for when its bytes suggest too few
    ranks_in_all_pairs: int = 0  # ranks of an all-to-all that is known before the run
    steps = 1  # how many training steps one run of it holds
    keeps_stepping = False  # whether it repeats its step while other jobs run, as training does
    rough_compute_time: float = 0  # of its busiest rank, in picoseconds

    @property
    @abstractmethod
    def rough_bytes(self) -> float:
        """An estimate of the bytes that the workload sends."""

    @property
    def call_counts(self) -> CallCounts:
        """The number and width of the workload's calls, which decide how long `flow` and `hybrid` take."""
        return CallCounts()

    @abstractmethod
    def run(self, network: Network) -> Generator[simpy.Event, Any, Outcome]:
        """Run as a SimPy process."""

    def step_again(self, network: Network) -> Generator[simpy.Event, Any, Outcome]:
        """Run one more step after `run`, if the workload `keeps_stepping`."""
        return self.run(network)

    @property
    def window(self) -> tuple[int, int]:
        """The start and end of the time over which totals are counted. NEVER means the end of the run."""
        return 0, NEVER

    @property
    def share_of_operations(self) -> float | None:
        """The share of its operations that have ended, if it is one program."""
        return None

    def progress(self, network: Network) -> float:
        """Return the share that is done, from 0 to 1."""
        return min(network.bytes_injected() / max(self.rough_bytes, 1), 1)

    def as_program(self) -> Program:
        """Return the workload as a trace. Raises InputError if it has none."""
        raise InputError(NO_TRACE)

    def describe_stall(self) -> str:
        """Say what is stuck, and on what, once the events have run out."""
        return "the network stopped with messages undelivered"


class WorkloadSpec(Settings):
    """The settings that every kind of workload has."""

    kind: str
    ranks: Count | None = None
    placement: Placement = "packed"
    traffic_class: AnyClassChoice | None = None

    @abstractmethod
    def prepare(self, topology: TopologySpec, seed: int) -> Workload:
        """Read and check all that can be, without simulating. Raises InputError, whose message starts with a key."""

    def input_files(self) -> list[Path]:
        """List the files whose content decides the result."""
        return []

    def job_names(self) -> list[str]:
        """List the names of its jobs, if it has several."""
        return []

    def needs(self) -> Needs:
        """Return the engine features that this workload needs."""
        return {}

    def needs_accounts(self) -> bool:
        """Tell whether its metrics come from the network's accounts."""
        return False

    def class_choices(self) -> dict[str, ClassChoice]:
        """Return each choice of traffic classes in these settings, by its key."""
        return {"traffic_class": self.traffic_class} if self.traffic_class else {}

    def capacity(self, topology: TopologySpec) -> int:
        """Return how many ranks fit the topology."""
        return topology.places

    def ranks_or_all(self, topology: TopologySpec) -> int:
        """Return the number of ranks that was given, or else as many as are listed or fit."""
        return self.ranks or (len(self.placement) if isinstance(self.placement, list) else self.capacity(topology))

    def places_in_a_node(self, topology: TopologySpec) -> int:
        """Return how many ranks fit one node."""
        return topology.servers(0).node.gpus

    def ranks_together(self, ranks: int, topology: TopologySpec) -> int:
        """Return how many consecutive ranks should share a node."""
        return ranks if ranks <= self.places_in_a_node(topology) else 1

    def placements(self) -> list[Placement]:
        """List its placement, or that of each of its jobs."""
        return [self.placement]

    def placement_notes(self, places: np.ndarray, topology: TopologySpec) -> list[str]:
        """Say how many GPUs the placement leaves idle in the nodes that it takes."""
        return idle_gpu_notes(self.placements(), places, self.places_in_a_node(topology))

    def place_among(self, free: np.ndarray, ranks: int, topology: TopologySpec, seed: int) -> np.ndarray:
        """Return where each rank runs under a named placement, given the places that are free."""
        together = self.ranks_together(ranks, topology)
        return choose_places(self.placement, ranks, free, self.places_in_a_node(topology), together, seed)

    def place(self, ranks: int, topology: TopologySpec, seed: int) -> np.ndarray:
        """Return where each rank runs. Raises InputError if they do not fit."""
        places = self.capacity(topology)
        if ranks > places:
            raise InputError(
                f"ranks: {ranks:,} ranks do not fit the topology's {places:,} "
                f"{'GPUs' if topology.node else 'endpoints'}{' beside its storage' if topology.storage else ''}; "
                "lower `ranks` or use a larger topology"
            )
        if not isinstance(self.placement, list):
            return self.place_among(np.arange(places), ranks, topology, seed)
        if len(self.placement) != ranks or max(self.placement) >= places:
            raise InputError(f"placement: list {ranks} endpoints, one for each rank, from 0 to {places - 1}")
        return np.array(self.placement)


def play(workload: Workload, network: Network, on_progress: Callable[[float], None] = lambda _: None) -> Outcome:
    """Run a workload to its end, calling `on_progress` from time to time. Raises RunError on a deadlock."""

    def describe_stall() -> str:
        if stuck := network.awaited_links():
            return f"deadlock in the network, whose virtual channels wait for each other at {', '.join(stuck[:3])}"
        return workload.describe_stall()

    steps = workload.run(network)
    return run_to_end(network.env, steps, describe_stall, lambda: on_progress(workload.progress(network)))


# Finds a deadlock that ongoing traffic would hide.
#
# While traffic is offered, an idle link may only be starved, and a busy link may have one stuck virtual channel.
# Once nothing more is sent, the network drains unless it is deadlocked.


def wind_down(network: Network) -> Generator[simpy.Event, Any, None]:
    """Stop a network's traffic, and let it drain if it could be deadlocked. Raises RunError on a deadlock."""
    network.close()
    # Long enough for any packet or credit that is on a wire to set the next packet going.
    pause = 2 * network.model.longest_flight + 4 * network.model.settling_time
    hops = None
    while awaited := network.awaited_links():
        counters = network.counters()
        if counters.packet_hops == hops:
            raise RunError(
                f"deadlock: packets wait for {len(awaited):,} links that have stopped, such as "
                f"{', '.join(awaited[:3])}; the virtual channels that the routing chooses let them wait for each other "
                "in a circle"
            )
        hops = counters.packet_hops
        yield network.env.timeout(pause * counters.time_scale)
