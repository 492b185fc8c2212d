"""Rewrites a call as torch's own ops, so that an exported model needs no poolgpu."""

from collections.abc import Callable
from typing import Any, Literal, NoReturn

import torch
from torch import Tensor

from poolgpu._errors import ArgumentError
from poolgpu._reducers import Divisor, Norm, Numbering, Pick
from poolgpu._torch_private import is_torch_export, is_tracing
from poolgpu._window import Axis, Window

Sizing = Literal["floor", "ceil", "global"]
"""How the windows follow the input's size. One example of a size does not always show it."""

_aten: Any = torch.ops.aten  # not `torch.nn.functional`, whose pooling `override` replaces


def exporting() -> bool:
    """Whether `torch.export`, `torch.jit.trace` or ONNX export, which uses them, is recording."""
    return is_torch_export() or is_tracing()


def select(
    x: Tensor,
    window: Window,
    pick: Pick,
    mask: Tensor | None,
    numbering: Numbering | None,
    sizing: Sizing,
    samples: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    _check_options(window, mask)
    if pick not in ("max", "absmax", "absmin"):
        _refuse(f"{pick} pooling")
    if numbering is not None and (numbering.whole_tensor or numbering.column_major):
        _refuse("ONNX's numbering of indices")
    if x.dtype in (torch.bool, torch.uint16, torch.uint32, torch.uint64):
        _refuse(f"max pooling of {x.dtype}")
    if pick != "max":
        keys = x.abs() if pick == "absmax" else -x.abs()
        values, indices = select(keys, window, "max", None, numbering, sizing, samples)
        return values if pick == "absmax" else -values, indices
    if sizing == "global" and numbering is None:
        return x.amax(_dims(window), keepdim=True), None

    rank = _rank(window)
    if rank == 1:  # `max_pool1d` would fix a dynamic length
        values, indices = select(
            x.unsqueeze(-2), _as_row(window), pick, None, numbering, sizing, None
        )
        return values.squeeze(-2), None if indices is None else indices.squeeze(-2)
    arguments: list[Any]
    if window.placement == "listed":
        op = getattr(_aten, f"fractional_max_pool{rank}d")
        arguments = [[axis.kernel for axis in window.axes], window.outs, samples]
    elif window.placement == "adaptive" or sizing == "global":
        op, arguments = getattr(_aten, f"adaptive_max_pool{rank}d"), [window.outs]
    else:
        op = getattr(_aten, f"max_pool{rank}d{'' if numbering is None else '_with_indices'}")
        dilations = [axis.dilation for axis in window.axes]
        arguments = [*_geometry(window), dilations, sizing == "ceil"]
    values, *places = _on_planes(op, x, rank, *arguments)
    if numbering is None:
        return values, None
    return values, places[0].int() if numbering.bits == 32 else places[0]


def total(
    x: Tensor, window: Window, divisor: Divisor, mask: Tensor | None, sizing: Sizing
) -> Tensor:
    _check_options(window, mask)
    if sizing == "global":
        if isinstance(divisor, str):
            return x.mean(_dims(window), keepdim=True)
        return x.sum(_dims(window), keepdim=True) / divisor
    rank = _rank(window)
    if window.placement == "adaptive":
        return _on_planes(getattr(_aten, f"adaptive_avg_pool{rank}d"), x, rank, window.outs)[0]
    if any(axis.dilation != 1 for axis in window.axes):
        _refuse("dilation in an average, a sum or a norm")

    op = getattr(_aten, f"avg_pool{rank}d")
    arguments = [*_geometry(window), sizing == "ceil", divisor != "real"]
    if isinstance(divisor, str):
        (mean,) = _on_planes(op, x, rank, *arguments)
        return mean * window.cells if divisor == "overhang" else mean
    if torch.onnx.is_in_onnx_export():  # which would drop a `divisor_override` silently
        if sizing == "ceil" or not x.is_floating_point():
            _refuse("a fixed divisor together with ceil_mode or integers, for ONNX")
        return _on_planes(op, x, rank, *arguments)[0] * (window.cells / divisor)
    if rank == 1:  # `avg_pool1d` takes no divisor
        return total(x.unsqueeze(-2), _as_row(window), divisor, None, sizing).squeeze(-2)
    return _on_planes(op, x, rank, *arguments, divisor)[0]


def norm(
    x: Tensor,
    window: Window,
    norm: Norm,
    mask: Tensor | None,
    exponent: Tensor | None,
    sizing: Sizing,
) -> Tensor:
    p = norm.p if exponent is None else exponent[(..., *[None] * len(window.axes))]
    u = x.float() if x.element_size() < 4 else x
    u = u if norm.floor is None else u.clamp(min=norm.floor)
    sums = total((u.abs() if norm.absolute else u).pow(p), window, norm.divisor, mask, sizing)
    # The sum itself, written so that the root has a gradient of 0 where it is 0.
    y = (sums.sign() * sums.abs().relu()).pow(1 / p)
    return y if y.dtype == x.dtype else y.to(x.dtype)


def unpool(x: Tensor, indices: Tensor, size: int) -> Tensor:
    def columns(x: Tensor) -> Tensor:
        return _aten.max_unpool2d(x, indices.long().reshape_as(x), [size, 1])

    return _on_planes(columns, x.unsqueeze(-1), 2)[0].squeeze(-1)


def _on_planes(op: Callable[..., Any], x: Tensor, rank: int, *arguments: Any) -> list[Tensor]:
    """The results of `op`, which itself takes only one or two plane dimensions."""
    planes = x.dim() - rank
    if planes == 0:
        return [y.squeeze(0) for y in _on_planes(op, x.unsqueeze(0), rank, *arguments)]
    if planes > 2:
        found = _on_planes(op, x.flatten(1, planes - 1), rank, *arguments)
        return [y.reshape(*x.shape[:planes], *y.shape[2:]) for y in found]
    found = op(x, *arguments)
    return [found] if isinstance(found, Tensor) else list(found)


def _geometry(window: Window) -> list[list[int]]:
    """The kernel, stride and padding, as torch's ops take them."""
    for axis in window.axes:
        if axis.begin != axis.end:
            _refuse(f"padding of {axis.begin} at one end of an axis and {axis.end} at the other")
        if 2 * axis.begin > axis.kernel:
            _refuse(f"padding of {axis.begin}, more than half the kernel of {axis.kernel}")
    return [[getattr(axis, name) for axis in window.axes] for name in ("kernel", "stride", "begin")]


def _as_row(window: Window) -> Window:
    return window._replace(axes=(Axis(1, 1, 1), *window.axes))


def _dims(window: Window) -> list[int]:
    return list(range(-len(window.axes), 0))


def _rank(window: Window) -> int:
    if len(window.axes) > 3:
        _refuse(f"windows over {len(window.axes)} axes")
    return len(window.axes)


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
