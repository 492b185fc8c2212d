"""Variance, logsumexp, soft pooling and norms: each traversal, extreme cells, and their costs."""

import contextlib
import math
from unittest import mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import poolgpu
from poolgpu import functional as P
from poolgpu._engines.registry import TENSOR_OPS, TRITON
from poolgpu._engines.triton.launch import recording
from tests.engines.triton.interpreter import on_triton
from tests.engines.triton.test_traversals import kernels_of, over_a_disk, window
from tests.oracle import Call, Exponent, Mask, check_given
from tests.watch import FULL


@pytest.fixture(autouse=True)
def _as_rough_as_a_gpu(device):
    """In float32, its quick functions flush denormals and are off by a unit in the last place."""
    from triton.runtime.interpreter import interpreter_builder as builder

    def rough(exact):
        def function(*operands):
            result = exact(*operands)
            if result.data.dtype == np.float32:
                size = abs(result.data)
                is_off = (result.data.view(np.int32) & 1 == 1) & (size < 1e38)
                result.data = np.where(is_off, np.nextafter(result.data, 0), result.data)
                result.data[(size < 2.0**-126) & (exact != divide)] = 0
            return result

        return function

    divide = builder.create_fdiv
    with contextlib.ExitStack() as patches:
        for name in "exp2", "log2", "sqrt", "rsqrt", "fdiv":
            exact = getattr(builder, f"create_{name}")
            patches.enter_context(mock.patch.object(builder, f"create_{name}", rough(exact)))
        yield


STATISTICS = [
    ("std_pool", {}, "offset"),
    ("soft_pool", {}, "logits"),
    ("lp_pool", {"norm_type": 2}, "wide"),
    ("lp_pool", {"norm_type": 2.5}, "wide"),
]
MORE_STATISTICS = [
    ("var_pool", {"correction": 0.5}, "plateaus"),
    ("std_pool", {}, "largest"),
    ("std_pool", {}, "specials"),
    ("logsumexp_pool", {}, "negative"),
    ("soft_pool", {}, "specials"),
    ("lp_pool", {"norm_type": 3, "absolute": False}, "ties"),
    ("lp_pool", {"norm_type": -1.5}, "specials"),
]
TRAVERSALS = {
    "scanned": ((1, 2, 14, 15), window((11, 9), padding_mode="reflect", mask=Mask((14, 15)))),
    "looped": ((1, 2, 40, 41), window((20, 20), 20, 0)),
}
MORE_TRAVERSALS = {
    "spans": ((1, 1, 9, 10), over_a_disk(9)),
    "unrolled": ((1, 2, 9, 10), window((7, 7), padding_mode="constant", padding_value=3)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"] if FULL else ["float32"])
@pytest.mark.parametrize("kernel", [*TRAVERSALS, *MORE_TRAVERSALS] if FULL else TRAVERSALS)
@pytest.mark.parametrize(("name", "options", "values"), STATISTICS + MORE_STATISTICS * FULL)
def test_each_reducer_on_each_traversal(name, options, values, kernel, dtype):
    shape, arguments = (TRAVERSALS | MORE_TRAVERSALS)[kernel]
    assert kernel in kernels_of(Call(name, shape, arguments | options, dtype), values=values)


@pytest.mark.parametrize(
    ("name", "arguments", "values"),
    [
        ("std_pool", {"kernel_size": (180, 190)}, "offset"),
        ("gem_pool", {"p": Exponent((1,)), "mask": Mask((180, 190))}, "positive"),
    ][: 1 + FULL],
)
def test_a_large_plane_goes_in_parts(name, arguments, values):
    names = kernels_of(Call(name, (1, 1, 180, 190), arguments), values=values)
    assert names[:2] == ["looped"] * 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64][: 1 + FULL], ids=str)
@pytest.mark.parametrize("p", [1, 2, 3, 0.7, 40])
def test_a_norm_of_cells_of_every_size(p, dtype):
    """Neighbouring windows lie a binade apart, from the least normal floats to the largest."""
    info = torch.finfo(dtype)
    ends = [math.frexp(each)[1] for each in (info.tiny, info.max)]
    scales = np.arange(ends[0], ends[1] - 2).repeat(3)
    x = torch.from_numpy(np.ldexp(np.random.default_rng(0).uniform(-1, 1, len(scales)), scales))
    with on_triton():
        arguments = {"norm_type": p, "kernel_size": 3, "stride": 2}
        check_given("lp_pool", P.lp_pool, x.to(dtype), arguments)


@pytest.mark.parametrize("name", ["var", "std"])
def test_a_tangent_that_is_itself_far_from_0_keeps_its_digits(name):
    x = 1e5 + torch.randn(48, generator=torch.Generator().manual_seed(0))
    with on_triton():
        got = torch.func.jvp(lambda x: getattr(P, f"{name}_pool")(x, 6), (x,), (x,))[1]
    true = torch.func.jvp(lambda x: getattr(x.view(8, 6), name)(1), *[(x.double(),)] * 2)[1]
    assert_close(got.double(), true, rtol=1e-5, atol=0)


