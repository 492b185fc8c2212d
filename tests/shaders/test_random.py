"""Each variant, forced in turn on random calls with each kind of reducer that it serves."""

import pytest
import torch
import torch.nn.functional as F

import poolgpu
from poolgpu.shaders import VARIANTS
from tests.shaders.forced import FORWARD_ONLY, KNOBS, brief, served_shaders
from tests.watch import forcing, watching


def test_every_variant_has_calls():
    assert {variant.name for variant in VARIANTS} == KNOBS.keys()


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.name)
def test_variant(variant):
    choices = [
        c for forced in brief(variant.name) for _, ran in forced.check() for c in ran.choices
    ]
    served = {
        choice.problem.arithmetic.shader for choice in choices if choice.taken == variant.name
    }
    assert served == served_shaders(variant.name)


@pytest.mark.parametrize(("variant", "kernel"), FORWARD_ONLY.items())
def test_a_norms_tangent(variant, kernel):
    x, tangent = torch.rand(2, 1, 2, 8, 16, generator=torch.Generator().manual_seed(0)) + 0.5

    def jvp(pool):
        return torch.func.jvp(lambda x: pool(x, 3, kernel), (x,), (tangent,))

    with forcing(variant), watching() as runs:
        got = jvp(poolgpu.functional.lp_pool2d)
    problem, ran = runs[-1]
    assert (problem.reducer.name, ran.choices[0].taken) == ("weighted", variant)
    torch.testing.assert_close(got, jvp(F.lp_pool2d))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.int64])
def test_copy(dtype):
    x = torch.randperm(2 * 3 * 5, generator=torch.Generator().manual_seed(0)).to(dtype)
    x = x.view(5, 3, 2).permute(2, 1, 0)
    with watching() as runs:
        y = poolgpu.functional.max_pool1d(poolgpu.to_device(x), 1)
    assert "copy" in runs.variants
    assert torch.equal(y.to_torch(), x)
