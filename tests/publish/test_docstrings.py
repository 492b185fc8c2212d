"""`help()` on a public function or module is enough to make the call."""

import doctest
import inspect
import re

import pytest

from poolgpu import functional, nn, onnx
from tests.processes import python

PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (functional, nn, onnx)
    for name in package.__all__
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_uses_the_name_and_runs_as_it_stands(name, on_tensor_ops):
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
    """poolgpu is compiled as `python -OO` does it. That flag would compile all of torch too."""
    python("""
from importlib.machinery import SourceFileLoader as Loader
usual = Loader.get_code
def get_code(self, name):
    if not name.startswith("poolgpu"):
        return usual(self, name)
    return compile(self.get_source(name), self.path, "exec", optimize=2)
Loader.get_code = get_code
import poolgpu, torch
assert poolgpu.functional.max_pool1d.__doc__ is None
poolgpu.nn.MaxPool1d(2)(torch.empty(1, 2, device="meta"))
""")
