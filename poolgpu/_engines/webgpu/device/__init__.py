"""Runs compute shaders on a WebGPU adapter. It knows nothing of pooling.

Importing this package loads no driver, and not even wgpu: `get_device` and `list_adapters` do.
"""

from poolgpu._engines.webgpu.device.adapters import AdapterInfo, list_adapters, planned_adapter
from poolgpu._engines.webgpu.device.device import adapter_info, get_device
from poolgpu._engines.webgpu.device.drivers import install_command
from poolgpu._engines.webgpu.device.faults import CompileError
from poolgpu._engines.webgpu.device.job import Buffer, Job
from poolgpu._engines.webgpu.device.pool import allocation_bytes

__all__ = [
    "AdapterInfo",
    "Buffer",
    "CompileError",
    "Job",
    "adapter_info",
    "allocation_bytes",
    "get_device",
    "install_command",
    "list_adapters",
    "planned_adapter",
]
