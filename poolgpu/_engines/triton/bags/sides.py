"""Where the bins of boxes lie along one axis. `_ops/bags/boxes.py` has the rules.

A first kernel places each bin in float64, and writes two tables. `rows` has a row for each box,
with a `Side` for each axis. `extents` has the image of each box, and then for each axis the first
cell that the box may hold and the one after its last, all as columns. A bad box is an empty one.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.triton.bags.plans import late
from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.codegen.values import Number, cast
from poolgpu._engines.triton.frame import THREADS, WIDE, Divider, divider
from poolgpu._engines.triton.launch import launch
from poolgpu._ops.bags.boxes import Bins, SampledBins
from poolgpu._ops.geometry.window import ceil_div

_REAL = torch.float64
_FEW_SAMPLES = 4
"""More along a side of a bin are taken in runs."""


def _clamp(x: Number, low: Number, high: Number) -> Number:
    """Quicker in float64 than `tl.clamp`, and it makes NaN `low`."""
    return tl.where(x > low, tl.where(x < high, x, high), low)


def _floor(x: Number) -> Number:
    return tl.call("floor", x)


def _ceil(x: Number) -> Number:
    return tl.call("ceil", x)


def _inverse(x: Number) -> Number:
    """It stays finite, so that its product with 0 is 0."""
    return _clamp(1 / x, -1e200, 1e200)


class Side(NamedTuple):
    """One axis of one box. In the table, two numbers for each bin follow these."""

    origin: Number
    """Where the first bin begins."""
    bins_per_cell: Number
    step: Number = 1
    """From a sample to the next. It is never negative: a backwards bin is taken from its end."""
    samples_per_cell: Number = 1
    share: Number = 1
    """Of one sample in its bin's mean."""


class Bin(NamedTuple):
    """Its cells along one axis, or those of its samples that are near enough the image to count."""

    first: Number
    count: Number
    side: Side
    last_cell: Number

    def before(self, position: Number) -> Number:
        """How many samples lie before a `position`."""
        return _clamp(_ceil((position - self.first) * self.side.samples_per_cell), 0, self.count)

    def position(self, sample: Number) -> Number:
        return _clamp(self.first + sample * self.side.step, 0, self.last_cell)

    def weight(self, cell: Number, dtype: torch.dtype) -> Number:
        """Of a `cell` in the mean. Between two cells it changes linearly from sample to sample."""
        end = tl.where(cell < self.last_cell, self.before(cell + 1), self.count)
        middle, total = self.before(cell), 0
        for start, stop in (self.before(cell - 1), middle), (middle, end):
            distance = abs(self.position((start + stop - 1) * 0.5) - cell)
            total = (stop - start) * (1 - distance) + total
        return (total * self.side.share).to(dtype)

    # A *run* is the samples between the same two cells, or one sample if they are sparser.

    def runs(self) -> Number:
        gaps = _floor(self.first + (self.count - 1) * self.side.step) - _floor(self.first) + 1
        return tl.where((self.side.step < 1) & (self.count > 0), gaps, self.count)

    def run(self, number: Number) -> State:
        """Its first sample, and the one after its last."""
        cell = _floor(self.first) + number
        stop = tl.where(number + 1 < self.runs(), self.before(cell + 1), self.count)
        return tl.either(self.side.step < 1, (self.before(cell), stop), (number, number + 1))


class Rule(NamedTuple):
    """What kernels need to know of a call's `Bins`."""

    is_sampled: bool
    is_average: bool
    has_runs: bool


class Boxes(NamedTuple):
    """The tables, as an argument of a kernel."""

    rule: Rule
    rows: Any
    extents: Any
    count: Number
    room: Number
    """The length of a column of `extents`."""
    sizes: tuple[Number, ...]
    bins: tuple[Number, ...]

    def _start(self, box: Number, axis: int) -> Number:
        widths = [bins * 2 + len(Side._fields) for bins in self.bins]
        return box.to(self.room.dtype) * sum(widths) + sum(widths[:axis])

    def number(self, image: Number, *cells: Number) -> Number:
        """A cell's number as a winner."""
        for cell, size in zip(cells, self.sizes, strict=True):
            image = image * size + cell
        return image

    def extent(self, box: Number, column: int, is_live: Number) -> Number:
        return tl.load(self.extents, self.room * column + box, is_live)

    def side(self, box: Number, axis: int, is_live: Number = True) -> Side:
        start = self._start(box, axis)
        return Side(*[tl.load(self.rows, start + at, is_live) for at in range(len(Side._fields))])

    def bin(self, box: Number, axis: int, number: Number, is_live: Number = True) -> Bin:
        start = self._start(box, axis) + number * 2 + len(Side._fields)
        first, count = [tl.load(self.rows, start + at, is_live) for at in range(2)]
        return Bin(first, count, self.side(box, axis, is_live), cast(self.sizes[axis] - 1, _REAL))

    def covering(self, box: Number, axis: int, start: Number, stop: Number) -> State:
        """A range of bins that has all those which hold any of the cells from `start` to `stop`."""
        side, bins = self.side(box, axis), cast(self.bins[axis], _REAL)
        edges = cast(start - self.rule.is_sampled, _REAL) - 1e-3, cast(stop, _REAL) + 1e-3
        a, b = [(edge - side.origin) * side.bins_per_cell for edge in edges]
        low, high = tl.either(a < b, (a, b), (b, a))
        return tuple([_clamp(end, 0, bins).to(torch.int32) for end in (low - 1e-5, high + 1.00001)])


class _Line(NamedTuple):
    """One axis of a box as it was given, and the bin that a thread places."""

    low: Number
    high: Number
    size: Number
    bins: Number
    number: Number


