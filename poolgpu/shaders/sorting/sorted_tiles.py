"""Quantiles and modes of large windows, whose cells are sorted once for a tile of them.

A thread then walks a tile's sorted cells for a *block* of up to 32 windows at once, each of which
is one bit of its words.
"""

import functools
import math
from collections.abc import Generator

from poolgpu._ops.geometry.tiles import Frame, Lines, lines_of, members, pitches_of
from poolgpu._ops.geometry.window import ceil_div
from poolgpu._ops.ranks import Rank
from poolgpu._ops.sums import COUNT
from poolgpu.shaders._problem import FORMATS, Arithmetic, Array, Operand, Problem
from poolgpu.shaders._stages import without_operands
from poolgpu.shaders._threads import MAX_TURNS
from poolgpu.shaders._variant import Context, Launch, Recipe, Variant, launch_each, sorts
from poolgpu.shaders.sorting.rank_table import common_count, ranks_for

_RUN = 16
"""The cells that a thread sorts in its registers."""
_MERGED = 64
"""The most cells that a thread merges."""
_BLOCK = 32
_MOST_CELLS = 1 << 18
"""The most cells in a tile, unless two windows hold more."""


def _length(frame: Frame) -> int:
    """The entries of a tile: its cells, in whole runs."""
    return ceil_div(math.prod(line.extent for line in frame.lines), _RUN) * _RUN


def _blocks(frame: Frame) -> int:
    return math.prod(line.windows for line in frame.lines) // math.prod(frame.block)


def _descends(rank: Rank | None) -> bool:
    """A walk ends at the cells that it picks, so it starts from the nearer end."""
    return rank is not None and rank.q > 0.5


