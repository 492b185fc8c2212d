"""One open device, driven through the C API that the wgpu package ships.

wgpu's Python classes wait on a polling thread, log a lost device without telling the caller, free
handles in `__del__` (in a forked child too), and cost more per call than a small shader does.

wgpu aborts the process on any error in a submit, a poll or a request for a mapped range. It
reports other errors to a callback, so `check` runs before each of those three.
"""

import itertools
import os
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Literal

from wgpu.backends.wgpu_native import ffi, lib

from poolgpu._engines.webgpu.device import instance, software
from poolgpu._engines.webgpu.device.adapters import AdapterInfo
from poolgpu._engines.webgpu.device.block import HOST_WRITES, Block, Handle, Kind
from poolgpu._engines.webgpu.device.cores import CORES
from poolgpu._engines.webgpu.device.faults import DeviceLostError, OutOfMemoryError
from poolgpu._engines.webgpu.device.instance import StringView
from poolgpu._errors import DeviceError, UnavailableError
from poolgpu.shaders._limits import Limits

NULL = ffi.NULL
MAP_READ, MAP_WRITE, COPY_SRC, COPY_DST, UNIFORM, STORAGE = 1, 2, 4, 8, 64, 128
_PRIVATE = STORAGE | COPY_SRC | COPY_DST
# Memory that the host may write is often uncached, and slow to read: no block allows both.
_USAGES = {
    Kind.PRIVATE: _PRIVATE,
    Kind.UPLOAD: _PRIVATE | MAP_WRITE,
    Kind.RESULT: _PRIVATE | MAP_READ,
    Kind.STAGE_IN: COPY_SRC | MAP_WRITE,
    Kind.STAGE_OUT: COPY_DST | MAP_READ,
}
_DISCARD_BYTES = 64 << 10
_SOFTWARE_BINDING_BYTES = 128 << 20
_HARDWARE_BINDING_BYTES = 256 << 20

Command = (
    tuple[Literal["dispatch"], Handle, Handle, tuple[int, int, int]]  # pipeline, bind group, grid
    | tuple[Literal["copy"], Block, Block, int]  # source, target, bytes
    | tuple[Literal["clear"], Block, int]
)


