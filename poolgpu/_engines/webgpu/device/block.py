"""A *block* is one of the driver's buffers. The pool keeps them, and a `Buffer` lies in one."""

import enum
from dataclasses import dataclass
from typing import NewType, Protocol

Handle = NewType("Handle", object)
"""A pointer to one of wgpu's objects."""


class Kind(enum.IntEnum):
    """What a block is for. That decides where its memory lies, and who can reach it."""

    PRIVATE = 0
    """Shaders only."""
    UPLOAD = 1
    """The host writes it and shaders use it, on an adapter that shares host memory."""
    RESULT = 2
    """Shaders use it and the host reads it, on an adapter that shares host memory."""
    STAGE_IN = 3
    """Host memory on the way to a private block."""
    STAGE_OUT = 4
    """Host memory on the way from any other block."""


HOST_WRITES = (Kind.UPLOAD, Kind.STAGE_IN)
STAGING = (Kind.STAGE_IN, Kind.STAGE_OUT)


class Allocator(Protocol):
    """The `Gpu`, as far as blocks and the pool know it."""

    lost: str | None

    def allocate(self, kind: Kind, capacity: int) -> "Block": ...

    def free(self, block: "Block") -> None: ...


@dataclass(eq=False, slots=True)
class Block:
    """Only an explicit call frees it, so a forked child never does."""

    gpu: Allocator
    handle: Handle | None
    kind: Kind
    capacity: int
    mapped: bool
    """Whether a map has been asked for. A submission that uses the block then would abort."""
    address: int | None = None
    """Its host address, if the driver does not give a freed buffer's pages back by itself."""
