"""Blur pooling. It is no convolution, which autocast and TF32 would compute in fewer digits."""

import torch
from torch import Tensor

from poolgpu._export.sums import narrowed, widened
from poolgpu._export.windows import Windows, along, counted, number, padded, taps
from poolgpu._platform.recorders import beside, constant, for_float64, is_fixed


def _weights(kernel: int, like: Tensor) -> Tensor:
    """A row of Pascal's triangle that adds up to 1. None is 0, which would make NaN of infinity."""
    least = 1e-300 if like.dtype == torch.float64 else 1.5e-45
    if is_fixed(kernel) and kernel <= 900:  # Much later, the first weight would underflow here.
        weights = [0.5 ** (kernel - 1)]
        for i in range(1, kernel):
            weights.append(weights[-1] * (kernel - i) / i)
        return constant([max(weight, least) for weight in weights], like)
    tap = for_float64(torch.arange(kernel, device=like.device).clamp(min=1))
    ratios = (counted(kernel, tap) - tap).clamp(min=1).double() / tap.double()
    return beside(ratios.log().cumsum(0).softmax(0).to(like.dtype), like) + number(least, like)


def blurred(x: Tensor, w: Windows) -> Tensor:
    u, rank = widened(x), len(w.axes)
    zero = number(0, u)
    u = padded(u, w, zero, None)
    for i in range(rank - 1, -1, -1):
        dim = u.dim() - rank + i
        u = (taps(u, w, i, dim, zero) * along(_weights(w.axes[i].kernel, u), rank - i)).sum(dim)
    return narrowed(u, x)
