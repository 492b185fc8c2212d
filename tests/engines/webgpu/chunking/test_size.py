"""Calls that are too large for the adapter, and the limits past which they are refused."""

import itertools
import math
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

import poolgpu
import poolgpu.functional as P
from poolgpu._engines.webgpu import chunking
from poolgpu._engines.webgpu.device import get_device
from poolgpu.shaders._planner import WORKSPACE_BINDINGS
from tests.calls import CROSS
from tests.oracle import Call, Exponent, Indices, Mask, Samples, check, generate
from tests.shaders.support import uniforms
from tests.watch import forcing, limited, watching

SLIDING = {"kernel_size": 3, "stride": 2, "padding": 1}
INDEXED = SLIDING | {"return_indices": True}
CONSTANT = SLIDING | {"padding_mode": "constant", "padding_value": 2, "ceil_mode": True}
MASK = object()

# Each is a function, its arguments, and perhaps a dtype and a layout.
WINDOWED = {
    "avg": ("avg_pool2d", SLIDING | {"count_include_pad": False}),
    "avg masked": ("avg_pool2d", SLIDING | {"mask": MASK}),
    "avg constant": ("avg_pool2d", CONSTANT),
    "avg int64": ("avg_pool2d", SLIDING | {"count_include_pad": False}, "int64"),
    "sum circular": ("sum_pool2d", SLIDING | {"padding_mode": "circular"}),
    "sum replicate": ("sum_pool2d", SLIDING | {"padding_mode": "replicate", "dilation": 2}),
    "max": ("max_pool2d", INDEXED | {"dilation": (2, 1)}),
    "max reflect": ("max_pool2d", INDEXED | {"padding_mode": "reflect"}),
    "max constant": ("max_pool2d", INDEXED | CONSTANT),
    "max channels_last": ("max_pool2d", INDEXED, "float32", "channels_last"),
    "min half": ("min_pool2d", SLIDING, "float16"),
    "lp": ("lp_pool2d", CONSTANT | {"norm_type": 2}),
    "median": ("median_pool2d", SLIDING),
    "quantile": ("quantile_pool", CONSTANT | {"q": 0.7, "mask": MASK}),
    "mode": ("mode_pool", INDEXED | {"padding_mode": "symmetric"}, "float64"),
    "footprint": ("avg_pool", SLIDING | {"footprint": CROSS, "count_include_pad": False}),
    "std": ("std_pool", CONSTANT | {"min_count": 7}),
    "soft": ("soft_pool", SLIDING | {"mask": MASK}),
    "blur": ("blur_pool", {}),
    "onnx indices": (
        "onnx.max_pool",
        {"kernel_shape": [3, 3], "strides": [2, 2], "return_indices": True, "storage_order": 1},
    ),
    "adaptive avg": ("adaptive_avg_pool2d", {"output_size": (11, 17)}),
    "adaptive max": ("adaptive_max_pool2d", {"output_size": (11, 17), "return_indices": True}),
    "fractional": (
        "fractional_max_pool2d",
        {"kernel_size": 3, "output_ratio": 0.6, "return_indices": True}
        | {"_random_samples": Samples()},
    ),
}
WHOLE = {
    "global avg": ("global_avg_pool", {}),
    "global avg masked": ("global_avg_pool", {"mask": MASK}),
    "global max": ("global_max_pool", {}),
    "global var": ("var_pool", {}, "float64"),
    "global logsumexp": ("logsumexp_pool", {"mask": MASK}),
    "global lp": ("global_lp_pool", {"p": 2}),
    "gem": ("gem_pool", {"p": Exponent((3,))}),
}
UNPOOL = {
    "unpool": ("max_unpool2d", {"indices": Indices(), "kernel_size": 2}),
    "unpool channels_last": (
        "max_unpool2d",
        {"indices": Indices(), "kernel_size": 2},
        "float32",
        "channels_last",
    ),
}
WIDE = {"kernel_size": (23, 21), "stride": (13, 11), "padding": (3, 2), "ceil_mode": True}
HUGE = WHOLE | {
    "avg": ("avg_pool2d", WIDE | {"count_include_pad": False}),
    "avg int64": ("avg_pool2d", WIDE, "int64"),
    "sum constant": ("sum_pool2d", WIDE | {"padding_mode": "constant", "padding_value": 2}),
    "lp": ("lp_pool2d", WIDE | {"norm_type": 2}),
    "max": ("max_pool2d", WIDE | {"return_indices": True}),
    "max dilated": ("max_pool2d", WIDE | {"kernel_size": 12, "dilation": 2}),
    "adaptive max": ("adaptive_max_pool2d", {"output_size": (1, 2), "return_indices": True}),
    "fractional": (
        "fractional_max_pool2d",
        {"kernel_size": 18, "output_size": 4, "return_indices": True}
        | {"_random_samples": Samples()},
    ),
}


