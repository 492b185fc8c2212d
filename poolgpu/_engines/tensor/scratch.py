"""Memory for a chunk's own tensors.

torch asks malloc for aligned blocks, and glibc cannot fit one into the hole that an equal one has
left. A loop over equal chunks then spreads over ten times the memory that it holds. numpy's blocks
are plain ones, which glibc reuses.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.tensors import result_strides

Sizes = Sequence[int]

LEAST_BYTES = 512 << 10
"""The holes of smaller blocks do not add up to much."""
_CACHE_LINE = 64


def dense(like: Tensor, shape: Sizes, dtype: torch.dtype, strides: Sizes = ()) -> Tensor:
    """A tensor without values on the device of `like`. By default it is contiguous."""
    nbytes, strides = math.prod(shape) * dtype.itemsize, strides or result_strides(shape, 1, False)
    if nbytes < LEAST_BYTES or not strategy_of(like).has_host_memory:
        return like.new_empty_strided(shape, strides, dtype=dtype)
    block = torch.frombuffer(np.empty(nbytes + _CACHE_LINE, np.uint8), dtype=dtype)
    return block.as_strided(shape, strides, -block.data_ptr() % _CACHE_LINE // dtype.itemsize)


def as_result(like: Tensor, window: Window, sizes: Sizes, dtype: torch.dtype) -> Tensor:
    """A `dense` tensor with the planes of `like` and these `sizes`, in the window's layout."""
    shape = (*like.shape[: -len(sizes)], *sizes)
    return dense(like, shape, dtype, result_strides(shape, len(sizes), window.channels_last))


def like(x: Tensor, shape: Sizes = (), dtype: torch.dtype | None = None) -> Tensor:
    """A `dense` tensor with the memory order of `x`, and by default its shape and dtype."""
    shape, strides, step = shape or x.shape, list(x.stride()), 1
    for dim in sorted(range(len(strides) - 1, -1, -1), key=strides.__getitem__):
        strides[dim], step = step, step * shape[dim]
    return dense(x, shape, dtype or x.dtype, strides)


def out(x: Tensor, dtype: torch.dtype | None = None) -> Tensor | None:
    """The `out` of an elementwise op on `x`, or None if torch may as well allocate that."""
    return like(x, (), dtype) if x.nbytes >= LEAST_BYTES and all(x.stride()) else None


def converted(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x.to(dtype)`."""
    return x.to(dtype) if x.dtype == dtype or (copy := out(x, dtype)) is None else copy.copy_(x)
