"""The figures of one simulated network, the same for every engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from netsim.compiled import inlined
from netsim.errors import InputError
from netsim.routing.policies import Hop, Routes
from netsim.routing.spec import AnyRouting, RoutingSpec
from netsim.settings import Count, Index, Settings, Size
from netsim.topology.fabric import Fabric
from netsim.topology.faults import Faults, damaged, gpu_speeds
from netsim.topology.graph import ceil_div
from netsim.topology.hardware import SwitchSpec
from netsim.units import PS_PER_S, SIZE, TIME

_SMALLEST_DEFAULT_BUFFER = SIZE.parse("128KiB")
_DEFAULT_ROUND_TRIPS = 4


ONLY_FLOW_CHANGES = "only `flow` can simulate network faults during a run; use it, or drop `at`"


def _within(smallest: str, largest: str) -> AfterValidator:
    def check(size: int) -> int:
        if not SIZE.parse(smallest) <= size <= SIZE.parse(largest):
            raise InputError(f"must be from {smallest} to {largest}, not {SIZE.format(size)}")
        return size

    return AfterValidator(check)


class NetworkSpec(Settings):
    """The settings of a network besides its topology."""

    routing: AnyRouting = RoutingSpec()
    # The two limits keep bytes x 8 x 10^12 within 64 bits.
    packet_size: Annotated[Size, _within("1B", "1MiB")] = 4096
    header_size: Annotated[Size, _within("0B", "64KiB")] = 0
    seed: Index = 1
    threads: Annotated[Count, Field(le=64)] = 1  # of the `packet` engine; they do not change the result
    faults: Faults = Field(default_factory=list)

    @property
    def wire_size(self) -> int:
        return self.packet_size + self.header_size

    @property
    def changes_mid_run(self) -> bool:
        return any(fault.at and fault.is_in_network for fault in self.faults)

    def require_room_in(self, switch: SwitchSpec) -> None:
        if switch.buffer is not None and switch.buffer < self.wire_size:
            raise InputError(
                f"topology.switch.buffer: {SIZE.format(switch.buffer)} cannot hold one packet of "
                f"{SIZE.format(self.wire_size)}; raise it, or lower packet_size"
            )


@inlined
def time_on_link(size: int, bandwidth: int) -> int:
    """Of a packet: rounded up to a picosecond, and at least one."""
    return max((int(size) * (8 * PS_PER_S) + bandwidth - 1) // bandwidth, 1)


@inlined
def packets_in(size: int, packet_size: int) -> int:
    """An empty message still takes a packet."""
    return max((size + packet_size - 1) // packet_size, 1)


@dataclass(frozen=True, eq=False)
class Model:
    fabric: Fabric
    spec: NetworkSpec
    routes: Routes
    users_routing: Callable[[Hop], int] | None
    buffer: np.ndarray  # by port: the bytes that each VC may have at the link's far end
    warnings: list[str]
    changes: dict[int, tuple[Fabric, Routes]]  # by the time from which later faults make them hold
    gpu_speeds: list[tuple[int, list[float]]]

    @property
    def packet_time(self) -> np.ndarray:
        """By port, of a full packet."""
        return ceil_div(self.spec.wire_size * 8 * PS_PER_S, self.fabric.bandwidth)  # type: ignore[arg-type,return-value]


def build_model(fabric: Fabric, spec: NetworkSpec) -> Model:
    spec.require_room_in(fabric.switch)
    packet_time = int(time_on_link(spec.wire_size, fabric.bandwidth[0]))
    states = damaged(fabric, spec.faults, spec.seed)
    changes = {time: (state, spec.routing.routes(state, spec.seed, packet_time)) for time, state in states.items()}
    fabric, routes = changes.pop(0)
    speeds = gpu_speeds(spec.faults, fabric.servers.places, spec.seed)
    round_trip = 2 * fabric.latency + fabric.switch.latency
    packets_in_round_trip = np.ceil(round_trip * (fabric.bandwidth / (8 * PS_PER_S * spec.wire_size)) - 1e-9)
    needed = np.minimum(packets_in_round_trip * spec.wire_size, 2**56).astype(np.int64)
    buffer = np.maximum(_DEFAULT_ROUND_TRIPS * (needed + spec.wire_size), _SMALLEST_DEFAULT_BUFFER)
    warnings = []
    if fabric.switch.buffer is not None:
        buffer[:] = fabric.switch.buffer
        worst = needed.argmax()
        if fabric.switch.buffer < needed[worst]:
            warnings.append(
                f"topology.switch.buffer ({SIZE.format(fabric.switch.buffer)}) is below the credit round trip of the "
                f"{fabric.link_classes[fabric.link_class[worst]]} links ({TIME.format(int(round_trip[worst]))}, or "
                f"{SIZE.format(int(needed[worst]))}), so they cannot run at full rate"
            )
    return Model(fabric, spec, routes, spec.routing.users_function(), buffer, warnings, changes, speeds)
