"""How much of the host's memory a call takes, which Linux with glibc can tell."""

import ctypes
import platform
import re
from collections.abc import Callable
from pathlib import Path

from poolgpu._engines.webgpu.device import get_device

_PROCESS = Path("/proc/self")
_RESET_PEAK = "5"


def peak_bytes(function: Callable[[], object], has_adapter: bool) -> int | None:
    """The most by which the process grows in a call, with its results. None if it is unknown."""
    if platform.libc_ver()[0] != "glibc":
        return None
    # What earlier calls freed is still resident, and would be used again unseen.
    if has_adapter:
        get_device().pool.trim()
    ctypes.CDLL(None).malloc_trim(0)
    try:
        (_PROCESS / "clear_refs").write_text(_RESET_PEAK)
    except OSError:
        return None
    before = _high_water_mark()
    function()
    return _high_water_mark() - before


def _high_water_mark() -> int:
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", (_PROCESS / "status").read_text())
    return int(kibibytes) << 10
