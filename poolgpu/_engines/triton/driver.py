"""The one file that imports Triton, at the first launch. Its failures become `DeviceError`s."""

import functools
import hashlib
import importlib.util
import linecache
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from poolgpu._engines.triton.codegen.tracing import Source
from poolgpu._errors import DeviceError

DEVICE_TYPES = ("cuda", "xpu")
"""ROCm's devices are called `cuda` too."""
OLDEST = (3, 6)
NOT_INSTALLED = "Triton is not installed"

_interpreting = threading.Lock()


@functools.cache
def is_installed() -> bool:
    return importlib.util.find_spec("triton") is not None


@functools.cache
def obstacle(device: torch.device) -> str | None:
    """Why Triton cannot serve `device`, or None if it can."""
    if not is_installed():
        return NOT_INSTALLED
    try:
        import triton

        if tuple(map(int, triton.__version__.split(".")[:2])) < OLDEST:
            return f"Triton {triton.__version__} is older than {OLDEST[0]}.{OLDEST[1]}"
        if _is_interpreted():
            return None
        if device.type not in DEVICE_TYPES:
            return (
                f"Triton serves CUDA, ROCm and XPU tensors, and this one is on {device}. With "
                "TRITON_INTERPRET=1, its interpreter takes CPU tensors too"
            )
        target = _target(device)
    except Exception as error:
        return f"Triton cannot start, which takes a C compiler and Python.h: {_cause(error)}"
    if target.backend == "cuda" and target.arch < 80:
        return f"Triton needs compute capability 8.0, and {device} has {target.arch / 10}"
    return None


@functools.cache
def _target(device: torch.device) -> Any:
    import triton

    with torch.accelerator.device_index(device.index):
        return triton.runtime.driver.active.get_current_target()


def options_for(backend: str, warps: int) -> dict[str, Any]:
    # Fusion is Triton's default up to 3.9, which warns unless it is asked for.
    options = {"num_warps": warps, "enable_fp_fusion": True}
    # Without a limit, NVIDIA's assembler spills a few registers to fit more threads.
    return options | {"maxnreg": min(255, 2048 // warps)} if backend == "cuda" else options


@functools.cache
def _is_interpreted() -> bool:
    import triton

    return triton.knobs.runtime.interpret


def _cause(error: BaseException) -> str:
    """A compiler's message quotes the source first, and gives the reason last."""
    return f"{type(error).__name__}: {str(error).strip().rpartition(chr(10))[2]}"


class Kernel:
    def __init__(self, source: Source) -> None:
        # Triton reads a function's source, which it finds in `linecache` if it has no file.
        file = f"<poolgpu {hashlib.sha256(source.text.encode()).hexdigest()[:16]}>"
        linecache.cache[file] = len(source.text), None, source.text.splitlines(True), file
        names: dict[str, Any] = {"__name__": __name__}
        exec(compile(source.text, file, "exec"), names)
        self.function = names[source.name]
        self.failures: dict[torch.device, str] = {}
        """A kernel that does not compile is not tried again, since each try takes seconds."""


kernel_of = functools.cache(Kernel)


def run(
    source: Source, programs: int, warps: int, arguments: Sequence[Any], device: torch.device
) -> None:
    """Launches the kernel on the current stream of `device`, which has no `obstacle`."""
    kernel = kernel_of(source)
    if device not in kernel.failures:
        launch = kernel.function[(programs,)]
        if _is_interpreted():
            # The interpreter's state is global, and numpy warns of what a GPU does silently.
            with _interpreting, np.errstate(all="ignore"):
                return launch(*arguments, num_warps=warps)
        try:
            with torch.accelerator.device_index(device.index):
                return launch(*arguments, **options_for(_target(device).backend, warps))
        except Exception as error:
            message = f"Triton cannot compile or launch the kernel {source.name}: {_cause(error)}"
            if "Triton Error [" not in str(error):  # The device's own errors may pass.
                kernel.failures[device] = message
            raise DeviceError(message) from error
    raise DeviceError(kernel.failures[device])
