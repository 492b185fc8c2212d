"""Large windows: a kernel writes the keys of some tiles, torch sorts them, and a kernel picks.

The sort is stable, so the first of a window's equal keys is that of its first such tap.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.codegen.values import Number, cast, constant
from poolgpu._engines.triton.frame import THREADS, Divider, Site, Tiles, divider, given, unravel
from poolgpu._engines.triton.launch import planned
from poolgpu._engines.triton.sorting import picks
from poolgpu._engines.triton.sorting.bins import Bins, Order, bins_for, in_rows, is_tap, taps_for
from poolgpu._engines.triton.sorting.picks import Picker
from poolgpu._engines.triton.sorting.tiling import Tiling, tiling_for
from poolgpu._ops.geometry.tiles import pitches_of
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.order import OrderStatistic

_WORKSPACE = 1 << 28
"""The bytes that the tiles in hand may take, unless one takes more."""
_CELL_BYTES = 40
"""A key twice, a place, and what torch's sort may need beside them."""


class _Batch(NamedTuple):
    """The tiles in hand, each with a grid of threads. The items of `tiles` are all the tiles."""

    tiles: Tiles
    first: Number
    sides: tuple[Divider, ...]
    """Those of the grid, but the first."""
    classes: tuple[Divider, ...]
    windows: tuple[Number, ...]

    def window(self, thread: Site, is_its_own: bool) -> Site:
        """The window of the tile at the thread's point in the grid, or else the first one."""
        site, cells = (
            self.tiles.site_of(self.first.to(self.tiles.count.dtype) + thread.planes[0]),
            [],
        )
        within = unravel(thread.cells[0], self.sides)
        for at, own, classes, windows in zip(
            site.cells, within, self.classes, self.windows, strict=True
        ):
            row, rest = classes.split(at)
            cells.append((row * windows + own * is_its_own) * classes.size + rest)
        return site._replace(cells=tuple(cells), is_item=thread.is_item)


def tile_keys(threads: Tiles, batch: _Batch, picker: Picker, taps: tl.Pointer | None) -> None:
    thread = threads.site()
    steps = [cast(at, batch.tiles.count.dtype) for at in unravel(thread.cells[0], batch.sides)]
    cell = picker.cell(batch.window(thread, False), steps)
    if taps is not None:
        cell = cell._replace(is_real=cell.is_real & is_tap(taps, thread.cells[0], thread.is_item))
    thread.write("rows", picks.key_of(cell))


def pick_sorted(threads: Tiles, batch: _Batch, picker: Picker, order: Order) -> None:
    """Each tile is one window."""
    thread, dtype = threads.site(), order.keys.dtype
    window, start = batch.window(thread, False), order.start_of(thread)
    count = order.first_of(start, picks.absent_key(dtype)) - start
    rank, weight = picker.among(count)
    rank, taps = tl.where(tl.load(order.keys, start) == picks.nan_key(dtype), 0, rank), []
    for at in range(1 + picker.blends):
        key = tl.load(order.keys, start + tl.minimum(rank + at, order.cells - 1))
        taps.append(tl.where(count > 0, order.place(order.first_of(start, key)), -1))
    picker.write(window, [picker.read(window, tap) for tap in taps], taps, weight)


def search_bins(
    threads: Tiles, batch: _Batch, picker: Picker, bins: Bins, steps: State, outs: State
) -> None:
    """`steps` are the places from one window of a tile to the next, along each axis."""
    thread, order = threads.site(), bins.order
    window, within = batch.window(thread, True), unravel(thread.cells[0], batch.sides)
    for at, out in zip(window.cells, outs, strict=True):
        window = window._replace(is_item=window.is_item & (at < out))
    origin = sum(at * step for at, step in zip(within, steps, strict=True))
    bins = bins._replace(start=order.start_of(thread), origin=origin)
    count, has_nan = bins.marked(bins.bins), bins.marked(0) > 0
    rank, weight = picker.among(tl.where(has_nan, 1, count))
    is_found = window.is_item & (count > 0)

    def find(number: Number, taps: State) -> State:
        def first_equal(_: State) -> State:
            return (bins.select(bins.below(order.first_of(bins.start, key))),)

        index = bins.select(rank + number)
        key, has_previous = tl.load(order.keys, index), is_found & (index > bins.start)
        is_tied = has_previous & (tl.load(order.keys, index - 1, has_previous) == key)
        if "lower" not in window.views:  # Only zeros are equal and yet differ.
            is_tied = is_tied & (picks.value_of(key) == 0)
        (index,) = tl.when(picks.in_any(is_tied), (index,), first_equal)
        tap = tl.where(is_found & (rank + number < count), bins.tap(index), -1)
        return tl.where(number == 0, tap, taps[0]), tap

    none = constant(-1, torch.int32)
    if picker.blends:
        taps = tl.loop(1 + picks.in_any(is_found & (weight > 0)), (none, none), find)
    else:
        taps = find(0, (none,))[:1]
    picker.write(window, [picker.read(window, tap) for tap in taps], taps, weight)


