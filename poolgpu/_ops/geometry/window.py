"""Where a pooling call's windows lie: frozen, hashable geometry that knows no tensors."""

import math
from typing import Any, Literal, NamedTuple

from poolgpu._ops.records import record

WindowKind = Literal["sliding", "adaptive", "listed", "indexed"]
Sizing = Literal["floor", "ceil", "same", "same_lower", "global"]
PaddingMode = Literal["constant", "reflect", "replicate", "circular", "symmetric"]

MAX_BINOMIAL = 256
"""The longest kernel of a binomial window."""


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


def span(kernel: int, dilation: int) -> int:
    """The distance from a window's first tap to its last, both included."""
    return (kernel - 1) * dilation + 1


def overlap(a: range, b: range) -> range:
    """What `a` has in common with `b`. Even if that is nothing, it lies within the ends of `b`."""
    start = min(max(a.start, b.start), b.stop)
    return range(start, max(start, min(a.stop, b.stop)))


@record
class Axis(NamedTuple):
    """One pooled axis of `size` cells and `out` windows. A *tap* is a position in the kernel.

    Tap `j` of sliding window `o` is cell `o * stride - begin + j * dilation`. Cells from `-begin`
    to 0 and from `size` to `size + end` are padding; cells past that are overhang and never count.

    Under the other placements only `size`, `out` and `kernel` have a meaning, and `kernel` is at
    least the length of the longest window.
    """

    size: int
    out: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    begin: int = 0
    end: int = 0

    @property
    def span(self) -> int:
        return span(self.kernel, self.dilation)


