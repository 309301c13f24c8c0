"""The network as a SimPy process sees it."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import simpy

from netsim.network.all_to_all import AllToAll
from netsim.network.class_choice import ClassChoice
from netsim.network.engine import ENGINES, UNCOMPILED_FLOW, Counters, Work, require_able
from netsim.network.features import OPEN_LOOP_NEEDS, Feature
from netsim.network.meter import CONGESTION, InNodeTraffic, count_message_to_self
from netsim.network.model import Model, build_model
from netsim.network.outbox import Outbox
from netsim.network.schedule import Schedule
from netsim.network.sources import Traffic, started
from netsim.network.spec import NetworkSpec, Use
from netsim.network.streams import Message, ends_between
from netsim.network.technologies import with_switch_latency
from netsim.support.arithmetic import time_for_work
from netsim.support.compiled import Records
from netsim.support.errors import InputError, RunError, located
from netsim.support.settings import choose, parse, require_known_keys
from netsim.support.units import MAX_TIME, NEVER, PAST_MAX_TIME, SIZE
from netsim.support.watch import unwatched
from netsim.topology.fabric import Fabric, build_fabric
from netsim.topology.files.graphs import with_checked_attributes
from netsim.topology.hardware.spec import Hardware
from netsim.topology.kinds import topology_settings, topology_spec
from netsim.topology.wiring import stripe_of

MAX_CHANNEL = 2**15 - 1
_MOST_STREAMS_UNCOMPILED = 2000  # which Python simulates in about a second
_MOST_RANKS_UNCOMPILED = 16  # of an all-to-all, which is timed at many sizes
_WHOLE = (int, np.integer)


class Network:
    """A Network carries messages on the clock of a SimPy environment, which counts whole picoseconds.

    Messages go between places: the GPUs, numbered node by node. Without `node`, a place is an endpoint.

    Args:
        env: The environment whose processes will send.
        topology: A networkx graph, a mapping like an experiment's `topology`, a catalogue name or a path.
        engine: `packet`, `simpy`, `hybrid` or `flow`.
        log_packets: Whether to keep every packet's arrival, for `deliveries`.
        **settings: An experiment's `technology`, `transport`, `link_loss`, `routing`, `packet_size`, `header_size`,
            `seed`, `faults`, `reroute_delay`, `classes`, `threads` and `tolerance`, and a topology's `bandwidth`,
            `latency`, `links`, `switch` and `node`.

    Raises:
        InputError: If a setting is unknown or impossible, or the engine cannot simulate it.

    Example:
        >>> import netsim, simpy
        >>> env = simpy.Environment()
        >>> network = netsim.Network(env, {"kind": "single_switch", "endpoints": 2}, bandwidth="100Gb/s")
        >>> env.run(network.send(0, 1, "1MB"))
        >>> netsim.seconds(env.now)
        8.07396e-05
    """

    def __init__(
        self,
        env: simpy.Environment,
        topology: nx.Graph | Mapping[str, Any] | str | Path | Model,
        *,
        engine: str = "packet",
        log_packets: bool = False,
        **settings: Any,
    ) -> None:
        self.env = env
        with located("engine"):
            self.engine_name = choose(engine, ENGINES)
        self.supports = ENGINES[self.engine_name].supports
        use = Use(has_packets=Feature.PACKETS in self.supports)
        self.model = topology if isinstance(topology, Model) else _model(topology, settings, use)
        self.fabric, self.settings, self.fault_timeline = self.model.fabric, self.model.spec, self.model.fault_timeline
        self.servers = self.fabric.servers
        self.endpoints, self.places = self.servers.nics, self.servers.places
        with located("engine"):
            require_able(self.engine_name, self.model.needs)
            self._outbox = Outbox(env, self.model, ENGINES[self.engine_name], log_packets)
        self._engine = self._outbox.engine
        self.meter, self.hints = self._engine.meter, self._engine.hints
        self.counts_congestion = bool(self.model.transport)
        self.computing_places: set[int] = set()  # the GPUs that have computed; kept only if some GPU straggles
        self.keeps_accounts = self.model.keeps_accounts
        self.in_node_traffic = InNodeTraffic(self.model.accounts, self.fabric.ports if self.keeps_accounts else 0)
        self.shared: dict[type, Any] = {}  # objects that all jobs share, such as a file system
        self._job, self._choice, self._kinds = 0, ClassChoice(), tuple[str, ...]()
        self._views: dict[tuple[str, ...], Network] = {}

    def for_job(self, job: int | None, choice: ClassChoice | None) -> "Network":
        """Return a view of this network with one job's accounts and classes. None keeps the present value."""
        view = self._view()
        view._job, view._choice = self._job if job is None else job, choice or self._choice
        return view

    def carrying(self, *kinds: str) -> "Network":
        """Return a view of this network for one kind of the job's traffic, such as "tensor" or "storage"."""
        if kinds not in self._views:
            self._views[kinds] = self._view()
            self._views[kinds]._kinds = kinds
        return self._views[kinds]

    def _view(self) -> "Network":
        view = copy.copy(self)
        view._views = {}
        vars(view).pop("account", None)
        return view

    @cached_property
    def account(self) -> int:
        """The account on which traffic is counted, which also gives its class."""
        return self._account_of(self._choice.class_for(self._kinds))

    @property
    def job_and_class(self) -> tuple[int, int]:
        """The job number and the class number of `account`."""
        return divmod(self.account, len(self.model.queueing.classes))

    def _account_of(self, traffic_class: str | None) -> int:
        return self._job * len(self.model.queueing.classes) + self.settings.class_number(traffic_class)

    def send(
        self, src: int, dst: int, size: int | str, channel: int = 0, traffic_class: str | None = None
    ) -> simpy.Event:
        """Send a message, and return an event that fires when its last byte arrives.

        Args:
            src: The place that sends.
            dst: The place that receives. A message to oneself takes no time.
            size: Bytes, or text such as "4MiB".
            channel: Messages with the same source, destination and channel share their `ecmp` path.
            traffic_class: One of the network's `classes`. By default, the one called `default`, or else the first.

        Raises:
            InputError: If a place, the channel or the class does not exist, or the size is not valid.
        """
        src, dst = self._address(src), self._address(dst)
        if not (isinstance(channel, _WHOLE) and 0 <= channel <= MAX_CHANNEL):
            raise InputError(f"channel {channel!r} does not exist; use 0 to {MAX_CHANNEL}")
        account = self.account if traffic_class is None else self._account_of(traffic_class)
        self._require_valid_time()
        if src == dst:
            count_message_to_self(self.meter, account, _bytes(size), self.now)
            return self.env.event().succeed()
        wiring = self._engine.servers.wiring
        stripes = (stripe_of(wiring, _bytes(size), channel, stripe) for stripe in range(wiring.stripes))
        return self._outbox.send(
            *(Message(part, own, account, *ends_between(wiring, src, dst, own, False)) for part, own in stripes)
        )

    def send_between_ports(self, src: int, dst: int, size: int | str, channel: int = 0, ports: int = 1) -> simpy.Event:
        """Send a message between two endpoints, which are not checked. It is split over `ports` consecutive pairs."""
        self._require_valid_time()
        parts = ((_bytes(size) + port) // ports for port in range(ports))
        return self._outbox.send(
            *(Message(part, channel, self.account, src + port, dst + port) for port, part in enumerate(parts))
        )

    def exchange(self, schedule: Schedule, places: Sequence[int] | np.ndarray, delay: int = 0) -> list[simpy.Event]:
        """Run a whole schedule after a `delay`, with rank i at `places[i]`. Each rank's event fires when it is done."""
        self._require_valid_time()
        places = np.asarray(places, np.int64)
        if len(np.unique(places)) != schedule.ranks or len(places) != schedule.ranks:
            raise InputError(f"a schedule for {schedule.ranks} ranks needs as many different places")
        self._address(places.min())
        self._address(places.max())
        return self._outbox.exchange(schedule, places, self.model.launch_overhead(schedule.ranks) + delay, self.account)

    def spread(self, schedule: Schedule, places: np.ndarray, duration: int) -> list[simpy.Event]:
        """Send a schedule of one phase as a steady load that lasts at least `duration`. This needs PACING."""
        require_able(self.engine_name, {Feature.PACING: "a steady load"})
        return self._outbox.exchange(schedule, places, 0, self.account, duration)

    def cancel(self, event: simpy.Event) -> None:
        """Stop the message, or the whole collective, that an event waits for. The event then never fires."""
        self._outbox.cancel(event)

    def play(self, program: Any) -> tuple[simpy.Event, simpy.Event]:
        """Run a CompiledProgram. Returns two events: the first fires at once with the `Play`, the second at its end."""
        self._require_valid_time()
        return self._outbox.play(program)

    def copy(self, place: int, size: int | str, to_host: bool = False) -> simpy.Event:
        """Copy data over PCIe, and return an event that fires when the last byte arrives.

        Args:
            place: The GPU.
            size: Bytes, or text such as "4MiB".
            to_host: Whether the data go from the GPU to its host, and not the other way.

        Raises:
            InputError: If the topology's node has no `pcie`.
        """
        if not self.servers.node.pcie:
            raise InputError("the topology's node has no `pcie`; add it")
        host, gpu = self.servers.pcie_endpoints(self._address(place))
        return self.send_between_ports(*((gpu, host) if to_host else (host, gpu)), size)

    def compute_time(self, place: int, work: float, start: int | None = None) -> int:
        """Return how long a GPU takes, from `start` or now, for `work` picoseconds of a healthy GPU's compute."""
        changes = self.model.fault_timeline.gpu_speeds
        if not changes:
            return round(work)
        self.computing_places.add(place)
        times, durations = [time for time, _ in changes], [work / speeds[place] for _, speeds in changes]
        return round(time_for_work(self.now if start is None else start, times, durations))

    def engine_warnings(self) -> list[str]:
        """Warn of what has happened that the engine simulates only roughly."""
        return self._engine.warnings()

    def idle_twin(self) -> "Network":
        """Return the same network with no traffic, on a clock of its own."""
        twin = Network(simpy.Environment(), self.model, engine=self.engine_name)
        return twin.for_job(self._job, self._choice)

    def time_within_node(self, schedule: Schedule, places: np.ndarray, fabric: Fabric) -> int:
        """Return how long a schedule takes that stays within one idle node, in one of this network's `fabrics`."""
        # Nothing is routed or blocked within a node, so `flow` will do whatever the rest of the network needs.
        model = replace(self.model, fabric=fabric, users_routing=None, changes={}, needs={}, keeps_accounts=False)
        is_wide = isinstance(schedule, AllToAll) and schedule.ranks > _MOST_RANKS_UNCOMPILED
        kind = ENGINES["flow"] if is_wide or len(schedule.streams) > _MOST_STREAMS_UNCOMPILED else UNCOMPILED_FLOW
        env = simpy.Environment()
        with unwatched():
            idle = Outbox(env, model, kind)
        env.run(env.all_of(idle.exchange(schedule, places, model.launch_overhead(schedule.ranks), account=0)))
        return int(env.now)

    def offer(self, *jobs: Traffic) -> Traffic:
        """Start the open-loop sources of some jobs, and return them as one Traffic, which changes as they run."""
        require_able(self.engine_name, OPEN_LOOP_NEEDS)
        traffic = started(list(jobs), self.model.packet_time[: self.fabric.endpoints], self.now)
        self._outbox.offer(traffic)
        return traffic

    def close(self) -> None:
        """Stop the open-loop sources, and leave all later messages unsent."""
        self._outbox.close()

    def counters(self) -> Counters:
        """Bring the `meter` up to now, and return the other counters. Accounts are indexed by job and then by class."""
        counters, jobs = self._engine.counters(), self.model.jobs
        counters.accounts["bytes"] += self.in_node_traffic.so_far(self.now)[0]
        accounts, histograms = counters.accounts.reshape(jobs, -1), counters.histograms
        return counters._replace(accounts=accounts, histograms=histograms.reshape(jobs, -1, histograms.shape[1]))

    def waiting_classes(self) -> set[tuple[int, int]]:
        """Return the numbers of each job and class that has messages under way."""
        return {divmod(account, len(self.model.queueing.classes)) for account in self._outbox.waiting_accounts()}

    def awaited_links(self) -> list[str]:
        """Name the links that have packets waiting, if routes could deadlock. Raises RunError on a PFC deadlock."""
        self._engine.require_no_deadlock()
        if not self.model.routing_may_deadlock or (last_sends := self.counters().last_sends) is None:
            return []
        return [self.fabric.link_name(port) for port in np.flatnonzero(last_sends < NEVER).tolist()]

    @property
    def now(self) -> int:
        """The time in picoseconds."""
        return int(self.env.now)

    @property
    def warnings(self) -> list[str]:
        """The warnings about the network's settings."""
        return self.model.warnings

    def bytes_injected(self) -> float:
        """Return roughly how much the endpoints have sent, for progress bars."""
        return self._engine.bytes_injected()

    def work(self) -> Work | None:
        """On `hybrid`, return the bytes that went `as_packets`, were `skipped` and were `looked_up`."""
        return self.counters().work

    def port_use(self) -> Records:
        """Return each port's `bytes`, `busy_time` and `stalled_time` up to now."""
        return self._engine.counters().links

    def link_use(self) -> Records:
        """Return a NumPy record for each direction of each cable, up to now.

        Its fields are the nodes at its `source` and `target`, its `bytes`, and in picoseconds its `busy_time` and its
        `stalled_time`, for which it was idle though a packet waited for it. With a transport, such as on Ethernet,
        there are also its `data_packets`, `drops`, `trims`, `marks`, `retransmissions`, `pauses` and `paused_time`.
        """
        fabric, use = self.model.fabric, self.port_use()
        names = np.fromiter(fabric.names, object)
        columns = {"source": names[fabric.node], "target": names[fabric.neighbour]}
        columns |= {name: use[name] for name in use.dtype.names if self.counts_congestion or name not in CONGESTION}
        return np.rec.fromarrays(list(columns.values()), names=list(columns))  # type: ignore[call-overload]

    def deliveries(self) -> Records:
        """Return the `src`, `number`, `dst` and `time` of every packet delivered so far, by source and number.

        Raises:
            InputError: If the network was not made with `log_packets=True`.
        """
        if not self._engine.logs_packets:
            raise InputError("packets are not logged; create the Network with log_packets=True")
        packets = self._engine.deliveries()
        return packets[np.lexsort((packets["time"], packets["number"], packets["src"]))]

    def _address(self, place: int) -> int:
        if not (isinstance(place, _WHOLE) and 0 <= place < self.places):
            raise InputError(f"there is no endpoint or GPU {place}; this network has 0 to {self.places - 1}")
        return int(place)

    def _require_valid_time(self) -> None:
        now = self.env.now
        if now > MAX_TIME:
            raise RunError(PAST_MAX_TIME)
        if now != int(now):
            raise InputError(f"the clock reads {now}, but counts whole picoseconds; use netsim.picoseconds('20us')")


def _bytes(size: int | str) -> int:
    return size if type(size) is int and 0 <= size <= SIZE.largest else SIZE.parse(size)


def _model(topology: nx.Graph | Mapping[str, Any] | str | Path, settings: dict[str, Any], use: Use) -> Model:
    require_known_keys(settings, ["engine", "log_packets", *NetworkSpec.model_fields, *Hardware.model_fields])
    hardware = {key: settings.pop(key) for key in Hardware.model_fields if key in settings}
    spec = parse(NetworkSpec, settings)
    if isinstance(topology, nx.Graph):
        graph, own = with_checked_attributes(topology), parse(Hardware, hardware)
    else:
        given = topology if isinstance(topology, Mapping) else topology_settings(str(topology))
        own = topology_spec({**given, **hardware})
        graph = own.whole_graph()
    model = build_model(build_fabric(graph, with_switch_latency(own, spec.technology)), spec, use)
    for warning in model.warnings:
        warnings.warn(warning, stacklevel=3)
    return model
