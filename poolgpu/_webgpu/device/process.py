"""Which thread and which process may talk to the driver."""

import os
import threading

from poolgpu._errors import UnavailableError

LOCK = threading.RLock()
"""Held for every use of the driver, and across a fork. There is one queue, so jobs take turns."""

_owner: int | None = None


def claim() -> None:
    """Note that this process uses the driver, or refuse if it inherited a driver in use.

    A fork copies the driver's state but not its threads, so any wait in the child would hang.
    """
    global _owner
    pid = os.getpid()
    if _owner is None:
        _owner = pid
    elif _owner != pid:
        raise UnavailableError(
            "this process was forked after its parent had used the WebGPU adapter, so it cannot "
            "run shaders; start it with the 'spawn' method, as in "
            "DataLoader(..., multiprocessing_context='spawn')"
        )
