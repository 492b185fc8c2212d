"""Every family at the largest sizes. Without `POOLGPU_TEST_FULL=1`, sizes and limits shrink alike.

An input repeats one period along an axis, so the results and gradients repeat too. The `torch`
backend then only has to compute three periods: the first, one from the middle, and the last.
"""

import contextlib
import functools
import math
import resource
import time
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F

import poolgpu
import poolgpu.functional as P
from poolgpu._engines.webgpu.device import get_device
from poolgpu.shaders._planner import WORKSPACE_BINDINGS
from tests.watch import FULL, limited, watching


class Size(NamedTuple):
    period: tuple[int, ...]
    """The shape of one period. Its length is no power of two, so that a misplaced piece shows."""
    dim: int
    repeats: int


SIZES = {
    "batch": Size((3, 16, 128, 128), 0, 342) if FULL else Size((3, 2, 6, 6), 0, 5),
    "plane": Size((1, 1, 34, 8870), 2, 261) if FULL else Size((1, 1, 10, 14), 2, 7),
    "row": Size((1, 1, 1006), 2, 49_702) if FULL else Size((1, 1, 14), 2, 70),
    "tiny planes": Size((3, 1, 6, 6), 0, 333_334) if FULL else Size((3, 1, 4, 4), 0, 20),
}


def ranked(stem, x):
    return getattr(P, f"{stem}{x.dim() - 2}d")


