"""Checks that a parallel layout divides the model, the GPUs and the batch. Errors name the nearest valid values."""

import math
from collections.abc import Iterable

from netsim.models.layers import ModelSpec
from netsim.program.parallel import Parallel
from netsim.support.errors import InputError


def divisors(number: int) -> list[int]:
    """List a number's divisors, from the least."""
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})


def _nearest(wanted: int, possible: Iterable[int]) -> str:
    """Name the possible values just below and just above `wanted`."""
    possible = sorted(set(possible))
    below, above = [each for each in possible if each < wanted], [each for each in possible if each > wanted]
    return " or ".join(map(str, below[-1:] + above[:1]))


def _nearest_multiples(wanted: int, step: int) -> str:
    """Name the multiples of `step` just below and just above `wanted`."""
    return _nearest(wanted, [max(wanted // step, 1) * step, (wanted // step + 1) * step])


def complete(parallel: Parallel, model: ModelSpec, ranks: int | None, places: int) -> Parallel:
    """Return the layout with its data parallelism filled in, to use `ranks` GPUs or else all `places`.

    Raises InputError if the layout does not divide the model or the GPUs.
    """
    for key, (number, what) in model.constraints().items():
        if number % parallel.degree(key):
            raise InputError(
                f"parallel.{key}: {parallel.degree(key)} does not divide {what}; "
                f"the nearest that does is {_nearest(parallel.degree(key), divisors(number))}"
            )
    kv_heads = getattr(model, "kv_heads", None) or parallel.tensor
    if kv_heads % parallel.tensor and parallel.tensor % kv_heads:
        raise InputError(
            f"parallel.tensor: {parallel.tensor} does not divide the {kv_heads} kv_heads; "
            f"the nearest that does is {_nearest(parallel.tensor, divisors(kv_heads))}"
        )
    layers = getattr(model, "layers", 1)
    if parallel.pipeline * parallel.interleave > layers + 2:
        raise InputError(
            f"parallel.pipeline: with `interleave` it may be at most the {layers} layers, "
            "and one each for the embedding and the loss; lower either"
        )
    replica = parallel.tensor * parallel.context * parallel.pipeline
    data = parallel.data or max((ranks or places) // replica, 1)
    wanted = ranks or (min(replica * data, places) if parallel.data else places)
    if replica * data != wanted:
        if replica <= places:
            remedy = f"set `ranks` to {min(replica * data, places // replica * replica)}"
        else:
            remedy = "use a larger topology"
        raise InputError(
            f"parallel: tensor {parallel.tensor} x context {parallel.context} x pipeline {parallel.pipeline} x data "
            f"{data} is {replica * data} GPUs, not {wanted}; {_layouts_near(parallel, model, wanted, layers)}"
            f"{remedy}"
        )
    # Expert groups take in the context ranks, and any tensor ranks that do not split an expert.
    among = parallel.tensor * parallel.context * data // (parallel.expert_tensor or parallel.tensor)
    if among % parallel.expert:
        experts = model.constraints()["expert"][0]
        what = f"data parallelism of {data}" if among == data else f"the {among} ranks of a stage that can hold experts"
        raise InputError(
            f"parallel.expert: {parallel.expert} does not divide {what}; "
            f"the nearest that does is {_nearest(parallel.expert, divisors(math.gcd(among, experts)))}"
        )
    return parallel.model_copy(update={"data": data})


def _layouts_near(parallel: Parallel, model: ModelSpec, ranks: int, layers: int) -> str:
    """Suggest up to two layouts that fill `ranks`, as the start of an error's remedy."""
    left = ranks // parallel.context
    layouts = [
        (tensor, pipeline, left // tensor // pipeline)
        for tensor in divisors(math.gcd(left, model.constraints()["tensor"][0]))
        for pipeline in divisors(left // tensor)
        if pipeline * parallel.interleave <= layers and left and ranks % parallel.context == 0
    ]
    layouts.sort(key=lambda each: abs(math.log(each[0] / parallel.tensor)) + abs(math.log(each[1] / parallel.pipeline)))
    named = [f"tensor {tensor}, pipeline {pipeline}, data {data}" for tensor, pipeline, data in layouts[:2]]
    return "".join(f"use {each}; or " for each in named)


def micro_batches(parallel: Parallel, global_batch: int, micro_batch: int) -> int:
    """Return how many micro-batches each pipeline runs in a step. Raise InputError if the batch does not divide."""
    interleaved, ends = parallel.pipeline if parallel.interleave > 1 else 1, 2 if parallel.schedule == "dualpipe" else 1
    step = parallel.degree("data") * micro_batch * interleaved * ends
    if ends > 1 and global_batch < step * parallel.pipeline:
        least = step * parallel.pipeline
        raise InputError(f"global_batch: dualpipe needs two micro-batches for each stage; raise it to {least} or more")
    if global_batch % step:
        why = f"data {parallel.data} x micro_batch {micro_batch}"
        if interleaved > 1:
            why += f" x pipeline {interleaved}"
        if ends > 1:
            why += " x the 2 ends of dualpipe"
        raise InputError(
            f"global_batch: {global_batch} is not a multiple of {why}; "
            f"the nearest that is: {_nearest_multiples(global_batch, step)}"
        )
    return global_batch // (parallel.degree("data") * micro_batch)
