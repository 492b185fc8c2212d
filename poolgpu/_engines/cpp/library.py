"""Builds each kernel with the system's C++ compiler, once for all processes, and calls it."""

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from poolgpu._engines.base import DeclinedError
from poolgpu._errors import UnavailableError
from poolgpu._platform.pages import reuse_freed_blocks
from poolgpu._platform.torch_private import LIBRARY_PATH

_SOURCES = Path(__file__).with_name("kernels")
# No flag lets the compiler reorder or fuse arithmetic, so a result's bits follow from the source.
_FLAGS = "-std=c++17 -O2 -ftree-vectorize -ffp-contract=off -fno-math-errno -fwrapv"
_FLAGS += " -fno-strict-aliasing -fno-exceptions -fvisibility=hidden -fPIC -shared"
_DECLINED = 2
_SERIAL = 8_000
"""The nanoseconds below which a kernel is not worth waking the other threads."""

_threads: Callable[[], int] = torch.get_num_threads

Function = Callable[..., int]
"""Takes addresses. It gives 1 if some results are doubtful, and otherwise 0."""


class Kernel(NamedTuple):
    """An op's code, bound to the shapes of its operands."""

    run: Callable[..., Any]
    """Takes the op's operands, and gives its results. It may raise `DeclinedError`."""
    nanoseconds: float
    """About how long it takes on two cores."""


@functools.cache
def vectors() -> tuple[int, str]:
    """The bytes of a vector, and the flags that allow it.

    A processor with AVX-512 gets AVX2 too, so that results are the same on both.
    """
    has_avx2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return (32, "-mavx2 -mfma") if has_avx2 else (16, "")


def lanes(dtype: torch.dtype) -> int:
    return vectors()[0] // max(dtype.itemsize, 4)


def bound(
    source: str, plan: Iterable[float], count: int, nanoseconds: float, **macros: object
) -> Function:
    """The `run` of a source file, on `count` addresses. Its `plan` has int64 and float64."""
    packed = b"".join([struct.pack("d" if type(n) is float else "q", n) for n in plan])
    run = _function(source, *[f"-D{name}={_in_cpp(value)}" for name, value in macros.items()])
    if isinstance(run, str):
        raise UnavailableError(run)
    run.argtypes = [ctypes.c_char_p, ctypes.c_int, *[ctypes.c_void_p] * count]
    is_parallel = nanoseconds > _SERIAL

    def call(*addresses: int) -> int:
        status = run(packed, _threads() if is_parallel else 1, *addresses)
        if status >= _DECLINED:
            raise DeclinedError
        return status

    return call


def _keep_to_one_thread() -> None:
    """For a forked child, which would wait for ever on threads that stayed with its parent."""
    global _threads
    _threads = functools.partial(int, 1)


def _in_cpp(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value).removeprefix("torch.")


def compiler() -> list[str]:
    return os.environ.get("POOLGPU_CXX", "").split() or ["c++"]


def unavailable() -> str | None:
    """Why no kernel can be built, as far as that is known without trying."""
    if sys.platform == "win32":
        return "the kernels do not build on Windows"
    if _runtime() is None:
        return "this build of torch has no OpenMP runtime to share"
    return None if shutil.which(compiler()[0]) else f"there is no compiler {compiler()[0]!r}"


@functools.cache
def _runtime() -> ctypes.Array | None:
    """`Runtime` of `host.h`. A lookup goes on through a library's dependencies."""
    try:
        library = ctypes.CDLL(LIBRARY_PATH)
        names = "GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads"
        return (ctypes.c_void_p * 3)(*[ctypes.cast(library[n], ctypes.c_void_p) for n in names])
    except (OSError, AttributeError):
        return None


@functools.cache
def _function(source: str, *macros: str) -> Any:
    """The loaded function, or why there is none."""
    if reason := unavailable():
        return reason
    nbytes, allowed = vectors()
    flags = [*_FLAGS.split(), *allowed.split(), f"-DVECTOR_BYTES={nbytes}", *macros]
    try:
        library = _library(source, [*compiler(), *flags])
    except OSError as error:
        return f"{source} did not build: {error}"
    except subprocess.CalledProcessError as error:
        return f"{source} did not build: {error.stderr.strip().partition(os.linesep)[0]}"
    library.use_runtime(_runtime())
    reuse_freed_blocks()
    os.register_at_fork(after_in_child=_keep_to_one_thread)
    return library.run


def _library(source: str, command: list[str]) -> ctypes.CDLL:
    from platformdirs import user_cache_path

    texts = [path.read_bytes() for path in (_SOURCES / source, *sorted(_SOURCES.glob("*.h")))]
    digest = hashlib.sha256(repr((texts, command, platform.machine())).encode()).hexdigest()
    cached = user_cache_path("poolgpu", appauthor=False) / "kernels" / f"{digest[:32]}.so"
    with contextlib.suppress(OSError):
        return ctypes.CDLL(str(cached))
    with contextlib.suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
    # Other processes see only a whole file. Without a cache, each builds its own.
    folder = cached.parent if os.access(cached.parent, os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=folder) as building:
        built = Path(building, cached.name)
        command = [*command, str(_SOURCES / source), "-o", str(built)]
        subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
        return ctypes.CDLL(str(built.replace(cached) if folder else built))
