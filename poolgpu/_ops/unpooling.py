"""Unpooling is `Gather` at what `Invert` makes of the indices."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._backends.indices import check_indices
from poolgpu._backends.interface import Backend, result_strides
from poolgpu._ops.primitive import Operands, Primitive, register


def _blank(like: Tensor, size: int, channels_last: bool, dtype: torch.dtype) -> Tensor:
    shape = (*like.shape[:-1], size)
    return like.new_empty_strided(shape, result_strides(shape, 1, channels_last), dtype=dtype)


@dataclasses.dataclass
class Invert(Primitive):
    size: int
    channels_last: bool
    checked: bool
    """Whether an index out of range is refused. Only here are its values sure to be at hand."""

    def run(self, backend: Backend, *operands: Any) -> Any:
        if self.checked:
            check_indices(operands[0], self.size)
        return backend.invert(operands[0], self.size, self.channels_last)

    def blank(self, *operands: Any) -> Any:
        return _blank(operands[0], self.size, self.channels_last, torch.int32)


@dataclasses.dataclass
class Gather(Primitive):
    """Its index names no cell twice, so that its transpose is a `Gather` too."""

    size: int
    """The length of what is gathered from."""
    channels_last: bool

    def run(self, backend: Backend, *operands: Any) -> Any:
        x, index = operands
        return backend.gather(x, index, self.channels_last)

    def blank(self, *operands: Any) -> Any:
        x, index = operands
        return _blank(x, index.shape[-1], self.channels_last, x.dtype)

    def saves(self, operands: Operands, result: Any) -> Operands:
        return operands[1:]

    def backward(self, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        (index,) = saved
        inverse = Invert(self.backend, self.size, self.channels_last, checked=False)(index)
        return (Gather(self.backend, index.shape[-1], self.channels_last)(grad, inverse),)

    def jvp(self, saved: Operands, tangents: Operands) -> Any:
        return self(tangents[0], *saved)


register(Invert, "Tensor index")
register(Gather, "Tensor x, Tensor index")