def _whole_bin(line: _Line) -> tuple[Side, State]:
    def rounded(x: Number) -> Number:
        whole = _floor(abs(x))
        whole = tl.where(abs(x) - whole >= 0.5, whole + 1, whole)
        return tl.where(x < 0, -whole, whole)

    low = rounded(line.low)
    cells = _clamp(rounded(line.high) - low + 1, 1, math.inf)
    start = _clamp(_floor(line.number * cells / line.bins) + low, 0, line.size)
    stop = _clamp(_ceil((line.number + 1) * cells / line.bins) + low, 0, line.size)
    return Side(low, line.bins / cells), (start, stop - start)


def _sampled_bin(line: _Line, ratio: Number, is_aligned: bool) -> tuple[Side, State]:
    low, high = (line.low - 0.5, line.high - 0.5) if is_aligned else line[:2]
    length = (high - low if is_aligned else _clamp(high - low, 1, math.inf)) / line.bins
    # The clamp keeps a GPU from fusing the product into the sum.
    start = low + _clamp(line.number * length, -1e308, 1e308)
    grid = tl.where(ratio > 0, ratio, _clamp(_ceil(length), 0, math.inf))
    divisor = _clamp(grid, 1, math.inf)
    step = abs(length) / divisor

    def position(sample: Number) -> Number:
        return start + (tl.where(length < 0, grid - 1 - sample, sample) + 0.5) * length / divisor

    def counted(limit: Number, is_before: Any) -> Number:
        """It tries the samples beside its guess, which may have rounded the wrong way."""
        guess = _clamp(_ceil((limit - position(cast(0, _REAL))) * _inverse(step)), 0, grid)
        count = tl.where(is_before(position(guess)), guess + 1, guess)
        count = tl.where(is_before(position(guess - 1)), count, guess - 1)
        return tl.where(is_before(position(grid - 1)), grid, _clamp(count, 0, grid))

    skipped = counted(-1, lambda at: at < -1)
    count = counted(line.size, lambda at: at <= line.size) - skipped
    # In a box too large for float64 to tell its cells apart, the count may be far out.
    count = _clamp(count, 0, _clamp(line.size * 2 + 3, ratio, 2**31 - 2**8))
    count = tl.where((count - 2) * step > line.size + 1, 1, count)
    side = Side(low, _inverse(length), step, _inverse(step), 1 / divisor)
    return side, (_clamp(position(skipped), -1, line.size), count)


def place_bins(
    boxes: Boxes,
    given: tuple[tl.Pointer, Number, Number],
    threads: Divider,
    images: Number,
    scale: Number,
    sampling: tuple[Number, bool] | None,
) -> None:
    """A box has so many `threads`, each of which places one bin along each axis."""
    (table, down, across), rank = given, len(boxes.sizes)
    item = tl.program_id().to(boxes.room.dtype) * THREADS + tl.arange((THREADS,), 0)
    box, number = threads.split(item)
    is_box = box < boxes.count
    image, *corners = [
        tl.load(table, box * down + across * at, is_box).to(_REAL) for at in range(1 + 2 * rank)
    ]
    is_good = (image == _floor(image)) & (image >= 0) & (image < images)
    for low, high in zip(corners[:rank], corners[rank:], strict=True):
        is_good = is_good & tl.is_finite(high * scale - low * scale)
    corners = [tl.where(is_good, corner * scale, 0) for corner in reversed(corners)]

    extents = [tl.where(is_good, image, -1)]
    for axis, sizes in enumerate(zip(boxes.sizes, boxes.bins, strict=True)):
        line = _Line(corners[rank + axis], corners[axis], *[x.to(_REAL) for x in (*sizes, number)])
        side, (first, count) = _sampled_bin(line, *sampling) if sampling else _whole_bin(line)
        start = boxes._start(box, axis)
        for at, value in enumerate(side):
            tl.store(boxes.rows, start + at, value, is_box & (number == 0))
        for at, value in enumerate((first, tl.where(is_good, count, 0)), len(side)):
            tl.store(boxes.rows, start + number * 2 + at, value, is_box & (number < sizes[1]))
        low, high = tl.either(line.low < line.high, line[:2], line[1::-1])
        slack = (high - low) * 1e-12 + 1
        extents += [_clamp(low - slack, 0, line.size), _clamp(high + slack + 2, 0, line.size)]
    for column, extent in enumerate(extents):
        tl.store(boxes.extents, boxes.room * column + box, extent, is_box & (number == 0))


def placed(bins: Bins, table: Tensor, sizes: Sequence[int], outs: Sequence[int]) -> Boxes:
    """Fills the tables for the boxes in `table`, in a plan. `sizes` are those of an image."""
    room, rule, sampling = len(table), Rule(False, False, False), None
    if isinstance(bins, SampledBins):
        rule = Rule(True, bins.is_average, bins.sampling_ratio > _FEW_SAMPLES)
        sampling = Given(float(max(bins.sampling_ratio, 0)), _REAL), bins.aligned
    rows = table.new_empty(room * sum(2 * out + len(Side._fields) for out in outs), dtype=_REAL)
    extents = table.new_empty(room * (1 + 2 * len(outs)), dtype=torch.int32)
    is_wide = max(len(rows), table.untyped_storage().nbytes() // table.itemsize) >= WIDE
    index = torch.int64 if is_wide else torch.int32
    numbers = Given(room, index), tuple(map(Given, sizes)), tuple([Given(n, index) for n in outs])
    boxes = Boxes(rule, rows, extents, late("boxes"), *numbers)
    given = table, *[Given(step, index) for step in table.stride()]
    arguments = given, divider(max(outs)), late("images"), Given(float(bins.scale), _REAL), sampling
    launch(place_bins, ceil_div(room * max(outs), THREADS), THREADS // 32, boxes, *arguments)
    return boxes
