"""Sums and other plain reductions of windows, the transpose of a sum, and divisors."""

import torch
from torch import Tensor

from poolgpu._core import padding
from poolgpu._core.divisor import Divisor, divisors
from poolgpu._core.reducer import Reducer
from poolgpu._core.sums import SUM, Reduce
from poolgpu._core.tensors import working_dtype
from poolgpu._core.window import Window
from poolgpu._torch.native import kernel_for
from poolgpu._torch.sweep import Fold, sweep
from poolgpu._torch.tensors import kept_cells


def reduce(op: Reduce, x: Tensor, mask: Tensor | None) -> Tensor:
    window, plain, dtype = op.window, op.window.over_padded(), working_dtype(x.dtype)
    kept = kept_cells(mask, window, x.device)
    if op.transposed:
        shares = divide(x.to(dtype), op.divisor, plain, kept)
        return unpad(_masked(combine(shares, plain, transposed=True), kept, 0), window)
    cells = padding.pad(x, window, window.padding_value).to(dtype)
    totals = combine(_masked(cells, kept, op.reducer.empty(dtype)), plain, op.reducer)
    return divide(totals, op.divisor, plain, kept)


def combine(x: Tensor, window: Window, reducer: Reducer = SUM, transposed: bool = False) -> Tensor:
    """Reduces each window or, if `transposed`, the windows that hold each cell."""
    if reducer is SUM and (kernel := kernel_for(x, window)):
        return kernel.transposed_sum(x) if transposed else kernel.sum(x)
    fold = reducer.fold
    assert fold, f"the reducer {reducer.name} needs a fold"
    return sweep((x,), Fold(lambda x: (fold(x),), (reducer.empty(x.dtype),)), window, transposed)[0]


def unpad(padded: Tensor, window: Window) -> Tensor:
    return padding.fold(padded, window, lambda terms: terms.sum(0))


def counts(divisor: Divisor, window: Window, kept: Tensor | None, like: Tensor) -> Tensor:
    """Each window's divisor in `like`'s dtype. It broadcasts to the output."""
    if divisor == "real" and kept is not None:
        return combine(kept.to(like.dtype), window)
    return divisors(window, divisor, like.dtype, like.device)


def divide(x: Tensor, divisor: Divisor, window: Window, kept: Tensor | None) -> Tensor:
    """An output-shaped `x` over each window's divisor; 0 where there is nothing to divide by."""
    if divisor == 1:
        return x
    by = counts(divisor, window, kept, x)
    if x.is_floating_point():
        return (x / by).masked_fill_(by == 0, 0)
    return x.div(by.masked_fill(by == 0, 1), rounding_mode="trunc")


def _masked(x: Tensor, kept: Tensor | None, identity: float) -> Tensor:
    return x if kept is None else torch.where(kept, x, identity)
