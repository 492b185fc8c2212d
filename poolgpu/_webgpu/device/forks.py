"""Gives a forked child its own copy of the results that lie in mapped memory.

Many drivers map memory as shared, so a fork does not copy it, and each process would see the
other's writes. Tensors and numpy arrays hold bare pointers to it, so the copy must lie at the same
address: the parent copies their pages just before the fork, and the child puts the copies in place
of the shared ones. The pool bounds how much that is.
"""

import bisect
import ctypes
import functools
import mmap
import os
from pathlib import Path
from typing import Any, NamedTuple

from poolgpu._webgpu.device import host
from poolgpu._webgpu.device.block import Kind
from poolgpu._webgpu.device.pool import Pool
from poolgpu._webgpu.device.process import LOCK

_MAP_FIXED = 0x10  # on Linux, macOS and the BSDs
_MAP_FAILED = ctypes.c_void_p(-1).value
_MOVE_TO_ADDRESS = 3  # MREMAP_MAYMOVE | MREMAP_FIXED


class _Snapshot(NamedTuple):
    """The address of some pages, and of their copy."""

    start: int
    copy: int
    nbytes: int


def guard(pool: Pool) -> None:
    """Protect the pool's results at every fork from now on."""
    parent = os.getpid()
    snapshots: list[_Snapshot] = []

    def before() -> None:
        LOCK.acquire()  # No job may run, and no result appear, until the fork is over.
        if os.getpid() != parent:
            return  # A child's copies are private already.
        results = [(b, owner) for b, owner in pool.loans() if b.kind is Kind.RESULT and b.mapped]
        for block, _ in results:
            block.retired = True
        edges = _private_edges() if results else []
        for _, memory in results:
            if bisect.bisect(edges, host.address(memory)) % 2 == 0:
                snapshots.append(_snapshot(memory))

    def in_parent() -> None:
        try:
            while snapshots:
                _, copy, nbytes = snapshots.pop()
                _libc().munmap(copy, nbytes)
        finally:
            LOCK.release()

    def in_child() -> None:
        LOCK.release()
        _skip_driver_shutdown()
        while snapshots:
            _put_in_place(snapshots.pop())

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def _skip_driver_shutdown() -> None:
    """End with `_exit` once Python has shut down, as `multiprocessing` does.

    Mesa's exit handler joins threads that a fork leaves behind, and crashes.
    """
    libc = _libc()
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc["_exit"], None)


def _private_edges() -> list[int]:
    """The start and end of each range that a fork copies by itself, if the system lists them."""
    try:
        rows = [line.split() for line in Path("/proc/self/maps").read_bytes().splitlines()]
    except OSError:
        return []
    return [int(edge, 16) for row in rows if row[1].endswith(b"p") for edge in row[0].split(b"-")]


def _snapshot(memory: Any) -> _Snapshot:
    """Copies whole pages. If two results share a page, both copies then hold all of it."""
    address = host.address(memory)
    start = address & -mmap.PAGESIZE
    nbytes = (address + len(memory) - start + mmap.PAGESIZE - 1) & -mmap.PAGESIZE
    return _Snapshot(start, _copy_pages(start, nbytes), nbytes)


def _put_in_place(snapshot: _Snapshot) -> None:
    start, copy, nbytes = snapshot
    libc = _libc()
    # Linux can move the pages, which saves a second copy.
    if (
        not hasattr(libc, "mremap")
        or libc.mremap(copy, nbytes, nbytes, _MOVE_TO_ADDRESS, start) != start
    ):
        _copy_pages(copy, nbytes, start)
        libc.munmap(copy, nbytes)


def _copy_pages(source: int, nbytes: int, target: int = 0) -> int:
    """Copy to new private pages, at `target` if one is given, and return their address."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_POPULATE", 0)
    protection = mmap.PROT_READ | mmap.PROT_WRITE
    pages = _libc().mmap(target, nbytes, protection, flags | (_MAP_FIXED if target else 0), -1, 0)
    if pages == _MAP_FAILED:
        raise OSError(ctypes.get_errno(), "cannot copy a poolgpu result for the forked process")
    ctypes.memmove(pages, source, nbytes)
    return pages


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    address, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.restype = address
    libc.mmap.argtypes = [address, size, number, number, number, ctypes.c_long]
    libc.munmap.argtypes = [address, size]
    if hasattr(libc, "mremap"):
        libc.mremap.restype = address
        libc.mremap.argtypes = [address, size, size, number, address]
    return libc
