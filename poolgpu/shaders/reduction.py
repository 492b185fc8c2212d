"""Any windows along one axis: global, adaptive or huge. Long ones are reduced as a tree."""

from poolgpu._core.window import ceil_div
from poolgpu.shaders._each import row_threads
from poolgpu.shaders._problem import Line, Operand, Problem
from poolgpu.shaders._stages import first_stage
from poolgpu.shaders._variant import (
    MAX_CHAIN,
    MAX_STREAM,
    Launch,
    Planner,
    Variant,
    associative,
    columns_across,
    least_group,
    needs_one_line,
    reads_in_order,
    word_group,
)

_FAN = 32
"""The cells of a block, and the blocks of the next level's block."""
_OVERLAPPING_FAN = 8
"""The same where windows overlap, so that their loose ends cost more than the levels do."""
_FEW_TERMS = 8
"""Up to this many, a thread loads single elements instead of words."""
_CHUNK = MAX_STREAM // MAX_CHAIN
"""The neighbouring cells that a thread adds in one turn."""


def _dispatch(
    problem: Problem, planner: Planner, length: int, block: int = 1, fan: int = 0
) -> None:
    """One pass over `length` sources, each of which stands for `block` cells."""
    line = problem.lines[0]
    is_across = len(problem.lines) > 1 and not (line.kind == "listed" and problem.channels > 1)
    group, rows = least_group(problem), 1
    is_short = line.terms <= _FEW_TERMS and not fan
    alike = problem.outer // (problem.planes if line.kind == "listed" else 1)
    lanes = planner.tuning.across
    if is_across:
        group = columns_across(problem, lanes)
    elif is_short and group == len(problem.lines) == 1:
        # Placing a window costs more than reading it, so several rows share the placing.
        rows = lanes if 2 * alike > lanes else 1
    reads_words = reads_in_order(problem) and not is_short
    # Either end of a run may take in a word's other cells, and a level has two runs.
    spare = (4 if fan else 2) * max(4, word_group(problem.sources)) if reads_words else 0
    planner.dispatch(
        problem,
        Launch(
            "reduction.wgsl",
            row_threads(
                problem._replace(outer=problem.outer // alike * ceil_div(alike, rows)), group
            ),
            thread_work=group * rows * ((2 * fan or line.terms) + spare + 1),
            group=group,
            load_bits=64 if is_across or reads_words else 32,
            streams=reads_words,
            uniforms={
                "length": length,
                "alike": alike,
                "block": block,
                "fan": fan,
                "origin": line.low if block == 1 and not line.transposed else 0,
            },
            baked={
                "transposed": line.transposed,
                "is_across": is_across,
                "rows": rows,
                "is_level": fan > 0,
                "words": word_group(problem.sources) if reads_words else 0,
                "chunk": _CHUNK,
            },
        ),
    )


def _blocks(line: Line, low: int, high: int, fan: int, radix: int) -> Line:
    """The line that reduces the sources of `line` from `low` to `high` in blocks of `fan`."""
    return Line(
        size=line.reads,
        out=ceil_div(ceil_div(high - low, line.step), fan) * line.step,
        kernel=fan,
        stride=fan,
        dilation=line.step,
        begin=-low,
        low=low,
        high=high,
        kind="sliding" if line.step == 1 else "classes",
        radix=radix,
        share=line.share if line.divides_source else None,
        divides_source=True,
    )


def _build_one_window(problem: Problem, planner: Planner) -> None:
    """Blocks that start with the window leave no loose ends, so each level is a pooling."""
    line = problem.lines[0]
    start, fan = line.start(0), _FAN
    if reads_in_order(problem):
        # Blocks are as long as they may be, and equal, so that no thread waits for another.
        fan = ceil_div(line.terms, ceil_div(line.terms, MAX_STREAM) * _CHUNK) * _CHUNK
    blocks = _blocks(line, start, min(line.high, start + line.kernel), fan, line.radix)
    blocks = blocks._replace(low=max(start, line.low))
    stage, carry = first_stage(problem.with_line(0, blocks), planner)
    planner.solve(stage)
    count = blocks.out
    rest = Line(count, 1, count, 1, 1, 0, 0, count, radix=line.radix * fan)
    rest = rest._replace(share=None if line.divides_source else line.share)
    planner.solve(problem.with_line(0, rest)._replace(sources=(carry,)))


def _build_levels(problem: Problem, planner: Planner, fan: int) -> None:
    line = problem.lines[0]
    levels: list[tuple[tuple[Operand, ...], int]] = [(problem.sources, line.reads)]
    bounds = (0, line.out) if line.transposed else (line.low, line.high)
    blocks, source = _blocks(line, *bounds, fan, line.radix), problem
    while line.terms > 2 * fan ** len(levels):
        stage, carry = first_stage(source.with_line(0, blocks), planner)
        planner.solve(stage)
        levels.append(((carry,), blocks.out))
        source = problem._replace(sources=(carry,))
        above = blocks._replace(size=blocks.out, share=None)
        blocks = _blocks(above, 0, blocks.out, fan, blocks.radix * fan)

    core: tuple[Operand, ...] = ()
    unshared = problem.with_line(0, line._replace(share=None))._replace(padding_mode=None)
    for level, (sources, length) in reversed(list(enumerate(levels))[1:]):
        stage, carry = first_stage(unshared._replace(sources=sources), planner)
        _dispatch(stage._replace(sides=core), planner, length, fan**level, fan)
        core = (carry._replace(name="core"),)
    _dispatch(problem._replace(sides=problem.sides + core), planner, line.reads, 1, fan)


def _build(problem: Problem, planner: Planner) -> None:
    line = problem.lines[0]
    overlaps = line.terms * line.writes > 8 * line.reads
    longest = MAX_STREAM if reads_in_order(problem) else MAX_CHAIN
    if line.terms <= (4 * _OVERLAPPING_FAN if overlaps else longest):
        _dispatch(problem, planner, line.reads)
    elif (line.kind, line.out, line.dilation, line.transposed) == ("sliding", 1, 1, False):
        _build_one_window(problem, planner)
    else:
        _build_levels(problem, planner, _OVERLAPPING_FAN if overlaps else _FAN)


VARIANT = Variant("reduction", associative, _build, needs_one_line)
