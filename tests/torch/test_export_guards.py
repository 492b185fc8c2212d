"""What eager refuses gives an error or NaN in a recorded model, and never plausible numbers."""

import math

import pytest
import torch
from torch.testing import assert_close

from poolgpu import ArgumentError
from poolgpu import functional as P
from tests.recorders import (
    IS_FULL,
    Model,
    each_recorder,
    exported,
    scripted,
    strictly_exported,
    to_onnx,
    to_onnx_after_export,
    to_onnx_by_tracing,
    traced,
)
from tests.torchscript import needs_torchscript

pytestmark = pytest.mark.usefixtures("on_tensor_ops")

T = torch.tensor
ROW = T([[[1.0, 3, 100]]])
MASKS = T([1.0, 1, 0]), [T([0, 0, -math.inf]), T([1, 0.5, 0]), T([1, math.nan, 0])]
FOOTPRINTS = T([1.0, 0]), [T([1, 0.5]), T([0.0, 0])]


def masked_mean(x, mask):
    return P.global_avg_pool(x, mask=mask)


def masked_indices(x, mask):
    return P.max_pool1d(x, 3, mask=mask, return_indices=True)[1]


def shaped_sum(x, footprint):
    return P.sum_pool(x, None, 1, footprint=footprint)


# Each is a function, its input, a valid second operand, and some that eager refuses.
CASES = {
    "mask": (masked_mean, ROW, *MASKS),
    "mask of integers' indices": (masked_indices, ROW.to(torch.uint8), *MASKS),
    "float64 mask": (masked_mean, ROW, MASKS[0].double(), [T([1, 1e-60, 0], dtype=torch.float64)]),
    "footprint": (shaped_sum, ROW, *FOOTPRINTS),
    "uint8 footprint": (shaped_sum, ROW, T([1, 0]).byte(), [T([255, 0]).byte()]),
    "bool footprint": (shaped_sum, ROW, T([True, False]), [T([False, False])]),
}
SYMBOLIC = (exported, strictly_exported, to_onnx, to_onnx_after_export)


def assert_fails(run, *operands):
    """The errors of TorchScript and of ONNX Runtime have no more special class in common."""
    with pytest.raises(Exception, match=r"(?i)out of (data )?(range|bounds)|must|too many|needs"):
        run(*operands)


def check_case(record, name):
    pool, x, good, refused = CASES[name]
    run = scripted(pool) if record is scripted else record(Model(pool), (x, good), [(), ()])
    assert_close(run(x, good), pool(x, good))
    for bad in refused:
        with pytest.raises(ArgumentError):
            pool(x, bad)
        assert_fails(run, x, bad)


@pytest.mark.parametrize("name", CASES)
@each_recorder(traced, to_onnx_by_tracing, *SYMBOLIC * IS_FULL)
def test_a_refused_operand_fails(record, name):
    check_case(record, name)


@pytest.mark.parametrize("name", ["mask", "footprint"])
@each_recorder(scripted, exported)
def test_a_refused_operand_fails_in_a_script_or_a_program(record, name):
    check_case(record, name)


@needs_torchscript
@pytest.mark.parametrize("name", CASES)
def test_a_trace_refuses_its_example_by_name(name):
    pool, x, _, refused = CASES[name]
    with pytest.raises(ArgumentError, match=r"^(mask|footprint)"):
        traced(Model(pool), (x, refused[0]))
