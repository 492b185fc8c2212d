"""Carries an `Op` through the custom op, whose schema takes no such object.

It travels as JSON text. Symbolic sizes go in a list beside it, and leave their positions there.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch

from poolgpu._core.op import Op
from poolgpu._core.records import flatten, unflatten


def encode(op: Op) -> tuple[list[torch.SymInt], str]:
    symbols: list[torch.SymInt] = []

    def symbolic(value: Any) -> Any:
        if isinstance(value, torch.SymInt):
            symbols.append(value)
            return {"symbol": len(symbols) - 1}
        return bool(value) if isinstance(value, torch.SymBool) else float(value)

    return symbols, json.dumps(flatten(op), default=symbolic)


def decode(symbols: Sequence[int], text: str) -> Op:
    if not symbols:
        return _decode_static(text)
    return unflatten(json.loads(text, object_hook=lambda tagged: symbols[tagged["symbol"]]))


@functools.lru_cache(maxsize=1024)
def _decode_static(text: str) -> Op:
    return unflatten(json.loads(text))
