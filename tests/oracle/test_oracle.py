"""The oracle is checked too: it agrees with torch, and it notices wrong answers."""

import random

import pytest
import torch
import torch.nn.functional as F

from tests.oracle import Call, Knobs, Mask, check, random_call

AVG = Call("avg_pool2d", (2, 3, 6, 7), {"kernel_size": 3, "stride": 1})
MAX = Call("max_pool1d", (2, 3, 20), {"kernel_size": 4, "stride": 1, "return_indices": True})


def in_float64(function):
    """`function` in float64, given contiguous gradients, which torch's 3d kernels need."""

    def run(x, **arguments):
        result = function(x.double(), **arguments)
        output, *rest = result if isinstance(result, tuple) else (result,)
        output.register_hook(torch.Tensor.contiguous)
        return (output.to(x.dtype), *rest) if rest else output.to(x.dtype)

    return run


@pytest.mark.parametrize("family", ["avg", "max", "lp", "adaptive_avg", "adaptive_max"])
def test_torch_passes(family):
    knobs = Knobs((family,), ("torch",), layouts=("contiguous",), options=(), dilation=(1, 1))
    rng = random.Random(family)
    for seed in range(60):
        call = random_call(rng, knobs)
        function = in_float64(getattr(F, call.function))
        check(call, seed, values="positive" if family == "lp" else None, function=function)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_a_padding_mode_and_a_mask_mean_what_torch_users_write(mode):
    def by_hand(x, mask, **_):
        weights = F.pad(mask.double().expand_as(x), (1, 2), mode, 1 if mode == "constant" else None)
        sums = F.avg_pool1d(F.pad(x, (1, 2), mode) * weights, 3, 2)
        return sums / F.avg_pool1d(weights, 3, 2).clamp(min=1e-9)

    arguments = {"kernel_size": 3, "stride": 2, "padding": ((1, 2),), "padding_mode": mode}
    call = Call("avg_pool1d", (2, 3, 9), arguments | {"mask": Mask((2, 1, 9))})
    check(call, values="normal", function=in_float64(by_hand))


def last_tie_wins(x, **arguments):
    values, indices = F.max_pool1d(x.flip(-1), **arguments)
    return values.flip(-1), x.shape[-1] - 1 - indices.flip(-1)


def flushing(x, **arguments):
    return F.max_pool1d(x * (x.abs() > 1e-38), **arguments)


def slightly_large(x, **arguments):
    return F.avg_pool2d(x, **arguments) * (1 + 3e-6)


def wrong_in_backward(x, **arguments):
    y = F.avg_pool2d(x, **arguments)
    return y + (y - y.detach()) * 1e-5


def rounding_twice(x, **_):
    return F.avg_pool2d(F.avg_pool2d(x, (3, 1), 1), (1, 3), 1)


@pytest.mark.parametrize(
    ("call", "values", "function", "complaint"),
    [
        (MAX, "ties", last_tie_wins, "output|indices"),
        (MAX, "denormals", flushing, "output"),
        (AVG, "positive", slightly_large, "output"),
        (AVG, "positive", wrong_in_backward, "gradient"),
        (
            Call(AVG.function, AVG.shape, AVG.arguments, "float16"),
            "normal",
            rounding_twice,
            "output",
        ),
        (AVG, "normal", lambda x, **given: F.avg_pool2d(x, **given).mT.contiguous().mT, "strides"),
        (
            Call(AVG.function, AVG.shape, AVG.arguments, flaw="stride"),
            None,
            F.avg_pool2d,
            "accepted",
        ),
    ],
)
def test_a_wrong_answer_fails(call, values, function, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check(call, values=values, function=function)
