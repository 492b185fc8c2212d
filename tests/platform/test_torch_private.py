"""torch's private parts: only one module uses them, each does its job, and each may go missing."""

import ast
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad

import poolgpu
from poolgpu._platform import torch_private as private
from tests.engines.webgpu.device.support import linux_only
from tests.processes import python
from tests.torchscript import needs_torchscript


def test_no_other_module_names_a_private_part_of_torch():
    found = set()
    of_tensors = {name for name in dir(torch.Tensor) if re.match("_[a-z]", name)}
    for path in Path(poolgpu.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and node.attr in of_tensors:
                found.add(path.name)
            if isinstance(node, ast.Attribute | ast.Import | ast.ImportFrom) and re.match(
                r"((from|import) )?(torch|F|forward_ad|_aten)\b[\w., ]*[. ]_[a-zA-Z]",
                ast.unparse(node),
            ):
                found.add(path.name)
    assert found == {"torch_private.py"}


def test_this_torch_has_them_all():
    assert private.MISSING == []


def test_transforms_are_seen():
    seen = []

    def look(x):
        seen.append((private.is_transforming(), private.is_functionalizing()))
        return x.sum()

    for run in (look, torch.func.grad(look), torch.func.functionalize(look)):
        run(torch.ones(1))
    assert seen == [(False, False), (True, False), (True, True)]


def test_tensors_without_memory_are_seen_and_avoided():
    assert not private.needs_dispatcher(torch.ones(1))
    with FakeTensorMode():
        assert private.needs_dispatcher(torch.ones(1))
        with private.plain_tensors():
            assert type(torch.ones(1)) is torch.Tensor

    def plain(x):
        with private.plain_tensors():
            assert torch.ones(1).data_ptr()
        return x.sum()

    torch.func.grad(plain)(torch.ones(1))


def test_forward_mode_is_seen_and_switched():
    assert not private.may_have_tangents()
    with forward_ad.dual_level():
        assert private.may_have_tangents()
        with private.forward_mode(False):
            assert not private.may_have_tangents()


def test_an_unsafe_view_shares_memory_and_has_no_base():
    x = torch.ones(4)
    y = private.unsafe_view(x, [2, 2])
    assert (y.shape, y.data_ptr(), y._base) == ((2, 2), x.data_ptr(), None)


def test_autocasts_kernels_are_seen():
    ops = ("aten::avg_pool3d", "aten::relu", "aten::no_such_op")
    assert [private.has_kernel(op, "AutocastCPU") for op in ops] == [True, False, False]
    assert not private.has_kernel(ops[0], "AutocastNOWHERE")


def test_a_subclass_handler_is_seen():
    seen = []

    class Watched(torch.Tensor):
        def dim(self):
            with torch._C.DisableTorchFunctionSubclass():
                seen.append(private.is_torch_function_enabled())

    torch.ones(1).as_subclass(Watched).dim()
    assert [*seen, private.is_torch_function_enabled()] == [False, True]


def test_export_is_told_from_compile_and_untraced_code_from_traced():
    is_traced = private.untraced(lambda: torch.compiler.is_dynamo_compiling())

    class Model(torch.nn.Module):
        def forward(self, x):
            return x + private.is_torch_export()

    x = torch.zeros(1)
    assert torch.compile(Model(), backend="eager", fullgraph=True)(x) == 0
    assert torch.export.export(Model(), (x,)).module()(x) == 1
    assert torch.compile(lambda x: x + is_traced(), backend="eager")(x) == 0


def test_the_profiler_is_seen():
    with torch.profiler.profile() as profile, private.profiler_event("ours"):
        assert private.is_profiling()
    assert not private.is_profiling()
    assert "ours" in [event.name for event in profile.events()]


@needs_torchscript
def test_torchscript_takes_each_kind_of_function():
    def model(x):
        values, _ = poolgpu.functional.max_pool2d(x, 2, return_indices=True)
        return poolgpu.functional.avg_pool2d(values, 2)

    x = torch.rand(1, 1, 4, 4)
    assert torch.equal(torch.jit.script(model)(x), F.avg_pool2d(F.max_pool2d(x, 2), 2))


# torch needs some of them itself, so each is gone only while poolgpu is imported.
WITHOUT_EACH = """
import os, pkgutil, sys, traceback
import torch, torch.nn.functional as F, jinja2
from unittest import mock
from torch.testing import assert_close

def check(name):
    resolve = pkgutil.resolve_name
    with mock.patch.object(pkgutil, "resolve_name", lambda n: resolve(n + "_gone" * (n == name))):
        import poolgpu.functional as P
    from poolgpu._platform.torch_private import MISSING
    assert MISSING == [name]

    def results(f):
        x = torch.rand(2, 1, 4, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
        y = f.max_unpool2d(*f.max_pool2d(x, 2, return_indices=True), 2)
        y = f.avg_pool2d(y, 3, 1)
        with torch.inference_mode(), torch.autocast("cpu"):
            inferred = f.max_pool2d(x.detach().bfloat16(), 2)
        batched = torch.vmap(lambda x: f.avg_pool2d(x, 2))(x)
        if f is P:
            assert_close(sys.modules["poolgpu"].nn.MaxPool2d(2)(x), F.max_pool2d(x, 2))
        return y, torch.autograd.grad(y.sum(), x), inferred, batched
    assert_close(results(P), results(F))

assert_close(0, 0)
for name in {names}:
    if not (pid := os.fork()):
        try:
            check(name)
        except BaseException:
            traceback.print_exc()
            print(name, flush=True)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
"""


@linux_only
def test_pooling_and_its_gradient_outlive_any_one_of_them():
    code = WITHOUT_EACH.format(names=list(private.COSTS))
    done = python(code, POOLGPU_BACKEND="torch", OMP_NUM_THREADS="1")
    assert done.stdout == "", done.stderr


def test_a_lost_feature_says_so(monkeypatch):
    monkeypatch.setattr("poolgpu._dispatch.autograd.forward_mode", private._no_forward_mode)
    x = torch.ones(1, 1, 2)
    with pytest.raises(NotImplementedError, match="no forward-mode autograd on torch"):
        torch.func.jvp(lambda x: poolgpu.functional.avg_pool1d(x, 2), (x,), (x,))
    monkeypatch.setattr("poolgpu._export.torchscript.source.CAN_SCRIPT", False)
    with pytest.raises(NotImplementedError, match="no TorchScript on torch"):
        poolgpu.functional.avgpool2d.__prepare_scriptable__()
