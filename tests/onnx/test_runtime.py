"""Random valid attributes against ONNX Runtime's CPU provider.

Where it departs from the operator's text, it is given the explicit attributes that the text makes
of the drawn ones.
"""

import numpy as np
import onnxruntime
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from poolgpu.onnx import run_node

OPTIONS = onnxruntime.SessionOptions()
OPTIONS.intra_op_num_threads = 1
OPTIONS.log_severity_level = 4


def runtime(node, inputs):
    graph = helper.make_graph(
        [node],
        "pool",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in zip(node.input, inputs, strict=True)
        ],
        [
            helper.make_tensor_value_info(name, dtype, None)
            for name, dtype in zip(
                node.output, (TensorProto.FLOAT, TensorProto.INT64), strict=False
            )
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), OPTIONS, providers=["CPUExecutionProvider"]
    )
    return session.run(None, dict(zip(node.input, inputs, strict=True)))


@st.composite
def inputs(draw, rank):
    shape = draw(st.tuples(st.integers(1, 2), st.integers(1, 3), *[st.integers(1, 9)] * rank))
    # Few values, so that there are ties.
    return np.random.default_rng(draw(st.integers(0, 2**16))).integers(-9, 10, shape).astype("f4")


@st.composite
def problems(draw):
    """An input, attributes for poolgpu, and those that say the same to ONNX Runtime."""
    x = draw(inputs(draw(st.integers(1, 3))))
    auto_pad = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    kernels, strides, dilations, begins, ends, odd = [], [], [], [], [], False
    for size in x.shape[2:]:
        dilation, stride = draw(st.integers(1, min(size, 2))), draw(st.integers(1, 3))
        kernel = draw(st.integers(1, min(4, (size - 1) // dilation + 1)))
        begin = end = 0
        if auto_pad == "NOTSET":
            begin, end = draw(st.integers(0, kernel - 1)), draw(st.integers(0, kernel - 1))
        elif auto_pad != "VALID":
            total = (-(-size // stride) - 1) * stride + (kernel - 1) * dilation + 1 - size
            odd |= total < 0 or dilation > 1
            begin = (max(total, 0) + (auto_pad == "SAME_LOWER")) // 2
            end = max(total, 0) - begin
        assume(max(begin, end) < kernel)  # ONNX Runtime refuses more.
        for values, value in zip(
            (kernels, strides, dilations, begins, ends),
            (kernel, stride, dilation, begin, end),
            strict=True,
        ):
            values.append(value)
    shared = {"kernel_shape": kernels, "strides": strides, "dilations": dilations}
    ours = shared | {"ceil_mode": draw(st.integers(0, 1))}
    if auto_pad == "NOTSET":
        ours["pads"] = begins + ends
        return x, ours, ours
    ours["auto_pad"] = auto_pad
    # Its SAME ignores dilation and may pad by less than 0, and under auto_pad it obeys ceil_mode.
    return x, ours, shared | {"pads": begins + ends} if odd or ours["ceil_mode"] else ours


def agree(operator, problem, outputs=("y",), **extra):
    x, ours, theirs = problem
    got = run_node(helper.make_node(operator, ["x"], outputs, **ours, **extra), [x])
    expected = runtime(helper.make_node(operator, ["x"], outputs, **theirs, **extra), [x])
    for each, want in zip(got, expected, strict=True):
        np.testing.assert_allclose(each, want, rtol=1e-5, atol=1e-6, strict=True)


@given(problems(), st.integers(0, 1))
def test_average_pool(problem, count_include_pad):
    agree("AveragePool", problem, count_include_pad=count_include_pad)


@given(problems(), st.integers(0, 1))
def test_max_pool(problem, storage_order):
    agree("MaxPool", problem, ("y", "indices"), storage_order=storage_order)


@given(problems(), st.integers(1, 4))
def test_lp_pool(problem, p):
    agree("LpPool", problem, p=p)


@pytest.mark.parametrize(
    ("operator", "extra"),
    [("GlobalAveragePool", {}), ("GlobalMaxPool", {}), ("GlobalLpPool", {"p": 3})],
)
@given(x=st.integers(1, 3).flatmap(inputs))
def test_global_pool(operator, extra, x):
    agree(operator, (x, {}, {}), **extra)


@given(st.integers(1, 3).flatmap(inputs), st.integers(2, 3), st.integers(1, 3), st.integers(0, 1))
def test_max_unpool(x, kernel, stride, begin):
    rank = x.ndim - 2
    window = {"kernel_shape": [kernel] * rank, "strides": [stride] * rank}
    node = helper.make_node(
        "MaxUnpool", ["x", "i"], ["y"], pads=[begin] * rank + [0] * rank, **window
    )
    cells = np.prod([*x.shape[:2], *[(size - 1) * stride + kernel - begin for size in x.shape[2:]]])
    indices = np.random.default_rng(0).integers(0, cells, x.shape)
    np.testing.assert_array_equal(run_node(node, [x, indices])[0], runtime(node, [x, indices])[0])
