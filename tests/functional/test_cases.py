"""Small inputs that a widely used library, or a plain shader, gets wrong."""

import itertools
from math import inf, nan

import numpy as np
import pytest
import torch

import poolgpu
from poolgpu import functional as P
from poolgpu import onnx
from tests.oracle import Call, Mask, check
from tests.watch import FULL

pytestmark = pytest.mark.usefixtures("backend")


def row(values, dtype=torch.float32):
    return torch.tensor([[values]], dtype=dtype)


def assert_exact(got, values, dtype=torch.float32):
    torch.testing.assert_close(got, row(values, dtype), rtol=0, atol=0, equal_nan=True)


def assert_near(got, values):
    torch.testing.assert_close(got, row(values), rtol=1e-6, atol=0)


def gradient(function, x, *arguments):
    x = x.requires_grad_()
    return torch.autograd.grad(function(x, *arguments).sum(), x)[0]


def test_overhang_is_not_in_the_divisor():
    assert_near(P.avg_pool1d(row([2, 4, 6, 8, 10]), 2, 2, ceil_mode=True), [3, 7, 10])


def test_padding_is_in_the_divisor_beside_an_overhang():
    assert_near(P.avg_pool1d(row([3, 3, 3, 3]), 3, 2, 1, ceil_mode=True), [2, 3, 1.5])


def test_no_window_lies_wholly_outside():
    assert_exact(P.max_pool1d(row([1, 2, 3, 4]), 1, 2, ceil_mode=True), [1, 3])


def test_divisor_override_beats_count_include_pad():
    got = P.avg_pool2d(torch.ones(1, 2, 2), 2, 1, 1, count_include_pad=False, divisor_override=2)
    assert got.tolist() == [[[0.5, 1, 0.5], [1, 2, 1], [0.5, 1, 0.5]]]


def test_max_ignores_padding():
    assert_exact(P.max_pool1d(row([-5, -7, -6]), 3, 1, 1), [-5, -5, -6])


def test_nan_wins():
    values, indices = P.max_pool1d(row([1, nan, 3, 2]), 2, return_indices=True)
    assert_exact(values, [nan, 3])
    assert_exact(indices, [1, 2], torch.int64)


def test_a_window_of_minus_infinity_has_a_winner():
    values, indices = P.max_pool1d(row([-inf] * 4), 3, 1, 1, return_indices=True)
    assert_exact(values, [-inf] * 4)
    assert_exact(indices, [0, 0, 1, 2], torch.int64)


def test_only_the_first_tie_gets_the_gradient():
    assert_exact(gradient(P.max_pool1d, row([4, 4, 4, 4]), 2, 1), [1, 1, 1, 0])


def test_padding_may_be_half_the_dilated_kernel():
    assert_exact(P.max_pool1d(row([1, 2, 3, 4, 5]), 3, 1, 2, dilation=2), [3, 4, 5, 4, 5])


def test_a_dilated_window_longer_than_the_input_is_refused():
    with pytest.raises(poolgpu.ArgumentError, match=r"\b5\b"):
        P.max_pool1d(row([1, 2, 3, 4]), 3, 2, dilation=2)


# No loop over the second kernel's 10^9 cells could finish, so it shows the cost with no clock.
@pytest.mark.parametrize("kernel", [2560, 32768])
def test_a_kernel_may_dwarf_its_input(kernel):
    assert_near(P.avg_pool2d(torch.full((1, 7, 7), 3.0), kernel, ceil_mode=True), [3])


def test_denormals_are_compared():
    values, indices = P.max_pool1d(row([1e-40, 2e-40]), 2, return_indices=True)
    assert values.view(torch.int32).item() == row([2e-40]).view(torch.int32).item() != 0
    assert_exact(indices, [1], torch.int64)


@pytest.mark.parametrize(("first", "mean"), [(1e9, 5e8), (inf, inf)])
def test_a_large_value_stays_in_its_windows(first, mean):
    assert_near(P.avg_pool1d(row([first, 2, 2, 2]), 2, 1), [mean, 2, 2])


