"""Pooling for PyTorch on WebGPU."""

from poolgpu._backends.choice import backend, set_backend
from poolgpu._device import adapter_info
from poolgpu._errors import ArgumentError, DeviceError

__all__ = ["ArgumentError", "DeviceError", "adapter_info", "backend", "set_backend"]
