"""Runs an op by torch's own kernel, where that keeps every rule of ours and is the quicker way.

| torch's kernels | so |
|---|---|
| add in sequence | a sum has few cells |
| in backward, add half types at half precision | they get float32 where windows overlap |
| give an int64 for each maximum | on a CPU it becomes a winner, a part of the input at a time |
| on CUDA, add atomically in backward, in 3d and for adaptive windows | those are never taken |
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolgpu._core.divisor import common_divisor
from poolgpu._core.op import Op, Operands, packed, unpacked
from poolgpu._core.order import MAX, MIN, OrderStatistic, Put, winner_dtype
from poolgpu._core.sums import Sum
from poolgpu._core.tensors import result_strides, working_dtype
from poolgpu._core.window import Window, ceil_div
from poolgpu._pages import on_huge_pages
from poolgpu._torch import chunks, costs, folds, winners
from poolgpu._torch.kernels import Kernels, ceil_mode, form_of, kernels_for, outputs, row_maxima
from poolgpu._torch.keys import priorities
from poolgpu._torch.tensors import keep, look_up, new_results, part
from poolgpu._torch_private import adaptive_average_backward

MOST_CELLS = 256
"""Past this the kernels lose precision in a sum and, on an accelerator, speed."""
MOST_BYTES = 30 << 20
"""What a kernel's indices and copies may take on a CPU. glibc reuses blocks of up to 32 MiB."""
_FEW_CELLS = 1 << 20
"""Up to here, torch's backward kernel for a maximum saves enough ops to be the quicker way."""


class Native(NamedTuple):
    run: Callable[..., Any]
    """Takes the op's operands, which have no mask, and gives its results."""
    nanoseconds: float
    spare_bytes: int = 0
    """The memory that it takes beside the operands and the results."""


class Operand(NamedTuple):
    """What the choice depends on, of an op's first operand."""

    planes: tuple[int, ...]
    dtype: torch.dtype
    is_dense: bool = True
    """Whether it lies in memory just as a result would."""
    is_cpu: bool = True
    is_cuda: bool = False


def widened(op: OrderStatistic, x: Tensor) -> Op:
    """`op` for a tensor on an accelerator: a small maximum keeps torch's indices as its winners.

    Sizes may be symbolic here, so this asks as little of them as it can.
    """
    window = op.window
    if window.placement == "adaptive" and _is_static(window):
        window = window.trimmed()
    if (
        op.reducer in (MAX, MIN)
        and not (op.numbering and op.numbering.column_major)
        and x.is_floating_point()
        and window.placement == "sliding"
        and window.padding_mode is None
        and len(window.axes) <= 2
        and all(type(each) is int for axis in window.axes for each in axis[2:])
        and window.cells <= MOST_CELLS
        and all(
            2 * a.begin <= a.kernel
            and a.stride < 2**30
            and (a.dilation == 1 or a.dilation <= a.size)
            for a in window.axes
        )
        and (
            all(a.begin == a.end for a in window.axes)
            or (_is_static(window) and kernels_for(window, (1,)))
        )
        and x.numel() < 2**30
    ):
        return replace(op, has_wide_winners=True)
    return op


def _is_static(window: Window) -> bool:
    return all(type(each) is int for axis in window.axes for each in axis)


def chosen(op: Op, operands: Operands) -> Native | None:
    """torch's kernel for a call, if it should have one."""
    x, other = operands[0], operands[1] if len(operands) > 1 else None
    if other is not None and type(op) is not Put:
        return None
    is_wide = other is not None and other.dtype is torch.int64
    return _for_form(op, x.shape, x.stride(), x.dtype, x.is_cpu, x.is_cuda, is_wide)


