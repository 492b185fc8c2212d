"""The ways to pool some axes of dense memory, and about how long each takes.

A step reads its tensor by `as_strided`, so the tensor's own shape does not matter. It gives new
dense memory, in any shape, or for `argmax` the values and their indices in the step's axes. Only
the step of an axis that is not pooled gives what it was given.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple, cast

import torch
from torch import Tensor

from poolgpu._engines.tensor import costs
from poolgpu._engines.tensor.costs import BOUND_OP, LANES, PASS, SCALAR
from poolgpu._engines.tensor.native.base import MOST_CELLS
from poolgpu._engines.tensor.native.kernels import (
    Division,
    ceil_mode,
    kernels_for,
    row_maxima,
)
from poolgpu._engines.tensor.traversal import folds
from poolgpu._ops.geometry.window import Axis, Window, WindowKind, ceil_div
from poolgpu._ops.terms import terms

Kind = Literal["sum", "spread", "max", "loose max", "argmax"]
"""`spread` is the transpose of `sum`, and both average an adaptive window. A `loose max` may take
either of two zeros, and make a NaN of its own."""
Run = Callable[..., Any]

_MOST_OPS = 16
"""The most taps, or windows, that get an op each."""
_ROW = 8
"""The nanoseconds in which an elementwise op starts a new row."""


class Step(NamedTuple):
    nanoseconds: float
    build: Callable[[], Run]
    """Only the steps that are chosen get built."""


class Block(NamedTuple):
    """Dense memory of the shape `(outer, *axes, inner)`."""

    outer: int
    axes: tuple[Axis, ...]
    inner: int
    is_adaptive: bool

    @property
    def cells(self) -> int:
        return self.outer * math.prod([axis.size for axis in self.axes]) * self.inner

    @property
    def windows(self) -> int:
        return self.outer * math.prod([axis.out for axis in self.axes]) * self.inner


def steps_for(kind: Kind, block: Block) -> Iterator[Step]:
    """The steps that take all of the block's axes at once."""
    if step := kernel_step(kind, block):
        yield step
    if len(block.axes) > 1 or kind == "argmax":
        return
    (axis,) = block.axes
    if axis == Axis(axis.size, axis.size, 1):
        yield Step(0, lambda: lambda x: x)
    if kind != "max" and axis.kernel <= _MOST_OPS and not block.is_adaptive:
        yield _by_taps(kind, block)
    if (
        kind == "spread"
        and not block.is_adaptive
        and axis == Axis(axis.out * axis.kernel, axis.out, axis.kernel, axis.kernel)
    ):
        yield _repeated(block)
    if kind not in ("sum", "loose max"):
        return
    if not block.is_adaptive and axis.kernel > 1 and Window((axis,)).is_inside():
        yield _unfolded(kind, block)
    elif axis.out <= _MOST_OPS:
        yield _by_windows(kind, block)


def kernel_step(kind: Kind, block: Block) -> Step | None:
    """torch's pooling kernel, with `inner` for its channels."""
    outer, axes, inner, is_adaptive = block
    is_sum, placement = kind in ("sum", "spread"), "adaptive" if is_adaptive else "sliding"
    images = (Axis(1, 1, 1), *axes) if len(axes) == 1 else axes
    window = Window(images, cast(WindowKind, placement), channels_last=inner > 1)
    if not is_adaptive and ceil_mode(axes) is None:
        return None
    if len(axes) > 2 and (is_sum or (is_adaptive and inner > 1)):
        return None
    if is_sum and (
        terms(window, kind == "spread") > MOST_CELLS or any(a.dilation > 1 for a in axes)
    ):
        return None
    if len(axes) == inner == 1 and kind in ("max", "loose max") and not is_adaptive:
        shape, strides = (outer, axes[0].size), (axes[0].size, 1)
        time = BOUND_OP + costs.of_row_maxima(axes[0], outer)
        return Step(time, lambda: lambda x: row_maxima(x.as_strided(shape, strides), axes[0]))
    planes = (outer, inner) if inner > 1 else (1, outer)

    def build() -> Run:
        kernels = kernels_for(window, planes)
        assert kernels is not None
        division: Division = () if is_adaptive else (True, 1)
        run: Run = kernels.maximum if kind == "argmax" else kernels.largest
        if is_sum:
            backward = partial(kernels.average_backward, division=division)
            run = kernels.averaging(division) if kind == "sum" else backward
        form = kernels.windows if kind == "spread" else kernels.cells
        return lambda x: run(form.over(x))

    time = costs.of_kernel(
        "sum" if kind == "sum" else "spread" if is_sum else "max", window, planes
    )
    return Step(time + (2 + (kind == "spread")) * BOUND_OP, build)


