"""What the arguments and the input's strides say about the result's shape and strides."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import poolgpu.functional as P
from poolgpu._checks.operands import is_channels_last
from poolgpu._dispatch.call import diverted
from tests.dispatch.spy import Spy


def test_the_memory_format_is_decided_as_torch_decides_it():
    for shape in itertools.product([1, 2], [1, 3], [1, 4], [1, 5]):
        for order in itertools.permutations(range(4)):
            dense = torch.empty_permuted(shape, order)
            for x in (dense, dense[:, :1], dense[:, :, ::2], dense[:1].expand(2, -1, -1, -1)):
                # Upsampling gives every axis more than one cell, so the format shows.
                torchs = F.adaptive_max_pool2d(x, 2).stride()
                if x.shape[1] > 1:
                    assert is_channels_last(x, x.shape, 2) == (torchs[1] == 1), (
                        x.shape,
                        x.stride(),
                    )


@pytest.mark.parametrize("dim", [1, -1, (0, 2), (3, 1), (2, 3), (0, 1, 2, 3)], ids=str)
@pytest.mark.parametrize("keepdim", [False, True])
def test_global_pooling_gives_the_shape_and_strides_of_a_reduction(dim, keepdim):
    x = torch.randn(2, 3, 4, 5)
    mask = torch.tensor([True, False, True, True])[:, None]
    assert_close(
        P.global_avg_pool(x, dim=dim, keepdim=keepdim), x.mean(dim, keepdim), check_stride=True
    )
    expected = x.masked_fill(~mask, -torch.inf).amax(dim, keepdim)
    assert_close(
        P.global_max_pool(x, dim=dim, keepdim=keepdim, mask=mask), expected, check_stride=True
    )


@pytest.mark.parametrize("shape", [(2, 5, 3), (2, 5, 3, 4)])
def test_pooling_an_inner_axis_transposes_nothing(shape):
    spy = Spy()
    with diverted(spy.run):
        P.global_avg_pool(torch.randn(shape), dim=1)
    [(op, (view, _))] = spy.calls
    assert op.window.channels_last
    assert view.movedim(-2, -1).is_contiguous()
    P.global_avg_pool(torch.randn(shape, requires_grad=True), dim=1).relu_().sum().backward()


def test_gem_finds_the_channels():
    p = torch.tensor([1.0, 2.0, 4.0])
    images, sequences = torch.rand(2, 3, 4, 3) + 0.1, torch.rand(2, 5, 3) + 0.1
    expected = (images ** p.view(3, 1, 1)).mean(2, keepdim=True) ** (1 / p.view(3, 1, 1))
    assert_close(P.gem_pool(images, p, dim=2), expected)
    assert_close(P.gem_pool(sequences, p, dim=1, keepdim=False), (sequences**p).mean(1) ** (1 / p))


@pytest.mark.parametrize("shape", [(2, 3, 19, 14), (3, 19, 14), (2, 2, 9, 11, 8)])
def test_fractional_pooling_draws_as_torch_does(shape):
    x = torch.randn(shape)
    rank = 3 if len(shape) == 5 else 2
    results = []
    for module in (P, F):
        torch.manual_seed(1)
        pool = getattr(module, f"fractional_max_pool{rank}d_with_indices")
        results.append((*pool(x, 2, output_ratio=(0.6,) * rank), torch.rand(1)))
    assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("sample", [torch.nan, torch.inf, -1e30, 7.5])
def test_wild_fractional_samples_stay_within_the_input(sample):
    x = torch.randn(1, 1, 9, 9)
    samples = torch.full((1, 1, 2), sample)
    values, indices = P.fractional_max_pool2d_with_indices(x, 2, 5, _random_samples=samples)
    assert torch.equal(x.take(indices), values)


def test_a_tensor_power_gets_its_derivatives():
    x = torch.rand(1, 1, 4, dtype=torch.float64) + 0.5
    p = torch.tensor(2.5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda p: P.lp_pool1d(x, p, 2), p, check_forward_ad=True)
