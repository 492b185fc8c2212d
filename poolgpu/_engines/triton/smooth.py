"""Variance, logsumexp and soft pooling, and their first derivatives in either mode."""

import torch
from torch import Tensor

from poolgpu._engines.triton.codegen.tracing import Given
from poolgpu._engines.triton.launch import planned
from poolgpu._engines.triton.reducers import softmax, variance
from poolgpu._engines.triton.reducers.base import Reducer
from poolgpu._engines.triton.traversals.plan import named, reduce
from poolgpu._ops.smooth import SOFT, STD, Gradient, Smooth, Tangent, Variance
from poolgpu._ops.tensors import new_result, working_dtype


def reducer_of(
    op: Smooth,
    cells: torch.dtype,
    moments: type[variance.Moments],
    exponentials: type[softmax.Exponentials],
) -> Reducer:
    """Of the two classes, the one that suits `op`."""
    dtype = working_dtype(cells)
    if isinstance(op, Variance):
        return moments(dtype, op.reducer is STD, Given(float(op.correction), dtype))
    return exponentials(dtype, op.reducer is SOFT)


def gradient_reducers(op: Smooth, cells: torch.dtype) -> tuple[Reducer, Reducer]:
    """The one that finds seeds, and the one that joins them."""
    seeding = reducer_of(op, cells, variance.VarianceSeeds, softmax.SoftmaxSeeds)
    if isinstance(seeding, softmax.Exponentials):
        return seeding, softmax.SoftmaxGradient(seeding.dtype, seeding.is_soft)
    return seeding, variance.Lines(seeding.dtype)


@planned
def statistic(op: Smooth, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    reducer = reducer_of(op, x.dtype, variance.Moments, softmax.Exponentials)
    results = op.new_results(x)
    reduce(reducer, op.window, named(op.window, x=x, mask=mask), results)
    return results


@planned
def tangent(op: Tangent, a: Tensor, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    reducer = reducer_of(op.of, x.dtype, variance.VarianceTangent, softmax.SoftmaxTangent)
    results = op.new_results(a)
    reduce(reducer, op.window, named(op.window, x=x, a=a, mask=mask), results)
    return results


@planned
def gradient(op: Gradient, grad: Tensor, x: Tensor, mask: Tensor | None) -> list[Tensor]:
    """Finds each window's *seed*, the few numbers from which its gradient at any cell follows.

    Each cell then joins the seeds of its windows, which are the states of a second reducer.
    """
    window, results = op.window, op.new_results(grad)
    seeding, joining = gradient_reducers(op.of, x.dtype)
    seeds = [new_result(x, window, window.outs, dtype) for dtype in joining.stored]
    cells = named(window, x=x, mask=mask)
    reduce(seeding, window, cells | {"grad": grad}, seeds)
    reduce(joining, window, cells | {f"state{at}": s for at, s in enumerate(seeds)}, results, True)
    return results
