"""The tensor-op engine, which computes on the tensors' own device."""

from contextlib import nullcontext
from dataclasses import replace
from functools import singledispatch
from typing import Any

import torch
from torch import Tensor

from poolgpu._core import overflow
from poolgpu._core.op import Op, Operands, packed
from poolgpu._core.order import Numbering, OrderStatistic
from poolgpu._core.tensors import bounds
from poolgpu._core.unpooling import Unpool
from poolgpu._torch import (
    costs,
    empties,
    extremes,
    native,
    norms,
    put,
    smooth,
    sorting,
    sums,
    unpooling,
    winners,
)
from poolgpu._torch.bags import FUNCTIONS as OVER_BAGS
from poolgpu._torch.native.base import Operand
from poolgpu._torch.native.extremes import widened
from poolgpu._torch_private import needs_dispatcher


def run(op: Op, *operands: Any) -> Any:
    x = operands[0]
    # The transpose divides first.
    if op.transposed or not overflow.may_overflow(op, x.dtype):
        return _run(op, *operands)
    y, reading = _run(op, *operands), nullcontext if x.is_cpu else None
    return overflow.guarded(_run, op, y, x, operands[1], reading)


def _run(op: Op, *operands: Any) -> Any:
    if kernel := native.chosen(op, operands):
        return kernel.run(*operands)
    op.check(operands, bounds)
    return packed(op.trivial_results(operands[0]) or _compute(op, *operands))


def adapted(op: Op, operands: Operands, is_differentiated: bool) -> Op:
    """The form of a user's `op` that suits this engine on the operands' device."""
    x, *others = operands
    if type(op) is Unpool:
        return Unpool(op.window, scatters=x.is_cpu)
    if type(op) is not OrderStatistic or any(each is not None for each in others):
        return op
    if not x.is_cpu:
        return widened(op, x)
    # Indices that nothing else needs are best left as torch's kernel gives them.
    if op.numbering == Numbering() and not (is_differentiated or needs_dispatcher(x)):
        wide = replace(op, keeps_winners=True, has_wide_winners=True)
        return wide if native.chosen(wide, operands) else op
    return op


def nanoseconds(op: Op, planes: tuple[int, ...], dtype: torch.dtype) -> float:
    """About how long a CPU takes over `op`, on so many dense `planes`."""
    kernel = native.for_operand(op, Operand(planes, dtype))
    return kernel.nanoseconds if kernel else costs.in_chunks(op, planes, dtype)


@singledispatch
def _compute(op: Op, *operands: Any) -> list[Tensor]:
    """The op's results. A function serves the op that its annotation names."""
    raise NotImplementedError(f"{type(op).__name__} has no form in tensor ops")


def _statistic(op: OrderStatistic, x: Tensor, mask: Tensor | None, starts: Any) -> list[Tensor]:
    if op.reducer.is_associative:
        return extremes.extreme(op, x, mask, starts)
    return sorting.statistic(op, x, mask)


for _function in (
    sums.reduce,
    _statistic,
    winners.take,
    put.put,
    winners.indices,
    norms.norm,
    norms.weighted,
    smooth.statistic,
    smooth.gradient,
    smooth.tangent,
    empties.enough,
    empties.fill,
    unpooling.invert,
    unpooling.gather,
    unpooling.scatter,
    unpooling.last_writers,
    *OVER_BAGS,
):
    _compute.register(_function)
