"""What a plan, or one of its passes, must compute."""

import math
from typing import NamedTuple

from poolgpu._ops.geometry.window import PaddingMode
from poolgpu._ops.norms import Power
from poolgpu._ops.ranks import Rank
from poolgpu._ops.reducer import Reducer
from poolgpu.shaders._problem.axis import PassAxis, plain_axis
from poolgpu.shaders._problem.formats import FORMATS, Array, Format

SHARED_SHADERS = {
    **dict.fromkeys(["min", "absmax", "absmin"], "max"),
    **dict.fromkeys(["median", "quantile", "mode"], "sorted"),
    **dict.fromkeys(["var", "std"], "variance"),
    **dict.fromkeys(["logsumexp", "soft"], "softmax"),
}
"""The file in `reducers/` of each reducer that has none of its own name."""


class Arithmetic(NamedTuple):
    """A reducer, with the dtype and the options that are compiled into its shader."""

    reducer: Reducer
    values: Format
    empty: int = 0
    """If the reducer picks a cell: the bits of the result of a window that has none."""
    winners: bool = False
    """Whether a state carries its winner."""
    p: int | None = None
    """The exponent, where it is small and whole enough for plain multiplication."""
    inner: Power | None = None
    """The power that is taken of each source."""
    outer: Power | None = None
    """The power of a side input that multiplies each result."""
    rank: Rank | None = None
    """For a median or a quantile."""
    is_weighted: bool = False
    """If the reducer picks a cell: whether it first multiplies each by a weight."""

    @property
    def blends(self) -> bool:
        return self.rank is not None and self.rank.blends

    @property
    def shader(self) -> str:
        """The name of its file in `reducers/`."""
        if self.reducer.name == "sum" and self.values.kind != "float":
            return "integer_sum"
        return SHARED_SHADERS.get(self.reducer.name, self.reducer.name)

    @property
    def real(self) -> Format:
        """The type that sums are made in."""
        computes = self.blends or self.is_weighted or not self.reducer.picks_cell
        is_double = computes and self.values.name == "float64"
        return FORMATS["float64" if is_double else "float32"]

    @property
    def fits_double(self) -> bool:
        """Whether float64 holds every power, and product of powers, of its float32 values."""
        powers = [power for power in (self.inner, self.outer) if power]
        if not self.p or self.real.bits == 64 or any(power.logs for power in powers):
            return False
        return sum(abs(power.slope * self.p + power.shift) for power in powers) <= 6

    @property
    def carry(self) -> Format:
        """The format of a partial result between two passes."""
        count = self.reducer.state_values + self.winners
        return FORMATS[f"carry{max(32, self.values.bits) * count}"]


class Operand(NamedTuple):
    """An array under the `name` that shaders know it by. `buffer` names it within a plan."""

    name: str
    format: Format
    buffer: str


class Problem(NamedTuple):
    """A reduction over `axes`, repeated `outer` times.

    `sources` are the inputs that are reduced, of shape `(outer, *reads)`. `targets` are the
    outputs, of shape `(outer, *writes)`. `sides` are side inputs of that shape too, read once for
    each result. `tables` are inputs with a row for each plane.

    The last axis is an array's width, and all before it count rows. Between two passes, a partial
    result is written to a target named `partial`, and read from a source named `carry`. One
    that passes through the host may be too wide for any tensor, and then has a second half, whose
    name ends in `_high`.
    """

    arithmetic: Arithmetic
    outer: int
    axes: tuple[PassAxis, ...]
    sources: tuple[Operand, ...]
    targets: tuple[Operand, ...]
    sides: tuple[Operand, ...] = ()
    tables: tuple[Operand, ...] = ()
    planes: int = 1
    """How many planes the rows are divided among, channels aside."""
    channels: int = 1
    """Above 1, the last axis is not pooled and each of its cells is a plane."""
    table_width: int = 1
    padding_mode: PaddingMode | None = None
    numbers: tuple[tuple[str, int | float], ...] = ()
    """Values for the reducer: floats as its real type, ints as 64 bits."""
    padding_cells: int = 1
    """How many cells of constant padding one source stands for, after earlier axes are pooled."""
    padding_value: float = 0
    """The constant, for a padded copy. Shaders read it from `numbers`."""
    winners_advance: bool = True
    """For the reducer `put`: whether no window's winner lies before an earlier window's."""
    footprint: str | None = None
    """Which taps count, unless all do. The axes' index strides then number the taps."""
    is_adaptive: bool = False
    """Whether the call gave the number of windows, even if those happen to slide."""

    @property
    def reducer(self) -> Reducer:
        return self.arithmetic.reducer

    @property
    def source_shape(self) -> tuple[int, ...]:
        return (self.outer, *(axis.reads for axis in self.axes))

    @property
    def target_shape(self) -> tuple[int, ...]:
        return (self.outer, *(axis.writes for axis in self.axes))

    @property
    def pooled(self) -> list[int]:
        """The positions of the axes that are pooled."""
        return [at for at, axis in enumerate(self.axes) if not axis.is_plain]

    @property
    def is_transposed(self) -> bool:
        return any(axis.transposed for axis in self.axes)

    @property
    def cells(self) -> int:
        """The taps in one window, whether its footprint keeps them or not."""
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def taps(self) -> int:
        """The taps of one window that its footprint keeps."""
        return self.cells if self.footprint is None else self.footprint.count("1")

    @property
    def is_separable(self) -> bool:
        """Whether a window may be reduced an axis at a time."""
        return self.reducer.is_associative and self.footprint is None

    @property
    def terms(self) -> int:
        """The most sources that one target can have."""
        return math.prod(axis.terms for axis in self.axes)

    @property
    def arrays(self) -> dict[str, Array]:
        """The layout of each operand's buffer."""
        shaped = (
            (self.sources, self.source_shape),
            (self.sides + self.targets, self.target_shape),
            (self.tables, (self.planes * self.channels, self.table_width)),
        )
        return {
            operand.buffer: Array(operand.format, math.prod(shape[:-1]), shape[-1])
            for operands, shape in shaped
            for operand in operands
        }

    def folded(self) -> "Problem":
        """The same problem with the fewest axes that leave its arrays' widths as they are."""
        outer, axes = self.outer, list(self.axes)
        while len(axes) > 1 and axes[0].is_plain:
            outer *= axes.pop(0).size
        for at in range(len(axes) - 2, 0, -1):
            if axes[at].is_plain and axes[at - 1].is_plain:
                axes[at - 1 : at + 1] = [plain_axis(axes[at - 1].size * axes[at].size)]
        return self._replace(outer=outer, axes=tuple(axes))

    @property
    def is_padded(self) -> bool:
        """Whether any tap reads padding that has a mode."""
        return self.padding_mode is not None and any(axis.is_padded for axis in self.axes)

    @property
    def repeats_axis(self) -> bool:
        """Whether padding that wraps or mirrors an axis does so more than once."""
        if self.padding_mode in (None, "constant", "replicate"):
            return False
        ends = self.padding_mode == "reflect"
        return any(max(-a.low, a.high - a.size) > a.size - ends for a in self.axes)

    def with_axis(self, at: int, axis: PassAxis) -> "Problem":
        return self._replace(axes=(*self.axes[:at], axis, *self.axes[at + 1 :]))
