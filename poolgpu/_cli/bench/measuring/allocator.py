"""Makes glibc keep freed memory, as ONNX Runtime's arena and the shaders' pool do.

Left alone, it hands large blocks back to the system or not, depending on what else lies in the
heap. One of torch's calls then pays for thousands of page faults, and the same call in another
place pays for none, which can make forward alone slower than forward with backward.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_NEVER = -1


def keep_freed_memory() -> bool:
    """Holds until the process ends. Returns whether it could be done."""
    if platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    return bool(mallopt(_M_MMAP_MAX, 0) and mallopt(_M_TRIM_THRESHOLD, _NEVER))
