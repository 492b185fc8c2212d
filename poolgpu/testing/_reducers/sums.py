"""Sums, averages and weighted sums."""

import numpy as np

from poolgpu.testing._arrays import Array, finite
from poolgpu.testing._problem import Problem
from poolgpu.testing._reducers.cells import Answer, Cells, Expected

_SHORT_SUM = 32
"""So many terms stay within `Precision.unit` even if each addition rounds the same way."""


def total(problem: Problem, cells: Cells) -> Expected:
    terms, divisor = np.where(cells.live, cells.values, 0), _divisor(problem, cells)

    def backward(gradient: Array) -> tuple[Answer, ...]:
        return (cells.summed_gradient((gradient / divisor)[..., None], cells.live),)

    if terms.dtype.kind != "f":
        # Python's integers never overflow. Only a result that does not fit wraps round.
        sums = np.asarray(terms.astype(object).sum(axis=-1))
        exact = abs(sums) // abs(divisor) * np.where((sums < 0) == (divisor < 0), 1, -1)
        return Expected(Answer(np.array(exact % 2**64, np.uint64).view(np.int64)), backward)
    # An average that fits must not overflow on the way, so each term is divided first if need be.
    shares, sums = terms / divisor[..., None], terms.sum(axis=-1)
    value = np.where(np.isfinite(sums), sums / divisor, shares.sum(axis=-1))
    return Expected(Answer(value, _error(cells, shares)), backward)


def weighted_sum(problem: Problem, cells: Cells) -> Expected:
    weights, weight_errors = problem.weights, problem.weight_errors
    assert weights is not None
    values = np.where(cells.live, cells.values, 0)
    error = _error(cells, values * weights)
    if weight_errors is not None:
        error = error + _error_from_weights(values, weight_errors).sum(axis=-1)

    def backward(gradient: Array) -> tuple[Answer, ...]:
        gradient = gradient[..., None]
        errors = None if weight_errors is None else _error_from_weights(gradient, weight_errors)
        return (cells.summed_gradient(gradient * weights, cells.live, errors),)

    return Expected(Answer((values * weights).sum(axis=-1), error), backward)


def _divisor(problem: Problem, cells: Cells) -> Array:
    if problem.reducer == "sum":
        return np.ones_like(cells.count)
    if problem.divisor_override is not None:
        return np.full_like(cells.count, problem.divisor_override)
    if problem.count_include_pad and not cells.is_masked:
        return np.broadcast_to(np.maximum(problem.padded_taps, 1), cells.count.shape)
    return np.maximum(cells.count, 1)


def _error(cells: Cells, terms: Array) -> Array:
    scale = finite(np.abs(terms).sum(axis=-1))
    share = cells.precision.of_sum(cells.taps) * (1 + _repeats(terms))
    return scale * share + cells.count * cells.precision.tiny


def _repeats(terms: Array) -> Array | bool:
    """Whether a long sum is mostly equal terms. Their roundings add up, where others cancel."""
    if terms.shape[-1] <= _SHORT_SUM:
        return False
    ordered = np.sort(terms, axis=-1)
    is_repeated = (ordered[..., 1:] == ordered[..., :-1]) & (ordered[..., 1:] != 0)
    return is_repeated.sum(axis=-1) > _SHORT_SUM


def _error_from_weights(values: Array, weight_errors: Array) -> Array:
    """A weight that is a little off may be 0 or not, so any result passes beside an infinity."""
    return np.where(np.isfinite(values), np.abs(values) * weight_errors, np.inf)
