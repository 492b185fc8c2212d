"""Large windows: a kernel writes the keys of some tiles, torch sorts them, and a kernel picks.

The sort is stable, so the first of a window's equal keys is that of its first such tap.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.codegen.values import Number, cast, constant
from poolgpu._engines.triton.frame import THREADS, Divider, Site, Tiles, divider, given, unravel
from poolgpu._engines.triton.launch import launch, planned
from poolgpu._engines.triton.sorting import picks
from poolgpu._engines.triton.sorting.bins import Bins, Taps, bins_for, taps_for, taps_in
from poolgpu._engines.triton.sorting.tiling import Tiling, tiling_for
from poolgpu._ops.geometry.tiles import pitches_of
from poolgpu._ops.geometry.window import ceil_div
from poolgpu._ops.order import OrderStatistic

_WORKSPACE = 1 << 28
"""The bytes that the tiles in hand may take, unless one takes more."""
_CELL_BYTES = 40
"""A key twice, a place, and what torch's sort may need beside them."""


class _Batch(NamedTuple):
    """The tiles in hand, and some threads for each. The *items* of `tiles` are all the tiles."""

    tiles: Tiles
    first: Number
    threads: Number
    each: Divider
    """The threads of a tile."""
    sides: tuple[Divider, ...]
    """Theirs along each axis but the first."""
    classes: tuple[Divider, ...]
    windows: tuple[Number, ...]

    def split(self) -> tuple[Site, Number, Number]:
        """The tile's first window, the tile's number in the batch, and the thread's in the tile."""
        shape = self.tiles.shape
        thread = tl.program_id() * shape[0] + tl.arange(shape, 0)
        tile, own = self.each.split(tl.minimum(thread, self.threads - 1))
        site, firsts = self.tiles.site_of(self.first.to(self.tiles.count.dtype) + tile), []
        for at, classes, windows in zip(site.cells, self.classes, self.windows, strict=True):
            row, rest = classes.split(at)
            firsts.append(row * windows * classes.size + rest)
        return site._replace(cells=tuple(firsts), is_item=thread < self.threads), tile, own


def tile_keys(batch: _Batch, picker: picks.Picker, keys: tl.Pointer, taps: Taps | None) -> None:
    window, tile, place = batch.split()
    steps = [cast(at, batch.tiles.count.dtype) for at in unravel(place, batch.sides)]
    cell = picker.cell(window, steps)
    if taps is not None:
        cell = cell._replace(is_real=cell.is_real & taps.has(place, True))
    tl.store(keys, tile * batch.each.size + place, picks.key_of(cell), window.is_item)


class _Sorted(NamedTuple):
    """The batch's tiles one after another. An *index* counts from the first one's start."""

    keys: tl.Pointer
    places: tl.Pointer
    cells: Number
    """Of a tile."""
    levels: Number

    def first_of(self, start: Number, key: Number) -> Number:
        """The first index in the tile at `start` whose key is not less than `key`."""

        def halve(level: Number, state: State) -> State:
            count = state[0] + (constant(1, torch.int32) << (self.levels - 1 - level))
            is_inside = count <= self.cells
            is_less = is_inside & (tl.load(self.keys, start + count - 1, is_inside) < key)
            return (tl.where(is_less, count, state[0]),)

        return start + tl.loop(self.levels, (constant(0, torch.int32),), halve)[0]


def pick_sorted(batch: _Batch, picker: picks.Picker, order: _Sorted) -> None:
    """Each tile is one window."""
    window, tile, _ = batch.split()
    start, dtype = tile * order.cells, order.keys.dtype
    count = order.first_of(start, picks.absent_key(dtype)) - start
    rank, weight = picker.among(count)
    rank, taps = tl.where(tl.load(order.keys, start) == picks.nan_key(dtype), 0, rank), []
    for at in range(1 + picker.blends):
        key = tl.load(order.keys, start + tl.minimum(rank + at, order.cells - 1))
        place = tl.load(order.places, order.first_of(start, key)).to(torch.int32)
        taps.append(tl.where(count > 0, place, -1))
    picker.write(window, picker.results(window, taps, weight))


