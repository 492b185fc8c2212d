"""Large overlapping windows along one axis, at a cost that does not grow with the window."""

import math
from typing import NamedTuple

from poolgpu._core.window import ceil_div
from poolgpu.shaders._problem import Line, Operand, Problem
from poolgpu.shaders._stages import first_stage
from poolgpu.shaders._variant import (
    LOOP_OVERLAP,
    MAX_TURNS,
    Launch,
    Planner,
    Variant,
    associative,
    least_group,
    needs_one_line,
    word_group,
)

_STEP_CELLS = 16
"""The results of a step, in all columns. A longer loop body falls out of a CPU's caches."""
_MAX_BLOCK = 64
_MAX_SLOTS = 16
"""The most cores that a thread builds itself. Longer ones come from a pass of their own."""


class _Block(NamedTuple):
    """The head or the tail of a step."""

    start: int
    """The first of its cells that holds a source."""
    phase: int
    """How far that source lies past the start of a word."""


class _Scan(NamedTuple):
    """The constants of `scan.wgsl`, which explains them."""

    is_along: bool
    results: int
    stride: int
    gap: int
    sources: int
    head: _Block
    tail: _Block
    cores: int
    core_start: int


class _Walk(NamedTuple):
    """A line as forward windows over cells of which every `gap`-th holds a source.

    A transposed line is such a line with stride 1: its windows' values, spaced by their stride.
    """

    stride: int
    gap: int
    begin: int


def _walk(line: Line) -> _Walk:
    if line.transposed:
        return _Walk(1, line.stride, line.span - 1 - line.begin)
    return _Walk(line.stride, 1, line.begin)


def _is_along(problem: Problem) -> bool:
    return len(problem.lines) == 1 and problem.lines[0].dilation == 1


def _columns(problem: Problem) -> int:
    """The columns that a thread takes across the line."""
    return max(2, least_group(problem))


def _results(problem: Problem) -> int:
    """The results of one step, or 0 if no block fits in the window."""
    line, walk = problem.lines[0], _walk(problem.lines[0])
    multiple = math.lcm(walk.gap, max(2, least_group(problem)) if _is_along(problem) else 1)
    wanted = _STEP_CELLS if _is_along(problem) else _STEP_CELLS // 2 // _columns(problem)
    # Longer steps for longer windows, which would have too many cores under way.
    while wanted < _STEP_CELLS and line.kernel > 2 * wanted * wanted * walk.stride:
        wanted *= 2
    longest = min(line.kernel, max(wanted, 4 * walk.stride), _MAX_BLOCK) // walk.stride
    if longest < multiple:
        return multiple if multiple * walk.stride <= min(line.kernel, _MAX_BLOCK) else 0
    return multiple << (longest // multiple).bit_length() - 1


def _cannot(problem: Problem) -> str | None:
    line = problem.lines[0]
    if reason := needs_one_line(problem):
        return reason
    if line.kind != "sliding":
        return "the windows do not slide"
    if line.dilation > 1 and line.stride > 1:
        return "there is both a stride and a dilation"
    if line.dilation > 1 and len(problem.lines) == 1 and least_group(problem) > 1:
        return "threads would share the words of a narrow result"
    return None if _results(problem) > 1 else "the windows hardly overlap"


def _loses(problem: Problem) -> str | None:
    line = problem.lines[0]
    if line.transposed:
        return "few windows cover a cell" if line.terms < 4 else None
    if len(problem.lines) > 1 and line.terms <= LOOP_OVERLAP * line.stride:
        return "a loop reads a cell hardly more often"
    return "there are few windows" if line.out < 4 else None


def _sources(walk: _Walk, start: int, count: int) -> tuple[tuple[int, ...], int]:
    """Which of `count` cells from `start` hold a source, and the first such source."""
    return tuple(range(-start % walk.gap, count, walk.gap)), ceil_div(start, walk.gap)


def _plan_cores(problem: Problem, planner: Planner, block: int, steps: int) -> Operand:
    """Reduce what lies between each step's head and tail, as a pooling of its own."""
    line, walk = problem.lines[0], _walk(problem.lines[0])
    start = block * line.dilation - walk.begin
    cells, first = _sources(walk, start, line.kernel - block)
    low, high = (0, line.out) if line.transposed else (line.low, line.high)
    cores = line._replace(
        size=line.reads,
        out=steps * line.dilation,
        kernel=len(cells),
        stride=block // walk.gap,
        begin=-first,
        low=low,
        high=high,
        kind="sliding" if line.dilation == 1 else "classes",
        transposed=False,
        share=line.share if line.divides_source else None,
    )
    stage, carry = first_stage(problem.with_line(0, cores), planner)
    planner.solve(stage)
    return carry._replace(name="core")


def _build(problem: Problem, planner: Planner) -> None:
    line, walk, results = problem.lines[0], _walk(problem.lines[0]), _results(problem)
    block, is_along = results * walk.stride, _is_along(problem)
    steps = ceil_div(ceil_div(line.writes, line.dilation), results)
    slots = ceil_div(line.kernel - block, block)
    extras = (_plan_cores(problem, planner, block, steps),) if slots > _MAX_SLOTS else ()
    slots = 0 if extras else max(slots, 1)

    words = word_group(problem.sources) if is_along else 1
    head, head_origin = _sources(walk, -walk.begin, block)
    tail, tail_origin = _sources(walk, line.kernel * line.dilation - walk.begin, block)
    # A core is whole tails, after as many last cells of one more tail as are left over.
    left_over = 0 if extras else line.kernel - slots * block
    scan = _Scan(
        is_along,
        results,
        walk.stride,
        walk.gap,
        sources=block // walk.gap,
        head=_Block(head[0], head_origin % words),
        tail=_Block(tail[0], tail_origin % words),
        cores=max(slots, 1),
        core_start=sum(cell < block - left_over for cell in tail),
    )

    group = results if is_along else 1
    across = problem.outer * line.dilation
    if len(problem.lines) > 1:
        group = _columns(problem)
        *middles, width = problem.target_shape[2:]
        across *= math.prod(middles) * ceil_div(width, group)
    # Each segment first reads a window's length to start its cores.
    segments = min(ceil_div(planner.tuning.min_threads, across), ceil_div(steps, 4 * slots + 1))
    segments = max(segments, ceil_div(steps, MAX_TURNS // 4))
    # A walk from the line's start need not read the tails that lie wholly before it.
    low = 0 if line.transposed else line.low
    reached = ceil_div(max(0, tail_origin + line.dilation - 1 - low), scan.sources * line.dilation)
    warm_up = slots if segments > 1 else min(slots, reached)
    own_steps = ceil_div(steps, segments)
    lane_work = warm_up * len(tail) + own_steps * (len(head) + len(tail) + results + len(extras))
    planner.dispatch(
        problem,
        Launch(
            "scan.wgsl",
            across * segments,
            thread_work=lane_work * (1 if is_along else group),
            group=group,
            streams=is_along and not planner.array(problem.targets[0]).band,
            extras=extras,
            uniforms={
                "head_origin": head_origin,
                "tail_origin": tail_origin,
                "kernel": line.kernel,
                "segments": segments,
                "steps": own_steps,
                "warm_up": warm_up,
                "cores": steps * line.dilation,
            },
            baked={"scan": scan},
        ),
    )


VARIANT = Variant("scan", associative, _build, _cannot, _loses, is_baked=True)
