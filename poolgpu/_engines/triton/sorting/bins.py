"""Finds a window's cell of any rank among the sorted cells of its tile.

A cell has a *place* in the tile, and an *index* in the sorted order. That is cut into equal *bins*.
A table has a column for each bin: a bit for each place, set if its cell lies in that bin or before,
and beside each word of bits the count of those before it. So two entries count a run of taps. A
binary search over the columns finds the window's bin, whose cells are then tried in turn.

Column 0 comes before the bins, and holds the NaNs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.codegen.values import Number, constant
from poolgpu._engines.triton.frame import THREADS, Divider, Frame, Site, Tiles, divider
from poolgpu._engines.triton.sorting import picks
from poolgpu._engines.triton.sorting.tiling import WORD, Tiling, run_axis, run_count
from poolgpu._engines.triton.tables import table
from poolgpu._ops.geometry import footprint
from poolgpu._ops.geometry.tiles import pitches_of
from poolgpu._ops.geometry.window import Window, ceil_div

_AHEAD = 8
"""The cells of a bin that a thread loads at once. Every bin holds a multiple."""


def _int(number: int) -> Number:
    return constant(number, torch.int32)


def _total(count: Number, term: Callable[[Number], Number]) -> Number:
    return tl.loop(count, (_int(0),), lambda at, sums: (sums[0] + term(at),))[0]


def _ones(word: Number) -> Number:
    """Counts the set bits. Compilers know these steps, and make one instruction of them."""
    word = word.to(torch.uint32)
    word = word - (word >> 1 & 0x55555555)
    word = (word & 0x33333333) + (word >> 2 & 0x33333333)
    word = (word + (word >> 4)) & 0x0F0F0F0F
    return (word * constant(0x01010101, torch.uint32) >> 24).to(torch.int32)


def in_rows(keys: Tensor) -> Frame:
    """A plane for each tile."""
    return Frame({"rows": keys}, 1, False)


class Order(NamedTuple):
    """Some sorted tiles, one after another. An index counts from the first one's start."""

    keys: Any
    places: Any
    cells: Number
    """Those of a tile."""
    levels: Number

    def start_of(self, thread: Site) -> Number:
        return tl.where(thread.is_item, thread.planes[0], 0) * self.cells

    def place(self, index: Number) -> Number:
        return tl.load(self.places, index).to(torch.int32)

    def first_of(self, start: Number, key: Number) -> Number:
        """The first index in the tile at `start` whose key is not less than `key`."""

        def halve(level: Number, state: State) -> State:
            count = state[0] + (_int(1) << self.levels - 1 - level)
            is_inside = count <= self.cells
            is_less = is_inside & (tl.load(self.keys, start + count - 1, is_inside) < key)
            return (tl.where(is_less, count, state[0]),)

        return start + tl.loop(self.levels, (_int(0),), halve)[0]


def taps_for(window: Window, tiling: Tiling, like: Tensor) -> Tensor:
    """A footprint: a bit for each place from the first tap's on, and then the ends of each run."""
    taps, spread = footprint.grid(window.footprint, window.kernel), np.zeros(tiling.sides, bool)
    spread[tuple(map(slice, window.kernel))] = taps
    bits = np.resize(spread, _words_of_taps(window, tiling) * WORD)
    entries = np.packbits(bits, bitorder="little").view("<i4").tolist()
    for run in footprint.runs(taps)[1] if tiling.bins else ():
        first = int(np.dot(run.first, pitches_of(tiling.sides)))
        entries += first, first + run.length - 1
    return table(entries, torch.int32, like)


def _words_of_taps(window: Window, tiling: Tiling) -> int:
    return ceil_div(window.kernel[0] * pitches_of(tiling.sides)[0], WORD)


def is_tap(taps: tl.Pointer, distance: Number, is_asked: Number) -> Number:
    return tl.load(taps, distance >> 5, is_asked) >> (distance & 31) & 1 != 0


def mark_bins(
    threads: Tiles, order: Order, entries: tl.Pointer, columns: Divider, size: Number, words: Number
) -> None:
    """A thread fills one column for so many `words` of a tile. Counts start anew with them."""
    thread, keys = threads.site(), threads.views["rows"].pointer
    start, (part, column) = order.start_of(thread), columns.split(thread.cells[0])
    end = start + tl.maximum(column * size - 1, 0)
    last = tl.where(column > 0, tl.load(order.keys, end), picks.nan_key(keys.dtype))
    # The sort is stable, so the keys that equal the bin's last one count up to its place.
    stop = tl.where(column > 0, order.place(end) + 1, order.cells)
    stop = start + tl.where(last == picks.absent_key(keys.dtype), 0, stop)

    def mark(at: Number, before: State) -> State:
        word, bits = (start >> 5) + part * words + at, constant(0, torch.uint32)
        for bit in range(WORD):
            key = tl.load(keys, word * WORD + bit)
            is_set = (key < last) | (key == last) & (stop - word * WORD > bit)
            bits = tl.where(is_set, bits | 1 << bit, bits)
        entry = before[0].to(torch.int64) << 32 | bits.to(torch.int64)
        tl.store(entries, word * columns.size + column, entry, thread.is_item)
        return (before[0] + _ones(bits),)

    tl.loop(words, (_int(0),), mark)


