"""Lp pooling and the generalized mean."""

import numpy as np

from poolgpu.testing._arrays import Array, finite
from poolgpu.testing._problem import Problem
from poolgpu.testing._reducers.cells import Answer, Cells, Expected
from poolgpu.testing._reducers.order import extreme_magnitude


def norm(problem: Problem, cells: Cells) -> Expected:
    """`(weight * sum(x ** p)) ** (1 / p)`, which is Lp or GeM."""
    p, learnt = np.asarray(problem.p, float).reshape(-1, 1, 1), isinstance(problem.p, np.ndarray)
    if problem.reducer == "lp" and np.isinf(p).all():
        return extreme_magnitude(cells, is_max=p.item() > 0)
    live, x, count, precision = cells.live, cells.values, cells.count[..., None], cells.precision
    slope: Array | float = 1.0
    weight: Array | float = 1.0
    if problem.reducer == "gem":
        x, slope, weight = np.maximum(x, problem.eps), ~(x < problem.eps), 1 / np.maximum(count, 1)
    elif problem.absolute:
        x, slope = np.abs(x), np.sign(x)
    else:
        weight = problem.taps / np.maximum(problem.padded_taps[:, None], 1)

    # In units of the cell with the largest power, so that float64's own range is no limit.
    ordinary = live & np.isfinite(x) & (x != 0)
    largest = np.where(ordinary, np.abs(x), 0).max(axis=-1, keepdims=True)
    smallest = np.where(ordinary, np.abs(x), np.inf).min(axis=-1, keepdims=True)
    unit = np.where(largest == 0, 1, np.where(p > 0, largest, smallest))
    powers = np.where(live, np.power(x / unit, p), 0) * weight
    total = powers.sum(axis=-1, keepdims=True)
    y = np.where(count > 0, np.power(total, 1 / p) * unit, 0)

    # The root's error follows from the sum's, which cancellation can make as large as it likes.
    magnitude = np.abs(powers).sum(axis=-1, keepdims=True)
    cancellation = np.where(np.isfinite(magnitude) & (magnitude > 0), magnitude / np.abs(total), 1)
    sum_error = precision.of_sum(cells.taps) * (1 + np.abs(p) / 2) * cancellation
    relative = sum_error / np.abs(p) + precision.unit
    error = finite(np.abs(y) * relative) + count * precision.tiny
    lost = sum_error > 0.01
    error = np.where(lost & (p == 1), precision.of_sum(cells.taps) * 2 * magnitude * unit, error)
    # Libraries disagree on the powers of -inf and -0, and either may be called right.
    disputed = live & np.signbit(x) & np.where(p > 0, np.isinf(x), ~ordinary)
    error = np.where(
        (lost | disputed.any(-1, keepdims=True) & (p % 2 != 0)) & (p != 1), np.inf, error
    )

    def backward(gradient: Array) -> tuple[Answer, ...]:
        gradient = gradient[..., None]
        ratio = x / y
        factor = np.power(ratio, p - 1) * weight * slope
        flat = (y == 0) | (x == 0) & (p < 1) | (slope == 0)
        terms = np.where(flat, 0, factor) * gradient
        logs = np.where(ordinary & (y != 0), finite(np.log(np.abs(ratio))), 0)
        # A power goes through a logarithm, whose own rounding grows with its size.
        bound = np.abs(p - 1) * (relative + precision.unit * np.abs(logs) / 4)
        errors = np.abs(terms) * (bound + precision.of_sum(cells.taps))
        errors = errors + precision.tiny * (1 + np.abs(gradient)) * (1 + weight)
        # No derivative exists at a value that is not finite, nor can a ratio out of range be held.
        undefined = lost | ~np.isfinite(y) | np.isinf(error)
        undefined = undefined | (live & ~np.isfinite(x)).any(axis=-1, keepdims=True)
        undefined = undefined | (p < 1) & (p > 0) & ordinary & (np.abs(ratio) < precision.tiny)
        errors = np.where(undefined, np.inf, errors)
        answers = [Answer(cells.sum_by_cell(terms, live), cells.sum_by_cell(errors, live))]
        if learnt:
            shares, outer = np.where(count > 0, powers / total, 0), gradient * y / p
            value = outer[..., 0] * (shares * logs).sum(axis=-1)
            # The derivative is a difference of two terms, each about `y * log(y) / p`.
            spread = 1 + np.abs(logs) + np.abs(finite(np.log(y)))
            size = np.abs(outer * (sum_error + relative)) * shares * spread
            size = np.where(undefined, np.inf, size + precision.tiny)
            answers.append(Answer(value.sum(axis=1), size.sum(axis=(1, 2))))
        return tuple(answers)

    return Expected(Answer(y[..., 0], error[..., 0]), backward)
