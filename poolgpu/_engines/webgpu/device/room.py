"""Whether the limits on the process leave the drivers room. Where they run out, they crash."""

import mmap
import os
import sys

from poolgpu._engines.webgpu.device.faults import OutOfMemoryError

if sys.platform != "win32":
    import resource

_LIBRARY_BYTES = 1 << 30
"""The drivers, LLVM, and room to compile and run a first shader."""
_HEAP_BYTES = 64 << 20
"""The addresses that glibc sets aside for each thread that allocates."""
_USUAL_STACK_BYTES = 8 << 20
_MOST_CORES = 32
"""Mesa's software driver uses no more. It starts its threads even if a GPU is then chosen."""


def limit(name: str) -> int | None:
    """The process's limit on a resource such as `"FSIZE"`, or None if it has none."""
    if sys.platform == "win32":
        return None
    soft, _ = resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))
    return None if soft == resource.RLIM_INFINITY else soft


def require_memory(nbytes: int, purpose: str) -> None:
    """Raise `OutOfMemoryError` unless the process may map `nbytes` more."""
    try:
        mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY).close()
    except (OSError, OverflowError) as error:
        cause = _memory_limits() or error
        raise OutOfMemoryError(
            f"out of memory: {purpose} needs {nbytes >> 20:,} MiB free ({cause})"
        ) from None


def require_under_limits(nbytes: int, purpose: str) -> None:
    """`require_memory` for addresses that stay mostly unused, so that only a ulimit matters."""
    if _memory_limits():
        require_memory(nbytes, purpose)


def require_for_drivers() -> None:
    """Raise `OutOfMemoryError` where loading the drivers could crash."""
    asked = os.environ.get("LP_NUM_THREADS", "")
    cores = min(int(asked) if asked.isdecimal() else os.cpu_count() or 1, _MOST_CORES)
    each = _HEAP_BYTES + (limit("STACK") or _USUAL_STACK_BYTES)
    require_under_limits(_LIBRARY_BYTES + 4 * (cores + 1) * each, "loading the drivers")


def _memory_limits() -> str:
    """The limits on memory that are in force, as `ulimit` names them."""
    found = {"-v": limit("AS"), "-d": limit("DATA")}
    return ", ".join(f"ulimit {flag} is {n >> 20:,} MiB" for flag, n in found.items() if n)
