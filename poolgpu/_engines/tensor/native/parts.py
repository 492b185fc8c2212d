"""Gives a kernel a huge batch in parts, since on an accelerator some count in 32 bits."""

import math
from collections.abc import Callable

from torch import Tensor

from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.native.base import Native, Operand
from poolgpu._engines.tensor.tensors import new_results, part
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._ops.op import Op, Results, packed, unpacked


def in_parts(
    op: Op, x: Operand, whole: Native, find: Callable[[Op, Operand], Native | None]
) -> Native:
    """`whole` for some images at a time. `find` gives their kernels.

    An image is a plane, with all its channels if those are innermost.
    """
    window, first, dim = op.window, op.window.axes[0], len(x.planes)
    images = tuple(map(range, x.planes[: dim - window.channels_last]))
    channels = tuple(map(range, x.planes[len(images) :]))
    cells = math.prod(map(len, channels)) * max(map(math.prod, (window.sizes, window.outs)))
    room = base.LAUNCH_CELLS // cells
    if window.channels_last and len(window.axes) > 2:  # A grid's side is batch times depth.
        room = min(room, base.GRID // max(first.size, first.out))
    if math.prod(map(len, images)) <= room:
        return whole

    def run(*operands: Tensor | None) -> Results:
        assert operands[0] is not None
        results, others = new_results(op, operands[0]), operands[0].shape[dim:]
        for some in chunks.cut(images, room):
            planes = *some, *channels
            kernel = find(op, x._replace(planes=tuple(map(len, planes))))
            assert kernel is not None
            box = *planes, *map(range, others)
            made = kernel.run(*[each if each is None else part(each, *box) for each in operands])
            for result, values in zip(results, unpacked(made), strict=True):
                part(result, *planes, *map(range, op.sizes)).copy_(values)
        return packed(results)

    return Native(run)
