"""Takes the cores from torch's idle threads, for an adapter that runs on the CPU.

After a parallel copy, GNU OpenMP's threads spin for some milliseconds in case more work comes.
That is just when the shaders need the cores, and it makes them up to half as slow again.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Callable

import torch

_SOFT_PAUSE = 1  # omp_pause_soft: the threads go, their settings stay
_WORTH_IT_BYTES = 256 << 10
_IMPORTED_BY = os.getpid()


def free_cores(uploaded: int) -> None:
    """End the calling thread's team, if `uploaded` bytes promise enough work to gain by it.

    torch's next parallel op starts a new team. With more threads that takes longer, while the
    shaders take less long: hence the square.
    """
    if uploaded < _WORTH_IT_BYTES:
        return
    threads = torch.get_num_threads()
    # A forked child would wait for threads that stayed with its parent.
    if threads > 1 and uploaded >= _WORTH_IT_BYTES * threads**2 and os.getpid() == _IMPORTED_BY:
        pause = _find_pause()
        if pause is not None:
            pause(_SOFT_PAUSE)


@functools.cache
def _find_pause() -> Callable[[int], int] | None:
    if sys.platform != "linux":
        return None
    return getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)
