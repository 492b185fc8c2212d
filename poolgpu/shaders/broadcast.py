"""The transpose of a sum whose windows lie far apart, as in global and adaptive pooling."""

from poolgpu._core.window import ceil_div
from poolgpu.shaders._each import row_threads
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._variant import Launch, Planner, Variant, columns_across, needs_one_line

_MAX_TERMS = 64
# The least strides at which it beats a tile: along a row, down an image, and under channels_last.
_MIN_STRIDE = 9
_MIN_ROWS = 12
_MIN_PIXELS = 5
_MAX_STEPS = 128


def _cannot(problem: Problem) -> str | None:
    line = problem.lines[0]
    if not line.transposed or line.kind not in ("sliding", "adaptive") or line.dilation > 1:
        return "it is for the backward of undilated windows"
    if line.terms > _MAX_TERMS:
        return f"more than {_MAX_TERMS} windows cover a cell"
    return needs_one_line(problem)


def lie_far_apart(problem: Problem) -> bool:
    """Whether a broadcast beats a tile along the first line, which is transposed."""
    line = problem.lines[0]
    if line.kind == "adaptive":
        return 2 * line.whole_size >= 3 * line.whole_out
    if len(problem.lines) == 1:
        return line.stride >= _MIN_STRIDE
    return line.stride >= line.terms * (_MIN_PIXELS if problem.channels > 1 else _MIN_ROWS)


def _loses(problem: Problem) -> str | None:
    is_far = problem.lines[0].out == 1 or lie_far_apart(problem)
    return None if is_far else "the windows lie close together"


def _build_across(problem: Problem, planner: Planner) -> None:
    line, tuning = problem.lines[0], planner.tuning
    group = columns_across(problem, tuning.across * (1 if problem.sides else 2))
    across = row_threads(problem, group) // line.size
    segments = min(ceil_div(tuning.min_threads, across), ceil_div(line.size, tuning.min_steps))
    steps = min(ceil_div(line.size, segments), _MAX_STEPS)
    uniforms = {"segments": ceil_div(line.size, steps), "steps": steps}
    threads = across * uniforms["segments"]
    work = steps * group * (line.terms + 1)
    planner.dispatch(
        problem, Launch("broadcast_across.wgsl", threads, work, group, uniforms=uniforms)
    )


def _build(problem: Problem, planner: Planner) -> None:
    if len(problem.lines) > 1:
        _build_across(problem, planner)
        return
    line = problem.lines[0]
    is_one = line.kind == "sliding" and line.out == 1 and not line.share
    is_whole = is_one and 0 <= line.begin <= line.kernel - line.size
    # With more to do for each cell, a narrower thread is as long.
    group = max(4, planner.tuning.broadcast // (1 if is_whole and not problem.sides else 2))
    threads, work = row_threads(problem, group), group * (line.terms + 1)
    planner.dispatch(
        problem, Launch("broadcast.wgsl", threads, work, group, baked={"is_whole": is_whole})
    )


VARIANT = Variant(
    "broadcast", lambda reducer: reducer.is_linear, _build, _cannot, _loses, is_baked=True
)