def _loads(frame: Frame, rank: Rank | None) -> float:
    length = _length(frame)
    sorting = 4 + 2.5 * (length // _RUN - 1).bit_length()
    walking = 8 if rank is None else 1 + 4 * min(rank.q, 1 - rank.q)
    windows = math.prod(line.windows for line in frame.lines)
    each = length * (sorting + walking * _blocks(frame)) + 8 * windows
    return math.prod(line.tiles for line in frame.lines) * each


def _doubled(frame: Frame, at: int) -> Frame:
    lines, block = list(frame.lines), list(frame.block)
    lines[at] = lines[at]._replace(windows=2 * lines[at].windows)
    block[at] *= 2 if math.prod(block) < _BLOCK else 1
    return Frame(tuple(lines), tuple(block))


@functools.lru_cache(maxsize=256)
def _frame(lines: Lines, rank: Rank | None) -> Frame:
    """Doubles the tile along the axis where that gains most, for as long as it gains."""
    frame = Frame(lines, (1,) * len(lines))
    most = max(_MOST_CELLS, 2 * _length(frame))
    while True:
        larger = [_doubled(frame, at) for at, line in enumerate(lines) if line.kernel > 1]
        able = [f for f in larger if _length(f) <= most >= math.prod(f.sizes) // 8]
        best = min([frame, *able], key=lambda each: _loads(each, rank))
        if best is frame:
            return frame
        frame = best


def loads(lines: Lines, rank: Rank | None) -> float:
    """About how many loads and stores one plane takes. A `rank` of None is the mode."""
    return _loads(_frame(lines, rank), rank)


def _sort(
    problem: Problem, context: Context, frame: Frame, uniforms: dict[str, int]
) -> Generator[Launch, None, Operand]:
    """A merge sort, which goes back and forth between two arrays. Returns the last."""
    tiles, length = problem.outer * math.prod(line.tiles for line in frame.lines), _length(frame)
    array = Array(
        FORMATS["carry128" if problem.arithmetic.values.bits > 32 else "carry64"], tiles, length
    )
    done = context.scratch("sorted", array)
    yield Launch(
        problem._replace(targets=()),
        "sorting/sorted_runs.wgsl",
        tiles * length // _RUN,
        thread_work=_RUN * (_RUN + 2),
        load_bits=32,
        extras=(done,),
        uniforms=uniforms,
        baked={"run": _RUN, "descends": _descends(problem.arithmetic.rank)},
    )
    spare = context.scratch("sorted", array) if length > _RUN else done
    for level in range((length // _RUN - 1).bit_length()):
        run = _RUN << level
        merged = min(2 * run, _MERGED)
        yield Launch(
            without_operands(problem),
            "sorting/sorted_merge.wgsl",
            tiles * ceil_div(length, merged),
            thread_work=3 * merged + 2 * (run.bit_length() + 1),
            extras=(spare._replace(name="merged"), done),
            uniforms={"length": length, "run": run, "merged": merged},
        )
        done, spare = spare, done
    return done


def _counts(problem: Problem, context: Context) -> Generator[Problem, None, tuple[Operand, ...]]:
    """Each window's number of cells, where a rank needs it and its bounds do not give it."""
    masks = tuple(source for source in problem.sources if source.name == "mask")
    is_partial = problem.footprint is not None and common_count(problem) is None
    if problem.arithmetic.rank is None or not (masks or is_partial):
        return ()
    array = problem.arrays[problem.targets[0].buffer]._replace(format=FORMATS["int32"])
    counts, arithmetic = context.scratch("y", array), Arithmetic(COUNT, array.format)
    yield problem._replace(arithmetic=arithmetic, sources=masks, targets=(counts,), numbers=())
    return (counts._replace(name="counts"),)


def _build(problem: Problem, context: Context) -> Recipe:
    frame, arithmetic = _frame(lines_of(problem.axes), problem.arithmetic.rank), problem.arithmetic
    length, blocks, is_mode = _length(frame), _blocks(frame), arithmetic.rank is None
    uniforms = {"length": length}
    for at, (line, pitch) in enumerate(zip(frame.lines, pitches_of(frame.sizes), strict=True)):
        uniforms |= {f"block{at}": frame.block[at], f"pitch{at}": pitch}
        for field in ("windows", "classes", "step", "rows", "extent"):
            uniforms[f"{field}{at}"] = getattr(line, field)
    done = yield from _sort(problem, context, frame, uniforms)
    ranks, fewest = ranks_for(problem, context)

    offsets, results = math.prod(frame.sizes), problem.arrays[problem.targets[0].buffer]
    bits = FORMATS["int32" if math.prod(frame.block) > 1 else "uint8"]
    table = functools.partial(members, frame, problem.footprint)
    taps = Array(FORMATS["int32"], results.rows, results.width * (1 + arithmetic.blends))
    shared = context.scratch("found", taps), *(yield from _counts(problem, context)), *ranks
    extras = [done, context.scratch("members", Array(bits, 1, offsets), table), *shared]
    counting = {**fewest, "taps": problem.taps if problem.footprint else 0}
    order = {"descends": _descends(arithmetic.rank)}

    # A thread that cannot finish in one dispatch leaves its state for the next.
    threads = context.arrays[done.buffer].rows * blocks
    index_bits = max(8, ceil_div(length.bit_length(), 4) * 4)
    state_words = 4 * index_bits + 8
    most_work = context.limits.work // context.tuning.workgroup // 4
    most = max(min(MAX_TURNS // 2 * (1 if is_mode else 8), most_work) // _RUN, 1) * _RUN
    if length > most:
        extras.append(context.scratch("paused", Array(FORMATS["int32"], threads, state_words)))
    uniforms |= {**counting, "offsets": offsets, "zero_offset": frame.zero, "blocks": blocks}
    for first in range(0, length, most):
        yield Launch(
            problem._replace(sources=(), targets=(), numbers=(), padding_mode=None),
            "sorting/sorted_mode.wgsl" if is_mode else "sorting/sorted_rank.wgsl",
            threads,
            thread_work=2 * min(length, most) + 6 * _BLOCK + 2 * state_words,
            extras=tuple(extras),
            uniforms={**uniforms, "first": first, "end": min(first + most, length)},
            baked={"index_bits": index_bits, "state_words": state_words, **order},
        )
    last = launch_each(problem, "sorting/picked.wgsl", reads=8)
    yield last._replace(extras=shared, uniforms=counting, baked=order)


VARIANT = Variant("sorted-tiles", _build, serves=sorts, takes_footprints=True)
