"""The two steps of unpooling."""

import torch
from torch import Tensor

from poolgpu._core.tensors import bits
from poolgpu._core.unpooling import Gather, Invert
from poolgpu._torch.tensors import keep, new_results


def invert(op: Invert, index: Tensor) -> list[Tensor]:
    (size,) = op.sizes
    # Entries that name nothing go to a spare cell after each plane.
    cells = torch.where((index >= 0) & (index < size), index.long(), size)
    places = torch.arange(index.shape[-1], dtype=torch.int32, device=index.device)
    last = places.new_full((*index.shape[:-1], size + 1), -1)
    last.scatter_reduce_(-1, cells, places.expand(index.shape), "amax")
    return [new_results(op, index)[0].copy_(last[..., :size])]


def gather(op: Gather, x: Tensor, index: Tensor) -> list[Tensor]:
    index = index.to(x.device, torch.int64)
    cells = keep(bits(x).gather(-1, index.clamp(min=0)), index >= 0)
    return [new_results(op, x)[0].copy_(cells.view(x.dtype))]
