"""Autocast, grad modes, checkpointing, fx, subclasses, and tensors without data."""

import contextlib
import math

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import poolgpu
from poolgpu import functional as P
from tests.dispatch.families import (
    FAMILIES,
    each_family,
    each_torch_family,
    sample,
    value_and_gradient,
)
from tests.engines.tensor.support import AS_IF_LARGE, NO_KERNELS, changed

AUTOCAST_CALLS = [
    (f"{name}{rank}d{suffix}", rank, arguments)
    for name, arguments in [
        ("avg_pool", (2,)),
        ("max_pool", (2,)),
        ("lp_pool", (2, 2)),
        ("lp_pool", (math.inf, 2)),
        ("adaptive_avg_pool", (2,)),
        ("adaptive_max_pool", (2,)),
        ("fractional_max_pool", (2, 2)),
        ("max_unpool", (2,)),
    ]
    for rank in (1, 2, 3)
    for suffix in ("", "_with_indices")
    if hasattr(F, f"{name}{rank}d{suffix}")
]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize(("name", "rank", "arguments"), AUTOCAST_CALLS)
def test_autocast_gives_torchs_dtypes(name, rank, arguments, dtype):
    x = sample((1, 2, *[4] * rank), dtype)
    if "unpool" in name:
        arguments = (torch.arange(x.numel()).view(x.shape), *arguments)

    def result_dtype(module):
        y = getattr(module, name)(x, *arguments)
        return (y[0] if isinstance(y, tuple) else y).dtype

    with poolgpu.backend("torch"), torch.autocast("cpu"):
        assert result_dtype(P) == result_dtype(F)


def test_training_under_autocast(backend):
    def pool(module):
        return torch.autocast("cpu")(lambda x: module.avg_pool3d(x, 2))

    x = sample((1, 2, 4, 4, 4), torch.bfloat16)
    assert_close(value_and_gradient(pool(P), x), value_and_gradient(pool(F), x))


@contextlib.contextmanager
def deterministic():
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


@each_family
def test_deterministic_mode(pool, backend):
    with deterministic():
        got = value_and_gradient(pool, sample())
    assert_close(got, value_and_gradient(pool, sample()), rtol=0, atol=0)


@each_family
def test_inference_mode_and_training_after_it(pool, backend):
    x = sample().requires_grad_()
    with torch.inference_mode():
        inferred = pool(x).mul_(2)
        assert_close(pool(x.clone()) * 2, inferred)
    assert inferred.is_inference()
    assert_close(value_and_gradient(pool, x)[0] * 2, inferred)


@pytest.mark.parametrize("reentrant", [False, True])
@each_family
def test_checkpointing(pool, reentrant, backend):
    x = sample().requires_grad_()
    y = checkpoint(pool, x, use_reentrant=reentrant)
    y.backward(sample(y.shape, seed=1))
    assert_close((y, x.grad), value_and_gradient(pool, x))


@pytest.mark.parametrize("name", ["max", "avg", "lp", "min_reflect", "gem"])
def test_symbolic_trace_keeps_the_call_whole(name):
    pool = FAMILIES[name].ours
    traced = torch.fx.symbolic_trace(pool)
    assert [node.op for node in traced.graph.nodes] == ["placeholder", "call_function", "output"]
    assert_close(traced(sample()), pool(sample()))


@each_family
def test_make_fx_records_forward_and_backward(pool):
    def step(x):
        return torch.func.grad_and_value(lambda x: pool(x).square().sum())(x)

    assert_close(make_fx(step)(sample())(sample(seed=2)), step(sample(seed=2)))


class Tagged(torch.Tensor):
    pass


@each_family
def test_a_subclass_comes_back(pool, backend):
    y, gradient = value_and_gradient(pool, sample().as_subclass(Tagged))
    assert type(y) is Tagged
    assert_close((y, gradient), value_and_gradient(pool, sample()))


@each_family
def test_a_wrapper_subclass_sees_the_ops(pool):
    x = TwoTensor(sample(), sample(seed=2)).requires_grad_()
    y = pool(x)
    (gradient,) = torch.autograd.grad(y, x, TwoTensor(*[sample(y.shape, seed=1)] * 2))
    assert_close((y.a, gradient.a), value_and_gradient(pool, sample()))
    assert_close((y.b, gradient.b), value_and_gradient(pool, sample(seed=2)))


@each_torch_family
def test_a_lazily_negated_input(pool, torchs, backend):
    x = torch.complex(sample(), sample(seed=1)).conj().imag
    assert x.is_neg()
    assert_close(pool(x), torchs(-sample(seed=1)))


@each_family
def test_lazily_negated_operands_on_the_paths_of_large_tensors(pool, backend):
    def step(lazily):
        x = lazily(sample()).requires_grad_()
        y = pool(x)
        return y, torch.autograd.grad(y, x, lazily(sample(y.shape, seed=1)))[0]

    with changed(*NO_KERNELS, *AS_IF_LARGE):
        assert_close(step(torch._neg_view), step(torch.neg), rtol=0, atol=0, equal_nan=True)


def forms(pool, x):
    y = pool(x.requires_grad_())
    tensors = y, *torch.autograd.grad(y, x, torch.ones_like(y))
    return [(each.shape, each.stride(), each.dtype) for each in tensors]


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@each_family
def test_meta_and_fake_tensors_get_the_real_form(pool, memory_format):
    x = sample().contiguous(memory_format=memory_format)
    real = forms(pool, x.clone())
    assert forms(pool, x.to("meta")) == real
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert forms(pool, mode.from_tensor(x)) == real
