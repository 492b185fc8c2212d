"""Each reducer in plain numpy: gather every window's cells, then reduce them.

Floats come as float64 and integers in their own dtype. Arrays are (planes, cells) on the input's
side, (planes, windows) on the output's, and (planes, windows, taps) in between.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from poolgpu.testing._arrays import INTEGERS
from poolgpu.testing._problem import Problem
from poolgpu.testing._reducers import norms, order, softmax, sums, variance
from poolgpu.testing._reducers.cells import Cells, Expected

Values = Literal[
    "normal", "ties", "positive", "negative", "ramp", "constant", "sparse", "offset", "plateaus",
    "logits", "denormals", "huge", "tiny", "largest", "wide", "spike", "specials",
]  # fmt: skip
"""The kinds of random floats, which `_inputs.py` makes."""
_Kinds = tuple[Values, ...]


class Reducer(NamedTuple):
    compute: Callable[[Problem, Cells], Expected]
    values: _Kinds
    """The kinds of floats to try it on, plainest first."""
    integers: tuple[str, ...] = ()
    """The dtypes that it takes beside the floats."""
    gradients: _Kinds = ("normal", "normal", "spike", "specials")
    """The kinds of floats for which its backward is defined."""


_FOR_ORDER: _Kinds = ("ties", "ramp", "normal", "specials", "denormals", "negative", "constant")
_FOR_SUMS: _Kinds = ("ties", "normal", "positive", "specials", "spike", "huge", "tiny")
_FOR_NORMS: _Kinds = ("ties", "normal", "positive", "positive", "specials", "huge", "tiny", "wide")
_FOR_VARIANCE: _Kinds = (*_FOR_SUMS, "offset", "offset", "plateaus", "wide")
_FOR_SOFTMAX: _Kinds = (*_FOR_SUMS, "offset", "logits", "negative", "constant", "largest")
_FINITE: _Kinds = ("normal", "positive", "sparse")

REDUCERS = {
    "avg": Reducer(sums.total, _FOR_SUMS, ("int64",)),
    "sum": Reducer(sums.total, _FOR_SUMS, INTEGERS),
    "blur": Reducer(sums.weighted_sum, (*_FOR_SUMS, "largest")),
    "roi_align": Reducer(sums.weighted_sum, _FOR_SUMS),
    "max": Reducer(order.extreme, _FOR_ORDER, INTEGERS),
    "min": Reducer(order.extreme, _FOR_ORDER, INTEGERS),
    "median": Reducer(order.median, _FOR_ORDER, INTEGERS),
    "quantile": Reducer(order.quantile, (*_FOR_ORDER, "largest"), INTEGERS),
    "mode": Reducer(order.mode, _FOR_ORDER, INTEGERS),
    "lp": Reducer(norms.norm, _FOR_NORMS, gradients=_FINITE),
    "gem": Reducer(norms.norm, _FOR_NORMS, gradients=_FINITE),
    "var": Reducer(variance.variance, _FOR_VARIANCE, gradients=_FINITE),
    "std": Reducer(variance.variance, (*_FOR_VARIANCE, "largest"), gradients=_FINITE),
    "logsumexp": Reducer(softmax.logsumexp, _FOR_SOFTMAX, gradients=_FINITE),
    "soft": Reducer(softmax.soft, _FOR_SOFTMAX, gradients=_FINITE),
}


def reducer_of(name: str) -> Reducer:
    """The row of a `Problem`'s reducer. Unpooling has none, and is tried on the values of max."""
    return REDUCERS["max" if name == "unpool" else name]
