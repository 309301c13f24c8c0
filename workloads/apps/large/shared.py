"""What the applications of real size share. Each is an ordinary script for GPUs and NCCL, and trains on random data."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy

STEPS = 4  # netsim leaves the first two out
IN_16_BITS = MixedPrecisionPolicy(param_dtype=torch.bfloat16)


def start(usual_batch):
    """Join the job, and return the batch size of one replica, which is the script's first argument."""
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    return int(sys.argv[1]) if sys.argv[1:] else usual_batch


def train(parameters, step):
    optimiser = torch.optim.AdamW(parameters, fused=True)
    for _ in range(STEPS):
        step()
        optimiser.step()
        optimiser.zero_grad()
    dist.destroy_process_group()


def by_mesh(model):
    """Group a model's weights for a fused optimiser, which takes those of one mesh at a time."""
    meshes = dict.fromkeys(each.device_mesh for each in model.parameters())
    return [{"params": [each for each in model.parameters() if each.device_mesh == mesh]} for mesh in meshes]


def two_layers(hidden, width):
    return nn.Sequential(nn.Linear(hidden, width, bias=False), nn.GELU(), nn.Linear(width, hidden, bias=False))


class Block(nn.Module):
    """A transformer layer, with heads of 128 values."""

    def __init__(self, hidden, feed_forward):
        super().__init__()
        self.norm1, self.norm2, self.feed_forward = nn.RMSNorm(hidden), nn.RMSNorm(hidden), feed_forward
        self.qkv, self.out = nn.Linear(hidden, 3 * hidden, bias=False), nn.Linear(hidden, hidden, bias=False)

    def forward(self, x):
        query, key, value = self.qkv(self.norm1(x)).unflatten(-1, (-1, 3, 128)).permute(3, 0, 2, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(self.norm2(x))


def next_token_loss(logits, tokens):
    return nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
