"""A vision transformer of the "huge" size (32 layers of 1,280) under DDP, on images of 224 pixels."""

import torch
from shared import Block, start, train, two_layers
from torch import nn

HIDDEN, LAYERS, PATCH = 1280, 32, 14


class VisionTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, HIDDEN, PATCH, PATCH), nn.Linear(HIDDEN, 1000)
        self.blocks = nn.Sequential(*(Block(HIDDEN, two_layers(HIDDEN, 4 * HIDDEN)) for _ in range(LAYERS)))

    def forward(self, images):
        return self.head(self.blocks(self.patches(images).flatten(2).transpose(1, 2)).mean(1))


batch = start(32)
model = nn.parallel.DistributedDataParallel(VisionTransformer().cuda(), bucket_cap_mb=200)
images, labels = torch.randn(batch, 3, 224, 224, device="cuda"), torch.randint(1000, (batch,), device="cuda")


def step():
    with torch.autocast("cuda", torch.bfloat16):
        loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()


train(model.parameters(), step)
