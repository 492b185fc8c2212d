"""The statistics whose path on an accelerator small random calls do not reach."""

import pytest
import torch
from torch.testing import assert_close

from poolgpu import functional as P
from tests.dispatch.test_far_derivatives import formula, pooled, randn, terraces
from tests.engines.tensor.test_long_windows import labels


@pytest.mark.parametrize(("shape", "kernel"), [((3000,), (1001,)), ((40, 40), (21, 21))])
def test_a_long_mode_of_many_labels(shape, kernel, device):
    x = labels(400, *shape)
    values, indices = P.mode_pool(x.to(device), kernel, 1, return_indices=True)
    for dim, size in enumerate(kernel):
        x = x.unfold(dim, size, 1)
    assert torch.equal(values.cpu(), x.flatten(len(kernel)).mode().values)
    assert torch.equal(labels(400, *shape).take(indices.cpu()), values.cpu())


@pytest.mark.parametrize("name", ["std", "soft"])
def test_a_second_derivative_far_from_0(name, device):
    def curvature(pool, x, t):
        (slopes,) = torch.autograd.grad(pool(x.requires_grad_()).sum(), x, create_graph=True)
        return torch.autograd.grad(slopes, x, t)[0].cpu().double()

    x, t = terraces((48,), [1e5, -3e5]), randn(48, 1)
    true = curvature(formula(name, (6,), 6), x.double(), t.double())
    got = curvature(pooled(name, (6,), 6), x.to(device), t.to(device))
    assert_close(got, true, rtol=1e-4, atol=1e-5)


def test_a_power_that_is_not_read_gives_the_right_result_or_nan(device):
    x = torch.tensor([[[1.0, 4.0]] * 2]).to(device).requires_grad_()
    y = P.gem_pool(x, torch.tensor([1e-6, 1e8]).to(device))
    assert_close(y.cpu().flatten(), torch.tensor([2.0, 4.0]))
    slopes = torch.autograd.grad(y.sum(), x)[0].cpu()
    assert_close(slopes, torch.tensor([[[1, 0.25], [torch.nan] * 2]]), equal_nan=True)
