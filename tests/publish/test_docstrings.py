"""`help()` on a public function or module is enough to make the call."""

import doctest
import inspect
import re
import subprocess
import sys

import pytest

from poolgpu import functional, nn, onnx

PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (functional, nn, onnx)
    for name in package.__all__
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_uses_the_name_and_runs_as_it_stands(name):
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, 0)
    assert any(f"{name}(" in step.source for step in example.examples)
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_and_the_shapes_are_described(name):
    thing = PUBLIC[name]
    parameters = list(inspect.signature(thing).parameters)
    if inspect.isclass(thing):
        parameters += list(inspect.signature(thing.forward).parameters)[1:]
    doc = inspect.getdoc(thing)
    assert re.findall(r"(?m)^    (\w+): \S", doc) == parameters
    assert re.search(r"\nShape:\n    \S", doc) or not parameters
    assert not re.search(r"\{\w+\}", doc)


def test_everything_works_without_docstrings():
    code = "import poolgpu, torch; poolgpu.nn.MaxPool1d(2)(torch.empty(1, 2, device='meta'))"
    subprocess.run([sys.executable, "-OO", "-c", code], check=True)
