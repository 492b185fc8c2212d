"""Check a reducer's own arguments, and run it over windows that are already placed."""

import math
from typing import Any

import torch
from torch import Tensor

from poolgpu import _dispatch
from poolgpu._reducers import Divisor, Norm, Numbering, Pick
from poolgpu._window import Window
from poolgpu.functional._arguments import as_flag, as_int, as_real, bad_type, bad_value
from poolgpu.functional._operands import FLOATS, ORDERED, SUMMABLE, check_dtype, check_mask

TORCH_INDICES = Numbering()
FURNACE_INDICES = Numbering(bits=32)
# Stands in `Norm.p` where a tensor gives the exponent.
TENSOR_P = 3.0

Pooled = Any
"""A tensor, or `(values, indices)` when indices are asked for."""


def select(
    x: Tensor,
    window: Window,
    pick: Pick,
    mask: Tensor | None = None,
    return_indices: object = False,
    numbering: Numbering = TORCH_INDICES,
    starts: Tensor | None = None,
) -> Pooled:
    check_dtype("input", x, ORDERED)
    check_mask(mask, x)
    values, indices = _dispatch.select(
        x, window, pick, mask=mask, starts=starts, numbering=numbering if return_indices else None
    )
    return (values, indices) if return_indices else values


def total(x: Tensor, window: Window, mask: Tensor | None, divisor: Divisor = 1) -> Tensor:
    check_dtype("input", x, SUMMABLE)
    check_mask(mask, x)
    return _dispatch.total(x, window, divisor, mask=mask)


def average(
    x: Tensor,
    window: Window,
    mask: Tensor | None = None,
    count_include_pad: object = True,
    divisor_override: object = None,
) -> Tensor:
    padded = as_flag("count_include_pad", count_include_pad) and mask is None
    if divisor_override is None:
        return total(x, window, mask, "padded" if padded else "real")
    divisor = as_int("divisor_override", divisor_override)
    if divisor == 0 or abs(divisor) >= 2**63:
        raise bad_value("divisor_override", divisor_override, "must be an int64 other than 0")
    return total(x, window, mask, divisor)


def as_power(name: str, p: Any) -> float:
    if isinstance(p, bool):
        raise bad_type(name, p, "expected a real number")
    power = as_real(name, p)
    if power == 0 or power != power:
        raise bad_value(name, p, "must be a number other than 0")
    if abs(power) != math.inf and abs(power) > torch.finfo(torch.float32).max:
        raise bad_value(name, p, "must be infinite or fit a float32")
    return float(power)


def as_exponent(name: str, p: Tensor, x: Tensor) -> Tensor:
    """A tensor `p` as floats beside `x`, or on the host where `x` stands for a device buffer."""
    check_dtype(name, p, (*FLOATS, torch.int64, torch.int32))
    floats = p if p.is_floating_point() else p.float()
    return floats if x.is_meta else floats.to(x.device)


def norm(
    x: Tensor,
    window: Window,
    name: str,
    p: Any,
    mask: Tensor | None,
    absolute: object = True,
    ceil_mode: object = False,
) -> Tensor:
    """The Lp norm, whose power the caller knows as `name`."""
    check_dtype("input", x, FLOATS)
    check_mask(mask, x)
    is_absolute = as_flag("absolute", absolute)
    divisor: Divisor = "overhang" if ceil_mode and not is_absolute else 1
    if isinstance(p, Tensor) and p.requires_grad and p.numel() == 1:
        exponent = as_exponent(name, p, x).reshape(())
        learned = Norm(TENSOR_P, is_absolute, divisor)
        return _dispatch.norm(x, window, learned, mask=mask, exponent=exponent)
    power = as_power(name, p)
    if abs(power) == math.inf:
        return _dispatch.select(x, window, "absmax" if power > 0 else "absmin", mask=mask)[0]
    return _dispatch.norm(x, window, Norm(power, is_absolute, divisor), mask=mask)
