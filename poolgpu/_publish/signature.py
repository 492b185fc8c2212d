"""Turns `**options: Unpack[Options]` into the keywords that a caller sees and may pass."""

import inspect
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any, get_args

from poolgpu._arguments.options import Option, declared

# Where these sizes of the window are keyword-only, they come before the other keywords.
_FIRST_KEYWORDS = {"kernel_size": -3, "padding": -2, "dilation": -1}


def options_of(function: Callable[..., Any]) -> dict[str, tuple[Any, Option]]:
    """The type and the `Option` of each keyword that `function` takes as `**options`."""
    hint = function.__annotations__.get("options")
    return {} if hint is None else declared(get_args(hint)[0])


def public_signature(function: Callable[..., Any], skip: int = 0) -> Signature:
    """The signature of `function` with its options spelled out, less its first `skip` arguments."""
    signature = inspect.signature(function)
    written = list(signature.parameters.values())[skip:]
    positional = [each for each in written if each.kind is Parameter.POSITIONAL_OR_KEYWORD]
    keywords = [each for each in written if each.kind is Parameter.KEYWORD_ONLY] + [
        Parameter(name, Parameter.KEYWORD_ONLY, default=option.default, annotation=hint)
        for name, (hint, option) in options_of(function).items()
    ]
    keywords.sort(key=lambda each: _FIRST_KEYWORDS.get(each.name, 0))
    return signature.replace(parameters=positional + keywords)


def keyword_defaults(signature: Signature) -> dict[str, Any]:
    """The default of each keyword-only parameter that has one."""
    return {
        name: each.default
        for name, each in signature.parameters.items()
        if each.kind is Parameter.KEYWORD_ONLY and each.default is not Parameter.empty
    }


def positional_names(signature: Signature) -> tuple[str, ...]:
    parameters = signature.parameters.values()
    return tuple(each.name for each in parameters if each.kind is Parameter.POSITIONAL_OR_KEYWORD)


def call_checker(name: str, signature: Signature) -> Callable[[tuple, dict], dict]:
    """A function that checks a call's `args` and `kwargs`, and returns `kwargs` with defaults.

    Python cannot do this itself: `**options` accepts any keyword, and has no defaults.
    """
    known, defaults = tuple(signature.parameters), keyword_defaults(signature)
    most = len(positional_names(signature))

    def checked(args: tuple, kwargs: dict) -> dict:
        if len(args) > most:
            raise TypeError(f"{name}() takes at most {most} positional arguments, not {len(args)}")
        for keyword in kwargs:
            if keyword not in known:
                raise TypeError(f"{name}() got an unexpected keyword argument {keyword!r}")
        return {**defaults, **kwargs}

    return checked
