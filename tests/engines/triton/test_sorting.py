"""Medians and quantiles: the paths that the properties' small calls seldom reach."""

import random

import pytest
import torch

import poolgpu
from poolgpu import functional as P
from poolgpu._engines.triton import frame
from poolgpu._engines.triton.sorting import network, tiles, tiling
from tests.engines.tensor.support import changed
from tests.engines.triton.interpreter import on_triton
from tests.engines.triton.test_traversals import kernels_of, over_a_disk, window
from tests.oracle import FLOATS, Call, Knobs, Mask, random_call
from tests.watch import FULL

ALONE, SHARED = ["tile_keys", "pick_sorted"], ["tile_keys", "mark_bins", "search_bins"]
ALWAYS_SHARING = (tiling, "_LAUNCH", -(2**60)), (tiling, "_FEWEST_WINDOWS", 2)
NO_NETWORK = ((network, "MAX_TAPS", 1),)
FEW_TILES_AT_ONCE = ((tiles, "_WORKSPACE", 20_000),)


@pytest.fixture(autouse=True)
def no_tiling_is_remembered(monkeypatch):
    monkeypatch.setattr(tiles, "tiling_for", tiling.tiling_for.__wrapped__)


@pytest.mark.parametrize(
    ("name", "arguments", "dtype", "values"),
    [
        ("median_pool", window(7, return_indices=True), "float32", "ties"),
        ("median_pool", window(7), "float64", "specials"),
        ("quantile_pool", window(5, q=0.9, mask=Mask((1, 1, 11, 9))), "bfloat16", "normal"),
        ("quantile_pool", over_a_disk(7, q=0.25, padding_mode="reflect"), "float16", "denormals"),
    ],
)
def test_a_small_window_is_one_kernel(name, arguments, dtype, values):
    names = kernels_of(Call(name, (1, 2, 11, 9), arguments, dtype), values=values)
    assert names[0] == "sorting_network" and not {*ALONE, *SHARED} & set(names)


@pytest.mark.parametrize("kernel", [3, 9])
def test_the_first_zero_gives_its_sign_without_winners(kernel):
    x = torch.zeros(1, 1, 10, 12).copysign(torch.randn(10, 12))
    with changed(*ALWAYS_SHARING), on_triton():
        y = P.median_pool(x, kernel, 1)
    assert torch.equal(y.signbit(), x[..., : 1 - kernel, : 1 - kernel].signbit())


@pytest.mark.parametrize(
    ("name", "shape", "arguments", "values"),
    [
        ("median_pool", (1, 1, 8, 40), window((4, 13), return_indices=True), "ties"),
        ("quantile_pool", (1, 1, 380), window(101, q=0.9, mask=Mask((1, 1, 380))), "normal"),
        ("quantile_pool", (1, 1, 200), window(51, 2, q=0.3, dilation=3), "specials"),
        ("median_pool", (1, 1, 10, 10), over_a_disk(9), "ties"),
    ],
)
def test_large_windows_share_a_sorted_tile(name, shape, arguments, values):
    with changed(*ALWAYS_SHARING):
        names = kernels_of(Call(name, shape, arguments), values=values)
    assert [each for each in names if each in SHARED] == SHARED


@pytest.mark.parametrize("values", ["ties", "specials"])
def test_long_rows_are_sorted_one_at_a_time(values):
    with changed(*FEW_TILES_AT_ONCE):
        call = Call("quantile_pool", (1, 3, 70, 1000), {"q": 0.37}, layout="channels_last")
        assert kernels_of(call, values=values, gradient=False) == ALONE * 3


@pytest.mark.parametrize(
    "changes",
    [
        (*NO_NETWORK, *FEW_TILES_AT_ONCE),
        (*NO_NETWORK, *ALWAYS_SHARING),
        (*NO_NETWORK, *ALWAYS_SHARING, *FEW_TILES_AT_ONCE, (frame, "WIDE", 0)),
        ((frame, "WIDE", 0),),
    ],
    ids=["alone", "shared", "shared, in batches and 64 bits", "networks in 64 bits"],
)
def test_random_calls(changes):
    rng = random.Random(len(changes))
    knobs = Knobs(("median", "quantile"), dtypes=FLOATS, channels=(1, 2), stride=(1, 2), work=2000)
    with changed(*changes):
        for seed in range(100 if FULL else 3):
            assert kernels_of(random_call(rng, knobs), seed=seed, gradient=seed % 3 > 0)


def test_cells_that_lie_over_2_to_the_31_apart():
    x = torch.empty_strided((1, 9, 9), (1, 2**28, 3), dtype=torch.float16)
    x.copy_(torch.randn(x.shape))
    for kernel in (3, 8):
        with poolgpu.backend("torch"):
            expected = P.median_pool2d(x.contiguous(), kernel, 1, 1)
        with on_triton():
            assert torch.equal(P.median_pool2d(x, kernel, 1, 1), expected)


def test_loads_grow_with_the_root_of_a_window():
    def loads(kernel):
        with changed(*ALWAYS_SHARING), on_triton() as launches:
            y = P.median_pool(torch.randn(1, 1, 2 * kernel), kernel, 1, "same")
        return sum(each.loads for each in launches) / y.numel()

    assert loads(63 * 16) <= 4 * loads(63)


def test_it_says_why_it_leaves_huge_overlapping_windows():
    with poolgpu.backend("triton"), pytest.raises(poolgpu.DeviceError, match="that overlap"):
        P.median_pool(torch.empty(1, 1, 2**23), 2**22, 1)
