import torch

import poolgpu.functional as pf


def image(seed=0, side=128):
    return torch.randn(2, 4, side, side, generator=torch.Generator().manual_seed(seed))


def pool(x):
    return pf.max_pool2d(x, 2)


def expected(x):
    return torch.nn.functional.max_pool2d(x, 2)


def assert_works(seed=0):
    x = image(seed)
    assert torch.equal(pool(x), expected(x))
