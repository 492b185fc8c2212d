"""The `onnx` package's own node cases, nodes that are wrong, and whole models."""

import importlib
import io

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator

import poolgpu
from poolgpu import ArgumentError
from poolgpu.onnx import _nodes, reference_ops, run_node
from tests.watch import FULL

OPERATORS = (
    "globallppool",
    "averagepool",
    "maxpool",
    "lppool",
    "globalaveragepool",
    "globalmaxpool",
    "maxunpool",
    "roialign",
)
for operator in OPERATORS:
    importlib.import_module(f"onnx.backend.test.case.node.{operator}")
CASES = {
    case.name.removeprefix("test_"): case
    for case in node_cases._NodeTestCases
    if case.model.graph.node[0].op_type.lower() in OPERATORS
}
COUNTS_OVERHANG = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
X = np.zeros((1, 1, 4, 4), np.float32)


def test_all_node_cases_are_found():
    assert len(CASES) >= 66


AGREED = sorted(set(CASES) - {COUNTS_OVERHANG})


@pytest.mark.parametrize(
    ("name", "engine"),
    [(name, "torch") for name in AGREED]
    + [(name, "webgpu") for name in AGREED[:: 1 if FULL else 4]],
)
def test_node_case(name, engine):
    case = CASES[name]
    [(inputs, expected)] = case.data_sets
    with poolgpu.backend(engine):
        outputs = run_node(case.model.graph.node[0], list(inputs))
    for got, want in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=case.rtol, atol=case.atol, strict=True)


def test_overhang_never_counts_in_a_divisor():
    """The package's case counts it. ONNX Runtime, like torch, does not."""
    case = CASES[COUNTS_OVERHANG]
    [([x], [listed])] = case.data_sets
    [got] = run_node(case.model.graph.node[0], [x])
    [expected] = onnxruntime.InferenceSession(case.model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)
    assert not np.allclose(got, listed, rtol=case.rtol, atol=case.atol)


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        ("Conv", {}, "op_type='Conv'.*AveragePool"),
        ("MaxPool", {"kernel_shape": [2, 2], "domain": "other"}, "domain='other'"),
        ("MaxPool", {}, "kernel_shape: MaxPool needs"),
        ("MaxPool", {"kernel_shape": [2, 2], "p": 2}, "p=2: MaxPool has no such attribute"),
        ("MaxPool", {"kernel_shape": [2, 2], "return_indices": 1}, "return_indices=1.*no such"),
        ("GlobalMaxPool", {"strides": [1, 1]}, r"strides=\[1, 1\].*no such"),
        ("MaxPool", {"kernel_shape": [2]}, r"kernel_shape=\[2\].*2 in all"),
        ("MaxPool", {"kernel_shape": [2, 2], "strides": [1]}, r"strides=\[1\].*2 in all"),
        ("LpPool", {"kernel_shape": [2, 2], "dilations": [1, 0]}, "dilations=.*at least 1"),
        ("MaxPool", {"kernel_shape": [2, 2], "pads": [1, 1]}, r"pads=\[1, 1\].*4 in all"),
        ("MaxPool", {"kernel_shape": [2, 2], "pads": [-1, 0, 0, 0]}, r"pads=\[-1, 0, .*least 0"),
        ("MaxPool", {"kernel_shape": [2, 2], "auto_pad": "SAME"}, "auto_pad=.*SAME_UPPER"),
        (
            "LpPool",
            {"kernel_shape": [2, 2], "auto_pad": "VALID", "pads": [1] * 4},
            "pads=.*auto_pad",
        ),
        ("MaxPool", {"kernel_shape": [2, 2], "storage_order": 2}, "storage_order=2.*0 or 1"),
        ("AveragePool", {"kernel_shape": [2, 2], "ceil_mode": 0.5}, "ceil_mode=0.5"),
        ("GlobalLpPool", {"p": 0}, "p=0"),
        ("MaxUnpool", {"kernel_shape": [2, 2]}, "inputs: MaxUnpool has 2 or 3, not 1"),
    ],
)
def test_a_bad_node(operator, attributes, message):
    with pytest.raises(ArgumentError, match=message):
        run_node(helper.make_node(operator, ["x"], ["y"], **attributes), [X])


def test_results_are_of_the_inputs_kind():
    x = np.arange(8, dtype=np.float32).reshape(1, 1, 8)
    bfloat16 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    for array in (x[..., ::-1], np.broadcast_to(x, (2, 1, 8)), x.astype(">f4"), x.astype(bfloat16)):
        got = poolgpu.onnx.max_pool(array, kernel_shape=[2])
        assert got.dtype.name == array.dtype.name
        np.testing.assert_array_equal(got, np.maximum(array[..., 1:], array[..., :-1]))
    node = helper.make_node("MaxPool", ["x"], ["y", ""], kernel_shape=[2])
    [y] = run_node(node, [torch.tensor(x, requires_grad=True)])
    assert y.requires_grad


def test_unpooling_undoes_pooling_across_planes():
    x = torch.rand(2, 3, 5, 5)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    values, indices = poolgpu.onnx.max_pool(x, return_indices=True, **window)
    expected = torch.zeros_like(x).put_(indices, values)
    assert torch.equal(poolgpu.onnx.max_unpool(values, indices, x.shape, **window), expected)
    last = values.contiguous(memory_format=torch.channels_last)
    unpooled = poolgpu.onnx.max_unpool(last, indices, x.shape, **window)
    assert torch.equal(unpooled, expected)
    assert unpooled.is_contiguous(memory_format=torch.channels_last)
    with pytest.raises(ArgumentError, match="index"):
        poolgpu.onnx.max_unpool(values, indices, **window)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_exported_network(monkeypatch):
    network = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 3),
        torch.nn.MaxPool2d(3, 2, 1),
        torch.nn.Conv2d(4, 4, 1),
        torch.nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        torch.nn.AdaptiveAvgPool2d(1),
    )
    x, stored = torch.randn(2, 3, 16, 16), io.BytesIO()
    torch.onnx.export(poolgpu.convert(network), (x,), stored, input_names=["x"], dynamo=False)
    ran = []
    monkeypatch.setattr(_nodes, "run_node", lambda n, i: ran.append(n.op_type) or run_node(n, i))
    feed = {"x": x.numpy()}
    [got] = ReferenceEvaluator(stored.getvalue(), new_ops=reference_ops()).run(None, feed)
    [expected] = onnxruntime.InferenceSession(stored.getvalue()).run(None, feed)
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)
    assert ran == ["MaxPool", "AveragePool", "GlobalAveragePool"]


def test_an_attribute_that_a_function_passes_on():
    inner = helper.make_node("MaxPool", ["x"], ["y"])
    inner.attribute.append(helper.make_attribute_ref("kernel_shape", onnx.AttributeProto.INTS))
    function = helper.make_function(
        "local", "Pool", ["x"], ["y"], [inner], [helper.make_opsetid("", 22)], ["kernel_shape"]
    )
    session = ReferenceEvaluator(function, new_ops=reference_ops())
    [y] = session.run(None, {"x": X}, attributes={"kernel_shape": [3, 2]})
    assert y.shape == (1, 1, 2, 3)
