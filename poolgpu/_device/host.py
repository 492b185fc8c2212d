"""Mapped memory as torch sees it."""

import ctypes
from typing import Any

import torch

from poolgpu._device.faults import OutOfMemoryError

_PARALLEL_COPY_BYTES = 1 << 20


def view(memory: Any) -> torch.Tensor:
    """A uint8 tensor over a Python buffer, which its storage keeps alive."""
    if not len(memory):
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(memory, dtype=torch.uint8)


def copy(memory: Any) -> torch.UntypedStorage:
    """The bytes of a Python buffer, in ordinary torch memory."""
    nbytes = len(memory)
    try:
        storage = torch.UntypedStorage(nbytes)
    except RuntimeError as error:
        raise OutOfMemoryError(f"the host has no memory for a result: {error}") from None
    if nbytes >= _PARALLEL_COPY_BYTES:
        storage.copy_(view(memory).untyped_storage())
    elif nbytes:
        ctypes.memmove(storage.data_ptr(), address(memory), nbytes)
    return storage


def address(memory: Any) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))
