"""A transformer's layers: attention, and a feed-forward block that is dense or a mixture of experts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from netsim.models.layers import (
    FP8_BYTES,
    Context,
    Exchange,
    Layer,
    Overlap,
    Step,
    chances_of_a_copy,
    copies_of_a_token,
)
from netsim.models.transformer.parts import Part, Parts, compute_of
from netsim.models.transformer.shape import Block, Latent, TransformerShape


class Heads(NamedTuple):
    """The attention heads on one GPU."""

    queries: int
    keys: int  # key and value heads
    key_size: float
    value_size: float

    @property
    def keys_and_values(self) -> float:
        return self.keys * (self.key_size + self.value_size)


def heads_of(parts: Parts, block: Block) -> Heads:
    """Return a layer's heads. With fewer key heads than tensor ranks, each rank has a copy of one."""
    model = parts.model
    size, queries = block.head_size or model.head_size or model.hidden / model.heads, model.heads // parts.tensor
    if latent := model.latent:
        return Heads(queries, queries, size + latent.rope_size, latent.value_size or model.value_size or size)
    keys = math.ceil((block.kv_heads or model.kv_heads or model.heads) / parts.tensor)
    return Heads(queries, keys, size, model.value_size or size)


def attention(parts: Parts, block: Block) -> Part:
    """Return a layer's attention, from its norm to its residual sum. In inference it lacks the core."""
    model, tokens, heads = parts.model, parts.tokens, heads_of(parts, block)
    queries = heads.queries
    if model.latent:
        inputs = _latent_inputs(parts, model.latent, heads)
    else:
        columns = queries * heads.key_size + heads.keys_and_values
        inputs = parts.entering(parts.linear(tokens, model.hidden, columns, gathers="input"))
    output = parts.leaving(parts.linear(tokens, queries * heads.value_size, model.hidden, gathers="gradient"))
    stored = tokens * (queries * (heads.key_size + heads.value_size) + heads.keys_and_values) * parts.value
    core = Part() if parts.context.is_inference else _over_the_sequence(parts, heads, block)
    return parts.norm() + inputs + core + replace(output, stored_bytes=stored) + parts.residual()


def _latent_inputs(parts: Parts, latent: Latent, heads: Heads) -> Part:
    """Return latent attention's input projections.

    A tensor rank compresses its own tokens with all the weights, and expands all tokens for its own heads.
    """
    hidden, tokens = parts.model.hidden, parts.tokens
    compressed = parts.linear(parts.own_tokens, hidden, (latent.query_rank or 0) + latent.kv_rank + latent.rope_size)
    queries = parts.linear(tokens, latent.query_rank or hidden, heads.queries * heads.key_size)
    keys_and_values = parts.linear(tokens, latent.kv_rank, heads.keys_and_values - heads.keys * latent.rope_size)
    # The rotated parts are joined to the queries and the keys.
    joining = parts.elementwise(2 * tokens * heads.queries * heads.key_size * parts.value, 2, 2)
    return compressed + parts.entering(queries + keys_and_values) + joining


def _over_the_sequence(parts: Parts, heads: Heads, block: Block) -> Part:
    """Return attention's core, with the exchange of keys and values between context ranks."""
    context, model, ranks = parts.context, parts.model, parts.context.parallel.context
    forward, backward, stored = _flash(parts, heads, block) if model.flash_attention else _with_scores(parts, heads)
    whole = round(context.micro_batch * model.sequence * heads.keys_and_values * parts.value)
    wants_ring = context.parallel.ring_attention if ranks > 1 else False
    if context.software.ring_attention if wants_ring is None else wants_ring:
        # Each block of keys and values but the last is passed on while in use. The backward pass adds its gradient.
        passed, share = whole - whole // ranks, 1 - 1 / ranks
        there, back = (Exchange("context", "send_recv", size) for size in (passed, 2 * passed))
        # Each block gives a partial result, or a partial gradient of the queries, which is added up in 32 bits.
        merging = parts.elementwise(ranks * parts.tokens * heads.queries * heads.value_size * 4, 3, 3)
        return merging + Part(
            [Overlap((there,), forward * share), forward / ranks],
            [Overlap((back,), backward * share), backward / ranks],
            stored_bytes=stored,
        )
    # Each rank gathers all keys and values, as in Llama 3, and gathers them again in the backward pass.
    gather, scatter = Exchange("context", "all_gather", whole), Exchange("context", "reduce_scatter", whole)
    return Part([gather, forward], [gather, backward, scatter], stored_bytes=stored)


def _flash(parts: Parts, heads: Heads, block: Block) -> tuple[float, float, float]:
    """Return flash attention's forward time, backward time and stored bytes.

    It skips masked scores and stores no scores, so the backward pass recomputes them.
    """
    context, sequence = parts.context, parts.model.sequence
    scores = scores_among(parts.model, block, sequence)
    flops = 2 * parts.tokens * heads.queries * scores / sequence * (heads.key_size + heads.value_size)
    context.flops += flops
    return context.attention(flops), context.attention(2.5 * flops), 0


