"""`pads` as large as the kernel or larger, which leave windows with no cell."""

import math
import random
from dataclasses import replace

import onnx
import pytest
import torch
from torch.testing import assert_close

import poolgpu
from tests.engines.tensor.support import AS_IF_LARGE, NO_KERNELS, SMALL_CHUNKS, changed
from tests.oracle import Call, Knobs, check, random_call
from tests.shaders.forced import Forced
from tests.watch import FULL, limited

WIDE = Knobs(("avg", "max", "lp"), ("onnx",), options=("wide_pads",), option_percent=100, work=3000)


def check_wide_calls(count, **changes):
    rng = random.Random(0)
    for seed in range(count):
        # Under a long stride, every window may miss the input.
        knobs = replace(WIDE, stride=(1, 30 if seed % 2 else 3), **changes)
        check(random_call(rng, knobs), seed, gradient=seed % 3 > 0)


def test_what_an_empty_window_gives(any_backend):
    x, window = torch.tensor([[[4.0, 8.0]]]), {"kernel_shape": [2], "pads": [2, 0]}
    with poolgpu.backend(any_backend):
        results = [
            poolgpu.onnx.average_pool(x, **window, count_include_pad=1),
            poolgpu.onnx.average_pool(x, **window),
            poolgpu.onnx.lp_pool(x, **window, p=1),
            *poolgpu.onnx.max_pool(x, **window, return_indices=True),
        ]
    expected = [[0, 2, 6], [0, 4, 6], [0, 4, 12], [-math.inf, 4, 8], [-1, 0, 1]]
    assert_close(torch.cat(results)[:, 0], torch.tensor(expected))


def test_random_calls(any_backend):
    with poolgpu.backend(any_backend):
        check_wide_calls(60 if FULL else 24, ranks=(1, 2))


def test_tensor_ops_in_chunks():
    with poolgpu.backend("torch"), changed(*NO_KERNELS, *AS_IF_LARGE, *SMALL_CHUNKS):
        check_wide_calls(60)


def test_shaders_in_pieces_that_hold_only_empty_windows():
    for function in "onnx.average_pool", "onnx.max_pool":
        with poolgpu.backend("webgpu"), limited(binding_bytes=1024):
            check(Call(function, (1, 2, 300), {"kernel_shape": [3], "pads": [700, 600]}))


@pytest.mark.parametrize(
    ("variant", "function", "shape", "kernel", "stride"),
    [
        ("broadcast", "average_pool", (1, 2, 40), 8, 8),
        ("cooperative", "average_pool", (1, 2, 300), 40, 40),
        ("line-x4", "average_pool", (1, 2, 40), 3, 1),
        ("channels-last", "max_pool", (1, 4, 6, 9), 2, 1),
        ("tile", "average_pool", (1, 2, 6, 20), 2, 1),
        ("scan", "max_pool", (1, 2, 90), 20, 1),
        ("reduction", "lp_pool", (1, 2, 40), 9, 4),
        ("separable", "average_pool", (1, 2, 6, 9), 3, 2),
        ("put-tile", "max_pool", (1, 2, 6, 20), 2, 1),
        ("put-runs", "max_pool", (1, 2, 40), 9, 2),
    ],
)
def test_each_variant(variant, function, shape, kernel, stride):
    rank = len(shape) - 2
    pads = [2 * kernel + 1] * rank + [3 * kernel] * rank
    window = {"kernel_shape": [kernel] * rank, "strides": [stride] * rank, "pads": pads}
    layout = "channels_last" if variant == "channels-last" else "contiguous"
    call = Call(f"onnx.{function}", shape, window, layout=layout)
    with poolgpu.backend("webgpu"):
        assert variant in Forced(variant, "hardware", call).check().variants


def test_cost_does_not_follow_the_padding(any_backend):
    x, far = torch.tensor([[[[4.0]]]], requires_grad=True), 2**28
    window = {"kernel_shape": [1, 1], "strides": [far, far], "pads": [far] * 4}
    with poolgpu.backend(any_backend):
        for pool in poolgpu.onnx.average_pool, poolgpu.onnx.max_pool, poolgpu.onnx.lp_pool:
            y = pool(x, **window).relu()
            assert_close(y.flatten(), torch.tensor([0.0] * 4 + [4.0] + [0.0] * 4))
            assert_close(torch.autograd.grad(y.sum(), x)[0], torch.ones_like(x))


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("end", [2, 3, 7])
def test_ceil_mode_gives_the_shape_that_onnx_infers(stride, end):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 22]>
        graph (float[1, 1, 5] x) => (float[1, 1, ?] y) {{
            y = MaxPool <kernel_shape = [2], strides = [{stride}], pads = [0, {end}],
                         ceil_mode = 1> (x)
        }}
    """)
    (inferred,) = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output
    (y,) = poolgpu.onnx.run_node(model.graph.node[0], [torch.ones(1, 1, 5)])
    assert y.shape[2] == inferred.type.tensor_type.shape.dim[2].dim_value
