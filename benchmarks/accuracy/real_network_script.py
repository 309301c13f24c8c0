"""A small DDP or FSDP training loop that prints its median step time. `real_network.py` runs it."""

import argparse
import statistics
import time

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("kind", choices=["ddp", "fsdp"])
kind = parser.parse_args().kind
dist.init_process_group("gloo")
model = torch.nn.Sequential(*(torch.nn.Linear(700, 700) for _ in range(6)))
if kind == "ddp":
    model = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=2)
else:
    mesh = dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),))
    for module in [*model, model]:
        fully_shard(module, mesh=mesh)
optimiser, times = torch.optim.SGD(model.parameters(), lr=0.001), []
for _ in range(7):
    started = time.perf_counter()
    optimiser.zero_grad()
    model(torch.randn(256, 700)).square().mean().backward()
    optimiser.step()
    times.append(time.perf_counter() - started)
print(statistics.median(times[2:]))
dist.destroy_process_group()
