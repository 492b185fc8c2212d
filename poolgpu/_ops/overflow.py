"""Keeps an average that fits its dtype from overflowing on the way.

Floats can be scaled down by a power of two, and the result up again. That loses the last digits of
the smallest numbers, so only the windows that overflowed take the scaled result. Integers are added
up as their high and low halves, which are then divided as one long number.
"""

import ctypes
import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple, TypeGuard

import torch
from torch import Tensor

from poolgpu._ops.divisor import divisors
from poolgpu._ops.op import Op, Run
from poolgpu._ops.sums import Sum

Reading = Callable[[int], AbstractContextManager]

_FEW_BYTES = 16 << 10
_BLOCK_CELLS = 1 << 20


def needs_guard(op: Op, dtype: torch.dtype) -> bool:
    """Whether `op` is an average. float16 is safe, as it is added up in float32."""
    return op.is_average and dtype != torch.float16


def may_overflow(op: Op, dtype: torch.dtype) -> TypeGuard[Sum]:
    """Whether `op` is an average of windows that `needs_guard`, and so must be `guarded`."""
    return type(op) is Sum and needs_guard(op, dtype)


def headroom(op: Op) -> float:
    """A power of two that is at least the number of terms in any of the sums."""
    window = op.window
    return room_for(math.prod(window.outs) if op.transposed else window.cells)


class Attempts(NamedTuple):
    """The ways in which an engine can compute one average."""

    plain: Callable[[], Tensor]
    scaled: Callable[[], Tensor]
    """For floats: from cells divided by the `headroom`."""
    in_halves: Callable[[], Tensor]
    """For integers: from their `halves`."""


def guard(op: Op, x: Tensor, attempts: Attempts, reading: Reading | None) -> Tensor:
    """The average `op` of `x`, right even where its plain sum overflows.

    If the host may read the tensors, it finds that most calls need only the plain attempt. Then
    `reading(nbytes)` is the context in which it reads, and otherwise `reading` is None.
    """

    def has_room() -> bool:
        if reading is None:
            return False
        with reading(x.nbytes):
            return is_safe(op, magnitude(x), x.dtype)

    if not x.is_floating_point():
        return attempts.plain() if has_room() else attempts.in_halves()
    y = attempts.plain()
    if reading is not None and y.numel() <= x.numel():
        with reading(y.nbytes):
            if looks_finite(y):
                return y
    return y if has_room() else torch.where(y.abs() < math.inf, y, attempts.scaled(), out=y)


def guarded(
    run: Run, op: Sum, y: Tensor, x: Tensor, mask: Tensor | None, reading: Reading | None
) -> Tensor:
    """`guard` for an average of windows, whose plain attempt `y` has come from `run`."""

    def scaled() -> Tensor:
        room = headroom(op)
        window = op.window._replace(padding_value=op.window.padding_value / room)
        return run(replace(op, window=window), x * (1 / room), mask).mul_(room)

    attempts = Attempts(lambda: y, scaled, lambda: y.copy_(_in_halves(run, op, x, mask)))
    return guard(op, x, attempts, reading)


def bound_after(op: Op, magnitude: float, dtype: torch.dtype) -> float | None:
    """The guard for cells that the host cannot read, but knows to be within `magnitude`.

    It gives such a bound on the op's results, or None if the op is an average that may overflow.
    """
    if needs_guard(op, dtype) and not is_safe(op, magnitude, dtype):
        return None
    return op.bound(max(magnitude, abs(op.window.padding_value)))


def is_safe(op: Op, magnitude: float, dtype: torch.dtype) -> bool:
    """Whether the average `op` cannot overflow on finite cells up to that `magnitude`."""
    largest = torch.finfo(dtype).max if dtype.is_floating_point else torch.iinfo(dtype).max
    return max(magnitude, abs(op.window.padding_value)) * headroom(op) <= largest


def _in_halves(run: Run, op: Sum, x: Tensor, mask: Tensor | None) -> Tensor:
    window, divisor = op.window, op.divisor

    def total(cells: Tensor, padding: int) -> Tensor:
        return run(Sum(window._replace(padding_value=padding)), cells, mask)

    high, low = map(total, halves(x), divmod(int(window.padding_value), 1 << 32))
    if divisor == "real" and mask is not None:
        counts = total(x.new_ones(()).expand(x.shape), 1).clamp_(min=1)
    else:
        counts = divisors(window, divisor, x.dtype, x.device)
    most = window.cells if isinstance(divisor, str) else abs(divisor)
    return quotient(high, low, counts, most)


# Exports and TorchScript use the next three as well, so they keep to arithmetic that ONNX has.


def room_for(terms: int) -> float:
    """The least power of two that is at least `terms`. Dividing by it rounds nothing."""
    return 2.0 ** math.frexp(float(terms - 1))[1]


def halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """`high` and `low` of an int64 `x == high * 2**32 + low`, where `low` is not negative."""
    low = x % 4294967296
    return (x - low) // 4294967296, low


def quotient(high: Tensor, low: Tensor, divisor: Tensor, most: int) -> Tensor:
    """`(high * 2**32 + low) / divisor`, truncated toward 0, from sums of under 2**31 `halves`.

    No `divisor` is 0, or further from 0 than `most`.
    """
    carry, low = halves(low)
    sign = torch.where(high + carry < 0, -1, 1)
    borrow, low = halves(low * sign)
    high, by = (high + carry) * sign + borrow, divisor.abs()
    whole, rest = high // by, high % by
    # Long division. A small divisor leaves room for all the low bits at once.
    if most <= 2147483648:
        whole = whole * 4294967296 + (rest * 4294967296 + low) // by
    else:
        for _ in range(32):
            bit, low = halves(2 * low)
            over = rest - (by - rest - bit)
            fits = over >= 0
            whole, rest = 2 * whole + fits.long(), torch.where(fits, over, 2 * rest + bit)
    return whole * sign * torch.where(divisor < 0, -1, 1)


def looks_finite(y: Tensor) -> bool:
    """True only if all of a dense `y` is finite. Near the dtype's top it may be false anyway."""
    nbytes, size = y.nbytes, y.itemsize
    if not (0 < nbytes <= _FEW_BYTES and y.is_cpu):
        return math.isfinite(y.sum().item())
    # For a tiny result, reading its bytes is quicker than any op. A number's top byte holds its
    # sign and 7 bits of its exponent, and those are all ones in an infinity or a NaN.
    tops = ctypes.string_at(y.data_ptr(), nbytes)[
        size - 1 if sys.byteorder == "little" else 0 :: size
    ]
    return 0x7F not in tops and 0xFF not in tops


def magnitude(x: Tensor) -> float:
    """The largest absolute value among the finite cells of `x`."""
    if not x.numel():
        return 0
    low, high = map(float, torch.aminmax(x))
    if math.isfinite(low) and math.isfinite(high):
        return max(-low, high)
    if x.numel() <= _BLOCK_CELLS:
        return magnitude(x.nan_to_num(0, 0, 0))
    return max(map(magnitude, x.chunk(16, x.shape.index(max(x.shape)))))
