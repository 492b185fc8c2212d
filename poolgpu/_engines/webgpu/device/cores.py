"""Gives each of llvmpipe's shader threads cores of its own while a job runs.

They all wake at once, while the thread that wakes them still holds a core. Linux then often queues
two of them on one core and leaves another idle for milliseconds, which is as long as a pass takes.
A process can stay so for its whole life, or never, so compare several when timing this.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from pathlib import Path

_TASKS = Path("/proc/self/task")
_THREAD_BYTES = 256 << 10
"""With less to move for each thread, a pass is over before a second core could help."""


def may_touch_threads() -> bool:
    """Whether poolgpu may pin the driver's threads, and limit or end torch's."""
    return os.environ.get("POOLGPU_KEEP_THREADS", "0") in ("", "0")


def _threads() -> list[int]:
    """The process's threads, oldest first."""
    try:
        return [int(name) for name in os.listdir(_TASKS)]
    except OSError:
        return []


class Cores:
    """The caller holds the process's lock. Where no threads are found, this does nothing."""

    def __init__(self) -> None:
        self._started: list[int] = []
        self._is_pinned = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The context in which the driver starts its threads."""
        before = set(_threads())
        yield
        after = _threads()
        # A Python thread that starts meanwhile is the program's.
        others = before | {thread.native_id for thread in threading.enumerate()}
        self._started += [thread for thread in after if thread not in others]

    @functools.cached_property
    def _mesa_threads(self) -> tuple[list[int], list[int]]:
        """The rasterizers, known by name, and as many compute threads, which start next."""
        try:
            names = [(_TASKS / str(thread) / "comm").read_bytes() for thread in self._started]
        except OSError:
            return [], []
        places = [at for at, name in enumerate(names) if name.startswith(b"llvmpipe-")]
        workers = self._started[max(places, default=0) + 1 :][: len(places)]
        if len(places) < 2 or len(workers) < len(places):
            return [], []
        return [self._started[at] for at in places], workers

    def pin(self, nbytes: int) -> None:
        """Spread the threads until `release`, if their work moves enough bytes to gain by it."""
        if self._is_pinned or nbytes < 2 * _THREAD_BYTES or not may_touch_threads():
            return
        rasterizers, workers = self._mesa_threads
        if workers and nbytes >= len(workers) * _THREAD_BYTES:
            with contextlib.suppress(OSError):
                # A rasterizer is never pinned, so it shows which cores the process may use.
                allowed = sorted(os.sched_getaffinity(rasterizers[0]))
                if len(allowed) < len(workers):
                    return
                self._is_pinned = True
                for at, worker in enumerate(workers):
                    os.sched_setaffinity(worker, allowed[at :: len(workers)])

    def release(self) -> None:
        if self._is_pinned:
            rasterizers, workers = self._mesa_threads
            with contextlib.suppress(OSError):
                allowed = os.sched_getaffinity(rasterizers[0])
                for worker in workers:
                    os.sched_setaffinity(worker, allowed)
            self._is_pinned = False


CORES = Cores()
"""The driver's threads outlive a lost device, and serve the next one."""
