"""Compiled pipelines and their bind groups, each in a bounded cache."""

from collections import OrderedDict
from collections.abc import Sequence

from wgpu.backends.wgpu_native import ffi, lib

from poolgpu._engines.webgpu.device import room
from poolgpu._engines.webgpu.device.block import Block, Handle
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
        self._layouts: dict[int, tuple[Handle, Handle]] = {}
        self.pipelines: OrderedDict[tuple[str, int], Handle] = OrderedDict()
        self.bind_groups: OrderedDict[tuple[bytes, tuple[Block, ...]], Handle] = OrderedDict()
        self.compiles = 0
        self.refused: frozenset[tuple[str, str]] = frozenset()

    def pipeline(self, source: str, bindings: int) -> Handle:
        key = source, bindings
        if key not in self.pipelines:
            self.pipelines[key] = self._new_pipeline(source, bindings)
        self.pipelines.move_to_end(key)
        return self.pipelines[key]

    def bind_group(self, uniforms: bytes, blocks: tuple[Block, ...]) -> Handle:
        """The group has its own uniform buffer, so a repeated call writes no uniforms at all."""
        key = uniforms, blocks
        if key not in self.bind_groups:
            self.bind_groups[key] = self._bind(uniforms, blocks)
        self.bind_groups.move_to_end(key)
        return self.bind_groups[key]

    def trim(self) -> None:
        """Evict what was used longest ago, down to the bounds."""
        while len(self.bind_groups) > MAX_BIND_GROUPS:
            lib.wgpuBindGroupRelease(self.bind_groups.popitem(last=False)[1])
        while len(self.pipelines) > MAX_PIPELINES:
            lib.wgpuComputePipelineRelease(self.pipelines.popitem(last=False)[1])

    def _layout(self, bindings: int) -> tuple[Handle, Handle]:
        """The layouts of a bind group and a pipeline. wgpu's own leave out unused bindings."""
        if bindings not in self._layouts:
            types = [lib.WGPUBufferBindingType_Uniform]
            types += [lib.WGPUBufferBindingType_Storage] * bindings
            entries = [{"visibility": _COMPUTE_STAGE, "buffer": {"type": each}} for each in types]
            group = self._gpu.create("BindGroupLayout", _numbered("BindGroupLayoutEntry", entries))
            groups = ffi.new("WGPUBindGroupLayout[]", [group])
            descriptor = {"bindGroupLayoutCount": 1, "bindGroupLayouts": groups}
            self._layouts[bindings] = group, self._gpu.create("PipelineLayout", descriptor)
        return self._layouts[bindings]

    def _new_pipeline(self, source: str, bindings: int) -> Handle:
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

    def _compile(self, source: str, bindings: int) -> Handle:
        layout = self._layout(bindings)[1]
        code, entry = ffi.from_buffer(source.encode()), ffi.from_buffer(b"main")
        wgsl = ffi.new(
            "WGPUShaderSourceWGSL *",
            {"chain": {"sType": lib.WGPUSType_ShaderSourceWGSL}, "code": (code, len(code))},
        )
        descriptor = {"nextInChain": ffi.addressof(wgsl, "chain")}
        module = self._gpu.create("ShaderModule", descriptor, _BOUNDS_CHECKS_ONLY, way="Trusted")
        try:
            stage = {"module": module, "entryPoint": (entry, len(entry))}
            return self._gpu.create("ComputePipeline", {"layout": layout, "compute": stage})
        finally:
            lib.wgpuShaderModuleRelease(module)

    def _bind(self, uniforms: bytes, blocks: tuple[Block, ...]) -> Handle:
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
            entries = [{"buffer": buffer, "size": UNIFORM_BYTES}]
            entries += [{"buffer": b.handle, "size": min(b.capacity, limit)} for b in blocks]
            descriptor = {"layout": layout, **_numbered("BindGroupEntry", entries)}
            return gpu.create("BindGroup", descriptor)
        finally:
            lib.wgpuBufferRelease(buffer)


def _numbered(struct: str, entries: Sequence[dict[str, object]]) -> dict[str, object]:
    """The fields of a descriptor that list these `entries`, as bindings 0, 1 and so on."""
    numbered = [{"binding": n, **entry} for n, entry in enumerate(entries)]
    return {"entryCount": len(entries), "entries": ffi.new(f"WGPU{struct}[]", numbered)}
