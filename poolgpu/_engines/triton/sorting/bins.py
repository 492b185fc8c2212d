"""Finds a window's cell of any rank among the sorted cells of its tile.

A cell has a *place* in the tile, and an *index* in the sorted order. That is cut into *bins*.
A table has a column for each bin: a bit for each place, set if its cell lies in that bin or before,
and beside each word of bits the count of those before it. So two entries count a run of taps. A
binary search over the columns finds the window's bin, whose cells are then tried in turn.

Column 0 comes before the bins, and holds the NaNs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.codegen.values import Number, constant
from poolgpu._engines.triton.frame import THREADS, Divider, divider
from poolgpu._engines.triton.launch import launch
from poolgpu._engines.triton.sorting import picks
from poolgpu._engines.triton.sorting.tiling import WORD, Tiling, run_axis
from poolgpu._engines.triton.tables import table
from poolgpu._ops.geometry import footprint
from poolgpu._ops.geometry.tiles import pitches_of
from poolgpu._ops.geometry.window import Window, ceil_div

_AHEAD = 8
"""The cells of a bin that a thread loads at once. Every bin holds a multiple."""


def _ones(word: Number) -> Number:
    """Counts the set bits. Compilers know these steps, and make one instruction of them."""
    word = word.to(torch.uint32)
    word = word - (word >> 1 & 0x55555555)
    word = (word & 0x33333333) + (word >> 2 & 0x33333333)
    word = (word + (word >> 4)) & 0x0F0F0F0F
    return (word * constant(0x01010101, torch.uint32) >> 24).to(torch.int32)


class Taps(NamedTuple):
    """A footprint, by the distance of each tap from the first in a tile's array."""

    entries: tl.Pointer
    """A bit for each distance. If windows share tiles, the ends of each run follow."""
    words: Number
    runs: Number

    def has(self, distance: Number, is_asked: Number) -> Number:
        return tl.load(self.entries, distance >> 5, is_asked) >> (distance & 31) & 1 != 0


def taps_for(window: Window, tiling: Tiling, like: Tensor) -> Tensor | None:
    """`Taps.entries`"""
    if window.footprint is None:
        return None
    taps, spread = footprint.grid(window.footprint, window.kernel), np.zeros(tiling.sides, bool)
    spread[tuple(map(slice, window.kernel))] = taps
    bits = np.packbits(np.resize(spread, _words(window, tiling) * WORD), bitorder="little")
    entries = bits.view("<i4").tolist()
    for run in footprint.runs(taps)[1] if tiling.bins else ():
        first = int(np.dot(run.first, pitches_of(tiling.sides)))
        entries += first, first + run.length - 1
    return table(entries, torch.int32, like)