class _Work(NamedTuple):
    op: OrderStatistic
    tiling: Tiling
    tiles: range

    @property
    def window(self) -> Window:
        return self.op.window.trimmed()

    def launch(
        self, kernel: Callable, rows: Tensor, sides: tuple[int, ...], tensors: tuple, *more: Any
    ) -> None:
        """Runs a grid of threads with these `sides` for each tile, which is one of the `rows`."""
        (x, mask, *results), lines = tensors, self.tiling.lines
        reach = 2 * max(self.tiling.sides) * max(line.dilation for line in lines)
        batch = _Batch(
            picks.frame_for(self.op, x, mask, results, reach).tiles([a.tiles for a in lines], (1,)),
            given(self.tiles.start),
            tuple(map(divider, sides[1:])),
            tuple([Divider(1) if line.dilation == 1 else divider(line.classes) for line in lines]),
            tuple([Given(line.windows) for line in lines]),
        )
        picker, threads = picks.picker_for(self.op, x.dtype, False), THREADS * (1 if results else 4)
        in_rows(rows).launch(kernel, [math.prod(sides)], batch, picker, *more, shape=(threads,))


@planned
def _taps(work: _Work, x: Tensor) -> list[Tensor]:
    return [taps_for(work.window, work.tiling, x)]


@planned
def _keys(work: _Work, x: Tensor, mask: Tensor | None, taps: Tensor | None) -> list[Tensor]:
    tiling = work.tiling
    keys = x.new_empty(len(work.tiles), tiling.cells, dtype=picks.key_dtype(x.dtype))
    work.launch(tile_keys, keys, tiling.sides, (x, mask), None if tiling.bins else taps)
    return [keys]


@planned
def _pick(
    work: _Work, keys: Tensor, ordered: Tensor, places: Tensor, taps: Tensor | None, *tensors: Any
) -> list[Tensor]:
    window, tiling = work.window, work.tiling
    order = Order(ordered, places, Given(tiling.cells), Given(tiling.cells.bit_length()))
    sides = tuple([line.windows for line in tiling.lines])
    if tiling.bins:
        pairs = zip(tiling.lines, pitches_of(tiling.sides), strict=True)
        steps = tuple([Given(line.step * pitch) for line, pitch in pairs])
        bins, outs = bins_for(window, tiling, keys, order, taps), tuple(map(given, window.outs))
        work.launch(search_bins, keys, sides, tensors, bins, steps, outs)
    else:
        work.launch(pick_sorted, keys, sides, tensors, order)
    return []


def pool(op: OrderStatistic, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    planes, results = math.prod(x.shape[: -len(op.window.axes)]), op.new_results(x)
    tiling = tiling_for(op.window.trimmed(), planes)
    assert tiling
    tiles = range(planes * math.prod([line.tiles for line in tiling.lines]))
    most = max(_WORKSPACE // (tiling.cells * (_CELL_BYTES + tiling.bins // 4)), 1)
    (taps,) = _taps(_Work(op, tiling, tiles), x) if op.window.footprint else [None]
    for first in tiles[::most]:
        work = _Work(op, tiling, tiles[first : first + most])
        (keys,) = _keys(work, x, mask, taps)
        _pick(work, keys, *keys.sort(stable=True), taps, x, None, *results)
    return results
