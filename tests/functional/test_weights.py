"""What random calls with a `weight` do not reach: the ends of a dtype, and torch's machinery."""

import itertools
import math
import operator
from fractions import Fraction

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu import nn
from tests.dispatch.families import MASK, sample
from tests.oracle import Call, Mask, Weight, check
from tests.watch import FULL

X, WEIGHT = sample(), sample(seed=1).relu()
DECADES = {torch.float32: (-37, -22, 0, 25, 38), torch.float64: (-307, -180, 0, 200, 307.7)}


def average(x, weight):
    return P.avg_pool2d(x, 3, 2, 1, weight=weight)


def step(pool, *operands):
    leaves = [each.detach().requires_grad_() for each in operands]
    y = pool(*leaves)
    return y, *torch.autograd.grad(y.sum(), leaves)


def test_each_engine(any_backend):
    arguments = {"kernel_size": 3, "stride": 1, "padding": 1, "weight": Weight((2, 1, 6))}
    options = {"mask": Mask((6,)), "min_count": 2, "padding_mode": "constant", "padding_value": 3}
    for seed in range(4):
        check(Call("avg_pool1d", (2, 3, 6), arguments | options), seed)


def test_weights_that_cancel_empty_an_average_but_not_a_sum(any_backend):
    x, weight = torch.tensor([1.0, 2, 3, 5]), torch.tensor([0.1, -0.1, 3, -1])
    assert P.avg_pool(x, 2, weight=weight, fill_value=7).tolist() == [7, 2]
    assert_close(P.sum_pool(x, 2, weight=weight, fill_value=7), torch.tensor([-0.1, 4]))
    assert_close(P.avg_pool(x, 2, weight=weight, divisor_override=2), torch.tensor([-0.05, 2]))
    _, *gradients = step(lambda x, weight: P.avg_pool(x, 2, weight=weight), x, weight)
    assert [each.tolist() for each in gradients] == [[0, 0, 1.5, -0.5], [0, 0, 0.5, 1.5]]


@pytest.mark.usefixtures("on_tensor_ops")
@pytest.mark.parametrize("is_mapped", [False, True], ids=["eager", "vmap"])
@pytest.mark.parametrize("dtype", DECADES, ids=str)
def test_each_window_may_have_any_magnitude(dtype, is_mapped):
    """`vmap` hides the values from the host, so it takes the paths of an accelerator."""
    decades = torch.tensor([*itertools.product(DECADES[dtype], repeat=2)], dtype=torch.float64)
    x = (10 ** decades[:, :1] * torch.tensor([1.5, 1.25, 1, 1.75])).to(dtype)
    weight = (10 ** decades[:, 1:] * torch.tensor([1.75, 0, 1.5, 1.25])).to(dtype)

    def pool(x, weight):
        return P.avg_pool1d(x, 4, weight=weight)

    found = step(torch.vmap(pool) if is_mapped else pool, x.view(1, 1, -1), weight.view(1, 1, -1))
    info = torch.finfo(dtype)
    for at, rows in enumerate(zip(x.tolist(), weight.tolist(), strict=True)):
        cells, weights = ([*map(Fraction, row)] for row in rows)
        total = sum(weights)
        mean = sum(a * b for a, b in zip(cells, weights, strict=True)) / total
        true = [mean], [each / total for each in weights], [(each - mean) / total for each in cells]
        for got, wanted in zip(found, true, strict=True):
            if (size := max(map(abs, wanted))) < info.max / 16:
                wanted = torch.tensor([*map(float, wanted)], dtype=dtype)
                error = 32 * info.eps * float(size) + info.tiny
                assert_close(got.view(len(x), -1)[at], wanted, rtol=0, atol=error)


def test_the_largest_number_does_not_round_up_to_infinity(any_backend):
    x = torch.full((40,), torch.finfo(torch.float32).max)
    assert_close(P.avg_pool(x, 3, 1, weight=sample((40,)).abs()), x[2:])


@pytest.mark.parametrize("stray", [1e38, 1e-38, math.inf, math.nan])
def test_a_stray_cell_or_weight_changes_no_bit_of_another_window(stray, any_backend):
    x, weight = X.clone(), WEIGHT.clone()
    x[0, 0, 0, 0] = weight[0, 0, 0, 0] = stray
    assert torch.equal(average(x, weight).flatten()[1:], average(X, WEIGHT).flatten()[1:])


