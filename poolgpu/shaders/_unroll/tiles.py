"""Which cells a tile reads, and how it combines them."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolgpu.shaders._problem import Line
from poolgpu.shaders._unroll.program import Program, Step


class Pattern(NamedTuple):
    """Which sources a block of neighbouring targets reads along one line."""

    taps: tuple[tuple[tuple[int, int], ...], ...]
    """For each target, its sources as (offset from the block's first source, tap)."""
    advance: int
    """How far the next block's sources lie beyond this one's."""
    step: int
    radix: int

    @property
    def offsets(self) -> list[int]:
        return sorted({offset for taps in self.taps for offset, _ in taps})

    def is_read(self, offset: int) -> bool:
        """Whether this block or a later one needs the source at `offset`."""
        return any(o <= offset and (offset - o) % self.advance == 0 for o in self.offsets)

    def code(self, offset: int) -> int:
        """A source's winner number, counted from the block's first source."""
        return offset // self.step * self.radix


def pattern(line: Line, count: int) -> tuple[Pattern, int]:
    """The pattern of `count` targets, and the position of the first block's first source.

    If the line is transposed, `count` must be a multiple of its stride.
    """
    if not line.transposed:
        return _window_pattern(
            line.kernel, line.stride, line.dilation, count, line.radix
        ), -line.begin
    whole, phase = divmod(line.begin, line.stride)
    found, first = _cover_pattern(line.kernel, line.stride, line.dilation, phase, count)
    return Pattern(found, count // line.stride, line.step, line.radix), whole + first


@functools.lru_cache(maxsize=256)
def _window_pattern(kernel: int, stride: int, dilation: int, count: int, radix: int) -> Pattern:
    taps = tuple(
        tuple((target * stride + tap * dilation, tap) for tap in range(kernel))
        for target in range(count)
    )
    return Pattern(taps, count * stride, dilation, radix)


@functools.lru_cache(maxsize=256)
def _cover_pattern(
    kernel: int, stride: int, dilation: int, phase: int, count: int
) -> tuple[tuple[tuple[tuple[int, int], ...], ...], int]:
    covers = [
        [
            ((cell + phase - tap * dilation) // stride, tap)
            for tap in reversed(range(kernel))
            if (cell + phase - tap * dilation) % stride == 0
        ]
        for cell in range(count)
    ]
    first = min(window for cover in covers for window, _ in cover)
    return tuple(tuple((window - first, tap) for window, tap in cover) for cover in covers), first


class Row(NamedTuple):
    """One row of a tile: its offsets along the middle lines, and what is computed for it."""

    offsets: tuple[int, ...]
    steps: list[Step]
    values: list[str]
    """The states to store, in a row of results."""


class Slab(NamedTuple):
    """What a tile's thread reads at one position of the first line, and keeps of it."""

    rows: list[Row]
    steps: list[Step]
    values: list[str]


def _reduce(program: Program, line: Pattern, target: int, states: dict[int, str]) -> str:
    taps = line.taps[target]
    moved = [program.moved(states[offset], line.code(offset)) for offset, _ in taps]
    return program.window(moved, taps[0][0] // line.step if taps else 0)


def slab(patterns: Sequence[Pattern], is_separable: bool) -> Slab:
    """A separable reducer keeps a state for each target, and any other one for each source."""
    *middles, last = patterns[1:]
    program, rows = Program(), []
    states: dict[tuple[int, ...], str] = {}
    for number, offsets in enumerate(itertools.product(*(line.offsets for line in middles))):
        cells = {offset: f"row{number}_{offset}" for offset in last.offsets}
        if is_separable:
            cells = {t: _reduce(program, last, t, cells) for t in range(len(last.taps))}
        states.update({(*offsets, at): name for at, name in cells.items()})
        rows.append(Row(offsets, program.take(), []))
    for depth, line in reversed(list(enumerate(middles)) if is_separable else []):
        others = dict.fromkeys(key[:depth] + key[depth + 1 :] for key in states)
        states = {
            (*key[:depth], target, *key[depth:]): _reduce(
                program,
                line,
                target,
                {o: states[*key[:depth], o, *key[depth:]] for o in line.offsets},
            )
            for key in others
            for target in range(len(line.taps))
        }
    return Slab(rows, program.take(), [states[key] for key in sorted(states)])


def results(patterns: Sequence[Pattern], kind: str, is_separable: bool) -> Iterator[Row]:
    """The rows of results that one step of a tile makes from the slabs `slab<offset>`."""
    first, *inner = patterns
    keys = (range(len(line.taps)) if is_separable else line.offsets for line in inner)
    place = {key: at for at, key in enumerate(itertools.product(*keys))}
    program = Program()

    def separable(targets: tuple[int, ...]) -> str:
        states = {offset: f"slab{offset}[{place[targets[1:]]}]" for offset in first.offsets}
        starts = (
            line.code(line.taps[t][0][0])
            for line, t in zip(patterns, targets, strict=True)
            if line.taps[t]
        )
        return program.moved(_reduce(program, first, targets[0], states), -sum(starts))

    def direct(targets: tuple[int, ...]) -> str:
        states = []
        for taps in itertools.product(
            *(line.taps[t] for line, t in zip(patterns, targets, strict=True))
        ):
            offset, *key = (offset for offset, _ in taps)
            code = sum(tap * line.radix for line, (_, tap) in zip(patterns, taps, strict=True))
            states.append(program.call("at_tap", f"slab{offset}[{place[*key,]}]", code))
        if kind == "median":  # A function may have only 255 parameters.
            return program.call("median_of", program.call("array", *states))
        return program.prefix(states)

    result = separable if is_separable else direct
    for targets in itertools.product(*(range(len(line.taps)) for line in patterns[:-1])):
        values = [result((*targets, column)) for column in range(len(patterns[-1].taps))]
        yield Row(targets, program.take(), values)


def terms(patterns: Sequence[Pattern]) -> int:
    """The cells in one window."""
    return math.prod(len(line.taps[0]) for line in patterns)
