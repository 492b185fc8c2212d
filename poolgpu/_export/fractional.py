"""Where fractional windows start."""

import torch
from torch import Tensor

from poolgpu._export.windows import counted, number
from poolgpu._ops.fractional import offsets
from poolgpu._ops.geometry.window import Axis
from poolgpu._platform.recorders import beside, for_float64


def scaled(size: Tensor, ratio: float) -> Tensor:
    """`floor(size * ratio)`, where the product is a float64."""
    # ONNX Runtime would drop a factor that is 1 in float32, so `ratio` is halved.
    twice = (2 * for_float64(size)).double()
    return beside((twice * number(ratio / 2, twice)).long(), size)


def of_planes(samples: Tensor, x: Tensor, rank: int) -> Tensor:
    """The `_random_samples` for the planes of `x`, as (*planes, axes)."""
    drawn = (samples[: x.size(0)] if x.dim() == rank + 2 else samples[0]).detach()
    # In a half type, the positions along a long axis would be rounded.
    return drawn if drawn.dtype == torch.float64 else drawn.float()


def starts(sample: Tensor, axis: Axis) -> Tensor:
    """Where each plane's windows start on `axis`, from its `sample` of shape (*planes, 1)."""
    last, gaps = counted(axis.size - axis.kernel, sample), counted(axis.out - 1, sample)
    counts = torch.arange(axis.out, device=sample.device)
    step = last.to(sample.dtype) / gaps.clamp(min=1).to(sample.dtype)
    found = offsets(sample, counts.to(sample.dtype), step).clamp(min=0)
    return torch.where((counts < gaps) & (found < last), found, last)
