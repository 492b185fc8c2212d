"""How many terms a sum over windows has, and which dtype can add them in sequence."""

import math

import torch

from poolgpu._ops.geometry.window import Window, ceil_div
from poolgpu._ops.tensors import working_dtype

MOST_TERMS = 256
"""Past this, a sum in sequence loses precision."""


def terms(window: Window, transposed: bool) -> int:
    """The most terms of one window's sum or, if `transposed`, of one cell's."""
    if not transposed:
        return window.cells
    if window.placement == "adaptive":
        return math.prod(ceil_div(axis.out, axis.size) + 1 for axis in window.axes)
    if window.placement == "listed":  # Rounding may bring two starts a cell closer than the rest.
        steps = [(a.size - a.kernel) // max(a.out - 1, 1) - 1 for a in window.axes]
        pairs = zip(window.axes, steps, strict=True)
        return math.prod(min(a.out, ceil_div(a.kernel, max(step, 1))) for a, step in pairs)
    return math.prod(min(axis.kernel, ceil_div(axis.span, axis.stride)) for axis in window.axes)


def adding_dtype(window: Window, dtype: torch.dtype) -> torch.dtype:
    """What backward must add in. A sum of two terms rounds once in any dtype."""
    most = terms(window, transposed=True)
    return dtype if most <= 2 else working_dtype(dtype) if most <= MOST_TERMS else torch.float64
