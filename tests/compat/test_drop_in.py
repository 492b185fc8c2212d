"""Under `convert` and `override`, a call that worked with torch gives what it gave."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import poolgpu
import poolgpu.functional as P
from poolgpu import ArgumentError
from tests.watch import FULL

NAMES = [name for name in P.__all__ if name in vars(F)]
INF = float("inf")


def laid_out(shape, draw):
    """A tensor whose axes lie in any order, with gaps, repeats or odd strides on axes of 1."""
    order, strides, step = list(range(len(shape))), [0] * len(shape), draw.choice([1, 1, 1, 2])
    if draw.random() < 0.6:
        order.append(order.pop(draw.choice([0, 1, 1, 1])))
    elif draw.random() < 0.5:
        draw.shuffle(order)
    for dim in reversed(order):
        is_odd = draw.random() < (0.2 if shape[dim] == 1 else 0.02)
        strides[dim] = draw.choice([0, 1, 999]) if is_odd else step
        step *= shape[dim] + (draw.random() < 0.1)
    cells = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) + 1
    return torch.rand(cells).as_strided(shape, strides)


def any_call(name, draw):
    rank = int(next(filter(str.isdigit, name)))
    planes = [draw.choice([1, 2, 3]) for _ in range(draw.choice([1, 2, 2]))]
    sizes = [draw.choice([3, 4] if "fractional" in name else [1, 4, 4]) for _ in range(rank)]
    x = laid_out([*planes, *sizes], draw).requires_grad_(draw.random() < 0.5)
    kernel = [draw.choice([1, size]) for size in sizes]
    if "unpool" in name:
        return x, laid_out(x.shape, draw).long(), 2
    if "lp" in name:
        return x, draw.choice([2, INF, -INF]), kernel if rank > 1 else kernel[0]
    return (x, 1, draw.choice([1, 2])) if "fractional" in name else (x, kernel)


def strides(results):
    return [each.stride() for each in (results if isinstance(results, tuple) else [results])]


@pytest.mark.parametrize("name", NAMES)
def test_results_have_torchs_strides(name, any_backend):
    draw = random.Random(name)
    for _ in range(200 if FULL else 1 if any_backend == "webgpu" else 20):
        x, *arguments = any_call(name, draw)
        try:
            expected = getattr(F, name)(x, *arguments)
        except RuntimeError as error:  # In 3d, torch takes some unbatched inputs for 2d batches.
            assert "Unsupported memory format" in str(error) and x.dim() == 4
            continue
        with poolgpu.override():
            results = getattr(F, name)(x, *arguments)
        assert strides(results) == strides(expected), (x.shape, x.stride(), arguments)


@pytest.mark.parametrize("pool", [nn.AvgPool3d(2), nn.AdaptiveMaxPool3d(2, True)], ids=repr)
def test_a_result_in_another_format_has_the_values_and_derivatives(pool, backend):
    x = torch.rand(2, 4, 4, 4, 3).movedim(-1, 1).requires_grad_()

    def results():
        def values(x):
            return (y[0] if isinstance(y := pool(x), tuple) else y).relu_().view(len(x), -1)

        gradient = torch.autograd.grad(values(x).square().sum(), x)
        tangent = torch.func.jvp(values, (x,), (x.square(),))
        return pool(x), gradient, tangent, torch.vmap(values)(x[None])

    expected = results()
    assert not P.avg_pool3d(x, 2).is_contiguous()
    poolgpu.convert(pool)
    assert_close(results(), expected)
    poolgpu.revert(pool)


@pytest.mark.parametrize(
    ("device", "name", "keeps"),
    [
        ("cuda", "max_unpool2d", False),
        ("cuda", "max_pool1d", True),
        ("mps", "avg_pool3d", True),
        ("xpu", "max_unpool3d", True),
    ],
)
def test_other_devices_have_formats_of_their_own(device, name, keeps):
    from torch._subclasses import FakeTensorMode

    from poolgpu._compat.formats import formatter

    with FakeTensorMode():
        shape = (2, 3, *[1] * (int(name[-2]) - 1), 4)
        x = torch.empty_strided(shape, (12, 1, *[12] * (len(shape) - 3), 3), device=device)
    y = torch.empty(shape)
    assert formatter(name)(x, y, (x,), {}).is_contiguous() != keeps
    assert (
        formatter(name)(torch.empty_strided(shape, x.stride()), y, (), {}).is_contiguous() == keeps
    )


X = torch.arange(32.0).view(1, 2, 4, 4)
ONLY_TORCH = {
    "integers in Lp": (lambda: nn.LPPool2d(2, 2), X.long()),
    "mkldnn": (
        lambda: nn.MaxPool2d(2),
        X.to_mkldnn() if torch.backends.mkldnn.is_available() else X,
    ),
    "complex": (lambda: nn.AdaptiveAvgPool2d(1), X * 1j),
    "an empty axis": (lambda: nn.AdaptiveAvgPool2d(1), X[..., :0]),
    "no channels": (lambda: nn.AdaptiveAvgPool2d(1), X[0, 0]),
    "negative padding": (lambda: nn.MaxUnpool2d(2, padding=-1), X, X.long()),
    "a kernel past the limit": (lambda: nn.AvgPool1d(2**30, 1, 2**29), X[0, 0, :1, :1]),
}


@pytest.mark.parametrize("case", ONLY_TORCH)
def test_a_call_that_only_torch_takes_goes_to_it(case, any_backend):
    make, *inputs = ONLY_TORCH[case]
    expected = make()(*inputs).to_dense()
    assert_close(poolgpu.convert(make())(*inputs).to_dense(), expected, equal_nan=True)
    with poolgpu.override():
        assert_close(make()(*inputs).to_dense(), expected, equal_nan=True)


def test_a_power_for_each_channel_and_an_out_argument_go_to_torch():
    p, out = torch.tensor([1.0, 2.0]).view(2, 1, 1), torch.empty(0)
    with poolgpu.override():
        norms = F.lp_pool2d(X, p, 2)
        F.avg_pool2d(X, 2, out=out)
    assert_close((norms, out), (F.lp_pool2d(X, p, 2), F.avg_pool2d(X, 2)))


def test_a_refusal_stands_where_torch_lacks_an_option_or_refuses_too():
    with poolgpu.override():
        with pytest.raises(ArgumentError, match="supported dtypes"):
            F.lp_pool2d(X.long(), 2, 2, absolute=True)
        with pytest.raises(ArgumentError, match="kernel_size=5"):
            F.max_pool2d(X, 5)
        with pytest.raises(ArgumentError, match="indices"):
            F.max_unpool2d(X, X.long() + 99, 2)


def test_a_subclass_finds_its_handler_of_torchs_function(calls):
    handlers = {F.max_pool2d: lambda *_, **__: "handled"}

    class Handling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function in handlers:
                return handlers[function](*args, **kwargs or {})
            return super().__torch_function__(function, types, args, kwargs)

    x = X.as_subclass(Handling)
    assert poolgpu.convert(nn.MaxPool2d(2))(x) == "handled"
    with poolgpu.override():
        assert F.max_pool2d(x, 2) == "handled"
        assert type(F.avg_pool2d(x, 2)) is Handling
    assert len(calls) == 1


def test_a_device_tensor_stays_on_the_adapter():
    x = torch.rand(1, 2, 2, 2, 3).movedim(-1, 1)
    result = poolgpu.convert(nn.AvgPool3d(2))(poolgpu.to_device(x))
    assert_close(result.to_torch(), F.avg_pool3d(x, 2))
