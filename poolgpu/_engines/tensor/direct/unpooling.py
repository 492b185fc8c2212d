"""Unpooling by a scatter, which on a CPU writes each row in order, so that the last writer wins."""

import torch
from torch import Tensor

from poolgpu._engines.base import DeclinedError, Shortcut
from poolgpu._engines.tensor.direct.batches import Call, as_matrix, flat, in_samples
from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.strategy import HOST
from poolgpu._engines.tensor.tensors import cached_table
from poolgpu._engines.tensor.unpooling import Scatter
from poolgpu._ops.tensors import bits
from poolgpu._platform.pages import on_huge_pages


def shortcut(call: Call, trains: bool) -> Shortcut:
    (axis,), inner = call.window.axes, call.block.inner
    cells, values = axis.size * inner, axis.out * inner
    if 4 * values < cells and 4 * call.block.cells <= base.MOST_BYTES:  # Chunks would be tiny.
        call = call.whole()
    has_rows = inner == len(call.spans) == 1

    def as_rows(count: int, indices: Tensor, of_values: Tensor, of_cells: Tensor) -> list[Tensor]:
        """With one row for each sample."""
        if has_rows:
            return [indices if indices.itemsize == 8 else indices.long(), of_values, of_cells]
        matrices = as_matrix(of_values, count, values), as_matrix(of_cells, count, cells)
        return [in_samples(indices, count, inner), *matrices]

    def forward(x: Tensor, indices: Tensor) -> Tensor:
        if inner > 1:  # A huge index could wrap round into range.
            least, most = torch.aminmax(flat(indices := call.windows.dense(indices)))
            if least.item() < 0 or most.item() >= axis.size:
                raise DeclinedError
        y = on_huge_pages(call.cells.new(x))
        # A scatter would copy all of a half type to float32 and back.
        given = [each if each.itemsize > 2 else bits(each) for each in (call.windows.dense(x), y)]
        for chunk in call.chunks(call.windows.dense(indices), *given):
            places, source, target = as_rows(*chunk)
            try:
                target.zero_().scatter_(-1, places, source)
            except RuntimeError as error:  # An index is out of range.
                raise DeclinedError from error
        return y

    def backward(grad: Tensor, indices: Tensor) -> Tensor:
        """Each value writes its number, and gets a gradient only if that number is still there."""
        found, numbers = on_huge_pages(call.windows.new(grad)), _numbers(values)
        given = call.windows.dense(indices), bits(found), bits(call.cells.dense(grad))
        for chunk in call.chunks(*given):
            places, target, source = as_rows(*chunk)
            last = numbers.new_empty(source.shape).scatter_(
                -1, places, numbers.expand(places.shape)
            )
            last = last.gather(-1, places)
            torch.gather(source, -1, places, out=target).mul_(torch.eq(last, numbers, out=last))
        return found

    return Shortcut(forward, 0, Scatter(call.window), backward) if trains else Shortcut(forward, 0)


@cached_table
def _numbers(count: int) -> Tensor:
    return torch.arange(count, dtype=torch.int16 if count <= 1 << 15 else torch.int32, device=HOST)
