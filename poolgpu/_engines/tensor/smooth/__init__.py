"""Variance, logsumexp and soft pooling, and their first derivatives.

Each has a careful `Method` that is right for any input. Where the host may read values, quicker
ones go first, except for a logsumexp in float64. Each leaves to the next only the windows that it
may have got wrong, so no result depends on a cell outside its window.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.smooth import softmax, variance
from poolgpu._engines.tensor.smooth.method import Method, Windows
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.sums import count
from poolgpu._engines.tensor.tensors import both, keep, new_results
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._engines.tensor.traversal.chunks import Chunk
from poolgpu._engines.tensor.traversal.folds import State
from poolgpu._engines.tensor.traversal.patches import Patch
from poolgpu._engines.tensor.traversal.sweep import sweep_for
from poolgpu._ops.smooth import Gradient, Smooth, Tangent, Variance
from poolgpu._ops.tensors import working_dtype


def statistic(op: Smooth, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    return _Call(op, x, mask).pooled(*new_results(op, x))


def tangent(op: Tangent, a: Tensor, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    return _Call(op, x, mask, a).pooled(*new_results(op, x))


def gradient(op: Gradient, grad: Tensor, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    """The sum of what each method's windows pass on to their cells."""
    window, (result,), dtype = op.window, new_results(op, grad), working_dtype(x.dtype)
    planes, outs = tuple(map(range, x.shape[: -len(window.axes)])), tuple(map(range, window.outs))
    # Any cell may need any window, so the windows of whole planes are kept.
    call, channels = _Call(op, x, mask), len(planes[-1]) if window.channels_last else 0
    nbytes = 4 * dtype.itemsize * math.prod(window.outs) * max(channels, 1)
    for some in chunks.groups(strategy_of(x), planes, nbytes, channels):
        windows, cells = Chunk(some, outs), Chunk(some, tuple(map(range, window.sizes)))
        total = target = cells.of(result)
        pending = windows.of(grad) != 0
        for at, method in enumerate(call.methods):
            seeds, has_more = call.seeds(method, windows, pending, grad)
            if at == 0 and has_more and dtype != target.dtype:
                total = scratch.like(target, (), dtype)
            for chunk, slopes in call.slopes(method, windows, seeds) if seeds else ():
                (Tensor.add_ if at else Tensor.copy_)(chunk.inside(cells, total), slopes)
            del seeds
            if not has_more:
                break
        target.copy_(total)
    return [result]


def _loaded(state: State, identity: Sequence[float], patch: Patch, kept: Tensor | None) -> State:
    pairs = zip(state, identity, strict=True)
    return tuple([patch.padded(keep(x, kept, none), none, x.dtype) for x, none in pairs])


class _Call:
    """The operands of one op. With tangents `a` of the cells, it pools to the windows' tangents."""

    def __init__(
        self,
        op: Smooth | Gradient | Tangent,
        x: Tensor,
        mask: Tensor | None,
        a: Tensor | None = None,
    ) -> None:
        self.window, self.x, self.mask, self.a = op.window, x, mask, a
        of, dtype = op if isinstance(op, Smooth) else op.of, working_dtype(x.dtype)
        if isinstance(of, Variance):
            methods = variance.methods(of, dtype, is_for_tangents=a is not None)
        else:
            methods = softmax.methods(of, dtype, is_for_slopes=of is not op)
        tries_all = strategy_of(x).reads_values and (
            x.dtype != torch.float64 or isinstance(of, Variance)
        )
        self.methods = methods if tries_all else methods[-1:]
        self.cell_bytes = (4 if a is None else 8) * dtype.itemsize
        self.sweep = sweep_for(op.window, x, self.cell_bytes)

    def pooled(self, result: Tensor) -> list[Tensor]:
        for chunk in self.sweep.chunks(self.x):
            target, left = chunk.of(result), None
            for method in self.methods:
                values, is_lost, _ = self._windows(method, chunk)
                target.copy_(values if left is None else torch.where(left, values, target))
                left = None if is_lost is None else both(left, is_lost)
                if left is None or not left.any():
                    break
        return [result]

    def _windows(self, method: Method, chunk: Chunk) -> Windows:
        x, a, dtype = self.x, self.a, method.dtype
        fold = method.fold if a is None else method.forward.fold

        def load(patch: Patch) -> State:
            cells = scratch.converted(patch.cells(x, self.window.padding_value), dtype)
            if a is None:
                state = method.of_cells(cells)
            else:
                state = method.forward.of_cells(cells, scratch.converted(patch.cells(a), dtype))
            return _loaded(state, fold.identity, patch, patch.kept(self.mask))

        state = self.sweep.reduce(chunk, load, fold)
        counts = partial(count, self.window, self.mask, chunk, dtype, x.device)
        windows = method.finish(state[: len(method.fold.identity)], counts)
        if a is None:
            return windows
        seeds, has_slope = windows.seeds(windows.values.new_ones(()))
        return windows._replace(values=keep(method.forward.tangent(seeds, state), has_slope))

    def seeds(
        self, method: Method, outs: Chunk, pending: Tensor, grad: Tensor
    ) -> tuple[State, bool]:
        """What each `pending` window passes on, and whether any is left for the next method."""
        identity, window, has_more = method.transpose.identity, self.window, False
        seeds = [scratch.as_result(pending, window, window.outs, method.dtype) for _ in identity]
        for chunk in self.sweep.cut(*outs):
            left, *targets = (chunk.inside(outs, each) for each in (pending, *seeds))
            _, is_lost, seeds_for = self._windows(method, chunk)
            state, has_slope = seeds_for(scratch.converted(chunk.of(grad), method.dtype))
            passes = both(both(left, has_slope), None if is_lost is None else ~is_lost)
            for target, each, none in zip(targets, state, identity, strict=True):
                target.copy_(keep(each, passes, none))
            if is_lost is None:
                left.zero_()
            else:
                has_more |= bool(left.logical_and_(is_lost).any())
        return tuple(seeds), has_more

    def slopes(self, method: Method, outs: Chunk, seeds: State) -> Iterator[tuple[Chunk, Tensor]]:
        """The gradient that the `seeds` of some whole planes give, a chunk of cells at a time."""
        sweep = sweep_for(self.window, self.x, self.cell_bytes, transposed=True)

        def load(patch: Patch) -> State:
            state = tuple([Chunk(patch.planes, patch.real).inside(outs, each) for each in seeds])
            return _loaded(state, method.transpose.identity, patch, None)

        for chunk in sweep.cut(outs.planes, sweep.results):
            state = sweep.reduce(chunk, load, method.transpose)
            slopes = method.gradient(state, scratch.converted(chunk.of(self.x), method.dtype))
            yield chunk, keep(slopes, Patch(self.window, *chunk, chunk.outs).kept(self.mask))
