"""Each kernel against the oracle. Each dtype and option is a build, so by default some are left."""

import math
import random
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu._arguments.request import as_channels_last
from poolgpu._engines.cpp import library
from poolgpu._ops.op import unpacked
from tests.engines.cpp.support import SMALL_TASKS, on_kernels, twice
from tests.oracle import FLOATS, Call, Knobs, check, check_given, operands, random_call
from tests.watch import FULL

SHAPES = (
    {},
    {"size": (1, 70), "kernel": (1, 40), "stride": (1, 9)},
    {"size": (5, 40), "kernel": (9, 24), "stride": (1, 2)},
    {"size": (20, 900), "kernel": (1, 700), "ranks": (1, 2), "square_percent": 0},
    {"channels": (1, 70)},
)
OPTIONS = "same", "causal", "pairs", "dilation", "dim", "whole"
ONE, TWO = ("float32",), ("float32", "bfloat16")
# The families, the dtypes that get a default run, and the source that must serve them.
KINDS = {
    "sums": (("avg", "sum", "adaptive_avg", "global_avg"), TWO, "sums.cpp"),
    "extremes": (("max", "adaptive_max", "global_max"), TWO, "extremes.cpp"),
    "fractional": (("fractional",), TWO, "fractional.cpp"),
    "unpooling": (("unpool",), ONE, "unpooling.cpp"),
    "boxes": (("roi_align", "roi_pool"), ONE, "boxes.cpp"),
    "segments": (("segment",), ONE, "segments.cpp"),
    "variances": (("std",), ("float64",), "rolling.cpp"),
    "wholes": (("std", "logsumexp"), ONE, "wholes.cpp"),
}
if FULL:
    KINDS["norms"] = ("lp", "global_lp"), ONE, "norms.cpp"
    KINDS["minima"] = ("min", "global_min"), ONE, "extremes.cpp"


def check_random_calls(families, dtypes, count):
    rng = random.Random(repr(families))
    for seed in range(count):
        knobs = {"batch": (1, 4), "channels": (1, 10), **rng.choice(SHAPES)}
        knobs = Knobs(
            families=families,
            dtypes=dtypes,
            options=(*OPTIONS, "absolute"),
            option_percent=20,
            work=300_000 if FULL else 40_000,
            **knobs,
        )
        call = random_call(rng, knobs)
        is_again = seed % 2 and call.arguments.get("_random_samples", 0) is not None
        function = twice(call.target()) if is_again else None
        check(call, seed, gradient=seed % 3 > 0, function=function)


@pytest.mark.parametrize("kind", KINDS)
def test_random_calls(kind):
    families, dtypes, source = KINDS[kind]
    for changes in (), SMALL_TASKS:
        with on_kernels(*changes) as runs:
            check_random_calls(families, FLOATS if FULL else dtypes, 1500 if FULL else 60)
        assert runs[source] >= 5


def test_a_processor_without_avx2():
    families = [name for names, *_ in KINDS.values() for name in names]
    with on_kernels((library, "vectors", lambda: (16, ""))) as runs:
        library._function.cache_clear()
        try:
            if FULL:
                check_random_calls(tuple(families), ONE, 2000)
            for layout in "contiguous", "channels_last":
                arguments = {"kernel_size": 3, "stride": 2, "padding": 1}
                check(Call("max_pool2d", (2, 3, 19, 37), arguments, layout=layout))
        finally:
            library._function.cache_clear()
    assert runs["extremes.cpp"] and runs["winners.cpp"]


@pytest.mark.parametrize(
    ("p", "absolute", "dtype"),
    [(2, False, "bfloat16"), (3, False, "float32"), (1, True, "float32"), (2.3, True, "float32")],
)
def test_norms(p, absolute, dtype):
    arguments = {"norm_type": p, "kernel_size": 3, "stride": 2, "absolute": absolute}
    with on_kernels() as runs:
        for values in "normal", "ties", "specials", "huge", "tiny":
            for layout, ceil_mode in ("contiguous", False), ("channels_last", True):
                options = arguments | {"ceil_mode": ceil_mode}
                check(Call("lp_pool2d", (2, 5, 12, 18), options, dtype, layout), values=values)
    assert runs["norms.cpp"] >= 15


@pytest.mark.parametrize("values", ["normal", "specials", "tiny", "huge"])
def test_float16_and_a_min(values):
    with on_kernels() as runs:
        for name in "min_pool2d", "avg_pool2d":
            call = Call(name, (2, 3, 9, 30), {"kernel_size": 3, "stride": 1}, "float16")
            check(call, values=values, gradient=name == "min_pool2d")
    assert runs["extremes.cpp"] and runs["sums.cpp"]


def test_every_float16_and_bfloat16_passes_through_a_max_unchanged():
    with on_kernels() as runs:
        for dtype, pool in (torch.float16, P.min_pool1d), (torch.bfloat16, P.max_pool1d):
            bits = torch.arange(-(1 << 15), 1 << 15).short()
            x = bits.repeat_interleave(2).view(dtype)[None].requires_grad_()
            assert torch.equal(pool(x, 2).detach().view(torch.int16)[0], bits)
    assert runs["extremes.cpp"] == 2


