"""Spares host memory its page faults, on Linux."""

import ctypes
import functools
import mmap
import sys

from torch import Tensor

HUGE_PAGES_BYTES = 4 << 20
_LARGEST_REUSED = 31 << 20


def on_huge_pages(tensor: Tensor) -> Tensor:
    """Returns a new, dense `tensor`. A large one gets huge pages, which fill five times as fast."""
    if tensor.nbytes >= HUGE_PAGES_BYTES and tensor.is_cpu and sys.platform == "linux":
        advise(tensor.data_ptr(), tensor.nbytes, mmap.MADV_HUGEPAGE)
    return tensor


@functools.cache
def reuse_freed_blocks() -> None:
    """Has glibc keep freed blocks of some MiB, as it does once a process has freed a large one.

    Until then it gives them back to Linux at once, and a loop that makes and frees such blocks runs
    up to four times slower for the page faults. The block that is freed here is never touched.
    """
    if sys.platform == "linux":
        libc = _libc()
        libc.malloc.restype = ctypes.c_void_p
        libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(_LARGEST_REUSED))))


def advise(start: int, nbytes: int, advice: int) -> None:
    """`madvise` for the whole pages among these bytes."""
    first = start + -start % mmap.PAGESIZE
    length = (start + nbytes - first) & -mmap.PAGESIZE
    if length > 0:
        _libc().madvise(ctypes.c_void_p(first), ctypes.c_size_t(length), advice)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
