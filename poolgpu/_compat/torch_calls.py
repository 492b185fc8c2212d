"""Finds where a module's code names torch's or torchvision's pooling, which `convert` cannot swap.

It reads bytecode and runs nothing, so it needs neither the source nor an input.
"""

import dis
import functools
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from poolgpu._platform import vision
from poolgpu._platform.originals import TORCH_FUNCTIONS

# By identity, since comparing a user's object would run its code.
_POOLINGS = {id(function) for function in TORCH_FUNCTIONS.values()}
_POOLINGS |= {id(vars(torch)[name]) for name in TORCH_FUNCTIONS if name in vars(torch)}
_UNREAD = {"torch", "poolgpu", "numpy", *sys.stdlib_module_names}


class Mention(NamedTuple):
    value: Any
    is_replaceable: bool = False
    """Whether it is looked up in `torch.nn.functional` or torchvision at each call, where
    `override` replaces it."""


def pooling_calls(modules: Iterable[torch.nn.Module]) -> tuple[list[str], list[str]]:
    """The classes of `modules` that pool where `override` reaches, and those that do elsewhere."""
    mentions = functools.cache(lambda function: list(_mentions(function)))
    found: dict[bool, dict[str, None]] = {True: {}, False: {}}
    poolings = _POOLINGS | {id(f) for f in map(vision.find, vision.FUNCTIONS) if f}
    for module in modules:
        pending = [Mention(value) for value in _members(module)]
        seen = set()
        while pending:
            value, is_replaceable = pending.pop()
            function = _unwrapped(value)
            if id(function) in poolings:
                found[is_replaceable][type(module).__name__] = None
            elif type(function) is FunctionType and function not in seen:
                seen.add(function)
                pending += mentions(function)
    return list(found[True]), list(found[False])


def _members(module: torch.nn.Module) -> Iterator[Any]:
    """Its attributes and its methods. What the constructor keeps is among the attributes."""
    yield from vars(module).values()
    for cls in type(module).__mro__:
        if cls is not torch.nn.Module and cls is not object:
            yield from (value for name, value in vars(cls).items() if name != "__init__")


def _unwrapped(value: Any) -> Any:
    if type(value) is functools.partial:
        return _unwrapped(value.func)
    if type(value) in (staticmethod, classmethod, MethodType):
        return _unwrapped(value.__func__)
    return value


def _mentions(function: FunctionType) -> Iterator[Mention]:
    """What `function` names outside itself, such as `helper` or `F.max_pool2d`."""
    if str(function.__globals__.get("__name__")).partition(".")[0] in _UNREAD:
        if "__wrapped__" in vars(function):  # A decorator, such as `torch.no_grad()`.
            yield Mention(vars(function)["__wrapped__"])
        return
    yield from map(Mention, function.__defaults__ or ())
    yield from map(Mention, (function.__kwdefaults__ or {}).values())
    scope = {**function.__globals__, **dict(_closure(function))}
    for first, *attributes in _dotted_names(function.__code__):
        owner, value = None, scope.get(first)
        if value is torch and attributes[:2] == ["ops", "aten"] and attributes[2:]:
            yield Mention(TORCH_FUNCTIONS.get(attributes[2]))
            continue
        for attribute in attributes:
            if issubclass(type(value), ModuleType | type):
                owner, value = value, vars(value).get(attribute)
        holder = function.__globals__ if owner is None else vars(owner)
        is_torchvisions = str(holder.get("__name__")).partition(".")[0] == "torchvision"
        yield Mention(value, owner is F or is_torchvisions)


def _closure(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue


def _dotted_names(code: CodeType) -> list[list[str]]:
    """Each global or enclosed name in `code`, with the attributes that are read from it."""
    names: list[list[str]] = []
    continues = False
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            names.append([step.argval])
            continues = True
        elif continues and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            names[-1].append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            continues = False
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _dotted_names(constant)
    return names
