"""The C++ engine, as dispatch sees it."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from poolgpu._engines.base import FEW_CELLS, DeclinedError, Engine, Estimate, Shortcut
from poolgpu._engines.cpp import boxes, segments, statistics, sweeps, unpooling, walks
from poolgpu._engines.cpp.layout import is_plain
from poolgpu._engines.cpp.library import Kernel
from poolgpu._errors import UnavailableError
from poolgpu._ops.bags.boxes import Bins
from poolgpu._ops.bags.ops import BagExtreme, BagOp, BagScatterAdd, BagSum, Swapped
from poolgpu._ops.bags.order import SegmentExtreme
from poolgpu._ops.fractional import Fractional
from poolgpu._ops.norms import Norm
from poolgpu._ops.op import Op, Operands, Results, Run
from poolgpu._ops.order import MAX, Indices, OrderStatistic, WinnerScatterAdd
from poolgpu._ops.smooth import Gradient, LogSumExp, Smooth, Variance
from poolgpu._ops.sums import Sum
from poolgpu._ops.tensors import working_dtype
from poolgpu._ops.unpooling import Unpool, UnpoolAxes
from poolgpu._platform.torch_private import needs_dispatcher

Binder = Callable[[Any, tuple[int, ...], torch.dtype, Run], Kernel | None]
"""From an op, its first operand's planes and dtype, and a way to compute rare values with care."""


def _bags(
    op: BagOp | Swapped, planes: tuple[int, ...], dtype: torch.dtype, careful: Run
) -> Kernel | None:
    own, is_swapped = (op.of, True) if isinstance(op, Swapped) else (op, False)
    if isinstance(own.placement, Bins):
        return boxes.kernel(own, planes, dtype, is_swapped)
    return segments.kernel(own, planes, dtype, is_swapped, careful)


BINDERS: Mapping[type[Op], Binder] = {
    Sum: sweeps.sums,
    OrderStatistic: sweeps.extremes,
    Norm: sweeps.norms,
    WinnerScatterAdd: walks.scatter_add,
    Indices: walks.indices,
    walks.PlacedMax: walks.fractional,
    **dict.fromkeys([Variance, LogSumExp], statistics.kernel),
    Gradient: statistics.gradient,
    **dict.fromkeys([BagSum, BagExtreme, SegmentExtreme, BagScatterAdd], _bags),
}


class CppEngine(Engine):
    """Only `auto` takes it. It shares the name of the engine that takes over what it declines."""

    def __init__(self, fallback: Engine) -> None:
        self.name, self._fallback = fallback.name, fallback

    def refusal(self, op: Op, operands: Operands) -> str | None:
        found = _is_eager(op, operands) and self._kernel(op, operands[0])
        return None if isinstance(found, Kernel) else found or "no C++ kernel serves it"

    def estimate(
        self, ops: Sequence[Op], planes: tuple[int, ...], dtype: torch.dtype, to_beat: float
    ) -> Estimate:
        kernels = [_kernel(op, planes, dtype, self._fallback) for op in ops]
        time = sum([k.nanoseconds if isinstance(k, Kernel) else math.inf for k in kernels])
        return Estimate(time, _in_words(time))

    def run(self, op: Op, *operands: Any) -> Results:
        kernel = self._kernel(op, operands[0])
        assert isinstance(kernel, Kernel)
        try:
            return kernel.run(*operands)
        except DeclinedError:
            return self._fallback.run(op, *operands)

    def shortcut(self, op: Op, operands: Operands, is_differentiated: bool) -> Shortcut | None:
        x, others = operands[0], operands[1:]
        if not _is_eager(op, operands):
            return None
        if type(op) is Fractional:
            if working_dtype(others[0].dtype) != working_dtype(x.dtype):
                return None
            op = walks.PlacedMax(op.window, MAX, op.numbering, sample_dtype=others[0].dtype)
        op = UnpoolAxes(op.window) if type(op) is Unpool else op
        index_dtype = others[0].dtype if type(op) is UnpoolAxes else torch.int64
        planes = (x.shape[1],) if type(op) is Swapped else tuple(x.shape[: -len(op.window.axes)])
        return _shortcut(op, planes, x.dtype, index_dtype, is_differentiated, self._fallback)

    def _kernel(self, op: Op, x: Tensor) -> Kernel | str | None:
        return _kernel(op, tuple(x.shape[: -len(op.window.axes)]), x.dtype, self._fallback)


