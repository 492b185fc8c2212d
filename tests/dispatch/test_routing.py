"""Which engine `auto` takes, and what it costs to find out."""

import random
from unittest import mock

import pytest
import torch

import poolgpu
from poolgpu import functional as P
from poolgpu._dispatch import routing
from poolgpu._engines.webgpu import engine
from poolgpu._engines.webgpu.costs import SPEEDS
from poolgpu._engines.webgpu.device import AdapterInfo, adapters, device
from poolgpu._publish import cache
from tests.dispatch.families import each_family, sample, value_and_gradient
from tests.engines.tensor.support import NO_CPP, changed
from tests.oracle import FLOATS, Knobs, check, random_call
from tests.processes import in_new_process
from tests.watch import watching


@pytest.fixture(autouse=True)
def _on_auto():
    forget()
    with poolgpu.backend("auto"):
        yield
    forget()


def forget():
    routing._fastest.cache_clear()
    routing._is_any_faster.cache_clear()
    cache._calls.clear()


def taken(kind, pool, shape, *args, dtype=torch.float32):
    adapter = AdapterInfo(0, "an adapter", "Vulkan", kind, "")
    with mock.patch.object(engine, "planned_adapter", return_value=adapter):
        return poolgpu.explain(pool, torch.empty(shape, dtype=dtype, device="meta"), *args).backend


@pytest.mark.parametrize("kind", ["software", "integrated", "discrete", "unknown"])
def test_on_every_adapter(kind):
    assert taken(kind, P.avg_pool2d, (1, 1, 8, 8), 2) == "torch"
    assert taken(kind, P.max_pool2d, (1, 4, 64, 64), 13, 1) == "torch"
    assert taken(kind, P.adaptive_avg_pool2d, (16, 64, 112, 112), 1) == "torch"
    assert taken(kind, P.median_pool2d, (1, 1, 512, 512), 5, 1) == "webgpu"
    assert taken(kind, P.sum_pool, (8, 16, 256, 256), 201, 1, 100, dtype=torch.int32) == "webgpu"
    assert taken(kind, P.avg_pool2d, (16, 1, 352, 352), 31, 1, dtype=torch.float64) == "torch"


def test_a_median_takes_the_faster_engine_of_a_software_adapter():
    wide = {"dtype": torch.float64}
    assert taken("software", P.median_pool2d, (1, 1, 512, 512), 3, 1, **wide) == "torch"
    assert taken("software", P.median_pool2d, (1, 1, 512, 512), 7, 1, **wide) == "webgpu"
    assert taken("software", P.median_pool2d, (8, 16, 112, 112), 8, 8) == "torch"


@pytest.mark.parametrize("pool", [P.avg_pool2d, P.max_pool2d])
def test_large_windows_go_to_a_gpu_but_not_to_a_software_adapter(pool):
    for kind, backend in ("discrete", "webgpu"), ("integrated", "webgpu"), ("software", "torch"):
        with changed(NO_CPP):
            assert taken(kind, pool, (16, 1, 352, 352), 31, 1, 15) == backend
        # C++ kernels take less time than the transfers would.
        assert taken(kind, pool, (16, 1, 352, 352), 31, 1, 15) == "torch"


@pytest.mark.parametrize("pool", [P.median_pool2d, P.avg_pool2d])
@pytest.mark.parametrize("side", [8, 300])
def test_a_call_takes_the_engine_that_explain_names(pool, side):
    x = sample((1, 1, side, side))
    plan = poolgpu.explain(pool, x, 5, 1)
    with watching() as runs:
        pool(x, 5, 1)
    assert bool(runs) == (plan.backend == "webgpu")
    assert plan.shaders and f"backend {plan.backend}: " in str(plan)


@pytest.mark.parametrize("name", ["webgpu", "torch"])
def test_explain_names_a_forced_backend(name):
    with poolgpu.backend(name):
        assert poolgpu.explain(P.max_pool2d, sample(), 2).backend == name
        assert poolgpu.explain(P.max_pool2d, poolgpu.to_device(sample()), 2).backend == "webgpu"


@in_new_process(POOLGPU_BACKEND="auto")
def test_drivers_load_and_a_device_opens_only_when_they_may_serve():
    import sys

    value_and_gradient(lambda x: P.max_pool2d(x, 3, 2, 1), sample((2, 4, 64, 64)))
    P.global_avg_pool(torch.ones(64, 64, 32, 32))
    assert "wgpu" not in sys.modules
    with changed(NO_CPP), mock.patch.object(engine, "speed_of", return_value=SPEEDS["software"]):
        P.avg_pool2d(torch.ones(16, 1, 352, 352), 31, 1, 15)
    assert adapters._handles.cache_info().currsize == 1 and device._device is None
    P.median_pool2d(torch.ones(1, 1, 512, 512), 3, 1)
    assert device._device is not None


def test_tiny_calls_keep_every_rule():
    rng, knobs = random.Random(0), Knobs(dtypes=FLOATS, option_percent=5, size=(1, 9), work=3000)
    for seed in range(1000):
        check(random_call(rng, knobs), seed, gradient=seed % 3 > 0)


@each_family
def test_a_tiny_calls_input_and_result_may_change_before_backward(pool):
    leaf = sample().requires_grad_()
    with poolgpu.backend("torch"):
        _, wanted = value_and_gradient(pool, leaf)
        saves_input = _refuses_a_changed_input(pool)
    x = leaf * 1
    y = pool(x).mul_(1)
    if not saves_input:
        x.zero_()
    (found,) = torch.autograd.grad(y, leaf, sample(y.shape, seed=1))
    torch.testing.assert_close(found, wanted)


def _refuses_a_changed_input(pool):
    saved, x = [], sample().requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        pool(x)
    return any(t.data_ptr() == x.data_ptr() for t in saved)


@each_family
def test_a_tiny_call_has_second_derivatives(pool):
    assert torch.autograd.gradgradcheck(
        pool, sample(dtype=torch.float64).requires_grad_(), fast_mode=True
    )
