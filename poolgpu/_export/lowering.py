"""Gives each `Op` its form in torch's own ops."""

from functools import singledispatch
from typing import Any

import torch
from torch import Tensor

from poolgpu._errors import ArgumentError
from poolgpu._export import (
    blur,
    empties,
    guards,
    norms,
    order,
    rules,
    smooth,
    sorting,
    sums,
    unpooling,
)
from poolgpu._export.traversal import traversal
from poolgpu._export.windows import (
    Windows,
    along,
    is_torchs,
    is_torchs_adaptive,
    number,
    padded,
    sliding,
)
from poolgpu._ops.bags.ops import BagOp
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.geometry.footprint import grid
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.norms import Norm
from poolgpu._ops.op import Op, Operands, packed
from poolgpu._ops.order import MAX, MEDIAN, MIN, MODE, QUANTILE, Numbering, OrderStatistic
from poolgpu._ops.smooth import STD, LogSumExp, Soft, Variance
from poolgpu._ops.sums import SUM, Reduce, Sum
from poolgpu._ops.unpooling import Unpool
from poolgpu._platform.recorders import (
    beside,
    is_fixed,
    is_for_onnx,
    live,
    unrecorded,
    wants_only_shapes,
    with_fixed_rank,
)
from poolgpu._platform.torch_private import is_tracing

_WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
_NO_FORM = "it has no form in torch's own ops. torch.compile takes every call"


def lower(op: Op, *operands: Any) -> Any:
    """What the user gets from `op`."""
    x = operands[0]
    if is_for_onnx() and (why := _onnx_objection(op, operands)):
        return _refuse(op, x, why)
    if isinstance(op, BagOp) and wants_only_shapes():
        # Dynamo refuses a size that depends on data, as the entries' does, unless a result has it.
        return op.new_results(x)[0]
    checks, others = list(rules.of_values(op, operands)), operands[1:]
    has_places = op.window.placement == "indexed"
    if is_tracing() and not (has_places or isinstance(op, MinCountMask | FillEmpty)):
        w, mask = _windows(op.window, x), others[0]
        if mask is not None or not _is_torchs_own(op, x, w):
            checks += rules.of_traced_sizes(w, x, mask)
            x = with_fixed_rank(x)
        if mask is not None and not is_for_onnx():
            x = x.expand_as(mask.expand_as(x))  # It fails unless the mask broadcasts.
    is_valid = guards.verdict(checks, x)
    if has_places:  # Where a guard does not fail, a bad length must not exhaust the memory.
        others = (guards.guarded(others[0], is_valid, 0),)
    if any(is_fixed(out) and out == 0 for out in op.sizes):
        return guards.guarded(_without_values(op, x), is_valid)
    return guards.guarded(_lower(op, x, *others), is_valid)


def _is_torchs_own(op: Op, x: Tensor, w: Windows) -> bool:
    """Whether the call is one of the format's pooling ops, which checks its sizes itself."""
    is_usual = op.reducer in (SUM, MAX, MIN) and not op.window.is_binomial
    return is_usual and x.is_floating_point() and (is_torchs(w) or is_torchs_adaptive(w))


def _onnx_objection(op: Op, operands: Operands) -> str | None:
    for operand in operands if is_tracing() else ():
        if operand is not None and operand.dtype in _WIDE_UNSIGNED:
            return f"the ONNX exporter with dynamo=False has no {operand.dtype}. Use dynamo=True"
    if op.window.placement == "listed" and any("Float" in str(out) for out in op.sizes):
        return (
            "ONNX would scale a dynamic size by this output_ratio in float32, which can give "
            "another size. Give output_size, or a ratio such as 0.75 that float32 holds"
        )
    return None


def _without_values(op: Op, x: Tensor) -> Any:
    shape = [*x.shape[: -len(op.sizes)], *map(live, op.sizes)]
    results = [x.new_zeros(shape, dtype=op.dtypes(x.dtype)[0])]
    if isinstance(op, OrderStatistic) and op.numbering is not None:
        results.append(_numbered(results[0].long(), x, op.window, op.numbering))
    return packed(results)


def _refuse(op: Op, x: Tensor, why: str = _NO_FORM) -> Any:
    if wants_only_shapes():  # Dynamo would wrap an error in its own.
        return _without_values(op, x)
    name = "unpooling" if isinstance(op, Unpool) else f"{op.reducer.name} pooling"
    name = f"fractional {name}" if op.window.placement == "listed" else name
    raise ArgumentError(f"poolgpu cannot export {name} of {x.dtype} over {_shown(op)}: {why}")


def _shown(op: Op) -> str:
    if op.window.placement in ("adaptive", "indexed") or op.window.sizing == "global":
        return f"axes of {op.window.sizes} cells"
    return f"windows of {tuple(axis.kernel for axis in op.window.axes)} cells"


def _is_whole(window: Window) -> bool:
    return window.placement == "adaptive" and all(is_fixed(n) and n == 1 for n in window.outs)


