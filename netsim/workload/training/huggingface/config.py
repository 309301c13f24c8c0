"""Looks settings up in a `config.json`, under any of their names, and remembers which keys were understood."""

import math
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from netsim.support.errors import InputError
from netsim.support.settings import is_number
from netsim.support.yamlfile import read_mapping

# Model types name the same thing differently.
NAMES = {
    "layers": ("num_hidden_layers", "n_layer", "num_layers", "n_layers"),
    "hidden": ("hidden_size", "n_embd", "n_embed", "d_model", "dim"),
    "heads": ("num_attention_heads", "n_head", "num_heads", "n_heads"),
    "kv_heads": ("num_kv_heads", "attn_config.kv_n_heads", "num_key_value_heads"),
    "multi_query": ("multi_query",),
    "head_size": ("head_dim",),
    "width": ("intermediate_size", "n_inner", "ffn_dim", "hidden_dim", "ffn_hidden_size", "ffn_config.ffn_hidden_size"),
    "expansion": ("expansion_ratio",),
    "sequence": ("max_position_embeddings", "n_positions", "seq_length", "max_seq_len"),
    "vocabulary": ("vocab_size",),
    "tied_embeddings": ("tie_word_embeddings",),
    "activation": ("hidden_act", "hidden_activation", "activation_function", "activation"),
    "dropout": ("hidden_dropout_prob", "resid_pdrop", "hidden_dropout", "dropout"),
    "experts": (
        "num_local_experts",
        "num_experts",
        "n_routed_experts",
        "moe_num_experts",
        "ffn_config.moe_num_experts",
    ),
    "experts_per_token": ("num_experts_per_tok", "top_k_experts", "moe_k", "moe_topk", "ffn_config.moe_top_k"),
    "expert_width": ("moe_intermediate_size",),
    "dense_width": ("intermediate_size_mlp",),
    "shared_experts": ("n_shared_experts", "moe_num_shared_experts", "num_shared_experts"),
    "shared_width": ("shared_expert_intermediate_size", "shared_intermediate_size"),
    "dense_layers": ("first_k_dense_replace", "moe_layer_start_index"),
    "last_expert_layer": ("moe_layer_end_index",),
    "expert_step": ("interleave_moe_layer_step", "decoder_sparse_step", "moe_layer_interval"),
    "kv_rank": ("kv_lora_rank",),
    "query_rank": ("q_lora_rank",),
    "rope_size": ("qk_rope_head_dim",),
    "latent_head_size": ("qk_nope_head_dim",),
    "value_size": ("v_head_dim",),
    "window": ("sliding_window", "attention_chunk_size"),
    "uses_window": ("use_sliding_window",),
    "first_window_layer": ("max_window_layers",),
    "full_attention_step": ("sliding_window_pattern", "_sliding_window_pattern"),
}
_SIZES = ("layers", "hidden", "heads", "kv_heads", "width", "vocabulary")  # which no model has none of
# Keys that change neither a model's work nor its size by as much as a percent.
_HARMLESS = re.compile(
    r"token_id|token_index|eps|rope|rotary|alibi|init|cache|drop|dtype|version|_loss|output_|summary_|bias|norm|_ln|ln_"
    r"|scal(e|ing|ar)|multiplier|softcap|softmax|jitter|swiglu_|label|_name|model_type|architectures|auto_map|return_dict"
    r"|pretraining_tp|clip_qkv|parallel_(attn|residual)|apply_residual|(n|topk)_group|topk_method|scoring_func|_impl|seq_aux"
    r"|temperature|type_vocab|problem_type|chunk_size_feed|task_specific|checkpointing|original_max|qk_head_dim|n_ctx"
    r"|embedding_type|reorder_and|slow_but|attn_type|act_fn|ep_size|quantization_config|embedding_fraction|learned_pos"
)
# These keys say that a feature is absent with this value, as any other does by being empty or 0.
_ABSENT = {"moe_layer_freq": 1}


@cache
def model_types() -> dict[str, dict[str, Any]]:
    """Return what each known `model_type` has where its file says nothing."""
    return read_mapping(Path(__file__).with_name("types.yaml"))


class Config:
    """A Config is the part of a file that describes the language model."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.left_out = [key for key in ("vision_config", "audio_config") if given.get(key)]
        if isinstance(inner := given.get("text_config"), Mapping):
            kind = f"{given.get('model_type')}_text"
            outer = {key: given[key] for key in ("tie_word_embeddings", "vocab_size") if key in given}
            given = {"model_type": kind if kind in model_types() else given.get("model_type"), **outer, **inner}
        self.model_type = str(given.get("model_type") or "")
        self.defaults = dict(model_types().get(self.model_type, {}))
        self._given = {key: value for key, value in given.items() if key not in ("attn_config", "ffn_config")}
        for section in ("attn_config", "ffn_config"):
            if isinstance(given.get(section), Mapping):
                self._given |= {f"{section}.{key}": value for key, value in given[section].items()}
        self._understood: set[str] = set()

    def get(self, setting: str) -> Any:
        """Return a setting of NAMES, or any other key as it is written. A null stands, and takes no default."""
        names = NAMES.get(setting, (setting,))
        self._understood.update(names)
        written = [self._given[name] for name in names if name in self._given]
        return next((each for each in written if each is not None), None) if written else self.defaults.get(setting)

    def count(self, setting: str) -> int:
        """Return a setting that is a whole number, or 0 if there is none. Raises InputError for another value."""
        value = self.get(setting) or 0
        is_whole = is_number(value) and math.isfinite(value) and value == int(value)
        if not is_whole or (setting in _SIZES and self.get(setting) is not None and value < 1):
            raise InputError(
                f"{self.name_of(setting)}: expected one whole number{' above 0' * is_whole}, not {value!r:.60}; "
                "describe the model by hand"
            )
        if setting == "experts" and value < 0:
            raise InputError(f"{self.name_of(setting)}: cannot be negative; write 0 for a dense model")
        return int(value)

    def listed(self, key: str) -> list | None:
        """Return a key that holds a list, or None. Raises InputError for another value."""
        if (value := self.get(key)) is not None and not isinstance(value, list):
            raise InputError(f"{key}: expected a list, not {value!r:.60}")
        return value

    def name_of(self, setting: str) -> str:
        """Return the key under which the file gives a setting, or else its usual one."""
        names = NAMES.get(setting, (setting,))
        return next((name for name in names if name in self._given), names[0])

    def is_written(self, setting: str) -> bool:
        """Tell whether the file itself gives a setting."""
        return self.name_of(setting) in self._given

    def not_understood(self) -> list[str]:
        """List the keys that have not been asked for, and that may matter."""
        return [
            key
            for key, value in self._given.items()
            if value and value != _ABSENT.get(key) and key not in self._understood and not _HARMLESS.search(str(key))
        ]
