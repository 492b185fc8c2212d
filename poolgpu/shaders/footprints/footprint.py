"""A footprint of any size, at a cost that follows its runs and not its area.

Level 0 of a table holds each cell's state, and each further level those of runs twice as long. A
window then combines a few entries, its *pieces*, for each run of the footprint.
"""

import math
from collections.abc import Iterator

import numpy as np

from poolgpu._ops.geometry.footprint import Run, grid, runs
from poolgpu._ops.geometry.tiles import pitches_of
from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._problem import FORMATS, Array, Operand, Problem
from poolgpu.shaders._stages import first_stage
from poolgpu.shaders._threads import MAX_TURNS, row_threads
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Context, Launch, Recipe, Variant

_GROUP = 4
"""The neighbouring entries, or results, that a thread makes."""
_MOST_PIECES = MAX_TURNS // 2
"""The most pieces of a window that one pass combines."""
_MOST_PADDING = 64
"""How many times larger than the sources and the targets together a level may be."""


def _extents(problem: Problem) -> list[int]:
    """The sides of one plane of the table, which has room for all the padding."""
    return [(axis.writes - 1) * axis.forward.stride + axis.span for axis in problem.axes]


def _entries(problem: Problem) -> int:
    return problem.outer * math.prod(_extents(problem))


def _cannot(problem: Problem) -> str | None:
    return "the window has no footprint" if problem.footprint is None else None


def _loses(problem: Problem, tuning: Tuning) -> str | None:
    cells = math.prod(problem.source_shape) + math.prod(problem.target_shape)
    is_sparse = _entries(problem) > _MOST_PADDING * cells
    return "the table would be mostly padding" if is_sparse else None


def _pieces(length: int, top: int, may_overlap: bool) -> Iterator[tuple[int, int]]:
    """The level, up to `top`, and the first tap of each piece of a run."""
    done = 0
    while done < length:
        level = min(top, (length if may_overlap else length - done).bit_length() - 1)
        yield level, min(done, length - (1 << level))
        done += 1 << level


def _top_level(problem: Problem, found: list[Run]) -> int:
    """The level up to which the table saves more loads than it costs."""
    entries, results = _entries(problem), math.prod(problem.target_shape)

    def loads(top: int) -> int:
        pieces = (_pieces(run.length, top, problem.reducer.picks_cell) for run in found)
        return 3 * top * entries + results * sum(len(list(each)) for each in pieces)

    return min(range(max(run.length for run in found).bit_length()), key=loads)


def _build(problem: Problem, context: Context) -> Recipe:
    assert problem.footprint is not None
    axes, extents, entries = problem.axes, _extents(problem), _entries(problem)
    is_transposed = problem.is_transposed
    text = problem.footprint[::-1] if is_transposed else problem.footprint
    along, found = runs(grid(text, tuple(axis.kernel for axis in axes)))
    top, pitches = _top_level(problem, found), pitches_of(extents)
    table = context.scratch("table", Array(problem.arithmetic.carry, top + 1, entries))
    uniforms: dict[str, int] = {}
    for at, (stride, _, begin) in enumerate(axis.forward for axis in axes):
        uniforms |= {f"stride{at}": stride, f"begin{at}": begin, f"extent{at}": extents[at]}

    threads = entries // extents[-1] * ceil_div(extents[-1], _GROUP)
    yield Launch(
        problem._replace(targets=(), sides=()),
        "footprints/footprint_load.wgsl",
        threads,
        thread_work=2 * _GROUP,
        group=_GROUP,
        load_bits=32,
        extras=(table,),
        uniforms=uniforms,
        baked={"transposed": is_transposed},
    )
    unloaded = problem._replace(sources=(), padding_mode=None)
    for level in range(top):
        apart = (1 << level) * axes[along].dilation * pitches[along]
        yield Launch(
            unloaded._replace(targets=(), sides=()),
            "footprints/footprint_double.wgsl",
            ceil_div(entries - apart, _GROUP),
            thread_work=3 * _GROUP,
            group=_GROUP,
            extras=(table,),
            uniforms={
                "level": level,
                "apart": apart,
                "entries": entries - apart,
                "taps": (1 << level) * axes[along].index_stride,
            },
        )

    pieces = [
        (level, *run.first[:along], run.first[along] + first, *run.first[along + 1 :])
        for run in found
        for level, first in _pieces(run.length, top, problem.reducer.picks_cell)
    ]
    # For each piece: its place in the table from the window's first entry, and its first tap.
    strides = [(context.arrays[table.buffer].pitch, 0)]
    strides += [
        (a.dilation * pitch, a.index_stride) for a, pitch in zip(axes, pitches, strict=True)
    ]
    listed = (np.array(pieces) @ np.array(strides)).astype(np.int32)
    constant = context.scratch("pieces", Array(FORMATS["int32"], 1, listed.size), lambda: listed)

    # A window of very many pieces takes several passes. Each adds to the last one's `core`.
    core: tuple[Operand, ...] = ()
    for first in range(0, len(pieces), _MOST_PIECES):
        end, stage, before = min(first + _MOST_PIECES, len(pieces)), unloaded, core
        if end < len(pieces):
            stage, carry = first_stage(unloaded, context, "core")
            core = (carry,)
        yield Launch(
            stage._replace(sides=stage.sides + before),
            "footprints/footprint.wgsl",
            row_threads(problem, _GROUP),
            thread_work=_GROUP * (end - first + 2),
            group=_GROUP,
            extras=(table, constant),
            uniforms={**uniforms, "first": first, "end": end},
        )


VARIANT = Variant("footprint", _build, _cannot, _loses, takes_footprints=True)