def scores_among(model: TransformerShape, block: Block, tokens: int) -> float:
    """Count the unmasked scores of one head, in a sequence of so many tokens."""
    if block.chunk and tokens > block.chunk:
        chunks, rest = divmod(tokens, block.chunk)
        return chunks * scores_among(model, block, block.chunk) + scores_among(model, block, rest)
    window = min(block.window or tokens, tokens)
    return window * (tokens - window / 2 if model.causal else tokens)


def _with_scores(parts: Parts, heads: Heads) -> tuple[float, float, float]:
    context, model = parts.context, parts.model
    queries, batch = parts.tokens / context.micro_batch, context.micro_batch * heads.queries
    scores = batch * queries * model.sequence * parts.value
    times = [
        context.matmul(queries, heads.key_size, model.sequence, batch),
        (context.memory(scores * (2 + 2.5 * model.dropout)), context.memory(scores * (3 + 2.5 * model.dropout))),
        context.matmul(queries, model.sequence, heads.value_size, batch),
    ]
    forward, backward = map(sum, zip(*times, strict=True))
    if context.recompute == "selective":
        return forward, forward + backward, 0
    return forward, backward, scores * (1 + 1.5 * model.dropout)


def dense(parts: Parts, width: int) -> Part:
    """Return a block without experts, from its norm to its residual sum."""
    return parts.norm() + _split_network(parts, width) + parts.residual()


