"""Turns winners into cells, and reads at those."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import (
    Ranges,
    both,
    cached_table,
    keep,
    new_results,
    part,
    planes_as_rows,
)
from poolgpu._engines.tensor.traversal.chunks import Chunk
from poolgpu._engines.tensor.traversal.runs import numbers, window_starts
from poolgpu._engines.tensor.traversal.sweep import sweep_for
from poolgpu._ops import padding
from poolgpu._ops.geometry.window import Window, ceil_div
from poolgpu._ops.order import Indices, WinnerGather
from poolgpu._ops.tensors import along, bits, result_strides

_MOST_SHIFTED = 1 << 14
"""Up to so many taps, a product that stands in for a division fits in 32 bits."""


def none_of(dtype: torch.dtype) -> int:
    """The winner of an empty window."""
    return -1 if dtype.is_signed else torch.iinfo(dtype).max


def starts_of(starts: Tensor | None, planes: Ranges) -> Tensor | None:
    """The `starts` of listed windows in some planes."""
    return None if starts is None else part(starts, *planes, range(starts.shape[-1]))


def _taps(winners: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """The winners in `dtype`, and which windows have one, unless all do."""
    none, found = none_of(winners.dtype), None
    if not (strategy_of(winners).reads_values and _all_found(winners)):
        found = winners != none
    taps = winners.to(dtype, copy=True)
    return taps.bitwise_and_(0xFFFF) if winners.dtype == torch.int16 else taps, found


def _all_found(winners: Tensor) -> bool:
    return bool(winners.amin() >= 0 if winners.dtype.is_signed else winners.amax() < 0xFF)


def _quotient(taps: Tensor, divisor: int, window: Window) -> Tensor:
    """`taps // divisor`. A CPU divides one by one, but multiplies and shifts whole vectors."""
    if not strategy_of(taps).has_scalar_ops or window.cells > _MOST_SHIFTED:
        return taps.div(divisor, rounding_mode="trunc")
    shift = (window.cells * divisor - 1).bit_length()
    return (taps * ceil_div(1 << shift, divisor)).bitwise_right_shift_(shift)


def places(
    winners: Tensor, window: Window, outs: Ranges, starts: Tensor | None
) -> tuple[list[Tensor], Tensor | None]:
    """Each winner's place along each axis, padding included, and which windows have a winner."""
    taps, found = _taps(winners, torch.int64)
    coordinates: list[Tensor] = []
    for dim in range(-1, -len(outs) - 1, -1):
        axis, tap = window.axes[dim], taps
        if -dim < len(outs):
            taps = _quotient(tap, axis.kernel, window)
            tap = tap.sub(taps, alpha=axis.kernel)
        first = window_starts(window, dim, outs[dim], starts, winners.device)
        coordinates.insert(0, first.add(tap, alpha=axis.dilation))
    return coordinates, found


def flat(coordinates: Sequence[Tensor], pitches: Sequence[int]) -> Tensor:
    """The sum of the `coordinates`, each times its pitch."""
    total = coordinates[-1] if pitches[-1] == 1 else coordinates[-1] * pitches[-1]
    for coordinate, pitch in zip(coordinates[:-1], pitches, strict=False):
        total = total.add(coordinate, alpha=pitch)
    return total


