"""The buffer pool. A fresh buffer costs a page fault per page, which outlasts most shaders."""

import contextlib
import functools
import threading
import time
import weakref
from collections import deque

from poolgpu._engines.webgpu.device.block import STAGING, Allocator, Block, Kind
from poolgpu._engines.webgpu.device.process import LOCK

MAX_IDLE_BYTES = 1 << 30
MAX_IDLE_BLOCKS = 512
_SMALLEST = 256
_FINE_ABOVE = 64 << 10
_REAP_SECONDS = 1.0


@functools.lru_cache(maxsize=1024)
def allocation_bytes(nbytes: int) -> int:
    """What the pool takes for `nbytes`: a power of two up to 64 KiB, then at most 1/8 more."""
    power = 1 << (max(nbytes, _SMALLEST) - 1).bit_length()
    step = power if power <= _FINE_ABOVE else power // 16
    return -(-max(nbytes, 1) // step) * step


class _Loan(weakref.ref):
    """A weak reference to a lent block's owner. Two are equal only if they are the same object."""

    __hash__ = object.__hash__
    __eq__ = object.__eq__


class Pool:
    """Every block is idle, acquired by a job, or lent to an object that outlives its job.

    `acquire`, `release`, `lend`, `collect` and `recover` need the process's lock.
    """

    def __init__(self) -> None:
        self._blocks: set[Block] = set()
        self._idle: dict[Block, None] = {}  # oldest first
        self._loans: dict[_Loan, Block] = {}
        self._ended: deque[_Loan] = deque()
        self.idle_bytes = 0
        self._in_use_bytes = 0
        self._reaper: threading.Thread | None = None
        self.peak_bytes = 0
        """The most that `in_use_bytes` has been since `reset_peak`."""

    @property
    def in_use_bytes(self) -> int:
        """What jobs and kept buffers hold. Staging, which is host memory, is left out."""
        with LOCK:
            self.collect()
            return self._in_use_bytes

    def reset_peak(self) -> None:
        self.peak_bytes = self.in_use_bytes

    def trim(self) -> None:
        """Free every idle block."""
        with LOCK:
            self.collect()
            self._evict(0, 0)

    def acquire(self, gpu: Allocator, kind: Kind, nbytes: int) -> Block:
        capacity = allocation_bytes(nbytes)
        # Newest first, so that a repeated call finds its blocks at once.
        for block in reversed(self._idle):
            if block.capacity == capacity and block.kind is kind:
                del self._idle[block]
                self.idle_bytes -= capacity
                break
        else:
            block = gpu.allocate(kind, capacity)
            self._blocks.add(block)
        if kind not in STAGING:
            self._in_use_bytes += capacity
            self.peak_bytes = max(self.peak_bytes, self._in_use_bytes)
        return block

    def release(self, block: Block) -> None:
        if block.kind not in STAGING:
            self._in_use_bytes -= block.capacity
        if block.gpu.lost is not None:
            self._free(block)
            return
        self._idle[block] = None
        self.idle_bytes += block.capacity
        self._evict(MAX_IDLE_BYTES, MAX_IDLE_BLOCKS)

    def lend(self, block: Block, owner: object) -> None:
        """Keep an acquired block until `owner` dies.

        The owner's death only appends to a queue, and runs no Python code. That is because it can
        come on any thread, in a forked child or during exit, and because a finalizer would swallow
        a pending Ctrl-C.
        """
        self._loans[_Loan(owner, self._ended.append)] = block
        if self._over_bound() and not (self._reaper and self._reaper.is_alive()):
            self._reaper = threading.Thread(target=self._reap, name="poolgpu-pool", daemon=True)
            with contextlib.suppress(RuntimeError):  # No thread can start during exit.
                self._reaper.start()

    def collect(self) -> None:
        """Take back the blocks whose owners have died."""
        while self._ended:
            block = self._loans.pop(self._ended.popleft(), None)
            if block is not None:
                self.release(block)

    def recover(self) -> None:
        """Free all that no live object holds, and count afresh.

        A job can fail between any two lines, and leave blocks with a map pending or in no list.
        """
        self._loans = {loan: block for loan, block in self._loans.items() if loan() is not None}
        self._idle, self.idle_bytes = {}, 0
        for block in self._blocks.difference(self._loans.values()):
            self._free(block)
        self._in_use_bytes = sum(b.capacity for b in self._blocks if b.kind not in STAGING)

    def _evict(self, nbytes: int, count: int) -> None:
        while self.idle_bytes > nbytes or len(self._idle) > count:
            block = next(iter(self._idle))
            del self._idle[block]
            self.idle_bytes -= block.capacity
            self._free(block)

    def _free(self, block: Block) -> None:
        block.gpu.free(block)
        self._blocks.discard(block)

    def _over_bound(self) -> bool:
        """Whether the loans, if they all ended now, would leave more than `MAX_IDLE_BYTES` idle."""
        return bool(self._loans) and self._in_use_bytes + self.idle_bytes > MAX_IDLE_BYTES

    def _reap(self) -> None:
        """Give memory back even if no further job comes to collect it."""
        while self._over_bound():
            time.sleep(_REAP_SECONDS)
            with LOCK:
                self.collect()
