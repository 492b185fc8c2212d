"""What each reducer is given, and what it gives back."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from poolgpu.testing._arrays import Array, finite, rounded
from poolgpu.testing._problem import Problem
from poolgpu.testing._windows import ABSENT, CONSTANT


class Precision(NamedTuple):
    """The arithmetic in which a dtype is accumulated."""

    unit: float
    """A sum's error, relative to the sum of its terms' magnitudes."""
    tiny: float
    """Magnitudes below this may be flushed."""

    def of_sum(self, terms: float) -> float:
        """The bound for so many terms. It stops growing at 256, past which sums go in levels."""
        return self.unit * min(max(terms / 64, 1), 4)


SINGLE = Precision(1e-6, float(np.finfo(np.float32).tiny))
DOUBLE = Precision(1e-14, float(np.finfo(np.float64).tiny))

OFFSET_ERROR = 1e-3
"""The largest relative error that a large offset, common to a window's cells, may cause."""


class Answer(NamedTuple):
    """A result before its one rounding. With no `error` its bits are fixed.

    Where `error` is infinite the formula has no defined value, and any result passes.
    """

    value: Array
    error: Array | None = None

    def map(self, function: Callable[[Array], Array]) -> "Answer":
        return Answer(function(self.value), None if self.error is None else function(self.error))


class Expected(NamedTuple):
    output: Answer
    backward: Callable[[Array], tuple[Answer, ...]]
    """From the output's gradient to the input's, then that of any weights or of GeM's `p`."""
    indices: Array | None = None


class Cells:
    """The taps of every window, as arrays of (planes, windows, taps).

    A tap is `live` if it counts. Its `source` is the cell that it reads, or negative for padding.
    """

    def __init__(
        self, problem: Problem, table: Array, x: Array, mask: Array | None, dtype: torch.dtype
    ) -> None:
        self.input_shape, self.precision = x.shape, DOUBLE if dtype == torch.float64 else SINGLE
        constant = rounded(np.array(problem.padding_value, x.dtype), dtype)
        self.source = np.broadcast_to(table, (len(x), *table.shape[1:]))
        rows = np.arange(len(x))[:, None, None]
        self.flat = rows * x.shape[1] + np.maximum(table, 0)
        # An axis of no cells can still have segments, which are all empty.
        cells = x.ravel() if x.size else np.zeros(1, x.dtype)
        self.values = np.where(table == CONSTANT, constant, cells[self.flat])
        self.live, self.is_masked = self.source != ABSENT, mask is not None
        if mask is not None and x.size:
            self.live = self.live & ((table == CONSTANT) | mask.ravel()[self.flat])
        self.live = self.live & (self.live.sum(axis=-1, keepdims=True) >= problem.min_count)
        self.count = self.live.sum(axis=-1)
        self.taps = table.shape[-1]

    def sum_by_cell(self, terms: Array | float, where: Array) -> Array:
        """For each input cell, the sum of the `terms` of the taps that read it."""
        where = where & (self.source >= 0)
        terms = np.broadcast_to(terms, where.shape)[where]
        sums = np.bincount(self.flat[where], terms, math.prod(self.input_shape))
        return sums.reshape(self.input_shape).astype(np.float64, copy=False)

    def summed_gradient(self, terms: Array, where: Array, errors: Array | None = None) -> Answer:
        """`sum_by_cell` with the error of that sum, and any `errors` that the terms bring."""
        flushed = self.precision.tiny / self.precision.unit
        scale = self.sum_by_cell(np.abs(terms) + flushed, where)
        terms_per_cell = self.sum_by_cell(1.0, where).max(initial=0)
        error = finite(scale) * self.precision.of_sum(terms_per_cell)
        if errors is not None:
            error = error + self.sum_by_cell(errors, where)
        return Answer(self.sum_by_cell(terms, where), error)

    def chain_rule(self, gradient: Array, slopes: Array, errors: Array, undefined: Array) -> Answer:
        """The input's gradient, from the derivative of each window by each of its taps.

        An `undefined` window has no derivative, and may give its cells anything. But no window
        gives anything if its own gradient is 0.
        """
        gradient = gradient[..., None]
        terms = np.where(undefined, 0, slopes) * gradient
        errors = np.where(undefined, np.inf, (errors + self.precision.tiny) * np.abs(gradient))
        return self.summed_gradient(terms, self.live & (gradient != 0), errors)
