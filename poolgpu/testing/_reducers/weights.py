"""Sums and averages with a `weight` for each cell."""

import numpy as np
import torch

from poolgpu.testing._arrays import Array, finite
from poolgpu.testing._problem import Problem
from poolgpu.testing._reducers.cells import DOUBLE, Answer, Cells, Expected


def weighted(problem: Problem, cells: Cells, weights: Array) -> tuple[Expected, Array]:
    """The results for a weight on each tap, and which windows are empty.

    `cells` has not applied `min_count`. The second gradient has a weight's for each input cell.
    """
    weights = np.where(cells.live, weights, 0)
    is_empty = (weights != 0).sum(axis=-1, keepdims=True) < problem.min_count
    is_mean = problem.reducer == "avg" and problem.divisor_override is None
    unit, tiny = 2 * cells.precision.of_sum(cells.taps), cells.precision.tiny
    if is_mean:
        # Scaling by a power of two keeps float64's own extremes in range.
        power = np.frexp(np.abs(weights).max(axis=-1, keepdims=True, initial=0))[1]
        scaled = np.ldexp(weights, -power)
        total, mass = (each.sum(axis=-1, keepdims=True) for each in (scaled, np.abs(scaled)))
        is_exact = ((weights == np.round(weights)).all(axis=-1, keepdims=True)) & (power < 12)
        is_unsure = ~is_empty & ~is_exact & ~(np.abs(total) > 4 * unit * mass)
        is_empty |= total == 0
        total = np.where(is_empty, 1, total)
        shares, inverse = scaled / total, np.ldexp(1 / total, -power)
        unit = unit * np.maximum(mass / np.abs(total), 1)  # Weights that cancel lose digits.
    else:
        inverse = np.full(is_empty.shape, 1 / (problem.divisor_override or 1))
        shares, is_unsure = weights * inverse, np.zeros_like(is_empty)
    # A plain sum of no weights is not filled in, so there a weight has its true gradient.
    is_filled = is_empty & (is_mean or problem.min_count > 1 or problem.fill_value is not None)
    terms = np.where((weights != 0) & ~is_filled, shares * cells.values, 0)
    value = terms.sum(axis=-1, keepdims=True)
    error = finite(np.abs(terms * unit).sum(axis=-1, keepdims=True)) + cells.taps * tiny
    largest = torch.finfo(torch.float64 if cells.precision is DOUBLE else torch.float32).max
    # Where products overflow and no sum of the terms' sizes fits, an infinity and NaN are as good.
    overflows = np.abs(finite(cells.values) * weights).sum(axis=-1, keepdims=True) > largest
    is_open = is_unsure | (overflows & ~(np.abs(terms).sum(axis=-1, keepdims=True) < largest))

    def backward(gradient: Array) -> tuple[Answer, ...]:
        gradient, where = gradient[..., None], cells.live & ~(is_filled & ~is_unsure)
        mean = value if is_mean else 0
        # A gradient is scaled as its window is, which leaves it less room than a value has.
        reach = np.maximum(np.abs(gradient), 1) * np.maximum(np.abs(inverse), 1)
        reach = reach * np.where(overflows, largest**0.625 * np.maximum(np.abs(shares), 1), 1)
        is_lost = is_unsure | ~(reach < largest / cells.taps)
        slopes = gradient * shares
        errors = np.where(is_lost, np.inf, np.abs(slopes) * unit + np.abs(gradient) * tiny)
        of_input = cells.summed_gradient(slopes, where, errors)

        sizes = np.abs(cells.values) + (np.abs(terms).sum(axis=-1, keepdims=True) if is_mean else 0)
        errors = np.abs(gradient) * (
            np.abs(inverse) * (2 * unit * sizes + cells.taps * tiny) + tiny
        )
        errors = np.where(is_lost | ~(reach * sizes < largest / cells.taps), np.inf, errors)
        slopes = finite(gradient * inverse * (cells.values - mean))
        return of_input, cells.summed_gradient(slopes, where, errors)

    output = Answer(value[..., 0], np.where(is_open, np.inf, error)[..., 0])
    return Expected(output, backward), (is_empty & ~is_unsure)[..., 0]
