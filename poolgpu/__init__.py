"""Pooling for PyTorch on WebGPU."""

from poolgpu._errors import ArgumentError, DeviceError

__all__ = ["ArgumentError", "DeviceError"]
