"""The tensor-op engine, which computes on the tensors' own device."""

from functools import singledispatch
from typing import Any

from poolgpu._core.op import Op, packed, unpacked
from poolgpu._core.tensors import bounds
from poolgpu._torch import norms, order, sums, unpooling, winners


def run(op: Op, *operands: Any) -> Any:
    op.check(operands, bounds)
    if trivial := op.trivial_results(operands[0]):
        return packed(trivial)
    pairs = zip(op.new_results(operands[0]), unpacked(_compute(op, *operands)), strict=True)
    return packed([result.copy_(values) for result, values in pairs])


@singledispatch
def _compute(op: Op, *operands: Any) -> Any:
    """The results, in any dtype and layout. A function serves the op that its annotation names."""
    raise NotImplementedError(f"{type(op).__name__} has no form in tensor ops")


for _function in (
    sums.reduce,
    order.statistic,
    winners.take,
    winners.put,
    winners.indices,
    norms.norm,
    norms.weighted,
    unpooling.invert,
    unpooling.gather,
):
    _compute.register(_function)
