"""Blur pooling. It is no convolution, which autocast and TF32 would compute in fewer digits."""

import torch
from torch import Tensor

from poolgpu._export.sums import narrowed, widened
from poolgpu._export.windows import Windows, along, counted, number, padded, taps
from poolgpu._ops.geometry.window import MAX_BINOMIAL, binomial_weights
from poolgpu._platform.recorders import beside, constant, for_float64, is_fixed
from poolgpu._platform.torch_private import is_scripting


def _weights(kernel: int, like: Tensor) -> Tensor:
    """`binomial_weights` as a tensor. A script, or a kernel that is not fixed, uses logarithms."""
    if not is_scripting():  # noqa: SIM102
        if is_fixed(kernel) and kernel <= MAX_BINOMIAL:
            weights = binomial_weights(kernel, 8 * like.element_size())
            return constant(weights, like.dtype, like.device)
    least = 1e-300 if like.dtype == torch.float64 else 1.5e-45  # A 0 would make NaN of infinity.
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
