"""Pooling for PyTorch on WebGPU."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from poolgpu import _moved, functional, nn, onnx
from poolgpu._compat import drop_in as _drop_in
from poolgpu._compat.convert import convert, revert
from poolgpu._compat.patch import install_methods, override
from poolgpu._dispatch.backend import backend, set_backend
from poolgpu._dispatch.device_tensor import DeviceTensor, to_device
from poolgpu._engines.webgpu.device import adapter_info
from poolgpu._errors import ArgumentError, DeviceError
from poolgpu._explain import explain

__version__ = "0.1.0"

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

_moved.install()

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Pickles name the functions of `override` here, as in `overridden_max_pool2d`."""
        for drop_in in _drop_in.DROP_INS.values():
            if drop_in.__qualname__ == name:
                return drop_in
        raise AttributeError(f"module 'poolgpu' has no attribute {name!r}")
