"""Small helpers on tensors, for both engines."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._core.window import Window

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(x: Tensor) -> Tensor:
    """`x` viewed as signed integers, which every op moves unchanged. Few take uint16 and wider."""
    return x.resolve_neg().view(_INTEGERS[x.element_size()])


def rounded(value: float, dtype: torch.dtype) -> Tensor:
    """`value` as a 0-d tensor on the host. One that is too large for a float becomes infinite."""
    given = torch.float64 if dtype.is_floating_point else dtype
    return torch.tensor(value, dtype=given, device="cpu").to(dtype)


def bits_of(value: float, dtype: torch.dtype) -> int:
    """The bits of `value` in `dtype`, as a signed integer."""
    if value == 0 and math.copysign(1, value) > 0:
        return 0
    return int(bits(rounded(value, dtype)))


def constant(value: float, like: Tensor) -> Tensor:
    """The bits of `value` in `like`'s dtype, as a 0-d tensor on its device."""
    integers = _INTEGERS[like.element_size()]
    return torch.full((), bits_of(value, like.dtype), dtype=integers, device=like.device)


def bounds(x: Tensor) -> tuple[int, int]:
    """The least value and the greatest, in one read on the host."""
    low, high = torch.stack(torch.aminmax(x)).tolist()
    return low, high


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """What sums of `dtype` accumulate in."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def along(values: Tensor, dim: int) -> Tensor:
    """`values`, shaped so that their last dimension broadcasts at the negative `dim`."""
    return values[(..., *[None] * (-dim - 1))]


def result_strides(shape: Sequence[int], rank: int, channels_last: bool) -> list[int]:
    """The strides of a result whose last `rank` dimensions are pooled axes."""
    order = list(range(len(shape)))
    if channels_last:
        order.append(order.pop(-rank - 1))
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step
        size = shape[dim]
        step = step * (size or 1 if type(size) is int else torch.sym_max(size, 1))
    return strides


def new_result(like: Tensor, window: Window, sizes: Sequence[int], dtype: torch.dtype) -> Tensor:
    """A tensor without values that has `like`'s planes and device, in the window's layout."""
    shape = (*like.shape[: -len(sizes)], *sizes)
    strides = result_strides(shape, len(sizes), window.channels_last)
    return like.new_empty_strided(shape, strides, dtype=dtype)