class _Slice(NamedTuple):
    """Some evenly spaced entries of a block's one axis."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def of(self, x: Tensor) -> Tensor:
        return x.as_strided(self.shape, self.strides, x.storage_offset() + self.offset)


def _slice(block: Block, length: int, entries: range) -> _Slice:
    outer, _, inner, _ = block
    strides = length * inner, entries.step * inner, 1
    return _Slice((outer, len(entries), inner), strides, entries.start * inner)


def _by_taps(kind: Kind, block: Block) -> Step:
    """An elementwise op for each tap, over the windows in which it lands on a cell."""
    outer, (axis,), inner, _ = block
    taps = folds.Taps(axis.out, axis.kernel, axis.stride, axis.dilation, -axis.begin)
    row = inner if axis.stride > 1 < inner else axis.out * inner
    is_strided = (axis.stride > 1 and inner == 1) or row < LANES
    each = block.windows * ((SCALAR if is_strided else PASS) + _ROW / row) + 2 * BOUND_OP
    # One op starts the total from two taps, unless padding keeps them from some windows.
    starts = (
        min(len(folds.whole_taps(taps, axis.size)), 2)
        if kind != "spread"
        else 2 * (axis.stride == 1)
    )
    time = (axis.kernel + 1 - starts) * each + BOUND_OP
    time += PASS * block.cells * (kind == "spread" and axis.stride > 1)

    def build() -> Run:
        moves, size = [], axis.size if kind == "spread" else axis.out
        for number in range(axis.kernel):
            if outs := taps.met(axis.size, number):
                first = taps.only(outs).first + number * axis.dilation
                cells = range(first, first + len(outs) * axis.stride, axis.stride)
                pair = _slice(block, axis.size, cells), _slice(block, axis.out, outs)
                moves.append(pair[::-1] if kind == "spread" else pair)
        # Taps that reach every result start the total, which otherwise starts from the identity.
        starts = [move for move in moves if move[1].shape[1] == size][:2]
        rest = [(a, b) for a, b in moves if (a, b) not in starts]
        combine, identity = (torch.maximum, -math.inf) if kind == "loose max" else (torch.add, 0)
        shape, firsts = (outer, size, inner), [source for source, _ in starts]

        def run(x: Tensor) -> Tensor:
            if len(firsts) == 2:
                total = combine(firsts[0].of(x), firsts[1].of(x), out=x.new_empty(shape))
            else:
                total = x.new_empty(shape)
                total.copy_(firsts[0].of(x)) if firsts else total.fill_(identity)
            for source, target in rest:
                held = total if target.shape == shape else target.of(total)
                combine(held, source.of(x), out=held)
            return total

        return run

    return Step(time, build)


def _repeated(block: Block) -> Step:
    """The spread of windows that tile their axis."""
    outer, (axis,), inner, _ = block
    shape, strides = (outer * axis.out, axis.kernel, inner), (inner, 0, 1)
    time = block.cells * (PASS + _ROW / (inner if inner > 1 else axis.kernel)) + 2 * BOUND_OP
    return Step(time, lambda: lambda y: y.new_empty(shape).copy_(y.as_strided(shape, strides)))


def _reducing(block: Block) -> float:
    """The time of `reduced` over all the windows, without its ops."""
    (axis,), inner = block.axes, block.inner
    length = min(axis.kernel, axis.size)
    if inner == 1:
        return block.windows * (length * (PASS / 2 if length >= 4 * LANES else SCALAR) + _ROW / 2)
    is_short = inner < 4 * LANES
    return (
        block.windows * length * (2 * SCALAR if is_short else PASS * (1 + 4 * (inner % 32) / inner))
    )


def reduced(kind: Kind, x: Tensor) -> Tensor:
    """Over the last dimension but one."""
    return folds.collapse((x,), folds.SUMS[1], -2)[0] if kind == "sum" else x.amax(-2)


def _unfolded(kind: Kind, block: Block) -> Step:
    """One reduction over a view of all the windows."""
    outer, (axis,), inner, _ = block
    shape = outer, axis.out, axis.kernel, inner
    strides = axis.size * inner, axis.stride * inner, axis.dilation * inner, 1

    def run(x: Tensor) -> Tensor:
        windows = x.as_strided(shape, strides, x.storage_offset() - axis.begin * inner)
        return reduced(kind, windows).contiguous()

    # A short sum goes a tap at a time there too, and with more Python.
    ops = 2 if kind != "sum" else 4 if axis.kernel > LANES else 4 * axis.kernel
    return Step(_reducing(block) + ops * BOUND_OP, lambda: run)


def _by_windows(kind: Kind, block: Block) -> Step:
    """A reduction for each of a few long windows."""
    (axis,), is_adaptive = block.axes, block.is_adaptive
    time = _reducing(block) + ((3 if kind == "sum" else 1.5) * axis.out + 2) * BOUND_OP

    def cells(number: int) -> range:
        if is_adaptive:
            stop = ceil_div((number + 1) * axis.size, axis.out)
            return range(number * axis.size // axis.out, stop)
        first = number * axis.stride - axis.begin
        start = first if first >= 0 else first % axis.dilation
        return range(start, min(first + axis.span, axis.size), axis.dilation)

    def build() -> Run:
        windows = [_slice(block, axis.size, cells(number)) for number in range(axis.out)]
        counts = torch.tensor([[each.shape[1]] for each in windows], device="cpu").float()

        def run(x: Tensor) -> Tensor:
            total = torch.stack([reduced(kind, each.of(x)) for each in windows], 1).contiguous()
            return total.div_(counts) if is_adaptive and kind == "sum" else total

        return run

    return Step(time, build)
