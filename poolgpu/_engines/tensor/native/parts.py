"""Gives a kernel a large input in parts, which bounds its indices and copies."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor

from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.native.base import Native, Operand
from poolgpu._engines.tensor.native.kernels import ceil_mode, outputs
from poolgpu._engines.tensor.tensors import new_results, part
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._ops.geometry.window import ceil_div
from poolgpu._ops.op import Op, packed, unpacked
from poolgpu._ops.order import OrderStatistic

Find = Callable[[Op, Operand], Native | None]
"""Gives the kernel for a part of the input."""


def in_launches(op: Op, x: Operand, whole: Native, find: Find) -> Native:
    """`whole` for as many planes at a time as an accelerator's kernel can take."""
    window, kept = op.window, x.planes[-1:] if op.window.channels_last else ()
    outer = tuple(map(range, x.planes[: len(x.planes) - len(kept)]))
    room = base.LAUNCH_CELLS // math.prod(kept) // max(map(math.prod, (window.sizes, window.outs)))
    if window.channels_last and len(window.axes) > 2:  # One side of the grid is batch times depth.
        room = min(room, base.GRID // max(window.sizes[0], window.outs[0]))
    if math.prod(map(len, outer)) <= room:
        return whole

    def run(*operands: Any) -> Any:
        results = new_results(op, operands[0])
        for some in chunks.boxes(outer, chunks.fitting(outer, room)):
            box = tuple([slice(each.start, each.stop) for each in some])
            kernel = find(op, x._replace(planes=(*map(len, some), *kept)))
            assert kernel is not None
            made = kernel.run(*[each if each is None else each[box] for each in operands])
            for result, values in zip(results, unpacked(made), strict=True):
                result[box] = values
        return packed(results)

    return Native(run, whole.nanoseconds)


def in_parts(op: Op, x: Operand, whole: Native, find: Find) -> Native | None:
    """`whole` for some images at a time or, of a large image, for some of its rows, on a CPU."""
    first, channels = op.window.axes[0], x.planes[-1] if op.window.channels_last else 0
    nbytes = ceil_div(whole.spare_bytes * max(channels, 1), math.prod(x.planes))
    strips = [_Strip(op, range(first.out if op.transposed else first.size), range(op.sizes[0]), 0)]
    if nbytes > base.MOST_BYTES:
        rows = first.out * chunks.MOST_BYTES // nbytes
        is_indexed = type(op) is OrderStatistic and op.has_wide_winners
        if is_indexed or op.transposed or op.window.placement != "sliding" or rows < 4 * first.span:
            return None
        strips = [_strip(op, outs) for outs in chunks.pieces(range(first.out), rows)]

    def run(operand: Tensor, *others: None) -> Any:
        results, dim = new_results(op, operand), len(x.planes)
        groups = chunks.groups(tuple(map(range, x.planes)), nbytes, channels)
        for planes, (piece, read, written, skipped) in itertools.product(groups, strips):
            kernel = find(piece, x._replace(planes=tuple(map(len, planes))))
            assert kernel is not None
            given = part(operand, *planes, read, *map(range, operand.shape[dim + 1 :]))
            for result, values in zip(results, unpacked(kernel.run(given, *others)), strict=True):
                target = part(result, *planes, written, *map(range, op.sizes[1:]))
                target.copy_(values.narrow(dim, skipped, len(written)))
        return packed(results)

    return Native(run, whole.nanoseconds)


class _Strip(NamedTuple):
    """An op on the rows `read` that makes the rows `written`, after so many others."""

    op: Op
    read: range
    written: range
    skipped: int


def _strip(op: Op, outs: range) -> _Strip:
    """The kernels pad both ends of any input, and the rows that this spoils are skipped."""
    first, *rest = op.window.axes
    skipped = min(ceil_div(first.begin, first.stride), outs.start)
    stop = (outs.stop - 1) * first.stride + first.span
    cells = range((outs.start - skipped) * first.stride, min(stop, first.size))
    axis = first._replace(size=len(cells))
    axis = axis._replace(out=outputs(axis, bool(ceil_mode(op.window.axes))))
    return _Strip(replace(op, window=op.window._replace(axes=(axis, *rest))), cells, outs, skipped)
