"""Values, indices and gradients of torch's own functions, against torch in float64."""

import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st

from tests.oracle import FLOATS, Call, Indices, check, operands
from tests.strategies import check_several, fewer, seeds, torch_calls

# torch's Lp overflows in float64 on the magnitudes that a float64 input is given.
NARROW = ("float32", "float16", "bfloat16")


@given(torch_calls("avg"), seeds)
def test_average(backend, call, seed):
    check(call, seed, against="torch")


@given(torch_calls("max"), st.sampled_from(("ties", "specials", "negative", None)), seeds)
def test_max_with_ties_nan_and_infinities(backend, call, values, seed):
    check(call, seed, values=values, against="torch")


@fewer
@given(st.data())
def test_lp(backend, data):
    check_several(backend, data, torch_calls("lp", dtypes=NARROW), against="torch")


@fewer
@given(st.data())
def test_large_windows(backend, data):
    large = torch_calls("avg", "max", ranks=(1, 2), size=(8, 40), kernel=(6, 21), work=400_000)
    check_several(backend, data, large, against="torch")


@given(torch_calls("avg", "max", ranks=(2,), dtypes=FLOATS[1:]), seeds)
def test_other_floats(backend, call, seed):
    check(call, seed, against="torch")


@given(torch_calls("adaptive_avg", "adaptive_max"), seeds)
def test_adaptive(backend, call, seed):
    check(call, seed, against="torch")


@given(torch_calls("fractional", dtypes=("float32", "float64", "float16")), seeds)
def test_fractional(backend, call, seed):
    # In float32 torch places the windows in float32 too, which the next property holds.
    check(call, seed, against="numpy" if call.dtype == "float32" else "torch")


@given(torch_calls("fractional", layouts=("contiguous",)), seeds)
def test_fractional_draws_its_samples_as_torch_does(backend, call, seed):
    x, arguments = operands(call, seed, values="normal")
    del arguments["_random_samples"]
    results = []
    for function in (call.target(), getattr(F, call.function)):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            results.append((function(x, **arguments), torch.rand(1)))
    torch.testing.assert_close(*results, rtol=0, atol=0)


# torch's backward takes these indices for channels_last, unless they have the usual strides.
_THIN = {"indices": Indices(repeats=False), "kernel_size": (2, 1, 1), "stride": (1, 2, 1)}


@example(call=Call("max_unpool3d", (2, 1, 3, 1), _THIN, layout="permuted"), seed=0)
@given(torch_calls("unpool", dtypes=FLOATS), seeds)
def test_unpool(backend, call, seed):
    check(call, seed, against="torch")
