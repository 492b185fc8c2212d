"""Derivatives of every order, in both modes, in float64."""

import pytest
import torch
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from tests.dispatch.families import MASK, each_family_in_float64, sample
from tests.watch import FULL

# Each further power in a norm's derivatives is a further shader.
shaders_if_full = pytest.mark.parametrize("engine", ["torch", *["webgpu"] * FULL])


@pytest.fixture(autouse=True)
def _forced(engine):
    with poolgpu.backend(engine):
        yield


def check_two_orders(function, *inputs):
    inputs = [x.requires_grad_() for x in inputs]
    common = {"check_batched_grad": True, "fast_mode": True}
    assert gradcheck(
        function, inputs, check_forward_ad=True, check_batched_forward_grad=True, **common
    )
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **common)


@each_family_in_float64
def test_first_and_second_derivatives(pool):
    check_two_orders(pool, sample(dtype=torch.float64))


@pytest.mark.parametrize(
    ("engine", "p"),
    [("torch", [2.5]), ("torch", [1.0, 3.5]), ("webgpu", [1.0, 3.5]), *[("webgpu", [2.5])] * FULL],
)
def test_gem_is_differentiable_in_p(p):
    p = torch.tensor(p, dtype=torch.float64)
    check_two_orders(lambda x, p: P.gem_pool(x, p, 0.1), sample(dtype=torch.float64), p)


@shaders_if_full
def test_constant_padding_has_its_part_in_the_gradient_of_p():
    def pool(x, p):
        options = {"padding_mode": "constant", "padding_value": -3, "absolute": True, "mask": MASK}
        return P.lp_pool2d(x, p, 2, 2, padding=1, **options)

    check_two_orders(pool, sample(dtype=torch.float64), torch.tensor(2.5, dtype=torch.float64))


@shaders_if_full
def test_third_derivatives_of_gem():
    def formula(x, p):
        return x.clamp(min=0.1).pow(p).mean(-1, keepdim=True).pow(1 / p)

    def derivatives(pool):
        inputs = sample((1, 2, 6), torch.float64), torch.tensor([2.0], dtype=torch.float64)
        grads = [pool(*[x.requires_grad_() for x in inputs])]
        for _ in range(3):
            loss = sum(grad.sin().sum() for grad in grads)
            grads = torch.autograd.grad(loss, inputs, create_graph=True)
        return grads

    assert_close(derivatives(lambda x, p: P.gem_pool(x, p, 0.1)), derivatives(formula))


@pytest.mark.parametrize("engine", ["torch", "webgpu", "triton"])
def test_the_second_derivative_of_a_norm_at_a_zero_cell():
    x = torch.tensor([[0.0, 3.0, 4.0]], dtype=torch.float64)
    ours = torch.func.hessian(lambda x: P.lp_pool1d(x, 2, 3, absolute=True).sum())(x)
    assert_close(ours, torch.func.hessian(lambda x: x.square().sum().sqrt())(x))


@each_family_in_float64
def test_a_jvp_of_a_jvp(pool):
    def loss(x):
        return pool(x).pow(3).sum()

    x, u, v = (sample(dtype=torch.float64, seed=seed) for seed in range(3))
    forward = func.jvp(lambda x: func.jvp(loss, (x,), (u,))[1], (x,), (v,))[1]
    reverse = func.grad(lambda x: (func.grad(loss)(x) * u).sum())(x)
    assert_close(forward, (reverse * v).sum())
