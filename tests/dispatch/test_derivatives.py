"""Forward mode, results that change in place, and what backward keeps."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

from poolgpu import functional as P
from tests.dispatch.families import MASK, each_family, each_torch_family, sample, value_and_gradient

pytestmark = pytest.mark.usefixtures("backend")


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
