"""Gives a forked child its own copy of the results that lie in mapped memory.

Many drivers map memory as shared, so a fork does not copy it, and each process would see the
other's writes. Tensors and numpy arrays hold bare pointers to it, so the copy must lie at the same
address: the parent takes a snapshot just before the fork, and the child maps private pages over
the shared ones and fills them from the snapshot.
"""

import ctypes
import mmap
import os
from pathlib import Path
from typing import Any

from poolgpu._device import host
from poolgpu._device.block import Kind
from poolgpu._device.pool import Pool
from poolgpu._device.process import LOCK

_MAP_FIXED = 0x10  # on Linux, macOS and the BSDs


def guard(pool: Pool) -> None:
    """Protect the pool's results at every fork from now on."""
    parent = os.getpid()
    snapshots: list[tuple[Any, bytes]] = []

    def before() -> None:
        LOCK.acquire()  # No job may be half done, and no result may appear, until it is over.
        if os.getpid() != parent:
            return  # A child's copies are private already.
        results = [(b, owner) for b, owner in pool.loans() if b.kind is Kind.RESULT and b.mapped]
        for block, _ in results:
            block.retired = True
        private = _private_ranges() if results else []
        for _, memory in results:
            start = host.address(memory)
            if not any(low <= start < high for low, high in private):
                snapshots.append((memory, bytes(memory)))

    def in_parent() -> None:
        LOCK.release()
        snapshots.clear()

    def in_child() -> None:
        LOCK.release()
        _skip_driver_shutdown()
        # Results can share a page, so none is filled until all pages are in place.
        for memory, _ in snapshots:
            _map_private(host.address(memory), len(memory))
        while snapshots:
            memory, snapshot = snapshots.pop()
            memory[:] = snapshot

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def _skip_driver_shutdown() -> None:
    """End with `_exit` once Python has shut down, as `multiprocessing` does.

    Mesa's exit handler joins threads that a fork leaves behind, and crashes.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc["_exit"], None)


def _private_ranges() -> list[tuple[int, int]]:
    """The addresses that a fork copies by itself, where the system lists them."""
    try:
        rows = [line.split() for line in Path("/proc/self/maps").read_bytes().splitlines()]
    except OSError:
        return []
    spans = [row[0].split(b"-") for row in rows if row[1].endswith(b"p")]
    return [(int(low, 16), int(high, 16)) for low, high in spans]


def _map_private(address: int, nbytes: int) -> None:
    start = address - address % mmap.PAGESIZE
    c_mmap = ctypes.CDLL(None, use_errno=True).mmap
    c_mmap.restype = ctypes.c_void_p
    c_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    protection = mmap.PROT_READ | mmap.PROT_WRITE
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    if c_mmap(start, address + nbytes - start, protection, flags, -1, 0) != start:
        raise OSError(ctypes.get_errno(), "cannot copy a poolgpu result into the forked process")
