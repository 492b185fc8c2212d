"""What a plan, or one of its passes, must compute."""

import math
from typing import NamedTuple

from poolgpu._core.norms import Power
from poolgpu._core.reducer import Reducer
from poolgpu._core.window import PaddingMode
from poolgpu.shaders._problem.formats import FORMATS, Array, Format
from poolgpu.shaders._problem.line import Line, plain_line


class Arithmetic(NamedTuple):
    """A reducer as one shader's source holds it."""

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
    """The power of a side that multiplies each result."""

    @property
    def shader(self) -> str:
        """The name of its file in `reducers/`."""
        for_integers = self.values.kind != "float" and self.reducer.integer_shader
        return for_integers or self.reducer.shader or self.reducer.name

    @property
    def real(self) -> Format:
        """The type that sums are made in."""
        is_double = self.values.name == "float64" and not self.reducer.picks_cell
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
    """A reduction over `lines`, repeated `outer` times.

    `sources` have the shape `(outer, *reads)`, and `targets` and `sides` `(outer, *writes)`. The
    last line is an array's width, and all before it count rows. A source named `carry` and a
    target named `partial` hold partial results. `tables` have a row for each plane.
    """

    arithmetic: Arithmetic
    outer: int
    lines: tuple[Line, ...]
    sources: tuple[Operand, ...]
    targets: tuple[Operand, ...]
    sides: tuple[Operand, ...] = ()
    tables: tuple[Operand, ...] = ()
    planes: int = 1
    """How many planes the rows are divided among, channels aside."""
    channels: int = 1
    """Above 1, the last line is not pooled and each of its cells is a plane."""
    table_width: int = 1
    padding_mode: PaddingMode | None = None
    numbers: tuple[tuple[str, int | float], ...] = ()
    """Values for the reducer: floats as its real type, ints as 64 bits."""
    padding_cells: int = 1
    """How many cells of constant padding one source in the padding stands for."""
    padding_value: float = 0
    """The constant, for a padded copy. Shaders read it from `numbers`."""
    winners_advance: bool = True
    """For a `Put`: see `Take`."""

    @property
    def reducer(self) -> Reducer:
        return self.arithmetic.reducer

    @property
    def source_shape(self) -> tuple[int, ...]:
        return (self.outer, *(line.reads for line in self.lines))

    @property
    def target_shape(self) -> tuple[int, ...]:
        return (self.outer, *(line.writes for line in self.lines))

    @property
    def active(self) -> list[int]:
        """The positions of the lines that are pooled."""
        return [at for at, line in enumerate(self.lines) if not line.is_plain]

    @property
    def cells(self) -> int:
        """The taps in one window."""
        return math.prod(line.kernel for line in self.lines)

    @property
    def terms(self) -> int:
        """The most sources that one target can have."""
        return math.prod(line.terms for line in self.lines)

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
        """The same problem with the fewest lines that leave its arrays' widths as they are."""
        outer, lines = self.outer, list(self.lines)
        while len(lines) > 1 and lines[0].is_plain:
            outer *= lines.pop(0).size
        for at in range(len(lines) - 2, 0, -1):
            if lines[at].is_plain and lines[at - 1].is_plain:
                lines[at - 1 : at + 1] = [plain_line(lines[at - 1].size * lines[at].size)]
        return self._replace(outer=outer, lines=tuple(lines))

    @property
    def is_padded(self) -> bool:
        """Whether any tap reads padding that has a mode."""
        return self.padding_mode is not None and any(line.is_padded for line in self.lines)

    def with_line(self, at: int, line: Line) -> "Problem":
        return self._replace(lines=(*self.lines[:at], line, *self.lines[at + 1 :]))
