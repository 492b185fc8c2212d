"""All that the engine does differently on a CPU and on an accelerator.

Which of torch's kernels it may use is another question, which `_platform/devices.py` answers.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

HOST = torch.device("cpu")


@dataclass(eq=False)
class Strategy:
    thread_bytes: int
    """A thread's share of the largest tensor of a chunk. With less, Python's time shows."""
    tile_bytes: int
    """A larger plane is cut into tiles."""
    chunk_bytes: int
    """The bound on a chunk's largest tensor. About five such are alive at once."""
    table_bytes: int
    """The bound on what is laid out once and read often: sorted tiles, or the rows of bags."""
    fan_in: int
    """The most terms that one op of a sliding reduction combines."""
    sort_share: int = 0
    """Sorted tiles may take so many times the input's bytes, if that is above `table_bytes`."""
    reads_values: bool = False
    """Whether code may look at values to skip work. On an accelerator that would stall the host,
    and break a CUDA graph."""
    has_cheap_ops: bool = False
    """Whether many ops on views are quicker than a few on copies."""
    has_scalar_ops: bool = False
    """Whether `where`, `gather`, `pow` and integer division go cell by cell, so that it pays to
    replace them by ops that use vectors."""
    has_host_memory: bool = False
    """Whether numpy can allocate its tensors, and sort them."""
    has_costs: bool = False
    """Whether `costs.py` knows its times. If not, torch's kernels run wherever they are trusted."""


CPU = Strategy(
    thread_bytes=3 << 20,
    tile_bytes=4 << 20,
    chunk_bytes=9 << 20,
    table_bytes=24 << 20,
    fan_in=2,
    reads_values=True,
    has_cheap_ops=True,
    has_scalar_ops=True,
    has_host_memory=True,
    has_costs=True,
)
"""Keeps each chunk in the cache."""

ACCELERATOR = Strategy(256 << 20, 256 << 20, 256 << 20, 256 << 20, fan_in=20, sort_share=2)
"""Launches few kernels. Chunks only bound the memory, and most calls take just one."""


def strategy_of(x: Tensor) -> Strategy:
    return CPU if x.is_cpu else ACCELERATOR
