"""Conversions between torch's tensors and numpy's arrays."""

from typing import Any

import numpy as np
import numpy.typing as npt
import torch

Array = npt.NDArray[Any]
Ints = tuple[int, ...]

FLOATS = ("float32", "float16", "bfloat16", "float64")
INTEGERS = ("bool", "uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64")


def to_numpy(tensor: torch.Tensor) -> Array:
    """A copy of the exact values: floats as float64, and the rest in their own dtype."""
    tensor = tensor.detach().cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy(force=True).copy("K")


def copied(value: Any, device: torch.device | str | None = None) -> Any:
    """Each tensor in `value` as a copy with the same strides, on `device` or else on its own."""
    if type(value) is list:
        return [copied(each, device) for each in value]
    if not torch.is_tensor(value) or value.is_nested:
        return value
    reach = sum((size - 1) * step for size, step in zip(value.shape, value.stride(), strict=True))
    offset, length = (value.storage_offset(), reach + 1) if value.numel() else (0, 0)
    memory = value.detach().as_strided((offset + length,), (1,), 0)
    return memory.to(device, copy=True).as_strided(value.shape, value.stride(), offset).detach()


def plainly_strided(value: Any) -> Any:
    """A tensor as a copy with the usual strides; anything else as it is.

    `contiguous()` leaves any stride on an axis of one cell, which some of torch's kernels refuse.
    """
    return value.clone(memory_format=torch.contiguous_format) if torch.is_tensor(value) else value


def rounded(array: Array, dtype: torch.dtype) -> Array:
    """Values of the dtype that `to_numpy` gives, as a tensor of `dtype` would hold them."""
    if not dtype.is_floating_point:
        return array
    return to_numpy(torch.from_numpy(np.array(array)).to(dtype))


def finite(array: Array) -> Array:
    """`array` with 0 for each infinity and NaN."""
    return np.where(np.isfinite(array), array, 0)
