"""torch.compile takes the functions of any rank and their options, with no graph break."""

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu import nn
from tests.dispatch.families import sample, value_and_gradient
from tests.dispatch.test_compile import compiled
from tests.export.test_statistics import HOOK, MODULES, each_of, first_of
from tests.recorders import IS_FULL

each_mode = pytest.mark.parametrize("dynamic", [True, *[False] * IS_FULL])


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    with poolgpu.backend("torch"):
        yield


@each_of(MODULES if IS_FULL else MODULES[3::4])
@each_mode
def test_each_module(module, dynamic):
    pool = first_of(module)
    made = compiled(pool, dynamic=dynamic)
    shape = (5, 2, 9, 8)  # The compiler would fix a size that equals one of the footprint's.
    value_and_gradient(made, sample(shape))
    x = sample((4, 5, 12, 11) if dynamic else shape, seed=1)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(value_and_gradient(made, x), value_and_gradient(pool, x), equal_nan=True)


@each_mode
def test_a_footprint_is_read_at_each_call(dynamic):
    closed, array, module = HOOK.clone(), HOOK.numpy().copy(), nn.AvgPool(footprint=HOOK)

    def pool(x, given):
        return module(x), *(P.avg_pool(x, footprint=each) for each in (closed, array, given))

    made, x = compiled(pool, dynamic=dynamic), sample((2, 3, 9, 8))
    assert_close(made(x, HOOK.clone()), pool(x, HOOK))
    closed[0, 0] = array[1, 1] = module.footprint[2, 2] = False
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(made(x, ~HOOK), pool(x, ~HOOK))


def test_arguments_that_change_between_calls():
    def pool(x, q, correction, least, fill):
        options = {"min_count": least, "fill_value": fill}
        return P.quantile_pool(x, q, 3, 2, 1, **options), P.std_pool(x, 2, correction=correction)

    made = compiled(pool)
    for arguments in [(0.25, 0.5, 5, 0.5), (0.6, 1.5, 7, 1.5), (0.9, 2.5, 1, 2.5)]:
        assert_close(made(sample(), *arguments), pool(sample(), *arguments))


def test_masks_and_indices_of_the_global_and_adaptive_functions():
    def pool(x):
        mask = x[:, :1] > 0
        return (
            P.gem_pool(x, mask=mask),
            P.adaptive_avg_pool2d(x, 3, mask=mask),
            P.adaptive_max_pool2d(x, 3, True, mask=mask),
            P.global_max_pool(x, mask=mask, return_indices=True),
            P.maxpool(x, 2, dim=2, return_indices=True, mask=mask, min_count=2),
            P.sum_pool(mask, 2),
        )

    assert_close(compiled(pool, dynamic=IS_FULL)(sample()), pool(sample()))
