"""torch.func."""

import pytest
import torch
from torch import func
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from tests.dispatch.families import (
    INDICES,
    SHAPE,
    each_family,
    each_torch_family,
    sample,
    value_and_gradient,
)

pytestmark = pytest.mark.usefixtures("backend")


def looped(function, *batches):
    return torch.stack([function(*each) for each in zip(*batches, strict=True)])


@each_torch_family
def test_grad_jvp_and_jacrev_agree_with_torch(pool, torchs):
    def derivatives(function):
        x = sample()
        return (
            func.grad(lambda x: function(x).square().sum())(x),
            func.jvp(function, (x,), (sample(seed=1),)),
            func.jacrev(lambda x: function(x).sum((0, 1)))(x),
        )

    assert_close(derivatives(pool), derivatives(torchs))


@each_family
def test_vmap_over_any_dimension(pool):
    batch = sample((3, *SHAPE))
    assert_close(func.vmap(pool, 2)(batch.movedim(0, 2)), looped(pool, batch))


@each_family
def test_per_sample_gradients(pool):
    batch, gradient = sample((3, *SHAPE)), func.grad(lambda x: pool(x).square().sum())
    assert_close(func.vmap(gradient)(batch), looped(gradient, batch))


@each_family
def test_backward_through_vmap(pool):
    batch = sample((3, *SHAPE))
    assert_close(
        value_and_gradient(func.vmap(pool), batch),
        value_and_gradient(lambda x: looped(pool, x), batch),
    )


@pytest.mark.parametrize(
    ("pool", "batch"),
    [
        (lambda x, mask: P.avg_pool2d(x, 2, mask=mask), sample((3, 4)) > 0),
        (lambda x, mask: P.max_pool2d(x, 2, mask=mask), sample((3, 5, 4)) > -1),
        (lambda x, mask: P.lp_pool2d(x, 2, 2, mask=mask), sample((3, 2, 1, 4)) > 0),
        (P.gem_pool, sample((3, 2)).abs() + 1),
        (P.gem_pool, sample((3,)).abs() + 1),
        (lambda x, indices: P.max_unpool2d(x, indices, 2), torch.stack([INDICES, 79 - INDICES])),
    ],
)
def test_vmap_over_another_operand(pool, batch):
    x = sample()

    def results(operand):
        y, pull = func.vjp(lambda x: pool(x, operand), x)
        return torch.cat([y.flatten(), pull(torch.ones_like(y))[0].flatten()])

    assert_close(func.vmap(results)(batch), looped(results, batch))


@pytest.mark.parametrize(
    "indices",
    [
        lambda x: P.max_pool2d(x, 2, return_indices=True)[1],
        lambda x: poolgpu.onnx.max_pool(x, kernel_shape=[2, 2], return_indices=True)[1],
    ],
)
def test_each_sample_numbers_its_own_indices(indices):
    batch = sample((3, *SHAPE))
    assert torch.equal(func.vmap(indices)(batch), looped(indices, batch))


def test_vmap_still_checks_indices():
    x = sample()
    with pytest.raises(poolgpu.ArgumentError, match="index 80"):
        func.vmap(lambda i: P.max_unpool2d(x, i, 2))(torch.stack([INDICES, INDICES + 1]))


@each_torch_family
def test_functionalize(pool, torchs):
    assert_close(
        value_and_gradient(func.functionalize(pool), sample()), value_and_gradient(torchs, sample())
    )
