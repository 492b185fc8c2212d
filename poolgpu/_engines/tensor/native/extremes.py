"""Max and min by torch's kernels."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.native.base import MOST_CELLS, Native
from poolgpu._engines.tensor.native.indexed import IndexedExtreme
from poolgpu._engines.tensor.native.kernels import Kernels, kernels_for
from poolgpu._engines.tensor.tensors import look_up
from poolgpu._engines.tensor.winners.keys import priorities
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.op import Results
from poolgpu._ops.order import MAX, MIN, OrderStatistic, winner_dtype
from poolgpu._platform.devices import trusts


def has_backward_kernel(op: OrderStatistic, x: Tensor) -> bool:
    """Whether the device has a trusted kernel for each direction of this max or min.

    Sizes may be symbolic here, so this asks as little of them as it can.
    """
    window = op.window
    if window.placement == "adaptive" and window.is_static():
        window = window.trimmed()
    return bool(
        trusts("max_pool2d_backward", x.device)
        and op.reducer in (MAX, MIN)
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
            or (window.is_static() and kernels_for(window, (1,)))
        )
        and base.fits_launch(window, math.prod(x.shape[: -len(window.axes)][-1:]))
        and x.numel() < 8 * base.LAUNCH_CELLS  # Past that, int64 indices take too much memory.
    )


def extreme(op: OrderStatistic | IndexedExtreme, kernels: Kernels) -> Native:
    is_least, is_indexed, largest = (
        op.reducer.prefers_least,
        type(op) is IndexedExtreme,
        kernels.largest,
    )
    keeps_winners = isinstance(op, OrderStatistic) and op.keeps_winners
    as_winners = winners_from_indices(op.window) if keeps_winners else None

    def run(x: Tensor, *others: None) -> Results:
        if not (as_winners or is_indexed):
            return largest(-x).neg_() if is_least else largest(x)
        values, indices = kernels.maximum(-x if is_least else x)
        return values.neg_() if is_least else values, as_winners(indices) if as_winners else indices

    return Native(run)


def winners_from_indices(window: Window) -> Callable[[Tensor], Tensor]:
    """Turns indices into winners, by way of a table of each cell's priority."""
    outs, dtype = tuple(map(range, window.outs)), winner_dtype(window)
    order, plane = priorities(window.trimmed(), outs), tuple(map(range, window.sizes))

    def as_winners(indices: Tensor) -> Tensor:
        cells = look_up(order.of_cells(plane, plane, dtype, indices.device).flatten(), indices)
        return torch.sub(order.of_first_taps(None, dtype, indices.device), cells, out=cells)

    return functools.partial(Tensor.to, dtype=dtype) if order.window.is_whole() else as_winners
