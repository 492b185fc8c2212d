"""Checks a reducer's own arguments, and makes the `Request` that runs it over some windows."""

import math
from collections.abc import Sequence
from typing import get_args

import torch
from torch import Tensor

from poolgpu._arguments.min_count import as_min_count, filler
from poolgpu._arguments.request import Request, Windowed
from poolgpu._checks.operands import check_dtype, check_mask, shape_of
from poolgpu._checks.values import (
    as_choice,
    as_finite,
    as_flag,
    as_int,
    as_real,
    bad_type,
    bad_value,
)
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
_INTERPOLATIONS = get_args(Interpolation)
# What `Norm.p` holds when a tensor operand gives the real exponent.
_TENSOR_P = 3.0


def pool(op: Op, at: Windowed, *operands: Tensor | None) -> Request:
    """Checks the input and the mask, and asks for `op` on them and on its further `operands`."""
    x, mask = at.x, at.mask
    check_dtype("input", x, op.reducer.dtypes)
    if mask is not None:
        check_mask(mask, x)
        mask = masks.checked(mask) if mask.is_floating_point() else mask
    request = Request(op, (x, mask, *operands)).then(filler(op, at, mask))
    if at.exact_fit and exporting():
        request = request.then(lambda y: guards.enforced(y, rules.of_exact_fit(op.window, x)))
    return request.then(at.restore)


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
    divisor = as_int("divisor_override", divisor_override)
    if divisor == 0 or abs(divisor) >= 2**63:
        raise bad_value("divisor_override", divisor_override, "must be an int64 other than 0")
    return pool(Sum(at.window, divisor), at)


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


def quantile(at: Windowed, q: object, interpolation: Interpolation) -> Request:
    if isinstance(q, Tensor) and q.requires_grad and torch.is_grad_enabled():
        raise bad_value("q", q, "gets no gradient, so it cannot be learned. Detach it")
    if not 0 <= (share := as_finite("q", q)) <= 1:
        raise bad_value("q", q, "must be one number from 0 to 1")
    as_choice("interpolation", interpolation, _INTERPOLATIONS)
    rank = Rank(share, interpolation)
    if rank.blends and at.x.dtype not in FLOATS:
        rule = f"needs a float input, not {at.x.dtype}. Use 'lower', 'higher' or 'nearest'"
        raise bad_type("interpolation", interpolation, rule)
    return pool(
        (Blend if rank.blends else OrderStatistic)(at.window, QUANTILE, rank=rank), at, None
    )


def _as_power(name: str, p: object) -> float:
    if isinstance(p, bool):
        raise bad_type(name, p, "expected a real number")
    power = as_real(name, p)
    if power == 0 or power != power:
        raise bad_value(name, p, "must be a number other than 0")
    if abs(power) != math.inf and abs(power) > torch.finfo(torch.float32).max:
        raise bad_value(name, p, "must be infinite or fit a float32")
    return float(power)


def as_finite_power(name: str, p: object) -> float:
    return as_finite(name, _as_power(name, p))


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
        power, exponent = _as_power(name, p), None
    if abs(power) == math.inf:
        return order_statistic(at, ABS_MAX if power > 0 else ABS_MIN)
    op = Norm(at.window, power, is_absolute, divisor, min_count=as_min_count(at.min_count))
    return pool(op, at, exponent)


def generalized_mean(at: Windowed, p: object, eps: object, kept: list[int]) -> Request:
    """`kept` has the axes of the caller's input that are not pooled, which are those of `at.x`."""
    floor = as_real("eps", eps)
    if not 0 <= floor < math.inf:
        raise bad_value("eps", eps, "must be finite and at least 0")
    if isinstance(p, Tensor):
        power, exponent = _TENSOR_P, _channel_exponent(p, at.x, kept)
    else:
        power, exponent = as_finite_power("p", p), None
    return pool(Norm(at.window, power, divisor="real", floor=float(floor)), at, exponent)


def _channel_exponent(p: Tensor, x: Tensor, kept: list[int]) -> Tensor:
    """`p` shaped to broadcast over the planes. The channels are axis 1, or the last axis kept."""
    shape, exponent = list(shape_of("p", p)), _as_exponent("p", p)
    count = math.prod(shape)
    if count == 1:
        return exponent.reshape(())
    axis = kept.index(1) if 1 in kept else len(kept) - 1
    channels = shape_of("input", x)[axis] if kept else 1
    if count != channels or channels not in shape:
        raise bad_value("p", p, f"must hold one value, or one for each of {channels} channels")
    return exponent.reshape([live(channels)] + [1] * (len(kept) - 1 - axis))
