"""The ways that large inputs take, on small tensors."""

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu._engines.tensor import bags
from poolgpu._engines.tensor.bags import batches, rows
from poolgpu._engines.tensor.strategy import CPU
from poolgpu._ops.bags import sides
from tests.engines.tensor.support import changed
from tests.engines.tensor.test_memory import peak_bytes
from tests.functional.regions.support import CALLS, images, random_boxes, value_and_gradient, verify
from tests.watch import FULL, limited, watching

X = images(shape=(3, 40, 18, 17))
BOXES = random_boxes(30, X.shape)
ROWS = images(shape=(700, 20))
INDEX = (images(shape=(700,)) * 4).abs().long()
LARGER = {
    "roi_align": ("roi_align", X, {"boxes": BOXES, "output_size": (4, 5)}),
    "roi_pool": ("roi_pool", X, {"boxes": BOXES, "output_size": (4, 5)}),
    "one small box": ("roi_pool", X, {"boxes": torch.tensor([[1, 3, 3, 5, 6]]), "output_size": 2}),
    "mean": ("segment_pool", ROWS, {"reduce": "mean", "index": INDEX // 4, "size": 7}),
    "min": ("segment_pool", ROWS, {"reduce": "min", "index": INDEX, "size": 20}),
    "columns": (
        "segment_pool",
        ROWS.view(4, 700, 5),
        {"reduce": "max", "index": INDEX // 9, "dim": 1},
    ),
}
each_call = pytest.mark.parametrize(("name", "x", "arguments"), LARGER.values(), ids=LARGER)

SMALL_PARTS = (
    (sides, "PART_ENTRIES", 500),
    (CPU, "thread_bytes", 3000),
    (CPU, "chunk_bytes", 12_000),
    (CPU, "table_bytes", 0),
    (rows, "FEWEST_PLANES", 16),
    (CPU, "tile_bytes", 2000),
    (batches, "_WASTED_BYTES", 200),
)


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
@pytest.mark.parametrize("batch", [1, 2])
def test_large_images_are_transposed_a_block_of_planes_at_a_time(name, batch):
    x = images(shape=(batch, 40, 35, 31))
    blocks = (rows, "FEWEST_PLANES", 16), (CPU, "table_bytes", x[:, :24].nbytes)
    arguments = {"boxes": random_boxes(30, x.shape), "output_size": 3}
    with poolgpu.backend("torch"), changed(*blocks, (torch, "get_num_threads", lambda: 2)):
        verify_both_ways(name, x, arguments)
        with torch.profiler.profile() as profile:
            getattr(P, name)(x, **arguments)
    assert "aten::channel_shuffle" in {event.name for event in profile.events()}


def test_many_boxes_are_sampled_some_at_a_time():
    many, pool = random_boxes(200, X.shape), lambda b: P.roi_align(X[:, :1], b, 6, 1.0, 16)
    with poolgpu.backend("torch"), changed((sides, "PART_ENTRIES", 4000)):
        assert peak_bytes(lambda: pool(many)) < 3 * peak_bytes(lambda: pool(many[:20]))


def verify_both_ways(name, x, arguments):
    verify(name, x, **arguments)
    with torch.no_grad():
        verify(name, x, **arguments)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_one_plane_in_tensor_ops(reduce, dtype):
    x, index = ROWS[:, :1].to(dtype), INDEX // 4 * 2
    with poolgpu.backend("torch"), changed(*SMALL_PARTS):
        verify("segment_pool", x, reduce=reduce, index=index, fill_value=7)
        verify("segment_pool", x[:, 0], reduce=reduce, lengths=index.bincount())
        verify("roi_align", X[:, :1].to(dtype), boxes=BOXES, output_size=3)


@each_call
@pytest.mark.parametrize(
    "changes",
    [(), SMALL_PARTS, (*SMALL_PARTS, (bags, "HELD_BYTES", 0))],
    ids=["whole", "in parts", "streamed"],
)
def test_tensor_ops(name, x, arguments, changes):
    with poolgpu.backend("torch"), changed(*changes):
        verify_both_ways(name, x, arguments)


@each_call
def test_bits_do_not_depend_on_the_number_of_threads(name, x, arguments):
    x = x.repeat_interleave(30, -1 if name == "segment_pool" else 1) * 1.1
    results, before = [], torch.get_num_threads()
    try:
        for threads in 1, 3:
            torch.set_num_threads(threads)
            with poolgpu.backend("torch"):
                results.append(value_and_gradient(lambda x: getattr(P, name)(x, **arguments), x))
    finally:
        torch.set_num_threads(before)
    assert_close(*results, rtol=0, atol=0)


@each_call
@pytest.mark.parametrize("binding_bytes", [2048, 70_000] if FULL else [16_384])
def test_shaders_past_a_binding(name, x, arguments, binding_bytes):
    with poolgpu.backend("webgpu"), limited(binding_bytes=binding_bytes), watching() as runs:
        verify(name, x, **arguments)
    assert len(runs) > 2


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_shaders_take_boxes_in_parts(name):
    with poolgpu.backend("webgpu"), changed((sides, "PART_ENTRIES", 2000)), watching() as runs:
        verify(name, X, boxes=BOXES, output_size=(4, 5))
        on_device = getattr(P, name)(poolgpu.to_device(X), BOXES, (4, 5))
        assert torch.equal(on_device.to_torch(), getattr(P, name)(X, BOXES, (4, 5)))
    assert len(runs) > 8


@pytest.mark.parametrize("case", CALLS)
def test_shaders_as_a_gpu_without_64_bit_types_has_them(case):
    name, arguments = CALLS[case]
    with poolgpu.backend("webgpu"), limited(software=False, f64=False, int64=False):
        verify(name, images(torch.float16, (2, 11, 7, 9)), **arguments)
