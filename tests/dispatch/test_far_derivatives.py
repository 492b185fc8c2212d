"""Derivatives of variance, logsumexp and soft pooling keep their digits far from 0."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.func import grad, jvp
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from tests.shaders.support import ADAPTERS, preferring
from tests.watch import FULL, limited, shaders_winning, watching

each_statistic = pytest.mark.parametrize("name", ["var", "std", "logsumexp", "soft"])
# The derivatives of these two are made of those of the other two.
each_kind = each_statistic if FULL else pytest.mark.parametrize("name", ["std", "soft"])


def randn(shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def pooled(name, kernel, stride=1, padding=0, **options):
    return lambda x: getattr(P, f"{name}_pool")(x, kernel, stride, padding, **options)


def formula(name, kernel, stride=1, padding=0, **options):
    """The same over a plane in float64, with each window measured from its own largest cell."""
    mode, mask, footprint = map(options.get, ("padding_mode", "mask", "footprint"))

    def windows(x, value):
        places = np.arange(x.numel()).reshape(x.shape)
        if mode in (None, "constant"):
            places = np.pad(places, padding, constant_values=-1)
        else:
            places = np.pad(
                places, padding, {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
            )
        cells = torch.cat([x.flatten(), x.new_full((1,), value)])[torch.from_numpy(places)]
        for dim, size in enumerate(kernel):
            cells = cells.unfold(dim, size, stride)
        return cells.flatten(len(kernel))

    def statistic(x):
        kept = windows(torch.ones(x.shape).bool() if mask is None else mask, mode is not None)
        kept = kept if footprint is None else kept & footprint.flatten()
        cells = torch.where(kept, windows(x, options.get("padding_value", 0)), -math.inf)
        top = cells.detach().amax(-1, keepdim=True)
        gaps, count = torch.where(kept, cells - top, 0), kept.sum(-1)
        if name in ("var", "std"):
            deviations = gaps - (gaps.sum(-1) / count)[..., None]
            variance = (deviations.square() * kept).sum(-1) / (count - 1)
            return variance if name == "var" else variance.sqrt()
        weights = gaps.exp() * kept
        total = weights.sum(-1)
        return top[..., 0] + ((weights * gaps).sum(-1) / total if name == "soft" else total.log())

    return statistic


def derivatives(pool, x, order=2):
    """Each way to the second order, and two to the third. Every direction is exact in any dtype."""
    s, t, u = (randn(x.shape, seed).bfloat16().to(x) for seed in (1, 2, 3))
    g = randn(pool(x).shape, 4).bfloat16().to(x)

    def forward(function, direction):
        return lambda x: jvp(function, (x,), (direction,))[1]

    def reverse(function, weights):
        return grad(lambda x: (function(x) * weights).sum())

    tangent, gradient = forward(pool, s), reverse(pool, g)
    ways = {
        "forward": tangent,
        "reverse over reverse": reverse(gradient, t),
        "forward over reverse": forward(gradient, t),
        "reverse over forward": reverse(tangent, g),
        "forward over forward": forward(tangent, t),
    }
    if order > 2:
        ways["third, in reverse"] = reverse(reverse(gradient, t), u)
        ways["third, forward"] = forward(forward(tangent, t), u)
    return {way: function(x).double() for way, function in ways.items()}


def assert_accurate(name, x, *window, within=1e-4, order=3 if FULL else 2, **options):
    """Relative to a typical entry, since single ones are near 0 by chance."""
    got = derivatives(pooled(name, *window, **options), x, order)
    for way, true in derivatives(formula(name, *window, **options), x.double(), order).items():
        typical = float(true.abs().mean()) if true.abs().max() > 1e-9 else 1
        message = partial("{}: {}".format, way)
        assert_close(got[way], true, rtol=within, atol=within * typical, msg=message)


def terraces(shape, heights, dtype=torch.float32):
    """Noise on levels that change along the last axis."""
    levels = torch.tensor(heights, dtype=dtype).repeat_interleave(shape[-1] // len(heights))
    return levels + randn(shape, 0).to(dtype)


def test_a_tangent_of_a_variance_a_million_from_0(any_backend):
    x, t = 1e6 + torch.tensor([0.0, 1, 3]), torch.tensor([0.3, 0.7, 0.1])
    assert_close(jvp(lambda x: P.var_pool(x, 3), (x,), (t,))[1], torch.tensor([-7 / 15]))


@pytest.mark.parametrize("name", ["var", "std"])
def test_by_default_the_tangent_may_be_far_from_0_too(name):
    x = 1e5 + randn(48, 0)
    with poolgpu.backend("auto"), shaders_winning():
        got = jvp(pooled(name, (6,), 6), (x,), (x,))[1]
    true = jvp(formula(name, (6,), 6), (x.double(),), (x.double(),))[1]
    assert_close(got.double(), true, rtol=1e-5, atol=0)


@each_statistic
def test_each_window_may_have_an_offset_of_its_own(name, backend):
    assert_accurate(name, terraces((48,), [1e5, 0, -3e5, 300]), (6,), 6, order=3)


@each_kind
def test_float64_far_from_0(name, backend):
    x = terraces((48,), [1e13, 0, -3e13, 300], torch.float64)
    assert_accurate(name, x, (6,), 6, within=1e-11)


@each_kind
@pytest.mark.parametrize("kernel", [5, 301, 3001] if FULL else [31])
def test_overlapping_windows(name, kernel, backend):
    assert_accurate(name, 1e5 + randn(kernel + 400, 0), (kernel,))


_MASK = randn((8, 12), 5) > -1
_OPTIONS = [
    {"mask": _MASK, "padding_mode": "constant", "padding_value": 1e5},
    {"footprint": randn((4, 5), 6) > -0.5, "padding_mode": "reflect"},
    {"mask": _MASK},
    {"padding_mode": "circular"},
    {"mask": _MASK, "padding_mode": "replicate"},
    {"padding_mode": "symmetric"},
]


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, each) for name in ("var", "std", "logsumexp", "soft") for each in _OPTIONS]
    if FULL
    else [("soft", _OPTIONS[0]), ("var", _OPTIONS[1])],
)
def test_masks_footprints_and_padding(name, options, backend):
    assert_accurate(name, 1e5 + randn((8, 12), 0), (4, 5), 1, 2, **options)


@each_kind
def test_a_tangent_needs_no_float64_in_shaders(name):
    x, t = terraces((48,), [1e5, -3e5]), randn(48, 1)
    with poolgpu.backend("webgpu"), limited(f64=False, int64=False):
        got = jvp(pooled(name, (6,), 6), (x,), (t,))[1]
    true = jvp(formula(name, (6,), 6), (x.double(),), (t.double(),))[1]
    assert_close(got.double(), true, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_tangent_of_a_deviation_fits_wherever_its_cells_do(scale, backend):
    x, t = randn(48, 0), randn(48, 1)
    got = jvp(pooled("std", (6,), 6), (x * scale,), (t * scale,))[1]
    true = jvp(formula("std", (6,), 6), (x.double(),), (t.double(),))[1]
    assert_close(got.double() / scale, true, rtol=1e-5, atol=1e-5)


@each_kind
@pytest.mark.parametrize("spike", [math.nan, math.inf, 1e30] if FULL else [math.nan])
def test_a_cell_changes_no_bit_of_a_derivative_beyond_its_window(name, spike, backend):
    x, pool = terraces((48,), [0, 1e5]), pooled(name, (6,), 6)
    spiked = derivatives(pool, x.index_fill(0, torch.tensor(0), spike))
    for way, clean in derivatives(pool, x).items():
        others = slice(len(clean) // 8, None)
        assert torch.equal(spiked[way][others], clean[others]), way


@each_kind
def test_a_nan_reaches_its_windows_tangent_unless_it_is_masked(name, backend):
    x = torch.tensor([1, math.nan, 2, 4, 3, 5, 1, 1, 0, 2, 7, 3])
    assert jvp(pooled(name, (6,), 6), (x,), (x * 0 + 1,))[1].isnan().tolist() == [True, False]
    masked = pooled(name, (6,), 6, mask=~x.isnan())
    assert jvp(masked, (x,), (x,))[1].isfinite().all()
    assert jvp(grad(lambda x: masked(x).sum()), (x,), (x,))[1].isfinite().all()


def test_a_half_type_has_the_same_padding_in_both_modes(backend):
    x = torch.tensor([99.0, 100.5], dtype=torch.bfloat16)
    pool = pooled("var", 3, 2, 1, padding_mode="constant", padding_value=100.24)  # It holds 100.
    assert_close(torch.func.jacfwd(pool)(x), x.new_tensor([[-5 / 6, 2 / 3]]))


_VARIANTS = {
    "k2s2-vec4": ((2, 2), 2),
    "tile": ((3, 3), 1),
    "box": ((8, 16), 1),
    "cooperative": ((8, 16), 1),
    "scan": ((1, 9), 1),
    "doubling": ((1, 9), 1),
    "reduction": ((1, 9), 1),
    "separable": ((3, 3), 1),
    "window-nd": ((3, 3), 1),
}


@pytest.mark.skipif(not FULL, reason="compiles many shaders")
@each_statistic
@pytest.mark.parametrize("variant", _VARIANTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_tangent_in_each_variant(name, variant, dtype):
    x, t = (1e5 + randn((8, 16), 0)).to(dtype), randn((8, 16), 1).to(dtype)
    adapter = ADAPTERS["hardware"] | {"f64": True, "int64": True}
    with poolgpu.backend("webgpu"), limited(**adapter), preferring(variant), watching() as runs:
        got = jvp(pooled(name, *_VARIANTS[variant]), (x,), (t,))[1]
    assert variant in {choice.taken for choice in runs[-1][1].choices}
    true = jvp(formula(name, *_VARIANTS[variant]), (x.double(),), (t.double(),))[1]
    assert_close(got.double(), true, rtol=1e-5, atol=1e-5)
