"""The median: a chunk's windows are copied out, a row for each tap, and their keys are sorted."""

import torch
from torch import Tensor

from poolgpu._core.order import OrderStatistic, winner_dtype
from poolgpu._core.window import ceil_div
from poolgpu._torch import winners
from poolgpu._torch.keys import keys_of, nan_key, priorities, values_of
from poolgpu._torch.sums import count, divisor_of
from poolgpu._torch.sweep import Chunk, Sweep, sweep_for
from poolgpu._torch.tensors import keep, new_results, part

_FEW_WINDOWS = 128
"""A sorting network's ops need longer rows than this to beat `torch.sort`."""


def median(op: OrderStatistic, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    results = new_results(op, x)
    sweep = sweep_for(op.window, x, max(x.element_size(), 4), unfolds=True)
    for chunk in sweep.chunks(x):
        _pool(op, sweep, chunk, x, mask, [part(each, *chunk[0], *chunk[1]) for each in results])
    return results


def _pool(
    op: OrderStatistic,
    sweep: Sweep,
    chunk: Chunk,
    x: Tensor,
    mask: Tensor | None,
    targets: list[Tensor],
) -> None:
    region, outs, shape = sweep.region(*chunk, sweep.terms), chunk[1], targets[0].shape
    keys, is_nan, is_exact = keys_of(region.cells(x, op.window.padding_value), op.reducer)
    kept, highest = region.kept(mask), torch.iinfo(keys.dtype).max

    def by_tap(padded: Tensor, identity: int) -> Tensor:
        dims = padded.dim()
        for each, *ranges in reversed([*zip(sweep.passes, outs, sweep.terms, strict=True)]):
            padded = each.unfolded(padded, identity, *ranges)
        return padded.contiguous().flatten(0, -dims - 1)

    # Cells that do not count sort last.
    taps = by_tap(region.padded(keep(keys, kept, highest), highest, keys.dtype), highest)
    ordered = _sorted(taps.reshape(len(taps), -1))[: len(taps)].view(len(taps), *shape)
    found = None
    if kept is None and region.real == region.ranges and sweep.is_sliding:
        middle, last = ordered[(len(taps) - 1) // 2], None
    else:
        last = divisor_of("real", op.window, mask, *chunk, torch.int32, x.device) - 1
        middle = _row(ordered, last >> 1)
        if mask is not None or op.window.may_be_empty():
            found = count(op.window, mask, *chunk, torch.int32, x.device) > 0
    if is_nan is not None:
        greatest = ordered[-1] if last is None else _row(ordered, last)
        middle = torch.where(greatest == nan_key(x.dtype), greatest, middle)

    if op.keeps_winners or not is_exact:
        order, dtype = priorities(sweep.window, outs), winner_dtype(op.window)
        cells = order.of_cells(
            region, kept, torch.int32 if order.top < 2**31 else torch.int64, x.device
        )
        ranks = by_tap(cells.expand(*[1] * (x.dim() - cells.dim()), *cells.shape), 0)
        first = (torch.eq(taps, middle, out=torch.empty_like(taps)) * ranks).amax(0)
        chosen = order.of_first_taps(outs, None, dtype, x.device) - first.to(dtype)
        if found is not None:
            chosen.masked_fill_(~found, winners.none_of(dtype))
        for target in targets[1:]:
            target.copy_(chosen)
    if is_exact:
        values = values_of(middle, op.reducer, x.dtype)
    else:
        values = winners.cells_at(x, chosen, sweep.window, chunk, None, op.window.padding_value)
    targets[0].copy_(keep(values, found, op.reducer.empty(x.dtype)))


def _row(ordered: Tensor, rank: Tensor) -> Tensor:
    """For each window, its key of that `rank`."""
    return ordered.gather(0, rank.long().expand(1, *ordered.shape[1:]))[0]


def _sorted(keys: Tensor) -> Tensor:
    """Each column in ascending order. More rows may follow."""
    length, columns = keys.shape
    if not keys.is_cpu or columns <= _FEW_WINDOWS:
        return keys.sort(0).values
    # A bitonic network, whose every stage is a `minimum` and a `maximum` of half the rows.
    rows, spare = keys.new_empty(2, 1 << (length - 1).bit_length(), columns)
    rows[:length] = keys
    rows[length:] = spare[length:] = torch.iinfo(keys.dtype).max
    for level in range(1, len(rows).bit_length()):
        for half in [1 << each for each in reversed(range(level))]:
            used = ceil_div(length, 2 * half) * 2 * half
            (a, b), (low, high) = (
                t[:used].view(-1, 2, half, columns).unbind(1) for t in (rows, spare)
            )
            is_first = half == 1 << level - 1
            b = b.flip(1) if is_first and half > 1 else b
            torch.minimum(a, b, out=low)
            torch.maximum(a, b, out=high)
            if is_first and half > 1:
                high.copy_(high.flip(1))
            rows, spare = spare, rows
    return rows
