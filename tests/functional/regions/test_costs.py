"""Boxes and segments cost what their input and their result do, and are right on the way."""

import math
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import ArgumentError, onnx
from poolgpu import functional as P
from poolgpu._ops.bags import boxes, parts
from tests.engines.tensor.support import changed
from tests.engines.tensor.test_memory import peak_bytes
from tests.functional.regions.support import BOXES, images, value_and_gradient, verify
from tests.watch import FULL, limited

on_each_backend = pytest.mark.usefixtures("backend")
on_lists = pytest.mark.usefixtures("listing_backend")


@pytest.fixture(params=["webgpu", "torch"])
def listing_backend(request):
    """Those that list each bag's cells. `tests/engines/triton` counts what the kernels load."""
    with poolgpu.backend(request.param):
        yield


X = images(shape=(2, 2, 7, 9))
ODD_BOXES = torch.tensor(
    [
        [0, 8, 6, 1, 0.5],  # backwards
        [1, 9.5, -0.5, 9.5, -0.5],  # a point on the last place that counts, if aligned
        [0, -90, -3, 70, 9],  # more cells than samples
        [1, -1.625, -1, 10.375, 7],  # samples on cells and on both limits
    ]
)
ALL_BOXES = torch.cat([BOXES, ODD_BOXES])


def onnx_max(x, boxes, size, samples):
    shape = {"output_height": size[0], "output_width": size[1]}
    images = boxes[:, 0].long()
    return onnx.roi_align(x, boxes[:, 1:], images, mode="max", sampling_ratio=samples, **shape)


def aligned(x, boxes, size, samples):
    return P.roi_align(x, boxes, size, 1.0, samples, aligned=True)


@pytest.mark.parametrize(("samples", "is_aligned"), [(32, True), (101, False)])
@on_each_backend
def test_many_samples_give_the_references_mean(samples, is_aligned):
    arguments = {"output_size": (2, 3), "sampling_ratio": samples, "aligned": is_aligned}
    verify("roi_align", X, boxes=ALL_BOXES, **arguments)


@pytest.mark.parametrize("pool", [aligned, onnx_max])
@pytest.mark.parametrize("samples", [32, 37])
@on_lists
def test_the_ends_of_runs_give_what_all_the_samples_do(pool, samples):
    x = X.clone()
    x[1, 0, 3, 4], x[0, 1, 2, 2] = math.inf, -math.inf

    def results():
        return value_and_gradient(lambda x: pool(x, ALL_BOXES, (2, 3), samples), x)

    with mock.patch.object(boxes.SampledBins, "_has_many_samples", lambda _: False):
        expected = results()
    assert_close(results(), expected, rtol=1e-6, atol=1e-7, equal_nan=True)


@pytest.mark.parametrize(("pool", "samples"), [(aligned, 1000), (onnx_max, 100)])
@on_lists
def test_many_samples_take_no_more_memory_than_few(pool, samples):
    def peak(samples):
        return peak_bytes(lambda: value_and_gradient(lambda x: pool(x, BOXES, (3, 3), samples), X))

    assert peak(samples) < 4 * peak(4)


@pytest.mark.parametrize("pool", [P.roi_align, P.roi_pool])
@on_lists
def test_a_box_far_larger_than_the_image_makes_short_lists(pool):
    most, interleave = [0], torch.repeat_interleave

    def counting(counts):
        most[0] = max(most[0], int(counts.sum()))
        return interleave(counts)

    with mock.patch.object(torch, "repeat_interleave", counting):
        y = pool(images(), torch.tensor([[1, -1e30, -1e9, 3e38, 1e9]]), 2)
    assert y.isfinite().all() and 0 < most[0] < 200


POOLS = {
    "roi_pool": lambda x, boxes, size: P.roi_pool(x, boxes, size),
    "roi_align": lambda x, boxes, size: P.roi_align(x, boxes, size),
    "many samples": lambda x, boxes, size: aligned(x, boxes, size, 50),
    "onnx max": lambda x, boxes, size: onnx_max(x, boxes, size, 2),
}


@pytest.mark.parametrize(("name", "most"), [*zip(POOLS, [120, 120, 250, 170], strict=True)])
@on_lists
def test_tiles_give_what_the_whole_call_does(name, most):
    x, tiles = X[:, :, :2, :2], []

    def results():
        def pool(x):
            return POOLS[name](x, BOXES[:2], (3, 4))

        return *value_and_gradient(pool, x), torch.func.jvp(pool, (x,), (x + 1,))[1]

    def spy(self, places, window, *others, bags=boxes.Bins.bags):
        tiles.append(window.outs)
        return bags(self, places, window, *others)

    expected = results()
    with changed((boxes, "TILE_ENTRIES", most), (boxes.Bins, "bags", spy)):
        assert_close(results(), expected, check_stride=True)
    assert all(0 < tile < whole for tile, whole in zip(min(tiles), (2, 3, 4), strict=True))


@on_lists
def test_a_half_gradient_is_rounded_once_over_all_its_tiles():
    x, box = torch.ones(1, 1, 1, 1, dtype=torch.bfloat16, requires_grad=True), torch.zeros(1, 5)
    with changed((boxes, "TILE_ENTRIES", 100)):
        y = P.roi_align(x, box, (1, 64))
        weights = torch.full_like(y, 0.125).index_fill_(3, torch.tensor(0), 256.125)
        assert torch.autograd.grad(y, x, weights)[0].item() == 264


