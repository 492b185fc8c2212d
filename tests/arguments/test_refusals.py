"""A bad argument is refused before any work, with its name, its value and the rule."""

import math

import numpy as np
import pytest
import torch

import poolgpu
import poolgpu.functional as P
from poolgpu import ArgumentError
from poolgpu._dispatch import eager

X1, X2, X3 = torch.zeros(2, 3, 8), torch.zeros(2, 3, 8, 8), torch.zeros(2, 3, 4, 4, 4)
I2 = torch.zeros(2, 3, 8, 8, dtype=torch.int64)


def meta(*shape):
    return torch.empty(shape, device="meta")


# Each call, and the start and a later part of its message.
BAD_VALUES = [
    (lambda: P.avg_pool2d(X2, 0), "kernel_size=0", "at least 1"),
    (lambda: P.avgpool2d(X2, (2, -1)), "kernelSize=(2, -1)", "at least 1"),
    (lambda: P.avgpool2d(X2, kernelSizes=[2, 0]), "kernelSizes=[2, 0]", "at least 1"),
    (lambda: P.avgpool2d(X2, kernel_size=0), "kernel_size=0", "at least 1"),
    (lambda: P.max_pool2d(X2, 2, 0), "stride=0", "at least 1"),
    (lambda: P.maxpool2d(X2, 2, strides=(1, 0)), "strides=(1, 0)", "at least 1"),
    (lambda: P.max_pool2d(X2, 2, dilation=0), "dilation=0", "at least 1"),
    (lambda: P.max_pool2d(X2, 2, padding=-1), "padding=-1", "at least 0"),
    (lambda: P.max_pool2d(X2, 3, padding=2), "padding=2", "at most half"),
    (lambda: P.max_pool1d(X1, 3, 1, 3, 2), "padding=3", "spans 5 cells"),
    (lambda: P.maxpool2d(X2, 3, paddings=(0, 2)), "paddings=(0, 2)", "at most half"),
    (lambda: P.max_pool1d(X1, 3, padding=((0, 3),)), "padding=((0, 3),)", "less than the dilated"),
    (lambda: P.max_pool1d(X1, 3, padding=((0, 1, 1),)), "padding=((0, 1, 1),)", "(begin, end)"),
    (lambda: P.max_pool1d(X1, 3, padding=(1, 2)), "padding=(1, 2)", "((1, 2),)"),
    (lambda: P.avg_pool2d(X2, 3, 1, (0, 1, 2, 1)), "padding=(0, 1, 2, 1)", "((0, 1), (2, 1))"),
    (lambda: P.avg_pool2d(X2, 3, padding=()), "padding=()", "each of 2"),
    (lambda: P.avg_pool2d(X2, 3, padding="full"), "padding='full'", "'same', 'valid', 'causal'"),
    (lambda: P.avg_pool2d(X2, (2, 2, 2)), "kernel_size=(2, 2, 2)", "each of 2"),
    (lambda: P.avgpool2d(X2, kernelSizes=(2,)), "kernelSizes=(2,)", "one value per axis"),
    (lambda: P.avgpool2d(X2, 2, kernelSizes=(2, 2)), "kernelSize=2", "kernelSizes=(2, 2)"),
    (lambda: P.avgpool2d(X2, 2, kernel_size=2), "kernelSize=2", "kernel_size=2"),
    (lambda: P.avgpool2d(X2, 2, 1, strides=(1, 1)), "stride=1", "two spellings"),
    (lambda: P.avgpool2d(X2, 2, 1, 0, paddings=(0, 0)), "padding=0", "two spellings"),
    (lambda: P.avgpool(X1, (1, 1, 1, 1)), "kernelSize=(1, 1, 1, 1)", "from 1 to 3 values"),
    (lambda: P.avgpool(X1[0], 2), "input=", "at least 3 dimensions"),
    (lambda: P.avg_pool2d(X3, 2), "input=", "4 dimensions, or 3"),
    (lambda: P.avg_pool2d(X2[:, :0], 2), "input=", "only the batch"),
    (lambda: P.max_pool1d(X1, 5, dilation=2), "kernel_size=5", "spans 9 cells"),
    (lambda: P.avg_pool2d(X2, 2, divisor_override=0), "divisor_override=0", "other than 0"),
    (lambda: P.avg_pool1d(X1, 5, 3, 1, exact_fit=True), "exact_fit=True", "1 more or trim it by 2"),
    (lambda: P.avg_pool2d(X2, 2, padding_mode="edge"), "padding_mode='edge'", "replicate"),
    (lambda: P.avg_pool2d(X2, 2, padding_value=1), "padding_value=1", "'constant'"),
    (
        lambda: P.max_pool1d(X1.byte(), 2, padding_mode="constant", padding_value=-1),
        "padding_value=-1",
        "uint8",
    ),
    (
        lambda: P.max_pool1d(X1.half(), 2, padding_mode="constant", padding_value=1e9),
        "padding_value=1000",
        "float16",
    ),
    (lambda: P.max_pool2d(X2, 2, mask=torch.ones(7)), "mask=", "broadcast"),
    (lambda: P.max_pool2d(X2, 2, mask=torch.ones(1, 1, 1, 1, 1)), "mask=", "broadcast"),
    (lambda: P.max_pool2d(X2, 2, mask=meta(8)), "mask=", "input's cpu"),
    (lambda: P.lp_pool2d(X2, 0, 2), "norm_type=0", "other than 0"),
    (lambda: P.lppool2d(X2, math.nan, 2), "p=nan", "a number"),
    (lambda: P.adaptive_avg_pool2d(X2, (2, -1)), "output_size=(2, -1)", "at least 0"),
    (lambda: P.adaptive_max_pool2d(X2, (2,)), "output_size=(2,)", "2 in all"),
    (lambda: P.fractional_max_pool2d(X2, 2), "output_size=None", "output_ratio"),
    (lambda: P.fractional_max_pool2d(X2, 2, 8), "output_size=8", "9 cells"),
    (
        lambda: P.fractional_max_pool2d(X2, 2, None, (1.0, 0.5)),
        "output_ratio=(1.0, 0.5)",
        "9 cells",
    ),
    (
        lambda: P.fractional_max_pool2d(X2, 2, 3, _random_samples=X1),
        "_random_samples=",
        "(2, 3, 2)",
    ),
    (lambda: P.max_unpool2d(X2, I2[:1], 2), "indices=", "the input's shape"),
    (lambda: P.max_unpool2d(X2, I2, 2, output_size=(16, 18)), "output_size=(16, 18)", "15 to 17"),
    (lambda: P.max_unpool2d(X2, I2, 2, padding=8), "padding=8", "no output"),
    (lambda: P.maxunpool2d(X2, I2, 2, outputSize=(1, 3, 16, 16)), "outputSize=(1, 3", "(2, 3)"),
    (lambda: P.global_avg_pool(X2, dim=4), "dim=4", "from -4 to 3"),
    (lambda: P.global_avg_pool(X2, dim=()), "dim=()", "one or more"),
    (lambda: P.global_max_pool(X2, dim=(3, -1)), "dim=(3, -1)", "twice"),
    (lambda: P.global_max_pool(X2[..., :0]), "input=", "cannot be empty"),
    (lambda: P.gem_pool(X2, torch.ones(2)), "p=", "each of 3 channels"),
    (lambda: P.gem_pool(X2, math.inf), "p=inf", "finite"),
    (lambda: P.gem_pool(X2, eps=-1), "eps=-1", "at least 0"),
]

