"""Keeps torch's idle threads off the cores, for an adapter that runs on the CPU.

After a parallel copy, GNU OpenMP's threads spin for some milliseconds in case more work comes.
That is just when the shaders need the cores, and a call then takes up to 60% longer. So a
modest copy runs on one thread, and after a large one the threads are ended. Starting them again
can take milliseconds too, which only a large call repays. `POOLGPU_KEEP_THREADS=1` turns both off.
"""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager

import torch

from poolgpu._engines.webgpu.device.cores import may_touch_threads

_SOFT_PAUSE = 1  # omp_pause_soft: the threads go, their settings stay
_PARALLEL_BYTES = 32 << 10
"""torch copies less than this on one thread anyway."""
_LARGE_BYTES = 16 << 20
"""A copy is large if its bytes times the number of threads reach this."""
_IMPORTED_BY = os.getpid()


@contextlib.contextmanager
def copying(nbytes: int) -> Iterator[None]:
    """The context for a copy of `nbytes`, which keeps a modest one on the calling thread."""
    threads = torch.get_num_threads()
    is_modest = nbytes >= _PARALLEL_BYTES and threads > 1 and nbytes * threads < _LARGE_BYTES
    runtime = _runtime() if is_modest else None
    try:
        if runtime:  # Unlike `torch.set_num_threads`, this is quick, and holds for one thread.
            runtime.omp_set_num_threads(1)
        yield
    finally:
        if runtime:
            runtime.omp_set_num_threads(threads)


def checking(nbytes: int) -> AbstractContextManager[None]:
    """The context for reading `nbytes` once, which is never worth waking the other threads."""
    return copying(_PARALLEL_BYTES) if nbytes >= _PARALLEL_BYTES else contextlib.nullcontext()


def free_cores(uploaded: int) -> None:
    """End the calling thread's OpenMP threads, if `uploaded` bytes mean enough work to gain by it.

    More threads take longer to restart, and finish the shaders sooner. So the bound is quadratic.
    """
    if uploaded < _PARALLEL_BYTES:
        return
    threads = torch.get_num_threads()
    is_large = uploaded >= max(_LARGE_BYTES // threads, (256 << 10) * threads**2)
    # A forked child would wait for threads that stayed with its parent.
    if threads > 1 and is_large and os.getpid() == _IMPORTED_BY and (runtime := _runtime()):
        runtime.omp_pause_resource_all(_SOFT_PAUSE)


def _runtime() -> ctypes.CDLL | None:
    return _library() if may_touch_threads() else None


@functools.cache
def _library() -> ctypes.CDLL | None:
    if sys.platform != "linux":
        return None
    # A lookup goes on through a library's dependencies, and so finds the runtime that torch uses.
    try:
        library = ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD)
    except OSError:
        return None
    return library if hasattr(library, "omp_pause_resource_all") else None
