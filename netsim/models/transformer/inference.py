"""What a transformer costs in inference: the forward steps of its layers, and attention over a KV cache."""

import math
from collections import Counter
from typing import NamedTuple

from netsim.models.layers import Context, Exchange, Overlap, Step
from netsim.models.transformer import model as layers
from netsim.models.transformer.parts import Part, Parts, compute_of
from netsim.models.transformer.shape import Block, TransformerShape

_MANY_TOKENS = 2**20  # so many that every expert is visited, and sizes need no rounding

Concurrent = tuple[Exchange, ...]  # collectives that run at the same time


class _Attention(NamedTuple):
    """The attention layers of one kind, as one GPU has them."""

    block: Block
    reach: float  # the most tokens that a token attends to
    cache_bytes: float  # of one token, in all these layers
    score_time: float  # of one score in every head, in a prefill
    read_time: float  # of one cached token, in a decoding step


class Inference:
    """The costs of a transformer's forward pass on one GPU of each pipeline stage, added up over the stages.

    Times are in picoseconds. A number of tokens is that of one data-parallel rank.
    """

    def __init__(self, model: TransformerShape, context: Context, cache_width: int, cache_speed: float) -> None:
        """A cached value has `cache_width` bytes, and is read at `cache_speed` times the GPU's usual rate."""
        self.model, self.context = model, context
        self._layers = model.kinds_of_layers()
        self._kinds = Counter(self._layers)
        self._expert_layers = sum(has_experts for _, has_experts in self._layers)
        blocks = Counter(block for block, _ in self._layers if block.attention)
        self._attention = [self._attention_of(*each, cache_width, cache_speed) for each in blocks.items()]
        self.has_windows = any(each.reach < math.inf for each in self._attention)
        self._attention_overhead = blocks.total() * context.attention(0)

    def _parts(self, tokens: int) -> Parts:
        return Parts(self.model, self.context, tokens)

    def _attention_of(self, block: Block, count: int, width: int, speed: float) -> _Attention:
        context, heads, latent = self.context, layers.heads_of(self._parts(1), block), self.model.latent
        score_flops = read_flops = 2 * heads.queries * (heads.key_size + heads.value_size)
        values = heads.keys_and_values
        if latent:
            # Every tensor rank caches the whole compressed vector, and a decoding step attends to it unexpanded.
            values = latent.kv_rank + latent.rope_size
            read_flops = 2 * heads.queries * (values + latent.kv_rank)
        flop_time = context.attention(1e12) / 1e12 - context.attention(0) / 1e12
        read_time = max(context.gpu.memory_time(values * width, kernels=0) / speed, read_flops * flop_time)
        reach = min(block.window or math.inf, block.chunk or math.inf)
        return _Attention(block, reach, count * values * width, count * score_flops * flop_time, count * read_time)

    def _without_routed_experts(self, parts: Parts, block: Block, has_experts: bool) -> Part:
        part = layers.attention(parts, block) if block.attention else Part()
        if has_experts:
            return part + layers.mixture(parts, Part())
        if block.feed_forward == 0:
            return part
        return part + layers.dense(parts, block.feed_forward or self.model.dense_width)

    def layers_time(self, tokens: int) -> float:
        """Return the compute time of all layers, without routed experts, attention's core and the logits."""
        parts = self._parts(tokens)
        each = (
            count * compute_of(self._without_routed_experts(parts, *kind).forward)
            for kind, count in self._kinds.items()
        )
        return sum(each) + compute_of(layers.embedding(parts).forward) + self._attention_overhead

    def experts_time(self, tokens: int) -> float:
        """Return the compute time of the routed experts, if every data-parallel rank has so many tokens."""
        if not self._expert_layers:
            return 0
        parts = self._parts(tokens)
        routed = layers.to_experts(parts) + layers.experts(parts) + layers.from_experts(parts)
        return self._expert_layers * compute_of(routed.forward)

    def logits_time(self, tokens: int) -> float:
        """Return the time in which so many next tokens are chosen."""
        return compute_of(layers.head(self._parts(tokens)).forward)

    def prefill_attention_time(self, start: int, end: int) -> float:
        """Return the time of attention for a prompt's tokens from `start` to `end`."""
        time = 0.0
        for each in self._attention:
            if each.reach >= end:
                time += each.score_time * (end * end - start * start) / 2
            else:
                scores = (layers.scores_among(self.model, each.block, tokens) for tokens in (end, start))
                time += each.score_time * (next(scores) - next(scores))
        return time

    def decode_attention_time(self, requests: int, cached_tokens: int) -> float:
        """Return the time of attention for one token of each request, given the tokens that all have cached."""
        time = 0.0
        for each in self._attention:
            time += each.read_time * (
                cached_tokens if cached_tokens <= each.reach * max(requests, 1) else each.reach * requests
            )
        return time

    def cache_bytes(self, tokens: int) -> int:
        """Return the size of a request's KV cache."""
        size = 0.0
        for each in self._attention:
            size += each.cache_bytes * (tokens if tokens < each.reach else each.reach)
        return math.ceil(size)

    def memory_bytes(self, tokens: int) -> float:
        """Return the memory that the weights take, and a pass of so many tokens on each stage."""
        context, many, activations = self.context, self._parts(_MANY_TOKENS), 0.0
        routed = layers.experts(many) if self._expert_layers else Part()
        parameters = self._expert_layers * routed.expert_parameters
        for (block, has_experts), count in self._kinds.items():
            part = self._without_routed_experts(many, block, has_experts)
            parameters += count * part.parameters
            activations = max(activations, part.stored_bytes + has_experts * routed.stored_bytes)
        width = context.quantised.weight_bytes if context.quantised else context.value_bytes
        ends = (layers.embedding(many).parameters + layers.head(many).parameters) * context.value_bytes
        return parameters * width + ends + context.parallel.pipeline * activations * tokens / _MANY_TOKENS

    def exchanges(self, stage: int) -> Counter[Concurrent]:
        """Count the collectives of a pipeline stage's layers. Their sizes are those of a pass of one token."""
        parts, stages = self._parts(_MANY_TOKENS), self.context.parallel.pipeline
        own = self._layers[len(self._layers) * stage // stages : len(self._layers) * (stage + 1) // stages]
        found = Counter[Concurrent]()
        for (block, has_experts), count in Counter(own).items():
            steps = _for_one_token(self._without_routed_experts(parts, block, has_experts).forward)
            # Experts that a tensor group splits share one all-reduce with the shared experts.
            if has_experts and not (self.model.shared_width and self.context.parallel.expert == 1):
                steps += _for_one_token((layers.to_experts(parts) + layers.experts(parts)).forward)
                steps += _for_one_token(layers.from_experts(parts).forward, is_return=True)
            for step in steps:
                found[step] += count
        return found


def _for_one_token(steps: list[Step], is_return: bool = False) -> list[Concurrent]:
    together = (step.exchanges if isinstance(step, Overlap) else (step,) for step in steps if isinstance(step, tuple))
    return [
        tuple(each._replace(size=math.ceil(each.size / _MANY_TOKENS), is_return=is_return) for each in exchanges)
        for exchanges in together
    ]
