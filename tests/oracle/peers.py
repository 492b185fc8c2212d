"""Results from those who define them: scipy.ndimage, pandas and torch.

The reference and poolgpu are both held to these. Each case is a call in float64, and its result.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage

_rng = np.random.default_rng(0)
IMAGE = _rng.standard_normal((13, 17))
LABELS = _rng.integers(0, 4, (13, 17)).astype(np.float64)
SERIES = np.where(_rng.random((60, 3)) < 0.3, np.nan, _rng.standard_normal((60, 3)))
BATCH = _rng.standard_normal((2, 3, 11, 14))
# Even on one axis and not symmetric, so that a mirrored or shifted footprint shows.
FOOTPRINT = np.array([[1, 1, 0, 0], [0, 1, 1, 1], [0, 1, 0, 0]], bool)

_MODES = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "replicate",
    "wrap": "circular",
    "constant": "zeros",
}
"""scipy's name for each padding mode, and ours."""


class Case(NamedTuple):
    name: str
    x: np.ndarray
    arguments: dict
    peer: Callable
    """From `x` to the result. One that is `in_torch` takes a tensor, and has a gradient."""
    in_torch: bool = False

    def expected(self):
        x = torch.from_numpy(self.x)
        return self.peer(x) if self.in_torch else torch.tensor(np.array(self.peer(self.x)))


def _centred(shape, mode="reflect"):
    """The arguments that place a window of this shape where scipy's filters place it."""
    padding = tuple((k // 2, (k - 1) // 2) for k in shape)
    return {"stride": 1, "padding": padding, "padding_mode": _MODES[mode]}


def _scipy_cases():
    for mode in _MODES:
        arguments = {"kernel_size": (4, 3)} | _centred((4, 3), mode)
        peer = partial(ndimage.uniform_filter, size=(4, 3), mode=mode)
        yield f"uniform_filter {mode}", Case("avg_pool", IMAGE, arguments, peer)
    wide = {"kernel_size": (1, 41)} | _centred((1, 41))
    peer = partial(ndimage.uniform_filter, size=(1, 41))
    yield "uniform_filter past the axis", Case("avg_pool", IMAGE, wide, peer)

    def generic(function):
        return partial(ndimage.generic_filter, function=function)

    shaped = {"footprint": FOOTPRINT} | _centred(FOOTPRINT.shape)
    for label, name, more, peer in (
        ("maximum_filter", "max_pool", {}, ndimage.maximum_filter),
        ("minimum_filter", "min_pool", {}, ndimage.minimum_filter),
        ("grey_erosion", "min_pool", {}, ndimage.grey_erosion),
        # Of an even number of cells, scipy's median is the upper middle one and ours the lower.
        ("rank_filter", "median_pool", {}, partial(ndimage.rank_filter, rank=2)),
        (
            "median_filter",
            "quantile_pool",
            {"q": 0.5, "interpolation": "higher"},
            ndimage.median_filter,
        ),
        ("generic_filter sum", "sum_pool", {}, generic(np.sum)),
        ("generic_filter std", "std_pool", {"correction": 0}, generic(np.std)),
        ("generic_filter norm", "lp_pool", {"norm_type": 2}, generic(np.linalg.norm)),
    ):
        yield label, Case(name, IMAGE, shaped | more, partial(peer, footprint=FOOTPRINT))

    mirrored = shaped | {"footprint": FOOTPRINT[::-1, ::-1], "padding": "same"}
    peer = partial(ndimage.grey_dilation, footprint=FOOTPRINT)
    yield "grey_dilation", Case("max_pool", IMAGE, mirrored, peer)
    # The same footprint, lying across the two outer axes of three, the last one first.
    peer = partial(ndimage.maximum_filter, footprint=FOOTPRINT.T[:, None, :])
    yield "maximum_filter with dim", Case("max_pool", BATCH[0], shaped | {"dim": (2, 0)}, peer)


def _pandas_cases():
    gaps = {"kernel_size": 7, "stride": 1, "padding": "causal", "dim": 0, "min_count": 4}
    gaps |= {"mask": torch.from_numpy(~np.isnan(SERIES)), "fill_value": math.nan}

    def rolling(method, *args, window=None, **kwargs):
        window = {"window": 7, "min_periods": 4} | (window or {})
        return lambda x: getattr(pd.DataFrame(x).rolling(**window), method)(*args, **kwargs)

    for method in ("mean", "sum", "max", "min", "var", "std"):
        name = f"{method.replace('mean', 'avg')}_pool"
        yield f"rolling {method}", Case(name, SERIES, gaps, rolling(method))
    yield "rolling median", Case("quantile_pool", SERIES, gaps | {"q": 0.5}, rolling("median"))
    for way in ("linear", "lower", "higher", "midpoint", "nearest"):
        arguments = gaps | {"q": 0.25, "interpolation": way}
        peer = rolling("quantile", 0.25, interpolation=way)
        yield f"rolling quantile {way}", Case("quantile_pool", SERIES, arguments, peer)
    peer = rolling("var", ddof=0, window={"center": True, "step": 3})
    arguments = gaps | {"stride": 3, "padding": 3, "correction": 0}
    yield "rolling var centred with a step", Case("var_pool", SERIES, arguments, peer)


def _unfolded(reduce):
    return lambda x: reduce(x.unfold(-2, 3, 2).unfold(-2, 4, 1).flatten(-2))


def _blurred(x, kernel, stride, pads, mode):
    taps = torch.from_numpy((np.poly1d((0.5, 0.5)) ** (kernel - 1)).coeffs.copy())
    weight = torch.outer(taps, taps).expand(x.shape[1], 1, -1, -1)
    return F.conv2d(F.pad(x, pads * 2, mode), weight, stride=stride, groups=x.shape[1])


def _torch_cases():
    window = {"kernel_size": (3, 4), "stride": (2, 1)}
    for label, more, reduce in (
        ("var", {}, lambda cells: cells.var(-1)),
        ("std", {"correction": 2}, lambda cells: cells.std(-1, correction=2)),
        ("median", {}, lambda cells: cells.median(-1).values),
        ("quantile", {"q": 0.3}, lambda cells: cells.quantile(0.3, -1)),
        ("logsumexp", {}, lambda cells: cells.logsumexp(-1)),
        ("soft", {}, lambda cells: (cells * cells.softmax(-1)).sum(-1)),
    ):
        yield f"torch {label}", Case(f"{label}_pool", BATCH, window | more, _unfolded(reduce), True)
    # torch's gradient goes to the last cell that holds the mode, so only the values are compared.
    modes = _unfolded(lambda cells: cells.mode(-1).values)
    yield (
        "torch mode",
        Case("mode_pool", LABELS, window, lambda x: modes(torch.from_numpy(x)).numpy()),
    )
    whole = Case("std_pool", BATCH, {"dim": (1, 3)}, lambda x: x.std((1, 3), keepdim=True), True)
    yield "torch std of whole axes", whole

    kornia = {"kernel_size": 4, "stride": 3, "padding": ((1, 2), (1, 2)), "padding_mode": None}
    for label, arguments, convolution in (
        ("by default", {}, (3, 2, (1, 1), "reflect")),
        ("at a long stride", {"kernel_size": 2, "stride": 4}, (2, 4, (2, 2), "reflect")),
        ("with zeros", kornia, (4, 3, (1, 2), "constant")),
    ):
        peer = lambda x, convolution=convolution: _blurred(x, *convolution)  # noqa: E731
        yield f"blur {label}", Case("blur_pool", BATCH, arguments, peer, True)


CASES = dict((*_scipy_cases(), *_pandas_cases(), *_torch_cases()))
each_case = pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
