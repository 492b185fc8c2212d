"""The reducers that pick a cell of the window, or blend two: max, min, median, quantile, mode."""

import numpy as np

from poolgpu.testing._arrays import Array, finite
from poolgpu.testing._problem import Problem
from poolgpu.testing._reducers.cells import Answer, Cells, Expected
from poolgpu.testing._windows import Refused

PICKS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}
"""The interpolations of a quantile that pick a cell, each with its way to round the rank."""
BLENDS = ("linear", "midpoint")


def extreme(problem: Problem, cells: Cells) -> Expected:
    return _extreme(cells, cells.values, problem.reducer == "max")


def extreme_magnitude(cells: Cells, is_max: bool) -> Expected:
    """Lp with an infinite power."""
    chosen = _extreme(cells, np.abs(cells.values), is_max, np.sign(cells.values))
    return chosen._replace(output=Answer(np.where(cells.count > 0, chosen.output.value, 0)))


def median(problem: Problem, cells: Cells) -> Expected:
    return _pick(cells, _tap_of_rank(cells, _ranked(cells), (cells.count - 1) // 2))


def mode(problem: Problem, cells: Cells) -> Expected:
    ranked, ranks = _ranked(cells), np.arange(cells.taps)
    starts_run = ranked != np.roll(ranked, 1, axis=-1)
    place_in_run = ranks - np.maximum.accumulate(np.where(starts_run, ranks, 0), axis=-1)
    end_of_longest = np.where(ranks < cells.count[..., None], place_in_run, -1).argmax(axis=-1)
    return _pick(cells, _tap_of_rank(cells, ranked, end_of_longest))


def quantile(problem: Problem, cells: Cells) -> Expected:
    ranked, rank = _ranked(cells), float(problem.q) * np.maximum(cells.count - 1, 0)
    if problem.interpolation in PICKS:
        return _pick(cells, _tap_of_rank(cells, ranked, PICKS[problem.interpolation](rank)))
    if problem.interpolation not in BLENDS or ranked.dtype.kind != "f":
        raise Refused(f"no interpolation {problem.interpolation!r} for this dtype")

    low_tap, high_tap = (_tap_of_rank(cells, ranked, near(rank)) for near in (np.floor, np.ceil))
    low, high = (_pick(cells, tap).output.value for tap in (low_tap, high_tap))
    is_blend = low_tap != high_tap
    share = np.where(is_blend, rank % 1 if problem.interpolation == "linear" else 0.5, 0)
    value = np.where(is_blend, low * (1 - share) + high * share, low)
    unit, tiny = cells.precision
    error = np.where(is_blend, unit * finite(np.maximum(np.abs(low), np.abs(high))) + tiny, 0)

    def backward(gradient: Array) -> tuple[Answer, ...]:
        is_low, is_high = _is_tap(cells, low_tap), _is_tap(cells, high_tap)
        shares = np.where(is_low, 1 - share[..., None], share[..., None])
        errors = (unit * finite(np.abs(gradient)) * is_blend)[..., None]
        return (cells.summed_gradient(gradient[..., None] * shares, is_low | is_high, errors),)

    return Expected(Answer(value, error), backward)


def _limits(dtype: np.dtype) -> Array:
    if dtype.kind == "f":
        return np.array([-np.inf, np.inf])
    if dtype.kind == "b":
        return np.array([False, True])
    return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)


def _extreme(cells: Cells, values: Array, is_max: bool, slopes: Array | None = None) -> Expected:
    nan = cells.live & (values != values)
    numbers = cells.live & ~nan
    nothing = _limits(values.dtype)[0 if is_max else 1]
    candidates = np.where(numbers, values, nothing)
    best = candidates.max(-1, keepdims=True) if is_max else candidates.min(-1, keepdims=True)
    last_nan = cells.taps - 1 - nan[..., ::-1].argmax(axis=-1)
    tap = np.where(nan.any(axis=-1), last_nan, (numbers & (values == best)).argmax(axis=-1))
    return _chosen(cells, values, tap, nothing, slopes)


def _ranked(cells: Cells) -> Array:
    """Each window's numbers in rising order, and then filler."""
    numbers = cells.live & (cells.values == cells.values)
    return np.sort(np.where(numbers, cells.values, _limits(cells.values.dtype)[1]), axis=-1)


def _tap_of_rank(cells: Cells, ranked: Array, rank: Array) -> Array:
    """The first tap that holds the value of that rank, or the first NaN if there is one."""
    nan = cells.live & (cells.values != cells.values)
    holds = cells.live & (cells.values == _at(ranked, np.maximum(rank, 0).astype(int))[..., None])
    return np.where(nan.any(axis=-1), nan.argmax(axis=-1), holds.argmax(axis=-1))


def _pick(cells: Cells, tap: Array) -> Expected:
    dtype = cells.values.dtype
    return _chosen(cells, cells.values, tap, np.array(np.nan if dtype.kind == "f" else 0, dtype))


def _chosen(
    cells: Cells, values: Array, tap: Array, nothing: Array, slopes: Array | None = None
) -> Expected:
    """The result that is the value at each window's `tap`, or `nothing` for an empty window."""
    found = cells.count > 0

    def backward(gradient: Array) -> tuple[Answer, ...]:
        if slopes is None:
            return (cells.summed_gradient(gradient[..., None], _is_tap(cells, tap)),)
        terms = gradient[..., None] * slopes
        errors = np.where(np.isnan(terms), np.inf, 0)
        return (cells.summed_gradient(terms, _is_tap(cells, tap), errors),)

    value = np.where(found, _at(values, tap), nothing)
    return Expected(Answer(value), backward, np.where(found, _at(cells.source, tap), -1))


def _at(array: Array, tap: Array) -> Array:
    return np.take_along_axis(array, tap[..., None], -1)[..., 0]


def _is_tap(cells: Cells, tap: Array) -> Array:
    return cells.live & (np.arange(cells.taps) == tap[..., None])
