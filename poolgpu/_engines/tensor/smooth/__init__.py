"""Variance, logsumexp and soft pooling, and their first derivatives.

Each has a careful `Method` that is right for any input. A CPU first tries quicker ones on floats
narrower than float64, and leaves to the next only the windows for which one cannot vouch. So no
result depends on a cell outside its window.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from poolgpu._engines.tensor import scratch
from poolgpu._engines.tensor.smooth import softmax, variance
from poolgpu._engines.tensor.smooth.method import Method, Windows
from poolgpu._engines.tensor.sums import cells_in
from poolgpu._engines.tensor.tensors import Ranges, both, keep, new_results, part, within
from poolgpu._engines.tensor.traversal import chunks
from poolgpu._engines.tensor.traversal.folds import State
from poolgpu._engines.tensor.traversal.regions import Region
from poolgpu._engines.tensor.traversal.sweep import Chunk, Sweep, sweep_for
from poolgpu._ops.smooth import Gradient, Smooth, Tangent, Variance
from poolgpu._ops.tensors import working_dtype


def _methods(op: Smooth, x: Tensor, is_for_slopes: bool = False) -> Sequence[Method]:
    dtype = working_dtype(x.dtype)
    if isinstance(op, Variance):
        methods = variance.methods(op, dtype)
    else:
        methods = softmax.methods(op, dtype, is_for_slopes)
    return methods if x.is_cpu and x.dtype != torch.float64 else methods[-1:]


def _sweep(op: Smooth | Tangent, x: Tensor, transposed: bool = False) -> Sweep:
    values = 8 if isinstance(op, Tangent) else 4
    return sweep_for(op.window, x, values * working_dtype(x.dtype).itemsize, transposed)


def _loaded(state: State, identity: Sequence[float], region: Region, kept: Tensor | None) -> State:
    pairs = zip(state, identity, strict=True)
    return tuple([region.padded(keep(x, kept, none), none, x.dtype) for x, none in pairs])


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

    def load(region: Region) -> State:
        cells = scratch.converted(region.cells(x, op.window.padding_value), method.dtype)
        if a is None:
            state = method.of_cells(cells)
        else:
            state = method.forward.of_cells(cells, scratch.converted(region.cells(a), method.dtype))
        return _loaded(state, fold.identity, region, region.kept(mask))

    state = _sweep(op, x).reduce(*chunk, load, fold)
    windows = method.finish(
        state[: len(method.fold.identity)],
        lambda: cells_in(op.window, mask, *chunk, method.dtype, x.device),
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
        target, left = part(result, *chunk[0], *chunk[1]), None
        for method in methods:
            values, is_lost, _ = _windows(op, method, chunk, x, mask, a)
            target.copy_(values if left is None else torch.where(left, values, target))
            if is_lost is None or not (left := is_lost if left is None else left & is_lost).any():
                break
    return [result]


def gradient(op: Gradient, grad: Tensor, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    window, (result,) = op.window, new_results(op, grad)
    planes = tuple(map(range, x.shape[: -len(window.axes)]))
    # Any cell may need any window, so the windows of whole planes are kept.
    channels = len(planes[-1]) if window.channels_last else 0
    nbytes = 4 * working_dtype(x.dtype).itemsize * math.prod(window.outs) * max(channels, 1)
    for some in chunks.groups(planes, nbytes, channels, x.is_cpu):
        _Planes(op.of, some, grad, x, mask).write(part(result, *some, *map(range, window.sizes)))
    return [result]


class _Planes:
    """The gradient of some planes, which is the sum of what each method's windows give."""

    def __init__(
        self, op: Smooth, planes: Ranges, grad: Tensor, x: Tensor, mask: Tensor | None
    ) -> None:
        self.op, self.planes, self.x, self.mask = op, planes, x, mask
        self.outs, self.cells = (
            tuple(map(range, each)) for each in (op.window.outs, op.window.sizes)
        )
        self.grad = part(grad, *planes, *self.outs)
        self.left = self.grad != 0
        """The windows that have yet to pass their gradient on."""

    def write(self, target: Tensor) -> None:
        total, dtype = None, working_dtype(target.dtype)
        for method in _methods(self.op, self.x, is_for_slopes=True):
            seeds, has_more = self._seeds(method)
            is_first = total is None
            if total is None:
                is_final = dtype == target.dtype or not has_more
                total = target if is_final else scratch.like(target, (), dtype)
            if seeds:
                self._spread(method, seeds, total, is_first)
            del seeds
            if not has_more:
                break
        if total is not None and total is not target:
            target.copy_(total)

    def _seeds(self, method: Method) -> tuple[State, bool]:
        """What each window passes on, and whether any is left for the next method."""
        window, box, has_more = self.op.window, (*self.planes, *self.outs), False
        identity = method.transpose.identity
        seeds = [scratch.as_result(self.grad, window, window.outs, method.dtype) for _ in identity]
        for chunk in _sweep(self.op, self.x).cut(self.planes, self.outs):
            grad, left, *targets = (
                within(each, box, (*chunk[0], *chunk[1])) for each in (self.grad, self.left, *seeds)
            )
            _, is_lost, seeds_for = _windows(self.op, method, chunk, self.x, self.mask)
            state, has_slope = seeds_for(scratch.converted(grad, method.dtype))
            passes = both(both(left, has_slope), None if is_lost is None else ~is_lost)
            for target, x, none in zip(targets, state, identity, strict=True):
                target.copy_(keep(x, passes, none))
            if is_lost is None:
                left.zero_()
            else:
                has_more |= bool(left.logical_and_(is_lost).any())
        return tuple(seeds), has_more

    def _spread(self, method: Method, seeds: State, total: Tensor, is_first: bool) -> None:
        sweep, fold = _sweep(self.op, self.x, transposed=True), method.transpose

        def load(region: Region) -> State:
            box = (*self.planes, *self.outs), (*region.planes, *region.real)
            return _loaded(tuple([within(x, *box) for x in seeds]), fold.identity, region, None)

        for planes, cells in sweep.cut(self.planes, self.cells):
            region = Region(self.op.window, planes, cells, cells)
            state = sweep.reduce(planes, cells, load, fold)
            slopes = method.gradient(state, scratch.converted(region.of(self.x), method.dtype))
            target = within(total, (*self.planes, *self.cells), (*planes, *cells))
            (target.copy_ if is_first else target.add_)(keep(slopes, region.kept(self.mask)))
