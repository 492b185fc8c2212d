"""Trains with DistributedDataParallel. poolgpu needs no set-up for it.

    torchrun --nproc-per-node 2 examples/distributed.py

Each process takes its adapter from `LOCAL_RANK`, which torchrun sets. The tensors stay on the CPU,
so the gradients travel over gloo.
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import poolgpu

BATCH = 24
"""The images in one step, over all processes."""


def network() -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(8, 8, 3, padding=1),
        nn.SiLU(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32, 2),
    )
    return poolgpu.convert(model)


def batch(step: int) -> tuple[Tensor, Tensor]:
    """Noise whose top or bottom half is brighter, and which one. All processes draw the same."""
    generator = torch.Generator().manual_seed(step)
    labels = torch.randint(2, (BATCH,), generator=generator)
    bright = torch.arange(32)[:, None] // 16 == labels.view(-1, 1, 1, 1)
    return torch.randn(BATCH, 1, 32, 32, generator=generator) + bright, labels


def train(model: nn.Module, rank: int = 0, processes: int = 1, steps: int = 20) -> list[float]:
    """Trains `model` on this process's share of each batch, and returns that share's losses."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for step in range(steps):
        images, labels = (tensor[rank::processes] for tensor in batch(step))
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def train_in_group(init_method: str = "env://") -> nn.Module:
    """Joins the other processes, and returns the model that they trained together."""
    dist.init_process_group("gloo", init_method=init_method)
    try:
        model, rank = network(), dist.get_rank()
        losses = train(DistributedDataParallel(model), rank, dist.get_world_size())
        print(f"rank {rank}: loss {losses[0]:.4f} -> {losses[-1]:.4f}")
        dist.barrier()
        return model
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    train_in_group()
