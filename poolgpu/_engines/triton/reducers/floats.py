"""What the reducers that scale their states share: chiefly powers of two, made from bits.

A product with one is exact, and its inverse needs no division.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from poolgpu._engines.triton.codegen.values import Value
from poolgpu._engines.triton.reducers.base import Reducer


class Format(NamedTuple):
    word: torch.dtype
    """The integer dtype of the same size."""
    digits: int
    """The bits below the exponent."""
    bias: int


FORMATS = {
    torch.float32: Format(torch.int32, 23, 127),
    torch.float64: Format(torch.int64, 52, 1023),
}


@dataclass(frozen=True)
class Scaling(Reducer):
    """In float64, divisions and exponentials are long routines, and a select is two."""

    @property
    def float32_cost(self) -> int:
        """A load beyond the first counts as 8, for the time that it takes to compile."""
        raise NotImplementedError

    @property
    def cost(self) -> int:  # type: ignore[override]
        return self.float32_cost * (4 if self.dtype == torch.float64 else 1)


def unit_of(x: Value) -> Value:
    """A power of two within a factor of 2 of `abs(x)`, or the least normal float if that is more.

    `abs(x)` must be well below half of the largest float.
    """
    word, digits, bias = FORMATS[x.dtype]
    return (x.view(word) & (2 * bias + 1 << digits) | 1 << digits).view(x.dtype)


def inverse(unit: Value) -> Value:
    """`1 / unit`, for a `unit_of` something or its inverse. 0 gives a finite number."""
    word, digits, bias = FORMATS[unit.dtype]
    return ((2 * bias << digits) - unit.view(word)).view(unit.dtype)


def two_to(exponent: Value) -> Value:
    """For a whole float from `-bias`, which gives 0, to `bias`."""
    word, digits, bias = FORMATS[exponent.dtype]
    return ((exponent + (2.0**digits + bias)).view(word) << digits).view(exponent.dtype)
