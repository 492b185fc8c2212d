"""The tensor-op engine, which computes on the tensors' own device."""

from functools import singledispatch
from typing import Any

from torch import Tensor

from poolgpu._core.op import Op, packed
from poolgpu._core.order import OrderStatistic
from poolgpu._core.tensors import bounds
from poolgpu._torch import extremes, median, native, norms, put, sums, unpooling, winners


def run(op: Op, *operands: Any) -> Any:
    if kernel := native.chosen(op, operands):
        return kernel.run(*operands)
    op.check(operands, bounds)
    return packed(op.trivial_results(operands[0]) or _compute(op, *operands))


@singledispatch
def _compute(op: Op, *operands: Any) -> list[Tensor]:
    """The op's results. A function serves the op that its annotation names."""
    raise NotImplementedError(f"{type(op).__name__} has no form in tensor ops")


def _statistic(op: OrderStatistic, x: Tensor, mask: Tensor | None, starts: Any) -> list[Tensor]:
    if op.reducer.is_associative:
        return extremes.extreme(op, x, mask, starts)
    return median.median(op, x, mask)


for _function in (
    sums.reduce,
    _statistic,
    winners.take,
    put.put,
    winners.indices,
    norms.norm,
    norms.weighted,
    unpooling.invert,
    unpooling.gather,
):
    _compute.register(_function)
