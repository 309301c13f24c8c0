"""The contract between a Network and its engine, and the table of engines. The engines are in `netsim/engines/`.

An engine does four things. It can `launch` a set of streams, `cancel` one, `apply` a change of links or routes, and
give its `counters`. Open-loop traffic, compiled programs and the log of packets are optional features.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import simpy

from netsim.network.features import Feature, Needs
from netsim.network.meter import Meter
from netsim.network.model import Model
from netsim.network.schedule import Schedule
from netsim.network.sources import Traffic
from netsim.network.streams import StreamSet, streams_of_schedule
from netsim.routing.hop import Routes
from netsim.support.compiled import Records
from netsim.support.errors import InputError
from netsim.topology.fabric import Fabric


class Work(NamedTuple):
    """How `hybrid` dealt with the payload, in bytes."""

    as_packets: float  # simulated packet by packet
    skipped: float  # represented by other packets
    looked_up: float  # taken from a cached run


class Counters(NamedTuple):
    """A snapshot of what an engine has counted from the start of the run up to now."""

    links: Records  # the LINK_USE of each port
    accounts: Records  # the ACCOUNT of each job and class, if the model keeps accounts
    histograms: np.ndarray  # of each account's latencies
    queue_areas: np.ndarray | None = None  # by port, bytes x picoseconds of waiting; None if queues are not measured
    last_sends: np.ndarray | None = None  # by port, when it last finished sending if packets wait for it, else NEVER
    packet_hops: int = 0  # how often a packet has crossed a switch
    work: Work | None = None
    time_scale: int = 1  # the picoseconds of the run that each picosecond of packet simulation now stands for

    @property
    def by_account(self) -> tuple[Records, np.ndarray]:
        """The accounts, and their histograms."""
        return self.accounts, self.histograms


@dataclass
class Hints:
    """What the workload has said about its traffic. An engine may use these hints to save time."""

    job_starts: list[int]
    is_program: np.ndarray  # by account: the traffic is a program's, whose total time matters more than any latency


class Setup(NamedTuple):
    """The arguments with which an engine is made."""

    env: simpy.Environment
    model: Model
    meter: Meter  # where the engine counts arrivals
    report: Callable[[int], None]  # called with a gate's ticket when the gate opens, in the order of the tickets
    hints: Hints
    logs_packets: bool = False


class Engine(ABC):
    """An engine moves streams through the network, and counts what arrives."""

    def __init__(self, setup: Setup) -> None:
        self.env, self.model, self.meter, self.report, self.hints, self.logs_packets = setup
        self.servers = self.model.fabric.servers  # as they are now, with any NICs that have failed over

    @property
    def now(self) -> int:
        """The time in picoseconds."""
        return int(self.env.now)

    @abstractmethod
    def launch(self, stream_set: StreamSet, first_ticket: int) -> None:
        """Start a set of streams now. Its i-th report has the ticket `first_ticket + i`."""

    @abstractmethod
    def cancel(self, ticket: int) -> list[int]:
        """Stop the message, or the whole collective, that would report this ticket.

        It sends no more packets, resends no lost packets, and makes no more reports. Packets in flight go on. Returns
        the tickets that will now never be reported.
        """

    def apply(self, fabric: Fabric, routes: Routes) -> None:
        """Use these links and routes from now on, and move the streams of cut-off NICs to other planes."""
        self.servers = fabric.servers

    @abstractmethod
    def counters(self) -> Counters:
        """Bring the meter up to now, and return the other counters."""

    @abstractmethod
    def bytes_injected(self) -> float:
        """Return roughly how much the endpoints have sent, for progress bars. This simulates nothing."""

    def streams_for(self, schedule: Schedule, places: np.ndarray, account: int) -> StreamSet:
        """Return the streams to launch for a schedule among some places."""
        return streams_of_schedule(schedule).between(places, self.servers, account)

    def require_no_deadlock(self) -> None:  # noqa: B027
        """Raise RunError if PFC pauses have stopped a cycle of links for good."""

    def warnings(self) -> list[str]:
        """Warn of what has happened that the engine simulates only roughly."""
        return []

    def offer(self, traffic: Traffic) -> None:
        """Send the packets of these open-loop sources from now on. This needs the feature OPEN_LOOP."""
        raise NotImplementedError

    def play(self, program: Any, ticket: int) -> Any:
        """Start a CompiledProgram, return its Play, and report the ticket at its end. This needs COMPILED_PROGRAMS."""
        raise NotImplementedError

    def accounts_in_use(self) -> set[int]:
        """Return the accounts of the messages under way that a compiled program has launched by itself."""
        return set()

    def deliveries(self) -> Records:
        """Return every packet delivered up to now. This needs `logs_packets`."""
        raise NotImplementedError


class EngineKind(NamedTuple):
    """A row of the table of engines. Classes are named as `module:class`, so only the class in use is imported."""

    plain: str
    with_transport: str
    supports: frozenset[Feature]
    is_compiled: bool

    def make(self, setup: Setup) -> Engine:
        """Return an engine of this kind."""
        module, _, name = (self.with_transport if setup.model.transport else self.plain).partition(":")
        return getattr(import_module(f"netsim.engines.{module}"), name)(setup)


_ALL_PACKETS = frozenset({Feature.PACKETS, Feature.OPEN_LOOP})
_SOME_PACKETS = frozenset({Feature.PACKETS, Feature.SKIPPING})
_FLUID = frozenset({Feature.COMPILED_PROGRAMS, Feature.PACING})
ENGINES = {
    "packet": EngineKind("packet.engine:PacketEngine", "packet.transport_engine:TransportEngine", _ALL_PACKETS, True),
    "simpy": EngineKind("simpy.engine:SimpyEngine", "simpy.transport.engine:TransportEngine", _ALL_PACKETS, False),
    "hybrid": EngineKind("hybrid.engine:HybridEngine", "hybrid.engine:HybridEngine", _SOME_PACKETS, True),
    "flow": EngineKind("flow.engine:FlowEngine", "flow.engine:FlowEngine", _FLUID, True),
}
# The same flow model, run by Python itself. For a few streams that is quicker than compiling the engine.
UNCOMPILED_FLOW = EngineKind("flow.engine:UncompiledFlowEngine", "flow.engine:UncompiledFlowEngine", frozenset(), False)


def engines_for(needs: Needs) -> list[str]:
    """List the engines that have all that a run needs."""
    return [name for name, engine in ENGINES.items() if engine.supports >= needs.keys()]


def require_able(engine: str, needs: Needs) -> None:
    """Raise InputError if an engine lacks something that a run needs, and name one that has it."""
    for feature, part in needs.items():
        if feature not in ENGINES[engine].supports:
            able = engines_for(needs)
            quick = " or ".join(f"`{name}`" for name in able if ENGINES[name].is_compiled)
            remedy = f"use {quick}" if able else f"no engine has both {' and '.join(needs.values())}"
            raise InputError(f"`{engine}` {feature.value}, so it cannot simulate {part}; {remedy}")
