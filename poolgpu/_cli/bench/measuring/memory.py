"""The host's memory under Linux with glibc: how much a call takes, and keeping what is freed."""

import ctypes
import platform
import re
from pathlib import Path

from poolgpu._cli.bench.results import Time
from poolgpu._cli.timing import Contender
from poolgpu._engines.webgpu.device import get_device

_PROCESS = Path("/proc/self")
_RESET_PEAK = "5"
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _NEVER = -1, -4, -1


def keep_freed_memory() -> bool:
    """Makes glibc keep freed memory until the process ends, and returns whether that worked.

    ONNX Runtime's arena and the shaders' pool keep theirs. glibc hands large blocks back to the
    system or not, depending on what else lies in the heap. One of torch's calls then pays for
    thousands of page faults, and the same call in another place pays for none.
    """
    if platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    return bool(mallopt(_M_MMAP_MAX, 0) and mallopt(_M_TRIM_THRESHOLD, _NEVER))


def peak(contender: Contender, has_adapter: bool) -> Time:
    """The most by which the process grows in one call, with its results. Empty if it is unknown."""
    if platform.libc_ver()[0] != "glibc":
        return Time()
    # What earlier calls freed is still resident, and would be used again unseen.
    if has_adapter:
        get_device().pool.trim()
    ctypes.CDLL(None).malloc_trim(0)
    try:
        (_PROCESS / "clear_refs").write_text(_RESET_PEAK)
    except OSError:
        return Time()
    before = _high_water_mark()
    with contender.setting():
        contender.function()
    return Time(peak_bytes=_high_water_mark() - before)


def _high_water_mark() -> int:
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", (_PROCESS / "status").read_text())
    return int(kibibytes) << 10
