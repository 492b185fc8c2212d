"""An average that fits its dtype does not overflow on the way, nor lose its smallest numbers."""

import itertools
import math
import random
from fractions import Fraction

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu._ops import overflow
from poolgpu.testing import reference
from tests.watch import FULL

AVERAGES = {
    "small": lambda x: P.avg_pool2d(x, 2),
    "uneven": lambda x: P.avg_pool2d(x, 3, 2, 1, True, False),
    "wide": lambda x: P.avg_pool2d(x, 21, 1, 10),
    "row": lambda x: P.avg_pool2d(x, (1, 19), (1, 2)),
    "divisor": lambda x: P.avg_pool2d(x, 3, divisor_override=11),
    "masked": lambda x: P.avg_pool2d(x, 5, 1, mask=torch.arange(x.shape[-1]) % 3 > 0),
    "reflected": lambda x: P.avg_pool2d(x, 5, 1, 2, padding_mode="reflect"),
    "adaptive": lambda x: P.adaptive_avg_pool2d(x, 5),
    "global": P.global_avg_pool,
}
each_average = pytest.mark.parametrize("pool", AVERAGES.values(), ids=[*AVERAGES])


def cells(dtype, planes=1):
    return (torch.rand(1, planes, 24, 24, generator=torch.Generator().manual_seed(0)) + 0.9).to(
        dtype
    )


def top(dtype):
    return 2.0 ** (math.frexp(torch.finfo(dtype).max)[1] - 1)


def test_four_of_the_largest_power_of_two(any_backend):
    assert P.avg_pool1d(torch.full((1, 4), 2.0**127), 4).tolist() == [[2.0**127]]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, torch.float32) for name in AVERAGES]
    + [*itertools.product(AVERAGES if FULL else ["uneven"], [torch.bfloat16, torch.float64])],
    ids=str,
)
def test_near_the_top_of_the_dtype(name, dtype, any_backend):
    x, pool = cells(dtype).requires_grad_(), AVERAGES[name]
    y = pool(x)
    huge = pool(x * top(dtype))
    assert_close(huge / top(dtype), y)
    gradient = torch.ones_like(y)
    (wanted,) = torch.autograd.grad(y, x, gradient, retain_graph=True)
    (found,) = torch.autograd.grad(y, x, gradient * top(dtype) / 4)
    assert_close(found / top(dtype) * 4, wanted)


@each_average
def test_an_overflow_changes_no_other_window(pool, any_backend):
    x = cells(torch.float32, planes=4)
    x[0, 0] *= 2.0**-120
    x[0, 2, 5, 5] = math.nan
    x[0, 3, 5, 5] = math.inf
    wanted = pool(x)
    x[0, 1] *= 2.0**127
    found = pool(x)
    assert_close(found[0, 1] / 2.0**127, wanted[0, 1])
    assert_close(found[0, [0, 2, 3]], wanted[0, [0, 2, 3]], rtol=0, atol=0, equal_nan=True)


@each_average
def test_the_smallest_normal_numbers_keep_their_digits(pool, any_backend):
    x = cells(torch.float32) + 3  # So that a window of three quarters padding is normal too.
    assert_close(pool(x * 2.0**-126) * 2.0**126, pool(x), rtol=1e-6, atol=0)


def test_constant_padding_near_the_top(any_backend):
    y = P.avg_pool1d(torch.zeros(1, 1), 5, 1, 2, padding_mode="constant", padding_value=2.0**127)
    assert_close(y, torch.tensor([[0.8 * 2.0**127]]))


@each_average
def test_on_the_device(pool):
    x = cells(torch.float32)
    grown = P.sum_pool2d(poolgpu.to_device(x * 2.0**125), (1, 3), 1, "same")
    assert_close(pool(grown).to_torch() / 2.0**125, pool(P.sum_pool2d(x, (1, 3), 1, "same")))


@pytest.mark.parametrize(("special", "p", "expected"), [(math.inf, 2, math.inf), (0, -2, 0)])
def test_an_infinite_power_outlasts_the_scaling_of_its_sum(special, p, expected, any_backend):
    windows = list(itertools.permutations([special, 1e-300, 1.0, 1e300]))
    x, pool = torch.tensor(windows, dtype=torch.float64).view(-1, 2, 2), poolgpu.nn.LPPool2d(p, 2)
    assert pool(x).flatten().tolist() == [expected] * len(windows)
    if any_backend == "torch":  # An export is the same under every backend.
        assert torch.equal(torch.export.export(pool, (x,)).module()(x), pool(x))


STAMP = 1_760_000_000_000_000_000
ENDS = torch.iinfo(torch.int64).min, torch.iinfo(torch.int64).max


def test_the_mean_of_timestamps(any_backend):
    assert P.avg_pool(torch.full((8,), STAMP), 8).tolist() == [STAMP]


@pytest.mark.parametrize("divisor", [-1, -2])
def test_a_negative_divisor_at_the_end_of_int64(divisor, any_backend):
    for cell in 2**62, -(2**62) + (divisor == -1):
        mean = P.avg_pool(torch.tensor([cell, cell]), 2, divisor_override=divisor)
        assert mean.tolist() == [2 * cell // divisor]


def test_the_mean_of_timestamps_on_the_adapter():
    stamps = poolgpu.to_device(torch.full((8,), STAMP // 4))
    assert P.avg_pool(P.sum_pool(stamps, 4, 1), 5).to_torch().tolist() == [STAMP]
    assert P.avg_pool(P.sum_pool(stamps, 2, 1), 7).to_torch().tolist() == [STAMP // 2]
    assert P.avg_pool(poolgpu.to_device(torch.full((8,), STAMP)), 8).to_torch().tolist() == [STAMP]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"count_include_pad": False, "ceil_mode": True},
        {"mask": torch.arange(7) % 3 > 0},
        {"padding_mode": "constant", "padding_value": ENDS[0], "mask": torch.arange(7) > 3},
        {"padding_mode": "reflect"},
        {"footprint": torch.eye(3, dtype=torch.bool)},
        {"divisor_override": -11},
        {"divisor_override": ENDS[1]},
    ],
    ids=lambda options: ",".join(options),
)
def test_an_integer_average_is_exact_over_the_whole_range(options, any_backend):
    rng = random.Random(0)
    values = [rng.choice([*ENDS, 0, -1, rng.randint(*ENDS)]) for _ in range(2 * 3 * 6 * 7)]
    x = torch.tensor(values).view(2, 3, 6, 7).to(memory_format=torch.channels_last)
    found = P.avg_pool2d(x, 3, 2, 1, **options)
    assert found.tolist() == reference("avg_pool2d", x, 3, 2, 1, **options).tolist()
    assert found.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("divisor", [5, -7, 2**31, 2**31 + 1, -(2**45) - 1, 2**62 + 3, ENDS[1]])
def test_halves_divide_as_pythons_integers_do(divisor):
    rng = random.Random(0)
    rows = [[rng.choice([*ENDS, 0, 1, rng.randint(*ENDS)]) for _ in range(5)] for _ in range(300)]
    high, low = (half.sum(1) for half in overflow.halves(torch.tensor(rows)))
    found = overflow.quotient(high, low, torch.tensor(divisor), abs(divisor))
    assert found.tolist() == [math.trunc(Fraction(sum(row), divisor)) for row in rows]
