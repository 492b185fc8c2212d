"""The paths within a variant that random calls seldom take."""

import math
from unittest import mock

import pytest
import torch

from poolgpu import functional as P
from poolgpu.shaders.footprints import footprint
from poolgpu.shaders.sorting import sorted_tiles
from tests.oracle import Call, Exponent, Given, Mask, Samples
from tests.shaders.support import ADAPTERS, baked, check_forced, uniforms
from tests.watch import FULL, forcing, limited, watching


def on_adapters(calls):
    """A short run gives each call one adapter, in turns."""
    names = list(ADAPTERS)
    return pytest.mark.parametrize(
        ("call", "adapter"),
        [
            pytest.param(call, adapter, id=f"{label}, {adapter}")
            for at, (label, call) in enumerate(calls.items())
            for adapter in (names if FULL else [names[at % 3]])
            if (call.dtype, adapter) != ("float64", "no int64") or not FULL
        ],
    )


def pool(function, shape, kernel, stride=1, dtype="float32", layout="contiguous", **arguments):
    arguments = {"kernel_size": kernel, "stride": stride, **arguments}
    return Call(function, shape, arguments, dtype, layout)


def passes_of(variant, runs):
    return [step for step in runs.passes if step.variant == variant]


@on_adapters(
    {
        "stride": pool("max_pool1d", (1, 2, 300), 37, 3, padding=11, return_indices=True),
        "dilation": pool("sum_pool1d", (1, 2, 200), 19, dilation=3, padding="same"),
        "down the rows": pool("min_pool2d", (1, 1, 90, 7), (21, 1), dtype="int16", padding=(9, 0)),
    }
)
def test_scan(call, adapter):
    check_forced("scan", call, adapter)


def test_scan_backward_with_a_stride():
    call = pool("avg_pool1d", (1, 2, 300), 40, 2, padding=13, count_include_pad=False)
    runs = check_forced("scan", call)
    assert ["scan" in {step.variant for step in plan.passes} for _, plan in runs] == [True, True]


@on_adapters(
    {
        "max": pool("max_pool1d", (1, 1, 1500), 1100, padding=100, return_indices=True),
        "dilated sum": pool("sum_pool1d", (1, 1, 2600), 1100, dilation=2),
    }
)
def test_scan_takes_the_cores_of_a_long_kernel_from_a_pass(call, adapter):
    runs = check_forced("scan", call, adapter, shapes=1)
    assert any(
        view.name == "core" for step in passes_of("scan", runs) for view in baked(step)["extras"]
    )


@on_adapters(
    {
        "overlapping": pool("max_pool1d", (1, 1, 900), 600, return_indices=True),
        "dilated": pool("avg_pool1d", (1, 2, 700), 150, 2, dilation=3, padding=40),
        "adaptive": Call("adaptive_avg_pool1d", (1, 2, 15001), {"output_size": 3}),
        "padded": pool(
            "min_pool2d",
            (1, 1, 200, 3),
            (150, 1),
            dtype="uint8",
            padding=(70, 0),
            padding_mode="reflect",
        ),
    }
)
def test_reduction_in_levels(call, adapter):
    runs = check_forced("reduction", call, adapter, shapes=2)
    assert any(baked(step)["is_level"] for step in passes_of("reduction", runs))


@on_adapters(
    {
        "masked": Call("global_avg_pool", (2, 2, 9001), {"mask": Mask((9001,))}, "float64"),
        **({"gem": Call("gem_pool", (2, 3, 70, 71), {"p": Exponent((3,))})} if FULL else {}),
    }
)
def test_reduction_of_one_window_in_levels(call, adapter):
    assert len(check_forced("reduction", call, adapter, shapes=2)[0][1].passes) > 1


@on_adapters(
    {
        "max": pool("max_pool2d", (1, 1, 900, 9), 3, 2, padding=1, return_indices=True),
        "avg": pool("avg_pool2d", (1, 1, 900, 9), 3, dtype="bfloat16", padding="same"),
    }
)
def test_tile_in_segments(call, adapter):
    runs = check_forced("tile", call, adapter)
    assert any(uniforms(step)["segments"] > 1 for step in passes_of("tile", runs))


@on_adapters({"3d": pool("avg_pool3d", (1, 2, 7, 8, 9), 2, ceil_mode=True)})
def test_tile_with_a_middle_axis(call, adapter):
    check_forced("tile", call, adapter)


