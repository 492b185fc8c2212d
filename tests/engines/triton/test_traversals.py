"""Each path of the traversals, most of which the properties' small calls seldom reach."""

import random

import pytest
import torch

import poolgpu
from poolgpu import functional as P
from poolgpu._engines.triton import frame, tables
from tests.engines.tensor.support import changed
from tests.engines.triton.interpreter import on_triton
from tests.engines.triton.samples import disk
from tests.oracle import FLOATS, Call, Given, Knobs, Mask, check, random_call
from tests.oracle.generate import ASSOCIATIVE, GLOBAL
from tests.watch import FULL

MODES = [None, "constant", "reflect", "replicate", "circular", "symmetric"]


def kernels_of(call, **options):
    """Checks the call, and gives the names of its kernels."""
    with on_triton() as launches:
        check(call, **options)
    return [each.name for each in launches]


def window(kernel, stride=1, padding="same", **options):
    return {"kernel_size": kernel, "stride": stride, "padding": padding, **options}


def over_a_disk(diameter, **options):
    cells = disk(diameter)
    cells[0, 0] = True  # So that its mirror image differs.
    footprint = Given(tuple(cells.shape), tuple(cells.flatten().tolist()), "bool")
    return window(None, footprint=footprint, **options)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(("name", "values"), [("max_pool", "specials"), ("avg_pool", "normal")])
def test_a_long_window_is_scanned(name, values, layout):
    call = Call(name, (1, 8, 47, 30), window((43, 9), (2, 1), dilation=(1, 2)), layout=layout)
    assert kernels_of(call, values=values)[:2] == ["scanned"] * 2


@pytest.mark.parametrize(("shape", "kernel"), [((1, 1, 2400), 2101), ((1, 1, 700, 2), (601, 1))])
@pytest.mark.parametrize(("name", "values"), [("min_pool", "ties"), ("sum_pool", "positive")])
def test_a_block_that_is_longer_than_a_tile_goes_in_chunks(name, values, shape, kernel):
    assert kernels_of(Call(name, shape, window(kernel)), values=values)[0] == "scanned"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("name", "values"), [("max_pool", "ties"), ("avg_pool", "normal")])
def test_each_padding_mode_of_a_long_window(name, values, mode):
    arguments = window((11, 9), padding="causal", padding_mode=mode, mask=Mask((4, 12)))
    assert "scanned" in kernels_of(Call(name, (1, 1, 4, 12), arguments), values=values)


def test_three_axes_are_taken_in_turn():
    call = Call("max_pool3d", (1, 2, 5, 6, 12), window((4, 3, 9), return_indices=True))
    names = kernels_of(call, values="ties")
    assert names[:3] == ["scanned", "unrolled", "unrolled"] and names.count("runs_along") == 3


def test_a_run_may_cross_the_parts_of_a_line():
    for shape, kernel in ((1, 1, 900), 40), ((1, 1, 150, 2), (20, 1)):
        assert "runs_along" in kernels_of(
            Call("max_pool", shape, window(kernel)), values="plateaus"
        )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("max_pool", {"padding_mode": "reflect"}),
        ("min_pool", {"stride": 2, "dilation": (1, 2), "mask": Mask((14, 15))}),
        ("avg_pool", {"stride": 2, "count_include_pad": False}),
        ("sum_pool", {"padding_mode": "replicate"}),
    ],
)
def test_a_large_footprint_is_made_of_spans(name, options):
    call = Call(name, (1, 2, 14, 15), over_a_disk(11) | options)
    assert kernels_of(call, values="ties")[:3] == ["spans", "write_table", "pieces"]


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(("name", "values"), [("max", "specials"), ("avg", "positive")])
def test_a_few_large_planes_go_in_parts(name, values, layout):
    call = Call(f"global_{name}_pool", (1, 8, 180, 190), {}, layout=layout)
    assert kernels_of(call, values=values) == ["looped", "looped", "unrolled"]


def test_a_cell_in_very_many_windows_gathers_them_in_parts():
    call = Call("adaptive_avg_pool1d", (1, 1, 2), {"output_size": 70_001})
    assert kernels_of(call, values="positive") == ["looped"] * 3


def test_a_long_blur_reads_its_weights_from_a_table():
    assert "write_table" in kernels_of(Call("blur_pool", (1, 2, 9, 30), {"kernel_size": (3, 61)}))


SHARE = 1 if FULL else 25
WINDOWS = (*ASSOCIATIVE, "var", "logsumexp", "soft", "blur")
KINDS = {
    "long": Knobs(WINDOWS, ranks=(1, 2), dtypes=FLOATS, size=(6, 40), kernel=(5, 24)),
    "vectors": Knobs(
        (*WINDOWS, *GLOBAL, "adaptive_max"), layouts=("channels_last",), channels=(8, 16)
    ),
    "many axes": Knobs(WINDOWS, ranks=(3, 4), size=(1, 6), kernel=(1, 4)),
}


@pytest.mark.parametrize("knobs", KINDS.values(), ids=KINDS)
def test_random_calls(knobs):
    rng = random.Random(0)
    for seed in range(200 // SHARE):
        assert kernels_of(random_call(rng, knobs), seed=seed, gradient=seed % 4 > 0)


def test_kernels_that_count_in_64_bits():
    rng = random.Random(1)
    with changed((frame, "WIDE", 0), (tables, "WIDE", 0)):
        for seed in range(200 // SHARE):
            assert kernels_of(random_call(rng, KINDS["long"]), seed=seed)


@pytest.mark.parametrize("stride", [(2**30, 12, 1), (1, 2**28, 3), (1, 3, 2**28)], ids=str)
def test_cells_that_lie_over_2_to_the_31_apart(stride):
    """Memory that is never touched costs nothing."""
    x = torch.empty_strided((3, 12, 12), stride, dtype=torch.float16)
    x.copy_(torch.randn(x.shape))
    pools = [
        P.global_max_pool,
        lambda x: P.max_pool2d(x, 9, 1, 4),
        lambda x: P.min_pool2d(x, 3, 1, 1),
    ]
    for pool in pools:
        with poolgpu.backend("torch"):
            expected = pool(x.contiguous())
        with on_triton():
            assert torch.equal(pool(x), expected)
