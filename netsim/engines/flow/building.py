"""Builds the flow engine's state from a network's model."""

import math

import numpy as np

from netsim.engines.flow import state as kinds
from netsim.engines.flow.control import RULES
from netsim.engines.flow.drafting import LEVELS_APART
from netsim.engines.flow.flows import CHANNELS
from netsim.engines.flow.grouping import alike
from netsim.engines.flow.lanes import QUEUE_GAIN
from netsim.engines.flow.state import STILL, Draft, State
from netsim.engines.pools import EVENT, NONE
from netsim.network.meter import Meter
from netsim.network.model import Model
from netsim.network.packets import PACKET
from netsim.network.streams import GATE, STREAM
from netsim.network.switching.queueing import MAPPINGS
from netsim.network.switching.state import CREDITS, PFC, SWITCH_PORT
from netsim.network.transport.congestion import dcqcn
from netsim.network.transport.congestion.signal import Tuning
from netsim.network.transport.memory import MEMORY
from netsim.network.transport.paths import REPS
from netsim.routing.hop import LOAD, Routes
from netsim.routing.policies.table import Paths
from netsim.routing.tables import LEG_SHIFT
from netsim.support.compiled import Records, on_cache_lines, records
from netsim.support.units import NEVER, PS_PER_S
from netsim.topology.fabric import Fabric

# A stream's detours go by about (this many / the switches with endpoints) intermediates, within these bounds. A larger
# network has more streams, which even out each other's loads.
_INTERMEDIATES_BY_TARGETS, _FEWEST_INTERMEDIATES, _MOST_INTERMEDIATES = 8192, 8, 64
_DETOURS = {Paths.BY_AN_INTERMEDIATE: kinds.DETOURS_BY_A_SWITCH, Paths.BY_A_GROUP: kinds.DETOURS_BY_A_GROUP}
_SHORTEST_STEP = 2  # in the times of a packet
_WINDOW_STEPS_IN_A_ROUND_TRIP = 2
_RATE_STEPS_TO_MARK_ALL = 2  # the steps in which a queue that grows at the line rate comes to be marked in full


def new_draft(hops: int) -> Draft:
    """Return an empty draft for up to so many hops, which must be a power of two."""
    status = records(1, kinds.DRAFT_STATUS)
    lists = records(hops, kinds.DRAFT_HOP), records(2 * hops, kinds.DRAFT_TURN), records(2 * hops, kinds.VISIT)
    return Draft(status, *lists, records(4 * hops, kinds.SLOT))


def _settings(model: Model) -> Records:
    spec, routes, choices = model.spec, model.routes, model.spec.choices(model.fabric.switch)
    policy, fastest = spec.routing.policy, model.fabric.bandwidth[: model.fabric.servers.nics].max() / (8 * PS_PER_S)
    settings = records(1, kinds.SETTINGS, packet_size=spec.packet_size, wire_size=spec.wire_size, queue_pairs=1)
    own = settings[0]
    own.shortest_step, own.longest_control_step = math.ceil(_SHORTEST_STEP * spec.wire_size / fastest), math.inf
    own.detours = kinds.DETOURS_IF_BUSY if routes.may_detour else _DETOURS.get(policy.paths, kinds.NEVER_DETOURS)
    wanted = _INTERMEDIATES_BY_TARGETS * (1 if routes.may_detour else 4) // max(len(routes.tables.targets), 1)
    own.intermediates = np.clip(wanted, _FEWEST_INTERMEDIATES, _MOST_INTERMEDIATES)
    own.sees_whole_path, own.deepest_backlog = choices.paths == REPS, math.inf
    own.hashes_dimension = policy.compares_queues
    own.adapts = routes.prefers_fast_links or own.sees_whole_path
    # PFC pauses a whole class, and so does a queue that trims hold a whole class.
    own.queues = model.queueing.queues if choices.flow_control.number == CREDITS else 1
    if model.queueing.mapping in MAPPINGS.values():
        own.mapping = [each is model.queueing.mapping for each in MAPPINGS.values()].index(True)
    own.has_several_lanes = model.lanes > 1 or not routes.has_one_path
    if model.transport:
        _add_transport(own, model, fastest)
    return settings


