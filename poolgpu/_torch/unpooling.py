"""The two steps of unpooling."""

import torch
from torch import Tensor

from poolgpu._core.unpooling import Gather, Invert
from poolgpu._torch.tensors import read


def invert(op: Invert, index: Tensor) -> Tensor:
    (size,) = op.sizes
    # Entries that name nothing go to a spare cell after each plane.
    cells = torch.where((index >= 0) & (index < size), index.long(), size)
    places = torch.arange(index.shape[-1], dtype=torch.int32, device=index.device)
    last = places.new_full((*index.shape[:-1], size + 1), -1)
    return last.scatter_reduce_(-1, cells, places.expand(index.shape), "amax")[..., :size]


def gather(op: Gather, x: Tensor, index: Tensor) -> Tensor:
    return read(x, index.to(x.device, torch.int64))
