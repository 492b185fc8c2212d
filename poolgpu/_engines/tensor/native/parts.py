"""Gives a kernel a large input in parts.

On a CPU that bounds its indices and copies. On an accelerator, some kernels count in 32 bits.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.native.base import Native, Operand
from poolgpu._engines.tensor.native.indexed import IndexedExtreme
from poolgpu._engines.tensor.native.kernels import ceil_mode, outputs
from poolgpu._engines.tensor.tensors import new_results, part
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._ops.geometry.window import ceil_div
from poolgpu._ops.op import Op, Results, packed, unpacked


def in_parts(
    op: Op, x: Operand, whole: Native, find: Callable[[Op, Operand], Native | None]
) -> Native | None:
    """`whole` for some images at a time, or for strips of a large one. `find` gives their kernels.

    An image is a plane, with all its channels if those are innermost.
    """
    window, first, dim = op.window, op.window.axes[0], len(x.planes)
    images = tuple(map(range, x.planes[: dim - window.channels_last]))
    channels = tuple(map(range, x.planes[len(images) :]))
    count = math.prod(map(len, images))
    strips = [_Strip(op, range(first.out if op.transposed else first.size), range(op.sizes[0]), 0)]
    if not x.strategy.has_costs:
        cells = math.prod(map(len, channels)) * max(map(math.prod, (window.sizes, window.outs)))
        room = base.LAUNCH_CELLS // cells
        if window.channels_last and len(window.axes) > 2:  # A grid's side is batch times depth.
            room = min(room, base.GRID // max(first.size, first.out))
    elif whole.spare_bytes > base.MOST_BYTES:
        nbytes = ceil_div(whole.spare_bytes, count)
        room, rows = (n * x.strategy.chunk_bytes // nbytes for n in (1, first.out))
        if nbytes > base.MOST_BYTES:
            if op.transposed or window.placement != "sliding" or rows < 4 * first.span:
                return None
            strips = [_strip(op, outs) for outs in chunks.pieces(range(first.out), rows)]
    else:
        return whole
    if count <= room:
        return whole

    def run(*operands: Tensor | None) -> Results:
        assert operands[0] is not None
        results, others = new_results(op, operands[0]), operands[0].shape[dim + 1 :]
        for some, strip in itertools.product(chunks.cut(images, room), strips):
            planes = *some, *channels
            kernel = find(strip.op, x._replace(planes=tuple(map(len, planes))))
            assert kernel is not None
            box = *planes, strip.read, *map(range, others)
            given = [each if each is None else part(each, *box) for each in operands]
            made = unpacked(kernel.run(*given))
            if type(op) is IndexedExtreme and strip.read.start:
                made[1].add_(strip.read.start * math.prod(window.sizes[1:]))
            for result, values in zip(results, made, strict=True):
                target = part(result, *planes, strip.written, *map(range, op.sizes[1:]))
                target.copy_(values.narrow(dim, strip.skipped, len(strip.written)))
        return packed(results)

    return Native(run, whole.nanoseconds)


class _Strip(NamedTuple):
    """An op on the rows `read`. After so many `skipped` rows, it makes the rows `written`."""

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