@on_adapters(
    {
        "dilated": pool("max_pool2d", (1, 2, 30, 31), (5, 6), (2, 1), "float16", dilation=(2, 3)),
        "fractional": Call(
            "fractional_max_pool2d",
            (2, 3, 20, 21),
            {"kernel_size": 5, "output_size": (9, 14), "_random_samples": Samples()},
            layout="channels_last",
        ),
    }
)
def test_put_runs_an_axis_at_a_time(call, adapter):
    assert len(passes_of("put-runs", check_forced("put-runs", call, adapter))) == 2


@on_adapters({"slices": pool("median_pool2d", (1, 2, 52, 53), 50, dtype="int64", padding=1)})
def test_median_radix_shares_a_window_among_threads(call, adapter):
    check_forced("median-radix", call, adapter, shapes=2)


@on_adapters(
    {
        "ties": Call("global_max_pool", (2, 3, 700), {}, "bfloat16"),
        "winners": pool("max_pool1d", (1, 2, 999), 301, 270, padding=7, dtype="int32"),
        "in blocks": Call("adaptive_max_pool2d", (1, 2, 91, 99), {"output_size": 1}),
        "adaptive": Call("adaptive_avg_pool1d", (2, 3, 1001), {"output_size": 6}, "float64"),
        "gem": Call("gem_pool", (2, 3, 9, 11), {"p": Exponent((3,))}, "float16"),
    }
)
def test_cooperative(call, adapter):
    runs = check_forced("cooperative", call, adapter)
    assert any(uniforms(step)["team"] > 4 for step in passes_of("cooperative", runs))


@pytest.mark.parametrize(("variant", "adapter"), [("box", "software"), ("cooperative", "hardware")])
@pytest.mark.parametrize(
    "call",
    [
        Call("adaptive_max_pool2d", (1, 5, 901, 27), {"output_size": 2, "return_indices": True}),
        pool("avg_pool2d", (1, 3, 150, 131), 99, 70, "float16", "channels_last", ceil_mode=True),
    ],
    ids=lambda call: call.function,
)
def test_a_huge_window_goes_in_parts(call, variant, adapter):
    with limited(tuned=(("box_turns", 32), ("workgroup", 32))):
        runs = check_forced(variant, call, adapter, shapes=1)
    assert uniforms(passes_of(variant, runs)[0])["parts"] > 1


@pytest.mark.parametrize(
    "call",
    [
        pool("max_pool1d", (1, 2, 2300), 1100, dtype="float16", padding=300, return_indices=True),
        pool("avg_pool1d", (1, 2, 1700), 515, padding=257, count_include_pad=False),
    ],
    ids=lambda call: call.function,
)
def test_doubling_takes_the_core_of_a_long_kernel_from_a_pass(call):
    runs = check_forced("doubling", call, "hardware", shapes=1)
    assert any(baked(step)["extras"] for step in passes_of("doubling", runs))


def test_a_team_carries_a_run_from_turn_to_turn():
    call = pool("max_pool2d", (1, 2, 4, 1500), (3, 300), padding=(1, 100))
    last = passes_of("put-runs", check_forced("put-runs", call, "hardware", shapes=1))[-1]
    assert min(uniforms(last)[name] for name in ("team", "turns", "segments")) > 1


@pytest.mark.parametrize("width", [40, 42])
def test_a_gpu_loads_pairs_of_words_from_rows_that_start_in_mid_pair(width):
    call = pool("max_pool2d", (1, 2, 9, width), 3, 2, padding=1)
    runs = check_forced("tile", call, "hardware", shapes=1)
    assert baked(passes_of("tile", runs)[0])["sources"][0].is_paired


def test_a_gpus_threads_share_the_words_of_a_large_medians_winners():
    call = pool("median_pool2d", (1, 2, 9, 11), (7, 4), padding=(3, 1))
    runs = check_forced("median-tile", call, "hardware", shapes=2)
    assert baked(passes_of("median-tile", runs)[0])["stores_singly"]


