"""`weight`: the rule for a weighted sum or average, over windows or segments alike."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from poolgpu._arguments.min_count import has_enough, least_cells
from poolgpu._arguments.request import Request, Windowed
from poolgpu._checks.operands import check_weight, device_beside
from poolgpu._checks.values import as_value
from poolgpu._dispatch import autocast, sharded
from poolgpu._dispatch.autograd import differentiated
from poolgpu._dispatch.call import call
from poolgpu._export import guards, rules
from poolgpu._ops.empties import FillEmpty
from poolgpu._ops.geometry.window import Window, cell_by_cell
from poolgpu._ops.sums import Sum
from poolgpu._ops.tensors import result_strides, working_dtype
from poolgpu._ops.weights import weighing
from poolgpu._platform.devices import has_float64
from poolgpu._platform.recorders import exporting, is_fixed, is_for_onnx, live
from poolgpu._platform.torch_private import is_tracing, needs_dispatcher

Total = Callable[[Tensor, float], Tensor]
"""The plain sum of each window, from terms and what constant padding holds. The terms have the
input's rank and broadcast to it, so it must expand their pooled axes."""


def _total(terms: Tensor, padding: float, total: Any) -> Tensor:
    fits = abs(padding) <= torch.finfo(terms.dtype).max
    return total(terms, padding if fits else padding * math.inf)


_weighted = weighing(_total)


def widened(weight: Tensor, x: Tensor) -> Tensor:
    """The checked `weight` in the dtype of its sums, so that a broadcast rounds no gradient."""
    check_weight(weight, x)
    return weight.to(working_dtype(torch.promote_types(x.dtype, weight.dtype)))


def as_weight(weight: Tensor, x: Tensor, mask: Tensor | None = None) -> Tensor:
    """The checked `weight` at the rank of `x`, with 0 where a checked `mask` drops a cell."""
    weight = widened(weight, x)[(None,) * (x.dim() - weight.dim())]
    # `explain` replaces only the input with a meta tensor.
    x, weight = sharded.alike(x, weight.to("meta") if x.is_meta else weight)
    if is_tracing():  # It checks no sizes, and a product would widen the input.
        weight = guards.enforced(weight, rules.of_broadcast("weight", weight, x))
    if mask is None:
        return weight
    weight, mask = sharded.alike(weight, mask.to("meta") if x.is_meta else mask)
    return torch.where(mask.bool(), weight, torch.zeros_like(weight))


def weighted(
    x: Tensor,
    weight: Tensor,
    total: Total,
    divisor: int | None,
    padding: float = 0,
    is_full: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`sum(weight * x)` over a `divisor`, or over `sum(weight)` if that is None.

    `weight` is from `as_weight`. It gives the values, in any layout, and a mask that broadcasts to
    them: `is_full`, less the windows whose weights add up to 0. The caller fills in the others.
    """
    x, weight = sharded.alike(x, weight)
    dtype, care = _arithmetic(x, weight)
    cells, weight = x.to(dtype), weight.to(dtype)
    y, is_full = _weighted(cells, weight, padding, divisor or 0, is_full, total, care)
    return y.to(x.dtype), is_full


def _is_readable(x: Tensor) -> bool:
    return x.is_cpu and not (is_dynamo_compiling() or exporting() or needs_dispatcher(x))


def _arithmetic(x: Tensor, weight: Tensor) -> tuple[torch.dtype, str]:
    """The dtype to compute in, and the `care` that it needs.

    Scaling takes twelve sums unless the host can see which are needed. So where it cannot, or would
    have to wait, a dtype that holds every product is quicker.
    """
    given = weight.dtype
    if x.is_meta:
        return given, "never"
    if _is_readable(x) and _is_readable(weight):
        return given, "as needed"
    # A program may go on to ONNX, whose runtime has no average of float64.
    if given != torch.float64 and has_float64(x.device) and (is_for_onnx() or not exporting()):
        return torch.float64, "never"
    return given, "always"


def masked_for_backward(x: Tensor, weight: Tensor, mask: Tensor | None, cells: Window) -> Tensor:
    """Gives the gradient the layout of `cells`, and 0 at a masked cell even from one of NaN."""
    is_recorded = is_dynamo_compiling() or exporting()
    if mask is None if exporting() else not x.requires_grad:
        return x
    # A weight of 0 needs its cell if it has a derivative itself.
    kept = mask if is_recorded or differentiated(weight) else weight != 0
    kept = torch.ones((), dtype=torch.bool, device=device_beside(x)) if kept is None else kept
    return call(FillEmpty(cells, 0), x, kept)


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
    x = masked_for_backward(x, weight, mask, cell_by_cell(window.sizes, window.channels_last))
    given, least, is_full = at.options["fill_value"], least_cells(at), None
    if not is_fixed(least) or least > 1 or (divisor is not None and given is not None):
        is_full = has_enough(window, weight != 0, least)
    y, is_full = weighted(x, weight, total, divisor, padding, is_full)
    value = 0 if given is None else as_value("fill_value", given, x.dtype)
    fill = FillEmpty(cell_by_cell(window.outs, window.channels_last), value)
    is_done = (
        _is_readable(y)
        and is_full.numel() == 1
        and list(y.stride()) == result_strides(y.shape, rank, window.channels_last)
        and bool(is_full)
    )
    return Request(fill, (y, is_full), is_done=is_done)


def _as_held(value: float, dtype: torch.dtype) -> float:
    """`value` rounded to a half type, in a way that the compiler can follow."""
    if dtype.itemsize > 2 or value == 0 or not math.isfinite(value):
        return value
    info = torch.finfo(dtype)
    unit = max(2.0 ** (math.frexp(value)[1] - 1), info.tiny) * info.eps
    return round(value / unit) * unit
