"""One call's buffers and commands, from the upload to the result."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from poolgpu._engines.webgpu.device import host, openmp
from poolgpu._engines.webgpu.device.block import HOST_WRITES, Block, Kind
from poolgpu._engines.webgpu.device.cores import CORES
from poolgpu._engines.webgpu.device.host import Copier
from poolgpu._engines.webgpu.device.pool import Pool
from poolgpu._errors import DeviceError
from poolgpu.shaders._limits import Limits

if TYPE_CHECKING:
    from poolgpu._engines.webgpu.device.gpu import Command, Gpu
    from poolgpu._engines.webgpu.device.programs import Programs

POISON = 0x7B
"""A byte that, repeated, is a huge finite number in every dtype: no tolerance hides it."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class Buffer:
    """`nbytes` of device memory, valid until it is read or its job ends. See also `Job.keep`."""

    _block: Block | None
    nbytes: int
    _fetch: tuple[Block, int] | None = None
    """Once it is on its way to the host: the block to read, and the submission to wait for."""


class Job:
    """Records work and sends it. `Device.run` makes one, and cleans up after it."""

    def __init__(
        self, gpu: Gpu, pool: Pool, programs: Programs, limits: Limits, poison: bool
    ) -> None:
        self._gpu = gpu
        self._pool = pool
        self._programs = programs
        self._limits = limits
        self._poison = poison
        self._owned: dict[Buffer, Block] = {}
        self._used: list[Buffer] = []  # so that no kept buffer dies while in use
        self._commands: list[Command] = []
        self._running: int | None = None  # the last submission, until it has been waited for
        self._started = 0.0
        self._uploaded = self._bound = 0  # bytes, since the last submission
        self._work = 0  # of the dispatches since the last submission
        self.seconds = 0.0
        """The time from submitting to done, over all of the job's submissions."""

    def upload(self, nbytes: int, fill: Copier) -> Buffer:
        """A buffer with the bytes of `fill`."""
        self._uploaded += nbytes
        buffer, block = self._new(Kind.UPLOAD if self._gpu.shares_memory else Kind.PRIVATE, nbytes)
        self._fill(block, nbytes, fill)
        return buffer

    def scratch(self, nbytes: int) -> Buffer:
        """Workspace, which is not cleared."""
        return self._uncleared(Kind.PRIVATE, nbytes)

    def result(self, nbytes: int) -> Buffer:
        """A buffer to be read or kept, which is not cleared."""
        return self._uncleared(Kind.RESULT if self._gpu.shares_memory else Kind.PRIVATE, nbytes)

    def clear(self, buffer: Buffer) -> None:
        """Zero the buffer, in order with the dispatches."""
        self._commands.append(("clear", self._use(buffer), _words(buffer.nbytes)))

    def dispatch(
        self,
        source: str,
        buffers: Sequence[Buffer],
        uniforms: bytes,
        groups: tuple[int, int, int],
        work: int,
    ) -> None:
        """Run `main` of `source`, with `uniforms` at binding 0 and `buffers` from binding 1 on.

        It starts a new submission if its `work` would take this one past the limit.
        """
        if self._work + work > self._limits.work:
            earlier = self._running
            self.submit()
            # With no more than two in the queue, Ctrl-C ends a long call soon.
            if earlier is not None:
                self._wait(earlier)
        self._work += work
        blocks = tuple([self._use(buffer) for buffer in buffers])
        most = self._limits.binding_bytes
        for buffer in buffers:
            self._bound += buffer.nbytes
            if buffer.nbytes > most:
                raise DeviceError(f"a binding holds {most:,} bytes, not {buffer.nbytes:,}")
        pipeline = self._programs.pipeline(source, len(blocks))
        group = self._programs.bind_group(uniforms, blocks)
        self._commands.append(("dispatch", pipeline, group, groups))

    def submit(self, *finished: Buffer, is_last: bool = False) -> None:
        """Send what is recorded, without waiting.

        The `finished` buffers are sent to the host, and from then on only `read` or `drain` may use
        them. Those wait for this submission alone, while the device works on later ones. With
        `is_last`, no later command may use the uploads so far, which spares `finish` a wait.
        """
        # Also with no commands: after `to_device`, the next job's shaders will need the cores.
        if self._gpu.limits.software:
            openmp.free_cores(self._uploaded)
            CORES.pin(self._bound)
        self._uploaded = self._bound = self._work = 0
        if not self._commands and not finished:
            return
        readbacks = [self._readback(buffer) for buffer in finished]
        if self._running is None:
            self._started = time.perf_counter()
        self._running = self._gpu.submit(self._commands)
        self._commands = []
        for buffer, block in zip(finished, readbacks, strict=True):
            self._gpu.map(block)
            buffer._fetch = block, self._running
        for buffer, block in self._owned.items():
            if is_last and block.kind in HOST_WRITES and not block.mapped:
                buffer._block = None
                self._gpu.map(block)

    def read(self, *buffers: Buffer) -> list[torch.UntypedStorage]:
        """Wait for the buffers, and copy their bytes. That ends a buffer, unless it is kept."""
        copies = [host.empty((buffer.nbytes,), (1,), torch.uint8, "cpu") for buffer in buffers]
        for buffer, copy in zip(buffers, copies, strict=True):
            target = copy if buffer.nbytes <= host.MEMMOVE_BYTES else copy.copy_
            self._copy(self._arrived(buffer), buffer.nbytes, target)
        return [copy.untyped_storage() for copy in copies]

    def drain(self, buffer: Buffer, target: Copier) -> None:
        """Like `read`, but the bytes are copied to `target`."""
        self._copy(self._arrived(buffer), buffer.nbytes, target)

    def keep(self, buffer: Buffer) -> Buffer:
        """Let the buffer outlive the job. It goes back to the pool when it dies."""
        block = self._use(buffer)
        if self._owned.pop(buffer, None) is not None:
            self._pool.lend(block, buffer)
        return buffer

    def finish(self) -> None:
        """Complete what is recorded, and return the job's buffers to the pool."""
        self.submit()
        blocks = self._owned.values()
        # The blocks that the host writes go back mapped, so that the next job need not wait.
        unmapped = [block for block in blocks if block.kind in HOST_WRITES and not block.mapped]
        for block in unmapped:
            self._gpu.map(block)
        if self._running is not None:
            self._wait(self._running)
        elif unmapped:
            self._gpu.wait()
        self.close()
        # In reverse, so that the same call takes the same blocks again and finds its bind groups.
        for block in reversed(blocks):
            self._pool.release(block)

    def close(self) -> None:
        """Make the job's buffers invalid, since other jobs may now get their blocks."""
        CORES.release()
        for buffer in self._owned:
            buffer._block = None
        for buffer in self._used:
            buffer._fetch = None
        self._used = []

    def _use(self, buffer: Buffer) -> Block:
        """The buffer's block, for a command."""
        block = buffer._block
        if block is None or buffer._fetch is not None:
            raise DeviceError("this buffer has been read, or its job has ended")
        if block.gpu is not self._gpu:
            raise DeviceError("this tensor was on a device that has been lost: upload it again")
        self._used.append(buffer)
        return block

    def _new(self, kind: Kind, nbytes: int) -> tuple[Buffer, Block]:
        """The block is mapped if the host is to write it, and otherwise not."""
        block = self._pool.acquire(self._gpu, kind, nbytes)
        if kind in HOST_WRITES and not block.mapped:
            self._gpu.map(block)
            self._gpu.wait()
        elif kind not in HOST_WRITES and block.mapped:
            self._gpu.unmap(block)
        buffer = Buffer(block, nbytes)
        self._owned[buffer] = block
        return buffer, block

    def _uncleared(self, kind: Kind, nbytes: int) -> Buffer:
        buffer, block = self._new(kind, nbytes)
        if self._poison:
            self._fill(block, 0, lambda _: None)
        return buffer

    def _fill(self, target: Block, nbytes: int, fill: Copier) -> None:
        """Write to `target`, by way of a staging block if the host cannot reach it."""
        block = target
        if target.kind not in HOST_WRITES:
            size = target.capacity if self._poison else _words(nbytes)
            _, block = self._new(Kind.STAGE_IN, size)
            self._commands.append(("copy", block, target, size))
        if self._poison:
            host.view(self._gpu.memory(block, block.capacity)).fill_(POISON)
        self._copy(block, nbytes, fill)
        self._gpu.unmap(block)

    def _copy(self, block: Block, nbytes: int, other: Copier) -> None:
        """Copy between a mapped block and the host, in the direction that the block is for."""
        if isinstance(other, torch.Tensor):
            return self._gpu.memmove(block, nbytes, other.data_ptr())
        memory = self._gpu.memory(block, nbytes)
        try:
            with openmp.copying(nbytes if self._gpu.limits.software else 0):
                other(host.view(memory))
        except BaseException:
            # The traceback holds a tensor over the block, and a debugger may print it. So the
            # block must stay mapped for as long as that tensor lives.
            self._owned = {b: owned for b, owned in self._owned.items() if owned is not block}
            self._pool.lend(block, memory)
            raise

    def _readback(self, buffer: Buffer) -> Block:
        """The block that the host will read the buffer's bytes from."""
        block = self._use(buffer)
        if block.kind is Kind.RESULT and buffer in self._owned:
            return block
        _, staging = self._new(Kind.STAGE_OUT, buffer.nbytes)
        self._commands.append(("copy", block, staging, _words(buffer.nbytes)))
        return staging

    def _wait(self, submission: int) -> None:
        self._gpu.wait(submission)
        if submission == self._running:
            self._running = None
            self.seconds += time.perf_counter() - self._started

    def _arrived(self, buffer: Buffer) -> Block:
        """Wait for the buffer, and give the mapped block that holds its bytes."""
        if buffer._fetch is None:
            self.submit(buffer)
        assert buffer._fetch is not None
        block, submission = buffer._fetch
        self._wait(submission)
        buffer._fetch = None
        if buffer in self._owned:
            buffer._block = None
        return block


def _words(nbytes: int) -> int:
    """Copies and clears work on whole 32-bit words."""
    return (nbytes + 3) & -4
