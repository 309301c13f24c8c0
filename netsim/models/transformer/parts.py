"""The parts of a transformer layer, and the collectives around the parts that a tensor group splits."""

from dataclasses import dataclass, field, replace

from netsim.models.layers import Context, Exchange, Overlap, Step
from netsim.models.transformer.shape import TransformerShape
from netsim.support.units import PS_PER_S


@dataclass
class Part:
    """A piece of a layer. Adding parts chains them; the backward pass runs them in reverse."""

    forward: list[Step] = field(default_factory=list)
    backward: list[Step] = field(default_factory=list)
    weight_gradients: float = 0
    parameters: float = 0
    expert_parameters: float = 0
    stored_bytes: float = 0

    def __add__(self, later: "Part") -> "Part":
        return Part(
            self.forward + later.forward,
            later.backward + self.backward,
            self.weight_gradients + later.weight_gradients,
            self.parameters + later.parameters,
            self.expert_parameters + later.expert_parameters,
            self.stored_bytes + later.stored_bytes,
        )


def compute_of(steps: list[Step]) -> float:
    """Return the picoseconds of compute in some steps."""
    return sum(step.compute if isinstance(step, Overlap) else step for step in steps if not isinstance(step, Exchange))


class Parts:
    """Builds a transformer's basic parts, as one GPU sees them."""

    def __init__(self, model: TransformerShape, context: Context, tokens: int | None = None) -> None:
        """`tokens` is how many a pass has, by default those of a micro-batch."""
        self.model, self.context = model, context
        parallel = context.parallel
        self.tensor, self.value = parallel.tensor, context.value_bytes
        self.tokens = tokens or context.micro_batch * model.sequence // parallel.context
        self.hidden_bytes = self.tokens * model.hidden * self.value
        # Sequence parallelism also splits what lies between the attention and feed-forward blocks.
        self.own_tokens = self.tokens / (self.tensor if parallel.sequence else 1)
        self.between_bytes = self.own_tokens * model.hidden * self.value

    def elementwise(self, size: float, forward_passes: float, backward_passes: float) -> Part:
        """Return kernels that read or write `size` bytes in each pass."""
        return Part([self.context.memory(size * forward_passes)], [self.context.memory(size * backward_passes)])

    def linear(self, rows: float, inner: float, columns: float, batch: float = 1, gathers: str = "") -> Part:
        """Return a product with `batch` weight matrices.

        `gathers` is what the tensor group gathers: the "input" or the "gradient". In FP8, the rank that holds an input
        or a gradient first reads it, and writes it twice: plain and transposed.
        """
        forward, inputs, weights = self.context.linear(rows, inner, columns, batch)
        if self.context.is_fp8:
            own = self.own_tokens / self.tokens
            forward += self.context.memory(batch * rows * inner * (self.value + 2) * (own if gathers == "input" else 1))
            inputs += self.context.memory(
                batch * rows * columns * (self.value + 2) * (own if gathers == "gradient" else 1)
            )
        return Part([forward], [inputs], weights, parameters=inner * columns * batch)

    def norm(self) -> Part:
        """Return the norm before a block. Its input and its output are both stored."""
        norm = self.elementwise(self.between_bytes, 2, 5)
        return replace(norm, parameters=self.model.hidden, stored_bytes=2 * self.between_bytes)

    def residual(self) -> Part:
        """Return the dropout and the sum after a block."""
        mask = 0.5 if self.model.dropout else 0.0
        residual = self.elementwise(self.between_bytes, 3 + mask, 3 + 5 * mask)
        return replace(residual, stored_bytes=mask * self.between_bytes)

    def entering(self, product: Part) -> Part:
        """Return the first product of a tensor-parallel region, with the collectives before it."""
        if self.context.parallel.sequence:
            # Only a part of the input is stored, so the backward pass gathers it again.
            collectives = Part(self._across("all_gather"), self._across("all_gather", "reduce_scatter"))
        else:
            collectives = Part([], self._across("all_reduce"))
        if self.context.overlaps_tensor:
            return self._beside(collectives, product)
        if self.tensor > 1 and product.backward and self.context.software.overlaps_backward:
            return replace(collectives + product, backward=self._beside(collectives, product).backward)
        return collectives + product

    def leaving(self, product: Part) -> Part:
        """Return the last product of a tensor-parallel region, with the collectives after it."""
        if not self.context.parallel.sequence:
            return product + Part(self._across("all_reduce"), [])
        collectives = Part(self._across("reduce_scatter"), self._across("all_gather"))
        return self._beside(collectives, product) if self.context.overlaps_tensor else product + collectives

    def _across(self, *ops: str) -> list[Step]:
        gathered = self.hidden_bytes // self.value if self.context.is_fp8 else self.hidden_bytes
        return [Exchange("tensor", op, gathered if op == "all_gather" else self.hidden_bytes) for op in ops]

    def _beside(self, collectives: Part, product: Part) -> Part:
        """Overlap collectives with a product. The product loses some multiprocessors and waits for its first chunk."""
        byte_time = (1 - 1 / self.tensor) / self.context.tensor_rate * PS_PER_S

        def overlapped(steps: list[Step], work: list[Step]) -> list[Step]:
            exchanges = tuple(step for step in steps if isinstance(step, Exchange))
            lost = sum(each.size for each in exchanges) * byte_time * self.context.software.overlap_cost
            return [Overlap(exchanges, compute_of(work) + lost)]

        forward, backward = (
            overlapped(collectives.forward, product.forward),
            overlapped(collectives.backward, product.backward),
        )
        return replace(product, forward=forward, backward=backward)
