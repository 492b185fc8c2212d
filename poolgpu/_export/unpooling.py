"""Unpooling. torch's own op lets threads race for a repeated index, and ONNX's leaves it open."""

import torch
from torch import Tensor

from poolgpu._export.order import as_keys, from_keys
from poolgpu._export.windows import number, resized


def unpool(x: Tensor, indices: Tensor, size: int) -> Tensor:
    """A last axis of `size` zeros, with each value at its index. A cell's last writer wins."""
    last = x.dim() - 1
    nobody = torch.zeros(resized(x, size), dtype=torch.int64, device=x.device)
    # Writers count from 1, and writer 0 holds a zero.
    writers = (torch.arange(x.size(last), device=x.device) + 1).expand_as(indices)
    writer = nobody.scatter_reduce(last, indices.long(), writers, "amax")
    zero = as_keys(number(0, x)).expand(resized(x, 1))
    return from_keys(torch.cat([zero, as_keys(x)], last).gather(last, writer), x)
