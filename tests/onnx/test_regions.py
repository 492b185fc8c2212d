"""RoiAlign and MaxRoiPool, against the `onnx` package's reference and ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from torch.autograd import gradcheck

import poolgpu
from poolgpu import ArgumentError
from poolgpu.onnx import reference_ops, run_node
from tests.functional.regions.support import BOXES, images

X, CORNERS, IMAGES = images().numpy(), BOXES[:, 1:].numpy(), BOXES[:, 0].long().numpy()
FEED = {"x": X, "rois": CORNERS, "images": IMAGES}


def model_of(node, feed, opset):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(each.dtype), None)
        for name, each in feed.items()
    ]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "pool", inputs, [output])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("shift", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_roi_align(mode, shift, sampling_ratio, backend):
    attributes = {"mode": mode, "coordinate_transformation_mode": shift, "output_width": 3}
    node = helper.make_node(
        "RoiAlign", list(FEED), ["y"], sampling_ratio=sampling_ratio, **attributes
    )
    # Where all cells are negative, the greatest term is that of the least weight, or a 0.
    for feed in FEED, FEED | {"x": -abs(X)}:
        expected = ReferenceEvaluator(node).run(None, feed)
        np.testing.assert_allclose(run_node(node, list(feed.values())), expected, atol=2e-6)


def test_the_max_mode_has_derivatives(backend):
    def pool(x):
        return poolgpu.onnx.roi_align(
            x, BOXES[:, 1:], BOXES[:, 0].int(), mode="max", output_height=2
        )

    x = images(torch.float64).requires_grad_()
    assert gradcheck(pool, x, check_forward_ad=True, fast_mode=True)


@pytest.mark.parametrize(
    ("node", "feed", "opset"),
    [
        (helper.make_node("RoiAlign", list(FEED), ["y"], output_height=2), FEED, 10),
        (helper.make_node("RoiAlign", list(FEED), ["y"], output_height=2), FEED, 16),
        (
            helper.make_node(
                "MaxRoiPool", ["x", "rois"], ["y"], pooled_shape=[2, 4], spatial_scale=0.5
            ),
            {"x": X, "rois": BOXES.numpy()},
            16,
        ),
    ],
    ids=["RoiAlign-10", "RoiAlign-16", "MaxRoiPool"],
)
def test_a_model_runs_as_in_onnx_runtime(node, feed, opset, backend):
    model = model_of(node, feed, opset)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    got = ReferenceEvaluator(model, new_ops=reference_ops()).run(None, feed)
    np.testing.assert_allclose(got, expected, atol=2e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch_indices": IMAGES + 1}, "batch_indices holds the image number 2 for box 0"),
        ({"batch_indices": IMAGES[1:]}, "batch_indices=.*must have 4 entries"),
        ({"rois": CORNERS * np.nan}, "rois holds the corners"),
        ({"rois": BOXES.numpy()}, "rois=.*4 values"),
        ({"x": X[0]}, "x=.*4 dimensions"),
        ({"mode": "sum"}, "mode='sum': expected one of .*avg.*max"),
        ({"output_width": 0}, "output_width=0: must be at least 1"),
    ],
)
def test_errors_use_onnxs_names(changes, message):
    with pytest.raises(ArgumentError, match=message):
        poolgpu.onnx.roi_align(**{"x": X, "rois": CORNERS, "batch_indices": IMAGES} | changes)
