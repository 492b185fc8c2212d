"""Loads the drivers, quietly, and asks them for their adapters."""

import contextlib
import importlib
import logging
import os
from collections.abc import Iterator
from typing import Any, Protocol

from wgpu.backends.wgpu_native import ffi, lib

from poolgpu._engines.webgpu.device import opengl, software
from poolgpu._engines.webgpu.device.block import Handle

Found = tuple[tuple[str, str, str, str], Handle]
"""An adapter's (name, backend, kind, driver), and its handle."""

_KINDS = {
    lib.WGPUAdapterType_DiscreteGPU: "discrete",
    lib.WGPUAdapterType_IntegratedGPU: "integrated",
    lib.WGPUAdapterType_CPU: "software",
}
_BACKENDS = {
    lib.WGPUBackendType_Vulkan: "Vulkan",
    lib.WGPUBackendType_Metal: "Metal",
    lib.WGPUBackendType_D3D12: "D3D12",
    lib.WGPUBackendType_OpenGL: "OpenGL",
    lib.WGPUBackendType_OpenGLES: "OpenGL",
}
# Flags of `WGPUInstanceBackend`. The primary ones are Vulkan, Metal and Direct3D 12.
_PRIMARY, _OPENGL = 0b1101, 0b0010
# Without these, drivers print complaints about a desktop that compute shaders have no use for.
_QUIET = {"EGL_LOG_LEVEL": "fatal", "MESA_VK_IGNORE_CONFORMANCE_WARNING": "true"}


@contextlib.contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    try:
        os.environ.update(settings)
        yield
    finally:
        for name in settings.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silence the drivers, but for settings that the user has made."""
    logger = logging.getLogger("wgpu")
    level = logger.level
    with _environment({name: os.environ.get(name, value) for name, value in _QUIET.items()}):
        try:
            if level == logging.WARNING:  # wgpu's default
                logger.setLevel(logging.CRITICAL)
            yield
        finally:
            logger.setLevel(level)


@contextlib.contextmanager
def loading_drivers() -> Iterator[None]:
    """The context in which a wgpu instance must first list its adapters."""
    with software.runtime_folder() as settings, _environment(settings), quiet():
        yield


class StringView(Protocol):
    data: Handle
    length: int


def text(view: StringView) -> str:
    return ffi.string(view.data, view.length).decode(errors="replace") if view.data else ""


def adapter_limits(adapter: Handle) -> Any:
    """The adapter's `WGPULimits`."""
    limits = ffi.new("WGPULimits *")
    lib.wgpuAdapterGetLimits(adapter, limits)
    return limits


def find_adapters() -> list[Found]:
    """Each adapter that has compute shaders; OpenGL's only as `opengl` allows."""
    found = _adapters_of(_PRIMARY)
    if opengl.is_asked_for():
        if not opengl.is_safe():
            # If triton loads before the system's LLVM, it binds to its own, and is safe.
            with contextlib.suppress(ImportError):
                importlib.import_module("triton")
        found += _adapters_of(_OPENGL)
    elif not _hardware(found) and opengl.is_safe():
        found += _hardware(_adapters_of(_OPENGL))
    return found


def _hardware(found: list[Found]) -> list[Found]:
    return [(description, handle) for description, handle in found if description[2] != "software"]


def _adapters_of(backends: int) -> list[Found]:
    # With no flags, a device compiles none of wgpu's own shaders (for indirect calls) on opening.
    chain = {"sType": lib.WGPUSType_InstanceExtras}
    extras = ffi.new("WGPUInstanceExtras *", {"chain": chain, "backends": backends})
    descriptor = ffi.new("WGPUInstanceDescriptor *", [ffi.addressof(extras, "chain")])
    with loading_drivers():
        instance = lib.wgpuCreateInstance(descriptor)
        count = lib.wgpuInstanceEnumerateAdapters(instance, ffi.NULL, ffi.NULL)
        handles = ffi.new("WGPUAdapter[]", count)
        lib.wgpuInstanceEnumerateAdapters(instance, ffi.NULL, handles)
    found = []
    for handle in handles:
        info = ffi.new("WGPUAdapterInfo *")
        lib.wgpuAdapterGetInfo(handle, info)
        backend = _BACKENDS.get(info.backendType)
        if backend and adapter_limits(handle).maxComputeWorkgroupsPerDimension:
            kind = _KINDS.get(info.adapterType, "unknown")
            found.append(((text(info.device), backend, kind, text(info.description)), handle))
        lib.wgpuAdapterInfoFreeMembers(info[0])
    return found
