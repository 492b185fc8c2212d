"""Each variant, forced in turn on random calls that it accepts."""

import random
from dataclasses import replace

import pytest
import torch

import poolgpu
from poolgpu.shaders import VARIANTS
from tests.oracle import FLOATS, INTEGERS, Knobs, operands, random_call
from tests.shaders.support import ADAPTERS, check_forced, preferring
from tests.watch import FULL, limited, watching

SLIDING = ("avg", "max", "lp", "min", "sum")
ANY = Knobs(dtypes=FLOATS * 4 + INTEGERS, ranks=(1, 2, 3) if FULL else (1, 2), size=(4, 24))
SMALL = replace(ANY, families=SLIDING, kernel=(1, 4), stride=(1, 3))
CHOOSING = replace(ANY, families=("max", "min", "adaptive_max", "fractional"), dtypes=FLOATS)
MEDIAN = replace(ANY, families=("median",), kernel=(1, 4))

KNOBS = {
    "k2s2-vec4": replace(SMALL, ranks=(2,), kernel=(2, 2), stride=(2, 2)),
    "broadcast": replace(ANY, families=("global_avg", "global_lp", "gem", "adaptive_avg")),
    "cooperative": replace(ANY, ranks=(1,), kernel=(20, 200), size=(30, 900), work=10**6),
    "line-x4": replace(SMALL, ranks=(1,), size=(4, 90)),
    "channels-last": replace(SMALL, layouts=("channels_last",), channels=(2, 19)),
    "tile": SMALL,
    "scan": replace(SMALL, ranks=(1,), kernel=(6, 90), size=(20, 300), work=10**6),
    "reduction": replace(ANY, kernel=(1, 12)),
    "separable": ANY,
    "median-tile": MEDIAN,
    "median-radix": replace(MEDIAN, kernel=(1, 12)),
    "put-tile": replace(CHOOSING, families=("max", "min", "median"), kernel=(1, 4)),
    "put-runs": replace(CHOOSING, kernel=(1, 12)),
    "window-nd": ANY,
    "put-serial": replace(MEDIAN, dtypes=FLOATS),
    "invert": replace(ANY, families=("unpool",)),
    "indices": CHOOSING,
    "gather": replace(ANY, families=("unpool",)),
}
RESIDENT_ONLY = {"copy"}
"""What only a `DeviceTensor` needs."""


def test_every_variant_has_a_test():
    assert {variant.name for variant in VARIANTS} == KNOBS.keys() | RESIDENT_ONLY


def accepts(variant, call, adapter):
    if call.dtype == "float64" and adapter == "no int64":
        return False
    x, arguments = operands(call)
    x = x.detach().requires_grad_(x.is_floating_point())
    with limited(**ADAPTERS[adapter]), preferring(variant), watching(dry=True) as runs:
        result = call.target()(x, **arguments)
        y = result[0] if isinstance(result, tuple) else result
        if y.requires_grad:
            y.backward(torch.ones_like(y))
    return variant in runs.variants


def cases():
    """A compile takes long, so a short run gives each variant one call, and the adapters turns."""
    if FULL:
        return [(v, adapter, seed) for v in KNOBS for adapter in ADAPTERS for seed in range(8)]
    return [(variant, list(ADAPTERS)[at % 3], 0) for at, variant in enumerate(KNOBS)]


@pytest.mark.parametrize(("variant", "adapter", "seed"), cases())
def test_variant(variant, adapter, seed):
    rng = random.Random(f"{variant} {adapter} {seed}")
    calls = (random_call(rng, KNOBS[variant]) for _ in range(2000))
    check_forced(variant, next(c for c in calls if accepts(variant, c, adapter)), adapter)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.int64])
def test_copy(dtype):
    x = torch.randperm(2 * 3 * 5, generator=torch.Generator().manual_seed(0)).to(dtype)
    x = x.view(5, 3, 2).permute(2, 1, 0)
    with watching() as runs:
        y = poolgpu.functional.max_pool1d(poolgpu.to_device(x), 1)
    assert "copy" in runs.variants
    assert torch.equal(y.to_torch(), x)
