"""The floor, and every plan that a CPU may take in its place."""

import itertools
import math
import random
import warnings

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu._dispatch import routing
from poolgpu._engines.tensor import costs, direct
from poolgpu._engines.tensor.direct import floor
from poolgpu._engines.tensor.strategy import CPU
from poolgpu._ops.op import unpacked
from tests.dispatch.families import sample
from tests.engines.tensor.support import NO_CPP, NO_KERNELS, budgets, changed, engine_ops
from tests.oracle import Call, Knobs, check, check_given, operands, random_call
from tests.watch import FULL

FAMILIES = ("max", "min", "avg", "sum", "lp", "adaptive_avg", "adaptive_max")
DTYPES = ("float32", "float32", "bfloat16", "float16", "float64")
COUNT = 3000 if FULL else 150
NOT_GENERAL = direct, "_general", lambda *call: math.inf


def any_plan(seed):
    """Small calls take each of the ways that they have, and not only the quickest."""
    rng = random.Random(seed)

    def any_of(ways):
        found = [way for way in ways if way]
        return rng.choice(found) if found else None

    return (costs, "quickest", any_of), (costs, "QUICK", -math.inf), (direct, "MARGIN", 1e-9)


WAYS = {
    "floor": lambda: [(direct, "MARGIN", 1e9)],
    "plans": lambda: any_plan(0),
    "chunks": lambda: [*any_plan(1), (CPU, "tile_bytes", 160)],
}


@pytest.fixture(params=WAYS)
def way(request):
    with (
        changed(NO_CPP, NOT_GENERAL, (routing, "FEW_CELLS", math.inf), *WAYS[request.param]()),
        poolgpu.backend("auto"),
    ):
        yield request.param


def without_views(function):
    def checked(*args, **kwargs):
        results = function(*args, **kwargs)
        assert all(y._base is None for y in unpacked(results))
        return results

    return checked


def test_random_calls_are_right(way):
    rng = random.Random(way)
    knobs = Knobs(
        families=(*FAMILIES, "fractional", "unpool", "global_avg", "global_max", "global_lp"),
        dtypes=DTYPES,
        options=("same", "causal", "pairs", "dilation", "absolute", "dim", "whole"),
        option_percent=15,
        batch=(1, 4),
        channels=(1, 10),
        work=20_000,
    )
    for seed in range(COUNT):
        call = random_call(rng, knobs)
        check(call, seed, gradient=seed % 3 > 0, function=without_views(call.target()))


def test_windows_of_one_cell_give_a_new_tensor(way):
    x = sample((64, 512, 1, 1))
    for y in P.max_pool2d(x, 1, 2), P.lp_pool2d(x, 1, 1, 2), P.avg_pool2d(x, 1, 2):
        assert torch.equal(y, x) and y.data_ptr() != x.data_ptr()


IMAGES = 4, 8, 9, 10
POOLS = {
    "max": lambda x: P.max_pool2d(x, 3, 2, 1),
    "max of rows": lambda x: P.max_pool1d(x.flatten(2), 3, 1),
    "average": lambda x: P.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
    "adaptive average": lambda x: P.adaptive_avg_pool2d(x, (2, 3)),
    "Lp": lambda x: P.lp_pool2d(x, 1.5, 3, 2, absolute=True),
    "fractional": lambda x: P.fractional_max_pool2d(
        x, 3, 4, _random_samples=torch.full((*IMAGES[:2], 2), 0.3, dtype=x.dtype)
    ),
    "deviation": lambda x: P.std_pool(x, dim=(2, 3)),
    "logsumexp": lambda x: P.logsumexp_pool(x, dim=(2, 3)),
}
LAYOUTS = pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)


@LAYOUTS
@pytest.mark.parametrize("name", ["max", "max of rows", "average", "fractional"])
def test_the_input_and_the_result_may_be_written_to_before_backward(name, layout, way):
    x = sample(IMAGES).to(memory_format=layout).requires_grad_()
    wanted = torch.autograd.grad(POOLS[name](x).relu().sum(), x)
    for most in 0, 1 << 15:  # torch's op gets an alias, or a copy.
        with changed((floor, "_MOST_COPIED", most)):
            y = POOLS[name](given := x * 1)
        given.zero_()
        assert y._base is None
        assert_close(torch.autograd.grad(y.relu_().sum(), x), wanted)


