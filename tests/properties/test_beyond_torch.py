"""The options, reducers and spellings that torch lacks, against the plain reference."""

from hypothesis import given
from hypothesis import strategies as st

from tests.oracle import check
from tests.strategies import bad_calls, calls, seeds


def crowded(*families):
    """Calls with several options at once."""
    return calls(families=families, spellings=("torch", "furnace"), option_percent=60)


@given(crowded("avg", "sum"), seeds)
def test_sums_with_options(backend, call, seed):
    check(call, seed)


@given(crowded("max", "min"), seeds)
def test_max_and_min_with_options(backend, call, seed):
    check(call, seed)


@given(crowded("lp"), seeds)
def test_lp_with_options(backend, call, seed):
    check(call, seed)


@given(crowded("median"), seeds)
def test_median_with_options(backend, call, seed):
    check(call, seed)


@given(
    calls(families=("avg", "max", "min", "sum"), ranks=(1, 2), size=(8, 30), kernel=(6, 15)),
    seeds,
)
def test_large_windows_with_options(backend, call, seed):
    check(call, seed)


@given(
    calls(families=("lp", "global_lp", "gem"), ranks=(2,), dtypes=("float32", "float16")),
    st.sampled_from(("huge", "tiny", "wide")),
    seeds,
)
def test_norms_neither_overflow_nor_underflow(backend, call, values, seed):
    check(call, seed, values=values)


@given(calls(families=("gem",)), seeds)
def test_gem_and_the_gradient_of_p(backend, call, seed):
    check(call, seed)


@given(calls(spellings=("furnace",), ranks=(1, 2, 3, 4), size=(1, 7), kernel=(1, 3)), seeds)
def test_furnace_spellings(backend, call, seed):
    check(call, seed)


@given(calls(spellings=("onnx",)), seeds)
def test_onnx_spellings(backend, call, seed):
    check(call, seed)


@given(bad_calls(), seeds)
def test_a_broken_rule_is_refused_by_name(backend, call, seed):
    check(call, seed)
