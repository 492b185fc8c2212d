"""Variance and standard deviation."""

import numpy as np

from poolgpu.testing._arrays import Array, finite
from poolgpu.testing._problem import Problem
from poolgpu.testing._reducers.cells import OFFSET_ERROR, Answer, Cells, Expected


def variance(problem: Problem, cells: Cells) -> Expected:
    live, count, precision = cells.live, cells.count[..., None], cells.precision
    freedom = count - problem.correction
    is_nan = (freedom <= 0) | (count == 0)
    is_nan |= (live & ~np.isfinite(cells.values)).any(axis=-1, keepdims=True)

    # In units of a power of two near the largest cell, so that float64's own range is no limit.
    x = np.where(live, finite(cells.values), 0)
    peak, exponent = np.frexp(np.abs(x).max(axis=-1, keepdims=True))
    x = np.ldexp(x, -exponent)
    # Measured from one of the cells, so that a common offset costs no digits.
    x = np.where(live, x - np.take_along_axis(x, live.argmax(axis=-1)[..., None], -1), 0)
    deviations = np.where(live, x - x.sum(axis=-1, keepdims=True) / count, 0)
    squares = (deviations**2).sum(axis=-1, keepdims=True)
    varies, spread, std = squares > 0, np.sqrt(squares / count), np.sqrt(squares / freedom)

    # A rounded mean moves each deviation, by more the further the cells are from 0.
    relative = np.minimum(precision.unit * peak / spread, OFFSET_ERROR)
    relative = np.where(varies, relative + 4 * precision.of_sum(cells.taps), 0)
    slope_errors = relative * (spread + np.abs(deviations)) / freedom
    if problem.reducer == "std":
        value = np.ldexp(std, exponent)
        slopes = np.where(varies, deviations / (freedom * std), 0)
        slope_errors = np.where(varies, slope_errors / std, 0)
    else:
        value = np.ldexp(squares / freedom, 2 * exponent)
        slopes = np.ldexp(2 * deviations / freedom, exponent)
        slope_errors = np.ldexp(2 * slope_errors, exponent)
    error = finite(value * relative) + precision.tiny * varies

    def backward(gradient: Array) -> tuple[Answer, ...]:
        return (cells.chain_rule(gradient, slopes, slope_errors, is_nan),)

    return Expected(Answer(np.where(is_nan, np.nan, value)[..., 0], error[..., 0]), backward)
