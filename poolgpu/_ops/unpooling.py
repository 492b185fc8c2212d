"""Unpooling, whose window has one indexed axis.

Threads would race to write a cell that several indices name, so it runs as a gather.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._errors import ArgumentError
from poolgpu._ops.geometry.window import Window, indexed_window
from poolgpu._ops.op import Bounds, Op, OpCall, Operands, Run
from poolgpu._ops.reducer import Reducer
from poolgpu._ops.tensors import assert_on_device, is_outside
from poolgpu._platform.devices import is_captured


class Unpool(Op):
    """Zeros, with each value of `x` written at its index. The last writer of a cell wins."""

    operands = ("x", "indices")
    transposed = True

    def prepare(self, run: Run, operands: Operands, is_differentiated: bool) -> OpCall:
        x, indices = operands
        return _transpose(self.window), (x, run(Invert(self.window, checks_range=True), indices))

    def aten_names(self) -> tuple[str, ...]:
        return ("max_unpool2d",)


class UnpoolAxes(Unpool):
    """The same on tensors whose pooled axes are not flattened. Only a shortcut runs it."""

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        window, (indices,) = self.window, saved
        cells, values, planes = (
            math.prod(window.sizes),
            math.prod(window.outs),
            indices.shape[: -len(window.axes)],
        )
        flat = Unpool(indexed_window(cells, values, window.channels_last))
        gather, (_, index) = flat.prepare(run, (None, indices.reshape(*planes, values)), True)
        (found,) = gather.backward(run, (index,), needs, grad.reshape(*planes, cells))
        return (found.reshape(indices.shape),)


class Invert(Op):
    """For each cell, the last place in `index` that names it, or -1. `index` may hold -1 too."""

    checks_range: bool = False

    operands = ("index",)
    reducer = Reducer("invert", is_associative=False)
    transposed = True
    initial = -1

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        return (torch.int32,)

    def check(self, operands: Operands, bounds: Bounds) -> None:
        if self.checks_range:
            check_range(operands[0], self.window, bounds)


def check_range(indices: Tensor, window: Window, bounds: Bounds) -> None:
    """Refuses `indices` that name no cell."""
    (size,) = window.sizes
    if is_captured(indices):
        assert_on_device(is_outside(indices, size))
        return
    for index in reversed(bounds(indices)) if indices.numel() else ():
        if not 0 <= index < size:
            raise ArgumentError(
                f"indices holds the invalid max index {index}: each must be at least 0 and "
                f"less than {size}, the number of output cells that it counts over"
            )


class Gather(Op):
    """`x` at an int32 `index`, bit for bit; 0 where that is -1.

    Its derivatives need an index that names no cell twice, so that the transpose is a gather too.
    """

    operands = ("x", "index")
    reducer = Reducer("gather", is_associative=False)

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        return (run(_transpose(self.window), grad, run(Invert(self.window), *saved)),)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        return run(self, tangents[0], *saved)


def _transpose(window: Window) -> Gather:
    """Given an inverted index, it writes values to the cells that the index named."""
    (axis,) = window.axes
    return Gather(indexed_window(axis.out, axis.size, window.channels_last))
