"""Computes a twin's result, in the Python that TorchScript compiles. See `_script.py`."""

import math
from typing import Any

import torch
from torch import Tensor

from poolgpu._core.window import Axis
from poolgpu._torch.export import norms, order, sums, unpooling
from poolgpu._torch.export.windows import Windows, along, number
from poolgpu.functional._scripted_arguments import as_float, ints, is_given, kept, per_axis, steps


def with_int32_indices(pair: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    return pair[0], pair[1].to(torch.int32)


def average(
    x: Tensor, w: Windows, mask: Tensor | None, count_include_pad: bool, divisor: int | None
) -> Tensor:
    if not (x.is_floating_point() or x.is_quantized or x.dtype == torch.int64):
        raise RuntimeError("input: sums and averages take floats and int64")
    if divisor is None:
        return sums.average(x, w, mask, count_include_pad and mask is None)
    if divisor == 0:
        raise RuntimeError("divisor_override: must not be 0")
    return sums.total(x, w, mask, divisor)


def _exponent(p: Any, x: Tensor) -> Tensor:
    if not x.is_floating_point():
        raise RuntimeError("input: norms take floats only")
    if isinstance(p, Tensor):
        return p
    power = as_float("p", p)
    if power == 0 or power != power:
        raise RuntimeError("p: must be a number other than 0")
    return number(power, sums.widened(x))


def lp(x: Tensor, w: Windows, mask: Tensor | None, p: Any, absolute: bool) -> Tensor:
    exponent = _exponent(p, x).reshape(())
    if isinstance(p, float) and math.isinf(p):
        return order.absolute_extreme(x, w, mask, p < 0)
    divisor = "overhang" if w.kind == "ceil" and not absolute else ""
    return norms.norm(x, w, mask, exponent, absolute, divisor, None)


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


def _split(x: Tensor, dim: Any) -> tuple[list[int], list[int]]:
    """The axes that global pooling keeps, and those that it pools."""
    given = ints("dim", dim) if is_given(dim) else list(range(2, x.dim()))
    planes: list[int] = []
    pooled: list[int] = []
    for each in range(x.dim()):
        (pooled if each in given or each - x.dim() in given else planes).append(each)
    if len(pooled) == 0 or len(pooled) != len(given):
        raise RuntimeError("dim: expected one or more axes of the input, each once")
    return planes, pooled


def _one_window(x: Tensor, pooled: list[int]) -> Windows:
    axes = [Axis(x.size(each), 1, x.size(each), 1, 1, 0, 0) for each in pooled]
    return Windows(axes, "global", "", None, None)


def _restored(y: Tensor, pooled: list[int], keepdim: bool) -> Tensor:
    for _ in pooled:
        y = y.squeeze(-1)
    if keepdim:
        for each in pooled:
            y = y.unsqueeze(each)
    return y


def whole(x: Tensor, dim: Any, keepdim: bool, mask: Tensor | None, reducer: str, p: Any) -> Tensor:
    planes, pooled = _split(x, dim)
    view, w = x.permute(planes + pooled), _one_window(x, pooled)
    cells = kept(None if mask is None else mask.expand_as(x).permute(planes + pooled))
    if reducer == "avg":
        y = average(view, w, cells, True, None)
    elif reducer == "max":
        y = order.extreme(view, w, cells, False)
    else:
        y = lp(view, w, cells, p, True)
    return _restored(y, pooled, keepdim)


def gem(x: Tensor, p: Any, eps: Any, dim: Any, keepdim: bool) -> Tensor:
    planes, pooled = _split(x, dim)
    exponent = _exponent(p, x).flatten()
    if exponent.numel() == 1:
        exponent = exponent.reshape(())
    elif 1 in planes:  # The channels are axis 1, or else the last axis that is kept.
        exponent = along(exponent, len(planes) - 1 - planes.index(1))
    view, w = x.permute(planes + pooled), _one_window(x, pooled)
    y = norms.norm(view, w, None, exponent, False, "padded", as_float("eps", eps))
    return _restored(y, pooled, keepdim)
