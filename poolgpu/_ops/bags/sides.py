"""Joins the sides of boxes into the lists of their bins' cells.

A bin is separable: it holds each cell that one of its entries along every axis names. A *side* has
those entries for one axis, as `Entries` whose bags are the boxes' bins along that axis.

Any input counts as images of rows. `across` is the side of its last axis, and `down` that of its
rows, which are numbered on from one image to the next. A signal has one row, and a volume those of
all its slices.
"""

import bisect
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from poolgpu._ops.bags.lists import Bags, Entries, Ranges, offsets_of, ranges
from poolgpu._ops.geometry.window import Axis, Window

PART_ENTRIES = 1 << 19
"""About how many entries and bags are made at a time, which bounds the memory."""


def axes_of(window: Window) -> tuple[Axis, Axis]:
    """The axes of `down` and of `across`."""
    return Axis(math.prod(window.sizes[1:-1]), math.prod(window.outs[1:-1]), 1), window.axes[-1]


def down_of(
    sides: Sequence[Entries], axes: Sequence[Axis], boxes: Tensor, ranges: Ranges
) -> Entries:
    """`down`, from the side of each axis. In a volume its entries are not in the order of bins."""
    images, first = boxes[:, 0].long(), sides[0]
    if len(sides) == 1:
        ones = torch.ones_like(images)
        return Entries(ones.cumsum(0) - 1, images, None if first.weights is None else ones.double())
    images = images.index_select(0, first.bags // axes[0].out)
    down = first._replace(rows=first.rows + images * axes[0].size)
    if len(sides) == 2:
        return down
    return product(down, sides[1], widths_of(sides[1], axes[1], boxes), axes[0], axes[1], ranges)


def widths_of(side: Entries, axis: Axis, boxes: Tensor) -> Tensor:
    """How many entries of `side` each box has, by ops that export."""
    owners, widths = side.bags // axis.out, torch.zeros_like(boxes[:, 0], dtype=torch.int64)
    return widths.scatter_add(0, owners, torch.ones_like(owners))


def product(
    down: Entries, across: Entries, widths: Tensor, y: Axis, x: Axis, ranges: Ranges
) -> Entries:
    """Pairs each entry `down` a box with each one `across` it. `widths` counts the latter."""
    boxes, firsts = down.bags // y.out, widths.cumsum(0, dtype=widths.dtype) - widths
    left, right = ranges(firsts.index_select(0, boxes), widths.index_select(0, boxes))
    bags = (down.bags * x.out).index_select(0, left) + across.bags.index_select(0, right) % x.out
    rows = (down.rows * x.size).index_select(0, left) + across.rows.index_select(0, right)
    if down.weights is None or across.weights is None:
        return Entries(bags, rows)
    weights = down.weights.index_select(0, left) * across.weights.index_select(0, right)
    return Entries(bags, rows, weights)


def narrowed(side: Entries, first: int, dtype: torch.dtype) -> Entries:
    """`side` in int32 and `dtype`, with its bags counted from `first`."""
    weights = None if side.weights is None else side.weights.to(dtype)
    return Entries(side.bags.int() + first, side.rows.int(), weights)


def joined(parts: Sequence[Entries]) -> Entries:
    if len(parts) == 1:
        return parts[0]
    return Entries(*[torch.cat(each) for each in zip(*parts, strict=True) if each[0] is not None])


def _moved(side: Entries, device: torch.device) -> Entries:
    return Entries(*[each.to(device) for each in side if each is not None])


def bags(
    down: Entries, across: Entries, window: Window, transposed: bool, device: torch.device
) -> Iterator[Bags]:
    """The bags on `device`, from sides on the host.

    A part is some whole *lines*: rows of a box's bins, or if `transposed` rows of an image's cells.
    """
    (images, count, *_), (y, x) = window.axes[0], axes_of(window)
    widths = (across.bags // x.out).bincount(minlength=count)
    own = down.rows if transposed else down.bags
    lines, length = (images * y.size, x.size) if transposed else (count * y.out, x.out)
    firsts = offsets_of(own.bincount(minlength=lines))
    if transposed or len(window.axes) > 3:
        down = down.at(own.sort(stable=True).indices)
    costs = offsets_of(widths[down.bags // y.out])[firsts]
    costs += torch.arange(lines + 1, device="cpu") * length

    down, across = (_moved(each, device) for each in (down, across))
    widths = widths.to(device, torch.int32)
    columns = offsets_of(across.bags.bincount(minlength=count * x.out).int())
    start, totals = 0, costs.numpy()
    while start < lines:
        stop = max(bisect.bisect_right(totals, totals[start] + PART_ENTRIES) - 1, start + 1)
        if transposed:
            some = down.at(slice(int(firsts[start]), int(firsts[stop])))
            entries = product(some, across, widths, y, x, ranges).transposed()
            entries.bags.sub_(start * length)
            yield entries.grouped((stop - start) * length)
        else:
            own = firsts[start : stop + 1].to(device, torch.int32)
            yield _bins(down, across, start, own, columns, y, x)
        start = stop


def _bins(
    down: Entries, across: Entries, line: int, firsts: Tensor, columns: Tensor, y: Axis, x: Axis
) -> Bags:
    """What `product` gives for some lines of bins from `line` on, but already in order.

    `firsts` has the offsets in `down` of those lines, and `columns` those in `across` of all bins.
    """
    boxes = torch.arange(line, line + len(firsts) - 1, device=firsts.device) // y.out
    own = (boxes[:, None] * x.out + torch.arange(x.out, device=firsts.device)).flatten()
    starts, widths = columns[own], columns[own + 1] - columns[own]
    heights = firsts.diff().repeat_interleave(x.out)
    # Each bin is cut into its rows, and then each of those into its cells.
    bins, left = ranges(firsts[:-1].repeat_interleave(x.out), heights)
    strips, right = ranges(starts.index_select(0, bins), widths.index_select(0, bins))
    rows = down.rows.index_select(0, left).mul_(x.size).index_select(0, strips)
    rows += across.rows.index_select(0, right)
    if down.weights is None or across.weights is None:
        return Bags(offsets_of(heights * widths), rows)
    weights = down.weights.index_select(0, left).index_select(0, strips)
    return Bags(
        offsets_of(heights * widths), rows, weights.mul_(across.weights.index_select(0, right))
    )
