"""Max and min: from the values alone where that is exact, and otherwise from keys.

`torch.maximum` picks either of two zeros, and makes a NaN of its own. So a chunk in which that
could show is done again by keys, as every chunk is whose winners are wanted.
"""

import functools

import torch
from torch import Tensor

from poolgpu._engines.tensor import winners
from poolgpu._engines.tensor.extremes import stacked
from poolgpu._engines.tensor.native import kernels
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import keep, new_results, part, within
from poolgpu._engines.tensor.traversal.chunks import Chunk
from poolgpu._engines.tensor.traversal.folds import Fold, State, extreme_fold, written
from poolgpu._engines.tensor.traversal.patches import Patch
from poolgpu._engines.tensor.traversal.sweep import Sweep, sweep_for
from poolgpu._engines.tensor.winners.keys import empty_key, keys_of, nan_key, priorities, values_of
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.order import MAX, OrderStatistic, winner_dtype
from poolgpu._ops.tensors import bits, bits_dtype
from poolgpu._platform.devices import trusts

_COMPARED = (torch.float32, torch.float64)
"""The dtypes whose values are compared as they are. Others are quicker as keys."""
_MOST_GATHERED = 64
"""Up to so many taps, listed windows are quickest gathered whole."""


def extreme(
    op: OrderStatistic, x: Tensor, mask: Tensor | None, starts: Tensor | None
) -> list[Tensor]:
    window, results = op.window, new_results(op, x)
    is_gathered = x.is_floating_point() and window.cells <= _MOST_GATHERED
    if starts is not None and is_gathered and trusts("max_pool2d, channels_last indices", x.device):
        stacked.pool_listed(op, x, starts, results)
        return results
    packing = _packing(window, x.element_size())
    by_keys = sweep_for(window, x, packing.itemsize if packing else 16)
    sweep, attempt = stacked.sweep_of(op, x), stacked.pool
    if sweep is None and _values_may_do(op, x, mask):
        sweep = _after_rows(op, x, mask) or sweep_for(window, x, x.element_size())
        attempt = _by_values
    for chunk in (sweep or by_keys).chunks(x):
        if sweep and attempt(op, sweep.listed(starts, chunk.planes), chunk, x, mask, *results):
            continue
        for each in by_keys.cut(*chunk):
            _by_keys(op, by_keys.listed(starts, each.planes), each, x, mask, *results)
    return results


def _after_rows(op: OrderStatistic, x: Tensor, mask: Tensor | None) -> Sweep | None:
    """The sweep over the other axes, if torch's kernel for rows should first take the last.

    With a stride, it is twice as quick as `torch.maximum`.
    """
    window = op.window
    *others, last = window.axes
    if (
        op.reducer is not MAX
        or not trusts("max_pool1d", x.device)
        or x.dtype not in _COMPARED
        or not 1 < last.stride <= last.kernel <= 2 * last.stride <= 8
        or last.out >= last.size
        or mask is not None
        or not x.is_contiguous()
        or kernels.kernels_for(window._replace(axes=(last,)), (1,)) is None
    ):
        return None
    pooled = window._replace(axes=(*others, Axis(last.out, last.out, 1)))
    sweep = sweep_for(pooled, x, x.element_size())
    return sweep if sweep.tiling.outs[-1] == last.out else None


def _values_may_do(op: OrderStatistic, x: Tensor, mask: Tensor | None) -> bool:
    if op.keeps_winners or (x.is_floating_point() and not strategy_of(x).reads_values):
        return False
    # An empty window's norm is 0, which is not the identity of a least absolute value.
    return not (op.reducer.is_absolute and (mask is not None or op.window.may_be_empty()))


def _by_values(
    op: OrderStatistic, sweep: Sweep, chunk: Chunk, x: Tensor, mask: Tensor | None, *results: Tensor
) -> bool:
    """Writes a chunk's values, and returns whether they are exact."""
    reducer, is_compared = op.reducer, x.dtype in _COMPARED
    has_negative_zero, are_keys_exact = False, True
    worst = torch.inf if reducer.prefers_least else -torch.inf
    identity = worst if is_compared else empty_key(reducer, x.dtype)
    fold = extreme_fold(identity, is_least=is_compared and reducer.prefers_least)

    def load(patch: Patch) -> State:
        nonlocal has_negative_zero, are_keys_exact
        last = op.window.axes[-1]
        if sweep.window.axes[-1].size == last.size:
            cells = patch.cells(x, op.window.padding_value)
        else:  # The sweep is `_after_rows`.
            rows = part(x, *patch.planes, *patch.real[:-1], range(last.size))
            cells = kernels.row_maxima(rows, last) if rows.numel() else patch.of(rows)
        if not is_compared:
            cells, _, is_exact = keys_of(cells, reducer)
            are_keys_exact &= is_exact
        elif reducer.is_absolute:
            cells = cells.abs()
        elif cells.numel():
            words = bits(cells)
            has_negative_zero |= int(words.amin()) == torch.iinfo(words.dtype).min
        return (patch.padded(keep(cells, patch.kept(mask), identity), identity, cells.dtype),)

    target = chunk.of(results[0])
    (values,) = sweep.reduce(chunk, load, fold, target if is_compared else None)
    target.copy_(values if is_compared else values_of(values, reducer, x.dtype))
    if not is_compared:
        return are_keys_exact
    return bool(target.abs().amin() > 0 if has_negative_zero else not target.amax().isnan())


