"""Both engines give what scipy.ndimage, pandas and torch give, with no oracle in between."""

import torch
from torch.testing import assert_close

from poolgpu import functional as P
from tests.oracle.peers import each_case


@each_case
def test_float32_agrees_with_the_peers_float64(backend, case):
    x = torch.from_numpy(case.x).float().requires_grad_(case.in_torch)
    y = getattr(P, case.name)(x, **case.arguments)
    assert_close(y, case.expected().float(), equal_nan=True)
    if case.in_torch:
        incoming = torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
        gradients = (torch.autograd.grad(z, x, incoming) for z in (y, case.peer(x.double())))
        assert_close(*gradients)
