"""poolgpu beside the real torchvision. `scripts/check-torch` installs that, and runs these."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from poolgpu import nn
from tests.functional.regions.support import BOXES, images, value_and_gradient

torchvision = pytest.importorskip("torchvision")
ops = torchvision.ops
X = images(torch.float64, (2, 3, 20, 26))


def any_boxes(count=200):
    """Inside, across the edges, outside, tiny and, for the last few, backwards."""
    generator = torch.Generator().manual_seed(0)
    starts, sides = torch.rand(2, count, 2, generator=generator, dtype=torch.float64)
    starts, sides = starts * 50 - 10, (sides * 7 - 3.3).exp()
    sides[-5:] *= -1
    return torch.cat([torch.arange(count)[:, None] % 2, starts, starts + sides], 1)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [-1, 1, 3])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_roi_align(aligned, sampling_ratio, dtype, backend):
    boxes, arguments = any_boxes().to(dtype), ((3, 5), 0.7, sampling_ratio, aligned)
    got = value_and_gradient(lambda x: P.roi_align(x, boxes, *arguments), X.to(dtype))
    expected = value_and_gradient(
        lambda x: ops.roi_align(x, boxes.double(), *arguments), X.to(dtype).double()
    )
    assert_close(got, [each.to(dtype) for each in expected])


def test_roi_pool(backend):
    # With four bins and with two, torchvision's edges are exact too.
    results = [
        value_and_gradient(lambda x, f=f: f(x, any_boxes(), (4, 2), 0.7), X.round())
        for f in (P.roi_pool, ops.roi_pool)
    ]
    assert_close(*results, rtol=0, atol=0)


def test_convert_and_revert():
    model = torch.nn.ModuleList([ops.RoIAlign(2, 0.5, 2, True), ops.RoIPool((2, 4), 0.5)])
    before = [module(images(), BOXES) for module in model]
    plain = repr(model)
    assert [type(module) for module in poolgpu.convert(model)] == [ops.RoIAlign, ops.RoIPool]
    assert repr(model).replace(", converted by poolgpu", "", 2) == plain != repr(model)
    for each in model, pickle.loads(pickle.dumps(model)), map(torch.jit.script, model):
        assert_close([module(images(), BOXES) for module in each], before)
    assert [len(poolgpu.explain(module, images(), BOXES).calls) for module in model] == [1, 1]
    assert repr(poolgpu.revert(model)) == plain
    assert b"poolgpu" not in pickle.dumps(model)
    assert type(poolgpu.revert(nn.RoIPool(2, 1.0))) is ops.RoIPool


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_under_override_a_result_is_laid_out_as_torchvisions(name, backend):
    x = images().contiguous(memory_format=torch.channels_last)
    expected = getattr(ops, name)(x, BOXES, 2)
    with poolgpu.override():
        assert_close(getattr(ops, name)(x, BOXES, 2), expected, check_stride=True)


def test_converted_and_overridden_calls_take_only_images():
    x, boxes = images(shape=(1, 1, 2, 2, 2)), torch.zeros(1, 7)
    with pytest.raises(poolgpu.ArgumentError, match=r"input=.*4 dimensions"):
        poolgpu.convert(ops.RoIPool(2, 1.0))(x, boxes)
    with poolgpu.override():
        with pytest.raises(poolgpu.ArgumentError, match=r"input=.*4 dimensions"):
            ops.roi_align(x, boxes, 2)
        assert nn.RoIPool(2, 1.0)(x, boxes).shape == (1, 1, 2, 2, 2)
    with pytest.raises(poolgpu.ArgumentError, match=r"2d, and cannot take output_size=\(1, 2, 3"):
        poolgpu.revert(nn.RoIPool((1, 2, 3), 1.0))


def test_several_scales_script_under_override():
    pool, arguments = ops.MultiScaleRoIAlign(["0"], 2, 2), ({"0": X}, [BOXES[:, 1:].double()] * 2)
    with poolgpu.override():
        script = torch.jit.script(pool)
    assert_close(script(*arguments, [(20, 26)] * 2), pool(*arguments, [(20, 26)] * 2))


def test_convert_points_to_override_for_several_scales():
    with pytest.warns(UserWarning, match=r"in MultiScaleRoIAlign\. Use poolgpu.override"):
        poolgpu.convert(ops.MultiScaleRoIAlign(["0"], 7, 2))


@pytest.mark.filterwarnings("ignore")
def test_a_quantized_input_goes_to_torchvision():
    x = torch.quantize_per_tensor(images()[:1], 0.05, 128, torch.quint8)
    boxes = torch.quantize_per_tensor(torch.tensor([[0.0, 1, 1, 5, 6]]), 0.25, 0, torch.quint8)
    expected = ops.roi_align(x, boxes, 2)
    with poolgpu.override():
        assert torch.equal(ops.roi_align(x, boxes, 2), expected)


@pytest.mark.parametrize("name", ["FasterRCNN", "MaskRCNN"])
def test_a_detectors_training_step(name, backend):
    detection = torchvision.models.detection
    torch.manual_seed(0)
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, trainable_layers=5
    )
    sizes = {"min_size": 64, "max_size": 128, "box_batch_size_per_image": 16}
    model = getattr(detection, name)(backbone, num_classes=3, **sizes).double()
    pictures = list(torch.rand(2, 3, 64, 80, dtype=torch.float64))
    target = {
        "boxes": torch.tensor([[4, 6, 40, 50], [30, 10, 78, 60]], dtype=torch.float64),
        "labels": torch.tensor([1, 2]),
        "masks": torch.rand(2, 64, 80).round().byte(),
    }

    def step():
        torch.manual_seed(1)
        own = copy.deepcopy(model)
        with torch.profiler.profile() as profile:
            losses = own(pictures, [target, target])
        sum(losses.values()).backward()
        gradients = {key: each.grad for key, each in own.named_parameters()}
        return losses, gradients, {event.key for event in profile.key_averages()}

    *expected, theirs = step()
    with poolgpu.override():
        *got, ours = step()
    assert "torchvision::roi_align" in theirs - ours and f"poolgpu::roi_align[{backend}]" in ours
    assert_close(got, expected)