@pytest.mark.parametrize("pool", [P.avg_pool, P.sum_pool])
def test_a_cell_of_weight_0_reaches_no_result_and_no_gradient(pool, any_backend):
    def pooled(x, weight):
        return pool(x, 3, 2, 1, weight=weight)

    holes = torch.tensor([math.nan, math.inf, -math.inf, math.nan])
    assert_close(
        step(pooled, X.where(WEIGHT != 0, holes), WEIGHT), step(pooled, X * (WEIGHT != 0), WEIGHT)
    )


@pytest.mark.usefixtures("on_tensor_ops")
def test_derivatives_of_every_kind_are_true_at_a_weight_of_0_too():
    weight = torch.tensor([[0.5, 0, -0.25, 2]], dtype=torch.float64).requires_grad_()
    operands = X[:1, :1, :3].double().requires_grad_(), weight
    assert gradcheck(average, operands, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(average, operands, check_fwd_over_rev=True, fast_mode=True)

    def loss(x, weight):
        return average(x, weight).square().sum()

    mapped = torch.func.hessian(loss, (0, 1))(*operands)
    assert_close(mapped, torch.autograd.functional.hessian(loss, operands))


@pytest.mark.usefixtures("on_tensor_ops")
def test_vmap_over_the_weights_alone():
    found = torch.vmap(average, (None, 0))(X, WEIGHT)
    assert_close(found, torch.stack([average(X, each) for each in WEIGHT]))


@pytest.mark.usefixtures("on_tensor_ops")
def test_one_compiled_graph_serves_every_size():
    def pool(x, weight):
        return P.avg_pool(x, 3, 2, 1, dim=2, weight=weight, min_count=2, fill_value=1)

    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True, dynamic=True)
    run = step if FULL else operator.call  # The families' test compiles a backward.
    assert_close(run(compiled, X, WEIGHT), run(pool, X, WEIGHT))
    x, weight = sample((3, 3, 8, 6)), sample((3, 3, 8, 6), seed=1).relu() * 1e38
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(run(compiled, x, weight), run(pool, x, weight))


def test_autocast_gives_the_dtype_of_the_plain_call():
    x = X.bfloat16()
    with torch.autocast("cpu"):
        for pool in P.avg_pool2d, P.avg_pool3d:
            assert pool(x, 2, weight=WEIGHT).dtype == pool(x, 2).dtype


def test_a_device_tensor_and_a_plan():
    for weight in WEIGHT, poolgpu.to_device(WEIGHT):
        assert_close(average(poolgpu.to_device(X), weight).to_torch(), average(X, WEIGHT))
    plan = poolgpu.explain(P.avg_pool2d, X, 3, 2, 1, weight=WEIGHT, mask=MASK, min_count=2)
    assert plan.output_shape == (2, 2, 3, 2) and plan.shaders


@pytest.mark.usefixtures("on_tensor_ops")
def test_a_module_takes_a_weight_with_the_call():
    for module, pool in [
        (nn.AvgPool2d(3, 2, 1), average),
        (poolgpu.convert(torch.nn.AvgPool2d(3, 2, 1)), average),
        (nn.SumPool(2), lambda x, weight: P.sum_pool(x, 2, weight=weight)),
        (nn.GlobalAvgPool(), lambda x, weight: P.global_avg_pool(x, weight=weight)),
        *[
            (each, lambda x, weight: P.adaptive_avg_pool2d(x, 2, weight=weight))
            for each in (nn.AdaptiveAvgPool2d(2), poolgpu.convert(torch.nn.AdaptiveAvgPool2d(2)))
        ],
    ]:
        assert torch.equal(module(X, weight=WEIGHT), pool(X, WEIGHT))
    with pytest.raises(TypeError, match="weight"):
        nn.AvgPool2d(2, weight=WEIGHT)


def test_gem_takes_a_mask_with_the_call_and_fills_an_empty_plane():
    x, mask = torch.tensor([[[1.0, 7, math.nan], [1, 2, 3]]]), torch.tensor([[1, 1, 0], [0, 0, 0]])
    pool = nn.GeM(2.0, fill_value=-1)
    y = pool(x, mask=mask)
    assert_close(y.flatten(), torch.tensor([5.0, -1]))
    assert torch.autograd.grad(y.sum(), pool.p)[0].isfinite().all()
    assert "fill_value=-1" in repr(pool) and "fill_value=0" in repr(nn.GlobalMaxPool(fill_value=0))
