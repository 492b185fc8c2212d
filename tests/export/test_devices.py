"""A model that is recorded on a device without float64 computes that part on the CPU."""

import pytest
import torch
from torch.export.passes import move_to_device_pass
from torch.testing import assert_close

from poolgpu import functional as P
from poolgpu._platform import recorders
from tests.dispatch.families import sample
from tests.recorders import Model
from tests.watch import FULL

pytestmark = pytest.mark.usefixtures("on_tensor_ops")

BOXES, LENGTHS = torch.tensor([[1.0, 0.3, 0, 3, 3.7]]), torch.tensor([2, 0])
CALLS = {
    "quantile": (lambda x: P.quantile_pool(x, 0.3, 3),),
    "blur": (lambda x: P.blur_pool(x, (901,), 1, "same"),),
    "roi_align": (lambda x, boxes: P.roi_align(x, boxes, 2), BOXES),
    "scale": (lambda x, b, s: P.roi_align(x, b, 2, s), BOXES, torch.tensor(0.7)),
    "segments": (lambda x, lengths: P.segment_pool(x, "mean", lengths=lengths), LENGTHS),
}
if FULL:
    CALLS |= {
        "nearest": (lambda x: P.quantile_pool(x, 0.3, 3, interpolation="nearest"),),
        "roi_pool": (lambda x, boxes: P.roi_pool(x, boxes, 2), BOXES),
    }


@pytest.mark.parametrize("name", CALLS)
def test_no_float64_lies_on_the_device_and_the_results_stay(name, monkeypatch):
    """The meta device stands for one without float64, and the program then moves to the CPU."""
    monkeypatch.setattr(recorders, "has_float64", lambda device: device.type == "cpu")
    pool, *others = CALLS[name]
    operands = sample((2, 3, 6, 6)), *others
    program = torch.export.export(Model(pool), tuple(each.to("meta") for each in operands))
    values = [node.meta.get("val") for node in program.graph.nodes]
    tensors = [each for each in values if torch.is_tensor(each)]
    assert {each.device.type for each in tensors if each.dtype == torch.float64} == {"cpu"}
    assert tensors[-1].device.type == "meta"
    program.example_inputs = None
    assert_close(move_to_device_pass(program, "cpu").module()(*operands), pool(*operands))
