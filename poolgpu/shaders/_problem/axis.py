"""One axis of a problem, as a shader pass sees it."""

import math
from typing import Literal, NamedTuple

from poolgpu._ops.geometry.window import ceil_div


class ForwardForm(NamedTuple):
    """A sliding axis as plain windows, over cells of which only every `gap`-th holds a source.

    That lets one shader serve both directions. The transpose of a sum is a sum with stride 1, over
    the windows' values spaced out by their stride.
    """

    stride: int
    gap: int
    begin: int


class PassAxis(NamedTuple):
    """`out` windows over an axis of `size` cells. `parts/windows.wgsl` reads the same fields.

    Unlike a window's `Axis`, it may be merged, cut or transposed. A *tap* is one of the `kernel`
    places in a window. A pass reads *sources* and writes *targets*: cells and windows, or the
    reverse if it is transposed.

    Window `o` starts `begin` cells before:

    - `sliding`: `o * stride`;
    - `classes`: `o % dilation + o // dilation * stride * dilation`, which slides within each
      residue class of the dilation;
    - `adaptive`: the start of window `skip + o` of `whole_out` over `whole_size` cells;
    - `listed`: entry `skip + o` of its plane's row in `starts`.

    An `indexed` axis has no windows: an operand names its cells, counted from `begin`.

    Only taps in `[low, high)` count. Those outside `[0, size)` follow the padding mode.
    """

    size: int
    out: int
    kernel: int
    stride: int
    dilation: int
    begin: int
    low: int
    high: int
    kind: Literal["sliding", "classes", "adaptive", "listed", "indexed"] = "sliding"
    index_stride: int = 0
    """What one tap along this axis adds to a winner's number. 0 if no winners are kept."""
    skip: int = 0
    whole_size: int = 0
    whole_out: int = 0
    transposed: bool = False
    """Whether each cell gathers from the windows that cover it, instead of the reverse."""
    divisor_axis: "PassAxis | None" = None
    """For averages: the axis that gives each window's divisor. None if all have the same one."""
    divides_source: bool = False
    """True if values are divided as they are read, as in a transpose, not when stored."""
    holds_indices: bool = False
    """True if the result holds indices along this axis, which forbids merging it with others."""
    is_binomial: bool = False
    """Whether its taps have `binomial_weights`."""

    @property
    def reads(self) -> int:
        return self.out if self.transposed else self.size

    @property
    def writes(self) -> int:
        return self.size if self.transposed else self.out

    @property
    def bounds(self) -> tuple[int, int]:
        """The start and the end of the sources that count."""
        return (0, self.out) if self.transposed else (self.low, self.high)

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def step(self) -> int:
        """The distance between the sources of one target."""
        if self.transposed:
            return self.dilation // math.gcd(self.stride, self.dilation)
        return self.dilation

    @property
    def terms(self) -> int:
        """The most sources that one target can have."""
        if not self.transposed:
            return max(1, min(self.kernel, ceil_div(self.high - self.low, self.dilation)))
        if self.kind == "adaptive":
            return min(self.out, self.whole_out // self.whole_size + 2)
        if self.kind == "listed":
            return min(self.out, self.kernel + 1)
        return ceil_div(min(self.out, ceil_div(self.span, self.stride)), self.step)

    @property
    def is_plain(self) -> bool:
        """Whether every cell is its own window, so that nothing is pooled along this axis."""
        return (
            self.kind == "sliding"
            and (self.kernel, self.stride, self.dilation, self.begin, self.low) == (1, 1, 1, 0, 0)
            and self.size == self.out == self.high
            and self.divisor_axis is None
            and not self.holds_indices
        )

    @property
    def is_whole(self) -> bool:
        """Whether one window holds exactly the cells."""
        return (
            self.kind == "sliding"
            and (self.out, self.dilation, self.begin, self.low) == (1, 1, 0, 0)
            and self.size == self.kernel == self.high
            and not self.is_binomial
            and self.divisor_axis is None
        )

    @property
    def is_padded(self) -> bool:
        return self.low < 0 or self.high > self.size

    @property
    def forward(self) -> ForwardForm:
        if self.transposed:
            return ForwardForm(1, self.stride, self.span - 1 - self.begin)
        return ForwardForm(self.stride, 1, self.begin)

    def start(self, o: int) -> int:
        """Tap 0 of a sliding or adaptive window."""
        if self.kind == "adaptive":
            return (self.skip + o) * self.whole_size // self.whole_out - self.begin
        return o * self.stride - self.begin

    def taps(self, o: int) -> range:
        """The taps that count in a sliding or adaptive window."""
        start, kernel = self.start(o), self.kernel
        if self.kind == "adaptive":
            end = ceil_div((self.skip + o + 1) * self.whole_size, self.whole_out) - self.begin
            kernel = end - start
        return range(
            max(0, ceil_div(self.low - start, self.dilation)),
            min(kernel, ceil_div(self.high - start, self.dilation)),
        )

    def over_sources(self, out: int, kernel: int, stride: int, first: int) -> "PassAxis":
        """Other windows over this axis's sources, from number `first` on, with taps `step` apart.

        They slide within each residue class of `step`, and divide the sources as this axis does.
        """
        step = self.step
        axis = PassAxis(self.reads, out * step, kernel, stride, step, -first, *self.bounds)
        return axis._replace(
            kind="sliding" if step == 1 else "classes",
            index_stride=self.index_stride,
            divisor_axis=self.divisor_axis if self.divides_source else None,
            divides_source=True,
        )

    def shifted(self, windows: int, cells: int) -> "PassAxis":
        """The same windows, counted from window number `windows` and from cell number `cells`."""
        slid = windows * self.stride if self.kind == "sliding" else 0
        return self._replace(
            begin=self.begin + cells - slid,
            skip=0 if self.kind == "sliding" else self.skip + windows,
            low=self.low - cells,
            high=self.high - cells,
            divisor_axis=self.divisor_axis and self.divisor_axis.shifted(windows, 0),
        )


def plain_axis(size: int) -> PassAxis:
    """An axis that is not pooled."""
    return PassAxis(size, size, 1, 1, 1, 0, 0, size)
