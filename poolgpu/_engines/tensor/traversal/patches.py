"""Reads what a chunk needs of an operand: its cells, their padding and their mask."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.tensors import Ranges, is_in_order, part, within
from poolgpu._engines.tensor.traversal.runs import numbers
from poolgpu._ops import padding
from poolgpu._ops.geometry.window import Window, overlap
from poolgpu._ops.tensors import along, bits, constant


class Patch(NamedTuple):
    """The box of `ranges` that a chunk reads in some planes. Its `real` part is on the tensor."""

    window: Window
    planes: Ranges
    ranges: Ranges
    real: Ranges

    def of(self, x: Tensor) -> Tensor:
        """A view of the real entries of an output-shaped `x`."""
        return part(x, *self.planes, *self.real)

    def cells(self, x: Tensor, value: float = 0) -> Tensor:
        """The real entries of an input-shaped `x`. With a mode, they include its padding."""
        window, mode = self.window, self.window.padding_mode
        if mode is None:
            return self.of(x)
        inside = tuple(map(overlap, self.real, map(range, window.sizes)))
        if inside == self.real:
            return self.of(x)
        x = part(x, *self.planes, *map(range, window.sizes))
        found = scratch.as_result(x, window, [len(each) for each in self.real], x.dtype)
        words, source = bits(found), bits(x)
        within(words, self.real, inside).copy_(part(source, *inside))
        for slab in _slabs(self.real, inside):
            if mode == "constant":
                within(words, self.real, slab).copy_(constant(value, x))
                continue
            grid: list[Any] = [
                along(padding.source(numbers(places, x.device), window.sizes[dim], mode), dim)
                for dim, places in enumerate(slab, -len(slab))
            ]
            within(words, self.real, slab).copy_(source[(..., *grid)])
        return found

    def kept(self, mask: Tensor | None) -> Tensor | None:
        """Which of the `cells` a mask keeps. Its planes still broadcast."""
        if mask is None:
            return None
        return self.cells(spread_mask(mask, self.window, len(self.planes)), 1).bool()

    def padded(self, x: Tensor, identity: float, dtype: torch.dtype) -> Tensor:
        """The real entries `x` in `dtype`, with `identity` at the others, laid out as a result."""
        if self.real == self.ranges and x.dtype == dtype and is_in_order(x, self.window):
            return x
        whole = scratch.as_result(x, self.window, [len(each) for each in self.ranges], dtype)
        if self.real != self.ranges:
            whole.fill_(identity)
        if x.numel():
            within(whole, self.ranges, self.real).copy_(x)
        return whole


def _slabs(box: Ranges, inner: Ranges) -> Iterator[Ranges]:
    """Boxes that make up what `box` has beyond `inner`."""
    if not all(inner):
        yield box
        return
    for at, (whole, middle) in enumerate(zip(box, inner, strict=True)):
        for side in range(whole.start, middle.start), range(middle.stop, whole.stop):
            if side:
                yield *inner[:at], side, *box[at + 1 :]


def spread_mask(mask: Tensor, window: Window, planes: int) -> Tensor:
    """A view of `mask` that has so many dimensions of `planes`, and a value for each cell."""
    given = mask.shape[: -len(window.axes)]
    return mask.expand(*[1] * (planes - len(given)), *given, *window.sizes)
