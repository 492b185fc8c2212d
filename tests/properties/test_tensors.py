"""Dtypes, layouts and shapes, for every family, against the plain reference."""

import torch
from hypothesis import given

from tests.oracle import FLOATS, INTEGERS, check, operands
from tests.strategies import calls, seeds

GLOBAL = ("global_avg", "global_max", "global_lp", "global_min", "global_sum")


@given(calls(dtypes=("float16", "bfloat16"), ranks=(2,)), seeds)
def test_half_types_round_once(backend, call, seed):
    check(call, seed)


@given(calls(dtypes=("float64",), ranks=(2,)), seeds)
def test_float64_keeps_its_precision(backend, call, seed):
    check(call, seed)


@given(calls(dtypes=INTEGERS, ranks=(1, 2)), seeds)
def test_bool_and_integers_are_exact(backend, call, seed):
    check(call, seed)


@given(calls(families=("sum", "avg"), dtypes=("int64",), ranks=(2,)), seeds)
def test_int64_sums_truncate(backend, call, seed):
    check(call, seed)


@given(calls(families=("sum", "global_sum"), dtypes=INTEGERS, ranks=(1,)), seeds)
def test_sums_of_any_integers_are_int64(backend, call, seed):
    check(call, seed)


@given(calls(layouts=("channels_last",), ranks=(2, 3), channels=(2, 9), size=(1, 8)), seeds)
def test_channels_last_keeps_its_format(backend, call, seed):
    check(call, seed)


@given(calls(batch=(0, 0), dtypes=FLOATS), seeds)
def test_empty_batch(backend, call, seed):
    check(call, seed)


@given(calls(families=GLOBAL, ranks=(1, 2, 3, 4, 5, 6), size=(1, 4)), seeds)
def test_global_up_to_rank_8(backend, call, seed):
    check(call, seed)


@given(calls(families=GLOBAL, ranks=(1,), size=(200, 6000), dtypes=FLOATS), seeds)
def test_long_reductions_stay_accurate(backend, call, seed):
    check(call, seed)


@given(calls(ranks=(2,)), seeds)
def test_a_second_run_gives_the_same_bits(backend, call, seed):
    x, arguments = operands(call, seed, values="positive")
    x = x.detach().requires_grad_()
    runs = []
    for _ in range(2):
        result = call.target()(x, **arguments)
        output = result[0] if isinstance(result, tuple) else result
        incoming = torch.randn(output.shape, generator=torch.Generator().manual_seed(seed))
        runs.append((result, torch.autograd.grad(output, x, incoming)))
    torch.testing.assert_close(*runs, rtol=0, atol=0, equal_nan=True)