@functools.lru_cache(maxsize=512)
def _for_form(
    op: Op,
    shape: torch.Size,
    strides: tuple[int, ...],
    dtype: torch.dtype,
    is_cpu: bool,
    is_cuda: bool,
    is_wide: bool,
) -> Native | None:
    rank = len(op.window.axes)
    dense = result_strides(shape, rank, op.window.channels_last)
    is_dense = all(size == 1 or a == b for size, a, b in zip(shape, strides, dense, strict=True))
    return for_operand(op, Operand(tuple(shape[:-rank]), dtype, is_dense, is_cpu, is_cuda), is_wide)


def for_operand(op: Op, x: Operand, is_wide: bool = False) -> Native | None:
    """`is_wide` says that the winners which `op` is given are torch's indices."""
    if not (x.dtype.is_floating_point and all((*x.planes, *op.window.outs, *op.window.sizes))):
        return None
    native = _native(op, x, is_wide)
    if native is None or not x.is_cpu:
        return native
    if native.nanoseconds >= costs.in_chunks(op, x.planes, x.dtype):
        return None
    return native if native.spare_bytes <= MOST_BYTES else _in_parts(op, x, native)


def _native(op: Op, x: Operand, is_wide: bool = False) -> Native | None:
    if type(op) is Sum and (native := _whole_sum(op, x)):
        return native
    kernels = kernels_for(op.window, x.planes)
    if kernels is None:
        return None
    if type(op) is OrderStatistic and op.has_wide_winners and not x.is_cpu:
        return _extreme(op, x, kernels)
    if is_wide:
        return _put(x, kernels)
    is_small = kernels.window.cells <= MOST_CELLS
    if not x.is_cpu and not (is_small and math.prod(kernels.cells.shape) < 2**30):
        return None
    if type(op) is OrderStatistic and op.reducer in (MAX, MIN):
        return _extreme(op, x, kernels)
    if type(op) is Sum:
        return _sum(op, x, kernels)
    if type(op) is Put and x.is_cpu:
        return _put_at_taps(op, x, kernels)
    return None


def _is_whole(window: Window) -> bool:
    """Whether one window holds each cell of a plane, and nothing else."""
    is_plain = window.placement == "sliding" and window.padding_mode is None
    return is_plain and all(
        a.out == a.dilation == 1 and a.begin == 0 and a.kernel == a.size for a in window.axes
    )


def _whole_sum(op: Sum, x: Operand) -> Native | None:
    """Global pooling: one reduction, or one broadcast."""
    window, divisor = op.window.trimmed(), common_divisor(op.window, op.divisor)
    if divisor is None or not _is_whole(window):
        return None
    form, dtype = form_of(window, x.planes, op.sizes), working_dtype(x.dtype)
    dims = list(range(-len(window.axes), 0))

    def spread(y: Tensor, mask: None) -> Tensor:
        return on_huge_pages(form.new(y)).copy_(y if divisor == 1 else y.to(dtype) / divisor)

    def add_up(x: Tensor, mask: None) -> Tensor:
        if divisor == window.cells and (x.dtype == dtype or x.is_cuda):
            return form.result(x.mean(dims, keepdim=True))
        return form.result(x.sum(dims, keepdim=True, dtype=dtype).div_(divisor).to(x.dtype))

    if op.transposed:
        return Native(spread, 0)
    cells, channels = math.prod(x.planes) * window.cells, math.prod(x.planes[-1:])
    is_steady = folds.is_steady(channels) if window.channels_last else cells > window.cells
    is_quick = x.is_dense and is_steady and (x.dtype == dtype or 4 * cells <= MOST_BYTES)
    return Native(add_up, 0) if is_quick or not x.is_cpu or cells <= folds.SERIAL_TERMS else None


