"""Mapped memory as torch sees it, and the copies to and from it."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from poolgpu._engines.webgpu.device import openmp
from poolgpu._engines.webgpu.device.faults import OutOfMemoryError
from poolgpu._errors import DeviceError
from poolgpu._platform.pages import on_huge_pages

Copier = torch.Tensor | Callable[[torch.Tensor], object]
"""The host's end of a transfer: a tensor on the CPU whose memory is just the buffer's bytes, or a
function that copies to or from a uint8 tensor over them, which it must not keep."""

_PLAIN_COPY_BYTES = 256 << 10
"""Up to here, making the tensors for a copy by torch would take longer than the copy."""


def view(memory: Any) -> torch.Tensor:
    """A uint8 tensor over a Python buffer, which its storage keeps alive."""
    if not len(memory):
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(memory, dtype=torch.uint8)


def address(memory: Any) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def empty(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """A dense tensor on the CPU."""
    try:
        return on_huge_pages(torch.empty_strided(shape, strides, dtype=dtype, device="cpu"))
    except RuntimeError as error:
        raise OutOfMemoryError(f"the host has no memory for a result: {error}") from None


def copy_in(memory: Any, source: Copier, shares_cores: bool) -> None:
    """Copy into a Python buffer. With `shares_cores`, the adapter runs on the CPU too."""
    nbytes = len(memory)
    if isinstance(source, torch.Tensor) and nbytes <= _PLAIN_COPY_BYTES:
        memory[:] = _bytes_at(source.data_ptr(), nbytes)
        return
    with openmp.copying(nbytes if shares_cores else 0):
        if isinstance(source, torch.Tensor):
            _like(memory, source).copy_(source)
        else:
            source(view(memory))


def copy_out(memory: Any, target: Copier, shares_cores: bool) -> None:
    """Copy out of a Python buffer."""
    nbytes = len(memory)
    if isinstance(target, torch.Tensor) and nbytes <= _PLAIN_COPY_BYTES:
        _bytes_at(target.data_ptr(), nbytes)[:] = memory
        return
    with openmp.copying(nbytes if shares_cores else 0):
        if isinstance(target, torch.Tensor):
            target.copy_(_like(memory, target))
        else:
            target(view(memory))


def _like(memory: Any, tensor: torch.Tensor) -> torch.Tensor:
    return view(memory).view(tensor.dtype).as_strided(tensor.shape, tensor.stride())


def _bytes_at(start: int, nbytes: int) -> Any:
    if nbytes and not start:
        raise DeviceError("cannot copy a tensor that has no memory, such as a fake one")
    buffer, null = _ffi()
    return buffer(null + start, nbytes)


@functools.cache
def _ffi() -> tuple[Any, Any]:
    from wgpu.backends.wgpu_native import ffi

    return ffi.buffer, ffi.cast("char *", 0)
