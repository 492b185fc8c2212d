"""The options, reducers and spellings that torch lacks, against the plain reference."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.oracle import check
from tests.oracle.generate import ASSOCIATIVE, SLIDING
from tests.strategies import bad_calls, calls, seeds


@pytest.mark.parametrize("family", SLIDING)
@given(st.data(), seeds)
def test_several_options_at_once(backend, family, data, seed):
    crowded = calls(families=(family,), spellings=("torch", "furnace"), option_percent=60)
    check(data.draw(crowded), seed)


@given(calls(families=ASSOCIATIVE, ranks=(1, 2), size=(8, 30), kernel=(6, 15)), seeds)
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
