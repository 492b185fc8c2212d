"""The median: a chunk's windows are copied out, a row for each tap, and their keys are sorted."""

import torch
from torch import Tensor

from poolgpu._core.order import OrderStatistic, winner_dtype
from poolgpu._core.window import ceil_div
from poolgpu._torch import winners
from poolgpu._torch.keys import keys_of, nan_key, priorities, values_of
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
        return padded.flatten(0, -dims - 1)

    order = priorities(sweep.window, outs)
    has_gaps = kept is not None or not sweep.is_dense(region)
    if has_gaps or op.keeps_winners or not is_exact:
        dtype = torch.int32 if order.top < 2**31 else torch.int64
        cells = order.of_cells(region, kept, dtype, x.device)
        ranks = by_tap(cells.expand(*[1] * (x.dim() - cells.dim()), *cells.shape), 0)
    # Cells that do not count sort last.
    taps = by_tap(region.padded(keep(keys, kept, highest), highest, keys.dtype), highest)
    ordered = _sorted(taps.reshape(len(taps), -1))[: len(taps)].view(len(taps), *shape)
    found = None
    if has_gaps:
        counts = ranks.clamp(max=1).sum(0, keepdim=True, dtype=ranks.dtype).long()
        found, last = counts[0] > 0, (counts - 1).clamp_(min=0).expand(1, *shape)
        middle, greatest = ordered.gather(0, last >> 1)[0], ordered.gather(0, last)[0]
    else:
        middle, greatest = ordered[(len(taps) - 1) // 2], ordered[-1]
    if is_nan is not None:
        middle = torch.where(greatest == nan_key(x.dtype), greatest, middle)

    if op.keeps_winners or not is_exact:
        dtype = winner_dtype(op.window)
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


def _sorted(keys: Tensor) -> Tensor:
    """Each column in ascending order. More rows may follow."""
    count, columns = keys.shape
    if not keys.is_cpu or columns <= _FEW_WINDOWS:
        return keys.sort(0).values
    # A bitonic network, whose every stage is a `minimum` and a `maximum` of half the rows.
    rows, spare = keys.new_empty(2, 1 << (count - 1).bit_length(), columns)
    rows[:count] = keys
    rows[count:] = spare[count:] = torch.iinfo(keys.dtype).max
    for level in range(1, len(rows).bit_length()):
        for half in [1 << each for each in reversed(range(level))]:
            used = ceil_div(count, 2 * half) * 2 * half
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
