"""Random calls with every option, recorded by each tool and run at several sizes, odd and even."""

import random

import pytest
import torch
from hypothesis import given, settings

from tests import recorders
from tests.export.shipping import SYMBOLIC, check_shipped
from tests.oracle import FAMILIES, FLOATS, INTEGERS, SPELLINGS, Knobs, random_call
from tests.strategies import seeds
from tests.watch import FULL

# The long profile has 500 examples, and the default one 20.
_SCALE = settings().max_examples // 20 * (4 if FULL else 1)

# ONNX Runtime is fed through numpy, which has no bfloat16.
_LACKS = {
    recorders.to_onnx: ("bfloat16",),
    recorders.to_onnx_after_export: ("bfloat16", "float64"),  # It has no float64 AveragePool.
    recorders.to_onnx_by_tracing: ("bfloat16", "uint16", "uint32", "uint64"),
}


def check_random_call(record, families, seed):
    """A recording takes too long for hypothesis to shrink a call, so it draws only the seed."""
    rng = random.Random(f"{seed} {families} {record.__name__}")
    dtypes = [dtype for dtype in FLOATS + INTEGERS if dtype not in _LACKS.get(record, ())]
    is_script = record in (recorders.scripted, recorders.scripted_after_fx)
    knobs = Knobs(
        families=families,
        spellings=tuple(name for name in SPELLINGS if not (is_script and name == "onnx")),
        ranks=(1, 2, 3, 4),
        dtypes=rng.choice((("float32",), tuple(dtypes))),
        layouts=("contiguous",),
        option_percent=40,
        work=20_000,
    )
    with torch.no_grad():
        check_shipped(record, random_call(rng, knobs), seed)


each_family = pytest.mark.parametrize("family", FAMILIES)


@each_family
@recorders.each_recorder(recorders.to_onnx_by_tracing)
@settings(max_examples=1 if _SCALE == 1 else 2 * _SCALE)
@given(seed=seeds)
def test_a_trace_for_onnx_is_right_at_every_size(record, family, seed):
    check_random_call(record, (family,), seed)


@pytest.mark.parametrize("family", FAMILIES if _SCALE > 1 else FAMILIES[::3])
@recorders.each_recorder(recorders.traced)
@settings(max_examples=1 if _SCALE == 1 else 2 * _SCALE)
@given(seed=seeds)
def test_a_trace_is_right_at_every_size(record, family, seed):
    check_random_call(record, (family,), seed)


@each_family
@recorders.each_recorder(recorders.scripted, *[recorders.scripted_after_fx] * (_SCALE > 1))
@settings(max_examples=_SCALE)
@given(seed=seeds)
def test_a_script_is_right_at_every_size(record, family, seed):
    check_random_call(record, (family,), seed)


@recorders.each_recorder(*SYMBOLIC if _SCALE > 1 else SYMBOLIC[:1])
@settings(max_examples=2 if _SCALE == 1 else 8 * _SCALE)
@given(seed=seeds)
def test_a_symbolic_export_is_right_at_every_size(record, seed):
    """Each takes a second or two, so by default there are few."""
    check_random_call(record, FAMILIES, seed)
