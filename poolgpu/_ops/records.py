"""An `Op` as nested plain tuples, which is the only form that a compiled graph can hold."""

from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

import torch

T = TypeVar("T", bound=type)

_PLAIN = (str, int, float, torch.SymInt, torch.SymFloat, torch.SymBool, torch.Tensor)

BY_NAME: dict[str, Any] = {}
"""Each class of record, and each reducer."""


def record(cls: T) -> T:
    """Lets a named tuple be part of an `Op`."""
    BY_NAME[cls.__name__] = cls
    return cls


@dataclass_transform(frozen_default=True)
class Record:
    """Each subclass is a frozen dataclass and a `record`."""

    def __init_subclass__(cls) -> None:
        record(dataclass(frozen=True)(cls))


def flatten(value: Any) -> Any:
    """`value` with each record or tuple as `(its kind, *its fields)`. Dynamo traces this."""
    if value is None or isinstance(value, _PLAIN):
        return value
    if isinstance(value, torch.dtype):
        return "dtype", str(value).removeprefix("torch.")
    if isinstance(value, tuple):
        # On torch 2.11, Dynamo cannot read the `__name__` of a builtin type.
        name = "tuple" if type(value) is tuple else type(value).__name__
        return name, *[flatten(field) for field in value]
    kind = type(value)
    if kind.__name__ not in BY_NAME:
        return "reducer", value.name
    return kind.__name__, *[flatten(getattr(value, name)) for name in kind.__match_args__]


def unflatten(plain: Any) -> Any:
    if not isinstance(plain, tuple | list):
        return plain
    kind, *fields = map(unflatten, plain)
    if kind == "dtype":
        return getattr(torch, *fields)
    if kind == "reducer":
        return BY_NAME[fields[0]]
    return tuple(fields) if kind == "tuple" else BY_NAME[kind](*fields)
