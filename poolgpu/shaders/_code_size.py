"""Estimates the code for one cell, so that variants can unroll less where that code is long.

`python -m tests.tools.compile_times` shows whether their compiles stay short.
"""

from poolgpu.shaders._problem import Problem


def state_weight(problem: Problem) -> int:
    """1, or more for a state of several floats that `combine` rescales."""
    is_plain = problem.arithmetic.inner is not None or not problem.reducer.is_associative
    return 1 if is_plain or problem.reducer.state_values == 1 else problem.reducer.state_values + 2


def _power_weight(problem: Problem, has_cheap_f64: bool) -> int:
    """The code that a norm's powers add. It is longest where they cannot be taken in f64."""
    arithmetic = problem.arithmetic
    if arithmetic.inner is None:
        return 0
    if has_cheap_f64 and arithmetic.fits_double:
        return 2
    # With padding, each cell's code also takes the power of the padding value.
    return (6 if arithmetic.p else 12) * (1 + problem.is_padded)


def code_weight(problem: Problem, has_cheap_f64: bool) -> int:
    """How much longer than a float32 sum's the code for one cell is."""
    bits, names = problem.arithmetic.values.bits, {source.name for source in problem.sources}
    loading = len(names & {"mask", "winners"}) + (bits < 32)
    padding = problem.is_padded + 2 * problem.repeats_axis
    has_keys = problem.reducer.picks_cell and problem.reducer.is_associative
    reducing = state_weight(problem) + has_keys + _power_weight(problem, has_cheap_f64)
    return (loading + padding + reducing) * (2 if bits == 64 else 1)


def is_heavy(problem: Problem, has_cheap_f64: bool) -> bool:
    """Whether arithmetic takes most of the time, so that unrolling the loads gains little."""
    return state_weight(problem) + _power_weight(problem, has_cheap_f64) > 3
