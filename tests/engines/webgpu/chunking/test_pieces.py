"""Pieces make each target once, from the sources that it needs."""

import random

import numpy as np
import pytest

from poolgpu import ArgumentError
from poolgpu._engines.webgpu.chunking.pieces import cut_up
from poolgpu._ops.geometry.window import Window, adaptive_axis
from poolgpu.shaders._planner import LEAN_BYTES, plan
from tests.shaders.problems import SOFTWARE, axis, problem, square
from tests.watch import FULL


def cut(whole, limits):
    return list(cut_up(whole, {}, limits.binding_bytes, lambda part: plan(part, limits)))


def random_window(rng):
    sizes = [rng.randint(20, 50) for _ in range(2)]
    if rng.random() < 0.25:
        return Window(tuple(adaptive_axis(n, rng.randint(8, 60)) for n in sizes), "adaptive")
    kernels = [rng.randint(1, 5) for _ in sizes]
    axes = (
        axis(n, k, rng.randint(1, 4), rng.randint(0, k // 2), rng.randint(1, 3))
        for n, k in zip(sizes, kernels, strict=True)
    )
    return Window(tuple(axes), channels_last=rng.random() < 0.3)


def links(line, first_source=0, first_target=0):
    """Each (target, source) that a tap of `line` joins."""
    pairs = [(o, line.start(o) + t * line.dilation) for o in range(line.out) for t in line.taps(o)]
    pairs = [pair[::-1] for pair in pairs] if line.transposed else pairs
    return {(target + first_target, source + first_source) for target, source in pairs}


@pytest.mark.parametrize("kind", ["sum", "transposed sum"])
@pytest.mark.parametrize("seed", range(25 if FULL else 12))
def test_pieces_make_each_target_once_from_the_same_sources(kind, seed):
    whole = problem(kind, random_window(random.Random(seed)), (2, 2))
    limits = SOFTWARE._replace(binding_bytes=1024)
    made, parts = np.zeros(whole.target_shape, int), cut(whole, limits)
    all_links = [links(line) for line in whole.axes]
    assert len(parts) > 1
    for part, sources, targets in parts:
        assert plan(part, limits).fits
        assert part.source_shape == tuple(map(len, sources))
        made[np.ix_(*targets)] += 1
        for at, line in enumerate(part.axes):
            read, written = sources[at + 1], targets[at + 1]
            expected = {link for link in all_links[at] if link[0] in written}
            inside = {link for link in links(line, read[0], written[0]) if link[0] in written}
            assert inside == expected
    assert np.all(made == 1)


@pytest.mark.parametrize(
    ("window", "planes"),
    [
        (square(128, 3, 2, 1), (1024, 16)),
        (square(8870, 3, 1, 1), (1, 1)),
        (square(8870, 255, 1, 127), (1, 1)),
        (Window((axis(50_000_000, 32_768),)), (1, 1)),
    ],
)
@pytest.mark.parametrize("kind", ["max", "put"])
def test_halos_add_little_to_a_large_problem(kind, window, planes):
    whole = problem(kind, window, planes)
    parts = cut(whole, SOFTWARE)
    read = sum(np.prod(part.problem.source_shape) for part in parts)
    assert 1 < len(parts) <= 32
    assert read <= 1.5 * np.prod(whole.source_shape)


def test_too_much_work_is_cut_even_where_the_memory_fits():
    whole, limits = problem("sum", square(2048, 3), (1, 1)), SOFTWARE._replace(work=10_000)
    assert max(array.nbytes for array in whole.arrays.values()) <= SOFTWARE.binding_bytes // 8
    parts = cut(whole, limits)
    assert sum(np.prod(part.problem.target_shape) for part in parts) == 2046**2
    assert len(parts) > 1
    assert all(
        step.work <= limits.work for part in parts for step in plan(part.problem, limits).passes
    )


@pytest.mark.parametrize(
    ("kind", "window"),
    [
        ("median", square(2048, 31, 1, 15)),
        ("max", square(4096, 31, 1, 15, footprint="0" + "1" * 960)),
    ],
)
def test_a_large_workspace_is_cut_even_where_it_fits(kind, window):
    whole = problem(kind, window, (1, 1))
    for part in cut(whole, SOFTWARE._replace(binding_bytes=1 << 31)):
        cells = np.prod(part.problem.source_shape)
        arrays = plan(part.problem, SOFTWARE).arrays.values()
        assert sum(array.nbytes for array in arrays) <= LEAN_BYTES + 3 * 4 * cells


def test_a_plane_that_would_fall_into_a_piece_for_each_result_is_refused():
    with pytest.raises(ArgumentError, match="at most 4,096 windows"):
        cut(problem("sum", square(16_384, 8192), (1, 1)), SOFTWARE)
