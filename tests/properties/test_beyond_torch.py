"""The options, reducers and spellings that torch lacks, against the plain reference."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import poolgpu.testing
from tests.oracle import check
from tests.oracle.generate import ASSOCIATIVE, FAMILIES, REGIONS, SLIDING, STATISTICS
from tests.strategies import bad_calls, calls, check_several, fewer, seeds


@pytest.mark.parametrize("family", SLIDING)
@given(st.data(), seeds)
def test_several_options_at_once(backend, family, data, seed):
    crowded = calls(families=(family,), spellings=("torch", "furnace"), option_percent=60)
    check(data.draw(crowded), seed)


@pytest.mark.parametrize("family", STATISTICS)
@given(st.data(), seeds)
def test_each_statistic(backend, family, data, seed):
    check(data.draw(calls(families=(family,), ranks=(1, 2))), seed)


@given(calls(spellings=("any_rank",), options=("dim", "whole", "mask"), option_percent=90), seeds)
def test_any_axes_in_any_order(backend, call, seed):
    check(call, seed)


@fewer
@given(st.data())
def test_variance_loses_no_digits_to_an_offset_or_a_scale(backend, data):
    large = {"size": (2, 40), "kernel": (2, 31), "option_percent": 10}
    variances = calls(families=("var", "std"), ranks=(1, 2), **large)
    check_several(backend, data, variances, ("offset", "plateaus", "huge", "tiny"))


@fewer
@given(st.data())
def test_large_windows_with_options(backend, data):
    large = calls(families=ASSOCIATIVE, ranks=(1, 2), size=(8, 30), kernel=(6, 15))
    check_several(backend, data, large)


@fewer
@given(st.data())
def test_norms_neither_overflow_nor_underflow(backend, data):
    norms = calls(families=("lp", "global_lp", "gem"), ranks=(2,), dtypes=("float32", "float16"))
    check_several(backend, data, norms, ("huge", "tiny", "wide"))


@fewer
@given(st.data())
def test_gem_and_the_gradient_of_p(backend, data):
    check_several(backend, data, calls(families=("gem",)))


@given(calls(spellings=("furnace",), ranks=(1, 2, 3, 4), size=(1, 7), kernel=(1, 3)), seeds)
def test_furnace_spellings(backend, call, seed):
    check(call, seed)


@given(calls(spellings=("onnx",)), seeds)
def test_onnx_spellings(backend, call, seed):
    check(call, seed)


@pytest.mark.parametrize("family", REGIONS)
@given(st.data(), seeds)
def test_boxes_and_segments(backend, family, data, seed):
    check(data.draw(calls(families=(family,), dtypes=("float32", "float16", "int64"))), seed)


@given(poolgpu.testing.calls())
def test_poolgpu_passes_its_public_check(backend, call):
    poolgpu.testing.check(getattr(poolgpu.functional, call.name), call)


@given(bad_calls(families=FAMILIES + REGIONS), seeds)
def test_a_broken_rule_is_refused_by_name(backend, call, seed):
    check(call, seed)
