"""Sums and other plain reductions of windows, the transpose of a sum, and divisors."""

import functools

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.tensors import (
    Ranges,
    is_in_order,
    keep,
    new_results,
    part,
    remembered,
    store,
    within,
)
from poolgpu._engines.tensor.traversal.folds import Fold, State, plain_fold
from poolgpu._engines.tensor.traversal.regions import Region, spread_mask
from poolgpu._engines.tensor.traversal.sweep import sweep_for
from poolgpu._ops.divisor import Divisor, divisors
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.reducer import Reducer
from poolgpu._ops.sums import SUM, Reduce
from poolgpu._ops.tensors import working_dtype


def reduce(op: Reduce, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    window, dtype = op.window, working_dtype(op.dtypes(x.dtype)[0])
    is_copied = mask is not None or dtype != x.dtype or not is_in_order(x, window)
    sweep = sweep_for(
        window, x, dtype.itemsize if is_copied else _share(window, dtype), op.transposed
    )
    fold = fold_of(op.reducer, dtype)
    (identity,), (result,) = fold.identity, new_results(op, x)

    def load_cells(region: Region) -> State:
        cells = keep(region.cells(x, window.padding_value), region.kept(mask), identity)
        return (region.padded(cells, identity, dtype),)

    def load_windows(region: Region) -> State:
        shares = region.of(x)
        if op.divisor != 1 and shares.numel():
            by = divisor_of(op.divisor, window, mask, region.planes, region.real, dtype, x.device)
            shares = scratch.converted(shares, dtype)
            shares = divide(shares, by, scratch.out(shares))
        return (region.padded(shares, identity, dtype),)

    for planes, outs in sweep.chunks(x):
        target = part(result, *planes, *outs)
        load = load_windows if op.transposed else load_cells
        (totals,) = sweep.reduce(planes, outs, load, fold, target)
        if op.transposed:
            store(target, keep(totals, Region(window, planes, outs, outs).kept(mask)))
        elif op.divisor == 1:
            store(target, totals)
        else:
            by = divisor_of(op.divisor, window, mask, planes, outs, dtype, x.device)
            divide(totals, by, target)
    return [result]


def _share(window: Window, dtype: torch.dtype) -> int:
    """The bytes for each cell that a sum's tensors take, if the cells are read where they lie."""
    first, *_ = axes = window.trimmed().axes
    tiles = all(a.begin == 0 and a.kernel == a.stride and a.out * a.stride <= a.size for a in axes)
    return dtype.itemsize // 2 if tiles and first.stride > 1 else dtype.itemsize


@functools.cache
def fold_of(reducer: Reducer, dtype: torch.dtype) -> Fold:
    assert reducer.combine and reducer.fold, f"the reducer {reducer.name} has no tensor ops"
    return plain_fold(reducer.combine, reducer.fold, reducer.empty(dtype))


def divide(x: Tensor, by: Tensor, out: Tensor | None = None) -> Tensor:
    if x.is_floating_point():
        return torch.div(x, by, out=out)
    # A processor traps on the least int64 over -1, which ends the process.
    return torch.div(x, by.abs(), rounding_mode="trunc", out=out).mul_(by.sign())


def divisor_of(
    divisor: Divisor,
    window: Window,
    mask: Tensor | None,
    planes: Ranges,
    outs: Ranges,
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    """The divisors of some windows, to which they broadcast. An empty window's is 1."""
    if divisor == "real" and mask is not None:
        return count(window, mask, planes, outs, dtype, device).clamp_(min=1)
    return _divisors(window, divisor, dtype, device, outs)


_divisors = remembered(divisors)


def cells_in(
    window: Window,
    mask: Tensor | None,
    planes: Ranges,
    outs: Ranges,
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    """As `count`, but from the windows' bounds where that is enough. It must only be read."""
    if mask is None and not window.may_be_empty():
        return _divisors(window, "real", dtype, device, outs)
    return count(window, mask, planes, outs, dtype, device)


def count(
    window: Window,
    mask: Tensor | None,
    planes: Ranges,
    outs: Ranges,
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    """How many real cells `mask` keeps in some windows, to which the counts broadcast."""
    mask = torch.ones((), dtype=torch.bool, device=device) if mask is None else mask
    ones = [range(1)] * len(outs)
    like = part(spread_mask(mask.to(device), window, len(planes)), *planes, *ones)
    counts = scratch.as_result(like, window, [len(each) for each in outs], dtype)
    sweep = sweep_for(window, like, dtype.itemsize)

    def load(region: Region) -> State:
        kept = region.kept(mask)
        assert kept is not None
        return (region.padded(kept, 0, dtype),)

    for tile in sweep.tiles(outs):
        (found,) = sweep.reduce(planes, tile, load, fold_of(SUM, dtype))
        within(counts, outs, tile).copy_(found)
    return counts