@pytest.mark.parametrize("name", POOLS)
def test_a_second_derivative_and_a_batch_of_gradients(name, way):
    x = sample(IMAGES).double().requires_grad_()

    def derivatives():
        y = POOLS[name](x)
        batch = torch.autograd.grad(
            y, x, torch.stack([y, -y]).detach(), retain_graph=True, is_grads_batched=True
        )
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return batch, torch.autograd.grad(slope.square().sum(), x)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")  # torch's own op.
        found = derivatives()
    with poolgpu.backend("torch"), changed(*NO_KERNELS):
        assert_close(found, derivatives())


@pytest.mark.parametrize("name", [name for name in POOLS if name != "fractional"])
@pytest.mark.parametrize("value", [3e38, 1e-30, math.inf, math.nan])
def test_a_rare_value_changes_no_bit_of_another_window(name, value, way):
    x = sample(IMAGES)
    before = POOLS[name](x)
    x[0, 0] = value
    assert torch.equal(POOLS[name](x).flatten(0, 1)[1:], before.flatten(0, 1)[1:])


@LAYOUTS
@pytest.mark.parametrize("values", ["normal", "specials", "huge", "tiny", "ties"])
def test_statistics_of_whole_axes(values, layout):
    name = "contiguous" if layout == torch.contiguous_format else "channels_last"
    with poolgpu.backend("auto"):
        for function, dtype in itertools.product(("var", "std", "logsumexp"), DTYPES[1:]):
            call = Call(f"{function}_pool", (4, 32, 3, 4), {"dim": (2, 3)}, dtype, name)
            check(call, values=values, function=without_views(call.target()))


@pytest.mark.parametrize("values", ["normal", "specials", "huge"])
def test_a_masked_mean_of_long_sentences(values, on_tensor_ops):
    x, arguments = operands(Call("global_avg_pool", (3, 600, 16), {"dim": 1}), values=values)
    arguments["mask"] = torch.arange(600)[:, None] < torch.tensor([0, 300, 600])[:, None, None]
    with engine_ops() as mode:
        check_given("global_avg_pool", P.global_avg_pool, x, arguments)
    assert "_embedding_bag_forward_only" in mode.names()


@pytest.mark.parametrize("padding", ["causal", "same", 0])
def test_a_rolling_deviation_in_float64(padding, on_tensor_ops):
    walk = torch.randn(2, 1, 700, generator=torch.Generator().manual_seed(0)).double().cumsum(-1)
    walk[1, 0, 100:200], walk[1, 0, 319], walk[1, 0, 500] = 7, 1e200, math.nan
    arguments = {"kernel_size": 40, "stride": 1, "padding": padding, "correction": 0}
    for offset, limits in itertools.product((0, 1e5, 1e13), ((), budgets(CPU, 1 << 14))):
        with changed(*limits):
            check_given("std_pool", P.std_pool, walk + offset, arguments)


def test_a_large_max_keeps_narrow_indices():
    x, saved = sample((64, 4, 32, 32)).requires_grad_(), []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t)
    small_chunks = NOT_GENERAL, (CPU, "tile_bytes", 1 << 18), (routing, "FEW_CELLS", math.inf)
    with changed(NO_CPP, *small_chunks, (direct, "MARGIN", 1e-9)), poolgpu.backend("auto"), hooks:
        y = P.max_pool2d(x, 3, 1, 1)
    assert [each.nbytes for each in saved] == [2 * y.numel()]


def test_a_small_call_is_torchs_own_op_under_torchs_own_autograd():
    x = sample((2, 64, 12, 12)).to(memory_format=torch.channels_last).requires_grad_()
    with changed(NO_CPP), poolgpu.backend("auto"):
        assert P.max_pool2d(x, 2).grad_fn.name() == "MaxPool2DWithIndicesBackward0"
        assert P.avg_pool2d(x, 2).grad_fn.name() == "AvgPool2DBackward0"
