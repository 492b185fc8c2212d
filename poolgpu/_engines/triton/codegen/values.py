"""A number, or a tile of numbers, inside a kernel. Arithmetic on it writes lines of Triton."""

import math
from typing import Any

import numpy as np
import torch

from poolgpu._engines.triton.codegen.listing import current

Number = Any
"""A `Value`, or a Python number, which is known while the kernel is traced and costs nothing."""
Shape = tuple[int, ...]


def spelled(dtype: torch.dtype) -> str:
    return "tl.int1" if dtype == torch.bool else str(dtype).replace("torch", "tl")


class Value:
    """An integer is kept as `base * scale + shift`, so that neighbouring windows share their loads.

    Of two dtypes, a float wins over an integer, and then the wider one. A Python number takes the
    dtype of the other operand. `//` and `%` are for integers that are not negative.
    """

    def __init__(
        self, base: str, dtype: torch.dtype, shape: Shape = (), scale: int = 1, shift: int = 0
    ) -> None:
        self.base, self.dtype, self.shape, self.scale, self.shift = base, dtype, shape, scale, shift

    def __str__(self) -> str:
        name = self.base if self.scale == 1 else current().name_of(f"{self.base} * {self.scale}")
        return current().name_of(f"{name} + {self.shift}") if self.shift else name

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while the kernel is traced")

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        return computed(f"{self}.to({spelled(dtype)})", dtype, self.shape)

    def view(self, dtype: torch.dtype) -> "Value":
        """The same bits in another dtype of that size."""
        return computed(f"{self}.to({spelled(dtype)}, bitcast=True)", dtype, self.shape)

    def _affine(self, scale: int, shift: int) -> "Value":
        return Value(self.base, self.dtype, self.shape, scale, shift)

    def unshifted(self) -> "Value":
        return self._affine(self.scale, 0)

    def _folds(self, other: Number) -> bool:
        return isinstance(other, int) and not self.dtype.is_floating_point

    def __add__(self, other: Number) -> Number:
        if self._folds(other):
            return self._affine(self.scale, self.shift + other)
        if isinstance(other, Value) and other.dtype == self.dtype and (self.shift or other.shift):
            return self.unshifted() + other.unshifted() + (self.shift + other.shift)
        return applied("{} + {}", self, other)

    def __sub__(self, other: Number) -> Number:
        return self + -other if self._folds(other) else applied("{} - {}", self, other)

    def __rsub__(self, other: Number) -> Number:
        return applied("{} - {}", other, self)

    def __neg__(self) -> Number:
        return self * -1  # Triton's own is `0 - x`, which loses the sign of a zero.

    def __mul__(self, other: Number) -> Number:
        if self._folds(other):
            return other and self._affine(self.scale * other, self.shift * other)
        return self if is_number(other, 1) else applied("{} * {}", self, other)

    def __truediv__(self, other: Number) -> Number:
        """In float32 on a GPU, this may be off by two units in the last place."""
        return self if is_number(other, 1) else applied("{} / {}", self, other)

    def __rtruediv__(self, other: Number) -> Number:
        return applied("{} / {}", other, self)

    def __floordiv__(self, other: Number) -> Number:
        if self._folds(other) and self.scale % other == 0:
            return self._affine(self.scale // other, self.shift // other)
        return self._unsigned("{} // {}", other)

    def __rfloordiv__(self, other: int) -> Number:
        return constant(other, self.dtype) // self

    def __mod__(self, other: Number) -> Number:
        if self._folds(other) and self.scale % other == 0:
            return self.shift % other
        return self._unsigned("{} % {}", other)

    def _unsigned(self, template: str, other: Number) -> "Value":
        dtype = common_dtype(self, other)
        kind = torch.uint64 if dtype.itemsize == 8 else torch.uint32
        return applied(template, self.to(kind), cast(other, kind)).to(dtype)

    def __and__(self, other: Number) -> Number:
        return other and self if isinstance(other, bool) else applied("{} & {}", self, other)

    def __or__(self, other: Number) -> Number:
        return other or self if isinstance(other, bool) else applied("{} | {}", self, other)

    def __xor__(self, other: Number) -> Number:
        return applied("{} ^ {}", self, other)

    def __lshift__(self, other: Number) -> Number:
        return applied("{} << {}", self, other)

    def __rshift__(self, other: Number) -> Number:
        return applied("{} >> {}", self, other)

    def __abs__(self) -> Number:
        return applied("tl.abs({})", self)

    def __lt__(self, other: Number) -> Number:
        return applied("{} < {}", self, other, dtype=torch.bool)

    def __le__(self, other: Number) -> Number:
        return applied("{} <= {}", self, other, dtype=torch.bool)

    def __gt__(self, other: Number) -> Number:
        return applied("{} > {}", self, other, dtype=torch.bool)

    def __ge__(self, other: Number) -> Number:
        return applied("{} >= {}", self, other, dtype=torch.bool)

    def __eq__(self, other: Number) -> Number:
        return applied("{} == {}", self, other, dtype=torch.bool)

    def __ne__(self, other: Number) -> Number:
        return applied("{} != {}", self, other, dtype=torch.bool)

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__


def is_number(value: Number, number: float) -> bool:
    """Whether `value` is known to be that `number` while the kernel is traced."""
    return not isinstance(value, Value) and value == number


def computed(expression: str, dtype: torch.dtype, shape: Shape) -> Value:
    return Value(current().name_of(expression), dtype, shape)


def literal(number: float) -> str:
    return repr(number) if math.isfinite(number) else f'float("{number}")'


def constant(number: float, dtype: torch.dtype) -> Value:
    """Triton would round a bare literal to float32."""
    if dtype.is_floating_point:
        text = literal(float(number))
    else:
        assert number == int(number), f"{number} is no {dtype}"
        text = str(int(number) if dtype.is_signed else int(number) % (1 << 8 * dtype.itemsize))
    return computed(f"tl.full((), {text}, {spelled(dtype)})", dtype, ())


def cast(number: Number, dtype: torch.dtype) -> Value:
    return number.to(dtype) if isinstance(number, Value) else constant(number, dtype)


def common_dtype(*numbers: Number) -> torch.dtype:
    """int32 if all are Python's."""
    dtypes = [each.dtype for each in numbers if isinstance(each, Value)] or [torch.int32]
    return max(dtypes, key=lambda each: (each.is_floating_point, each.itemsize, each != torch.bool))


def common_shape(*numbers: Number) -> Shape:
    return np.broadcast_shapes(*[each.shape for each in numbers if isinstance(each, Value)])


def applied(template: str, *operands: Number, dtype: torch.dtype | None = None) -> Value:
    """Fills the `template` with operands of one dtype. `dtype` is the result's, if it differs."""
    common = common_dtype(*operands)
    is_plain = common == torch.int32 and isinstance(operands[0], Value)
    texts = [each if is_plain and type(each) is int else cast(each, common) for each in operands]
    text, shape = template.format(*texts), common_shape(*operands)
    if dtype == torch.bool and not shape:  # The interpreter would spread it in the operands' dtype.
        text = f"tl.where({text}, True, False)"
    return computed(text, dtype or common, shape)
