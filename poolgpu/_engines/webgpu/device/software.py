"""Where Mesa's software driver keeps its buffers, and whether there is room for one more.

Recent versions map them from a nameless file in `XDG_RUNTIME_DIR`. They crash if that folder is
missing or fills up, if the file may not grow, and if a mapping fails. The folder is often a small
RAM disk, or else a real disk to which the kernel would keep writing every buffer. The file never
shrinks by itself.
"""

import contextlib
import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from poolgpu._engines.webgpu.device import room
from poolgpu._engines.webgpu.device.faults import OutOfMemoryError
from poolgpu._platform import pages

_RAM_DISK = "/dev/shm"
_HEADROOM = 256 << 20  # wgpu takes memory from the driver in slabs of up to this size.
FILES: list[int] = []
"""A descriptor of each such file. Older drivers have none."""


@contextlib.contextmanager
def runtime_folder() -> Iterator[dict[str, str]]:
    """Gives the environment that points the drivers to a roomy folder, and notes their file."""
    if sys.platform != "linux":
        yield {}
        return
    with tempfile.TemporaryDirectory(prefix="poolgpu-", dir=_roomy_ram_disk()) as folder:
        yield {"XDG_RUNTIME_DIR": folder}
        for link in list(Path("/proc/self/fd").glob("*")):
            with contextlib.suppress(OSError):
                if os.readlink(link).startswith(folder + os.sep):
                    FILES.append(os.dup(int(link.name)))
                    break


def discard(address: int, nbytes: int) -> None:
    """Give the system back the whole pages of a buffer that is about to be freed."""
    if sys.platform == "linux":
        pages.advise(address, nbytes, mmap.MADV_REMOVE)


def require_room(nbytes: int) -> None:
    """Raise `OutOfMemoryError` where the driver, asked for `nbytes`, would crash."""
    room.require_memory(nbytes + _HEADROOM, f"a buffer of {nbytes:,} bytes")
    for file in FILES:
        most, needed = room.limit("FSIZE"), os.fstat(file).st_size + nbytes + _HEADROOM
        if most is not None and needed > most:
            raise OutOfMemoryError(
                f"out of memory: the driver keeps its buffers in a file, which may have to grow to "
                f"{needed >> 20:,} MiB (ulimit -f is {most / 2**20:,.0f} MiB)"
            )
        disk = os.fstatvfs(file)
        if disk.f_bavail * disk.f_frsize < nbytes + _HEADROOM:
            raise OutOfMemoryError(
                f"out of memory for a buffer of {nbytes:,} bytes: the file system that holds the "
                f"driver's memory, {os.readlink(f'/proc/self/fd/{file}')}, is nearly full"
            )


def _roomy_ram_disk() -> str | None:
    """Containers often have a RAM disk of only 64 MB; they get the temporary folder."""
    memory = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    if os.access(_RAM_DISK, os.W_OK) and shutil.disk_usage(_RAM_DISK).free >= memory // 4:
        return _RAM_DISK
    return None
