"""Under the GPU table, neighbouring threads read neighbouring memory."""

import pytest
import torch

from poolgpu import functional as P
from tests.shaders.forced import train
from tests.tools.proxies.lines import Touched, counting
from tests.watch import FULL, forcing, limited


def loads(pool, shape, trains, **arguments):
    with limited(software=False), counting() as dispatches:
        train(pool, torch.rand(shape), arguments, trains)
    return [traffic.loads for traffic in dispatches]


def test_the_count_is_exact_for_threads_side_by_side_and_for_a_thread_to_a_row():
    with forcing("window-nd"):
        (near,) = loads(P.max_pool1d, (1, 32, 64), False, kernel_size=1)
        (far,) = loads(P.max_pool1d, (1, 32, 64), False, kernel_size=64)
    assert near == Touched(instructions=64, lines=64, fewest=64)
    assert far == Touched(instructions=64, lines=64 * 32, fewest=64)


_CALLS = [(P.max_pool2d, (2, 4, 128, 128), (3, 2, 1)), (P.max_pool1d, (1, 4, 4096), (35, 1, 17))]


@pytest.mark.parametrize(("pool", "shape", "window"), _CALLS if FULL else _CALLS[:1])
def test_no_load_touches_many_more_lines_than_it_must(pool, shape, window):
    arguments = dict(zip(("kernel_size", "stride", "padding"), window, strict=True))
    found = loads(pool, shape, True, **arguments)
    assert len(found) >= 2 and all(each.lines <= 2.5 * each.fewest for each in found)