@record
class Window(NamedTuple):
    """The windows over a tensor's last `len(axes)` dimensions. Those before them are *planes*.

    - `sliding` windows are described by `Axis`. Global pooling is one sliding window.
    - `adaptive` window `o` is `[floor(o * size / out), ceil((o + 1) * size / out))`.
    - `listed` windows have `kernel` cells and start where a `starts` tensor says: int32, of shape
      `(*planes, sum of out)`, the axes one after another, in range and never decreasing.
    - `indexed` windows hold the one cell that an index tensor names. Unpooling has them.

    With `channels_last`, every result has the last of the plane dimensions innermost in memory.
    Otherwise results are contiguous. Operands may have any strides either way.
    """

    axes: tuple[Axis, ...]
    placement: WindowKind = "sliding"
    padding_mode: PaddingMode | None = None
    padding_value: float = 0
    channels_last: bool = False
    sizing: Sizing = "floor"
    """How the windows follow the input's size, which an exported model must know. The padding
    of `same` has its odd cell at the end, and that of `same_lower` at the start."""
    footprint: Any = None
    """Which taps of a sliding window count, unless all do. `footprint.py` gives its two forms."""
    is_binomial: bool = False
    """Whether a sum weighs the taps of each axis by `binomial_weights`."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple([axis.size for axis in self.axes])

    @property
    def outs(self) -> tuple[int, ...]:
        return tuple([axis.out for axis in self.axes])

    @property
    def kernel(self) -> tuple[int, ...]:
        return tuple([axis.kernel for axis in self.axes])

    @property
    def cells(self) -> int:
        """The taps in one window, whether or not a footprint keeps them."""
        return math.prod([axis.kernel for axis in self.axes])

    @property
    def taps(self) -> int:
        """The taps in one window that its footprint keeps."""
        return self.cells if self.footprint is None else self.footprint.count("1")

    @property
    def is_box(self) -> bool:
        """Whether all the taps count, and count alike."""
        return self.footprint is None and not self.is_binomial

    def is_static(self) -> bool:
        """Whether it is all known: while a graph is traced, a size or the footprint may not be."""
        numbers = [number for axis in self.axes for number in axis]
        return all(type(n) is int for n in numbers) and isinstance(self.footprint, str | None)

    def is_whole(self) -> bool:
        """Whether one window holds each cell of a plane, and nothing else."""
        is_plain = self.placement == "sliding" and self.padding_mode is None and self.is_box
        return is_plain and all(
            a.out == a.dilation == 1 and a.begin == 0 and a.kernel == a.size for a in self.axes
        )

    def is_inside(self) -> bool:
        """Whether every tap of every sliding window lands on a cell that has a value."""
        return self.placement == "sliding" and all(
            low <= -axis.begin and (axis.out - 1) * axis.stride - axis.begin + axis.span <= high
            for axis in self.axes
            for low, high in [self.real_cells(axis)]
        )

    def real_cells(self, axis: Axis) -> tuple[int, int]:
        """The start and the end of the cells that have a value: with a mode, the padding too."""
        return (-axis.begin, axis.size + axis.end) if self.padding_mode else (0, axis.size)

    def may_be_empty(self) -> bool:
        """Whether a window may hold no cell even without a mask."""
        if self.footprint is not None:
            return not self.is_inside()
        return self.placement == "sliding" and any(
            (axis.kernel > 1 and axis.dilation > high - low)
            or axis.span - axis.begin <= low
            or (axis.out - 1) * axis.stride - axis.begin >= high
            for axis in self.axes
            for low, high in [self.real_cells(axis)]
        )

    def over_padded(self) -> "Window":
        """The same windows over a padded copy, if the padding has a mode."""
        if self.padding_mode is None:
            return self
        axes = tuple(a._replace(size=a.begin + a.size + a.end, begin=0, end=0) for a in self.axes)
        return self._replace(axes=axes, padding_mode=None)

    def aten_name(self, reducer: Literal["avg", "max"]) -> str:
        """The op that torch has for such windows, though it need not exist at this rank."""
        name = f"{reducer}_pool{len(self.axes)}d"
        if self.placement == "listed":
            return f"fractional_{name}"
        is_adaptive = self.placement == "adaptive" or self.sizing == "global"
        return f"adaptive_{name}" if is_adaptive else name

    def trimmed(self) -> "Window":
        """The same windows without the leading and trailing taps that never land on a cell.

        A kernel may dwarf its input, and cost must follow the input. Divisors that count padding
        need the untrimmed window. Adaptive windows that tile their input come back as sliding.
        """
        if self.placement == "adaptive" and all(a.out and a.size % a.out == 0 for a in self.axes):
            tiles = [Axis(a.size, a.out, a.size // a.out, a.size // a.out) for a in self.axes]
            return self._replace(axes=tuple(tiles), placement="sliding")
        if self.placement != "sliding" or not self.is_box:
            return self
        return self._replace(axes=tuple(self._trim(axis) for axis in self.axes))

    def _trim(self, axis: Axis) -> Axis:
        low, high = self.real_cells(axis)
        last_start = (axis.out - 1) * axis.stride - axis.begin
        skipped = max(0, ceil_div(low - last_start, axis.dilation))
        skipped = min(skipped, axis.kernel - 1)  # Every window may lie before the first cell.
        reached = min(axis.kernel, ceil_div(high + axis.begin, axis.dilation))
        return axis._replace(
            kernel=max(1, reached - skipped), begin=axis.begin - skipped * axis.dilation
        )


def binomial_weights(kernel: int, bits: int = 64) -> list[float]:
    """A row of Pascal's triangle, scaled to add up to 1, for floats that are `bits` wide.

    No weight rounds to 0, which would make a NaN of an infinity.
    """
    least = 2.0**-126 if bits == 32 else 0
    return [max(math.comb(kernel - 1, tap) / 2 ** (kernel - 1), least) for tap in range(kernel)]


def adaptive_axis(size: int, out: int) -> Axis:
    """The axis of `out` adaptive windows over `size` cells."""
    return Axis(size, out, size // max(out, 1) + 2, 1, 1, 0, 0)


def whole_axis(size: int) -> Axis:
    """The axis of one sliding window that holds all `size` cells."""
    return Axis(size, 1, size, size, 1, 0, 0)


def cell_by_cell(sizes: tuple[int, ...], channels_last: bool) -> Window:
    """Each cell as a window of its own."""
    return Window(tuple([Axis(size, size, 1) for size in sizes]), channels_last=channels_last)


def indexed_window(cells: int, indices: int, channels_last: bool) -> Window:
    """The window of an index tensor with `indices` entries, into a last axis of `cells` cells."""
    return Window((Axis(cells, indices, 1),), "indexed", channels_last=channels_last)
