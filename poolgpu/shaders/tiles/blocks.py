"""Sizes and launches `tile.wgsl`, for the variants that are built on it.

A *block* is the results that a thread makes in one turn of its loop.
"""

import math
from collections.abc import Sequence

from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._code_size import code_weight, state_weight
from poolgpu.shaders._problem import FORMATS, PassAxis, Problem, plain_axis
from poolgpu.shaders._threads import MAX_TURNS, least_group, word_group
from poolgpu.shaders._unroll.tiles import Pattern, pattern
from poolgpu.shaders._variant import Context, Launch

_MAX_KERNEL = 64
_MAX_TAPS = 25
"""The most taps in a footprint, whose windows share no work. A sort may have twice as many."""
_MAX_LOADS = 200
"""The most cells that one turn loads, or stores. Compile time grows faster than the code."""
_MAX_PAIRS = 1000
"""The most pairs of a source and a target in one turn, where they share no partial results."""
_MAX_KEPT = 160
"""The most states that a thread keeps between turns. A sort may keep three times as many."""


def _round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def _columns(problem: Problem, wanted: int) -> int:
    """The targets of a block along the last axis: about `wanted`, and whole words of each array."""
    axis = problem.axes[-1]
    words = word_group(problem.sources)
    if axis.transposed:
        multiple = math.lcm(axis.stride * words, word_group(problem.targets))
    else:
        multiple = math.lcm(words // math.gcd(words, axis.stride), word_group(problem.targets))
    if multiple > 2 * wanted or (wanted == 1 and not axis.transposed):
        multiple = math.lcm(axis.stride if axis.transposed else 1, least_group(problem))
    return _round_up(wanted, multiple)


def _rows(axis: PassAxis, wanted: int) -> int:
    if axis.is_plain:
        return 1
    return _round_up(wanted, axis.stride) if axis.transposed else max(1, wanted // axis.stride)


def _tiled(problem: Problem) -> Problem:
    """The problem with two axes or more. If it has one, its rows become a plain first axis."""
    if len(problem.axes) > 1:
        return problem
    return problem._replace(outer=1, axes=(plain_axis(problem.outer), *problem.axes))


def _is_too_large(problem: Problem, patterns: list[Pattern], has_cheap_f64: bool) -> bool:
    first, *inner = patterns
    sources = math.prod(len(axis.offsets) for axis in inner)
    targets = math.prod(len(axis.taps) for axis in inner)
    kept = first.kept * (targets if problem.is_separable else sources)
    loads = sources * min(first.advance, len(first.offsets))
    cells = max(loads, targets * len(first.taps)) * code_weight(problem, has_cheap_f64)
    most_kept = _MAX_KEPT * (3 if problem.reducer.sorts else 1) // state_weight(problem)
    is_direct = not problem.is_separable and problem.footprint is None
    pairs = math.prod(sum(map(len, axis.taps)) for axis in patterns) if is_direct else 0
    return cells > _MAX_LOADS or kept > most_kept or pairs > _MAX_PAIRS


def _layout(
    problem: Problem, columns: int, middle: int, has_cheap_f64: bool = True
) -> list[tuple[Pattern, int]] | None:
    """Each axis's pattern and origin. The block is halved until it compiles quickly, if ever."""
    problem = _tiled(problem)
    first, *middles, last = problem.axes
    if not last.transposed:
        columns = max(1, columns // last.stride)
    while True:
        counts = [_rows(first, 1), *(_rows(axis, middle) for axis in middles)]
        counts.append(_columns(problem, columns))
        if max(counts) <= _MAX_LOADS:
            found = [pattern(axis, n) for axis, n in zip(problem.axes, counts, strict=True)]
            if not _is_too_large(problem, [p for p, _ in found], has_cheap_f64):
                return found
        if columns == middle == 1:
            return None
        if columns > 2 * middle or middle == 1:
            columns //= 2
        else:
            middle //= 2


def cannot_tile(problem: Problem) -> str | None:
    if any(axis.kind != "sliding" for axis in problem.axes):
        return "the windows do not slide"
    if problem.footprint is not None and problem.taps > _MAX_TAPS * (1 + problem.reducer.sorts):
        return "the footprint is too large to unroll"
    if len(problem.axes) > 4:
        return "there are more than four axes"
    if max(axis.kernel for axis in problem.axes) > _MAX_KERNEL or not _layout(problem, 1, 1):
        return "the window is too large to unroll"
    return None


def _may_overhang(axis: PassAxis) -> bool:
    """Whether a result's sources may lie outside the axis."""
    if axis.transposed:
        return True
    low, high = max(axis.low, 0), min(axis.high, axis.size)
    return axis.start(0) < low or axis.start(axis.out - 1) + axis.span > high


def _work(patterns: Sequence[Pattern], compares: int) -> tuple[int, int]:
    """The cells that a thread reads to fill its kept slabs, and the work of each turn after."""
    first, *inner = patterns
    slab = math.prod(len(axis.offsets) for axis in inner)
    loads = slab * sum(first.is_read(first.kept + offset) for offset in range(first.advance))
    results = math.prod(len(axis.taps) for axis in patterns)
    return first.warm_up * loads, loads + results * (compares + 1)


def tile_launch(
    problem: Problem,
    context: Context,
    columns: int,
    middle: int,
    compares: int = 0,
    stores_singly: bool = False,
) -> Launch:
    """The launch of `tile.wgsl`, which sees the problem with two axes or more.

    A block aims for so many source `columns`, and for `middle` results along each axis between the
    first and the last. One result takes `compares` comparisons beside its loads. With
    `stores_singly`, a block need not fill a word.
    """
    tuning, walks = context.tuning, len(problem.axes) > 1
    whole_words = tuple(target._replace(format=FORMATS["uint32"]) for target in problem.targets)
    laid = problem._replace(targets=whole_words) if stores_singly else problem
    found = _layout(laid, columns, middle, context.limits.has_cheap_f64) or _layout(laid, 1, 1)
    assert found is not None
    problem = _tiled(problem)
    patterns, origins = zip(*found, strict=True)
    blocks = [
        ceil_div(axis.writes, len(p.taps)) for axis, p in zip(problem.axes, patterns, strict=True)
    ]
    across = problem.outer * math.prod(blocks[1:])
    opening, turn_work = _work(patterns, compares)
    if walks:
        # A kept slab is read again by the next segment, so segments are long.
        shortest = tuning.min_steps * ceil_div(patterns[0].reach, 4 * patterns[0].advance)
        segments = min(ceil_div(blocks[0], shortest), ceil_div(tuning.min_threads, across))
        # A submission's work is limited, and must still be shared by enough threads.
        thread_work = max(context.limits.work // tuning.min_threads, 8 * opening, 1)
        longest = min(MAX_TURNS, ceil_div(thread_work, turn_work))
        segments = max(segments, ceil_div(blocks[0], longest))
    else:
        segments = blocks[0]
    turns = ceil_div(blocks[0], segments)
    return Launch(
        problem,
        "tiles/tile.wgsl",
        across * segments,
        thread_work=opening + turns * turn_work,
        group=len(patterns[-1].taps),
        stores_singly=stores_singly,
        apart=patterns[-1].advance,
        uniforms={
            "segments": segments,
            "turns": turns,
            **{f"origin{at}": origin for at, origin in enumerate(origins)},
            **{f"blocks{at}": count for at, count in enumerate(blocks)},
        },
        baked={
            "patterns": patterns,
            "footprint": problem.footprint,
            "phase": origins[-1] % word_group(problem.sources),
            "walks": walks,
            "checks_columns": _may_overhang(problem.axes[-1]),
        },
    )


def tile_columns(problem: Problem, context: Context, is_heavy: bool = False) -> int:
    """The table's columns, or half as many if each takes much work or the rows are that short."""
    half = context.tuning.tile_columns // 2
    return half if is_heavy or problem.axes[-1].size <= half else 2 * half