def mixture(parts: Parts, routed: Part) -> Part:
    """Return a block with experts, from its norm to its residual sum, around the work of the `routed` experts."""
    model, context = parts.model, parts.context
    # The CPU needs each expert's token count before it can launch the expert, so the GPU waits.
    overhead = context.software.expert_launch * (model.experts // context.parallel.expert) / 2
    router = Part([overhead], [overhead], parameters=model.hidden * model.experts)
    shared = _split_network(parts, model.shared_width) if model.shared_width else Part()
    return parts.norm() + router + routed + shared + parts.residual()


def _activation(parts: Parts, values: float) -> Part:
    inputs, size = 1 + parts.model.gated, values * parts.value
    return replace(parts.elementwise(size, inputs + 1, 2 * inputs + 1), stored_bytes=(inputs + 1) * size)


def _split_network(parts: Parts, whole_width: int) -> Part:
    model, tokens, width = parts.model, parts.tokens, whole_width / parts.tensor
    first = parts.linear(tokens, model.hidden, (1 + model.gated) * width, gathers="input")
    last = parts.linear(tokens, width, model.hidden, gathers="gradient")
    return parts.entering(first) + _activation(parts, tokens * width) + parts.leaving(last)


def experts(parts: Parts) -> Part:
    """Return the work of a GPU's experts. Ranks that split an expert first gather each other's tokens."""
    model, context, parallel = parts.model, parts.context, parts.context.parallel
    split, local = parallel.expert_tensor or parts.tensor, model.experts // parallel.expert
    tokens = parts.own_tokens * (split if parallel.sequence else 1)
    visits = (
        tokens * model.experts_per_token * (context.expert_loads[context.expert_rank] if context.expert_loads else 1)
    )
    width = model.expert_width / split
    active = local * (_share_visited(parts, visits / local) if context.is_inference else 1)
    work = parts.linear(visits / active, model.hidden, (1 + model.gated) * width, active)
    work += _activation(parts, visits * width) + parts.linear(visits / active, width, model.hidden, active)
    work = replace(work, parameters=0, expert_parameters=work.parameters)
    if not parallel.sequence:
        return parts.entering(Part()) + work + parts.leaving(Part())
    # Where no token leaves its GPU, it is gathered once and not for each of its experts.
    size = round((visits if parallel.expert > 1 else tokens) * model.hidden * parts.value)
    group = "expert_tensor" if parallel.expert_tensor else "tensor"
    gather, scatter = Exchange(group, "all_gather", size), Exchange(group, "reduce_scatter", size)
    return Part([gather], [scatter]) + work + Part([scatter], [gather])


def _share_visited(parts: Parts, visits: float) -> float:
    """Return the share of the experts that get any token, if each gets so many on average."""
    chance = parts.model.experts_per_token / parts.model.experts  # that a token visits a given expert
    return 1 - (1 - chance) ** (visits / chance)


def to_experts(parts: Parts) -> Part:
    """Return the sorting and sending of tokens to their experts. Gradients travel the other way."""
    return _sorting(parts) + Part(_exchange(parts, is_outward=True), _exchange(parts, is_outward=False))


def from_experts(parts: Parts) -> Part:
    """Return the sending back of the experts' results, and their weighted sum."""
    return Part(_exchange(parts, is_outward=False), _exchange(parts, is_outward=True)) + _sorting(parts)


def _sorting(parts: Parts) -> Part:
    """Return the memory traffic of sorting. A token is copied for each expert, unless it is sent by node."""
    if parts.context.parallel.expert > 1 and parts.context.dispatch.goes_by_node:
        return parts.elementwise(parts.between_bytes, 1, 1)
    return parts.elementwise(parts.between_bytes * parts.model.experts_per_token, 2, 2)


def _exchange(parts: Parts, is_outward: bool) -> list[Step]:
    model, context, gpus = parts.model, parts.context, parts.context.parallel.expert
    if gpus == 1:
        return []
    dispatch, nodes = context.dispatch, context.expert_nodes
    once = parts.own_tokens * model.hidden * (FP8_BYTES if is_outward and dispatch.precision == "fp8" else parts.value)

    def exchange(group: str, copies: Sequence[float]) -> Exchange:
        """Return an all-to-all in which each rank of the group gets so many copies of each of a sender's tokens."""
        shares = tuple(each / sum(copies) for each in copies) if context.expert_loads else ()
        return Exchange(group, "all_to_all", round(once * sum(copies)), shares, bool(shares) and not is_outward)

    loads = context.expert_loads or (1.0,) * gpus
    if not dispatch.goes_by_node:
        return [exchange("expert", [load * model.experts_per_token / gpus for load in loads])]
    even, per_node = (
        copies_of_a_token(model.experts, model.experts_per_token, nodes, gpus, dispatch.max_nodes),
        gpus // nodes,
    )
    node_loads = [sum(loads[first : first + per_node]) / per_node for first in range(0, gpus, per_node)]
    # Within its node, a GPU hands on the tokens of one GPU of every node.
    first = context.expert_rank // per_node * per_node
    within = [nodes * chance for chance in chances_of_a_copy(even.gpus, loads)[first : first + per_node]]
    across = exchange("expert_across_nodes", chances_of_a_copy(even.nodes, node_loads))
    return [Overlap((across, exchange("expert_within_node", within)))]


_FORWARD_SHARE = 1 / 3  # of a layer's kernels


class Transformer(TransformerShape):
    """A transformer model."""

    def build(self, context: Context) -> list[Layer]:
        parts, share = Parts(self, context), context.recomputed_share
        made: dict[tuple[int, bool, bool], Layer] = {}
        layers = [embedding(parts)]
        for index, (block, has_experts) in enumerate(self.kinds_of_layers()):
            is_recomputed = round((index + 1) * share) > round(index * share)  # which spreads them evenly
            key = id(block), has_experts, is_recomputed
            if key not in made:
                made[key] = _block(parts, block, has_experts, is_recomputed)
            layers.append(made[key])
        return [*layers, head(parts)]


def _as_layer(parts: Parts, part: Part) -> Layer:
    return Layer(
        part.forward,
        part.backward,
        part.parameters,
        part.expert_parameters,
        activation_bytes=part.stored_bytes,
        output_bytes=round(parts.between_bytes),
        flops=parts.context.take_flops(),
        weight_gradients=part.weight_gradients,
    )


def _block(parts: Parts, block: Block, has_experts: bool, is_recomputed: bool) -> Layer:
    part = attention(parts, block) if block.attention else Part()
    if has_experts:
        part += mixture(parts, to_experts(parts) + experts(parts) + from_experts(parts))
    elif block.feed_forward != 0:
        part += dense(parts, block.feed_forward or parts.model.dense_width)
    launch = parts.context.software.layer_launch
    forward = _at_least(part.forward, launch * _FORWARD_SHARE)
    backward = _at_least(part.backward, launch * (1 - _FORWARD_SHARE) - part.weight_gradients)
    if is_recomputed:
        return _as_layer(
            parts, replace(part, forward=forward, backward=forward + backward, stored_bytes=parts.between_bytes)
        )
    return _as_layer(parts, replace(part, forward=forward, backward=backward))


def _at_least(steps: list[Step], launch_time: float) -> list[Step]:
    """Pad steps to `launch_time`, since a GPU cannot run kernels faster than the CPU launches them."""
    return [*steps, max(launch_time - compute_of(steps), 0.0)]


def embedding(parts: Parts) -> Layer:
    """Return the first layer, which looks up the tokens."""
    model = parts.model
    lookup = parts.leaving(parts.elementwise(parts.hidden_bytes, 2, 2)) + parts.residual()
    parameters = (model.vocabulary / parts.tensor + model.positions) * model.hidden
    return _as_layer(parts, replace(lookup, parameters=parameters, stored_bytes=0))


def head(parts: Parts) -> Layer:
    """Return the last layer, which computes the logits and the loss."""
    model, words = parts.model, parts.model.vocabulary / parts.tensor
    logits = parts.tokens * words * 4  # the loss is taken in 32 bits
    forward, inputs, weights = parts.context.linear(parts.tokens, model.hidden, words, may_be_fp8=False)
    has_own_weights = not model.tied_embeddings or parts.context.parallel.pipeline > 1
    product = Part([forward], [inputs], weights, parameters=words * model.hidden if has_own_weights else 0)
    head = parts.norm() + parts.entering(product) + parts.elementwise(logits, 4, 3)
    return _as_layer(parts, replace(head, stored_bytes=logits))
