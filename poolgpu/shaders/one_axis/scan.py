"""Large overlapping windows along one axis, at a cost that does not grow with the window."""

import math
from collections.abc import Generator

from poolgpu._ops.geometry.window import ceil_div
from poolgpu.shaders._code_size import code_weight
from poolgpu.shaders._problem import Operand, Problem
from poolgpu.shaders._stages import first_stage
from poolgpu.shaders._threads import MAX_TURNS, least_group, word_group
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Context, Launch, Recipe, Variant, needs_one_axis

_TURN_CELLS = 16
"""The results of a turn, in all columns. A longer loop body falls out of a CPU's caches."""
_MAX_BLOCK = 64
_MAX_CODE = 192
"""The cells of a block in all its columns, each times the weight of its code."""
_MAX_CORES = 16
"""The most cores that a thread builds itself. Longer ones come from a pass of their own."""


def _is_along(problem: Problem) -> bool:
    return len(problem.axes) == 1 and problem.axes[0].dilation == 1


def _slots(problem: Problem) -> int:
    """The columns that a thread scans side by side."""
    return 1 if _is_along(problem) else max(2, least_group(problem))


def _most_to_compile(problem: Problem, has_cheap_f64: bool) -> int:
    """The most results that one turn may make and still compile quickly."""
    cells = _slots(problem) * problem.axes[0].forward.stride
    return min(_MAX_BLOCK, _MAX_CODE // code_weight(problem, has_cheap_f64)) // cells


def _most_results(problem: Problem, context: Context) -> int:
    """The most results of one turn that compile quickly, and whose states fit in registers."""
    is_wide = problem.arithmetic.winners or problem.reducer.state_values > 2
    cells = _slots(problem) * (1 if _is_along(problem) else problem.axes[0].forward.stride)
    states = max(2, context.tuning.step_states // cells // (1 + is_wide))
    return min(states, _most_to_compile(problem, context.limits.has_cheap_f64))


def _results(problem: Problem, most: int = _MAX_BLOCK) -> int:
    """The results of one turn, or 0 if no block fits in the window."""
    axis, form = problem.axes[0], problem.axes[0].forward
    multiple = math.lcm(form.gap, max(2, least_group(problem)) if _is_along(problem) else 1)
    wanted = _TURN_CELLS if _is_along(problem) else _TURN_CELLS // 2 // _slots(problem)
    # Longer turns for longer windows, which would have too many cores under way.
    while wanted < _TURN_CELLS and axis.kernel > 2 * wanted * wanted * form.stride:
        wanted *= 2
    longest = min(axis.kernel, max(wanted, 4 * form.stride), _MAX_BLOCK) // form.stride
    longest = min(longest, most)
    if longest < multiple:
        return multiple if multiple * form.stride <= min(axis.kernel, _MAX_BLOCK) else 0
    return multiple << (longest // multiple).bit_length() - 1


def _cannot(problem: Problem) -> str | None:
    axis = problem.axes[0]
    if reason := needs_one_axis(problem):
        return reason
    if axis.kind != "sliding":
        return "the windows do not slide"
    if axis.dilation > 1 and axis.stride > 1:
        return "there is both a stride and a dilation"
    if axis.dilation > 1 and len(problem.axes) == 1 and least_group(problem) > 1:
        return "threads would share the words of a narrow result"
    if _results(problem) <= 1:
        return "the windows hardly overlap"
    is_short = _results(problem, 2) <= _most_to_compile(problem, has_cheap_f64=False)
    return None if is_short else "even the shortest turn would compile slowly"


def _loses(problem: Problem, tuning: Tuning) -> str | None:
    axis = problem.axes[0]
    if axis.transposed:
        return "few windows cover a cell" if axis.terms < 4 else None
    if len(problem.axes) > 1 and axis.terms <= tuning.loop_overlap * axis.stride:
        return "a loop reads a cell hardly more often"
    return "there are few windows" if axis.out < 4 else None


def _sources(gap: int, start: int, count: int) -> tuple[tuple[int, ...], int]:
    """Which of `count` cells from `start` hold a source, and the first such source."""
    return tuple(range(-start % gap, count, gap)), ceil_div(start, gap)


def plan_cores(
    problem: Problem, context: Context, block: int, turns: int
) -> Generator[Problem, None, tuple[Operand]]:
    """Reduce what lies between each turn's head and tail, as a pooling of its own."""
    axis, form = problem.axes[0], problem.axes[0].forward
    start = block * axis.dilation - form.begin
    cells, first = _sources(form.gap, start, axis.kernel - block)
    cores = axis.over_sources(turns, len(cells), block // form.gap, first)
    stage, core = first_stage(problem.with_axis(0, cores), context, "core")
    yield stage
    return (core,)


def _build(problem: Problem, context: Context) -> Recipe:
    axis, form = problem.axes[0], problem.axes[0].forward
    results = _results(problem, _most_results(problem, context))
    block, is_along = results * form.stride, _is_along(problem)
    turns = ceil_div(ceil_div(axis.writes, axis.dilation), results)
    cores_kept = ceil_div(axis.kernel - block, block)
    has_many_cores = cores_kept > _MAX_CORES
    extras = (yield from plan_cores(problem, context, block, turns)) if has_many_cores else ()
    cores_kept = 0 if extras else max(cores_kept, 1)

    words = word_group(problem.sources) if is_along else 1
    head, head_origin = _sources(form.gap, -form.begin, block)
    tail, tail_origin = _sources(form.gap, axis.kernel * axis.dilation - form.begin, block)
    # A core is whole tails, after as many last cells of one more tail as are left over.
    left_over = 0 if extras else axis.kernel - cores_kept * block
    constants = {  # `scan.wgsl` explains them.
        "is_along": is_along,
        "results": results,
        "form": form,
        "block_sources": block // form.gap,
        "head_start": head[0],
        "tail_start": tail[0],
        "phases": (("head", head_origin % words), ("tail", tail_origin % words)),
        "cores": max(cores_kept, 1),
        "core_start": sum(cell < block - left_over for cell in tail),
    }

    group = results if is_along else 1
    across = problem.outer * axis.dilation
    if len(problem.axes) > 1:
        group = _slots(problem)
        *middles, width = problem.target_shape[2:]
        across *= math.prod(middles) * ceil_div(width, group)
    # Each segment first reads a window's length to start its cores.
    segments = min(
        ceil_div(context.tuning.min_threads, across), ceil_div(turns, 4 * cores_kept + 1)
    )
    segments = max(segments, ceil_div(turns, MAX_TURNS // 4))
    own_turns = ceil_div(turns, segments)
    slot_work = cores_kept * len(tail) + own_turns * (len(head) + len(tail) + results + len(extras))
    yield Launch(
        problem,
        "one_axis/scan.wgsl",
        across * segments,
        thread_work=slot_work * (1 if is_along else group),
        group=group,
        streams=is_along,
        apart=group if len(problem.axes) > 1 else 0,
        extras=extras,
        uniforms={
            "head_origin": head_origin,  # The first source of the axis's first head.
            "tail_origin": tail_origin,  # The same for its first tail.
            "kernel": axis.kernel,
            "segments": segments,  # The threads that share the axis.
            "turns": own_turns,  # The blocks in a segment.
            "warm_up": cores_kept,  # The turns before those, which only build cores.
            "core_count": turns * axis.dilation,  # The cores that an earlier pass made.
        },
        baked=constants,
    )


VARIANT = Variant("scan", _build, _cannot, _loses, is_baked=True)
