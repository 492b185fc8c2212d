"""What `torch.compile` sees of small windows under `auto`."""

import functools
import math
import random

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu._dispatch import eager, shortcuts
from poolgpu._engines.tensor import fused
from tests.engines.tensor.support import changed
from tests.oracle import Knobs, check, random_call
from tests.watch import FULL


@pytest.fixture(autouse=True)
def _on_auto():
    torch.compiler.reset()
    with poolgpu.backend("auto"):
        yield


def test_the_ops_that_the_compiler_sees_are_right():
    taken, result = [], fused.result
    as_if_traced = (
        (shortcuts, "attempt", lambda *call: None),
        (shortcuts, "may_fuse", lambda x: True),
        (eager, "call", functools.partial(eager.call, is_compiled=True)),
        (fused, "result", lambda *call: taken.append(result(*call)) or taken[-1]),
    )
    knobs = Knobs(
        families=("max", "min", "avg", "sum", "adaptive_avg", "global_avg", "global_sum"),
        dtypes=("float32", "bfloat16", "float16"),
        options=("same", "causal", "pairs", "dim"),
        option_percent=15,
        kernel=(1, 3),
        dilation=(1, 1),
    )
    rng, count = random.Random(0), 5000 if FULL else 200
    with changed(*as_if_traced):
        for seed in range(count):
            check(random_call(rng, knobs), seed)
    assert sum(y is not None for y in taken) > count / 2


def ops_in_graphs(pool, *inputs, **options):
    """The ops of each graph, forward and backward, that training `pool` on `inputs` compiles."""
    graphs = []

    def note(graph, _):
        graphs.append({str(node.target) for node in graph.graph.nodes})
        return torch._functorch.aot_autograd.make_boxed_func(graph.forward)

    compiled = torch.compile(pool, backend=aot_autograd(fw_compiler=note), **options)
    for x in inputs:
        x.requires_grad_()
        found, wanted = compiled(x), pool(x)
        assert_close(found, wanted)
        assert_close(*[torch.autograd.grad(y, x, wanted) for y in (found, wanted)])
    return graphs


def test_a_large_window_stays_poolgpus_own_op():
    graphs = ops_in_graphs(lambda x: P.max_pool2d(x, 5, 1), torch.randn(2, 3, 9, 9))
    assert ["poolgpu.pool.default" in graph for graph in graphs] == [True, True]


def test_small_windows_are_torchs_ops_at_any_size():
    def pool(x):
        x = P.avg_pool2d(P.max_pool2d(x, 3, 2, 1), 3, 1, 1, count_include_pad=False)
        return P.adaptive_avg_pool2d(P.avg_pool2d(x, 2), 1)

    inputs = [torch.randn(2, 3, *sides) for sides in ((20, 26), (23, 31), (34, 27))]
    graphs = ops_in_graphs(pool, *inputs, dynamic=True)
    assert ["poolgpu.pool.default" in graph for graph in graphs] == [False, False]


def test_inductor_keeps_the_rules_for_nan_zeros_and_overflow():
    def pools(x):
        return P.max_pool1d(x[0], 3, 3), P.avg_pool1d(x[1], 3, 3)

    rows = [math.nan, 1, math.nan, -0.0, 0, -1, 0, -0.0, 0], [3e38] * 9
    x = torch.tensor(rows)[:, None].requires_grad_()
    largest, mean = torch.compile(pools)(x)
    assert largest[0, 0].isnan() and largest[0, 1:].signbit().tolist() == [True, False]
    assert_close(mean, torch.full((1, 3), 3e38))
    (gradient,) = torch.autograd.grad(largest, x, torch.ones(1, 3))
    assert gradient[0, 0].tolist() == [0, 0, 1, 1, 0, 0, 1, 0, 0]
