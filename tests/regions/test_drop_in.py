"""`convert`, `revert` and `override` on a package that is laid out as torchvision is."""

import sys
import types

import pytest
import torch

import poolgpu
from poolgpu import ArgumentError, nn
from poolgpu import functional as P
from poolgpu.functional import _torchvision
from tests.processes import in_new_process
from tests.regions.support import BOXES, images

SOURCES = {
    "torchvision.ops.roi_align": """
def roi_align(*arguments): return "theirs"
class RoIAlign(torch.nn.Module):
    def __init__(self):
        super().__init__()
        vars(self).update(output_size=2, spatial_scale=0.5, sampling_ratio=3, aligned=True)
    def forward(self, x, rois): return roi_align(x, rois, self.output_size)
""",
    "torchvision.ops.poolers": """
roi_align = sys.modules["torchvision.ops.roi_align"].roi_align
class MultiScaleRoIAlign(torch.nn.Module):
    def forward(self, x, rois): return roi_align(x, rois, 2)
""",
}


@pytest.fixture
def classes(monkeypatch):
    monkeypatch.setattr(_torchvision, "_found", {})
    modules = [types.ModuleType(name) for name in SOURCES]
    for module, source in zip(modules, SOURCES.values(), strict=True):
        exec(f"import sys, torch\n{source}", vars(module))
        monkeypatch.setitem(sys.modules, module.__name__, module)
    return modules[0].RoIAlign, modules[1].MultiScaleRoIAlign


def test_convert_and_revert(classes):
    module = poolgpu.convert(classes[0]())
    assert torch.equal(module(images(), BOXES), P.roi_align(images(), BOXES, 2, 0.5, 3, True))
    assert poolgpu.revert(module)(images(), BOXES) == "theirs"


def test_override_reaches_each_module_that_holds_the_function(classes):
    with pytest.warns(UserWarning, match=r"in MultiScaleRoIAlign\. Use poolgpu.override"):
        poolgpu.convert(classes[1]())
    with poolgpu.override():
        with poolgpu.override():
            pass
        for cls in classes:
            assert torch.equal(cls()(images(), BOXES), P.roi_align(images(), BOXES, 2))
    assert [cls()(images(), BOXES) for cls in classes] == ["theirs"] * 2


def test_revert_says_that_it_needs_torchvision(monkeypatch):
    monkeypatch.setattr(_torchvision, "find", lambda name: None)
    with pytest.raises(ArgumentError, match=r"RoIPool\), as torchvision is not imported"):
        poolgpu.revert(nn.RoIPool(2, 1.0))


@in_new_process()
def test_poolgpu_never_imports_torchvision():
    sys.modules["torchvision"] = None  # Importing it now raises.
    module = poolgpu.convert(nn.RoIAlign(2, 1.0, 2))
    assert module(torch.ones(1, 1, 3, 3), torch.tensor([[0.0, 0, 0, 2, 2]])).eq(1).all()
