"""The functions that `convert` and `override` put in place of torch's and torchvision's.

Such a *drop-in* is poolgpu's function of the same name, but it keeps a working model working. Its
results have torch's memory format, and a call that only torch takes goes to torch.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function_unary

from poolgpu import functional
from poolgpu._arguments.boxes import check_2d
from poolgpu._compat import formats
from poolgpu._dispatch.device_tensor import DeviceTensor
from poolgpu._errors import ArgumentError, TooLargeError
from poolgpu._platform import vision
from poolgpu._platform.originals import TORCH_FUNCTIONS
from poolgpu._platform.torch_private import CAN_SCRIPT, boolean_dispatched, register_builtin
from poolgpu._publish.functions import inside_compiled_subclass, renamed, torchs_keywords
from poolgpu._publish.signature import keyword_defaults

Function = Callable[..., Any]

# torch does not check the values in these, and would read or write outside its tensors.
_UNCHECKED = ("boxes", "indices")


def original(name: str) -> Function | None:
    """torch's or torchvision's own function `name`, even under `override`."""
    return TORCH_FUNCTIONS[name] if name in TORCH_FUNCTIONS else vision.find(name)


class _EqualToOriginal:
    """A drop-in that equals torch's function too, so that a tensor subclass finds its handler."""

    def __init__(self, drop_in: Function) -> None:
        functools.update_wrapper(self, drop_in)
        self._functions = drop_in, original(drop_in.__name__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._functions[0](*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return any(other is each for each in (self, *self._functions))

    def __hash__(self) -> int:
        return hash(self._functions[1])


def _drop_in(name: str) -> Function:
    ours = getattr(functional, name)
    options = keyword_defaults(inspect.signature(ours))
    formatted, is_2d = formats.formatter(name), name in vision.FUNCTIONS

    def call(*args: Any, **kwargs: Any) -> Any:
        x: Any = args[0] if args else kwargs.get("input")
        if type(x) is not Tensor:
            if isinstance(x, DeviceTensor):
                return ours(*args, **kwargs)
            if has_torch_function_unary(x) and not inside_compiled_subclass():
                return to_subclass(x, args, kwargs)
        try:
            if is_2d and isinstance(x, Tensor):
                check_2d("input", x)
            results = ours(*args, **kwargs)
        except (ArgumentError, TypeError) as refusal:
            return left_to_torch(refusal, args, kwargs)
        return formatted(x, results, args, kwargs)

    def to_subclass(x: Any, args: tuple, kwargs: dict) -> Any:
        if is_dynamo_compiling():
            return handle_torch_function(drop_in, (x,), *args, **kwargs)
        if not isinstance(x, torch.fx.Proxy):
            return handle_torch_function(_EqualToOriginal(drop_in), (x,), *args, **kwargs)
        # fx quantization knows a node by its function, so the graph must be the one torch makes.
        keywords = torchs_keywords(options, args, kwargs)
        if name in TORCH_FUNCTIONS and keywords is not None:
            return TORCH_FUNCTIONS[name](*args, **keywords)
        return handle_torch_function(drop_in, (x,), *args, **kwargs)

    def left_to_torch(refusal: Exception, args: tuple, kwargs: dict) -> Any:
        theirs, keywords = original(name), torchs_keywords(options, args, kwargs)
        is_final = isinstance(refusal, TooLargeError) or str(refusal.args[0]).startswith(_UNCHECKED)
        if theirs is None or keywords is None or is_final:
            raise refusal
        try:
            return theirs(*args, **keywords)
        except Exception:
            raise refusal from None

    drop_in = functools.update_wrapper(renamed(call, name), ours, updated=())
    # A pickle finds it through the package's `__getattr__`.
    drop_in.__module__, drop_in.__qualname__ = "poolgpu", f"overridden_{name}"
    _script_as_original(drop_in, name)
    return drop_in


def _script_as_original(drop_in: Any, name: str) -> None:
    """Has TorchScript compile torch's own function wherever it meets `drop_in`."""
    theirs = TORCH_FUNCTIONS.get(name)
    if "unpool" in name:  # TorchScript fails on torch's own.
        drop_in.__prepare_scriptable__ = drop_in.__wrapped__.__prepare_scriptable__
    else:
        drop_in.__prepare_scriptable__ = lambda: original(name) or drop_in.__wrapped__
    if theirs is None or not CAN_SCRIPT:
        return
    if inspect.isbuiltin(theirs):
        register_builtin(drop_in, f"aten::{name}")
    elif theirs in boolean_dispatched:
        boolean_dispatched[drop_in] = boolean_dispatched[theirs]


DROP_INS = {
    name: _drop_in(name)
    for name in vars(functional)
    if name in TORCH_FUNCTIONS or name in vision.FUNCTIONS
}
