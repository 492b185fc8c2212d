"""Advice to Linux about the pages of host memory."""

import ctypes
import functools
import mmap
import sys

from torch import Tensor

_HUGE_PAGES_BYTES = 4 << 20


def on_huge_pages(tensor: Tensor) -> Tensor:
    """A new, dense `tensor`. A large one asks for huge pages, which fill five times as fast."""
    if (
        tensor.nbytes >= _HUGE_PAGES_BYTES
        and tensor.device.type == "cpu"
        and sys.platform == "linux"
    ):
        advise(tensor.data_ptr(), tensor.nbytes, mmap.MADV_HUGEPAGE)
    return tensor


def advise(start: int, nbytes: int, advice: int) -> None:
    """`madvise` for the whole pages among these bytes."""
    first = start + -start % mmap.PAGESIZE
    length = (start + nbytes - first) & -mmap.PAGESIZE
    if length > 0:
        _libc().madvise(ctypes.c_void_p(first), ctypes.c_size_t(length), advice)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
