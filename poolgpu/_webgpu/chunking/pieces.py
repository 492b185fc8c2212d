"""Cuts a problem that is too large for the adapter into pieces that fit."""

import bisect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from poolgpu._core.window import ceil_div
from poolgpu._errors import ArgumentError
from poolgpu.shaders._problem import Line, Problem, plain_line

_HUGE_WINDOW_OUTPUTS = 4096
"""How many results a plane may have if its windows are too large to share a piece."""

Starts = Mapping[int, tuple[Sequence[int], Sequence[int]]]
"""For each listed line, each window's least and greatest start among the planes."""


class Piece(NamedTuple):
    """A box of a problem's targets, and the sources that they need."""

    problem: Problem
    sources: tuple[range, ...]
    """A range for each dimension of the source. It reaches outside where padding has a mode."""
    targets: tuple[range, ...]


def _cells(line: Line, windows: range, starts: tuple[Sequence[int], Sequence[int]] | None) -> range:
    """The cells that `windows` reach."""
    first, last = windows[0], windows[-1]
    if starts:
        return range(starts[0][first], starts[1][last] + line.kernel)
    low = max(line.low, line.start(first))
    high = line.start(last) + (line.taps(last).stop - 1) * line.dilation + 1
    if len(windows) > 1:
        high = min(line.high, line.start(last) + line.span) if line.kind == "sliding" else high
    low = min(low, line.high - 1)
    return range(low, max(high, low + 1))


def _windows(line: Line, cells: range, starts: tuple[Sequence[int], Sequence[int]] | None) -> range:
    """The windows that reach `cells`."""
    if starts:
        low = bisect.bisect_right(starts[1], cells[0] - line.kernel)
        high = bisect.bisect_left(starts[0], cells.stop)
    elif line.kind == "adaptive":
        low = cells[0] * line.out // line.size
        high = ceil_div(cells.stop * line.out, line.size)
    else:
        low = ceil_div(cells[0] + line.begin - line.span + 1, line.stride)
        high = (cells[-1] + line.begin) // line.stride + 1
    low = min(max(low, 0), line.out - 1)
    return range(low, max(min(high, line.out), low + 1))


def narrowed(problem: Problem, targets: tuple[range, ...], starts: Starts) -> Piece:
    """The piece that makes `targets`. Padding that has a mode becomes part of its source."""
    lines, sources, listed = [], [targets[0]], 0
    for at, (line, written) in enumerate(zip(problem.lines, targets[1:], strict=True)):
        read = written
        if line.is_plain:
            line = plain_line(len(written))
        elif line.kind == "indexed":
            read = range(line.reads)
        elif not problem.sources:
            line = line.shifted(written[0], 0)._replace(out=len(written))
        else:
            read = (_windows if line.transposed else _cells)(line, written, starts.get(at))
            windows, cells = (read, written) if line.transposed else (written, read)
            line = line.shifted(windows[0], cells[0])
            line = line._replace(size=len(cells), out=len(windows), low=0, high=len(cells))
        if line.kind == "listed":
            line, listed = line._replace(skip=listed), listed + line.out
        lines.append(line)
        sources.append(read)
    piece = problem._replace(
        outer=len(targets[0]),
        planes=len(targets[0]),
        channels=len(targets[-1]) if problem.channels > 1 else 1,
        lines=tuple(lines),
        table_width=listed or 1,
    )
    return Piece(piece, tuple(sources), targets)


def _halves(targets: tuple[range, ...], dim: int) -> list[tuple[range, ...]]:
    middle = len(targets[dim]) // 2
    parts = (targets[dim][:middle], targets[dim][middle:])
    return [(*targets[:dim], part, *targets[dim + 1 :]) for part in parts]


def _best_cut(problem: Problem, piece: Piece, starts: Starts) -> int | None:
    """The first dimension whose halves share little, or else the one where they share least."""
    kept = {}
    for dim, extent in enumerate(piece.targets):
        if len(extent) > 1 and (dim == 0 or problem.lines[dim - 1].kind != "indexed"):
            half = narrowed(problem, _halves(piece.targets, dim)[1], starts)
            kept[dim] = len(half.sources[dim]) / len(piece.sources[dim])
            if kept[dim] <= 0.75:
                return dim
    return min(kept, key=kept.__getitem__, default=None)


def _check_extent(problem: Problem, binding_bytes: int, fits: Callable[[Problem], bool]) -> None:
    """Refuse a plane that would fall into a piece for nearly every result."""
    pooled = [line for line in problem.lines if line.kind != "indexed" and not line.is_plain]
    extent = math.prod(
        min(line.reads, line.terms * line.step)
        if line.transposed
        else min(line.span, line.high - line.low)
        for line in pooled
    )
    results, most = math.prod(line.writes for line in pooled), binding_bytes // 16
    plane = problem._replace(outer=1, planes=1, channels=1, lines=tuple(pooled))
    if problem.sources and extent > most and results > _HUGE_WINDOW_OUTPUTS and not fits(plane):
        raise ArgumentError(
            f"the kernel spans {extent:,} cells of a plane too large for the adapter to hold at "
            f"once; above {most:,} cells, such a plane may have at most "
            f"{_HUGE_WINDOW_OUTPUTS:,} windows, not {results:,}"
        )


def cut_up(
    problem: Problem, starts: Starts, binding_bytes: int, fits: Callable[[Problem], bool]
) -> Iterator[Piece]:
    """Halve over planes, then along the axes with a halo, until each piece `fits`.

    A piece of a single result comes out even if it does not fit.
    """
    _check_extent(problem, binding_bytes, fits)
    pending = [tuple(range(extent) for extent in problem.target_shape)]
    while pending:
        piece = narrowed(problem, pending.pop(), starts)
        dim = None if fits(piece.problem) else _best_cut(problem, piece, starts)
        if dim is None:
            yield piece
        else:
            pending += reversed(_halves(piece.targets, dim))
