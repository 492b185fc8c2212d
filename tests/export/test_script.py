"""TorchScript, by scripting or by tracing, gets torch's own ops, or a clear error."""

import contextlib
import inspect
import re

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import poolgpu
import poolgpu.functional as P
from poolgpu import nn
from poolgpu._export.torchscript.source import _source, is_scriptable
from tests.recorders import scripted, scripted_after_fx, traced
from tests.torchscript import needs_torchscript
from tests.watch import FULL

pytestmark = [needs_torchscript, pytest.mark.filterwarnings("ignore:.*torch.jit")]


MODULES = [
    (nn.AvgPool1d(3, 2, 1), 1),
    (nn.AvgPool2d((3, 2), ceil_mode=True, divisor_override=2), 2),
    (nn.AvgPool3d(2), 3),
    (nn.MaxPool1d(3, dilation=2), 1),
    (nn.MaxPool2d(3, 2, 1, return_indices=True), 2),
    (nn.MaxPool3d(2), 3),
    (nn.LPPool1d(3, 2), 1),
    (nn.LPPool2d(2.0, 2, 1), 2),
    (nn.AdaptiveAvgPool1d(3), 1),
    (nn.AdaptiveAvgPool2d((3, 2)), 2),
    (nn.AdaptiveMaxPool3d(2, return_indices=True), 3),
    (nn.FractionalMaxPool2d(2, 3, _random_samples=torch.rand(1, 2, 2)), 2),
    (nn.SumPool1d(3, 2, 1), 1),
    (nn.SumPool2d((3, 2)), 2),
    (nn.GlobalAvgPool(), 2),
    (nn.GlobalMaxPool(dim=(1, -1), keepdim=False), 2),
    (nn.GlobalLpPool(3, dim=1), 1),
    (nn.MaxPool2d(3, 2, 1, padding_mode="reflect"), 2),
    (nn.AvgPool2d(3, padding="same"), 2),
    (nn.AdaptiveAvgPool2d((None, 3)), 2),
    (nn.MinPool2d(3, 2, ((1, 2), 1), return_indices=True), 2),
    (nn.GlobalAvgPool(mask=torch.arange(7) % 2), 1),
    (nn.MedianPool2d(3, dilation=2), 2),
    (nn.GeM(torch.tensor([2.0, 20.0])), 2),
    (nn.GeM(2.5, learnable=False, dim=1), 2),
]


@pytest.mark.parametrize(("module", "rank"), MODULES, ids=[type(m).__name__ for m, _ in MODULES])
def test_a_module(module, rank):
    x = torch.rand(1, 2, *[7] * rank)
    assert_close(scripted(module)(x), module(x))


@pytest.mark.parametrize(("module", "rank"), MODULES if FULL else MODULES[::4])
def test_a_module_after_fx(module, rank):
    x = torch.rand(1, 2, *[7] * rank)
    assert_close(scripted_after_fx(torch.nn.Sequential(module))(x), module(x))


def with_defaults(x):
    """Many arguments are a constant None here, which the optimizer cannot fold in every form."""
    return P.maxpool2d(x, 2), P.blur_pool(x), P.adaptive_avg_pool2d(x, (None, 3))


def test_an_optimized_script_has_the_same_results():
    """TorchScript profiles the first call, and optimizes for the second."""
    x, script = torch.rand(1, 2, 7, 7), scripted(with_defaults)
    with torch.jit.optimized_execution(True):
        for _ in range(2):
            assert_close(script(x), with_defaults(x))


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = torch.nn.MaxPool2d(2, return_indices=True)
        self.unpool = torch.nn.MaxUnpool2d(2)

    def forward(self, x):
        values, indices = self.pool(x)
        x = F.lp_pool2d(F.avg_pool2d(self.unpool(values, indices), 2), 2, 2)
        return F.adaptive_max_pool2d(x, 1)


