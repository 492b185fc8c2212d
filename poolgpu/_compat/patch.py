"""The two changes to torch itself that a user can ask for. Importing poolgpu makes neither."""

import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, Self

import torch
import torch.nn.functional as F

from poolgpu import functional
from poolgpu._compat.drop_in import DROP_INS
from poolgpu._platform import vision
from poolgpu._platform.originals import TORCH_FUNCTIONS
from poolgpu._platform.torch_private import settle_compiler_rules

_TORCH_NAMES = [name for name in DROP_INS if name in TORCH_FUNCTIONS]
_FURNACE_NAMES = [name for name in vars(functional) if "_" not in name]

_lock = threading.Lock()
_active: set["Override"] = set()
_replaced: dict[str, Callable[..., Any]] = {}


def _swap_in_torchvision(is_ours: bool) -> None:
    """Puts our RoI functions, or torchvision's own, in each of its modules that imports them."""
    for name in vision.FUNCTIONS:
        if (theirs := vision.find(name)) is None:
            continue
        old, new = (theirs, DROP_INS[name])[:: 1 if is_ours else -1]
        for module in _torchvisions_modules():
            if vars(module).get(name) is old:
                setattr(module, name, new)


def _torchvisions_modules() -> Iterator[ModuleType]:
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "torchvision" and module is not None:
            yield module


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
                    setattr(F, name, DROP_INS[name])
            _swap_in_torchvision(is_ours=True)
            _active.add(self)

    def undo(self) -> None:
        """End this override. A second call does nothing."""
        with _lock:
            _active.discard(self)
            if _replaced and not _active:
                _swap_in_torchvision(is_ours=False)
            while _replaced and not _active:
                setattr(F, *_replaced.popitem())

    def __enter__(self) -> Self:
        self._apply()
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()


def override() -> Override:
    """Replace the pooling functions of `torch.nn.functional` in the whole process, at once.

    If torchvision has been imported, that includes its `roi_align` and `roi_pool`, as its modules
    and its detectors call them. Results have the memory format that torch gives them, and a call
    that only torch takes is left to it.

    The handle has `undo()`, and works in a `with`. Overrides nest. Keep one in force until the
    backward pass has run if the model uses activation checkpointing. The first one imports
    torch's compiler, which takes a second or two.

    >>> import torch
    >>> with override():
    ...     torch.nn.functional.avg_pool1d(torch.full((1, 2), 3e38), 2)  # torch's sum overflows.
    tensor([[3.0000e+38]])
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
