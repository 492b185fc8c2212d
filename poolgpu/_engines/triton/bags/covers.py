"""The transposes of boxes. A program owns a small tile of one image, for many channels.

It looks through all the boxes, and adds the bins that touch its tile in their order. So it needs no
atomics and no sort. Few tiles would leave the GPU idle, so then the boxes go in *parts*, each with
a result of its own, and those are added up afterwards.
"""

import functools
import math
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.triton.bags.plans import Tensors, replay, room_for
from poolgpu._engines.triton.bags.sides import Boxes, placed
from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.codegen.values import Number, Shape, cast, constant
from poolgpu._engines.triton.frame import WIDE, Divider, divider, power_of_two, unravel
from poolgpu._engines.triton.launch import launch
from poolgpu._ops.bags.boxes import Bins
from poolgpu._ops.bags.lists import as_rows
from poolgpu._ops.bags.ops import BagOp
from poolgpu._ops.geometry.window import ceil_div
from poolgpu._ops.tensors import working_dtype

_BUSY = 4096
"""About the programs, of one warp each, that keep a large GPU busy."""
_LEAST_PART = 16
"""The fewest boxes that are worth a part."""
_SCANNED = 128
"""The boxes that a program looks at in one step."""
_RUN = 64
"""About so many bins are added in sequence, and then those sums, which keeps a sum accurate."""


class _Rows(NamedTuple):
    """The bins' values and any winners, with each bin's planes side by side."""

    values: Any
    winners: Any
    width: Number
    unit: int
    """What `width` counts in, which shows that loads are aligned."""


class _Result(NamedTuple):
    pointer: Any
    strides: tuple[Number, ...]
    """Of the parts, the images and each further axis."""
    planes: tuple[Divider, ...]
    plane_strides: tuple[Number, ...]
    unit: int


def add_bins(
    boxes: Boxes,
    rows: _Rows,
    result: _Result,
    programs: tuple[Divider, ...],
    share: Number,
    shape: Shape,
    has_many_bins: bool,
) -> None:
    """A tile has that `shape`, with the planes last. A part has a `share` of the boxes.

    A box's bins are added all at once, unless they are too many for one run.
    """
    index, dtype, rank = rows.width.dtype, working_dtype(rows.values.dtype), len(boxes.sizes)
    image, part, *corner, block = unravel(tl.program_id(), programs)
    corner = [at * side for at, side in zip(corner, shape, strict=False)]
    cells = [at + tl.arange(shape, axis) for axis, at in enumerate(corner)]
    plane = block.to(index) * shape[-1] + tl.arange(shape, rank)
    is_plane = plane < rows.width * rows.unit
    number, zero = boxes.number(image, *cells), constant(0, dtype)

    def over(box: Number, ranges: list[State], row: Number, before: Number) -> Number:
        """`before`, plus the bins in these `ranges` along the remaining axes. No end means one."""
        if not ranges:
            offset = row * rows.width * rows.unit + plane
            value = tl.load(rows.values, offset, is_plane)
            if rows.winners is not None:
                value = tl.where(tl.load(rows.winners, offset, is_plane) == number, value, 0)
            return value if before is zero else before + value
        axis, (start, stop) = rank - len(ranges), ranges[0]

        def add(at: Number, state: State) -> State:
            own = row * boxes.bins[axis] + at
            if rows.winners is not None:
                return (over(box, ranges[1:], own, state[0]),)
            weight = boxes.bin(box, axis, at).weight(cast(cells[axis], torch.float64), dtype)
            value = over(box, ranges[1:], own, zero)
            # A weight of 0 would turn an infinity into NaN.
            return (tl.where(weight > 0, state[0] + weight * value, state[0]),)

        return (add(start, (before,)) if stop is None else tl.loop(stop, (before,), add, start))[0]

    def add_box(box: Number, sums: State) -> State:
        """`sums` are the number of recent terms, their sum, and that of the earlier ones."""
        ranges = [boxes.covering(box, n, at, at + shape[n]) for n, at in enumerate(corner)]
        counts = [stop - start for start, stop in ranges]

        def add(ranges: list[State], terms: Number, sums: State) -> State:
            sums = sums[0] + terms, over(box, ranges, box.to(index), sums[1]), sums[2]
            return tl.when(sums[0] >= _RUN, sums, lambda now: (0, zero, now[1] + now[2]))

        def add_one(number: Number, sums: State) -> State:
            pairs = zip(ranges, unravel(number, [*map(Divider, counts[1:])]), strict=True)
            return add([(start + at, None) for (start, _), at in pairs], 1, sums)

        terms = math.prod(counts)
        return tl.loop(terms, sums, add_one) if has_many_bins else add(ranges, terms, sums)

    def scan(turn: Number, sums: State) -> State:
        some = part * share + turn * _SCANNED + tl.arange((_SCANNED,), 0)
        is_near = (some < part * share + share) & (some < boxes.count)
        is_near = is_near & (boxes.extent(some, 0, is_near) == image)
        for axis, at in enumerate(corner):
            start, stop = [boxes.extent(some, 2 * axis + end, is_near) for end in (1, 2)]
            is_near = is_near & (start < at + shape[axis]) & (stop > at)

        def add_next(_: Number, state: State) -> State:
            box = tl.over_tile("min", tl.where(is_near & (some > state[0]), some, boxes.count))
            return box, *add_box(box, state[1:])

        count = tl.over_tile("sum", is_near.to(torch.int32))
        return tl.loop(count, (constant(-1, torch.int32), *sums), add_next)[1:]

    turns = (share + _SCANNED - 1) // _SCANNED
    _, recent, total = tl.loop(turns, (constant(0, torch.int32), zero, zero), scan)
    places = zip((part, image, *cells), result.strides, strict=True)
    offset = sum(cast(at, index) * step for at, step in places) * result.unit
    planes = zip(unravel(plane, result.planes), result.plane_strides, strict=True)
    offset = offset + sum(at * step for at, step in planes)
    is_cell = functools.reduce(operator.and_, map(operator.lt, cells, boxes.sizes), is_plane)
    tl.store(result.pointer, offset, total + recent, is_cell)


