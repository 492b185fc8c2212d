"""Computes a twin's result, in the Python that TorchScript compiles. See `_script.py`."""

import math
from typing import Any

import torch
from torch import Tensor

from poolgpu._torch.export import blur, empties, norms, order, smooth, sorting, sums, unpooling
from poolgpu._torch.export.windows import along, number
from poolgpu.functional._scripted_arguments import (
    as_float,
    as_int,
    as_value,
    ints,
    is_given,
    per_axis,
    steps,
)
from poolgpu.functional._scripted_windows import Placed


def with_int32_indices(pair: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    return pair[0], pair[1].to(torch.int32)


def _floats(at: Placed) -> Tensor:
    if not at.x.is_floating_point():
        raise RuntimeError("input: this pooling takes floats only")
    return at.x


def average(at: Placed, count_include_pad: bool, divisor: int | None) -> Tensor:
    x, mask = at.x, at.mask
    if not (x.is_floating_point() or x.is_quantized or x.dtype == torch.int64):
        raise RuntimeError("input: averages take floats and int64")
    if divisor is None:
        return sums.average(x, at.w, mask, count_include_pad and mask is None)
    if divisor == 0:
        raise RuntimeError("divisor_override: must not be 0")
    return sums.total(x, at.w, mask, divisor)


def blurred(at: Placed) -> Tensor:
    return blur.blurred(_floats(at), at.w)


def exponential(at: Placed, is_soft: bool) -> Tensor:
    return smooth.exponential(_floats(at), at.w, at.mask, is_soft)


def variance(at: Placed, correction: Any, root: bool) -> Tensor:
    return smooth.variance(_floats(at), at.w, at.mask, as_float("correction", correction), root)


def quantile(at: Placed, q: Any, interpolation: str) -> Tensor:
    share, blends = as_float("q", q), interpolation in ["linear", "midpoint"]
    if not (share >= 0 and share <= 1):
        raise RuntimeError("q: must be one number from 0 to 1")
    if not blends and interpolation not in ["lower", "higher", "nearest"]:
        raise RuntimeError(f"interpolation: there is none called '{interpolation}'")
    return sorting.quantile(_floats(at) if blends else at.x, at.w, at.mask, share, interpolation)


def _exponent(p: Any, x: Tensor) -> Tensor:
    if isinstance(p, Tensor):
        return p
    power = as_float("p", p)
    if power == 0 or power != power:
        raise RuntimeError("p: must be a number other than 0")
    return number(power, sums.widened(x))


def lp(at: Placed, p: Any, absolute: bool, min_count: Any) -> Tensor:
    exponent, least = _exponent(p, _floats(at)).reshape(()), as_int("min_count", min_count)
    if isinstance(p, float) and math.isinf(p):
        return order.absolute_extreme(at.x, at.w, at.mask, p < 0)
    divisor = "overhang" if at.w.kind == "ceil" and not absolute else ""
    return norms.norm(at.x, at.w, at.mask, exponent, absolute, divisor, None, least)


def gem(at: Placed, p: Any, eps: Any) -> Tensor:
    exponent, planes = _exponent(p, _floats(at)).flatten(), at.order[: -len(at.w.axes)]
    if exponent.numel() == 1:
        exponent = exponent.reshape(())
    elif 1 in planes:  # The channels are axis 1, or else the last axis that is kept.
        exponent = along(exponent, len(planes) - 1 - planes.index(1))
    return norms.norm(at.x, at.w, at.mask, exponent, False, "real", as_float("eps", eps), 1)


def unpool(
    x: Tensor, indices: Tensor, rank: int, kernel: Any, stride: Any, padding: Any, output_size: Any
) -> Tensor:
    kernels, strides = steps(kernel, stride, rank)
    pads = per_axis("padding", padding, rank, 0) if is_given(padding) else [0] * rank
    given, shape, cells = ints("output_size", output_size), list(x.shape[:-rank]), 1
    for i in range(rank):
        usual = (x.size(i - rank) - 1) * strides[i] + kernels[i] - 2 * pads[i]
        out = usual if len(given) == 0 else given[i - rank]
        if abs(out - usual) >= strides[i]:
            raise RuntimeError(f"output_size: no axis of {out} cells pools to the input's")
        shape.append(out)
        cells *= out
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
