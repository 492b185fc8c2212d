"""Which axes of the input a call pools."""

from typing import Any

from torch import Tensor

from poolgpu._checks.limits import check_axis_count
from poolgpu._checks.operands import last_dims, shape_of, spatial_dims
from poolgpu._checks.values import as_int, entries, is_given, is_sequence, refuse, shown


def named_dims(x: Tensor, dim: Any) -> list[int]:
    """The axes that `dim` names, counted from 0, in its order."""
    shape = shape_of("input", x)
    ndim, given = len(shape), [int(as_int("dim", each, dim)) for each in entries(dim)]
    if len(given) == 0 or min(given) < -ndim or max(given) >= ndim:
        rule = f"expected one or more axes of the input {shown(shape)}, from {-ndim} to {ndim - 1}"
        refuse("dim", dim, rule)
    check_axis_count("dim", dim, len(given))
    dims = [each % ndim for each in given]
    for i, each in enumerate(dims):
        if each in dims[:i]:
            refuse("dim", dim, "names an axis twice")
    return dims


def global_dims(x: Tensor, dim: Any) -> list[int]:
    """The axes of `dim`, or without it every axis after the first two."""
    return named_dims(x, dim) if is_given(dim) else spatial_dims("input", x)


def sliding_dims(x: Tensor, dim: Any, name: str, kernel: Any) -> list[int]:
    """The axes of `dim`. Without it, a `kernel` of n values pools the last n axes."""
    if is_given(dim):
        return named_dims(x, dim)
    shape = shape_of("input", x)
    ndim, rank = len(shape), max(len(shape) - 2, 1)
    if is_sequence(kernel):
        rank = len(entries(kernel))
        if rank < 1 or rank > ndim:
            rule = f"expected from 1 to {ndim} values for an input of shape {shown(shape)}"
            refuse(name, kernel, rule)
    elif ndim in [0, 2]:
        rule = "needs at least 3 dimensions (batch, channels and pooled axes), or just 1"
        hint = ". Give dim=(0, 1) or a kernel of two values for an image, or dim=1 for its rows"
        refuse("input", x, rule + hint if ndim > 0 else rule)
    check_axis_count(name, kernel, rank)
    return last_dims(x, rank)