def test_lp_has_no_gradient_at_a_zero_sum():
    assert_near(P.lp_pool1d(row([0, 0, 3, 4]), 2, 2), [0, 5])
    assert_near(gradient(P.lp_pool1d, row([0, 0, 3, 4]), 2, 2), [0, 0, 0.6, 0.8])


def test_lp_has_no_gradient_at_a_sum_that_cancels():
    assert_exact(gradient(P.lp_pool1d, row([2, -2]), 3, 2), [0, 0])


def test_lp_scales_a_partial_window_unless_absolute():
    assert_near(P.lp_pool1d(row([3, 4, 5]), 2, 2, ceil_mode=True), [5, 50**0.5])
    assert_near(P.lp_pool1d(row([3, 4, 5]), 2, 2, ceil_mode=True, absolute=True), [5, 5])


def test_squares_do_not_overflow_in_half():
    assert_exact(P.lp_pool1d(row([300, 400], torch.float16), 2, 2), [500], torch.float16)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_are_summed_in_float32(dtype):
    got = P.adaptive_avg_pool3d(torch.full((1, 16, 16, 16), 100, dtype=dtype), 1)
    assert (got.tolist(), got.dtype) == ([[[[100]]]], dtype)


def test_half_types_are_summed_in_float32_in_backward():
    got = gradient(P.avg_pool2d, torch.ones(1, 70, 70, dtype=torch.bfloat16), 31, 1, 15)
    assert got[0, 35, 35].item() == 1


def test_an_adaptive_output_may_be_longer_than_its_input():
    assert_near(P.adaptive_avg_pool1d(row([1, 2]), 3), [1, 1.5, 2])


def test_unpooling_names_an_index_out_of_range():
    with pytest.raises(poolgpu.ArgumentError, match=r"\b9\b"):
        P.max_unpool1d(row([1, 2]), row([0, 9], torch.int64), 2)


def test_onnx_lp_is_the_true_norm():
    assert_near(onnx.lp_pool(row([-3, 4]), kernel_shape=[2], p=1), [7])


@pytest.mark.parametrize(("side", "want"), [("SAME_UPPER", [2, 4, 5]), ("SAME_LOWER", [1, 3, 5])])
def test_onnx_same_puts_the_odd_cell_on_its_side(side, want):
    got = onnx.max_pool(row([1, 2, 3, 4, 5]), kernel_shape=[2], strides=[2], auto_pad=side)
    assert_exact(got, want)


def test_circular_padding_may_wrap_more_than_once():
    assert_exact(P.sum_pool(row([1, 2]), 7, 1, "same", padding_mode="circular"), [11, 10])


@pytest.mark.parametrize("side", [1, 2])
def test_a_blur_reflects_a_map_smaller_than_its_padding(side):
    x = torch.tensor([[1.0, 2], [4, 8]])[:side, :side]
    taps = np.array([1, 4, 6, 4, 1]) / 16
    blurred = taps @ np.pad(x.numpy(), 2, "reflect")[:5, :5] @ taps
    assert P.blur_pool(x[None, None], 5).item() == pytest.approx(blurred, rel=1e-6)


REPEATED = [
    *itertools.product(
        ["avg_pool", "max_pool", "median_pool", "std_pool", "lp_pool"],
        ["reflect", "circular", "symmetric"],
    )
]


# By default each function has one mode, and each mode at least one function.
@pytest.mark.parametrize(("name", "mode"), REPEATED if FULL else [*REPEATED[::4], REPEATED[10]])
def test_padding_repeats_an_axis_as_often_as_it_takes(name, mode):
    window = {"kernel_size": (5, 12), "stride": (1, 2), "padding": ((2, 4), (11, 8))}
    arguments = window | {"padding_mode": mode, "mask": Mask((1, 3))}
    check(Call(name, (2, 2, 1, 3), arguments | ({"norm_type": 3} if name == "lp_pool" else {})))


@pytest.mark.parametrize("name", ["auto", None])
@pytest.mark.parametrize("cells", [8, 400_000])
def test_a_lazily_negated_input_has_its_own_values(cells, name, backend):
    x = torch.arange(float(cells))[None]
    with poolgpu.backend(name or backend):
        assert torch.equal(P.max_pool1d(torch._neg_view(x), 2), -x[:, ::2])
