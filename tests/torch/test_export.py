"""torch.export, torch.jit.trace and ONNX export give torch's own ops, or a clear error."""

import functools
import io
import math

import onnxruntime
import pytest
import torch
from torch.testing import assert_close

import poolgpu
from poolgpu import functional as P
from tests.ops.families import MASK, each_torch_family, sample
from tests.torchscript import needs_torchscript

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")

# The example tiles exactly, so that only a size that does not shows whether ceil_mode survived.
EXAMPLE, OTHER = (2, 3, 8, 8), (4, 3, 11, 9)

EXPRESSIBLE = {
    "max": lambda x: P.maxpool2d(x, 2, ceil_mode=True),
    "max_dilated": lambda x: P.maxpool(x, (2,), 1, dilation=2),
    "max_indices": lambda x: P.maxpool2di(x, 3, 2, 1),
    "max_same": lambda x: P.max_pool2d(x, 3, 1, "same"),
    "avg": lambda x: P.avgpool2d(x, 3, 2, 1, count_include_pad=False),
    "avg_rows": lambda x: P.avgpool(x, (2,), ceil_mode=True),
    "sum": lambda x: P.sum_pool2d(x, 2),
    "sum_1d": lambda x: P.sum_pool1d(x.flatten(2), 3, 2, 1),
    "lp": lambda x: P.lppool2d(x, 2, 2, ceil_mode=True),
    "lp_absolute": lambda x: P.lp_pool2d(x, 3, 2, absolute=True),
    "lp_infinite": lambda x: P.lppool2d(x, -math.inf, 2),
    "global_avg": P.global_avg_pool,
    "global_max": P.global_max_pool,
    "global_lp": P.global_lp_pool,
    "gem": P.gem_pool,
    "onnx_avg": lambda x: poolgpu.onnx.average_pool(x, kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
}

INEXPRESSIBLE = {
    "median pooling": lambda x: P.median_pool2d(x, 2),
    "min pooling": lambda x: P.min_pool2d(x, 2),
    "a mask": lambda x: P.avg_pool2d(x, 2, mask=MASK),
    "padding_mode='reflect'": lambda x: P.max_pool2d(x, 3, 1, 1, padding_mode="reflect"),
    "padding of 0 at one end": lambda x: P.max_pool2d(x, 2, 1, "same"),
    "dilation": lambda x: P.avg_pool2d(x, 2, dilation=2),
    "windows over 4 axes": lambda x: P.maxpool(x, (1, 1, 2, 2)),
    "ONNX's numbering": lambda x: poolgpu.onnx.max_pool(
        x, kernel_shape=[2, 2], return_indices=True
    ),
}


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def each(calls):
    return pytest.mark.parametrize("name", calls)


def namespaces(program):
    return {getattr(node.target, "namespace", None) for node in program.graph.nodes} - {None}


def exported_for_any_size(model):
    dynamic = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    return torch.export.export(model, (sample(EXAMPLE),), dynamic_shapes=(dynamic,))


@functools.cache
def other_size():
    """torch 2.11 holds its own exported pooling to sizes that are odd or even as the example's."""
    try:
        exported_for_any_size(torch.nn.Sequential(torch.nn.MaxPool2d(2))).module()(sample(OTHER))
    except AssertionError:
        return (4, 3, 12, 10)
    return OTHER


@each(EXPRESSIBLE)
def test_export_with_dynamic_shapes(name):
    model = Model(EXPRESSIBLE[name])
    program, x = exported_for_any_size(model), sample(other_size())
    assert namespaces(program) == {"aten"}
    assert_close(program.module()(x), model(x))


@each(["max", "max_indices", "avg", "lp", "gem"])
def test_strict_export(name):
    model = Model(EXPRESSIBLE[name])
    program = torch.export.export(model, (sample(),), strict=True)
    assert namespaces(program) == {"aten"}
    assert_close(program.module()(sample(seed=1)), model(sample(seed=1)))


@needs_torchscript
@each(EXPRESSIBLE)
def test_a_trace_holds_at_another_size(name):
    model, file = Model(EXPRESSIBLE[name]), io.BytesIO()
    trace = torch.jit.trace(model, sample(EXAMPLE))
    assert not [node for node in trace.graph.nodes() if node.kind().startswith("poolgpu")]
    torch.jit.save(trace, file)
    file.seek(0)
    assert_close(torch.jit.load(file)(sample(OTHER)), model(sample(OTHER)))


@each_torch_family
def test_torchs_spellings_under_override(pool, torchs):
    with poolgpu.override():
        program = torch.export.export(Model(torchs), (sample(),))
    assert namespaces(program) == {"aten"}
    assert_close(program.module()(sample(seed=1)), pool(sample(seed=1)))


def exported(model, arguments):
    return torch.export.export(model, arguments).module()


def traced(model, arguments):
    return torch.jit.trace(model, arguments)


each_recorder = pytest.mark.parametrize(
    "record", [exported, pytest.param(traced, marks=needs_torchscript)]
)


@each_recorder
def test_unpooling(record):
    model = Model(lambda x: P.maxunpool2d(*P.maxpool2di(x, 2), 2))
    x = sample(EXAMPLE)
    assert_close(record(model, (-x,))(x), model(x))


@each(EXPRESSIBLE)
def test_onnx_export(name):
    model, file = Model(EXPRESSIBLE[name]), io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0, 2, 3]}, "dynamo": False}
    torch.onnx.export(model, (sample(EXAMPLE),), file, **options)
    session = onnxruntime.InferenceSession(file.getvalue(), providers=["CPUExecutionProvider"])
    ys = tuple(map(torch.from_numpy, session.run(None, {"x": sample(OTHER).numpy()})))
    assert_close(ys if len(ys) > 1 else ys[0], model(sample(OTHER)))


@each_recorder
@each(INEXPRESSIBLE)
def test_other_calls_are_refused_and_still_run(name, record):
    model = Model(INEXPRESSIBLE[name])
    before = model(sample())
    with pytest.raises(poolgpu.ArgumentError, match=f"torch has no pooling op for {name}"):
        record(model, (sample(),))
    assert_close(model(sample()), before)


def test_the_model_stays_as_it_was():
    model = torch.nn.Sequential(poolgpu.nn.MaxPool2d(2), poolgpu.nn.GeM())
    program = torch.export.export(model, (sample(),))
    assert [type(module) for module in model] == [poolgpu.nn.MaxPool2d, poolgpu.nn.GeM]
    assert_close(program.module()(sample()), model(sample()))
    assert "Pooling" in model[0](sample().requires_grad_()).grad_fn.name()