def plain_rows(table, reducers, arguments):
    """A row for each of `reducers` that has none in `table`."""
    functions = {row[0] for row in table.values()}
    rows = {reducer: (f"{reducer}_pool2d", arguments) for reducer in reducers}
    return {reducer: row for reducer, row in rows.items() if row[0] not in functions}


WINDOWED |= plain_rows(WINDOWED, generate.SLIDING, CONSTANT)
HUGE |= plain_rows(HUGE, generate.ASSOCIATIVE, WIDE)


def call_on(shape, function, arguments, *rest):
    arguments = {k: Mask(shape[1:]) if v is MASK else v for k, v in arguments.items()}
    return Call(function, shape, arguments, *rest)


def check_in_pieces(call, binding_bytes, **options):
    """Checks `call` under a small binding. Gives its runs, and the pieces of each problem."""
    cuts, pieces = [], chunking.cut_up

    def spy(problem, *rest):
        cuts.append((problem, list(pieces(problem, *rest))))
        return cuts[-1][1]

    with (
        limited(binding_bytes=binding_bytes),
        mock.patch.object(chunking, "cut_up", spy),
        watching() as runs,
    ):
        check(call, **options)
    for _, plan in runs:
        assert sum(a.nbytes for a in plan.arrays.values()) <= WORKSPACE_BINDINGS * binding_bytes
    return runs, cuts


def is_transposed(problem):
    return any(line.transposed for line in problem.axes)


@pytest.mark.parametrize("name", WINDOWED | WHOLE | UNPOOL)
def test_a_batch_is_cut_between_planes(name):
    call = call_on((8, 3, 14, 13), *(WINDOWED | WHOLE | UNPOOL)[name])
    _, cuts = check_in_pieces(call, 6000, values="normal")
    cut = [problem for problem, parts in cuts if len(parts[0].targets[0]) < problem.outer]
    assert not all(map(is_transposed, cut))
    assert any(map(is_transposed, cut)) or call.dtype == "int64"


@pytest.mark.parametrize("name", WINDOWED)
def test_a_plane_is_cut_with_halos(name):
    _, cuts = check_in_pieces(call_on((1, 2, 32, 27), *WINDOWED[name]), 1024, values="ties")
    neighbours = [pair for _, parts in cuts for pair in itertools.pairwise(parts)]
    assert any(
        a.targets[1].stop == b.targets[1].start and a.sources[1].stop > b.sources[1].start
        for a, b in neighbours
    )


@pytest.mark.parametrize("name", ["avg", "max reflect", "fractional"])
def test_a_single_row_of_windows_may_be_too_large(name):
    _, cuts = check_in_pieces(call_on((1, 2, 6, 300), *WINDOWED[name]), 1024, values="ties")
    assert any(len(parts[0].targets[2]) < whole.target_shape[2] for whole, parts in cuts)


def has_blocks(runs):
    return any(source.name == "carry" for problem, _ in runs for source in problem.sources)


@pytest.mark.parametrize("name", HUGE)
def test_one_window_may_be_larger_than_a_binding(name):
    runs, _ = check_in_pieces(call_on((1, 3, 35, 33), *HUGE[name]), 1024, values="ties")
    assert has_blocks(runs)


def test_a_huge_windows_blocks_may_be_larger_than_a_binding():
    call = Call("adaptive_max_pool1d", (1, 2, 3001), {"output_size": 1, "return_indices": True})
    runs, _ = check_in_pieces(call, 1024, values="normal")
    assert any(p.sources and p.sources[0].name == "carry" and p.axes[0].out > 1 for p, _ in runs)


