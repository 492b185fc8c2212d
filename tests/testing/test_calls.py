"""`calls` gives valid calls of what was asked for, which shrink and print as code."""

import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import Phase, find, given, settings
from hypothesis.vendor.pretty import pretty

import poolgpu
import poolgpu.testing
from poolgpu.testing import calls, check
from poolgpu.testing._call import Call
from tests.processes import python
from tests.watch import FULL


def test_three_names_are_public():
    public = {name for name in vars(poolgpu.testing) if not name.startswith("_")}
    assert public == set(poolgpu.testing.__all__) == {"calls", "check", "reference"}


def test_only_the_strategy_needs_hypothesis():
    python("import sys, poolgpu, poolgpu.testing; assert 'hypothesis' not in sys.modules")


def test_without_hypothesis_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "hypothesis", None)
    with pytest.raises(ImportError, match="pip install hypothesis"):
        calls()


@given(calls(["maxpool2di", "var_pool"], dtypes=[torch.int8, torch.bfloat16]))
def test_each_function_gets_the_dtypes_that_it_takes(call):
    assert (call.name, call.args[0].dtype) in {
        ("maxpool2di", torch.int8),
        ("maxpool2di", torch.bfloat16),
        ("var_pool", torch.bfloat16),
    }


@settings(max_examples=10 * settings().max_examples)
@given(calls(options=False))
def test_torch_takes_the_calls_without_options(call):
    getattr(F, call.name)(*call.args, **call.kwargs)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"functions": ["max_pool4d"]}, ValueError, "'max_pool4d' is not the name of a function"),
        ({"functions": []}, ValueError, "no call suits"),
        ({"functions": "var_pool", "dtypes": torch.int8}, ValueError, "takes none of the dtypes"),
        ({"functions": "min_pool2d", "options": False}, ValueError, "min_pool2d does not exist"),
        ({"dtypes": ["float32"]}, TypeError, "expected torch dtypes"),
    ],
)
def test_an_impossible_request_is_refused_at_once(arguments, error, message):
    with pytest.raises(error, match=message):
        calls(**arguments)


class _Recorder:
    """Poses as `poolgpu`, and gives back the calls that are made of it."""

    functional = property(lambda self: self)

    def __getattr__(self, name):
        return lambda *args, **kwargs: Call(name, args, kwargs)


def assert_same(made, value):
    if torch.is_tensor(value):
        torch.testing.assert_close(made, value, rtol=0, atol=0, equal_nan=True)
        assert made.is_contiguous() == value.is_contiguous()
        if value.is_floating_point():
            assert torch.equal(made.nan_to_num().signbit(), value.nan_to_num().signbit())
    elif isinstance(value, list):
        for pair in zip(made, value, strict=True):
            assert_same(*pair)
    else:
        assert repr(made) == repr(value)


@settings(max_examples=(5 if FULL else 2) * settings().max_examples)
@given(calls())
def test_a_call_prints_as_the_code_that_makes_it(call):
    assert pretty(call) == repr(call)
    made = eval(repr(call), {"torch": torch, "poolgpu": _Recorder()})
    assert (made.name, made.kwargs.keys()) == (call.name, call.kwargs.keys())
    assert_same([*made.args, *made.kwargs.values()], [*call.args, *call.kwargs.values()])


def test_a_fault_shrinks_to_a_few_cells():
    def never_counts_padding(x, **arguments):
        return F.avg_pool2d(x, **arguments | {"count_include_pad": False})

    def fails(call):
        try:
            check(never_counts_padding, call)
        except AssertionError:
            return True
        return False

    strategy = calls("avg_pool2d", dtypes=torch.float64, options=False)
    call = find(
        strategy, fails, settings=settings(max_examples=200, phases=[Phase.generate, Phase.shrink])
    )
    assert call.args[0].numel() <= 4 and call.args[0].is_contiguous()
    assert set(call.kwargs) <= {"kernel_size", "stride", "padding"}
