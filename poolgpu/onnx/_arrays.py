"""numpy arrays in, numpy arrays out."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from poolgpu._checks.values import bad_type

Data = Any
"""A tensor or a numpy array. A result is of the same kind as `x`."""


def as_tensor(name: str, value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    array = value
    if not (value.flags.writeable and value.flags.aligned and value.dtype.isnative) or any(
        stride < 0 or stride % max(value.itemsize, 1) for stride in value.strides
    ):
        # torch cannot share the memory of such an array, so copy it.
        array = np.array(value, dtype=value.dtype.newbyteorder("="), order="C")
    if array.dtype.name == "bfloat16":  # ONNX takes this dtype from ml_dtypes; torch does not.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    try:
        return torch.from_numpy(array)
    except TypeError:
        rule = "the supported dtypes are floats of 16 bits or more, integers and bool"
        raise bad_type(name, value, rule) from None


def like(x: Any, result: Any) -> Any:
    """`result`, a tensor or a tuple of them, as arrays if `x` is one."""
    if not isinstance(x, np.ndarray):
        return result
    if not isinstance(result, Tensor):
        return tuple(like(x, each) for each in result)
    result = result.detach()
    if result.dtype is torch.bfloat16:
        return result.view(torch.int16).numpy().view(x.dtype)
    return result.numpy()
