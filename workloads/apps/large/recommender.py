"""A DLRM with 512 tables of a million rows, dealt over the ranks, and its dense networks under DDP."""

import itertools

import torch
import torch.distributed as dist
from shared import start, train
from torch import nn
from torch.distributed._functional_collectives import all_to_all_single_autograd as all_to_all

TABLES, ROWS, DIMENSION = 512, 1_000_000, 128


def network(*widths):
    return nn.Sequential(*(part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())))[:-1]


class Dense(nn.Module):
    def __init__(self):
        super().__init__()
        self.bottom = network(13, 512, 256, DIMENSION)
        self.top = network((TABLES + 1) * DIMENSION, 1024, 1024, 512, 256, 1)

    def forward(self, numbers, looked_up):
        return self.top(torch.cat([self.bottom(numbers), looked_up], dim=1))


batch, ranks = start(2048), dist.get_world_size()
tables = nn.ModuleList(nn.Embedding(ROWS, DIMENSION) for _ in range(TABLES // ranks)).cuda()
dense = nn.parallel.DistributedDataParallel(Dense().cuda())
numbers, clicks = torch.randn(batch, 13, device="cuda"), torch.rand(batch, 1, device="cuda")
indices = torch.randint(ROWS, (len(tables), ranks * batch), device="cuda")


def step():
    for_all = torch.stack([table(own) for table, own in zip(tables, indices, strict=True)], dim=1).bfloat16()
    mine = all_to_all(for_all, None, None, dist.group.WORLD).unflatten(0, (ranks, batch)).transpose(0, 1).flatten(1)
    with torch.autocast("cuda", torch.bfloat16):
        loss = nn.functional.binary_cross_entropy_with_logits(dense(numbers, mine), clicks)
    loss.backward()


train([*tables.parameters(), *dense.parameters()], step)
