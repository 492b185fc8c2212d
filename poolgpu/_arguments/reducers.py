"""Checks a reducer's own arguments, and makes the `Request` that runs it over some windows."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._arguments.min_count import filler, least_cells
from poolgpu._arguments.request import Again, Request, Windowed
from poolgpu._arguments.weights import weighted_windows
from poolgpu._checks.operands import check_dtype, check_mask, shape_of
from poolgpu._checks.reducers import (
    as_divisor,
    as_eps,
    as_finite_power,
    as_power,
    as_quantile,
    exponent_shape,
)
from poolgpu._checks.values import as_finite, as_flag, bad_value
from poolgpu._dispatch import masks, sharded
from poolgpu._dispatch.autograd import differentiated
from poolgpu._export import guards, rules
from poolgpu._ops.divisor import Divisor
from poolgpu._ops.norms import Norm
from poolgpu._ops.op import Op
from poolgpu._ops.order import ABS_MAX, ABS_MIN, QUANTILE, Blend, Numbering, OrderStatistic
from poolgpu._ops.ranks import Interpolation, Rank
from poolgpu._ops.reducer import FLOATS, SUMMABLE, Reducer
from poolgpu._ops.smooth import Variance
from poolgpu._ops.sums import SUM, Sum
from poolgpu._platform.recorders import exporting, live
from poolgpu._platform.torch_private import is_tracing

_TORCH_INDICES = Numbering()
# What `Norm.p` holds when a tensor operand gives the real exponent.
_TENSOR_P = 3.0


def pool(op: Op, at: Windowed, *operands: Tensor | None) -> Request:
    """Checks the input and the mask, and asks for `op` on them and on its further `operands`."""
    x, mask = at.x, at.mask
    check_dtype("input", x, op.reducer.dtypes)
    if mask is not None:
        check_mask(mask, x)
        mask = masks.checked(mask) if mask.is_floating_point() else mask
    if at.weight is not None and isinstance(op, Sum):
        request = weighted_windows(op, at, mask, at.weight)
    else:
        request = Request(op, (x, mask, *operands)).then(filler(op, at, mask))
    if at.options["exact_fit"] and exporting():
        request = request.then(lambda y: guards.enforced(y, rules.of_exact_fit(op.window, x)))
    is_plain = (
        at.weight is None and len(request.finishers) == 0 and all(each is None for each in operands)
    )
    if (
        at.restore is None
        or at.again is None
        or not is_plain
        or (mask is not None and mask.dtype is not torch.bool)
    ):
        return request.then(at.restore)
    given, other, arrange, _ = at.again
    again = Again(given, other, lambda x, mask: (*arrange(x, mask), *operands))
    return Request(op, request.operands, (at.restore,), again=again)


def total(at: Windowed) -> Request:
    return pool(Sum(at.window), at)


def check_averaged(x: Tensor, dtypes: Sequence[torch.dtype] = FLOATS) -> None:
    hint = ". Convert integers with .float(), or add them up with sum_pool"
    check_dtype("input", x, dtypes, hint if x.dtype in SUM.dtypes else "")


def average(
    at: Windowed, count_include_pad: object = True, divisor_override: object = None
) -> Request:
    check_averaged(at.x, SUMMABLE)
    padded = as_flag("count_include_pad", count_include_pad) and at.mask is None
    if divisor_override is None:
        return pool(Sum(at.window, "padded" if padded else "real"), at)
    return pool(Sum(at.window, as_divisor(divisor_override)), at)


def variance(at: Windowed, reducer: Reducer, correction: object) -> Request:
    return pool(Variance(at.window, reducer, as_finite("correction", correction)), at)


def order_statistic(
    at: Windowed,
    reducer: Reducer,
    return_indices: object = False,
    numbering: Numbering = _TORCH_INDICES,
    starts: Tensor | None = None,
) -> Request:
    op = OrderStatistic(at.window, reducer, numbering if return_indices else None)
    return pool(op, at, starts)


def as_rank(q: object, interpolation: Interpolation, x: Tensor) -> Rank:
    if isinstance(q, Tensor) and q.requires_grad and torch.is_grad_enabled():
        raise bad_value("q", q, "gets no gradient, so it cannot be learned. Detach it")
    return Rank(as_quantile(q, interpolation, x), interpolation)


def quantile(at: Windowed, q: object, interpolation: Interpolation) -> Request:
    rank = as_rank(q, interpolation, at.x)
    return pool(
        (Blend if rank.blends else OrderStatistic)(at.window, QUANTILE, rank=rank), at, None
    )


def _as_exponent(name: str, p: Tensor) -> Tensor:
    check_dtype(name, p, (*FLOATS, torch.int64, torch.int32))
    return sharded.whole(p if p.is_floating_point() else p.float())


def _must_stay_tensor(p: Tensor) -> bool:
    """Whether reading `p` as a number would lose a derivative or break a graph."""
    return p.requires_grad or torch.compiler.is_compiling() or is_tracing() or differentiated(p)


def norm(at: Windowed, name: str, p: object, absolute: object = True) -> Request:
    """The Lp norm of each window. `name` is the caller's name for the power `p`."""
    check_dtype("input", at.x, FLOATS)
    is_absolute = as_flag("absolute", absolute)
    divisor: Divisor = "overhang" if at.window.sizing == "ceil" and not is_absolute else 1
    if isinstance(p, Tensor) and _must_stay_tensor(p) and math.prod(list(shape_of(name, p))) == 1:
        power, exponent = _TENSOR_P, _as_exponent(name, p).reshape(())
    else:
        power, exponent = as_power(name, p), None
    if abs(power) == math.inf:
        return order_statistic(at, ABS_MAX if power > 0 else ABS_MIN)
    op = Norm(at.window, power, is_absolute, divisor, min_count=least_cells(at))
    return pool(op, at, exponent)


def generalized_mean(at: Windowed, p: object, eps: object, kept: list[int]) -> Request:
    """`kept` has the axes of the caller's input that are not pooled, which are those of `at.x`."""
    if isinstance(p, Tensor):
        shape = [live(size) for size in exponent_shape(p, at.x, kept)]
        power, exponent = _TENSOR_P, _as_exponent("p", p).reshape(shape)
    else:
        power, exponent = as_finite_power("p", p), None
    return pool(Norm(at.window, power, divisor="real", floor=as_eps(eps)), at, exponent)
