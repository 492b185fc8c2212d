"""Calls that the tests of regions and segments share."""

import torch

from poolgpu import functional as P
from poolgpu.testing import check
from poolgpu.testing._call import Call

BOXES = torch.tensor(
    [[1, 0.5, 1.25, 6.5, 5], [0, -3, -2, 4, 12], [1, 2, 2, 2.25, 2], [0, 20, 20, 30, 30]]
)
"""For images of 7x9: inside, across the edges, tiny, and outside."""
LENGTHS = torch.tensor([3, 0, 1, 5])
INDEX = torch.tensor([3, 0, 3, 2, 0, 3, 3, 0, 3])

CALLS = {
    "roi_align": ("roi_align", {"boxes": BOXES, "output_size": (2, 3), "aligned": True}),
    "roi_pool": ("roi_pool", {"boxes": BOXES, "output_size": (2, 3)}),
    "mean": ("segment_pool", {"reduce": "mean", "lengths": LENGTHS, "dim": 3, "fill_value": 2}),
    "max": (
        "segment_pool",
        {"reduce": "max", "index": INDEX, "size": 5, "dim": 3, "fill_value": 0},
    ),
}
"""One call for each op, on what `images` gives."""


def pool_of(case):
    name, arguments = CALLS[case]
    return lambda x: getattr(P, name)(x, **arguments)


def images(dtype=torch.float32, shape=(2, 3, 7, 9)):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def random_boxes(count, shape):
    """Corners are quarters, which float32 holds exactly."""
    generator = torch.Generator().manual_seed(1)
    numbers = torch.randint(0, shape[0], (count, 1), generator=generator)
    both = 2, count, len(shape) - 2
    starts, sides = torch.randint(0, 4 * max(shape[2:]), both, generator=generator) / 4
    return torch.cat([numbers, starts - 2, starts - 2 + sides], 1)


def verify(name, x, **arguments):
    """Holds the values and the gradient to the reference."""
    check(getattr(P, name), Call(name, (x,), arguments))


def value_and_gradient(pool, x):
    x = x.detach().requires_grad_()
    y = pool(x)
    weights = torch.arange(y.numel()).view(y.shape).remainder(7).to(y.dtype)
    return y.detach(), torch.autograd.grad(y, x, weights)[0]
