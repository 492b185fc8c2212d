"""Carries an `Op` through the custom op, whose schema takes no such object.

It travels as JSON text. Symbolic sizes go in a list beside it, and leave their positions there. So
does a footprint that is still a tensor.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._ops.op import Op
from poolgpu._ops.records import flatten, unflatten


def encode(op: Op) -> tuple[list[torch.SymInt], str, Tensor | None]:
    symbols: list[torch.SymInt] = []

    def symbolic(value: Any) -> Any:
        if isinstance(value, Tensor):
            return {}
        if isinstance(value, torch.SymInt):
            symbols.append(value)
            return {"symbol": len(symbols) - 1}
        return bool(value) if isinstance(value, torch.SymBool) else float(value)

    text, footprint = json.dumps(flatten(op), default=symbolic), op.window.footprint
    return symbols, text, footprint if isinstance(footprint, Tensor) else None


def decode(symbols: Sequence[int], text: str, footprint: Tensor | str | None) -> Op:
    """`footprint` takes the place of the tensor, if there was one."""
    if not symbols and not isinstance(footprint, Tensor):
        return _decode_static(text, footprint)
    return _decoded(symbols, text, footprint)


def _decoded(symbols: Sequence[int], text: str, footprint: Tensor | str | None) -> Op:
    def restored(tagged: dict[str, int]) -> Any:
        return symbols[tagged["symbol"]] if tagged else footprint

    return unflatten(json.loads(text, object_hook=restored))


_decode_static = functools.lru_cache(maxsize=1024)(functools.partial(_decoded, ()))
