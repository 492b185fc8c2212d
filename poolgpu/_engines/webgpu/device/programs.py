"""Compiled pipelines and their bind groups, each in a bounded cache."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from wgpu.backends.wgpu_native import ffi, lib

from poolgpu._engines.webgpu.device import room
from poolgpu._engines.webgpu.device.block import Block
from poolgpu._engines.webgpu.device.faults import CompileError, DeviceLostError, OutOfMemoryError
from poolgpu._engines.webgpu.device.gpu import MAP_WRITE, UNIFORM, Gpu
from poolgpu._errors import DeviceError

MAX_PIPELINES = 256
MAX_BIND_GROUPS = 256
"""With more, a program whose shapes keep changing fragments the heap and grows."""
UNIFORM_BYTES = 1024
_COMPUTE_STAGE = 4
_COMPILE_BYTES = 512 << 20
# wgpu's other run-time check guards against endless loops, with a slow 64-bit counter in each.
_BOUNDS_CHECKS_ONLY = 1


class Programs:
    """The caches of one open device. Only `trim` evicts, so a job's handles stay valid."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._layouts: dict[int, tuple[Any, Any]] = {}
        self.pipelines: OrderedDict[tuple[str, int], Any] = OrderedDict()
        self.bind_groups: OrderedDict[tuple[bytes, tuple[Block, ...]], Any] = OrderedDict()
        self.compiles = 0
        self.refused: frozenset[tuple[str, str]] = frozenset()

    def pipeline(self, source: str, bindings: int) -> Any:
        key = source, bindings
        try:
            self.pipelines.move_to_end(key)
        except KeyError:
            self.pipelines[key] = self._new_pipeline(source, bindings)
        return self.pipelines[key]

    def bind_group(self, uniforms: bytes, blocks: tuple[Block, ...]) -> Any:
        """The group has its own uniform buffer, so a repeated call writes no uniforms at all."""
        key = uniforms, blocks
        try:
            self.bind_groups.move_to_end(key)
        except KeyError:
            self.bind_groups[key] = self._bind(uniforms, blocks)
        return self.bind_groups[key]

    def trim(self) -> None:
        """Evict what was used longest ago, down to the bounds."""
        while len(self.bind_groups) > MAX_BIND_GROUPS:
            lib.wgpuBindGroupRelease(self.bind_groups.popitem(last=False)[1])
        while len(self.pipelines) > MAX_PIPELINES:
            lib.wgpuComputePipelineRelease(self.pipelines.popitem(last=False)[1])

    def _create(self, create: Callable, release: Callable, descriptor: Any, *more: Any) -> Any:
        handle = create(self._gpu.handle, descriptor, *more)
        try:
            self._gpu.check()
        except DeviceError:
            release(handle)
            raise
        return handle

    def _layout(self, bindings: int) -> tuple[Any, Any]:
        """Explicit, because an automatic layout leaves out the bindings that a shader ignores."""
        if bindings not in self._layouts:
            types = [lib.WGPUBufferBindingType_Uniform]
            types += [lib.WGPUBufferBindingType_Storage] * bindings
            entries = ffi.new(
                "WGPUBindGroupLayoutEntry[]",
                [
                    {"binding": n, "visibility": _COMPUTE_STAGE, "buffer": {"type": binding_type}}
                    for n, binding_type in enumerate(types)
                ],
            )
            group = self._create(
                lib.wgpuDeviceCreateBindGroupLayout,
                lib.wgpuBindGroupLayoutRelease,
                [{"entryCount": len(types), "entries": entries}],
            )
            groups = ffi.new("WGPUBindGroupLayout[]", [group])
            pipeline = self._create(
                lib.wgpuDeviceCreatePipelineLayout,
                lib.wgpuPipelineLayoutRelease,
                [{"bindGroupLayoutCount": 1, "bindGroupLayouts": groups}],
            )
            self._layouts[bindings] = group, pipeline
        return self._layouts[bindings]

    def _new_pipeline(self, source: str, bindings: int) -> Any:
        room.require_under_limits(_COMPILE_BYTES, "compiling a shader")
        try:
            pipeline = self._compile(source, bindings)
        except (OutOfMemoryError, DeviceLostError):
            raise
        except DeviceError as error:
            self.refused |= {(source, str(error))}
            raise CompileError(str(error)) from None
        self.compiles += 1
        return pipeline

    def _compile(self, source: str, bindings: int) -> Any:
        layout = self._layout(bindings)[1]
        code, entry = ffi.from_buffer(source.encode()), ffi.from_buffer(b"main")
        wgsl = ffi.new(
            "WGPUShaderSourceWGSL *",
            {"chain": {"sType": lib.WGPUSType_ShaderSourceWGSL}, "code": (code, len(code))},
        )
        module = self._create(
            lib.wgpuDeviceCreateShaderModuleTrusted,
            lib.wgpuShaderModuleRelease,
            [{"nextInChain": ffi.addressof(wgsl, "chain")}],
            _BOUNDS_CHECKS_ONLY,
        )
        try:
            stage = {"module": module, "entryPoint": (entry, len(entry))}
            return self._create(
                lib.wgpuDeviceCreateComputePipeline,
                lib.wgpuComputePipelineRelease,
                [{"layout": layout, "compute": stage}],
            )
        finally:
            lib.wgpuShaderModuleRelease(module)

    def _bind(self, uniforms: bytes, blocks: tuple[Block, ...]) -> Any:
        if len(uniforms) > UNIFORM_BYTES:
            raise ValueError(f"{len(uniforms)} bytes of uniforms; at most {UNIFORM_BYTES} fit")
        gpu = self._gpu
        layout = self._layout(len(blocks))[0]
        usage = UNIFORM | MAP_WRITE if gpu.shares_memory else UNIFORM
        buffer = gpu.create_buffer(UNIFORM_BYTES, usage, mapped=True)
        try:
            memory = lib.wgpuBufferGetMappedRange(buffer, 0, UNIFORM_BYTES)
            ffi.memmove(memory, uniforms, len(uniforms))
            lib.wgpuBufferUnmap(buffer)
            limit = gpu.limits.binding_bytes
            bound = [(buffer, UNIFORM_BYTES)] + [(b.handle, min(b.capacity, limit)) for b in blocks]
            entries = ffi.new(
                "WGPUBindGroupEntry[]",
                [{"binding": n, "buffer": h, "size": size} for n, (h, size) in enumerate(bound)],
            )
            return self._create(
                lib.wgpuDeviceCreateBindGroup,
                lib.wgpuBindGroupRelease,
                [{"layout": layout, "entryCount": len(bound), "entries": entries}],
            )
        finally:
            lib.wgpuBufferRelease(buffer)
