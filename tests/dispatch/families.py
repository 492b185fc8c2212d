"""One small call for each family and option, shared by the tests of torch's machinery."""

from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F

from poolgpu import functional as P
from tests.oracle.generate import SLIDING
from tests.watch import FULL

SHAPE = (2, 2, 5, 4)
_generator = torch.Generator().manual_seed(0)
MASK = torch.rand(2, 1, 5, 4, generator=_generator) > 0.3
CORNER = torch.tensor([[1, 1, 1], [1, 1, 0], [1, 0, 0]], dtype=torch.bool)
SAMPLES = torch.rand(2, 2, 2, generator=_generator)
INDICES = torch.randperm(80, generator=_generator).view(SHAPE)
REPEATED_INDICES = INDICES // 3


class Family(NamedTuple):
    ours: Callable
    torchs: Callable | None = None


def _both(call):
    return Family(lambda x: call(P, x), lambda x: call(F, x))


def _plain(reducer):
    pool = getattr(P, f"{reducer}_pool2d")
    return Family(lambda x: pool(x, 3, 2, 1))


def _fractional(module, x):
    return module.fractional_max_pool2d(x, 2, (3, 2), _random_samples=SAMPLES.to(x))


TORCH_FAMILIES = {
    "max": _both(lambda module, x: module.max_pool2d(x, 3, 2, 1, ceil_mode=True)),
    "avg": _both(lambda module, x: module.avg_pool2d(x, 3, 2, 1, count_include_pad=False)),
    "lp": _both(lambda module, x: module.lp_pool2d(x, 4, 2, 2, ceil_mode=True)),
    "adaptive_avg": _both(lambda module, x: module.adaptive_avg_pool2d(x, (3, 3))),
    "adaptive_max": _both(lambda module, x: module.adaptive_max_pool2d(x, (3, 3))),
    "fractional": _both(_fractional),
    "unpool": _both(lambda module, x: module.max_unpool2d(x, INDICES.to(x.device), 2)),
}

FAMILIES = TORCH_FAMILIES | {
    name: Family(call)
    for name, call in {
        "min_reflect": lambda x: P.min_pool2d(x, 3, 1, "same", padding_mode="reflect"),
        "median_masked": lambda x: P.median_pool2d(x, 3, 2, 1, mask=MASK.to(x.device)),
        "avg_masked": lambda x: P.avg_pool2d(x, 2, 1, 1, dilation=2, mask=MASK.to(x.device)),
        "avg_weighted": lambda x: P.avg_pool2d(x, 3, 2, 1, weight=x * x, mask=MASK.to(x.device)),
        "sum_constant": lambda x: P.sum_pool2d(
            x, 3, 2, 1, padding_mode="constant", padding_value=2
        ),
        "lp_absolute": lambda x: P.lp_pool2d(x, 1.5, 2, 1, absolute=True, mask=MASK.to(x.device)),
        "lp_circular": lambda x: P.lp_pool2d(x, 2, 3, 2, padding=1, padding_mode="circular"),
        "lp_infinite": lambda x: P.lp_pool2d(x, float("inf"), 2, 1),
        "unpool_repeats": lambda x: P.max_unpool2d(x, REPEATED_INDICES.to(x.device), 2),
        "global_max": lambda x: P.global_max_pool(x, dim=1),
        "gem": lambda x: P.gem_pool(x, 2.5, 0.1),
        "max_footprint": lambda x: P.max_pool(x, None, 1, "same", footprint=CORNER),
        "avg_footprint": lambda x: P.avg_pool(
            x, None, 2, 1, footprint=CORNER, count_include_pad=False
        ),
        "lp_min_count": lambda x: P.lp_pool(x, 2, 3, 2, 1, min_count=5, fill_value=3),
        "var": lambda x: P.var_pool(x, 3, 2, 1, padding_mode="constant", padding_value=0.5),
        "std_with_gaps": lambda x: P.std_pool(
            x, 3, 1, "causal", mask=MASK.to(x.device), min_count=2, fill_value=0
        ),
        "logsumexp": lambda x: P.logsumexp_pool(x, 3, 2, 1, padding_mode="symmetric"),
        "soft": lambda x: P.soft_pool(x, 3, 2, 1, padding_mode="zeros", mask=MASK.to(x.device)),
        "quantile": lambda x: P.quantile_pool(x, 0.3, 3, 2, 1),
        "mode": lambda x: P.mode_pool(x, 2, dim=2),
        "blur": P.blur_pool,
    }.items()
}
# A reducer that has no call above gets one without options.
FAMILIES |= {
    reducer: _plain(reducer)
    for reducer in SLIDING
    if not any(name.startswith(reducer) for name in FAMILIES)
}

each_family = pytest.mark.parametrize("pool", [f.ours for f in FAMILIES.values()], ids=[*FAMILIES])
# Shaders in float64 are slow to compile, so by default they get one family of each kind of op.
_IN_SHADERS = FAMILIES if FULL else ("max", "avg_masked", "lp", "unpool", "var", "soft", "quantile")
each_family_in_float64 = pytest.mark.parametrize(
    ("pool", "engine"),
    [
        pytest.param(FAMILIES[name].ours, engine, id=f"{engine}-{name}")
        for engine, names in [("torch", FAMILIES), ("webgpu", _IN_SHADERS)]
        for name in names
    ],
)
each_torch_family = pytest.mark.parametrize(
    ("pool", "torchs"), TORCH_FAMILIES.values(), ids=[*TORCH_FAMILIES]
)


def sample(shape=SHAPE, dtype=torch.float32, seed=0):
    """Values whose magnitudes differ and avoid 0, so that no small step changes a winner."""
    generator = torch.Generator().manual_seed(seed)
    count = torch.Size(shape).numel()
    magnitudes = 0.25 + torch.randperm(count, generator=generator) / count
    signs = torch.randint(2, (count,), generator=generator) * 2 - 1
    return (magnitudes * signs).view(shape).to(dtype)


def value_and_gradient(pool, x):
    x = x.detach().requires_grad_()
    y = pool(x)
    return y, torch.autograd.grad(y, x, sample(y.shape, y.dtype, seed=1))[0]
