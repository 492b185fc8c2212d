"""Rewrites an `Op` as torch's own ops, so that an exported model needs no poolgpu.

Adaptive and fractional pooling never come here: their functions hand an exported call to torch's.
"""

from collections.abc import Callable
from functools import singledispatch
from typing import Any, NoReturn

import torch
from torch import Tensor

from poolgpu._core.norms import Norm, per_cell
from poolgpu._core.op import Op, packed, unpacked
from poolgpu._core.order import MAX, OrderStatistic
from poolgpu._core.sums import Sum
from poolgpu._core.unpooling import Unpool
from poolgpu._core.window import Window
from poolgpu._errors import ArgumentError
from poolgpu._torch import aten
from poolgpu._torch_private import is_torch_export, is_tracing


def exporting() -> bool:
    """Whether `torch.export`, `torch.jit.trace` or ONNX export, which uses them, is recording."""
    return is_torch_export() or is_tracing()


@singledispatch
def lower(op: Op, *operands: Any) -> Any:
    """What the user gets from `op`."""
    _refuse(f"{op.reducer.name} pooling")


@lower.register
def _order_statistic(op: OrderStatistic, x: Tensor, mask: Tensor | None, starts: None) -> Any:
    window, reducer, numbering = op.window, op.reducer, op.numbering
    _check_options(window, mask)
    if reducer.is_absolute:
        keys = -x.abs() if reducer.prefers_least else x.abs()
        largest = _order_statistic(OrderStatistic(window, MAX), keys, None, None)
        return -largest if reducer.prefers_least else largest
    if reducer is not MAX:
        _refuse(f"{reducer.name} pooling")
    if numbering is not None and (numbering.whole_tensor or numbering.column_major):
        _refuse("ONNX's numbering of indices")
    if x.dtype in (torch.bool, torch.uint16, torch.uint32, torch.uint64):
        _refuse(f"max pooling of {x.dtype}")
    if window.sizing == "global":
        return x.amax(_dims(window), keepdim=True)

    dilations = [axis.dilation for axis in window.axes]
    if numbering is None:
        return _sliding(aten.maximum, x, window, dilations, window.sizing == "ceil")
    values, indices = _sliding(
        aten.maximum_with_indices, x, window, dilations, window.sizing == "ceil"
    )
    return values, indices.int() if numbering.bits == 32 else indices


@lower.register
def _sum(op: Sum, x: Tensor, mask: Tensor | None) -> Tensor:
    window, divisor, ceil = op.window, op.divisor, op.window.sizing == "ceil"
    _check_options(window, mask)
    if window.sizing == "global":
        if isinstance(divisor, str):
            return x.mean(_dims(window), keepdim=True)
        return x.sum(_dims(window), keepdim=True) / divisor
    if any(axis.dilation != 1 for axis in window.axes):
        _refuse("dilation in an average, a sum or a norm")

    if isinstance(divisor, str):
        mean = _sliding(aten.average, x, window, ceil, divisor != "real", None)
        return mean * window.cells if divisor == "overhang" else mean
    if not torch.onnx.is_in_onnx_export():
        return _sliding(aten.average, x, window, ceil, True, divisor)
    # ONNX export would silently drop a fixed divisor.
    if ceil or not x.is_floating_point():
        _refuse("a fixed divisor together with ceil_mode or integers, for ONNX")
    return _sliding(aten.average, x, window, ceil, True, None) * (window.cells / divisor)


@lower.register
def _norm(op: Norm, x: Tensor, mask: Tensor | None, exponent: Tensor | None) -> Tensor:
    u = x.float() if x.element_size() < 4 else x
    u = u if op.floor is None else u.clamp(min=op.floor)
    p = op.p if exponent is None else per_cell(exponent, op.window, u)
    sums = _sum(Sum(op.window, op.divisor), (u.abs() if op.absolute else u).pow(p), mask)
    y = aten.before_root(sums).pow(1 / p)
    return y if y.dtype == x.dtype else y.to(x.dtype)


@lower.register
def _unpool(op: Unpool, x: Tensor, indices: Tensor) -> Tensor:
    def columns(x: Tensor) -> Tensor:
        return torch.ops.aten.max_unpool2d(x, indices.long().reshape_as(x), [*op.sizes, 1])

    return _on_planes(columns, x.unsqueeze(-1), 2).squeeze(-1)


def _sliding(pool: Callable[..., Any], x: Tensor, window: Window, *options: Any) -> Any:
    """The results of one of `aten`'s functions, if it takes such windows."""
    rank = len(window.axes)
    if window.placement != "sliding":
        _refuse(f"these {window.placement} windows")
    if rank > 3:
        _refuse(f"windows over {rank} axes")
    for axis in window.axes:
        if axis.begin != axis.end:
            _refuse(f"padding of {axis.begin} at one end of an axis and {axis.end} at the other")
        if 2 * axis.begin > axis.kernel:
            _refuse(f"padding of {axis.begin}, more than half the kernel of {axis.kernel}")
    return _on_planes(lambda x: pool(x, rank, aten.geometry(window.axes), *options), x, rank)


def _on_planes(pool: Callable[[Tensor], Any], x: Tensor, rank: int) -> Any:
    """The results of `pool`, which itself takes only one or two plane dimensions."""
    planes = x.dim() - rank
    if planes == 0:
        return packed([y.squeeze(0) for y in unpacked(pool(x.unsqueeze(0)))])
    if planes <= 2:
        return pool(x)
    results = unpacked(pool(x.flatten(1, planes - 1)))
    return packed([y.reshape(*x.shape[:planes], *y.shape[2:]) for y in results])


def _dims(window: Window) -> list[int]:
    return list(range(-len(window.axes), 0))


def _check_options(window: Window, mask: Tensor | None) -> None:
    if mask is not None:
        _refuse("a mask")
    if window.padding_mode is not None:
        _refuse(f"padding_mode={window.padding_mode!r}")


def _refuse(what: str) -> NoReturn:
    raise ArgumentError(
        f"poolgpu cannot export or trace this call: torch has no pooling op for {what}, and an "
        "exported model holds only torch's own ops. torch.compile takes every call"
    )