def offsets(
    winners: Tensor,
    window: Window,
    outs: Ranges,
    starts: Tensor | None,
    pitches: tuple[int, ...],
    origin: int = 0,
) -> tuple[Tensor, Tensor | None]:
    """Each winner's `places` times `pitches`, less `origin`, and which windows have a winner."""
    steps = [axis.dilation * pitch for axis, pitch in zip(window.axes, pitches, strict=True)]
    reach = sum([(a.begin + a.size + a.end) * p for a, p in zip(window.axes, pitches, strict=True)])
    dtype = torch.int32 if max(reach, window.cells * max(steps)) < 2**29 else torch.int64
    total, found = _taps(winners, dtype)
    # Taps are counted as if in one long row, and each row that has ended then adds a correction.
    rows = total
    corrections = []
    for dim in range(-1, -len(outs), -1):
        kernel = window.axes[dim].kernel
        rows = _quotient(rows, kernel, window)
        corrections.append((rows, steps[dim - 1] - kernel * steps[dim]))
    if steps[-1] != 1:
        total *= steps[-1]
    for rows, correction in corrections:
        total.add_(rows, alpha=correction)
    firsts = _first_offsets(window, outs, starts, pitches, origin, dtype, winners.device)
    return scratch.converted(total.add_(firsts), torch.int64), found


@cached_table
def _first_offsets(
    window: Window,
    outs: Ranges,
    starts: Tensor | None,
    pitches: tuple[int, ...],
    origin: int,
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    firsts = [window_starts(window, dim, outs[dim], starts, device) for dim in range(-len(outs), 0)]
    firsts = [each.to(dtype) for each in firsts]
    return flat([*firsts[:-1], firsts[-1] * pitches[-1] - origin], (*pitches[:-1], 1))


def _cells(
    winners: Tensor, window: Window, outs: Ranges, starts: Tensor | None, pitches: tuple[int, ...]
) -> tuple[Tensor, Tensor | None]:
    """As `offsets`, for the cell that padding repeats. Constant padding has none."""
    if window.padding_mode is None:
        return offsets(winners, window, outs, starts, pitches)
    coordinates, found = places(winners, window, outs, starts)
    for dim, (place, size) in enumerate(zip(coordinates, window.sizes, strict=True)):
        coordinates[dim] = padding.source(place, size, window.padding_mode)
        if window.padding_mode == "constant":
            found = both(found, (place >= 0) & (place < size))
    return flat(coordinates, pitches), found


def cells_at(
    x: Tensor,
    winners: Tensor,
    window: Window,
    chunk: Chunk,
    starts: Tensor | None,
    otherwise: float = 0,
) -> Tensor:
    """The cell of `x` at each of a chunk's `winners`, bit for bit, or else `otherwise`."""
    (planes, outs), rank = chunk, len(window.axes)
    words, pitches = planes_as_rows(bits(part(x, *planes, *map(range, window.sizes))), rank)
    index, found = _cells(winners, window, outs, starts, pitches)
    cells = words.gather(-1, keep(index, found).flatten(-rank)).view(index.shape)
    return keep(cells.view(x.dtype), found, otherwise)


def gather(op: WinnerGather, x: Tensor, winners: Tensor, starts: Tensor | None) -> list[Tensor]:
    sweep, (result,) = sweep_for(op.window, x, 8), new_results(op, x)
    for chunk in sweep.chunks(x):
        listed = starts_of(starts, chunk.planes)
        chunk.of(result).copy_(cells_at(x, chunk.of(winners), sweep.window, chunk, listed))
    return [result]


def indices(op: Indices, winners: Tensor, starts: Tensor | None) -> list[Tensor]:
    sweep, (result,) = sweep_for(op.window, winners, 8), new_results(op, winners)
    window, sizes, rank = sweep.window, op.window.sizes, len(op.window.axes)
    order = -1 if op.numbering.column_major else 1
    pitches = tuple(result_strides(sizes[::order], rank, False)[::order])
    for planes, outs in sweep.chunks(winners):
        taps = part(winners, *planes, *outs)
        cells, found = _cells(taps, window, outs, starts_of(starts, planes), pitches)
        if op.numbering.whole_tensor and planes:
            steps = result_strides([*winners.shape[:-rank], math.prod(sizes)], 1, False)[:-1]
            lines = [
                along(numbers(each, cells.device), dim)
                for dim, each in enumerate(planes, -cells.dim())
            ]
            cells = cells + flat(lines, steps)
        part(result, *planes, *outs).copy_(keep(cells, found, -1))
    return [result]
