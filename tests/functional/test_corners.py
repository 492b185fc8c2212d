"""Arguments and uses that the random calls do not draw."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import poolgpu
from poolgpu import functional as P
from tests.watch import FULL

ROW = torch.tensor([[[3.0, 4.0]]])


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(P.gem_pool, torch.float32), (P.global_lp_pool, torch.float64)]
    + [(P.gem_pool, torch.float64), (P.global_lp_pool, torch.float32)] * FULL,
)
def test_a_learnt_power_that_diverged_gives_nan(backend, function, dtype):
    x = ROW.to(dtype, copy=True).requires_grad_()
    p = torch.tensor(math.nan, dtype=dtype, requires_grad=True)
    y = function(x, p)
    assert y.isnan().all()
    assert all(grad.isnan().all() for grad in torch.autograd.grad(y, (x, p)))


@pytest.mark.parametrize(("p", "expected"), [(math.inf, 4.0), (-math.inf, 3.0)])
@pytest.mark.parametrize("function", [P.gem_pool, P.global_lp_pool])
def test_an_infinite_learnt_power_gives_an_extreme(backend, function, p, expected):
    y = function(ROW, torch.tensor(p, requires_grad=True))
    assert y.item() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("size", [np.array([2, 3]), torch.tensor([2, 3]), range(2, 4)])
def test_an_adaptive_size_may_be_an_array(size):
    x = torch.randn(1, 2, 5, 7)
    assert torch.equal(P.adaptive_max_pool2d(x, size), F.adaptive_max_pool2d(x, (2, 3)))


def test_a_fractional_ratio_may_be_an_array():
    y = P.fractional_max_pool2d(torch.randn(1, 2, 8, 8), 2, output_ratio=np.array([0.5, 0.25]))
    assert y.shape == (1, 2, 4, 2)


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: P.max_unpool2d(*P.max_pool2d(x, 2, return_indices=True), 2),
        lambda x: P.global_avg_pool(x, keepdim=False),
        lambda x: P.gem_pool(x, dim=1),
    ],
)
def test_a_reshaped_result_takes_in_place_ops(backend, pool):
    x = torch.randn(2, 3, 4, 4, requires_grad=True)
    assert not pool(x).detach_().requires_grad
    with torch.no_grad():
        y = pool(x)
    y += torch.ones((), requires_grad=True)
    assert y.requires_grad


def test_a_kernel_whose_cells_overflow_a_divisor_is_refused():
    with pytest.raises(poolgpu.ArgumentError, match="kernel_size"):
        P.avg_pool3d(torch.ones(1, 1, 2, 2, 2, dtype=torch.int64), 2**22, 2**22, 2**21)


def test_explain_takes_meta_samples_and_any_array():
    x, samples = torch.empty(64, 64, 128, 128, device="meta"), torch.empty(64, 64, 2, device="meta")
    plan = poolgpu.explain(P.fractional_max_pool2d, x, 2, 64, _random_samples=samples)
    assert plan.output_shape == (64, 64, 64, 64)
    swapped = np.zeros((1, 1, 4), ">f4")
    assert poolgpu.explain(poolgpu.onnx.max_pool, swapped, kernel_shape=[2]).output_shape[-1] == 3


def test_a_device_tensor_is_a_modules_mask_and_has_no_constructor():
    pool = poolgpu.nn.MaxPool1d(2, mask=poolgpu.to_device(torch.tensor([True, False])))
    assert pool(poolgpu.to_device(ROW)).to_torch().item() == 3
    with pytest.raises(poolgpu.ArgumentError, match="to_device"):
        poolgpu.DeviceTensor(ROW)
