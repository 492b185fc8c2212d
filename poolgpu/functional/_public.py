"""What happens to a public function's call before its arguments are checked."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from poolgpu._errors import ArgumentError
from poolgpu.functional._arguments import SEQUENCES
from poolgpu.functional._twins import TORCH_FUNCTIONS, TWINS

P = ParamSpec("P")
R = TypeVar("R")

OPTIONS: dict[str, Any] = {
    "dilation": 1,
    "padding_mode": None,
    "padding_value": 0,
    "mask": None,
    "exact_fit": False,
    "absolute": False,
}
"""The options beyond torch, with the defaults at which they change nothing."""


def is_default(value: Any, default: Any) -> bool:
    if isinstance(value, SEQUENCES) and type(default) is int:
        return all(is_default(each, default) for each in value)
    return value is default or (isinstance(value, int | float) and value == default)


def is_beyond_torch(value: Any) -> bool:
    """Whether `value` is padding in a form that torch lacks: a name, or pairs."""
    return isinstance(value, str) or (
        isinstance(value, SEQUENCES) and any(isinstance(each, SEQUENCES) for each in value)
    )


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Give `function` its public module, `__torch_function__`, and its way out to torch's op.

    A traced, exported or scripted call goes to its twin while the arguments are still as the
    caller gave them: placed windows no longer tell how they would lie on an input of another size.
    """
    name, module = function.__name__, function.__module__.rpartition(".")[0]
    twin = TWINS.get(name) if module == "poolgpu.functional" else None
    takes_quantized = twin is not None and name in TORCH_FUNCTIONS
    extras = _extras(function, twin)

    @functools.wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        operands = (*args, *kwargs.values())
        if has_torch_function(operands):
            return handle_torch_function(entry, operands, *args, **kwargs)
        if twin is not None and (
            torch.compiler.is_exporting()
            or torch.jit.is_tracing()
            or (takes_quantized and _is_quantized(args[0] if args else kwargs.get("input")))
        ):
            given = {key: value for key, value in kwargs.items() if key not in extras}
            if not any(is_beyond_torch(operand) for operand in operands) and all(
                is_default(kwargs[key], extras[key]) for key in kwargs if key in extras
            ):
                return twin(*args, **given)
        return function(*args, **kwargs)

    # torch.compile counts recompilations per code object, and tracebacks show its name.
    entry.__code__ = entry.__code__.replace(co_name=name)
    entry.__module__ = module
    _make_scriptable(entry, twin)
    return entry


def _is_quantized(x: object) -> bool:
    return isinstance(x, Tensor) and x.is_quantized


def _extras(function: Any, twin: Any) -> dict[str, Any]:
    """The keyword-only arguments that `twin` lacks, with their defaults."""
    keywords = function.__kwdefaults__ or {}
    shared = twin.__code__.co_varnames if hasattr(twin, "__code__") else ()
    return {key: default for key, default in keywords.items() if key not in shared}


def _make_scriptable(entry: Any, twin: Any) -> None:
    """Have TorchScript compile `twin` wherever it meets `entry`."""
    if twin is None:

        def refuse() -> None:
            raise ArgumentError(
                f"{entry.__module__}.{entry.__name__} cannot be scripted: a scripted model runs "
                "without poolgpu, and torch has no op for this call. Use torch.compile instead"
            )

        entry.__prepare_scriptable__ = refuse
    elif twin in torch._jit_internal.boolean_dispatched:
        # Its return type depends on `return_indices`, which TorchScript resolves by this table.
        torch._jit_internal.boolean_dispatched[entry] = torch._jit_internal.boolean_dispatched[twin]
    elif hasattr(twin, "__code__"):
        entry.__prepare_scriptable__ = lambda: twin
    else:
        torch.jit._builtins._register_builtin(entry, f"aten::{twin.__name__}")
