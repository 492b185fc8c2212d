"""Results and gradients have the same bits at any number of threads."""

from itertools import product

import pytest
import torch

import poolgpu
from poolgpu import functional as P
from poolgpu._ops.tensors import bits

MASK = torch.rand(1, 1, 151, 134, generator=torch.Generator().manual_seed(1)) > 0.2
DISK = (torch.arange(-4, 5)[:, None] ** 2 + torch.arange(-4, 5) ** 2) <= 16
POWERS = torch.linspace(1.5, 4, 38)
POOLS = {
    "max": lambda x: P.max_pool2d(x, 3, 2, 1),
    "wide max": lambda x: P.max_pool2d(x, 21, 1, 10),
    "avg": lambda x: P.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
    "wide masked avg": lambda x: P.avg_pool2d(x, 23, 2, 11, mask=MASK),
    "replicated sum": lambda x: P.sum_pool2d(x, 21, 1, 10, padding_mode="replicate"),
    "tiled avg": lambda x: P.avg_pool2d(x, 33),
    "adaptive avg": lambda x: P.adaptive_avg_pool2d(x, (3, 20)),
    "global avg": P.global_avg_pool,
    "one avg": lambda x: P.global_avg_pool(x, dim=(0, 1, 2, 3)),
    "L2": lambda x: P.lp_pool2d(x.relu(), 2, 3, 2),
    "fractional power": lambda x: P.lp_pool2d(x, 2.5, 10, 10, absolute=True),
    "GeM": lambda x: P.gem_pool(x, POWERS),
    "disk": lambda x: P.avg_pool(x, None, 2, 4, footprint=DISK, count_include_pad=False),
    "blur": lambda x: P.blur_pool(x, 5),
    "std": lambda x: P.std_pool(x, 7, 3, 3, mask=MASK),
    "std of steps": lambda x: P.std_pool(x[:, :9].round() + 1e6, 2),
    "global var": P.var_pool,
    "logsumexp": lambda x: P.logsumexp_pool(x[:, :9] * 30, 5, 2),
    "soft": lambda x: P.soft_pool(x[:, :9] * 300, 3, 2),
    "quantile": lambda x: P.quantile_pool(x[:, :4], 0.3, 9, 2, 4),
}
DIRECT = "max", "avg", "adaptive avg", "global avg", "L2", "fractional power", "global var"


@pytest.fixture(autouse=True)
def _threads_restored():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("name", "backend_name"), [*product(POOLS, ["torch"]), *product(DIRECT, ["auto"])]
)
@pytest.mark.parametrize(
    ("dtype", "layout"),
    [
        (torch.float32, torch.contiguous_format),
        (torch.float32, torch.channels_last),
        (torch.float64, torch.contiguous_format),
    ],
    ids=str,
)
def test_one_thread_and_several(name, backend_name, dtype, layout):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(1, 38, 151, 134, generator=generator).to(dtype, memory_format=layout)
    x.requires_grad_()
    found = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        with poolgpu.backend(backend_name):
            y = POOLS[name](x)
        gradient = torch.randn(y.shape, generator=generator.manual_seed(1), dtype=dtype)
        found.append([bits(each.detach()) for each in (y, *torch.autograd.grad(y, x, gradient))])
    assert all(map(torch.equal, *found))