def test_a_huge_window_may_hold_no_cell():
    arguments = {"kernel_size": (2, 400), "dilation": (4, 1), "stride": 1, "padding": (2, 0)}
    call = Call("max_pool2d", (1, 1, 3, 400), arguments | {"return_indices": True})
    runs, _ = check_in_pieces(call, 1024)
    assert any(not problem.axes[0].taps(0) for problem, _ in runs if problem.sources)


@pytest.mark.parametrize("name", [*UNPOOL, "onnx"])
def test_indices_reach_across_stretches(name):
    onnx = ("onnx.max_unpool", {"indices": Indices(), "kernel_shape": [2, 2], "strides": [2, 2]})
    runs, _ = check_in_pieces(call_on((1, 2, 12, 13), *UNPOOL.get(name, onnx)), 1024)
    resumed = {p.reducer.name for p, _ in runs if "prior" in [side.name for side in p.sides]}
    assert resumed == {"invert", "gather"}


def test_a_learned_p_gets_its_gradient_from_pieces_with_constant_padding():
    x = torch.rand(1, 1, 20, 20, generator=torch.Generator().manual_seed(0)) + 0.5

    def slope_of_p():
        p = torch.tensor(2.5, requires_grad=True)
        y = P.lp_pool2d(x, p, **CONSTANT)
        return torch.autograd.grad(y.sum(), p)[0]

    with poolgpu.backend("torch"):
        expected = slope_of_p()
    with limited(binding_bytes=1024):
        torch.testing.assert_close(slope_of_p(), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", ["avg", "max", "median", "global max", "unpool"])
def test_a_grid_stays_within_the_workgroup_limit(name):
    with limited(workgroups=3), watching() as runs:
        check(call_on((48, 3, 6, 7), *(WINDOWED | WHOLE | UNPOOL)[name]))
    assert max(max(step.groups) for step in runs.passes) <= 3
    assert any(step.groups[1] > 1 for step in runs.passes)


@pytest.mark.parametrize("shape", [(12, 3, 128, 128), (1, 1, 700, 700)])
def test_device_memory_stays_under_its_cap(shape):
    binding_bytes, pool = 1 << 18, get_device().pool
    x = torch.rand(shape, requires_grad=True)
    with limited(binding_bytes=binding_bytes), forcing("separable", "reduction", "put-runs"):
        pool.reset_peak()
        before = pool.in_use_bytes
        P.max_pool2d(x, 3, 1, 1, return_indices=True)[0].sum().backward()
    assert x.nbytes > WORKSPACE_BINDINGS * binding_bytes * 9 // 8 >= pool.peak_bytes - before > 0


LONG = 32_768


@pytest.mark.parametrize(
    "call",
    [
        Call("max_pool1d", (1, 2, 3 * LONG + 5), {"kernel_size": LONG, "return_indices": True}),
        Call("avg_pool1d", (1, 2, 3 * LONG + 5), {"kernel_size": LONG, "ceil_mode": True}),
        Call("avg_pool1d", (1, 1, LONG + 2), {"kernel_size": LONG, "stride": 1}),
        Call("max_pool1d", (1, 2, 2 * LONG + 5), {"kernel_size": 3, "stride": LONG}),
        Call("lp_pool1d", (1, 1, 2 * LONG), {"norm_type": 2, "kernel_size": LONG}),
        Call("median_pool1d", (1, 1, 2 * LONG), {"kernel_size": LONG}),
        Call("max_unpool1d", (1, 1, 3), {"indices": Indices(), "kernel_size": LONG}),
        Call("max_pool2d", (1, 1, 261, 262), {"kernel_size": 260, "stride": 1}),
        Call("median_pool2d", (1, 1, 260, 261), {"kernel_size": 260, "stride": 1}),
    ],
    ids=lambda call: f"{call.function} {call.arguments['kernel_size']}",
)
def test_long_kernels_and_strides(call):
    """A thread that looped over such a window would pass the software adapter's limit on loops."""
    with watching() as runs:
        check(call, values="positive")
    assert max(step.work // uniforms(step)["threads"] for step in runs.passes) < 2**16


def test_indices_are_exact_above_2_to_the_24():
    x, places = torch.zeros(1, 1, 2**24 + 2**13, dtype=torch.uint8), [2**24 + 1, 2**24 + 4099]
    x[0, 0, places] = 1
    _, indices = P.max_pool1d(x, 4096, return_indices=True)
    assert indices[0, 0, -2:].tolist() == places


@pytest.fixture
def few_threads():
    """A line is then cut into no more segments than the limit on a thread's loops demands."""
    with limited(software=True, tuned=(("min_threads", 1),)):
        yield


@pytest.mark.usefixtures("few_threads")
class TestLoopsPastTheSoftwareAdaptersLimit:
    """Mesa 22's llvmpipe silently ends a thread's loops after 65,535 turns in all."""

    def test_one_cell_wins_a_long_run_of_windows(self):
        kernel = 70_001
        x = torch.zeros(1, 1, 2 * kernel - 1)
        x[0, 0, kernel - 1] = 1
        x.requires_grad_()
        with watching() as runs:
            y = P.max_pool1d(x, kernel, 1)
            y.sum().backward()
        assert "put-runs" in runs.variants
        assert torch.equal(y, torch.ones(1, 1, kernel))
        assert torch.equal(x.grad, x.detach() * kernel)

    @pytest.mark.parametrize(
        ("variant", "call"),
        [
            ("put-runs", Call("max_pool1d", (1, 1, 70_000), {"kernel_size": 3, "stride": 1})),
            ("put-runs", Call("adaptive_max_pool1d", (1, 1, 70_001), {"output_size": 69_000})),
            ("put-serial", Call("median_pool1d", (1, 1, 70_000), {"kernel_size": 3, "stride": 1})),
            ("tile", Call("sum_pool2d", (1, 1, 70_000, 2), {"kernel_size": 2, "stride": 1})),
        ],
    )
    def test_many_windows(self, variant, call):
        with forcing(variant, "window-nd"), watching() as runs:
            check(call, values="normal")
        assert variant in runs.variants

    def test_a_long_scan(self):
        x = torch.randint(9, (1, 1, 2_200_000), generator=torch.Generator().manual_seed(0))
        with forcing("scan"), watching() as runs:
            y = P.sum_pool1d(x.float(), 33, 1)
        assert runs.variants == {"scan"}
        totals = F.pad(x.cumsum(2), (1, 0))
        assert torch.equal(y, (totals[..., 33:] - totals[..., :-33]).float())


def vast(*shape):
    return torch.zeros(()).expand(shape)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: P.adaptive_avg_pool1d(vast(1, 1, 4), 2**40), "output_size"),
        (lambda: P.avg_pool1d(vast(1, 1, 4), 2**41, 1, 2**40), "kernel_size"),
        (lambda: P.maxpool(vast(*[1] * 64), 1), "dimensions"),
        (lambda: P.max_pool2d(vast(1, 1, 2**16, 2**15), 2), "one plane"),
        (lambda: P.avg_pool2d(vast(1, 1, 8192, 8192), 4096, 1), "kernel spans"),
        (lambda: P.median_pool2d(vast(1, 1, 8192, 8192), 8192), "median's window"),
    ],
)
def test_past_a_limit_comes_an_error_before_any_device_work(call, message):
    with (
        limited(binding_bytes=1 << 27),
        watching() as runs,
        pytest.raises(poolgpu.ArgumentError, match=message),
    ):
        call()
    assert not runs
    assert P.max_pool1d(torch.arange(4.0)[None], 2).tolist() == [[1, 3]]


def test_a_gradient_from_more_windows_than_a_binding_holds_is_refused():
    x = torch.ones(1, 1, 1, requires_grad=True)
    with limited(binding_bytes=1024):
        y = P.adaptive_avg_pool1d(x, 1000)
        assert math.isclose(y.sum().item(), 1000)
        with pytest.raises(poolgpu.ArgumentError, match="1,000 windows cover one cell"):
            y.sum().backward()
