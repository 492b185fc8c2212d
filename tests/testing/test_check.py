"""`check` passes right functions, and says what is wrong with the others."""

import pytest
import torch
import torch.nn.functional as F

from poolgpu.testing import check
from poolgpu.testing._call import Call

X = torch.randn(2, 3, 40, generator=torch.Generator().manual_seed(0))
AVG = Call("avg_pool1d", (X, 3), {"stride": 1})
MAX = Call("max_pool1d", (X.round(), 4), {"stride": 1, "return_indices": True})
VAR = Call("var_pool", (X + 1000, 5), {})
LOGSUMEXP = Call("logsumexp_pool", (X * 100, 5), {})
QUANTILE = Call("quantile_pool", (X, 0.3, 5), {})
GEM = Call("gem_pool", (X, torch.tensor([2.0, 3.0, 4.0])), {})


def windows(x, size):
    return x.unfold(-1, size, size)


def variance(x, size):
    return windows(x, size).double().var(-1).float()


def variance_from_two_averages(x, size):
    cells = windows(x, size)
    return (cells.square().mean(-1) - cells.mean(-1).square()) * size / (size - 1)


def gem(x, p):
    return (x.clamp(min=1e-6) ** p[:, None]).mean(-1, keepdim=True) ** (1 / p[:, None])


def last_tie_wins(x, *args, **kwargs):
    values, indices = F.max_pool1d(x.flip(-1), *args, **kwargs)
    return values.flip(-1), x.shape[-1] - 1 - indices.flip(-1)


def steeper(function):
    def wrong_in_backward(*args, **kwargs):
        y = function(*args, **kwargs)
        return y + (y - y.detach()) * 0.01

    return wrong_in_backward


@pytest.mark.parametrize(
    ("function", "call"),
    [
        (F.avg_pool1d, AVG),
        (F.max_pool1d, MAX),
        (variance, VAR),
        (lambda x, size: windows(x, size).logsumexp(-1), LOGSUMEXP),
        (lambda x, q, size: windows(x, size).quantile(q, -1), QUANTILE),
        (gem, GEM),
    ],
)
def test_a_right_function_passes(function, call):
    check(function, call)
    assert not call.args[0].requires_grad


@pytest.mark.parametrize(
    ("function", "call", "complaint"),
    [
        (lambda *a, **k: F.avg_pool1d(*a, **k) * 1.00001, AVG, r"output: .* at \(0, 0, 0\) got"),
        (lambda *a, **k: F.avg_pool1d(*a, **k)[..., 1:], AVG, r"expected \(2, 3, 38\)"),
        (lambda *a, **k: F.avg_pool1d(*a, **k).double(), AVG, "expected .* torch.float32"),
        (lambda *a, **k: F.avg_pool1d(*a, **k).detach(), AVG, "gradient: the output has none"),
        (lambda *a, **k: F.max_pool1d(*a, **k)[0], MAX, "expected the values and the indices"),
        (last_tie_wins, MAX, "indices: "),
        (steeper(F.avg_pool1d), AVG, "gradient: "),
        (steeper(variance), VAR, "gradient: "),
        (variance_from_two_averages, VAR, "output: "),
        (lambda x, size: windows(x, size).exp().sum(-1).log(), LOGSUMEXP, "output: "),
        (lambda x, q, size: windows(x, size).quantile(q + 1e-4, -1), QUANTILE, "output: "),
        (lambda x, p: gem(x, p.detach()), GEM, "gradient of p: "),
    ],
)
def test_a_wrong_function_fails(function, call, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check(function, call)


def test_without_gradients_a_kernel_may_use_numpy_and_work_in_place():
    def in_place(x, *args, **kwargs):
        result = F.avg_pool1d(x, *args, **kwargs)
        x.numpy()[...] = 0
        return result

    with torch.no_grad():
        check(in_place, AVG)
    assert X.any()
