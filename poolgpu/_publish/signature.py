"""Spells out `**options: Unpack[Options]` as the arguments that a caller sees and may pass."""

import inspect
from collections.abc import Callable, Collection
from inspect import Parameter, Signature
from typing import Any, get_args

from poolgpu._arguments.options import DEFAULTS, Positional, declared

Arguments = dict[str, Any]
"""The arguments of a call by name, or some of them."""


def public_signature(function: Callable[..., object], without: Collection[str] = ()) -> Signature:
    """The signature of `function` with its options spelled out, less the names `without`."""
    signature = inspect.signature(function)
    own, shared = dict(signature.parameters), []
    if options := own.pop("options", None):
        for name, (hint, option) in declared(get_args(options.annotation)[0]).items():
            by_position = isinstance(option, Positional)
            kind = Parameter.POSITIONAL_OR_KEYWORD if by_position else Parameter.KEYWORD_ONLY
            shared.append(Parameter(name, kind, default=option.default, annotation=hint))
    # The keywords that size the window come first, and the options of every window last.
    first = [p for p in shared if p.kind is p.KEYWORD_ONLY and p.name not in DEFAULTS]
    parameters = [*first, *own.values(), *[p for p in shared if p not in first]]
    parameters.sort(key=lambda p: p.kind)
    return signature.replace(parameters=[p for p in parameters if p.name not in without])


def defaults_of(signature: Signature) -> Arguments:
    return {name: p.default for name, p in signature.parameters.items() if p.default is not p.empty}


def keyword_defaults(signature: Signature) -> Arguments:
    """The default of each keyword-only parameter that has one."""
    positional = positional_names(signature)
    return {name: each for name, each in defaults_of(signature).items() if name not in positional}


def positional_names(signature: Signature) -> tuple[str, ...]:
    return tuple(p.name for p in signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD)


def binder(name: str, signature: Signature) -> Callable[[tuple, Arguments], Arguments]:
    """A function that gives every argument by name, from a call's `args` and `kwargs`.

    `Signature.bind` does the same, but takes longer than a tiny call.
    """
    known, positional = dict.fromkeys(signature.parameters), positional_names(signature)
    defaults = defaults_of(signature)

    def bind(args: tuple, kwargs: Arguments) -> Arguments:
        if len(args) > (most := len(positional)):
            raise TypeError(f"{name}() takes at most {most} positional arguments, not {len(args)}")
        arguments = {**defaults, **kwargs}
        for keyword in kwargs:
            if keyword not in known:
                raise TypeError(f"{name}() got an unexpected keyword argument {keyword!r}")
            if keyword in positional[: len(args)]:
                raise TypeError(f"{name}() got multiple values for argument {keyword!r}")
        for at, value in enumerate(args):
            arguments[positional[at]] = value
        if len(arguments) < len(known):
            missing = [each for each in known if each not in arguments]
            raise TypeError(f"{name}() missing required argument {missing[0]!r}")
        return arguments

    return bind
