"""Each way to ship a model, as `record(model, example, dynamic)`, which gives a function.

`example` is a tuple of tensors, and `dynamic` lists for each the dimensions that may change. What
is recorded is saved and loaded where that is cheap, and must hold none of poolgpu's ops.
"""

import contextlib
import io
import logging
import os
import re
import warnings
import zipfile

import onnx
import onnxruntime
import pytest
import torch

from tests.torchscript import needs_torchscript


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


@contextlib.contextmanager
def _quiet():
    """Hides torch's notices, but fails where a trace takes for a constant what may change."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", torch.jit.TracerWarning)
            # A recorded model has no limit on its sizes, so those are rightly checked just once.
            warnings.filterwarnings("ignore", module="poolgpu._checks.limits")
            yield
    finally:
        logging.disable(logging.NOTSET)


def _shapes(example, dynamic):
    shapes = torch.export.ShapesCollection()
    for tensor, dims in zip(example, dynamic, strict=True):
        shapes[tensor] = dict.fromkeys(dims, torch.export.Dim.DYNAMIC)
    return shapes


def program(model, example, dynamic, strict=False):
    shapes = _shapes(example, dynamic)
    with _quiet():
        made = torch.export.export(model, example, dynamic_shapes=shapes, strict=strict)
    assert {getattr(node.target, "namespace", "aten") for node in made.graph.nodes} == {"aten"}
    return made


def exported(model, example, dynamic):
    return program(model, example, dynamic).module()


def strictly_exported(model, example, dynamic):
    torch.compiler.reset()
    return program(model, example, dynamic, strict=True).module()


def reloaded(script):
    """Saving fails if any Python is left in a script."""
    stored = io.BytesIO()
    with _quiet():
        torch.jit.save(script, stored)
        loaded = torch.jit.load(io.BytesIO(stored.getvalue()))
    with zipfile.ZipFile(stored) as archive:
        code = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".py"))
    assert b"ops.poolgpu" not in code
    assert not re.search(rb"def \w+\(\)", code), "`quantize_jit` crashes on such a function"
    return loaded


def traced(model, example, dynamic=()):
    with _quiet():
        return reloaded(torch.jit.trace(model, example, check_trace=False))


def scripted(model, example=(), dynamic=()):
    with _quiet():
        return reloaded(torch.jit.script(model))


def scripted_after_fx(model, example=(), dynamic=()):
    return scripted(torch.fx.symbolic_trace(model))


def onnx_bytes(model, example, dynamic, dynamo):
    names = [f"input{i}" for i in range(len(example))]
    with _quiet():
        if dynamo:
            is_program = isinstance(model, torch.export.ExportedProgram)
            shapes = (
                None if is_program else _shapes(example, dynamic).dynamic_shapes(model, example)
            )
            made = torch.onnx.export(
                model, example, input_names=names, dynamic_shapes=shapes, verbose=False
            )
            return made.model_proto.SerializeToString()
        stored, axes = io.BytesIO(), dict(zip(names, map(list, dynamic), strict=True))
        torch.onnx.export(
            model, example, stored, input_names=names, dynamic_axes=axes, dynamo=False
        )
        return stored.getvalue()


def in_onnx_runtime(stored):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(stored, options, providers=["CPUExecutionProvider"])

    def run(*tensors):
        feed = {f"input{i}": each.detach().contiguous().numpy() for i, each in enumerate(tensors)}
        feed = {each.name: feed[each.name] for each in session.get_inputs()}
        results = tuple(
            torch.tensor(each.view(each.dtype.name)) for each in session.run(None, feed)
        )
        return results if len(results) > 1 else results[0]

    run.op_types = [node.op_type for node in onnx.load_from_string(stored).graph.node]
    return run


def to_onnx(model, example, dynamic):
    return in_onnx_runtime(onnx_bytes(model, example, dynamic, dynamo=True))


def to_onnx_by_tracing(model, example, dynamic):
    return in_onnx_runtime(onnx_bytes(model, example, dynamic, dynamo=False))


def to_onnx_after_export(model, example, dynamic):
    """Here the model is recorded before anything says that it is for ONNX."""
    return to_onnx(program(model, example, dynamic), example, dynamic)


IS_FULL = bool(os.environ.get("POOLGPU_TEST_FULL"))
_NEED_TORCHSCRIPT = (traced, scripted, scripted_after_fx, to_onnx_by_tracing)
RECORDERS = (exported, strictly_exported, traced, to_onnx, to_onnx_by_tracing)


def each_recorder(*recorders):
    return pytest.mark.parametrize(
        "record",
        [
            pytest.param(each, marks=[needs_torchscript] * (each in _NEED_TORCHSCRIPT))
            for each in recorders
        ],
    )
