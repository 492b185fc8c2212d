"""The paths of the kernels for boxes and segments that small random calls do not reach."""

import math

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu import onnx
from poolgpu._engines.registry import TENSOR_OPS, TRITON
from poolgpu._engines.triton.bags import covers, plans
from poolgpu._engines.triton.launch import recording
from poolgpu._ops.bags import parts
from tests.engines.tensor.support import changed
from tests.engines.triton.interpreter import on_triton
from tests.functional.regions.support import BOXES, images, random_boxes, value_and_gradient, verify
from tests.functional.regions.test_costs import FAR, ODD_BOXES, aligned, onnx_max
from tests.watch import FULL

each_name = pytest.mark.parametrize("name", ["roi_align", "roi_pool"] if FULL else ["roi_pool"])


def as_tensor_ops(pool, x):
    """Gives the launches."""
    with poolgpu.backend("torch"):
        expected = value_and_gradient(pool, x)
    with on_triton() as launches:
        got = value_and_gradient(pool, x)
    assert_close(got, expected, equal_nan=True, check_stride=True)
    return launches


def jagged(values, starts, lengths):
    offsets = torch.tensor([*starts, len(values)])
    return torch.nested.nested_tensor_from_jagged(values, offsets, torch.tensor(lengths))


LONG = torch.tensor([3, 0, 61, 64, 130, 8100, 1, 0, 70])
"""On and off the edges of the tree's nodes. One reaches its second level."""
SHUFFLED = torch.repeat_interleave(LONG)[images(shape=(8429,)).argsort()]


@pytest.mark.parametrize(
    ("reduce", "shape", "dim", "dtype", "places"),
    [
        ("mean", (8429, 8), 0, torch.float32, {"lengths": LONG}),
        ("max", (8429, 3), 0, torch.bfloat16, {"index": SHUFFLED}),
        ("min", (2, 8429), 1, torch.float64, {"lengths": LONG}),
        ("mean", (2, 8429, 2), 1, torch.float16, {"index": SHUFFLED}),
        ("mean", (8429,), 0, torch.int64, {"lengths": LONG}),
        ("max", (8429,), 0, torch.int8, {"lengths": LONG}),
    ],
    ids=lambda each: "" if isinstance(each, dict) else str(each),
)
def test_long_segments_go_through_the_tree(reduce, shape, dim, dtype, places):
    x = (images(shape=shape) * 3).round().to(dtype)  # with many ties
    with on_triton() as launches:
        verify("segment_pool", x, reduce=reduce, dim=dim, **places)
    assert [each.name for each in launches[:3]] == [*["reduce_nodes"] * 2, "reduce_segments"]


def test_a_long_segment_leaves_its_own_threads_few_loads():
    with on_triton() as launches:
        P.segment_pool(torch.ones(20_000), "sum", lengths=torch.tensor([5, 19_990, 5]))
    assert launches[-1].loads < 3 * 128 and sum(each.loads for each in launches) < 1.2 * 20_000


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_spans_may_overlap_and_come_in_any_order(reduce):
    starts, lengths = [100, 7, 7, 0, 120, 290], [180, 0, 130, 5, 3, 0]
    as_tensor_ops(
        lambda x: P.segment_pool(jagged(x, starts, lengths), reduce), images(shape=(300, 2))
    )


@pytest.mark.parametrize("first", [TRITON, TENSOR_OPS], ids=["triton first", "torch first"])
def test_either_engine_takes_the_winners_of_the_other(first):
    def derivatives():
        def pool(x):
            return P.segment_pool(x, "max", index=FAR, fill_value=0)

        x = images(shape=(6, 2))
        return value_and_gradient(pool, x), torch.func.jvp(pool, (x,), (x + 1,))

    def mixed(op, *operands):
        if "winners" not in op.operands:
            return type(first).run(first, op, *operands)
        other = TENSOR_OPS if first is TRITON else TRITON
        if first is TENSOR_OPS:  # It has left these unwritten.
            operands[2][..., 1:7] = 2
        return type(other).run(other, op, *operands)

    with poolgpu.backend("torch"):
        expected = derivatives()
    with on_triton(), changed((TRITON, "run", mixed), (parts, "FEW_SEGMENTS", 0)):
        assert_close(derivatives(), expected)


@pytest.mark.parametrize(
    ("name", "channels", "layout", "dtype"),
    [
        ("roi_align", 264, torch.channels_last, torch.bfloat16),
        ("roi_align", 40, torch.contiguous_format, torch.float32),
        ("roi_pool", 9, torch.channels_last, torch.float16),
        ("roi_pool", 132, torch.contiguous_format, torch.float64),
    ],
    ids=str,
)
def test_many_channels(name, channels, layout, dtype):
    x = images(dtype, (2, channels, 3, 5)).contiguous(memory_format=layout)
    with on_triton():
        verify(name, x, boxes=BOXES[:2], output_size=(1, 2))


@each_name
def test_many_boxes_on_a_small_image_go_in_parts(name):
    x = images(torch.bfloat16, (1, 2, 6, 5))
    with on_triton():
        verify(name, x, boxes=random_boxes(33, x.shape), output_size=1)


