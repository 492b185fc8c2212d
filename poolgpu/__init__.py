"""Pooling for PyTorch on WebGPU."""

from poolgpu import functional, nn, onnx
from poolgpu._backends.choice import backend, set_backend
from poolgpu._convert import convert, revert
from poolgpu._device import adapter_info
from poolgpu._errors import ArgumentError, DeviceError
from poolgpu._patch import install_methods, override

__all__ = [
    "ArgumentError",
    "DeviceError",
    "adapter_info",
    "backend",
    "convert",
    "functional",
    "install_methods",
    "nn",
    "onnx",
    "override",
    "revert",
    "set_backend",
]
