"""Gives each `Op` its form in torch's own ops."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolgpu._errors import ArgumentError
from poolgpu._export import (
    aten,
    bags,
    blur,
    empties,
    guards,
    norms,
    order,
    rules,
    segments,
    smooth,
    sorting,
    sums,
    unpooling,
)
from poolgpu._export.traversal import traversal
from poolgpu._export.windows import Windows, along, number, padded
from poolgpu._ops.bags.composite import Owners
from poolgpu._ops.bags.ops import BagExtreme, BagOp, BagSum
from poolgpu._ops.bags.order import SegmentExtreme, SegmentOrder
from poolgpu._ops.bags.smooth import SegmentLogSumExp, SegmentSoft, SegmentVariance
from poolgpu._ops.empties import FillEmpty, MinCountMask
from poolgpu._ops.geometry.footprint import grid
from poolgpu._ops.geometry.sliding import output_size
from poolgpu._ops.geometry.window import Axis, Window, whole_axis
from poolgpu._ops.norms import Norm
from poolgpu._ops.op import Op, Operands, Results, entry_for, packed
from poolgpu._ops.order import MAX, MEDIAN, MIN, MODE, QUANTILE, Numbering, OrderStatistic
from poolgpu._ops.smooth import STD, LogSumExp, Soft, Variance
from poolgpu._ops.sums import SUM, Reduce, Sum
from poolgpu._ops.unpooling import Unpool
from poolgpu._platform import recorders
from poolgpu._platform.recorders import is_fixed, is_for_onnx, live, wants_only_shapes
from poolgpu._platform.torch_private import is_tracing

_WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
_NO_FORM = "it has no form in torch's own ops. torch.compile takes every call"


def lower(op: Op, *operands: Any) -> Results:
    """Records the ops that give the user's results of `op`, and the guards for its operands."""
    x = operands[0]
    if is_for_onnx() and (why := _onnx_objection(op, operands)):
        return _refuse(op, x, why)
    if isinstance(op, BagOp) and wants_only_shapes():
        # The number of entries depends on data. Dynamo refuses such a size unless a result has it.
        y = op.new_results(x)[0]
        return (y, y.long()) if _has_indices(op) else y
    checks, others = list(rules.of_values(op, operands)), operands[1:]
    has_places = op.window.placement == "indexed"
    if is_tracing() and not (has_places or isinstance(op, MinCountMask | FillEmpty)):
        w, mask = _windows(op.window, x), others[0]
        if mask is not None or not _is_one_pooling_op(op, x, w):
            checks += rules.of_traced_sizes(w, x, mask)
            x = recorders.with_fixed_rank(x)
        if mask is not None and not is_for_onnx():
            x = x.expand_as(mask.expand_as(x))  # It fails unless the mask broadcasts.
    is_valid = guards.verdict(checks, x)
    if has_places:  # If a runtime ignores the guard, a bad length must not exhaust the memory.
        others = (guards.guarded(others[0], is_valid, 0),)
    elif others and others[0] is not None and others[0].dtype != torch.bool:
        others = (others[0].bool(), *others[1:])  # A lowering gets its mask as bool.
    if any(is_fixed(out) and out == 0 for out in op.sizes):
        return guards.guarded(_without_values(op, x), is_valid)
    if (lowering := entry_for(op, LOWERINGS)) is None:
        return _refuse(op, x)
    return guards.guarded(lowering(op, x, *others), is_valid)


def _is_one_pooling_op(op: Op, x: Tensor, w: Windows) -> bool:
    """Whether the call is one of the format's pooling ops, which checks its sizes itself."""
    is_usual = op.reducer in (SUM, MAX, MIN) and not op.window.is_binomial
    return is_usual and x.is_floating_point() and aten.takes(w)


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


def _without_values(op: Op, x: Tensor) -> Results:
    shape = [*x.shape[: -len(op.sizes)], *map(live, op.sizes)]
    results = [x.new_zeros(shape, dtype=op.dtypes(x.dtype)[0])]
    if isinstance(op, OrderStatistic) and op.numbering is not None:
        results.append(_numbered(results[0].long(), x, op.window, op.numbering))
    return packed(results + [results[0].long()] * _has_indices(op))


def _has_indices(op: Op) -> bool:
    return isinstance(op, SegmentExtreme) and op.with_indices


def _refuse(op: Op, x: Tensor, why: str = _NO_FORM) -> Results:
    if wants_only_shapes():  # Dynamo would wrap an error in its own.
        return _without_values(op, x)
    name = "unpooling" if isinstance(op, Unpool) else f"{op.reducer.name} pooling"
    name = f"fractional {name}" if op.window.placement == "listed" else name
    is_sized = op.window.placement in ("sliding", "listed") and op.window.sizing != "global"
    over = f"windows of {op.window.kernel}" if is_sized else f"axes of {op.window.sizes}"
    raise ArgumentError(f"poolgpu cannot export {name} of {x.dtype} over {over} cells: {why}")


def _is_whole(window: Window) -> bool:
    return window.placement == "adaptive" and all(is_fixed(n) and n == 1 for n in window.outs)


