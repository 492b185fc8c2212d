"""Which thread and which process may talk to the driver."""

import ctypes
import os
import sys
import threading

from poolgpu._errors import UnavailableError

LOCK = threading.RLock()
"""Held for every use of the driver. There is one queue, so jobs take turns.

Call `claim` first: a forked child may inherit the lock from a thread that it does not have."""

_owner: int | None = None


def claim() -> None:
    """Note that this process uses the driver, or refuse if it inherited a driver in use.

    A fork copies the driver's state but not its threads, so any wait in the child would hang.
    """
    global _owner
    pid = os.getpid()
    if _owner is None:
        _owner = pid
        if sys.platform == "linux":
            os.register_at_fork(after_in_child=_skip_driver_shutdown)
    elif _owner != pid:
        raise UnavailableError(
            "this process was forked after its parent had used the WebGPU adapter, so it cannot "
            "run shaders; start it with the 'spawn' method, as in "
            "DataLoader(..., multiprocessing_context='spawn')"
        )


def _skip_driver_shutdown() -> None:
    """End with `_exit` once Python has shut down, as `multiprocessing` does.

    Mesa's exit handler joins threads that a fork leaves behind, and crashes.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc["_exit"], None)
