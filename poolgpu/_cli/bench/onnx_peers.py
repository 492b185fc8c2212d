"""ONNX Runtime's providers as peers. They are optional, so nothing is imported until needed."""

import functools
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from poolgpu._cli.bench.calls import Node
from poolgpu._cli.bench.check import Step
from poolgpu._webgpu.device import adapter_info

_OPSET, _IR_VERSION = 19, 9  # The WebGPU provider lacks some of opset 22's pooling.
_FATAL_ONLY = 4


def cpu(node: Node, x: Tensor) -> Step:
    return _step(node, x, _options(), providers=["CPUExecutionProvider"])


def webgpu(node: Node, x: Tensor, **settings: str) -> Step:
    device = _webgpu_device(_imported("onnxruntime_ep_webgpu"))
    _first_session(device)
    try:
        return _webgpu_step(device, node, x, settings)
    except _imported("onnxruntime.capi.onnxruntime_pybind11_state").Fail as error:
        raise NotImplementedError(f"the provider has no {node.op_type}") from error


@functools.cache
def _first_session(device: Any) -> Step:
    """Loads the driver as poolgpu does. The provider keeps it for as long as a session lives."""
    from poolgpu._webgpu.device.instance import loading_drivers

    with loading_drivers(), _no_stderr():
        try:
            return _webgpu_step(device, Node("GlobalMaxPool", {}), torch.zeros(1, 1, 1, 1), {})
        except Exception as error:  # The provider has this node, so it is the adapter that failed.
            raise LookupError("the provider does not support this driver") from error


def _webgpu_step(device: Any, node: Node, x: Tensor, settings: dict[str, str]) -> Step:
    options = _options()
    # Otherwise a node that the provider lacks would run on the CPU, and be timed as WebGPU.
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices([device], settings)
    return _step(node, x, options)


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


def _imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        package = name.replace("_", "-")
        raise ImportError(f"not installed (pip install {package})") from error


def _options() -> Any:
    runtime = _imported("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads may spin during a run, but not while another peer has its turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


@functools.cache
def _webgpu_device(plugin: Any) -> Any:
    # The provider takes no adapter: it asks WebGPU for the fastest, and cannot use OpenGL.
    adapter = adapter_info()
    if adapter.number != 0 or adapter.backend == "OpenGL":
        raise LookupError("it would not run on the same adapter")
    if adapter.kind == "software":
        os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    runtime = _imported("onnxruntime")
    runtime.set_default_logger_severity(_FATAL_ONLY)
    name = plugin.get_ep_name()
    if all(device.ep_name != name for device in runtime.get_ep_devices()):
        runtime.register_execution_provider_library("webgpu", plugin.get_library_path())
    for device in runtime.get_ep_devices():
        if device.ep_name == name:
            return device
    raise LookupError("the provider found no adapter")


def _step(node: Node, x: Tensor, options: Any, **arguments: Any) -> Step:
    onnx = _imported("onnx")
    helper, element = onnx.helper, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [helper.make_node(node.op_type, ["x"], ["y"], **node.attributes)],
        "pool",
        [helper.make_tensor_value_info("x", element, list(x.shape))],
        [helper.make_tensor_value_info("y", element, None)],
    )
    opset = helper.make_opsetid("", _OPSET)
    model = helper.make_model(graph, opset_imports=[opset], ir_version=_IR_VERSION)
    session = _imported("onnxruntime").InferenceSession(
        model.SerializeToString(), options, enable_fallback=False, **arguments
    )
    feed = {"x": x.numpy()}
    return lambda: [torch.from_numpy(y) for y in session.run(None, feed)]