def _windows(window: Window, x: Tensor, starts: Tensor | None = None) -> Windows:
    """`window` at the sizes that `x` has when the recorded model runs."""
    sizes = x.shape[-len(window.axes) :]
    axes = [Axis(size, *map(live, a[1:])) for size, a in zip(sizes, window.axes, strict=True)]
    if window.sizing == "global":
        return Windows([whole_axis(size) for size in sizes], "global", "", None, None)
    if window.placement == "listed":
        return Windows(axes, "listed", "", None, None if starts is None else starts.long())
    if window.placement == "adaptive":
        if _is_whole(window) or not all(
            is_fixed(a.size + a.out) and a.size % a.out == 0 for a in axes
        ):
            axes = [a._replace(kernel=a.size // a.out + 2) for a in axes]
            return Windows(axes, "adaptive", "", None, None)
        axes = list(window.trimmed().axes)
    kind, mode = window.sizing, window.padding_mode or ""
    pads_alike = (is_fixed(a.span + a.stride) and (is_fixed(a.size) or a.stride == 1) for a in axes)
    if kind.startswith("same") and all(pads_alike):  # The padding is the same on every run.
        kind, axes = "floor", [a._replace(begin=int(a.begin), end=int(a.end)) for a in axes]
    for i, a in enumerate(axes):
        begin, end = (0, 0) if kind.startswith("same") else (a.begin, a.end)
        out = output_size(a.size, a.span, a.stride, begin, end, kind, mode != "")
        axes[i] = a._replace(out=out, begin=begin, end=end)
    value = number(window.padding_value, x) if mode == "constant" else None
    return Windows(axes, kind, mode, value, None, _footprint(window, x))


def _footprint(window: Window, x: Tensor) -> Tensor | None:
    footprint = window.footprint
    if footprint is None:
        return None
    if isinstance(footprint, str):
        return recorders.constant(grid(footprint, window.kernel).tolist(), torch.bool, x.device)
    footprint = footprint.bool()
    if is_tracing():
        # The kernel is now fixed, so `stack` makes a trace refuse a footprint of another shape.
        shaped = torch.ones(window.kernel, dtype=torch.bool, device=footprint.device)
        footprint = torch.stack([footprint, shaped])[0]
    return recorders.beside(footprint, x)


def _reduce(op: Reduce, x: Tensor, mask: Tensor | None) -> Results:
    """Any reducer that has a `fold`."""
    if (fold := op.reducer.fold) is None:
        return _refuse(op, x)
    w, u = _windows(op.window, x), sums.widened(x)
    identity = number(op.reducer.empty(u.dtype), u)
    u = padded(u if mask is None else torch.where(mask, u, identity), w, identity, w.value)
    reduced = traversal(lambda state, dim: [fold(state[0], dim)])
    return sums.narrowed(reduced([u], [identity], w)[0], x)


def _sum(op: Sum, x: Tensor, mask: Tensor | None) -> Tensor:
    w = _windows(op.window, x)
    if op.window.is_binomial:
        return blur.blurred(x, w)
    if isinstance(op.divisor, str):
        return sums.average(x, w, mask, op.divisor == "padded")
    return sums.total(x, w, mask, live(op.divisor))


def _norm(op: Norm, x: Tensor, mask: Tensor | None, exponent: Tensor | None) -> Tensor:
    p = number(op.p, sums.widened(x)) if exponent is None else exponent
    divisor = op.divisor if isinstance(op.divisor, str) else ""
    w, least = _windows(op.window, x), live(op.min_count)
    return norms.norm(x, w, mask, p, op.absolute, divisor, op.floor, least)


def _variance(op: Variance, x: Tensor, mask: Tensor | None) -> Tensor:
    return smooth.variance(x, _windows(op.window, x), mask, op.correction, op.reducer is STD)


def _min_count_mask(op: MinCountMask, kept: Tensor) -> Tensor:
    return empties.has_min_count(kept, _windows(op.window, kept), kept.bool(), live(op.least))


def _order_statistic(
    op: OrderStatistic, x: Tensor, mask: Tensor | None, starts: Tensor | None
) -> Results:
    # Unlike an adaptive max, a reduction of whole axes converts to every format.
    window = op.window._replace(sizing="global") if _is_whole(op.window) else op.window
    w, reducer = _windows(window, x, starts), op.reducer
    if reducer.is_absolute:
        return order.absolute_extreme(x, w, mask, reducer.prefers_least)
    if reducer is QUANTILE:
        return sorting.quantile(x, w, mask, *op.rank)
    if reducer in (MEDIAN, MODE):
        found = sorting.median_or_mode(x, w, mask, reducer is MODE, op.numbering is not None)
    elif reducer in (MAX, MIN):
        found = order.extreme(x, w, mask, reducer.prefers_least, op.numbering is not None)
    else:
        return _refuse(op, x)
    if op.numbering is None:
        return found[0]
    return found[0], _numbered(found[1], x, op.window, op.numbering)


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


LOWERINGS: dict[type[Op], Callable[..., Results]] = {
    Reduce: _reduce,
    Sum: _sum,
    Norm: _norm,
    Variance: _variance,
    LogSumExp: lambda op, x, mask: smooth.exponential(x, _windows(op.window, x), mask, False),
    Soft: lambda op, x, mask: smooth.exponential(x, _windows(op.window, x), mask, True),
    OrderStatistic: _order_statistic,
    MinCountMask: _min_count_mask,
    FillEmpty: lambda op, x, is_full: empties.filled(x, is_full, number(op.value, x)),
    Unpool: lambda op, x, indices: unpooling.unpool(x, indices, live(op.sizes[0])),
    BagSum: bags.total,
    BagExtreme: bags.extreme,
    SegmentOrder: segments.order_statistic,
    **dict.fromkeys((Owners, SegmentVariance, SegmentLogSumExp, SegmentSoft), segments.composed),
}
"""The lowering of each class of op and its subclasses, called as `lowering(op, *operands)`."""