@pytest.mark.parametrize("context", [contextlib.nullcontext, poolgpu.override])
def test_a_converted_model_stays_as_it_was(context):
    model, x = poolgpu.convert(Net()), torch.rand(1, 2, 8, 8)
    pool = model.pool
    with context():
        assert_close(scripted(model)(x), Net()(x))
    assert model.pool is pool
    assert type(pool) is torch.nn.MaxPool2d and "poolgpu" in repr(pool)


def calls(x):
    values, indices = P.maxpool2di(x, 2)
    return [
        P.avg_pool2d(x, 3, 2, 1),
        P.max_pool2d(x, 2, return_indices=True)[1],
        P.avgpool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        P.avgpool1d(x[0], kernelSizes=(3,), divisor_override=2),
        P.maxpool2d(x, kernel_size=(3, 2), strides=[1, 2], dilation=2),
        P.maxpool3d(x, 2),
        P.lppool2d(x, 3, 3, padding=1, ceil_mode=True),
        P.lppool2d(x - 0.5, -float("inf"), 2),
        indices,
        P.maxunpool2d(values, indices, 2, outputSize=x.shape),
        P.global_avg_pool(x),
        P.median_pool2d(x, [3, 3], [], [[1, 2], [0, 1]], padding_mode="circular"),
        P.maxpool(x, 2, return_indices=True, mask=x > 0.5)[1],
        P.avg_pool2d(x, x.shape[2:]),
    ]


def test_functions():
    x = torch.rand(1, 2, 9, 9)
    assert_close(scripted(calls)(x), calls(x))


def test_every_function_over_windows_can_be_scripted():
    without = {name for name in P.__all__ if not is_scriptable(name)}
    assert without == {"roi_align", "roi_pool", "segment_pool"}


def test_a_script_reads_every_argument():
    """`return_indices` chooses between two versions."""
    for name in filter(is_scriptable, P.__all__):
        signature = inspect.signature(getattr(P, name))
        words = re.findall(r"\w+", _source(name, signature, False).partition("\n")[2])
        assert set(signature.parameters) - {*words, "return_indices"} == set(), name


def test_a_footprint_that_a_script_cannot_hold_is_not_dropped():
    module = nn.MaxPool1d(2)
    module.footprint = torch.tensor([True, False]).numpy()
    with pytest.raises(RuntimeError, match="footprint"):
        scripted(module)


@pytest.mark.parametrize("module", [nn.AvgPool1d(8), poolgpu.convert(torch.nn.AvgPool2d((1, 8)))])
def test_a_bare_average_refuses_a_sum_that_overflows(module):
    stamp, script = 1_760_000_000_000_000_000, scripted(module)
    assert script(torch.full((1, 1, 8), stamp // 2 + 1)).item() == stamp // 2 + 1
    with pytest.raises(torch.jit.Error, match="overflows int64"):
        script(torch.full((1, 1, 8), stamp))


def test_a_mask_comes_with_the_call_or_the_module():
    x, mask = torch.tensor([[1.0, 2.0]]), torch.tensor([1, 0])
    assert scripted(nn.MaxPool1d(2))(x, mask).item() == 1
    with pytest.raises(torch.jit.Error, match="has a mask of its own"):
        scripted(nn.MaxPool1d(2, mask=mask))(x, mask)


def test_an_onnx_operator_says_that_it_cannot_be_scripted():
    def pool(x):
        return poolgpu.onnx.max_pool(x, kernel_shape=[2])

    with pytest.raises(RuntimeError, match=r"onnx.max_pool cannot be scripted"):
        torch.jit.script(pool)


@pytest.mark.parametrize("pool", [P.avg_pool2d, P.avgpool2d])
def test_a_traced_kernel_follows_the_input(pool):
    x, other = torch.rand(1, 2, 4, 4), torch.rand(1, 2, 6, 5)
    trace = traced(lambda x: pool(x, x.shape[2:]), x)
    assert_close(trace(other), other.mean((2, 3), keepdim=True))
