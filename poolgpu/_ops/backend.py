"""The backend setting, and which engine it means for a call."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from poolgpu._core.op import Op, Operands, Run
from poolgpu._errors import (
    ArgumentError,
    ArgumentTypeError,
    DeviceError,
    TooLargeError,
    UnavailableError,
)
from poolgpu._ops import profiler, routing
from poolgpu._torch import engine as tensor_ops
from poolgpu._torch_private import is_profiling
from poolgpu._webgpu.engine import SHADERS

NAMES = ("auto", "webgpu", "torch")


class _Thread(threading.local):
    def __init__(self) -> None:
        self.name: str | None = None


_thread = _Thread()
# Checked on use, so that a mistyped value does not break the import and `set_backend` can mend it.
_process_name = os.environ.get("POOLGPU_BACKEND") or "auto"
_warned: dict[object, object] = {}


def set_backend(name: str) -> None:
    """Sets the backend for the whole process: `"auto"`, `"webgpu"` or `"torch"`.

    `POOLGPU_BACKEND` gives the first value. A `backend` context wins over this setting.

    >>> import poolgpu
    >>> poolgpu.set_backend("vulkan")
    Traceback (most recent call last):
    poolgpu.ArgumentError: name must be one of 'auto', 'webgpu', 'torch', got 'vulkan'
    """
    global _process_name
    _process_name = _checked(name, "name")


def backend(name: str) -> contextlib.AbstractContextManager[None]:
    """A context in which this thread uses the backend `name`. Backward uses its forward's.

    >>> import poolgpu, torch
    >>> with poolgpu.backend("torch"):
    ...     poolgpu.functional.max_pool1d(torch.tensor([[1.0, 3.0, 2.0, 0.0]]), 2)
    tensor([[3., 2.]])
    """
    return _using(_checked(name, "name"))


@contextlib.contextmanager
def _using(name: str) -> Iterator[None]:
    before, _thread.name = _thread.name, name
    try:
        yield
    finally:
        _thread.name = before


def current() -> str:
    """The name of this thread's backend."""
    name = _thread.name or _process_name
    return name if name in NAMES else _checked(name, "POOLGPU_BACKEND")


def run(name: str, op: Op, operands: Operands) -> Any:
    """Runs `op` on the engine that the backend `name` means for it."""
    for operand in operands:
        # Engines read memory, where a lazily negated tensor holds the opposite of its values.
        if operand is not None and operand.is_neg():
            return run(
                name, op, [each if each is None else each.resolve_neg() for each in operands]
            )
    if name == "webgpu":
        return _run_on("webgpu", SHADERS.run, op, operands)
    if name == "auto" and operands[0].is_cpu:
        try:
            if routing.route(op, operands).backend == "webgpu":
                return _run_on("webgpu", SHADERS.run, op, operands)
        except (DeviceError, TooLargeError) as error:
            _warn_once(error)
    return _run_on("torch", tensor_ops.run, op, operands)


def _run_on(engine: str, run: Run, op: Op, operands: Operands) -> Any:
    if not is_profiling():
        return run(op, *operands)
    with profiler.on_engine(engine, op):
        return run(op, *operands)


def _checked(name: str, spelling: str) -> str:
    if isinstance(name, str) and name in NAMES:
        return name
    error = ArgumentError if isinstance(name, str) else ArgumentTypeError
    raise error(f"{spelling} must be one of {', '.join(map(repr, NAMES))}, got {name!r}")


def _warn_once(error: Exception) -> None:
    # The text of any other failure holds sizes, and so would differ from call to call.
    cause = str(error) if isinstance(error, UnavailableError) else type(error)
    claim = object()
    if _warned.setdefault(cause, claim) is claim:  # atomic, so threads warn once between them
        warnings.warn(f"poolgpu is computing with torch ops: {error}", stacklevel=2)
