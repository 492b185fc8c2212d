"""Each reducer in plain numpy: gather every window's cells, then reduce them.

Floats come as float64 and integers in their own dtype. Arrays are (planes, cells) on the input's
side, (planes, windows) on the output's, and (planes, windows, taps) in between.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.oracle.windows import ABSENT, CONSTANT


class Precision(NamedTuple):
    """The arithmetic in which a dtype is accumulated."""

    unit: float
    """A sum's error, relative to the sum of its terms' magnitudes."""
    tiny: float
    """Magnitudes below this may be flushed."""

    def of_sum(self, terms):
        """The bound for so many terms. It stops growing at 256, past which sums go in levels."""
        return self.unit * min(max(terms / 64, 1), 4)


SINGLE = Precision(1e-6, float(np.finfo(np.float32).tiny))
DOUBLE = Precision(1e-14, float(np.finfo(np.float64).tiny))


class Answer(NamedTuple):
    """A result before its one rounding. With no `error` its bits are fixed.

    Where `error` is infinite the formula has no settled value, and any result passes.
    """

    value: np.ndarray
    error: np.ndarray | None = None


class Expected(NamedTuple):
    output: Answer
    backward: Callable[[np.ndarray], tuple[Answer, ...]]
    """From the output's gradient to the input's, then that of GeM's tensor `p` for each plane."""
    indices: np.ndarray | None = None


class _Cells:
    """The cells of every window. Those that are `live` count; those with a `source` are inputs."""

    def __init__(self, table, x, mask, constant):
        self.input_shape = x.shape
        self.source = np.broadcast_to(table, (len(x), *table.shape[1:]))
        rows = np.arange(len(x))[:, None, None]
        self.flat = rows * x.shape[1] + np.maximum(table, 0)
        self.values = np.where(table == CONSTANT, constant, x.ravel()[self.flat])
        self.live, self.is_masked = self.source != ABSENT, mask is not None
        if self.is_masked:
            self.live = self.live & ((table == CONSTANT) | mask.ravel()[self.flat])
        self.count = self.live.sum(axis=-1)
        self.taps = table.shape[-1]

    def gather_gradient(self, terms, where):
        """For each input cell, the sum of the `terms` of the taps that read it."""
        where = where & (self.source >= 0)
        terms = np.broadcast_to(terms, where.shape)[where]
        sums = np.bincount(self.flat[where], terms, math.prod(self.input_shape))
        return sums.reshape(self.input_shape).astype(np.float64, copy=False)

    def summed_gradient(self, terms, where, precision):
        flushed = precision.tiny / precision.unit
        scale = self.gather_gradient(np.abs(terms) + flushed, where)
        terms_per_cell = self.gather_gradient(1.0, where).max(initial=0)
        error = _finite(scale) * precision.of_sum(terms_per_cell)
        return Answer(self.gather_gradient(terms, where), error)


def pool(problem, table, x, mask, constant, p, precision):
    """`p` is a number, or for GeM an array with one for each plane."""
    compute = REDUCERS[problem.reducer].compute
    return compute(problem, _Cells(table, x, mask, constant), p, precision)


def unpool(x, indices, size):
    output = np.zeros((len(x), size), x.dtype)
    writer = np.full((len(x), size), -1)
    rows, columns = np.indices(x.shape)
    np.maximum.at(writer, (rows, indices), columns)
    last = writer[rows, indices] == columns
    output[rows[last], indices[last]] = x[last]

    def backward(gradient):
        return (Answer(np.where(last, gradient[rows, indices], 0), np.zeros(x.shape)),)

    return Expected(Answer(output), backward)


def _finite(array):
    return np.where(np.isfinite(array), array, 0)


def _extremes(dtype):
    if dtype.kind == "f":
        return np.array([-np.inf, np.inf])
    if dtype.kind == "b":
        return np.array([False, True])
    return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)


