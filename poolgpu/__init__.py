"""Pooling for PyTorch on WebGPU."""

from poolgpu import functional, nn, onnx
from poolgpu._backends.choice import backend, set_backend
from poolgpu._convert import convert, revert
from poolgpu._device import adapter_info
from poolgpu._errors import ArgumentError, DeviceError
from poolgpu._explain import explain
from poolgpu._patch import install_methods, override
from poolgpu._resident import DeviceTensor, to_device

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
