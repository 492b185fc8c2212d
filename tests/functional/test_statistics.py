"""What the statistics promise where random calls seldom go: extreme values, and far cells."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu.testing import reference
from tests.watch import FULL

INF, NAN = math.inf, math.nan

pytestmark = pytest.mark.usefixtures("backend")


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def step(pool, x):
    x = x.detach().requires_grad_()
    y = pool(x)
    return y.detach(), torch.autograd.grad(y, x, (randn(*y.shape, seed=1).abs() + 0.5).to(y))[0]


def assert_same(got, expected):
    assert_close(got, torch.tensor(expected, dtype=got.dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("name", "kernel"),
    [("var", 2), ("std", 301)] + [("std", 2), ("var", 3), ("std", 3), ("var", 301)] * FULL,
)
@pytest.mark.parametrize("offset", [1e3, 1e6])
def test_a_variance_keeps_its_digits_far_from_0(name, kernel, offset):
    x = offset + randn(20_000)
    y, slopes = step(lambda x: getattr(P, f"{name}_pool")(x, kernel, 1), x)
    true, true_slopes = step(lambda x: getattr(x.unfold(0, kernel, 1), name)(1), x.double())
    assert_close(y.double(), true, rtol=1e-5, atol=0)
    assert_close(slopes.double(), true_slopes, rtol=1e-5, atol=1e-5 * true_slopes.abs().max())


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        (torch.float32, 1e-30),
        (torch.float32, 8e37),
        (torch.float64, 1e-300),
        (torch.float64, 4e307),
    ],
)
def test_a_deviation_fits_wherever_its_cells_do(dtype, scale):
    x = randn(200).clamp(-3, 3).double()
    y, slopes = step(lambda x: P.std_pool(x, 7, 1), (x * scale).to(dtype))
    true, true_slopes = step(lambda x: x.unfold(0, 7, 1).std(1), x)
    assert_close((y.double() / scale, slopes.double()), (true, true_slopes), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("pool", [P.var_pool, P.std_pool])
@pytest.mark.parametrize("value", [0.1, -12345.678, 3e38])
def test_a_constant_window_has_no_variance_and_no_gradient(pool, value):
    y, slopes = step(lambda x: pool(x, (5, 7), 1, "same"), torch.full((20, 30), value))
    assert not y.any() and not slopes.any()


@pytest.mark.parametrize("pool", [P.std_pool, P.logsumexp_pool, P.soft_pool])
@pytest.mark.parametrize("spike", [1e4, -1e30, INF, NAN])
def test_a_cell_changes_no_bit_beyond_its_windows(pool, spike):
    x = randn(300)
    spiked = x.index_fill(0, torch.tensor(0), spike)
    (y, slopes), (other, other_slopes) = (step(lambda x: pool(x, 7, 1), x) for x in (x, spiked))
    assert torch.equal(y[1:], other[1:]) and torch.equal(slopes[7:], other_slopes[7:])
    assert y[0] != other[0]


@pytest.mark.parametrize("pool", [P.logsumexp_pool, P.soft_pool])
def test_infinities_under_a_softmax(pool):
    x = torch.tensor([-INF, -INF, -INF, 3.0, INF, 1.0, NAN, INF, 3e38, -3e38])
    y, slopes = step(lambda x: pool(x, 2), x)
    assert_same(y, [-INF, 3, INF, NAN, 3e38])
    assert (slopes[[0, 1, 2, 9]] == 0).all() and (slopes[[3, 8]] > 0).all()


@pytest.mark.parametrize(
    "pool",
    [
        P.var_pool,
        P.std_pool,
        P.soft_pool,
        P.logsumexp_pool,
        P.avg_pool,
        P.median_pool,
        lambda x, *sizes, **options: P.lp_pool(x, 2, *sizes, **options),
    ],
)
def test_a_window_below_min_count_passes_no_nan(pool):
    x, mask = torch.tensor([NAN, 5.0, 7.0, 1.0, 2.0, 4.0]), torch.tensor([1, 0, 1, 1, 1, 0])
    y, slopes = step(lambda x: pool(x, 3, 1, mask=mask, min_count=3, fill_value=-1), x)
    assert (y == -1).tolist() == [True, True, False, True]
    assert slopes.isfinite().all() and not slopes[[0, 1, 5]].any() and slopes[2:5].any()


@pytest.mark.parametrize(
    ("cells", "q", "expected"),
    [
        ([INF, INF, 1.0], 0.75, INF),
        ([-INF, 2.0, INF], 0.5, 2.0),
        ([-INF] * 3 + [1.0] * 8, 0.29999999999, -INF),
        ([-3e38, 3e38], 0.5, 0.0),
        ([1.0, NAN, 2.0], 0.3, NAN),
    ],
)
def test_a_quantile_between_extreme_cells(cells, q, expected):
    assert_same(P.quantile_pool(torch.tensor(cells), q), [expected])


@pytest.mark.parametrize("interpolation", ["lower", "higher", "nearest"])
@pytest.mark.parametrize("q", [0.1, 0.29] + [0.5, 0.7] * FULL)
def test_a_rank_is_found_in_float64(interpolation, q):
    """Window `i` has the cells 0 to `i`, so its quantile is its rank."""
    got = P.quantile_pool(torch.arange(200), q, 200, 1, "causal", interpolation=interpolation)
    whole = {"lower": np.floor, "higher": np.ceil, "nearest": np.round}[interpolation]
    assert got.tolist() == whole(q * np.arange(200)).tolist()


@pytest.mark.parametrize("kernel", [201, 600])
def test_a_long_blur(kernel):
    x = randn(700).double()
    weights = [math.comb(kernel - 1, tap) / 2 ** (kernel - 1) for tap in range(kernel)]
    padded = torch.from_numpy(np.pad(x.numpy(), kernel // 2, "reflect"))
    expected = padded.unfold(0, kernel, 2) @ torch.tensor(weights, dtype=torch.float64)
    assert_close(P.blur_pool(x, kernel), expected)
    x = torch.zeros(kernel).index_fill_(0, torch.tensor(0), INF)
    assert P.blur_pool(x, kernel, 1, 0) == INF


@pytest.mark.parametrize("pool", [P.max_pool, P.std_pool, P.median_pool, P.blur_pool])
@pytest.mark.parametrize(("shape", "dim"), [((9, 8, 3), (0, 1)), ((2, 9, 4, 3), 1)])
def test_adjacent_axes_are_pooled_where_they_lie(pool, shape, dim):
    x = randn(*shape)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        y = pool(x, 3, dim=dim)
    call = next(event for event in profile.events() if event.name == f"poolgpu::{pool.__name__}")
    outside = {event.name for event in call.cpu_children}
    assert y.is_contiguous() and not outside & {"aten::contiguous", "aten::clone", "aten::copy_"}


def test_a_footprint_is_read_at_each_call():
    x, footprint = torch.tensor([1.0, 2.0, 4.0]), np.array([True, True, False])
    pool = poolgpu.nn.SumPool(footprint=footprint)
    assert P.sum_pool(x, footprint=footprint) == 3
    footprint[:] = footprint[::-1].copy()
    assert (P.sum_pool(x, footprint=footprint), pool(x)) == (6, 3)
    assert not pool.state_dict() and pool.to("meta").footprint.is_cpu


def test_a_footprint_under_transforms():
    x, footprints = randn(3, 5), torch.tensor([[True, False], [False, True]])
    slopes = torch.func.vmap(
        torch.func.grad(lambda x: P.sum_pool(x, footprint=footprints[0]).sum())
    )
    assert_same(slopes(x), [[1, 0, 1, 0, 0]] * 3)
    with pytest.raises(poolgpu.ArgumentError, match="vmap cannot map over it"):
        torch.func.vmap(lambda footprint: P.sum_pool(x, footprint=footprint))(footprints)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize(
    ("low", "high"), [(-128, 127), (-129, 0), (0, 128), (5, 2**15), (0, 2**30)]
)
def test_labels_at_the_ends_of_a_narrower_type(low, high, dtype):
    generator = torch.Generator().manual_seed(0)
    x = torch.tensor([low, high, low + 1], dtype=dtype)[
        torch.randint(3, (1, 1, 60, 61), generator=generator)
    ]
    for name in "mode_pool", "median_pool":
        options = {"mask": x != low + 1, "return_indices": True}
        expected = reference(name, x, 3, 1, "same", **options)
        assert_close(getattr(P, name)(x, 3, 1, "same", **options), expected)


def test_a_q_that_wants_a_gradient_is_refused():
    q = torch.tensor(0.5, requires_grad=True)
    with pytest.raises(poolgpu.ArgumentError, match="gets no gradient"):
        P.quantile_pool(torch.arange(3.0), q)
    assert_same(P.quantile_pool(torch.arange(3.0), q.detach()), [1])


def test_a_correction_past_the_largest_float_is_refused():
    with pytest.raises(poolgpu.ArgumentError, match="must be finite"):
        P.var_pool(torch.arange(3.0), correction=10**400)
