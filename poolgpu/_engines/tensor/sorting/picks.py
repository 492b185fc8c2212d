"""From a window's number of cells to the ranks that it needs, and from their cells to results."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.strategy import HOST, strategy_of
from poolgpu._engines.tensor.tensors import both, keep, look_up
from poolgpu._engines.tensor.winners import none_of
from poolgpu._engines.tensor.winners.keys import Keys, keys_of
from poolgpu._ops.order import OrderStatistic, winner_dtype
from poolgpu._ops.tensors import bounds, working_dtype
from poolgpu._platform.devices import has_float64

Pick = tuple[Tensor, Tensor | None]
"""One cell of each window, and its tap if that is wanted."""


def sort_keys(x: Tensor, op: OrderStatistic, kept: Tensor | None, *dtypes: torch.dtype) -> Keys:
    """`keys_of`, but a NaN sorts first, and a cell that is not `kept` sorts last and is no NaN.

    If the host may read them, integers are narrowed to the first of `dtypes` that holds them all.
    """
    keys, is_nan, is_exact = keys_of(x, op.reducer)
    dtypes = tuple([each for each in dtypes if each.itemsize < x.itemsize])
    if dtypes and x.numel() and not x.is_floating_point() and strategy_of(x).reads_values:
        low, high = bounds(keys)
        fitting = (each for each in dtypes if max(~low, high) <= torch.iinfo(each).max)
        keys = scratch.converted(keys, next(fitting, keys.dtype))
    if is_nan is not None:
        keys.masked_fill_(is_nan, torch.iinfo(keys.dtype).min)
        is_nan = both(is_nan, kept)
    return Keys(keep(keys, kept, torch.iinfo(keys.dtype).max), is_nan, is_exact)


def ranks_for(
    op: OrderStatistic, count: Tensor, taps: int, has_nan: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    """The int64 ranks to find, in one more dimension, the first, and the weight of a second.

    No `count` is above `taps`.
    """
    bits = 8 * working_dtype(dtype).itemsize
    # A table for every count is quicker, but an accelerator would have to fetch it from the host.
    wants_table = count.numel() > taps and strategy_of(count).has_host_memory
    if has_float64(count.device) and not wants_table:
        ranks, weight = op.rank.among(count.double(), bits)
        ranks, weight = ranks.long(), weight.to(working_dtype(dtype))
    else:
        ranks, weight = op.rank.among(torch.arange(taps + 1, device=HOST).double(), bits)
        index = count.long().contiguous()
        ranks = look_up(ranks.long().to(count.device), index)
        if op.rank.blends:
            weight = look_up(weight.to(working_dtype(dtype)).to(count.device), index)
    if has_nan is not None:
        ranks = ranks * ~has_nan
    if not op.rank.blends:
        return ranks[None], None
    weight = weight if has_nan is None else weight * ~has_nan
    return torch.stack([ranks, ranks + (weight > 0)]), weight


def results_of(
    op: OrderStatistic,
    picks: Sequence[Pick],
    weight: Tensor | None,
    found: Tensor | None,
    is_exact: bool,
) -> list[Tensor]:
    """`found` are the windows that have a cell. If `is_exact`, no cell is NaN or -0."""
    (values, taps), (upper, upper_taps), dtype = picks[0], picks[-1], winner_dtype(op.window)
    if found is not None and strategy_of(found).reads_values and found.all():
        found = None
    if weight is not None:
        values = _blended(values, upper, weight, is_exact)
    results = [keep(values, found, op.reducer.empty(values.dtype))]
    if taps is not None and upper_taps is not None:
        results.append(keep(taps.to(dtype), found, none_of(dtype)))
        if weight is not None:
            results += [keep(upper_taps.to(dtype), weight > 0, none_of(dtype)), weight]
    return results


def _blended(lower: Tensor, upper: Tensor, weight: Tensor, is_exact: bool) -> Tensor:
    low, high = lower.to(weight.dtype), upper.to(weight.dtype)
    gap = high - low
    between = (gap * weight).add_(low)
    if is_exact and strategy_of(gap).reads_values and math.isfinite(gap.sum()):
        return between.to(lower.dtype)
    between = torch.where(gap.isfinite(), between, low * (1 - weight) + high * weight)
    return torch.where((weight == 0) | (low == high), lower, between.to(lower.dtype))
