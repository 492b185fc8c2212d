"""The steps of unpooling."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from poolgpu._engines.tensor.scatters import last_entries
from poolgpu._engines.tensor.tensors import keep, new_results, part
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._ops.op import Op
from poolgpu._ops.tensors import bits, new_result
from poolgpu._ops.unpooling import Gather, Invert, LastWriters, Scatter


def invert(op: Invert, index: Tensor) -> list[Tensor]:
    (size,), (result,) = op.sizes, new_results(op, index)
    for some, target in _by_planes(op, index, result):
        target.copy_(
            last_entries(torch.where((some >= 0) & (some < size), some.long(), size), size)
        )
    return [result]


def gather(op: Gather, x: Tensor, index: Tensor) -> list[Tensor]:
    (result,) = new_results(op, x)
    for cells, some, target in _by_planes(op, x, index.to(x.device), result):
        named, is_named = _named(some)
        found = bits(cells).gather(-1, named)
        bits(target).copy_(keep(found, is_named))
    return [result]


def scatter(op: Scatter, x: Tensor, index: Tensor) -> list[Tensor]:
    """A CPU writes a row's values in order."""
    (result,) = new_results(op, x)
    for values, some, target in _by_planes(op, x, index, result):
        if op.checks_range or some.amin() >= 0:
            bits(target).zero_().scatter_(-1, some.long(), bits(values))
        else:  # No cell is named twice, so adding is writing, and adding 0 is skipping.
            named, is_named = _named(some)
            bits(target).zero_().scatter_add_(-1, named, keep(bits(values), is_named))
    return [result]


def last_writers(op: LastWriters, indices: Tensor) -> list[Tensor]:
    (result,) = new_results(op, indices)
    places = torch.arange(indices.shape[-1], dtype=torch.int32, device=indices.device)
    for some, target in _by_planes(op, indices, result):
        named, last = some.long(), new_result(some, op.window, op.window.sizes, torch.int32)
        writers = last.scatter_(-1, named, places.expand(some.shape)).gather(-1, named)
        # The sign of the difference, spread over the word, is -1 where a later one wrote.
        target.copy_(some).bitwise_or_(
            torch.sub(places, writers, out=writers).bitwise_right_shift_(31)
        )
    return [result]


def _named(index: Tensor) -> tuple[Tensor, Tensor | None]:
    """`index` as int64 with 0 for -1, and where it was not -1, unless that is everywhere."""
    if index.is_cpu and index.amin() >= 0:
        return index.long(), None
    return index.clamp(min=0).long(), index >= 0


def _by_planes(op: Op, *tensors: Tensor) -> Iterator[Sequence[Tensor]]:
    """The same planes of each tensor, a chunk at a time."""
    first, (axis,) = tensors[0], op.window.axes
    planes, nbytes = tuple(map(range, first.shape[:-1])), max(2 * axis.size, 8 * axis.out)
    if math.prod(first.shape[:-1]) * nbytes <= chunks.room(first, chunks.THREAD_BYTES):
        yield tensors
        return
    if first.is_cpu:  # Threads share the planes, so a chunk needs several however large they are.
        nbytes = min(nbytes, chunks.THREAD_BYTES // 2)
    for some in chunks.groups(planes, nbytes, is_cpu=first.is_cpu):
        yield [part(each, *some, range(each.shape[-1])) for each in tensors]
