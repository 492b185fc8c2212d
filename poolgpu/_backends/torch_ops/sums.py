"""Sums over windows, their transpose, and their divisors."""

import math

import torch
from torch import Tensor

from poolgpu._backends.torch_ops import padding
from poolgpu._backends.torch_ops.native import kernel_for
from poolgpu._backends.torch_ops.runs import cells_of_windows, window_starts
from poolgpu._backends.torch_ops.sweep import Reducer, sweep
from poolgpu._backends.torch_ops.tensors import working_dtype
from poolgpu._reducers import Divisor
from poolgpu._window import Window

_SUM = Reducer(lambda x: (x.sum(-1),), (0,))


def add_up(x: Tensor, window: Window, transposed: bool = False) -> Tensor:
    """Each window's sum or, if `transposed`, the sum over each cell's windows."""
    kernel = kernel_for(x, window)
    if kernel is None:
        return sweep((x,), _SUM, window, transposed)[0]
    return kernel.spread(x) if transposed else kernel.total(x)


def counts(divisor: Divisor, window: Window, kept: Tensor | None, like: Tensor) -> Tensor:
    """Each window's divisor in `like`'s dtype. It broadcasts to the output."""
    if not isinstance(divisor, str):
        return like.new_full((), divisor)
    if divisor == "real" and kept is not None:
        return add_up(kept.to(like.dtype), window)
    if divisor == "real" or window.placement != "sliding":
        lengths = [runs.length for runs in cells_of_windows(window, None, like.device)]
    else:
        firsts = window_starts(window, None, like.device)
        lengths = [
            (-((first - axis.size - axis.end) // axis.dilation)).clamp(0, axis.kernel)
            for axis, first in zip(window.axes, firsts, strict=True)
        ]
    lengths = [length.to(like.dtype) for length in lengths]
    if divisor == "overhang":
        lengths = [n / axis.kernel for n, axis in zip(lengths, window.axes, strict=True)]
    return math.prod(lengths[1:], start=lengths[0])


def divide(x: Tensor, divisor: Divisor, window: Window, kept: Tensor | None) -> Tensor:
    """An output-shaped `x` over each window's divisor; 0 where there is nothing to divide by."""
    if divisor == 1:
        return x
    by = counts(divisor, window, kept, x)
    if x.is_floating_point():
        return (x / by).masked_fill_(by == 0, 0)
    return x.div(by.masked_fill(by == 0, 1), rounding_mode="trunc")


def drop(x: Tensor, kept: Tensor | None) -> Tensor:
    return x if kept is None else torch.where(kept, x, 0)


def total(x: Tensor, window: Window, divisor: Divisor, mask: Tensor | None) -> Tensor:
    kept, plain = padding.kept_cells(mask, window), padding.plain(window)
    cells = padding.pad(x, window, window.padding_value).to(working_dtype(x.dtype))
    return divide(add_up(drop(cells, kept), plain), divisor, plain, kept)


def spread(y: Tensor, window: Window, divisor: Divisor, mask: Tensor | None) -> Tensor:
    kept, plain = padding.kept_cells(mask, window), padding.plain(window)
    shares = divide(y.to(working_dtype(y.dtype)), divisor, plain, kept)
    return padding.fold(drop(add_up(shares, plain, transposed=True), kept), window)
