"""The op that torch's dispatcher knows, for fake tensors, batched gradients and compiled graphs.

Batched gradients take no list of tensors, so it has a fixed number of operands and of results.
Spare operands are None, and a spare result is empty. `autograd.py` gives it its derivative.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._dispatch import codec, routing
from poolgpu._ops.geometry.footprint import as_text
from poolgpu._ops.op import MAX_OPERANDS, MAX_RESULTS, Op, Operands, Results, packed, unpacked

LIBRARY = torch.library.Library("poolgpu", "DEF")
_OPTIONAL = "".join(f"Tensor? operand{at}, " for at in range(1, MAX_OPERANDS))
LIBRARY.define(
    f"pool(Tensor x, {_OPTIONAL}str backend, SymInt[] symbols, str op, Tensor? footprint) "
    f"-> ({', '.join(['Tensor'] * MAX_RESULTS)})"
)
POOL = torch.ops.poolgpu.pool.default


def run(backend: str, op: Op, *operands: Any) -> Results:
    results = POOL(*operands, *[None] * (MAX_OPERANDS - len(operands)), backend, *codec.encode(op))
    return packed(results[: len(op.dtypes(operands[0].dtype))])


def decoded(arguments: Operands) -> tuple[str, Op, Operands]:
    backend, *encoded = arguments[MAX_OPERANDS:]
    op = codec.decode(*encoded)
    return backend, op, arguments[: len(op.operands)]


def _with_spares(results: Sequence[Tensor]) -> tuple[Tensor, ...]:
    spares = range(len(results), MAX_RESULTS)
    return *results, *[results[0].new_empty(0, dtype=torch.uint8) for _ in spares]


def _real(*arguments: Any) -> tuple[Tensor, ...]:
    footprint = None if arguments[-1] is None else as_text(arguments[-1])
    return _with_spares(unpacked(routing.run(*decoded((*arguments[:-1], footprint)))))


def _fake(*arguments: Any) -> tuple[Tensor, ...]:
    _, op, operands = decoded(arguments)
    return _with_spares(op.new_results(operands[0]))


LIBRARY.impl("pool", _real, "CompositeExplicitAutograd")
torch.library.register_fake(POOL, _fake, lib=LIBRARY)
