"""The variance, logsumexp and soft pooling of segments, with the reducers of sliding windows."""

from dataclasses import replace

from torch import Tensor

from poolgpu._engines.triton.bags import segments
from poolgpu._engines.triton.reducers import softmax, variance
from poolgpu._engines.triton.smooth import gradient_reducers, reducer_of
from poolgpu._ops.bags.smooth import SegmentGradient, SegmentSmooth, SegmentTangent


def statistic(op: SegmentSmooth, x: Tensor, places: Tensor) -> list[Tensor]:
    reducer = reducer_of(op, x.dtype, variance.Moments, softmax.Exponentials)
    return segments.reduce(op, reducer, {"x": x}, places)


def tangent(op: SegmentTangent, a: Tensor, x: Tensor, places: Tensor) -> list[Tensor]:
    reducer = reducer_of(op.of, x.dtype, variance.VarianceTangent, softmax.SoftmaxTangent)
    return segments.reduce(op, reducer, {"x": x, "a": a}, places)


def gradient(op: SegmentGradient, grad: Tensor, x: Tensor, places: Tensor) -> list[Tensor]:
    assert isinstance(op.of, SegmentSmooth)
    of, (seeding, joining) = replace(op.of, fill=0), gradient_reducers(op.of, x.dtype)
    seeds = [of.new_results(x.new_empty((), dtype=d).expand(x.shape))[0] for d in joining.stored]
    segments.reduce(of, seeding, {"x": x, "grad": grad}, places, seeds)
    states = {f"state{at}": seed for at, seed in enumerate(seeds)}
    return segments.spread(op, joining, {"x": x} | states, places)
