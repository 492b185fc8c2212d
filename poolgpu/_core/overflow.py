"""Keeps an average that fits its dtype from overflowing on the way.

Its cells can be scaled down by a power of two, and the result up again. That is exact but for the
smallest numbers, and costs two passes. So where the host can read a result, it is done only after
an overflow, and only for the windows that had one.
"""

import ctypes
import math
import sys
from dataclasses import replace

import torch
from torch import Tensor

from poolgpu._core.op import Op, Run
from poolgpu._core.sums import Sum

_FEW_BYTES = 16 << 10
_BLOCK_CELLS = 1 << 20


def may_overflow(op: Op, dtype: torch.dtype) -> bool:
    """Whether `op` is an average. float16 is safe, as it is added up in float32."""
    return (
        type(op) is Sum and op.divisor != 1 and dtype.is_floating_point and dtype != torch.float16
    )


def headroom(op: Op) -> float:
    """A power of two that is at least the number of terms in any of the sums."""
    window = op.window
    terms = math.prod(window.outs) if op.transposed else window.cells
    return 2.0 ** (terms - 1).bit_length()


def scaled(run: Run, op: Op, x: Tensor, mask: Tensor | None) -> Tensor:
    """What `run` gives for the average `op`, with no overflow."""
    room = headroom(op)
    window = op.window._replace(padding_value=op.window.padding_value / room)
    return run(replace(op, window=window), x * (1 / room), mask).mul_(room)


def mended(run: Run, op: Op, y: Tensor, x: Tensor, mask: Tensor | None) -> Tensor:
    """`y`, which `run` gave for the average `op`, with each overflow made good."""
    if is_safe(op, magnitude(x), x.dtype):
        return y
    return torch.where(y.isfinite(), y, scaled(run, op, x, mask), out=y)


def is_safe(op: Op, magnitude: float, dtype: torch.dtype) -> bool:
    """Whether the average `op` cannot overflow on finite cells up to that `magnitude`."""
    return max(magnitude, abs(op.window.padding_value)) * headroom(op) <= torch.finfo(dtype).max


def looks_finite(y: Tensor) -> bool:
    """True only if all of a dense `y` is finite. Near the dtype's top it may be false anyway."""
    nbytes, size = y.nbytes, y.itemsize
    if not (0 < nbytes <= _FEW_BYTES and y.is_cpu):
        return math.isfinite(y.sum().item())
    # A tiny call has no time for a further op. Each number's top byte has 7 bits of its exponent.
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
