"""The reducers that weigh each cell by its exponential: logsumexp and soft pooling."""

import numpy as np

from poolgpu.testing._arrays import Array, finite
from poolgpu.testing._problem import Problem
from poolgpu.testing._reducers.cells import OFFSET_ERROR, Answer, Cells, Expected


class _Softmax:
    """Each window's softmax. It is all 0 where the largest cell is not finite."""

    def __init__(self, cells: Cells) -> None:
        x = np.where(cells.live, cells.values, -np.inf)
        self.peak = x.max(axis=-1, keepdims=True)
        self.undefined = ~(self.peak < np.inf)
        powers = finite(np.exp(x - self.peak)) * np.isfinite(self.peak)
        self.total = np.maximum(powers.sum(axis=-1, keepdims=True), 1)
        self.weights = powers / self.total
        self.gaps = np.where(powers > 0, self.peak - x, 0)
        # An exponential's relative error is the absolute error of its argument.
        self.relative = cells.precision.of_sum(cells.taps) * (2 + self.gaps)
        # Backward may start from the rounded result, whose absolute error grows with its size.
        self.offset = np.minimum(cells.precision.unit * finite(np.abs(self.peak)), OFFSET_ERROR)


def logsumexp(problem: Problem, cells: Cells) -> Expected:
    softmax = _Softmax(cells)
    weights, logarithm = softmax.weights, np.log(softmax.total)
    error = cells.precision.unit * (finite(np.abs(softmax.peak)) + logarithm)
    error = error + (weights * softmax.relative).sum(axis=-1, keepdims=True)

    def backward(gradient: Array) -> tuple[Answer, ...]:
        errors = weights * (2 * softmax.relative + softmax.offset)
        return (cells.chain_rule(gradient, weights, errors, softmax.undefined),)

    return Expected(Answer((softmax.peak + logarithm)[..., 0], error[..., 0]), backward)


def soft(problem: Problem, cells: Cells) -> Expected:
    softmax = _Softmax(cells)
    weights, gaps, tiny = softmax.weights, softmax.gaps, cells.precision.tiny
    mean_gap = (weights * gaps).sum(axis=-1, keepdims=True)
    value = np.where(cells.count > 0, (softmax.peak - mean_gap)[..., 0], 0)
    magnitudes = finite(np.abs(softmax.peak)) + gaps
    errors = (weights * softmax.relative + np.minimum(weights, tiny)) * magnitudes
    error = errors.sum(axis=-1) + cells.count * tiny

    def backward(gradient: Array) -> tuple[Answer, ...]:
        slopes = weights * (1 + mean_gap - gaps)
        weight_errors = weights * 2 * (softmax.relative + softmax.offset) + np.minimum(
            weights, tiny
        )
        errors = weight_errors * (1 + mean_gap + gaps)
        return (cells.chain_rule(gradient, slopes, errors, softmax.undefined),)

    return Expected(Answer(value, error), backward)
