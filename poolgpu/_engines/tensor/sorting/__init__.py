"""Medians, quantiles and modes. No window is copied out, unless windows hardly overlap.

| file | for | cost of a window of `n` cells |
|---|---|---|
| `network.py` | small windows on a CPU | `n * log(n) ** 2` elementwise ops |
| `whole.py` | whole planes on a CPU | `n` |
| `tiles.py` | all others: sorts the cells that some windows share | a few cells' share of a sort |
| `wavelet.py` | then, along one axis, finds each window's cell among them | `log(n)` |
| `bins.py` | the same for several axes, or a footprint | `sqrt(n)` |
| `modes.py` | the same for a mode | a window sum for each value that a tile repeats |
| `halving.py` | a mode, where too many repeat | `log(n)` along one axis, and `sqrt(n)` in a plane |

A NaN sorts first, so a window that holds one takes its first cell.
"""

import math

import torch
from torch import Tensor

from poolgpu._engines.tensor.sorting import modes, network, plans, whole
from poolgpu._engines.tensor.sorting.bins import Bins
from poolgpu._engines.tensor.sorting.picks import ranks_for, results_of
from poolgpu._engines.tensor.sorting.tiles import Tiles
from poolgpu._engines.tensor.sorting.wavelet import Wavelet
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import new_results, part
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._ops.geometry.tiles import check_footprint
from poolgpu._ops.networks import selection_network
from poolgpu._ops.order import MODE, OrderStatistic
from poolgpu._ops.tensors import bits


def statistic(op: OrderStatistic, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    check_footprint(op.window, x.shape)
    results = new_results(op, x)
    if sweep := network.sweep_of(op, x):
        for chunk in sweep.chunks(x):
            for result, found in zip(results, network.pool(op, sweep, chunk, x, mask), strict=True):
                chunk.of(result).copy_(found)
    elif strategy_of(x).has_host_memory and op.window.is_whole():
        whole.pool(op, x, mask, results)
    else:
        _pool(op, x, mask, results)
    return results


def nanoseconds(op: OrderStatistic, planes: int, dtype: torch.dtype) -> float:
    """About how long a CPU takes over so many `planes`."""
    window = op.window
    if not network.is_small(window, planes, dtype):
        if window.is_whole():
            return planes * window.cells * (5 if op.rank.blends or op.reducer is MODE else 2.5)
        # A plan leaves out the copies and the small ops, which do not depend on the tiles' size.
        # It also supposes that few values repeat, and a mode of an image has hundreds that do.
        searches = 8 if op.reducer is MODE else 1.75 if op.rank.blends else 1.35
        searches *= 1.5 if dtype.itemsize == 8 else 1
        return planes * plans.plan_for(window, op.reducer is MODE).nanoseconds * searches
    taps = window.trimmed().taps
    ops = 2 * len(selection_network(taps, range(taps))) + 3 * taps * op.keeps_winners
    return planes * math.prod(window.outs) * (8 + 0.035 * ops * dtype.itemsize)


def _pool(op: OrderStatistic, x: Tensor, mask: Tensor | None, results: list[Tensor]) -> None:
    """Tiles may reach past the last window, so the results of some planes go to a larger tensor."""
    plan, outs = plans.plan_for(op.window, op.reducer is MODE), tuple(map(range, op.window.outs))
    room = max(strategy_of(x).table_bytes, strategy_of(x).sort_share * x.nbytes)
    sizes = [line.tiles * line.windows for line in plan.lines]
    grid = [range(n) for line in plan.lines for n in (line.rows, line.classes)]
    nbytes = math.prod(map(len, grid)) * plan.nbytes
    for planes in chunks.cut(tuple(map(range, x.shape[: -len(outs)])), room // nbytes):
        count = math.prod(map(len, planes))
        padded = [bits(each).new_empty(count, *sizes) for each in results]
        for box in chunks.cut(grid, room // (count * plan.nbytes)):
            _pool_tiles(op, Tiles(op, planes, box, x, mask), room, padded)
        for result, each in zip(results, padded, strict=True):
            target = bits(part(result, *planes, *outs))
            target.copy_(part(each, *outs).view(target.shape))


def _pool_tiles(op: OrderStatistic, tiles: Tiles, room: int, results: list[Tensor]) -> None:
    def new_finder() -> Bins | Wavelet:
        size = plans.bin_size(tiles.window, tiles.lines)
        return Bins(tiles, size, room) if size else Wavelet(tiles, room)

    count, weight = tiles.among(tiles.real), None
    finds_first = op.keeps_winners or not tiles.is_exact
    if op.reducer is MODE:
        index, is_first = modes.most_frequent(tiles, finds_first, room)
        if finds_first and not is_first:
            finder = new_finder()
            index = finder.select(finder.below(index))
    else:
        has_nan = None if tiles.nans is None else tiles.among(tiles.nans) > 0
        ranks, weight = ranks_for(op, count, tiles.taps, has_nan, tiles.cells.dtype)
        if tiles.windows == 1:
            index = tiles.first_equal(ranks) if finds_first else ranks
        else:
            finder = new_finder()
            index = finder.select(ranks)
            if finds_first:  # The first of the window's cells that are equal to the one found.
                first = tiles.first_equal(index)
                if not (strategy_of(index).reads_values and torch.equal(first, index)):
                    index = finder.select(finder.below(first))
    picks = [tiles.at(each, op.keeps_winners) for each in index]
    found = results_of(op, picks, weight, count > 0, tiles.is_exact)
    for result, values in zip(results, found, strict=True):
        tiles.store(result, bits(values))
