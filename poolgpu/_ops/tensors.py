"""Small helpers on tensors, for all engines."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from poolgpu._ops.geometry.window import Window

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(x: Tensor) -> Tensor:
    """`x` viewed as signed integers, which every op moves unchanged. Few take uint16 and wider."""
    dtype = bits_dtype(x.dtype)
    return x if x.dtype == dtype else x.view(dtype)


def bits_dtype(dtype: torch.dtype) -> torch.dtype:
    return _INTEGERS[dtype.itemsize]


def rounded(value: float, dtype: torch.dtype) -> Tensor:
    """`value` as a 0-d tensor on the host. One that is too large for a float becomes infinite."""
    given = torch.float64 if dtype.is_floating_point else dtype
    return torch.tensor(value, dtype=given, device="cpu").to(dtype)


def bits_of(value: float, dtype: torch.dtype) -> int:
    """The bits of `rounded(value, dtype)` as a signed integer. It takes no op of torch's."""
    if not dtype.is_floating_point:
        half = 1 << 8 * dtype.itemsize - 1
        return (int(value) + half) % (2 * half) - half
    if value == 0:
        return -(1 << 8 * dtype.itemsize - 1) if math.copysign(1, value) < 0 else 0
    with np.errstate(over="ignore"):
        number: Any = np.float64(value) if dtype == torch.float64 else np.float32(value)
        number = np.float16(number) if dtype == torch.float16 else number
    word = int(number.view(f"i{number.itemsize}"))
    # bfloat16 is the upper half of a float32, rounded to the nearest even.
    return (word + 0x7FFF + (word >> 16 & 1)) >> 16 if dtype == torch.bfloat16 else word


def constant(value: float, like: Tensor) -> Tensor:
    """The bits of `value` in `like`'s dtype, as a 0-d tensor on its device."""
    integers = bits_dtype(like.dtype)
    return torch.full((), bits_of(value, like.dtype), dtype=integers, device=like.device)


def bounds(x: Tensor) -> tuple[int, int]:
    """The least value and the greatest, in one read on the host."""
    low, high = torch.stack(torch.aminmax(x)).tolist()
    return low, high


def is_outside(index: Tensor, size: int) -> Tensor:
    return (index < 0) | (index >= size)


def assert_on_device(is_wrong: Tensor) -> None:
    """Checks values in a CUDA graph: if any `is_wrong`, a read out of range fails its assertion."""
    is_any = is_wrong.any().reshape(1)
    is_any.index_select(0, is_any.long())


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """What sums of `dtype` accumulate in."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def along(values: Tensor, dim: int) -> Tensor:
    """`values`, shaped so that their last dimension broadcasts at the negative `dim`."""
    return values if dim == -1 else values[(..., *[None] * (-dim - 1))]


def result_strides(shape: Sequence[int], rank: int, channels_last: bool) -> list[int]:
    """The strides of a result whose last `rank` dimensions are pooled axes."""
    order = list(range(len(shape)))
    if channels_last:
        order.append(order.pop(-rank - 1))
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step
        size = shape[dim]
        step = step * (max(size, 1) if type(size) is int else torch.sym_max(size, 1))
    return strides


def is_dense(shape: Sequence[int], strides: Sequence[int], dense: Sequence[int]) -> bool:
    """Whether these `strides` put each cell where the `dense` ones do."""
    return all(size == 1 or a == b for size, a, b in zip(shape, strides, dense, strict=True))


def new_result(like: Tensor, window: Window, sizes: Sequence[int], dtype: torch.dtype) -> Tensor:
    """A tensor without values that has `like`'s planes and device, in the window's layout."""
    shape = (*like.shape[: -len(sizes)], *sizes)
    strides = result_strides(shape, len(sizes), window.channels_last)
    return like.new_empty_strided(shape, strides, dtype=dtype)