def adaptive_size(x, size):
    """Three windows to a period where that lies along a pooled axis."""
    repeats = [x.shape[dim] // size.period[dim] for dim in range(2, x.dim())]
    return [n * (length // 3 + 1) for n, length in zip(repeats, size.period[2:], strict=True)]


def fractional(x, _):
    samples = torch.linspace(0.1, 0.9, 6 * x.shape[1]).view(3, -1, 2).repeat(len(x) // 3, 1, 1)
    return P.fractional_max_pool2d(x, 2, output_ratio=0.5, _random_samples=samples)


LOCAL = {
    "avg": lambda x, _: ranked("avg_pool", x)(x, 3, 2, 1, count_include_pad=False),
    "max": lambda x, _: ranked("max_pool", x)(x, 3, 2, 1, return_indices=True),
    "min": lambda x, _: ranked("min_pool", x)(x, 2),
    "sum": lambda x, _: ranked("sum_pool", x)(x, 2),
    "lp": lambda x, _: ranked("lp_pool", x)(x, 2, 2),
    "median": lambda x, _: ranked("median_pool", x)(x, 2),
    "adaptive avg": lambda x, size: ranked("adaptive_avg_pool", x)(x, adaptive_size(x, size)),
    "adaptive max": lambda x, size: ranked("adaptive_max_pool", x)(x, adaptive_size(x, size)),
    "unpool": lambda x, _: ranked("max_unpool", x)(
        *ranked("max_pool", x)(x, 2, return_indices=True), 2
    ),
}
GLOBAL = {
    "global avg": lambda x, _: P.global_avg_pool(x),
    "global max": lambda x, _: P.global_max_pool(x),
    "global lp": lambda x, _: P.global_lp_pool(x),
    "gem": lambda x, _: P.gem_pool(x),
}
FAMILIES = LOCAL | GLOBAL | {"fractional": fractional}


def positive(shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)) + 0.5


def repeated(period, dim, repeats):
    shape = (*period.shape[:dim], repeats, *period.shape[dim:])
    return period.unsqueeze(dim).expand(shape).contiguous().flatten(dim, dim + 1)


@functools.lru_cache(maxsize=1)
def input_of(size):
    return repeated(positive(size.period), size.dim, size.repeats)


@pytest.fixture(scope="module", autouse=True)
def _free_the_input():
    yield
    input_of.cache_clear()


@pytest.fixture
def measured(request, capsys):
    """A context for the large call, which holds it to the caps and prints what it took."""

    @contextlib.contextmanager
    def context():
        device, start = get_device(), time.perf_counter()
        device.poison = not FULL
        device.pool.reset_peak()
        with limited(**({} if FULL else {"binding_bytes": 1024})), watching() as runs:
            cap = WORKSPACE_BINDINGS * device.limits.binding_bytes
            yield
        assert max(sum(a.nbytes for a in plan.arrays.values()) for _, plan in runs) <= cap
        if FULL:
            seconds = time.perf_counter() - start
            process = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            with capsys.disabled():
                print(
                    f"\n{request.node.name}: {seconds:.1f} s, {len(runs)} jobs, device peak "
                    f"{device.pool.peak_bytes >> 20} MiB, process peak so far {process} MiB",
                    end=" ",
                )

    return context


def run(family, x, size, repeats):
    """The output, the gradient and any indices, each with a dimension for the periods."""
    x, dim = x.detach().requires_grad_(), size.dim
    result = family(x, size)
    y, *indices = result if isinstance(result, tuple) else (result,)
    period = [n // repeats if at == dim else n for at, n in enumerate(y.shape)]
    (gradient,) = torch.autograd.grad(y, x, repeated(positive(period), dim, repeats))
    results = [t.detach().unflatten(dim, (repeats, -1)) for t in (y, gradient, *indices)]
    if indices and dim:
        offsets = torch.arange(repeats) * math.prod(size.period)
        results[-1] -= offsets.view(-1, *[1] * (x.dim() - dim))
    return results


def assert_all_near(periods, expected, dim):
    for extreme in (periods.amin(dim), periods.amax(dim)):
        tolerance = 1e-5 * expected.is_floating_point()
        torch.testing.assert_close(extreme, expected, rtol=tolerance, atol=0)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        (name, family)
        for name, size in SIZES.items()
        for family in (LOCAL if size.dim else FAMILIES)
    ],
)
def test_family(name, family, measured):
    size = SIZES[name]
    with poolgpu.backend("torch"):
        expected = run(FAMILIES[family], repeated(positive(size.period), size.dim, 3), size, 3)
    x = input_of(size)
    with measured():
        results = run(FAMILIES[family], x, size, size.repeats)
    for result, three in zip(results, expected, strict=True):
        parts = result.split([1, size.repeats - 2, 1], size.dim)
        for periods, one in zip(parts, three.unbind(size.dim), strict=True):
            assert_all_near(periods, one, size.dim)


@pytest.mark.parametrize("family", GLOBAL)
def test_global_reduction(family, measured):
    size = Size((1, 1, 1, 10_007), 2, 10_000) if FULL else Size((1, 1, 1, 37), 2, 40)
    row = positive(size.period).double().requires_grad_()
    x = input_of(size).detach().requires_grad_()
    expected = {
        "global avg": row.mean(),
        "global max": row.max(),
        "global lp": (row.square().sum() * size.repeats).sqrt(),
        "gem": row.pow(3).mean().pow(1 / 3),
    }[family]
    expected.backward()
    with measured():
        y = GLOBAL[family](x, size)
        y.backward()
    assert math.isclose(y.item(), expected.item(), rel_tol=2e-6)
    slopes = row.grad[:, :, 0].float()
    if family == "global max":
        # Of the equal rows, the first wins.
        assert torch.equal(x.grad[:, :, 0], slopes)
        assert x.grad.count_nonzero() == 1
    else:
        assert_all_near(x.grad, slopes / size.repeats, 2)


def test_fractional_plane(measured):
    x = input_of(SIZES["plane"]).detach().requires_grad_()
    arguments = {"output_ratio": (0.4, 0.4), "_random_samples": torch.tensor([[[0.3, 0.8]]])}

    def results(pool):
        y, indices = pool(x, 2, return_indices=True, **arguments)
        return y, indices, *torch.autograd.grad(y, x, y)

    with measured():
        ours = results(P.fractional_max_pool2d)
    assert all(map(torch.equal, ours, results(F.fractional_max_pool2d)))
