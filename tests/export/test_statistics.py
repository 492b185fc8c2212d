"""What random calls seldom show of the statistics and footprints, however a model is shipped."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from poolgpu import ArgumentError, nn
from poolgpu import functional as P
from tests import recorders
from tests.dispatch.families import sample, value_and_gradient
from tests.recorders import (
    RECORDERS,
    Model,
    each_recorder,
    exported,
    scripted,
    strictly_exported,
    to_onnx,
    to_onnx_by_tracing,
    traced,
)
from tests.torchscript import needs_torchscript
from tests.watch import FULL

pytestmark = pytest.mark.usefixtures("on_tensor_ops")

EXAMPLE, OTHER = (2, 3, 8, 8), (3, 3, 11, 9)
# It differs from its mirror images and from its transpose.
HOOK = torch.tensor([[1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1]], dtype=torch.bool)

# The tools that trace symbolic sizes take a second or two for each call.
SLOW = [exported, strictly_exported, to_onnx] * FULL
each_tool = each_recorder(traced, to_onnx_by_tracing, *[scripted] * FULL, *SLOW)

MODULES = [
    nn.AvgPool(None, 2, "same", footprint=HOOK, ceil_mode=True),
    nn.SumPool(9, 1, "causal", dim=2, padding_mode="symmetric"),
    nn.LPPool(3, None, 3, footprint=HOOK, ceil_mode=True, min_count=4, fill_value=-1),
    nn.MaxPool(None, 1, "same", dim=(3, 2), footprint=HOOK, return_indices=True, min_count=3),
    nn.MinPool(3, 2, 1, padding_mode="zeros"),
    nn.MedianPool(None, 2, "causal", footprint=HOOK, return_indices=True),
    nn.ModePool((3, 2), 1, dim=(2, 0), return_indices=True),
    nn.QuantilePool(0.3, 4, 1, "causal", dim=-1, min_count=2),
    nn.VarPool(dim=(0, 2), correction=0),
    nn.StdPool(None, 1, "same", footprint=HOOK, padding_mode="reflect"),
    nn.LogSumExpPool(3, 2, 1, dilation=2),
    nn.SoftPool((3,), 2, "same"),
    nn.BlurPool(4, 3),
    nn.GlobalMinPool(dim=(3, 2), return_indices=True),
    nn.GlobalSumPool(dim=2, keepdim=False),
]


def each_of(modules):
    return pytest.mark.parametrize("module", modules, ids=lambda module: type(module).__name__)


def shipped(record, module, example):
    """`module` as `record` gives it, with each axis dynamic that has several cells."""
    dynamic = [dim for dim, size in enumerate(example.shape) if size > 1]
    return record(torch.nn.Sequential(module), (example,), [dynamic])


def first_of(pool):
    return lambda x: y[0] if isinstance(y := pool(x), tuple) else y


@each_of(MODULES)
@each_recorder(scripted, *[traced, to_onnx_by_tracing] * FULL, *SLOW)
def test_a_module_has_eagers_values_and_gradient_at_another_size(record, module):
    pool, x = shipped(record, module, sample(EXAMPLE)), sample(OTHER).mul(4).round().abs()
    assert_close(pool(x), module(x), equal_nan=True)
    if record not in (to_onnx, to_onnx_by_tracing):
        gradients = [value_and_gradient(first_of(each), x)[1] for each in (pool, module)]
        assert_close(*gradients)


@each_recorder(*RECORDERS if FULL else (strictly_exported, to_onnx_by_tracing))
def test_a_footprint_may_be_a_constant_an_array_an_attribute_or_an_input(record):
    class Sums(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.pool, self.array = nn.SumPool(footprint=HOOK), HOOK.flip(1).numpy()

        def forward(self, x, given):
            others = (P.sum_pool(x, footprint=each) for each in (HOOK, self.array, given))
            return self.pool(x), *others

    model, x = Sums(), sample(EXAMPLE)
    if record is strictly_exported and torch.__version__ < "2.12":
        model.array = HOOK.flip(1)  # It fails on any numpy array that a module holds.
    assert_close(record(model, (x, HOOK.clone()), [(), ()])(x, ~HOOK), model(x, ~HOOK))


@needs_torchscript
def test_a_trace_refuses_a_footprint_of_another_shape():
    x = sample(EXAMPLE)
    trace = traced(lambda x, given: P.sum_pool(x, footprint=given), (x, HOOK))
    with pytest.raises(RuntimeError, match="equal size"):
        trace(x, HOOK.T)


@each_tool
def test_a_footprint_of_several_groups_keeps_the_first_of_equal_cells(record):
    footprint = sample((17, 17)) > 0
    module, x = nn.MaxPool(None, 2, footprint=footprint, return_indices=True), sample((20, 21))
    x = x.sign().index_fill(0, torch.arange(9), -1)
    assert_close(shipped(record, module, x)(x), module(x))


def test_no_tensor_holds_all_the_taps_of_a_large_footprint():
    model, x = nn.MaxPool(None, 1, footprint=sample((31, 31)) > 0), sample((40, 40))
    nodes = recorders.program(model, (x,), [()]).graph.nodes
    sizes = [node.meta["val"].numel() for node in nodes if torch.is_tensor(node.meta.get("val"))]
    assert max(sizes) < model(x).numel() * 31 * 31 / 4


@each_tool
def test_a_variance_keeps_its_digits(record):
    module = nn.VarPool((2, 2), 1)
    x = 1000 + sample((9, 9)) / 100
    x[:4, :4] = 1000.1
    y = shipped(record, module, x)(x)
    assert_close(y.double(), module(x.double()), rtol=1e-5, atol=0)
    assert y[:3, :3].eq(0).all()


@each_recorder(traced, to_onnx_by_tracing)
@pytest.mark.parametrize(
    ("pool", "cells", "expected"),
    [
        (P.std_pool, [3e38, -3e38, 0], 3e38),
        (P.std_pool, [1e-30, 2e-30, 3e-30], 1e-30),
        (P.var_pool, [1, math.inf], math.nan),
        (P.logsumexp_pool, [3e38, -3e38], 3e38),
        (P.logsumexp_pool, [-math.inf, math.inf], math.inf),
        (P.soft_pool, [-math.inf, -200], -200),
        (P.soft_pool, [-math.inf, -math.inf], -math.inf),
        (P.soft_pool, [math.inf, math.nan], math.nan),
        (P.mode_pool, [1, 1, math.nan], math.nan),
        (lambda x: P.quantile_pool(x, 0.75), [3e38, -3e38], 1.5e38),
        (lambda x: P.quantile_pool(x, 1 - 1e-12), [1, -math.inf], -math.inf),
        (lambda x: P.blur_pool(x, 201, 1, 0), [math.inf] + [0] * 200, math.inf),
    ],
)
def test_a_window_at_the_ends_of_float32(record, pool, cells, expected):
    x = torch.tensor(cells, dtype=torch.float32)
    y = record(Model(pool), (x,), [()])(x).item()
    assert y == pytest.approx(expected, rel=1e-6, abs=0, nan_ok=True)


@each_tool
def test_a_rank_is_found_in_float64(record):
    module, x = nn.QuantilePool(0.29, interpolation="lower"), torch.arange(101)
    assert shipped(record, module, x)(x).item() == int(0.29 * 100) == 28


@each_tool
def test_integers_add_up_in_int64(record):
    module = nn.SumPool(2, 2, 1, min_count=2, fill_value=2**62 + 1)
    x = torch.tensor([7, 2**31 - 1, 2**31 - 1, 7], dtype=torch.int32)
    assert shipped(record, module, x)(x).tolist() == [2**62 + 1, 2**32 - 2, 2**62 + 1]


@each_recorder(scripted, exported)
def test_uint64_keeps_its_order(record):
    module, x = nn.MaxPool(2), torch.tensor([2**63 + 1, 5, 3, 4], dtype=torch.uint64)
    assert shipped(record, module, x)(x).tolist() == [2**63 + 1, 4]


@each_recorder(scripted, to_onnx_by_tracing, *SLOW)
def test_blur_keeps_the_digits_of_float64(record):
    module, x = nn.BlurPool(41, 2, padding_mode="symmetric"), sample((6,), torch.float64)
    assert_close(shipped(record, module, x)(x), module(x), rtol=0, atol=1e-14)


@each_recorder(traced, to_onnx_by_tracing, *SLOW)
def test_a_blur_follows_a_kernel_from_the_input(record):
    model, x = Model(lambda x: P.blur_pool(x, x.shape[0], dim=1)), sample((7, 12))
    assert_close(shipped(record, model, sample((4, 9)))(x), model(x))


@needs_torchscript
@pytest.mark.parametrize(
    "pool",
    [P.std_pool, P.soft_pool, lambda x, *sizes, **options: P.lp_pool(x, 1.5, *sizes, **options)],
)
def test_a_window_of_too_few_cells_passes_no_nan(pool):
    model = Model(lambda x: pool(x, 3, 3, ((1, 1),), min_count=3))
    x = torch.tensor([math.nan, 5, 1, 2, 4, -1, 3])
    gradient = value_and_gradient(traced(model, (x,)), x)[1]
    assert gradient.ne(0).tolist() == [False, False, True, True, True, False, False]


@pytest.mark.parametrize(("module", "op"), [(nn.MaxPool, "MaxPool"), (nn.AvgPool, "AveragePool")])
@needs_torchscript
def test_other_axes_take_the_formats_op_between_two_transposes(module, op):
    pool = shipped(to_onnx_by_tracing, module(3, 2, 1, dim=(1, 2)), sample(EXAMPLE))
    assert pool.op_types == ["Transpose", op, "Transpose"]


def test_other_axes_hold_for_a_named_range_of_sizes_and_can_be_viewed():
    model = Model(lambda x: P.sum_pool(x, None, 1, "same", dim=(2, 0), footprint=HOOK).view(-1))
    shapes = (({dim: torch.export.Dim(f"d{dim}", min=4, max=64) for dim in range(3)},),)
    made = torch.export.export(model, (sample((5, 6, 7)),), dynamic_shapes=shapes)
    assert_close(made.module()(x := sample((9, 4, 5))), model(x))


@pytest.mark.parametrize(
    ("name", "pool"),
    [
        ("q", lambda x: P.quantile_pool(x, x.sigmoid().mean(), 3)),
        ("correction", lambda x: P.var_pool(x, correction=x.mean())),
        ("fill_value", lambda x: P.max_pool(x, 2, mask=x > 0, fill_value=x.min())),
    ],
)
@each_recorder(traced, exported)
def test_a_tensor_is_refused_for_a_number_that_the_model_would_freeze(record, name, pool):
    with pytest.raises(ArgumentError, match=f"{name}: is a constant"):
        record(Model(pool), (sample(EXAMPLE),), [[0]])


@pytest.mark.parametrize("mode", ["reflect", "circular", "symmetric"])
@each_tool
def test_padding_may_be_longer_than_the_axis(record, mode):
    pool = shipped(record, nn.SumPool(13, 1, "same", padding_mode=mode), sample((20,)))
    for size in (2, 3, 7, *[1] * (record not in SLOW)):
        x = 16.0 ** torch.arange(size) if size < 7 else torch.arange(7.0)
        padded = np.pad(x.numpy(), 6, mode.replace("circular", "wrap"))
        assert_close(pool(x), torch.from_numpy(padded).unfold(0, 13, 1).sum(1))
