"""Adds each window's value to its winner's cell, in a fixed order."""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.scatters import add_at, must_sort
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import Ranges, both, keep, new_results, part, within
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._engines.tensor.traversal.folds import SUMS, State, Taps, tap_of
from poolgpu._engines.tensor.traversal.runs import numbers
from poolgpu._engines.tensor.traversal.sweep import Sweep, sweep_for
from poolgpu._engines.tensor.winners import flat, offsets, places
from poolgpu._ops.geometry.window import Window, ceil_div
from poolgpu._ops.order import WinnerScatterAdd
from poolgpu._ops.tensors import along, result_strides, working_dtype
from poolgpu._platform.devices import has_float64

_LONGEST_SUM = 256
"""How many float32 values may be added in sequence."""
_FEW_TAPS = 27
"""Up to here, a few kernels for each tap cost less than a sort of the winners."""


def scatter_add(
    op: WinnerScatterAdd, y: Tensor, winners: Tensor, starts: Tensor | None
) -> list[Tensor]:
    window, (result,), dtype = op.window, new_results(op, y), working_dtype(y.dtype)
    plain = sweep_for(window, y, 8, transposed=True)
    terms = math.prod(map(len, plain.terms))
    if terms > _LONGEST_SUM and has_float64(y.device):
        dtype = torch.float64
    # A chunk holds an int64 for each window and, unless the result serves, a sum for each cell.
    is_direct = dtype == y.dtype and window.padding_mode is None
    index_bytes = min(ceil_div(8 * math.prod(window.outs), math.prod(window.sizes)), 8)
    cell_bytes = max(index_bytes, 2) if is_direct else index_bytes + dtype.itemsize
    if (plane_bytes := cell_bytes * math.prod(window.sizes)) <= strategy_of(y).chunk_bytes:
        # A sweep counts a halo around its tile, but a whole plane needs none here.
        passes = zip(plain.passes, window.sizes, strict=True)
        extent = math.prod([each.extent(size, each.width) for each, size in passes])
        cell_bytes = ceil_div(plane_bytes, extent)
    sweep = sweep_for(window, y, cell_bytes, transposed=True)
    for planes, cells in sweep.chunks(y):
        target = part(result, *planes, *cells)
        own = [part(each, *planes, *sweep.entries) for each in (y, winners)]
        windows = _Windows(sweep.listed(starts, planes), planes, dtype, *own)
        if is_direct and sweep.is_whole:
            windows.add(target.zero_(), cells, sweep.entries)
        else:
            target.copy_(sweep.folded(cells, windows.sums, SUMS[1])[0])
    return [result]


class _Windows(NamedTuple):
    """The windows of some planes, with their values `y`, which are added up in `dtype`."""

    sweep: Sweep
    planes: Ranges
    dtype: torch.dtype
    y: Tensor
    winners: Tensor

    def sums(self, box: Ranges) -> State:
        """The sum at each place in a box of cells and padding."""
        sweep = self.sweep
        outs = sweep.patch(self.planes, box, sweep.terms).real
        frame = self._frame(box, outs) if all(outs) else box
        held = frame or box
        sums = scratch.as_result(self.y, sweep.window, list(map(len, held)), self.dtype).zero_()
        if all(outs):
            self.add(sums, held, outs, may_miss=frame is None)
        return (within(sums, held, box),)

    def _frame(self, box: Ranges, outs: Ranges) -> Ranges | None:
        """A box around `box` that holds every winner of `outs`, unless it would be far larger."""
        forward = sweep_for(self.sweep.window, self.y, 8)
        reach = forward.patch(self.planes, outs, forward.terms).real
        pairs = zip(box, reach, strict=True)
        frame = tuple([range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs])
        return frame if math.prod(map(len, frame)) <= 2 * math.prod(map(len, box)) else None

    def add(self, sums: Tensor, frame: Ranges, outs: Ranges, may_miss: bool = False) -> None:
        """Adds the windows `outs` to the dense `sums` of a box. Their winners `may_miss` it."""
        room = strategy_of(self.y).chunk_bytes // (8 * math.prod(map(len, self.planes)))
        for some in chunks.cut(outs, room):  # In order, as many as a chunk has indices for.
            self._add(sums, frame, some, may_miss)

    def _add(self, sums: Tensor, frame: Ranges, outs: Ranges, may_miss: bool) -> None:
        window, rank = self.sweep.window, len(outs)
        winners, values = part(self.winners, *outs), part(self.y, *outs).to(self.dtype)
        is_small = window.placement == "sliding" and window.cells <= _FEW_TAPS
        if is_small and must_sort(sums.device):
            _add_by_taps(window, sums, frame, values, winners, outs)
            return
        pitches = tuple(result_strides(sums.shape, rank, window.channels_last)[-rank:])
        origin = sum([each.start * pitch for each, pitch in zip(frame, pitches, strict=True)])
        if may_miss:
            coordinates, found = places(winners, self.sweep, outs)
            for place, each in zip(coordinates, frame, strict=True):
                found = both(found, (place >= each.start) & (place < each.stop))
            index = flat(coordinates, pitches) - origin
        else:
            index, found = offsets(winners, self.sweep, outs, pitches, origin)
        if window.channels_last:
            index += along(numbers(range(sums.shape[-rank - 1]), index.device), -rank - 1)
        found = None if found is None else _rows(found, window)
        sums, index, values = (_rows(each, window) for each in (sums, index, values))
        covering = outs if window.placement == "listed" else self.sweep.terms
        add_at(sums, index, values, found, math.prod(map(len, covering)))


def _add_by_taps(
    window: Window, sums: Tensor, frame: Ranges, values: Tensor, winners: Tensor, outs: Ranges
) -> None:
    """As `_Windows.add`, a tap at a time. No two windows have the same tap on one cell."""
    lines = [
        Taps(len(own), a.kernel, a.stride, a.dilation, own.start * a.stride - a.begin - held.start)
        for a, own, held in zip(window.axes, outs, frame, strict=True)
    ]
    for number, taps in enumerate(itertools.product(*map(range, window.kernel))):
        met = list(map(Taps.met, lines, map(len, frame), taps))
        if all(met) and (window.footprint is None or window.footprint[number] == "1"):
            cells = tap_of(sums, list(map(Taps.only, lines, met)), taps)
            cells += keep(part(values, *met), part(winners, *met) == number)


def _rows(x: Tensor, window: Window) -> Tensor:
    """A row for each plane or, if the channels are innermost, for each image."""
    rank = len(window.axes)
    if window.channels_last:
        x, rank = x.movedim(-rank - 1, -1), rank + 1
    return x.reshape(-1, math.prod(x.shape[-rank:]))