def search_bins(
    batch: _Batch,
    picker: picks.Picker,
    order: _Sorted,
    bins: Bins,
    steps: tuple[Number, ...],
    outs: tuple[Number, ...],
) -> None:
    """`steps` are the places from one window of a tile to the next, along each axis."""
    window, tile, own = batch.split()
    start, within = tile * order.cells, unravel(own, batch.sides)
    origin = sum(at * step for at, step in zip(within, steps, strict=True))
    triples = zip(window.cells, within, batch.classes, strict=True)
    window = window._replace(cells=tuple([first + at * each.size for first, at, each in triples]))
    for at, out in zip(window.cells, outs, strict=True):
        window = window._replace(is_item=window.is_item & (at < out))
    count = bins.count(start, origin, bins.bins)
    rank, weight = picker.among(count)
    rank, is_found = (
        tl.where(bins.count(start, origin, 0) > 0, 0, rank),
        window.is_item & (count > 0),
    )

    def tap_of(rank: Number, is_wanted: Number) -> Number:
        def first_equal(_: State) -> State:
            earlier = bins.below(order.places, start, origin, order.first_of(start, key))
            return (bins.select(order.places, start, origin, earlier),)

        index = bins.select(order.places, start, origin, rank)
        key = tl.load(order.keys, index)
        is_tied = (
            is_wanted & (index > start) & (tl.load(order.keys, index - 1, index > start) == key)
        )
        if "lower" not in window.views:  # Only zeros are equal and yet differ.
            is_tied = is_tied & (key == 0)
        (index,) = tl.when(tl.over_tile("max", is_tied.to(torch.int32)), (index,), first_equal)
        first, *others = bins.taps_at(tl.load(order.places, index).to(torch.int32) - origin)
        for at, kernel in zip(others, bins.kernel[1:], strict=True):
            first = first * kernel + at
        return tl.where(is_wanted, first, -1)

    taps = [tap_of(rank, is_found)]
    if picker.blends:
        taps.append(tap_of(rank + 1, is_found & (weight > 0)))
    picker.write(window, picker.results(window, taps, weight))


class _Work(NamedTuple):
    op: OrderStatistic
    tiling: Tiling
    tiles: range

    def launch(
        self, kernel: object, sides: tuple[int, ...], tensors: tuple, *arguments: object
    ) -> None:
        """Runs a thread for each point of a grid with these `sides` in each tile."""
        (x, mask, *results), lines = tensors, self.tiling.lines
        reach = max(
            2 * side * line.dilation for side, line in zip(self.tiling.sides, lines, strict=True)
        )
        frame = picks.frame_for(self.op, x, mask, results, reach)
        block = 4 * THREADS if kernel is tile_keys else THREADS
        threads = len(self.tiles) * math.prod(sides)
        batch = _Batch(
            frame.tiles([line.tiles for line in lines], (block,)),
            given(self.tiles.start),
            Given(threads),
            divider(math.prod(sides)),
            tuple(map(divider, sides[1:])),
            tuple([Divider(1) if line.dilation == 1 else divider(line.classes) for line in lines]),
            tuple([Given(line.windows) for line in lines]),
        )
        picker = picks.picker_for(self.op, x.dtype, False)
        launch(kernel, ceil_div(threads, block), 4, batch, picker, *arguments)


@planned
def _keys(work: _Work, x: Tensor, mask: Tensor | None, entries: Tensor | None) -> list[Tensor]:
    op, tiling, tiles = work
    keys = x.new_empty(len(tiles), tiling.cells, dtype=picks.key_dtype(x.dtype))
    taps = None if tiling.bins else taps_in(entries, op.window, tiling)
    work.launch(tile_keys, tiling.sides, (x, mask), keys, taps)
    return [keys]


@planned
def _pick(
    work: _Work,
    keys: Tensor,
    ordered: Tensor,
    places: Tensor,
    entries: Tensor | None,
    *tensors: Tensor,
) -> list[Tensor]:
    window, tiling = work.op.window.trimmed(), work.tiling
    order = _Sorted(ordered, places, Given(tiling.cells), Given(tiling.cells.bit_length()))
    sides = tuple([line.windows for line in tiling.lines])
    if not tiling.bins:
        work.launch(pick_sorted, sides, tensors, order)
        return []
    bins = bins_for(window, tiling, taps_in(entries, window, tiling), keys, ordered, places)
    pairs = zip(tiling.lines, pitches_of(tiling.sides), strict=True)
    steps = tuple([Given(line.step * pitch) for line, pitch in pairs])
    work.launch(search_bins, sides, tensors, order, bins, steps, tuple(map(given, window.outs)))
    return []


@planned
def _footprint(work: _Work, x: Tensor) -> list[Tensor]:
    return [taps_for(work.op.window, work.tiling, x)]


def pool(op: OrderStatistic, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    tiling, results = tiling_for(op.window.trimmed()), op.new_results(x)
    assert tiling
    planes = math.prod(x.shape[: -len(tiling.lines)])
    tiles = range(planes * math.prod([line.tiles for line in tiling.lines]))
    most = max(_WORKSPACE // (tiling.cells * (_CELL_BYTES + tiling.bins // 4)), 1)
    (entries,) = _footprint(_Work(op, tiling, tiles), x) if op.window.footprint else [None]
    for first in tiles[::most]:
        work = _Work(op, tiling, tiles[first : first + most])
        (keys,) = _keys(work, x, mask, entries)
        _pick(work, keys, *keys.sort(stable=True), entries, x, None, *results)
    return results