def _sum(op: Sum, x: Operand, kernels: Kernels) -> Native | None:
    division, window = kernels.division(op.divisor), kernels.window
    is_adaptive = window.placement == "adaptive"
    is_atomic = (is_adaptive or len(window.axes) > 2) and not x.is_cpu
    has_backward = not is_atomic and (not is_adaptive or all(adaptive_average_backward))
    if (
        division is None
        or (op.transposed and not has_backward)
        or terms(window, op.transposed) > MOST_CELLS
    ):
        return None
    # Forward kernels add half types in float32. Backward ones round each term, and its divisor.
    has_halves = x.is_cuda or (x.is_cpu and len(window.axes) < 3)
    is_one_term = not is_adaptive and terms(window, True) == 1 and window.cells <= MOST_CELLS
    rounds_once = not op.transposed or (is_one_term and op.divisor in (1, "padded", "real"))
    dtype = x.dtype if has_halves and rounds_once else working_dtype(x.dtype)

    def average(x: Tensor, mask: None = None) -> Tensor:
        return kernels.average(x, division)

    def average_backward(y: Tensor, mask: None = None) -> Tensor:
        return kernels.average_backward(y, division, on_huge_pages(kernels.cells.new(y)))

    run = average_backward if op.transposed else average
    time = costs.of_kernel("sum", window, x.planes, dtype)
    cells = math.prod(kernels.cells.shape) + math.prod(kernels.windows.shape)
    if dtype == x.dtype:
        # Only the plain 2d kernel writes to a result that it is given.
        is_copied = not x.is_dense or (op.transposed and (is_adaptive or len(window.axes) > 2))
        return Native(run, time, is_copied * cells * dtype.itemsize)
    return Native(lambda x, mask: run(x.to(dtype)).to(x.dtype), time + 0.1 * cells, 4 * cells)


def terms(window: Window, transposed: bool) -> int:
    """The most terms that the kernel adds in sequence."""
    if not transposed:
        return window.cells
    if window.placement == "adaptive":
        return math.prod(ceil_div(axis.out, axis.size) + 1 for axis in window.axes)
    return math.prod(min(axis.kernel, ceil_div(axis.span, axis.stride)) for axis in window.axes)


def _extreme(op: OrderStatistic, x: Operand, kernels: Kernels) -> Native:
    window, is_least = kernels.window, op.reducer.prefers_least
    cells, outs = math.prod(kernels.cells.shape), math.prod(kernels.windows.shape)
    copied = (is_least + (not x.is_dense)) * cells
    compacts = op.keeps_winners and not op.has_wide_winners
    is_row = len(window.axes) == 1 and window.placement == "sliding" and not window.channels_last
    if is_row and x.is_cpu and not op.keeps_winners:
        is_serial = math.prod(x.planes) == 1
        time = costs.of_kernel("row max", window, x.planes, x.dtype) * (1.3 if is_serial else 1)

        largest: Callable[[Tensor], Tensor] = functools.partial(row_maxima, axis=window.axes[0])
        spare = 0
    else:
        time, largest = costs.of_kernel("max", window, x.planes, x.dtype), kernels.largest
        spare = (
            0 if op.has_wide_winners else 8 * outs + compacts * (outs + 8 * math.prod(window.sizes))
        )

    def run(x: Tensor, mask: None, starts: None) -> Any:
        if not op.keeps_winners:
            return largest(-x).neg_() if is_least else largest(x)
        values, indices = kernels.maximum(-x if is_least else x)
        values = values.neg_() if is_least else values
        return values, indices if op.has_wide_winners else _winners(op.window, kernels, indices)

    time += 0.1 * copied + 0.5 * outs * compacts
    return Native(run, time, spare + copied * x.dtype.itemsize)


def _winners(window: Window, kernels: Kernels, indices: Tensor) -> Tensor:
    order, outs, dtype = _numbering(window)
    if _is_whole(order.window):
        return indices.to(dtype)
    cells = look_up(order.of_plane(dtype, indices.device), indices)
    return torch.sub(
        order.of_first_taps(outs, None, dtype, indices.device),
        cells,
        out=kernels.windows.new(cells),
    )


@functools.lru_cache(maxsize=512)
def _numbering(window: Window) -> tuple[Any, ...]:
    outs = tuple(map(range, window.outs))
    return priorities(window.trimmed(), outs), outs, winner_dtype(window)


