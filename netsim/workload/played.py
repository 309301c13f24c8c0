"""The base of the workloads that run a Program: traces, fitted models and training steps."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import simpy
from pydantic import Field

from netsim.collectives.algorithms.table import ALGORITHMS
from netsim.collectives.choice import AlgorithmName, files_of_algorithm
from netsim.collectives.operation import OPS
from netsim.network import Network
from netsim.program.player import Player
from netsim.program.program import COLLECTIVE, MAX_OPERATIONS, Program
from netsim.support.errors import located
from netsim.support.settings import used_only
from netsim.support.units import seconds
from netsim.support.usercode import function_in
from netsim.support.watch import overrule, peek
from netsim.topology.spec import TopologySpec
from netsim.workload.base import CallCounts, Outcome, Workload
from netsim.workload.delivery import delivery_metrics
from netsim.workload.storage.steps import StepsSpec


class PlayedSpec(StepsSpec):
    """The settings of every workload that becomes a Program."""

    algorithm: AlgorithmName = used_only("auto", "by collectives")
    compute_scale: Annotated[float, Field(ge=0, le=1e6)] = used_only(1.0, "where ranks compute")

    def input_files(self) -> list[Path]:
        return super().input_files() + files_of_algorithm(peek(self, "algorithm"))

    def player(self, program: Program, places: np.ndarray, topology: TopologySpec, usual: str = "auto") -> Player:
        """Return a player for the program, with the `usual` algorithm unless the user chose one.

        Raises InputError if one of its collectives is too large.
        """
        rows = [script.operations for script in program.scripts]
        ops = {OPS[op] for each in rows for op in np.unique(each["op"][each["kind"] == COLLECTIVE])}
        has_compute = any(script.operations["duration"].any() for script in program.scripts)
        algorithm = self.algorithm if ops else "auto"
        chosen = usual if algorithm == "auto" else algorithm
        with located("algorithm"):
            function_in(algorithm)  # so that a file that cannot be loaded is refused before any run
        if algorithm in ALGORITHMS and not ops & set(ALGORITHMS[algorithm].ops):
            overrule(self, "algorithm", f"has no effect on this run: it cannot do {' or '.join(sorted(ops))}")
        player = Player(program, places, chosen, self.compute_scale if has_compute else 1.0)
        player.check(topology)
        return player


@dataclass
class PlayedProgram(Workload):
    """Runs a Program. It may be run again once it has ended."""

    player: Player

    def __post_init__(self) -> None:
        self.places, self.steps = self.player.places, self.player.program.steps or 1
        self.keeps_stepping = bool(self.player.program.steps)
        if self.player.program.operations > MAX_OPERATIONS:  # so that `auto` takes the engine that can play it
            self.fewest_packets = self.player.program.operations

    @property
    def rough_bytes(self) -> float:
        return self.player.program.rough_bytes

    @property
    def rough_compute_time(self) -> float:  # type: ignore[override]
        scripts = self.player.program.scripts
        return self.player.compute_scale * max(each.operations["duration"].sum(dtype=float) for each in scripts)

    @property
    def call_counts(self) -> CallCounts:
        program = self.player.program
        return CallCounts(program.calls, max(map(len, program.groups), default=0))

    def as_program(self) -> Program:
        return self.player.program.with_compute_scaled(self.player.compute_scale)

    @property
    def share_of_operations(self) -> float:
        return self.player.share_done

    def progress(self, network: Network) -> float:
        """Count half by operations and half by bytes, since either may be where the time goes."""
        return (self.player.share_done + super().progress(network)) / 2

    def describe_stall(self) -> str:
        return self.player.describe_stall()

    def run(self, network: Network) -> Generator[simpy.Event, Any, Outcome]:
        player = self.player
        duration = yield from player.play(network)
        link_use = network.port_use()
        metrics: dict[str, Any] = {"completion_time_s": seconds(duration)}
        if player.program.steps:
            metrics["step_time_s"] = seconds(duration / player.program.steps)
        metrics["ranks"] = player.program.ranks
        metrics |= player.breakdown(duration)
        metrics |= delivery_metrics(network.meter, duration, player.in_node_times.add_traffic(link_use))
        timeline = player.summary.times.timeline(player.recorded_ranks(network))
        return Outcome(metrics, link_use, duration, player.warnings(), timeline, player.in_node_times.add_traffic)
