"""Run the pooling nodes of an ONNX graph. Only this needs the `onnx` package."""

import inspect
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from poolgpu._checks.values import SEQUENCES, bad_type, bad_value
from poolgpu._errors import ArgumentError
from poolgpu.onnx import _operators, _regions
from poolgpu.onnx._arrays import Data

_OPERATORS = {
    "AveragePool": _operators.average_pool,
    "MaxPool": _operators.max_pool,
    "LpPool": _operators.lp_pool,
    "GlobalAveragePool": _operators.global_average_pool,
    "GlobalMaxPool": _operators.global_max_pool,
    "GlobalLpPool": _operators.global_lp_pool,
    "MaxUnpool": _operators.max_unpool,
    "RoiAlign": _regions.roi_align,
    "MaxRoiPool": _regions.max_roi_pool,
}
"""A function's positional parameters are the node's inputs, and its keywords the attributes."""


def _onnx() -> ModuleType:
    try:
        import onnx
    except ImportError as error:
        raise ImportError("this needs the onnx package: pip install onnx") from error
    return onnx


def _attributes(node: Any, known: dict[str, inspect.Parameter]) -> dict[str, Any]:
    given = {each.name: _onnx().helper.get_attribute_value(each) for each in node.attribute}
    for name, value in given.items():
        if name not in known:
            listed = ", ".join(known) or "none"
            raise bad_value(name, value, f"{node.op_type} has no such attribute; it has {listed}")
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in given:
            raise ArgumentError(f"{name}: {node.op_type} needs this attribute")
    return given


def run_node(node: Any, inputs: Sequence[Data]) -> list[Data]:
    """The outputs of a pooling `onnx.NodeProto`, as tensors or arrays like its first input.

    Args:
        node: An AveragePool, MaxPool, LpPool, MaxUnpool, RoiAlign or MaxRoiPool node, or a global
            pooling one. A node does not know its opset, so it gets the newest defaults.
        inputs: A tensor or a numpy array for each of the node's inputs.

    Shape:
        As for the function of this package that has the operator's name.

    >>> import numpy, onnx, poolgpu
    >>> node = onnx.helper.make_node("MaxPool", ["x"], ["y", "indices"], kernel_shape=[2])
    >>> poolgpu.onnx.run_node(node, [numpy.array([[[1, 3, 2]]], dtype=numpy.float32)])
    [array([[[3., 3.]]], dtype=float32), array([[[1, 1]]])]
    """
    if not isinstance(node, _onnx().NodeProto):
        raise bad_type("node", node, f"expected an onnx.NodeProto, not {type(node).__name__}")
    if node.domain not in ("", "ai.onnx"):
        raise bad_value("domain", node.domain, f"only ONNX's own {node.op_type} is supported")
    if node.op_type not in _OPERATORS:
        raise bad_value("op_type", node.op_type, f"expected one of {', '.join(_OPERATORS)}")
    if not isinstance(inputs, SEQUENCES):
        raise bad_type("inputs", inputs, "expected a list of tensors or arrays")
    # An empty name marks an optional output that is not wanted.
    wanted = [name for index, name in enumerate(node.output) if name or index == 0]
    function = _OPERATORS[node.op_type]
    parameters = inspect.signature(function).parameters
    keywords = {name: each for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}
    outputs = (1, 2) if keywords.pop("return_indices", None) else (1,)
    operands = [each for each in parameters.values() if each.kind is not each.KEYWORD_ONLY]
    counts = range(sum(each.default is each.empty for each in operands), len(operands) + 1)
    for name, count, allowed in ("inputs", len(inputs), counts), ("output", len(wanted), outputs):
        if count not in allowed:
            expected = " or ".join(map(str, allowed))
            raise ArgumentError(f"{name}: {node.op_type} has {expected}, not {count}")
    attributes = _attributes(node, keywords)
    if len(wanted) == 2:
        return list(function(*inputs, **attributes, return_indices=True))
    return [function(*inputs, **attributes)]


def reference_ops() -> list[type]:
    """The pooling operators, for `onnx.reference.ReferenceEvaluator(model, new_ops=...)`.

    >>> import numpy, onnx, onnx.reference, poolgpu
    >>> node = onnx.helper.make_node("GlobalMaxPool", ["x"], ["y"])
    >>> session = onnx.reference.ReferenceEvaluator(node, new_ops=poolgpu.onnx.reference_ops())
    >>> session.run(None, {"x": numpy.array([[[1, 3, 2]]], dtype=numpy.float32)})
    [array([[[3.]]], dtype=float32)]
    """
    onnx = _onnx()
    from onnx.reference.op_run import OpRun

    def run(self: Any, *inputs: Data, **resolved: Any) -> tuple[Data, ...]:
        node = self.onnx_node
        values = {each.name: resolved.get(each.name) for each in node.attribute}
        # Before opset 16, RoiAlign did not move its boxes.
        if is_old := node.op_type == "RoiAlign" and self.run_params["opsets"].get("", 16) < 16:
            values["coordinate_transformation_mode"] = "output_half_pixel"
        # In an ONNX function, a node's attributes may refer to those of the function's caller.
        if is_old or any(each.ref_attr_name for each in node.attribute):
            node = onnx.helper.make_node(node.op_type, node.input, node.output, **values)
        return tuple(run_node(node, inputs))

    return [type(name, (OpRun,), {"op_domain": "", "_run": run}) for name in _OPERATORS]


run_node.__module__ = reference_ops.__module__ = "poolgpu.onnx"  # A pickle names them by this.
