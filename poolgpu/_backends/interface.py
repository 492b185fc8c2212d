"""The primitives that every backend implements, and the form of their results."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from poolgpu._reducers import Divisor, Norm, Numbering, Pick, Weights
from poolgpu._window import Window


def winner_dtype(window: Window) -> torch.dtype:
    """The narrowest dtype for `window`'s winners.

    A winner is the row-major number of the winning tap in `window.trimmed()`, read as unsigned.
    All bits set means that the window held no cell.
    """
    if window.cells <= 0xFF:
        return torch.uint8
    return torch.int16 if window.cells <= 0xFFFF else torch.int32


def result_strides(shape: Sequence[int], rank: int, channels_last: bool) -> list[int]:
    """The strides of a result whose last `rank` dimensions are pooled axes."""
    order = list(range(len(shape)))
    if channels_last:
        order.append(order.pop(-rank - 1))
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step
        step = step * torch.sym_max(shape[dim], 1)
    return strides


class Backend(Protocol):
    """Runs one primitive on valid arguments, with no autograd.

    "Input-shaped" is `(*planes, *window.sizes)` and "output-shaped" `(*planes, *window.outs)`.
    Operands may have any strides and may be empty. A `mask` has any real dtype and broadcasts to
    the input's shape. An `exponent` broadcasts to `planes` and stands in for `p`. Results are new
    tensors, never views, with the strides of `result_strides`, on the first operand's device.
    """

    def select(
        self,
        x: Tensor,
        window: Window,
        pick: Pick,
        mask: Tensor | None,
        starts: Tensor | None,
        keep_winners: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Each window's winning value and, if asked, its winner (see `winner_dtype`)."""

    def take(self, x: Tensor, winners: Tensor, window: Window, starts: Tensor | None) -> Tensor:
        """The cell of `x` at each winner; 0 for none and for constant padding."""

    def put(
        self, y: Tensor, winners: Tensor, window: Window, pick: Pick, starts: Tensor | None
    ) -> Tensor:
        """The transpose of `take`, for winners that `select` found with `pick`."""

    def indices(
        self, winners: Tensor, window: Window, numbering: Numbering, starts: Tensor | None
    ) -> Tensor:
        """Each winner's cell as an index; -1 for none and for constant padding."""

    def total(self, x: Tensor, window: Window, divisor: Divisor, mask: Tensor | None) -> Tensor:
        """Each window's sum over its divisor. int64 truncates toward 0."""

    def spread(self, y: Tensor, window: Window, divisor: Divisor, mask: Tensor | None) -> Tensor:
        """The transpose of `total` with a padding value of 0."""

    def norm(
        self,
        x: Tensor,
        window: Window,
        norm: Norm,
        mask: Tensor | None,
        exponent: Tensor | None,
        dtype: torch.dtype,
    ) -> Tensor:
        """Each window's norm as `dtype`, which is `x`'s or, for a half type, may be float32."""

    def weighted(
        self,
        a: Tensor | None,
        x: Tensor,
        y: Tensor,
        window: Window,
        weights: Weights,
        mask: Tensor | None,
        exponent: Tensor | None,
        transposed: bool,
        dtype: torch.dtype,
    ) -> Tensor:
        """`weights` applied to an input-shaped `a`, or their transpose to an output-shaped one.

        `a=None` is all ones. Constant padding adds nothing. Half types and float32 may mix.
        """

    def invert(self, index: Tensor, size: int, channels_last: bool) -> Tensor:
        """For each of `size` cells, the last place in `index`'s last dimension that names it.

        `index` is int32 or int64, `(*planes, n)`; entries outside `[0, size)` name nothing. The
        result is int32, `(*planes, size)`, and -1 where nothing names a cell.
        """

    def gather(self, x: Tensor, index: Tensor, channels_last: bool) -> Tensor:
        """`x` at an int32 `index` along the last dimension, bit for bit; 0 where that is -1."""
