"""A training step as a Program, and the metrics of training."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import simpy

from netsim.models.layers import Context, ModelSpec
from netsim.network import Network
from netsim.program.program import Program, groups_by_slot
from netsim.topology.hardware.gpu import Gpu
from netsim.workload.base import Outcome
from netsim.workload.played import PlayedProgram
from netsim.workload.training.expert_ranks import merge_expert_ranks
from netsim.workload.training.groups import Groups, dimension_of
from netsim.workload.training.script import StageWriter, StepOptions


def program_of_step(
    model: ModelSpec, options: StepOptions, context: Context, groups: Groups, shares: np.ndarray
) -> tuple[Program, float]:
    """Return a step's program, and the most memory that any GPU needs.

    `shares` has the share of the tokens for each rank of an expert group.
    """
    parallel, loads = context.parallel, tuple((shares * len(shares)).tolist()) if len(shares) > 1 else ()
    layers = merge_expert_ranks(
        [model.build(replace(context, expert_loads=loads, expert_rank=rank)) for rank in range(len(shares))]
    )
    writers = [StageWriter(options, context, layers, stage) for stage in range(parallel.pipeline)]
    script_of_rank = np.zeros(parallel.ranks, int)
    script_of_rank[parallel.grid()] = np.arange(parallel.pipeline)
    script_of_rank[groups["expert"]] += np.arange(len(shares)) * parallel.pipeline
    memory = max(writer.memory_bytes() for writer in writers)
    scripts = [
        script for stages in zip(*(writer.scripts(len(shares)) for writer in writers), strict=True) for script in stages
    ]
    program = Program(
        scripts,
        script_of_rank,
        *groups_by_slot(parallel.ranks, (rows if rows.shape[1] > 1 else [] for rows in groups.values())),
        steps=1,
        notes=_memory_notes(memory, context.gpu),
        splits=list(options.operations.splits),
        slot_dimensions=tuple(map(dimension_of, groups)),
        message_dimension="pipeline",
    )
    return program, memory


def _memory_notes(needed: float, gpu: Gpu) -> list[str]:
    if needed <= gpu.memory:
        return []
    return [
        f"this layout does not fit GPU memory: "
        f"it needs about {needed / 2**30:,.0f} GiB of {gpu.memory / 2**30:,.0f}; "
        "try `recompute`, `parallel.zero`, a smaller `micro_batch`, or more tensor or pipeline parallelism"
    ]


class Totals(NamedTuple):
    """The figures of a step that are known before it runs."""

    samples: int
    tokens: int | None  # of a transformer
    parameters: float
    memory: float  # the most bytes that any GPU needs
    time_at_peak: float  # the seconds that the model's flops would take at the GPUs' 16-bit peak
    most_utilisation: float  # above 1 where products have 8 bits


@dataclass
class TrainingStep(PlayedProgram):
    """Runs one step, and adds the metrics of training, such as MFU."""

    totals: Totals

    def run(self, network: Network) -> Generator[simpy.Event, Any, Outcome]:
        outcome = yield from super().run(network)
        step, totals = outcome.metrics["step_time_s"], self.totals
        outcome.metrics |= {
            "samples_per_s": totals.samples / step if step else None,
            **({"tokens_per_s": totals.tokens / step if step else None} if totals.tokens else {}),
            "model_flops_utilisation": totals.time_at_peak * self.player.compute_scale / step if step else None,
            "parameters": totals.parameters,
            "gpu_memory_bytes": float(totals.memory),
            "fits_memory": bool(totals.memory <= network.servers.node.gpu.memory),
        }
        if (used := outcome.metrics["model_flops_utilisation"] or 0) > totals.most_utilisation:
            outcome.warnings.append(f"an MFU of {used:.0%} is beyond the GPU's peak; check the `software` profile")
        return outcome
