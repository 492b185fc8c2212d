"""What reading a call's arguments gives: first the input with its windows, and then a `Request`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from poolgpu._arguments.options import DEFAULTS, Options
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.op import Op
from poolgpu._platform.recorders import exporting, live
from poolgpu._platform.torch_private import unsafe_view

Finisher = Callable[[Any], Any]
"""Takes a result, or `(values, indices)`, one step toward what the user gets."""


class Again(NamedTuple):
    """How a later call with like arguments gets its operands, without being read.

    Neither this function nor the request's finishers may hold a tensor, since they are cached.
    """

    x: Tensor
    other: Tensor | None
    """It serves only a call whose tensors are just these two, as the user gave them."""
    arrange: Callable[[Tensor, Any], tuple[Tensor | None, ...]]
    """From those two."""
    unarranged: Op | None = None
    """An op for a shortcut that takes those two as they are, and whose result needs no finisher."""


class Request(NamedTuple):
    """A checked call. `_publish` runs `op` on the `operands`, and then each of the `finishers`."""

    op: Op
    operands: tuple[Tensor | None, ...]
    finishers: tuple[Finisher, ...] = ()
    is_done: bool = False
    """Whether `op` would only copy its first operand, which is new and so serves as the result."""
    again: Again | None = None
    """It is needed only if there are finishers, or operands other than the input and the mask."""

    def then(self, finisher: Finisher | None) -> "Request":
        if finisher is None:
            return self
        return Request(self.op, self.operands, (*self.finishers, finisher), self.is_done)


class Windowed(NamedTuple):
    """An input with its pooled axes last, its windows, and the options that any reducer obeys."""

    x: Tensor
    window: Window
    mask: Tensor | None = None
    """The mask of `options`, with its axes moved as those of `x` were."""
    options: Options = DEFAULTS
    restore: Finisher | None = None
    """Puts the results' axes back in the order of the caller's input."""
    weight: Tensor | None = None
    """The weights of a sum or an average, with their axes moved alike."""
    again: Again | None = None
    """The way from the caller's input and mask to `x` and `mask`, if there is a `restore`."""


def unviewed(result: Tensor) -> Tensor:
    """`result`, which autograd no longer sees as a view, since views refuse some in-place ops."""
    return result if exporting() else unsafe_view(result, result.shape)


def reshaped(result: Tensor, shape: list[int]) -> Tensor:
    """`result` in another `shape`, and `unviewed`."""
    if exporting():
        return result.reshape([live(size) for size in shape])
    return unsafe_view(result, shape)


def as_channels_last(result: Tensor) -> Tensor:
    """`result` with its second axis innermost in memory, at any rank."""
    return result.movedim(1, -1).contiguous().movedim(-1, 1)