def _add_transport(own: Records, model: Model, rate: float) -> None:
    assert model.transport
    rules, switching = model.transport.rules, model.transport.switching
    port, tuning = switching.ports[0], rules.tuning
    own.queue_pairs, own.completes_on_ack, own.memory_lasts = (
        rules.queue_pairs,
        rules.completes_on_ack,
        rules.memory_lasts,
    )
    own.ack_share = rules.ack_size / max(rules.ack_every, own.wire_size) if rules.reliability else 0
    own.acks_queue = own.ack_share > STILL and port.flow_control <= PFC
    own.mark_probability = switching.mark_probability if port.mark_from < NEVER else 0
    own.has_window = bool(tuning.window or tuning.target_delay)
    if model.spec.routing.policy.compares_queues:
        own.deepest_backlog = port.backlog_limit / 5 / rate
    if own.has_window:
        own.control, own.longest_control_step = kinds.FIXED_WINDOW, tuning.round_trip / _WINDOW_STEPS_IN_A_ROUND_TRIP
    if rules.congestion_control in RULES:
        own.rule = RULES.index(rules.congestion_control)
        own.counts_bytes = rules.congestion_control is dcqcn.react
        own.control = kinds.BY_DELAY if tuning.target_delay else kinds.BY_RATE
    if own.control == kinds.BY_RATE:
        own.longest_control_step = min(own.longest_control_step, port.mark_all_from / rate / _RATE_STEPS_TO_MARK_ALL)
    own.longest_control_step = max(own.longest_control_step, own.shortest_step)


def _lanes(model: Model, settings: Records, link_of_port: np.ndarray, stand_in: np.ndarray) -> Records:
    """Return the first lane of each link."""
    fabric, wire_size = model.fabric, model.spec.wire_size
    _, port, width = np.unique(link_of_port, return_index=True, return_counts=True)
    lanes, to_switch = on_cache_lines(len(port), kinds.LANE), fabric.neighbour[port] >= fabric.endpoints
    control = model.transport.switching.ports["flow_control"][port] if model.transport else np.full(len(port), CREDITS)
    on_credits, buffer = to_switch & (control == CREDITS), model.buffer[port] // wire_size * wire_size * width
    lanes[:] = records(
        1, kinds.LANE, first=NONE, sibling=NONE, reverse=NONE, queue_limit=math.inf, limit=math.inf, queue_step=1
    )
    lanes["link"], lanes["port"], lanes["width"] = np.arange(len(port)), port, width
    lanes["is_nic"], lanes["latency"] = port < fabric.endpoints, fabric.hop_latency[port]
    lanes["far_switch"], lanes["pauses_upstream"] = stand_in[fabric.neighbour[port]], to_switch & (control == PFC)
    lanes["buffer"] = np.where(on_credits, buffer, math.inf)
    lanes["round_trip"] = (2 * fabric.latency[port] + fabric.switch_latency[port]) * on_credits
    # The queue before an endpoint's link fills the buffers of the switch, as if the endpoint were the one that sent.
    filled = np.where(to_switch, port, fabric.peer[port])
    lanes["buffer_time"] = np.where(
        control > PFC, math.inf, model.buffer[filled] * (8.0 * PS_PER_S) / fabric.rated_bandwidth[port]
    )
    if model.transport:
        ports = model.transport.switching.ports[port]
        lanes["queue_limit"] = np.where(control > PFC, ports["backlog_limit"] * width, math.inf)
        lanes["storing"] = (ports["stores"] & to_switch) * (8.0 * PS_PER_S) / fabric.bandwidth[port]
        lanes["round_trip"] += lanes["storing"] * wire_size * on_credits
        if settings[0].ack_share > STILL:
            lanes["reverse"] = np.where(fabric.in_network[port], link_of_port[fabric.peer[port]], NONE)
    return lanes


def with_fabric(state: State, fabric: Fabric, routes: Routes) -> State:
    """Return the state with these links and routes."""
    lanes, settings = state.lanes[: state.status[0].lanes], state.settings[0]
    lanes["link_rate"] = lanes["capacity"] = fabric.bandwidth[lanes["port"]] * lanes["width"] / (8 * PS_PER_S)
    lanes["is_down"] = ~fabric.is_up[lanes["port"]]
    # (Virtual channel, stage) rises along every path. On a torus it is (channel pair, dimension, channel, position).
    stages, stage_of_port = np.unique(routes.tables.links["stage"].astype(np.int64), return_inverse=True)
    legs = stages >> LEG_SHIFT if routes.tables.has_rings else np.zeros_like(stages)
    keys = (legs[:, None] * 2 + np.arange(2) << 32) + (stages - stages.min())[:, None]
    levels = LEVELS_APART * (1 + np.argsort(np.argsort(keys.ravel())).reshape(-1, 2))
    settings.levels_of_two_channels = LEVELS_APART * keys.size
    settings.exit_level = settings.levels_of_two_channels * CHANNELS // 2 + 2 * LEVELS_APART
    return state._replace(
        routes=routes,
        wiring=fabric.servers.wiring,
        # Adaptive routing gives a slow link less, while random routing does not.
        port_weights=fabric.bandwidth / 1.0 if routes.prefers_fast_links else np.ones(fabric.ports),
        levels_of_port=levels[stage_of_port],
        at_level=np.full(settings.exit_level + 1, NONE),
        levels=records(settings.exit_level + 1, kinds.LEVEL),
    )


