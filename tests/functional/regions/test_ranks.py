"""Boxes in signals and volumes follow the rules of images, axis by axis."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import poolgpu
from poolgpu import ArgumentError, nn, onnx
from poolgpu import functional as P
from poolgpu._ops.bags import boxes, sides
from tests.engines.tensor.support import changed
from tests.engines.tensor.test_memory import peak_bytes
from tests.functional.regions.support import BOXES, images, random_boxes, value_and_gradient, verify
from tests.watch import FULL

each_name = pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
each_rank = pytest.mark.parametrize(
    ("shape", "size"), [((2, 2, 9), (3,)), ((2, 2, 3, 4, 5), (2, 1, 3))], ids=["1d", "3d"]
)
on_tensor_ops = pytest.mark.usefixtures("on_tensor_ops")


@each_name
@on_tensor_ops
def test_an_axis_of_one_cell_changes_nothing(name):
    pool, zeros = getattr(P, name), torch.zeros(len(BOXES), 1)
    deep = torch.cat([BOXES[:, :3], zeros, BOXES[:, 3:], zeros], 1)
    assert_close(
        pool(images()[:, :, None], deep, (1, 2, 3))[:, :, 0], pool(images(), BOXES, (2, 3))
    )
    row, flat = images()[:, :, :1], BOXES * torch.tensor([1, 1, 0, 1, 0])
    assert_close(pool(row[:, :, 0], BOXES[:, [0, 1, 3]], 3), pool(row, flat, (1, 3))[:, :, 0])


def test_a_box_has_the_last_axis_first(backend):
    x, box = images(shape=(2, 2, 4, 5, 6)), torch.tensor([[1.0, 2, 0, 1, 5, 3, 2]])
    crop = x[1:, :, 1:3, 0:4, 2:6]
    assert torch.equal(nn.RoIPool((1, 2, 3), 1.0)(x, box), F.adaptive_max_pool3d(crop, (1, 2, 3)))
    listed = [box[:0, 1:], box[:, 1:] + torch.tensor([0, 0, 0, 1, 1, 1])]
    assert_close(nn.RoIAlign((1, 2, 1), 1.0, -1, True)(x, listed), F.avg_pool3d(crop, (2, 2, 4)))


def test_a_tie_in_a_volume_goes_to_the_first_cell(backend):
    x = torch.zeros(1, 1, 2, 2, 2)
    x[0, 0, 0, 1, 1] = x[0, 0, 1, 0, 0] = 1
    P.roi_pool(x.requires_grad_(), torch.tensor([[0, 0, 0, 0, 1, 1, 1]]), 1).backward()
    assert x.grad.flatten().tolist() == [0, 0, 0, 1, 0, 0, 0, 0]


@each_name
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d], ids=str)
@on_tensor_ops
def test_a_volume_of_many_channels_keeps_its_format(name, layout):
    x = images(shape=(2, 16, 3, 34, 32)).contiguous(memory_format=layout)
    table = random_boxes(6, x.shape) % torch.tensor([2, 32, 34, 1, 32, 34, 4])
    table[0, 1:] = torch.tensor([0, 0, 0, 31, 33, 2])
    verify(name, x, boxes=table, output_size=(2, 3, 4))
    for each in value_and_gradient(lambda x: getattr(P, name)(x, table, 2), x):
        assert each.is_contiguous(memory_format=layout)


@each_name
@each_rank
@pytest.mark.parametrize("change", [(sides, "PART_ENTRIES", 20), (boxes, "TILE_ENTRIES", 30)])
@on_tensor_ops
def test_in_parts_and_in_tiles(name, shape, size, change):
    x = images(shape=shape)
    table = random_boxes(12, shape)
    table[:, 1 : len(shape) - 1] /= 4
    with changed(change):
        verify(name, x, boxes=table, output_size=size)


@each_name
@each_rank
@on_tensor_ops
def test_transforms(name, shape, size):
    x, table = images(torch.float64, shape), random_boxes(3, shape).double()

    def pool(x, table=table):
        return getattr(P, name)(x, table, size)

    assert torch.autograd.gradgradcheck(
        lambda x: pool(x) ** 2, x.requires_grad_(), check_fwd_over_rev=True, fast_mode=True
    )
    xs, tables = torch.stack([x, -x]), torch.stack([table, table.flip(0)])
    assert_close(torch.vmap(pool)(xs, tables), torch.stack([*map(pool, xs, tables)]))


@pytest.mark.parametrize("name", ["roi_align"] + ["roi_pool"] * FULL)
@pytest.mark.parametrize("shape", [(2, 2, 3, 4, 5)] + [(2, 2, 9)] * FULL, ids=str)
@on_tensor_ops
def test_compile(name, shape):
    def pool(x):
        return getattr(P, name)(x, table, 2)

    x, table = images(shape=shape), random_boxes(3, shape)
    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_close(value_and_gradient(compiled, x), value_and_gradient(pool, x))


@each_name
@each_rank
def test_explain_and_a_device_tensor(name, shape, size):
    pool, x, table = getattr(P, name), images(shape=shape), random_boxes(3, shape)
    y = pool(x, table, size)
    assert poolgpu.explain(pool, x.to("meta"), table.to("meta"), size).output_shape == y.shape
    assert_close(pool(poolgpu.to_device(x), table, size).to_torch(), y)
    assert pool(x, [], size).shape == (0, 2, *size)


@each_name
@on_tensor_ops
def test_a_huge_box_in_a_volume_takes_no_more_memory_than_one_that_fits(name):
    def peak(low, high):
        x, box = images(shape=(1, 1, 20, 20, 20)), torch.tensor([[0, *[low] * 3, *[high] * 3]])
        return peak_bytes(lambda: value_and_gradient(lambda x: getattr(P, name)(x, box, 2), x))

    assert peak(-1e9, 1e9) < 2 * peak(0.0, 19.0)


@on_tensor_ops
def test_a_lopsided_result_of_a_volume_takes_a_few_times_its_own_memory():
    x, box, size = images(shape=(1, 1, 2, 2, 2)), torch.tensor([[0.0, 0, 0, 0, 1, 1, 1]]), 80
    with changed((boxes, "TILE_ENTRIES", 1 << 14)):
        peak = peak_bytes(
            lambda: value_and_gradient(lambda x: P.roi_align(x, box, (size, size, 1)), x)
        )
    assert peak < 40 * 4 * size**2


def test_a_bad_corner_is_found_on_each_axis():
    for column in range(1, 7):
        table = torch.zeros(2, 7)
        table[1, column] = math.inf
        with pytest.raises(ArgumentError, match=r"boxes holds the corners .* box 1"):
            P.roi_pool(images(shape=(1, 1, 2, 2, 2)), table, 1)


@each_rank
def test_onnxs_operators_take_only_images(shape, size):
    x, table = images(shape=shape), random_boxes(3, shape)
    with pytest.raises(ArgumentError, match=r"x=.*4 dimensions"):
        onnx.max_roi_pool(x, table, pooled_shape=size)
    with pytest.raises(ArgumentError, match=r"x=.*4 dimensions"):
        onnx.roi_align(x, table[:, 1:], table[:, 0].long())
