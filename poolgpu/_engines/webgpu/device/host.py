"""The host's end of a transfer, as torch tensors."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from poolgpu._engines.webgpu.device.faults import OutOfMemoryError
from poolgpu._platform.pages import on_huge_pages

Copier = Tensor | Callable[[Tensor], object]
"""A tensor on the CPU, which is copied byte for byte, or a function that does the copy. That gets
a uint8 tensor over the mapped memory, and must not keep it."""

MEMMOVE_BYTES = 256 << 10
"""Up to here a byte-for-byte copy is the quicker, since torch takes a while to start one."""


def view(memory: memoryview) -> Tensor:
    """A uint8 tensor over `memory`, which it keeps alive."""
    if not len(memory):
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(memory, dtype=torch.uint8)


def empty(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: str) -> Tensor:
    """A dense tensor for a result."""
    try:
        return on_huge_pages(torch.empty_strided(shape, strides, dtype=dtype, device=device))
    except RuntimeError as error:
        raise OutOfMemoryError(f"the host has no memory for a result: {error}") from None
