"""Checks a reducer's own arguments in a script's call, and computes the results."""

import math
from typing import Any

import torch
from torch import Tensor

from poolgpu._checks import limits, operands
from poolgpu._checks.values import (
    as_choice,
    as_finite,
    as_int,
    as_real,
    entries,
    is_given,
    is_sequence,
    per_axis,
    refuse,
    strides_or_kernel,
)
from poolgpu._export import empties, norms, order, rules, sorting, sums, unpooling
from poolgpu._export.torchscript.arguments import as_value
from poolgpu._export.torchscript.windows import Placed, enforce, given_or
from poolgpu._export.windows import along, number
from poolgpu._ops import reducer


def average(at: Placed, count_include_pad: bool, divisor_override: Any) -> Tensor:
    if not is_given(divisor_override):
        return sums.average(at.x, at.w, at.mask, count_include_pad and at.mask is None)
    divisor = as_int("divisor_override", divisor_override)
    if divisor == 0:
        refuse("divisor_override", divisor, "must not be 0")
    return sums.total(at.x, at.w, at.mask, divisor)


def check_mean(mean: Tensor, in_floats: Tensor) -> None:
    """Refuses torch's `mean` of int64 if a sum wrapped around, which moves it by over 2**33."""
    if bool(((mean - in_floats).abs() > 2.0**30).any()):
        raise RuntimeError("input: a sum overflows int64 in this module. Script the function")


def quantile(at: Placed, q: Any, interpolation: str) -> Tensor:
    share = as_finite("q", q)
    if not (share >= 0 and share <= 1):
        refuse("q", q, "must be one number from 0 to 1")
    as_choice("interpolation", interpolation, ["linear", "lower", "higher", "midpoint", "nearest"])
    if interpolation in ["linear", "midpoint"]:
        operands.check_dtype("input", at.x, reducer.FLOATS)
    return sorting.quantile(at.x, at.w, at.mask, share, interpolation)


def _power(p: Any) -> float:
    power = as_real("p", p)
    is_held = abs(power) <= 3.4028234663852886e38 or math.isinf(power)
    if isinstance(p, bool) or power == 0 or not is_held:
        refuse("p", p, "must be a number other than 0, which is infinite or fits a float32")
    return power


def _exponent(p: Any, x: Tensor) -> Tensor:
    if isinstance(p, Tensor):
        operands.shape_of("p", p)
        if p.dtype != torch.int32:
            operands.check_dtype("p", p, reducer.SUMMABLE)
        enforce(*rules.of_power(p, x))
        return p
    power = _power(p)
    rules.check_power(power, x)
    return number(power, sums.widened(x))


def lp(at: Placed, p: Any, absolute: bool, min_count: Any) -> Tensor:
    exponent, least = _exponent(p, at.x).reshape(()), as_int("min_count", min_count)
    # As in an eager call, a tensor is read unless it is being learned.
    if not (exponent.requires_grad or exponent.is_meta) and math.isinf(_power(p)):
        return order.absolute_extreme(at.x, at.w, at.mask, _power(p) < 0)
    divisor = "overhang" if at.w.kind == "ceil" and not absolute else ""
    return norms.norm(at.x, at.w, at.mask, exponent, absolute, divisor, None, least)


def gem(at: Placed, p: Any, eps: Any) -> Tensor:
    exponent, planes = _exponent(p, at.x), at.order[: -len(at.w.axes)]
    floor = as_real("eps", eps)
    if not (floor >= 0 and math.isfinite(floor)):
        refuse("eps", eps, "must be finite and at least 0")
    if not isinstance(p, Tensor):
        as_finite("p", p)
    count = exponent.numel()
    if count == 1:
        exponent = exponent.reshape(())
    else:  # The channels are axis 1, or else the last axis that is kept.
        axis = planes.index(1) if 1 in planes else len(planes) - 1
        if axis < 0 or count != at.x.size(axis) or count not in exponent.shape:
            refuse("p", p, "must hold one value, or one for each channel")
        exponent = along(exponent.flatten(), len(planes) - 1 - axis)
    return norms.norm(at.x, at.w, at.mask, exponent, False, "real", floor, 1)


def unpool(
    x: Tensor,
    indices: Tensor,
    rank: int,
    kernel: Any,
    stride: Any,
    padding: Any,
    output_size: Any,
    is_furnaces: bool,
) -> Tensor:
    shape = list(operands.batch_shape(x, rank))
    is_index = indices.dtype == torch.int64 or (is_furnaces and indices.dtype == torch.int32)
    if not is_index or indices.shape != x.shape:
        refuse("indices", indices, "must have the input's shape, and the dtype that pooling gave")
    kernels = per_axis("kernel_size", kernel, rank, 1)
    strides = strides_or_kernel("stride", stride, kernels)
    pads = per_axis("padding", given_or(padding, 0) if is_furnaces else padding, rank, 0)
    given = entries(output_size)
    has_length = is_sequence(output_size) and len(given) in [rank, x.dim(), rank + 2]
    if is_given(output_size) and not has_length:
        refuse("output_size", output_size, f"expected the full shape or its last {rank} sizes")
    for i in range(-rank, 0):
        usual = limits.product([shape[i] - 1, strides[i]]) + kernels[i] - pads[i] - pads[i]
        shape[i] = as_int("output_size", given[i]) if has_length else usual
        if abs(shape[i] - usual) >= strides[i] or shape[i] < 1:
            refuse("output_size", output_size, f"no axis of {shape[i]} cells pools to the input's")
    limits.check_output("output_size", output_size, shape[:-rank], shape[-rank:])
    if is_furnaces and len(given) > rank:  # noqa: SIM102
        if [as_int("outputSize", size) for size in given[:-rank]] != shape[:-rank]:
            refuse("outputSize", output_size, "must start with the input's batch and channels")
    cells = limits.product(shape[-rank:])
    enforce(*rules.of_indices(indices, cells))
    return unpooling.unpool(x.flatten(-rank), indices.flatten(-rank), cells).reshape(shape)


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
    y, least = found[0], as_int("min_count", min_count)
    if least < 1:
        refuse("min_count", min_count, "must be at least 1")
    if least > 1 or is_given(fill_value):
        if is_given(fill_value):
            value = as_value("fill_value", fill_value, y)
        elif math.isinf(empty):
            value = order.empty_extreme(y, empty > 0)
        else:
            value = number(empty if y.is_floating_point() else 0.0, y)
        is_full = empties.enough(at.x, at.w, at.mask, least)
        found = [torch.where(is_full, indices, -1) for indices in found[1:]]
        found.insert(0, empties.filled(y, is_full, value))
    return [_in_inputs_order(each, at, keepdim) for each in found]
