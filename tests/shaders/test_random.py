"""Each variant, forced in turn on random calls with the reducers that it serves."""

import pytest
import torch
import torch.nn.functional as F

import poolgpu
from poolgpu.shaders import VARIANTS
from tests.shaders.forced import FORWARD_ONLY, KNOBS, brief, served_shaders
from tests.watch import FULL, forcing, watching


def test_every_variant_has_calls():
    assert {variant.name for variant in VARIANTS} == KNOBS.keys()


def reducers_for(variant):
    """A short run gives `window-nd` every reducer. The others get max, and one more in turns."""
    served = served_shaders(variant)
    if FULL or variant == "window-nd":
        return served
    others = sorted(served - {"max"})
    return served & {"max", others[list(KNOBS).index(variant) % len(others)]}


@pytest.mark.parametrize("variant", KNOBS)
def test_a_variant_agrees_with_the_oracle(variant):
    wanted = reducers_for(variant)
    runs = [run for forced in brief(variant, reducers=wanted) for run in forced.check()]
    choices = [choice for _, ran in runs for choice in ran.choices if choice.taken == variant]
    assert wanted <= {c.problem.arithmetic.shader for c in choices} <= served_shaders(variant)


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
