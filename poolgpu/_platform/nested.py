"""Walks over arguments and results, which may lie in tuples, lists and dicts."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


def each(kind: type[T], value: Any) -> Iterator[T]:
    """Every instance of `kind` in `value`."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, tuple | list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from each(kind, part)


def mapped(kind: type[T], function: Callable[[T], Any], value: Any) -> Any:
    """`value` with `function` applied to every instance of `kind` in it."""
    if isinstance(value, kind):
        return function(value)
    if type(value) is dict:
        return {key: mapped(kind, function, part) for key, part in value.items()}
    if type(value) in (tuple, list):
        return type(value)([mapped(kind, function, part) for part in value])
    return value
