"""Checks a reducer's own arguments in a script's call, and computes the results."""

import math
from typing import Any

import torch
from torch import Tensor

from poolgpu._checks import limits, operands, reducers, windows
from poolgpu._checks.values import GivenSizes, as_int, entries, is_given, refuse
from poolgpu._export import empties, norms, order, rules, sums, unpooling
from poolgpu._export.torchscript.arguments import as_value, opaque
from poolgpu._export.torchscript.windows import Placed, enforce
from poolgpu._export.windows import number, padded
from poolgpu._ops import reducer, weights


def average(at: Placed, count_include_pad: bool, divisor_override: Any) -> Tensor:
    if not is_given(divisor_override):
        return sums.average(at.x, at.w, at.mask, count_include_pad and at.mask is None)
    return sums.total(at.x, at.w, at.mask, reducers.as_divisor(divisor_override))


def check_mean(mean: Tensor, in_floats: Tensor) -> None:
    """Refuses torch's `mean` of int64 if a sum wrapped around, which moves it by over 2**33."""
    if bool(((mean - in_floats).abs() > 2.0**30).any()):
        raise RuntimeError("input: a sum overflows int64 in this module. Script the function")


def _exponent(p: Any, x: Tensor) -> Tensor:
    if isinstance(p, Tensor):
        operands.shape_of("p", p)
        if p.dtype != torch.int32:
            operands.check_dtype("p", p, reducer.SUMMABLE)
        enforce(*rules.of_power(p, x))
        return p
    power = reducers.as_power("p", p)
    rules.check_power(power, x)
    return number(power, sums.widened(x))


def lp(at: Placed, p: Any, absolute: bool, min_count: Any) -> Tensor:
    exponent, least = _exponent(p, at.x).reshape(()), as_int("min_count", min_count)
    # As in an eager call, a tensor is read unless it is being learned.
    if not (exponent.requires_grad or exponent.is_meta) and math.isinf(reducers.as_power("p", p)):
        return order.absolute_extreme(at.x, at.w, at.mask, reducers.as_power("p", p) < 0)
    divisor = "overhang" if at.w.kind == "ceil" and not absolute else ""
    return norms.norm(at.x, at.w, at.mask, exponent, absolute, divisor, None, least)


def gem(at: Placed, p: Any, eps: Any) -> Tensor:
    exponent, floor = _exponent(p, at.x), reducers.as_eps(eps)
    if not isinstance(p, Tensor):
        reducers.as_finite_power("p", p)
    shape = reducers.exponent_shape(exponent, at.x, at.order[: -len(at.w.axes)])
    return norms.norm(at.x, at.w, at.mask, exponent.reshape(shape), False, "real", floor, 1)


def unpool(
    x: Tensor, indices: Tensor, rank: int, given: GivenSizes, output_size: Any, is_furnace: bool
) -> Tensor:
    planes = list(operands.batch_shape(x, rank)[:-rank])
    is_index = indices.dtype == torch.int64 or (is_furnace and indices.dtype == torch.int32)
    if not is_index or indices.shape != x.shape:
        refuse("indices", indices, "must have the input's shape, and the dtype that pooling gave")
    outs = windows.unpooled_sizes(x.shape, rank, given, "output_size", opaque(output_size))[0]
    leading = [as_int("output_size", size) for size in entries(output_size)[:-rank]]
    if is_furnace and len(leading) > 0 and leading != planes:
        refuse("outputSize", output_size, "must start with the input's batch and channels")
    cells = limits.product(outs)
    enforce(*rules.of_indices(indices, cells))
    return unpooling.unpool(x.flatten(-rank), indices.flatten(-rank), cells).reshape(planes + outs)


def _in_inputs_order(y: Tensor, at: Placed, keepdim: bool) -> Tensor:
    if not keepdim:
        for _ in at.w.axes:
            y = y.squeeze(-1)
    elif at.order != list(range(y.dim())):
        y = y.permute([at.order.index(each) for each in range(y.dim())]).contiguous()
    return y


def finished(
    found: list[Tensor], at: Placed, min_count: Any, fill_value: Any, empty: float, keepdim: bool
) -> list[Tensor]:
    """The values and any indices, with empty windows filled in and the axes in the input's order.

    An empty window gives `empty` by default. Integers have their extremes for infinities, and 0.
    """
    y, least = found[0], reducers.as_min_count(min_count)
    if least > 1 or is_given(fill_value):
        if is_given(fill_value):
            value = as_value("fill_value", fill_value, y)
        elif math.isinf(empty):
            value = order.empty_extreme(y, empty > 0)
        else:
            value = number(empty if y.is_floating_point() else 0.0, y)
        is_full = empties.has_min_count(at.x, at.w, at.mask, least)
        found = [torch.where(is_full, indices, -1) for indices in found[1:]]
        found.insert(0, empties.filled(y, is_full, value))
    return [_in_inputs_order(each, at, keepdim) for each in found]


def _total(terms: Tensor, padding: float, at: Any) -> Tensor:
    assert isinstance(at, Placed)
    w, rank, zero = at.w, len(at.w.axes), number(0, terms)
    cells = terms.expand(list(terms.shape[:-rank]) + list(at.x.shape[-rank:]))
    # A script holds a copy of this for each use, and `sums.total` is five times as long.
    return sums.totals(padded(cells, w, zero, None if w.value is None else zero + padding), w)


_weighted = weights.weighing(_total)


def weighted(
    x: Tensor,
    weight: Tensor,
    at: Placed,
    divisor: Any,
    min_count: Any,
    fill_value: Any,
    keepdim: bool,
) -> list[Tensor]:
    """The `finished` sums of the caller's input `x` with weights, over `divisor` if it is given."""
    operands.check_weight(weight, x)
    cells = sums.widened(at.x.to(torch.promote_types(x.dtype, weight.dtype)))
    shape, mask, value = [1] * (x.dim() - weight.dim()) + list(weight.shape), at.mask, at.w.value
    weight, zero = weight.to(cells.dtype).reshape(shape).permute(at.order), number(0, cells)
    if mask is not None:
        cells, weight = torch.where(mask, cells, zero), torch.where(mask, weight, zero)
    least, is_counted = reducers.as_min_count(min_count), is_given(divisor) and is_given(fill_value)
    is_full: Tensor | None = None
    if least > 1 or is_counted:
        is_full = empties.has_min_count(cells, at.w, weight != 0, least)
    padding, care = 0.0 if value is None else float(value), "never" if x.is_meta else "as needed"
    fixed = reducers.as_divisor(divisor) if is_given(divisor) else 0
    y, is_full = _weighted(cells, weight, padding, fixed, is_full, at, care)
    empty = as_value("fill_value", fill_value, x) if is_given(fill_value) else number(0, x)
    return [_in_inputs_order(torch.where(is_full, y.to(x.dtype), empty), at, keepdim)]
