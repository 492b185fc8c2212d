"""Which variants a plan takes, and what it costs."""

import itertools
import math

import pytest

from poolgpu._ops.geometry.window import Window, adaptive_axis, whole_axis
from poolgpu.shaders._planner import plan
from tests.shaders.problems import HARDWARE, SOFTWARE, axis, problem, square

both_tunings = pytest.mark.parametrize("limits", [SOFTWARE, HARDWARE], ids=["software", "hardware"])


def variants(planned):
    return {step.variant for step in planned.passes}


@both_tunings
@pytest.mark.parametrize(
    ("kind", "window", "expected"),
    [
        ("max", square(112, 2, 2), "k2s2-vec4"),
        ("max", square(112, 3, 2, 1), "tile"),
        ("transposed sum", square(112, 3, 1, 1), "tile"),
        ("max", square(112, 3, 2, 1, channels_last=True), "channels-last"),
        ("sum", Window((axis(4096, 3, 2),)), "line-x4"),
        ("sum", square(256, 63, 1, 31), "scan"),
        ("transposed sum", square(256, 63, 1, 31), "scan"),
        ("max", Window((axis(4096, 300, 5, dilation=2),)), "reduction"),
        ("transposed sum", Window((whole_axis(200),) * 2), "broadcast"),
        ("put", Window((adaptive_axis(200, 7),) * 2, "adaptive"), "put-sparse"),
        ("median", square(112, 3, 1, 1), "median-tile"),
        ("median", square(64, 7, 1, 3), "median-tile"),
        ("median", square(64, 9, 1, 4), "sorted-tiles"),
        ("median", square(48, 41, 1, 20), "sorted-tiles"),
        ("median", square(256, 256), "median-radix"),
        ("mode", square(256, 256), "sorted-tiles"),
        ("max", square(256, 3, 1, 1, footprint="010111010"), "tile"),
        ("max", square(64, 15, 1, 7, footprint="0" + "1" * 224), "footprint"),
        ("transposed sum", Window((whole_axis(14),) * 2, channels_last=True), "broadcast"),
        ("transposed sum", Window((adaptive_axis(200, 7),) * 2, "adaptive"), "broadcast"),
        ("put", square(112, 3, 2, 1), "put-tile"),
        ("put", square(256, 63, 1, 31), "put-runs"),
    ],
)
def test_each_kind_of_problem_has_its_variant(kind, window, expected, limits):
    planned = plan(problem(kind, window), limits)
    assert planned.fits
    along_rows = {"doubling"} if expected == "scan" and not limits.software else set()
    assert variants(planned) == {expected, *along_rows}


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("out", "side"), [(1, 14), (1, 200), (7, 200), (40, 80)])
def test_only_a_gpu_shares_an_adaptive_window_among_threads(out, side, channels_last):
    window = Window((adaptive_axis(side, out),) * 2, "adaptive", channels_last=channels_last)
    assert variants(plan(problem("max", window), SOFTWARE)) == {"box"}
    assert variants(plan(problem("max", window), HARDWARE)) == {"cooperative"}


@pytest.mark.parametrize(
    ("window", "planes", "expected"),
    [
        (square(8, 2, 2), (8, 512), "box"),
        (square(8, 2, 2), (128, 512), "k2s2-vec4"),
        (square(32, 4, 4), (16, 512), "box"),
        (square(64, 4, 4), (8, 512), "tile"),
        (square(8, 3, 1, 1), (8, 512), "tile"),
    ],
)
def test_only_a_window_that_will_come_again_is_compiled_in(window, planes, expected):
    assert variants(plan(problem("max", window, planes), SOFTWARE)) == {expected}


@both_tunings
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("kind", ["sum", "max", "transposed sum", "put"])
@pytest.mark.parametrize("window", [(3, 2, 1), (3, 1, 1), (8, 8, 0), (9, 1, 4), (31, 1, 15)])
def test_a_new_size_needs_no_new_shader(window, kind, channels_last, limits):
    def shaders(batch, size):
        windows = square(size, *window, channels_last=channels_last)
        return {step.shader for step in plan(problem(kind, windows, (batch, 16)), limits).passes}

    for batch, size in (1, 64), (8, 57), (3, 113), (2, 500):
        assert shaders(batch, size) == shaders(8, 112)


def test_a_tiny_problem_takes_the_general_shader():
    assert variants(plan(problem("sum", square(8, 3, 1), (1, 1)), SOFTWARE)) == {"window-nd"}


def test_a_forced_variant_goes_first_only_where_it_can():
    forced = ("k2s2-vec4", "window-nd")
    assert variants(plan(problem("sum", square(112, 2, 2)), SOFTWARE, forced)) == {forced[0]}
    planned = plan(problem("sum", square(112, 3, 2)), SOFTWARE, forced)
    assert variants(planned) == {forced[1]}
    assert [name for name, _ in planned.choices[0].refusals] == [forced[0]]


@both_tunings
@pytest.mark.parametrize("kind", ["sum", "max", "transposed sum", "put"])
def test_cost_does_not_grow_with_the_window(kind, limits):
    def cost(kernel):
        planned = plan(problem(kind, square(1024, kernel, 1, kernel // 2), (1, 2)), limits)
        return len(planned.passes), sum(step.work for step in planned.passes)

    passes, work = cost(31)
    assert work >= 2 * 2 * 2 * 1024**2, "each of two stages reads and writes both planes"
    for kernel in (63, 127, 255):
        assert cost(kernel)[0] <= passes
        assert cost(kernel)[1] <= 1.25 * work


@both_tunings
@pytest.mark.parametrize("kernel", [2**10, 2**15, 2**20])
def test_a_very_long_window_adds_few_passes_and_little_work(kernel, limits):
    cells = 2**22
    planned = plan(problem("sum", Window((axis(cells, kernel),)), (1, 1)), limits)
    assert len(planned.passes) <= math.log2(kernel)
    # At the least it reads each cell and writes each result.
    assert 2 * cells - kernel < sum(step.work for step in planned.passes) <= 10 * cells


def test_a_kernel_that_dwarfs_its_input_costs_what_the_input_does():
    dwarfing = Window((axis(7, 7)._replace(kernel=2560, stride=2560),) * 2)
    planned, whole = (plan(problem("max", w), SOFTWARE) for w in (dwarfing, square(7, 7)))
    assert planned.passes == whole.passes


def test_a_plan_does_not_fit_past_any_limit():
    small = problem("sum", square(256, 63, 1, 31))
    assert plan(small, SOFTWARE).fits
    assert not plan(small, SOFTWARE._replace(binding_bytes=1 << 20)).fits
    assert not plan(small, SOFTWARE._replace(workgroups=2)).fits
    assert not plan(small, SOFTWARE._replace(work=1000)).fits


@both_tunings
def test_a_medians_work_has_no_cliff(limits):
    def work(kernel):
        planned = plan(problem("median", square(512, kernel, 1, kernel // 2), (1, 1)), limits)
        assert planned.fits
        return sum(step.work for step in planned.passes)

    works = [work(kernel) for kernel in range(5, 64, 2)]
    assert all(larger <= 4 * smaller for smaller, larger in itertools.pairwise(works))
    assert works[-1] <= 20 * works[2]
