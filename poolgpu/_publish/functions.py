"""Makes the public functions: their names, and what happens before and after arguments are read.

A *family* is a function as it is written in `functional/` or `onnx/`. It gets every argument by
name, and returns a `Request`. If it has a parameter `rank`, that comes from the public name.
"""

import re
from collections.abc import Callable, Collection
from inspect import Signature
from types import FunctionType, GenericAlias, ModuleType
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

from poolgpu._arguments.options import is_default
from poolgpu._arguments.request import Request
from poolgpu._checks.padding import is_beyond_torch
from poolgpu._dispatch import profiler
from poolgpu._export.torchscript.source import make_scriptable
from poolgpu._platform import vision
from poolgpu._platform.originals import TORCH_FUNCTIONS
from poolgpu._platform.recorders import exporting
from poolgpu._platform.torch_private import is_profiling, is_torch_function_enabled
from poolgpu._publish import docs
from poolgpu._publish.cache import run, run_cached
from poolgpu._publish.signature import (
    Arguments,
    binder,
    defaults_of,
    keyword_defaults,
    public_signature,
)

Family = Callable[..., Request]
Function = Callable[..., Any]
"""A public function. Its exact type is in its package's stub."""


def public(*texts: str) -> Callable[[Family], Function]:
    """A decorator that publishes a family under its own name."""
    return lambda family: publish(family, family.__name__, *texts)


def at_each_rank(
    family: Family,
    name: str,
    *texts: str,
    ranks: Collection[int] = (1, 2, 3),
    without: Collection[str] = (),
) -> list[Function]:
    """The functions of `family` for a `name` such as "max_pool{}d"."""
    return [publish(family, name.format(rank), *texts, without=without) for rank in ranks]


def publish(family: Family, name: str, *texts: str, without: Collection[str] = ()) -> Function:
    """The public function `name`. The arguments `without` are hidden, and keep their defaults.

    The docstring is the family's, but for the parts that the `texts` have.
    """
    package = family.__module__.rpartition(".")[0]
    dotted, full = f"{package}.{name}", public_signature(family)
    has_indices = name.endswith(("di", "_with_indices"))  # Whatever `return_indices` says.
    fixed = {each: defaults_of(full)[each] for each in without}
    fixed |= {"rank": rank_in(name)} if "rank" in full.parameters else {}
    fixed |= {"return_indices": True} if has_indices else {}
    signature = _with_result(public_signature(family, ["rank", *without]), has_indices)
    bind, options = binder(name, signature), keyword_defaults(signature)
    first = next(iter(signature.parameters))
    shown = dotted.removeprefix("poolgpu.").removeprefix("functional.")

    def read(args: tuple, kwargs: Arguments) -> Request:
        arguments = bind(args, kwargs)
        arguments.update(fixed)
        return family(**arguments)

    def dispatch(*args: Any, **kwargs: Any) -> object:
        operands = (*args, *kwargs.values()) if kwargs else args
        if has_torch_function(operands) and not inside_compiled_subclass():
            return handle_torch_function(function, operands, *args, **kwargs)
        if not args and first in kwargs:  # The cache looks for the input among `args`.
            args = (kwargs.pop(first),)
        x = args[0] if args else None
        if isinstance(x, Tensor) and x.is_quantized:
            # These take a quantized tensor, which poolgpu refuses.
            theirs = vision.find(name) if shown == "roi_align" else TORCH_FUNCTIONS.get(name)
            if theirs and (keywords := torchs_keywords(options, args, kwargs)) is not None:
                return theirs(*args, **keywords)
        if exporting() or is_dynamo_compiling():
            return run(read(args, kwargs))
        if is_profiling():
            with profiler.calling(shown):
                return run_cached(read, args, kwargs)
        return run_cached(read, args, kwargs)

    function = renamed(dispatch, name)
    function.__module__ = package  # A pickle names a function by its module.
    function.__signature__, function.__wrapped__ = signature, family  # For `inspect`.
    function.__annotations__ = {key: each.annotation for key, each in signature.parameters.items()}
    function.__annotations__["return"] = signature.return_annotation
    if family.__doc__:  # `python -OO` removes docstrings.
        doc = docs.function_doc(dotted, rank_in(name), *texts, family.__doc__)
        function.__doc__ = docs.render(doc, signature.parameters)
    make_scriptable(function)
    return function


def _with_result(signature: Signature, has_indices: bool) -> Signature:
    """A result has the type of the input, and so do its indices."""
    one = next(iter(signature.parameters.values())).annotation
    pair = GenericAlias(tuple, (one, one))
    either = one | pair if "return_indices" in signature.parameters else one
    return signature.replace(return_annotation=pair if has_indices else either)


def gather(package: dict[str, Any]) -> list[str]:
    """Adds to the globals of a `package` what its files have published, and gives the names."""
    files = [each for each in package.values() if isinstance(each, ModuleType)]
    found = {
        name: value
        for file in files
        for name, value in vars(file).items()
        if getattr(value, "__module__", None) == package["__name__"]
    }
    package.update(found)
    return sorted(found)


def rank_in(name: str) -> int | None:
    """The number of pooled axes that a name such as "max_pool2d" states, if it states one."""
    found = re.search(r"(\d)d", name)
    return int(found[1]) if found else None


def torchs_keywords(options: Arguments, args: tuple, kwargs: Arguments) -> Arguments | None:
    """A call's keywords as torch's function takes them, or None if it asks for more than that has.

    `options` gives the default of each keyword that torch lacks.
    """
    if any(is_beyond_torch(operand) for operand in (*args, *kwargs.values())):
        return None
    if not all(is_default(kwargs[key], options[key]) for key in kwargs if key in options):
        return None
    return {key: kwargs[key] for key in kwargs if key not in options}


def renamed(function: Function, name: str) -> Any:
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