@pytest.mark.parametrize("variant", ["cooperative", "box", "reduction"])
@pytest.mark.parametrize("length", [50, 1000, 9000] if FULL else [50, 9000])
def test_a_long_window_keeps_its_first_zero_and_its_last_nan(variant, length):
    places = torch.randint(length - 1, (40, 2), generator=torch.Generator().manual_seed(0))
    first, last = places.amin(1), places.amax(1) + 1
    x, rows = torch.full((2, 40, length), -1.0), torch.arange(40)
    x[0, rows, first], x[0, rows, last] = -0.0, 0.0
    x[1, rows, first], x[1, rows, last] = math.nan, -math.nan
    with limited(software=False), forcing(variant), watching() as runs:
        y = P.adaptive_max_pool1d(x, 1)
        _, indices = P.adaptive_max_pool1d(x, 1, return_indices=True)
    assert variant in runs.variants
    assert y.signbit().all()
    assert torch.equal(indices[..., 0], torch.stack([first, last]))


@on_adapters(
    {
        "global": Call("global_avg_pool", (2, 19, 13, 11), {}, "float16", "channels_last"),
        "adaptive": Call("adaptive_avg_pool2d", (1, 2, 300, 47), {"output_size": (7, 5)}),
        "lp": pool("lp_pool2d", (1, 2, 70, 21), (14, 1), (12, 1), norm_type=3, ceil_mode=True),
        "shares": pool(
            "avg_pool2d", (1, 3, 61, 9), (15, 1), (13, 1), padding=(7, 0), count_include_pad=False
        ),
    }
)
def test_broadcast_walks_down_rows(call, adapter):
    runs = check_forced("broadcast", call, adapter)
    assert any(uniforms(step)["turns"] > 1 for step in passes_of("broadcast", runs))


@pytest.mark.parametrize("rows", [1023, 1024, 2500])
@pytest.mark.parametrize(
    ("variant", "kernel", "stride"), [("reduction", 37, 37), ("scan", 20, 1)], ids=["one", "many"]
)
def test_streaming_threads_leave_no_row_out(variant, kernel, stride, rows):
    runs = check_forced(variant, pool("max_pool1d", (1, rows, 37), kernel, stride), shapes=1)
    assert baked(passes_of(variant, runs)[0])["lockstep"]


@on_adapters(
    {
        "padded": pool("median_pool2d", (1, 2, 40, 13), (9, 7), padding=(4, 3)),
        "masked": pool(
            "quantile_pool", (1, 1, 41, 42), 8, 1, "float16", q=0.8, mask=Mask((41, 42))
        ),
        "bytes": pool("mode_pool", (1, 1, 500), 150, dtype="int8", padding=20, return_indices=True),
        "dilated": pool("median_pool2d", (1, 1, 61, 50), 7, (2, 1), "int64", dilation=(3, 2)),
    }
)
def test_sorted_tiles_of_several_blocks(call, adapter):
    runs = check_forced("sorted-tiles", call, adapter, shapes=2)
    assert max(uniforms(step).get("blocks", 0) for step in runs.passes) > (call.dtype != "int64")


@pytest.mark.parametrize("options", [{"q": 0.4}, {}], ids=["quantile", "mode"])
def test_a_walk_goes_on_where_the_last_dispatch_left_it(options):
    call = pool("quantile_pool" if options else "mode_pool", (1, 1, 400), 150, **options)
    with mock.patch.object(sorted_tiles, "MAX_TURNS", 8), limited(work=(1 << 29) - 1):
        runs = check_forced("sorted-tiles", call, shapes=2)
    assert sum("blocks" in uniforms(step) for step in runs.passes) > 2


def test_a_footprint_of_many_pieces_takes_several_passes():
    cells = tuple(int(at % 7 != 3) for at in range(11 * 13))
    call = pool(
        "max_pool", (1, 2, 30, 31), None, footprint=Given((11, 13), cells), return_indices=True
    )
    with mock.patch.object(footprint, "_MOST_PIECES", 16), limited(work=(1 << 29) - 1):
        runs = check_forced("footprint", call, shapes=2)
    assert sum(step.shader.template == "footprints/footprint.wgsl" for step in runs.passes) > 2


@on_adapters(
    {
        "dilated": pool("median_pool2d", (1, 2, 61, 9), 3, (2, 1), dilation=(3, 1), padding=1),
        "channels": pool("median_pool2d", (1, 3, 50, 7), (4, 2), layout="channels_last"),
    }
)
def test_put_serial_in_segments(call, adapter):
    runs = check_forced("put-serial", call, adapter)
    assert uniforms(passes_of("put-serial", runs)[0])["segments"] > 1