class Bins(NamedTuple):
    order: Order
    entries: Any
    """The table, by tile, word and column."""
    bins: Number
    levels: Number
    size: Number
    """That of a bin."""
    kernel: State
    """Up to the axis of the runs, like `shifts`."""
    shifts: State
    """Where each axis's coordinate starts among the bits of a place."""
    taps: tuple[Any, Number, Number] | None
    """`taps_for`, where its runs start, and how many there are."""
    start: Number = 0
    """The first index in the thread's tile."""
    origin: Number = 0
    """The place of the first tap of the thread's window."""

    def marked(self, column: Number) -> Number:
        """The bits of a `column` that are set in the window."""

        def in_run(first: Number, last: Number, row: Number = 0) -> Number:
            ends = self.origin + first, self.origin + last
            words = [((self.start + end) >> 5) * (self.bins + 1) + column for end in ends]
            low, high = (tl.load(self.entries, word + row) for word in words)
            before = _ones(low.to(torch.int32) & (_int(1) << (ends[0] & 31)) - 1)
            within = _ones(high.to(torch.int32) << 31 - (ends[1] & 31))
            return (high >> 32).to(torch.int32) - (low >> 32).to(torch.int32) + within - before

        def in_box(axis: int, row: Number) -> Number:
            if axis == len(self.kernel) - 1:
                return in_run(0, self.kernel[axis] - 1, row)
            pitch = (self.bins + 1) << self.shifts[axis] - 5
            return _total(self.kernel[axis], lambda at: in_box(axis + 1, row + at * pitch))

        if self.taps is None:
            return in_box(0, 0)
        taps, first, runs = self.taps
        return _total(runs, lambda at: in_run(*[tl.load(taps, first + 2 * at + n) for n in (0, 1)]))

    def _offsets(self, distance: Number) -> list[Number]:
        """A cell before the window borrows from the axis before, and so seems to lie after it."""
        return [distance, *[distance & (_int(1) << shift) - 1 for shift in self.shifts[:-1]]]

    def tap(self, index: Number) -> Number:
        tap, fields = 0, self._offsets(self.order.place(index) - self.origin)
        for field, kernel, shift in zip(fields, self.kernel, self.shifts, strict=True):
            tap = kernel * tap + (field >> shift)
        return tap

    def _walk(self, column: Number, state: State, step: Callable[..., State]) -> State:
        """`state = step(state, index, is_held)` for each cell of the bin after a `column`."""

        def some(number: Number, state: State) -> State:
            for at in range(_AHEAD):
                index = self.start + column * self.size + number * _AHEAD + at
                distance, is_held = self.order.place(index) - self.origin, True
                triples = zip(self._offsets(distance), self.kernel, self.shifts, strict=True)
                for field, kernel, shift in triples:
                    is_held = is_held & tl.is_index(field, kernel << shift)
                is_held = is_tap(self.taps[0], distance, is_held) if self.taps else is_held
                state = step(state, index, is_held)
            return state

        return tl.loop(self.size // _AHEAD, state, some)

    def select(self, rank: Number) -> Number:
        """The index of the window's cell that has `rank` of them before it."""

        def halve(level: Number, state: State) -> State:
            column = state[0] + (self.bins >> level + 1)
            count = self.marked(column)
            return tl.either(count <= rank, (column, count), state)

        def step(state: State, index: Number, is_held: Number) -> State:
            return tl.where(state[1] >= 0, index, state[0]), state[1] - is_held

        column, before = tl.loop(self.levels, (_int(0), _int(0)), halve)
        return self._walk(column, (self.start, rank - before), step)[0]

    def below(self, stop: Number) -> Number:
        """How many of the window's cells have an index below `stop`."""
        column = (stop - self.start) // self.size
        before = tl.where(column > 0, self.marked(column), 0)
        return self._walk(column, (before,), lambda n, at, held: (n[0] + (held & (at < stop)),))[0]


def bins_for(
    window: Window, tiling: Tiling, keys: Tensor, order: Order, taps: Tensor | None
) -> Bins:
    """Fills the table of some tiles."""
    columns, size, axes = tiling.bins + 1, Given(tiling.cells // tiling.bins), run_axis(window) + 1
    entries = keys.new_empty(keys.numel() // WORD * columns, dtype=torch.int64)
    part = max(tiling.sides[axes - 1], min(tiling.cells, 8 * WORD))
    arguments = order, entries, divider(columns), size, Given(part // WORD)
    in_rows(keys).launch(mark_bins, [tiling.cells // part * columns], *arguments, shape=(THREADS,))
    shifts = [Given(pitch.bit_length() - 1) for pitch in pitches_of(tiling.sides)[: axes - 1]]
    runs = Given(_words_of_taps(window, tiling)), Given(run_count(window))
    return Bins(
        *(order, entries, Given(tiling.bins), Given(tiling.bins.bit_length() - 1), size),
        *(tuple(map(Given, window.kernel[:axes])), (*shifts, 0)),
        None if taps is None else (taps, *runs),
    )
