"""Winners of small windows on a CPU, by torch's channels_last kernel, on data in any layout.

That kernel is ten times as quick as torch's other one, and quicker than keys, but its vectors run
across channels. So the taps of all axes but the first are copied out as the pixels of a narrow
image, whose channels are the windows. An index in that image is a winner but for a constant.
"""

import functools
import itertools
import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.tensor import costs, scratch
from poolgpu._engines.tensor.tensors import Ranges, keep, part, remembered
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._engines.tensor.traversal.folds import Taps
from poolgpu._engines.tensor.traversal.regions import slabs
from poolgpu._engines.tensor.traversal.runs import window_starts
from poolgpu._engines.tensor.traversal.sweep import Chunk, Sweep, sweep_for
from poolgpu._engines.tensor.winners import flat, starts_of
from poolgpu._ops.geometry.window import Window, ceil_div
from poolgpu._ops.order import OrderStatistic
from poolgpu._ops.tensors import along, bits, result_strides

_MAXIMUM = torch.ops.aten.max_pool2d_with_indices.default


def sweep_of(op: OrderStatistic, x: Tensor) -> Sweep | None:
    """The chunks for a call that should be stacked."""
    window = op.window
    if not (x.is_cpu and costs.is_stacked(op, x.dtype)):
        return None
    copies = math.prod(max(axis.kernel / axis.stride, 1) for axis in window.axes[_walks(window) :])
    sweep = sweep_for(window, x, int(x.element_size() * copies), is_padded=True)
    return (
        sweep if sweep.is_sliding and sweep.tiling.terms == tuple(map(len, sweep.terms)) else None
    )


def _walks(window: Window) -> bool:
    """Whether the kernel itself can walk down the first axis."""
    return len(window.axes) > 1 and window.axes[0].dilation == 1


