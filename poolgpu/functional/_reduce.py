"""Check a reducer's own arguments, and run it over windows that are already placed."""

import math
from typing import Any, NamedTuple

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


class Placed(NamedTuple):
    """Windows over one input, with what an exported model needs to place them over another."""

    window: Window
    sizing: _dispatch.Sizing = "floor"
    starts: Tensor | None = None
    samples: Tensor | None = None


def select(
    x: Tensor,
    placed: Placed,
    pick: Pick,
    mask: Tensor | None = None,
    return_indices: object = False,
    numbering: Numbering = TORCH_INDICES,
) -> Pooled:
    check_dtype("input", x, ORDERED)
    check_mask(mask, x)
    values, indices = _dispatch.select(
        x,
        placed.window,
        pick,
        mask=mask,
        starts=placed.starts,
        numbering=numbering if return_indices else None,
        sizing=placed.sizing,
        samples=placed.samples,
    )
    return (values, indices) if return_indices else values


def total(x: Tensor, placed: Placed, mask: Tensor | None, divisor: Divisor = 1) -> Tensor:
    check_dtype("input", x, SUMMABLE)
    check_mask(mask, x)
    return _dispatch.total(x, placed.window, divisor, mask=mask, sizing=placed.sizing)


def average(
    x: Tensor,
    placed: Placed,
    mask: Tensor | None = None,
    count_include_pad: object = True,
    divisor_override: object = None,
) -> Tensor:
    padded = as_flag("count_include_pad", count_include_pad) and mask is None
    if divisor_override is None:
        return total(x, placed, mask, "padded" if padded else "real")
    divisor = as_int("divisor_override", divisor_override)
    if divisor == 0 or abs(divisor) >= 2**63:
        raise bad_value("divisor_override", divisor_override, "must be an int64 other than 0")
    return total(x, placed, mask, divisor)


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


def as_exponent(name: str, p: Tensor, x: Tensor) -> Tensor:
    """A tensor `p` as floats beside `x`, or on the host where `x` stands for a device buffer."""
    check_dtype(name, p, (*FLOATS, torch.int64, torch.int32))
    floats = p if p.is_floating_point() else p.float()
    return floats if x.is_meta else floats.to(x.device)


def _must_stay_tensor(p: Tensor) -> bool:
    """Whether reading `p` as a number would lose a derivative or break a graph."""
    return p.requires_grad or torch.compiler.is_compiling() or _dispatch.differentiated(p)


def norm(
    x: Tensor,
    placed: Placed,
    name: str,
    p: Any,
    mask: Tensor | None,
    absolute: object = True,
) -> Tensor:
    """The Lp norm, whose power the caller knows as `name`."""
    check_dtype("input", x, FLOATS)
    check_mask(mask, x)
    is_absolute = as_flag("absolute", absolute)
    window, sizing = placed.window, placed.sizing
    divisor: Divisor = "overhang" if sizing == "ceil" and not is_absolute else 1
    if isinstance(p, Tensor) and p.numel() == 1 and _must_stay_tensor(p):
        exponent = as_exponent(name, p, x).reshape(())
        learned = Norm(TENSOR_P, is_absolute, divisor)
        return _dispatch.norm(x, window, learned, mask=mask, exponent=exponent, sizing=sizing)
    power = as_power(name, p)
    if abs(power) == math.inf:
        return select(x, placed, "absmax" if power > 0 else "absmin", mask)
    return _dispatch.norm(x, window, Norm(power, is_absolute, divisor), mask=mask, sizing=sizing)
