"""What a call asks for, whatever its spelling."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from poolgpu.testing import _windows
from poolgpu.testing._arrays import Array, Ints
from poolgpu.testing._windows import ABSENT, Line


@dataclass
class Problem:
    """A reducer over windows. The input's `axes` are pooled, and the others make its planes."""

    reducer: str
    """A name in `REDUCERS`, or `unpool`."""
    shape: Ints
    axes: Ints
    """In the order that indices and ties follow."""
    outs: Ints
    lines: tuple[Line, ...] = ()
    """The windows along each pooled axis."""
    kernel: Ints = ()
    footprint: Array | None = None
    listed: Array | None = None
    """The `table` itself, for boxes and segments, whose windows have no `lines`."""
    weights: Array | None = None
    """For a weighted sum: the weight of each entry of the `table`."""
    weight_errors: Array | None = None
    """How far off each weight may be, where it follows from rounded coordinates."""
    keepdim: bool = True
    padding_value: float = 0
    min_count: int = 1
    fill_value: float | None = None
    count_include_pad: bool = False
    divisor_override: int | None = None
    p: float | Array = 2
    """The exponent of Lp or GeM, or for GeM an array with one for each plane."""
    absolute: bool = True
    eps: float = 0.0
    correction: float = 1
    q: float = 0.5
    interpolation: str = "linear"
    index_dtype: str | None = None
    """The dtype of the indices that the call returns, if it returns any."""
    whole_tensor: bool = False
    """Whether indices number the cells of the whole tensor, as in ONNX, not of a plane."""
    column_major: bool = False

    @functools.cached_property
    def sizes(self) -> Ints:
        return tuple(self.shape[axis] for axis in self.axes)

    @functools.cached_property
    def others(self) -> Ints:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.axes)

    @functools.cached_property
    def planes(self) -> int:
        return math.prod(self.shape[axis] for axis in self.others)

    @functools.cached_property
    def output_shape(self) -> Ints:
        kept = range(len(self.shape)) if self.keepdim else self.others
        return tuple(self._with(self.outs)[axis] for axis in kept)

    @functools.cached_property
    def table(self) -> Array:
        """(1, windows, taps): the cells of each window, as indices into a flat plane."""
        if self.listed is not None:
            return self.listed
        table = _windows.table(self.lines, self.sizes)
        if self.footprint is None:
            return table
        return np.where(_windows.by_tap(self.lines, self.footprint), table, ABSENT)

    @functools.cached_property
    def padded_taps(self) -> Array:
        """For each window in row-major order, its taps that do not overhang the padding."""
        if self.footprint is None:
            return functools.reduce(np.multiply.outer, [line.padded for line in self.lines]).ravel()
        counts = self.footprint.astype(np.int64)
        for line in self.lines:
            # This sums over the kernel's first axis that is left, and appends an axis of windows.
            inside = np.arange(len(counts))[:, None] < line.padded
            counts = np.tensordot(counts, inside, (0, 0))
        return counts.ravel()

    @property
    def taps(self) -> int:
        """The taps of a sliding window that overhangs nothing."""
        return math.prod(self.kernel) if self.footprint is None else int(self.footprint.sum())

    @property
    def work(self) -> int:
        """The size of the reference's largest array."""
        if self.listed is not None:
            return max(self.planes, 1) * self.listed.size
        width = math.prod([line.taps.shape[-1] for line in self.lines] or self.kernel)
        return max(self.planes, 1) * math.prod(self.outs) * (self.reducer == "unpool" or width)

    def to_planes(self, array: Array, is_output: bool = False) -> Array:
        """Input-shaped values as (planes, cells), or output-shaped ones as (planes, windows)."""
        sizes = self.outs if is_output else self.sizes
        moved = array.reshape(self._with(sizes)).transpose(self.others + self.axes)
        return moved.reshape(self.planes, math.prod(sizes))

    def from_planes(self, array: Array, is_output: bool = False) -> Array:
        sizes, shape = (self.outs, self.output_shape) if is_output else (self.sizes, self.shape)
        moved = array.reshape([*(self.shape[axis] for axis in self.others), *sizes])
        return moved.transpose(np.argsort(self.others + self.axes)).reshape(shape)

    def _with(self, sizes: Ints) -> list[int]:
        """The input's shape, with these sizes on the pooled axes."""
        pooled = dict(zip(self.axes, sizes, strict=True))
        return [pooled.get(axis, size) for axis, size in enumerate(self.shape)]
