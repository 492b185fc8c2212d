"""Turns winners into cells, and reads at those."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._core import padding
from poolgpu._core.order import Indices, Take
from poolgpu._core.tensors import along, bits, result_strides
from poolgpu._core.window import Window
from poolgpu._torch.runs import numbers, window_starts
from poolgpu._torch.sweep import Chunk, sweep_for
from poolgpu._torch.tensors import Ranges, both, keep, look_up, new_results, part, remembered


def none_of(dtype: torch.dtype) -> int:
    """The winner of an empty window."""
    return -1 if dtype.is_signed else torch.iinfo(dtype).max


def starts_of(starts: Tensor | None, planes: Ranges) -> Tensor | None:
    return None if starts is None else part(starts, *planes, range(starts.shape[-1]))


def _taps(winners: Tensor, may_lack: bool) -> tuple[Tensor, Tensor | None]:
    """The winners as int64, and which windows have one, unless all do. The others get tap 0."""
    none, taps = none_of(winners.dtype), winners.long()
    if winners.dtype.is_signed:
        none = (1 << 8 * winners.element_size()) - 1
        taps &= none
    if not may_lack or (winners.is_cpu and int((taps if none > 0xFF else winners).max()) != none):
        return taps, None
    found = taps != none
    return keep(taps, found), found


def places(
    winners: Tensor, window: Window, outs: Ranges, starts: Tensor | None
) -> tuple[list[Tensor], Tensor | None]:
    """Each winner's place along each axis, which may be in the padding, and which windows have one."""
    (taps, found), coordinates = _taps(winners, True), []
    for dim in range(-1, -len(outs) - 1, -1):
        axis, tap = window.axes[dim], taps
        if -dim < len(outs):
            taps = tap.div(axis.kernel, rounding_mode="trunc")
            tap = tap.sub(taps, alpha=axis.kernel)
        first = window_starts(window, dim, outs[dim], starts, winners.device)
        coordinates.insert(0, first.add(tap, alpha=axis.dilation))
    return coordinates, found


def flat(coordinates: Sequence[Tensor], pitches: Sequence[int]) -> Tensor:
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
    may_lack: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """Each winner's `places` times `pitches`, less `origin`, and which windows have one."""
    if winners.dtype == torch.int32:  # A table of such a window's taps would be too large.
        coordinates, found = places(winners, window, outs, starts)
        return flat(coordinates, pitches) - origin, found
    taps, found = _taps(winners, may_lack)
    if len(outs) > 1 or pitches[0] * window.axes[0].dilation != 1:
        taps = look_up(_tap_offsets(window, pitches, winners.device), taps)
    firsts = _first_offsets if starts is None else _first_offsets.__wrapped__
    return taps.add_(firsts(window, outs, starts, pitches, origin, winners.device)), found


@remembered
def _tap_offsets(window: Window, pitches: tuple[int, ...], device: torch.device) -> Tensor:
    taps = [
        along(numbers(range(0, axis.span, axis.dilation), device), dim)
        for dim, axis in enumerate(window.axes, -len(pitches))
    ]
    return flat(taps, pitches).flatten()


@remembered
def _first_offsets(
    window: Window,
    outs: Ranges,
    starts: Tensor | None,
    pitches: tuple[int, ...],
    origin: int,
    device: torch.device,
) -> Tensor:
    firsts = [window_starts(window, dim, outs[dim], starts, device) for dim in range(-len(outs), 0)]
    return flat(firsts, pitches) - origin if origin else flat(firsts, pitches)


def _cells(
    winners: Tensor,
    window: Window,
    outs: Ranges,
    starts: Tensor | None,
    pitches: tuple[int, ...],
    may_lack: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """As `offsets`, for the cell that padding repeats. Constant padding has none."""
    if window.padding_mode is None:
        return offsets(winners, window, outs, starts, pitches, 0, may_lack)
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
    may_lack: bool = True,
) -> Tensor:
    """The cell of `x` at each of a chunk's `winners`, bit for bit, or `otherwise` if there is none."""
    (planes, outs), rank = chunk, len(window.axes)
    words = bits(part(x, *planes, *map(range, window.sizes)))
    pitches = words.stride()[-rank:]
    if winners.dtype == torch.int64:
        words, index, found = words.flatten(-rank), winners, None
    else:
        # Each plane's memory as one row, which takes no copy whatever the strides are.
        length = 1 + sum(
            (size - 1) * pitch for size, pitch in zip(window.sizes, pitches, strict=True)
        )
        words = words.as_strided((*words.shape[:-rank], length), (*words.stride()[:-rank], 1))
        index, found = _cells(winners, window, outs, starts, pitches, may_lack)
    cells = words.gather(-1, keep(index, found).flatten(-rank)).view(index.shape)
    return keep(cells.view(x.dtype), found, otherwise)


def take(op: Take, x: Tensor, winners: Tensor, starts: Tensor | None) -> list[Tensor]:
    sweep, (result,) = sweep_for(op.window, x, 8), new_results(op, x)
    for planes, outs in sweep.chunks(x):
        taps, listed = part(winners, *planes, *outs), starts_of(starts, planes)
        part(result, *planes, *outs).copy_(cells_at(x, taps, sweep.window, (planes, outs), listed))
    return [result]


def indices(op: Indices, winners: Tensor, starts: Tensor | None) -> list[Tensor]:
    sweep, (result,) = sweep_for(op.window, winners, 8), new_results(op, winners)
    window, sizes, rank = sweep.window, op.window.sizes, len(op.window.axes)
    order = -1 if op.numbering.column_major else 1
    pitches = tuple(result_strides(sizes[::order], rank, False)[::order])
    for planes, outs in sweep.chunks(winners):
        cells, found = part(winners, *planes, *outs), None
        if cells.dtype != torch.int64:
            cells, found = _cells(cells, window, outs, starts_of(starts, planes), pitches)
        if op.numbering.whole_tensor and planes:
            steps = result_strides([*winners.shape[:-rank], math.prod(sizes)], 1, False)[:-1]
            lines = [
                along(numbers(each, cells.device), dim)
                for dim, each in enumerate(planes, -cells.dim())
            ]
            cells = cells + flat(lines, steps)
        part(result, *planes, *outs).copy_(keep(cells, found, -1))
    return [result]