@functools.lru_cache(maxsize=512)
def _packing(window: Window, key_bytes: int) -> torch.dtype | None:
    """The integer that holds a key in its upper half and a priority in its lower, if any does."""
    top = priorities(window.trimmed(), tuple(map(range, window.outs))).top
    for dtype in torch.int32, torch.int64:
        if 2 * key_bytes <= dtype.itemsize and top + 1 < 1 << 4 * dtype.itemsize:
            return dtype
    return None


def _better(a: State, b: State, out: State | None) -> State:
    """Combines states of a key and a priority that are too wide to share one integer."""
    keys = torch.maximum(a[0], b[0])
    first, second = (keep(state[1], state[0] == keys) for state in (a, b))
    return written((keys, torch.maximum(first, second)), out)


def _best(state: State, dim: int) -> State:
    keys = state[0].amax(dim)
    return keys, keep(state[1], state[0] == keys.unsqueeze(dim)).amax(dim)


def _by_keys(
    op: OrderStatistic, sweep: Sweep, chunk: Chunk, x: Tensor, mask: Tensor | None, *results: Tensor
) -> None:
    """Writes a chunk's values, and its winners if they are wanted."""
    reducer, window, packing = op.reducer, sweep.window, _packing(op.window, x.element_size())
    order, key_dtype = priorities(window, chunk.outs), bits_dtype(x.dtype)
    lowest, shift = torch.iinfo(key_dtype).min, 4 * packing.itemsize if packing else 63
    priority_bits, has_nan, is_exact = (1 << shift) - 1, False, True

    def load(patch: Patch) -> State:
        nonlocal has_nan, is_exact
        keys, is_nan, exact = keys_of(patch.cells(x, op.window.padding_value), reducer)
        is_exact &= exact
        kept = patch.kept(mask)
        keys = patch.padded(keep(keys, kept, lowest), lowest, packing or key_dtype)
        low = order.of_cells(patch.ranges, patch.real, packing or torch.int64, x.device)
        low = low if kept is None else patch.padded(kept, 0, low.dtype) * low
        if packing:
            low = keys.bitwise_left_shift_(shift).bitwise_or_(low)
        else:
            low = torch.empty_like(keys, dtype=torch.int64).copy_(low)
        if is_nan is not None:  # The last NaN wins, so their priorities are inverted.
            has_nan, is_nan = True, is_nan if kept is None else is_nan & kept
            within(low, patch.ranges, patch.real).bitwise_xor_(is_nan * priority_bits)
        return (keys,) if packing else (keys, low)

    fold = extreme_fold(lowest << shift) if packing else Fold(_better, _best, (lowest, 0), True)
    state = sweep.reduce(chunk, load, fold)
    keys, low = state[0] >> shift if packing else state[0], state[-1]
    found = None
    if mask is not None or window.may_be_empty():
        found = low & priority_bits != 0
    if has_nan:
        low = low ^ (keys == nan_key(x.dtype)) * priority_bits

    if op.keeps_winners or not is_exact:
        dtype = winner_dtype(op.window)
        target = chunk.of(results[1]) if op.keeps_winners else None
        firsts = order.of_first_taps(sweep.starts, dtype, x.device)
        taps = torch.sub(firsts, low.to(dtype), out=target)
        if found is not None:
            taps.masked_fill_(~found, winners.none_of(dtype))
    if is_exact:
        cells = values_of(keys.to(key_dtype), reducer, x.dtype)
    else:
        cells = winners.cells_at(x, taps, sweep, chunk, op.window.padding_value)
        cells = cells.abs() if reducer.is_absolute else cells
    chunk.of(results[0]).copy_(keep(cells, found, reducer.empty(x.dtype)))
