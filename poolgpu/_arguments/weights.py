"""`weight`: the rule for a weighted sum or average, over windows or segments alike."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolgpu._arguments.min_count import filler, least_cells
from poolgpu._arguments.request import Request, Windowed
from poolgpu._checks.operands import check_weight
from poolgpu._checks.values import as_value
from poolgpu._dispatch import autocast, sharded
from poolgpu._dispatch.call import call
from poolgpu._export import guards, rules
from poolgpu._export.weights import weighing
from poolgpu._ops.empties import FillEmpty
from poolgpu._ops.geometry.window import cell_by_cell
from poolgpu._ops.sums import Sum
from poolgpu._ops.tensors import working_dtype
from poolgpu._platform.devices import has_float64
from poolgpu._platform.recorders import exporting, is_fixed, live
from poolgpu._platform.torch_private import is_tracing, needs_dispatcher

Total = Callable[[Tensor, float], Tensor]
"""The plain sum of each window, from terms and what constant padding holds. The terms have the
input's rank and broadcast to it, so it must expand their pooled axes."""


def _total(terms: Tensor, padding: float, total: Any) -> Tensor:
    fits = abs(padding) <= torch.finfo(terms.dtype).max
    return total(terms, padding if fits else padding * math.inf)


_weighted = weighing(_total)


def as_weight(weight: Tensor, x: Tensor, mask: Tensor | None = None) -> Tensor:
    """The checked `weight` at the rank of `x`, with 0 where a checked `mask` drops a cell."""
    check_weight(weight, x)
    x, weight, mask = sharded.alike(x, weight, mask)
    if x.is_meta:  # `explain` has replaced the input alone.
        weight, mask = weight.to("meta"), None if mask is None else mask.to("meta")
    weight = weight[(None,) * (x.dim() - weight.dim())]
    if is_tracing():  # It checks no sizes, and a product would widen the input.
        weight = guards.enforced(weight, rules.of_broadcast("weight", weight, x))
    return weight if mask is None else torch.where(mask.bool(), weight, torch.zeros_like(weight))


def weighted(
    x: Tensor, weight: Tensor, total: Total, divisor: int | None, padding: float = 0
) -> tuple[Tensor, Tensor]:
    """`sum(weight * x)` over a `divisor`, or over `sum(weight)` if that is None.

    `weight` is from `as_weight`. It gives the values, in any layout, and a mask that broadcasts to
    them. That is false where the weights add up to 0, and there the caller must fill the values in.
    """
    x, weight = sharded.alike(x, weight)
    dtype, care = _arithmetic(x, weight)
    y, is_full = _weighted(x.to(dtype), weight.to(dtype), padding, divisor or 0, total, care)
    return y.to(x.dtype), is_full


def _arithmetic(x: Tensor, weight: Tensor) -> tuple[torch.dtype, str]:
    """The dtype to compute in, and the `care` that it needs.

    Scaling takes ten sums unless the host can see which are needed. So where it cannot, or would
    have to wait, a dtype that holds every product is quicker.
    """
    given = torch.promote_types(x.dtype, weight.dtype)
    if given == torch.float16 or x.is_meta:
        return working_dtype(given), "never"
    is_hidden = is_dynamo_compiling() or exporting() or any(map(needs_dispatcher, (x, weight)))
    if x.is_cpu and not is_hidden:
        return working_dtype(given), "as needed"
    if given != torch.float64 and has_float64(x.device):
        return torch.float64, "never"
    return working_dtype(given), "always"


def weighted_windows(op: Sum, at: Windowed, mask: Tensor | None, weight: Tensor) -> Request:
    """The sums or averages of `op`, with weights. They are computed here, all but the last step."""
    x, window, weight = at.x, op.window, as_weight(weight, at.x, mask)
    rank, divisor = len(window.axes), None if isinstance(op.divisor, str) else op.divisor

    def total(terms: Tensor, padding: float) -> Tensor:
        is_constant = window.padding_mode == "constant"
        own = window._replace(padding_value=padding) if is_constant else window
        cells = terms.expand(*terms.shape[:-rank], *map(live, window.sizes))
        return call(Sum(own), cells, mask if exporting() else None)  # An export guards the mask.

    padding = _as_held(window.padding_value, x.dtype)
    if x.dtype.itemsize == 2 and autocast.is_enabled(x):
        x = x.to(call(op, x[None][:0], None).dtype)  # What autocast makes of the plain op.
    y, is_full = weighted(x, weight, total, divisor, padding)

    given = at.options["fill_value"]
    value = 0 if given is None else as_value("fill_value", given, at.x.dtype)
    request = Request(
        FillEmpty(cell_by_cell(window.outs, window.channels_last), value), (y, is_full)
    )
    least = least_cells(at)
    if is_fixed(least) and least == 1 and (divisor is None or given is None):
        return request
    return request.then(filler(op, at, weight != 0))


def _as_held(value: float, dtype: torch.dtype) -> float:
    """`value` rounded to a half type, in a way that the compiler can follow."""
    if dtype.itemsize > 2 or value == 0 or not math.isfinite(value):
        return value
    info = torch.finfo(dtype)
    unit = max(2.0 ** (math.frexp(value)[1] - 1), info.tiny) * info.eps
    return round(value / unit) * unit
