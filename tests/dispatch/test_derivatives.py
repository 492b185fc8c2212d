"""Derivatives of every order, in both modes, and what backward keeps."""

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close

from poolgpu import functional as P
from tests.dispatch.families import MASK, each_family, each_torch_family, sample, value_and_gradient

pytestmark = pytest.mark.usefixtures("backend")


def check_two_orders(function, *inputs):
    inputs = [x.requires_grad_() for x in inputs]
    common = {"check_batched_grad": True, "fast_mode": True}
    assert gradcheck(
        function, inputs, check_forward_ad=True, check_batched_forward_grad=True, **common
    )
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **common)


@each_family
def test_first_and_second_derivatives(pool):
    check_two_orders(pool, sample(dtype=torch.float64))


@pytest.mark.parametrize("p", [[2.5], [1.0, 3.5]])
def test_gem_is_differentiable_in_p(p):
    p = torch.tensor(p, dtype=torch.float64)
    check_two_orders(lambda x, p: P.gem_pool(x, p, 0.1), sample(dtype=torch.float64), p)


def test_constant_padding_has_its_part_in_the_gradient_of_p():
    def pool(x, p):
        options = {"padding_mode": "constant", "padding_value": -3, "absolute": True, "mask": MASK}
        return P.lp_pool2d(x, p, 2, 2, padding=1, **options)

    check_two_orders(pool, sample(dtype=torch.float64), torch.tensor(2.5, dtype=torch.float64))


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


def test_the_second_derivative_of_a_norm_at_a_zero_cell():
    x = torch.tensor([[0.0, 3.0, 4.0]], dtype=torch.float64)
    ours = torch.func.hessian(lambda x: P.lp_pool1d(x, 2, 3, absolute=True).sum())(x)
    assert_close(ours, torch.func.hessian(lambda x: x.square().sum().sqrt())(x))


@each_torch_family
def test_forward_mode_needs_no_gradient_mode(pool, torchs):
    with torch.no_grad(), forward_ad.dual_level():
        x = forward_ad.make_dual(sample(), sample(seed=1))
        assert_close(forward_ad.unpack_dual(pool(x)), forward_ad.unpack_dual(torchs(x)))


@each_family
def test_a_result_can_be_changed_in_place(pool):
    assert_close(
        value_and_gradient(lambda x: pool(x).sub_(0.5).relu_(), sample()),
        value_and_gradient(lambda x: (pool(x) - 0.5).relu(), sample()),
        equal_nan=True,
    )


@each_family
def test_backward_repeats_bit_for_bit(pool):
    first = value_and_gradient(pool, sample())[1]
    assert torch.equal(value_and_gradient(pool, sample())[1], first)


@pytest.mark.parametrize("pool", [P.max_pool2d, P.avg_pool2d])
def test_backward_through_large_overlapping_windows_repeats_bit_for_bit(pool):
    x = sample((2, 3, 96, 96))
    first, *others = [value_and_gradient(lambda x: pool(x, 17, 1, 8), x)[1] for _ in range(3)]
    assert all(torch.equal(other, first) for other in others)


def saved_bytes(pool, x):
    sizes = []

    def pack(tensor):
        sizes.append(tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        y = pool(x.requires_grad_())
    return sum(sizes), y


@pytest.mark.parametrize(("kernel", "width"), [(3, 1), (15, 1), (17, 2)])
def test_max_pooling_saves_only_its_winners(kernel, width):
    saved, y = saved_bytes(lambda x: P.max_pool2d(x, kernel, 2), sample((1, 2, 20, 20)))
    assert saved == width * y.numel()


def test_average_pooling_saves_nothing():
    assert saved_bytes(lambda x: P.avg_pool2d(x, 2), sample())[0] == 0


def test_max_pooling_lets_its_input_change_before_backward():
    x = sample().requires_grad_()
    copy = x.clone()
    y = P.max_pool2d(copy, 2)
    copy.zero_()
    y.backward(sample(y.shape, seed=1))
    assert_close(x.grad, value_and_gradient(lambda x: P.max_pool2d(x, 2), x)[1])


def test_a_mask_gets_no_gradient():
    mask = MASK.float().requires_grad_()
    assert not P.avg_pool2d(sample(), 2, mask=mask).requires_grad
