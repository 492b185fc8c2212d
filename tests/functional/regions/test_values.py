"""What `roi_align`, `roi_pool` and `segment_pool` give, on both engines."""

import math
from unittest import mock

import pytest
import torch
from hypothesis import given
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu import nn
from poolgpu.testing import calls, check, reference
from tests.functional.regions.support import (
    BOXES,
    CALLS,
    LENGTHS,
    images,
    pool_of,
    random_boxes,
    value_and_gradient,
    verify,
)
from tests.watch import FULL

pytestmark = pytest.mark.usefixtures("backend")
NAMES = ["roi_align", "roi_pool", "segment_pool"]
INF, NAN = math.inf, math.nan


@pytest.mark.parametrize("name", NAMES)
def test_random_calls(name):
    # Each dtype costs the shaders more compiles.
    @given(calls(name, dtypes=None if FULL else [torch.float32]))
    def holds(call):
        check(getattr(P, name), call)

    holds()


@pytest.mark.parametrize("case", CALLS if FULL else ["roi_align", "max"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_float_types(case, dtype):
    name, arguments = CALLS[case]
    verify(name, images(dtype), **arguments)


@pytest.mark.parametrize(
    ("reduce", "dtype"),
    [
        ("sum", torch.bool),
        ("sum", torch.int8),
        ("mean", torch.int64),
        ("min", torch.uint8),
        ("max", torch.int32),
        ("min", torch.uint64),
    ],
    ids=str,
)
def test_integers(reduce, dtype):
    x = (images(shape=(9, 3)) * 50).long().to(dtype)
    verify("segment_pool", x, reduce=reduce, lengths=LENGTHS)


@pytest.mark.parametrize("case", CALLS)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_the_result_and_the_gradient_have_the_inputs_format(case, layout):
    x = images().contiguous(memory_format=layout)
    results = value_and_gradient(pool_of(case), x)
    assert all(each.is_contiguous(memory_format=layout) for each in results)
    assert_close(results, value_and_gradient(pool_of(case), x.contiguous()), rtol=0, atol=0)


@pytest.mark.parametrize("case", CALLS)
def test_a_result_is_no_view_and_may_be_written_to(case):
    x = images().requires_grad_()
    y = pool_of(case)(x)
    assert y._base is None
    expected = torch.autograd.grad(pool_of(case)(x).relu().sum(), x)
    assert_close(torch.autograd.grad(y.relu_().sum(), x), expected)


@pytest.mark.parametrize("pool", [P.roi_align, P.roi_pool])
def test_a_list_has_the_boxes_of_each_image(pool):
    x, ordered = images(), BOXES[[1, 3, 0, 2]]
    assert torch.equal(pool(x, list(ordered[:, 1:].split(2)), 2), pool(x, ordered, 2))


def test_half_boxes_in_a_list_keep_their_image_numbers():
    x = torch.arange(300.0).view(300, 1, 1, 1)
    boxes = [torch.zeros(1, 4, dtype=torch.bfloat16)] * 300
    assert torch.equal(P.roi_pool(x, boxes, 1), x)


def test_modules_are_their_functions():
    x = images()
    assert torch.equal(
        nn.RoIAlign(2, 0.5, 3, True)(x, BOXES), P.roi_align(x, BOXES, 2, 0.5, 3, True)
    )
    assert torch.equal(nn.RoIPool((1, 2), 0.5)(x, rois=BOXES), P.roi_pool(x, BOXES, (1, 2), 0.5))
    assert repr(nn.RoIPool(7, 0.5)) == "RoIPool(output_size=7, spatial_scale=0.5)"


@pytest.mark.parametrize("pool", [P.roi_align, P.roi_pool])
@pytest.mark.parametrize(
    ("shape", "boxes"),
    [
        ((2, 3, 7, 9), BOXES[:0]),
        ((2, 3, 7, 9), []),
        ((0, 3, 7, 9), BOXES[:0]),
        ((2, 0, 7, 9), BOXES),
        ((2, 3, 7, 9), BOXES[3:]),
    ],
    ids=["no boxes", "empty list", "no images", "no channels", "all outside"],
)
def test_nothing_to_pool_gives_zeros(pool, shape, boxes):
    y, gradient = value_and_gradient(lambda x: pool(x, boxes, 2), images(shape=shape))
    assert torch.equal(y, torch.zeros(len(boxes), shape[1], 2, 2))
    assert torch.equal(gradient, torch.zeros(shape))


@pytest.mark.parametrize("cells", [0, 2])
@pytest.mark.parametrize(
    ("reduce", "empty"), [("sum", 0), ("mean", 0), ("max", -INF), ("min", INF)]
)
def test_an_empty_segment_gives_the_reducers_value_or_the_fill(reduce, empty, cells):
    x, lengths = torch.ones(cells, 3), torch.tensor([0, cells])
    assert P.segment_pool(x, reduce, lengths=lengths)[0].tolist() == [empty] * 3
    assert P.segment_pool(x, reduce, lengths=lengths, fill_value=-7)[0].tolist() == [-7] * 3


def test_no_segments():
    none = torch.zeros(0, dtype=torch.int64)
    assert P.segment_pool(torch.ones(0, 3), "max", lengths=none).shape == (0, 3)
    assert P.segment_pool(torch.ones(0, 3), "sum", index=none).shape == (0, 3)


@pytest.mark.parametrize("reduce", ["max", "min"])
@pytest.mark.parametrize("repeats", [1, 300])
def test_the_first_of_equals_wins_and_the_last_nan(reduce, repeats):
    worst = -INF if reduce == "max" else INF
    columns = [[-0.0, 0.0, 0.0], [0.0, -0.0, -0.0], [NAN, 1, NAN], [worst] * 3, [2e-40] * 3]
    x, lengths = torch.tensor(columns).T.repeat(repeats, 1), torch.tensor([3 * repeats])
    for column, row in zip(x.T, (0, 0, len(x) - 1, 0, 0), strict=True):
        leaf = column.clone().requires_grad_()
        y = P.segment_pool(leaf, reduce, lengths=lengths)
        assert torch.autograd.grad(y, leaf)[0].nonzero().tolist() == [[row]]
        for result in y.detach(), P.segment_pool(column, reduce, lengths=lengths):
            assert result.view(torch.int32) == column[row].view(torch.int32)


def test_a_cell_with_no_weight_cannot_reach_a_bin():
    x = torch.tensor([[NAN, INF, INF], [INF, 3, INF], [INF, INF, INF]]).view(1, 1, 3, 3)
    boxes = torch.tensor([[0.0, 1, 1, 2, 2], [0, 9, 9, 10, 10]])
    assert P.roi_align(x, boxes, 1, aligned=True).flatten().tolist() == [3, 0]


@pytest.mark.parametrize("side", [31, 57])
def test_roi_pools_edges_are_exact(side):
    x = torch.arange(64.0).view(1, 1, 1, 64)
    y = P.roi_pool(x, torch.tensor([[0, 0, 0, side - 1, 0]]), (1, 7))
    assert y.flatten().tolist() == [-(-(i + 1) * side // 7) - 1 for i in range(7)]


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_a_box_far_larger_than_the_image(name):
    verify(name, images(), boxes=torch.tensor([[1.0, -300, -2, 500, 900]]), output_size=2)


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_large_bins_and_cells_under_many_boxes_go_in_levels(name, backend):
    x = images(shape=(1, 2, 30, 30))
    verify(name, x, boxes=torch.tensor([[0.0, 0, 0, 29, 29]]), output_size=1)
    # Triton's kernels have a level for each 64 bins, and its interpreter is slow.
    x, count = images(shape=(1, 2, 3, 3)), 20 if backend == "triton" and not FULL else 600
    boxes = random_boxes(count, x.shape) % 3 * torch.tensor([0, 0, 0, 1, 1])
    verify(name, x, boxes=boxes, output_size=2)


def test_a_long_sum_keeps_its_precision():
    x, lengths = torch.full((300_000, 2), 0.1), torch.tensor([299_999, 1])
    assert_close(P.segment_pool(x, "mean", lengths=lengths), x[:2], rtol=1e-5, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_mean_that_fits_does_not_overflow(dtype):
    x = torch.tensor([3e38, 3e38, 3e38, 1e-37], dtype=dtype)
    lengths = torch.tensor([3, 1])
    assert_close(P.segment_pool(x, "mean", lengths=lengths), x[2:], rtol=1e-6, atol=0)


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_a_jagged_tensor_gives_a_row_for_each_item(reduce):
    values = images(shape=(9, 3))
    offsets = torch.tensor([0, 3, 3, 4, 9])

    def jagged(values):
        return P.segment_pool(torch.nested.nested_tensor_from_jagged(values, offsets), reduce)

    expected = value_and_gradient(lambda x: P.segment_pool(x, reduce, lengths=LENGTHS), values)
    assert_close(value_and_gradient(jagged, values), expected)
    turned = torch.nested.nested_tensor_from_jagged(values, offsets).transpose(1, 2)
    assert_close(P.segment_pool(turned, reduce, dim=2), expected[0])


def test_a_jagged_tensor_may_have_gaps():
    padded, lengths = images(shape=(3, 4, 2)), torch.tensor([2, 3, 1])
    x = torch.nested.narrow(padded, 1, torch.tensor([1, 0, 3]), lengths, layout=torch.jagged)
    assert_close(
        P.segment_pool(x, "sum").double(), reference("segment_pool", x, "sum"), atol=1e-6, rtol=0
    )


@pytest.mark.parametrize("case", CALLS)
def test_a_device_tensor_gives_one_without_a_download(case):
    x = images()
    with mock.patch.object(poolgpu.DeviceTensor, "to_torch", side_effect=AssertionError):
        y = pool_of(case)(poolgpu.to_device(x))
    assert_close(y.to_torch(), pool_of(case)(x), check_stride=True)


def test_boxes_and_indices_may_be_device_tensors():
    x, there = images(), poolgpu.to_device
    corners = [BOXES[:2, 1:], BOXES[2:, 1:]]
    y = P.roi_pool(there(x), [there(each) for each in corners], 2)
    assert torch.equal(y.to_torch(), P.roi_pool(x, corners, 2))
    index = torch.tensor([2, 0])
    y = P.segment_pool(there(x), "max", index=there(index))
    assert torch.equal(y.to_torch(), P.segment_pool(x, "max", index=index))


def test_an_average_of_a_device_tensors_sums_does_not_overflow():
    x, lengths = torch.full((1, 1, 64), 1e37), torch.tensor([32, 32])
    sums = P.segment_pool(poolgpu.to_device(x), "sum", lengths=lengths, dim=2)
    assert_close(P.avg_pool1d(sums, 2).to_torch(), torch.full((1, 1, 1), 3.2e38))
