"""Lp norms and generalized means, and their derivatives of every order."""

import torch
from torch import Tensor

from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.divisors import divisor_for
from poolgpu._engines.triton.launch import planned
from poolgpu._engines.triton.reducers import norms
from poolgpu._engines.triton.reducers.base import Reducer
from poolgpu._engines.triton.reducers.whole_norms import WholeNorm, WholeNormGradient
from poolgpu._engines.triton.sums import reduce_divided
from poolgpu._engines.triton.traversals.plan import named
from poolgpu._ops.fused_norms import WeightedLogs
from poolgpu._ops.norms import MAX_POWER, Norm, Power, Weighted, kernel_exponent, power_limits
from poolgpu._ops.tensors import working_dtype


def norm(op: Norm, x: Tensor, mask: Tensor | None, exponent: Tensor | None) -> list[Tensor]:
    return _norm(op, x, mask, kernel_exponent(op, exponent, x))


def weighted(
    op: Weighted,
    x: Tensor,
    y: Tensor,
    mask: Tensor | None,
    exponent: Tensor | None,
    a: Tensor | None,
) -> list[Tensor]:
    return _weighted(op, x, y, mask, kernel_exponent(op, exponent, x), a)


def _exponent(op: Norm | Weighted, exponent: Tensor | None, dtype: torch.dtype) -> norms.Exponent:
    if exponent is not None:
        return norms.Exponent(None, power_limits(op, dtype)[:2])
    if op.p in range(1, norms.MOST_PRODUCTS + 1):
        return norms.Exponent(int(op.p))
    return norms.Exponent(Given(min(max(float(op.p), -MAX_POWER), MAX_POWER), dtype))


def _with_given_floor(power: Power, dtype: torch.dtype) -> Power:
    if power.floor is None:
        return power
    return power._replace(floor=Given(float(power.floor), dtype))  # type: ignore[arg-type]


@planned
def _norm(op: Norm, x: Tensor, mask: Tensor | None, exponent: Tensor | None) -> list[Tensor]:
    dtype, results = working_dtype(x.dtype), op.new_results(x)
    p, power = _exponent(op, exponent, dtype), _with_given_floor(op.power, dtype)
    divisor = divisor_for(op.window, op.divisor, mask is not None, dtype)
    if isinstance(p.number, int):
        reducer: Reducer = WholeNorm(dtype, p.number, divisor, power)
    else:
        may_be_near_0 = exponent is not None or abs(op.p) < norms.near_0(dtype)
        reducer = norms.AnyNorm(dtype, p, divisor, power, op.floor is not None and may_be_near_0)
    reduce_divided(
        op, reducer, divisor, named(op.window, x=x, mask=mask, exponent=exponent), results
    )
    return results


def _is_gradient(op: Weighted) -> bool:
    """Whether it adds `a * (x / y) ** (p - 1)` over each cell's windows."""
    powers = [(each.slope, each.shift, each.logs) for each in (op.of_input, op.of_output)]
    return op.transposed and powers == [(1, -1, 0), (-1, 1, 0)]


@planned
def _weighted(
    op: Weighted,
    x: Tensor,
    y: Tensor,
    mask: Tensor | None,
    exponent: Tensor | None,
    a: Tensor | None,
) -> list[Tensor]:
    dtype, results = working_dtype(x.dtype), op.new_results(x)
    divisor = divisor_for(op.window, op.divisor, mask is not None, dtype)
    p, of_input = _exponent(op, exponent, dtype), _with_given_floor(op.of_input, dtype)
    if isinstance(p.number, int) and a is not None and _is_gradient(op):
        reducer: Reducer = WholeNormGradient(dtype, p.number, divisor, of_input)
    else:
        kind = norms.LogSum if isinstance(op, WeightedLogs) else norms.WeightedSum
        reducer = kind(dtype, p, divisor, of_input, op.of_output, op.transposed)
    operands = named(op.window, x=x, y=y, mask=mask, exponent=exponent, a=a)
    reduce_divided(op, reducer, divisor, operands, results)
    return results
