"""The variance of long float64 windows that slide along one axis, a cell at a time.

The axis is cut into blocks as long as the kernel. A window is then the end of one block and the
start of the next, so it holds the first one's last cell, its *anchor*. Running sums of deviations
from that, outward both ways, give each window its own sums with no subtraction.
"""

import math

import torch
from torch import Tensor

from poolgpu._engines.tensor.smooth.method import Windows
from poolgpu._engines.tensor.smooth.variance import LEAST_SQUARES, freedom_of, of_deviations
from poolgpu._engines.tensor.sums import count
from poolgpu._engines.tensor.tensors import part
from poolgpu._engines.tensor.traversal.chunks import Chunk
from poolgpu._ops.geometry.window import ceil_div, overlap
from poolgpu._ops.smooth import Variance

_KERNELS = range(8, 4097)
"""Shorter windows gain nothing, and longer running sums lose too many digits."""
_MOST_CANCELLED = 16
"""How many times the squared deviations from the anchor may exceed those from the mean."""


def suits(op: Variance, x: Tensor, mask: Tensor | None) -> bool:
    window, axis = op.window, op.window.axes[0]
    return (
        x.dtype == torch.float64
        and mask is None
        and len(window.axes) == axis.stride == axis.dilation == 1
        and axis.kernel in _KERNELS
        and axis.kernel <= axis.out
        and window.placement == "sliding"
        and window.is_box
        and window.padding_mode is None
        and not window.may_be_empty()
    )


def windows(op: Variance, x: Tensor, chunk: Chunk) -> Windows:
    (axis,), (outs,) = op.window.axes, chunk.outs
    kernel, first = axis.kernel, outs.start - axis.begin
    length = ceil_div(len(outs), kernel) * kernel
    real = overlap(range(first, first + length + kernel), range(axis.size))
    start, stop = real.start - first, real.stop - first
    # Padding repeats the nearest cell, so that an anchor in it is still one of the window's cells.
    cells = part(x, *chunk.planes, real)
    planes = cells.shape[:-1]
    if len(real) < length + kernel:
        first_cells, last_cells = cells[..., :1], cells[..., -1:]
        rest = length + kernel - stop
        cells = torch.cat(
            [first_cells.expand(*planes, start), cells, last_cells.expand(*planes, rest)], -1
        )
    cells = cells.contiguous()
    before, after = (
        cells.narrow(-1, at, length).unflatten(-1, (-1, kernel)) for at in (0, kernel - 1)
    )
    anchors = after[..., :1]
    before, after = before - anchors, after - anchors
    for padding in (
        before.flatten(-2)[..., :start],
        before.flatten(-2)[..., stop:],
        after.flatten(-2)[..., max(stop - kernel + 1, 0) :],
    ):
        padding.zero_()

    def total(before: Tensor, after: Tensor) -> Tensor:
        return before.cumsum_(-1).flip(-1).add_(after.cumsum_(-1)).flatten(-2)[..., : len(outs)]

    before = before.flip(-1)
    squares, sums = total(before * before, after * after), total(before, after)
    counts = count(op.window, None, chunk, x.dtype, x.device)
    freedom = freedom_of(op, counts)
    deviations = torch.sub(squares, sums.square_().div_(counts), out=sums)
    margin = torch.sub(deviations, squares, alpha=1 / _MOST_CANCELLED)
    low, high = map(float, torch.aminmax(margin))
    is_lost = None
    if not (low >= LEAST_SQUARES and high < math.inf):
        is_lost = margin.nan_to_num_(-1, -1) < LEAST_SQUARES
        # Far from 0, the cells' own rounding costs more digits than some more cancelling does.
        at = is_lost.nonzero(as_tuple=True)
        own, offsets = deviations[at], anchors[(*at[:-1], at[-1] // kernel, 0)].abs()
        cells_in = counts.expand(is_lost.shape)[at]
        most = _MOST_CANCELLED * own + offsets * (own * cells_in).sqrt() / 2
        is_held = (squares[at] <= most) & (own >= LEAST_SQUARES) & (most < math.inf)
        is_lost[at] = ~is_held & (cells_in > max(op.correction, 1))
    return of_deviations(op, deviations, sums, freedom, is_lost)
