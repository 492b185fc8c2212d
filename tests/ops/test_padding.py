"""The one statement of padding, against numpy's."""

import itertools

import numpy as np
import pytest
import torch

from poolgpu._ops import padding
from poolgpu._ops.geometry.window import Axis, Window

NUMPY_MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}
each_mode = pytest.mark.parametrize("mode", NUMPY_MODES)


@each_mode
@pytest.mark.parametrize("cells", [range(-3, 8), range(1, 4), range(-4, -1), range(6, 9)], ids=str)
def test_a_cut_is_a_slice_of_the_padded_tensor(mode, cells):
    x = torch.arange(10).view(2, 5).to(torch.uint32)
    options = {"constant_values": 7} if mode == "constant" else {}
    padded = np.pad(x.numpy(), ((0, 0), (4, 4)), NUMPY_MODES[mode], **options)
    expected = padded[:, cells.start + 4 : cells.stop + 4]
    assert padding.cut(x, 1, cells, mode, 7).tolist() == expected.tolist()


@each_mode
@pytest.mark.parametrize("ends", [(2, 1), (0, 3), (3, 3), (4, 5), (23, 9)])
def test_fold_is_the_transpose_of_pad(mode, ends):
    window = Window((Axis(4, 1, 1, 1, 1, *ends), Axis(5, 1, 1, 1, 1, *ends)), padding_mode=mode)
    generator = torch.Generator().manual_seed(0)
    x = torch.randint(100, (2, 4, 5), generator=generator)
    y = torch.randint(100, (2, *window.over_padded().sizes), generator=generator)
    folded = padding.fold(y.clone(), window, lambda terms: terms.sum(0))
    assert (folded * x).sum() == (y * padding.pad(x, window)).sum()


@pytest.mark.parametrize("mode", [*NUMPY_MODES][1:])
@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_borders_name_each_place_that_repeats_a_cell_once(mode, size):
    for begin, end, start in itertools.product(range(13), (0, 1, 4, 21), range(size)):
        sources = np.pad(np.arange(size), (begin, end), NUMPY_MODES[mode])
        places = torch.arange(-begin, size + end)
        assert padding.source(places, size, mode).tolist() == sources.tolist()
        for cells in range(start, size), range(start + 1):
            found = []
            for border in padding.borders(Axis(size, 1, 1, 1, 1, begin, end), mode, cells):
                for copy in border.stacked(torch.tensor(border.places)).tolist():
                    found += zip(copy, border.cells, strict=True)
            pairs = zip(places.tolist(), sources, strict=True)
            assert sorted(found) == [
                (at, c) for at, c in pairs if c in cells and at not in range(size)
            ]
