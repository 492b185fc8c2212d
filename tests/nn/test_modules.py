"""Modules store their arguments and hand them to the functions."""

import copy

import pytest
import torch
from torch.testing import assert_close

import poolgpu.functional as P
from poolgpu import ArgumentError, nn
from tests.oracle.generate import SLIDING

pytestmark = pytest.mark.usefixtures("on_tensor_ops")  # A module never sees the engine.

FAMILIES = {"LP" if family == "lp" else family.title(): family for family in SLIDING}


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_options_reach_the_function(family, rank):
    cls = getattr(nn, f"{family}Pool{rank}d")
    x = torch.randn(1, 2, *[5] * rank)
    sizes = (3, 2, 1) if family == "LP" else (2, 1)
    options = {"padding": "same", "dilation": 2, "padding_mode": "constant", "padding_value": 0.5}
    options |= {"mask": x > -1} | ({"absolute": True} if family == "LP" else {})
    expected = getattr(P, f"{FAMILIES[family]}_pool{rank}d")(x, *sizes, **options)
    assert_close(cls(*sizes, **options)(x), expected, equal_nan=True)
    with pytest.raises(ArgumentError, match="exact_fit"):
        cls(*sizes[:-1], exact_fit=True)(x)


def test_global_modules():
    x, mask = torch.randn(2, 5, 3), torch.rand(2, 5, 1) > 0.3
    given = {"dim": 1, "keepdim": False}
    assert_close(nn.GlobalAvgPool(**given)(x, mask), P.global_avg_pool(x, mask=mask, **given))
    assert_close(nn.GlobalMaxPool(mask=mask, **given)(x), P.global_max_pool(x, mask=mask, **given))
    assert_close(nn.GlobalLpPool(3)(x), x.norm(3, 2, keepdim=True))


def test_arguments_are_read_on_each_call():
    x, pool = torch.randn(1, 1, 6, 6), nn.AvgPool2d(2)
    pool(x)
    pool.kernel_size, pool.stride, pool.padding, pool.padding_mode = 3, 1, "same", "reflect"
    assert_close(pool(x), P.avg_pool2d(x, 3, 1, "same", padding_mode="reflect"))
    assert repr(pool) == "AvgPool2d(kernel_size=3, stride=1, padding=same, padding_mode='reflect')"


def test_a_mask_moves_with_the_module_and_is_no_weight():
    pool = nn.MaxPool1d(2, mask=torch.ones(4))
    assert pool.state_dict() == {}
    assert copy.deepcopy(pool).to("meta").mask.is_meta
    with pytest.raises(ArgumentError, match="mask of its own"):
        pool(torch.ones(1, 4), mask=torch.ones(4))


def test_gem_learns_its_power():
    x = torch.rand(2, 3, 4, 4)
    pool, p = (
        nn.GeM(torch.tensor([1.0, 2.0, 3.0])),
        torch.tensor([1.0, 2.0, 3.0], requires_grad=True),
    )
    pool(x).sum().backward()
    (x.clamp(min=1e-6) ** p.view(3, 1, 1)).mean((2, 3)).pow(1 / p).sum().backward()
    assert_close(pool.p.grad, p.grad, rtol=1e-4, atol=1e-5)
    assert nn.GeM().state_dict() == {"p": torch.tensor([3.0])}
    assert nn.GeM(learnable=False).state_dict() == {}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.GeM(0), "p=0"),
        (lambda: nn.GeM(torch.tensor([1.0, torch.inf])), "p=inf"),
        (lambda: nn.AvgPool2d(2, mask=[1]), "mask="),
        (lambda: nn.FractionalMaxPool2d(2, output_ratio=2.0), "output_ratio"),
    ],
)
def test_bad_constructor_arguments(make, message):
    with pytest.raises(ArgumentError, match=message):
        make()


def test_fx_traces_through_a_module():
    model = torch.nn.Sequential(nn.MaxPool2d(3, 1, "same", padding_mode="circular"), nn.GeM())
    traced = torch.fx.symbolic_trace(model)
    calls = [node.target for node in traced.graph.nodes if node.op == "call_function"]
    assert calls == [P.max_pool2d, P.gem_pool]
    x = torch.rand(1, 2, 4, 4)
    assert_close(copy.deepcopy(traced)(x), model(x))


def test_a_footprint_with_no_values_is_refused():
    with torch.device("meta"), pytest.raises(ArgumentError, match='device="cpu"'):
        nn.MaxPool(footprint=torch.ones(3, 3, dtype=torch.bool))


def test_a_global_extreme_shows_whether_it_returns_indices():
    assert "return_indices=True" in repr(nn.GlobalMinPool(return_indices=True))
