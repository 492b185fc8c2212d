"""The paths of the tensor-op engine on a CPU that small calls do not take."""

import math
import random

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu._engines.tensor import costs
from poolgpu._engines.tensor.native import base
from poolgpu._engines.tensor.strategy import CPU
from poolgpu._ops.tensors import bits, bits_of, rounded
from tests.dispatch.families import each_family, sample, value_and_gradient
from tests.engines.tensor.support import (
    AS_IF_LARGE,
    DTYPES,
    NO_KERNELS,
    SMALL_CHUNKS,
    changed,
    check_random_calls,
    engine_ops,
)
from tests.oracle import Call, Knobs, check, random_call
from tests.oracle.generate import SLIDING, STATISTICS
from tests.watch import FULL

pytestmark = pytest.mark.usefixtures("on_tensor_ops")

KINDS = {
    "any": {"size": (1, 10), "kernel": (1, 4), "work": 4000},
    "plain": {"size": (6, 30), "channels": (1, 9), "option_percent": 5, "work": 8000},
    "options": {"families": (*SLIDING, *STATISTICS), "option_percent": 60, "work": 3000},
    "sorted tiles": {
        "families": ("median", "quantile", "mode"),
        "stride": (1, 2),
        "kernel": (2, 9),
        "size": (8, 30),
        "work": 30_000,
    },
    "long windows": {"ranks": (1,), "size": (30, 300), "kernel": (7, 130), "work": 8000},
    "wide windows": {"ranks": (2,), "size": (4, 26), "kernel": (5, 21), "work": 20_000},
}
each_kind = pytest.mark.parametrize("knobs", KINDS.values(), ids=[*KINDS])


@each_kind
def test_its_own_algorithms(knobs):
    with changed(*NO_KERNELS, *AS_IF_LARGE):
        check_random_calls(250 if FULL else 100, dtypes=DTYPES, **knobs)


@each_kind
def test_planes_and_windows_cut_into_chunks(knobs):
    with changed(*NO_KERNELS, *AS_IF_LARGE, *SMALL_CHUNKS):
        check_random_calls(80 if FULL else 25, dtypes=DTYPES, **knobs)


@pytest.mark.parametrize("most_bytes", [base.MOST_BYTES, 2000], ids=["whole", "in parts"])
def test_torchs_kernels_wherever_they_may_be_taken(most_bytes):
    limits = (base, "MOST_BYTES", most_bytes), (CPU, "chunk_bytes", most_bytes)
    with changed((costs, "_OP", math.inf), *limits):
        families = ("avg", "max", "min", "sum", "adaptive_avg", "adaptive_max", "global_avg")
        knobs = {"size": (4, 40), "channels": (1, 9), "options": ("dilation", "same"), "work": 9000}
        check_random_calls(400 if FULL else 200, families=families, dtypes=DTYPES[:14], **knobs)


@pytest.mark.parametrize("values", ["ties", "negative", "specials", "constant"])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("changes", [(), NO_KERNELS], ids=["kernels", "own"])
def test_ties_zeros_nan_and_infinities_at_each_rank(values, layout, changes):
    window = {"kernel_size": 3, "stride": 2, "padding": 1}
    with changed(*changes, *AS_IF_LARGE):
        for seed, rank in enumerate((1, 2, 3) * 4):
            for name in ("max", "min"):
                call = Call(f"{name}_pool{rank}d", (2, 9, *[6] * rank), window, layout=layout)
                check(call, seed, values=values, gradient=seed % 2 == 0)


@pytest.mark.parametrize("name", ["torch", "auto"])
def test_an_unbatched_volume_with_its_channels_innermost(name):
    x = torch.full((4, 2, 2, 3), -math.inf).permute(3, 0, 1, 2).requires_grad_()
    with poolgpu.backend(name):
        y, indices = P.max_pool3d(x, 2, return_indices=True)
    assert indices.flatten(1).tolist() == [[0, 8]] * 3
    assert torch.autograd.grad(y.sum(), x)[0].flatten(1).nonzero()[:, 1].tolist() == [0, 8] * 3


