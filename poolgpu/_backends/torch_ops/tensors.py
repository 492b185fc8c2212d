"""Small helpers on tensors that know nothing of windows."""

from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._backends.interface import result_strides

BLOCK_CELLS = 1 << 21
"""About how many cells of windows are copied out at a time."""

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(x: Tensor) -> Tensor:
    """`x` viewed as signed integers, which every op moves unchanged. Few take uint16 and wider."""
    return x.resolve_neg().view(_INTEGERS[x.element_size()])


def constant(value: float, like: Tensor) -> Tensor:
    """The bits of `value` in `like`'s dtype, as a 0-d tensor on its device."""
    if like.is_floating_point():  # by way of a tensor, so that too large a value becomes inf
        cell = torch.tensor(value, dtype=torch.float64, device="cpu").to(like.dtype)
    else:
        cell = torch.tensor(value, dtype=like.dtype, device="cpu")
    return torch.full((), bits(cell).item(), dtype=bits(cell).dtype, device=like.device)


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """What sums of `dtype` accumulate in."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def has_float64(device: torch.device) -> bool:
    return device.type != "mps"


def along(line: Tensor, dim: int) -> Tensor:
    """Shapes `line`, whose last dimension is an axis, to broadcast at the negative `dim`."""
    return line[(..., *[None] * (-dim - 1))]


def read(flat: Tensor, index: Tensor, missing: float = 0) -> Tensor:
    """`flat` at `index` along the last dimension, bit for bit; `missing` where that is negative."""
    if flat.shape[-1] == 0:
        return constant(missing, flat).expand(index.shape).view(flat.dtype)
    found = bits(flat).gather(-1, index.clamp(min=0))
    return torch.where(index < 0, constant(missing, flat), found).view(flat.dtype)


def result(values: Tensor, rank: int, channels_last: bool, dtype: torch.dtype) -> Tensor:
    """A new tensor of `values`, laid out as a backend's results are."""
    return blank(values, values.shape, rank, channels_last, dtype).copy_(values)


def blank(
    like: Tensor, shape: Sequence[int], rank: int, channels_last: bool, dtype: torch.dtype
) -> Tensor:
    strides = result_strides(shape, rank, channels_last)
    return torch.empty_strided(shape, strides, dtype=dtype, device=like.device)
