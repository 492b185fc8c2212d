"""TorchScript, by scripting or by tracing, gets torch's own ops, or a clear error."""

import contextlib
import io

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import poolgpu
import poolgpu.functional as P
from poolgpu import ArgumentError, nn
from tests.torchscript import needs_torchscript

pytestmark = [needs_torchscript, pytest.mark.filterwarnings("ignore:.*torch.jit")]


def scripted(thing):
    """`thing` scripted, saved and loaded, which fails if any Python is left in it."""
    stored = io.BytesIO()
    torch.jit.save(torch.jit.script(thing), stored)
    stored.seek(0)
    loaded = torch.jit.load(stored)
    assert not any("poolgpu::" in node.kind() for node in loaded.inlined_graph.nodes())
    return loaded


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
]


@pytest.mark.parametrize(("module", "rank"), MODULES, ids=[type(m).__name__ for m, _ in MODULES])
def test_a_module(module, rank):
    x = torch.rand(1, 2, *[7] * rank)
    assert_close(scripted(module)(x), module(x))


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
    assert type(pool) is nn.MaxPool2d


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
    ]


def test_functions():
    x = torch.rand(1, 2, 9, 9)
    assert_close(scripted(calls)(x), calls(x))


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (nn.MaxPool2d(3, padding_mode="reflect"), "padding_mode='reflect'"),
        (nn.AvgPool2d(3, padding="same"), "padding='same'"),
        (nn.GlobalAvgPool(mask=torch.ones(3)), "mask"),
        (nn.MedianPool2d(3), "MedianPool2d"),
        (nn.GeM(), "GeM"),
    ],
)
def test_a_module_that_torch_cannot_express(module, reason):
    with pytest.raises(ArgumentError, match=f"{reason}.* cannot be scripted"):
        torch.jit.script(torch.nn.Sequential(module))


def test_a_call_that_torch_cannot_express():
    def median(x):
        return P.median_pool2d(x, 3)

    def reflected(x):
        return P.max_pool2d(x, 3, padding_mode="reflect")

    with pytest.raises(RuntimeError, match="median_pool2d cannot be scripted"):
        torch.jit.script(median)
    with pytest.raises(RuntimeError, match="padding_mode"):
        torch.jit.script(reflected)
    with pytest.raises(torch.jit.Error, match="takes no mask"):
        torch.jit.script(nn.MaxPool1d(2))(torch.ones(1, 2), torch.ones(2))


def test_a_traced_kernel_follows_the_input_or_warns():
    x, other = torch.rand(1, 2, 4, 4), torch.rand(1, 2, 6, 5)
    traced = torch.jit.trace(lambda x: P.avg_pool2d(x, x.shape[2:]), x)
    assert_close(traced(other), other.mean((2, 3), keepdim=True))
    with pytest.warns(torch.jit.TracerWarning, match="fixes kernelSize"):
        torch.jit.trace(lambda x: P.avgpool2d(x, x.shape[2:]), x)