@pytest.mark.parametrize("pool", [P.max_pool2d, P.adaptive_max_pool2d])
def test_indices_without_a_gradient_come_straight_from_torchs_kernel(pool):
    x = sample((2, 16, 12, 12)).contiguous(memory_format=torch.channels_last)
    with engine_ops() as mode:
        found = pool(x, 2, return_indices=True)
    assert mode.kernels() == ["max_pool2d_with_indices"]
    assert_close(found, getattr(torch.nn.functional, pool.__name__)(x, 2, return_indices=True))


@pytest.mark.parametrize("mode", [None, "reflect", "symmetric", "replicate", "circular"])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (6, 1), (19, 3)])
def test_a_blur_in_tiles_reads_the_cells_that_its_padding_repeats(kernel, stride, mode):
    call = Call(
        "blur_pool", (1, 1, 23, 30), {"kernel_size": kernel, "stride": stride, "padding_mode": mode}
    )
    with changed(*SMALL_CHUNKS):
        check(call, values="normal")


@pytest.mark.parametrize("values", ["huge", "tiny", "wide", "ties"])
def test_a_norm_leaves_float32_where_that_is_too_narrow(values):
    rng, knobs = random.Random(0), Knobs(families=("lp", "gem"), ranks=(2,), work=3000)
    with changed(*AS_IF_LARGE):
        for seed in range(60 if FULL else 30):
            check(random_call(rng, knobs), seed, values=values)


def test_a_far_spike_changes_no_bit_of_a_norm():
    x = sample((1, 4, 160, 160))
    spiked = x.clone()
    spiked[0, 0, 0, 0] = 1e30
    plain, found = (P.lp_pool2d(each, 2, 3, 2).flatten() for each in (x, spiked))
    assert found[0] == spiked.max()
    assert torch.equal(found[1:], plain[1:])


@pytest.mark.parametrize(
    "pool", [P.max_pool2d, P.avg_pool2d, P.median_pool2d, P.mode_pool, P.var_pool]
)
def test_cost_follows_the_clipped_window(pool):
    """Two windows an axis, which between them use most of a kernel of a billion cells."""
    x = sample((1, 1, 7, 7))
    options = {"count_include_pad": False} if pool is P.avg_pool2d else {}

    def huge(x):
        return pool(x, 32_768, 32_000, ((32_764, 32_000), (32_764, 32_000)), **options)

    def clipped(x):
        parts = [x[..., :rows, :columns] for rows in (4, 7) for columns in (4, 7)]
        return torch.cat([pool(part, part.shape[2:]) for part in parts], -1).view(1, 1, 2, 2)

    assert_close(value_and_gradient(huge, x), value_and_gradient(clipped, x))


@pytest.mark.parametrize("pool", [P.max_pool2d, P.avg_pool2d, P.sum_pool2d, P.min_pool2d])
def test_work_grows_with_the_logarithm_of_the_window(pool):
    def cells_written(kernel):
        with changed(*NO_KERNELS), engine_ops() as mode:
            value_and_gradient(lambda x: pool(x, kernel, 1, kernel // 2), sample((1, 1, 512, 512)))
        return mode.cells

    assert cells_written(127) < cells_written(15) * math.log(127) / math.log(15) * 1.25


def test_a_long_sum_keeps_its_precision():
    x = torch.full((1, 3, 200_000), 0.1)
    for layout in x, x.mT.contiguous().mT:
        assert_close(P.global_avg_pool(layout), x[..., :1], rtol=1e-6, atol=0)


@each_family
def test_override_does_not_reach_it(pool):
    expected = value_and_gradient(pool, sample())
    with poolgpu.override():
        assert_close(value_and_gradient(pool, sample()), expected)


@pytest.mark.parametrize("dtype", DTYPES[6:], ids=str)
def test_constants_have_the_bits_that_torch_gives_them(dtype):
    dtype = getattr(torch, dtype)
    values = [0, 1]
    if dtype.is_floating_point:
        values += [-0.0, 0.1, -2.5, 1.00390625, 1.01171875, 65520.0, 1e-40, 1e39, -math.inf]
    elif dtype != torch.bool:
        values += [torch.iinfo(dtype).min, torch.iinfo(dtype).max]
    assert [bits_of(each, dtype) for each in values] == [bits(rounded(v, dtype)) for v in values]