def _order_statistic(problem, cells, p, precision):
    return _select(cells, problem.reducer, precision)


def _select(cells, reducer, precision, absolute=False):
    values = np.abs(cells.values) if absolute else cells.values
    lowest, highest = _extremes(values.dtype)
    nan = cells.live & (values != values)
    numbers = cells.live & ~nan
    if reducer == "median":
        ranked = np.sort(np.where(numbers, values, highest), axis=-1)
        best = np.take_along_axis(ranked, np.maximum(cells.count - 1, 0)[..., None] // 2, -1)
        nan_tap = nan.argmax(axis=-1)
        nothing = np.nan if values.dtype.kind == "f" else values.dtype.type(0)
    else:
        nothing, reduce = (lowest, np.max) if reducer == "max" else (highest, np.min)
        best = reduce(np.where(numbers, values, nothing), axis=-1, keepdims=True)
        nan_tap = cells.taps - 1 - nan[..., ::-1].argmax(axis=-1)
    tap = np.where(nan.any(axis=-1), nan_tap, (numbers & (values == best)).argmax(axis=-1))
    tap, found = tap[..., None], cells.count > 0
    value = np.where(found, np.take_along_axis(values, tap, -1)[..., 0], 0 if absolute else nothing)
    indices = np.where(found, np.take_along_axis(cells.source, tap, -1)[..., 0], -1)

    def backward(gradient):
        winner = cells.live & (np.arange(cells.taps) == tap)
        terms = gradient[..., None]
        if absolute:
            terms = terms * np.sign(cells.values)
        answer = cells.summed_gradient(terms, winner, precision)
        if absolute:
            answer.error[np.isnan(answer.value)] = np.inf
        return (answer,)

    return Expected(Answer(value), backward, indices)


def _divisor(problem, cells):
    if problem.reducer == "sum":
        return np.ones_like(cells.count)
    if problem.divisor_override is not None:
        return np.full_like(cells.count, problem.divisor_override)
    if problem.count_include_pad and not cells.is_masked:
        return np.broadcast_to(problem.padded, cells.count.shape)
    return np.maximum(cells.count, 1)


def _total(problem, cells, p, precision):
    terms, divisor = np.where(cells.live, cells.values, 0), _divisor(problem, cells)
    total = terms.sum(axis=-1)
    if total.dtype.kind == "i":
        truncated = np.abs(total) // np.abs(divisor) * np.sign(total) * np.sign(divisor)
        return Expected(Answer(truncated), None)
    scale = _finite(np.abs(terms).sum(axis=-1) / np.abs(divisor))
    error = scale * precision.of_sum(cells.taps) + cells.count * precision.tiny

    def backward(gradient):
        return (cells.summed_gradient((gradient / divisor)[..., None], cells.live, precision),)

    return Expected(Answer(total / divisor, error), backward)


def _norm(problem, cells, p, precision):
    """`(weight * sum(x ** p)) ** (1 / p)`, which is Lp or GeM."""
    if problem.reducer == "lp" and math.isinf(p):
        return _select(cells, "max" if p > 0 else "min", precision, absolute=True)
    live, x, learnt = cells.live, cells.values, isinstance(p, np.ndarray)
    p = p[:, None, None] if learnt else np.full((1, 1, 1), float(p))
    count = cells.count[..., None]
    slope, weight = 1.0, 1.0
    if problem.reducer == "gem":
        x, slope, weight = np.maximum(x, problem.eps), ~(x < problem.eps), 1 / count
    elif problem.absolute:
        x, slope = np.abs(x), np.sign(x)
    else:
        weight = math.prod(problem.kernel) / problem.padded[:, None]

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
    doubt = precision.of_sum(cells.taps) * (1 + np.abs(p) / 2) * cancellation
    relative = doubt / np.abs(p) + precision.unit
    error = _finite(np.abs(y) * relative) + count * precision.tiny
    lost = doubt > 0.01
    error = np.where(lost & (p == 1), precision.of_sum(cells.taps) * 2 * magnitude * unit, error)
    # Libraries disagree on the powers of -inf and -0, and either may be called right.
    odd_base = (live & np.signbit(x) & np.where(p > 0, np.isinf(x), ~ordinary)).any(
        -1, keepdims=True
    )
    error = np.where((lost | odd_base & (p % 2 != 0)) & (p != 1), np.inf, error)

    def backward(gradient):
        gradient = gradient[..., None]
        ratio = x / y
        factor = np.power(ratio, p - 1) * weight * slope
        flat = (y == 0) | (x == 0) & (p < 1) | (slope == 0)
        terms = np.where(flat, 0, factor) * gradient
        logs = np.where(ordinary & (y != 0), _finite(np.log(np.abs(ratio))), 0)
        # A power goes through a logarithm, whose own rounding grows with its size.
        bound = np.abs(p - 1) * (relative + precision.unit * np.abs(logs) / 4)
        errors = np.abs(terms) * (bound + precision.of_sum(cells.taps))
        errors = errors + precision.tiny * (1 + np.abs(gradient)) * (1 + weight)
        # No derivative exists at a value that is not finite, nor can a ratio out of range be held.
        unsettled = lost | ~np.isfinite(y) | np.isinf(error)
        unsettled = unsettled | (live & ~np.isfinite(x)).any(axis=-1, keepdims=True)
        unsettled = unsettled | (p < 1) & (p > 0) & ordinary & (np.abs(ratio) < precision.tiny)
        errors = np.where(unsettled, np.inf, errors)
        answers = [Answer(cells.gather_gradient(terms, live), cells.gather_gradient(errors, live))]
        if learnt:
            shares, outer = powers / total, gradient * y / p
            value = outer[..., 0] * (shares * logs).sum(axis=-1)
            # The derivative is a difference of two terms, each about `y * log(y) / p`.
            spread = 1 + np.abs(logs) + np.abs(_finite(np.log(y)))
            size = np.abs(outer * (doubt + relative)) * shares * spread
            size = np.where(unsettled, np.inf, size + precision.tiny)
            answers.append(Answer(value.sum(axis=1), size.sum(axis=(1, 2))))
        return tuple(answers)

    return Expected(Answer(y[..., 0], error[..., 0]), backward)


class Reducer(NamedTuple):
    compute: Callable[..., Expected]
    values: tuple[str, ...]
    """The kinds of floats to try it on. `check` in `run.py` lists them."""
    integers: tuple[str, ...] = ()
    """The dtypes that it takes beside the floats."""
    needs_finite_gradient: bool = False
    """Whether its backward is undefined for an incoming infinity or NaN."""
    slides: bool = True
    """Whether it has the functions `<name>_pool1d` to `<name>_pool3d`."""


INTEGERS = ("bool", "uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64")
FOR_SELECTING = ("normal", "ties", "specials", "denormals", "negative", "ramp", "constant")
_FOR_SUMMING = ("normal", "ties", "positive", "specials", "spike", "huge", "tiny")
_FOR_NORMS = ("normal", "ties", "positive", "positive", "specials", "huge", "tiny", "wide")

REDUCERS = {
    "avg": Reducer(_total, _FOR_SUMMING, ("int64",)),
    "max": Reducer(_order_statistic, FOR_SELECTING, INTEGERS),
    "lp": Reducer(_norm, _FOR_NORMS, needs_finite_gradient=True),
    "min": Reducer(_order_statistic, FOR_SELECTING, INTEGERS),
    "sum": Reducer(_total, _FOR_SUMMING, ("int64",)),
    "median": Reducer(_order_statistic, FOR_SELECTING, INTEGERS),
    "gem": Reducer(_norm, _FOR_NORMS, needs_finite_gradient=True, slides=False),
}
"""The tests, the sweep and the fuzz take their lists of reducers from here."""
