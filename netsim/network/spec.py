"""The settings of a network besides its topology."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from netsim.network.features import Feature, Needs
from netsim.network.switching.arbiters import ARBITERS, Arbiter
from netsim.network.switching.classes import MAX_CLASSES, TrafficClass
from netsim.network.switching.queueing import BUFFERS, Buffer, Queueing, queueing_of
from netsim.network.switching.state import CREDITS, DROP, PFC
from netsim.network.technologies import DEFAULT_TECHNOLOGY, TECHNOLOGIES, Choices, choices_of
from netsim.network.transport.paths import ONE_HASH, PATH_CHOICES
from netsim.network.transport.rules import GO_BACK_N, NO_RELIABILITY
from netsim.network.transport.spec import TransportSpec
from netsim.routing.spec import AnyRouting, RoutingSpec
from netsim.support.errors import BadValue, InputError, located, suggest
from netsim.support.settings import (
    Count,
    Index,
    KeyProblem,
    Label,
    Settings,
    Share,
    Size,
    Time,
    choose,
    one_of,
    used_only,
)
from netsim.support.units import SIZE
from netsim.support.usercode import names_function
from netsim.support.watch import peek
from netsim.topology.fabric import Fabric
from netsim.topology.faults import Faults
from netsim.topology.hardware.spec import SwitchSpec


def _within(smallest: str, largest: str) -> AfterValidator:
    def check(size: int) -> int:
        if not SIZE.parse(smallest) <= size <= SIZE.parse(largest):
            raise InputError(f"must be from {smallest} to {largest}, not {SIZE.format(size)}")
        return size

    return AfterValidator(check)


_OrDefaults = Annotated[TrafficClass, BeforeValidator(lambda given: {} if given is None else given)]


class Use(NamedTuple):
    """What a run will do with its network, which decides the parts that its model needs."""

    jobs: int = 1
    keeps_accounts: bool = False  # each job's and class's traffic is counted apart
    has_packets: bool = True  # the engine simulates packets
    has_messages: bool = True  # the traffic is not only open-loop packets


class NetworkSpec(Settings):
    """The settings that stand at the top level of an experiment, and are also arguments of `Network`."""

    technology: Annotated[str, one_of(TECHNOLOGIES)] = DEFAULT_TECHNOLOGY
    routing: AnyRouting = RoutingSpec()
    transport: TransportSpec = Field(default_factory=TransportSpec)
    link_loss: Annotated[Share, Field(ge=0, lt=1)] | None = None
    # The two limits keep bytes x 8 x 10^12 within 64 bits.
    packet_size: Annotated[Size, _within("1B", "1MiB")] = 4096
    header_size: Annotated[Size, _within("0B", "64KiB")] | None = None
    seed: Index = 1
    threads: Annotated[Count, Field(le=64)] = used_only(1, "by the `packet` and `hybrid` engines")
    tolerance: Annotated[Share, Field(ge=0, le=0.2)] = used_only(0.01, "by the `hybrid` engine")
    faults: Faults = Field(default_factory=list)
    reroute_delay: Time | None = used_only(None, "where a link fails during the run")
    classes: Annotated[dict[Label, _OrDefaults], Field(max_length=MAX_CLASSES)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_technology(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        try:
            technology = TECHNOLOGIES[choose(given.get("technology") or DEFAULT_TECHNOLOGY, TECHNOLOGIES)]
        except InputError as error:
            raise KeyProblem("technology", str(error)) from None
        given, routing = dict(given), given.get("routing") or {}
        if isinstance(routing, Mapping) and routing.get("kind") is None:
            given["routing"] = {**routing, "kind": technology.routing}
        return given

    @property
    def network_header(self) -> int:
        """The bytes of a packet's headers between NICs. Inside a node, only a `header_size` that was given counts."""
        return TECHNOLOGIES[self.technology].header_size if self.header_size is None else self.header_size

    @property
    def wire_size(self) -> int:
        """The bytes that a full packet takes on a link of the network."""
        return self.packet_size + self.network_header

    @property
    def changes_midway(self) -> bool:
        """Whether faults change links or switches after the start."""
        return any((fault.at or fault.until) and fault.is_in_network for fault in self.faults)

    def choices(self, switch: SwitchSpec) -> Choices:
        """Return the mechanisms of a network with such switches. Raises InputError if they do not go together."""
        cause_of_loss = "`link_loss`" if self.link_loss else ""
        if self.fails_midway:
            cause_of_loss = cause_of_loss or "a link that fails or comes back during a run"
        return choices_of(TECHNOLOGIES[self.technology], switch, self.transport, self.routing.policy, cause_of_loss)

    @property
    def fails_midway(self) -> bool:
        """Whether a link or a switch fails or comes back after the start."""
        return any((fault.at or fault.until) and fault.is_in_network and fault.speed in (0, 1) for fault in self.faults)

    def delay_of_routes(self) -> int:
        """Return the time from a link's failure until routes avoid the link."""
        if not self.fails_midway:
            return 0
        return TECHNOLOGIES[self.technology].reroute_delay if self.reroute_delay is None else self.reroute_delay

    def has_transport(self, fabric: Fabric, use: Use) -> bool:
        """Tell whether a run needs the transport's model, which also handles faults during the run."""
        choices = self.choices(fabric.switch)
        waits_for_acks = peek(self.transport, "window") or peek(self.transport, "completion") == "acknowledged"
        if self.changes_midway or not choices.is_plain or (waits_for_acks and use.has_messages):
            return True
        has_two_headers = self.network_header != (self.header_size or 0) and not fabric.in_network.all()
        sends_acks = use.has_messages and choices.reliability != NO_RELIABILITY
        return use.has_packets and (has_two_headers or sends_acks)

    def describe(self, switch: SwitchSpec) -> str:
        """Name the technology and the routing, as in "RoCE, ecmp with 4 queue pairs"."""
        choices, kind = self.choices(switch), self.routing.kind
        routing = getattr(kind, "__name__", str(kind)).rpartition(":")[2]
        if choices.paths != ONE_HASH:
            routing += f" with {list(PATH_CHOICES)[choices.paths]}"
        elif choices.queue_pairs > 1:
            routing += f" with {choices.queue_pairs} queue pairs"
        return f"{TECHNOLOGIES[self.technology].title}, {routing}"

    def class_number(self, name: str | None) -> int:
        """Return the index of a traffic class. None means the class called `default`, or else the first."""
        names = list(self.classes or ())
        if name is None:
            return names.index("default") if "default" in names else 0
        if name not in names:
            remedy = suggest(name, names) if names else "list it under `classes`"
            raise BadValue(f"there is no class {name!r:.60}; {remedy}")
        return names.index(name)

    def queueing(self, switch: SwitchSpec, endpoints: int) -> Queueing:
        """Return how such switches queue packets. Raises InputError if their settings are impossible."""
        return queueing_of(switch, list((self.classes or {}).values()) or [TrafficClass()], endpoints)

    def needs(self, switch: SwitchSpec) -> Needs:
        """Say what a network with these settings and such switches needs of its engine."""
        choices, arbiter = self.choices(switch), peek(switch, "arbiter")
        has_own_mapping = switch.queues > 1 and is_own_function(peek(switch, "queue_mapping"))
        discards = choices.reliability == GO_BACK_N and (choices.flow_control.is_lossy or not choices.keeps_order)
        parts = {
            f"`{switch.queueing}` switches": buffer_of(switch).needs_packets,
            "your own routing": self.routing.policy.spread is None,
            "your own congestion control": choices.built_in_control is None,
            "your own queue mapping": has_own_mapping,
            "an arbiter other than `oldest_first`": is_own_function(arbiter) or _arbiter(arbiter).sees_every_input,
            "`link_loss`": self.link_loss,
            "`flow_control: drop`": choices.flow_control.number == DROP,
            "a `headroom` of your own": choices.flow_control.number == PFC and peek(switch, "headroom") is not None,
            "`pause_each_channel: false`": choices.flow_control.number == PFC
            and peek(switch, "pause_each_channel") is False,
            "a flowlet `gap` of your own": choices.routing.keeps_flowlets and peek(self.routing, "gap") is not None,
            "`go_back_n` with packets that are lost or out of order": discards,
        }
        unseen = [name for name, is_there in parts.items() if is_there]
        return {Feature.PACKETS: " or ".join(unseen)} if unseen else {}

    def check(self, switch: SwitchSpec) -> None:
        """Raise InputError if switches with these settings cannot work."""
        if buffer_of(switch).queues_at_input and self.choices(switch).flow_control.number != CREDITS:
            raise InputError(
                f"topology.switch.queueing: `{switch.queueing}` switches work only on credits, since a shared buffer "
                "queues by output; leave the key out, or set `flow_control: credits`"
            )
        self.choices(switch)
        if switch.buffer is not None and switch.buffer < self.wire_size:
            raise InputError(
                f"topology.switch.buffer: {SIZE.format(switch.buffer)} cannot hold one packet of "
                f"{SIZE.format(self.wire_size)}; raise it, or lower packet_size"
            )


def is_own_function(given: Any) -> bool:
    """Tell whether a setting is a user's function, or names one."""
    return callable(given) or names_function(given)


def _arbiter(name: str) -> Arbiter:
    with located("topology.switch.arbiter"):
        return ARBITERS[choose(name, ARBITERS)]


def buffer_of(switch: SwitchSpec) -> Buffer:
    """Return how a switch organises its buffers. Raises InputError if `queueing` names no such way."""
    with located("topology.switch.queueing"):
        return BUFFERS[choose(switch.queueing, BUFFERS)]
