"""Sums and other plain reductions of windows, the transpose of a sum, and divisors."""

import functools

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.tensors import (
    cached_table,
    is_in_order,
    keep,
    new_results,
    part,
    within,
)
from poolgpu._engines.tensor.traversal.chunks import Chunk
from poolgpu._engines.tensor.traversal.folds import SUMS, Fold, State, plain_fold
from poolgpu._engines.tensor.traversal.patches import Patch, spread_mask
from poolgpu._engines.tensor.traversal.sweep import sweep_for
from poolgpu._ops.divisor import Divisor, divisors
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.reducer import Reducer
from poolgpu._ops.sums import Reduce
from poolgpu._ops.tensors import working_dtype


def reduce(op: Reduce, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    window, dtype = op.window, working_dtype(op.dtypes(x.dtype)[0])
    is_copied = mask is not None or dtype != x.dtype or not is_in_order(x, window)
    # Where windows tile cells that need no copy, the first pass at least halves them.
    cell_bytes = dtype.itemsize // 2 if _tiles(window) and not is_copied else dtype.itemsize
    sweep = sweep_for(window, x, cell_bytes, op.transposed)
    fold = _fold_of(op.reducer, dtype)
    (identity,), (result,) = fold.identity, new_results(op, x)

    def load_cells(patch: Patch) -> State:
        cells = keep(patch.cells(x, window.padding_value), patch.kept(mask), identity)
        return (patch.padded(cells, identity, dtype),)

    def load_windows(patch: Patch) -> State:
        shares = patch.of(x)
        if op.divisor != 1 and shares.numel():
            shares = scratch.converted(shares, dtype)
            by = divisor_of(op.divisor, window, mask, Chunk(patch.planes, patch.real), shares)
            shares = _divide(shares, by, scratch.out(shares))
        return (patch.padded(shares, identity, dtype),)

    for chunk in sweep.chunks(x):
        target = chunk.of(result)
        (totals,) = sweep.reduce(chunk, load_windows if op.transposed else load_cells, fold, target)
        if op.transposed:
            target.copy_(keep(totals, Patch(window, *chunk, chunk.outs).kept(mask)))
        elif op.divisor == 1:
            target.copy_(totals)
        else:
            _divide(totals, divisor_of(op.divisor, window, mask, chunk, totals), target)
    return [result]


def _tiles(window: Window) -> bool:
    axes = window.trimmed().axes
    return axes[0].stride > 1 and all(
        a.begin == 0 and a.kernel == a.stride and a.out * a.stride <= a.size for a in axes
    )


@functools.cache
def _fold_of(reducer: Reducer, dtype: torch.dtype) -> Fold:
    assert reducer.combine and reducer.fold, f"the reducer {reducer.name} has no tensor ops"
    return plain_fold(reducer.combine, reducer.fold, reducer.empty(dtype))


def _divide(x: Tensor, by: Tensor, out: Tensor | None) -> Tensor:
    if x.is_floating_point():
        return torch.div(x, by, out=out)
    # A processor traps on the least int64 over -1, which ends the process.
    return torch.div(x, by.abs(), rounding_mode="trunc", out=out).mul_(by.sign())


def divisor_of(
    divisor: Divisor, window: Window, mask: Tensor | None, chunk: Chunk, sums: Tensor
) -> Tensor:
    """The divisors of a chunk's `sums`, to which they broadcast. An empty window's is 1."""
    if divisor == "real" and mask is not None:
        return count(window, mask, chunk, sums.dtype, sums.device).clamp_(min=1)
    return _divisors(window, divisor, sums.dtype, sums.device, chunk.outs)


_divisors = cached_table(divisors)


def count(
    window: Window, mask: Tensor | None, chunk: Chunk, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """How many real cells `mask` keeps in a chunk's windows, to which the counts broadcast.

    Without a mask, they may be a cached table.
    """
    planes, outs = chunk
    if mask is None and not window.may_be_empty():
        return _divisors(window, "real", dtype, device, outs)
    mask = torch.ones((), dtype=torch.bool, device=device) if mask is None else mask
    ones = [range(1)] * len(outs)
    like = part(spread_mask(mask.to(device), window, len(planes)), *planes, *ones)
    counts = scratch.as_result(like, window, [len(each) for each in outs], dtype)
    sweep = sweep_for(window, like, dtype.itemsize)

    def load(patch: Patch) -> State:
        kept = patch.kept(mask)
        assert kept is not None
        return (patch.padded(kept, 0, dtype),)

    for tile in sweep.tiles(outs):
        (found,) = sweep.reduce(Chunk(planes, tile), load, SUMS[1])
        within(counts, outs, tile).copy_(found)
    return counts
