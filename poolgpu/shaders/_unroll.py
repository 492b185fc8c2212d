"""Works out the straight-line code of the unrolled shaders. The templates write it down."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolgpu._problem import Line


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


class Step(NamedTuple):
    """`let name = function(*arguments)`."""

    name: str
    function: str
    arguments: tuple[object, ...]


class Program:
    """Calls of a reducer's functions, each made once however often it is asked for."""

    def __init__(self) -> None:
        self._names: dict[tuple[object, ...], str] = {}
        self._pending: list[Step] = []

    def call(self, function: str, *arguments: object) -> str:
        key = (function, *arguments)
        if key not in self._names:
            self._names[key] = f"v{len(self._names)}"
            self._pending.append(Step(self._names[key], function, arguments))
        return self._names[key]

    def moved(self, state: str, taps: int) -> str:
        return self.call("at_tap", state, taps) if taps else state

    def prefix(self, states: Sequence[str]) -> str:
        """Combines from the left, so that longer prefixes reuse this one."""
        if not states:
            return self.call("identity")
        return functools.reduce(lambda a, b: self.call("combine", a, b), states)

    def suffix(self, states: Sequence[str]) -> str:
        """Combines from the right, so that longer suffixes reuse this one."""
        if not states:
            return self.call("identity")
        return functools.reduce(lambda b, a: self.call("combine", a, b), reversed(states))

    def window(self, states: Sequence[str], first: int) -> str:
        """Combines `states`, the first of which is number `first` along its line.

        The window is cut at a multiple of its length, as van Herk does, so that its neighbours
        share both halves.
        """
        cut = -first % len(states) if states else 0
        if cut == 0:
            return self.suffix(states)
        return self.call("combine", self.suffix(states[:cut]), self.prefix(states[cut:]))

    def take(self) -> list[Step]:
        """The steps since the last time."""
        steps, self._pending = self._pending, []
        return steps


class Row(NamedTuple):
    """One row of a tile: its offsets along the middle lines, and what is computed for it."""

    offsets: tuple[int, ...]
    steps: list[Step]
    values: list[str]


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
        return program.call("median_of", *states) if kind == "median" else program.prefix(states)

    result = separable if is_separable else direct
    for targets in itertools.product(*(range(len(line.taps)) for line in patterns[:-1])):
        values = [result((*targets, column)) for column in range(len(patterns[-1].taps))]
        yield Row(targets, program.take(), values)


def median_network(count: int) -> list[tuple[int, int]]:
    """The exchanges of Batcher's merge sort that the lower middle of `count` values depends on."""
    exchanges = []
    for run in (1 << level for level in range((count - 1).bit_length())):
        for gap in (run >> level for level in range(run.bit_length())):
            for start in range(gap % run, count - gap, 2 * gap):
                for low in range(start, min(start + gap, count - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        exchanges.append((low, low + gap))
    needed, kept = {(count - 1) // 2}, []
    for pair in reversed(exchanges):
        if needed.intersection(pair):
            needed.update(pair)
            kept.append(pair)
    return kept[::-1]


def terms(patterns: Sequence[Pattern]) -> int:
    """The cells in one window."""
    return math.prod(len(line.taps[0]) for line in patterns)


def names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{at}" for at in range(count)]


class Block(NamedTuple):
    """The head or the tail of a scan's step."""

    cells: tuple[int, ...]
    """Which of the block's cells hold a source. Those sources are neighbours."""
    phase: int
    """How far the first source lies past the start of a word."""


class Scan(NamedTuple):
    results: int
    stride: int
    advance: int
    """The sources in a block."""
    head: Block
    tail: Block
    slots: int
    """The cores under way at a time."""
    opening: int
    """How many of a tail's last cells begin a core."""

    @property
    def block(self) -> int:
        return self.results * self.stride


class Tail(NamedTuple):
    whole: str
    opening: str


def _cells(name: str, block: Block, lane: int, start: int, stop: int) -> list[str]:
    return [f"{name}{cell}_{lane}" for cell in block.cells if start <= cell < stop]


def scan_tails(program: Program, scan: Scan, lanes: Sequence[int]) -> list[Tail]:
    """What each lane's tail adds to the cores."""
    tails = []
    for lane in lanes:
        whole = program.prefix(_cells("tail", scan.tail, lane, 0, scan.block))
        last = _cells("tail", scan.tail, lane, scan.block - scan.opening, scan.block)
        tails.append(Tail(whole, program.prefix(last)))
    return tails


def scan_windows(program: Program, scan: Scan, lanes: Sequence[int]) -> list[list[str]]:
    """Each result's state in each lane."""

    def window(start: int, lane: int) -> str:
        head = program.suffix(
            [*_cells("head", scan.head, lane, start, scan.block), f"core0_{lane}"]
        )
        tail = _cells("tail", scan.tail, lane, 0, start)
        return program.call("combine", head, program.prefix(tail)) if tail else head

    return [[window(at * scan.stride, lane) for lane in lanes] for at in range(scan.results)]
