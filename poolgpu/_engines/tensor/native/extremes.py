"""Max, min and their backward by torch's kernels."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from poolgpu._engines.tensor import costs, winners
from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.native.base import MOST_CELLS, Native, Operand, terms
from poolgpu._engines.tensor.native.kernels import Kernels, kernels_for, row_maxima
from poolgpu._engines.tensor.tensors import keep, look_up
from poolgpu._engines.tensor.winners.keys import priorities
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.op import Op
from poolgpu._ops.order import MAX, MIN, OrderStatistic, WinnerScatterAdd, winner_dtype
from poolgpu._ops.tensors import result_strides, working_dtype
from poolgpu._platform.devices import trusts

_FEW_CELLS = 1 << 20
"""Up to here, torch's backward kernel for a maximum saves enough ops to be the quicker way."""


def widened(op: OrderStatistic, x: Tensor) -> Op:
    """`op` for a tensor on an accelerator: a small maximum keeps torch's indices as its winners.

    Sizes may be symbolic here, so this asks as little of them as it can.
    """
    window = op.window
    if window.placement == "adaptive" and _is_static(window):
        window = window.trimmed()
    if (
        op.reducer in (MAX, MIN)
        and trusts("max_pool2d_backward", x.device.type)
        and not (op.numbering and op.numbering.column_major)
        and x.is_floating_point()
        and window.placement == "sliding"
        and window.padding_mode is None
        and window.is_box
        and len(window.axes) <= 2
        and all(type(each) is int for axis in window.axes for each in axis[2:])
        and window.cells <= MOST_CELLS
        and all(
            2 * a.begin <= a.kernel
            and a.stride < 2**30
            and (a.dilation == 1 or a.dilation <= a.size)
            for a in window.axes
        )
        and (
            all(a.begin == a.end for a in window.axes)
            or (_is_static(window) and kernels_for(window, (1,)))
        )
        and base.fits_launch(window, math.prod(x.shape[: -len(window.axes)][-1:]))
        and x.numel() < 8 * base.LAUNCH_CELLS  # Past that, int64 indices take too much memory.
    ):
        return replace(op, has_wide_winners=True)
    return op


def _is_static(window: Window) -> bool:
    return all(type(each) is int for axis in window.axes for each in axis)


def extreme(op: OrderStatistic, x: Operand, kernels: Kernels) -> Native:
    window, is_least = kernels.window, op.reducer.prefers_least
    cells, outs = math.prod(kernels.cells.shape), math.prod(kernels.windows.shape)
    copied = (is_least + (not x.is_dense)) * cells
    compacts = op.keeps_winners and not op.has_wide_winners
    is_row = len(window.axes) == 1 and window.placement == "sliding" and not window.channels_last
    if is_row and x.is_cpu and not op.keeps_winners:
        is_serial = math.prod(x.planes) == 1
        time = costs.of_kernel("row max", window, x.planes, x.dtype) * (1.3 if is_serial else 1)

        largest: Callable[[Tensor], Tensor] = functools.partial(row_maxima, axis=window.axes[0])
        spare = 0
    else:
        time, largest = costs.of_kernel("max", window, x.planes, x.dtype), kernels.largest
        spare = (
            0 if op.has_wide_winners else 8 * outs + compacts * (outs + 8 * math.prod(window.sizes))
        )

    def run(x: Tensor, mask: None, starts: None) -> Any:
        if not op.keeps_winners:
            return largest(-x).neg_() if is_least else largest(x)
        values, indices = kernels.maximum(-x if is_least else x)
        values = values.neg_() if is_least else values
        return values, indices if op.has_wide_winners else _winners(op.window, kernels, indices)

    time += 0.1 * copied + 0.5 * outs * compacts
    return Native(run, time, spare + copied * x.dtype.itemsize)


def _winners(window: Window, kernels: Kernels, indices: Tensor) -> Tensor:
    order, outs, dtype = _numbering(window)
    if order.window.is_whole():
        return indices.to(dtype)
    cells = look_up(order.of_plane(dtype, indices.device), indices)
    return torch.sub(
        order.of_first_taps(outs, None, dtype, indices.device),
        cells,
        out=kernels.windows.new(cells),
    )


@functools.lru_cache(maxsize=512)
def _numbering(window: Window) -> tuple[Any, ...]:
    outs = tuple(map(range, window.outs))
    return priorities(window.trimmed(), outs), outs, winner_dtype(window)


def put_at_indices(kernels: Kernels) -> Native:
    """For winners that are torch's indices."""

    def run(y: Tensor, indices: Tensor, starts: None) -> Tensor:
        return kernels.maximum_backward(y, indices, kernels.cells.new(y))

    return Native(run, 0)


def put_at_taps(op: WinnerScatterAdd, x: Operand, kernels: Kernels) -> Native | None:
    """By the adaptive kernel, which asks nothing of the windows. It is the quicker way with few
    cells, and with innermost channels."""
    window, count = op.window.trimmed(), terms(kernels.window, True)
    cells, outs = math.prod(kernels.cells.shape), math.prod(kernels.windows.shape)
    dtype = x.dtype if count == 1 else working_dtype(x.dtype)
    spare = 20 * outs + 4 * cells * (dtype != x.dtype)
    if (
        count > MOST_CELLS
        or spare > base.MOST_BYTES
        or not (window.channels_last or cells <= _FEW_CELLS)
    ):
        return None
    ranges, pitches = tuple(map(range, window.outs)), tuple(result_strides(window.sizes, 1, False))

    def run(y: Tensor, taps: Tensor, starts: None) -> Tensor:
        indices, found = winners.offsets(taps, window, ranges, None, pitches)
        sums = kernels.added_at(keep(y.to(dtype), found), keep(indices, found))
        return sums.to(y.dtype)

    return Native(run, costs.in_chunks(op, x.planes, x.dtype) / 2)
