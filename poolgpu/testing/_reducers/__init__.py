"""Each reducer in plain numpy: gather every window's cells, then reduce them.

Floats come as float64 and integers in their own dtype. Arrays are (planes, cells) on the input's
side, (planes, windows) on the output's, and (planes, windows, taps) in between.
"""

from collections.abc import Callable
from typing import NamedTuple

from poolgpu.testing._arrays import INTEGERS
from poolgpu.testing._problem import Problem
from poolgpu.testing._reducers import norms, order, softmax, sums, variance
from poolgpu.testing._reducers.cells import Cells, Expected


class Reducer(NamedTuple):
    compute: Callable[[Problem, Cells], Expected]
    values: tuple[str, ...]
    """The kinds of floats to try it on, plainest first. `_inputs.py` makes them."""
    integers: tuple[str, ...] = ()
    """The dtypes that it takes beside the floats."""
    gradients: tuple[str, ...] = ("normal", "normal", "spike", "specials")
    """The kinds of floats for which its backward is defined."""


_FOR_SELECTING = ("ties", "ramp", "normal", "specials", "denormals", "negative", "constant")
_FOR_SUMMING = ("ties", "normal", "positive", "specials", "spike", "huge", "tiny")
_FOR_NORMS = ("ties", "normal", "positive", "positive", "specials", "huge", "tiny", "wide")
_FOR_VARIANCE = (*_FOR_SUMMING, "offset", "offset", "plateaus", "wide")
_FOR_SOFTMAX = (*_FOR_SUMMING, "offset", "logits", "negative", "constant", "largest")
_FINITE = ("normal", "positive", "sparse")

REDUCERS = {
    "avg": Reducer(sums.total, _FOR_SUMMING, ("int64",)),
    "sum": Reducer(sums.total, _FOR_SUMMING, INTEGERS),
    "blur": Reducer(sums.weighted_sum, (*_FOR_SUMMING, "largest")),
    "roi_align": Reducer(sums.weighted_sum, _FOR_SUMMING),
    "max": Reducer(order.extreme, _FOR_SELECTING, INTEGERS),
    "min": Reducer(order.extreme, _FOR_SELECTING, INTEGERS),
    "median": Reducer(order.median, _FOR_SELECTING, INTEGERS),
    "quantile": Reducer(order.quantile, (*_FOR_SELECTING, "largest"), INTEGERS),
    "mode": Reducer(order.mode, _FOR_SELECTING, INTEGERS),
    "lp": Reducer(norms.norm, _FOR_NORMS, gradients=_FINITE),
    "gem": Reducer(norms.norm, _FOR_NORMS, gradients=_FINITE),
    "var": Reducer(variance.variance, _FOR_VARIANCE, gradients=_FINITE),
    "std": Reducer(variance.variance, (*_FOR_VARIANCE, "largest"), gradients=_FINITE),
    "logsumexp": Reducer(softmax.logsumexp, _FOR_SOFTMAX, gradients=_FINITE),
    "soft": Reducer(softmax.soft, _FOR_SOFTMAX, gradients=_FINITE),
}


def traits(name: str) -> Reducer:
    """The row that says what to try a problem's reducer on. Unpooling takes what max does."""
    return REDUCERS["max" if name == "unpool" else name]