def _no_outage(model: Model) -> Records:
    outage = records(1, kinds.OUTAGE, down_link=NONE, gave_up=NONE)
    if model.transport:
        rules = model.transport.rules
        outage["timeout"], outage["longest_timeout"] = rules.timeout, rules.longest_timeout
        outage["retries"], outage["gap_is_loss"] = rules.retries, rules.gap_is_loss
    return outage


def new_state(model: Model, meter: Meter, is_program: np.ndarray) -> State:
    """Return the state of an idle network."""
    fabric, transport, settings, nothing = model.fabric, model.transport, _settings(model), np.zeros(0, np.int64)
    # Links are not grouped if faults come later, since a fault can make equal links differ.
    if model.routes.has_one_path or model.changes:
        stand_in, link_of_port = np.arange(fabric.nodes), np.arange(fabric.ports)
    else:
        stand_in, link_of_port = alike(fabric)
    lanes = _lanes(model, settings, link_of_port, stand_in)
    buffer_time = lanes["buffer_time"][fabric.in_network[lanes["port"]]].min()
    settings["true_step"] = min(settings[0].longest_control_step, QUEUE_GAIN * buffer_time)
    remembered = transport.remembered if transport and settings[0].control >= kinds.BY_RATE else 0
    state = State(
        routes=model.routes,
        wiring=fabric.servers.wiring,
        meter=meter,
        tuning=transport.rules.tuning if transport else Tuning(0, 0, 0, 0.0),
        settings=settings,
        classes=model.queueing.classes,
        payload_sent=np.zeros(model.jobs * len(model.queueing.classes)),
        job_starts=np.zeros(model.jobs, np.int64),
        is_program=is_program,
        status=records(1, kinds.STATUS, lanes=len(lanes), next_sweep=NEVER, step=1, control_step=1, control_time=1),
        outage=_no_outage(model),
        headers=model.headers,
        has_transport=fabric.in_network[: fabric.endpoints].copy(),
        memories=records((fabric.endpoints, remembered), MEMORY),
        link_of_port=link_of_port,
        switch_of_port=fabric.node.astype(np.int64),
        port_weights=np.zeros(0),
        levels_of_port=nothing,
        switch_ports=transport.switching.ports if transport else records(0, SWITCH_PORT),
        stand_in=stand_in,
        group_sizes=np.bincount(stand_in, minlength=fabric.nodes),
        free_pool=transport.switching.free.copy() if transport else np.zeros(fabric.nodes, np.int64),
        streams=records(0, STREAM),
        progress=records(0, kinds.PROGRESS),
        gates=records(0, GATE),
        reports=nothing,
        events=records(0, EVENT),
        lanes=lanes,
        blocks=records(4, kinds.BLOCKS, free=NONE, wanted=64),
        flows=records(0, kinds.FLOW),
        hops=records(0, kinds.HOP),
        turns=records(0, kinds.TURN),
        senders=records(0, kinds.SENDER),
        controls=records(0, kinds.CONTROL),
        bundles=records(0, kinds.BUNDLE),
        bundle_hops=records(0, kinds.DRAFT_HOP),
        bundle_turns=records(0, kinds.DRAFT_TURN),
        starting=nothing,
        awake=nothing,
        vacated=nothing,
        draft=new_draft(256),
        chain=nothing,
        at_level=nothing,
        levels=records(0, kinds.LEVEL),
        path=np.zeros(fabric.nodes, np.int64),
        vias=np.zeros(_MOST_INTERMEDIATES, np.int64),
        probe=records(1, PACKET),
        idle_loads=records(fabric.ports, LOAD),
        blank=records(1, kinds.PROGRESS),
        blank_flow=records(1, kinds.FLOW),
        blank_control=records(1, kinds.CONTROL),
    )
    return with_fabric(state, fabric, model.routes)
