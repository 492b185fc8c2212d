"""Tensors reach the device, and come back, whichever way their bytes are copied."""

import pytest
import torch
import torch.nn.functional as F

import poolgpu
from poolgpu import functional as P


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
@pytest.mark.parametrize("width", [1, 3, 9, 57, 131, 70_001])
def test_rows_of_any_width_come_back_without_gaps(width, dtype):
    x = torch.randint(100, (1, 300_000 // width, 2 * width)).to(dtype)
    y = P.max_pool1d(x, 2)
    assert y.is_contiguous()
    assert y.untyped_storage().nbytes() == y.nbytes
    assert torch.equal(y, x.unflatten(-1, (width, 2)).amax(-1))


@pytest.mark.parametrize("side", [4, 600])
def test_a_tensor_whose_memory_is_not_its_values(side):
    x = torch.randn(1, 1, side, side)
    assert torch.equal(P.max_pool2d(x._neg_view(), 2), F.max_pool2d(-x, 2))
    assert not P.max_pool2d(torch._efficientzerotensor(x.shape), 2).any()
    shifted = torch.cat([x, -x])[1:]
    assert torch.equal(P.max_pool2d(shifted, 2), F.max_pool2d(-x, 2))


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ({"kernel_size": 1}, {"kernel_size": True}),
        ({"kernel_size": 2}, {"kernel_size": 2.0}),
        ({"kernel_size": (1, 2)}, {"kernel_size": (True, 2)}),
        ({"kernel_size": (1, 2)}, {"kernel_size": (1.0, 2)}),
        ({"kernel_size": 2, "ceil_mode": True}, {"kernel_size": 2, "ceil_mode": 1}),
    ],
)
def test_an_earlier_call_does_not_excuse_an_equal_argument_of_another_type(good, bad):
    x = torch.randn(1, 1, 4, 4)
    P.avg_pool2d(x, **good)
    with pytest.raises(poolgpu.ArgumentError, match=list(bad)[-1]):
        P.avg_pool2d(x, **bad)


def test_an_earlier_call_does_not_settle_the_format_or_the_dtype():
    x, edges = torch.ones(2, 3, 4, 4), {"padding_mode": "constant", "padding_value": 300}
    assert P.max_pool2d(x, 3, 1, 1, **edges).is_contiguous()
    last = x.contiguous(memory_format=torch.channels_last)
    assert P.max_pool2d(last, 3, 1, 1, **edges).stride() == last.stride()
    with pytest.raises(poolgpu.ArgumentError, match="padding_value"):
        P.max_pool2d(x.byte(), 3, 1, 1, **edges)
