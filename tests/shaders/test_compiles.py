"""A window that follows the input's size does not pay for a shader, and no shader is long."""

import random

import pytest
import torch
import torch.nn.functional as F

from poolgpu import functional as P
from poolgpu._engines.webgpu.device import get_device
from poolgpu.shaders._render import render
from tests.tools.compile_times import inlined_length
from tests.watch import FULL, limited, watching

STEPS, MOST_SHADERS = 60, 4


def adaptive(kind, size):
    return lambda module, x: [getattr(module, f"adaptive_{kind}_pool{x.dim() - 2}d")(x, size)]


def pyramid(kind, window_of):
    def levels(module, x):
        pool = getattr(module, f"{kind}_pool{x.dim() - 2}d")
        windows = ([window_of(size, level) for size in x.shape[2:]] for level in (1, 2, 4))
        return [pool(x, *zip(*window, strict=True)) for window in windows]

    return levels


def overlapping(size, level):
    """SPP-net's kernel and stride."""
    return -(-size // level), size // level


def padded(size, level):
    """Those of its common implementations, with their padding."""
    kernel = -(-size // level)
    return kernel, kernel, min((kernel * level - size + 1) // 2, kernel // 2)


POOLS = {
    "adaptive avg": adaptive("avg", 6),
    "adaptive max": adaptive("max", 6),
    "adaptive avg to many": adaptive("avg", 20),
    "max pyramid": pyramid("max", overlapping),
    "padded max pyramid": pyramid("max", padded),
    "padded avg pyramid": pyramid("avg", padded),
}


def trained(pool, module, x):
    results = pool(module, x.requires_grad_())
    return results, torch.autograd.grad(results, x, [y.detach() for y in results])


@pytest.mark.parametrize("name", ["adaptive avg", "padded max pyramid"])
def test_sixty_image_sizes_compile_four_shaders_and_give_torchs_results(name):
    rng, generator = random.Random(0), torch.Generator().manual_seed(0)
    before = get_device().compiles
    with watching() as runs:
        for _ in range(STEPS):
            x = torch.rand(2, 8, rng.randint(5, 96), rng.randint(5, 96), generator=generator)
            torch.testing.assert_close(trained(POOLS[name], P, x), trained(POOLS[name], F, x))
    # Earlier tests may have compiled some of them.
    assert 2 <= len({step.shader for step in runs.passes}) <= MOST_SHADERS
    assert get_device().compiles - before <= MOST_SHADERS


_INPUTS = [
    (1, 90_000, torch.float16, torch.contiguous_format),
    (2, 400, torch.float32, torch.contiguous_format),
    (2, 400, torch.bfloat16, torch.channels_last),
    (3, 60, torch.float64, torch.contiguous_format),
]
_RANGES = [
    (name, *given, software) for name in POOLS for given in _INPUTS for software in (True, False)
]


@pytest.mark.parametrize(
    ("name", "rank", "longest", "dtype", "layout", "software"),
    _RANGES if FULL else _RANGES[::3],
    ids=str,
)
def test_no_range_of_sizes_plans_more(name, rank, longest, dtype, layout, software):
    rng = random.Random(name)
    with limited(software=software), watching(dry=True) as runs:
        for step in range(12):
            # The sides span the range, and the windows divide every third shape.
            side = round(4 * (longest / 4) ** (step / 11))
            sizes = [
                rng.randint(side, side + 9) if step % 3 else side // 12 * 12 + 12 for _ in "xyz"
            ]
            x = torch.zeros(1, 2, *sizes[:rank], dtype=dtype).contiguous(memory_format=layout)
            trained(POOLS[name], P, x)
    assert 2 <= len({step.shader for step in runs.passes}) <= MOST_SHADERS


@pytest.mark.parametrize(
    ("shape", "kernel"), [((1, 2, 4096), 355), ((1, 2, 4096), 15), ((1, 2, 16, 32, 32), 3)]
)
def test_the_longest_shaders_are_short_enough(shape, kernel):
    """Powers in float64 make most code. Mesa compiles about 12,000 of their operations a second."""
    x = torch.ones(shape, dtype=torch.float64)
    with limited(software=True), watching(dry=True) as runs:
        trained(lambda module, x: [module.lp_pool(x, 2.5, (kernel,) * (x.dim() - 2), 1)], P, x)
    assert 2000 < max(inlined_length(render(step.shader)) for step in runs.passes) < 20_000