@each_name
def test_a_tile_looks_through_the_boxes_in_several_steps(name):
    x, boxes = images(shape=(1, 2, 6, 5)), torch.tensor([[0.0, 20, 20, 21, 21]]).repeat(260, 1)
    boxes[[0, 127, 128, 259]] = random_boxes(4, x.shape)
    with on_triton(), changed((covers, "_BUSY", 1)):
        verify(name, x, boxes=boxes, output_size=1)


@each_name
def test_a_box_with_many_bins(name):
    with on_triton():
        verify(name, images(shape=(1, 1, 2, 3)), boxes=BOXES[1:2], output_size=(2, 130))


@pytest.mark.parametrize("samples", [0] + [2, 9] * FULL)
def test_a_volume_with_many_bins_beside_an_infinity(samples):
    x, box = images(shape=(1, 2, 3, 3, 2)), torch.tensor([[0, 0.25, 2.75, 0.5, 1.5, -0.5, 4.5]])
    x[0, 0, 0, 0, 0] = math.inf
    with changed((covers, "_RUN", 1)):
        as_tensor_ops(lambda x: aligned(x, box, (3, 2, 2), samples), x)


@pytest.mark.parametrize(
    ("pool", "samples"),
    [(onnx_max, 3), (aligned, 0)] + [(onnx_max, 0), (onnx_max, 37), (aligned, 37)] * FULL,
)
def test_odd_boxes_beside_infinities(pool, samples):
    x = images(shape=(2, 2, 7, 8))
    x[1, 0, 3, 4], x[0, 1, 2, 2] = math.inf, -math.inf
    as_tensor_ops(lambda x: pool(x, ODD_BOXES, (2, 2), samples), x)


def test_an_infinite_gradient_reaches_no_cell_without_weight():
    x = torch.zeros(1, 1, 3, 3, requires_grad=True)
    with on_triton():
        y = P.roi_align(x, torch.tensor([[0.0, 1, 1, 2, 2]]), 1, aligned=True)
        y.backward(torch.full_like(y, math.inf))
    assert x.grad.flatten().tolist() == [0] * 4 + [math.inf] + [0] * 4


@pytest.mark.parametrize(
    ("pool", "reach"),
    [
        (lambda x, boxes: P.roi_pool(x, boxes, 1), 3e38),
        (lambda x, boxes: P.roi_align(x, boxes, 1), 1e9),
        (lambda x, boxes: P.roi_align(x, boxes, 1), 3e38),
        (lambda x, boxes: P.roi_align(x, boxes, 1, 1.0, 32_000), 6),
    ],
)
def test_a_huge_box_or_ratio_loads_a_few_times_the_image(pool, reach):
    x, boxes = images(shape=(1, 1, 5, 6)), torch.tensor([[0, -reach, -reach, reach, reach]])
    launches = as_tensor_ops(lambda x: pool(x, boxes), x)
    assert max(each.loads for each in launches) < 8 * x.numel()


def test_offsets_past_2_to_the_31():
    """Memory that is never touched costs nothing."""
    x = torch.empty(2**14 + 1, 2**17 + 8, dtype=torch.float16)[:, :8]
    x[-3:] = images(shape=(3, 8))
    image, box = x.T[None, :, :, None], torch.tensor([[0.0, 0, 2**14 - 1, 0, 2**14]])
    with on_triton():
        items = P.segment_pool(jagged(x, [2**14 - 1], [2]), "max")
        bins = P.roi_pool(image, box, 1)
    assert torch.equal(items[0], x[-2:].amax(0)) and torch.equal(bins.flatten(), items[0])


def _step(boxes, cells, segments, side):
    image, rows = torch.empty(side % 3 + 1, 16, side, side + 3), torch.empty(cells, 16)
    table, index = torch.zeros(boxes, 5), torch.arange(cells) % segments
    lengths = index.bincount()
    with poolgpu.backend("triton"), recording() as launches:
        for pool, x in [
            (lambda x: P.roi_align(x, table, 7), image),
            (lambda x: P.roi_pool(x, table, 7), image),
            (lambda x: onnx.roi_align(x, table[:, 1:], table[:, 0].int(), mode="max"), image),
            (lambda x: P.segment_pool(x, "mean", index=index), rows),
            (lambda x: P.segment_pool(x, "max", lengths=lengths), rows),
        ]:
            y = pool(x.requires_grad_())
            y.backward(torch.empty_like(y))
    return {(each.source, each.warps) for each in launches}


def test_new_numbers_of_boxes_segments_and_cells_compile_nothing():
    first = _step(100, 5000, 40, 30)
    for sizes in (1, 1, 1, 20), (16, 64, 64, 64), (3001, 300_001, 7, 121):
        assert _step(*sizes) <= first


def test_a_few_more_of_them_need_no_new_plan():
    _step(1000, 5000, 300, 30)
    misses = plans._plan.cache_info().misses
    _step(1003, 5050, 310, 30)
    assert plans._plan.cache_info().misses == misses
