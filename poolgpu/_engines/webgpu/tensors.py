"""How tensors map to a problem's arrays."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from poolgpu._engines.webgpu.device import host
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.tensors import result_strides
from poolgpu.shaders._problem import FORMATS, Format

DTYPES: dict[str, torch.dtype] = {
    **{name: getattr(torch, name) for name in FORMATS if hasattr(torch, name)},
    # Partial results only pass through the host, so any type of their width holds them.
    **{"carry32": torch.int32, "carry64": torch.int64, "carry128": torch.complex128},
}


def format_of(dtype: torch.dtype) -> Format:
    if dtype is torch.complex128:
        return FORMATS["carry128"]
    return FORMATS[str(dtype).removeprefix("torch.")]


def halves_of(name: str, carry: Format) -> dict[str, Format]:
    """The operands in which partial results pass through the host. No dtype has 256 bits."""
    if carry.bits <= 128:
        return {name: carry}
    return dict.fromkeys((name, f"{name}_high"), FORMATS["carry128"])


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


def over(
    storage: torch.UntypedStorage, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]
) -> Tensor:
    """A tensor over `storage` that is no view, since a view refuses `relu_()` after autograd."""
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, strides)


def empty(shape: tuple[int, ...], order: Order, dtype: torch.dtype, device: torch.device) -> Tensor:
    strides = dense_strides(shape, order)
    if device.type == "cpu":
        return host.empty(shape, strides, dtype)
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)
