"""What shaders cost, as `auto` reckons it."""

from typing import NamedTuple


class Speed(NamedTuple):
    """What shaders cost on a kind of adapter, in nanoseconds. `auto` chooses by these."""

    call: float
    """A call that does nothing."""
    byte: float
    """Sending or fetching one byte."""
    load: float
    """Loading and combining one cell."""


# Only llvmpipe was measured. Its figures are raised by a third, as it fights torch's threads for
# the cores. The others suppose a copy on the host and, for a discrete GPU, one over PCIe.
SPEEDS = {
    "software": Speed(call=6e5, byte=0.22, load=0.55),
    "integrated": Speed(call=5e5, byte=0.1, load=0.05),
    "discrete": Speed(call=5e5, byte=0.17, load=0.01),
}
