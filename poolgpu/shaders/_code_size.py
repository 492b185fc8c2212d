"""How much code a cell takes, by which the variants that unroll keep their compiles short."""

from poolgpu.shaders._problem import Problem


def state_weight(problem: Problem) -> int:
    """1, or more for a state of several floats that `combine` rescales."""
    is_plain = problem.arithmetic.inner is not None or not problem.reducer.is_associative
    return 1 if is_plain or problem.reducer.state_values == 1 else problem.reducer.state_values + 2


def power_weight(problem: Problem, has_cheap_f64: bool) -> int:
    """0, or more where powers are taken in wide floats. Those of float64 are long series."""
    arithmetic = problem.arithmetic
    if arithmetic.inner is None or (has_cheap_f64 and arithmetic.fits_double):
        return 0
    return 6 if arithmetic.real.bits == 64 else 2


def code_weight(problem: Problem, has_cheap_f64: bool) -> int:
    """How much longer than a float32 maximum's the code for one cell is."""
    weight = (problem.arithmetic.values.bits == 64) + problem.is_padded
    return weight + power_weight(problem, has_cheap_f64) + state_weight(problem)
