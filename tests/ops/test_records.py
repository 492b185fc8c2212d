"""Every op survives the trip through a compiled graph's plain data."""

import pytest
import torch

import poolgpu
from poolgpu._dispatch import codec
from poolgpu._engines.webgpu import engine
from poolgpu._engines.webgpu.runner import RUNNER
from poolgpu._ops.records import flatten, unflatten
from tests.dispatch.families import each_family, sample, value_and_gradient
from tests.dispatch.spy import Spy


@pytest.fixture
def spy(monkeypatch):
    monkeypatch.setattr(engine, "RUNNER", Spy())
    with poolgpu.backend("webgpu"):
        yield engine.RUNNER


@each_family
def test_each_op_of_a_training_step_comes_back_equal(pool, spy):
    value_and_gradient(pool, sample())
    assert len(spy.calls) >= 2
    for op, _ in spy.calls:
        assert unflatten(flatten(op)) == op
        assert codec.decode(*codec.encode(op)) == op


@each_family
def test_an_op_foretells_its_results(pool, spy):
    value_and_gradient(pool, sample().contiguous(memory_format=torch.channels_last))
    for op, operands in spy.calls:
        results = RUNNER.run(op, *operands)
        results = results if isinstance(results, tuple) else (results,)
        forms = [
            [(y.shape, y.stride(), y.dtype) for y in ys]
            for ys in (results, op.new_results(operands[0]))
        ]
        assert forms[0] == forms[1]