def agrees_with_tensor_ops(pool, x):
    """On whole numbers, sums are exact in any order, and a max has many ties."""
    with poolgpu.backend("torch"):
        wanted = pool(x.requires_grad_())
    grad = torch.randint_like(unpacked(wanted)[0], -9, 9)
    with torch.no_grad():
        alone = pool(x)
    found = pool(x)
    assert_close((alone, found), (wanted, wanted), rtol=0, atol=0)
    slopes = [torch.autograd.grad(unpacked(y)[0], x, grad) for y in (found, wanted)]
    assert_close(*slopes, rtol=0, atol=0)


@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (3, 1), (5, 3), (20, 1), (40, 2), (45, 45)])
def test_every_width_of_row(kernel, stride):
    """Vectors run over the ends of rows, by another amount at each width."""
    torch.manual_seed(0)
    with on_kernels() as runs:
        for width in range(1, 70):
            x = torch.randint(-9, 9, (2, 50, width)).float()
            agrees_with_tensor_ops(lambda x: P.sum_pool(x, kernel, stride, "same", dim=1), x)
            agrees_with_tensor_ops(
                lambda x: P.max_pool(x, kernel, stride, "same", dim=1, return_indices=True), x
            )
    assert runs["sums.cpp"] == 3 * 69 and runs["extremes.cpp"] == 2 * 69


def test_larger_calls_than_the_oracle_holds():
    rng = random.Random(0)
    torch.manual_seed(0)
    for number in range(20_000 if FULL else 100):
        rank, cells = rng.randint(1, 3), 2 ** rng.uniform(6, 17 if FULL else 14)
        planes = rng.randint(1, 3), round(2 ** rng.uniform(0, 7)) if number % 2 else 1
        side = max(cells / math.prod(planes), 2) ** (1 / rank)
        sizes = [math.ceil(side * 2 ** rng.uniform(-1, 1)) for _ in range(rank)]
        kernel = [round(size ** rng.random()) for size in sizes]
        stride = [rng.choice([1, 1, 2, k, rng.randint(1, 2 * k)]) for k in kernel]
        padding = [(rng.randrange(k), rng.randrange(k)) if number % 3 else 0 for k in kernel]
        outs = [max(round((2 * size) ** rng.random()), 1) for size in sizes]
        x = torch.randint(-9, 9, (*planes, *sizes)).float()
        x = as_channels_last(x) if rng.random() < 0.5 else x
        sliding = {"kernel_size": kernel, "stride": stride, "padding": padding}
        pool = rng.choice(
            [
                partial(P.sum_pool, **sliding),
                partial(P.max_pool, **sliding),
                partial(P.max_pool, **sliding, return_indices=True),
                partial(getattr(P, f"adaptive_max_pool{rank}d"), output_size=outs),
            ]
        )
        with on_kernels(*SMALL_TASKS * (rng.random() < 0.3)) as runs:
            agrees_with_tensor_ops(pool, x)
        assert runs, (pool, x.shape)


@pytest.mark.parametrize("size", [5560, 7777, 30011, 38921, 100003])
def test_adaptive_windows_whose_edges_drift(size):
    with on_kernels():
        check(Call("adaptive_avg_pool1d", (1, 2, 38922), {"output_size": size}))


@pytest.mark.parametrize("padding", ["causal", "same", 0])
def test_a_rolling_deviation_in_float64(padding):
    walk = torch.randn(2, 1, 700, generator=torch.Generator().manual_seed(0)).double().cumsum(-1)
    walk[1, 0, 100:200], walk[1, 0, 319], walk[1, 0, 500] = 7, 1e200, math.nan
    walk[0, 0, 39::40] = 1e4  # Anchors that lie far out.
    arguments = {"kernel_size": 40, "stride": 1, "padding": padding, "correction": 0}
    with on_kernels() as runs:
        for offset in 0, 1e5, 1e13:
            check_given("std_pool", P.std_pool, walk + offset, arguments)
    assert runs["rolling.cpp"] == 3


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_many_boxes_on_few_cells(name, layout):
    x, _ = operands(Call("max_pool2d", (2, 140, 5, 6), {"kernel_size": 1}), values="normal")
    corners = torch.rand(120, 4, generator=torch.Generator().manual_seed(0)).cumsum(1) * 1.5
    boxes = torch.cat([torch.arange(120)[:, None] // 100, corners], 1)
    with on_kernels() as runs:
        arguments = {"boxes": boxes, "output_size": (3, 4)}
        check_given(name, getattr(P, name), x.to(memory_format=layout), arguments)
    assert runs["box_gradients.cpp"] == 1


@pytest.mark.parametrize("reduce", ["mean", "max"])
@pytest.mark.parametrize("channels", [1, 9, 40])
def test_long_and_empty_segments(reduce, channels):
    x = torch.randn(3000, channels, generator=torch.Generator().manual_seed(0))
    x[5:9] = 3e38
    lengths = torch.tensor([0, 2500, 1, 0, 40, 459, 0])
    index = torch.repeat_interleave(lengths)
    with on_kernels() as runs:
        for given in {"lengths": lengths}, {"index": index.flip(0), "size": 7}:
            check_given("segment_pool", twice(P.segment_pool), x, {"reduce": reduce, **given})
    assert runs["segments.cpp"] == 6
