"""Variance, logsumexp and soft pooling, and their first derivatives.

Each has a careful `Method` that is right for any input. Where the host may read values, floats
narrower than float64 first try quicker ones. Each leaves to the next only the windows that it may
have got wrong, so no result depends on a cell outside its window.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.smooth import softmax, variance
from poolgpu._engines.tensor.smooth.method import Method, Windows
from poolgpu._engines.tensor.strategy import strategy_of
from poolgpu._engines.tensor.sums import count
from poolgpu._engines.tensor.tensors import both, keep, new_results, store
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._engines.tensor.traversal.chunks import Chunk
from poolgpu._engines.tensor.traversal.folds import State
from poolgpu._engines.tensor.traversal.patches import Patch
from poolgpu._engines.tensor.traversal.sweep import Sweep, sweep_for
from poolgpu._ops.smooth import Gradient, Smooth, Tangent, Variance
from poolgpu._ops.tensors import working_dtype


def _methods(op: Smooth, x: Tensor, is_for_slopes: bool = False) -> Sequence[Method]:
    dtype = working_dtype(x.dtype)
    if isinstance(op, Variance):
        methods = variance.methods(op, dtype)
    else:
        methods = softmax.methods(op, dtype, is_for_slopes)
    return methods if strategy_of(x).reads_values and x.dtype != torch.float64 else methods[-1:]


def _sweep(op: Smooth | Tangent, x: Tensor, transposed: bool = False) -> Sweep:
    values = 8 if isinstance(op, Tangent) else 4
    return sweep_for(op.window, x, values * working_dtype(x.dtype).itemsize, transposed)


def _loaded(state: State, identity: Sequence[float], patch: Patch, kept: Tensor | None) -> State:
    pairs = zip(state, identity, strict=True)
    return tuple([patch.padded(keep(x, kept, none), none, x.dtype) for x, none in pairs])


def _windows(
    op: Smooth | Tangent,
    method: Method,
    chunk: Chunk,
    x: Tensor,
    mask: Tensor | None,
    a: Tensor | None = None,
) -> Windows:
    """With tangents `a` of the cells, the values are the tangents of the windows."""
    fold = method.fold if a is None else method.forward.fold

    def load(patch: Patch) -> State:
        cells = scratch.converted(patch.cells(x, op.window.padding_value), method.dtype)
        if a is None:
            state = method.of_cells(cells)
        else:
            state = method.forward.of_cells(cells, scratch.converted(patch.cells(a), method.dtype))
        return _loaded(state, fold.identity, patch, patch.kept(mask))

    state = _sweep(op, x).reduce(chunk, load, fold)
    windows = method.finish(
        state[: len(method.fold.identity)],
        lambda: count(op.window, mask, chunk, method.dtype, x.device),
    )
    if a is None:
        return windows
    seeds, has_slope = windows.seeds(windows.values.new_ones(()))
    return windows._replace(values=keep(method.forward.tangent(seeds, state), has_slope))


def statistic(op: Smooth, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    return _pooled(op, _methods(op, x), x, mask)


def tangent(op: Tangent, a: Tensor, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    return _pooled(op, _methods(op.of, x, is_for_slopes=True), x, mask, a)


def _pooled(
    op: Smooth | Tangent,
    methods: Sequence[Method],
    x: Tensor,
    mask: Tensor | None,
    a: Tensor | None = None,
) -> list[Tensor]:
    (result,) = new_results(op, x)
    for chunk in _sweep(op, x).chunks(x):
        target, left = chunk.of(result), None
        for method in methods:
            values, is_lost, _ = _windows(op, method, chunk, x, mask, a)
            target.copy_(values if left is None else torch.where(left, values, target))
            if is_lost is None or not (left := is_lost if left is None else left & is_lost).any():
                break
    return [result]


def gradient(op: Gradient, grad: Tensor, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    """The sum of what each method's windows pass on to their cells."""
    window, (result,), dtype = op.window, new_results(op, grad), working_dtype(x.dtype)
    planes, outs = tuple(map(range, x.shape[: -len(window.axes)])), tuple(map(range, window.outs))
    # Any cell may need any window, so the windows of whole planes are kept.
    channels = len(planes[-1]) if window.channels_last else 0
    nbytes = 4 * dtype.itemsize * math.prod(window.outs) * max(channels, 1)
    for some in chunks.groups(strategy_of(x), planes, nbytes, channels):
        windows, cells = Chunk(some, outs), Chunk(some, tuple(map(range, window.sizes)))
        total = target = cells.of(result)
        pending = windows.of(grad) != 0
        for at, method in enumerate(_methods(op.of, x, is_for_slopes=True)):
            seeds, has_more = _seeds(op.of, method, windows, pending, grad, x, mask)
            if at == 0 and has_more and dtype != target.dtype:
                total = scratch.like(target, (), dtype)
            for chunk, slopes in _slopes(op.of, method, windows, seeds, x, mask) if seeds else ():
                (Tensor.add_ if at else Tensor.copy_)(chunk.inside(cells, total), slopes)
            del seeds
            if not has_more:
                break
        store(target, total)
    return [result]


def _seeds(
    op: Smooth,
    method: Method,
    windows: Chunk,
    pending: Tensor,
    grad: Tensor,
    x: Tensor,
    mask: Tensor | None,
) -> tuple[State, bool]:
    """What each `pending` window passes on, and whether any stays pending for the next method."""
    identity, has_more = method.transpose.identity, False
    seeds = [scratch.as_result(pending, op.window, op.window.outs, method.dtype) for _ in identity]
    for chunk in _sweep(op, x).cut(*windows):
        left, *targets = (chunk.inside(windows, each) for each in (pending, *seeds))
        _, is_lost, seeds_for = _windows(op, method, chunk, x, mask)
        state, has_slope = seeds_for(scratch.converted(chunk.of(grad), method.dtype))
        passes = both(both(left, has_slope), None if is_lost is None else ~is_lost)
        for target, each, none in zip(targets, state, identity, strict=True):
            target.copy_(keep(each, passes, none))
        if is_lost is None:
            left.zero_()
        else:
            has_more |= bool(left.logical_and_(is_lost).any())
    return tuple(seeds), has_more


def _slopes(
    op: Smooth, method: Method, windows: Chunk, seeds: State, x: Tensor, mask: Tensor | None
) -> Iterator[tuple[Chunk, Tensor]]:
    """The gradient that the `seeds` of some whole planes give, a chunk of cells at a time."""
    sweep, fold = _sweep(op, x, transposed=True), method.transpose

    def load(patch: Patch) -> State:
        state = tuple([Chunk(patch.planes, patch.real).inside(windows, each) for each in seeds])
        return _loaded(state, fold.identity, patch, None)

    for chunk in sweep.cut(windows.planes, sweep.results):
        state = sweep.reduce(chunk, load, fold)
        slopes = method.gradient(state, scratch.converted(chunk.of(x), method.dtype))
        yield chunk, keep(slopes, Patch(op.window, *chunk, chunk.outs).kept(mask))