def _in_words(nanoseconds: float) -> str:
    return f"C++ kernels would take about {nanoseconds / 1e6:.2g} ms"


def _is_eager(op: Op, operands: Operands) -> bool:
    """Whether the call has no mask, and is not traced: that is routed again when it runs."""
    x = operands[0]
    if (needs_dispatcher(x) and not x.is_meta) or type(x.numel()) is not int:
        return False
    own = op.of if isinstance(op, Swapped) else op
    if isinstance(own, BagOp) and str(own.fill) == "-0.0":  # The caches would take it for 0.
        return False
    roles = zip(op.operands, operands, strict=False)
    return op.window.is_static() and all(
        each is None or role not in ("mask", "exponent") for role, each in roles
    )


def _kind(op: Op) -> type[Op]:
    return type(op.of if isinstance(op, Swapped) else op)


def _is_worth_building(op: Op, planes: tuple[int, ...]) -> bool:
    counts = [math.prod((*planes, *sizes)) for sizes in (op.window.sizes, op.window.outs)]
    return all(counts) and max(counts) > FEW_CELLS


@functools.lru_cache(maxsize=512)
def _kernel(
    op: Op, planes: tuple[int, ...], dtype: torch.dtype, fallback: Engine
) -> Kernel | str | None:
    """The op's kernel, or why it cannot be built, or None if there is none."""
    is_known = _kind(op) in BINDERS and (dtype.is_floating_point or type(op) is Indices)
    if not (is_known and _is_worth_building(op, planes)):
        return None
    if not (isinstance(op, BagOp | Swapped) or is_plain(op.window)):
        return None
    try:
        return BINDERS[_kind(op)](op, planes, dtype, fallback.run)
    except UnavailableError as error:
        return f"no C++ kernels, since {error}"


@functools.lru_cache(maxsize=512)
def _shortcut(
    op: Op,
    planes: tuple[int, ...],
    dtype: torch.dtype,
    index_dtype: torch.dtype,
    trains: bool,
    fallback: Engine,
) -> Shortcut | None:
    if not (type(op) is UnpoolAxes or _kind(op) in BINDERS) or not _is_worth_building(op, planes):
        return None

    def kernel(op: Op, is_backward: bool) -> Kernel | str | None:
        if isinstance(op, UnpoolAxes):
            return unpooling.kernel(op, planes, dtype, index_dtype, is_backward)
        if is_backward and isinstance(op, Norm):
            return sweeps.norm_gradient(op, planes, dtype)
        return _kernel(_transpose(op) if is_backward else op, planes, dtype, fallback)

    if not isinstance(op, UnpoolAxes | Smooth):
        op, _ = op.prepare(fallback.run, (), trains)
    try:
        forward = kernel(op, False)
        backward = kernel(op, True) if forward and trains else None
    except UnavailableError:
        return None
    if not isinstance(forward, Kernel):
        return None
    reason = _in_words(time := forward.nanoseconds)
    if isinstance(backward, Kernel):
        return Shortcut(forward.run, time + backward.nanoseconds, op, backward.run, reason)
    has_indices = len(op.dtypes(dtype)) > 1
    return (
        None if trains else Shortcut(forward.run, time, op if has_indices else None, None, reason)
    )


def _transpose(op: Op) -> Any:
    """The op that `op.backward` runs, on the gradient and on what `op` saves."""
    if isinstance(op, Swapped):
        return replace(op, of=_transpose(op.of))
    if isinstance(op, Sum | BagSum):
        return replace(op, transposed=True)
    if isinstance(op, Smooth):
        return Gradient(op.window, op)
    if isinstance(op, BagExtreme):
        return BagScatterAdd(op.window, op.placement, op.order)
    return WinnerScatterAdd(op.window)