class Gpu:
    """Buffers, submissions and waits. The caller holds the process's lock."""

    def __init__(self, info: AdapterInfo, adapter: Handle) -> None:
        self.lost: str | None = None
        self._error: DeviceError | None = None
        self._interrupt: BaseException | None = None
        self._callbacks: list[Handle] = []  # cffi frees a callback that nothing holds

        def has(feature: int) -> bool:
            return bool(lib.wgpuAdapterHasFeature(adapter, feature))

        mappable = lib.WGPUNativeFeature_MappablePrimaryBuffers
        f64, int64 = lib.WGPUNativeFeature_ShaderF64, lib.WGPUNativeFeature_ShaderInt64
        # A discrete GPU offers the feature too, but would then work across the bus.
        self.shares_memory = (
            info.kind in ("software", "integrated")
            and has(mappable)
            and os.environ.get("POOLGPU_TEST_STAGING") != "1"
        )
        features = [feature for feature in (f64, int64) if has(feature)]
        native = instance.adapter_limits(adapter)
        on_cpu = info.kind == "software"
        most = _SOFTWARE_BINDING_BYTES if on_cpu else _HARDWARE_BINDING_BYTES
        self.buffer_bytes: int = native.maxBufferSize
        self.limits = Limits(
            binding_bytes=min(most, native.maxStorageBufferBindingSize, self.buffer_bytes) & -256,
            workgroups=min(65535, native.maxComputeWorkgroupsPerDimension),
            software=on_cpu,
            f64=has(f64),
            int64=has(int64),
        )
        if on_cpu:
            software.require_room(0)  # wgpu makes buffers of its own.
        self.handle = self._open(info, adapter, features + [mappable] * self.shares_memory, native)
        self._queue = lib.wgpuDeviceGetQueue(self.handle)
        mode = lib.WGPUCallbackMode_AllowProcessEvents
        self._on_map = self._callback("BufferMap", self._mapped, mode=mode)

    def _open(
        self, info: AdapterInfo, adapter: Handle, features: list[int], limits: object
    ) -> Handle:
        answers = []

        def opened(_status: int, device: Handle, message: StringView, *_: object) -> None:
            answers.append((device, instance.text(message)))

        wanted = ffi.new("WGPUFeatureName[]", features)
        spontaneous = lib.WGPUCallbackMode_AllowSpontaneous
        descriptor = {
            "requiredFeatureCount": len(features),
            "requiredFeatures": wanted,
            "requiredLimits": limits,
            "deviceLostCallbackInfo": self._callback("DeviceLost", self._lost, mode=spontaneous),
            "uncapturedErrorCallbackInfo": self._callback("UncapturedError", self._failed),
        }
        on_open = self._callback("RequestDevice", opened, mode=spontaneous)
        with instance.quiet(), CORES.watching():
            lib.wgpuAdapterRequestDevice(adapter, [descriptor], on_open)
        self.check()
        device, message = answers[0]
        if not device:
            raise UnavailableError(f"cannot open the adapter {info}: {message}")
        return device

    def _callback(self, event: str, function: Callable[..., None], **fields: int) -> object:
        """The `WGPU<event>CallbackInfo` that has wgpu call `function`."""
        callback = ffi.callback(f"WGPU{event}Callback", function, onerror=self._interrupted)
        self._callbacks.append(callback)
        return ffi.new(f"WGPU{event}CallbackInfo *", {"callback": callback, **fields})[0]

    def _interrupted(self, _: type, error: BaseException, _trace: TracebackType | None) -> None:
        # Ctrl-C during a wait is raised in the first Python code to run, which is a callback.
        self._interrupt = error

    def _lost(self, _device: Handle, _reason: int, message: StringView, *_: object) -> None:
        self.lost = instance.text(message)

    def _failed(self, _device: Handle, kind: int, message: StringView, *_: object) -> None:
        text = instance.text(message).strip()
        # wgpu reports a lost device, and most lack of memory, as validation errors: only the text
        # tells. Its callback for a lost device comes with a poll, which such a device must not get.
        if "device is lost" in text.lower():
            self.lost = text
        if self._error is not None:
            return  # The first error causes the others.
        if kind == lib.WGPUErrorType_OutOfMemory or "not enough memory" in text.lower():
            self._error = OutOfMemoryError(f"the adapter is out of memory: {text}")
        else:
            self._error = DeviceError(text)

    def _mapped(self, status: int, message: StringView, *_: object) -> None:
        if status != lib.WGPUMapAsyncStatus_Success and self._error is None:
            self._error = DeviceError(f"cannot map a buffer: {instance.text(message)}")

    def check(self) -> None:
        """Raise any error that wgpu has reported since the last check."""
        if self._interrupt is not None or self._error is not None or self.lost is not None:
            raise self._pop_fault()

    def _pop_fault(self) -> BaseException:
        # Inside `check`, a local that held the exception would form a cycle with its traceback,
        # and keep the job's memory alive.
        interrupt, error = self._interrupt, self._error
        self._interrupt = self._error = None
        if interrupt is not None:
            return interrupt
        if self.lost is None and error is not None:
            return error
        return DeviceLostError(f"the device was lost: {self.lost}")

    def create(self, kind: str, descriptor: dict[str, object], *more: int, way: str = "") -> Handle:
        """Calls `wgpuDeviceCreate<kind><way>`, and raises any error that wgpu reports for it."""
        handle = getattr(lib, f"wgpuDeviceCreate{kind}{way}")(self.handle, [descriptor], *more)
        try:
            self.check()
        except DeviceError:
            getattr(lib, f"wgpu{kind}Release")(handle)
            raise
        return handle

    def create_buffer(self, size: int, usage: int, mapped: bool) -> Handle:
        if self.limits.software:
            software.require_room(size)
        return self.create("Buffer", {"size": size, "usage": usage, "mappedAtCreation": mapped})

    def allocate(self, kind: Kind, capacity: int) -> Block:
        """A new block, which may come mapped."""
        if capacity > self.buffer_bytes:
            raise OutOfMemoryError(
                f"a buffer of {capacity:,} bytes is past the adapter's {self.buffer_bytes:,}"
            )
        mapped = kind in HOST_WRITES
        in_file = self.limits.software and self.shares_memory and software.FILES
        # Freeing a block in Mesa's file needs its address, which only a map tells.
        usage = _USAGES[Kind.RESULT if in_file and kind is Kind.PRIVATE else kind]
        block = Block(self, self.create_buffer(capacity, usage, mapped), kind, capacity, mapped)
        if in_file and capacity >= _DISCARD_BYTES:
            if not mapped:
                self.map(block)
                self.wait()
            block.address = int(ffi.cast("uintptr_t", self._mapping(block)))
        return block

    def free(self, block: Block) -> None:
        handle, block.handle = block.handle, None
        if handle is not None:
            if block.address is not None and self.lost is None:
                software.discard(block.address, block.capacity)
            lib.wgpuBufferDestroy(handle)  # Cached bind groups would keep the memory alive.
            lib.wgpuBufferRelease(handle)

    def map(self, block: Block) -> None:
        """Ask for a map, which a `wait` for the block's last submission completes."""
        block.mapped = True
        mode = MAP_WRITE if block.kind in HOST_WRITES else MAP_READ
        lib.wgpuBufferMapAsync(block.handle, mode, 0, block.capacity, self._on_map)

    def unmap(self, block: Block) -> None:
        lib.wgpuBufferUnmap(block.handle)
        block.mapped = False

    def memory(self, block: Block, nbytes: int) -> memoryview:
        """The first bytes of a mapped block. They are valid until it is unmapped."""
        return memoryview(ffi.buffer(self._mapping(block), nbytes))

    def memmove(self, block: Block, nbytes: int, address: int) -> None:
        """Copy from `address` to a mapped block that the host writes, or else the other way."""
        if nbytes and not address:
            raise DeviceError("cannot copy a tensor that has no memory, such as a fake one")
        ends = self._mapping(block), ffi.cast("void *", address)
        ffi.memmove(*(ends if block.kind in HOST_WRITES else ends[::-1]), nbytes)

    def _mapping(self, block: Block) -> Handle:
        self.check()
        return lib.wgpuBufferGetMappedRange(block.handle, 0, block.capacity)

    def submit(self, commands: Sequence[Command]) -> int:
        """Send commands to the queue, and return the submission's index."""
        encoder = lib.wgpuDeviceCreateCommandEncoder(self.handle, NULL)
        try:
            _encode(encoder, commands)
            finished = lib.wgpuCommandEncoderFinish(encoder, NULL)
        finally:
            lib.wgpuCommandEncoderRelease(encoder)
        try:
            self.check()
            return lib.wgpuQueueSubmitForIndex(self._queue, 1, (finished,))
        finally:
            lib.wgpuCommandBufferRelease(finished)

    def wait(self, submission: int | None = None) -> None:
        """Block until a submission, or all of them, is done."""
        self.check()
        lib.wgpuDevicePoll(self.handle, True, NULL if submission is None else (submission,))
        self.check()

    def settle(self) -> None:
        """After a failure: wait for all submissions, and forget errors that the failure caused."""
        # A poll of a lost device frees every buffer, even those that are still lent.
        if self.lost is None:
            lib.wgpuDevicePoll(self.handle, True, NULL)
        self._error = None
        if self._interrupt is not None:
            self.check()


def _encode(encoder: Handle, commands: Sequence[Command]) -> None:
    # Dispatches that follow one another share a compute pass.
    for kind, run in itertools.groupby(commands, key=lambda command: command[0]):
        compute = kind == "dispatch" and lib.wgpuCommandEncoderBeginComputePass(encoder, NULL)
        for command in run:
            match command:
                case "dispatch", pipeline, group, grid:
                    lib.wgpuComputePassEncoderSetPipeline(compute, pipeline)
                    lib.wgpuComputePassEncoderSetBindGroup(compute, 0, group, 0, NULL)
                    lib.wgpuComputePassEncoderDispatchWorkgroups(compute, *grid)
                case "copy", source, target, nbytes:
                    copy = lib.wgpuCommandEncoderCopyBufferToBuffer
                    copy(encoder, source.handle, 0, target.handle, 0, nbytes)
                case "clear", target, nbytes:
                    lib.wgpuCommandEncoderClearBuffer(encoder, target.handle, 0, nbytes)
        if compute:
            lib.wgpuComputePassEncoderEnd(compute)
            lib.wgpuComputePassEncoderRelease(compute)