def pool(
    op: OrderStatistic,
    sweep: Sweep,
    chunk: Chunk,
    x: Tensor,
    mask: Tensor | None,
    results: list[Tensor],
) -> bool:
    """Writes a chunk's values and winners, and returns whether they are exact."""
    (planes, outs), window, is_least = chunk, sweep.window, op.reducer.prefers_least
    region, plan = sweep.region(planes, outs, sweep.terms), _plan(sweep, outs)
    cells, kept = region.cells(x, op.window.padding_value), region.kept(mask)
    cells = cells.abs() if op.reducer.is_absolute else cells
    cells = keep(-cells if is_least else cells, kept, -math.inf)

    shape = cells.shape[: len(planes)]
    images = scratch.dense(x, (math.prod((*shape, *plan.image)),), (1,), x.dtype)
    for gap in plan.gaps:
        gap.of(images, shape).fill_(-math.inf)
    phases = _phases(cells) if window.axes[-1].stride == 2 else None
    for target, slices in plan.copies:
        source = cells
        if phases:
            *slices, last = slices
            source, slices = (
                phases[last.start % 2],
                [*slices, slice(last.start // 2, (last.stop + 1) // 2)],
            )
        target.of(images, shape).copy_(source[(..., *slices)])
    images = images.view(-1, *plan.image).permute(0, 3, 1, 2)
    largest, indices = _MAXIMUM(images, plan.kernel, (plan.stride, 1))

    values, winners = (part(result, *planes, *outs) for result in results)
    values.copy_(plan.results.of(largest.neg_() if is_least else largest, shape))
    winners.copy_(plan.results.of(indices, shape))
    if _walks(window):
        winners.sub_(_origins(len(outs[0]), plan.stride * plan.kernel[1], len(outs), winners.dtype))
    # Padding or a masked cell can only win where the best real cell is an infinity.
    if kept is None and region.real == region.ranges:
        return True
    return bool(values.amax() < math.inf if is_least else values.amin() > -math.inf)


def pool_listed(op: OrderStatistic, x: Tensor, starts: Tensor, results: list[Tensor]) -> None:
    """Writes the results of listed windows, whose taps are gathered."""
    window, rank = op.window, len(op.window.axes)
    outs, pitches = tuple(map(range, window.outs)), result_strides(window.sizes, 1, False)
    taps = itertools.product(*[range(axis.kernel) for axis in window.axes])
    offsets = [sum(map(operator.mul, tap, pitches)) for tap in taps]
    nbytes = 4 * max(math.prod(window.sizes), math.prod(window.outs) * (window.cells + 4))
    for planes in chunks.groups(tuple(map(range, x.shape[:-rank])), nbytes):
        cells = part(x, *planes, *map(range, window.sizes)).reshape(-1, math.prod(window.sizes))
        listed = starts_of(starts, planes)
        firsts = [
            window_starts(window, dim, outs[dim], listed, x.device) for dim in range(-rank, 0)
        ]
        index = flat(firsts, pitches).reshape(len(cells), -1)
        pixels = x.new_empty(len(offsets), *index.shape)
        for pixel, offset in zip(pixels, offsets, strict=True):
            torch.gather(cells[:, offset:], 1, index, out=pixel)
        image = pixels.view(1, 1, len(offsets), -1).permute(0, 3, 1, 2)
        for result, found in zip(results, _MAXIMUM(image, (1, len(offsets))), strict=False):
            target = part(result, *planes, *outs)
            target.copy_(found.view(target.shape))


class _View(NamedTuple):
    """A view of each of the planes of a dense tensor, which are `pitch` apart."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    pitch: int

    def of(self, x: Tensor, planes: tuple[int, ...]) -> Tensor:
        apart = _apart(planes, self.pitch)
        return x.as_strided(
            (*planes, *self.shape), (*apart, *self.strides), x.storage_offset() + self.offset
        )

    def only(self, box: Sequence[range]) -> "_View":
        offset = sum(each.start * stride for each, stride in zip(box, self.strides, strict=True))
        return self._replace(shape=tuple(map(len, box)), offset=self.offset + offset)


@functools.lru_cache(maxsize=256)
def _apart(planes: tuple[int, ...], pitch: int) -> list[int]:
    return result_strides((*planes, pitch), 1, False)[:-1]


class _Plan(NamedTuple):
    image: tuple[int, int, int]
    """The height, width and channels of a plane's image."""
    kernel: tuple[int, int]
    stride: int
    copies: list[tuple[_View, list[Any]]]
    """For each pixel of a row: where its taps go, and which real cells they are."""
    gaps: list[_View]
    results: _View


@functools.lru_cache(maxsize=256)
def _plan(sweep: Sweep, outs: Ranges) -> _Plan:
    window, first = sweep.window, int(_walks(sweep.window))
    _, _, ranges, real = sweep.region((), outs, sweep.terms)
    lines = [
        Taps(len(some), axis.kernel, axis.stride, axis.dilation, read.start - held.start)
        for axis, some, read, held in zip(window.axes, outs, ranges, real, strict=True)
    ]
    kernel, stride = (lines[0].kernel, lines[0].stride) if first else (1, 1)
    if first:
        lines[0] = Taps(len(ranges[0]), 1, first=lines[0].first)
    sizes = [line.out for line in lines]
    height, width, windows = (
        sizes[0] if first else 1,
        math.prod(line.kernel for line in lines),
        math.prod(sizes[first:]),
    )
    channels = ceil_div(windows, costs.LANES) * costs.LANES
    inner, pitch = result_strides(sizes[first:], 1, False), height * width * channels

    copies, whole = [], tuple(map(range, sizes))
    gaps = [_View((height * width, channels - windows), (channels, 1), windows, pitch)] * (
        channels > windows
    )
    for pixel, taps in enumerate(itertools.product(*[range(line.kernel) for line in lines])):
        view = _View(tuple(sizes), (*[width * channels] * first, *inner), pixel * channels, pitch)
        met = tuple(
            line.met(len(held), tap) for line, held, tap in zip(lines, real, taps, strict=True)
        )
        gaps += [view.only(slab) for slab in slabs(whole, met)]
        if all(met):
            copies.append(
                (
                    view.only(met),
                    [
                        line.only(some).slice(tap)
                        for line, some, tap in zip(lines, met, taps, strict=True)
                    ],
                )
            )
    rows = len(outs[0]) if first else 1
    results = _View(tuple(map(len, outs)), (*[channels] * first, *inner), 0, rows * channels)
    return _Plan((height, width, channels), (kernel, width), stride, copies, gaps, results)


def _phases(x: Tensor) -> list[Tensor] | None:
    """The even columns and the odd ones, if they can be had as the halves of wider integers.

    That takes whole vectors, and a third of the time of a strided copy.
    """
    *others, step = x.stride()
    is_odd = any(each % 2 for each in (x.shape[-1], x.storage_offset(), *others))
    if is_odd or step != 1 or x.element_size() == 8 or sys.byteorder != "little" or not x.numel():
        return None
    words = bits(x)
    pairs = words.view(torch.int64 if x.element_size() == 4 else torch.int32)
    return [each.to(words.dtype).view(x.dtype) for each in (pairs, pairs >> 8 * x.element_size())]


@remembered
def _origins(rows: int, step: int, rank: int, dtype: torch.dtype) -> Tensor:
    """The index of the first tap in each row of windows, modulo the range of `dtype`."""
    return along(torch.arange(0, rows * step, step, device="cpu").to(dtype), -rank)
