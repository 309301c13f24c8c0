"""The Python side of the flow engine."""

from typing import TYPE_CHECKING

import numpy as np

from netsim.engines.driver import CompiledEngine
from netsim.engines.flow.building import new_draft, new_state, with_fabric
from netsim.engines.flow.bundles.store import BundleStore
from netsim.engines.flow.counters import bytes_sent, link_use
from netsim.engines.flow.loop import EVENTS_OF_A_FLOW, advance, restart_flows, resume_flows, run_until, stop_flows
from netsim.engines.flow.state import BY_RATE, FLOWS, HOPS, SENDERS, TURNS, State
from netsim.engines.pools import NONE, enlarged
from netsim.network.all_to_all import AllToAll
from netsim.network.engine import Counters, Setup
from netsim.network.schedule import Schedule
from netsim.network.streams import GATE, NO_GATE, STREAM, StreamSet, fail_over
from netsim.network.transport.signalling import no_progress
from netsim.routing.hop import Routes
from netsim.routing.route import loses_traffic
from netsim.support.compiled import records
from netsim.support.errors import InputError, RunError
from netsim.support.units import PS_PER_S
from netsim.support.watch import overrule
from netsim.topology.fabric import Fabric

if TYPE_CHECKING:
    from netsim.engines.player.host import PlayerHost
    from netsim.program.tables import CompiledProgram, Play

MAX_HOPS = 50_000_000  # the most (flow, lane) pairs at once, at about 150 bytes of memory each
_HOPS_BETWEEN_TURNS = 2_000_000  # the kernel returns to Python after it has swept this many hops
_MOST_RANKS_IN_PAIRS = 64
_SPARE_EVENTS = 20_000
_TIMED_OUT = (
    "a failure cost a timeout; a sender that is still sending when its path heals escapes that, and `flow` judges this "
    "only roughly. Confirm it with `engine: packet` or `hybrid`"
)


