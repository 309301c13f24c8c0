"""The settings of a transformer."""

from itertools import cycle, islice
from typing import Annotated, Self

from pydantic import Field, model_validator

from netsim.models.layers import ModelSpec
from netsim.support.settings import Count, Index, KeyProblem, Settings, used_only

MAX_LAYERS = 10_000
_WITH_EXPERTS = "by models with experts"


class Latent(Settings):
    """The extra sizes of multi-head latent attention (DeepSeek-V2)."""

    kv_rank: Count
    query_rank: Count | None = None  # by default queries are not compressed
    rope_size: Index = 0  # what a query and a key have beyond `head_size`
    value_size: Count | None = None  # by default `head_size`


class Block(Settings):
    """How one layer differs from the model's other settings."""

    attention: bool = True
    kv_heads: Count | None = None
    head_size: Count | None = None
    window: Count | None = used_only(None, "with `flash_attention`")
    chunk: Count | None = used_only(None, "with `flash_attention`")  # tokens attend only within chunks of this length
    dense: bool = False  # it has no experts
    feed_forward: Index | None = None  # the width of a dense layer, or 0 for none


class TransformerShape(ModelSpec):
    """The shape of a transformer: attention and feed-forward blocks, which may be mixtures of experts."""

    layers: Annotated[Count, Field(le=MAX_LAYERS)]
    hidden: Count
    heads: Count
    sequence: Count
    vocabulary: Count = 51_200
    positions: Index = 0  # positions that have a learned embedding
    kv_heads: Count | None = None
    feed_forward: Count | None = None  # of one expert; by default 4 x hidden
    head_size: Count | None = None
    value_size: Count | None = None  # of a head's values; by default `head_size`
    latent: Latent | None = None
    gated: bool = False
    causal: bool = used_only(True, "with `flash_attention`, which skips the masked half")
    dropout: bool = True
    flash_attention: bool = False
    tied_embeddings: bool = True
    experts: Annotated[Count, Field(le=65_536)] = 1
    experts_per_token: Count = 1
    shared_experts: Index = used_only(0, _WITH_EXPERTS)  # which every token visits
    shared_feed_forward: Count | None = used_only(None, "by shared experts")  # by default `feed_forward`
    dense_layers: Index = used_only(0, _WITH_EXPERTS)  # at the start
    dense_feed_forward: Count | None = used_only(None, "by the dense layers of a model with experts")
    # a pattern that repeats over the layers
    blocks: Annotated[list[Block], Field(min_length=1, max_length=MAX_LAYERS)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if any(self.heads % (each.kv_heads or 1) for each in (self, *(self.blocks or ()))):
            raise KeyProblem("kv_heads", f"must divide the {self.heads} heads")
        if self.experts_per_token > self.experts:
            raise KeyProblem("experts_per_token", f"must be at most the {self.experts} experts")
        if self.dense_layers > self.layers:
            raise KeyProblem("dense_layers", f"must be at most the {self.layers} layers")
        return self

    def constraints(self) -> dict[str, tuple[int, str]]:
        return {
            "tensor": (self.heads, f"the {self.heads} heads"),
            "context": (self.sequence, f"the sequence of {self.sequence}"),
            "expert": (self.experts, f"the model's {self.experts} {'experts' if self.experts > 1 else 'expert'}"),
        }

    def kinds_of_layers(self) -> list[tuple[Block, bool]]:
        """Return each layer's block, and whether the layer has experts."""
        blocks = enumerate(islice(cycle(self.blocks or [Block()]), self.layers))
        return [(block, self.experts > 1 and not block.dense and index >= self.dense_layers) for index, block in blocks]

    @property
    def expert_width(self) -> int:
        """The width of an expert, or of the feed-forward block if there are none."""
        return self.feed_forward or 4 * self.hidden

    @property
    def shared_width(self) -> int:
        """The width of all shared experts together."""
        return self.shared_experts and self.shared_experts * (self.shared_feed_forward or self.expert_width)

    @property
    def dense_width(self) -> int:
        """The width of a layer without experts. By default, the total width of the experts that a token visits."""
        if self.experts == 1:
            return self.expert_width
        return self.dense_feed_forward or self.experts_per_token * self.expert_width + self.shared_width