def _tile(width: int, dtype: torch.dtype, rank: int) -> Shape:
    """A warp's threads lie along the planes, and along the cells too where those are few."""
    lanes = min(power_of_two(width), 1024 // working_dtype(dtype).itemsize)
    sides = (2, 2) if lanes >= 32 else (4, 4)
    return *((1,) * rank + sides)[-rank:], lanes


def _add(tensors: Tensors, bins: Bins, images: int, outs: tuple[int, ...], shape: Shape) -> None:
    result, rank = tensors["result"], len(outs) + 1
    parts, *planes = result.shape[:-rank]
    sizes = result.shape[1 - rank :]
    width, count = math.prod(planes), len(tensors["table"])
    boxes = placed(bins, tensors["table"], sizes, outs)
    is_wide = max(result.numel(), count * math.prod(outs) * width + shape[-1]) >= WIDE
    index = torch.int64 if is_wide else torch.int32
    unit = math.gcd(width, 8)
    rows = _Rows(tensors["x"], tensors.get("winners"), Given(width // unit, index), unit)

    first, *steps = result.stride()
    plane_steps, steps = steps[:-rank], [first, *steps[-rank:]]
    is_across = plane_steps[-1] == 1
    unit = math.gcd(8, *steps) if is_across else 1
    strides: list[Number] = [Given(step // unit, index) for step in steps]
    plane_strides: list[Number] = [Given(step, index) for step in plane_steps]
    if is_across or steps[-1] == 1:
        (plane_strides if is_across else strides)[-1] = 1
    target = _Result(result, (*strides,), (*map(divider, planes[1:]),), (*plane_strides,), unit)

    extents = parts, *map(ceil_div, (*sizes, width), shape)
    arguments = (*map(divider, extents),), Given(ceil_div(count, parts)), shape
    # Three loops within the others would be slow to compile.
    has_many_bins = math.prod(outs) > 4 * _RUN or len(outs) > 2
    launch(add_bins, images * math.prod(extents), 1, boxes, rows, target, *arguments, has_many_bins)


def add(op: BagOp, y: Tensor, table: Tensor, winners: Tensor | None = None) -> list[Tensor]:
    """With `winners`, each bin's value goes to its winner, and otherwise to its weighted cells."""
    (images, *sizes), (count, *outs) = op.window.sizes, op.window.outs
    rank, (result,) = len(op.sizes), op.new_results(y)
    width = math.prod(y.shape[:-rank])
    shape = _tile(width, y.dtype, len(outs))
    tiles = images * math.prod(map(ceil_div, (*sizes, width), shape))
    parts = min(_BUSY // tiles, room_for(count) // _LEAST_PART)
    sums = result[None]
    if parts > 1:
        layout = (parts, *result.shape), (result.numel(), *result.stride())
        sums = y.new_empty_strided(*layout, dtype=working_dtype(y.dtype))
    tensors = {"table": table, "result": sums}
    for name, x in ("x", y), ("winners", winners):
        if x is not None:
            tensors[name] = as_rows(x, rank).contiguous().view(-1)
    form = op.placement, images, (*outs,), shape
    replay(_add, form, tensors, -rank, images=images, boxes=count)
    return [result.copy_(sums.sum(0)) if parts > 1 else result]
