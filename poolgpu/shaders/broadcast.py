"""The transpose of a sum whose windows lie far apart, as in global and adaptive pooling."""

from poolgpu._core.window import ceil_div
from poolgpu.shaders._each import row_threads
from poolgpu.shaders._problem import Problem
from poolgpu.shaders._tuning import Tuning
from poolgpu.shaders._variant import Launch, Planner, Variant, columns_across, needs_one_axis

_MAX_TERMS = 64
_MAX_STEPS = 128


def _cannot(problem: Problem) -> str | None:
    axis = problem.axes[0]
    if not axis.transposed or axis.kind not in ("sliding", "adaptive") or axis.dilation > 1:
        return "it is for the backward of undilated windows"
    if axis.terms > _MAX_TERMS:
        return f"more than {_MAX_TERMS} windows cover a cell"
    return needs_one_axis(problem)


def lie_far_apart(problem: Problem, tuning: Tuning) -> bool:
    """Whether a broadcast beats a tile along the first axis, which is transposed."""
    axis = problem.axes[0]
    if axis.kind == "adaptive":
        return 2 * axis.whole_size >= 3 * axis.whole_out
    if len(problem.axes) == 1:
        return axis.stride >= tuning.far_columns
    return axis.stride >= axis.terms * (
        tuning.far_pixels if problem.channels > 1 else tuning.far_rows
    )


def _loses(problem: Problem, tuning: Tuning) -> str | None:
    is_far = problem.axes[0].out == 1 or lie_far_apart(problem, tuning)
    return None if is_far else "the windows lie close together"


def _build_across(problem: Problem, planner: Planner) -> None:
    axis, tuning = problem.axes[0], planner.tuning
    group = columns_across(problem, tuning.across * (1 if problem.sides else 2))
    across = row_threads(problem, group) // axis.size
    segments = min(ceil_div(tuning.min_threads, across), ceil_div(axis.size, tuning.min_steps))
    steps = min(ceil_div(axis.size, segments), _MAX_STEPS)
    uniforms = {"segments": ceil_div(axis.size, steps), "steps": steps}
    threads = across * uniforms["segments"]
    work = steps * group * (axis.terms + 1)
    planner.dispatch(
        problem, Launch("broadcast_across.wgsl", threads, work, group, uniforms=uniforms)
    )


def _build(problem: Problem, planner: Planner) -> None:
    if len(problem.axes) > 1:
        _build_across(problem, planner)
        return
    axis = problem.axes[0]
    is_one = axis.kind == "sliding" and axis.out == 1 and not axis.divisor_axis
    is_whole = is_one and 0 <= axis.begin <= axis.kernel - axis.size
    # Where each cell takes more work, a thread takes half as many.
    group = max(4, planner.tuning.broadcast // (1 if is_whole and not problem.sides else 2))
    threads, work = row_threads(problem, group), group * (axis.terms + 1)
    planner.dispatch(
        problem, Launch("broadcast.wgsl", threads, work, group, baked={"is_whole": is_whole})
    )


VARIANT = Variant(
    "broadcast", lambda reducer: reducer.is_linear, _build, _cannot, _loses, is_baked=True
)
