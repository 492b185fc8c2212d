"""What the planner needs to know of an adapter."""

from typing import NamedTuple


class Limits(NamedTuple):
    """Plain data, so that plans can be made and tested without a device."""

    binding_bytes: int
    """The most that one storage binding may hold."""
    workgroups: int
    """The most workgroups along one dimension of a dispatch."""
    software: bool
    """Whether shaders run on the CPU, which wants other tile sizes than a GPU."""
    f64: bool
    """Whether shaders may use `f64`."""
    int64: bool
    """Whether shaders may use `u64`, which halves the number of loads and stores."""
    work: int = 1 << 29
    """The most cells that one submission may read, write or compare. Windows resets a GPU after
    2 s in one, and this takes a slow GPU a small part of that."""
    tuned: tuple[tuple[str, int], ...] = ()
    """The knobs that a profile sets in the planner's table, each with its value."""

    @property
    def has_cheap_f64(self) -> bool:
        """Whether shaders should use `f64` for 32-bit work. Most GPUs are far slower at it."""
        return self.software and self.f64 and self.int64
