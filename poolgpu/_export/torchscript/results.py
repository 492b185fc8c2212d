"""Computes a twin's result, in the Python that TorchScript compiles. See `_script.py`."""

import math
from typing import Any

import torch
from torch import Tensor

from poolgpu._export import blur, empties, norms, order, smooth, sorting, sums, unpooling
from poolgpu._export.guards import least_power, outside, power_rule
from poolgpu._export.torchscript.arguments import (
    as_finite,
    as_float,
    as_int,
    as_value,
    check_tensor,
    entries,
    ints,
    is_given,
    is_sequence,
    per_axis,
    steps,
)
from poolgpu._export.torchscript.windows import Placed, check_batch
from poolgpu._export.windows import along, number


def with_int32_indices(pair: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    return pair[0], pair[1].to(torch.int32)


def _floats(at: Placed) -> Tensor:
    if not at.x.is_floating_point():
        raise RuntimeError("input: this pooling takes floats only")
    return at.x


def average(at: Placed, count_include_pad: bool, divisor_override: Any) -> Tensor:
    x, mask = at.x, at.mask
    if not (x.is_floating_point() or x.is_quantized or x.dtype == torch.int64):
        raise RuntimeError("input: averages take floats and int64")
    if not is_given(divisor_override):
        return sums.average(x, at.w, mask, count_include_pad and mask is None)
    divisor = as_int("divisor_override", divisor_override)
    if divisor == 0:
        raise RuntimeError("divisor_override: must not be 0")
    return sums.total(x, at.w, mask, divisor)


def check_mean(mean: Tensor, in_floats: Tensor) -> None:
    """Refuses torch's `mean` of int64 if a sum wrapped around, which moves it by over 2**33."""
    if bool(((mean - in_floats).abs() > 2.0**30).any()):
        raise RuntimeError("input: a sum overflows int64 in this module. Script the function")


def mean(at: Placed) -> Tensor:
    """Unlike a sliding average, an adaptive or global one takes no integers."""
    return sums.average(at.x if at.x.is_quantized else _floats(at), at.w, at.mask, at.mask is None)


def blurred(at: Placed) -> Tensor:
    return blur.blurred(_floats(at), at.w)


def exponential(at: Placed, is_soft: bool) -> Tensor:
    return smooth.exponential(_floats(at), at.w, at.mask, is_soft)


def variance(at: Placed, correction: Any, root: bool) -> Tensor:
    return smooth.variance(_floats(at), at.w, at.mask, as_finite("correction", correction), root)


def quantile(at: Placed, q: Any, interpolation: str) -> Tensor:
    share, blends = as_finite("q", q), interpolation in ["linear", "midpoint"]
    if not (share >= 0 and share <= 1):
        raise RuntimeError("q: must be one number from 0 to 1")
    if not blends and interpolation not in ["lower", "higher", "nearest"]:
        raise RuntimeError(f"interpolation: there is none called '{interpolation}'")
    return sorting.quantile(_floats(at) if blends else at.x, at.w, at.mask, share, interpolation)


def _power(p: Any) -> float:
    power = as_float("p", p)
    is_held = abs(power) <= 3.4028234663852886e38 or math.isinf(power)
    if isinstance(p, bool) or power == 0 or not is_held:
        raise RuntimeError("p: must be a number other than 0, which is infinite or fits a float32")
    return power


def _exponent(p: Any, x: Tensor) -> Tensor:
    if isinstance(p, Tensor):
        check_tensor("p", p, False)
        if not (p.is_floating_point() or p.dtype in [torch.int64, torch.int32]):
            raise RuntimeError("p: a tensor must hold floats, int64 or int32")
        if not (p.is_meta or bool((sums.widened(p).abs() >= least_power(x)).all())):
            raise RuntimeError(power_rule())
        return p
    if abs(_power(p)) < least_power(x):
        raise RuntimeError(power_rule())
    return number(_power(p), sums.widened(x))


def lp(at: Placed, p: Any, absolute: bool, min_count: Any) -> Tensor:
    exponent, least = _exponent(p, _floats(at)).reshape(()), as_int("min_count", min_count)
    # As in an eager call, a tensor is read unless it is being learned.
    if not (exponent.requires_grad or exponent.is_meta) and math.isinf(_power(p)):
        return order.absolute_extreme(at.x, at.w, at.mask, _power(p) < 0)
    divisor = "overhang" if at.w.kind == "ceil" and not absolute else ""
    return norms.norm(at.x, at.w, at.mask, exponent, absolute, divisor, None, least)


def gem(at: Placed, p: Any, eps: Any) -> Tensor:
    exponent, planes = _exponent(p, _floats(at)), at.order[: -len(at.w.axes)]
    floor = as_float("eps", eps)
    if not (floor >= 0 and math.isfinite(floor)):
        raise RuntimeError("eps: must be finite and at least 0")
    if not isinstance(p, Tensor):
        as_finite("p", p)
    count = exponent.numel()
    if count == 1:
        exponent = exponent.reshape(())
    else:  # The channels are axis 1, or else the last axis that is kept.
        axis = planes.index(1) if 1 in planes else len(planes) - 1
        if axis < 0 or count != at.x.size(axis) or count not in exponent.shape:
            raise RuntimeError("p: must hold one value, or one for each channel")
        exponent = along(exponent.flatten(), len(planes) - 1 - axis)
    return norms.norm(at.x, at.w, at.mask, exponent, False, "real", floor, 1)


def _unpooled_shape(
    x: Tensor, rank: int, kernel: Any, stride: Any, padding: Any, output_size: Any
) -> list[int]:
    kernels, strides = steps(kernel, stride, rank)
    pads = per_axis("padding", padding, rank, 0) if is_given(padding) else [0] * rank
    given, shape = entries(output_size), list(x.shape[:-rank])
    has_length = is_sequence(output_size) and len(given) in [rank, x.dim(), rank + 2]
    if is_given(output_size) and not has_length:
        raise RuntimeError(f"output_size: expected the full shape or its last {rank} sizes")
    for i in range(rank):
        usual = (x.size(i - rank) - 1) * strides[i] + kernels[i] - 2 * pads[i]
        out = usual if len(given) == 0 else as_int("output_size", given[i - rank])
        if abs(out - usual) >= strides[i] or out < 1 or out >= 1 << 30:
            raise RuntimeError(f"output_size: no axis of {out} cells pools to the input's")
        shape.append(out)
    return shape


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
    check_batch(x, rank)
    is_index = indices.dtype == torch.int64 or (is_furnaces and indices.dtype == torch.int32)
    if not is_index or indices.shape != x.shape:
        raise RuntimeError("indices: must have the input's shape, and the dtype that pooling gave")
    shape, cells = _unpooled_shape(x, rank, kernel, stride, padding, output_size), 1
    planes = ints("outputSize", output_size)[:-rank] if is_furnaces else shape[:0]
    if len(planes) > 0 and planes != shape[:-rank]:
        raise RuntimeError("outputSize: must start with the input's batch and channels")
    for out in shape[-rank:]:
        cells *= out
    if not indices.is_meta and bool(outside(indices.long(), cells).any()):
        raise RuntimeError("indices: each must be at least 0 and less than a plane's output cells")
    return unpooling.unpool(x.flatten(-rank), indices.flatten(-rank), cells).reshape(shape)


def _own_value(y: Tensor, empty: str) -> Tensor:
    """What an empty window gives. Integers have their extremes for infinities, and 0 for NaN."""
    if empty in ["-inf", "inf"]:
        return order.empty_extreme(y, empty == "inf")
    return number(math.nan if empty == "nan" and y.is_floating_point() else 0.0, y)


def _is_full(at: Placed, min_count: Any, fill_value: Any) -> Tensor | None:
    """Which windows keep their results, unless all do."""
    least = as_int("min_count", min_count)
    if least < 1:
        raise RuntimeError("min_count: must be at least 1")
    if least == 1 and not is_given(fill_value):
        return None
    return empties.enough(at.x, at.w, at.mask, least)


def _filled(y: Tensor, is_full: Tensor | None, fill_value: Any, empty: str) -> Tensor:
    if is_full is None:
        return y
    value = as_value("fill_value", fill_value, y) if is_given(fill_value) else _own_value(y, empty)
    return empties.filled(y, is_full, value)


def _restored(y: Tensor, at: Placed, keepdim: bool) -> Tensor:
    if not keepdim:
        for _ in at.w.axes:
            y = y.squeeze(-1)
    elif at.order != list(range(y.dim())):
        y = y.permute([at.order.index(each) for each in range(y.dim())]).contiguous()
    return y


def finished(
    y: Tensor, at: Placed, min_count: Any, fill_value: Any, empty: str, keepdim: bool
) -> Tensor:
    """A reducer's result with its empty windows filled in, and its axes in the input's order."""
    y = _filled(y, _is_full(at, min_count, fill_value), fill_value, empty)
    return _restored(y, at, keepdim)


def finished_with_indices(
    pair: tuple[Tensor, Tensor],
    at: Placed,
    min_count: Any,
    fill_value: Any,
    empty: str,
    keepdim: bool,
) -> tuple[Tensor, Tensor]:
    is_full = _is_full(at, min_count, fill_value)
    y, indices = _filled(pair[0], is_full, fill_value, empty), _filled(pair[1], is_full, -1, empty)
    return _restored(y, at, keepdim), _restored(indices, at, keepdim)
