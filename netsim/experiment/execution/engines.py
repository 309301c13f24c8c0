"""Which engine runs an experiment."""

import math
from typing import NamedTuple

from netsim.engines.users_code import compiled_arbiter, compiled_control, compiled_mapping, compiled_routing
from netsim.experiment.spec.run import RunSpec
from netsim.network.all_to_all import require_few_pairs
from netsim.network.engine import ENGINES, engines_for, require_able
from netsim.network.features import Feature
from netsim.network.transport.congestion.table import CONGESTION_CONTROLS, NO_CONTROL
from netsim.support.errors import located, require_at_most
from netsim.support.usercode import function_in, may_run, names_function
from netsim.workload.base import Workload

MAX_PACKETS = 10**11  # in one run: about a day's work
_QUICK_PACKETS = 5_000_000  # a few seconds' work
# What `hybrid` takes, in packets, for a rank's part in a large transfer, and for holding one stream or operation.
_PACKETS_OF_A_CALL, _PACKETS_OF_A_RECORD = 5000, 100
# Rough CPU seconds: of a packet on each engine that has packets, and on `flow` of a rank's call and of a pair of ranks.
_PACKET_S, _PACKET_IN_PYTHON_S, _CALL_S, _PAIR_S = 1e-6, 3e-4, 1e-5, 5e-8
_UNDER_NSCC, _UNDER_DCQCN = 4, 12  # times as long for a call, since congestion control keeps `flow` to short steps
_CALLS_IN_A_MESSAGE = 30  # a message outside a program is simulated more finely, and costs as much as so many calls
_PACKETS_IN_A_MESSAGE = 250  # of a workload that cannot count its calls


class Effort(NamedTuple):
    """The size of a run, as far as it is known beforehand."""

    packets: float
    on_hybrid: float  # the packets that would take as long as the run takes on `hybrid`
    ranks_in_all_pairs: int
    calls: float = 0  # the sends and collectives of a program that would take `flow` as long as the run
    messages: float = 0


def effort_of(spec: RunSpec, workload: Workload) -> Effort:
    """Estimate a run's effort. What `hybrid` will look up cannot be known beforehand, and is not allowed for."""
    packets, (calls, widest, messages) = (
        max(workload.rough_bytes / spec.packet_size, workload.fewest_packets),
        workload.call_counts,
    )
    on_flow = packets / _PACKETS_IN_A_MESSAGE if calls == math.inf else calls
    on_flow += _CALLS_IN_A_MESSAGE * messages
    if names_function(spec.transport.congestion_control or ""):
        calls = math.inf  # nothing is skipped while a user's own acts
    records = max(widest**2, workload.fewest_packets)
    on_hybrid = max(min(packets, _PACKETS_OF_A_CALL * calls), _PACKETS_OF_A_RECORD * records)
    return Effort(packets, on_hybrid, workload.ranks_in_all_pairs, on_flow, messages)


def choose_engine(specs: list[RunSpec], efforts: list[Effort]) -> tuple[list[RunSpec], str | None]:
    """Give one engine to all runs that say `auto`, so that they compare. Returns the runs, and the reason."""
    undecided = [(spec, effort) for spec, effort in zip(specs, efforts, strict=True) if spec.engine == "auto"]
    if not undecided:
        return specs, None
    needs = {feature: part for spec, _ in undecided for feature, part in spec.needs_of_engine().items()}
    able, parts = engines_for(needs), " and ".join(dict.fromkeys(needs.values()))
    most = max(effort.packets for _, effort in undecided)
    size = f"the largest run is about {most:,.0f} packets"
    if "hybrid" not in able:
        engine, reason = "packet", f"only it can simulate {parts}"
    elif most <= _QUICK_PACKETS:
        engine, reason = "packet", size
    elif "flow" in able and all(_has_short_messages(each) or each.packets <= _QUICK_PACKETS for _, each in undecided):
        engine, reason = "packet", f"{size}, in messages so short that `flow` would be no quicker"
    elif "flow" in able:
        engine, reason = "flow", f"{size}, which is slow on `packet`"
    else:
        engine, reason = "hybrid", f"{size}, and `flow` cannot simulate {parts}"
    chosen = [spec.model_copy(update={"engine": engine}) if spec.engine == "auto" else spec for spec in specs]
    return chosen, f"engine: {engine}, since {reason}"


def _has_short_messages(effort: Effort) -> bool:
    """Tell whether a run's messages outside programs alone would take `flow` longer than the run takes `packet`."""
    return _CALL_S * _CALLS_IN_A_MESSAGE * effort.messages > _PACKET_S * effort.packets


def effort_on_flow(congestion_control: str) -> int:
    """Return about how many times as long `flow` takes under a congestion control as under none."""
    control = CONGESTION_CONTROLS.get(congestion_control, NO_CONTROL)
    return _UNDER_DCQCN if control.pacing else _UNDER_NSCC if control.follows_delay else 1


def _flow_seconds(spec: RunSpec, effort: Effort) -> float:
    factor = effort_on_flow(spec.choices(spec.topology.switch).control)
    return _CALL_S * factor * effort.calls + _PAIR_S * effort.ranks_in_all_pairs**2


def rough_seconds(spec: RunSpec, effort: Effort) -> float:
    """Return about how long a run takes on one core, once its engine is compiled."""
    engine = ENGINES[spec.engine]
    if Feature.PACKETS not in engine.supports:
        return _flow_seconds(spec, effort)
    return packets_to_simulate(spec, effort) * (_PACKET_S if engine.is_compiled else _PACKET_IN_PYTHON_S)


def packets_to_simulate(spec: RunSpec, effort: Effort) -> float:
    """Return about how many packets a run's engine will simulate."""
    supports = ENGINES[spec.engine].supports
    if Feature.SKIPPING in supports and spec.tolerance:
        return effort.on_hybrid
    return effort.packets if Feature.PACKETS in supports else 0


def check_engine(spec: RunSpec, effort: Effort) -> None:
    """Raise InputError if a run's engine cannot do it."""
    engine = ENGINES[spec.engine]
    with located("engine"):
        require_able(spec.engine, spec.needs_of_engine())
    if Feature.PACKETS in engine.supports:
        packets = packets_to_simulate(spec, effort)
        with located("workload"):
            require_at_most(packets, MAX_PACKETS, "packets", "simulate less traffic, raise packet_size, or use `flow`")
            require_few_pairs(effort.ranks_in_all_pairs)
    if Feature.PACKETS in engine.supports and engine.is_compiled and may_run():
        switch = spec.topology.switch
        for key, setting, compiled in (
            ("routing", spec.routing.kind, compiled_routing),
            ("topology.switch.queue_mapping", switch.queue_mapping, compiled_mapping),
            ("topology.switch.arbiter", switch.arbiter, compiled_arbiter),
            ("transport.congestion_control", spec.transport.congestion_control, compiled_control),
        ):
            if function := function_in(setting):
                with located(key):
                    compiled(function)
