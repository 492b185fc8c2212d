"""Cuts a problem that is too large for the adapter into pieces that fit."""

import bisect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from poolgpu._errors import TooLargeError
from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._planner import Plan
from poolgpu.shaders._problem import PassAxis, Problem, plain_axis

_MAX_LONE_WINDOWS = 4096
"""How many results a plane may have if its windows are too large to share a piece."""

StartBounds = tuple[Sequence[int], Sequence[int]]
"""Along a listed axis: each window's least start among the planes, and its greatest."""
Starts = Mapping[int, StartBounds]
Planner = Callable[[Problem], Plan]


class Piece(NamedTuple):
    """A box of a problem's targets, and the sources that they need."""

    problem: Problem
    sources: tuple[range, ...]
    """A range for each dimension of the source. It reaches outside where padding has a mode."""
    targets: tuple[range, ...]


def _cells(axis: PassAxis, windows: range, starts: StartBounds | None) -> range:
    """The cells that `windows` reach."""
    first, last = windows[0], windows[-1]
    if starts:
        return range(starts[0][first], starts[1][last] + axis.kernel)
    low = max(axis.low, axis.start(first))
    high = axis.start(last) + (axis.taps(last).stop - 1) * axis.dilation + 1
    if len(windows) > 1 and axis.kind == "sliding":
        high = min(axis.high, axis.start(last) + axis.span)
    low = min(low, axis.high - 1)
    return range(low, max(high, low + 1))


def _windows(axis: PassAxis, cells: range, starts: StartBounds | None) -> range:
    """The windows that reach `cells`."""
    if starts:
        low = bisect.bisect_right(starts[1], cells[0] - axis.kernel)
        high = bisect.bisect_left(starts[0], cells.stop)
    elif axis.kind == "adaptive":
        low = cells[0] * axis.out // axis.size
        high = ceil_div(cells.stop * axis.out, axis.size)
    else:
        low = ceil_div(cells[0] + axis.begin - axis.span + 1, axis.stride)
        high = (cells[-1] + axis.begin) // axis.stride + 1
    low = min(max(low, 0), axis.out - 1)
    return range(low, max(min(high, axis.out), low + 1))


def _narrowed(problem: Problem, targets: tuple[range, ...], starts: Starts) -> Piece:
    """The piece that makes `targets`. Padding that has a mode becomes part of its source."""
    axes, sources, listed = [], [targets[0]], 0
    for at, (axis, written) in enumerate(zip(problem.axes, targets[1:], strict=True)):
        read = written
        if axis.is_plain:
            axis = plain_axis(len(written))
        elif axis.kind == "indexed":
            read = range(axis.reads)
        elif not problem.sources:
            axis = axis.shifted(written[0], 0)._replace(out=len(written))
        else:
            read = (_windows if axis.transposed else _cells)(axis, written, starts.get(at))
            windows, cells = (read, written) if axis.transposed else (written, read)
            axis = axis.shifted(windows[0], cells[0])
            axis = axis._replace(size=len(cells), out=len(windows), low=0, high=len(cells))
        if axis.kind == "listed":
            axis, listed = axis._replace(skip=listed), listed + axis.out
        axes.append(axis)
        sources.append(read)
    piece = problem._replace(
        outer=len(targets[0]),
        planes=len(targets[0]),
        channels=len(targets[-1]) if problem.channels > 1 else 1,
        axes=tuple(axes),
        table_width=listed or 1,
    )
    return Piece(piece, tuple(sources), targets)


def _halves(targets: tuple[range, ...], dim: int) -> list[tuple[range, ...]]:
    middle = len(targets[dim]) // 2
    parts = (targets[dim][:middle], targets[dim][middle:])
    return [(*targets[:dim], part, *targets[dim + 1 :]) for part in parts]


def _best_cut(problem: Problem, piece: Piece, starts: Starts, must_cut: bool) -> int | None:
    """The first dimension along which half the targets need at most 3/4 of the sources.

    If there is none and the piece `must_cut`, the dimension along which they need the least.
    """
    kept = {}
    for dim, extent in enumerate(piece.targets):
        if len(extent) > 1 and (dim == 0 or problem.axes[dim - 1].kind != "indexed"):
            half = _narrowed(problem, _halves(piece.targets, dim)[1], starts)
            kept[dim] = len(half.sources[dim]) / len(piece.sources[dim])
            if kept[dim] <= 0.75:
                return dim
    return min(kept, key=kept.__getitem__, default=None) if must_cut else None


def _check_extent(problem: Problem, binding_bytes: int, plan: Planner) -> None:
    """Refuse a plane that would fall into a piece for nearly every result."""
    pooled = [axis for axis in problem.axes if axis.kind != "indexed" and not axis.is_plain]
    extent = math.prod(
        min(axis.reads, axis.terms * axis.step)
        if axis.transposed
        else min(axis.span, axis.high - axis.low)
        for axis in pooled
    )
    results, most = math.prod(axis.writes for axis in pooled), binding_bytes // 16
    plane = problem._replace(outer=1, planes=1, channels=1, axes=tuple(pooled))
    if problem.sources and extent > most and results > _MAX_LONE_WINDOWS and not plan(plane).fits:
        raise TooLargeError(
            f"the kernel spans {extent:,} cells of a plane too large for the adapter to hold at "
            f"once; above {most:,} cells, such a plane may have at most "
            f"{_MAX_LONE_WINDOWS:,} windows, not {results:,}"
        )


def cut_up(problem: Problem, starts: Starts, binding_bytes: int, plan: Planner) -> Iterator[Piece]:
    """Halve over planes, then along the axes with a halo, until each piece fits and is lean.

    A piece of a single result comes out even if it does not fit, and one that is mostly halo even
    if it is not lean.
    """
    _check_extent(problem, binding_bytes, plan)
    pending = [tuple(range(extent) for extent in problem.target_shape)]
    while pending:
        piece = _narrowed(problem, pending.pop(), starts)
        own = plan(piece.problem)
        dim = None if own.fits and own.is_lean else _best_cut(problem, piece, starts, not own.fits)
        if dim is None:
            yield piece
        else:
            pending += reversed(_halves(piece.targets, dim))
