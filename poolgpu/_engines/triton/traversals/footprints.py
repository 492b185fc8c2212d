"""Large footprints, at a cost that follows their runs of taps and not their area.

The first kernel reduces a *span* of each of a few lengths from every cell. Each run is two or three
such spans, which the second kernel reads by a table.
"""

import math

import numpy as np
import torch

from poolgpu._engines.triton.axes import Sliding, reached, sliding_line
from poolgpu._engines.triton.codegen import language as tl
from poolgpu._engines.triton.codegen.language import State
from poolgpu._engines.triton.codegen.values import Number
from poolgpu._engines.triton.frame import THREADS, Tiles, given
from poolgpu._engines.triton.reducers.base import Reducer
from poolgpu._engines.triton.tables import table
from poolgpu._engines.triton.traversals.passes import Pass
from poolgpu._ops.geometry.footprint import grid, runs
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.tensors import new_result

_MOST = 4096
"""Of runs, and of the taps in one. Past that, a thread's sum is too long to be accurate."""


def spans(
    tiles: Tiles,
    reducer: Reducer,
    lines: tuple[Sliding, ...],
    axis: int,
    lengths: tuple[int, ...],
    height: Number,
    transposed: bool,
) -> None:
    """The spans of each length lie `height` after the last ones, along the first axis."""
    site, state = tiles.site(), reducer.identity()

    def source(tap: Number) -> State:
        positions = list(site.cells)
        positions[axis] = positions[axis] + tap * lines[axis].dilation
        reaches = [line.source(at) for line, at in zip(lines, positions, strict=True)]
        return reducer.moved(reducer.fetch(reached(site, reaches), not transposed), tap)

    for level, (start, stop) in enumerate(zip((0, *lengths), lengths, strict=False)):
        more = tl.loop(stop, reducer.identity(), lambda t, s: reducer.combine(s, source(t)), start)
        state = reducer.combine(state, more)
        cells = site.cells[0] + height * level, *site.cells[1:]
        reducer.emit(state, site._replace(cells=cells), False)


def pieces(
    tiles: Tiles,
    reducer: Reducer,
    strides: tuple[int, ...],
    entries: tl.Pointer,
    count: Number,
    transposed: bool,
) -> None:
    """The `entries` have the offset of each piece's span, and then the first tap of each."""
    site, identity = tiles.site(), reducer.identity()
    corner = site._replace(cells=tuple([at * s for at, s in zip(site.cells, strides, strict=True)]))

    def piece(number: Number) -> State:
        offset = corner.offset("state0") + tl.load(entries, number).to(tiles.count.dtype)
        state = [
            tl.load(site.views[f"state{at}"].pointer, offset, site.is_item).to(like.dtype)
            for at, like in enumerate(identity)
        ]
        return reducer.moved(tuple(state), tl.load(entries, count + number).to(torch.int32))

    reducer.emit(reducer.total(count, piece), site, transposed)


def _split(length: int, longest: int, is_idempotent: bool) -> list[tuple[int, int]]:
    """The start and the length of each span that makes up a run."""
    if is_idempotent:
        span = 1 << length.bit_length() - 1
        return [(start, span) for start in sorted({0, length - span})]
    base = math.ceil((longest + 1) ** (1 / 3))
    digits = length - length % base**2, length % base**2 - length % base, length % base
    return [(sum(digits[:at]), span) for at, span in enumerate(digits) if span]


def _extents(window: Window, transposed: bool) -> list[int]:
    """The positions that some tap of some target has along each axis."""
    return [(a.size - 1 if transposed else (a.out - 1) * a.stride) + a.span for a in window.axes]


def refusal(window: Window) -> str | None:
    _, found = runs(grid(window.footprint, window.kernel))
    if max(len(found), *[run.length for run in found]) > _MOST:
        return f"the footprint has over {_MOST} runs of taps, or so many taps in one"
    if math.prod(_extents(window, True)) > 16 * math.prod(window.sizes) + 2**16:
        return "the footprint reaches far past the input"
    return None


def footprint(each: Pass) -> None:
    reducer, window, transposed = each.reducer, each.window, each.transposed
    taps = grid(window.footprint, window.kernel)
    axis, found = runs(np.flip(taps) if transposed else taps)
    longest = max(run.length for run in found)
    split = [(run.first, _split(run.length, longest, reducer.is_idempotent)) for run in found]
    lengths = sorted({span for _, some in split for _, span in some})

    extents, tensors, like = _extents(window, transposed), each.tensors, each.written
    sizes = extents[0] * len(lengths), *extents[1:]
    levels = [new_result(like, window, sizes, dtype) for dtype in reducer.stored]
    lines = tuple([sliding_line(window, axis, transposed) for axis in window.axes])
    first = each._replace(tensors={**tensors, **{f"next{at}": x for at, x in enumerate(levels)}})
    arguments: tuple = reducer, lines, axis, tuple(lengths), given(extents[0]), transposed
    first.frame().launch(spans, extents, *arguments, shape=(THREADS,))

    offsets, numbers, steps = [], [], levels[0].stride()[-len(extents) :]
    for corner, some in split:
        for start, span in some:
            tap = np.array(corner)
            tap[axis] += start
            offset = tap * [a.dilation for a in window.axes] @ steps
            offsets.append(int(offset) + lengths.index(span) * extents[0] * steps[0])
            numbers.append(int(tap @ each.tap_strides))
    entries = table(offsets + numbers * reducer.has_taps, torch.int64, like)
    strides = tuple([1 if transposed else a.stride for a in window.axes])
    second = each._replace(tensors={**tensors, **{f"state{at}": x for at, x in enumerate(levels)}})
    arguments = reducer, strides, entries, given(len(offsets)), transposed
    second.frame().launch(pieces, each.targets, *arguments, shape=(2 * THREADS,))
