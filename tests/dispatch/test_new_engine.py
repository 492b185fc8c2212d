"""An engine needs a class and a place in a device's list. This one is the example of the docs."""

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu._engines.base import Engine, Estimate, Report
from poolgpu._engines.registry import ENGINES
from poolgpu._ops.order import MAX, OrderStatistic
from tests.dispatch.families import sample, value_and_gradient


class Toy(Engine):
    """Takes the max of rows, where the windows tile them."""

    name = "toy"

    def __init__(self):
        self.table, self.runs = {OrderStatistic: self.maximum}, 0

    def refusal(self, op, operands):
        if refusal := super().refusal(op, operands):
            return refusal
        if op.window.placement != "sliding" or not op.window.is_box or operands[1] is not None:
            return "the toy takes only plain windows, and no mask"
        axis, *others = op.window.axes
        tiles = axis.kernel == axis.stride == axis.span and not (others or axis.begin or axis.end)
        return None if op.reducer is MAX and tiles else "the toy takes only the max of tiles"

    def maximum(self, op, x, mask, starts):
        self.runs += 1
        values, taps = x.unflatten(-1, (op.window.outs[0], -1)).max(-1)
        return [values, taps.byte()] if op.keeps_winners else [values]

    def explain(self, ops, input, outputs, is_resident):
        return Report(lines=(f"the toy would run {len(ops)} op",))


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setitem(ENGINES, "cpu", (toy := Toy(), *ENGINES["cpu"]))
    with poolgpu.backend("auto"):
        yield toy


def pool(x):
    return P.max_pool1d(x, 4)


def expected(x):
    return value_and_gradient(lambda x: torch.max_pool1d(x, 4), x)


@pytest.mark.parametrize("length", [8, 8000])
def test_another_engine_runs_the_backward_of_its_op(length, toy):
    x = sample((2, 3, length))
    assert_close(value_and_gradient(pool, x), expected(x))
    assert_close(P.max_pool1d(x, 4, return_indices=True), torch.max_pool1d_with_indices(x, 4))
    assert_close(torch.vmap(pool)(x), pool(x))
    assert toy.runs == 4


def test_it_gets_nothing_that_it_refuses(toy):
    x = sample((2, 3, 8000))
    assert_close(P.max_pool1d(x, 4, 1), torch.max_pool1d(x, 4, 1))
    assert_close(P.avg_pool1d(x, 4), torch.avg_pool1d(x, 4))
    assert_close(P.max_pool1d(x, 4, mask=x < 0), torch.max_pool1d(x.where(x < 0, -torch.inf), 4))
    assert toy.runs == 0
    assert "the toy takes only the max of tiles" in str(poolgpu.explain(P.max_pool1d, x, 4, 1))


def test_it_gets_nothing_that_it_expects_to_be_slow_at(toy):
    toy.estimate = lambda *_: Estimate(1e12, "the toy would take ages")
    plan = poolgpu.explain(pool, x := sample((2, 3, 8000)))
    assert plan.backend == "torch" and "the toy would take ages" in str(plan)
    assert_close(pool(x), torch.max_pool1d(x, 4))
    assert toy.runs == 0


def test_explain_and_the_profiler_name_it(toy):
    plan = poolgpu.explain(pool, x := sample((2, 3, 8000)))
    assert plan.backend == "toy" and "the toy would run 1 op" in str(plan) and toy.runs == 0
    with torch.profiler.profile() as profile:
        pool(x)
    assert "poolgpu::max_pool1d[toy]" in {event.name for event in profile.events()}


def test_a_compiled_graph_runs_it(toy):
    torch.compiler.reset()
    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True, dynamic=True)
    for length in 8, 8000:
        assert_close(value_and_gradient(compiled, x := sample((2, 3, length))), expected(x))
    assert toy.runs == 2


def test_it_can_be_forced_and_then_nothing_stands_in_for_it(toy):
    with poolgpu.backend("toy"):
        assert_close(pool(x := sample((2, 3, 8))), torch.max_pool1d(x, 4))
        with pytest.raises(NotImplementedError, match="toy has no code for Sum"):
            P.avg_pool1d(x, 4)
    assert toy.runs == 1


def test_tensor_ops_take_over_when_it_fails(toy):
    def fail(*_):
        raise poolgpu.DeviceError("the toy is broken")

    toy.table = {OrderStatistic: fail}
    with pytest.warns(UserWarning, match="torch ops: the toy is broken"):
        assert_close(pool(x := sample((2, 3, 8))), torch.max_pool1d(x, 4))
