"""A Hugging Face Llama 3 under FSDP2. Its second argument is 8b, or 70b, which adds tensor parallelism of 8."""

import sys

import torch
import torch.distributed as dist
from shared import IN_16_BITS, by_mesh, start, train
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformers import LlamaConfig, LlamaForCausalLM

SEQUENCE, VOCABULARY = 8192, 128_256
SIZES = {"8b": (32, 4096, 14336, 1), "70b": (80, 8192, 28672, 8)}

batch = start(1)
layers, hidden, width, tensor = SIZES[sys.argv[2] if sys.argv[2:] else "8b"]
config = LlamaConfig(
    vocab_size=VOCABULARY,
    hidden_size=hidden,
    intermediate_size=width,
    num_hidden_layers=layers,
    num_attention_heads=hidden // 128,
    num_key_value_heads=8,
    max_position_embeddings=SEQUENCE,
    use_cache=False,
)
with torch.device("meta"):
    model = LlamaForCausalLM(config)
mesh = dist.device_mesh.init_device_mesh("cuda", (dist.get_world_size() // tensor, tensor), mesh_dim_names=("dp", "tp"))
if tensor > 1:
    by_columns = [f"self_attn.{each}_proj" for each in "qkv"] + ["mlp.gate_proj", "mlp.up_proj"]
    plan = {f"model.layers.*.{name}": ColwiseParallel() for name in by_columns}
    plan |= {f"model.layers.*.{name}": RowwiseParallel() for name in ("self_attn.o_proj", "mlp.down_proj")}
    plan["model.embed_tokens"] = RowwiseParallel(input_layouts=Replicate())
    plan["lm_head"] = ColwiseParallel(output_layouts=Replicate())
    parallelize_module(model, mesh["tp"], plan)
for module in [*model.model.layers, model]:
    fully_shard(module, mesh=mesh["dp"], mp_policy=IN_16_BITS)
model.to_empty(device="cuda")
model = torch.compile(model)
tokens = torch.randint(VOCABULARY, (batch, SEQUENCE), device="cuda")
train(by_mesh(model), lambda: model(input_ids=tokens, labels=tokens).loss.backward())