def _words(window: Window, tiling: Tiling) -> int:
    return ceil_div(window.kernel[0] * tiling.cells // tiling.sides[0], WORD)


def taps_in(entries: Tensor | None, window: Window, tiling: Tiling) -> Taps | None:
    if entries is None:
        return None
    runs = footprint.run_count(window.footprint, window.kernel)
    return Taps(entries, Given(_words(window, tiling)), Given(runs))


def mark_bins(
    entries: tl.Pointer,
    keys: tl.Pointer,
    ordered: tl.Pointer,
    places: tl.Pointer,
    sizes: tuple[Divider, Divider],
    numbers: tuple[Number, ...],
) -> None:
    """A thread fills one column for one row of a tile, along which the counts add up."""
    (columns, rows), (count, cells, bin_size, words) = sizes, numbers
    item = tl.program_id() * THREADS + tl.arange((THREADS,), 0)
    is_item, (row, column) = item < count, columns.split(item)
    start, is_bin = rows.split(row)[0] * cells, is_item & (column > 0)
    end = start + column * bin_size - 1
    last = tl.where(is_bin, tl.load(ordered, end, is_bin), picks.nan_key(keys.dtype))
    # The sort is stable, so the keys that equal the last one count up to its place.
    stop = tl.where(is_bin, tl.load(places, end, is_bin).to(torch.int32) + 1, cells)
    stop = start + tl.where(last == picks.absent_key(keys.dtype), 0, stop)

    def mark(at: Number, before: State) -> State:
        word, bits = row * words + at, constant(0, torch.uint32)
        ties = stop - word * WORD
        for bit in range(WORD):
            key = tl.load(keys, tl.where(is_item, word, 0) * WORD + bit)
            is_set = (key < last) | (key == last) & (ties > bit)
            bits = tl.where(is_set, bits | (1 << bit), bits)
        entry = before[0].to(torch.int64) << 32 | bits.to(torch.int64)
        tl.store(entries, word * columns.size + column, entry, is_item)
        return (before[0] + _ones(bits),)

    tl.loop(words, (constant(0, torch.int32),), mark)


class Bins(NamedTuple):
    entries: tl.Pointer
    """The table, by tile, word and column."""
    taps: Taps | None
    kernel: tuple[Number, ...]
    """Up to the axis of the runs, like `shifts`."""
    shifts: tuple[Number, ...]
    """Where each axis's coordinate starts among the bits of a place."""
    bins: Number
    levels: Number
    bin_size: Number

    def count(self, start: Number, origin: Number, column: Number) -> Number:
        """The bits of a `column` in the window whose first tap has the place `origin`."""

        def in_run(first: Number, last: Number, row: Number = 0) -> Number:
            words = [((start + at) >> 5) * (self.bins + 1) + column for at in (first, last)]
            low, high = (tl.load(self.entries, word + row) for word in words)
            before = _ones(low.to(torch.int32) & (constant(1, torch.int32) << (first & 31)) - 1)
            within = _ones(high.to(torch.int32) << (31 - (last & 31)))
            return (high >> 32).to(torch.int32) - (low >> 32).to(torch.int32) + within - before

        def in_box(axis: int, row: Number) -> Number:
            if axis == len(self.kernel) - 1:
                return in_run(origin, origin + self.kernel[axis] - 1, row)
            pitch = (self.bins + 1) << (self.shifts[axis] - 5)
            return _total(self.kernel[axis], lambda at: in_box(axis + 1, row + at * pitch))

        def in_listed(run: Number) -> Number:
            ends = (tl.load(taps.entries, taps.words + 2 * run + at) for at in (0, 1))
            return in_run(*[origin + end for end in ends])

        taps = self.taps
        return in_box(0, 0) if taps is None else _total(taps.runs, in_listed)

    def taps_at(self, distance: Number) -> list[Number]:
        """A cell before the window borrows from the next field, and so seems to lie after it."""
        ends = [(constant(1, torch.int32) << shift) - 1 for shift in self.shifts[:-1]]
        fields = [distance, *[distance & end for end in ends]]
        return [field >> shift for field, shift in zip(fields, self.shifts, strict=True)]

    def holds(self, distance: Number) -> Number:
        is_held, field = True, distance
        for kernel, shift in zip(self.kernel, self.shifts, strict=True):
            is_held = is_held & tl.is_index(field, kernel << shift)
            field = distance & (constant(1, torch.int32) << shift) - 1
        return is_held if self.taps is None else self.taps.has(distance, is_held)

    def walk(
        self, places: tl.Pointer, first: Number, origin: Number, state: State, step: Callable
    ) -> State:
        """`state = step(state, index, is_held)` for each cell of the bin that starts at `first`."""

        def some(number: Number, state: State) -> State:
            for at in range(_AHEAD):
                index = first + number * _AHEAD + at
                place = tl.load(places.view(torch.int32), index * 2)  # The low half of an int64.
                state = step(state, index, self.holds(place - origin).to(torch.int32))
            return state

        return tl.loop(self.bin_size // _AHEAD, state, some)

    def select(self, places: tl.Pointer, start: Number, origin: Number, rank: Number) -> Number:
        """The index of the window's cell that has `rank` of them before it."""

        def halve(level: Number, state: State) -> State:
            column = state[0] + (self.bins >> (level + 1))
            count = self.count(start, origin, column)
            return tl.either(count <= rank, (column, count), state)

        def step(state: State, index: Number, is_held: Number) -> State:
            left = state[1] - is_held
            return tl.where(state[1] >= 0, index, state[0]), left

        zero = constant(0, torch.int32)
        column, before = tl.loop(self.levels, (zero, zero), halve)
        first = start + column * self.bin_size
        return self.walk(places, first, origin, (first, rank - before), step)[0]

    def below(self, places: tl.Pointer, start: Number, origin: Number, stop: Number) -> Number:
        """How many of the window's cells have an index below `stop`."""
        column = (stop - start) // self.bin_size
        before = tl.where(column > 0, self.count(start, origin, column), 0)

        def step(state: State, index: Number, is_held: Number) -> State:
            return (state[0] + tl.where(index < stop, is_held, 0),)

        return self.walk(places, start + column * self.bin_size, origin, (before,), step)[0]


def _total(count: Number, term: Callable[[Number], Number]) -> Number:
    return tl.loop(count, (constant(0, torch.int32),), lambda at, sums: (sums[0] + term(at),))[0]


def bins_for(
    window: Window, tiling: Tiling, taps: Taps | None, keys: Tensor, ordered: Tensor, places: Tensor
) -> Bins:
    """Fills the table of some tiles."""
    columns, bin_size, axes = tiling.bins + 1, tiling.cells // tiling.bins, run_axis(window) + 1
    entries = keys.new_empty(keys.numel() // WORD * columns, dtype=torch.int64)
    row = max(tiling.sides[axes - 1], min(tiling.cells, 8 * WORD))
    count = keys.numel() // row * columns
    sizes = divider(columns), divider(tiling.cells // row)
    numbers = tuple(map(Given, (count, tiling.cells, bin_size, row // WORD)))
    launch(mark_bins, ceil_div(count, THREADS), 4, entries, keys, ordered, places, sizes, numbers)
    shifts = [Given(pitch.bit_length() - 1) for pitch in pitches_of(tiling.sides)[: axes - 1]]
    return Bins(
        entries,
        taps,
        tuple(map(Given, window.kernel[:axes])),
        (*shifts, 0),
        *map(Given, (tiling.bins, tiling.bins.bit_length() - 1, bin_size)),
    )
