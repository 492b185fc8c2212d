"""Mapped memory as torch sees it, and the copies to and from it."""

import ctypes
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from poolgpu._engines.webgpu.device.faults import OutOfMemoryError
from poolgpu._errors import DeviceError
from poolgpu._platform.pages import on_huge_pages

Copier = Tensor | Callable[[Tensor], object]
"""The host's end of a transfer. A tensor on the CPU is copied byte for byte. A function gets a
uint8 tensor over the mapped memory to copy to or from, and must not keep that."""

MEMMOVE_BYTES = 256 << 10
"""Up to here a byte-for-byte copy is the quicker, since torch takes a while to start one."""


def view(memory: memoryview) -> Tensor:
    """A uint8 tensor over `memory`, which it keeps alive."""
    if not len(memory):
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(memory, dtype=torch.uint8)


def address(memory: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def move(memory: memoryview, tensor: Tensor, is_upload: bool) -> None:
    """Copies byte for byte, into `memory` or else out of it."""
    if len(memory):
        if not tensor.data_ptr():
            raise DeviceError("cannot copy a tensor that has no memory, such as a fake one")
        mapped, own = address(memory), tensor.data_ptr()
        ctypes.memmove(*((mapped, own) if is_upload else (own, mapped)), len(memory))


def empty(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: str) -> Tensor:
    """A dense tensor for a result."""
    try:
        return on_huge_pages(torch.empty_strided(shape, strides, dtype=dtype, device=device))
    except RuntimeError as error:
        raise OutOfMemoryError(f"the host has no memory for a result: {error}") from None
