"""ONNX Runtime's providers as peers. They are optional, so nothing is imported until needed."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from poolgpu._cli.bench.optional import imported
from poolgpu._cli.bench.workloads.calls import Call, Graph, Node
from poolgpu._cli.bench.workloads.workload import Step, Ways
from poolgpu._engines.webgpu.device import adapter_info

_OPSETS = (18, 22)
"""The CPU provider has other kernels from opset 19 on, and large averages take far longer there.

The WebGPU provider gets only the first, since it lacks some of the second's pooling.
"""
_LEVELS = {"all optimisations": "ORT_ENABLE_ALL", "basic optimisations": "ORT_ENABLE_BASIC"}
_LAYOUTS = ("NCHW", "NHWC")
"""Like the highest level, NHWC reorders the data and back, which one node seldom repays."""
_FATAL_ONLY = 4


def cpu(call: Call, inputs: list[Tensor]) -> Ways:
    return {
        f"{_name(graph)}, opset {opset}, {name}": partial(_cpu, graph, inputs[0], opset, level)
        for graph in call.graphs
        for opset in _OPSETS
        for name, level in _LEVELS.items()
    }


def webgpu(call: Call, inputs: list[Tensor]) -> Ways:
    return {
        f"{_name(graph)}, {layout}": partial(_webgpu, graph, inputs[0], layout)
        for graph in call.graphs
        for layout in _LAYOUTS
    }


def _name(graph: Graph) -> str:
    return " + ".join(node.op_type for node in graph)


def _cpu(graph: Graph, x: Tensor, opset: int, level: str) -> Step:
    options = _options()
    levels = imported("onnxruntime").GraphOptimizationLevel
    options.graph_optimization_level = getattr(levels, level)
    return _step(graph, x, opset, options, providers=["CPUExecutionProvider"])


def _webgpu(graph: Graph, x: Tensor, layout: str) -> Step:
    device = _webgpu_device(imported("onnxruntime_ep_webgpu"))
    _first_session(device)
    try:
        return _webgpu_step(device, graph, x, {"preferredLayout": layout})
    except imported("onnxruntime.capi.onnxruntime_pybind11_state").Fail as error:
        raise NotImplementedError(f"the provider has no {_name(graph)}") from error


@functools.cache
def _first_session(device: Any) -> Step:
    """Loads the driver as poolgpu does. The provider keeps it for as long as a session lives."""
    from poolgpu._engines.webgpu.device.instance import loading_drivers

    with loading_drivers(), _no_stderr():
        try:
            return _webgpu_step(device, (Node("GlobalMaxPool", {}),), torch.zeros(1, 1, 1, 1), {})
        except Exception as error:  # The provider has this node, so it is the adapter that failed.
            raise LookupError("the provider does not support this driver") from error


def _webgpu_step(device: Any, graph: Graph, x: Tensor, settings: dict[str, str]) -> Step:
    options = _options()
    # Otherwise a node that the provider lacks would run on the CPU, and be timed as WebGPU.
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices([device], settings)
    return _step(graph, x, _OPSETS[0], options)


@contextmanager
def _no_stderr() -> Iterator[None]:
    """The provider prints notes on the adapter's limits from C++, past any logger."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _options() -> Any:
    runtime = imported("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = torch.get_num_threads()
    return options


@functools.cache
def _webgpu_device(plugin: Any) -> Any:
    # The provider takes no adapter: it asks WebGPU for the fastest, and cannot use OpenGL.
    adapter = adapter_info()
    if adapter.number != 0 or adapter.backend == "OpenGL":
        raise LookupError("it would not run on the same adapter")
    if adapter.kind == "software":
        os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    runtime = imported("onnxruntime")
    runtime.set_default_logger_severity(_FATAL_ONLY)
    name = plugin.get_ep_name()
    if all(device.ep_name != name for device in runtime.get_ep_devices()):
        runtime.register_execution_provider_library("webgpu", plugin.get_library_path())
    for device in runtime.get_ep_devices():
        if device.ep_name == name:
            return device
    raise LookupError("the provider found no adapter")


def _step(graph: Graph, x: Tensor, opset: int, options: Any, **arguments: Any) -> Step:
    model, feed = _model(graph, list(x.shape), opset), {"x0": x.numpy()}
    runtime = imported("onnxruntime")
    session = runtime.InferenceSession(model, options, enable_fallback=False, **arguments)
    return lambda: [torch.from_numpy(y) for y in session.run(None, feed)]


def _model(graph: Graph, shape: list[int], opset: int) -> bytes:
    helper, element = imported("onnx.helper"), imported("onnx").TensorProto.FLOAT
    nodes = []
    for i, (op_type, attributes, constant) in enumerate(graph):
        inputs = [f"x{i}", f"c{i}"] if constant else [f"x{i}"]
        if constant:
            kind = "value_float" if isinstance(constant, float) else "value_ints"
            nodes.append(helper.make_node("Constant", [], inputs[1:], **{kind: constant}))
        nodes.append(helper.make_node(op_type, inputs, [f"x{i + 1}"], **attributes))
    x = helper.make_tensor_value_info("x0", element, shape)
    y = helper.make_tensor_value_info(f"x{len(graph)}", element, None)
    body, opsets = helper.make_graph(nodes, "pool", [x], [y]), [helper.make_opsetid("", opset)]
    return helper.make_model_gen_version(body, opset_imports=opsets).SerializeToString()