BAD_TYPES = [
    (lambda: P.avg_pool2d(X2, 2.0), "kernel_size=2.0", "an int, not float"),
    (lambda: P.avgpool2d(X2, (2, 2.5)), "kernelSize=(2, 2.5)", "an int, not float"),
    (lambda: P.avg_pool2d(X2, True), "kernel_size=True", "an int, not bool"),
    (lambda: P.avg_pool2d(X2, torch.tensor(True)), "kernel_size=tensor(True)", "an int"),
    (lambda: P.avg_pool2d(X2, 2, "1"), "stride='1'", "an int, not str"),
    (lambda: P.avg_pool2d(X2, 2, padding=None), "padding=None", "an int"),
    (lambda: P.avgpool2d(X2), "kernelSize=None", "give one"),
    (lambda: P.avgpool2d(X2, kernelSizes=2), "kernelSizes=2", "one value per axis"),
    (lambda: P.avg_pool2d(X2, 2, ceil_mode="no"), "ceil_mode='no'", "True or False"),
    (lambda: P.avg_pool2d(X2, 2, divisor_override=1.5), "divisor_override=1.5", "an int"),
    (lambda: P.lp_pool2d(X2, "2", 2), "norm_type='2'", "a real number"),
    (lambda: P.avg_pool2d(X2.numpy(), 2), "input=", "torch.Tensor, not ndarray"),
    (lambda: P.avg_pool2d(X2.int(), 2), "input=", "bfloat16, float64, int64, not torch.int32"),
    (lambda: P.lp_pool2d(X2.long(), 2, 2), "input=", "float64, not torch.int64"),
    (lambda: P.adaptive_avg_pool2d(X2.long(), 2), "input=", "float64, not torch.int64"),
    (lambda: P.max_pool2d(X2.cfloat(), 2), "input=", "uint8, bool, not torch.complex64"),
    (lambda: P.max_pool2d(X2.to_sparse(), 2), "input=", "torch.strided"),
    (lambda: P.max_pool2d(X2, 2, mask=[1]), "mask=[1]", "torch.Tensor"),
    (lambda: P.max_pool2d(X2, 2, mask=X2.cfloat()), "mask=", "not torch.complex64"),
    (lambda: P.max_unpool2d(X2, I2.int(), 2), "indices=", "int64, not torch.int32"),
    (lambda: P.maxunpool2d(X2, X2, 2), "indices=", "int64, int32, not torch.float32"),
    (lambda: P.adaptive_avg_pool2d(X2, None), "output_size=None", "an int"),
]

