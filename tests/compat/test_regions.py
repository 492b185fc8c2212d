"""`convert`, `revert` and `override` on a package that is laid out as torchvision is."""

import sys
import types

import pytest
import torch

import poolgpu
from poolgpu import ArgumentError, nn
from poolgpu import functional as P
from poolgpu._platform import vision
from tests.functional.regions.support import BOXES, images
from tests.processes import in_new_process
from tests.torchscript import needs_torchscript

SOURCES = {
    "torchvision.ops.roi_align": """
def roi_align(
    input: torch.Tensor,
    boxes: typing.Union[torch.Tensor, list[torch.Tensor]],
    output_size: int,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
):
    return "theirs"
class RoIAlign(torch.nn.Module):
    def __init__(self):
        super().__init__()
        vars(self).update(output_size=2, spatial_scale=0.5, sampling_ratio=3, aligned=True)
    def forward(self, x, rois): return roi_align(x, rois, self.output_size)
    def __repr__(self): return "RoIAlign()"
""",
    "torchvision.ops.poolers": """
roi_align = sys.modules["torchvision.ops.roi_align"].roi_align
class MultiScaleRoIAlign(torch.nn.Module):
    def forward(self, x, rois): return roi_align(x, rois, 2)
""",
}


@pytest.fixture
def classes(monkeypatch, tmp_path):
    monkeypatch.setattr(vision, "_found", {})
    modules = [types.ModuleType(name) for name in SOURCES]
    for module, source in zip(modules, SOURCES.values(), strict=True):
        module.__file__ = str(file := tmp_path / module.__name__)  # TorchScript reads the source.
        file.write_text(f"import sys, torch, typing\n{source}")
        exec(compile(file.read_text(), file, "exec"), vars(module))
        monkeypatch.setitem(sys.modules, module.__name__, module)
    return modules[0].RoIAlign, modules[1].MultiScaleRoIAlign


def test_convert_and_revert(classes):
    module = poolgpu.convert(classes[0]())
    assert torch.equal(module(images(), BOXES), P.roi_align(images(), BOXES, 2, 0.5, 3, True))
    assert type(module) is classes[0] and "converted by poolgpu" in repr(module)
    assert poolgpu.revert(module)(images(), BOXES) == "theirs"
    assert repr(module) == "RoIAlign()"


def test_a_result_is_contiguous_as_torchvisions_is(classes, backend):
    x = images().contiguous(memory_format=torch.channels_last)
    assert not P.roi_align(x, BOXES, 2).is_contiguous()
    assert poolgpu.convert(classes[0]())(x, BOXES).is_contiguous()
    with poolgpu.override():
        flat = classes[1]()(x, BOXES).view(1, -1)
    assert torch.equal(flat, P.roi_align(x, BOXES, 2).reshape(1, -1))


@needs_torchscript
def test_a_script_calls_torchvision(classes):
    assert torch.jit.script(poolgpu.convert(classes[0]()))(images(), BOXES) == "theirs"
    with poolgpu.override():
        assert torch.jit.script(classes[1]())(images(), BOXES) == "theirs"


def test_torchvision_gets_what_only_it_takes_but_no_box_outside_the_batch(classes):
    module = poolgpu.convert(classes[0]())
    with pytest.raises(ArgumentError, match="boxes"):
        module(images(), torch.tensor([[9.0, 0, 0, 1, 1]]))
    module.sampling_ratio = 2**15
    assert module(images(), BOXES) == "theirs"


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
    monkeypatch.setattr(vision, "find", lambda name: None)
    with pytest.raises(ArgumentError, match=r"RoIPool\), as torchvision is not imported"):
        poolgpu.revert(nn.RoIPool(2, 1.0))


@in_new_process()
def test_poolgpu_never_imports_torchvision():
    sys.modules["torchvision"] = None  # Importing it now raises.
    module = poolgpu.convert(nn.RoIAlign(2, 1.0, 2))
    assert module(torch.ones(1, 1, 3, 3), torch.tensor([[0.0, 0, 0, 2, 2]])).eq(1).all()
