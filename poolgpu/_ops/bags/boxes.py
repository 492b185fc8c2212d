"""Places windows as the bins of boxes, such as `(image, x1, y1, x2, y2)`: the last axis is first.

The window's first axis goes from images to boxes, and each of 1 to 3 others from cells to bins. The
rules here give each axis its *side*, in float64, and `sides.py` joins those into lists of cells.

A call whose lists would be too long runs in *tiles*: some of its boxes, or some bins of one box. A
tile's axis has `out` bins, and leaves out the box's first `begin` bins and its last `end`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from poolgpu._errors import ArgumentError
from poolgpu._ops.bags import sides
from poolgpu._ops.bags.lists import BagPlacement, Bags, Entries, Ranges, ranges
from poolgpu._ops.geometry.window import Axis, Window

TILE_ENTRIES = 1 << 22
"""About the most entries that may be held at once. A call that would hold more runs in tiles."""

Tile = tuple[tuple[slice, ...], Window]
"""A tile's slices of the call's boxes and bins, and its own window."""


class Bins(BagPlacement):
    """A subclass says which cells a bin has along one side."""

    scale: float
    names: tuple[str, str] = ("boxes", "boxes")
    """The caller's names for the coordinates and for the image numbers."""

    def side(self, low: Tensor, high: Tensor, axis: Axis, ranges: Ranges) -> Entries:
        """The entries of each bin between these scaled corners, in the order of the bins."""
        raise NotImplementedError

    def most_entries(self, spans: Tensor, axis: Axis, is_merged: bool = False) -> Tensor:
        """About how many entries a side has in boxes that span so many cells."""
        return 2 * ((spans * (axis.out / _all_bins(axis))).clamp(max=axis.size) + axis.out)

    def merged(self, side: Entries, axis: Axis, transposed: bool) -> Entries:
        """`side`, with a bin's entries for the same cell added up."""
        return side

    def check(self, places: Tensor, window: Window) -> None:
        boxes, count = places.cpu().double().numpy(), window.sizes[0]
        with np.errstate(all="ignore"):
            has_sides, has_image = self._rules(boxes, count)
        if not has_sides.all():
            at = has_sides.all(0).argmin()
            raise ArgumentError(
                f"{self.names[0]} holds the corners {boxes[at, 1:].tolist()} in box {at}: each "
                f"coordinate, and each side at spatial_scale={self.scale}, must be finite"
            )
        if not has_image.all():
            at = has_image.argmin()
            raise ArgumentError(
                f"{self.names[1]} holds the image number {float(boxes[at, 0]):g} for box {at}: "
                f"each must be a whole number, at least 0 and less than {count}, the input's batch "
                "size"
            )

    def faults(self, places: Tensor, window: Window) -> Tensor:
        return ~torch.logical_and(*self._rules(places.double(), window.sizes[0]))

    def _rules(self, boxes: Any, count: int) -> tuple[Any, Any]:
        """Which sides are finite, and which boxes name one of the `count` images.

        `boxes` is a tensor, or a numpy array, on which each op takes far less time.
        """
        images, corners = boxes.T[0], boxes.T[1:] * self.scale
        has_image = (images == images.round()) & (images >= 0) & (images < count)
        rank = len(corners) // 2
        return abs(corners[rank:] - corners[:rank]) < math.inf, has_image

    def example(self, places: Tensor, window: Window) -> Tensor:
        """Boxes whose bins are two cells long on each axis."""
        highs = [2 * out / (self.scale or 1) for out in window.outs[:0:-1]]
        box = [0] * len(window.axes) + highs
        return torch.tensor(box, dtype=torch.float64, device="cpu").expand(places.shape)

    def entries(self, places: Tensor, window: Window, ranges: Ranges) -> Entries:
        down, across = self._sides(places.double(), window, ranges, lambda side, _: side)
        y, x = sides.axes_of(window)
        return sides.product(down, across, sides.widths_of(across, x, places), y, x, ranges)

    def tiles(self, places: Tensor, window: Window, transposed: bool) -> Iterator[Tile]:
        """Halves the list of boxes, and then a single box's bins, until each part is small."""
        if not self._holds_too_much(places, window, transposed):
            yield tuple([slice(axis.begin, axis.begin + axis.out) for axis in window.axes]), window
            return
        at = 0 if len(places) > 1 else window.outs.index(max(window.outs))
        axis, half = window.axes[at], window.outs[at] // 2
        for start, stop in (0, half), (half, axis.out):
            axes = list(window.axes)
            axes[at] = axis._replace(
                out=stop - start, begin=axis.begin + start, end=axis.end + axis.out - stop
            )
            boxes = places if at else places[start:stop]
            yield from self.tiles(boxes, window._replace(axes=tuple(axes)), transposed)

    def _holds_too_much(self, places: Tensor, window: Window, transposed: bool) -> bool:
        """Whether `bags` would hold too much: all the sides, and one whole row's entries."""
        (_, count, *_), *axes = window.axes
        is_small = count * math.prod([4 * (a.size + 4 * a.out) for a in axes]) <= TILE_ENTRIES
        if is_small or max(window.outs) == 1:
            return False
        spans = self._spans(places.cpu().double())
        down, across, made = self._counts(spans, axes)
        entries = down * across
        if transposed:  # At worst, all the boxes lie on one row of cells.
            pairs = zip(spans, axes[:-1], strict=False)
            rows = [(span * (a.out / _all_bins(a))).clamp(1, a.size) for span, a in pairs]
            line = (entries / math.prod(rows)).sum()
        else:
            line = entries.max() / math.prod(window.outs[1:-1])
        # While a box's sides are made, each of their entries takes the room of eight.
        held = line + (down + across).sum() + 8 * made.max()
        # Each tile costs a pass over the whole input, which its entries must outweigh.
        return bool(held > TILE_ENTRIES and entries.sum() > 4 * math.prod(window.sizes))

    def _spans(self, boxes: Tensor) -> Sequence[Tensor]:
        """For each axis, how many cells each box spans."""
        lows, highs = (boxes[:, 1:] * self.scale).chunk(2, 1)
        return (highs - lows).abs_().unbind(1)[::-1]

    def _counts(self, spans: Sequence[Tensor], axes: Sequence[Axis]) -> tuple[Tensor, ...]:
        """For each box, about its entries `down` and `across`, and all that are made for those."""
        *others, across = map(partial(self.most_entries, is_merged=True), spans, axes)
        down = math.prod(others, start=torch.ones_like(across))
        return down, across, sum(map(self.most_entries, spans, axes), down * (len(others) > 1))

    def bags(
        self, places: Tensor, window: Window, transposed: bool, dtype: torch.dtype
    ) -> Iterator[Bags]:
        """The sides are made for some boxes at a time, to bound the memory."""
        boxes, parts = places.cpu().double(), []
        *_, made = self._counts(self._spans(boxes), window.axes[1:])
        counts = (made.cumsum(0) // sides.PART_ENTRIES).unique_consecutive(return_counts=True)[1]
        merged, first = partial(self.merged, transposed=transposed), 0
        for some in boxes.split(counts.tolist()):
            pairs = zip(
                self._sides(some, window, ranges, merged), sides.axes_of(window), strict=True
            )
            parts.append([sides.narrowed(side, first * axis.out, dtype) for side, axis in pairs])
            first += len(some)
        down, across = map(sides.joined, zip(*parts, strict=True))
        return sides.bags(down, across, window, transposed, places.device)

    def _sides(
        self,
        boxes: Tensor,
        window: Window,
        ranges: Ranges,
        merged: Callable[[Entries, Axis], Entries],
    ) -> tuple[Entries, Entries]:
        """The sides `down` and `across`."""
        corners, axes = boxes[:, 1:] * boxes.new_tensor([self.scale]), window.axes[1:]
        rank, each = len(axes), []
        for at, axis in enumerate(axes, 1):
            side = self.side(corners[:, rank - at], corners[:, 2 * rank - at], axis, ranges)
            each.append(merged(side, axis))
        return sides.down_of(each, axes, boxes, ranges), each[-1]


def _numbers(count: int, like: Tensor, first: int) -> Tensor:
    return torch.arange(first, first + count, device=like.device).to(like.dtype)


def _all_bins(axis: Axis) -> int:
    """The bins along a whole side of a box, of which a tile may have only some."""
    return axis.begin + axis.out + axis.end


class WholeBins(Bins):
    """The bins of `roi_pool`, which hold whole cells."""

    def side(self, low: Tensor, high: Tensor, axis: Axis, ranges: Ranges) -> Entries:
        low, high = _rounded(low)[:, None], _rounded(high)[:, None]
        # A quotient of whole numbers below 2**53 never rounds to, or past, a whole number.
        numbers = _numbers(axis.out + 1, low, axis.begin)
        edges = numbers * (high - low + 1).clamp(min=1) / _all_bins(axis)
        starts = (edges[:, :-1].floor() + low).clamp(0, axis.size).long().flatten()
        stops = (edges[:, 1:].ceil() + low).clamp(0, axis.size).long().flatten()
        return Entries(*ranges(starts, stops - starts))


def _rounded(x: Tensor) -> Tensor:
    """To the nearest whole number, and halves away from zero."""
    size = x.abs()
    return (size.floor() + (size - size.floor() >= 0.5).to(x.dtype)) * x.sign()


class SampledBins(Bins):
    """The bins of `roi_align`. Each sample gives two weighted cells along a side."""

    sampling_ratio: int = 0
    aligned: bool = False
    is_average: bool = True
    """False for ONNX's max mode, where weights are not divided by the number of samples."""

    def side(self, low: Tensor, high: Tensor, axis: Axis, ranges: Ranges) -> Entries:
        low, high = (low - 0.5, high - 0.5) if self.aligned else (low, high)
        whole = high - low if self.aligned else (high - low).clamp(min=1)
        length = whole[:, None] / _all_bins(axis)
        starts = low[:, None] + _numbers(axis.out, low, axis.begin) * length
        length = length.expand_as(starts).flatten()
        starts = starts.flatten()
        if self._has_many_samples():
            bins, at, shares = _run_ends(starts, length, self.sampling_ratio, axis.size, ranges)
            return self._linear(bins, at, shares, axis.size)
        if self.sampling_ratio > 0:
            grid = torch.zeros_like(length) + self.sampling_ratio
            first, count = torch.zeros_like(length), grid
        else:
            # Only the samples near the image are made, so that a huge box costs no more. They lie
            # over half a cell apart if there are several.
            grid = length.ceil().clamp(min=0)
            step = length.clamp(min=1) / grid.clamp(min=1)
            first = torch.minimum(((-2 - starts) / step - 1).floor().clamp(min=0), grid)
            last = torch.minimum(((axis.size + 1 - starts) / step + 1).ceil(), grid)
            count = (last - first).clamp(0, 2 * axis.size + 12)
        bins, numbers = ranges(torch.zeros_like(count).long(), count.long())
        start, span, samples, skipped = (
            each.index_select(0, bins) for each in (starts, length, grid, first)
        )
        at = start + (skipped + numbers.to(low.dtype) + 0.5) * span / samples
        side = self._linear(bins, at, samples.reciprocal(), axis.size)
        return side if self.is_average else _with_zeros(side, (count < grid).nonzero()[:, 0])

    def _has_many_samples(self) -> bool:
        """Whether `_run_ends` pays. That comes sooner for a maximum, which merges no entries."""
        return self.sampling_ratio > (16 if self.is_average else 4)

    def _linear(self, bins: Tensor, at: Tensor, shares: Tensor, size: int) -> Entries:
        """Two entries for each sample, which lies `at` a position and has a share in the mean."""
        inside = ((at >= -1) & (at <= size)).to(at.dtype)
        at = at.clamp(0, size - 1)
        below = at.floor()
        cells = torch.stack([below, (below + 1).clamp(max=size - 1)], 1).long().flatten()
        share = inside * shares if self.is_average else inside
        weights = torch.stack([(1 - (at - below)) * share, (at - below) * share], 1).flatten()
        side = Entries(torch.stack([bins, bins], 1).flatten(), cells, weights)
        # A weight of 0 would turn an infinity beside the sample into NaN.
        return side.at((weights > 0).nonzero()[:, 0]) if self.is_average else side

    def most_entries(self, spans: Tensor, axis: Axis, is_merged: bool = False) -> Tensor:
        if self.sampling_ratio <= 0:
            return super().most_entries(spans, axis)
        each = 2 * self.sampling_ratio * axis.out
        if is_merged and self.is_average:
            return super().most_entries(spans, axis).clamp(max=each)
        if self._has_many_samples():
            return (2 * super().most_entries(spans, axis)).clamp(max=each)
        return torch.full_like(spans, each)

    def merged(self, side: Entries, axis: Axis, transposed: bool) -> Entries:
        if not (self.is_average or transposed) or side.weights is None or not len(side.bags):
            return side
        keys, order = (side.bags * axis.size + side.rows).sort(stable=True)
        keys, counts = keys.unique_consecutive(return_counts=True)
        weights = torch.segment_reduce(side.weights[order], "sum", lengths=counts, unsafe=True)
        return Entries(keys // axis.size, keys % axis.size, weights)


def _run_ends(
    starts: Tensor, lengths: Tensor, samples: int, size: int, ranges: Ranges
) -> tuple[Tensor, Tensor, Tensor]:
    """Replaces a bin's many `samples` by a few. Returns their bins, positions and shares.

    A *run* is the samples of a bin that lie between the same two cells, or off the same end of the
    image. Along a run each weight changes linearly. So its first sample and its last have the mean
    of them all, and the greatest and the least weights too.
    """

    def places(numbers: Tensor) -> Tensor:
        return starts + (numbers + 0.5) * lengths / samples

    def gaps(numbers: Tensor) -> Tensor:
        """The cell before each sample. Off the image it is -2 or `size`."""
        at = places(numbers)
        return at.clamp(-2, size - 1).floor() + (at > size).to(at.dtype)

    first = gaps(torch.zeros_like(starts))
    counts = ((gaps(torch.zeros_like(starts) + (samples - 1)) - first).abs() + 1).clamp(max=samples)
    bins, runs = ranges(torch.zeros_like(counts).long(), counts.long())
    starts, lengths, first, counts = (
        each.index_select(0, bins)[:, None] for each in (starts, lengths, first, counts)
    )

    # A binary search finds how many samples come before each run, and before the next. It tries the
    # samples' own places, since another formula could round one to the wrong side of a cell.
    runs = torch.stack([runs, runs + 1], 1).to(starts.dtype)
    before = torch.zeros_like(runs)
    for bit in reversed(range(int(samples).bit_length())):
        more = (before + 2**bit).clamp(max=samples)
        before = torch.where((gaps(more - 1) - first).abs() < runs, more, before)
    # In a bin with more cells than samples, each sample is a run.
    start, stop = torch.where(counts < samples, before, runs).unbind(1)

    half = torch.where(stop - start > 1, (stop - start) / 2, 0)
    shares = torch.stack([stop - start - half, half], 1).flatten() / samples
    at = places(torch.stack([start, stop - 1], 1)).flatten()
    kept = (shares > 0).nonzero()[:, 0]
    return torch.stack([bins, bins], 1).flatten()[kept], at[kept], shares[kept]


def _with_zeros(side: Entries, bins: Tensor) -> Entries:
    """`side` with one more entry in each of `bins`, of weight 0, for samples that were not made."""
    assert side.weights is not None
    zeros = torch.zeros_like(bins)
    weights = torch.cat([side.weights, zeros.to(side.weights.dtype)])
    both = Entries(torch.cat([side.bags, bins]), torch.cat([side.rows, zeros]), weights)
    return both.at(both.bags.sort().indices)