PAST_LIMITS = [
    (lambda: P.avgpool(meta(*[1] * 17), (1,)), "input=", "limit is 16"),
    (lambda: P.avgpool(meta(*[1] * 11), 1), "kernelSize=1", "limit is 8"),
    (lambda: P.global_avg_pool(meta(*[1] * 11)), "input=", "limit is 8"),
    (lambda: P.max_pool1d(X1, 2**30, ceil_mode=True), f"kernel_size={2**30}", "2**30"),
    (lambda: P.max_pool1d(X1, 2**41, 1, 2**40), f"kernel_size={2**41}", "2**30"),
    (lambda: P.max_pool1d(X1, 1, 2**31), f"stride={2**31}", "2**31"),
    (lambda: P.max_pool1d(X1, 1, dilation=2**30), f"dilation={2**30}", "2**30"),
    (lambda: P.max_pool1d(X1, 2**16, dilation=2**15), f"dilation={2**15}", "dilated kernel"),
    (lambda: P.max_pool1d(X1, 2**30 - 1, 1, 2**29 - 1), f"padding={2**29 - 1}", "padded axis"),
    (lambda: P.max_pool1d(meta(1, 1, 2**30), 2), "input=", "a pooled axis"),
    (lambda: P.max_pool2d(meta(1, 1, 2**16, 2**15), 2), "input=", "one plane"),
    (
        lambda: P.max_pool2d(X2, 2**16, 2**16, 2**15, padding_mode="replicate"),
        "padding=32768",
        "padded plane",
    ),
    (
        lambda: P.max_pool2d(X2, 2**16, 1, [(2**16 - 1,) * 2] * 2),
        "padding=[(65535",
        "plane of the output",
    ),
    (
        lambda: P.max_pool2d(X2, 2**16, 2**15, [(2**16 - 1,) * 2] * 2),
        "kernel_size=65536",
        "can meet",
    ),
    (lambda: P.adaptive_avg_pool1d(X1, 2**40), f"output_size={2**40}", "2**30"),
    (lambda: P.adaptive_avg_pool1d(meta(2**7, 1, 1), 2**29), f"output_size={2**29}", "2**36"),
    (lambda: P.max_unpool2d(X2, I2, 2**20), f"kernel_size={2**20}", "2**31"),
    (
        lambda: poolgpu.onnx.max_pool(meta(2**16, 2**15, 1), kernel_shape=[1], return_indices=True),
        "x=",
        "2**31",
    ),
]


def cases(table):
    return pytest.mark.parametrize(("call", "start", "rule"), table, ids=[row[1] for row in table])


@pytest.fixture
def refusal(monkeypatch):
    """Gives the error of a call, which must come before the call reaches a backend."""
    monkeypatch.setattr(eager, "call", lambda *_: pytest.fail("the call was run"))

    def refusal(call, start, rule):
        with pytest.raises(ArgumentError) as caught:
            call()
        assert str(caught.value).startswith(start)
        assert rule in str(caught.value)
        return caught.value

    return refusal


@cases(BAD_VALUES + PAST_LIMITS)
def test_bad_value(refusal, call, start, rule):
    assert not isinstance(refusal(call, start, rule), TypeError)


@cases(BAD_TYPES)
def test_bad_type(refusal, call, start, rule):
    assert isinstance(refusal(call, start, rule), TypeError)


@pytest.mark.parametrize(
    "kernel", [np.int32(3), torch.tensor(3), (3,), [3, np.int64(3)], torch.Size([3, 3])], ids=repr
)
@pytest.mark.parametrize("stride", [None, [], ()], ids=repr)
def test_every_form_of_an_int(kernel, stride):
    x = torch.randn(1, 2, 7, 7)
    assert torch.equal(P.max_pool2d(x, kernel, stride), torch.max_pool2d(x, 3))


def test_a_harmless_huge_window_runs():
    x = torch.randn(1, 2, 3, 4, 5)
    largest = x.amax((2, 3, 4), keepdim=True)
    assert torch.equal(P.max_pool3d(x, 32768, ceil_mode=True), largest)
    assert torch.equal(P.max_pool3d(x, 1, 2**31 - 1, ceil_mode=True), x[:, :, :1, :1, :1])


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_a_quantized_tensor_goes_to_torch_only_in_a_call_that_torch_has():
    x = torch.quantize_per_tensor(torch.rand(1, 2, 4, 4), 0.01, 0, torch.quint8)
    assert torch.equal(P.avg_pool2d(x, 2), torch.nn.functional.avg_pool2d(x, 2))
    assert torch.equal(poolgpu.nn.MaxPool2d(2)(x), torch.nn.MaxPool2d(2)(x))
    for call in (
        lambda: P.maxpool2d(x, 2),
        lambda: P.max_pool2d(x, 2, padding="same"),
        lambda: P.max_pool2d(x, 2, mask=torch.ones(4)),
        lambda: P.max_pool2d(x, 2, padding=1, padding_mode="constant", padding_value=1),
    ):
        with pytest.raises(ArgumentError, match=r"supported dtypes .* not torch\.quint8"):
            call()