def _windows(window: Window, x: Tensor, starts: Tensor | None = None) -> Windows:
    sizes = x.shape[-len(window.axes) :]
    axes = [Axis(size, *map(live, a[1:])) for size, a in zip(sizes, window.axes, strict=True)]
    if window.sizing == "global":
        return Windows([Axis(size, 1, size) for size in sizes], "global", "", None, None)
    if window.placement == "listed":
        return Windows(axes, "listed", "", None, None if starts is None else starts.long())
    if window.placement == "adaptive":
        if _is_whole(window) or not all(
            is_fixed(a.size + a.out) and a.size % a.out == 0 for a in axes
        ):
            axes = [a._replace(kernel=a.size // a.out + 2) for a in axes]
            return Windows(axes, "adaptive", "", None, None)
        axes = list(window.trimmed().axes)
    value = number(window.padding_value, x) if window.padding_mode == "constant" else None
    return sliding(axes, window.sizing, window.padding_mode or "", value, _footprint(window, x))


def _footprint(window: Window, x: Tensor) -> Tensor | None:
    footprint = window.footprint
    if footprint is None:
        return None
    if isinstance(footprint, str):
        return unrecorded(grid(footprint, window.kernel).tolist(), torch.bool, x.device)
    footprint = _kept(footprint)
    if is_tracing():
        # The kernel is now fixed, so `stack` makes a trace refuse a footprint of another shape.
        shaped = torch.ones(window.kernel, dtype=torch.bool, device=footprint.device)
        footprint = torch.stack([footprint, shaped])[0]
    return beside(footprint, x)


def _kept(mask: Any) -> Any:
    return mask if mask is None or mask.dtype == torch.bool else mask.bool()


@singledispatch
def _lower(op: Op, *operands: Any) -> Any:
    return _refuse(op, operands[0])


@_lower.register
def _reduce(op: Reduce, x: Tensor, mask: Tensor | None) -> Tensor:
    """Any reducer that has a `fold`."""
    if (fold := op.reducer.fold) is None:
        return _refuse(op, x)
    w, u, kept = _windows(op.window, x), sums.widened(x), _kept(mask)
    identity = number(op.reducer.empty(u.dtype), u)
    u = padded(u if kept is None else torch.where(kept, u, identity), w, identity, w.value)
    reduced = traversal(lambda state, dim: [fold(state[0], dim)])
    return sums.narrowed(reduced([u], [identity], w)[0], x)


@_lower.register
def _sum(op: Sum, x: Tensor, mask: Tensor | None) -> Tensor:
    w = _windows(op.window, x)
    if op.window.is_binomial:
        return blur.blurred(x, w)
    if isinstance(op.divisor, str):
        return sums.average(x, w, _kept(mask), op.divisor == "padded")
    return sums.total(x, w, _kept(mask), live(op.divisor))


@_lower.register
def _norm(op: Norm, x: Tensor, mask: Tensor | None, exponent: Tensor | None) -> Tensor:
    p = number(op.p, sums.widened(x)) if exponent is None else exponent
    divisor = op.divisor if isinstance(op.divisor, str) else ""
    w, least = _windows(op.window, x), live(op.min_count)
    return norms.norm(x, w, _kept(mask), p, op.absolute, divisor, op.floor, least)


@_lower.register
def _variance(op: Variance, x: Tensor, mask: Tensor | None) -> Tensor:
    return smooth.variance(x, _windows(op.window, x), _kept(mask), op.correction, op.reducer is STD)


@_lower.register
def _exponential(op: LogSumExp | Soft, x: Tensor, mask: Tensor | None) -> Tensor:
    return smooth.exponential(x, _windows(op.window, x), _kept(mask), isinstance(op, Soft))


@_lower.register
def _enough(op: MinCountMask, kept: Tensor) -> Tensor:
    return empties.enough(kept, _windows(op.window, kept), _kept(kept), live(op.least))


@_lower.register
def _fill(op: FillEmpty, x: Tensor, mask: Tensor) -> Tensor:
    return empties.filled(x, mask, number(op.value, x))


@_lower.register
def _order_statistic(
    op: OrderStatistic, x: Tensor, mask: Tensor | None, starts: Tensor | None
) -> Any:
    # Unlike an adaptive max, a reduction of whole axes converts to every format.
    window = op.window._replace(sizing="global") if _is_whole(op.window) else op.window
    w, reducer, mask = _windows(window, x, starts), op.reducer, _kept(mask)
    if reducer.is_absolute:
        return order.absolute_extreme(x, w, mask, reducer.prefers_least)
    if reducer is QUANTILE:
        return sorting.quantile(x, w, mask, *op.rank)
    if reducer in (MEDIAN, MODE):
        if op.numbering is None:
            return sorting.typical(x, w, mask, reducer is MODE)
        values, indices = sorting.typical_with_indices(x, w, mask, reducer is MODE)
    elif reducer in (MAX, MIN):
        if op.numbering is None:
            return order.extreme(x, w, mask, reducer.prefers_least)
        values, indices = order.extreme_with_indices(x, w, mask, reducer.prefers_least)
    else:
        return _refuse(op, x)
    return values, _numbered(indices, x, op.window, op.numbering)


def _numbered(indices: Tensor, x: Tensor, window: Window, numbering: Numbering) -> Tensor:
    """Row-major `indices` within a plane, as `numbering` counts them."""
    rank = len(window.axes)
    numbers, sizes = indices, x.shape[-rank:]
    if numbering.column_major:
        rest, numbers = indices.clamp(min=0), torch.zeros_like(indices)
        for size in reversed(sizes):
            ahead = rest // size
            rest, numbers = ahead, numbers * size + (rest - ahead * size)
    if numbering.whole_tensor:
        first = torch.zeros((), dtype=torch.int64, device=x.device)
        for size in x.shape[:-rank]:
            first = first.unsqueeze(-1) * size + torch.arange(size, device=x.device)
        for size in sizes:
            first = first * size
        numbers = numbers + along(first, rank)
    if numbers is not indices:
        numbers = torch.where(indices < 0, indices, numbers)
    return numbers.int() if numbering.bits == 32 else numbers


@_lower.register
def _unpool(op: Unpool, x: Tensor, indices: Tensor) -> Tensor:
    return unpooling.unpool(x, indices, live(op.sizes[0]))
