"""The two changes to torch itself that a user can ask for. Importing poolgpu makes neither."""

import threading
from collections.abc import Callable
from typing import Any, Self

import torch
import torch.nn.functional as F

from poolgpu import functional
from poolgpu._torch_private import settle_compiler_rules
from poolgpu.functional._script import TORCH_FUNCTIONS

_TORCH_NAMES = [name for name in vars(functional) if name in TORCH_FUNCTIONS]
_FURNACE_NAMES = [name for name in vars(functional) if "_" not in name]

_lock = threading.Lock()
_active: set["Override"] = set()
_replaced: dict[str, Callable[..., Any]] = {}


class Override:
    """One request to override. torch's functions come back when the last one is undone."""

    def __init__(self) -> None:
        self._apply()

    def _apply(self) -> None:
        # A TorchFunctionMode would not do: it holds for one thread only, and a checkpointed
        # backward pass would recompute its forward pass without it.
        with _lock:
            if not _active:
                settle_compiler_rules()
                for name in _TORCH_NAMES:
                    _replaced[name] = getattr(F, name)
                    setattr(F, name, getattr(functional, name))
            _active.add(self)

    def undo(self) -> None:
        """End this override. A second call does nothing."""
        with _lock:
            _active.discard(self)
            while _replaced and not _active:
                setattr(F, *_replaced.popitem())

    def __enter__(self) -> Self:
        self._apply()
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def override() -> Override:
    """Replace the pooling functions of `torch.nn.functional` in the whole process, at once.

    The handle has `undo()`, and works in a `with`. Overrides nest. Keep one in force until the
    backward pass has run if the model uses activation checkpointing. The first one imports
    torch's compiler, which takes a second or two.

    >>> import poolgpu, torch
    >>> with override():
    ...     torch.nn.functional.max_pool2d is poolgpu.functional.max_pool2d
    True
    """
    return Override()


def install_methods() -> None:
    """Add the functions of the Furnace spelling to `torch.Tensor` as methods.

    >>> import torch
    >>> install_methods()
    >>> torch.ones(1, 1, 4, 4).avgpool2d(2).shape
    torch.Size([1, 1, 2, 2])
    """
    for name in _FURNACE_NAMES:
        setattr(torch.Tensor, name, getattr(functional, name))