class _TorchKernels(TorchDispatchMode):
    """Lists torch's ops that read or write cells, each with its result's size."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if not (func.is_view or "empty" in func.__name__ or func.namespace == "poolgpu"):
            self.seen.append(result.numel())
        return result


def step(pool, dtype=torch.float32, others=()):
    """The launches of a forward and its backward, how many the forward has, and torch's kernels."""
    x = torch.empty(2, 8, 64, 64, dtype=dtype, requires_grad=True)
    with poolgpu.backend("triton"), recording() as launches, _TorchKernels() as mode:
        y = pool(x)
        forward = len(launches)
        torch.autograd.grad(y, [x, *others], y.detach())
    return launches, forward, mode.seen


COUNTS = {
    "variance 31": (lambda x: P.var_pool(x, (31, 31), 1, 15), 2, 6),
    "logsumexp 31": (lambda x: P.logsumexp_pool(x, (31, 31), 1, 15), 2, 6),
    "deviation 3": (lambda x: P.std_pool(x, (3, 3), 1, 1), 1, 3),
    "soft 2": (lambda x: P.soft_pool(x, (2, 2)), 1, 3),
    "l2 3/2": (lambda x: P.lp_pool2d(x, 2, 3, 2), 1, 2),
    "l2.5 3/2": (lambda x: P.lp_pool2d(x, 2.5, 3, 2, ceil_mode=True), 1, 2),
    "global l2": (P.global_lp_pool, 1, 2),
    "gem": (lambda x: P.gem_pool(x, 3.3), 1, 2),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", COUNTS)
def test_the_kernels_of_a_step(name, dtype):
    pool, *counts = COUNTS[name]
    launches, forward, of_torch = step(pool, dtype)
    assert [forward, len(launches)] == counts and not of_torch
    for each in launches[: forward - 1]:  # It reads the input, and writes a state.
        assert sum(x.itemsize for x in each.tensors[1:]) <= 16


def test_a_learnt_power_takes_one_more_pass_over_the_input():
    p = torch.full((8,), 3.0, requires_grad=True)
    launches, _, of_torch = step(lambda x: P.gem_pool(x, p), others=[p])
    assert len(launches) == 3 and max(of_torch) == 2 * 8


@pytest.mark.parametrize(
    "pool",
    [
        lambda x, number: P.gem_pool(x, number, number / 1000),
        lambda x, number: P.lp_pool2d(x, number, 3, 2),
        lambda x, number: P.var_pool(x, (3, 3), correction=number),
    ],
)
def test_a_schedule_of_numbers_compiles_nothing(pool):
    kernels = {
        tuple(each.source for each in step(lambda x, n=number: pool(x, n))[0])
        for number in (0.5, 2.9, 4, 17.0)
    }
    assert len(kernels) == 1


def gradients(pool, *inputs, order=1):
    inputs = [each.clone().requires_grad_() for each in inputs]
    y = pool(*inputs)
    found = [
        y.detach().clone(),
        *torch.autograd.grad(y.mul_(2).sum(), inputs, create_graph=order > 1),
    ]
    if order > 1:
        found += torch.autograd.grad(found[1].square().sum(), inputs)
    return found


@pytest.mark.parametrize(("dtype", "order"), [(torch.float64, 2), (torch.bfloat16, 1)], ids=str)
def test_a_kept_norm_on_either_engine_though_its_result_is_overwritten(dtype, order):
    """Tensor ops take over the adapted op where a kernel fails to compile."""
    x = torch.rand(2, 3, 5, generator=torch.Generator().manual_seed(0)).to(dtype)
    inputs = x, torch.tensor([0.5, 2, 3.5]).to(dtype)
    with poolgpu.backend("torch"):
        expected = gradients(P.gem_pool, *inputs, order=order)
    with on_triton():
        assert_close(gradients(P.gem_pool, *inputs, order=order), expected)
        with mock.patch.object(TRITON, "run", TENSOR_OPS.run):
            assert_close(gradients(P.gem_pool, *inputs, order=order), expected)


def test_a_power_that_the_host_cannot_read_gives_nan_past_its_limits():
    x, p = torch.rand(1, 3, 5) + 1, torch.tensor([1e-5, 3, 1e5])
    with on_triton(), mock.patch("poolgpu._ops.norms.checked_exponent"):
        found = gradients(P.gem_pool, x, p)
    is_nan = [each.isnan().view(3, -1).all(1).tolist() for each in found]
    assert is_nan == [[False] * 3, [False, False, True], [True, False, True]]