class FlowEngine(CompiledEngine):
    """The engine that moves traffic as a fluid, through queues that hold back the links before them."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._bundles = BundleStore(self.model.fabric.servers)
        self._player: PlayerHost | None = None  # made when the first program is played
        self._note_outage(self.model.fabric, self.model.routes)

    def _new_state(self) -> State:
        if self.logs_packets:
            raise InputError("`flow` has no packets to log; use `packet`")
        # Busy time is bytes / bandwidth, less a correction for the bytes sent before the bandwidth changed.
        self._bandwidth, self._busy_time_saved = self.model.fabric.bandwidth, np.zeros(self.model.fabric.ports)
        if not self.model.transport:
            for key in ("ack_size", "ack_every"):
                overrule(
                    self.model.spec.transport, key, "has no effect on `flow`, which leaves out the few ACKs of credits"
                )
        return new_state(self.model, self.meter, self.hints.is_program)

    def streams_for(self, schedule: Schedule, places: np.ndarray, account: int) -> StreamSet:
        bundled = self._bundled(schedule, places)
        return bundled.on_account(account) if bundled else super().streams_for(schedule, places, account)

    def _bundled(self, schedule: Schedule, places: np.ndarray) -> StreamSet | None:
        """Return a stream for each bundle if the schedule is an all-to-all that needs no pairs, or else None."""
        if not isinstance(schedule, AllToAll) or schedule.ranks < 2 or self._needs_pairs(schedule.ranks):
            return None
        if self._bundles.is_full:
            self._forget_templates()
            self._bundles.forget_idle(self.state)
        self.state, stream_set = self._bundles.streams_for(self.state, schedule, places)
        return stream_set

    def _needs_pairs(self, ranks: int) -> bool:
        """Tell whether DCQCN can slow one pair of an all-to-all. It cannot once their shares are below its floor."""
        settings, line_rate = self.state.settings[0], self.model.fabric.bandwidth[0]
        least = (ranks - 1) * settings.queue_pairs * self.state.tuning.min_rate
        return bool(settings.control == BY_RATE and least < line_rate and ranks <= _MOST_RANKS_IN_PAIRS)

    def _forget_templates(self) -> None:
        if self._player:
            self._player.forget_templates()

    def play(self, program: "CompiledProgram", ticket: int) -> "Play":
        if self._player is None:
            from netsim.engines.flow.playing import advance_with_player
            from netsim.engines.player.host import PlayerHost

            self._player = PlayerHost(self, advance_with_player, self._bundled)
        self._require_not_ahead()
        self._advance(self.now)
        gates = records(1, GATE, pending=1, next=NO_GATE)
        self.launch(StreamSet(records(0, STREAM), gates, starting_gates=0, reports=1), ticket)
        play = self._player.begin(program, self._launched[ticket].first_gate, self.now)
        self._advance(self.now)
        return play

    def accounts_in_use(self) -> set[int]:
        return self._player.accounts_in_use() if self._player else set()

    def _stop_streams(self, streams: np.ndarray) -> None:
        state, status = self.state, self._status
        stop_flows(state, streams, self.now)
        starting = state.starting[: status.starting]
        is_kept = ~np.isin(starting, streams)
        status.starting, status.routed = int(is_kept.sum()), int(is_kept[: status.routed].sum())
        state.starting[: status.starting] = starting[is_kept]

    def apply(self, fabric: Fabric, routes: Routes) -> None:
        self._advance(self.now)
        has_failed_over = fabric.servers.cut_off != self.servers.cut_off
        super().apply(fabric, routes)
        carried, _ = bytes_sent(self.state, self.now)
        self._busy_time_saved += carried * 8 * PS_PER_S * (1 / fabric.bandwidth - 1 / self._bandwidth)
        self._bandwidth = fabric.bandwidth
        self.state = state = with_fabric(self._with_larger_pools(), fabric, routes)
        self._note_outage(fabric, routes)
        restart_flows(state, self.now)
        if fabric.servers.cut_off:
            # A bundle's stream is only its largest pair, and `reroute` moves the others.
            moved = fail_over(state.wiring, state.streams, np.flatnonzero(~state.progress["has_arrived"]))
            bundled = np.flatnonzero(state.streams["bundle"] * has_failed_over)
            moved = moved[state.progress["is_labelled"][moved]]
            resume_flows(state, np.union1d(state.progress["first"][moved], bundled))
        if len(self.state.bundles):
            self._forget_templates()
            self.state = self._bundles.reroute(self.state)
        self._run_ahead_soon()

    def _note_outage(self, fabric: Fabric, routes: Routes) -> None:
        outage, is_losing = self.state.outage[0], loses_traffic(fabric, routes)
        switch_port = fabric.endpoints + fabric.is_up[fabric.endpoints :].argmin()
        outage.down_link = self.state.link_of_port[switch_port] if is_losing else NONE
        outage.healed_at = self.model.next_change(self.now) if is_losing else self.now

    def _with_larger_pools(self) -> State:
        state, status = self.state, self._status
        if (flow := state.outage[0].gave_up) != NONE:
            stream = state.streams[state.flows[flow].stream]
            ends = (self.model.fabric.name_of(stream[end]) for end in ("src", "dst"))
            raise no_progress(state.flows[flow].timeouts, " to ".join(ends))
        if status.hops > MAX_HOPS:
            raise RunError(
                f"the flows cross over {MAX_HOPS:,} links in all, which is the limit; "
                "use fewer ranks, or minimal routing"
            )
        state.job_starts[: len(self.hints.job_starts)] = self.hints.job_starts
        if state.draft.status[0].is_full:
            state = state._replace(draft=new_draft(4 * len(state.draft.hops)))
        wanted, status.free_capacity = state.blocks["wanted"].tolist(), _HOPS_BETWEEN_TURNS
        flows, senders = enlarged(state.flows, wanted[FLOWS]), enlarged(state.senders, wanted[SENDERS])
        if status.events + EVENTS_OF_A_FLOW * len(flows) > len(state.events):
            _drop_void_events(state)
        lanes = enlarged(state.lanes, status.wanted_lanes)
        return state._replace(
            lanes=lanes,
            flows=flows,
            senders=senders,
            controls=enlarged(state.controls, len(senders) if state.settings[0].control else 0),
            hops=enlarged(state.hops, wanted[HOPS]),
            turns=enlarged(state.turns, wanted[TURNS]),
            events=enlarged(state.events, status.events + EVENTS_OF_A_FLOW * len(flows) + _SPARE_EVENTS),
            starting=enlarged(state.starting, len(state.streams)),
            chain=enlarged(state.chain, len(state.streams)),
            awake=enlarged(state.awake, len(flows)),
            vacated=enlarged(state.vacated, len(lanes)),
        )

    def _last_activity(self) -> int:
        return int(self._status.clock)  # a sweep may follow the last report

    def _run_kernel(self, opening: np.ndarray, limit: int) -> int:
        return self._player.advance(opening, limit) if self._player else advance(self.state, opening, self.now, limit)

    def bytes_injected(self) -> float:
        return float(self.state.payload_sent.sum())

    def counters(self) -> Counters:
        """Return the counters. An account's bytes count when they leave the last queue, a little early."""
        self.catch_up()
        (carried, payload), accounts = bytes_sent(self.state, self.now), self.meter.accounts.copy()
        busy_time = carried * 8 * PS_PER_S / self._bandwidth - self._busy_time_saved
        accounts["bytes"] += np.rint(payload[: len(accounts)]).astype(np.int64)
        links, queue_areas = link_use(self.state, self.now, carried, busy_time)
        return Counters(links, accounts, self.meter.account_histograms, queue_areas)

    def warnings(self) -> list[str]:
        outage = self.state.outage[0]
        return [_TIMED_OUT] if outage.has_timed_out and outage.gap_is_loss else []


class UncompiledFlowEngine(FlowEngine):
    """The flow engine with its loop run by Python. It gives the same times, but can only launch streams."""

    def _bundled(self, schedule: Schedule, places: np.ndarray) -> None:
        return None

    def _run_kernel(self, opening: np.ndarray, limit: int) -> int:
        with np.errstate(all="ignore"):  # as in the kernels
            return int(run_until(self.state, opening, self.now, limit))


def _drop_void_events(state: State) -> None:
    """Drop the events that a change of rate has made void. The rest are sorted, which makes a valid heap."""
    events = state.events[: state.status[0].events]
    live = events[(events["order"] < 0) | (events["order"] == state.flows["version"][events["stream"]])]
    state.events[: len(live)], state.status[0].events = live[np.lexsort((live["order"], live["key"]))], len(live)
