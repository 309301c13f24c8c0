"""The script of what one GPU does in a training step."""

from dataclasses import dataclass

import numpy as np

from netsim.models.layers import Context, Layer
from netsim.program.program import MAX_PLAYED, Script
from netsim.support.errors import require_at_most
from netsim.workload.training.operations import OperationOptions, OperationWriter
from netsim.workload.training.pipeline import Pass, Turn, chunks_of, turns
from netsim.workload.training.weights import WeightOptions, Weights

MAX_OPERATIONS_A_RANK = 500_000


@dataclass(frozen=True)
class StepOptions:
    """The choices for a step that are the same for all GPUs."""

    micro_batches: int
    in_pairs: bool  # a forward pass runs beside a backward one
    operations: OperationOptions
    weights: WeightOptions


def chunk_edges(layers: int, count: int) -> list[int]:
    """Split layers into `count` chunks. Spare layers go to the middle, since the ends hold the embedding and loss."""
    even, extra = divmod(layers - 2, count)
    sizes = np.full(count, even)
    sizes[(count - extra) // 2 :][:extra] += 1
    return [0, *(np.cumsum(sizes)[:-1] + 1).tolist(), layers]


class StageWriter:
    """Writes the script of the GPUs in one pipeline stage, and works out the memory that they need."""

    def __init__(self, options: StepOptions, context: Context, layers: list[Layer], stage: int) -> None:
        self.context, self.parallel, self.stage = context, context.parallel, stage
        self.chunks = chunks_of(self.parallel, stage)
        edges = chunk_edges(len(layers), self.parallel.pipeline * self.parallel.interleave)
        self.layers = [layers[edges[chunk.position] : edges[chunk.position + 1]] for chunk in self.chunks]
        self.turns = turns(self.parallel, stage, options.micro_batches, options.in_pairs)
        self.stage_ranks = self.parallel.grid()[0, 0, 0]
        self.writer = OperationWriter(options.operations)
        self.all_layers = [layer for chunk in self.layers for layer in chunk]
        self.weights = Weights(options.weights, self.writer, self.all_layers)
        self.zero, self.prefetches = options.weights.zero, options.weights.prefetches
        self.prefetched: dict[int, list[list[int]]] = {}  # by chunk, what each layer waits for in its first pass
        self.last_turns = set({turn.chunk: turn for turn in self.turns}.values())

    def scripts(self, expert_ranks: int) -> list[Script]:
        """Return a whole step for each expert rank with a load of its own. Raise InputError if it is too long."""
        writer, start = self.writer, list[int]()
        if self.prefetches:
            for chunk in dict.fromkeys(turn.chunk for turn in self.turns):
                self.prefetched[chunk] = [self.weights.gather([layer]) for layer in self.layers[chunk]]
        for turn in self.turns:
            beside = writer.tail if turn.overlaps_previous else []
            start = start if turn.overlaps_previous else writer.tail
            writer.continue_after(start)
            self._pass(turn)
            writer.continue_after(writer.tail + beside)
            written, remedy = len(writer.builder), "use fewer micro-batches or GPUs"
            require_at_most(written, MAX_OPERATIONS_A_RANK, "or more operations on each rank", remedy)
            require_at_most(written * self.parallel.ranks, MAX_PLAYED, "or more operations over all ranks", remedy)
        self._finish()
        return writer.scripts(expert_ranks)

    def _pass(self, turn: Turn) -> None:
        """Write one pass, from receiving its input to sending its output."""
        writer, chunk, is_forward = self.writer, self.chunks[turn.chunk], turn.kind is Pass.FORWARD
        writer.name = f"{turn.kind.value} {turn.micro_batch}"
        layers = self.layers[turn.chunk][:: 1 if is_forward else -1]
        if turn.kind is Pass.WEIGHTS:
            for index in range(len(layers)):
                self._weight_gradients(turn, layers, index)
            return
        source, target = (chunk.before, chunk.after) if is_forward else (chunk.after, chunk.before)
        size = max(layer.output_bytes for layer in layers)
        gathered = self.prefetched.pop(turn.chunk, None) or [self._gather(layers[:1])]
        if source is not None:
            tag = self._tag(turn, chunk.position - is_forward)
            writer.continue_after([writer.builder.receive(writer.name, writer.tail, self._distance(source), size, tag)])
        for index, layer in enumerate(layers):
            if gathered[index]:
                writer.continue_after(writer.tail + gathered[index])
            gathered.append(self._gather(layers[index + 1 : index + 2]))
            for step in layer.forward if is_forward else layer.backward:
                writer.add(step)
            if turn.gives_gradients:
                self._weight_gradients(turn, layers, index)
        if target is not None:
            tag = self._tag(turn, chunk.position - (not is_forward))
            writer.builder.send(writer.name, writer.tail, self._distance(target), size, tag)

    def _distance(self, stage: int) -> int:
        return int(self.stage_ranks[stage] - self.stage_ranks[self.stage])

    def _tag(self, turn: Turn, lower_position: int) -> int:
        positions = self.parallel.pipeline * self.parallel.interleave
        return (turn.micro_batch * positions + lower_position) * 2 + (turn.kind is Pass.FORWARD)

    def _gather(self, layers: list[Layer]) -> list[int]:
        """Under ZeRO-3, gather a layer's weights while the previous layer computes. Return what to wait for."""
        return self.weights.gather(layers) if self.zero == 3 else []

    def _weight_gradients(self, turn: Turn, layers: list[Layer], index: int) -> None:
        self.writer.add(layers[index].weight_gradients)
        self.weights.add_gradients(layers[index], index + 1 == len(layers), turn in self.last_turns)

    def _finish(self) -> None:
        """Write the optimiser's update, and under ZeRO-1 or ZeRO-2 the gathering of the new weights."""
        writer = self.writer
        writer.continue_after(writer.tail + self.weights.last_exchange)
        writer.name = "optimiser"
        writer.add(self.context.memory(self.weights.optimiser_bytes()) + self.context.software.step_overhead)
        writer.continue_after(writer.tail)
        if self.zero in (1, 2) and not self.prefetches:
            self.weights.gather(self.all_layers)

    def memory_bytes(self) -> float:
        """Return a GPU's peak bytes of weights, gradients, optimiser state, and stored activations."""
        stored = [sum(layer.activation_bytes for layer in chunk) for chunk in self.layers]
        changes = [stored[turn.chunk] * ((turn.kind is Pass.FORWARD) - turn.gives_gradients) for turn in self.turns]
        return self.weights.memory_bytes() + np.cumsum(changes).max()
