"""Any windows along one axis: dilated, padded, fractional or huge. Long ones go in levels."""

from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._problem import Operand, PassAxis, Problem, plain_axis
from poolgpu.shaders._stages import first_stage
from poolgpu.shaders._variant import (
    CHUNK,
    MAX_CHAIN,
    MAX_STREAM,
    Launch,
    Planner,
    Variant,
    associative,
    columns_across,
    least_group,
    needs_one_axis,
    reads_in_order,
    row_threads,
    word_group,
)

_FAN = 32
"""The cells of a block, and the blocks of the next level's. Along rows, blocks are longer."""
_OVERLAPPING_FAN = 8
"""The same where windows overlap, since reading their ends costs more than extra levels do."""
_FEW_TERMS = 8
"""Up to this many, a thread loads single elements instead of words."""


def _dispatch(
    problem: Problem, planner: Planner, length: int, block: int = 1, fan: int = 0
) -> None:
    """One pass over `length` sources, each of which stands for `block` cells."""
    axis = problem.axes[0]
    is_across = len(problem.axes) > 1 and not (axis.kind == "listed" and problem.channels > 1)
    group, rows = least_group(problem), 1
    is_short = axis.terms <= _FEW_TERMS and not fan
    # The rows that have the same windows. Listed windows differ from plane to plane.
    alike = problem.outer // (problem.planes if axis.kind == "listed" else 1)
    slots = planner.tuning.across
    if is_across:
        group = columns_across(problem, slots)
    elif is_short and group == len(problem.axes) == 1:
        # Finding a short window costs more than reading it, so a thread does so for several rows.
        rows = slots if 2 * alike > slots else 1
    outer = problem.outer // alike * ceil_div(alike, rows)
    reads_words = reads_in_order(problem) and not is_short
    # Either end of a run may take in a word's other cells, and a level has two runs.
    spare = (4 if fan else 2) * max(4, word_group(problem.sources)) if reads_words else 0
    planner.dispatch(
        problem,
        Launch(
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
        ),
    )


def _blocks(axis: PassAxis, fan: int, index_stride: int) -> PassAxis:
    """The axis that reduces the sources of `axis` in blocks of `fan`."""
    low, high = axis.bounds
    return PassAxis(
        size=axis.reads,
        out=ceil_div(ceil_div(high - low, axis.step), fan) * axis.step,
        kernel=fan,
        stride=fan,
        dilation=axis.step,
        begin=-low,
        low=low,
        high=high,
        kind="sliding" if axis.step == 1 else "classes",
        index_stride=index_stride,
        divisor_axis=axis.divisor_axis if axis.divides_source else None,
        divides_source=True,
    )


def _build_levels(problem: Problem, planner: Planner, fan: int) -> None:
    axis = problem.axes[0]
    levels: list[tuple[tuple[Operand, ...], int]] = [(problem.sources, axis.reads)]
    blocks, source = _blocks(axis, fan, axis.index_stride), problem
    while axis.terms > 2 * fan ** len(levels):
        stage, carry = first_stage(source.with_axis(0, blocks), planner)
        planner.solve(stage)
        levels.append(((carry,), blocks.out))
        source = problem._replace(sources=(carry,))
        above = plain_axis(blocks.out)._replace(dilation=axis.step)
        blocks = _blocks(above, fan, blocks.index_stride * fan)

    core: tuple[Operand, ...] = ()
    undivided = problem.with_axis(0, axis._replace(divisor_axis=None))._replace(padding_mode=None)
    for level, (sources, length) in reversed(list(enumerate(levels))[1:]):
        stage, carry = first_stage(undivided._replace(sources=sources), planner)
        _dispatch(stage._replace(sides=core), planner, length, fan**level, fan)
        core = (carry._replace(name="core"),)
    _dispatch(problem._replace(sides=problem.sides + core), planner, axis.reads, 1, fan)


def _build(problem: Problem, planner: Planner) -> None:
    axis = problem.axes[0]
    overlaps = axis.terms * axis.writes > 8 * axis.reads
    longest = MAX_STREAM if reads_in_order(problem) else MAX_CHAIN
    if axis.terms <= (4 * _OVERLAPPING_FAN if overlaps else longest):
        _dispatch(problem, planner, axis.reads)
    elif overlaps:
        _build_levels(problem, planner, _OVERLAPPING_FAN)
    else:
        _build_levels(problem, planner, MAX_CHAIN if reads_in_order(problem) else _FAN)


VARIANT = Variant("reduction", associative, _build, needs_one_axis)
