"""Pooling for PyTorch on WebGPU."""

from poolgpu import _moved, functional, nn, onnx  # noqa: F401 (`_moved` acts on import)
from poolgpu._convert import convert, revert
from poolgpu._errors import ArgumentError, DeviceError
from poolgpu._explain import explain
from poolgpu._ops.backend import backend, set_backend
from poolgpu._patch import install_methods, override
from poolgpu._resident import DeviceTensor, to_device
from poolgpu._webgpu.device import adapter_info

__all__ = [
    "ArgumentError",
    "DeviceError",
    "DeviceTensor",
    "adapter_info",
    "backend",
    "convert",
    "explain",
    "functional",
    "install_methods",
    "nn",
    "onnx",
    "override",
    "revert",
    "set_backend",
    "to_device",
]

# A pickle names a function by its module, and only the public one is sure to stay.
for _function in (
    adapter_info,
    backend,
    convert,
    explain,
    install_methods,
    override,
    revert,
    set_backend,
    to_device,
):
    _function.__module__ = __name__
