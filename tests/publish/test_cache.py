"""A call that is cached behaves as its first did, and is never taken for another."""

import numpy as np
import pytest
import torch

import poolgpu
from poolgpu import functional as P
from poolgpu._arguments import reducers
from poolgpu._publish import cache
from tests.dispatch.families import each_family, sample


def test_arguments_are_read_once_for_each_layout(monkeypatch):
    read, total = [], reducers.total
    monkeypatch.setattr(reducers, "total", lambda at: read.append(at) or total(at))
    monkeypatch.setattr(cache, "_calls", {})
    x = torch.ones(1, 4, 4)
    for each in x, x + 1, x.mT, x.mT:
        assert P.sum_pool2d(each, 4) == each.sum()
    assert len(read) == 2


@each_family
def test_a_second_call_reads_its_own_input(pool, on_tensor_ops):
    x = sample(seed=3)
    first = pool(x)
    pool(sample(seed=4))
    assert torch.equal(pool(x.clone()).nan_to_num(), first.nan_to_num())


def test_a_second_call_reads_and_checks_its_own_mask(on_tensor_ops):
    x = torch.tensor([[1.0, 2.0]])
    for mask, total in ([True, False], 1), ([False, True], 2), ([True], 3), ([1.0, 0.0], 1):
        assert P.sum_pool1d(x, 2, mask=torch.tensor(mask)) == total
        assert P.sum_pool1d(input=x, kernel_size=2, mask=None) == 3
    elsewhere = torch.ones(2, dtype=torch.bool, device="meta")
    for mask in torch.ones(3, dtype=torch.bool), torch.tensor([1.0, 0.5]), elsewhere, [True, False]:
        with pytest.raises(poolgpu.ArgumentError, match="mask"):
            P.sum_pool1d(x, 2, mask=mask)


@pytest.mark.parametrize("bad", [True, 1.0, (1, True), [1.0, 1], np.True_], ids=repr)
def test_an_equal_value_of_a_refused_type_is_still_refused(bad):
    for good in 1, (1, 1), [1, 1], np.uint8(1), torch.Size([1, 1]):
        P.max_pool2d(sample(), good)
    with pytest.raises(poolgpu.ArgumentError, match="kernel_size"):
        P.max_pool2d(sample(), bad)


def test_arguments_that_changed_in_place_are_read_again():
    x = sample((1, 1, 6, 6))
    for kernel in [2, 2], [np.array(2), 2], [torch.tensor(2), 2]:
        assert P.max_pool2d(x, kernel).shape == (1, 1, 3, 3)
        kernel[0] += 1
        assert P.max_pool2d(x, kernel).shape == (1, 1, 2, 3)


def test_the_two_zeros_are_different_paddings(backend):
    for value in 0.0, -0.0, 0.0:
        y = P.max_pool1d(-torch.ones(1, 1), 2, 1, 1, padding_mode="constant", padding_value=value)
        assert y.signbit().tolist() == [[str(value) == "-0.0"] * 2]


def test_a_fractional_call_draws_anew():
    x = sample((4, 4, 20, 20))
    assert not torch.equal(*[P.fractional_max_pool2d(x, 2, 13) for _ in range(2)])


def test_a_second_call_reads_its_own_indices_boxes_and_segments(any_backend):
    x = torch.tensor([[[1.0, 2.0]]])
    for indices, wanted in ([0, 3], [1, 0, 0, 2]), ([2, 1], [0, 2, 1, 0]):
        assert P.max_unpool1d(x, torch.tensor([[indices]]), 2).flatten().tolist() == wanted
    for cell in 0.0, 1.0:
        assert P.roi_pool(x, torch.tensor([[0, cell, cell]]), 1).item() == cell + 1
    # With no size, the number of segments follows the values of the index.
    for index, wanted in ([0, 0], [3]), ([2, 0], [2, 0, 1]):
        assert P.segment_pool(x[0, 0], "sum", index=torch.tensor(index)).tolist() == wanted


def test_a_second_call_draws_its_own_fractional_windows(any_backend):
    x = sample((2, 3, 20, 20))
    for seed in 0, 1:
        found = [
            (torch.manual_seed(seed), pool(x, 2, 11))[1]
            for pool in (P.fractional_max_pool2d, torch.nn.functional.fractional_max_pool2d)
        ]
        assert torch.equal(*found)
