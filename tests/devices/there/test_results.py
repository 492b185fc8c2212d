"""The rules hold on the device, where its own kernels would break them."""

import functools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu import testing
from poolgpu._engines.tensor.strategy import ACCELERATOR
from tests.arguments import test_costs as window_costs
from tests.dispatch.families import FAMILIES, sample
from tests.engines.tensor.support import DTYPES, budgets, changed, check_random_calls
from tests.engines.tensor.test_engine import each_kind
from tests.engines.test_bags import each_call, verify_both_ways
from tests.functional.regions import test_costs
from tests.functional.regions.support import CALLS, images
from tests.onnx.test_pads import check_wide_calls
from tests.oracle import Call, check
from tests.watch import FULL

SHARE = 1 if FULL else 16
each_layout = pytest.mark.parametrize("layout", ["contiguous", "channels_last"])


@each_kind
def test_random_calls(knobs):
    check_random_calls(200 // SHARE, dtypes=DTYPES, **knobs)


@each_kind
def test_tensors_that_are_cut_into_chunks(knobs):
    with changed(*budgets(ACCELERATOR, 8192), (ACCELERATOR, "table_bytes", 65536)):
        check_random_calls(80 // SHARE, dtypes=DTYPES, **knobs)


def test_onnxs_wide_padding():
    check_wide_calls(200 // SHARE)


@pytest.mark.parametrize("given", ["lengths", "index"])
def test_a_segments_mean_of_integers_does_not_overflow(given):
    test_costs.test_a_mean_of_integers_does_not_overflow(given, "Tensor")


@pytest.mark.parametrize("name", ["avg_pool", "max_pool"])
@pytest.mark.parametrize("call", window_costs.CALLS.values(), ids=window_costs.CALLS)
def test_windows_that_lie_mostly_in_plain_padding(name, call):
    window_costs.test_windows_that_lie_mostly_in_plain_padding(name, *call, ())


def test_long_fractional_windows():
    window_costs.test_long_fractional_windows()


@each_call
def test_boxes_and_segments(name, x, arguments):
    verify_both_ways(name, x, arguments)


@each_layout
@pytest.mark.parametrize("values", ["ties", "negative", "specials"])
@pytest.mark.parametrize("name", ["max_pool1d", "min_pool2d", "max_pool2d", "max_pool3d"])
def test_a_small_extreme_keeps_nan_and_sends_its_gradient_to_the_winner(name, values, layout):
    window = {"kernel_size": 3, "stride": 2, "padding": 1}
    check(Call(name, (2, 5, *[6] * int(name[-2])), window, layout=layout), 1, values=values)


@each_layout
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["avg_pool1d", "avg_pool2d", "sum_pool2d", "avg_pool3d"])
def test_the_gradient_of_a_padded_average(name, dtype, layout):
    window = {"kernel_size": 3, "stride": 2, "padding": 1}
    check(Call(name, (2, 5, *[6] * int(name[-2])), window, dtype, layout), values="normal")


@pytest.mark.parametrize("name", ["max_pool", "min_pool", "avg_pool", "sum_pool"])
@pytest.mark.parametrize(
    ("shape", "dim"),
    [((8, 3), 0), ((1, 8, 3), 1), ((8, 6, 3), (0, 1)), ((1, 8, 6, 3), (1, 2)), ((8, 1, 3), (0, 1))],
)
def test_the_gradient_of_one_image_with_innermost_channels(name, shape, dim):
    check(Call(name, shape, {"kernel_size": 2, "padding": 1, "dim": dim}), values="normal")
    check(Call(name, shape, {"kernel_size": 2 if shape[1] > 1 else (2, 1), "dim": dim}))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("values", ["negative", "positive"])
@pytest.mark.parametrize("name", ["global_max_pool", "global_min_pool"])
@pytest.mark.parametrize("shape", [(2, 3, 7, 7), (2, 3, 100), (2, 1, 2000)], ids=str)
def test_an_extreme_of_many_cells_of_one_sign(shape, name, values, dtype):
    check(Call(name, shape, {}, dtype), values=values)


def test_a_large_cell_spoils_no_other_window():
    assert P.avg_pool2d(torch.tensor([[[1e9, 2, 2, 2]]]), (1, 2), 1).tolist() == [[[5e8, 2, 2]]]


@pytest.mark.parametrize("name", ["adaptive_avg_pool", "adaptive_max_pool"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_adaptive_windows_that_do_not_divide(name, rank):
    check(Call(f"{name}{rank}d", (2, 3, *[7] * rank), {"output_size": 3}))


def _derivatives(pool, x):
    """The value, the gradient, the tangent, and the gradient's derivative."""
    weights = sample(pool(x).shape, seed=1).to(x.device)
    direction = sample(x.shape, seed=2).to(x.device)
    slope = torch.func.grad(lambda x: (pool(x) * weights).sum())
    return *torch.func.jvp(pool, (x,), (direction,)), *torch.func.jvp(slope, (x,), (direction,))


def _over_bags(name, arguments, x):
    beside = {
        key: each.to(x.device) if torch.is_tensor(each) else each for key, each in arguments.items()
    }
    return getattr(P, name)(x, **beside)


POOLS = {name: (family.ours, sample()) for name, family in FAMILIES.items()}
POOLS |= {
    f"bags, {case}": (functools.partial(_over_bags, *call), images())
    for case, call in CALLS.items()
}
each_pool = pytest.mark.parametrize(("pool", "x"), POOLS.values(), ids=POOLS)


@each_pool
def test_derivatives_are_the_cpus_and_repeat_whatever_torch_is_told(pool, x, device):
    with torch._C.DisableTorchFunction():  # These tensors stay where they are.
        wanted, first = _derivatives(pool, x), _derivatives(pool, x.to(device))
        torch.use_deterministic_algorithms(True)
        try:
            second = _derivatives(pool, x.to(device))
        finally:
            torch.use_deterministic_algorithms(False)
    assert {each.device for each in first} == {device}
    first, second = ([each.cpu() for each in run] for run in (first, second))
    assert_close(first, wanted, rtol=1e-4, atol=1e-4, equal_nan=True)
    assert_close(second, first, rtol=0, atol=0, equal_nan=True)


WITH_INDICES = {
    "torch": lambda x: P.min_pool2d(x, 3, 2, 1, return_indices=True),
    "furnace": lambda x: P.maxpool2di(x, 2),
    "onnx": lambda x: poolgpu.onnx.max_pool(x, kernel_shape=[2, 2], return_indices=True),
}


@pytest.mark.parametrize("pool", WITH_INDICES.values(), ids=WITH_INDICES)
def test_indices_and_derivatives_of_a_small_extreme_under_vmap(pool, device):
    def squares(x):
        y, indices = pool(x)
        kept = indices.clone()
        indices.zero_()  # That must not reach backward.
        return (y**2).sum(), kept

    def derivatives(x):
        slopes, indices = torch.func.grad(squares, has_aux=True)(x)
        return slopes, indices, torch.func.jacrev(torch.func.grad(lambda x: squares(x)[0]))(x)

    x = sample((2, 2, 2, 4, 5))
    with torch._C.DisableTorchFunction():
        wanted, found = (torch.vmap(derivatives)(each) for each in (x, x.to(device)))
    assert_close([each.cpu() for each in found], wanted)


@pytest.mark.parametrize("name", ["max", "quantile", "unpool"])
def test_a_lazily_negated_input(name, device):
    pool, x = FAMILIES[name].ours, sample().to(device)
    assert torch.equal(pool(torch._neg_view(x)).cpu(), pool(-x).cpu())


@pytest.mark.parametrize("name", ["max", "avg", "lp", "unpool", "median_masked", "avg_masked"])
def test_under_webgpu_a_tensor_comes_back_to_its_device(name, device):
    x = sample().to(device).requires_grad_()
    with poolgpu.backend("webgpu"):
        y = FAMILIES[name].ours(x)
    wanted = FAMILIES[name].ours(x)
    for found, own in (y, wanted), [torch.autograd.grad(each.sum(), x)[0] for each in (y, wanted)]:
        assert found.device == device
        assert_close(found.cpu(), own.cpu(), equal_nan=True)


def test_a_compiled_step_agrees(device):
    def step(pool, x):
        y = pool(x, 3, 2, 1)
        return y.cpu(), torch.autograd.grad(y.sum(), x)[0].cpu()

    compiled = torch.compile(P.max_pool2d, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch._C.DisableTorchFunction():
        for side in 7, 10:
            x = sample((2, 3, side, side + 1)).to(device).requires_grad_()
            assert_close(step(compiled, x), step(P.max_pool2d, x))


@given(st.data())
def test_the_test_kit_draws_and_checks_calls_there(device, data):
    call = data.draw(testing.calls(device=device))
    assert call.args[0].device == device
    assert f"device='{device}'" in repr(call)
    testing.check(getattr(P, call.name), call)


def test_the_reference_reads_tensors_there(device):
    x, mask = torch.tensor([[1, math.nan, 3.0]]), torch.tensor([True, False, True])
    assert testing.reference("avg_pool1d", x.to(device), 3, mask=mask.to(device)).tolist() == [[2]]
