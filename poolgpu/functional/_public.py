"""What happens to a public function's call before its arguments are checked."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from poolgpu._torch.export import exporting
from poolgpu._torch_private import is_torch_function_enabled
from poolgpu.functional._arguments import SEQUENCES
from poolgpu.functional._script import TORCH_FUNCTIONS, make_scriptable

P = ParamSpec("P")
R = TypeVar("R")


def is_default(value: Any, default: Any) -> bool:
    """Whether an option beyond torch has a `value` that changes nothing."""
    if isinstance(value, SEQUENCES) and type(default) is int:
        return all(is_default(each, default) for each in value)
    return value is default or (isinstance(value, int | float) and value == default)


def is_beyond_torch(value: Any) -> bool:
    """Whether `value` is padding in a form that torch lacks: a name, or pairs."""
    return isinstance(value, str) or (
        isinstance(value, SEQUENCES) and any(isinstance(each, SEQUENCES) for each in value)
    )


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Give `function` its public module, `__torch_function__`, and its ways out to torch.

    A function that torch has too hands over a quantized tensor, and a call that is being exported,
    which then keeps sizes that are traced values, such as a kernel of `x.shape[2:]`.
    """
    name, module = function.__name__, function.__module__.rpartition(".")[0]
    original = TORCH_FUNCTIONS.get(name)
    options = function.__kwdefaults__ or {}

    @functools.wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        operands = (*args, *kwargs.values())
        if has_torch_function(operands) and not _inside_compiled_subclass():
            return handle_torch_function(entry, operands, *args, **kwargs)
        if (
            original is not None
            and (exporting() or _is_quantized(args[0] if args else kwargs.get("input")))
            and not any(is_beyond_torch(operand) for operand in operands)
            and all(is_default(kwargs[key], options[key]) for key in kwargs if key in options)
        ):
            return original(*args, **{key: kwargs[key] for key in kwargs if key not in options})
        return function(*args, **kwargs)

    # torch.compile counts recompilations per code object, and tracebacks show its name.
    entry.__code__ = entry.__code__.replace(co_name=name)  # type: ignore[attr-defined]
    entry.__module__ = module
    make_scriptable(entry)
    return entry


def _inside_compiled_subclass() -> bool:
    """Dynamo's `has_torch_function` stays true while a subclass's handler calls back."""
    return torch.compiler.is_dynamo_compiling() and not is_torch_function_enabled()


def _is_quantized(x: object) -> bool:
    return isinstance(x, Tensor) and x.is_quantized
