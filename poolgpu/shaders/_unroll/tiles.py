"""Which cells a tile reads, and how it combines them."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from poolgpu._ops.geometry.window import binomial_weights, ceil_div
from poolgpu._ops.reducer import Reducer
from poolgpu.shaders._problem import PassAxis
from poolgpu.shaders._unroll.program import Program


class Pattern(NamedTuple):
    """Which sources a block of neighbouring targets reads along one axis."""

    taps: tuple[tuple[tuple[int, int], ...], ...]
    """For each target, its sources as (offset from the block's first source, tap)."""
    advance: int
    """How far the next block's sources lie beyond this one's."""
    step: int
    """The distance between the sources of one target."""
    index_stride: int
    weights: tuple[float, ...] = ()
    """For each tap, unless they count alike."""

    @property
    def offsets(self) -> list[int]:
        return sorted({offset for taps in self.taps for offset, _ in taps})

    @property
    def reach(self) -> int:
        """The distance from the block's first source to its last, both included."""
        return self.offsets[-1] + 1

    @property
    def kept(self) -> int:
        """How much of that the next block reaches too."""
        return max(0, self.reach - self.advance)

    @property
    def warm_up(self) -> int:
        """The turns that a thread takes before its first block, to load the sources kept for it."""
        return ceil_div(self.kept, self.advance)

    def is_read(self, offset: int) -> bool:
        """Whether this block or a later one needs the source at `offset`."""
        return any(o <= offset and (offset - o) % self.advance == 0 for o in self.offsets)

    def code(self, offset: int) -> int:
        """A source's winner number, counted from the block's first source."""
        return offset // self.step * self.index_stride


def pattern(axis: PassAxis, count: int) -> tuple[Pattern, int]:
    """The pattern of `count` targets, and the position of the first block's first source.

    If the axis is transposed, `count` must be a multiple of its stride.
    """
    weights = tuple(binomial_weights(axis.kernel)) if axis.is_binomial else ()
    stride, dilation, taps = axis.stride, axis.dilation, range(axis.kernel)
    if axis.transposed:
        whole, phase = divmod(axis.begin, stride)
        starts = [[(cell + phase - t * dilation, t) for t in taps[::-1]] for cell in range(count)]
        sources = [[(at // stride, t) for at, t in own if at % stride == 0] for own in starts]
        origin, advance = whole, count // stride
    else:
        sources = [[(target * stride + t * dilation, t) for t in taps] for target in range(count)]
        origin, advance = -axis.begin, count * stride
    first = min(at for own in sources for at, _ in own)
    offsets = tuple(tuple((at - first, tap) for at, tap in own) for own in sources)
    return Pattern(offsets, advance, axis.step, axis.index_stride, weights), origin + first


def _array(elements: Iterable[object]) -> str:
    return f"array({', '.join(map(str, elements))})"


def _reduce(program: Program, axis: Pattern, target: int, states: dict[int, str]) -> str:
    taps = axis.taps[target]
    moved = [program.moved(states[offset], axis.code(offset)) for offset, _ in taps]
    if axis.weights:
        pairs = zip(moved, taps, strict=True)
        moved = [program.call("weighted", state, axis.weights[tap]) for state, (_, tap) in pairs]
    return program.window(moved, taps[0][0] // axis.step if taps else 0)


def slab_of(patterns: Sequence[Pattern], is_separable: bool) -> tuple[str, int]:
    """The body of `load_slab` in `tiles/tile.wgsl`, and how many states it returns.

    A separable window keeps a state for each target, and any other one for each source.
    """
    *middles, last = patterns[1:]
    program = Program()
    states: dict[tuple[int, ...], str] = {}
    for offsets in itertools.product(*(axis.offsets for axis in middles)):
        row = program.call("load_row", _array(("offset", *offsets)))
        cells = {offset: f"{row}[{at}]" for at, offset in enumerate(last.offsets)}
        if is_separable:
            cells = {t: _reduce(program, last, t, cells) for t in range(len(last.taps))}
        states.update({(*offsets, at): name for at, name in cells.items()})
    for depth, axis in reversed(list(enumerate(middles)) if is_separable else []):
        others = dict.fromkeys(key[:depth] + key[depth + 1 :] for key in states)
        states = {
            (*key[:depth], target, *key[depth:]): _reduce(
                program,
                axis,
                target,
                {o: states[*key[:depth], o, *key[depth:]] for o in axis.offsets},
            )
            for key in others
            for target in range(len(axis.taps))
        }
    program.add(f"return {_array(states[key] for key in sorted(states))};")
    return str(program), len(states)


def store_block(patterns: Sequence[Pattern], reducer: Reducer, footprint: str | None) -> str:
    """WGSL that makes and stores one turn's results from the slabs called `slab<offset>`."""
    is_separable = reducer.is_associative and footprint is None
    first, *inner = patterns
    keys = (range(len(axis.taps)) if is_separable else axis.offsets for axis in inner)
    place = {key: at for at, key in enumerate(itertools.product(*keys))}
    program = Program()

    def separable(targets: tuple[int, ...]) -> str:
        states = {offset: f"slab{offset}[{place[targets[1:]]}]" for offset in first.offsets}
        starts = (
            axis.code(axis.taps[t][0][0])
            for axis, t in zip(patterns, targets, strict=True)
            if axis.taps[t]
        )
        return program.moved(_reduce(program, first, targets[0], states), -sum(starts))

    def direct(targets: tuple[int, ...]) -> str:
        states = []
        for taps in itertools.product(
            *(axis.taps[t] for axis, t in zip(patterns, targets, strict=True))
        ):
            offset, *key = (offset for offset, _ in taps)
            code = sum(
                tap * axis.index_stride for axis, (_, tap) in zip(patterns, taps, strict=True)
            )
            if footprint is None or footprint[code] == "1":
                states.append(program.call("at_tap", f"slab{offset}[{place[*key,]}]", code))
        if reducer.sorts:  # A function may have only 255 parameters.
            return program.call("picked_from", program.call("array", *states))
        return program.prefix(states)

    result = separable if is_separable else direct
    for targets in itertools.product(*(range(len(axis.taps)) for axis in patterns[:-1])):
        values = [result((*targets, column)) for column in range(len(patterns[-1].taps))]
        program.add(f"store_row({_array(values)}, {_array(targets)});")
    return str(program)
