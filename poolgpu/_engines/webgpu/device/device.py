"""The process's one device: it runs jobs, and recovers from their failures."""

import gc
from collections.abc import Callable
from typing import TypeVar

from poolgpu._engines.webgpu.device import process
from poolgpu._engines.webgpu.device.adapters import AdapterInfo, chosen_adapter
from poolgpu._engines.webgpu.device.block import Handle
from poolgpu._engines.webgpu.device.faults import DeviceLostError, OutOfMemoryError
from poolgpu._engines.webgpu.device.job import Job
from poolgpu._engines.webgpu.device.pool import Pool

T = TypeVar("T")


class Device:
    """An adapter in use. It stays the same object when a lost device is opened anew."""

    def __init__(self, info: AdapterInfo, adapter: Handle) -> None:
        self.info = info
        self.pool = Pool()
        self.poison = False
        """For tests: fill every buffer with junk before its use."""
        self.timings: list[float] | None = None
        """A list, if set, that gets each job's seconds from submit to done."""
        self._adapter = adapter
        self._depth = 0  # Jobs nest if a signal handler or a debugger calls poolgpu during one.
        self._needs_recovery = False
        self._open()
        self.limits = self._gpu.limits
        self.shares_memory = self._gpu.shares_memory
        """Whether shaders and the host use the same buffers, with no staging between them."""

    @property
    def compiles(self) -> int:
        """How many pipelines have been compiled since the device was last opened."""
        return self._programs.compiles

    @property
    def refused(self) -> frozenset[tuple[str, str]]:
        """Each shader that the driver would not compile, with its message."""
        return self._programs.refused

    def run(self, work: Callable[[Job], T]) -> T:
        """Call `work` with a new job; once more if memory runs out or the device is lost."""
        process.claim()
        with process.LOCK:
            if self._depth:
                return self._attempt(work)  # The outermost job does the retrying.
            try:
                return self._attempt(work)
            except (OutOfMemoryError, DeviceLostError):
                pass
            gc.collect()  # This frees the kept buffers that only a reference cycle holds.
            self._needs_recovery = True
            try:
                return self._attempt(work)
            except (OutOfMemoryError, DeviceLostError) as error:
                raise type(error)(f"{error} (on a second try, with the pool freed)") from None

    def _attempt(self, work: Callable[[Job], T]) -> T:
        depth = self._depth
        if not depth:
            if self._needs_recovery:
                self._recover()
            if self._gpu.lost is not None:
                # The lost device is never released: kept buffers still hold its handles.
                self.pool.recover()
                self._open()
        job = Job(self._gpu, self.pool, self._programs, self.limits, self.poison)
        try:
            self._depth = depth + 1
            self.pool.collect()
            value = work(job)
            job.finish()
            if not depth:
                self._programs.trim()
        except BaseException:
            self._needs_recovery = True  # for the next job, if a second Ctrl-C comes now
            job.close()
            if not depth:
                self._recover()
            raise
        finally:
            self._depth = depth
        if self.timings is not None:
            self.timings.append(job.seconds)
        return value

    def _recover(self) -> None:
        self._gpu.settle()
        self.pool.recover()
        self._gpu.settle()
        self._needs_recovery = False

    def _open(self) -> None:
        # These import wgpu, which takes half a second.
        from poolgpu._engines.webgpu.device.gpu import Gpu
        from poolgpu._engines.webgpu.device.programs import Programs

        gpu = Gpu(self.info, self._adapter)
        self._gpu, self._programs = gpu, Programs(gpu)


_device: Device | None = None


def get_device() -> Device:
    """The device, opened at the first call."""
    global _device
    process.claim()
    if _device is None:
        with process.LOCK:
            _device = _device or Device(*chosen_adapter())
    return _device


def adapter_info() -> AdapterInfo:
    """The adapter that runs the shaders: its `number`, `name`, `backend`, `kind` and `driver`.

    Hardware comes before software. `POOLGPU_ADAPTER` picks another, by index or by part of its
    name or backend, and under `torchrun` each rank takes its own from `LOCAL_RANK`.

    >>> import poolgpu
    >>> poolgpu.adapter_info().backend in ("Vulkan", "Metal", "D3D12", "OpenGL")
    True
    """
    return get_device().info