@pytest.mark.parametrize(
    ("name", "size"),
    [("roi_pool", (1, 20_000)), ("roi_align", (20_000, 1))]
    + [("roi_pool", (20_000, 1)), ("roi_align", (1, 20_000))] * FULL,
)
@on_lists
def test_a_lopsided_result_takes_a_few_times_its_own_memory(name, size):
    def both_ways():
        x = X[:1, :1, :2, :2].clone().requires_grad_()
        y = POOLS[name](x, torch.tensor([[0.0, 0, 0, 1, 1]]), size)
        y.backward(y.detach())

    with changed((boxes, "TILE_ENTRIES", 1 << 16)):
        assert peak_bytes(both_ways) < 20 * 4 * math.prod(size)


@on_lists
def test_a_result_past_a_binding_is_made_in_pieces():
    x = images(shape=(1, 64, 3, 3))
    with (
        limited(binding_bytes=1 << 15),
        changed((poolgpu._engines.webgpu.bags, "PIECE_BYTES", 1 << 14)),
    ):
        verify("roi_pool", x, boxes=torch.tensor([[0.0, 0, 0, 2, 2]]), output_size=(9, 20))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: P.roi_pool(X, BOXES[:1], (1, 2**20)), r"output_size=.* 9 cells.* 2\*\*20"),
        (lambda: P.roi_align(X, BOXES[:1], (2**20, 1)), r"output_size=.* 7 cells.* 2\*\*20"),
        (lambda: onnx.max_roi_pool(X, BOXES[:1], pooled_shape=[1, 2**20]), "pooled_shape="),
        (lambda: onnx_max(X, BOXES[:1], (1, 2**20), 0), "output_height, output_width="),
        (
            lambda: P.roi_pool(torch.ones(2, 1, 2, 2000), BOXES, (5000, 1)),
            r"output_size=\(5000, 1\): .* read again .* 2\*\*25",
        ),
    ],
)
@on_each_backend
def test_far_more_bins_than_cells_along_a_side_are_refused(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()


@on_each_backend
def test_a_long_signal_may_have_a_bin_for_each_cell():
    x = torch.empty(1, 1, 1, 2**21, device="meta")
    assert P.roi_pool(x, BOXES.to("meta"), (1, 2**21)).shape == (4, 1, 1, 2**21)


FAR = torch.tensor([49, 7, 49, 0, 7, 49])


@pytest.mark.parametrize(
    ("reduce", "dtype", "fill_value"),
    [
        ("sum", torch.float32, -0.0),
        ("mean", torch.float32, math.nan),
        ("max", torch.float32, None),
        ("min", torch.float16, 3),
        ("mean", torch.int64, -5),
        ("min", torch.uint8, None),
        ("sum", torch.bool, None),
    ],
    ids=str,
)
@on_each_backend
def test_mostly_empty_segments(reduce, dtype, fill_value):
    x = (images(shape=(2, 6, 3)) * 9).to(dtype)
    arguments = {"index": FAR, "dim": 1, "fill_value": fill_value}
    with changed((parts, "FEW_SEGMENTS", 0)):
        verify("segment_pool", x, reduce=reduce, **arguments)


@on_each_backend
def test_mostly_empty_segments_have_tangents_and_second_derivatives():
    def derivatives(index):
        def pool(x):
            return P.segment_pool(x, "max", index=index, fill_value=0)[index]

        x = images(shape=(6, 2))
        hessian = torch.func.hessian(lambda x: pool(x).pow(3).sum())(x)
        return torch.func.jvp(pool, (x,), (x + 1,)), hessian

    assert_close(derivatives(FAR * 1000), derivatives(FAR))


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@on_lists
def test_empty_segments_take_no_memory_beside_their_results(reduce):
    x, size = images(shape=(6,)).requires_grad_(), 10**6
    with torch.no_grad():
        assert peak_bytes(lambda: P.segment_pool(x, reduce, index=FAR, size=size)) < 4.1 * size
    y = P.segment_pool(x, reduce, index=FAR, size=size)
    assert peak_bytes(lambda: y.backward(y.detach())) < 0.1 * size


TOP, TIME = 2**63 - 1, 1_760_000_000_000_000_000
SEGMENTS = [[TIME] * 8, [TOP, TOP, TOP - 1], [], [-TOP - 1] * 3, [-TOP, -TOP, 4], [TOP, -TOP, -2]]


@pytest.mark.parametrize("given", ["lengths", "index"])
@pytest.mark.parametrize("way", ["Tensor", "DeviceTensor"])
@on_each_backend
def test_a_mean_of_integers_does_not_overflow(given, way):
    x = torch.tensor([cell for segment in SEGMENTS for cell in segment])[:, None].repeat(1, 2)
    lengths = torch.tensor([len(segment) for segment in SEGMENTS])
    places = {given: lengths if given == "lengths" else torch.repeat_interleave(lengths)}
    x = poolgpu.to_device(x) if way == "DeviceTensor" else x
    y = P.segment_pool(x, "mean", fill_value=-TIME, **places)
    y = y.to_torch() if way == "DeviceTensor" else y
    means = [TIME, TOP - 1, -TIME, -TOP - 1, -((2 * TOP - 4) // 3), 0]
    assert y.tolist() == [[mean] * 2 for mean in means]