def _put(x: Operand, kernels: Kernels) -> Native:
    """For winners that are indices. Only CUDA's kernel adds half types in float32."""
    dtype = x.dtype if x.is_cuda else working_dtype(x.dtype)

    def run(y: Tensor, indices: Tensor, starts: None) -> Tensor:
        if y.dtype == dtype:
            return kernels.maximum_backward(y, indices, kernels.cells.new(y))
        return run(y.to(dtype), indices, None).to(y.dtype)

    return Native(run, 0)


def _put_at_taps(op: Put, x: Operand, kernels: Kernels) -> Native | None:
    """By the adaptive kernel, which asks nothing of the windows. It is the quicker way with few
    cells, and with innermost channels."""
    window, count = op.window.trimmed(), terms(kernels.window, True)
    cells, outs = math.prod(kernels.cells.shape), math.prod(kernels.windows.shape)
    dtype = x.dtype if count == 1 else working_dtype(x.dtype)
    spare = 20 * outs + 4 * cells * (dtype != x.dtype)
    if (
        count > MOST_CELLS
        or spare > MOST_BYTES
        or not (window.channels_last or cells <= _FEW_CELLS)
    ):
        return None
    ranges, pitches = tuple(map(range, window.outs)), tuple(result_strides(window.sizes, 1, False))

    def run(y: Tensor, taps: Tensor, starts: None) -> Tensor:
        indices, found = winners.offsets(taps, window, ranges, None, pitches)
        sums = kernels.added_at(keep(y.to(dtype), found), keep(indices, found))
        return sums.to(y.dtype)

    return Native(run, costs.in_chunks(op, x.planes, x.dtype) / 2)


def _in_parts(op: Op, x: Operand, whole: Native) -> Native | None:
    """`whole` for some images at a time or, of a large image, for some of its rows."""
    window, first = op.window, op.window.axes[0]
    channels = x.planes[-1] if window.channels_last else 0
    nbytes = ceil_div(whole.spare_bytes * max(channels, 1), math.prod(x.planes))
    rows = first.out * chunks.MOST_BYTES // nbytes
    is_cut = nbytes > MOST_BYTES
    is_indexed = type(op) is OrderStatistic and op.has_wide_winners
    if is_cut and (
        is_indexed or op.transposed or window.placement != "sliding" or rows < 4 * first.span
    ):
        return None

    def run(operand: Tensor, *others: None) -> Any:
        results = new_results(op, operand)
        outs = chunks.pieces(range(first.out), rows if is_cut else first.out)
        for planes in chunks.groups(tuple(map(range, x.planes)), nbytes, channels):
            for some in outs:
                piece, cells, skipped = (
                    _strip(op, some) if is_cut else (op, range(operand.shape[len(planes)]), 0)
                )
                given = part(operand, *planes, cells, *map(range, operand.shape[len(planes) + 1 :]))
                native = _native(piece, x._replace(planes=tuple(map(len, planes))))
                assert native is not None
                for result, values in zip(
                    results, unpacked(native.run(given, *others)), strict=True
                ):
                    target = part(result, *planes, *map(range, op.sizes))
                    if is_cut:
                        target = target.narrow(len(planes), some.start, len(some))
                        values = values.narrow(len(planes), skipped, len(some))
                    target.copy_(values)
        return packed(results)

    return Native(run, whole.nanoseconds)


def _strip(op: Op, outs: range) -> tuple[Op, range, int]:
    """An op on some rows of the input that makes these rows of the output, after so many others.

    The kernels pad both ends of any input, and the rows that this spoils are the others.
    """
    first, *rest = op.window.axes
    skipped = min(ceil_div(first.begin, first.stride), outs.start)
    stop = (outs.stop - 1) * first.stride + first.span
    cells = range((outs.start - skipped) * first.stride, min(stop, first.size))
    axis = first._replace(size=len(cells))
    axis = axis._replace(out=outputs(axis, bool(ceil_mode(op.window.axes))))
    return replace(op, window=op.window._replace(axes=(axis, *rest))), cells, skipped
