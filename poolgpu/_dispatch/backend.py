"""The backend setting: `auto`, or the name of the engine that must run every op."""

import contextlib
import os
import threading
from collections.abc import Iterator

from poolgpu._engines import registry
from poolgpu._engines.registry import Backend
from poolgpu._errors import ArgumentError, ArgumentTypeError


class _Thread(threading.local):
    def __init__(self) -> None:
        self.name: str | None = None


_thread = _Thread()
# Checked on use, so that a mistyped value breaks no import and `set_backend` can correct it.
_process_name = os.environ.get("POOLGPU_BACKEND") or "auto"


def set_backend(name: Backend) -> None:
    """Sets the backend for the whole process: `"auto"`, `"webgpu"`, `"triton"` or `"torch"`.

    `POOLGPU_BACKEND` gives the first value. A `backend` context wins over this setting.

    >>> import poolgpu
    >>> poolgpu.set_backend("vulkan")
    Traceback (most recent call last):
    poolgpu.ArgumentError: name must be one of 'auto', 'torch', 'webgpu', 'triton', got 'vulkan'
    """
    global _process_name
    _process_name = _checked(name, "name")


def backend(name: Backend) -> contextlib.AbstractContextManager[None]:
    """A context in which this thread uses the backend `name`. Backward uses its forward's.

    >>> import poolgpu, torch
    >>> with poolgpu.backend("torch"):
    ...     poolgpu.functional.max_pool1d(torch.tensor([[1.0, 3.0, 2.0, 0.0]]), 2)
    tensor([[3., 2.]])
    """
    return using(_checked(name, "name"))


@contextlib.contextmanager
def using(name: str) -> Iterator[None]:
    before, _thread.name = _thread.name, name
    try:
        yield
    finally:
        _thread.name = before


def current() -> str:
    """The name of this thread's backend."""
    name = _thread.name or _process_name
    return name if name == "auto" else _checked(name, "POOLGPU_BACKEND")


def _checked(name: str, spelling: str) -> str:
    names = "auto", *registry.by_name()
    if isinstance(name, str) and name in names:
        return name
    error = ArgumentError if isinstance(name, str) else ArgumentTypeError
    raise error(f"{spelling} must be one of {', '.join(map(repr, names))}, got {name!r}")
