"""A norm with a power near 0, or a huge one, is right or is refused."""

import math

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P

CELLS = 1e3 * (0.5 + torch.rand(2, 3, 49, generator=torch.Generator().manual_seed(0)))


def by_logs(x, p, is_mean=True):
    """The mean or the norm of the last axis, in a form that loses no digits at any `p`."""
    logs = x.log()
    top = (logs * p).detach().amax(-1, keepdim=True) / p.detach()
    total = ((logs - top) * p).expm1().mean(-1, keepdim=True).log1p()
    return (top + (total + (0 if is_mean else math.log(x.shape[-1]))) / p).exp()


def slopes(pool, *inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    y = pool(*inputs)
    return [each.double() for each in (y.detach(), *torch.autograd.grad(y.sum(), inputs))]


@pytest.mark.parametrize("p", [1e-3, -1e-6, 1e-12, 1e-35])
@pytest.mark.parametrize(("dtype", "within"), [(torch.float32, 5e-6), (torch.float64, 1e-13)])
def test_a_mean_tends_to_the_geometric_one(p, dtype, within, backend):
    true = slopes(lambda x: by_logs(x, torch.tensor(p, dtype=torch.float64)), CELLS.double())
    assert_close(slopes(lambda x: P.gem_pool(x, p), CELLS.to(dtype)), true, rtol=within, atol=0)


def test_each_channel_may_have_a_power_of_its_own_size(backend):
    p, mask = torch.tensor([1e-7, 3, 1e7]), torch.tensor([[[True]], [[False]]])
    true = by_logs(CELLS.double(), p.double()[:, None]) * mask
    assert_close(P.gem_pool(CELLS, p, mask=mask).double(), true, rtol=5e-6, atol=0)


@pytest.mark.parametrize("p", [1e-6, -1e-6])
def test_special_cells_under_a_power_near_0(p, backend):
    x = torch.tensor([[[0, 2], [math.inf, 2], [math.nan, 2]]])
    assert_close(
        P.gem_pool(x, p, 0).flatten(), torch.tensor([0, math.inf, math.nan]), equal_nan=True
    )


@pytest.mark.parametrize("p", [0.01, 1000.0])
def test_the_gradient_of_a_means_power(p, backend):
    p = torch.tensor([p])
    true = slopes(by_logs, CELLS.double(), p.double())[2]
    assert_close(slopes(P.gem_pool, CELLS, p)[2], true, rtol=1e-3, atol=0)


def test_the_gradient_of_a_sliding_norms_power(backend):
    p = torch.tensor(100.0)
    true = slopes(lambda x, p: by_logs(x.unfold(-1, 7, 3), p, False), CELLS.double(), p.double())[2]
    assert_close(slopes(lambda x, p: P.lp_pool1d(x, p, 7, 3), CELLS, p)[2], true, rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda: slopes(lambda x: P.lp_pool1d(x, 1e8, 7), CELLS), r"p=1e\+08.*at most 10000"),
        (lambda: torch.func.jvp(lambda x: P.gem_pool(x, -1e8), (CELLS,), (CELLS,)), "at most"),
        (lambda: slopes(P.gem_pool, CELLS, torch.tensor([3, 1e-5, 3])), "p=1e-05.*derivative in p"),
        (lambda: P.lp_pool1d(CELLS, 1e-6, 1), "p=1e-06.*at least 0.001"),
    ],
)
def test_what_would_lose_its_digits_is_refused(step, message, backend):
    with pytest.raises(poolgpu.ArgumentError, match=message):
        step()


def test_a_huge_power_has_a_value_and_in_float64_a_gradient(backend):
    assert_close(P.gem_pool(CELLS, 1e8), CELLS.amax(-1, keepdim=True))
    true = slopes(lambda x: by_logs(x, x.new_tensor(1e8)), CELLS.double())
    assert_close(slopes(lambda x: P.gem_pool(x, 1e8), CELLS.double()), true)
