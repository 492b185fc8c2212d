"""The cells that kernels load for each result, which a count of kernels would not show."""

import pytest
import torch

from poolgpu import functional as P
from tests.engines.triton.interpreter import on_triton
from tests.engines.triton.samples import disk


def loads(pool, shape):
    """Forward, and then backward."""
    x = torch.randn(shape, requires_grad=True)
    with on_triton() as launches:
        y = pool(x)
        forward = sum(each.loads for each in launches)
        y.backward(torch.ones_like(y))
    return forward / y.numel(), (sum(each.loads for each in launches) - forward) / y.numel()


@pytest.mark.parametrize(("pool", "most"), [(P.max_pool, (6, 9)), (P.avg_pool, (4, 4))])
@pytest.mark.parametrize("kernel", [9, 63])
def test_loads_do_not_grow_with_a_box(kernel, pool, most):
    counts = loads(lambda x: pool(x, kernel, 1, "same"), (1, 1, 128, 128))
    assert counts[0] <= most[0] and counts[1] <= most[1]


@pytest.mark.parametrize("pool", [P.max_pool, P.sum_pool])
def test_loads_grow_with_the_side_of_a_disk(pool):
    counts = loads(lambda x: pool(x, None, 1, "same", footprint=disk(31)), (1, 1, 64, 64))
    assert max(counts) <= 5 * 31


def test_a_thread_loads_each_row_of_a_small_window_once():
    assert max(loads(lambda x: P.avg_pool2d(x, 3, 1, 1), (1, 1, 32, 32))) <= 4.5
