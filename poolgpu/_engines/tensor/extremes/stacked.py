"""Winners of small windows on a CPU, by torch's channels_last kernel, on data in any layout.

That kernel is ten times as quick as torch's other one, and quicker than keys, but its vectors run
across channels. So the taps of all axes but the first are copied out as the pixels of a narrow
image, whose channels are the windows. An index in that image is a winner but for a constant.
"""

import itertools
import math
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._engines.tensor import costs, scratch
from poolgpu._engines.tensor.strategy import HOST, strategy_of
from poolgpu._engines.tensor.tensors import cached_table, keep, part
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._engines.tensor.traversal.chunks import Chunk
from poolgpu._engines.tensor.traversal.runs import window_starts
from poolgpu._engines.tensor.traversal.sweep import Sweep, sweep_for
from poolgpu._engines.tensor.winners import flat
from poolgpu._ops.geometry.window import Axis, Window, ceil_div
from poolgpu._ops.order import OrderStatistic
from poolgpu._ops.tensors import along, result_strides

_MAXIMUM = torch.ops.aten.max_pool2d_with_indices.default


def sweep_of(op: OrderStatistic, x: Tensor) -> Sweep | None:
    """The chunks for a call that should be stacked."""
    window = op.window
    if not (strategy_of(x).has_costs and costs.is_stacked(op, x.dtype)):
        return None
    copies = math.prod(max(axis.kernel / axis.stride, 1) for axis in window.axes[_walks(window) :])
    sweep = sweep_for(window, x, int(x.element_size() * copies), is_padded=True)
    return sweep if sweep.holds_all_taps else None


def _walks(window: Window) -> bool:
    """Whether the kernel itself can walk down the first axis."""
    return len(window.axes) > 1 and window.axes[0].dilation == 1


def pool(
    op: OrderStatistic, sweep: Sweep, chunk: Chunk, x: Tensor, mask: Tensor | None, *results: Tensor
) -> bool:
    """Writes a chunk's values and winners, and returns whether they are exact."""
    patch, is_least = sweep.patch(*chunk, sweep.terms), op.reducer.prefers_least
    cells, kept = patch.cells(x, op.window.padding_value), patch.kept(mask)
    cells = cells.abs() if op.reducer.is_absolute else cells
    cells = patch.padded(keep(-cells if is_least else cells, kept, -math.inf), -math.inf, x.dtype)

    axes, outs = list(sweep.window.axes), list(map(len, chunk.outs))
    rank, rows, height = len(axes), Axis(1, 1, 1), 1
    if _walks(sweep.window):
        rows, height = axes.pop(0)._replace(out=outs.pop(0)), cells.shape[-rank]
    images = _images(cells, axes, outs, height)
    found = _MAXIMUM(images, (rows.kernel, images.shape[-1]), (rows.stride, 1))
    values, winners = targets = [chunk.of(result) for result in results]
    for target, each in zip(targets, found, strict=True):
        target.copy_(each.permute(0, 2, 3, 1)[..., : math.prod(outs)].view(target.shape))
    if is_least:
        values.neg_()
    if rows.out > 1:
        winners.sub_(_origins(rows.out, rows.stride * images.shape[-1], rank, winners.dtype))
    # Padding or a masked cell can only win where the best real cell is an infinity.
    if kept is None and patch.real == patch.ranges:
        return True
    return bool(values.amax() < math.inf if is_least else values.amin() > -math.inf)


def _images(cells: Tensor, axes: Sequence[Axis], outs: Sequence[int], height: int) -> Tensor:
    """Images of that `height`, with a pixel for each tap of the last `axes` in each row.

    The channels are those axes' windows. Spare ones fill the last vector, and hold junk.
    """
    outer, kernel = cells.shape[: -len(axes)], [axis.kernel for axis in axes]
    steps = list(zip(axes, cells.stride()[-len(axes) :], strict=True))
    strides = [a.dilation * step for a, step in steps] + [a.stride * step for a, step in steps]
    taps = cells.as_strided((*outer, *kernel, *outs), (*cells.stride()[: len(outer)], *strides))
    channels = ceil_div(math.prod(outs), costs.LANES) * costs.LANES
    shape = (math.prod(outer) // height, height, math.prod(kernel), channels)
    images = scratch.dense(cells, shape, cells.dtype)
    images[..., : math.prod(outs)].view(taps.shape).copy_(taps)
    return images.permute(0, 3, 1, 2)


def pool_listed(op: OrderStatistic, x: Tensor, starts: Tensor, results: list[Tensor]) -> None:
    """Writes the results of listed windows, whose taps are gathered."""
    window, rank = op.window, len(op.window.axes)
    outs, pitches = tuple(map(range, window.outs)), result_strides(window.sizes, 1, False)
    taps = itertools.product(*[range(axis.kernel) for axis in window.axes])
    offsets = [sum(map(operator.mul, tap, pitches)) for tap in taps]
    nbytes = 4 * max(math.prod(window.sizes), math.prod(window.outs) * (window.cells + 4))
    for planes in chunks.groups(strategy_of(x), tuple(map(range, x.shape[:-rank])), nbytes):
        cells = part(x, *planes, *map(range, window.sizes)).reshape(-1, math.prod(window.sizes))
        own = part(starts, *planes, range(starts.shape[-1]))
        firsts = [window_starts(window, dim, outs[dim], own, x.device) for dim in range(-rank, 0)]
        index = flat(firsts, pitches).reshape(len(cells), -1)
        pixels = x.new_empty(len(offsets), *index.shape)
        for pixel, offset in zip(pixels, offsets, strict=True):
            torch.gather(cells[:, offset:], 1, index, out=pixel)
        image = pixels.view(1, 1, len(offsets), -1).permute(0, 3, 1, 2)
        for result, found in zip(results, _MAXIMUM(image, (1, len(offsets))), strict=False):
            target = part(result, *planes, *outs)
            target.copy_(found.view(target.shape))


@cached_table
def _origins(rows: int, step: int, rank: int, dtype: torch.dtype) -> Tensor:
    """The index of the first tap in each row of windows, modulo the range of `dtype`."""
    return along(torch.arange(0, rows * step, step, device=HOST).to(dtype), -rank)
