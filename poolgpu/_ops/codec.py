"""Carries a primitive's arguments through a custom op, whose schema takes no such objects.

They travel as JSON text. Symbolic sizes go in a list beside it, and leave their positions there.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any, TypeVar

import torch

from poolgpu._reducers import Norm, Numbering, Power, Weights
from poolgpu._window import Axis, Window

T = TypeVar("T")

_RECORDS = {kind.__name__: kind for kind in (Axis, Window, Numbering, Norm, Power, Weights)}


def encode(primitive: object) -> tuple[list[torch.SymInt], str]:
    symbols: list[torch.SymInt] = []

    def plain(value: Any) -> Any:
        if isinstance(value, torch.SymInt):
            symbols.append(value)
            return {"symbol": len(symbols) - 1}
        if isinstance(value, torch.SymFloat):
            return float(value)
        if isinstance(value, torch.SymBool):
            return bool(value)
        if isinstance(value, torch.dtype):
            return {"dtype": str(value).removeprefix("torch.")}
        if isinstance(value, tuple):
            return {type(value).__name__: [plain(part) for part in value]}
        return value

    return symbols, json.dumps([plain(value) for value in vars(primitive).values()])


def decode(kind: type[T], symbols: Sequence[int], text: str) -> T:
    return kind(*(_parse(symbols, text) if symbols else _parse_static(text)))


def _parse(symbols: Sequence[int], text: str) -> list[Any]:
    def rebuild(tagged: dict[str, Any]) -> Any:
        ((tag, content),) = tagged.items()
        if tag == "symbol":
            return symbols[content]
        if tag == "dtype":
            return getattr(torch, content)
        return tuple(content) if tag == "tuple" else _RECORDS[tag](*content)

    return json.loads(text, object_hook=rebuild)


@functools.lru_cache(maxsize=1024)
def _parse_static(text: str) -> list[Any]:
    return _parse((), text)
