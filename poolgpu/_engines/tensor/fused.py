"""Small windows as elementwise ops on slices, which torch.compile fuses with their neighbours.

The compiler's own pooling would not do: its max takes the first NaN and either zero, and its
average overflows. Here each cell of a gradient reads the windows that hold it, so nothing is added
atomically. Sizes may be symbolic, and no branch depends on one.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from poolgpu._ops.divisor import Divisor, counted_cells
from poolgpu._ops.geometry.window import Axis, Window, ceil_div
from poolgpu._ops.op import Op, Operands
from poolgpu._ops.order import MAX, MIN, OrderStatistic
from poolgpu._ops.overflow import room_for
from poolgpu._ops.sums import Sum
from poolgpu._ops.tensors import along

MOST_TAPS = 9
"""Fused code reads each tap of each window. Beyond this, sharing those reads gains more."""


def result(op: Op, operands: Operands) -> Tensor | None:
    x, window = operands[0], op.window
    is_max = type(op) is OrderStatistic and op.reducer in (MAX, MIN) and op.numbering is None
    if not (
        (is_max or (type(op) is Sum and not op.transposed))
        and x.dtype in (torch.float32, torch.float16, torch.bfloat16)
        and all(each is None for each in operands[1:])
        and window.is_box
        and window.padding_mode is None
    ):
        return None
    is_adaptive = window.placement == "adaptive"
    is_whole = window.sizing == "global" or (
        is_adaptive and all(type(n) is int and n == 1 for n in window.outs)
    )
    if isinstance(op, Sum) and is_whole and op.divisor in (1, "padded", "real"):
        return _WholeSum.apply(x, op)
    window = window.trimmed() if is_adaptive and window.is_static() else window
    if (
        window.placement != "sliding"
        or not all(map(_is_plain, window.axes))
        or window.cells > MOST_TAPS
    ):
        return None
    if isinstance(op, Sum):
        return _Sum.apply(x, window, op.divisor)
    return _Extreme.apply(x, window, op.reducer.prefers_least)


def _is_plain(axis: Axis) -> bool:
    """Whether its windows are known, and each holds a cell."""
    is_known = all(type(n) is int for n in axis[2:])
    return (
        is_known
        and axis.dilation == 1
        and max(axis.begin, axis.end) < axis.kernel
        and axis.stride <= MOST_TAPS
    )


def _laid_out(y: Tensor, window: Window) -> Tensor:
    if not window.channels_last:
        return y.contiguous()
    channels = -len(window.axes) - 1
    return (
        y
        if y.movedim(channels, -1).is_contiguous()
        else y.movedim(channels, -1).contiguous().movedim(-1, channels).clone()
    )


def _padded(x: Tensor, sides: Sequence[tuple[int, int]], fill: float) -> Tensor:
    flat = [side for pair in reversed(sides) for side in pair]
    return F.pad(x, flat, value=fill) if any(flat) else x


def _taps(x: Tensor, window: Window, fill: float) -> Iterator[Tensor]:
    """Each tap of all the windows, in row-major order."""
    overhangs = [axis.stride - 1 if window.sizing == "ceil" else 0 for axis in window.axes]
    x = _padded(
        x, [(a.begin, a.end + more) for a, more in zip(window.axes, overhangs, strict=True)], fill
    )
    for taps in itertools.product(*map(range, window.kernel)):
        pairs = zip(taps, window.axes, strict=True)
        cuts: list[Any] = [slice(at, at + (a.out - 1) * a.stride + 1, a.stride) for at, a in pairs]
        yield x[(..., *cuts)]


def _covering(window: Window, *values: Tensor) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
    """Each window that may hold a cell: the cell's tap along each axis, and the window's `values`.

    A tap may lie beyond the kernel. Off the ends of an axis the values are 0, so such a window
    passes no gradient, whichever winner it seems to have.
    """
    axes, device = window.axes, values[0].device
    reaches = [ceil_div(axis.kernel, axis.stride) for axis in axes]
    padded = [_padded(each, [(n - 1, n) for n in reaches], 0) for each in values]
    for steps in itertools.product(*map(range, reaches)):
        taps, found = [], padded
        for dim, (axis, reach, step) in enumerate(
            zip(axes, reaches, steps, strict=True), -len(axes)
        ):
            places = torch.arange(axis.size, device=device) + axis.begin
            taps.append(along(places % axis.stride + step * axis.stride, dim))
            first = reach - 1 - step
            if axis.stride == 1:
                found = [each.narrow(dim, first + axis.begin, axis.size) for each in found]
            else:
                found = [each.index_select(dim, places // axis.stride + first) for each in found]
        yield taps, found


def _is_inside(taps: list[Tensor], window: Window) -> Tensor:
    return functools.reduce(
        torch.logical_and, [tap < k for tap, k in zip(taps, window.kernel, strict=True)]
    )


def _starts(axis: Axis, like: Tensor) -> Tensor:
    return torch.arange(axis.out, device=like.device) * axis.stride - axis.begin


def _divisor(window: Window, divisor: Divisor, like: Tensor) -> Any:
    if not isinstance(divisor, str):
        return divisor
    counts: list[Any] = []
    for dim, axis in enumerate(window.axes, -len(window.axes)):
        if window.sizing != "ceil" and (divisor == "padded" or axis.begin == axis.end == 0):
            counts.append(axis.kernel)
        else:
            (low, high), starts = counted_cells(window, axis, divisor), _starts(axis, like)
            counts.append(
                along((starts + axis.kernel).clamp(max=high) - starts.clamp(min=low), dim)
            )
    return math.prod(counts)


def _torchs_options(window: Window, x: Tensor) -> tuple | None:
    """The arguments of torch's sum of images, if windows overlap.

    For that op the compiler stores the input, where for slices it would compute it for each tap.
    """
    axes = window.axes
    is_torchs = len(axes) == 2 and all(2 * a.begin == 2 * a.end <= a.kernel for a in axes)
    if not (
        is_torchs
        and x.dim() == 4
        and window.sizing == "floor"
        and any(a.stride < a.kernel for a in axes)
    ):
        return None
    return window.kernel, [a.stride for a in axes], [a.begin for a in axes], False, True, 1


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, window: Window, divisor: Divisor) -> Tensor:
        ctx.window, ctx.divisor = window, divisor
        # Cells are scaled down, so that no average overflows on the way. The least normal numbers
        # then lose a few digits, where a second sum for them would halve the speed.
        scale = 1 if divisor == 1 else 1 / room_for(window.cells)
        if options := _torchs_options(window, x):
            total = torch.ops.aten.avg_pool2d(x.float() * scale, *options)
        else:
            total = functools.reduce(torch.add, _taps(x.float() * scale, window, 0))
        y = total / (_divisor(window, divisor, x) * scale)
        return _laid_out(y.to(x.dtype), window)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        window = ctx.window
        shares = grad.float() / _divisor(window, ctx.divisor, grad)
        if options := _torchs_options(window, grad):
            like = shares.new_empty((*shares.shape[:-2], *window.sizes))
            total = torch.ops.aten.avg_pool2d_backward(shares, like, *options)
            return _laid_out(total.to(grad.dtype), window), None, None
        terms = [
            torch.where(_is_inside(taps, window), share, 0)
            for taps, (share,) in _covering(window, shares)
        ]
        return _laid_out(functools.reduce(torch.add, terms).to(grad.dtype), window), None, None


class _WholeSum(torch.autograd.Function):
    """float64 has the room, and the digits, for any number of narrower floats in any order."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, op: Sum) -> Tensor:
        window, dims = op.window, list(range(-len(op.window.axes), 0))
        ctx.window, ctx.divisor = window, 1 if op.divisor == 1 else math.prod(window.sizes)
        y = x.sum(dims, keepdim=True, dtype=torch.float64) / ctx.divisor
        return _laid_out(y.to(x.dtype), window)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        window = ctx.window
        shares = (grad.float() / ctx.divisor).to(grad.dtype)
        return _laid_out(
            shares.expand(*grad.shape[: -len(window.axes)], *window.sizes), window
        ), None


class _Extreme(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, window: Window, is_least: bool) -> Tensor:
        best, *others = _taps(x, window, math.inf if is_least else -math.inf)
        # Padding never beats a cell, so the winner starts as the first tap that is a cell.
        winners: Any = 0
        for dim, axis in enumerate(window.axes, -len(window.axes)):
            winners = winners * axis.kernel + along((-_starts(axis, x)).clamp(min=0), dim)
        winners = winners.float().expand(best.shape)
        for number, tap in enumerate(others, 1):
            wins = (tap < best if is_least else tap > best) | (tap != tap)
            best, winners = torch.where(wins, tap, best), torch.where(wins, number, winners)
        ctx.window = window
        ctx.save_for_backward(winners.to(torch.uint8))
        return _laid_out(best if others else best.clone(), window)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        window, terms = ctx.window, []
        for taps, (share, winner) in _covering(window, grad.float(), ctx.saved_tensors[0].float()):
            number: Any = 0
            for tap, kernel in zip(taps, window.kernel, strict=True):
                number = number * kernel + tap
            number = torch.where(_is_inside(taps, window), number, -1).float()
            terms.append(torch.where(winner == number, share, 0))
        return _laid_out(functools.reduce(torch.add, terms).to(grad.dtype), window), None, None
