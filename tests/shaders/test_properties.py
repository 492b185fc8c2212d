"""What holds of the shaders besides agreeing with the oracle."""

import itertools

import numpy as np
import pytest
import torch

import poolgpu.functional as P
from poolgpu._ops.networks import selection_network
from tests.watch import FULL, watching


def after_network(rows, ranks):
    """These places of each column of `rows`, after the exchanges."""
    rows = list(rows)
    for low, high in selection_network(len(rows), ranks):
        rows[low], rows[high] = np.minimum(rows[low], rows[high]), np.maximum(rows[low], rows[high])
    return rows[ranks.start : ranks.stop]


@pytest.mark.parametrize("count", range(1, 82))
def test_a_network_finds_its_ranks(count):
    if count <= 16:
        # A network that is right on all zeros and ones is right on everything.
        rows = np.arange(1 << count) >> np.arange(count)[:, None] & 1
    else:
        rows = np.random.default_rng(count).random((count, 4000))
    for start, length in ((count - 1) // 2, 1), (count // 4, 2), (0, count):
        ranks = range(count)[start : start + length]
        assert np.array_equal(after_network(rows, ranks), np.sort(rows, 0)[start : start + length])


@pytest.mark.parametrize(
    "pool",
    [
        pytest.param(lambda x: P.max_pool2d(x, 3, 2, 1), id="max 3/2"),
        pytest.param(lambda x: P.avg_pool2d(x, 3, 1, 1), id="avg 3/1"),
        pytest.param(lambda x: P.avg_pool2d(x, 31, 1, 15), id="avg 31/1"),
        pytest.param(lambda x: P.max_pool2d(x, 31, 1, 15), id="max 31/1"),
        pytest.param(lambda x: P.median_pool2d(x, 3, 1, 1), id="median 3/1"),
    ],
)
def test_a_new_batch_or_image_size_needs_no_new_shader(pool):
    def shaders(shape):
        with watching(dry=True) as runs:
            pool(torch.zeros(shape, requires_grad=True)).sum().backward()
        return {step.shader for step in runs.passes}

    first = shaders((2, 4, 96, 96))
    for batch, height, width in itertools.product((1, 5), (95, 130), (97, 102, 128)):
        assert shaders((batch, 8, height, width)) <= first


@pytest.mark.parametrize(
    ("length", "kernel", "stride"),
    [(4_000_000 if FULL else 1_000_000, None, None), (120_000, 100_000, 1), (300_000, 5000, 4999)],
)
def test_a_long_sum_errs_no_more_than_one_of_256_terms_may(length, kernel, stride):
    # Equal terms round the same way each time, which is the worst case for a running sum.
    term = torch.tensor(0.1)
    y = P.sum_pool1d(term.expand(1, 1, length), kernel or length, stride)
    assert (y.double() / (term.double() * (kernel or length)) - 1).abs().max() < 4e-6


def test_a_large_value_reaches_only_its_own_windows():
    x = torch.ones(1, 1, 120_000)
    x[..., 10_000] = 1e30
    y = P.sum_pool1d(x, 100_000, 1)
    assert torch.all(y[..., :10_001] == 1e30)
    assert torch.all(y[..., 10_001:] == 100_000)


def test_a_variance_just_above_the_denormals_is_not_flushed():
    x = torch.tensor([[[0.0, 1.8e-19]]])
    torch.testing.assert_close(
        P.var_pool(x, (2,)), x.double().var(2, keepdim=True).float(), atol=0, rtol=1e-5
    )
