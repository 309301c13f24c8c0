"""A GPT of 39 B parameters on 4 pipeline stages, with tensor parallelism of 8 and FSDP over the rest."""

import torch
import torch.distributed as dist
from shared import IN_16_BITS, Block, by_mesh, next_token_loss, start, train, two_layers
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

HIDDEN, LAYERS, SEQUENCE, VOCABULARY, STAGES, MICRO_BATCHES = 8192, 48, 2048, 51_200, 4, 4

batch = start(2) * MICRO_BATCHES
shape = (STAGES, dist.get_world_size() // STAGES // 8, 8)
mesh = dist.device_mesh.init_device_mesh("cuda", shape, mesh_dim_names=("pp", "dp", "tp"))
stage = mesh["pp"].get_local_rank()
with torch.device("meta"):
    blocks = [Block(HIDDEN, two_layers(HIDDEN, 4 * HIDDEN)) for _ in range(LAYERS // STAGES)]
    first, last = [nn.Embedding(VOCABULARY, HIDDEN)], [nn.Linear(HIDDEN, VOCABULARY, bias=False)]
    model = nn.Sequential(*first * (stage == 0), *blocks, *last * (stage == STAGES - 1))
for block in blocks:
    plan = {"qkv": ColwiseParallel(), "out": RowwiseParallel()}
    parallelize_module(
        block, mesh["tp"], plan | {"feed_forward.0": ColwiseParallel(), "feed_forward.2": RowwiseParallel()}
    )
for module in [*blocks, model]:
    fully_shard(module, mesh=mesh["dp"], mp_policy=IN_16_BITS, reshard_after_forward=False)
model.to_empty(device="cuda")
own = PipelineStage(model, stage, STAGES, torch.device("cuda"), group=mesh["pp"].get_group())
schedule = Schedule1F1B(own, MICRO_BATCHES, loss_fn=next_token_loss)
tokens = torch.randint(VOCABULARY, (batch, SEQUENCE), device="cuda")
train(by_mesh(model), lambda: schedule.step(*[tokens] * (stage == 0), target=tokens if stage == STAGES - 1 else None))
