"""Checks a reducer's own arguments, and makes the `Op` that runs it over a `Window`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from poolgpu._arguments import min_count as _empty
from poolgpu._checks.operands import check_dtype, check_mask, shape_of
from poolgpu._checks.values import as_flag, as_int, as_real, bad_type, bad_value
from poolgpu._dispatch import masks, sharded
from poolgpu._dispatch.autograd import differentiated
from poolgpu._dispatch.call import call
from poolgpu._export import guards, rules
from poolgpu._ops.divisor import Divisor
from poolgpu._ops.geometry.window import Window
from poolgpu._ops.norms import Norm
from poolgpu._ops.op import Op
from poolgpu._ops.order import ABS_MAX, ABS_MIN, Numbering, OrderStatistic
from poolgpu._ops.reducer import FLOATS, SUMMABLE, Reducer
from poolgpu._ops.sums import SUM, Sum
from poolgpu._platform.recorders import exporting, live
from poolgpu._platform.torch_private import is_tracing, unsafe_view

TORCH_INDICES = Numbering()
FURNACE_INDICES = Numbering(bits=32)
# What `Norm.p` holds when a tensor operand gives the real exponent.
TENSOR_P = 3.0

Pooled = Any
"""A tensor, or `(values, indices)` when indices are asked for."""
Counting = Mapping[str, Any] | None
"""The options that say which cells and windows count: `mask`, `min_count` and `fill_value`."""


def masked(mask: Tensor | None) -> Counting:
    """For a function whose only option is the mask."""
    return {"mask": mask, "min_count": 1, "fill_value": None}


def pool(op: Op, x: Tensor, options: Counting, *operands: Tensor | None) -> Pooled:
    """Checks the input and the mask, and runs `op` on them and on its further `operands`."""
    check_dtype("input", x, op.reducer.dtypes)
    if options is None:
        return call(op, x, None, *operands)
    if (mask := options["mask"]) is not None:
        check_mask(mask, x)
        mask = masks.checked(mask) if mask.is_floating_point() else mask
    rule = _empty.rule_for(op, x, options["min_count"], options["fill_value"])
    results = call(op, x, mask, *operands)
    results = results if rule is None else _empty.filled(results, op, x, mask, rule)
    if options.get("exact_fit") and exporting():
        return guards.enforced(results, rules.of_exact_fit(op.window, x))
    return results


def unviewed(result: Tensor) -> Tensor:
    """`result`, which autograd no longer sees as a view, since views refuse some in-place ops."""
    return result if exporting() else unsafe_view(result, result.shape)


def reshaped(result: Tensor, shape: list[int]) -> Tensor:
    """`result` in another `shape`, and `unviewed`."""
    if exporting():
        return result.reshape([live(size) for size in shape])
    return unsafe_view(result, shape)


def order_statistic(
    x: Tensor,
    window: Window,
    reducer: Reducer,
    options: Counting = None,
    return_indices: object = False,
    numbering: Numbering = TORCH_INDICES,
    starts: Tensor | None = None,
) -> Pooled:
    op = OrderStatistic(window, reducer, numbering if return_indices else None)
    return pool(op, x, options, starts)


def check_averaged(x: Tensor, dtypes: Sequence[torch.dtype] = FLOATS) -> None:
    hint = ". Convert integers with .float(), or add them up with sum_pool"
    check_dtype("input", x, dtypes, hint if x.dtype in SUM.dtypes else "")


def average(
    x: Tensor,
    window: Window,
    options: Counting = None,
    count_include_pad: object = True,
    divisor_override: object = None,
) -> Tensor:
    check_averaged(x, SUMMABLE)
    is_masked = options is not None and options["mask"] is not None
    padded = as_flag("count_include_pad", count_include_pad) and not is_masked
    if divisor_override is None:
        return pool(Sum(window, "padded" if padded else "real"), x, options)
    divisor = as_int("divisor_override", divisor_override)
    if divisor == 0 or abs(divisor) >= 2**63:
        raise bad_value("divisor_override", divisor_override, "must be an int64 other than 0")
    return pool(Sum(window, divisor), x, options)


def as_power(name: str, p: Any) -> float:
    if isinstance(p, bool):
        raise bad_type(name, p, "expected a real number")
    power = as_real(name, p)
    if power == 0 or power != power:
        raise bad_value(name, p, "must be a number other than 0")
    if abs(power) != math.inf and abs(power) > torch.finfo(torch.float32).max:
        raise bad_value(name, p, "must be infinite or fit a float32")
    return float(power)


def as_finite_power(name: str, p: Any) -> float:
    power = as_power(name, p)
    if abs(power) == math.inf:
        raise bad_value(name, p, "must be finite")
    return power


def as_exponent(name: str, p: Tensor) -> Tensor:
    check_dtype(name, p, (*FLOATS, torch.int64, torch.int32))
    return sharded.whole(p if p.is_floating_point() else p.float())


def _must_stay_tensor(p: Tensor) -> bool:
    """Whether reading `p` as a number would lose a derivative or break a graph."""
    return p.requires_grad or torch.compiler.is_compiling() or is_tracing() or differentiated(p)


def norm(
    x: Tensor, window: Window, name: str, p: Any, options: Counting, absolute: object = True
) -> Tensor:
    """The Lp norm of each window. `name` is the caller's name for the power `p`."""
    check_dtype("input", x, FLOATS)
    is_absolute = as_flag("absolute", absolute)
    divisor: Divisor = "overhang" if window.sizing == "ceil" and not is_absolute else 1
    least = 1 if options is None else _empty.as_min_count(options["min_count"])
    if isinstance(p, Tensor) and _must_stay_tensor(p) and math.prod(list(shape_of(name, p))) == 1:
        exponent = as_exponent(name, p).reshape(())
        return pool(
            Norm(window, TENSOR_P, is_absolute, divisor, min_count=least), x, options, exponent
        )
    power = as_power(name, p)
    if abs(power) == math.inf:
        return order_statistic(x, window, ABS_MAX if power > 0 else ABS_MIN, options)
    return pool(Norm(window, power, is_absolute, divisor, min_count=least), x, options, None)
