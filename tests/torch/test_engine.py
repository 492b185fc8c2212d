"""The paths of the torch backend that small calls on a CPU do not take."""

import random

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import poolgpu
from poolgpu import functional as P
from poolgpu._core.order import MAX, MEDIAN, OrderStatistic
from poolgpu._core.window import Axis, Window
from poolgpu._ops import backend as choice
from poolgpu._torch import engine, native, norms, tensors, winners
from tests.ops.families import each_family, sample, value_and_gradient
from tests.ops.spy import Spy
from tests.oracle import Knobs, check, random_call


@pytest.fixture(autouse=True)
def _on_torch():
    with poolgpu.backend("torch"):
        yield


def check_random_calls(count, **knobs):
    rng = random.Random(0)
    for seed in range(count):
        check(random_call(rng, Knobs(**knobs)), seed)


def test_windows_read_a_few_cells_at_a_time(monkeypatch):
    monkeypatch.setattr(tensors, "BLOCK_CELLS", 64)
    monkeypatch.setattr(native, "_MOST_CELLS", 0)
    check_random_calls(
        150, spellings=("torch",), ranks=(1, 2), kernel=(1, 20), size=(1, 30), work=20_000
    )


def test_a_device_without_float64(monkeypatch):
    for module in (norms, winners):
        monkeypatch.setattr(module, "has_float64", lambda device: False)
    check_random_calls(150, families=("lp", "global_lp", "max"), dtypes=("float32", "float16"))


@pytest.mark.parametrize("pool", [P.max_pool2d, P.avg_pool2d, P.median_pool2d])
def test_cost_follows_the_clipped_window(pool):
    """Two windows an axis, which between them use most of a kernel of a billion cells."""
    x = sample((1, 1, 7, 7))
    options = {"count_include_pad": False} if pool is P.avg_pool2d else {}

    def huge(x):
        return pool(x, 32_768, 32_000, ((32_764, 32_000), (32_764, 32_000)), **options)

    def clipped(x):
        parts = [x[..., :rows, :columns] for rows in (4, 7) for columns in (4, 7)]
        return torch.cat([pool(part, part.shape[2:]) for part in parts], -1).view(1, 1, 2, 2)

    assert_close(value_and_gradient(huge, x), value_and_gradient(clipped, x))


class Results(TorchDispatchMode):
    """Keeps every tensor that an op returns."""

    def __init__(self):
        super().__init__()
        self.tensors = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        self.tensors += filter(torch.is_tensor, torch.utils._pytree.tree_leaves(result))
        return result


@pytest.mark.parametrize("reducer", [MAX, MEDIAN], ids=["max", "median"])
def test_no_copy_of_every_window_is_held(reducer, monkeypatch):
    monkeypatch.setattr(tensors, "BLOCK_CELLS", 4096)
    x, axis = sample((1, 1, 32, 32)), Axis(32, 32, 21, 1, 1, 10, 10)
    with Results() as results:
        engine.run(OrderStatistic(Window((axis, axis)), reducer, None, True), x, None, None)
    assert max(x.untyped_storage().nbytes() for x in results.tensors) <= 8 * 4096


def test_a_long_sum_keeps_its_precision():
    x = torch.full((1, 3, 200_000), 0.1)
    for layout in x, x.mT.contiguous().mT:
        assert_close(P.global_avg_pool(layout), x[..., :1], rtol=1e-6, atol=0)


@each_family
def test_override_does_not_reach_it(pool):
    expected = value_and_gradient(pool, sample())
    with poolgpu.override():
        assert_close(value_and_gradient(pool, sample()), expected)


@each_family
def test_it_stays_on_the_inputs_device(pool, monkeypatch):
    """Replays the calls on meta tensors, which stand for an accelerator's and cannot be read."""
    spy = Spy()
    monkeypatch.setattr(choice, "SHADERS", spy)
    with poolgpu.backend("webgpu"):
        value_and_gradient(pool, sample())
    monkeypatch.setattr(engine, "bounds", lambda indices: (0, 0))
    with Results() as results:
        for op, operands in spy.calls:
            engine.run(op, *[x if x is None else x.to("meta") for x in operands])
    assert {x.device.type for x in results.tensors if x.dim()} == {"meta"}


def test_the_sum_that_accelerators_use_for_max_backward(monkeypatch):
    def pool(x):
        return P.max_pool2d(x, 3, 1, 1)

    expected = value_and_gradient(pool, sample())
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    monkeypatch.setattr(torch.Tensor, "scatter_add_", None, raising=False)
    assert_close(value_and_gradient(pool, sample()), expected)
