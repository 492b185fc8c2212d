"""Each variant, forced in turn on random calls with each kind of reducer that it serves."""

import pytest
import torch
import torch.nn.functional as F

import poolgpu
from poolgpu.shaders import VARIANTS
from tests.shaders.forced import KNOBS, brief
from tests.watch import forcing, watching

IN_FORWARD_MODE = {"k2s2-vec4": {"weighted"}}
"""The reducers that a variant meets only there, which the oracle does not cover."""


def test_every_variant_has_calls():
    assert {variant.name for variant in VARIANTS} == KNOBS.keys()


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.name)
def test_variant(variant):
    choices = [
        c for forced in brief(variant.name) for _, ran in forced.check() for c in ran.choices
    ]
    served = {choice.problem.reducer.kind for choice in choices if choice.taken == variant.name}
    assert served | IN_FORWARD_MODE.get(variant.name, set()) == set(variant.kinds)


def test_k2s2_weighs_a_norms_tangent():
    x, tangent = torch.rand(2, 1, 2, 8, 16, generator=torch.Generator().manual_seed(0)) + 0.5
    with forcing("k2s2-vec4"), watching() as runs:
        got = torch.func.jvp(lambda x: poolgpu.functional.lp_pool2d(x, 3, 2), (x,), (tangent,))
    assert [(p.reducer.kind, ran.choices[0].taken) for p, ran in runs][-1] == (
        "weighted",
        "k2s2-vec4",
    )
    torch.testing.assert_close(
        got, torch.func.jvp(lambda x: F.lp_pool2d(x, 3, 2), (x,), (tangent,))
    )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.int64])
def test_copy(dtype):
    x = torch.randperm(2 * 3 * 5, generator=torch.Generator().manual_seed(0)).to(dtype)
    x = x.view(5, 3, 2).permute(2, 1, 0)
    with watching() as runs:
        y = poolgpu.functional.max_pool1d(poolgpu.to_device(x), 1)
    assert "copy" in runs.variants
    assert torch.equal(y.to_torch(), x)
