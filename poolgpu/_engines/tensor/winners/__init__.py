"""Turns winners into cells, and reads at those."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import (
    Pitches,
    Ranges,
    both,
    cached_table,
    keep,
    new_results,
    planes_as_rows,
)
from poolgpu._engines.tensor.traversal.chunks import Chunk
from poolgpu._engines.tensor.traversal.runs import window_starts
from poolgpu._engines.tensor.traversal.sweep import Sweep, sweep_for
from poolgpu._ops import padding
from poolgpu._ops.geometry.window import Window, ceil_div
from poolgpu._ops.order import Indices, WinnerGather
from poolgpu._ops.tensors import result_strides

_MOST_SHIFTED = 1 << 14
"""Up to so many taps, a product that stands in for a division fits in 32 bits."""


def none_of(dtype: torch.dtype) -> int:
    """The winner of an empty window."""
    return -1 if dtype.is_signed else torch.iinfo(dtype).max


def plane_offsets(y: Tensor, window: Window) -> Tensor:
    """The index of each plane's first cell in the whole input. It broadcasts to a result `y`."""
    planes, ones = y.shape[: -len(window.axes)], [1] * len(window.axes)
    numbers = torch.arange(math.prod(planes), device=y.device).view(*planes, *ones)
    return numbers * math.prod(window.sizes)


def _taps(winners: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """The winners in `dtype`, and which windows have one, unless all do."""
    all_found = strategy_of(winners).reads_values and (
        winners.amin() >= 0 if winners.dtype.is_signed else winners.amax() < 0xFF
    )
    found = None if all_found else winners != none_of(winners.dtype)
    taps = winners.to(dtype, copy=True)
    return taps.bitwise_and_(0xFFFF) if winners.dtype == torch.int16 else taps, found


def _rows(taps: Tensor, window: Window) -> list[Tensor]:
    """For each axis, `taps` divided by the kernel's sizes along all later axes."""
    rows = [taps]
    for kernel in window.kernel[:0:-1]:
        if strategy_of(taps).has_scalar_ops and window.cells <= _MOST_SHIFTED:
            # A CPU divides one by one, but multiplies and shifts whole vectors.
            shift = (window.cells * kernel - 1).bit_length()
            rows.append((rows[-1] * ceil_div(1 << shift, kernel)).bitwise_right_shift_(shift))
        else:
            rows.append(rows[-1].div(kernel, rounding_mode="trunc"))
    return rows[::-1]


def places(winners: Tensor, sweep: Sweep, outs: Ranges) -> tuple[list[Tensor], Tensor | None]:
    """Each winner's place along each axis, padding included, and which windows have a winner."""
    window, (taps, found) = sweep.window, _taps(winners, torch.int64)
    rows, coordinates = _rows(taps, window), []
    for at, axis in enumerate(window.axes):
        tap = rows[at].sub(rows[at - 1], alpha=axis.kernel) if at else rows[0]
        first = window_starts(window, at - len(outs), outs[at], sweep.starts, winners.device)
        coordinates.append(first.add(tap, alpha=axis.dilation))
    return coordinates, found


def flat(coordinates: Sequence[Tensor], pitches: Sequence[int]) -> Tensor:
    """The sum of the `coordinates`, each times its pitch."""
    total = coordinates[-1] if pitches[-1] == 1 else coordinates[-1] * pitches[-1]
    for coordinate, pitch in zip(coordinates[:-1], pitches, strict=False):
        total = total.add(coordinate, alpha=pitch)
    return total


def offsets(
    winners: Tensor, sweep: Sweep, outs: Ranges, pitches: Pitches, origin: int = 0
) -> tuple[Tensor, Tensor | None]:
    """Each winner's `places` times `pitches`, less `origin`, and which windows have a winner."""
    window = sweep.window
    steps = [axis.dilation * pitch for axis, pitch in zip(window.axes, pitches, strict=True)]
    reach = sum([(a.begin + a.size + a.end) * p for a, p in zip(window.axes, pitches, strict=True)])
    dtype = torch.int32 if max(reach, window.cells * max(steps)) < 2**29 else torch.int64
    total, found = _taps(winners, dtype)
    # Taps are counted as if in one long row, and each row that has ended then adds a correction.
    rows = _rows(total, window)
    if steps[-1] != 1:
        total *= steps[-1]
    for at, kernel in enumerate(window.kernel[1:]):
        total.add_(rows[at], alpha=steps[at] - kernel * steps[at + 1])
    firsts = _first_offsets(window, outs, sweep.starts, pitches, origin, dtype, winners.device)
    return scratch.converted(total.add_(firsts), torch.int64), found


@cached_table
def _first_offsets(
    window: Window,
    outs: Ranges,
    starts: Tensor | None,
    pitches: Pitches,
    origin: int,
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    firsts = [window_starts(window, dim, outs[dim], starts, device) for dim in range(-len(outs), 0)]
    firsts = [each.to(dtype) for each in firsts]
    return flat([*firsts[:-1], firsts[-1] * pitches[-1] - origin], (*pitches[:-1], 1))


def _cells(
    winners: Tensor, sweep: Sweep, outs: Ranges, pitches: Pitches
) -> tuple[Tensor, Tensor | None]:
    """As `offsets`, for the cell that padding repeats. Constant padding has none."""
    if (window := sweep.window).padding_mode is None:
        return offsets(winners, sweep, outs, pitches)
    coordinates, found = places(winners, sweep, outs)
    for dim, (place, size) in enumerate(zip(coordinates, window.sizes, strict=True)):
        coordinates[dim] = padding.source(place, size, window.padding_mode)
        if window.padding_mode == "constant":
            found = both(found, (place >= 0) & (place < size))
    return flat(coordinates, pitches), found


def cells_at(x: Tensor, winners: Tensor, sweep: Sweep, chunk: Chunk, otherwise: float) -> Tensor:
    """The cell of `x` at each of a chunk's `winners`, bit for bit, or else `otherwise`."""
    words, pitches = planes_as_rows(x, chunk.planes, sweep.window.sizes)
    index, found = _cells(winners, sweep, chunk.outs, pitches)
    cells = words.gather(-1, keep(index, found).flatten(-len(pitches))).view(index.shape)
    return keep(cells.view(x.dtype), found, otherwise)


def gather(op: WinnerGather, x: Tensor, winners: Tensor, starts: Tensor | None) -> list[Tensor]:
    sweep, (result,) = sweep_for(op.window, x, 8), new_results(op, x)
    for chunk in sweep.chunks(x):
        listed = sweep.listed(starts, chunk.planes)
        chunk.of(result).copy_(cells_at(x, chunk.of(winners), listed, chunk, 0))
    return [result]


def indices(op: Indices, winners: Tensor, starts: Tensor | None) -> list[Tensor]:
    sweep, (result,) = sweep_for(op.window, winners, 8), new_results(op, winners)
    order = -1 if op.numbering.column_major else 1
    pitches = tuple(result_strides(op.window.sizes[::order], 1, False)[::order])
    firsts = plane_offsets(winners, op.window) if op.numbering.whole_tensor else None
    for chunk in sweep.chunks(winners):
        listed = sweep.listed(starts, chunk.planes)
        cells, found = _cells(chunk.of(winners), listed, chunk.outs, pitches)
        cells = cells if firsts is None else cells + chunk.of(firsts)
        chunk.of(result).copy_(keep(cells, found, -1))
    return [result]
