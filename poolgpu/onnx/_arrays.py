"""numpy arrays in, numpy arrays out."""

import numpy as np
import torch
from torch import Tensor

from poolgpu._arguments.request import Request
from poolgpu._checks.values import bad_type

Data = Tensor | np.ndarray
"""A tensor or a numpy array. A result is of the same kind as `x`."""


def as_tensor(name: str, value: Data) -> Tensor:
    """An array as a tensor. Anything else is left for the checks of tensors to refuse."""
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


def like(x: Data, request: Request) -> Request:
    """`request`, with arrays for results if `x` is one."""
    if not isinstance(x, np.ndarray):
        return request

    def as_array(result: Tensor | tuple[Tensor, ...]) -> object:
        if isinstance(result, tuple):
            return tuple(as_array(each) for each in result)
        if result.dtype is torch.bfloat16:
            return result.detach().view(torch.int16).numpy().view(x.dtype)
        return result.detach().numpy()

    return request.then(as_array)
