"""Unpooling: by a gather anywhere, and by a scatter where torch writes a row in order."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from poolgpu._engines.tensor.scatters import last_entries
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.tensors import keep, new_results, part, without_missing
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._ops.op import Bounds, Op, Operands, Run
from poolgpu._ops.tensors import bits, new_result
from poolgpu._ops.unpooling import Gather, Invert, check_range


class Scatter(Op):
    """Zeros, with the values of `x` written in turn at `indices`. It stands in for `Unpool`."""

    operands = ("x", "indices")
    transposed = True

    def check(self, operands: Operands, bounds: Bounds) -> None:
        check_range(operands[1], self.window, bounds)

    def backward(self, run: Run, saved: Operands, needs: Sequence[bool], grad: Tensor) -> Operands:
        return (run(Gather(self.window), grad, run(LastWriters(self.window), *saved)),)

    def jvp(self, run: Run, saved: Operands, tangents: Operands) -> Tensor:
        return run(self, tangents[0], *saved)


class LastWriters(Op):
    """`indices` as int32, with -1 for each that a later one repeats."""

    operands = ("indices",)

    def dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        return (torch.int32,)


def invert(op: Invert, index: Tensor) -> list[Tensor]:
    (size,), (result,) = op.sizes, new_results(op, index)
    for some, target in _by_planes(op, index, result):
        named = torch.where((some >= 0) & (some < size), some.long(), size)
        target.copy_(last_entries(named, size))
    return [result]


def gather(op: Gather, x: Tensor, index: Tensor) -> list[Tensor]:
    (result,) = new_results(op, x)
    for cells, some, target in _by_planes(op, x, index.to(x.device), result):
        named, is_named = without_missing(some)
        bits(target).copy_(keep(bits(cells).gather(-1, named.long()), is_named))
    return [result]


def scatter(op: Scatter, x: Tensor, index: Tensor) -> list[Tensor]:
    (result,) = new_results(op, x)
    for values, some, target in _by_planes(op, x, index, result):
        bits(target).zero_().scatter_(-1, some.long(), bits(values))
    return [result]


def last_writers(op: LastWriters, indices: Tensor) -> list[Tensor]:
    (result,) = new_results(op, indices)
    places = torch.arange(indices.shape[-1], dtype=torch.int32, device=indices.device)
    for some, target in _by_planes(op, indices, result):
        named, last = some.long(), new_result(some, op.window, op.window.sizes, torch.int32)
        writers = last.scatter_(-1, named, places.expand(some.shape)).gather(-1, named)
        # The sign of the difference, spread over the word, is -1 where a later one wrote.
        signs = torch.sub(places, writers, out=writers).bitwise_right_shift_(31)
        target.copy_(some).bitwise_or_(signs)
    return [result]


def _by_planes(op: Op, *tensors: Tensor) -> Iterator[Sequence[Tensor]]:
    """The same planes of each tensor, a chunk at a time."""
    first, (axis,) = tensors[0], op.window.axes
    planes, nbytes = tuple(map(range, first.shape[:-1])), max(2 * axis.size, 8 * axis.out)
    strategy = strategy_of(first)
    if math.prod(first.shape[:-1]) * nbytes <= strategy.thread_bytes:
        yield tensors
        return
    # Threads divide a chunk by planes, so it needs several, however large they are.
    for some in chunks.groups(strategy, planes, min(nbytes, strategy.thread_bytes // 2)):
        yield [part(each, *some, range(each.shape[-1])) for each in tensors]
