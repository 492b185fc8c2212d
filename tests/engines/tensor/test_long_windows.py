"""Statistics of long windows cost what their input and result do, or are refused at once."""

import math
from unittest import mock

import numpy as np
import pytest
import torch

import poolgpu
from poolgpu import functional as P
from poolgpu._engines.tensor import sorting
from poolgpu._engines.tensor.sorting import modes
from poolgpu._engines.tensor.strategy import CPU
from poolgpu._ops.geometry.window import Axis, Window
from poolgpu._ops.order import MODE, OrderStatistic
from tests.engines.tensor.support import DTYPES, Ops, changed, check_random_calls, engine_ops
from tests.watch import FULL, watching


def labels(count, *shape):
    return torch.randint(count, shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("room", [CPU.table_bytes, 100_000], ids=["whole", "in chunks"])
def test_modes_by_halving(room, on_tensor_ops):
    knobs = {"stride": (1, 2), "kernel": (3, 12), "size": (8, 30), "option_percent": 30}
    is_quicker = mock.Mock(return_value=False)
    with changed((modes, "_is_counting_quicker", is_quicker), (CPU, "table_bytes", room)):
        check_random_calls(400 if FULL else 30, families=("mode",), dtypes=DTYPES, **knobs)
    assert is_quicker.call_count >= 10


def test_a_long_mode_of_many_labels(any_backend):
    x = labels(15_000, 60_000).float().requires_grad_()
    y, indices = P.mode_pool(x, 30_001, 1, return_indices=True)
    cells = x.detach().numpy().astype(int)
    for start in range(0, len(y), 97):
        window = cells[start : start + 30_001]
        mode = np.bincount(window).argmax()
        assert (y[start], indices[start]) == (mode, start + (window == mode).argmax())
    (gradient,) = torch.autograd.grad(y.sum(), x)
    assert torch.equal(gradient, indices.bincount(minlength=len(x)).float())


@pytest.mark.parametrize(
    ("shape", "kernel", "most"), [((60_000,), 30_001, 1000), ((128, 128), 65, 10_000)]
)
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_modes_work_does_not_follow_its_labels(shape, kernel, most, device):
    """`most` values are written for each cell. A meta tensor takes the path of an accelerator."""
    x = labels(math.prod(shape) // 4, *shape).to(device)
    window = Window(tuple([Axis(size, size - kernel + 1, kernel) for size in shape]))
    with Ops() as mode:
        sorting.statistic(OrderStatistic(window, MODE, keeps_winners=True), x, None)
    assert mode.cells <= most * x.numel()


def test_a_search_skips_the_padding_of_a_window_that_dwarfs_its_input(on_tensor_ops):
    x, squares = labels(1000, 20, 20), torch.arange(-150, 151) ** 2
    disk = squares[:, None] + squares <= 150**2
    with engine_ops() as mode:
        y = P.median_pool(x, stride=1, padding="same", footprint=disk)
    assert (y == x.median()).all()
    assert mode.cells <= 500 * disk.numel()


def test_shaders_share_the_sort_of_huge_windows():
    x = labels(1000, 300_100).float()
    with poolgpu.backend("webgpu"), watching(dry=True) as runs:
        P.median_pool(x, 300_001, 1)
    assert sum(step.work for step in runs.passes) <= 300 * len(x)


def test_a_median_refuses_a_footprint_that_dwarfs_its_input(backend):
    footprint = torch.eye(300, dtype=torch.bool)
    with pytest.raises(poolgpu.ArgumentError, match=r"footprint has 90,000 .* at most 65,536"):
        P.median_pool(torch.ones(100, 8, 8), stride=1, padding="same", footprint=footprint)
