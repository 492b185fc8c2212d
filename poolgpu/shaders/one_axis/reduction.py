"""Any windows along one axis: dilated, padded, fractional or huge. Long ones go in levels."""

from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._problem import Operand, Problem, plain_axis
from poolgpu.shaders._stages import first_stage
from poolgpu.shaders._threads import (
    CHUNK,
    MAX_CHAIN,
    columns_across,
    least_group,
    row_threads,
    word_group,
)
from poolgpu.shaders._variant import Context, Launch, Recipe, Variant, needs_one_axis

_FAN = 32
"""The cells of a block, and the blocks of the next level's. Along rows, blocks are longer."""
_OVERLAPPING_FAN = 8
"""The same where windows overlap, since reading their ends costs more than extra levels do."""
_FEW_TERMS = 8
"""Up to this many, a thread loads single elements instead of words."""


def _reads_in_order(problem: Problem) -> bool:
    """Whether a window's sources are neighbours in memory, and need no padding or divisor."""
    axis = problem.axes[0]
    is_plain = not problem.is_padded and not (axis.divisor_axis and axis.divides_source)
    return len(problem.axes) == axis.step == 1 and is_plain


def _launch(
    problem: Problem, context: Context, length: int, block: int = 1, fan: int = 0
) -> Launch:
    """One pass over `length` sources, each of which stands for `block` cells."""
    axis = problem.axes[0]
    is_across = len(problem.axes) > 1 and not (axis.kind == "listed" and problem.channels > 1)
    group, rows = least_group(problem), 1
    is_short = axis.terms <= _FEW_TERMS and not fan
    # The rows that have the same windows. Listed windows differ from plane to plane.
    alike = problem.outer // (problem.planes if axis.kind == "listed" else 1)
    slots = context.tuning.across
    if is_across:
        group = columns_across(problem, slots)
    elif is_short and group == len(problem.axes) == 1:
        # Finding a short window costs more than reading it, so a thread does so for several rows.
        rows = slots if 2 * alike > slots else 1
    outer = problem.outer // alike * ceil_div(alike, rows)
    reads_words = _reads_in_order(problem) and not is_short
    # Either end of a run may take in a word's other cells, and a level has two runs.
    spare = (4 if fan else 2) * max(4, word_group(problem.sources)) if reads_words else 0
    return Launch(
        problem,
        "one_axis/reduction.wgsl",
        row_threads(problem._replace(outer=outer), group),
        thread_work=group * rows * ((2 * fan or axis.terms) + spare + 1),
        group=group,
        load_bits=64 if is_across or reads_words else 32,
        streams=reads_words,
        uniforms={
            "length": length,
            "rows_alike": alike,
            "block": block,
            "fan": fan,
            "origin": axis.bounds[0] if block == 1 else 0,
        },
        baked={
            "transposed": axis.transposed,
            "is_across": is_across,
            "rows": rows,
            "is_level": fan > 0,
            "words": word_group(problem.sources) if reads_words else 0,
            "chunk": CHUNK,
        },
    )


def _build_levels(problem: Problem, context: Context, fan: int) -> Recipe:
    axis = problem.axes[0]
    levels: list[tuple[tuple[Operand, ...], int]] = [(problem.sources, axis.reads)]
    above, source = axis, problem
    while axis.terms > 2 * fan ** len(levels):
        low, high = above.bounds
        blocks = above.over_sources(ceil_div(high - low, axis.step * fan), fan, fan, low)
        stage, carry = first_stage(source.with_axis(0, blocks), context)
        yield stage
        levels.append(((carry,), blocks.out))
        source, stride = problem._replace(sources=(carry,)), blocks.index_stride * fan
        above = plain_axis(blocks.out)._replace(dilation=axis.step, index_stride=stride)

    core: tuple[Operand, ...] = ()
    undivided = problem.with_axis(0, axis._replace(divisor_axis=None))._replace(padding_mode=None)
    for level, (sources, length) in reversed(list(enumerate(levels))[1:]):
        stage, carry = first_stage(undivided._replace(sources=sources), context, "core")
        yield _launch(stage._replace(sides=core), context, length, fan**level, fan)
        core = (carry,)
    yield _launch(problem._replace(sides=problem.sides + core), context, axis.reads, 1, fan)


def _build(problem: Problem, context: Context) -> Recipe:
    axis = problem.axes[0]
    overlaps = axis.terms * axis.writes > 8 * axis.reads
    # Neighbours in memory are added a chunk at a time, so their chain holds more of them.
    longest = CHUNK * MAX_CHAIN if _reads_in_order(problem) else MAX_CHAIN
    if axis.terms <= (4 * _OVERLAPPING_FAN if overlaps else longest):
        yield _launch(problem, context, axis.reads)
    elif overlaps:
        yield from _build_levels(problem, context, _OVERLAPPING_FAN)
    else:
        yield from _build_levels(problem, context, MAX_CHAIN if _reads_in_order(problem) else _FAN)


VARIANT = Variant("reduction", _build, needs_one_axis)
