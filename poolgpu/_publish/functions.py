"""Makes the public functions: their names, and what happens before their arguments are checked."""

import functools
import re
from collections.abc import Callable
from types import FunctionType
from typing import Any, Concatenate, ParamSpec, TypeVar

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

from poolgpu._arguments.options import is_default
from poolgpu._checks.padding import is_beyond_torch
from poolgpu._dispatch import profiler
from poolgpu._export.torchscript.source import TORCH_FUNCTIONS, make_scriptable
from poolgpu._platform.recorders import exporting
from poolgpu._platform.torch_private import is_profiling, is_torch_function_enabled
from poolgpu._publish import docs
from poolgpu._publish.cache import recalled
from poolgpu._publish.signature import call_checker, keyword_defaults, public_signature

P = ParamSpec("P")
R = TypeVar("R")


def public(shared_doc: str = "") -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A decorator for a public function. `shared_doc` gives what its docstring leaves out."""
    return lambda function: _publish(function, function.__name__, (), shared_doc)


def at_rank(
    family: Callable[Concatenate[Any, P], R], name: str, shared_doc: str = ""
) -> Callable[P, R]:
    """The public function `name`, from a `family`: a function whose first argument is the rank."""
    return _publish(family, name, (rank_in(name),), shared_doc)


def at_each_rank(
    family: Callable[Concatenate[Any, P], R], name: str, shared_doc: str = ""
) -> tuple[Callable[P, R], Callable[P, R], Callable[P, R]]:
    """The 1d, 2d and 3d functions of `family`, for a `name` such as "max_pool{}d"."""
    one, two, three = (at_rank(family, name.format(rank), shared_doc) for rank in (1, 2, 3))
    return one, two, three


def rank_in(name: str) -> int | None:
    """The number of pooled axes that a name such as "max_pool2d" states, if it states one."""
    found = re.search(r"(\d)d", name)
    return int(found[1]) if found else None


def _publish(written: Any, name: str, leading: tuple, shared_doc: str) -> Any:
    """The public function `name`, which calls `written` with `leading` before its own arguments."""
    signature = public_signature(written, skip=len(leading))
    checked, options = call_checker(name, signature), keyword_defaults(signature)
    original = TORCH_FUNCTIONS.get(name)
    function = renamed(written, name)

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        operands = (*args, *kwargs.values())
        if has_torch_function(operands) and not inside_compiled_subclass():
            return handle_torch_function(entry, operands, *args, **kwargs)
        x = args[0] if args else kwargs.get("input")
        # torch's function of the same name takes a quantized tensor.
        if (
            original is not None
            and (isinstance(x, Tensor) and x.is_quantized)
            and (keywords := torchs_keywords(options, args, kwargs)) is not None
        ):
            return original(*args, **keywords)
        if exporting() or is_dynamo_compiling():
            return function(*leading, *args, **checked(args, kwargs))
        if is_profiling():
            with profiler.calling(shown):
                return recalled(in_full, args, kwargs)
        return recalled(in_full, args, kwargs)

    def in_full(*args: Any, **kwargs: Any) -> Any:
        return function(*leading, *args, **checked(args, kwargs))

    # Pickles name a function by its module, so that must be the public package.
    function.__module__ = written.__module__.rpartition(".")[0]
    shown = f"{function.__module__}.{name}".removeprefix("poolgpu.").removeprefix("functional.")
    function.__signature__ = signature
    function.__annotations__ = {key: each.annotation for key, each in signature.parameters.items()}
    function.__annotations__["return"] = signature.return_annotation
    if written.__doc__:  # `python -OO` removes docstrings.
        dotted = f"{function.__module__}.{name}"
        doc = docs.function_doc(dotted, rank_in(name), written.__doc__, shared_doc)
        function.__doc__ = docs.render(doc, signature.parameters)
    entry = functools.update_wrapper(renamed(dispatch, name), function)
    make_scriptable(entry)
    return entry


def torchs_keywords(options: dict[str, Any], args: tuple, kwargs: dict) -> dict | None:
    """A call's keywords as torch's function takes them, or None if it asks for more than that has.

    `options` gives the default of each keyword that torch lacks.
    """
    if any(is_beyond_torch(operand) for operand in (*args, *kwargs.values())):
        return None
    if not all(is_default(kwargs[key], options[key]) for key in kwargs if key in options):
        return None
    return {key: kwargs[key] for key in kwargs if key not in options}


def renamed(function: Any, name: str) -> Any:
    """A copy of `function` with its own code object.

    torch.compile limits the recompilations of each code object, and tracebacks show its name.
    """
    code = function.__code__.replace(co_name=name, co_qualname=name)
    return FunctionType(
        code, function.__globals__, name, function.__defaults__, function.__closure__
    )


def inside_compiled_subclass() -> bool:
    """Whether torch.compile is tracing a tensor subclass's `__torch_function__`.

    `has_torch_function` stays true there, so asking it alone would call the subclass for ever.
    """
    return is_dynamo_compiling() and not is_torch_function_enabled()
