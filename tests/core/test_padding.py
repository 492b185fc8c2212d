"""The one statement of padding, against numpy's."""

import numpy as np
import pytest
import torch

from poolgpu._core import padding
from poolgpu._core.window import Axis, Window

NUMPY_MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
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
@pytest.mark.parametrize("ends", [(2, 1), (0, 3), (3, 3)])
def test_fold_is_the_transpose_of_pad(mode, ends):
    window = Window((Axis(4, 1, 1, 1, 1, *ends), Axis(5, 1, 1, 1, 1, *ends)), padding_mode=mode)
    generator = torch.Generator().manual_seed(0)
    x = torch.randint(100, (2, 4, 5), generator=generator)
    y = torch.randint(100, (2, *window.over_padded().sizes), generator=generator)
    folded = padding.fold(y.clone(), window, lambda terms: terms.sum(0))
    assert (folded * x).sum() == (y * padding.pad(x, window)).sum()
