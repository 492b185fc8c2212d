"""Pooling for PyTorch on WebGPU."""

from poolgpu._backends.choice import backend, set_backend
from poolgpu._errors import ArgumentError, DeviceError

__all__ = ["ArgumentError", "DeviceError", "backend", "set_backend"]
