"""A mixture of 64 experts with 35 B parameters: one expert of each layer on each of 64 ranks, and FSDP over copies."""

import torch
import torch.distributed as dist
from shared import IN_16_BITS, Block, by_mesh, next_token_loss, start, train, two_layers
from torch import nn
from torch.distributed._functional_collectives import all_to_all_single_autograd as all_to_all
from torch.distributed.fsdp import fully_shard

HIDDEN, WIDTH, LAYERS, SEQUENCE, VOCABULARY, EXPERTS, CHOSEN = 4096, 8192, 8, 4096, 51_200, 64, 4


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.expert = nn.Linear(HIDDEN, EXPERTS, bias=False), two_layers(HIDDEN, WIDTH)

    def forward(self, x):
        """Send each token to the experts that it chooses. No token is dropped, so the ranks first swap counts."""
        tokens, group = x.flatten(0, 1), mesh["ep"].get_group()
        weights, chosen = self.router(tokens).softmax(-1).topk(CHOSEN)
        order = chosen.flatten().argsort()
        sent = torch.bincount(chosen.flatten(), minlength=EXPERTS)
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent, group=group)
        sent, received = sent.tolist(), received.tolist()
        results = self.expert(all_to_all(tokens[order // CHOSEN], received, sent, group))
        results = all_to_all(results, sent, received, group) * weights.flatten()[order, None]
        return torch.zeros_like(tokens).index_add(0, order // CHOSEN, results).view_as(x)


batch, ranks = start(2), dist.get_world_size()
mesh = dist.device_mesh.init_device_mesh("cuda", (ranks // EXPERTS, EXPERTS), mesh_dim_names=("dp", "ep"))
everyone = dist.device_mesh.init_device_mesh("cuda", (ranks,))
with torch.device("meta"):
    blocks = [Block(HIDDEN, Mixture()) for _ in range(LAYERS)]
    model = nn.Sequential(nn.Embedding(VOCABULARY, HIDDEN), *blocks, nn.Linear(HIDDEN, VOCABULARY, bias=False))
for block in blocks:
    fully_shard(block.feed_forward.expert, mesh=mesh["dp"], mp_policy=IN_16_BITS)
    fully_shard(block, mesh=everyone, mp_policy=IN_16_BITS)
fully_shard(model, mesh=everyone, mp_policy=IN_16_BITS).to_empty(device="cuda")
tokens = torch.randint(VOCABULARY, (batch, SEQUENCE), device="cuda")
train(by_mesh(model), lambda: next_token_loss(model(tokens), tokens).backward())
