"""How tensors map to a problem's arrays."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from poolgpu._backends.interface import result_strides
from poolgpu._problem import FORMATS, Array, Format
from poolgpu._window import Window

_HUGE_PAGES_BYTES = 4 << 20

DTYPES: dict[str, torch.dtype] = {
    **{name: getattr(torch, name) for name in FORMATS if hasattr(torch, name)},
    # Partial results only pass through the host, so any type of their width holds them.
    **{"carry32": torch.int32, "carry64": torch.int64, "carry128": torch.complex128},
}


def format_of(dtype: torch.dtype) -> Format:
    return FORMATS[str(dtype).removeprefix("torch.")]


class Order(NamedTuple):
    """The order in memory of a tensor whose last `rank` dimensions are pooled."""

    rank: int
    channels_last: bool = False

    @classmethod
    def of(cls, window: Window) -> "Order":
        return cls(len(window.axes), window.channels_last)

    def physical(self, tensor: Tensor) -> Tensor:
        """A view with the dimensions in this order."""
        return tensor.movedim(-self.rank - 1, -1) if self.channels_last else tensor


FLAT = Order(0)


@functools.lru_cache(maxsize=1024)
def dense_strides(shape: tuple[int, ...], order: Order) -> tuple[int, ...]:
    return tuple(result_strides(shape, *order))


@functools.lru_cache(maxsize=1024)
def array_strides(shape: tuple[int, ...], order: Order, array: Array) -> tuple[int, ...]:
    """The strides of a tensor that lies in `array`, whose rows may end in a gap."""
    strides = dense_strides(shape, order)
    return tuple(s if s < array.width else s // array.width * array.pitch for s in strides)


def over(
    storage: torch.UntypedStorage, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]
) -> Tensor:
    """A tensor over `storage` that is no view, since a view refuses `relu_()` after autograd."""
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, strides)


def empty(shape: tuple[int, ...], order: Order, dtype: torch.dtype, device: torch.device) -> Tensor:
    nbytes, strides = math.prod(shape) * dtype.itemsize, dense_strides(shape, order)
    if device.type != "cpu" or nbytes < _HUGE_PAGES_BYTES:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)
    # numpy asks for huge pages, which are five times as quick to fill as torch's fresh memory.
    memory = torch.from_numpy(np.empty(nbytes, np.uint8))
    return over(memory.untyped_storage(), dtype, shape, strides)
